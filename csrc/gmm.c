/* The Gaussian mixture: its packed form, alignment, statistics, MAP adaptation and likelihood ratios. */
#include "internal.h"

#define MIN_VARIANCE 1e-8f

/* Returns the floats in all. */
static int layout(esv_gmm *gmm, int components, int dims) {
    gmm->components = components;
    gmm->dims = dims;
    gmm->weights = esv_pad(sizeof *gmm / sizeof(float));
    gmm->means = gmm->weights + esv_pad(components);
    gmm->precisions = gmm->means + esv_pad(components * dims);
    gmm->centre = gmm->precisions + esv_pad(components * dims);
    gmm->spread = gmm->centre + esv_pad(dims);
    gmm->constants = gmm->spread + esv_pad(dims);
    gmm->packed = gmm->constants + esv_pad(components);
    return gmm->packed + esv_pad(components) * 2 * dims;
}

static float *array(esv_gmm *gmm, int offset) { return (float *)gmm + offset; }

size_t esv_gmm_size(int32_t components, int32_t dims) {
    esv_gmm gmm;
    if (components < 1 || components > ESV_MAX_COMPONENTS || dims < 1 || dims > ESV_MAX_DIMS) return 0;
    return (size_t)layout(&gmm, components, dims) * sizeof(float);
}

/* Expanding (x - mean)^2 cancels in float32 unless x is near zero, so the product works on centred x. */
static void pack(esv_gmm *gmm) {
    int dims = gmm->dims, panel = ESV_PANEL;
    const float *centre = array(gmm, gmm->centre);
    for (int c = 0; c < gmm->components; c++) {
        const float *mean = array(gmm, gmm->means) + c * dims;
        const float *precision = array(gmm, gmm->precisions) + c * dims;
        float *column = array(gmm, gmm->packed) + c / panel * panel * 2 * dims + c % panel;
        double distance = 0, log_determinant = 0, determinant = 1;
        for (int d = 0; d < dims; d++) {
            float offset = mean[d] - centre[d];
            column[d * panel] = offset * precision[d];
            column[(dims + d) * panel] = -0.5f * precision[d];
            distance += (double)offset * offset * precision[d];
            determinant *= precision[d] / (2 * ESV_PI);
            if (d % 16 == 15 || d == dims - 1) { /* sixteen factors cannot overflow a double */
                log_determinant += log(determinant);
                determinant = 1;
            }
        }
        array(gmm, gmm->constants)[c] =
            (float)(log(array(gmm, gmm->weights)[c]) + (log_determinant - distance) / 2);
    }
}

static void find_centre_and_spread(esv_gmm *gmm, const float *weights, const float *means,
                                   const float *variances) {
    for (int d = 0; d < gmm->dims; d++) {
        double total = 0, sum = 0, squares = 0;
        for (int c = 0; c < gmm->components; c++) {
            double mean = means[c * gmm->dims + d];
            total += weights[c];
            sum += weights[c] * mean;
            squares += weights[c] * (mean * mean + variances[c * gmm->dims + d]);
        }
        array(gmm, gmm->centre)[d] = (float)(sum / total);
        array(gmm, gmm->spread)[d] = (float)fmax((squares - sum * sum / total) / total, MIN_VARIANCE);
    }
}

esv_status esv_gmm_init(esv_gmm *gmm, size_t bytes, int32_t components, int32_t dims, const float *weights,
                        const float *means, const float *variances, esv_kernel kernel) {
    esv_status status = esv_check_memory(gmm, bytes, esv_gmm_size(components, dims));
    if (status) return status;
    const esv_kernels *kernels = esv_find_kernels(kernel);
    if (!kernels) return ESV_UNSUPPORTED;
    size_t values = (size_t)(components * dims);
    if (!kernels->bounded(weights, (size_t)components, 1) ||
        !kernels->bounded(means, values, ESV_FEATURE_LIMIT) ||
        !kernels->bounded(variances, values, ESV_SUM_LIMIT))
        return ESV_NOT_FINITE;
    gmm->kernels = kernels;
    layout(gmm, components, dims);
    for (int c = 0; c < components; c++)
        if (weights[c] <= 0) return ESV_INVALID;
    for (size_t i = 0; i < values; i++) {
        if (variances[i] < MIN_VARIANCE) return ESV_INVALID;
        array(gmm, gmm->precisions)[i] = 1 / variances[i];
    }
    memcpy(array(gmm, gmm->weights), weights, (size_t)components * sizeof(float));
    memcpy(array(gmm, gmm->means), means, values * sizeof(float));
    find_centre_and_spread(gmm, weights, means, variances);
    pack(gmm);
    return ESV_OK;
}

size_t esv_align_work_size(const esv_gmm *gmm) {
    return (size_t)(ESV_ALIGN_FRAMES * (esv_pad(gmm->components) + esv_pad(2 * gmm->dims))) * sizeof(float);
}

esv_status esv_align(const esv_gmm *gmm, const esv_alignment *alignment, void *work, double *log_likelihood) {
    if (alignment->frames < 0 || alignment->top < 1 || alignment->top > esv_min(ESV_MAX_TOP, gmm->components))
        return ESV_INVALID;
    if (!gmm->kernels->bounded(alignment->features, (size_t)alignment->frames * (size_t)gmm->dims,
                               ESV_FEATURE_LIMIT))
        return ESV_NOT_FINITE;
    *log_likelihood += gmm->kernels->align(gmm, alignment, work);
    return ESV_OK;
}

void esv_stats_add(const esv_gmm *gmm, const esv_alignment *alignment, float *stats, float *squares) {
    gmm->kernels->add_stats(gmm, alignment, stats, squares);
}

esv_status esv_check_stats(const esv_gmm *gmm, const float *stats) {
    const float *counts = stats + gmm->components * gmm->dims;
    if (!gmm->kernels->bounded(stats, (size_t)(gmm->components * (gmm->dims + 1)), ESV_SUM_LIMIT))
        return ESV_NOT_FINITE;
    for (int c = 0; c < gmm->components; c++)
        if (counts[c] < 0) return ESV_INVALID;
    return ESV_OK;
}

static esv_status check_adaptation(const esv_gmm *gmm, const float *stats, float prior) {
    return prior >= 1e-9f && prior <= 1e6f ? esv_check_stats(gmm, stats) : ESV_INVALID;
}

/* How far MAP moves the mean of component c: (z - n m) / (n + v / s). */
static void map_shift(const esv_gmm *gmm, const float *stats, float prior, int c, float *restrict shift) {
    int dims = gmm->dims;
    const float *mean = esv_gmm_array(gmm, gmm->means) + c * dims, *spread = esv_gmm_array(gmm, gmm->spread);
    const float *precision = esv_gmm_array(gmm, gmm->precisions) + c * dims, *sum = stats + c * dims;
    float count = stats[gmm->components * dims + c];
    for (int d = 0; d < dims; d++) {
        float frame_weight = prior * spread[d] * precision[d];
        shift[d] = (sum[d] - count * mean[d]) * frame_weight / (count * frame_weight + 1);
    }
}

esv_status esv_gmm_adapt(esv_gmm *gmm, const float *stats, float prior) {
    esv_status status = check_adaptation(gmm, stats, prior);
    if (status) return status;
    float shift[ESV_MAX_DIMS], *means = array(gmm, gmm->means);
    for (int c = 0; c < gmm->components; c++) {
        map_shift(gmm, stats, prior, c, shift);
        for (int d = 0; d < gmm->dims; d++) means[c * gmm->dims + d] += shift[d];
    }
    pack(gmm);
    return gmm->kernels->bounded(means, (size_t)(gmm->components * gmm->dims), ESV_FEATURE_LIMIT)
               ? ESV_OK
               : ESV_NOT_FINITE;
}

/* Only the means differ, so a Gaussian's log ratio is linear in x: a voice holds slopes, then offsets. */
esv_status esv_voice(const esv_gmm *gmm, const float *stats, float prior, float *voice) {
    esv_status status = check_adaptation(gmm, stats, prior);
    if (status) return status;
    int dims = gmm->dims;
    float shift[ESV_MAX_DIMS], midpoint[ESV_MAX_DIMS];
    for (int c = 0; c < gmm->components; c++) {
        const float *mean = esv_gmm_array(gmm, gmm->means) + c * dims;
        const float *precision = esv_gmm_array(gmm, gmm->precisions) + c * dims;
        float *slope = voice + c * dims;
        map_shift(gmm, stats, prior, c, shift);
        for (int d = 0; d < dims; d++) {
            slope[d] = shift[d] * precision[d];
            midpoint[d] = mean[d] + shift[d] / 2;
        }
        voice[gmm->components * dims + c] = -gmm->kernels->dot(slope, midpoint, dims);
    }
    return gmm->kernels->bounded(voice, (size_t)(gmm->components * (dims + 1)), ESV_SUM_LIMIT)
               ? ESV_OK
               : ESV_NOT_FINITE;
}

float esv_fit(const esv_gmm *gmm, const float *voice, const float *stats) {
    int sums = gmm->components * gmm->dims;
    float frames = 0;
    for (int c = 0; c < gmm->components; c++) frames += stats[sums + c];
    return frames > 0 ? gmm->kernels->dot(voice, stats, sums + gmm->components) / frames : 0;
}

void esv_score(const esv_gmm *gmm, const esv_alignment *alignment, const float *const *voices, int32_t people,
               double *sums) {
    for (int person = 0; person < people; person++)
        sums[person] += gmm->kernels->score(gmm, alignment, voices[person]);
}
