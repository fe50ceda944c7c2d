/* The verifier for firmware: it lays the parts out in one block of memory, and takes a recording through
 * them. */
#include "verifier.h"

enum { MOST_RECORDINGS = 8 };
#define STRICTEST_RATE 1e-6

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static int32_t dims(const esv_verifier *v) { return 2 * v->model.settings->frontend.cepstra; }

static size_t mixture_size(const esv_verifier *v) {
    return esv_aligned(esv_gmm_size(v->model.settings->components, dims(v)));
}

static double frames_per_second(const esv_verifier *v) {
    return (double)v->model.settings->frontend.sample_rate / v->model.settings->frontend.frame_shift;
}

/* The model's own mixture is needed only to make the adapted one, so it borrows the scratch memory. */
static esv_status load_mixture(esv_verifier *v, size_t bytes) {
    const esv_model *m = &v->model;
    return esv_gmm_init(v->scratch, bytes, m->settings->components, dims(v), m->weights, m->means,
                        m->variances, esv_best_kernel());
}

/* NULL is an empty site, which leaves the model's own mixture: people are made with that. */
static esv_status adapt(esv_verifier *v, const esv_site *site) {
    v->recording = NULL;
    if ((v->broken = load_mixture(v, mixture_size(v)))) return v->broken;
    const esv_gmm *ubm = v->scratch;
    if (!site) site = memset((char *)v->scratch + mixture_size(v), 0, v->sizes.site);
    return v->broken =
               esv_door_init(v->door, esv_door_size(ubm), ubm, &v->export.fusion, v->export.mode, site);
}

static esv_status lay_out(esv_verifier *v, size_t bytes) {
    const esv_frontend_settings *settings = &v->model.settings->frontend;
    size_t frontend = esv_aligned(sizeof *v), scratch = frontend + esv_aligned(esv_frontend_size(settings));
    if (scratch > bytes) return ESV_BAD_MEMORY;
    char *memory = (char *)v;
    v->frontend = (esv_frontend *)(memory + frontend);
    const esv_gmm *ubm = v->scratch = memory + scratch;
    esv_status status =
        esv_frontend_init(v->frontend, scratch - frontend, settings, v->model.network, esv_best_kernel());
    if (status || (status = load_mixture(v, bytes - scratch)) ||
        (status = esv_export_read(v->file, ubm, &v->export)))
        return status;

    esv_sizes *s = &v->sizes;
    *s = (esv_sizes){.take = esv_take_size(ubm), .person = v->export.step, .site = esv_site_size(ubm)};
    size_t work = esv_aligned(larger(mixture_size(v) + s->site, esv_work_size(ubm)));
    size_t shared = esv_aligned(larger(esv_stream_size(v->frontend), work + larger(s->take, s->person)));
    size_t door = scratch + shared, take = door + esv_aligned(esv_door_size(ubm));
    s->recording = shared + s->take;
    if ((s->verifier = take + esv_aligned(s->take)) > bytes) return ESV_BAD_MEMORY;
    v->spare = memory + scratch + work;
    v->door = (esv_door *)(memory + door);
    v->take = (esv_take *)(memory + take);
    const esv_export *e = &v->export;
    return esv_verifier_use(v, &(esv_roster){e->count, e->names, e->people, NULL, e->site});
}

esv_status esv_verifier_open(esv_verifier **verifier, const void *file, size_t size, void *memory,
                             size_t bytes) {
    esv_verifier *v = memory;
    *verifier = NULL;
    esv_status status = esv_check_memory(v, bytes, sizeof *v);
    if (status || (status = esv_file_check(file, size, "ESVEXPRT"))) return status;
    *v = (esv_verifier){.file = file};
    if ((status = esv_model_read(file, &v->model)) || (status = lay_out(v, bytes))) return status;
    *verifier = v;
    return ESV_OK;
}

esv_sizes esv_verifier_sizes(const esv_verifier *v) { return v ? v->sizes : (esv_sizes){0}; }
const esv_frontend *esv_verifier_frontend(const esv_verifier *v) { return v ? v->frontend : NULL; }
esv_roster esv_verifier_roster(const esv_verifier *v) { return v ? v->roster : (esv_roster){0}; }

/* An export keeps such a record for each who has learnt. */
const esv_person *esv_verifier_enrolled(const esv_verifier *v, int32_t person) {
    const esv_person *own = v ? esv_export_person(&v->export, person) : NULL;
    size_t size = 0;
    const void *records = own ? esv_file_part(v->file, "records", &size) : NULL;
    for (int32_t i = 0; records && (size_t)i < size / v->sizes.person; i++) {
        const esv_person *other = esv_record(v, records, i);
        if (esv_same_enrolment(own, other)) return other;
    }
    return own;
}

/* One voice can have several names, each with details of its own. A voice under a new name keeps its date. */
const char *esv_verifier_details(const esv_verifier *v, int32_t person) {
    size_t size;
    const char *details = esv_file_part(v->file, "details", &size), *found = "";
    const char *name = v->roster.names, *other = v->export.names;
    if (!details) return found;
    for (int32_t i = 0; i < person; i++) name = esv_next_name(name);
    for (int32_t i = 0; i < v->export.count;
         i++, details = esv_next_name(details), other = esv_next_name(other)) {
        if (!strcmp(name, other)) return details;
        if (esv_same_enrolment(esv_export_person(&v->export, i), esv_record(v, v->roster.people, person)))
            found = details;
    }
    return found;
}

esv_status esv_verifier_set_date(esv_verifier *v, const char *date) {
    if (!v || !esv_has_form(date, "0000-00-00")) return ESV_INVALID;
    if (strcmp(date, v->today) > 0) memcpy(v->today, date, sizeof v->today);
    return ESV_OK;
}

static esv_decision heed_date(const esv_verifier *v, int32_t person, esv_decision decision) {
    const char *details = esv_verifier_details(v, person);
    if (strncmp(details, "[\"", 2)) return decision;
    if (!v->today[0]) return esv_bar(&decision, ESV_WRONG_CLOCK);
    return strncmp(v->today, details + 2, sizeof v->today - 1) > 0 ? esv_bar(&decision, ESV_EXPIRED)
                                                                   : decision;
}

/* Of the people whom the pool would take, the one whose name comes next after `*last`, or with NULL first. */
static const esv_person *next_voice(const esv_verifier *v, const esv_roster *roster,
                                    const float *const *pooled, int32_t count, const char **last) {
    const char *name = roster->names, *found = NULL;
    const esv_person *next = NULL;
    for (int32_t i = 0; i < roster->count; i++, name = esv_next_name(name)) {
        const esv_person *person = esv_record(v, roster->people, i);
        bool comes_next = (!*last || strcmp(name, *last) > 0) && (!found || strcmp(name, found) < 0);
        if (comes_next && esv_site_takes(pooled, count, person->direction)) found = name, next = person;
    }
    *last = found;
    return next;
}

esv_status esv_verifier_pool(esv_verifier *v, const esv_roster *roster, esv_site *site) {
    if (!v || v->broken) return v ? v->broken : ESV_INVALID;
    const float *pooled[ESV_MAX_SITE_VOICES];
    const char *name = NULL;
    esv_status status = ESV_OK;
    v->recording = NULL;
    memset(site, 0, v->sizes.site);
    for (const esv_person *person; !status && site->voices < ESV_MAX_SITE_VOICES &&
                                   (person = next_voice(v, roster, pooled, site->voices, &name));) {
        pooled[site->voices] = person->direction;
        status = esv_site_add(site, esv_door_ubm(v->door), person, v->scratch);
    }
    return status;
}

esv_status esv_verifier_use(esv_verifier *v, const esv_roster *roster) {
    if (!v) return ESV_INVALID;
    v->roster = *roster;
    return adapt(v, roster->site);
}

static void note(esv_verifier *v, esv_recording *recording, esv_status status, const esv_segment *segment) {
    if (status) {
        recording->reason = ESV_BAD_SAMPLES;
        v->recording = NULL;
    } else if (segment && recording->frames <= INT32_MAX - segment->frames) {
        esv_take_add(recording->take, segment);
        recording->frames += segment->frames;
    }
}

/* Until it ends, it counts as too little speech. */
void esv_recording_begin(esv_verifier *v, esv_recording *recording, esv_take *take) {
    *recording = (esv_recording){NULL, 0, ESV_TOO_LITTLE_SPEECH, 0};
    if (!v || v->broken) return;
    v->recording = recording;
    recording->take = take ? take : v->take;
    note(v, recording, esv_take_init(recording->take, v->sizes.take, esv_door_ubm(v->door)), NULL);
    note(v, recording, esv_stream_init(v->scratch, v->sizes.recording - v->sizes.take, v->frontend), NULL);
}

void esv_recording_feed(esv_verifier *v, esv_recording *recording, const float *samples, size_t count) {
    esv_segment segment;
    if (v) recording->seconds += (double)count / v->model.settings->frontend.sample_rate;
    for (size_t done = 0, used; v && v->recording == recording && done < count; done += used)
        note(v, recording, esv_stream_feed(v->scratch, samples + done, count - done, &used, &segment),
             &segment);
}

void esv_recording_finish(esv_verifier *v, esv_recording *recording) {
    esv_segment segment;
    if (!v || v->recording != recording) return;
    v->recording = NULL;
    esv_status status = esv_stream_finish(v->scratch, &segment);
    recording->reason =
        esv_stream_reason(v->scratch, (int32_t)lrint(ESV_LEAST_ATTEMPT_MS / 1e3 * frames_per_second(v)));
    note(v, recording, status, &segment);
}

esv_status esv_recording_ask(const esv_recording *recording, const char *digits) {
    return recording->take ? esv_take_ask(recording->take, digits) : ESV_INVALID;
}

/* Of the evidence so far, keeps what decides: the best, and one that is on the phrase. Returns how many. */
static int32_t keep_deciding(const esv_decision *decision, esv_evidence *evidence, int32_t *people,
                             int32_t count) {
    int32_t other = 0;
    while (other < count - 1 && evidence[other].veto) other++;
    esv_evidence kept[] = {evidence[decision->who], evidence[other]};
    int32_t whose[] = {people[decision->who], people[other]};
    memcpy(evidence, kept, sizeof kept);
    memcpy(people, whose, sizeof whose);
    return 2;
}

esv_decision esv_verifier_compare(esv_verifier *v, const esv_recording *recording, int32_t claim,
                                  double false_accept_rate, double share) {
    if (!v || v->broken) return esv_failure(v ? v->broken : ESV_INVALID);
    const esv_roster *roster = &v->roster;
    v->recording = NULL;
    if (!recording->take ||
        !esv_within(claim, v->export.mode == ESV_PROMPTED_MODE ? 0 : ESV_ANYONE, roster->count - 1) ||
        !esv_within(false_accept_rate, STRICTEST_RATE, ESV_LOOSEST_RATE))
        return esv_failure(ESV_INVALID);
    esv_question question = {v->export.fusion.threshold,
                             share * false_accept_rate,
                             claim == ESV_ANYONE ? roster->count : 1,
                             1,
                             recording->reason,
                             false};
    esv_decision decision = esv_decide(&question, NULL, 0);
    if (recording->reason) return decision;

    int32_t chosen[ESV_SHORTLIST] = {claim}, listed = 1, people[2 + ESV_SHORTLIST], kept = 0;
    if (claim == ESV_ANYONE)
        listed = esv_shortlist(recording->take, roster->people, v->sizes.person, roster->count, chosen);
    /* Without a shortlist everyone is compared, in batches. */
    esv_evidence evidence[2 + ESV_SHORTLIST];
    for (int32_t first = 0, total = listed ? listed : roster->count; first < total; first += ESV_SHORTLIST) {
        const esv_person *records[ESV_SHORTLIST];
        int32_t count = esv_min(total - first, ESV_SHORTLIST);
        for (int32_t i = 0; i < count; i++)
            records[i] = esv_record(v, roster->people, people[kept + i] = listed ? chosen[i] : first + i);
        esv_status status =
            esv_compare(v->door, recording->take, records, count, v->scratch, evidence + kept);
        decision = status ? esv_failure(status) : esv_decide(&question, evidence, kept + count);
        if (decision.status) break;
        kept = keep_deciding(&decision, evidence, people, kept + count);
        decision.who = people[0];
    }
    bool is_known = !decision.status && (claim != ESV_ANYONE || decision.outcome == ESV_ACCEPTED);
    return is_known ? heed_date(v, decision.who, decision) : decision;
}

esv_decision esv_verifier_decide(esv_verifier *v, const esv_recording *recording, int32_t claim,
                                 double false_accept_rate) {
    return esv_verifier_compare(v, recording, claim, false_accept_rate, 1);
}

esv_status esv_verifier_learn(esv_verifier *v, const esv_take *take, int32_t person) {
    memcpy(v->spare, esv_record(v, v->roster.people, person), v->sizes.person);
    esv_status status = adapt(v, NULL);
    if (!status)
        status = esv_person_learn(v->spare, esv_record(v, v->roster.enrolled, person), take, v->scratch);
    return adapt(v, v->roster.site) ? v->broken : status;
}

static esv_refusal check_and_enrol(esv_verifier *v, const esv_recording *recordings, int32_t count,
                                   esv_person *person) {
    const esv_take *takes[MOST_RECORDINGS];
    esv_enrolment enrolment = {.mode = v->export.mode, .takes = takes, .count = count, .door = v->door};
    for (int i = 0; i < count; i++) {
        esv_reason reason = (takes[i] = recordings[i].take) ? recordings[i].reason : ESV_NO_SPEECH;
        enrolment.seconds += recordings[i].frames / frames_per_second(v);
        if (!reason && !esv_enrol_has_room(i + 1, enrolment.seconds)) reason = ESV_TOO_MUCH_SPEECH;
        for (int j = 0; j < i && !reason; j++) reason = esv_overlap(takes[i], takes[j], v->scratch);
        if (reason) return (esv_refusal){reason, i, ESV_OK};
    }
    esv_refusal refusal = esv_enrol_check(&enrolment, person, v->scratch);
    memset(person, 0, v->sizes.person);
    for (int i = 0; i < count && !refusal.reason; i++)
        if ((refusal.status = esv_person_add(person, takes[i], v->scratch))) refusal.reason = ESV_ERROR;
    if (!refusal.reason && enrolment.mode == ESV_PROMPTED_MODE &&
        (refusal.status = esv_person_add_digits(person, takes, count, v->scratch)))
        refusal.reason = ESV_ERROR;
    return refusal;
}

esv_refusal esv_verifier_enrol(esv_verifier *v, const esv_recording *recordings, int32_t count,
                               esv_person *person) {
    esv_status status = !v || !esv_within(count, 0, MOST_RECORDINGS) ? ESV_INVALID : v->broken;
    if (status || (status = adapt(v, NULL))) return (esv_refusal){ESV_ERROR, -1, status};
    esv_refusal refusal = check_and_enrol(v, recordings, count, person);
    return adapt(v, v->roster.site) ? (esv_refusal){ESV_ERROR, -1, v->broken} : refusal;
}
