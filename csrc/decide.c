/* From a take and a person to a score, and which of several scores decides. */
#include "records.h"

#define LEAST_OWN_FIT 1.f
#define USUAL_PHRASE 0.45f   /* the match of an attempt near the threshold */
#define USUAL_FRAMES 230.f   /* of speech in a long phrase, or in a sentence */
#define USUAL_MISMATCH 0.3f  /* 3 dB of clarity, by which recordings differ at any one door */
#define POOLED_DISCOUNT 0.3f /* the least of a voice in the pool. Strangers come nearer to any other */
#define VOICE_ALIKE 0.19f    /* of the network's term: nearly all strangers are below it */
#define STEADY_TAKES 0.66f   /* a cosine that few people's takes of a phrase exceed, at middling clarity */
#define CLEAN_SAMENESS 0.05f
#define MOST_SPARE_STEPS 10
#define OTHER_BAND_SCORE -100.f
#define STRANGERS_SCORE -1.f /* most are below it, and few residents even in noise */
#define VERY_NOISY_SNR 12.f  /* decibels */
#define NOISY_SNR 16.f       /* decibels */
#define NOISY_CLARITY 16.f   /* decibels */

int32_t esv_shortlist(const esv_take *take, const void *directions, size_t step, int32_t people,
                      int32_t chosen[ESV_SHORTLIST]) {
    const esv_kernels *kernels = take->ubm->kernels;
    float likeness[ESV_SHORTLIST];
    int count = 0;
    if (!(kernels->dot(take->embedding, take->embedding, ESV_EMBEDDING) > 0)) return 0;
    for (int person = 0; person < people; person++) {
        const float *direction = (const float *)((const char *)directions + (size_t)person * step);
        float own = kernels->dot(take->embedding, direction, ESV_EMBEDDING);
        if (count == ESV_SHORTLIST && !(own > likeness[count - 1])) continue;
        int place = count < ESV_SHORTLIST ? count++ : count - 1;
        for (; place && own > likeness[place - 1]; place--) {
            likeness[place] = likeness[place - 1];
            chosen[place] = chosen[place - 1];
        }
        likeness[place] = own;
        chosen[place] = person;
    }
    return count;
}

/* The likelihood ratio; for a phrase, as a share of what the enrolment itself would score. The site's
 * mixture cancels more of a phrase the more people share it, but it cancels as much of both. */
static esv_status mixture_terms(const esv_door *door, const esv_take *take, const esv_person *person,
                                const esv_work *work, float *terms) {
    const esv_gmm *ubm = esv_door_ubm(door);
    esv_status status = esv_person_stats(ubm, person, work->stats);
    if (status || (status = esv_voice(ubm, work->stats, door->fusion.person_prior, work->voice)))
        return status;
    double sum = 0;
    for (int first = 0; first < take->kept; first += ESV_TAKE_BLOCK) {
        esv_alignment block = esv_take_block(take, first, work);
        sum += ubm->kernels->score(ubm, &block, work->voice);
    }
    float own_fit = fmaxf(esv_fit(ubm, work->voice, work->stats), LEAST_OWN_FIT);
    terms[ESV_TERM_MIXTURE] = (float)sum / (float)take->kept / (door->mode == ESV_FREE_MODE ? 1 : own_fit);
    terms[ESV_TERM_OWN_FIT] = logf(fminf(own_fit, 20));
    return ESV_OK;
}

/* A steady noise or a filter makes a person's takes more alike than their clarity explains, and a stranger
 * who shares it gains as much. An attempt of another clarity shares less. */
static float shared_mark(const esv_take *take, const esv_person *person, float known, float mismatch) {
    if (person->takes < 2) return 0;
    float alike = (person->takes * person->length * person->length - 1) / (person->takes - 1);
    float usual = STEADY_TAKES + 0.1f * known + 0.6f * mismatch;
    float sameness = fminf(take->sameness, (float)person->sameness / UINT8_MAX);
    return esv_clamp(alike - usual + esv_clamp(sameness - CLEAN_SAMENESS, 0, 0.2f), 0, 0.3f);
}

/* Each is held to the range on which the weights were fitted. */
static void describe_trial(const esv_door *door, const esv_take *take, const esv_person *person,
                           float *terms) {
    esv_mode mode = door->mode;
    float heard = esv_clamp(take->clarity, 15, 27) / 10 - 2.2f,
          known = esv_clamp(person->clarity, 15, 27) / 10 - 2.2f;
    terms[ESV_TERM_CLARITY] = (heard + known) / 2;
    terms[ESV_TERM_MISMATCH] = fmaxf(fabsf(heard - known) - USUAL_MISMATCH, 0);
    terms[ESV_TERM_SHARED_MARK] = shared_mark(take, person, known, terms[ESV_TERM_MISMATCH]);
    float clarity = fmaxf(heard, known) - door->fusion.noisier_share * fabsf(heard - known);
    terms[ESV_TERM_QUIET] = esv_clamp(3 * clarity, 0, 1);
    terms[ESV_TERM_CLARITY_SQUARED] = terms[ESV_TERM_CLARITY] * terms[ESV_TERM_CLARITY];
    terms[ESV_TERM_VOICES] = logf(esv_clamp((float)door->voices, 1, 16));
    terms[ESV_TERM_LEARNT] = (float)person->learnt / UINT8_MAX;
    /* Past a phrase's usual length it falls again, or a stranger would gain by saying the phrase over. */
    float frames = esv_clamp(take->frames, 60, 450);
    frames = mode != ESV_FREE_MODE ? fminf(frames, USUAL_FRAMES * USUAL_FRAMES / frames)
                                   : esv_clamp(frames, 100, USUAL_FRAMES);
    terms[ESV_TERM_LENGTH] = logf(frames / 150);
    terms[ESV_TERM_TAKES] = logf(esv_clamp(person->takes, 1, 12) / 3);
    terms[ESV_TERM_ONE] = 1;
}

static bool is_the_phrase(const esv_scale *scale, const esv_phrase_match *phrase,
                          const esv_evidence *evidence) {
    return phrase->likeness >= esv_limit(scale->least_phrase, evidence) &&
           phrase->weakest >= esv_limit(scale->least_word, evidence) &&
           phrase->misplaced <= esv_limit(scale->most_misplaced, evidence);
}

static void conclude(const esv_door *door, const esv_take *take, const esv_phrase_match *phrase,
                     esv_evidence *evidence) {
    const esv_fusion *fusion = &door->fusion;
    const esv_scale *scale = take->narrow ? &fusion->narrow : &fusion->wide;
    const float *weights = scale->weights;
    float *terms = evidence->terms, quiet = terms[ESV_TERM_QUIET];
    bool checks_phrase = door->mode != ESV_FREE_MODE;
    terms[ESV_TERM_QUIET_NETWORK] = quiet * terms[ESV_TERM_NETWORK];
    terms[ESV_TERM_QUIET_MIXTURE] = quiet * terms[ESV_TERM_MIXTURE];
    terms[ESV_TERM_QUIET_PHRASE] = checks_phrase ? quiet * (terms[ESV_TERM_PHRASE] - USUAL_PHRASE) : 0;
    float excess = take->sameness < fusion->usual_sameness ? 0 : take->sameness - fusion->usual_sameness;
    evidence->handicap = fusion->handicap * excess;
    evidence->score = esv_kernels_plain.dot(weights, terms, ESV_TERM_COUNT) - evidence->handicap;
    evidence->veto = ESV_ACCEPT;
    if (checks_phrase && !is_the_phrase(scale, phrase, evidence)) {
        bool stranger = weights[ESV_TERM_NETWORK] > 0 && terms[ESV_TERM_NETWORK] < VOICE_ALIKE;
        evidence->veto = stranger ? ESV_DIFFERENT_VOICE : ESV_WRONG_PHRASE;
    }
    bool drowned = take->snr < (evidence->score > STRANGERS_SCORE ? NOISY_SNR : VERY_NOISY_SNR) ||
                   take->clarity < NOISY_CLARITY;
    evidence->excuse = drowned ? ESV_TOO_NOISY : ESV_NO_REASON;
    evidence->teaches = !evidence->veto && phrase->spare <= MOST_SPARE_STEPS;
    evidence->ending = evidence->veto && phrase->ending == ESV_WHOLE ? ESV_UNSURE : (int32_t)phrase->ending;
}

esv_status esv_compare(const esv_door *door, const esv_take *take, const esv_person *const *people,
                       int32_t count, void *memory, esv_evidence *evidence) {
    return esv_weigh(door, take, people, count, NULL, memory, evidence);
}

static esv_phrase_match match_words(const esv_door *door, const esv_take *take, const esv_person *person,
                                    int steps, const esv_work *work) {
    const esv_gmm *ubm = esv_door_ubm(door);
    if (door->mode == ESV_PROMPTED_MODE)
        return esv_match_digits(ubm, (const esv_digits *)((const char *)person + esv_person_size(ubm)), take,
                                work);
    return steps ? esv_match_phrase(ubm->kernels, person, steps, work) : (esv_phrase_match){0};
}

esv_status esv_weigh(const esv_door *door, const esv_take *take, const esv_person *const *people,
                     int32_t count, const esv_phrase_match *words, void *memory, esv_evidence *evidence) {
    const esv_gmm *ubm = esv_door_ubm(door);
    for (int i = 0; i < count; i++)
        evidence[i] = (esv_evidence){.score = -INFINITY, .veto = ESV_DIFFERENT_VOICE};
    if (take->ubm->dims != ubm->dims || (door->mode == ESV_PROMPTED_MODE && !take->prompt[0]))
        return ESV_INVALID;
    if (take->kept < ESV_OUTLINE_FRAMES) return ESV_TOO_LITTLE_DATA;
    esv_work work = esv_share_work(ubm, memory);
    esv_take_align(ubm, take, &work);
    float direction[ESV_EMBEDDING], heard[ESV_EMBEDDING], known[ESV_EMBEDDING];
    esv_take_direction(take, direction);
    esv_door_whiten(door, direction, 1, heard);
    int steps = door->mode == ESV_PHRASE_MODE ? esv_take_outline(take, work.outline) : 0;
    for (int i = 0; i < count; i++) {
        float *terms = evidence[i].terms;
        esv_status status = mixture_terms(door, take, people[i], &work, terms);
        if (status) return status;
        if (!people[i]->kept) return ESV_TOO_LITTLE_DATA;
        if ((evidence[i].excuse = (int32_t)esv_band_refusal(take->narrow, people[i]->narrow))) {
            evidence[i].score = OTHER_BAND_SCORE;
            continue;
        }
        float left = esv_door_whiten(door, people[i]->direction, people[i]->length, known);
        terms[ESV_TERM_DISCOUNT] = 1 - esv_clamp(left, 0.4f, 1);
        terms[ESV_TERM_UNPOOLED] = fmaxf(POOLED_DISCOUNT - terms[ESV_TERM_DISCOUNT], 0);
        terms[ESV_TERM_NETWORK] = ubm->kernels->dot(heard, known, ESV_EMBEDDING);
        esv_phrase_match phrase = words ? *words : match_words(door, take, people[i], steps, &work);
        terms[ESV_TERM_PHRASE] = phrase.voice;
        describe_trial(door, take, people[i], terms);
        conclude(door, take, &phrase, &evidence[i]);
        if (!isfinite(evidence[i].score)) return ESV_NOT_FINITE;
    }
    return ESV_OK;
}

/* A straight line in the rate's logarithm errs on the strict side of a Gaussian tail. */
float esv_threshold_at(const esv_threshold *threshold, double false_accept_rate, int32_t people) {
    return (float)(threshold->level +
                   threshold->per_rate_decade * log10(ESV_REFERENCE_RATE / false_accept_rate) +
                   threshold->per_people_decade * log10(esv_max(people, 1)));
}

esv_verdict esv_judge(const esv_evidence *evidence, int32_t count, float threshold, int32_t *best) {
    esv_verdict verdict = ESV_DIFFERENT_VOICE;
    *best = 0;
    for (int i = 0; i < count; i++) {
        bool passes = isfinite(evidence[i].score) && evidence[i].score >= threshold;
        esv_verdict own = evidence[i].veto ? (esv_verdict)evidence[i].veto
                          : passes         ? ESV_ACCEPT
                                           : ESV_DIFFERENT_VOICE;
        bool same_outcome = (own == ESV_ACCEPT) == (verdict == ESV_ACCEPT);
        if (!i || (same_outcome ? evidence[i].score > evidence[*best].score : own == ESV_ACCEPT))
            verdict = own, *best = i;
    }
    return verdict;
}
