/* Checks a model's list of layers, so that the engine can trust it. */
#include "internal.h"

enum { MOST_WIDTH = 4096, MOST_REACH = 32, MOST_TAPS = 9 };

esv_status esv_network_read(const void *part, size_t size, esv_network *network) {
    size_t list = (ESV_MAX_LAYERS + 1) * sizeof(esv_layer);
    *network = (esv_network){0};
    if (size && size < list) return ESV_DAMAGED;
    if (size) *network = (esv_network){part, (const char *)part + list, size - list};
    return ESV_OK;
}

static bool has_shape(const esv_layer *l, int width) {
    bool ranges = esv_within(l->taps, 1, MOST_TAPS) && l->taps % 2 &&
                  esv_within(l->dilation, 1, MOST_REACH) && esv_within(l->stride, 1, l->taps) &&
                  esv_within(l->bands, 1, MOST_WIDTH) && esv_within(l->channels, 1, MOST_WIDTH) &&
                  esv_within(l->span, 1, MOST_TAPS) && l->span % 2 &&
                  esv_within(l->band_stride, 1, l->span) && esv_within(l->outputs, 1, MOST_WIDTH);
    if (!ranges || l->bands * l->channels != width || l->outputs % ESV_PANEL) return false;
    if (esv_layer_reach(l) > MOST_REACH || esv_layer_width(l) > MOST_WIDTH) return false;
    if (l->residual && (l->stride > 1 || esv_layer_width(l) != width)) return false;
    if (l->bands > 1) return l->bits == 32 && l->bands % (8 * l->band_stride) == 0;
    return l->span == 1 && (l->bits == 8 ? l->run == 4 : l->bits == 32);
}

static esv_status check_values(const esv_kernels *kernels, const esv_network *network, uint32_t offset,
                               uint64_t count, int bits) {
    if (offset % sizeof(float) || offset + count * (uint64_t)bits / 8 > network->size) return ESV_DAMAGED;
    const float *values = (const float *)((const char *)network->weights + offset);
    return bits == 8 || kernels->bounded(values, (size_t)count, ESV_FEATURE_LIMIT) ? ESV_OK : ESV_NOT_FINITE;
}

static esv_status check_layer(const esv_kernels *kernels, const esv_network *network, const esv_layer *l,
                              int width) {
    if (!has_shape(l, width)) return ESV_INVALID;
    uint64_t outputs = (uint64_t)l->outputs, depth = (uint64_t)(l->taps * l->span * l->channels);
    esv_status status = check_values(kernels, network, l->matrix, depth * outputs, l->bits);
    if (!status) status = check_values(kernels, network, l->bias, outputs, 32);
    if (!status && (l->bits == 8 || l->kind == ESV_POOLING))
        status = check_values(kernels, network, l->vector, outputs, 32);
    return status;
}

static bool sees_one_row(const esv_layer *l) { return l->taps == 1 && l->bands == 1 && !l->residual; }

/* Of the layers before any pooling. Moves `layer` past them, and gives their outputs' width. */
static esv_status check_convolutions(const esv_kernels *kernels, const esv_network *network, bool strides,
                                     const esv_layer **layer, int *width) {
    const esv_layer *l = network->layers;
    for (; l < network->layers + ESV_MAX_LAYERS - 2 && l->kind == ESV_CONVOLUTION; l++) {
        esv_status status = check_layer(kernels, network, l, *width);
        if (status) return status;
        /* A layer without bands writes many rows at once, and so can leave no margins. */
        if ((l->stride > 1 && !strides) || (l > network->layers && l->bands > 1 && l[-1].bands == 1))
            return ESV_INVALID;
        *width = esv_layer_width(l);
    }
    *layer = l;
    return l == network->layers ? ESV_INVALID : l->kind > ESV_POOLING ? ESV_NEWER : ESV_OK;
}

static esv_status check_cleaner(const esv_kernels *kernels, const esv_network *network) {
    const esv_layer *l;
    int width = (ESV_CLEANER_STEP + 1) * ESV_NETWORK_BANDS;
    esv_status status = check_convolutions(kernels, network, false, &l, &width);
    return status ? status : !l->kind && width == ESV_CLEANER_OUTPUTS ? ESV_OK : ESV_INVALID;
}

static esv_status check_speaker(const esv_kernels *kernels, const esv_network *network) {
    const esv_layer *l;
    int width = ESV_NETWORK_BANDS;
    esv_status status = check_convolutions(kernels, network, true, &l, &width);
    if (status) return status;
    if (l[0].kind != ESV_POOLING || l[1].kind != ESV_CONVOLUTION || l[2].kind || l->bits != 32 ||
        width % 64 || !sees_one_row(l) || !sees_one_row(l + 1) || l[1].outputs != ESV_EMBEDDING)
        return ESV_INVALID;
    status = check_layer(kernels, network, l, width);
    return status ? status : check_layer(kernels, network, l + 1, 2 * width);
}

esv_status esv_check_networks(const esv_kernels *kernels, const esv_networks *networks) {
    esv_status status = networks->cleaner.layers ? check_cleaner(kernels, &networks->cleaner) : ESV_OK;
    return status || !networks->speaker.layers ? status : check_speaker(kernels, &networks->speaker);
}

int esv_network_quads(const esv_network *network, int block) {
    int floats = 0;
    for (const esv_layer *l = network->layers; l->kind; l++)
        floats = esv_max(floats, esv_layer_quads(l, block));
    return floats;
}

int esv_network_work(const esv_network *network, int block) {
    const esv_layer *l = network->layers;
    if (!l) return 0;
    int floats = esv_network_quads(network, block);
    for (; l->kind == ESV_CONVOLUTION; l++) floats += esv_layer_queue(l, block);
    floats += block * esv_layer_width(l - 1);
    return floats + (l->kind ? 2 * l->channels + block * l->outputs : 0);
}
