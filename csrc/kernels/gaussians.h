/* Kernel body: log-Gaussians with top-N selection, statistics and likelihood ratios. */

enum { GROUP = 16, GROUP_VECTORS = GROUP / LANES };

static inline unsigned group_at_least(const float *values, vec level) {
    unsigned mask = 0;
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) mask |= v_at_least(v_load(values + v * LANES), level)
                                                           << v * LANES;
    return mask;
}

/* A level that at least `top` of the values reach, and seldom many more: read as 16 columns, the
 * top-th largest of the columns' maxima. It spares a sort and its unpredictable branches. */
static inline float entry_level(const float *values, int groups, int top) {
    float maxima[GROUP];
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        const float *column = values + v * LANES;
        vec even = v_load(column), odd = v_load(column + (groups - 1) * GROUP);
        for (int g = 1; g + 1 < groups; g += 2) {
            even = v_max(even, v_load(column + g * GROUP));
            odd = v_max(odd, v_load(column + (g + 1) * GROUP));
        }
        v_store(maxima + v * LANES, v_max(even, odd));
    }
    /* Each maximum's rank is how many reach it. One of too low a rank is pushed out of the running. */
    vec level = v_set(-INFINITY);
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        vec own = v_load(maxima + v * LANES), ranks = v_set(0);
        UNROLL for (int i = 0; i < GROUP; i++) ranks =
            v_add(ranks, v_if_at_least(v_set(maxima[i]), own, v_set(1), v_set(0)));
        level = v_max(level, v_if_at_least(ranks, v_set((float)top), own, v_set(-INFINITY)));
    }
    return v_largest(level);
}

/* Finds the `top` largest of groups x 16 values. */
static inline void select_top(const float *values, int groups, int top, uint16_t *chosen, float *best) {
    vec level = v_set(entry_level(values, groups, top));
    uint16_t hits[(ESV_MAX_COMPONENTS + GROUP - 1) / GROUP];
    int hit_count = 0, count = 0;
    for (int g = 0; g < groups; g++) {
        vec peak = v_load(values + g * GROUP);
        UNROLL for (int v = 1; v < GROUP_VECTORS; v++) peak =
            v_max(peak, v_load(values + g * GROUP + v * LANES));
        hits[hit_count] = (uint16_t)(g * GROUP);
        hit_count += v_at_least(peak, level) != 0;
    }
    for (int h = 0; h < hit_count; h++) {
        for (unsigned mask = group_at_least(values + hits[h], level); mask; mask &= mask - 1) {
            int c = hits[h] + __builtin_ctz(mask), place = count;
            if (count == top) {
                float worst = best[place = 0];
                for (int j = 1; j < top; j++) {
                    place = best[j] < worst ? j : place;
                    worst = smaller(best[j], worst);
                }
                if (values[c] <= worst) continue;
            } else {
                count++;
            }
            chosen[place] = (uint16_t)c;
            best[place] = values[c];
        }
    }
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

/* One row of [x, x * x] for each frame, with x centred. */
static inline void expand(const esv_gmm *gmm, const float *features, int frames, float *expanded, int step) {
    int dims = gmm->dims;
    EACH_VECTOR (d, dims) {
        vec centre = v_load_some(esv_gmm_array(gmm, gmm->centre) + d, dims - d);
        for (int t = 0; t < frames; t++) {
            vec x = v_sub(v_load_some(features + t * dims + d, dims - d), centre);
            v_store_some(expanded + t * step + d, x, dims - d);
            v_store_some(expanded + t * step + dims + d, v_mul(x, x), dims - d);
        }
    }
}

static double align(const esv_gmm *gmm, const esv_alignment *alignment, float *work) {
    int top = alignment->top, padded = esv_pad(gmm->components);
    float *expanded = work + ESV_ALIGN_FRAMES * padded;
    esv_product product = {.depth = 2 * gmm->dims,
                           .columns = gmm->components,
                           .left = expanded,
                           .left_step = esv_pad(2 * gmm->dims),
                           .right = esv_gmm_array(gmm, gmm->packed),
                           .right_step = ESV_PANEL,
                           .panel_step = 2 * gmm->dims * ESV_PANEL,
                           .start = esv_gmm_array(gmm, gmm->constants),
                           .out = work,
                           .out_step = padded};
    for (int t = 0; t < ESV_ALIGN_FRAMES; t++)
        for (int c = gmm->components; c < padded; c++) work[t * padded + c] = -INFINITY;
    double log_likelihood = 0;
    for (ptrdiff_t first = 0; first < alignment->frames; first += ESV_ALIGN_FRAMES) {
        int frames = product.rows = esv_min(ESV_ALIGN_FRAMES, alignment->frames - (int)first);
        float *posteriors = alignment->posteriors + first * top;
        expand(gmm, alignment->features + first * gmm->dims, frames, expanded, product.left_step);
        multiply(&product);
        for (int t = 0; t < frames; t++)
            select_top(work + t * padded, padded / GROUP, top, alignment->gaussians + (first + t) * top,
                       posteriors + t * top);
        log_likelihood += exponentiate_rows(posteriors, frames, top);
        float totals = 1; /* each factor is at most 16, so one logarithm serves the block */
        for (float *row = posteriors; row < posteriors + frames * top; row += top) {
            float total = 0;
            for (int j = 0; j < top; j++) total += row[j];
            for (int j = 0; j < top; j++) row[j] *= 1 / total;
            totals *= total;
        }
        log_likelihood += logf(totals);
    }
    return log_likelihood;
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
