/* Kernel body: which frames stand out from the noise, and whether they sound like speech. */

enum {
    SMOOTHING = 2,     /* frames on each side that are averaged before taking minima */
    FLOOR_WINDOW = 20, /* blocks: a sound that holds this long is background */
    MIN_RUN = 6,       /* frames: anything shorter is a click */
    MOVEMENT_LAG = 3   /* frames: the nearest whose windows do not overlap */
};
#define MIN_MOVEMENT 0.26f
#define MIN_BREADTH 0.2f
#define MIN_TREBLE 4e-5f

static inline vec load_bands(const esv_spectrogram *s, int frame, int band) {
    return v_load_some(s->rows + esv_max(0, esv_min(frame, s->frames - 1)) * s->step + band, s->bands - band);
}

/* For one vector of bands: each block's least smoothed energy. Returns the greatest of all frames. */
static vec block_minima(const esv_spectrogram *s, int band, float *minima) {
    vec recent[2 * SMOOTHING], peak = v_set(0);
    UNROLL for (int i = 0; i < 2 * SMOOTHING; i++) recent[i] = load_bands(s, i - SMOOTHING, band);
    for (int first = 0; first < s->frames; first += ESV_FLOOR_BLOCK, minima += LANES) {
        vec least = v_set(INFINITY);
        for (int t = first; t < esv_min(first + ESV_FLOOR_BLOCK, s->frames); t++) {
            vec next = load_bands(s, t + SMOOTHING, band), sum = next;
            UNROLL for (int i = 0; i < 2 * SMOOTHING; i++) {
                sum = v_add(sum, recent[i]);
                recent[i] = i + 1 < 2 * SMOOTHING ? recent[i + 1] : next;
            }
            least = v_min(least, sum);
            peak = v_max(peak, sum);
        }
        v_store(minima, least);
    }
    return peak;
}

/* Writes 1 / floor for each block and band. The floor is the highest minimum of any window that covers
 * or touches the block: it passes under words, but follows a step in the noise at once, either way.
 * It stays within `under_peak` of the peak, so a silent background marks the same frames as a quiet one. */
static void noise_floor(const esv_spectrogram *s, float under_peak, float *inverse, float *work) {
    int blocks = esv_blocks(s->frames, ESV_FLOOR_BLOCK), window = esv_min(FLOOR_WINDOW, blocks);
    int windows = blocks - window + 1;
    float *minima = work, *window_minima = work + blocks * LANES;
    EACH_VECTOR (band, s->bands) {
        vec lowest = v_fma(block_minima(s, band, minima), v_set(under_peak), v_set(100 * LEAST_ENERGY));
        for (int w = 0; w < windows; w++) {
            vec least = v_load(minima + w * LANES);
            for (int b = w + 1; b < w + window; b++) least = v_min(least, v_load(minima + b * LANES));
            v_store(window_minima + w * LANES, least);
        }
        for (int b = 0; b < blocks; b++) {
            vec level = lowest;
            for (int w = esv_max(0, b - window); w <= esv_min(b + 1, windows - 1); w++)
                level = v_max(level, v_load(window_minima + w * LANES));
            v_store_some(inverse + b * s->bands + band, v_div(v_set(2 * SMOOTHING + 1), level),
                         s->bands - band);
        }
    }
}

static void find_speech(const esv_frontend_settings *settings, const esv_spectrogram *s, float *work) {
    float needed = powf(10, settings->speech_margin_db / 10) * (float)s->bands;
    noise_floor(s, powf(10, -settings->speech_range_db / 10), work,
                work + esv_blocks(s->frames, ESV_FLOOR_BLOCK) * s->bands);
    int run = 0;
    for (int t = 0; t < s->frames; t++) {
        float over_floor = dot(s->rows + t * s->step, work + t / ESV_FLOOR_BLOCK * s->bands, s->bands);
        run = over_floor > needed ? run + 1 : 0;
        s->speech[t] = run >= MIN_RUN;
        if (run == MIN_RUN) memset(s->speech + t - (MIN_RUN - 1), 1, MIN_RUN);
    }
}

/* Each band's mean over the speech frames, of which there must be one. */
static void mean_speech(const esv_spectrogram *s, float *means) {
    EACH_VECTOR (band, s->bands) {
        vec sum = v_set(0);
        int count = 0;
        for (int t = 0; t < s->frames; t++) {
            if (!s->speech[t]) continue;
            sum = v_add(sum, load_bands(s, t, band));
            count++;
        }
        v_store_some(means + band, v_mul(sum, v_set(1.f / (float)count)), s->bands - band);
    }
}

/* The share of bands within 20 dB of a frame's strongest. Tones, sweeps and sirens fill few. */
static float breadth(const esv_spectrogram *s) {
    int strong = 0, all = 0;
    for (int t = 0; t < s->frames; t++) {
        if (!s->speech[t]) continue;
        vec peak = v_set(0);
        EACH_VECTOR (band, s->bands) peak = v_max(peak, load_bands(s, t, band));
        vec level = v_set(v_largest(peak) / 100);
        EACH_VECTOR (band, s->bands) strong += __builtin_popcount(v_at_least(load_bands(s, t, band), level));
        all += s->bands;
    }
    return (float)strong / (float)all;
}

/* How much the shape of the spectrum varies, counting only what lasts MOVEMENT_LAG frames, and loud
 * frames most. Articulation does that; the flicker of noise does not last, and a buzz does not vary. */
static float movement(const esv_spectrogram *s, const float *means, float *work) {
    enum { RING = MOVEMENT_LAG + 1 };
    int bands = s->bands;
    float *inverse = work, *early_sum = work + bands, *late_sum = work + 2 * bands, *ring = work + 3 * bands;
    float levels[RING], loudness[RING], products = 0, early_level = 0, late_level = 0, total = 0;
    for (int band = 0; band < bands; band++) inverse[band] = 1 / means[band];
    memset(early_sum, 0, 2 * (size_t)bands * sizeof(float));
    for (int t = 0; t < s->frames; t++) {
        if (!s->speech[t]) continue;
        int now = t % RING, then = (t + 1) % RING;
        float *late = ring + now * bands, *early = ring + then * bands;
        vec sum = v_set(0);
        EACH_VECTOR (band, bands) {
            vec ratio = v_mul(load_bands(s, t, band), v_load_some(inverse + band, bands - band));
            vec compressed = v_log(v_fma(ratio, v_set(100), v_set(1))); /* 0 in the unused lanes */
            v_store_some(late + band, compressed, bands - band);
            sum = v_add(sum, compressed);
        }
        levels[now] = v_sum(sum) / (float)bands;
        loudness[now] = expf(levels[now]);
        if (t < MOVEMENT_LAG || !s->speech[t - MOVEMENT_LAG]) continue;
        float weight = smaller(loudness[now], loudness[then]);
        products += weight * (dot(early, late, bands) / (float)bands - levels[then] * levels[now]);
        add_scaled(early_sum, weight, early, bands);
        add_scaled(late_sum, weight, late, bands);
        early_level += weight * levels[then];
        late_level += weight * levels[now];
        total += weight;
    }
    if (total == 0) return 0;
    float mean_shapes = dot(early_sum, late_sum, bands) / (float)bands - early_level * late_level;
    return (products - mean_shapes / total) / total;
}

/* The share of the energy in the top bands: above 4.4 kHz with the default front end. */
static float treble(const float *means, int bands) {
    float top = 0, all = 0;
    for (int band = 0; band < bands; band++) {
        all += means[band];
        if (band >= bands - bands * 3 / 16) top += means[band];
    }
    return top / all;
}

static esv_heard classify_sound(const esv_spectrogram *s, const float *means, float *work) {
    if (!(breadth(s) >= MIN_BREADTH && movement(s, means, work) >= MIN_MOVEMENT))
        return ESV_HEARD_OTHER_SOUND;
    return treble(means, s->bands) >= MIN_TREBLE ? ESV_HEARD_SPEECH : ESV_HEARD_NARROW_BAND;
}
