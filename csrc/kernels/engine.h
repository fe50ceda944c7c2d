/* Kernel body: runs a model's list of layers over any number of rows, in memory that does not grow with them.
 *
 * Each layer has a queue of the rows that it spans. The last is asked for a block of rows, and asks the one
 * before it for what it lacks, back to the source. Before the first row and after the last there are zeros.
 */

typedef struct {
    float *rows;
    int held, due; /* rows in the queue, and those still to come */
} queue;

typedef struct {
    const esv_network *network;
    int count;                        /* of the layers that run, up to any pooling */
    queue queues[ESV_MAX_LAYERS + 1]; /* the last has the outputs */
    float *quads;
} engine;

/* Returns the work area past the queues. */
static float *start_engine(engine *e, int rows, float *work) {
    const esv_layer *layer = e->network->layers;
    e->quads = work, work += esv_network_quads(e->network, ENGINE_BLOCK);
    for (e->count = 0; layer->kind == ESV_CONVOLUTION; layer++) {
        e->queues[e->count++] = (queue){work, esv_layer_reach(layer), rows};
        int floats = esv_layer_queue(layer, ENGINE_BLOCK);
        memset(work, 0,
               (size_t)(layer->bands > 1 ? floats : esv_layer_reach(layer) * layer->channels) *
                   sizeof(float));
        work += floats, rows = esv_blocks(rows, layer->stride);
    }
    e->queues[e->count] = (queue){work, 0, rows};
    return work + ENGINE_BLOCK * esv_layer_width(layer - 1);
}

static float *end_of_queue(const engine *e, int index) {
    const esv_layer *layer = e->network->layers + index;
    const queue *q = e->queues + index;
    if (index == e->count) return q->rows + q->held * esv_layer_width(layer - 1);
    return q->rows + q->held * esv_layer_row(layer) + esv_layer_margin(layer);
}

static void run_layer(engine *e, int index, int rows) {
    const esv_layer *layer = e->network->layers + index;
    queue *in = e->queues + index, *out = in + 1;
    int used = rows * layer->stride, row = esv_layer_row(layer);
    apply_layer(e->network, layer, in->rows, rows, e->quads, end_of_queue(e, index + 1));
    out->held += rows, out->due -= rows, in->held -= used;
    memmove(in->rows, in->rows + used * row, (size_t)(in->held * row) * sizeof(float));
}

/* Makes the next block of outputs, and returns its rows: 0 after the last. Inlining makes `read` a direct
 * call, so the stack's depth can be proved. */
ALWAYS_INLINE int next_block(engine *e, void (*read)(void *source, float *row), void *source) {
    int wanted[ESV_MAX_LAYERS + 1], making[ESV_MAX_LAYERS], at = e->count;
    e->queues[at].held = 0;
    wanted[at] = esv_min(ENGINE_BLOCK, e->queues[at].due);
    for (;;) {
        const esv_layer *layer = e->network->layers + at;
        queue *q = e->queues + at;
        if (q->held >= wanted[at]) {
            if (at == e->count) return q->held;
            run_layer(e, at, making[at]), at++;
        } else if (!q->due) {
            memset(q->rows + q->held++ * esv_layer_row(layer), 0,
                   (size_t)esv_layer_row(layer) * sizeof(float));
        } else if (!at) {
            read(source, end_of_queue(e, 0)), q->held++, q->due--;
        } else {
            layer--, at--;
            making[at] =
                esv_min(esv_min(wanted[at + 1] - q->held, q->due), layer->bands > 1 ? 1 : ENGINE_BLOCK);
            wanted[at] = (making[at] - 1) * layer->stride + 2 * esv_layer_reach(layer) + 1;
        }
    }
}
