/* Kernel body: one layer's arithmetic. A matrix is packed in panels of ESV_PANEL columns. */

static esv_product packed_product(const float *in, int in_step, int rows, int depth, int columns,
                                  float *out) {
    return (esv_product){.rows = rows,
                         .depth = depth,
                         .columns = columns,
                         .left = in,
                         .left_step = in_step,
                         .right_step = ESV_PANEL,
                         .panel_step = depth * ESV_PANEL,
                         .out = out,
                         .out_step = columns};
}

/* `layer` is a matrix, then its bias. */
static void dense(const float *layer, const float *in, int in_step, int rows, int depth, int columns,
                  bool rectify, float *out) {
    esv_product p = packed_product(in, in_step, rows, depth, columns, out);
    p.right = layer, p.start = layer + depth * columns, p.rectify = rectify;
    multiply(&p);
}

/* With so few columns, wide vectors need a taller tile to keep their sums busy. */
enum { NARROW_VECTORS = LANES > 1 ? 2 : TILE_VECTORS, NARROW_ROWS = TILE_SUMS >= 8 * NARROW_VECTORS ? 8 : 4 };

ALWAYS_INLINE void convolve_columns(const esv_product *product, int taps, int tap_step, int column,
                                    int vectors) {
    ROLLED for (int band = 0; band < product->rows; band += NARROW_ROWS) {
        esv_product p = *product;
        tile t = {band, column, NARROW_ROWS, vectors, LANES};
        vec sums[TILE_SUMS];
        p.right_step = ESV_PANEL, p.start_step = 0;
        start_tile(&p, t, sums);
        ROLLED for (int tap = 0; tap < taps; tap++, p.left += tap_step, p.right += p.depth * ESV_PANEL)
            add_to_tile(&p, t, sums);
        store_tile(&p, t, sums);
    }
}

/* One step of a convolution. The product's rows are bands, a multiple of eight, and its depth one tap's. */
ALWAYS_INLINE void convolve(const esv_product *p, int taps, int tap_step) {
    int column = 0;
    ROLLED for (; column + NARROW_VECTORS * LANES <= p->columns; column += NARROW_VECTORS * LANES)
        convolve_columns(p, taps, tap_step, column, NARROW_VECTORS);
    if (NARROW_VECTORS * LANES > (int)ESV_PANEL && column < p->columns)
        convolve_columns(p, taps, tap_step, column, 1);
}

/* `rows` outputs of a layer without bands. Taps that adjoin make one product. */
static void apply_dense(const esv_network *network, const esv_layer *layer, const float *in, int rows,
                        float *out) {
    int width = layer->channels, pieces = layer->dilation > 1 ? layer->taps : 1;
    esv_product p = packed_product(in, layer->stride * width, rows, layer->taps * width, layer->outputs, out);
    p.depth /= pieces;
    p.right = layer_floats(network, layer->matrix), p.start = layer_floats(network, layer->bias);
    for (int piece = 0; piece < pieces; piece++) {
        p.rectify = layer->rectify && piece + 1 == pieces;
        multiply(&p);
        p.left += layer->dilation * width, p.right += p.depth * ESV_PANEL;
        p.start = out, p.start_step = p.out_step;
    }
}

/* A layer with bands makes one row at a time. */
static void apply_layer(const esv_network *network, const esv_layer *layer, const float *in, int rows,
                        float *quads, float *out) {
    if (layer->bands > 1) {
        esv_product p =
            packed_product(in, layer->band_stride * layer->channels, layer->bands / layer->band_stride,
                           layer->span * layer->channels, layer->outputs, out);
        p.right = layer_floats(network, layer->matrix), p.start = layer_floats(network, layer->bias);
        p.panel_step *= layer->taps, p.rectify = layer->rectify;
        convolve(&p, layer->taps, layer->dilation * esv_layer_row(layer));
    } else if (layer->bits == 8) {
        apply_bytes(network, layer, in, rows, quads, out);
    } else {
        apply_dense(network, layer, in, rows, out);
    }
    if (layer->residual)
        add_scaled(out, 1, in + esv_layer_reach(layer) * esv_layer_row(layer) + esv_layer_margin(layer),
                   rows * esv_layer_width(layer));
}
