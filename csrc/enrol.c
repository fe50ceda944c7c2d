/* What makes takes fit to enrol, and which voices a site pools. */
#include "records.h"

enum { NEIGHBOURS = 2 };
#define SPARE_SAMENESS 0.02f
/* For a system without a fusion of its own. Short phrases are measured less surely. */
static const float USUAL_SAMENESS[ESV_MODE_COUNT] = {0.15f, 0.11f};

int32_t esv_enrol_has_room(int32_t takes, double seconds) {
    return takes <= ESV_MOST_TAKES && seconds <= ESV_MOST_ENROLMENT_SECONDS;
}

double esv_enrol_least_seconds(esv_mode mode) {
    return (mode == ESV_PHRASE_MODE ? ESV_PHRASE_TAKES * ESV_LEAST_ATTEMPT_MS : ESV_LEAST_FREE_ENROLMENT_MS) /
           1e3;
}

esv_verdict esv_judge_take(const esv_door *door, const esv_evidence *evidence) {
    /* Noise that would merely cost an attempt another try must not stop an enrolment. */
    float clear = evidence->terms[ESV_TERM_QUIET];
    float least_phrase = door->fusion.wide.least_phrase[0] * (0.65f + 0.22f * clear);
    float least_score = door->fusion.least_belonging + (door->mode == ESV_PHRASE_MODE ? 1.2f * clear : 0);
    if (evidence->veto && evidence->terms[ESV_TERM_PHRASE] < least_phrase) return (esv_verdict)evidence->veto;
    return evidence->score >= least_score ? ESV_ACCEPT : ESV_DIFFERENT_VOICE;
}

static esv_reason check_amount(const esv_enrolment *e) {
    int least = e->door && e->mode == ESV_PHRASE_MODE ? ESV_PHRASE_TAKES : 0;
    if (e->count < (e->adding ? 1 : least)) return ESV_TOO_FEW_TAKES;
    return e->adding || e->seconds >= esv_enrol_least_seconds(e->mode) ? ESV_NO_REASON
                                                                       : ESV_TOO_LITTLE_SPEECH;
}

/* Strangers gain only from a mark that the enrolment shares, and its takes together show one more surely than
 * an attempt does. The worst is the one to repeat. */
static esv_refusal check_sameness(const esv_enrolment *e) {
    float excess = 0, usual = e->door ? e->door->fusion.usual_sameness : USUAL_SAMENESS[e->mode];
    int32_t worst = 0;
    for (int i = 0; i < e->count; i++) {
        const esv_take *take = e->takes[i];
        excess += take->frames * (take->sameness - usual - SPARE_SAMENESS);
        if (take->sameness > e->takes[worst]->sameness) worst = i;
    }
    return excess > 0 ? (esv_refusal){ESV_DISTORTED, worst, ESV_OK}
                      : (esv_refusal){ESV_NO_REASON, -1, ESV_OK};
}

/* The odd one out is to blame. */
static esv_refusal check_bands(const esv_enrolment *e) {
    int narrow = 0;
    for (int i = 0; i < e->count; i++) narrow += e->takes[i]->narrow != 0;
    narrow = e->adding && e->door ? e->person->narrow : 2 * narrow > e->count;
    for (int i = 0; i < e->count; i++) {
        esv_reason reason = esv_band_refusal(e->takes[i]->narrow, narrow);
        if (reason) return (esv_refusal){reason, i, ESV_OK};
    }
    return (esv_refusal){ESV_NO_REASON, -1, ESV_OK};
}

/* The next two, not all: two voices with half of the takes each would both match a blend. */
static esv_status gather_neighbours(const esv_enrolment *e, int take, esv_person *person, void *work) {
    esv_status status = ESV_OK;
    memset(person, 0, esv_person_size(esv_door_ubm(e->door)));
    for (int i = 1; i <= esv_min(NEIGHBOURS, e->count - 1) && !status; i++)
        status = esv_person_add(person, e->takes[(take + i) % e->count], work);
    return status;
}

/* Each take must match the others, or two voices could share one name. The worst is the one to repeat. */
static esv_refusal check_fit(const esv_enrolment *e, esv_person *spare, void *work) {
    esv_refusal worst = {ESV_NO_REASON, -1, ESV_OK};
    float lowest = INFINITY;
    for (int i = 0; i < e->count; i++) {
        const esv_person *others = e->adding ? e->person : spare;
        esv_evidence evidence;
        esv_status status = e->adding ? ESV_OK : gather_neighbours(e, i, spare, work);
        if (!status) status = esv_compare(e->door, e->takes[i], &others, 1, work, &evidence);
        if (status) return (esv_refusal){ESV_ERROR, -1, status};
        esv_reason reason = esv_verdict_reason(esv_judge_take(e->door, &evidence));
        if (reason && evidence.score < lowest)
            worst = (esv_refusal){reason, i, ESV_OK}, lowest = evidence.score;
    }
    return worst;
}

esv_refusal esv_enrol_check(const esv_enrolment *e, esv_person *spare, void *work) {
    esv_refusal refusal = {check_amount(e), -1, ESV_OK};
    if (!refusal.reason) refusal = check_bands(e);
    if (!refusal.reason) refusal = check_sameness(e);
    if (refusal.reason || !e->door || (e->count == 1 && !e->adding)) return refusal;
    for (int i = 0; i < e->count && e->adding; i++)
        if (esv_person_has(e->person, e->takes[i])) return (esv_refusal){ESV_DUPLICATE_TAKE, i, ESV_OK};
    return check_fit(e, spare, work);
}

/* A voice under several names would otherwise be discounted. */
int32_t esv_site_takes(const float *const *pooled, int32_t count, const float *direction) {
    for (int i = 0; i < count; i++)
        if (esv_same_voice(direction, pooled[i])) return false;
    return count < ESV_MAX_SITE_VOICES;
}
