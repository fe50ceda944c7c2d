/* Kernel body: a dense layer whose matrix is in bytes, on inputs in 16 bits, with exact sums in 32.
 *
 * Four neighbouring inputs make a quad. For each quad, a panel of the matrix has four bytes for each of its
 * columns. Each row of inputs has its own scale. */

#define QUAD_PEAK 32500.f  /* under 127.5 * 256, so that a value is also two signed bytes */
#define QUAD_TOTAL 1.67e7f /* of a row's values: times 128, it is under 2^31 */

enum { QUAD_INPUTS = LANES > 4 ? LANES : 4 }; /* that are rounded at once */

/* Lays a row's taps into every ENGINE_BLOCK-th quad. Returns what one unit of theirs is worth. */
static inline float make_quads(const esv_layer *layer, const float *in, esv_quad *quads) {
    enum { VECTORS = ESV_PANEL / LANES };
    ptrdiff_t width = layer->channels, step = layer->dilation * width;
    const float *end = in + layer->taps * step;
    vec high = v_set(1e-30f), low = high;
    for (const float *tap = in; tap < end; tap += step) {
        ROLLED for (const float *at = tap; at < tap + width; at += ESV_PANEL) {
            vec most = v_load(at), least = most;
            UNROLL for (int v = 1; v < VECTORS; v++) {
                most = v_max(most, v_load(at + v * LANES));
                least = v_min(least, v_load(at + v * LANES));
            }
            high = v_max(high, most), low = v_min(low, least);
        }
    }
    float peak = smaller(QUAD_PEAK, QUAD_TOTAL / (float)(layer->taps * width) - 1);
    float unit = v_largest(v_max(high, v_sub(v_set(0), low))) / peak;
    vec scale = v_set(1 / unit), rounded[VECTORS];
    for (const float *tap = in; tap < end; tap += step) {
        ROLLED for (const float *at = tap; at < tap + width; at += ESV_PANEL) {
            UNROLL for (int v = 0; v < VECTORS; v++) rounded[v] =
                v_fma(v_load(at + v * LANES), scale, v_set(ROUNDER));
            UNROLL for (int i = 0; i < ESV_PANEL; i += QUAD_INPUTS, quads += QUAD_INPUTS / 4 * ENGINE_BLOCK)
                store_quads(quads, ENGINE_BLOCK, rounded + i / LANES);
        }
    }
    return unit;
}

typedef struct {
    const esv_quad *quads;
    const int8_t *matrix;
    const float *scales, *bias;
    float *out, units[ENGINE_BLOCK], least;
    ptrdiff_t rows, depth /* quads */, columns;
} byte_product;

TILE_INLINING void sum_quads(const esv_quad *left, const int8_t *right, ptrdiff_t depth, int rows,
                             ivec out[BYTE_ROWS][BYTE_VECTORS]) {
    ivec sums[BYTE_ROWS][2];
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (ivec){0};
    ROLLED for (ptrdiff_t done = 0; done < depth; done += BYTE_QUADS) {
        UNROLL for (int i = 0; i < BYTE_QUADS; i++)
            add_quad_products(sums, rows, left + i * ENGINE_BLOCK, right + i * 4 * ESV_PANEL);
        left += BYTE_QUADS * ENGINE_BLOCK, right += BYTE_QUADS * 4 * ESV_PANEL;
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < BYTE_VECTORS; v++) out[r][v] = quad_sums(sums[r], v);
    }
}

/* `rows` must be known when compiling. Those past the product's own are worked out, and not stored. */
ALWAYS_INLINE void multiply_quads(const byte_product *p, ptrdiff_t row, int rows) {
    ROLLED for (ptrdiff_t column = 0; column < p->columns; column += BYTE_VECTORS * LANES) {
        const int8_t *right = p->matrix + 4 * ((column & -ESV_PANEL) * p->depth + (column & (ESV_PANEL - 1)));
        ivec sums[BYTE_ROWS][BYTE_VECTORS];
        sum_quads(p->quads + row, right, p->depth, rows, sums);
        vec scales[BYTE_VECTORS], bias[BYTE_VECTORS];
        UNROLL for (int v = 0; v < BYTE_VECTORS; v++) {
            scales[v] = v_load(p->scales + column + v * LANES);
            bias[v] = v_load(p->bias + column + v * LANES);
        }
        float *out = p->out + row * p->columns + column;
        UNROLL for (int r = 0; r < rows; r++, out += p->columns) {
            if (row + r == p->rows) break;
            UNROLL for (int v = 0; v < BYTE_VECTORS; v++) {
                vec sum = v_mul(v_from_integers(sums[r][v]), v_set(p->units[row + r]));
                v_store(out + v * LANES, v_max(v_fma(sum, scales[v], bias[v]), v_set(p->least)));
            }
        }
    }
}

/* At most ENGINE_BLOCK rows. `work` has room for esv_layer_quads. */
static void apply_bytes(const esv_network *network, const esv_layer *layer, const float *in, int rows,
                        float *work, float *out) {
    byte_product p = {.quads = (esv_quad *)work,
                      .matrix = (const int8_t *)network->weights + layer->matrix,
                      .scales = layer_floats(network, layer->vector),
                      .bias = layer_floats(network, layer->bias),
                      .out = out,
                      .least = layer->rectify ? 0 : -INFINITY,
                      .rows = rows,
                      .depth = layer->taps * layer->channels / 4,
                      .columns = layer->outputs};
    for (int r = 0; r < rows; r++)
        p.units[r] = make_quads(layer, in + r * layer->stride * layer->channels, (esv_quad *)work + r);
    int row = 0;
    for (; row + BYTE_ROWS - 1 <= rows; row += BYTE_ROWS) multiply_quads(&p, row, BYTE_ROWS);
    for (; row < rows; row += 2) multiply_quads(&p, row, 2);
}
