/* Weighs in the evidence of a speaker model that the caller runs. */
#include "records.h"

#define CENTRE_PRIOR 4.f /* voices' worth of trust in the model's own centre */

float esv_blend_aloneness(int32_t voices) { return CENTRE_PRIOR / (CENTRE_PRIOR + (float)voices); }

float esv_blend_cosine(const esv_outside *outside, const float *heard, const float *known) {
    float alone = esv_blend_aloneness(outside->voices), shared = 0, own = 0, theirs = 0, length = 0;
    for (int i = 0; i < outside->size; i++) {
        float centre = alone * outside->centre[i] + (1 - alone) * outside->pooled[i];
        float x = heard[i] - centre, y = known[i] - centre;
        shared += x * y, own += x * x, theirs += y * y, length += known[i] * known[i];
    }
    /* More takes give a cleaner mean, which strangers come nearer to as well. It is shorter by as much. */
    return shared * sqrtf(length / fmaxf(own * theirs, 1e-24f));
}

void esv_blend_in(const esv_blend *blend, int32_t voices, float cosine, esv_evidence *evidence) {
    if (evidence->terms[ESV_TERM_ONE] == 0) return; /* it was not scored */
    evidence->score = blend->bundled * (evidence->score + evidence->handicap) + blend->cosine * cosine +
                      blend->alone * esv_blend_aloneness(voices) + blend->level - evidence->handicap;
}
