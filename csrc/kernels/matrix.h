/* Kernel body: the matrix product. */

enum { TILE_COLUMNS = TILE_VECTORS * LANES, TILE_SUMS = TILE_ROWS * TILE_VECTORS };

/* A part of a product that stays in registers. `rows` and `vectors` must be known when compiling. */
typedef struct {
    int row, column, rows, vectors;
    int last_width; /* lanes of the last vector */
} tile;

ALWAYS_INLINE int tile_width(tile t, int v) { return v + 1 < t.vectors ? LANES : t.last_width; }

ALWAYS_INLINE void start_tile(const esv_product *p, tile t, vec *sums) {
    ptrdiff_t step = p->start_step;
    if (!p->start) {
        UNROLL for (int i = 0; i < t.rows * t.vectors; i++) sums[i] = v_set(0);
        return;
    }
    UNROLL for (int r = 0; r < t.rows; r++) {
        UNROLL for (int v = 0; v < t.vectors; v++) sums[r * t.vectors + v] =
            v_load_some(p->start + (t.row + r) * step + t.column + v * LANES, tile_width(t, v));
    }
}

/* `count` steps of the depth: FACTORS, or 1. */
ALWAYS_INLINE void add_steps(const esv_product *p, tile t, const float *left, const float *right, int count,
                             vec *sums) {
    ptrdiff_t panel_step = p->panel_step ? p->panel_step : ESV_PANEL, left_step = p->left_step;
    factors values[TILE_SUMS];
    UNROLL for (int k = 0; k < count; k++, right += p->right_step) {
        vec weights[TILE_VECTORS];
        UNROLL for (int v = 0; v < t.vectors; v++) {
            const float *at = right + v * LANES / ESV_PANEL * panel_step + v * LANES % ESV_PANEL;
            weights[v] = v_load_some(at, tile_width(t, v));
        }
        UNROLL for (int r = 0; r < t.rows; r++) {
            if (!k) values[r] = f_load(left + r * left_step, count);
            UNROLL for (int v = 0; v < t.vectors; v++) sums[r * t.vectors + v] =
                v_fma_factor(weights[v], values[r], k, sums[r * t.vectors + v]);
        }
    }
}

ALWAYS_INLINE void add_to_tile(const esv_product *p, tile t, vec *sums) {
    ptrdiff_t panel_step = p->panel_step ? p->panel_step : ESV_PANEL, step = p->right_step;
    const float *left = p->left + (ptrdiff_t)t.row * p->left_step;
    const float *right = p->right + t.column / ESV_PANEL * panel_step + t.column % ESV_PANEL;
    int whole = p->depth / FACTORS;
    ROLLED for (int i = 0; i < whole; i++, left += FACTORS, right += FACTORS * step)
        add_steps(p, t, left, right, FACTORS, sums);
    ROLLED for (int i = 0; i < p->depth % FACTORS; i++, left++, right += step)
        add_steps(p, t, left, right, 1, sums);
}

ALWAYS_INLINE void store_tile(const esv_product *p, tile t, vec *sums) {
    ptrdiff_t step = p->out_step;
    float *out = p->out + t.row * step + t.column;
    if (p->rectify) {
        UNROLL for (int i = 0; i < t.rows * t.vectors; i++) sums[i] = v_max(sums[i], v_set(0));
    }
    UNROLL for (int r = 0; r < t.rows; r++) {
        UNROLL for (int v = 0; v < t.vectors; v++)
            v_store_some(out + r * step + v * LANES, sums[r * t.vectors + v], tile_width(t, v));
    }
}

ALWAYS_INLINE void multiply_tile(const esv_product *p, tile t) {
    vec sums[TILE_SUMS];
    start_tile(p, t, sums);
    add_to_tile(p, t, sums);
    store_tile(p, t, sums);
}

ALWAYS_INLINE void multiply_columns(const esv_product *p, int column, int vectors, int last_width) {
    int row = 0;
    for (; row + TILE_ROWS <= p->rows; row += TILE_ROWS)
        multiply_tile(p, (tile){row, column, TILE_ROWS, vectors, last_width});
    if (row + TILE_ROWS / 2 <= p->rows) {
        multiply_tile(p, (tile){row, column, TILE_ROWS / 2, vectors, last_width});
        row += TILE_ROWS / 2;
    }
    for (; row < p->rows; row++) multiply_tile(p, (tile){row, column, 1, vectors, last_width});
}

/* Whole tiles of a packed matrix, compiled for its constant step. Returns the columns that are done. */
__attribute__((noinline)) static int multiply_panels(const esv_product *product) {
    esv_product p = *product; /* a copy, which no store can alias */
    p.right_step = ESV_PANEL;
    int column = 0;
    for (; column + TILE_COLUMNS <= p.columns; column += TILE_COLUMNS)
        multiply_columns(&p, column, TILE_VECTORS, LANES);
    return column;
}

/* Every tile adds in the same order, so a result does not depend on its place in the matrix. */
static void multiply(const esv_product *product) {
    esv_product p = *product;
    int column = p.right_step == ESV_PANEL ? multiply_panels(product) : 0;
    for (; column + TILE_COLUMNS <= p.columns; column += TILE_COLUMNS)
        multiply_columns(&p, column, TILE_VECTORS, LANES);
    if (TILE_VECTORS > 3 && column + 3 * LANES == p.columns) /* as the ear's layers have */
        multiply_columns(&p, column, esv_min(3, TILE_VECTORS), LANES), column = p.columns;
    for (; column + LANES < p.columns; column += 2 * LANES)
        multiply_columns(&p, column, 2, p.columns - column - LANES);
    if (column < p.columns) multiply_columns(&p, column, 1, p.columns - column);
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
