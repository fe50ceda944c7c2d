/* The Gaussian mixture: its packed form, alignment, statistics, MAP adaptation and likelihood ratios. */
#include "internal.h"

#define MIN_VARIANCE 1e-8f
#define NEVER (-1e37f) /* the log-likelihood of the Gaussians that fill up a panel */

/* Returns the floats in all. */
static int layout(esv_gmm *gmm, int components, int dims) {
    gmm->components = components;
    gmm->dims = dims;
    gmm->weights = esv_pad(sizeof *gmm / sizeof(float));
    gmm->means = gmm->weights + esv_pad(components);
    gmm->precisions = gmm->means + esv_pad(components * dims);
    gmm->centre = gmm->precisions + esv_pad(components * dims);
    gmm->spread = gmm->centre + esv_pad(dims);
    gmm->whitening = gmm->spread + esv_pad(dims);
    gmm->panels = gmm->whitening + esv_pad(dims);
    return esv_panel_at(gmm, components + ESV_PAIR_TILE - 1);
}

static float *array(esv_gmm *gmm, int offset) { return (float *)gmm + offset; }

size_t esv_gmm_size(int32_t components, int32_t dims) {
    esv_gmm gmm;
    if (components < 1 || components > ESV_MAX_COMPONENTS || dims < 1 || dims > ESV_MAX_DIMS) return 0;
    return (size_t)layout(&gmm, components, dims) * sizeof(float);
}

/* Writes the factors of x and of x * x, and returns the constant. */
static float expand_gaussian(const esv_gmm *gmm, int c, float *linear, float *square) {
    int dims = gmm->dims;
    const float *mean = esv_gmm_array(gmm, gmm->means) + c * dims, *centre = esv_gmm_array(gmm, gmm->centre);
    const float *precision = esv_gmm_array(gmm, gmm->precisions) + c * dims;
    double distance = 0, log_determinant = 0, determinant = 1;
    for (int d = 0; d < dims; d++) {
        float offset = (mean[d] - centre[d]) * esv_gmm_array(gmm, gmm->whitening)[d];
        float sharpness = precision[d] * esv_gmm_array(gmm, gmm->spread)[d];
        linear[d] = offset * sharpness;
        square[d] = (1 - sharpness) / 2;
        distance += (double)offset * linear[d];
        determinant *= sharpness;
        if (d % 8 == 7 || d == dims - 1) { /* eight factors cannot overflow a double */
            log_determinant += log(determinant);
            determinant = 1;
        }
    }
    return (float)(log(esv_gmm_array(gmm, gmm->weights)[c]) + (log_determinant - distance) / 2);
}

/* Returns false if a mean or a variance is so far from the rest that a square would overflow. */
static bool pack(esv_gmm *gmm) {
    int dims = gmm->dims, half = esv_pad(dims);
    for (int c = 0; c < gmm->components || c % ESV_PAIR_TILE; c++) {
        esv_gaussian_panel *panel = (esv_gaussian_panel *)array(gmm, esv_panel_at(gmm, c));
        float factors[2 * (ESV_MAX_DIMS + 15)] = {0};
        int place = c % ESV_PAIR_TILE;
        panel->constants[place] =
            c < gmm->components ? expand_gaussian(gmm, c, factors, factors + half) : NEVER;
        if (!gmm->kernels->bounded(factors, 2 * (size_t)half, ESV_SUM_LIMIT)) return false;
        panel->units[place] = gmm->kernels->make_pairs(factors, dims);
        panel->number = esv_from_bits((uint32_t)(c - place));
        for (int d = 0; d < dims; d++) panel->words[d][place] = factors[d];
    }
    return true;
}

static void find_centre_and_spread(esv_gmm *gmm, const float *weights, const float *means,
                                   const float *variances) {
    double log_peak = 0;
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
        array(gmm, gmm->whitening)[d] = 1 / sqrtf(array(gmm, gmm->spread)[d]);
        log_peak -= log(2 * ESV_PI * array(gmm, gmm->spread)[d]) / 2;
    }
    gmm->log_peak = (float)log_peak;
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
    return pack(gmm) ? ESV_OK : ESV_NOT_FINITE;
}

size_t esv_align_work_size(const esv_gmm *gmm) {
    return (size_t)(esv_selection_floats(gmm) + (ESV_PAIR_ROWS + 2 * ESV_BATCH) * esv_pad(gmm->dims)) *
           sizeof(float);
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
    return gmm->kernels->bounded(means, (size_t)(gmm->components * gmm->dims), ESV_FEATURE_LIMIT) && pack(gmm)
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
