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

/* Two neighbouring vectors share their load and its first widening. */
static inline vec v_load_bytes(const int8_t *from, int vector) {
    int16x8_t both = vmovl_s8(vld1_s8(from - vector % 2 * LANES));
    return vcvtq_f32_s32(vmovl_s16(vector % 2 ? vget_high_s16(both) : vget_low_s16(both)));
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

#include "body.h"
#endif
