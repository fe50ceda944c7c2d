/* Kernel body: the ear, a small network that tells a voice from any other sound and notices audio that was
 * read at the wrong rate. tools/hearing/layers.py has the same layers.
 *
 * A step is two frames, and a pair is two steps. Each pair is judged with 0.3 s of context on either side. */

enum { CHANNELS = 16, TAPS = 3 };
enum { EAR_BLOCK = 8 / TILE_ROWS * TILE_ROWS /* pairs */, EAR_CONTEXTS = 3, EAR_POOLED = 32 };
enum { EAR_SPAN = 6 /* bands */, EAR_PLACES = ESV_EAR_BANDS / 4, EAR_EDGES = EAR_PLACES / 2 * CHANNELS };
#define LEAST_VOICE_ODDS -1.f /* as a logarithm: losing a sound of a word costs more than keeping a click */

/* Where each layer starts: its matrix, then its bias. */
enum {
    EAR_EDGES_AT = 0,
    EAR_FIRST_AT = EAR_EDGES_AT + (TAPS * EAR_SPAN + 1) * CHANNELS,
    EAR_HALVING_AT = EAR_FIRST_AT + (EAR_EDGES + 1) * ESV_EAR_FIRST,
    EAR_CONTEXT_AT = EAR_HALVING_AT + (4 * ESV_EAR_FIRST + 1) * ESV_EAR_HIDDEN,
    EAR_CONTEXT_SIZE = (TAPS * ESV_EAR_HIDDEN + 1) * ESV_EAR_HIDDEN,
    EAR_SUMMARY_AT = EAR_CONTEXT_AT + EAR_CONTEXTS * EAR_CONTEXT_SIZE,
    EAR_VOICE_AT = EAR_SUMMARY_AT + (ESV_EAR_HIDDEN + 1) * EAR_POOLED,
    EAR_FAULTS_AT = EAR_VOICE_AT + 2 * (ESV_EAR_HIDDEN + 1)
};
_Static_assert(EAR_FAULTS_AT + ESV_FAULTS * (EAR_POOLED + 1) == ESV_EAR_WEIGHTS, "the header counts them");

typedef struct {
    float edges[2 * EAR_BLOCK][EAR_EDGES]; /* later, a block's taps and outputs */
    float first[2 * EAR_BLOCK + 2][ESV_EAR_FIRST];
    float places[EAR_PLACES][CHANNELS];
    float inputs[TAPS][ESV_EAR_BANDS + 16],
        logs[ESV_EAR_BANDS];        /* of the last step; inputs start with a zero */
    float hidden[][ESV_EAR_HIDDEN]; /* the pairs, after ESV_EAR_MARGIN rows */
} ear_work;
_Static_assert(sizeof(ear_work) <= ESV_EAR_WORK * sizeof(float), "a stream reserves this much");

/* The step's energies, in the ear's bands whatever the front end's. */
static void step_energies(const esv_frontend *frontend, const esv_spectrogram *s, int step, float *out) {
    const float *a = s->rows + 2 * step * s->step, *b = 2 * step + 1 < s->frames ? a + s->step : a;
    if (frontend->has_ear_bands) {
        EACH_VECTOR (band, ESV_EAR_BANDS) v_store(out + band, v_add(v_load(a + band), v_load(b + band)));
        return;
    }
    for (int band = 0; band < ESV_EAR_BANDS; band++) {
        int low = esv_min((int)frontend->ear_places[band], s->bands - 2);
        float share = frontend->ear_places[band] - (float)low;
        out[band] = (1 - share) * (a[low] + b[low]) + share * (a[low + 1] + b[low + 1]);
    }
}

/* A convolution over the step's shape, and how far each band moved in it and in the step before. Each two
 * neighbouring places keep the stronger edge. */
static void find_edges(ear_work *w, const float *energies, bool is_first, float *edges) {
    float *shape = w->inputs[0] + 1, *moves = w->inputs[1] + 1, *earlier = w->inputs[2] + 1;
    vec least = v_set(1e-7f * total(energies, ESV_EAR_BANDS)), sum = v_set(0);
    EACH_VECTOR (band, ESV_EAR_BANDS) {
        vec now = v_log(v_add(v_load(energies + band), least));
        vec move = is_first ? v_set(0) : v_sub(now, v_load(w->logs + band));
        v_store(w->logs + band, now);
        v_store(earlier + band, v_load(moves + band));
        v_store(moves + band, v_min(v_max(move, v_set(-4)), v_set(4)));
        sum = v_add(sum, now);
    }
    vec level = v_set(v_sum(sum) / ESV_EAR_BANDS);
    EACH_VECTOR (band, ESV_EAR_BANDS) v_store(shape + band, v_sub(v_load(w->logs + band), level));
    esv_product p =
        packed_product((const float *)w->inputs, 4, EAR_PLACES, EAR_SPAN, CHANNELS, (float *)w->places);
    p.right = esv_ear_weights + EAR_EDGES_AT, p.start = p.right + TAPS * EAR_SPAN * CHANNELS,
    p.rectify = true;
    convolve(&p, TAPS, ESV_EAR_BANDS + 16);
    for (int place = 0; place < EAR_PLACES; place += 2, edges += CHANNELS)
        EACH_VECTOR (c, CHANNELS)
            v_store(edges + c, v_max(v_load(w->places[place] + c), v_load(w->places[place + 1] + c)));
}

/* Writes the first layer's outputs for `count` steps, with zeros for those past the end. */
static void hear_steps(const esv_frontend *frontend, const esv_spectrogram *s, ear_work *w, int first,
                       int count, float *out) {
    int found = esv_max(0, esv_min(count, esv_blocks(s->frames, 2) - first));
    for (int i = 0; i < found; i++) {
        float energies[ESV_EAR_BANDS];
        step_energies(frontend, s, first + i, energies);
        find_edges(w, energies, first + i == 0, w->edges[i]);
    }
    dense(esv_ear_weights + EAR_FIRST_AT, (const float *)w->edges, EAR_EDGES, found, EAR_EDGES, ESV_EAR_FIRST,
          true, out);
    memset(out + found * ESV_EAR_FIRST, 0, (size_t)(count - found) * sizeof w->first[0]);
}

/* Adds what each pair's neighbours at `reach` say. To work in place, the rows move back by that much. */
static void add_context(const float *layer, float (*pairs)[ESV_EAR_HIDDEN], int count, int reach,
                        float *work) {
    float *taps = work, *added = work + EAR_BLOCK * TAPS * ESV_EAR_HIDDEN;
    memset(pairs - reach, 0, (size_t)reach * sizeof *pairs);
    memset(pairs + count, 0, (size_t)reach * sizeof *pairs);
    for (int rows; (rows = esv_min(EAR_BLOCK, count)); count -= rows, pairs += rows) {
        for (int r = 0; r < rows; r++)
            for (int tap = 0; tap < TAPS; tap++)
                EACH_VECTOR (i, ESV_EAR_HIDDEN)
                    v_store(taps + (r * TAPS + tap) * ESV_EAR_HIDDEN + i,
                            v_load(pairs[r + (tap - 1) * reach] + i));
        dense(layer, taps, TAPS * ESV_EAR_HIDDEN, rows, TAPS * ESV_EAR_HIDDEN, ESV_EAR_HIDDEN, true, added);
        for (int r = 0; r < rows; r++)
            EACH_VECTOR (i, ESV_EAR_HIDDEN)
                v_store(pairs[r - reach] + i,
                        v_add(v_load(pairs[r] + i), v_load(added + r * ESV_EAR_HIDDEN + i)));
    }
}

/* One output of a last layer, whose rows each end in their bias. */
static inline float odds(const float *layer, int output, const float *in, int depth) {
    layer += output * (depth + 1);
    return dot(layer, in, depth) + layer[depth];
}

/* Marks as speech the frames that a voice fills, and writes the logarithm of each fault's odds. Returns that
 * of the surest step's. */
static float find_voice(const esv_frontend *frontend, const esv_spectrogram *s, float *work, float *faults) {
    ear_work *w = (ear_work *)work;
    int count = esv_blocks(s->frames, 4);
    float(*pairs)[ESV_EAR_HIDDEN] = w->hidden + ESV_EAR_MARGIN;
    memset(w->inputs, 0, sizeof w->inputs);
    memset(w->first[0], 0, sizeof w->first[0]);
    hear_steps(frontend, s, w, 0, 1, w->first[1]);
    for (int first = 0, rows; (rows = esv_min(EAR_BLOCK, count - first)); first += rows) {
        hear_steps(frontend, s, w, 2 * first + 1, 2 * rows, w->first[2]);
        dense(esv_ear_weights + EAR_HALVING_AT, (const float *)w->first, 2 * ESV_EAR_FIRST, rows,
              4 * ESV_EAR_FIRST, ESV_EAR_HIDDEN, true, pairs[first]);
        memcpy(w->first, w->first + 2 * rows, 2 * sizeof w->first[0]);
    }
    for (int layer = 0; layer < EAR_CONTEXTS; pairs -= 1 << layer++)
        add_context(esv_ear_weights + EAR_CONTEXT_AT + layer * EAR_CONTEXT_SIZE, pairs, count, 1 << layer,
                    work);

    float mean[ESV_EAR_HIDDEN] = {0}, summary[EAR_POOLED], heard = 1, surest = 0;
    for (int p = 0; p < count; p++) {
        float voice[2];
        for (int i = 0; i < 2; i++)
            voice[i] = odds(esv_ear_weights + EAR_VOICE_AT, i, pairs[p], ESV_EAR_HIDDEN);
        for (int t = 4 * p; t < esv_min(4 * p + 4, s->frames); t++)
            s->speech[t] = voice[t / 2 % 2] > LEAST_VOICE_ODDS;
        surest = larger(surest, larger(voice[0], voice[1]));
        if (voice[0] + voice[1] > 0) add_scaled(mean, 1, pairs[p], ESV_EAR_HIDDEN), heard++;
    }
    for (int i = 0; i < ESV_EAR_HIDDEN; i++) mean[i] /= heard;
    dense(esv_ear_weights + EAR_SUMMARY_AT, mean, 0, 1, ESV_EAR_HIDDEN, EAR_POOLED, true, summary);
    for (int i = 0; i < ESV_FAULTS; i++)
        faults[i] = odds(esv_ear_weights + EAR_FAULTS_AT, i, summary, EAR_POOLED);
    return surest;
}
