/* Plain C: vectors of one lane. */
#include "../internal.h"

#ifdef __ARM_FEATURE_SIMD32
#include <arm_acle.h>
#endif

#define KERNELS esv_kernels_plain
#define KERNEL_NAME "plain"
enum { LANES = 1, TILE_ROWS = 6, TILE_VECTORS = 4, PAIR_VECTORS = 1 };
typedef float vec;

static inline vec v_set(float value) { return value; }
static inline vec v_load(const float *from) { return *from; }
static inline void v_store(float *to, vec a) { *to = a; }
static inline vec v_load_some(const float *from, int count) { return (void)count, *from; }
static inline void v_store_some(float *to, vec a, int count) { (void)count, *to = a; }
static inline vec v_add(vec a, vec b) { return a + b; }
static inline vec v_sub(vec a, vec b) { return a - b; }
static inline vec v_mul(vec a, vec b) { return a * b; }
static inline vec v_div(vec a, vec b) { return a / b; }
static inline vec v_min(vec a, vec b) { return a < b ? a : b; }
static inline vec v_max(vec a, vec b) { return a > b ? a : b; }
static inline vec v_fma(vec a, vec b, vec c) { return a * b + c; }
static inline float v_sum(vec a) { return a; }
static inline float v_largest(vec a) { return a; }
static inline unsigned v_at_least(vec a, vec b) { return a >= b; }
static inline vec v_if_at_least(vec a, vec b, vec yes, vec no) { return a >= b ? yes : no; }
static inline void v_zip(vec a, vec b, vec *low, vec *high) { *low = a, *high = b; }

static inline vec v_pow2(vec n) { return esv_from_bits((uint32_t)((int32_t)n + 127) << 23); }
static inline vec v_exponent(vec x) { return (float)((int32_t)(esv_bits(x) >> 23) - 127); }

static inline vec v_choose_bits(vec mask, vec a, vec b) {
    return esv_from_bits((esv_bits(mask) & esv_bits(a)) | (~esv_bits(mask) & esv_bits(b)));
}

#define TILE_INLINING __attribute__((noinline)) static /* or the sums get too few general registers */
typedef int32_t ivec;
static inline vec v_from_integers(ivec sum) { return (float)sum; }
static inline vec v_pair(vec a, vec b) { return esv_from_bits((esv_bits(a) & 0xffff) | esv_bits(b) << 16); }

static inline void add_pair_products(ivec sums[ESV_PAIR_TILE][PAIR_VECTORS], const float *left,
                                     const float *right) {
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
#ifdef __ARM_FEATURE_SIMD32
        sums[r][0] = __smlad((int16x2_t)esv_bits(left[r]), (int16x2_t)esv_bits(*right), sums[r][0]);
#else
        int16_t a[2], b[2];
        memcpy(a, left + r, sizeof a);
        memcpy(b, right, sizeof b);
        sums[r][0] += a[0] * b[0] + a[1] * b[1];
#endif
    }
}

enum { BYTE_ROWS = 2, BYTE_VECTORS = 2, BYTE_QUADS = 4 }; /* a 32-bit ARM has registers for no more */

/* The first and third make one word, as a column's bytes do when they are widened. */
static inline void store_quads(esv_quad *to, int step, const vec *a) {
    (void)step;
    for (int i = 0; i < 4; i++) to->values[i / 2 + i % 2 * 2] = (int16_t)esv_bits(a[i]);
}

ALWAYS_INLINE void add_quad_products(ivec sums[BYTE_ROWS][2], int rows, const esv_quad *left,
                                     const int8_t *right) {
#ifdef __ARM_FEATURE_SIMD32
    int16x2_t weights[4];
    UNROLL for (int i = 0; i < 4; i++) {
        uint32_t bytes;
        memcpy(&bytes, right + i / 2 * 4, sizeof bytes);
        weights[i] = __sxtb16((int8x4_t)(bytes >> i % 2 * 8));
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int i = 0; i < 4; i++) sums[r][i / 2] =
            __smlad(left[r].words[i % 2], weights[i], sums[r][i / 2]);
    }
#else
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int i = 0; i < 8; i++) sums[r][i / 4] += left[r].values[i / 2 % 2 + i % 2 * 2] * right[i];
    }
#endif
}

static inline ivec quad_sums(const ivec *sums, int vector) { return sums[vector]; }

#include "body.h"
