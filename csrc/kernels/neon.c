/* NEON, 64- and 32-bit. On 32-bit ARM only intrinsics give vector code for floats. */
#include "../internal.h"

#ifdef ESV_HAS_NEON
#ifndef __ARM_NEON
#pragma GCC target("fpu=neon-vfpv4")
#endif
#include <arm_neon.h>

#define KERNELS esv_kernels_neon
#define KERNEL_NAME "neon"
enum { LANES = 4 };
typedef float32x4_t vec;

#define v_set vdupq_n_f32
#define v_load vld1q_f32
#define v_add vaddq_f32
#define v_sub vsubq_f32
#define v_mul vmulq_f32
#define v_min vminq_f32
#define v_max vmaxq_f32

/* After vst1q_f32, which may alias anything, GCC loads every pointer and count again. */
typedef float stored_vec __attribute__((vector_size(16), aligned(4)));
static inline void v_store(float *to, vec a) { *(stored_vec *)to = a; }

#ifdef __aarch64__
enum { TILE_ROWS = 8, TILE_VECTORS = 2 }; /* the fewest cycles in llvm-mca's model of the in-order A53 */
enum { PAIR_VECTORS = 2 };
#define v_div vdivq_f32
#define v_sum vaddvq_f32
#define v_largest vmaxvq_f32
#define sum_of_bits vaddvq_u32
static inline vec v_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }

#define FACTORS 4
typedef vec factors;
static inline factors f_load(const float *from, int count) { return count > 1 ? v_load(from) : v_set(*from); }

static inline vec v_fma_factor(vec a, factors b, int lane, vec c) {
    switch (lane) { /* the intrinsic takes only a literal */
    case 0: return vfmaq_laneq_f32(c, a, b, 0);
    case 1: return vfmaq_laneq_f32(c, a, b, 1);
    case 2: return vfmaq_laneq_f32(c, a, b, 2);
    default: return vfmaq_laneq_f32(c, a, b, 3);
    }
}
#else
enum { TILE_ROWS = 4, TILE_VECTORS = 2, PAIR_VECTORS = 1 };
static inline vec v_fma(vec a, vec b, vec c) { return vmlaq_f32(c, a, b); }

#define FACTORS 2
typedef float32x2_t factors;
static inline factors f_load(const float *from, int count) {
    return count > 1 ? vld1_f32(from) : vld1_dup_f32(from);
}

static inline vec v_fma_factor(vec a, factors b, int lane, vec c) {
    return lane ? vmlaq_lane_f32(c, a, b, 1) : vmlaq_lane_f32(c, a, b, 0);
}

static inline vec v_div(vec a, vec b) {
    vec inverse = vrecpeq_f32(b);
    for (int step = 0; step < 2; step++) inverse = v_mul(inverse, vrecpsq_f32(b, inverse));
    return v_mul(a, inverse);
}

static inline float v_sum(vec a) {
    float32x2_t half = vadd_f32(vget_low_f32(a), vget_high_f32(a));
    return vget_lane_f32(vpadd_f32(half, half), 0);
}

static inline float v_largest(vec a) {
    float32x2_t half = vmax_f32(vget_low_f32(a), vget_high_f32(a));
    return vget_lane_f32(vpmax_f32(half, half), 0);
}

static inline unsigned sum_of_bits(uint32x4_t a) {
    uint32x2_t half = vadd_u32(vget_low_u32(a), vget_high_u32(a));
    return vget_lane_u32(vpadd_u32(half, half), 0);
}
#endif

static inline vec v_load_some(const float *from, int count) {
    if (count >= LANES) return v_load(from);
    vec a = vld1q_lane_f32(from, v_set(0), 0);
    if (count > 1) a = vld1q_lane_f32(from + 1, a, 1);
    return count > 2 ? vld1q_lane_f32(from + 2, a, 2) : a;
}

static inline void v_store_some(float *to, vec a, int count) {
    if (count >= LANES) {
        v_store(to, a);
        return;
    }
    to[0] = a[0];
    if (count > 1) to[1] = a[1];
    if (count > 2) to[2] = a[2];
}

static inline unsigned v_at_least(vec a, vec b) {
    return sum_of_bits(vandq_u32(vcgeq_f32(a, b), (uint32x4_t){1, 2, 4, 8}));
}

static inline vec v_if_at_least(vec a, vec b, vec yes, vec no) { return vbslq_f32(vcgeq_f32(a, b), yes, no); }

static inline void v_zip(vec a, vec b, vec *low, vec *high) {
    float32x4x2_t zipped = vzipq_f32(a, b);
    *low = zipped.val[0];
    *high = zipped.val[1];
}

static inline vec v_pow2(vec n) {
    return vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(v_add(n, v_set(127))), 23));
}

static inline vec v_exponent(vec x) {
    return v_sub(vcvtq_f32_u32(vshrq_n_u32(vreinterpretq_u32_f32(x), 23)), v_set(127));
}

typedef int32x4_t ivec;
#define v_from_integers vcvtq_f32_s32

static inline vec v_choose_bits(vec mask, vec a, vec b) {
    return vbslq_f32(vreinterpretq_u32_f32(mask), a, b);
}

static inline vec v_pair(vec a, vec b) {
    return vreinterpretq_f32_s32(vsliq_n_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b), 16));
}

/* Each row's first product goes before any second one, so that an in-order core waits for no sum. */
static inline void add_pair_products(ivec sums[ESV_PAIR_TILE][PAIR_VECTORS], const float *left,
                                     const float *right) {
#ifdef __aarch64__
    int16x8x2_t halves = vld2q_s16((const int16_t *)right);
    int16x8_t rows[] = {vreinterpretq_s16_f32(v_load(left)), vreinterpretq_s16_f32(v_load(left + 4))};
#define ADD(r, half)                                                                                         \
    sums[r][0] = vmlal_laneq_s16(sums[r][0], vget_low_s16(halves.val[half]), rows[r / 4], r % 4 * 2 + half); \
    sums[r][1] = vmlal_high_laneq_s16(sums[r][1], halves.val[half], rows[r / 4], r % 4 * 2 + half);
#else
    int16x4x2_t halves = vld2_s16((const int16_t *)right);
    int16x4x4_t rows = vld4_s16((const int16_t *)left);
#define ADD(r, half)                                                                                         \
    sums[r][0] = vmlal_lane_s16(sums[r][0], halves.val[half], rows.val[r % 2 * 2 + half], r / 2);
#endif
    /* The intrinsics take only a literal for the lane. */
#define ADD_ALL(half)                                                                                        \
    ADD(0, half) ADD(1, half) ADD(2, half) ADD(3, half) ADD(4, half) ADD(5, half) ADD(6, half) ADD(7, half)
    ADD_ALL(0);
    ADD_ALL(1);
}

enum { BYTE_ROWS = TILE_ROWS, BYTE_QUADS = 4 };

#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
/* SDOT takes bytes, so a quad is four low ones and four high ones, all signed. Each kind has its own sums. */
enum { BYTE_VECTORS = 1 };

static inline void store_quads(esv_quad *to, int step, const vec *a) {
    uint8x16_t bytes = vreinterpretq_u8_s32(vaddq_s32(vreinterpretq_s32_f32(*a), vdupq_n_s32(128)));
    uint8x8_t split = vqtbl1_u8(bytes, (uint8x8_t){0, 4, 8, 12, 1, 5, 9, 13});
    (void)step, vst1_u8((uint8_t *)to, veor_u8(split, (uint8x8_t){128, 128, 128, 128}));
}

ALWAYS_INLINE void add_quad_products(ivec sums[BYTE_ROWS][2], int rows, const esv_quad *left,
                                     const int8_t *right) {
    int8x16_t weights = vld1q_s8(right), two[BYTE_ROWS / 2];
    UNROLL for (int r = 0; r < rows; r += 2) two[r / 2] = vld1q_s8((const int8_t *)(left + r));
    UNROLL for (int r = 0; r < rows; r += 2) {
#define ADD_BYTES(lane)                                                                                      \
    sums[r + lane / 2][lane % 2] = vdotq_laneq_s32(sums[r + lane / 2][lane % 2], weights, two[r / 2], lane);
        ADD_BYTES(0) ADD_BYTES(1) ADD_BYTES(2) ADD_BYTES(3)
    }
}

static inline ivec quad_sums(const ivec *sums, int vector) {
    return (void)vector, vmlaq_n_s32(sums[0], sums[1], 256);
}
#else
enum { BYTE_VECTORS = 2 };

static inline void store_quads(esv_quad *to, int step, const vec *a) {
    (void)step, vst1_s16(to->values, vmovn_s32(vreinterpretq_s32_f32(*a)));
}

ALWAYS_INLINE void add_quad_products(ivec sums[BYTE_ROWS][2], int rows, const esv_quad *left,
                                     const int8_t *right) {
    int8x8x4_t bytes = vld4_s8(right);
    int16x8_t two[BYTE_ROWS / 2], weights;
    UNROLL for (int r = 0; r < rows; r += 2) two[r / 2] = vld1q_s16(left[r].values);
#ifdef __aarch64__
#define ADD_ROW(r, lane)                                                                                     \
    sums[r][0] = vmlal_laneq_s16(sums[r][0], vget_low_s16(weights), two[(r) / 2], lane);                     \
    sums[r][1] = vmlal_high_laneq_s16(sums[r][1], weights, two[(r) / 2], lane);
#else
#define HALF(r) ((r) % 2 ? vget_high_s16(two[(r) / 2]) : vget_low_s16(two[(r) / 2]))
#define ADD_ROW(r, lane)                                                                                     \
    sums[r][0] = vmlal_lane_s16(sums[r][0], vget_low_s16(weights), HALF(r), (lane) % 4);                     \
    sums[r][1] = vmlal_lane_s16(sums[r][1], vget_high_s16(weights), HALF(r), (lane) % 4);
#endif
#define ADD_INPUT(i)                                                                                         \
    weights = vmovl_s8(bytes.val[i]);                                                                        \
    UNROLL for (int r = 0; r < rows; r += 2) { ADD_ROW(r, i) ADD_ROW(r + 1, 4 + i) }
    ADD_INPUT(0) ADD_INPUT(1) ADD_INPUT(2) ADD_INPUT(3)
}

static inline ivec quad_sums(const ivec *sums, int vector) { return sums[vector]; }
#endif

#include "body.h"
#endif
