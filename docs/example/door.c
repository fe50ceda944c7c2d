#include "door.h"

#include <math.h>
#include <string.h>

static const char *const UNHEARD[] = {
    [ESV_HEARD_NOTHING] = "no_speech",       [ESV_HEARD_TOO_LITTLE] = "too_little_speech",
    [ESV_HEARD_OTHER_SOUND] = "not_speech",  [ESV_HEARD_NARROW_BAND] = "narrow_band",
    [ESV_HEARD_TOO_NOISY] = "too_noisy",     [ESV_HEARD_CLIPPED] = "clipped",
    [ESV_HEARD_BAD_SAMPLES] = "bad_samples", [ESV_HEARD_WRONG_RATE] = "wrong_rate",
    [ESV_HEARD_DISTORTED] = "distorted"};
static const char *const REFUSALS[] = {
    [ESV_DIFFERENT_VOICE] = "different_voice", [ESV_WRONG_PHRASE] = "wrong_phrase"};

static size_t aligned(size_t size) { return (size + 63) / 64 * 64; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static door_decision outcome(door_outcome kind, const char *reason, int32_t index) {
    return (door_decision){kind, reason, index, NAN, NAN};
}

static door_decision failure(esv_status status) { return outcome(DOOR_ERROR, esv_status_text(status), -1); }

static int32_t frames_in(const door *d, int32_t milliseconds) {
    const esv_frontend_settings *s = &d->model.settings->frontend;
    return (int32_t)lrint(milliseconds / 1e3 * s->sample_rate / s->frame_shift);
}

/* The model's own mixture is needed only to make the adapted one, so it borrows the scratch memory. */
static esv_status load_mixture(door *d) {
    const esv_model *m = &d->model;
    return esv_gmm_init(d->scratch, d->scratch_size, m->settings->components,
                        2 * m->settings->frontend.cepstra, m->weights, m->means, m->variances,
                        esv_best_kernel());
}

static size_t mixture_size(const door *d) {
    return aligned(esv_gmm_size(d->model.settings->components, 2 * d->model.settings->frontend.cepstra));
}

esv_status door_adapt(door *d, const esv_site *site) {
    d->recording = NULL;
    if ((d->broken = load_mixture(d))) return d->broken;
    const esv_gmm *ubm = d->scratch;
    if (!site) site = memset((char *)d->scratch + mixture_size(d), 0, esv_site_size(ubm));
    return d->broken =
               esv_door_init(d->adapted, esv_door_size(ubm), ubm, &d->roster.fusion, d->roster.mode, site);
}

static esv_status lay_out(door *d, const void *file, char *memory, size_t bytes) {
    const esv_frontend_settings *settings = &d->model.settings->frontend;
    size_t at = aligned(esv_frontend_size(settings));
    if (at > bytes) return ESV_BAD_MEMORY;
    d->frontend = (esv_frontend *)memory;
    d->scratch = memory + at, d->scratch_size = bytes - at;
    const esv_gmm *ubm = d->scratch;
    esv_status status = esv_frontend_init(d->frontend, at, settings, d->model.network, esv_best_kernel());
    if (status || (status = load_mixture(d)) || (status = esv_export_read(file, ubm, &d->roster)))
        return status;

    d->scratch_size = aligned(larger(esv_stream_size(d->frontend),
                                     larger(mixture_size(d) + esv_site_size(ubm), esv_work_size(ubm))));
    size_t adapted = at + d->scratch_size, take = adapted + aligned(esv_door_size(ubm));
    size_t endpointer = take + aligned(esv_take_size(ubm));
    if ((d->used = endpointer + esv_endpointer_size(d->frontend)) > bytes) return ESV_BAD_MEMORY;
    d->adapted = (esv_door *)(memory + adapted);
    d->take = (esv_take *)(memory + take);
    d->endpointer = (esv_endpointer *)(memory + endpointer);
    return door_adapt(d, d->roster.site);
}

esv_status door_open(door *d, const void *file, size_t size, void *memory, size_t bytes) {
    *d = (door){.broken = esv_file_check(file, size, "ESVEXPRT")};
    if (!d->broken) d->broken = esv_model_read(file, &d->model);
    if (!d->broken) d->broken = lay_out(d, file, memory, bytes);
    return d->broken;
}

/* Until a recording ends it counts as too little speech, and after any failure as bad samples. */
static void note(door *d, door_recording *recording, esv_status status, const esv_segment *segment) {
    if (status) {
        recording->heard = ESV_HEARD_BAD_SAMPLES;
        d->recording = NULL;
    } else if (segment && recording->frames <= INT32_MAX - segment->frames) {
        esv_take_add(recording->take, segment);
        recording->frames += segment->frames;
    }
}

void door_begin(door *d, door_recording *recording, esv_take *take) {
    *recording = (door_recording){take, 0, d->broken ? ESV_HEARD_BAD_SAMPLES : ESV_HEARD_TOO_LITTLE};
    if (d->broken) return;
    d->recording = recording;
    const esv_gmm *ubm = esv_door_ubm(d->adapted);
    note(d, recording, esv_take_init(take, esv_take_size(ubm), ubm), NULL);
    note(d, recording, esv_stream_init(d->scratch, d->scratch_size, d->frontend), NULL);
}

void door_feed(door *d, door_recording *recording, const float *samples, size_t count) {
    esv_segment segment;
    for (size_t done = 0, used; done < count && d->recording == recording; done += used)
        note(d, recording, esv_stream_feed(d->scratch, samples + done, count - done, &used, &segment),
             &segment);
}

void door_finish(door *d, door_recording *recording) {
    esv_segment segment;
    if (d->recording != recording) return;
    d->recording = NULL;
    esv_status status = esv_stream_finish(d->scratch, &segment);
    recording->heard = esv_stream_heard(d->scratch, frames_in(d, ESV_LEAST_ATTEMPT_MS));
    note(d, recording, status, &segment);
}

door_decision door_decide(door *d, const door_recording *recording, int32_t claim, double false_accept_rate) {
    const esv_export *roster = &d->roster;
    d->recording = NULL;
    if (d->broken) return failure(d->broken);
    if (!recording->take || claim < DOOR_ANYONE || claim >= roster->count ||
        !(false_accept_rate >= 1e-6 && false_accept_rate <= 0.5))
        return failure(ESV_INVALID);
    if (recording->heard != ESV_HEARD_SPEECH) return outcome(DOOR_RETRY, UNHEARD[recording->heard], -1);
    if (!roster->count) return outcome(DOOR_REJECT, "nobody_enrolled", -1);

    int32_t chosen[ESV_SHORTLIST] = {claim}, listed = 1, leader = -1, best;
    if (claim == DOOR_ANYONE) {
        listed = esv_shortlist(recording->take, roster->people, roster->step, roster->count, chosen);
        false_accept_rate /= roster->count; /* a stranger gets one chance with each person */
    }
    float threshold = esv_threshold_at(&roster->fusion.threshold, false_accept_rate, 1);

    /* Without a shortlist everyone is compared, in batches. evidence[0] is the best so far. */
    esv_evidence evidence[1 + ESV_SHORTLIST] = {{.score = -INFINITY, .veto = ESV_DIFFERENT_VOICE}};
    esv_verdict verdict = ESV_DIFFERENT_VOICE;
    for (int32_t first = 0, total = listed ? listed : roster->count; first < total; first += ESV_SHORTLIST) {
        const esv_person *people[ESV_SHORTLIST];
        int32_t count = total - first < ESV_SHORTLIST ? total - first : ESV_SHORTLIST;
        for (int32_t i = 0; i < count; i++) {
            if (!listed) chosen[i] = first + i;
            people[i] = esv_export_person(roster, chosen[i]);
        }
        esv_status status = esv_compare(d->adapted, recording->take, people, count, d->scratch, evidence + 1);
        if (status) return failure(status);
        verdict = esv_judge(evidence, 1 + count, threshold, &best);
        if (best) evidence[0] = evidence[best], leader = chosen[best - 1];
    }
    if (verdict != ESV_ACCEPT && evidence->drowned)
        return (door_decision){DOOR_RETRY, "too_noisy", -1, evidence->score, threshold};
    if (verdict != ESV_ACCEPT)
        return (door_decision){DOOR_REJECT, REFUSALS[verdict], -1, evidence->score, threshold};
    return (door_decision){DOOR_ACCEPT, NULL, leader, evidence->score, threshold};
}

/* Makes a person of every take but `left_out`. */
static esv_status gather(door *d, const door_recording *takes, int left_out, esv_person *person) {
    esv_status status = ESV_OK;
    memset(person, 0, d->roster.step);
    for (int i = 1; i <= DOOR_TAKES && !status; i++) {
        int next = (left_out + i) % DOOR_TAKES;
        if (next != left_out) status = esv_person_add(person, takes[next].take, d->scratch);
    }
    return status;
}

/* Each take must match the others, or two voices could share one name. The worst is the one to repeat. */
static door_decision check_fit(door *d, const door_recording *takes, esv_person *others) {
    door_decision worst = outcome(DOOR_ACCEPT, NULL, -1);
    for (int i = 0; i < DOOR_TAKES; i++) {
        esv_evidence evidence;
        esv_status status = gather(d, takes, i, others);
        if (!status)
            status = esv_compare(d->adapted, takes[i].take, (const esv_person *[]){others}, 1, d->scratch,
                                 &evidence);
        if (status) return failure(status);
        esv_verdict verdict = esv_judge_take(d->adapted, &evidence);
        if (verdict != ESV_ACCEPT && (worst.index < 0 || evidence.score < worst.score))
            worst = (door_decision){DOOR_REJECT, REFUSALS[verdict], i, evidence.score, NAN};
    }
    return worst;
}

/* A site holds each voice once: those of the roster that differ from all that came before them. */
static int is_new_voice(const esv_export *roster, const esv_person *person) {
    const float *voices[ESV_MAX_SITE_VOICES];
    for (int32_t i = 0, count = 0; i <= roster->count && count < ESV_MAX_SITE_VOICES; i++) {
        const float *own = (const float *)(i < roster->count ? esv_export_person(roster, i) : person);
        int32_t same = 0;
        while (same < count && !esv_same_voice(own, voices[same])) same++;
        if (i == roster->count) return same == count;
        if (same == count) voices[count++] = own;
    }
    return 0;
}

door_decision door_enroll(door *d, const door_recording takes[DOOR_TAKES], esv_person *person,
                          esv_site *site) {
    if (d->broken) return failure(d->broken);
    d->recording = NULL;
    int64_t frames = 0;
    for (int i = 0; i < DOOR_TAKES; frames += takes[i++].frames) {
        if (takes[i].heard != ESV_HEARD_SPEECH) return outcome(DOOR_REJECT, UNHEARD[takes[i].heard], i);
        for (int j = 0; j < i; j++) {
            const esv_take *own = takes[i].take, *other = takes[j].take;
            if (esv_is_copy(own, other) > 1 || esv_is_copy(other, own) > 1)
                return outcome(DOOR_REJECT, "duplicate_take", i);
            if (esv_shares_playback(own, other, d->scratch)) return outcome(DOOR_REJECT, "playback", i);
        }
    }
    if (d->roster.mode == ESV_FREE_MODE && frames < frames_in(d, ESV_LEAST_FREE_ENROLMENT_MS))
        return outcome(DOOR_REJECT, "too_little_speech", -1);

    /* People are made with the model's own mixture, which is what a door with an empty site holds. */
    esv_status status = door_adapt(d, NULL);
    door_decision decision = status ? failure(status) : check_fit(d, takes, person);
    if (decision.outcome == DOOR_ACCEPT && !(status = gather(d, takes, -1, person))) {
        const esv_gmm *ubm = esv_door_ubm(d->adapted);
        memcpy(site, d->roster.site, esv_site_size(ubm));
        if (is_new_voice(&d->roster, person)) status = esv_site_add(site, ubm, person, d->scratch);
    }
    if (door_adapt(d, d->roster.site)) return failure(d->broken);
    return status ? failure(status) : decision;
}
