/* Kernel body: the speaker network. The engine runs its layers over the frames of speech, and their outputs
 * are pooled with attention. tools/embedding/speaker.py has the bundled model's layers. */

#define LEAST_POOLED_VARIANCE 1e-4f

typedef struct {
    const esv_spectrogram *s;
    float means[ESV_NETWORK_BANDS];
    int frame;
} speech_source;

static void read_speech(void *from, float *row) {
    speech_source *source = from;
    while (!source->s->speech[source->frame]) source->frame++;
    const float *logs = source->s->rows + source->frame++ * source->s->step;
    EACH_VECTOR (band, ESV_NETWORK_BANDS)
        v_store(row + band, v_sub(v_load(logs + band), v_load(source->means + band)));
}

typedef struct {
    float *pooled; /* the sums, then those of the squares */
    int width;
    float weight, peak_logit;
} pooling;

/* A running softmax: the sums are scaled down whenever a larger logit turns up. */
static void pool(pooling *w, const float *rows, float *logits, int steps) {
    float peak = w->peak_logit;
    for (int t = 0; t < steps; t++) peak = larger(peak, logits[t]);
    float fade = expf(w->peak_logit - peak), *weights = logits;
    EACH_VECTOR (t, steps) {
        vec below = v_sub(v_load_some(logits + t, steps - t), v_set(peak));
        v_store_some(weights + t, v_exp(v_min(v_max(below, v_set(-60)), v_set(0))), steps - t);
    }
    for (int i = 0; i < w->width; i += TILE_COLUMNS) {
        vec sums[TILE_VECTORS], squares[TILE_VECTORS];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            sums[v] = v_mul(v_load(w->pooled + i + v * LANES), v_set(fade));
            squares[v] = v_mul(v_load(w->pooled + w->width + i + v * LANES), v_set(fade));
        }
        ROLLED for (int t = 0; t < steps; t++) {
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                vec x = v_load(rows + t * w->width + i + v * LANES), share = v_mul(x, v_set(weights[t]));
                sums[v] = v_add(sums[v], share);
                squares[v] = v_fma(share, x, squares[v]);
            }
        }
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            v_store(w->pooled + i + v * LANES, sums[v]);
            v_store(w->pooled + w->width + i + v * LANES, squares[v]);
        }
    }
    w->weight = w->weight * fade + total(weights, steps);
    w->peak_logit = peak;
}

/* `s` holds logarithms, and `frames` of them are speech. */
static void embed(const esv_network *network, const esv_spectrogram *s, int frames, float *work,
                  float *embedding) {
    speech_source source = {.s = s};
    engine e = {.network = network};
    mean_speech(s, source.means);
    pooling p = {.pooled = start_engine(&e, frames, work), .peak_logit = -INFINITY};
    const esv_layer *attend = network->layers + e.count, *last = attend + 1;
    float *rows = e.queues[e.count].rows, *out = p.pooled + 2 * attend->channels, logits[ENGINE_BLOCK];
    p.width = attend->channels;
    memset(p.pooled, 0, 2 * (size_t)p.width * sizeof(float));
    for (int steps; (steps = next_block(&e, read_speech, &source));) {
        apply_layer(network, attend, rows, steps, e.quads, out);
        for (int t = 0; t < steps; t++)
            logits[t] =
                dot(out + t * attend->outputs, layer_floats(network, attend->vector), attend->outputs);
        pool(&p, rows, logits, steps);
    }
    for (float *mean = p.pooled, *square = mean + p.width; mean < p.pooled + p.width; mean++, square++) {
        *mean /= p.weight;
        *square = sqrtf(larger(*square / p.weight - *mean * *mean, LEAST_POOLED_VARIANCE));
    }
    apply_layer(network, last, p.pooled, 1, e.quads, embedding);
    float scale = 1 / sqrtf(dot(embedding, embedding, ESV_EMBEDDING));
    for (int i = 0; i < ESV_EMBEDDING; i++) embedding[i] *= scale;
}
