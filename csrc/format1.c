/* Reads a model of format 1 as one of today's, in place. Its people stay on their network, which has no
 * cleaner, and on the limits that were then compiled in. */
#include "internal.h"

enum { TERMS = 11, WEIGHTS = 224528 };

typedef struct {
    float weights[TERMS];
    esv_threshold threshold;
    float person_prior, ubm_prior, least_phrase, least_belonging;
} old_fusion;

typedef struct {
    esv_frontend_settings frontend;
    int32_t components;
    old_fusion fusion[2];
} old_settings;

/* Each bias follows its matrix. `at` and `vector` count floats. */
#define LAYER(kind, taps, stride, bands, channels, span, outputs, rectify, residual, at, vector)             \
    {                                                                                                        \
        kind, taps, stride, 1, bands, channels, span, bands > 1 ? 2 : 1, outputs, rectify, residual, 32,     \
            4 * at, 4 * (at + taps * span * channels * outputs), 4 * vector, 0                               \
    }

static const esv_layer LAYERS[ESV_MAX_LAYERS + 1] = {
    LAYER(ESV_CONVOLUTION, 3, 2, 64, 1, 5, 16, true, false, 0, 0),
    LAYER(ESV_CONVOLUTION, 3, 1, 32, 16, 3, 16, true, false, 256, 0),
    LAYER(ESV_CONVOLUTION, 1, 1, 1, 256, 1, 128, true, false, 2576, 0),
    LAYER(ESV_CONVOLUTION, 3, 1, 1, 128, 1, 128, true, true, 35472, 0),
    LAYER(ESV_CONVOLUTION, 1, 1, 1, 128, 1, 256, true, false, 84752, 0),
    LAYER(ESV_POOLING, 1, 1, 1, 256, 1, 32, true, false, 117776, 224496),
    LAYER(ESV_CONVOLUTION, 1, 1, 1, 512, 1, 192, false, false, 126000, 0),
};

static esv_fusion migrated(const old_fusion *old, esv_mode mode) {
    esv_fusion fusion = {.threshold = old->threshold,
                         .person_prior = old->person_prior,
                         .ubm_prior = old->ubm_prior,
                         .least_belonging = old->least_belonging,
                         .usual_sameness = mode == ESV_PHRASE_MODE ? 0.15f : 0.11f,
                         .handicap = 3 * fabsf(old->weights[ESV_TERM_NETWORK]),
                         .noisier_share = 0.5f,
                         .wide = {.least_phrase = {old->least_phrase, 1.2f * old->least_phrase},
                                  .least_word = {0.19f, 0.2375f},
                                  .most_misplaced = {0.21f, 0.21f}}};
    memcpy(fusion.wide.weights, old->weights, sizeof old->weights);
    return fusion;
}

esv_status esv_read_format1(const void *file, esv_model *model) {
    size_t size;
    const old_settings *old = esv_file_part(file, "settings", &size);
    if (size != sizeof *old) return ESV_DAMAGED;
    model->settings->frontend = old->frontend;
    model->settings->components = old->components;
    for (int mode = ESV_PHRASE_MODE; mode <= ESV_FREE_MODE; mode++)
        model->settings->fusion[mode] = migrated(&old->fusion[mode], (esv_mode)mode);
    const void *weights = esv_file_part(file, "network", &size);
    if (weights) model->network->speaker = (esv_network){LAYERS, weights, size};
    return !weights || size == WEIGHTS * sizeof(float) ? ESV_OK : ESV_DAMAGED;
}
