/* Supervectors by sparse MAP, and a linear SVM for each person. */
#include "internal.h"

enum { STEPS_PER_VECTOR = 200 };
#define TOLERANCE 5e-4f /* in units of the margin */
#define BARRED (-1e30f)

esv_status esv_supervector(const esv_gmm *gmm, const float *stats, float relevance, esv_sparsity sparsity,
                           float tau, float *restrict supervector) {
    if (!(relevance >= 1e-3f && relevance <= 1e6f && tau >= 0) || (unsigned)sparsity > ESV_L0)
        return ESV_INVALID;
    esv_status status = esv_check_stats(gmm, stats);
    if (status) return status;
    int dims = gmm->dims;
    for (int c = 0; c < gmm->components; c++) {
        const float *mean = esv_gmm_array(gmm, gmm->means) + c * dims;
        const float *precision = esv_gmm_array(gmm, gmm->precisions) + c * dims;
        float count = stats[gmm->components * dims + c], share = 1 / (count + relevance),
              alpha = 2 * tau * share;
        float scale = sqrtf(esv_gmm_array(gmm, gmm->weights)[c]);
        float if_small = sparsity == ESV_L0 ? 0 : scale, if_large = sparsity == ESV_TRIM ? 0 : scale;
        for (int d = 0; d < dims; d++) {
            float shift = (stats[c * dims + d] - count * mean[d]) * share * sqrtf(precision[d]);
            supervector[c * dims + d] = shift * (shift * shift < alpha ? if_small : if_large);
        }
    }
    return ESV_OK;
}

/* The inner products follow the struct, in rows of esv_pair_rows(count), and then the room to make them. */
struct esv_svm {
    const esv_kernels *kernels;
    const float *background;
    int count, length;
    float mean_diagonal;
};
enum { GRAM_AT = 16 }; /* floats */
_Static_assert(sizeof(esv_svm) <= GRAM_AT * sizeof(float), "the struct fits before them");

static const float *gram_row(const esv_svm *svm, int row) {
    return (const float *)svm + GRAM_AT + row * esv_pair_rows(svm->count);
}

size_t esv_svm_size(int32_t count) {
    if (count < 1 || count > ESV_MAX_SUPERVECTORS) return 0;
    int rows = esv_pair_rows(count), work = ESV_BATCH * ESV_GRAM_SLICE + rows * (1 + ESV_GRAM_SLICE / 2);
    return (size_t)(GRAM_AT + rows * rows + work) * sizeof(float);
}

esv_status esv_svm_init(esv_svm *svm, size_t bytes, const float *background, int32_t count, int32_t length,
                        esv_kernel kernel) {
    esv_status status = esv_check_memory(svm, bytes, esv_svm_size(count));
    if (status) return status;
    if (length < 1) return ESV_INVALID;
    *svm = (esv_svm){esv_find_kernels(kernel), background, count, length, 0};
    if (!svm->kernels) return ESV_UNSUPPORTED;
    if (!svm->kernels->bounded(background, (size_t)count * (size_t)length, ESV_SUM_LIMIT))
        return ESV_NOT_FINITE;
    int rows = esv_pair_rows(count);
    float *gram = (float *)svm + GRAM_AT;
    svm->kernels->gram_matrix(background, count, length, gram + rows * rows, gram);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++) gram[j * rows + i] = gram[i * rows + j];
        svm->mean_diagonal += gram[i * rows + i] / (float)count;
    }
    if (!svm->kernels->bounded(gram, (size_t)(rows * rows), ESV_SUM_LIMIT)) return ESV_NOT_FINITE;
    return svm->mean_diagonal > 1e-20f ? ESV_OK : ESV_TOO_LITTLE_DATA;
}

/* The dual problem. The background comes first and the person's takes after it. */
typedef struct {
    const esv_svm *svm;
    int total;
    float cost;
    float *weights;             /* signed: up to cost for a take, down to -cost for the background */
    float *residuals;           /* label minus output, without the bias */
    float *may_rise, *may_fall; /* 0, or BARRED for a weight at its bound */
    float *cross;               /* takes x total inner products */
} dual;

size_t esv_svm_work_size(const esv_svm *svm, int32_t takes) {
    if (takes < 1 || takes > ESV_MAX_SUPERVECTORS) return 0;
    return (size_t)((4 + takes) * esv_pad(svm->count + takes)) * sizeof(float);
}

static float inner(const dual *d, int i, int j) {
    int count = d->svm->count, high = esv_max(i, j), low = esv_min(i, j);
    return high < count ? gram_row(d->svm, high)[low] : d->cross[(high - count) * d->total + low];
}

static float upper_bound(const dual *d, int i) { return i < d->svm->count ? 0 : d->cost; }
static float lower_bound(const dual *d, int i) { return i < d->svm->count ? -d->cost : 0; }

static void set_weight(const dual *d, int i, float weight) {
    d->weights[i] = weight;
    d->may_rise[i] = weight < upper_bound(d, i) ? 0 : BARRED;
    d->may_fall[i] = weight > lower_bound(d, i) ? 0 : BARRED;
}

static void move_weight(const dual *d, int i, float step, float bound) {
    const esv_svm *svm = d->svm;
    set_weight(d, i, step == bound - d->weights[i] ? bound : d->weights[i] + step);
    const float *row = i < svm->count ? gram_row(svm, i) : d->cross + (i - svm->count) * d->total;
    svm->kernels->add_scaled(d->residuals, -step, row, svm->count);
    for (int j = svm->count; j < d->total; j++) d->residuals[j] -= step * inner(d, i, j);
}

/* Sequential minimal optimisation on the pair that most violates the optimum. */
static esv_status solve(const dual *d, float *bias) {
    const esv_kernels *kernels = d->svm->kernels;
    for (int steps = 0; steps < STEPS_PER_VECTOR * (d->total + 500); steps++) {
        int up = kernels->arg_max(d->residuals, 1, d->may_rise, d->total);
        int down = kernels->arg_max(d->residuals, -1, d->may_fall, d->total);
        float gap = d->residuals[up] - d->residuals[down];
        if (gap < TOLERANCE) {
            *bias = d->residuals[up] - gap / 2;
            return ESV_OK;
        }
        float curvature = inner(d, up, up) + inner(d, down, down) - 2 * inner(d, up, down);
        float room = fminf(upper_bound(d, up) - d->weights[up], d->weights[down] - lower_bound(d, down));
        float step = curvature * room > gap ? gap / curvature : room;
        move_weight(d, up, step, upper_bound(d, up));
        move_weight(d, down, -step, lower_bound(d, down));
    }
    return ESV_SINGULAR;
}

esv_status esv_svm_train(const esv_svm *svm, const float *supervectors, int32_t takes, float cost, void *work,
                         float *plane) {
    if (!esv_svm_work_size(svm, takes) || !(cost >= 1e-6f && cost <= 1e6f)) return ESV_INVALID;
    const esv_kernels *kernels = svm->kernels;
    int count = svm->count, length = svm->length, total = count + takes, padded = esv_pad(total);
    float *arrays = work;
    dual d = {svm,
              total,
              cost / svm->mean_diagonal,
              arrays,
              arrays + padded,
              arrays + 2 * padded,
              arrays + 3 * padded,
              arrays + 4 * padded};
    kernels->inner_products(supervectors, takes, svm->background, count, length, d.cross, total);
    kernels->inner_products(supervectors, takes, supervectors, takes, length, d.cross + count, total);
    if (!kernels->bounded(d.cross, (size_t)(takes * total), ESV_SUM_LIMIT)) return ESV_NOT_FINITE;
    for (int i = 0; i < padded; i++) {
        d.residuals[i] = i < count ? -1 : 1;
        d.may_rise[i] = d.may_fall[i] = BARRED;
        if (i < total) set_weight(&d, i, 0);
    }
    esv_status status = solve(&d, &plane[length]);
    if (status) return status;
    memset(plane, 0, (size_t)length * sizeof(float));
    for (ptrdiff_t i = 0; i < total; i++) {
        const float *vector = i < count ? svm->background + i * length : supervectors + (i - count) * length;
        if (d.weights[i] != 0) kernels->add_scaled(plane, d.weights[i], vector, length);
    }
    return ESV_OK;
}

void esv_svm_score(const esv_gmm *gmm, const float *supervector, const float *const *planes, int32_t people,
                   double *scores) {
    int length = gmm->components * gmm->dims;
    for (int person = 0; person < people; person++)
        scores[person] = gmm->kernels->dot(supervector, planes[person], length) + planes[person][length];
}
