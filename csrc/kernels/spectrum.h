/* Kernel body: samples to mel band energies. Each lane holds one frame, so the FFT needs no shuffles
 * and a frame's result does not depend on its neighbours. */

#define LEAST_ENERGY 1e-16f /* far below one step of 24-bit audio; it keeps logarithms finite */

typedef struct {
    vec re, im;
} pair;

static inline pair load_pair(const float *work, int at) {
    return (pair){v_load(work + at * LANES), v_load(work + (at + 1) * LANES)};
}

static inline void store_pair(float *work, int at, pair z) {
    v_store(work + at * LANES, z.re);
    v_store(work + (at + 1) * LANES, z.im);
}

static inline pair plus(pair a, pair b) { return (pair){v_add(a.re, b.re), v_add(a.im, b.im)}; }
static inline pair minus(pair a, pair b) { return (pair){v_sub(a.re, b.re), v_sub(a.im, b.im)}; }

/* z * exp(-2 pi i k / fft_size) */
static inline pair rotate(const esv_frontend *frontend, pair z, int k) {
    vec cosine = v_set(frontend->cosine[k]), sine = v_set(frontend->sine[k]);
    return (pair){v_fma(z.re, cosine, v_mul(z.im, sine)), v_sub(v_mul(z.im, cosine), v_mul(z.re, sine))};
}

ALWAYS_INLINE void transpose(vec square[LANES]) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec zipped[LANES + 1];
        UNROLL for (int i = 0; i < LANES / 2; i++)
            v_zip(square[i], square[i + LANES / 2], &zipped[2 * i], &zipped[2 * i + 1]);
        UNROLL for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

/* Lays LANES frames side by side, without their DC offset, pre-emphasised, windowed and zero-padded. */
static void window_frames(const esv_frontend *frontend, const float *samples, float *work) {
    int length = frontend->settings.frame_length, shift = frontend->settings.frame_shift;
    EACH_VECTOR (i, length) {
        vec square[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) square[lane] = v_load(samples + lane * shift + i);
        transpose(square);
        UNROLL for (int j = 0; j < LANES; j++) v_store(work + (i + j) * LANES, square[j]);
    }
    vec zero = v_set(0), sums[4] = {zero, zero, zero, zero};
    for (int i = length; i < frontend->fft_size; i++) v_store(work + i * LANES, zero);
    for (int i = 0; i < length; i += 4) {
        UNROLL for (int j = 0; j < 4; j++) sums[j] = v_add(sums[j], v_load(work + (i + j) * LANES));
    }
    vec mean = v_mul(v_add(v_add(sums[0], sums[1]), v_add(sums[2], sums[3])), v_set(1.f / (float)length));
    vec emphasis = v_set(-frontend->settings.preemphasis), previous = v_sub(v_load(work), mean);
    for (int i = 0; i < length; i++) {
        vec sample = v_sub(v_load(work + i * LANES), mean);
        v_store(work + i * LANES, v_mul(v_fma(previous, emphasis, sample), v_set(frontend->window[i])));
        previous = sample;
    }
}

/* Two halving steps at once, on four points that lie `gap` apart. */
ALWAYS_INLINE void butterfly(const esv_frontend *frontend, float *work, int at, int gap, int turn) {
    pair a = load_pair(work, at), b = load_pair(work, at + gap);
    pair c = load_pair(work, at + 2 * gap), d = load_pair(work, at + 3 * gap);
    pair even = plus(a, c), odd = plus(b, d), first = minus(a, c), second = minus(b, d);
    pair out[4] = {plus(even, odd),
                   minus(even, odd),
                   {v_add(first.re, second.im), v_sub(first.im, second.re)},
                   {v_sub(first.re, second.im), v_add(first.im, second.re)}};
    if (turn) {
        out[1] = rotate(frontend, out[1], 2 * turn);
        out[2] = rotate(frontend, out[2], turn);
        out[3] = rotate(frontend, out[3], 3 * turn);
    }
    UNROLL for (int i = 0; i < 4; i++) store_pair(work, at + i * gap, out[i]);
}

/* In place, on the real samples read as half as many complex ones. Bins end in bit-reversed order. */
static void fft(const esv_frontend *frontend, float *work) {
    int size = frontend->fft_size, span = size;
    if (__builtin_ctz((unsigned)size) % 2 == 0) {
        span /= 2;
        for (int at = 0; at < span; at += 2) {
            pair a = load_pair(work, at), b = load_pair(work, at + span);
            store_pair(work, at, plus(a, b));
            store_pair(work, at + span, rotate(frontend, minus(a, b), at));
        }
    }
    for (; span >= 8; span /= 4) {
        int gap = span / 4, turn = size / span;
        for (int first = 0; first < size; first += span) {
            butterfly(frontend, work, first, gap, 0);
            for (int at = 2; at < gap; at += 2) butterfly(frontend, work, first + at, gap, at * turn);
        }
    }
}

/* Untangles the real signal's spectrum and leaves each bin's power, times four, in its slot. */
static void power_spectrum(const esv_frontend *frontend, float *work) {
    int half = frontend->fft_size / 2;
    for (int bin = 1; bin <= half / 2; bin++) {
        int slot = frontend->slot[bin], mirror = frontend->slot[half - bin];
        pair a = load_pair(work, slot), b = load_pair(work, mirror);
        pair even = {v_add(a.re, b.re), v_sub(a.im, b.im)};
        pair odd = rotate(frontend, (pair){v_add(a.im, b.im), v_sub(b.re, a.re)}, bin);
        pair low = plus(even, odd), high = minus(even, odd);
        v_store(work + slot * LANES, v_fma(low.re, low.re, v_mul(low.im, low.im)));
        v_store(work + mirror * LANES, v_fma(high.re, high.re, v_mul(high.im, high.im)));
    }
}

/* Writes one row for each of the LANES frames that start at `samples`. */
static void band_energies(const esv_frontend *frontend, const float *samples, float *work, float *rows) {
    window_frames(frontend, samples, work);
    fft(frontend, work);
    power_spectrum(frontend, work);
    int bands = frontend->settings.bands;
    const float *weight = frontend->band_weights;
    EACH_VECTOR (first, bands) {
        vec square[LANES];
        for (int i = 0; i < LANES; i++) {
            vec sum = v_set(LEAST_ENERGY);
            if (first + i < bands) {
                const uint16_t *slot = frontend->slot + frontend->band_first[first + i];
                for (int bins = frontend->band_bins[first + i]; bins; bins--)
                    sum = v_fma(v_load(work + *slot++ * LANES), v_set(*weight++), sum);
            }
            square[i] = sum;
        }
        transpose(square);
        UNROLL for (int lane = 0; lane < LANES; lane++)
            v_store_some(rows + lane * frontend->row_step + first, square[lane], bands - first);
    }
}
