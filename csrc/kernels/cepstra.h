/* Kernel body: band energies to normalised cepstra and deltas, in place. */

#define LEAST_FEATURE_VARIANCE 1e-10f

enum { DELTA_REACH = 2, CEPSTRA_ROWS = 2 * TILE_ROWS };

static inline bool is_near_speech(const esv_spectrogram *s, int frame) {
    for (int t = esv_max(frame - DELTA_REACH, 0); t <= frame + DELTA_REACH && t < s->frames; t++)
        if (s->speech[t]) return true;
    return false;
}

/* Moves `first` to the next frame that a feature of speech depends on. Returns how many follow, up to `most`.
 */
static inline int next_run(const esv_spectrogram *s, int *first, int most) {
    while (*first < s->frames && !is_near_speech(s, *first)) ++*first;
    int count = 0, end = esv_min(most, s->frames - *first);
    while (count < end && (s->speech[*first + count] || is_near_speech(s, *first + count))) count++;
    return count;
}

/* The rows in pauses stay as they are, unless a cleaner is to hear them. */
static void take_logarithms(const esv_frontend *frontend, const esv_spectrogram *s, const float *means) {
    ptrdiff_t step = s->step;
    bool all = frontend->networks.cleaner.layers;
    for (int first = 0, rows; (rows = all ? s->frames - first : next_run(s, &first, s->frames));
         first += rows) {
        EACH_VECTOR (band, s->bands) {
            int width = s->bands - band;
            vec mean = v_load_some(means + band, width);
            vec least = v_max(v_mul(mean, v_set(frontend->settings.energy_floor)), v_set(LEAST_ENERGY));
            float *at = s->rows + first * step + band;
            for (int r = 0; r < rows; r++, at += step)
                v_store_some(at, v_log(v_max(v_load_some(at, width), least)), width);
        }
    }
}

/* From the bands' logarithms. Leaves the cepstra at the start of each row. */
static void take_cepstra(const esv_frontend *frontend, const esv_spectrogram *s, const float *means,
                         float *work) {
    const esv_frontend_settings *settings = &frontend->settings;
    ptrdiff_t bands = s->bands, step = s->step;
    float exponent = settings->exponent, log_means[ESV_MAX_BANDS + LANES];
    EACH_VECTOR (band, s->bands)
        v_store(log_means + band,
                v_log(v_max(v_load_some(means + band, s->bands - band), v_set(LEAST_ENERGY))));
    for (int first = 0, rows; (rows = next_run(s, &first, CEPSTRA_ROWS)); first += rows) {
        EACH_VECTOR (band, s->bands) {
            int width = s->bands - band;
            vec log_mean = v_load(log_means + band);
            const float *from = s->rows + first * step + band;
            for (ptrdiff_t r = 0; r < rows; r++) {
                vec value = v_load_some(from + r * step, width);
                if (exponent > 0) value = v_exp(v_mul(v_sub(value, log_mean), v_set(exponent)));
                v_store_some(work + r * bands + band, value, width);
            }
        }
        multiply(&(esv_product){.rows = rows,
                                .depth = s->bands,
                                .columns = settings->cepstra,
                                .left = work,
                                .left_step = s->bands,
                                .right = frontend->dct,
                                .right_step = settings->cepstra,
                                .out = s->rows + first * step,
                                .out_step = s->step});
    }
}

/* The slope of a line through five frames, speech or not. The first and last frames repeat. */
static void append_deltas(const esv_spectrogram *s, int cepstra) {
    esv_spectrogram statics = *s;
    statics.bands = cepstra;
    EACH_VECTOR (c, cepstra) {
        vec far_back = load_bands(&statics, 0, c), back = far_back, here = far_back;
        vec ahead = load_bands(&statics, 1, c);
        for (int t = 0; t < s->frames; t++) {
            vec far_ahead = load_bands(&statics, t + 2, c);
            vec slope =
                v_fma(v_sub(far_ahead, far_back), v_set(0.2f), v_mul(v_sub(ahead, back), v_set(0.1f)));
            v_store_some(s->rows + t * s->step + cepstra + c, slope, cepstra - c);
            far_back = back, back = here, here = ahead, ahead = far_ahead;
        }
    }
}

/* Closes up the speech frames' features into a dense matrix. Returns their number. */
static int keep_speech(const esv_spectrogram *s, int dims) {
    int kept = 0;
    for (int t = 0; t < s->frames; t++) {
        if (!s->speech[t]) continue;
        EACH_VECTOR (d, dims)
            v_store_some(s->rows + kept * dims + d, v_load_some(s->rows + t * s->step + d, dims - d),
                         dims - d);
        kept++;
    }
    return kept;
}

/* Takes the mean out of the first `columns` features, and optionally scales them to unit variance. */
static void normalise(float *features, int frames, int dims, int columns, bool unit_variance) {
    vec share = v_set(1.f / (float)frames);
    EACH_VECTOR (d, columns) {
        int width = columns - d;
        vec sum = v_set(0), squares = sum, scale = v_set(1);
        for (int t = 0; t < frames; t++) sum = v_add(sum, v_load_some(features + t * dims + d, width));
        vec mean = v_mul(sum, share);
        if (unit_variance) {
            for (int t = 0; t < frames; t++) {
                vec offset = v_sub(v_load_some(features + t * dims + d, width), mean);
                squares = v_fma(offset, offset, squares);
            }
            scale = v_exp(v_mul(v_log(v_fma(squares, share, v_set(LEAST_FEATURE_VARIANCE))), v_set(-0.5f)));
        }
        for (int t = 0; t < frames; t++) {
            float *at = features + t * dims + d;
            v_store_some(at, v_mul(v_sub(v_load_some(at, width), mean), scale), width);
        }
    }
}

static void make_features(const esv_frontend *frontend, const esv_spectrogram *s, const float *means,
                          float *work) {
    int cepstra = frontend->settings.cepstra, dims = 2 * cepstra;
    take_cepstra(frontend, s, means, work);
    append_deltas(s, cepstra);
    int frames = keep_speech(s, dims);
    if (frontend->settings.normalisation == ESV_NORM_LEVEL) normalise(s->rows, frames, dims, 1, false);
    if (frontend->settings.normalisation == ESV_NORM_MEAN_VARIANCE)
        normalise(s->rows, frames, dims, dims, true);
}
