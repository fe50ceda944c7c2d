/* What makes takes fit to enrol, and which voices a site pools. */
#include "records.h"

enum { NEIGHBOURS = 2 };

#define SPARE_SAMENESS 0.02f
/* For a system without a fusion of its own. Short phrases are measured less surely. */
static const float USUAL_SAMENESS[ESV_MODE_COUNT] = {0.15f, 0.11f, 0.15f};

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

static bool has_every_digit(const esv_enrolment *e) {
    int said[ESV_DIGITS] = {0}, fewest = INT32_MAX;
    for (int i = 0; i < e->count; i++)
        for (const char *digit = e->takes[i]->prompt; *digit; digit++) said[*digit - '0']++;
    for (int digit = 0; digit < ESV_DIGITS; digit++) fewest = esv_min(fewest, said[digit]);
    return fewest >= ESV_DIGIT_REPEATS;
}

static esv_reason check_amount(const esv_enrolment *e) {
    if (e->mode == ESV_PROMPTED_MODE && e->count > ESV_MOST_PROMPTED_TAKES) return ESV_TOO_MUCH_SPEECH;
    if (e->mode == ESV_PROMPTED_MODE && !e->adding && !has_every_digit(e)) return ESV_TOO_FEW_TAKES;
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

/* Each take against the digits of all the others, and of the person if there is one. */
static esv_status match_digits(const esv_enrolment *e, esv_person *spare, void *work,
                               esv_phrase_match *words) {
    const esv_gmm *ubm = esv_door_ubm(e->door);
    size_t size = esv_record_size(ubm, e->mode);
    e->adding ? memcpy(spare, e->person, size) : memset(spare, 0, size);
    esv_work shared = esv_share_work(ubm, work);
    return esv_find_digits(esv_own_digits(ubm, spare), e->takes, e->count, &shared, words);
}

/* A voice is another's if the network doubts it much, or a little while its digits fit worse than the rest.
 */
static esv_verdict judge_digits(const esv_phrase_match *words, float agreement,
                                const esv_evidence *evidence) {
    static const float LEAST_LIKENESS[2] = {0.12f, 0.28f};
    float network = evidence->terms[ESV_TERM_NETWORK];
    if (network < esv_limit(LEAST_LIKENESS, evidence) ||
        (network < 0.4f && words->likeness < 0.7f * agreement))
        return ESV_DIFFERENT_VOICE;
    return words->misplaced > 0.42f || words->weakest < 0.2f * agreement ? ESV_WRONG_PHRASE : ESV_ACCEPT;
}

/* Vouching for who speaks says nothing of what they said. Another microphone lowers that match too. */
static void vouch(esv_evidence *evidence) {
    evidence->terms[ESV_TERM_QUIET] = 0, evidence->terms[ESV_TERM_NETWORK] = 1, evidence->score = FLT_MAX;
    if (evidence->veto) evidence->veto = ESV_WRONG_PHRASE;
}

/* Each take must match the person, or else the others: two voices must not share one name. The worst is the
 * one to repeat. */
static esv_refusal check_fit(const esv_enrolment *e, bool to_person, esv_person *spare, void *work) {
    esv_refusal worst = {ESV_NO_REASON, -1, ESV_OK};
    esv_phrase_match words[ESV_MOST_PROMPTED_TAKES];
    bool prompted = e->mode == ESV_PROMPTED_MODE;
    esv_status status = prompted ? match_digits(e, spare, work, words) : ESV_OK;
    float lowest = INFINITY, agreement = 0;
    for (int i = 0; i < e->count && prompted && !status; i++)
        agreement += words[i].likeness / (float)e->count;
    for (int i = 0; i < e->count && !status; i++) {
        const esv_person *others = to_person ? e->person : spare;
        esv_evidence evidence;
        if ((status = to_person ? ESV_OK : gather_neighbours(e, i, spare, work)) ||
            (status =
                 esv_weigh(e->door, e->takes[i], &others, 1, prompted ? &words[i] : NULL, work, &evidence)))
            break;
        /* A take with a wrong digit spoils the others' match a little, and its own a lot. */
        float fit = prompted ? words[i].likeness - words[i].misplaced : evidence.score;
        if (to_person && e->supervised) vouch(&evidence);
        esv_reason reason = esv_verdict_reason(prompted ? judge_digits(&words[i], agreement, &evidence)
                                                        : esv_judge_take(e->door, &evidence));
        if (reason && fit < lowest) worst = (esv_refusal){reason, i, ESV_OK}, lowest = fit;
    }
    return status ? (esv_refusal){ESV_ERROR, -1, status} : worst;
}

esv_refusal esv_enrol_check(const esv_enrolment *e, esv_person *spare, void *work) {
    esv_refusal refusal = {check_amount(e), -1, ESV_OK};
    if (!refusal.reason) refusal = check_bands(e);
    if (!refusal.reason) refusal = check_sameness(e);
    if (refusal.reason || !e->door || (e->count == 1 && !e->adding)) return refusal;
    for (int i = 0; i < e->count && e->adding; i++)
        if (esv_person_has(e->person, e->takes[i])) return (esv_refusal){ESV_DUPLICATE_TAKE, i, ESV_OK};
    refusal = check_fit(e, e->adding, spare, work);
    return !refusal.reason && e->adding && e->supervised && e->count > 1 ? check_fit(e, false, spare, work)
                                                                         : refusal;
}

/* A voice under several names would otherwise be discounted. */
int32_t esv_site_takes(const float *const *pooled, int32_t count, const float *direction) {
    for (int i = 0; i < count; i++)
        if (esv_same_voice(direction, pooled[i])) return false;
    return count < ESV_MAX_SITE_VOICES;
}
