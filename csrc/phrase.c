/* Whether two recordings follow the same course of sounds, in any language. */
#include "records.h"

#define GAP_COST 0.1f
#define LEAST_SHARE 0.8f /* of the shortest enrolled take: an attempt cannot match on a part alone */
#define SCRAP_SHARE 0.6f /* below this, even a perfect match fades fast */

int esv_take_outline(const esv_take *take, float *outline) {
    int dims = take->ubm->dims, cepstra = dims / 2, used = esv_min(cepstra, ESV_OUTLINE_DIMS / 2);
    int steps = take->kept / ESV_OUTLINE_FRAMES;
    memset(outline, 0, (size_t)steps * ESV_OUTLINE_DIMS * sizeof(float));
    for (int step = 0; step < steps; step++, outline += ESV_OUTLINE_DIMS) {
        const int8_t *frame = take->features + step * ESV_OUTLINE_FRAMES * dims;
        for (int t = 0; t < ESV_OUTLINE_FRAMES; t++, frame += dims)
            for (int c = 0; c < used; c++) {
                outline[c] += frame[c];
                outline[ESV_OUTLINE_DIMS / 2 + c] += frame[cepstra + c];
            }
        esv_normalise(take->ubm->kernels, outline, ESV_OUTLINE_DIMS);
    }
    return steps;
}

static float larger(float a, float b) { return a > b ? a : b; }

/* Smith and Waterman's local alignment: a pair of steps earns its cosine, and a step left out costs a
 * little. The ends are free, so noise that passed for speech around the phrase does no harm. */
static float best_alignment(const esv_kernels *kernels, int steps, int pattern_steps, const esv_work *work) {
    float earned[ESV_OUTLINE_STEPS] = {0}, best = 0;
    for (int first = 0; first < steps; first += ESV_OUTLINE_ROWS) {
        int rows = esv_min(ESV_OUTLINE_ROWS, steps - first);
        kernels->multiply(&(esv_product){.rows = rows,
                                         .depth = ESV_OUTLINE_DIMS,
                                         .columns = esv_pad(pattern_steps),
                                         .left = work->outline + first * ESV_OUTLINE_DIMS,
                                         .left_step = ESV_OUTLINE_DIMS,
                                         .right = work->pattern,
                                         .right_step = ESV_OUTLINE_STEPS,
                                         .out = work->likeness,
                                         .out_step = ESV_OUTLINE_STEPS});
        for (const float *row = work->likeness; rows--; row += ESV_OUTLINE_STEPS) {
            float diagonal = 0, before = 0;
            for (int j = 0; j < pattern_steps; j++) {
                float above = earned[j];
                before = larger(before - GAP_COST, larger(larger(diagonal + row[j], above - GAP_COST), 0));
                best = larger(best, earned[j] = before);
                diagonal = above;
            }
        }
    }
    return best;
}

float esv_match_phrase(const esv_kernels *kernels, const esv_person *person, int steps,
                       const esv_work *work) {
    int shortest = ESV_OUTLINE_STEPS;
    for (int k = 0; k < person->kept; k++) shortest = esv_min(shortest, person->steps[k]);
    float sum = 0;
    for (int k = 0; k < person->kept; k++) {
        const int8_t *packed = (const int8_t *)person->outlines[k];
        for (int i = 0; i < ESV_OUTLINE_DIMS * ESV_OUTLINE_STEPS; i++)
            work->pattern[i] = packed[i] * (1.f / INT8_MAX);
        float possible = larger((float)esv_min(steps, person->steps[k]), LEAST_SHARE * (float)shortest);
        sum += best_alignment(kernels, steps, person->steps[k], work) / larger(possible, 1);
    }
    float whole = fminf(1, (float)steps / larger(SCRAP_SHARE * (float)shortest, 1));
    return whole * whole * sum / (float)person->kept;
}
