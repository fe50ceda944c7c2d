/* AVX2 with FMA. */
#include "../internal.h"

#ifdef ESV_HAS_X86
#include <immintrin.h>
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,popcnt"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,popcnt")
#endif

#define KERNELS esv_kernels_avx2
#define KERNEL_NAME "avx2"
enum { LANES = 8, TILE_ROWS = 6, TILE_VECTORS = 2, PAIR_VECTORS = 1 };
typedef __m256 vec;

#define v_set _mm256_set1_ps
#define v_load _mm256_loadu_ps
#define v_store _mm256_storeu_ps
#define v_add _mm256_add_ps
#define v_sub _mm256_sub_ps
#define v_mul _mm256_mul_ps
#define v_div _mm256_div_ps
#define v_min _mm256_min_ps
#define v_max _mm256_max_ps
#define v_fma _mm256_fmadd_ps

static inline __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline vec v_load_some(const float *from, int count) {
    return count >= LANES ? v_load(from) : _mm256_maskload_ps(from, first_lanes(count));
}

static inline void v_store_some(float *to, vec a, int count) {
    if (count >= LANES)
        v_store(to, a);
    else
        _mm256_maskstore_ps(to, first_lanes(count), a);
}

static inline float v_sum(vec a) {
    a = v_add(a, _mm256_permute2f128_ps(a, a, 1));
    a = v_add(a, _mm256_permute_ps(a, 0x4e));
    return _mm256_cvtss_f32(v_add(a, _mm256_permute_ps(a, 0xb1)));
}

static inline float v_largest(vec a) {
    a = v_max(a, _mm256_permute2f128_ps(a, a, 1));
    a = v_max(a, _mm256_permute_ps(a, 0x4e));
    return _mm256_cvtss_f32(v_max(a, _mm256_permute_ps(a, 0xb1)));
}

static inline unsigned v_at_least(vec a, vec b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

static inline vec v_if_at_least(vec a, vec b, vec yes, vec no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

static inline void v_zip(vec a, vec b, vec *low, vec *high) {
    vec front = _mm256_unpacklo_ps(a, b), back = _mm256_unpackhi_ps(a, b);
    *low = _mm256_permute2f128_ps(front, back, 0x20);
    *high = _mm256_permute2f128_ps(front, back, 0x31);
}

static inline vec v_pow2(vec n) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvttps_epi32(v_add(n, v_set(127))), 23));
}

static inline vec v_exponent(vec x) {
    return v_sub(_mm256_cvtepi32_ps(_mm256_srli_epi32(_mm256_castps_si256(x), 23)), v_set(127));
}

typedef int32_t ivec __attribute__((vector_size(32))); /* GCC keeps copying an __m256i that holds sums */
static inline vec v_from_integers(ivec a) { return _mm256_cvtepi32_ps((__m256i)a); }
#define bits_of _mm256_castps_si256

static inline vec v_choose_bits(vec mask, vec a, vec b) {
    return _mm256_or_ps(_mm256_and_ps(mask, a), _mm256_andnot_ps(mask, b));
}

static inline vec v_pair(vec a, vec b) {
    return _mm256_castsi256_ps(_mm256_blend_epi16(bits_of(a), _mm256_slli_epi32(bits_of(b), 16), 0xaa));
}

static inline void add_pair_products(ivec sums[ESV_PAIR_TILE][PAIR_VECTORS], const float *left,
                                     const float *right) {
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) sums[r][v] +=
            (ivec)_mm256_madd_epi16(bits_of(v_set(left[r])), bits_of(v_load(right + v * LANES)));
    }
}

enum { BYTE_ROWS = 6, BYTE_VECTORS = 1, BYTE_QUADS = 1 }; /* with more, GCC spills products */

static inline void store_quads(esv_quad *to, int step, const vec *a) {
    __m256i low = _mm256_shuffle_epi8(bits_of(*a), _mm256_set1_epi64x(0x0d0c090805040100));
    _mm_storel_epi64((__m128i_u *)to, _mm256_castsi256_si128(low));
    _mm_storel_epi64((__m128i_u *)(to + step), _mm256_extracti128_si256(low, 1));
}

/* Two neighbouring lanes share a column. */
ALWAYS_INLINE void add_quad_products(ivec sums[BYTE_ROWS][2], int rows, const esv_quad *left,
                                     const int8_t *right) {
    __m256i weights[2];
    UNROLL for (int i = 0; i < 2; i++) weights[i] =
        _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)right + i));
    UNROLL for (int r = 0; r < rows; r++) {
        __m256i quad = _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i_u *)(left + r)));
        UNROLL for (int i = 0; i < 2; i++) sums[r][i] += (ivec)_mm256_madd_epi16(quad, weights[i]);
    }
}

static inline ivec quad_sums(const ivec *sums, int vector) {
    return (void)vector,
           (ivec)_mm256_permute4x64_epi64(_mm256_hadd_epi32((__m256i)sums[0], (__m256i)sums[1]), 0xd8);
}

#include "body.h"
#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
