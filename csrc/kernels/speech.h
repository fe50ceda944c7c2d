/* Kernel body: which of a voice's frames stand out from the noise, and by how much. */

enum {
    SMOOTHING = 2,     /* frames on each side that are averaged before taking minima */
    FLOOR_WINDOW = 20, /* blocks: a sound that holds this long is background */
    MIN_RUN = 6,       /* frames: anything shorter is a click */
    LOUD_FRAMES = 25,  /* how many reach the level that counts as loud */
    NEAR_LOUD = 20     /* frames: a faint sound this close to a loud one belongs to it */
};
#define FAINT 0.03f /* of the loud level: 15 dB under it */
#define DIGITAL_SILENCE (1e5f * LEAST_ENERGY)

static inline vec load_bands(const esv_spectrogram *s, int frame, int band) {
    return v_load_some(s->rows + esv_max(0, esv_min(frame, s->frames - 1)) * s->step + band, s->bands - band);
}

/* For one vector of bands: each block's least smoothed energy. Returns the greatest, by `voiced`. */
static vec block_minima(const esv_spectrogram *s, int band, const float *voiced, float *minima) {
    vec recent[2 * SMOOTHING], peak = v_set(0);
    UNROLL for (int i = 0; i < 2 * SMOOTHING; i++) recent[i] = load_bands(s, i - SMOOTHING, band);
    const float *column = s->rows + band;
    ptrdiff_t step = s->step, last = (s->frames - 1) * step;
    for (int first = 0, width = s->bands - band; first < s->frames;
         first += ESV_FLOOR_BLOCK, minima += LANES) {
        vec least = v_set(INFINITY);
        ptrdiff_t end = (esv_min(first + ESV_FLOOR_BLOCK, s->frames) + SMOOTHING) * step;
        for (ptrdiff_t at = (first + SMOOTHING) * step; at < end; at += step) {
            vec next = v_load_some(column + (at < last ? at : last), width), sum = next;
            UNROLL for (int i = 0; i < 2 * SMOOTHING; i++) {
                sum = v_add(sum, recent[i]);
                recent[i] = i + 1 < 2 * SMOOTHING ? recent[i + 1] : next;
            }
            least = v_min(least, sum);
            peak = v_max(peak, v_mul(sum, v_set(*voiced++)));
        }
        v_store(minima, least);
    }
    return peak;
}

/* Writes 1 / floor for each block and band. The floor is the highest minimum of any window that covers
 * or touches the block: it passes under words, but follows a step in the noise at once, either way.
 * It stays within `under_peak` of the voice's peak, so a silent background marks the same frames as a quiet
 * one. */
static void noise_floor(const esv_spectrogram *s, float under_peak, const float *voiced, float *inverse,
                        float *work) {
    int blocks = esv_blocks(s->frames, ESV_FLOOR_BLOCK), window = esv_min(FLOOR_WINDOW, blocks);
    int windows = blocks - window + 1;
    float *minima = work, *window_minima = work + blocks * LANES;
    EACH_VECTOR (band, s->bands) {
        vec lowest =
            v_fma(block_minima(s, band, voiced, minima), v_set(under_peak), v_set(100 * LEAST_ENERGY));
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

/* Drops faint sounds that are not part of a loud one: a room's small noises between and around words. */
static void drop_faint_sounds(const esv_spectrogram *s, float *levels) {
    float loud = 0;
    for (int t = 0; t < s->frames; t++) {
        levels[t] = s->speech[t] ? total(s->rows + t * s->step, s->bands / 2) : 0; /* where vowels lie */
        loud = larger(loud, levels[t]);
    }
    /* Down to a level that holds for a while, so that one shout does not set it. */
    while (loud > LEAST_ENERGY && count_at_least(levels, s->frames, loud) < LOUD_FRAMES) loud /= 2;
    int keep_until = -1;
    for (int t = -NEAR_LOUD; t < s->frames; t++) {
        if (t + NEAR_LOUD < s->frames && levels[t + NEAR_LOUD] >= loud * FAINT)
            keep_until = t + 2 * NEAR_LOUD;
        if (t >= 0 && t > keep_until) s->speech[t] = 0;
    }
}

/* 1 for each frame whose smoothing takes in nothing but a voice, and otherwise 0. */
static void mark_voiced(const esv_spectrogram *s, float *voiced) {
    for (int t = -SMOOTHING, run = SMOOTHING; t < s->frames; t++) {
        run = t + SMOOTHING >= s->frames || s->speech[t + SMOOTHING] ? run + 1 : 0;
        if (t >= 0) voiced[t] = run > 2 * SMOOTHING;
    }
}

static float mean_decibels(const esv_spectrogram *s, float *ratios) {
    int count = 0;
    for (int t = 0; t < s->frames; t++)
        if (s->speech[t]) ratios[count++] = ratios[t];
    for (int t = count; t < esv_pad(count); t++) ratios[t] = 1;
    vec logs = v_set(0);
    EACH_VECTOR (t, count) logs = v_add(logs, v_log(v_load(ratios + t)));
    return count ? v_sum(logs) * 4.3429448f / (float)count : 0;
}

/* The noise is the middle frame of the pauses. Other sounds count between the words, and not around them. */
static void measure_powers(const esv_frontend *frontend, const esv_spectrogram *s, const float *over_floor,
                           float needed, float *pauses, esv_levels *levels) {
    int first = 0, last = s->frames - 1, speech = 0, count = 0;
    while (first <= last && !s->speech[first]) first++;
    while (first <= last && !s->speech[last]) last--;
    if (first > last) return;
    float least = INFINITY, sum = 0;
    for (int t = 0; t < s->frames; t++) {
        float power = dot(s->rows + t * s->step, frontend->unemphasis, s->bands);
        least = smaller(least, power);
        if (s->speech[t])
            sum += power, speech++;
        else if (power > DIGITAL_SILENCE && (over_floor[t] <= needed || (t > first && t < last)))
            pauses[count++] = power;
    }
    levels->power = sum / (float)speech;
    levels->noise = least;
    if (count < MIN_RUN) return;
    levels->noise = levels->power / 1024;
    for (float step = 32; step > 1.02f; step = sqrtf(step))
        levels->noise *= 2 * count_at_least(pauses, count, levels->noise) > count ? step : 1 / step;
}

/* Of the frames that are marked as a voice, leaves those that stand out. */
static esv_levels find_speech(const esv_frontend *frontend, const esv_spectrogram *s, float *work) {
    const esv_frontend_settings *settings = &frontend->settings;
    float needed = powf(10, settings->speech_margin_db / 10);
    float *over_floor = work, *inverse = work + esv_pad(s->frames);
    mark_voiced(s, over_floor);
    noise_floor(s, powf(10, -settings->speech_range_db / 10), over_floor, inverse,
                inverse + esv_blocks(s->frames, ESV_FLOOR_BLOCK) * s->bands);
    esv_levels levels = {0};
    for (int t = 0, run = 0, other = 0; t < s->frames; t++) {
        over_floor[t] =
            dot(s->rows + t * s->step, inverse + t / ESV_FLOOR_BLOCK * s->bands, s->bands) / (float)s->bands;
        run = over_floor[t] > needed && s->speech[t] ? run + 1 : 0;
        s->others[t] = over_floor[t] > needed && !s->speech[t];
        other = s->others[t] ? other + 1 : 0;
        levels.others += other == MIN_RUN ? MIN_RUN : other > MIN_RUN;
        s->speech[t] = run >= MIN_RUN;
        if (run == MIN_RUN) memset(s->speech + t - (MIN_RUN - 1), 1, MIN_RUN);
    }
    drop_faint_sounds(s, inverse);
    measure_powers(frontend, s, over_floor, needed, inverse, &levels);
    levels.clarity = mean_decibels(s, over_floor);
    return levels;
}

/* Each band's mean over the speech frames, of which there must be one. */
static void mean_speech(const esv_spectrogram *s, float *means) {
    enum { TOGETHER = 4 * LANES }; /* bands that share the test of each frame */
    int count = 0, band = 0;
    for (int t = 0; t < s->frames; t++) count += s->speech[t];
    for (; band + TOGETHER <= s->bands; band += TOGETHER) {
        vec sums[4] = {v_set(0), v_set(0), v_set(0), v_set(0)};
        for (ptrdiff_t t = 0; t < s->frames; t++) {
            if (!s->speech[t]) continue;
            UNROLL for (int v = 0; v < 4; v++) sums[v] =
                v_add(sums[v], v_load(s->rows + t * s->step + band + v * LANES));
        }
        UNROLL for (int v = 0; v < 4; v++)
            v_store(means + band + v * LANES, v_mul(sums[v], v_set(1.f / (float)count)));
    }
    for (; band < s->bands; band += LANES) {
        vec sum = v_set(0);
        for (int t = 0; t < s->frames; t++)
            if (s->speech[t]) sum = v_add(sum, load_bands(s, t, band));
        v_store_some(means + band, v_mul(sum, v_set(1.f / (float)count)), s->bands - band);
    }
}
