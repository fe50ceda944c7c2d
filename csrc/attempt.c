/* From evidence to a decision, by comparison alone. */
#include "records.h"

/* In decades of the false accept rate, from the threshold. */
#define NEAR_MISS 1
#define CONFIDENT 0.25

static double decades(const esv_question *question, float score, float threshold) {
    return ((double)score - threshold) / question->threshold.per_rate_decade;
}

/* The audio is to blame where it would have spoilt a resident's attempt as well. */
static esv_reason excuse(const esv_question *question, const esv_evidence *evidence) {
    float loosest = esv_threshold_at(&question->threshold, ESV_LOOSEST_RATE, question->crowd);
    if (question->coarse && evidence->score >= loosest) return ESV_LOW_RESOLUTION;
    return (esv_reason)evidence->excuse;
}

/* Someone who may not come in gets no score to practise with. A playback keeps its own, and so is a failure.
 */
esv_decision esv_bar(const esv_decision *decision, esv_reason reason) {
    float score = reason == ESV_PLAYBACK ? decision->score : NAN;
    return (esv_decision){ESV_REJECT, reason, ESV_OK, decision->who, score, decision->threshold, 0, 0, 0};
}

esv_decision esv_decide(const esv_question *question, const esv_evidence *evidence, int32_t count) {
    double rate = question->false_accept_rate / esv_max(question->chances, 1);
    esv_decision d = esv_failure(ESV_OK);
    d.threshold = esv_threshold_at(&question->threshold, rate, question->crowd);
    if (question->unheard || !count) {
        d.outcome = question->unheard ? ESV_RETRY : ESV_REJECT;
        d.reason = question->unheard ? question->unheard : ESV_NOBODY_ENROLLED;
        return d;
    }
    d.reason = esv_verdict_reason(esv_judge(evidence, count, d.threshold, &d.who));
    const esv_evidence *best = &evidence[d.who];
    if (!isfinite(best->score)) return esv_failure(ESV_NOT_FINITE);
    if (esv_is_band(best->excuse)) {
        d.outcome = ESV_RETRY, d.reason = (esv_reason)best->excuse;
        return d;
    }
    d.score = best->score;
    for (int i = 0; i < count; i++) d.on_phrase |= !evidence[i].veto;
    d.near = d.on_phrase && decades(question, d.score, d.threshold) >= -NEAR_MISS;
    if (d.reason) {
        esv_reason cause = excuse(question, best);
        d.outcome = cause ? ESV_RETRY : ESV_REJECT;
        d.reason = cause ? cause : d.reason;
        return d;
    }
    /* A lenient rate lets more people in, but must not let them teach. */
    float usual = esv_threshold_at(&question->threshold, ESV_REFERENCE_RATE, 1);
    d.outcome = ESV_ACCEPTED;
    d.confident = best->teaches && decades(question, d.score, fmaxf(d.threshold, usual)) >= CONFIDENT;
    return d;
}
