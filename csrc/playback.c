/* Whether two takes hold the same recording, in whole or in part. */
#include "records.h"

enum { PROBE_FRAMES = 48, PROBES = 3 };
#define COPY_LIKENESS 0.85f
#define CHANCE_LIKENESS 0.15f /* of two frames' flutter, when a person repeats a word */
#define MOST_BY_CHANCE 10.f   /* that a stretch earns. People reach 4.5, and neural speech synthesis 7.5 */

/* Digits leave no room for a voice prompt that is not loud and long, and their takes make many more pairs. */
#define MOST_AMONG_DIGITS 25.f

static float inner_product(const int8_t *a, const int8_t *b, int count) {
    int32_t sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return (float)sum;
}

static bool holds_probe(const esv_take *take, const int8_t *probe) {
    int dims = take->ubm->dims, span = PROBE_FRAMES * dims;
    float energy = inner_product(probe, probe, span);
    for (int t = 0; t <= take->kept - PROBE_FRAMES; t++) {
        const int8_t *own = take->features + t * dims;
        float shared = inner_product(probe, own, span);
        if (shared > energy / 2 && shared > COPY_LIKENESS * sqrtf(energy * inner_product(own, own, span)))
            return true;
    }
    return false;
}

/* Nobody repeats half a second of speech frame for frame, so a few such probes are slid along the other take.
 */
int32_t esv_is_copy(const esv_take *take, const esv_take *other) {
    int found = 0;
    for (int probe = 1; probe <= PROBES && take->kept >= PROBE_FRAMES; probe++)
        found += holds_probe(other, take->features +
                                        (take->kept - PROBE_FRAMES) * probe / (PROBES + 1) * take->ubm->dims);
    return found;
}

/* A frame's flutter is how its cepstra bend between its neighbours'. A person repeats the course of a word,
 * but not that. It has length 1. */
static void take_flutter(const esv_take *take, int frame, float *flutter) {
    int dims = take->ubm->dims, used = esv_min(dims / 2, ESV_FLUTTER_DIMS);
    const int8_t *before = take->features + frame * dims, *here = before + dims, *after = here + dims;
    memset(flutter, 0, ESV_FLUTTER_DIMS * sizeof(float));
    for (int c = 0; c < used; c++) flutter[c] = (float)(before[c] - 2 * here[c] + after[c]);
    esv_normalise(take->ubm->kernels, flutter, ESV_FLUTTER_DIMS);
}

/* The best stretch at any one lag, where each pair of frames earns what its likeness has over chance. */
static float shared_stretch(const esv_take *take, const esv_take *other, void *memory) {
    const esv_kernels *kernels = take->ubm->kernels;
    esv_playback_work *w = memory;
    int rows = take->kept - 2, columns = other->kept - 2;
    if (rows < 1 || columns < 1) return 0;
    for (int j = 0; j < columns; j++) {
        take_flutter(other, j, w->own[0]);
        for (int c = 0; c < ESV_FLUTTER_DIMS; c++) w->theirs[c][j] = w->own[0][c];
    }
    memset(w->earned, 0, sizeof w->earned);
    float best = 0;
    for (int first = 0, count; (count = esv_min(ESV_FLUTTER_ROWS, rows - first)); first += count) {
        for (int r = 0; r < count; r++) take_flutter(take, first + r, w->own[r]);
        kernels->multiply(&(esv_product){.rows = count,
                                         .depth = ESV_FLUTTER_DIMS,
                                         .columns = columns,
                                         .left = (const float *)w->own,
                                         .left_step = ESV_FLUTTER_DIMS,
                                         .right = (const float *)w->theirs,
                                         .right_step = ESV_TAKE_FRAMES,
                                         .out = (float *)w->likeness,
                                         .out_step = ESV_TAKE_FRAMES});
        for (int r = 0; r < count; r++)
            best = fmaxf(best, kernels->extend_runs(w->earned + rows - first - r, w->likeness[r], columns,
                                                    CHANCE_LIKENESS));
    }
    return best;
}

esv_reason esv_overlap(const esv_take *take, const esv_take *other, void *work) {
    int probes = esv_max(esv_is_copy(take, other), esv_is_copy(other, take));
    if (probes > PROBES / 2) return ESV_DUPLICATE_TAKE;
    float most = take->prompt[0] ? MOST_AMONG_DIGITS : MOST_BY_CHANCE;
    return probes || shared_stretch(take, other, work) >= most ? ESV_PLAYBACK : ESV_NO_REASON;
}

int32_t esv_repeats(const esv_take *take, const esv_take *other, void *work) {
    return shared_stretch(take, other, work) >= MOST_BY_CHANCE;
}
