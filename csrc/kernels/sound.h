/* Kernel body: whether the frames that stand out sound like speech. The limits lie just outside what
 * real speech, quiet or at a noisy door, was measured to give. */

enum { MOVEMENT_LAG = 3 /* frames: the nearest whose windows do not overlap */ };
#define MIN_MEAN_RUN 12 /* frames */
#define MIN_BREADTH 0.2f
#define MIN_MOVEMENT 0.26f
#define MIN_ENVELOPE_SHARE 0.05f /* of the movement */
#define STILL 0.2f               /* mean square change of the log energies over the lag */
#define MAX_STILLNESS 0.45f
#define MIN_TREBLE 4e-5f

/* Syllables last. Ticks and crackles do not, however many of them a long recording gathers. */
static float mean_run(const esv_spectrogram *s) {
    int frames = 0, runs = 0;
    for (int t = 0; t < s->frames; t++) {
        frames += s->speech[t];
        runs += s->speech[t] && !(t && s->speech[t - 1]);
    }
    return (float)frames / (float)runs;
}

/* The share of bands within 20 dB of a frame's strongest. Tones, sweeps and sirens fill few. */
static float breadth(const esv_spectrogram *s) {
    int strong = 0, all = 0;
    for (int t = 0; t < s->frames; t++) {
        if (!s->speech[t]) continue;
        vec peak = v_set(0);
        const float *row = s->rows + t * s->step;
        EACH_VECTOR (band, s->bands) peak = v_max(peak, v_load_some(row + band, s->bands - band));
        strong += count_at_least(row, s->bands, v_largest(peak) / 100);
        all += s->bands;
    }
    return (float)strong / (float)all;
}

typedef struct {
    float movement;
    float stillness; /* the share of the sound that holds as steady as a played note */
} motion;

/* Movement is how much the shape of the spectrum varies, counting only what lasts MOVEMENT_LAG frames, and
 * loud frames most. Articulation does that; the flicker of noise does not last, and a buzz does not vary. */
static motion measure_motion(const esv_spectrogram *s, const float *means, float *work) {
    enum { RING = MOVEMENT_LAG + 1 };
    int bands = s->bands;
    float *inverse = work, *early_sum = work + bands, *late_sum = work + 2 * bands, *ring = work + 3 * bands;
    float levels[RING], loudness[RING], squares[RING], still = 0, products = 0, early_level = 0,
                                                       late_level = 0, weights = 0;
    for (int band = 0; band < bands; band++) inverse[band] = 100 / means[band];
    memset(early_sum, 0, 2 * (size_t)bands * sizeof(float));
    for (int t = 0; t < s->frames; t++) {
        if (!s->speech[t]) continue;
        int now = t % RING, then = (t + 1) % RING;
        float *late = ring + now * bands, *early = ring + then * bands;
        const float *row = s->rows + t * s->step;
        vec sum = v_set(0), square = sum;
        EACH_VECTOR (band, bands) {
            int width = bands - band;
            vec ratio = v_mul(v_load_some(row + band, width), v_load_some(inverse + band, width));
            vec compressed = v_log(v_add(ratio, v_set(1))); /* 0 in the unused lanes */
            v_store_some(late + band, compressed, width);
            sum = v_add(sum, compressed);
            square = v_fma(compressed, compressed, square);
        }
        levels[now] = v_sum(sum) / (float)bands;
        loudness[now] = expf(levels[now]);
        squares[now] = v_sum(square) / (float)bands;
        if (t < MOVEMENT_LAG || !s->speech[t - MOVEMENT_LAG]) continue;
        float weight = smaller(loudness[now], loudness[then]);
        float product = dot(early, late, bands) / (float)bands;
        if (squares[then] + squares[now] - 2 * product < STILL) still += weight;
        products += weight * (product - levels[then] * levels[now]);
        add_scaled(early_sum, weight, early, bands);
        add_scaled(late_sum, weight, late, bands);
        early_level += weight * levels[then];
        late_level += weight * levels[now];
        weights += weight;
    }
    if (weights == 0) return (motion){0, 0};
    float mean_shapes = dot(early_sum, late_sum, bands) / (float)bands - early_level * late_level;
    return (motion){(products - mean_shapes / weights) / weights, still / weights};
}

/* Movement in a few wide bands, where formants move but the harmonics of a changing tone do not. */
static float envelope_movement(const esv_spectrogram *s, const float *means, float *work) {
    esv_spectrogram wide = {work, s->frames, ESV_WIDE_BANDS, ESV_WIDE_BANDS, s->speech};
    float wide_means[ESV_WIDE_BANDS];
    for (int band = 0; band < ESV_WIDE_BANDS; band++) {
        int first = band * s->bands / ESV_WIDE_BANDS, count = (band + 1) * s->bands / ESV_WIDE_BANDS - first;
        wide_means[band] = total(means + first, count);
        for (int t = 0; t < s->frames; t++)
            wide.rows[t * wide.step + band] = total(s->rows + t * s->step + first, count);
    }
    return measure_motion(&wide, wide_means, work + s->frames * wide.step).movement;
}

/* The share of the energy in the top bands: above 4.4 kHz with the default front end. */
static float treble(const float *means, int bands) {
    int top = bands * 3 / 16;
    return total(means + bands - top, top) / total(means, bands);
}

static esv_heard classify_sound(const esv_spectrogram *s, const float *means, float *work) {
    motion found = measure_motion(s, means, work);
    if (!(mean_run(s) >= MIN_MEAN_RUN && breadth(s) >= MIN_BREADTH && found.movement >= MIN_MOVEMENT &&
          found.stillness <= MAX_STILLNESS &&
          envelope_movement(s, means, work) >= MIN_ENVELOPE_SHARE * found.movement))
        return ESV_HEARD_OTHER_SOUND;
    return treble(means, s->bands) >= MIN_TREBLE ? ESV_HEARD_SPEECH : ESV_HEARD_NARROW_BAND;
}

#define NEAR_PEAK 0.22f /* of the range; resampling and lossy codecs leave ripples on a clipped top */

/* A much wider range shows that what was counted so far was not clipping. */
static void watch_peaks(esv_peaks *peaks, const float *samples, int count) {
    int whole = count / LANES * LANES;
    vec high = v_set(-INFINITY), low = v_set(INFINITY);
    EACH_VECTOR (i, whole) {
        high = v_max(high, v_load(samples + i));
        low = v_min(low, v_load(samples + i));
    }
    float own_high = v_largest(high), own_low = -v_largest(v_sub(v_set(0), low));
    peaks->high = larger(peaks->high, own_high);
    peaks->low = smaller(peaks->low, own_low);
    float range = peaks->high - peaks->low, upper = peaks->high - NEAR_PEAK * range;
    float lower = peaks->low + NEAR_PEAK * range;
    if (range > 1.25f * peaks->counted_range) peaks->counted_range = range, peaks->near = 0;
    if (own_high < upper || own_low > lower) return;
    vec one = v_set(1), zero = v_set(0), tops = zero, bottoms = zero;
    EACH_VECTOR (i, whole) {
        vec x = v_load(samples + i);
        tops = v_add(tops, v_if_at_least(x, v_set(upper), one, zero));
        bottoms = v_add(bottoms, v_if_at_least(v_set(lower), x, one, zero));
    }
    /* Clipping holds both ways. After a click or a step in the offset, everything lies near one extreme. */
    peaks->near += 2 * smaller(v_sum(tops), v_sum(bottoms));
}
