/* Kernel body: log-Gaussians with top-N selection, statistics and likelihood ratios. */

enum { GROUP = 16 };
/* Standard deviations. A feature counts as no further out, so that its fourth power is finite. */
#define FARTHEST 1e4f

/* Frames on their way through the mixture, one in each lane. */
typedef struct {
    float *panels, units[ESV_PAIR_ROWS];
    /* Each frame's best log-likelihoods so far, falling. Their lowest bits give way to the Gaussians'
     * numbers, so min and max keep both in order. */
    float (*best)[ESV_PAIR_ROWS];
    uint32_t number_bits;
    int frames, top;
} frame_block;

/* Fills the panels with [x, x * x], and returns the sum of the squares. Spare lanes hold zeros. */
static float expand(const esv_gmm *gmm, const float *features, float *rows, frame_block *block) {
    const float *centre = esv_gmm_array(gmm, gmm->centre), *whitening = esv_gmm_array(gmm, gmm->whitening);
    ptrdiff_t dims = gmm->dims, half = esv_pad(gmm->dims);
    vec squares = v_set(0);
    for (int first = 0; first < block->frames || first % PAIR_COLUMNS; first += LANES) {
        int frames = esv_min(LANES, block->frames - first);
        EACH_VECTOR (d, dims) {
            int width = gmm->dims - d;
            vec shift = v_load_some(centre + d, width), scale = v_load_some(whitening + d, width);
            UNROLL for (int t = 0; t < LANES; t++) {
                vec x = t < frames ? v_load_some(features + (first + t) * dims + d, width) : shift;
                x = v_max(v_min(v_mul(v_sub(x, shift), scale), v_set(FARTHEST)), v_set(-FARTHEST));
                v_store(rows + 2 * t * half + d, x);
                v_store(rows + (2 * t + 1) * half + d, v_mul(x, x));
                squares = v_add(squares, v_mul(x, x));
            }
        }
        for (int t = 0; t < LANES; t++) block->units[first + t] = make_pairs(rows + 2 * t * half, gmm->dims);
        lay_side_by_side(rows, gmm->dims, panel_row(block->panels, first, gmm->dims));
    }
    return v_sum(squares);
}

#ifndef KEYS_INLINING
#define KEYS_INLINING ALWAYS_INLINE
#endif

typedef vec key_tile[ESV_PAIR_TILE][PAIR_VECTORS];

KEYS_INLINING void make_keys(const esv_gaussian_panel *gaussians, int dims, const frame_block *block,
                             int first, key_tile keys) {
    vec mask = v_set(esv_from_bits(block->number_bits));
    multiply_pairs(gaussians->words[0], ESV_PAIR_TILE, panel_row(block->panels, first, dims), dims, keys);
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) {
            vec product = v_mul(keys[r][v], v_set(gaussians->units[r]));
            vec value =
                v_fma(product, v_load(block->units + first + v * LANES), v_set(gaussians->constants[r]));
            keys[r][v] = v_choose_bits(mask, v_set(gaussians->numbers[r]), value);
        }
    }
}

ALWAYS_INLINE bool any_reaches(key_tile keys, const float *levels) {
    unsigned found = 0;
    UNROLL for (int v = 0; v < PAIR_VECTORS; v++) {
        vec peak = keys[0][v];
        UNROLL for (int r = 1; r < ESV_PAIR_TILE; r++) peak = v_max(peak, keys[r][v]);
        found |= v_at_least(peak, v_load(levels + v * LANES));
    }
    return found;
}

/* Each place keeps the larger of what it holds and each key, and passes the smaller down. */
ALWAYS_INLINE void insert_keys(key_tile keys, float *best, int top) {
    ROLLED for (; top; top--, best += ESV_PAIR_ROWS) {
        vec held[PAIR_VECTORS];
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) held[v] = v_load(best + v * LANES);
        UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
            UNROLL for (int v = 0; v < PAIR_VECTORS; v++) {
                vec higher = v_max(held[v], keys[r][v]);
                keys[r][v] = v_min(held[v], keys[r][v]);
                held[v] = higher;
            }
        }
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) v_store(best + v * LANES, held[v]);
    }
}

static void select_top(const esv_gmm *gmm, const frame_block *block) {
    /* Past this many Gaussians a tile brings less than one new entry on average, so it pays to look first. */
    int settled = ESV_PAIR_TILE * PAIR_COLUMNS * block->top;
    EACH_VECTOR (i, block->top * ESV_PAIR_ROWS) v_store((float *)block->best + i, v_set(-FLT_MAX));
    for (int c = 0; c < gmm->components; c += ESV_PAIR_TILE) {
        const esv_gaussian_panel *gaussians =
            (const esv_gaussian_panel *)esv_gmm_array(gmm, esv_panel_at(gmm, c));
        for (int first = 0; first < block->frames; first += PAIR_COLUMNS) {
            key_tile keys;
            make_keys(gaussians, gmm->dims, block, first, keys);
            if (c < settled || any_reaches(keys, block->best[block->top - 1] + first))
                insert_keys(keys, block->best[0] + first, block->top);
        }
    }
}

/* Returns the sum of the frames' log-likelihoods. */
static float share_out(const frame_block *block, uint16_t *chosen, float *posteriors) {
    int top = block->top;
    float likelihoods[ESV_PAIR_ROWS];
    for (int t = 0; t < block->frames; t++)
        for (int j = 0; j < top; j++)
            *chosen++ = (uint16_t)(esv_bits(block->best[j][t]) & block->number_bits);
    vec mask = v_set(esv_from_bits(block->number_bits)),
        middle = v_set(esv_from_bits(block->number_bits / 2));
    EACH_VECTOR (t, block->frames) {
        vec peak = v_choose_bits(mask, middle, v_load(block->best[0] + t)), sum = v_set(0);
        for (int j = 0; j < top; j++) {
            vec share = v_exp(v_sub(v_choose_bits(mask, middle, v_load(block->best[j] + t)), peak));
            v_store(block->best[j] + t, share);
            sum = v_add(sum, share);
        }
        vec scale = v_div(v_set(1), sum);
        for (int j = 0; j < top; j++) v_store(block->best[j] + t, v_mul(v_load(block->best[j] + t), scale));
        v_store(likelihoods + t, v_add(peak, v_log(sum)));
    }
    for (int t = 0; t < block->frames; t++)
        for (int j = 0; j < top; j++) *posteriors++ = block->best[j][t];
    return total(likelihoods, block->frames);
}

static double align(const esv_gmm *gmm, const esv_alignment *alignment, float *work) {
    frame_block block = {.best = (float(*)[ESV_PAIR_ROWS])work,
                         .panels = work + ESV_MAX_TOP * ESV_PAIR_ROWS,
                         .top = alignment->top};
    float *rows = block.panels + ESV_PAIR_ROWS * esv_pad(gmm->dims);
    while (block.number_bits < (uint32_t)gmm->components - 1) block.number_bits = 2 * block.number_bits + 1;
    double log_likelihood = (double)alignment->frames * gmm->log_peak;
    for (ptrdiff_t first = 0; first < alignment->frames; first += ESV_PAIR_ROWS) {
        block.frames = esv_min(ESV_PAIR_ROWS, alignment->frames - (int)first);
        log_likelihood -= expand(gmm, alignment->features + first * gmm->dims, rows, &block) / 2;
        select_top(gmm, &block);
        log_likelihood += share_out(&block, alignment->gaussians + first * block.top,
                                    alignment->posteriors + first * block.top);
    }
    return log_likelihood;
}

/* Takes each row's largest value out of it and exponentiates. Returns the sum of what was taken out. */
static inline float exponentiate_rows(float *values, int rows, int top) {
    float removed = 0;
    for (float *row = values; row < values + rows * top; row += top) {
        float peak = row[0];
        for (int j = 1; j < top; j++) peak = larger(peak, row[j]);
        for (int j = 0; j < top; j++) row[j] -= peak;
        removed += peak;
    }
    EACH_VECTOR (i, rows * top)
        v_store_some(values + i, v_exp(v_load_some(values + i, rows * top - i)), rows * top - i);
    return removed;
}

static void add_stats(const esv_gmm *gmm, const esv_alignment *alignment, float *stats, float *squares) {
    int dims = gmm->dims, top = alignment->top;
    float *counts = stats + gmm->components * dims;
    for (ptrdiff_t t = 0; t < alignment->frames; t++) {
        const uint16_t *chosen = alignment->gaussians + t * top;
        const float *posterior = alignment->posteriors + t * top;
        for (int j = 0; j < top; j++) counts[chosen[j]] += posterior[j];
        EACH_VECTOR (d, dims) {
            vec x = v_load_some(alignment->features + t * dims + d, dims - d);
            for (int j = 0; j < top; j++) {
                int at = chosen[j] * dims + d;
                vec share = v_mul(x, v_set(posterior[j]));
                v_store_some(stats + at, v_add(v_load_some(stats + at, dims - d), share), dims - d);
                if (squares)
                    v_store_some(squares + at, v_fma(share, x, v_load_some(squares + at, dims - d)),
                                 dims - d);
            }
        }
    }
}

/* A frame's likelihood ratio is the posterior-weighted mean of its Gaussians' own ratios. */
static double score(const esv_gmm *gmm, const esv_alignment *alignment, const float *voice) {
    int dims = gmm->dims, top = alignment->top;
    const float *offsets = voice + gmm->components * dims;
    double total = 0;
    for (ptrdiff_t first = 0; first < alignment->frames; first += GROUP) {
        int frames = esv_min(GROUP, alignment->frames - (int)first);
        const uint16_t *chosen = alignment->gaussians + first * top;
        const float *posteriors = alignment->posteriors + first * top;
        float ratios[GROUP * ESV_MAX_TOP], means[GROUP];
        for (int t = 0; t < frames; t++) {
            const float *x = alignment->features + (first + t) * dims;
            for (int i = t * top; i < (t + 1) * top; i++)
                ratios[i] = offsets[chosen[i]] + dot(voice + chosen[i] * dims, x, dims);
        }
        total += exponentiate_rows(ratios, frames, top);
        for (int t = 0; t < GROUP; t++)
            means[t] = t < frames ? dot(ratios + t * top, posteriors + t * top, top) : 1;
        EACH_VECTOR (t, GROUP) total += v_sum(v_log(v_load(means + t)));
    }
    return total;
}
