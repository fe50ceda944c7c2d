/* fMAPLR: statistics, row updates and the transform.
 *
 * Each block is a problem of its own, in e = [1, the block's features]. The statistics are the frame
 * count, then for each output row its vector k and the upper triangle of its matrix G, row by row. */
#include "internal.h"

enum {
    CHUNK = 96,             /* frames summed in float before they join the doubles */
    FRAMES_PER_UNKNOWN = 5, /* of one row, below which no transform is estimated */
    MAX_ORDER = ESV_MAX_DIMS + 1
};
#define LEAST_PIVOT 1e-6 /* as a share of the diagonal: below it is the rounding of float sums */

static int triangle(int order) { return order * (order + 1) / 2; }
static int row_values(int size) { return size + 1 + triangle(size + 1); }

size_t esv_fmaplr_stats_count(int32_t dims, int32_t blocks) {
    if (dims < 1 || dims > ESV_MAX_DIMS || blocks < 1 || dims % blocks) return 0;
    return (size_t)(1 + dims * row_values(dims / blocks));
}

size_t esv_fmaplr_work_size(int32_t dims, int32_t blocks) {
    if (!esv_fmaplr_stats_count(dims, blocks)) return 0;
    int size = dims / blocks;
    int adding = CHUNK * esv_pad(triangle(size + 1)) + 2 * size * CHUNK + size * row_values(size);
    int solving = dims * (size + 1) + size * row_values(size) + size * size;
    return (size_t)esv_max(adding, 2 * solving) * sizeof(float);
}

/* Both sums are matrix products over the frames: G of precisions and e e', k of scaled means and e. */
static void add_chunk(const esv_gmm *gmm, const esv_alignment *chunk, int first_dim, int size, float *work,
                      double *stats) {
    const esv_kernels *kernels = gmm->kernels;
    int step = esv_pad(triangle(size + 1)), values = row_values(size);
    float *outer = work, *precisions = outer + CHUNK * step, *targets = precisions + size * CHUNK;
    float *sums = targets + size * CHUNK;
    for (int t = 0; t < chunk->frames; t++) {
        float e[MAX_ORDER], precision[ESV_MAX_DIMS], target[ESV_MAX_DIMS];
        e[0] = 1;
        for (int d = 0; d < size; d++) {
            e[d + 1] = chunk->features[t * gmm->dims + first_dim + d];
            precision[d] = target[d] = 0;
        }
        float *product = outer + t * step;
        for (int i = 0; i <= size; i++)
            for (int j = i; j <= size; j++) *product++ = e[i] * e[j];
        for (int i = t * chunk->top; i < (t + 1) * chunk->top; i++) {
            int at = chunk->gaussians[i] * gmm->dims + first_dim;
            for (int d = 0; d < size; d++) {
                float share = chunk->posteriors[i] * esv_gmm_array(gmm, gmm->precisions)[at + d];
                precision[d] += share;
                target[d] += share * esv_gmm_array(gmm, gmm->means)[at + d];
            }
        }
        for (int d = 0; d < size; d++) {
            precisions[d * CHUNK + t] = precision[d];
            targets[d * CHUNK + t] = target[d];
        }
    }
    esv_product product = {.rows = size,
                           .depth = chunk->frames,
                           .columns = size + 1,
                           .left = targets,
                           .left_step = CHUNK,
                           .right = outer,
                           .right_step = step,
                           .out = sums,
                           .out_step = values};
    kernels->multiply(&product);
    product.columns = triangle(size + 1);
    product.left = precisions;
    product.out = sums + size + 1;
    kernels->multiply(&product);
    for (int i = 0; i < size * values; i++) stats[i] += sums[i];
}

esv_status esv_fmaplr_add(const esv_gmm *gmm, const esv_alignment *alignment, int32_t blocks, void *work,
                          double *stats) {
    if (!esv_fmaplr_stats_count(gmm->dims, blocks)) return ESV_INVALID;
    int size = gmm->dims / blocks, top = alignment->top;
    for (ptrdiff_t first = 0; first < alignment->frames; first += CHUNK) {
        esv_alignment chunk = {alignment->features + first * gmm->dims,
                               esv_min(CHUNK, alignment->frames - (int)first), top,
                               alignment->gaussians + first * top, alignment->posteriors + first * top};
        for (int d = 0; d < gmm->dims; d += size)
            add_chunk(gmm, &chunk, d, size, work, stats + 1 + d * row_values(size));
    }
    stats[0] += alignment->frames;
    return ESV_OK;
}

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *restrict sums, double scale, const double *restrict values, int count) {
    for (int i = 0; i < count; i++) sums[i] += scale * values[i];
}

/* Turns the packed G + prior I into U, with U'U equal to it. */
static bool factor(double *u, int order, double prior) {
    double diagonal[MAX_ORDER], *row = u;
    for (int i = 0; i < order; row += order - i++) diagonal[i] = row[0] += prior;
    for (int i = 0; i < order; u += order - i++) {
        if (!(u[0] > LEAST_PIVOT * diagonal[i] && u[0] > 0)) return false;
        double scale = 1 / sqrt(u[0]);
        for (int j = 0; j < order - i; j++) u[j] *= scale;
        row = u + order - i;
        for (int j = i + 1; j < order; row += order - j++) add_scaled(row, -u[j - i], u + j - i, order - j);
    }
    return true;
}

/* x = inv(U') x */
static void solve_forward(const double *u, int order, double *x) {
    for (int i = 0; i < order; u += order - i++) {
        x[i] /= u[0];
        add_scaled(x + i + 1, -x[i], u + 1, order - i - 1);
    }
}

/* x = inv(U) x */
static void solve_backward(const double *u, int order, double *x) {
    u += triangle(order);
    for (int i = order - 1; i >= 0; i--) {
        u -= order - i;
        x[i] = (x[i] - dot(u + 1, x + i + 1, order - i - 1)) / u[0];
    }
}

/* The best row l given the others. `system` holds inv(U') k, then U; `columns` holds those of inv(A). */
static void update_row(const double *system, double frames, int size, int l, double *row, double *columns) {
    int order = size + 1;
    double best[MAX_ORDER], cofactor[ESV_MAX_DIMS];
    best[0] = 0;
    for (int d = 0; d < size; d++) best[d + 1] = cofactor[d] = columns[l * size + d];
    solve_forward(system + order, order, best);
    double square = dot(best, best, order), linear = dot(best, system, order);
    double root = 2 * frames / (linear + copysign(sqrt(linear * linear + 4 * square * frames), linear));
    for (int i = 0; i < order; i++) best[i] = root * best[i] + system[i];
    solve_backward(system + order, order, best);

    /* A changes in one row, so its inverse changes by rank one. */
    double *change = row;
    for (int i = 0; i < order; i++) change[i] = best[i] - row[i];
    double determinant_ratio = 1 + dot(change + 1, cofactor, size);
    for (double *column = columns; column < columns + size * size; column += size)
        add_scaled(column, -dot(change + 1, column, size) / determinant_ratio, cofactor, size);
    memcpy(row, best, (size_t)order * sizeof(double));
}

static bool estimate_block(const double *stats, double frames, int size, double prior, int sweeps,
                           double *work, double *rows) {
    int order = size + 1, values = row_values(size);
    double *systems = work, *columns = work + size * values;
    memcpy(systems, stats, (size_t)(size * values) * sizeof(double));
    memset(columns, 0, (size_t)(size * size) * sizeof(double));
    memset(rows, 0, (size_t)(size * order) * sizeof(double));
    for (int l = 0; l < size; l++) {
        double *k = systems + l * values;
        if (!factor(k + order, order, prior)) return false;
        k[l + 1] += prior;
        solve_forward(k + order, order, k);
        rows[l * order + l + 1] = columns[l * size + l] = 1;
    }
    for (int sweep = 0; sweep < sweeps; sweep++)
        for (int l = 0; l < size; l++)
            update_row(systems + l * values, frames, size, l, rows + l * order, columns);
    for (int i = 0; i < size * order; i++)
        if (!(fabs(rows[i]) <= ESV_FEATURE_LIMIT)) return false;
    return true;
}

esv_status esv_fmaplr_estimate(int32_t dims, int32_t blocks, const double *stats, double prior,
                               int32_t sweeps, void *work, float *transform) {
    size_t count = esv_fmaplr_stats_count(dims, blocks);
    if (!count || !(prior >= 0 && prior <= 1e30) || sweeps < 0) return ESV_INVALID;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(stats[i])) return ESV_NOT_FINITE;
    int size = dims / blocks, order = size + 1;
    if (stats[0] < FRAMES_PER_UNKNOWN * order) return ESV_TOO_LITTLE_DATA;
    double *rows = work;
    for (int d = 0; d < dims; d += size)
        if (!estimate_block(stats + 1 + d * row_values(size), stats[0], size, prior, sweeps,
                            rows + dims * order, rows + d * order))
            return ESV_SINGULAR;
    memset(transform, 0, (size_t)((dims + 1) * dims) * sizeof(float));
    for (int d = 0; d < dims; d++) {
        transform[d] = (float)rows[d * order];
        for (int j = 1; j <= size; j++) transform[(d - d % size + j) * dims + d] = (float)rows[d * order + j];
    }
    return ESV_OK;
}

static void apply(const esv_gmm *gmm, const float *transform, const float *bias, const float *in, int rows,
                  float *out) {
    int dims = gmm->dims;
    gmm->kernels->multiply(&(esv_product){.rows = rows,
                                          .depth = dims,
                                          .columns = dims,
                                          .left = in,
                                          .left_step = dims,
                                          .right = transform + dims,
                                          .right_step = dims,
                                          .start = bias,
                                          .out = out,
                                          .out_step = dims});
}

void esv_transform_features(const esv_gmm *gmm, const float *transform, const float *features, int32_t frames,
                            float *out) {
    apply(gmm, transform, transform, features, frames, out);
}

void esv_transform_stats(const esv_gmm *gmm, const float *transform, const float *stats, float *out) {
    int dims = gmm->dims, counts = gmm->components * dims;
    apply(gmm, transform, NULL, stats, gmm->components, out);
    for (int c = 0; c < gmm->components; c++) {
        gmm->kernels->add_scaled(out + c * dims, stats[counts + c], transform, dims);
        out[counts + c] = stats[counts + c];
    }
}
