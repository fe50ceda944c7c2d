/* Kernel body: products in 16 bits, with exact sums in 32.
 *
 * A row of floats is scaled to a length just under 2^15, so no sum of products can overflow, and an inner
 * product errs by about 1e-5 of the two rows' lengths multiplied. A word holds a pair of values and is moved
 * about as a float. A panel lays rows side by side: the first word of each, then the second, and so on. */

#define PAIR_LENGTH 32700.f /* rounding adds at most 8 */

/* `values` is two halves, each `words` long and filled up with zeros to esv_pad(words). The words replace the
 * first half. Returns what one unit of theirs is worth. */
static inline float make_pairs(float *values, int words) {
    const float *second = values + esv_pad(words);
    vec squares = v_set(1e-30f);
    EACH_VECTOR (i, words) {
        vec a = v_load(values + i), b = v_load(second + i);
        squares = v_fma(a, a, v_fma(b, b, squares));
    }
    float unit = sqrtf(v_sum(squares)) * (1 / PAIR_LENGTH);
    vec scale = v_set(1 / unit), rounder = v_set(ROUNDER); /* it leaves the whole number in the low bits */
    EACH_VECTOR (i, words)
        v_store(values + i,
                v_pair(v_fma(v_load(values + i), scale, rounder), v_fma(v_load(second + i), scale, rounder)));
    return unit;
}

enum {
    PAIR_COLUMNS = PAIR_VECTORS * LANES,
    PANEL_ROWS = PAIR_COLUMNS > (int)ESV_PAIR_TILE ? PAIR_COLUMNS : ESV_PAIR_TILE
};

/* Where a row starts in a run of panels. */
static inline float *panel_row(float *panels, int row, int words) {
    return panels + (row & -PANEL_ROWS) * esv_pad(words) + (row & (PANEL_ROWS - 1));
}

/* Puts LANES rows from make_pairs into a panel. */
static void lay_side_by_side(const float *rows, int words, float *panel) {
    ptrdiff_t step = 2 * esv_pad(words);
    EACH_VECTOR (i, words) {
        vec square[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) square[lane] = v_load(rows + lane * step + i);
        transpose(square);
        UNROLL for (int j = 0; j < LANES; j++) v_store(panel + (i + j) * PANEL_ROWS, square[j]);
    }
}

/* Each of ESV_PAIR_TILE rows of the left panel, which is `left_rows` wide, by PAIR_COLUMNS of the right. */
ALWAYS_INLINE void multiply_pairs(const float *left, int left_rows, const float *right, int words,
                                  vec out[ESV_PAIR_TILE][PAIR_VECTORS]) {
    ivec sums[ESV_PAIR_TILE][PAIR_VECTORS];
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) sums[r][v] = (ivec){0};
    }
    const float *end = left + words * left_rows;
    _Pragma("GCC unroll 4") do add_pair_products(sums, left, right);
    while (right += PANEL_ROWS, (left += left_rows) != end)
        ;
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) out[r][v] = v_from_integers(sums[r][v]);
    }
}

enum { SLICE_WORDS = ESV_GRAM_SLICE / 2 };

static void add_gram_slice(float *panels, const float *units, int count, float *gram) {
    ptrdiff_t step = esv_pair_rows(count);
    for (int row = 0; row < count; row += ESV_PAIR_TILE) {
        for (int column = 0; column < row + ESV_PAIR_TILE; column += PAIR_COLUMNS) {
            vec sums[ESV_PAIR_TILE][PAIR_VECTORS];
            multiply_pairs(panel_row(panels, row, SLICE_WORDS), PANEL_ROWS,
                           panel_row(panels, column, SLICE_WORDS), SLICE_WORDS, sums);
            UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
                UNROLL for (int v = 0; v < PAIR_VECTORS; v++) {
                    float *at = gram + (row + r) * step + column + v * LANES;
                    vec sum = v_mul(sums[r][v], v_set(units[row + r]));
                    v_store(at, v_fma(sum, v_load(units + column + v * LANES), v_load(at)));
                }
            }
        }
    }
}

/* The lower triangle of the rows' inner products, in a square of esv_pair_rows(count). */
static void gram_matrix(const float *rows, int count, int length, float *work, float *gram) {
    int padded = esv_pair_rows(count);
    float *slices = work, *units = slices + ESV_BATCH * ESV_GRAM_SLICE, *panels = units + padded;
    memset(gram, 0, (size_t)(padded * padded) * sizeof(float));
    for (int first = 0, width; first < length; first += width) {
        width = esv_min(ESV_GRAM_SLICE, length - first);
        for (int row = 0; row < padded; row++) {
            float *slice = slices + row % LANES * ESV_GRAM_SLICE;
            int filled = row < count ? width : 0;
            if (filled) memcpy(slice, rows + (ptrdiff_t)row * length + first, (size_t)filled * sizeof(float));
            memset(slice + filled, 0, (size_t)(ESV_GRAM_SLICE - filled) * sizeof(float));
            units[row] = make_pairs(slice, SLICE_WORDS);
            if ((row + 1) % LANES == 0)
                lay_side_by_side(slices, SLICE_WORDS, panel_row(panels, row + 1 - LANES, SLICE_WORDS));
        }
        add_gram_slice(panels, units, count, gram);
    }
}
