/* Kernel body: elementary functions and operations on one array. */

#define LN2 0.69314718f
#define ROUNDER 12582912.f /* 1.5 * 2^23: adding it rounds to a whole number */

static inline float larger(float a, float b) { return a > b ? a : b; }
static inline float smaller(float a, float b) { return a < b ? a : b; }

/* For x up to 80; below -80 it stays at e^-80, which keeps denormals out. */
static inline vec v_exp(vec x) {
    x = v_max(x, v_set(-80));
    vec rounder = v_set(ROUNDER);
    vec n = v_sub(v_fma(x, v_set(1 / LN2), rounder), rounder);
    vec rest = v_fma(n, v_set(-LN2), x);
    static const float taylor[] = {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1};
    vec sum = v_set(1.f / 720);
    UNROLL for (int i = 0; i < 6; i++) sum = v_fma(sum, rest, v_set(taylor[i]));
    return v_mul(sum, v_pow2(n));
}

/* For x from 1e-37 to 1e37. The polynomial is a least-squares fit to log(1 + f) / f, good to 1e-7. */
static inline vec v_log(vec x) {
    x = v_mul(x, v_set(1.41421356f));
    vec n = v_exponent(x), mantissa = v_choose_bits(v_set(esv_from_bits(0x7fffff)), x, v_set(1));
    vec f = v_mul(v_sub(mantissa, v_set(1.41421356f)), v_set(0.70710678f));
    static const float fit[] = {0.16234573f, -0.17247088f, 0.19898525f, -0.24970063f,
                                0.33335115f, -0.50000363f, 0.99999994f};
    vec sum = v_set(-0.10134301f);
    UNROLL for (int i = 0; i < 7; i++) sum = v_fma(sum, f, v_set(fit[i]));
    return v_fma(n, v_set(LN2), v_mul(sum, f));
}

ALWAYS_INLINE void transpose(vec square[LANES]) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec zipped[LANES + 1];
        UNROLL for (int i = 0; i < LANES / 2; i++)
            v_zip(square[i], square[i + LANES / 2], &zipped[2 * i], &zipped[2 * i + 1]);
        UNROLL for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

/* Whole vectors go first, so that the main loops hold no test of the width. */
static inline float dot(const float *a, const float *b, int count) {
    vec even = v_set(0), odd = even;
    for (const float *end = a + (count & -(2 * LANES)); a < end; a += 2 * LANES, b += 2 * LANES) {
        vec a0 = v_load(a), a1 = v_load(a + LANES), b0 = v_load(b), b1 = v_load(b + LANES);
        even = v_fma(a0, b0, even);
        odd = v_fma(a1, b1, odd);
    }
    count &= 2 * LANES - 1;
    if (count > 0) even = v_fma(v_load_some(a, count), v_load_some(b, count), even);
    if (count > LANES)
        odd = v_fma(v_load_some(a + LANES, count - LANES), v_load_some(b + LANES, count - LANES), odd);
    return v_sum(v_add(even, odd));
}

/* Whether every value lies within +-limit; NaN does not. */
static bool bounded(const float *values, size_t count, float limit) {
    /* The sum of squares is far cheaper, and nearly always settles it. */
    if (count <= INT32_MAX && dot(values, values, (int)count) < limit * limit / 2) return true;
    vec high = v_set(0), low = high, poison = high;
    for (size_t i = 0; i < count; i += LANES) {
        vec x = v_load_some(values + i, count - i < LANES ? (int)(count - i) : LANES);
        high = v_max(high, x);
        low = v_min(low, x);
        poison = v_add(poison, v_sub(x, x)); /* min and max may drop a NaN; this keeps it */
    }
    return v_sum(poison) == 0 && v_largest(v_max(high, v_sub(v_set(0), low))) <= limit;
}

static inline float total(const float *values, int count) {
    vec sum = v_set(0);
    for (; count >= LANES; count -= LANES, values += LANES) sum = v_add(sum, v_load(values));
    return v_sum(count ? v_add(sum, v_load_some(values, count)) : sum);
}

/* For a level above zero. */
static inline int count_at_least(const float *values, int count, float level) {
    vec found = v_set(0);
    EACH_VECTOR (i, count)
        found =
            v_add(found, v_if_at_least(v_load_some(values + i, count - i), v_set(level), v_set(1), v_set(0)));
    return (int)v_sum(found);
}

/* sums += scale * values */
static inline void add_scaled(float *sums, float scale, const float *values, int count) {
    for (; count >= LANES; count -= LANES, sums += LANES, values += LANES)
        v_store(sums, v_fma(v_set(scale), v_load(values), v_load(sums)));
    if (count)
        v_store_some(sums, v_fma(v_set(scale), v_load_some(values, count), v_load_some(sums, count)), count);
}

/* Adds each value less `cost` to its sum, which starts afresh at zero. Returns the largest sum. */
static float extend_runs(float *sums, const float *values, int count, float cost) {
    vec peak = v_set(0);
    EACH_VECTOR (i, count) {
        vec sum = v_add(v_load_some(sums + i, count - i), v_load_some(values + i, count - i));
        sum = v_max(v_sub(sum, v_set(cost)), v_set(0));
        v_store_some(sums + i, sum, count - i);
        peak = v_max(peak, sum);
    }
    return v_largest(peak);
}

/* Where sign * value + offset is largest. Both arrays are padded to whole cache lines. */
static int arg_max(const float *values, float sign, const float *offsets, int count) {
    vec peak = v_set(-INFINITY);
    EACH_VECTOR (i, count) peak = v_max(peak, v_fma(v_load(values + i), v_set(sign), v_load(offsets + i)));
    peak = v_set(v_largest(peak));
    EACH_VECTOR (i, count) {
        unsigned found = v_at_least(v_fma(v_load(values + i), v_set(sign), v_load(offsets + i)), peak);
        if (found) return esv_min(i + __builtin_ctz(found), count - 1);
    }
    return 0;
}

/* Rows of (value - centre) * scale, rounded and held to a signed byte. */
static void pack_bytes(const float *restrict values, int rows, int columns, const float *centre,
                       const float *scales, int8_t *restrict bytes) {
    for (int r = 0; r < rows; r++, values += columns, bytes += columns) {
        float held[ESV_MAX_DIMS];
        EACH_VECTOR (c, columns) {
            int left = columns - c;
            vec x = v_mul(v_sub(v_load_some(values + c, left), v_load_some(centre + c, left)),
                          v_load_some(scales + c, left));
            v_store_some(held + c, v_add(v_min(v_max(x, v_set(-INT8_MAX)), v_set(INT8_MAX)), v_set(128.5f)),
                         left);
        }
        for (int c = 0; c < columns; c++) bytes[c] = (int8_t)((int)held[c] - 128);
    }
}

static void unpack_bytes(const int8_t *restrict bytes, int rows, int columns, const float *centre,
                         const float *scales, float *restrict values) {
    for (int i = 0; i < rows * columns; i++) values[i] = bytes[i];
    EACH_VECTOR (c, columns) {
        int left = columns - c;
        vec scale = v_load_some(scales + c, left), shift = v_load_some(centre + c, left);
        for (int at = c; at < rows * columns; at += columns)
            v_store_some(values + at, v_fma(v_load_some(values + at, left), scale, shift), left);
    }
}
