/* Kernel body: the speaker network. tools/train_network.py has the same layers and writes the weights.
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
    float wide[BLOCK_STEPS + 1][POOLED]; /* a block's shapes, and later its widened outputs */
    float hidden[BLOCK_STEPS + 3][HIDDEN], mixed[BLOCK_STEPS + 1][HIDDEN];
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

/* One step, at every second band. Each output reads `depth` values of three rows of a ring. */
static void convolve(const float *layer, const float *ring, int row_size, int oldest, int channels, int depth,
                     int bands, float *out) {
    for (int tap = 0; tap < TAPS; tap++)
        multiply(&(esv_product){.rows = bands,
                                .depth = depth,
                                .columns = CHANNELS,
                                .left = ring + (oldest + tap) % TAPS * row_size,
                                .left_step = 2 * channels,
                                .right = layer + tap * depth * CHANNELS,
                                .right_step = CHANNELS,
                                .start = tap ? out : layer + TAPS * depth * CHANNELS,
                                .start_step = tap ? CHANNELS : 0,
                                .out = out,
                                .out_step = CHANNELS,
                                .rectify = tap == TAPS - 1});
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
static void pool(network_work *w, const float *outputs, float logit) {
    float peak = larger(w->peak_logit, logit), fade = peak > w->peak_logit ? expf(w->peak_logit - peak) : 1;
    float weight = expf(larger(logit - peak, -60));
    EACH_VECTOR (i, POOLED) {
        vec x = v_load(outputs + i), share = v_mul(x, v_set(weight));
        v_store(w->pooled + i, v_fma(v_load(w->pooled + i), v_set(fade), share));
        v_store(w->pooled + POOLED + i, v_fma(v_load(w->pooled + POOLED + i), v_set(fade), v_mul(share, x)));
    }
    w->weight = w->weight * fade + weight;
    w->peak_logit = peak;
}

/* `hidden` holds the steps, with one more on each side. */
static void pool_steps(const float *network, network_work *w, int steps) {
    float *hidden = (float *)w->hidden, *mixed = (float *)w->mixed, *wide = (float *)w->wide;
    dense(network + CONTEXT_AT, hidden, HIDDEN, steps, TAPS * HIDDEN, HIDDEN, true, mixed);
    add_scaled(mixed, 1, hidden + HIDDEN, steps * HIDDEN);
    dense(network + WIDEN_AT, mixed, HIDDEN, steps, HIDDEN, POOLED, true, wide);
    dense(network + ATTEND_AT, wide, POOLED, steps, POOLED, ATTENTION, true, mixed);
    for (int t = 0; t < steps; t++)
        pool(w, w->wide[t], dot(mixed + t * ATTENTION, network + WEIGH_AT, ATTENTION));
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
