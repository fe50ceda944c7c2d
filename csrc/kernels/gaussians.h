/* Kernel body: log-Gaussians with top-N selection, statistics and likelihood ratios. */

enum { GROUP = 16 };
/* Standard deviations. A feature counts as no further out, so that its fourth power is finite. */
#define FARTHEST 1e4f

/* Frames on their way through the mixture, one in each lane. */
typedef struct {
    float *panels, units[ESV_PAIR_ROWS];
    /* Each frame's best log-likelihoods so far, falling. Their lowest bits give way to the Gaussians'
     * numbers, so min and max keep both in order. */
    esv_frame_values *best;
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

/* Writes the log-likelihoods of a panel's Gaussians, and the highest as a key with the first one's number. */
TILE_INLINING void weigh_panel(const esv_gaussian_panel *gaussians, int dims, const frame_block *block,
                               int first, esv_frame_values *restrict values, float *restrict peaks) {
    vec sums[ESV_PAIR_TILE][PAIR_VECTORS], mask = v_set(esv_from_bits(block->number_bits));
    multiply_pairs(gaussians->words[0], ESV_PAIR_TILE, panel_row(block->panels, first, dims), dims, sums);
    vec units[PAIR_VECTORS], peak[PAIR_VECTORS];
    UNROLL for (int v = 0; v < PAIR_VECTORS; v++) units[v] = v_load(block->units + first + v * LANES);
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) {
            vec product = v_mul(sums[r][v], v_set(gaussians->units[r]));
            sums[r][v] = v_fma(product, units[v], v_set(gaussians->constants[r]));
            peak[v] = r ? v_max(peak[v], sums[r][v]) : sums[r][v];
        }
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) v_store(values[r] + first + v * LANES, sums[r][v]);
    }
    UNROLL for (int v = 0; v < PAIR_VECTORS; v++)
        v_store(peaks + first + v * LANES, v_choose_bits(mask, v_set(gaussians->number), peak[v]));
}

static void clear_keys(esv_frame_values *keys, int count) {
    EACH_VECTOR (i, count * ESV_PAIR_ROWS) v_store((float *)keys + i, v_set(-FLT_MAX));
}

/* Each place keeps the larger of what it holds and each of a tile's keys, and passes the smaller down. */
static void insert_keys(const frame_block *block, esv_frame_values *fresh, esv_frame_values *best) {
    for (ptrdiff_t first = 0, frames = block->frames, top = block->top; first < frames;
         first += PAIR_COLUMNS) {
        vec keys[ESV_PAIR_TILE][PAIR_VECTORS], held[PAIR_VECTORS];
        UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
            UNROLL for (int v = 0; v < PAIR_VECTORS; v++) keys[r][v] = v_load(fresh[r] + first + v * LANES);
        }
        ROLLED for (esv_frame_values *place = best; place < best + top; place++) {
            UNROLL for (int v = 0; v < PAIR_VECTORS; v++) held[v] = v_load(*place + first + v * LANES);
            UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
                UNROLL for (int v = 0; v < PAIR_VECTORS; v++) {
                    vec higher = v_max(held[v], keys[r][v]);
                    keys[r][v] = v_min(held[v], keys[r][v]);
                    held[v] = higher;
                }
            }
            UNROLL for (int v = 0; v < PAIR_VECTORS; v++) v_store(*place + first + v * LANES, held[v]);
        }
    }
}

/* The keys of a panel that each frame has named for itself. `values` start at the Gaussian `start`. */
static void gather_keys(const frame_block *block, const float *named, esv_frame_values *values, int start,
                        esv_frame_values *restrict fresh) {
    int frames = esv_blocks(block->frames, PAIR_COLUMNS) * PAIR_COLUMNS;
    uint32_t number_bits = block->number_bits;
    ROLLED for (ptrdiff_t t = 0; t < frames; t++) {
        esv_frame_values *own = values + ((esv_bits(named[t]) & number_bits) - (uint32_t)start);
        UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) fresh[r][t] = own[r][t];
    }
    vec mask = v_set(esv_from_bits(number_bits)), in_panel = v_set(esv_from_bits(ESV_PAIR_TILE - 1));
    EACH_VECTOR (t, frames) {
        UNROLL for (uint32_t r = 0; r < ESV_PAIR_TILE; r++) {
            vec number = v_choose_bits(in_panel, v_set(esv_from_bits(r)), v_load(named + t));
            v_store(fresh[r] + t, v_choose_bits(mask, number, v_load(fresh[r] + t)));
        }
    }
}

/* A frame's best Gaussians lie in the panels with its highest peaks, so only those are searched. */
static void select_top(const esv_gmm *gmm, const frame_block *block, esv_selection *w) {
    clear_keys(block->best, block->top);
    for (int start = 0; start < gmm->components; start += ESV_WEIGHED_AT_ONCE) {
        int panels = esv_blocks(esv_min(gmm->components - start, ESV_WEIGHED_AT_ONCE), ESV_PAIR_TILE);
        clear_keys(w->leaders, block->top);
        for (int panel = 0; panel < panels; panel++) {
            int c = panel * ESV_PAIR_TILE, place = panel % ESV_PAIR_TILE;
            const esv_gaussian_panel *gaussians =
                (const esv_gaussian_panel *)esv_gmm_array(gmm, esv_panel_at(gmm, start + c));
            for (int first = 0; first < block->frames; first += PAIR_COLUMNS)
                weigh_panel(gaussians, gmm->dims, block, first, w->values + c, w->keys[place]);
            if (place + 1 < ESV_PAIR_TILE && panel + 1 < panels) continue;
            clear_keys(w->keys + place + 1, ESV_PAIR_TILE - 1 - place);
            insert_keys(block, w->keys, w->leaders);
        }
        for (int j = 0; j < esv_min(block->top, panels); j++) {
            gather_keys(block, w->leaders[j], w->values, start, w->keys);
            insert_keys(block, w->keys, block->best);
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
    esv_selection *selection = (esv_selection *)work;
    frame_block block = {
        .best = selection->best, .panels = work + esv_selection_floats(gmm), .top = alignment->top};
    float *rows = block.panels + ESV_PAIR_ROWS * esv_pad(gmm->dims);
    while (block.number_bits < (uint32_t)gmm->components - 1) block.number_bits = 2 * block.number_bits + 1;
    double log_likelihood = (double)alignment->frames * gmm->log_peak;
    for (ptrdiff_t first = 0; first < alignment->frames; first += ESV_PAIR_ROWS) {
        block.frames = esv_min(ESV_PAIR_ROWS, alignment->frames - (int)first);
        log_likelihood -= expand(gmm, alignment->features + first * gmm->dims, rows, &block) / 2;
        select_top(gmm, &block, selection);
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
        const float *x = alignment->features + t * dims;
        float x_squared[ESV_MAX_DIMS];
        for (int d = 0; squares && d < dims; d++) x_squared[d] = x[d] * x[d];
        for (int j = 0; j < top; j++) {
            counts[chosen[j]] += posterior[j];
            add_scaled(stats + chosen[j] * dims, posterior[j], x, dims);
            if (squares) add_scaled(squares + chosen[j] * dims, posterior[j], x_squared, dims);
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
