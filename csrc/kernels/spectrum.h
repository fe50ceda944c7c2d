/* Kernel body: samples to mel band energies. Each lane holds one frame, so the FFT needs no shuffles
 * and a frame's result does not depend on its neighbours. */

#define LEAST_ENERGY 1e-16f /* far below one step of 24-bit audio; it keeps logarithms finite */

typedef struct {
    vec re, im;
} pair;

static inline pair load_pair(const float *at) { return (pair){v_load(at), v_load(at + LANES)}; }

static inline void store_pair(float *at, pair z) {
    v_store(at, z.re);
    v_store(at + LANES, z.im);
}

static inline pair plus(pair a, pair b) { return (pair){v_add(a.re, b.re), v_add(a.im, b.im)}; }
static inline pair minus(pair a, pair b) { return (pair){v_sub(a.re, b.re), v_sub(a.im, b.im)}; }

/* exp(2 pi i k / fft_size) */
static inline pair twiddle(const esv_frontend *frontend, int k) {
    return (pair){v_set(frontend->circle[k][0]), v_set(frontend->circle[k][1])};
}

/* z times the conjugate of `turn` */
static inline pair rotate(pair z, pair turn) {
    return (pair){v_fma(z.re, turn.re, v_mul(z.im, turn.im)),
                  v_sub(v_mul(z.im, turn.re), v_mul(z.re, turn.im))};
}

/* Lays LANES frames side by side, and returns their sums. */
static inline vec gather_frames(const float *samples, ptrdiff_t length, ptrdiff_t shift, float *work) {
    vec sums[4] = {v_set(0), v_set(0), v_set(0), v_set(0)}, square[LANES];
    ptrdiff_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        UNROLL for (int lane = 0; lane < LANES; lane++) square[lane] = v_load(samples + lane * shift + i);
        transpose(square);
        UNROLL for (int j = 0; j < LANES; j++) {
            v_store(work + (i + j) * LANES, square[j]);
            sums[j % 4] = v_add(sums[j % 4], square[j]);
        }
    }
    for (; i < length; i++) {
        for (int lane = 0; lane < LANES; lane++) work[i * LANES + lane] = samples[lane * shift + i];
        sums[0] = v_add(sums[0], v_load(work + i * LANES));
    }
    return v_add(v_add(sums[0], sums[1]), v_add(sums[2], sums[3]));
}

/* Leaves the frames without their DC offset, pre-emphasised, windowed and zero-padded. */
static void window_frames(const esv_frontend *frontend, const float *samples, float *restrict work) {
    int length = frontend->settings.frame_length;
    vec sum = gather_frames(samples, length, frontend->settings.frame_shift, work);
    for (float *at = work + length * LANES, *end = work + frontend->fft_size * LANES; at < end; at += LANES)
        v_store(at, v_set(0));
    vec mean = v_mul(sum, v_set(1.f / (float)length));
    vec emphasis = v_set(-frontend->settings.preemphasis), previous = v_sub(v_load(work), mean);
    for (const float *window = frontend->window; window < frontend->window + length; window += 4) {
        vec out[4]; /* past the frame's end the window is zero */
        UNROLL for (int j = 0; j < 4; j++) {
            vec sample = v_sub(v_load(work + j * LANES), mean);
            out[j] = v_mul(v_fma(previous, emphasis, sample), v_set(window[j]));
            previous = sample;
        }
        UNROLL for (int j = 0; j < 4; j++) v_store(work + j * LANES, out[j]);
        work += 4 * LANES;
    }
}

/* Two halving steps at once, on four points that lie `gap` floats apart. `turns` may be NULL. */
ALWAYS_INLINE void butterfly(float *at, ptrdiff_t gap, const pair *turns) {
    pair a = load_pair(at), b = load_pair(at + gap), c = load_pair(at + 2 * gap), d = load_pair(at + 3 * gap);
    pair even = plus(a, c), odd = plus(b, d), first = minus(a, c), second = minus(b, d);
    pair out[4] = {plus(even, odd),
                   minus(even, odd),
                   {v_add(first.re, second.im), v_sub(first.im, second.re)},
                   {v_sub(first.re, second.im), v_add(first.im, second.re)}};
    UNROLL for (int i = 0; i < 4; i++)
        store_pair(at + i * gap, i && turns ? rotate(out[i], turns[i - 1]) : out[i]);
}

/* Every group of 4 x `gap` samples, with each set of twiddles loaded once. */
ALWAYS_INLINE void fft_pass(const esv_frontend *frontend, float *work, int size, int gap) {
    float *end = work + size * LANES;
    ptrdiff_t floats = gap * LANES;
    ROLLED for (float *at = work; at < end; at += 4 * floats) butterfly(at, floats, NULL);
    ROLLED for (int first = 2, step = size / (2 * gap), k = step; first < gap; first += 2, k += step) {
        pair turns[3] = {twiddle(frontend, 2 * k), twiddle(frontend, k), twiddle(frontend, 3 * k)};
        ROLLED for (int group = 0; group < size; group += 4 * gap)
            butterfly(work + (ptrdiff_t)(first + group) * LANES, floats, turns);
    }
}

/* In place, on the real samples read as half as many complex ones. Bins end in bit-reversed order. */
static void fft(const esv_frontend *frontend, float *work) {
    int size = frontend->fft_size, span = size;
    if (__builtin_ctz((unsigned)size) % 2 == 0) {
        span /= 2;
        for (int at = 0; at < span; at += 2) {
            pair a = load_pair(work + at * LANES), b = load_pair(work + (at + span) * LANES);
            store_pair(work + at * LANES, plus(a, b));
            store_pair(work + (at + span) * LANES, rotate(minus(a, b), twiddle(frontend, at)));
        }
    }
    /* A constant gap needs one pointer instead of four. */
    for (; ESV_MAX_FFT > 1024 && span > 512; span /= 4) fft_pass(frontend, work, size, span / 4);
    if (span == 512) fft_pass(frontend, work, size, 128);
    if (span >= 128) fft_pass(frontend, work, size, 32);
    fft_pass(frontend, work, size, 8);
    fft_pass(frontend, work, size, 2);
}

/* Untangles the real signal's spectrum and leaves each bin's power, times four, in its slot. */
static void power_spectrum(const esv_frontend *frontend, float *work) {
    int half = frontend->fft_size / 2;
    for (int bin = 1; bin <= half / 2; bin++) {
        float *slot = work + frontend->slot[bin] * LANES, *mirror = work + frontend->slot[half - bin] * LANES;
        pair a = load_pair(slot), b = load_pair(mirror);
        pair even = {v_add(a.re, b.re), v_sub(a.im, b.im)};
        pair odd = rotate((pair){v_add(a.im, b.im), v_sub(b.re, a.re)}, twiddle(frontend, bin));
        pair low = plus(even, odd), high = minus(even, odd);
        v_store(slot, v_fma(low.re, low.re, v_mul(low.im, low.im)));
        v_store(mirror, v_fma(high.re, high.re, v_mul(high.im, high.im)));
    }
}

/* The bins between two bands' peaks finish the lower band, which is returned, and start the upper. */
ALWAYS_INLINE vec next_band(const esv_frontend *frontend, const float *work, int band, ptrdiff_t *bin,
                            vec *upper) {
    vec lower = *upper;
    *upper = v_set(LEAST_ENERGY);
    ROLLED for (ptrdiff_t end = frontend->slope_end[band]; *bin < end; ++*bin) {
        vec power = v_load(work + frontend->slot[*bin] * LANES);
        lower = v_fma(power, v_set(frontend->slopes[*bin][0]), lower);
        *upper = v_fma(power, v_set(frontend->slopes[*bin][1]), *upper);
    }
    return lower;
}

/* Writes one row for each of the LANES frames that start at `samples`, with their lowest `bands`. */
static void band_energies(const esv_frontend *frontend, const float *samples, int bands, float *work,
                          float *rows) {
    window_frames(frontend, samples, work);
    fft(frontend, work);
    power_spectrum(frontend, work);
    ptrdiff_t bin = 1, step = frontend->row_step;
    vec upper = v_set(0);
    next_band(frontend, work, 0, &bin, &upper);
    EACH_VECTOR (first, bands) {
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] =
            next_band(frontend, work, first + i + 1, &bin, &upper);
        transpose(square);
        UNROLL for (int lane = 0; lane < LANES; lane++)
            v_store_some(rows + lane * step + first, square[lane], bands - first);
    }
}

#define NEAR_PEAK 0.22f /* of the range; resampling and lossy codecs leave ripples on a clipped top */

static esv_peaks find_peaks(const float *samples, int count) {
    int whole = count / LANES * LANES;
    vec highs = v_set(*samples), lows = highs, one = v_set(1), zero = v_set(0), tops = zero, bottoms = zero;
    EACH_VECTOR (i, whole) {
        highs = v_max(highs, v_load(samples + i));
        lows = v_min(lows, v_load(samples + i));
    }
    float high = v_largest(highs), low = -v_largest(v_sub(zero, lows)), range = high - low;
    vec upper = v_set(high - NEAR_PEAK * range), lower = v_set(low + NEAR_PEAK * range);
    EACH_VECTOR (i, whole) {
        vec x = v_load(samples + i);
        tops = v_add(tops, v_if_at_least(x, upper, one, zero));
        bottoms = v_add(bottoms, v_if_at_least(lower, x, one, zero));
    }
    /* Clipping holds both ways. After a click or a step in the offset, everything lies near one extreme. */
    return (esv_peaks){range, 2 * smaller(v_sum(tops), v_sum(bottoms))};
}
