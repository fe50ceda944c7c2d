/* Kernel body: the speaker network. tools/embedding/network.py has the same layers and writes the weights.
 *
 * A step is two speech frames. Two convolutions over time and frequency feed three dense layers, whose
 * outputs are pooled with attention. Steps go through in blocks, so memory does not grow with them. */

enum { CHANNELS = 16, HIDDEN = 128, POOLED = 256, ATTENTION = 32, TAPS = 3, BLOCK_STEPS = 24 };
enum {
    EDGE_BANDS = ESV_NETWORK_BANDS / 2,
    SHAPE_BANDS = ESV_NETWORK_BANDS / 4,
    SHAPES = SHAPE_BANDS * CHANNELS
};
#define LEAST_POOLED_VARIANCE 1e-4f

/* Where each layer starts: its packed matrix, then its bias. */
enum {
    EDGES_AT = 0,
    SHAPES_AT = EDGES_AT + (TAPS * 5 + 1) * CHANNELS,
    MIX_AT = SHAPES_AT + (TAPS * 3 * CHANNELS + 1) * CHANNELS,
    CONTEXT_AT = MIX_AT + (SHAPES + 1) * HIDDEN,
    WIDEN_AT = CONTEXT_AT + (TAPS * HIDDEN + 1) * HIDDEN,
    ATTEND_AT = WIDEN_AT + (HIDDEN + 1) * POOLED,
    EMBED_AT = ATTEND_AT + (POOLED + 1) * ATTENTION,
    WEIGH_AT = EMBED_AT + (2 * POOLED + 1) * ESV_EMBEDDING
};
_Static_assert(WEIGH_AT + ATTENTION == ESV_NETWORK_WEIGHTS, "the header counts the weights");

/* Rows keep zeros on both sides, and the rings hold the rows that a convolution spans. */
typedef struct {
    float wide[BLOCK_STEPS + 1][POOLED]; /* a block's shapes, then its context, then its widened outputs */
    float hidden[BLOCK_STEPS + 3][HIDDEN];
    float edges[TAPS][(EDGE_BANDS + 2) * CHANNELS], inputs[TAPS][ESV_NETWORK_BANDS + 16];
    float means[ESV_NETWORK_BANDS], pooled[2 * POOLED];
    float weight, peak_logit;
    int next_frame;
} network_work;
_Static_assert(sizeof(network_work) <= ESV_NETWORK_WORK * sizeof(float), "a stream reserves this much");
_Static_assert((int)SHAPES == POOLED, "they share a buffer");

static void dense(const float *layer, const float *in, int in_step, int rows, int depth, int columns,
                  bool rectify, float *out) {
    multiply(&(esv_product){.rows = rows,
                            .depth = depth,
                            .columns = columns,
                            .left = in,
                            .left_step = in_step,
                            .right = layer,
                            .right_step = ESV_PANEL,
                            .panel_step = depth * ESV_PANEL,
                            .start = layer + depth * columns,
                            .out = out,
                            .out_step = columns,
                            .rectify = rectify});
}

/* With so few columns, wide vectors need a taller tile to keep their sums busy. */
enum {
    NARROW_VECTORS = TILE_COLUMNS < (int)CHANNELS ? TILE_VECTORS : CHANNELS / LANES,
    NARROW_ROWS = TILE_SUMS >= 16 * NARROW_VECTORS  ? 16
                  : TILE_SUMS >= 8 * NARROW_VECTORS ? 8
                                                    : 4
};

/* One step, at every second band. Each output reads `depth` values of three rows of a ring. */
ALWAYS_INLINE void convolve(const float *layer, const float *ring, int row_size, int oldest, int channels,
                            int depth, int bands, float *out) {
    esv_product p = {.depth = depth,
                     .left_step = 2 * channels,
                     .right_step = CHANNELS,
                     .start = layer + TAPS * depth * CHANNELS,
                     .out = out,
                     .out_step = CHANNELS,
                     .rectify = true};
    const float *rows[TAPS];
    for (int tap = 0; tap < TAPS; tap++) rows[tap] = ring + (oldest + tap) % TAPS * row_size;
    ROLLED for (int band = 0; band < bands; band += NARROW_ROWS) {
        ROLLED for (int column = 0; column < CHANNELS; column += NARROW_VECTORS * LANES) {
            tile t = {band, column, NARROW_ROWS, NARROW_VECTORS, LANES};
            vec sums[TILE_SUMS];
            start_tile(&p, t, sums);
            ROLLED for (int tap = 0; tap < TAPS; tap++) {
                p.left = rows[tap];
                p.right = layer + tap * depth * CHANNELS;
                add_to_tile(&p, t, sums);
            }
            store_tile(&p, t, sums);
        }
    }
}

/* The next speech frame less the mean, or zeros after the last. Returns whether there was one. */
static bool read_input(const esv_spectrogram *s, network_work *w, float *row) {
    while (w->next_frame < s->frames && !s->speech[w->next_frame]) w->next_frame++;
    bool found = w->next_frame < s->frames;
    EACH_VECTOR (band, ESV_NETWORK_BANDS)
        v_store(row + 2 + band,
                found ? v_sub(v_load(s->rows + w->next_frame * s->step + band), v_load(w->means + band))
                      : v_set(0));
    w->next_frame++;
    return found;
}

/* Frame n lies in inputs[(n + 1) % 3], and step n in edges[(n + 1) % 3]. Returns whether the step exists. */
static bool make_edges(const float *network, const esv_spectrogram *s, network_work *w, int step) {
    float *out = w->edges[(step + 1) % TAPS] + CHANNELS;
    bool found = read_input(s, w, w->inputs[(2 * step + 1) % TAPS]);
    read_input(s, w, w->inputs[(2 * step + 2) % TAPS]);
    if (found)
        convolve(network + EDGES_AT, (const float *)w->inputs, ESV_NETWORK_BANDS + 16, 2 * step, 1, 5,
                 EDGE_BANDS, out);
    else
        memset(out, 0, EDGE_BANDS * CHANNELS * sizeof(float));
    return found;
}

/* A running softmax: the sums are scaled down whenever a larger logit turns up. */
static void pool(network_work *w, float *logits, int steps) {
    float peak = w->peak_logit;
    for (int t = 0; t < steps; t++) peak = larger(peak, logits[t]);
    float fade = expf(w->peak_logit - peak), *weights = logits;
    EACH_VECTOR (t, steps) {
        vec below = v_sub(v_load_some(logits + t, steps - t), v_set(peak));
        v_store_some(weights + t, v_exp(v_min(v_max(below, v_set(-60)), v_set(0))), steps - t);
    }
    for (int i = 0; i < POOLED; i += TILE_COLUMNS) {
        vec sums[TILE_VECTORS], squares[TILE_VECTORS];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            sums[v] = v_mul(v_load(w->pooled + i + v * LANES), v_set(fade));
            squares[v] = v_mul(v_load(w->pooled + POOLED + i + v * LANES), v_set(fade));
        }
        ROLLED for (int t = 0; t < steps; t++) {
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                vec x = v_load(w->wide[t] + i + v * LANES), share = v_mul(x, v_set(weights[t]));
                sums[v] = v_add(sums[v], share);
                squares[v] = v_fma(share, x, squares[v]);
            }
        }
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            v_store(w->pooled + i + v * LANES, sums[v]);
            v_store(w->pooled + POOLED + i + v * LANES, squares[v]);
        }
    }
    w->weight = w->weight * fade + total(weights, steps);
    w->peak_logit = peak;
}

/* `hidden` holds the steps, with one more on each side. All but its last two rows are used up. */
static void pool_steps(const float *network, network_work *w, int steps) {
    float *hidden = (float *)w->hidden, *wide = (float *)w->wide, logits[BLOCK_STEPS + 1];
    dense(network + CONTEXT_AT, hidden, HIDDEN, steps, TAPS * HIDDEN, HIDDEN, true, wide);
    EACH_VECTOR (i, steps * HIDDEN) v_store(hidden + i, v_add(v_load(wide + i), v_load(hidden + HIDDEN + i)));
    dense(network + WIDEN_AT, hidden, HIDDEN, steps, HIDDEN, POOLED, true, wide);
    dense(network + ATTEND_AT, wide, POOLED, steps, POOLED, ATTENTION, true, hidden);
    for (int t = 0; t < steps; t++) logits[t] = dot(hidden + t * ATTENTION, network + WEIGH_AT, ATTENTION);
    pool(w, logits, steps);
}

/* At least one frame must be speech. */
static void embed(const float *network, const esv_spectrogram *s, float *work, float *embedding) {
    network_work *w = (network_work *)work;
    memset(w->edges, 0, sizeof *w - offsetof(network_work, edges));
    memset(w->hidden[0], 0, sizeof w->hidden[0]);
    w->peak_logit = -INFINITY;
    mean_speech(s, w->means);
    bool more = make_edges(network, s, w, 0);
    for (int step = 0, held = 1; more; held = 2) {
        int count = 0;
        /* The first block makes one step more than it can pool, so that every later one pools whole tiles. */
        for (; more && count < BLOCK_STEPS + 2 - held; count++, step++) {
            more = make_edges(network, s, w, step + 1);
            convolve(network + SHAPES_AT, (const float *)w->edges, (EDGE_BANDS + 2) * CHANNELS, step,
                     CHANNELS, 3 * CHANNELS, SHAPE_BANDS, w->wide[count]);
        }
        dense(network + MIX_AT, (const float *)w->wide, SHAPES, count, SHAPES, HIDDEN, true,
              (float *)w->hidden + held * HIDDEN);
        held += count;
        if (!more) memset(w->hidden[held++], 0, sizeof w->hidden[0]);
        pool_steps(network, w, held - 2);
        memmove(w->hidden, w->hidden + held - 2, 2 * sizeof w->hidden[0]);
    }
    for (int i = 0; i < POOLED; i++) {
        float mean = w->pooled[i] /= w->weight;
        w->pooled[POOLED + i] =
            sqrtf(larger(w->pooled[POOLED + i] / w->weight - mean * mean, LEAST_POOLED_VARIANCE));
    }
    dense(network + EMBED_AT, w->pooled, 0, 1, 2 * POOLED, ESV_EMBEDDING, false, embedding);
    float scale = 1 / sqrtf(dot(embedding, embedding, ESV_EMBEDDING));
    for (int i = 0; i < ESV_EMBEDDING; i++) embedding[i] *= scale;
}
