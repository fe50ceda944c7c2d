/* Kernel body: the matrix product. */

enum { TILE_COLUMNS = TILE_VECTORS * LANES };

/* TILE_ROWS rows by `vectors` vectors, each `width` lanes wide. Rows past the end repeat the last. */
ALWAYS_INLINE void multiply_tile(const esv_product *p, int row, int column, int vectors, int width) {
    ptrdiff_t panel_step = p->panel_step ? p->panel_step : ESV_PANEL;
    const float *right = p->right + column / ESV_PANEL * panel_step + column % ESV_PANEL;
    vec sums[TILE_ROWS][TILE_VECTORS];
    const float *left[TILE_ROWS];
    float *out[TILE_ROWS];
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        ptrdiff_t at = esv_min(row + r, p->rows - 1);
        left[r] = p->left + at * p->left_step;
        out[r] = p->out + at * p->out_step + column;
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
            p->start ? v_load_some(p->start + at * p->start_step + column + v * LANES, width) : v_set(0);
    }
    for (ptrdiff_t k = 0, depth = p->depth, step = p->right_step; k < depth; k++, right += step) {
        vec weights[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) weights[v] =
            v_load_some(right + v * LANES / ESV_PANEL * panel_step + v * LANES % ESV_PANEL, width);
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            vec value = v_set(left[r][k]);
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = v_fma(weights[v], value, sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        UNROLL for (int v = 0; v < vectors; v++)
            v_store_some(out[r] + v * LANES, p->rectify ? v_max(sums[r][v], v_set(0)) : sums[r][v], width);
    }
}

static void multiply(const esv_product *p) {
    for (int column = 0; column < p->columns; column += TILE_COLUMNS) {
        int width = p->columns - column;
        for (int row = 0; row < p->rows; row += TILE_ROWS) {
            if (width >= TILE_COLUMNS)
                multiply_tile(p, row, column, TILE_VECTORS, LANES);
            else
                EACH_VECTOR (i, width) multiply_tile(p, row, column + i, 1, width - i);
        }
    }
}

enum { DOT_ROWS = 4 };

ALWAYS_INLINE void add_dots(vec sums[DOT_ROWS][TILE_VECTORS], const float **a, const float **b, int k,
                            int width) {
    vec from_b[TILE_VECTORS];
    UNROLL for (int j = 0; j < TILE_VECTORS; j++) from_b[j] = v_load_some(b[j] + k, width);
    UNROLL for (int i = 0; i < DOT_ROWS; i++) {
        vec from_a = v_load_some(a[i] + k, width);
        UNROLL for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] = v_fma(from_a, from_b[j], sums[i][j]);
    }
}

/* out = a b', for long rows that are not worth transposing. Keep a_rows small enough for the cache. */
static void inner_products(const float *a, int a_rows, const float *b, int b_rows, int length, float *out,
                           int out_step) {
    for (int column = 0; column < b_rows; column += TILE_VECTORS) {
        for (int row = 0; row < a_rows; row += DOT_ROWS) {
            const float *from_a[DOT_ROWS], *from_b[TILE_VECTORS];
            vec sums[DOT_ROWS][TILE_VECTORS];
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) from_b[j] =
                b + (ptrdiff_t)esv_min(column + j, b_rows - 1) * length;
            UNROLL for (int i = 0; i < DOT_ROWS; i++) {
                from_a[i] = a + (ptrdiff_t)esv_min(row + i, a_rows - 1) * length;
                UNROLL for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] = v_set(0);
            }
            int k = 0;
            for (; k + LANES <= length; k += LANES) add_dots(sums, from_a, from_b, k, LANES);
            if (k < length) add_dots(sums, from_a, from_b, k, length - k);
            UNROLL for (int i = 0; i < DOT_ROWS; i++) {
                UNROLL for (int j = 0; j < TILE_VECTORS; j++) {
                    if (row + i < a_rows && column + j < b_rows)
                        out[(row + i) * out_step + column + j] = v_sum(sums[i][j]);
                }
            }
        }
    }
}
