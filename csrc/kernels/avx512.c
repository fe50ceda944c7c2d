/* AVX-512 with VNNI, for its 16-bit multiply-add. */
#include "../internal.h"

#ifdef ESV_HAS_X86
#include <immintrin.h>
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512vnni,fma,popcnt"))),              \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512vnni,fma,popcnt")
#endif

#define KERNELS esv_kernels_avx512
#define KERNEL_NAME "avx512"
enum { LANES = 16, TILE_ROWS = 6, TILE_VECTORS = 4, PAIR_VECTORS = 2 };
typedef __m512 vec;

#define v_set _mm512_set1_ps
#define v_load _mm512_loadu_ps
#define v_store _mm512_storeu_ps
#define v_add _mm512_add_ps
#define v_sub _mm512_sub_ps
#define v_mul _mm512_mul_ps
#define v_div _mm512_div_ps
#define v_min _mm512_min_ps
#define v_max _mm512_max_ps
#define v_fma _mm512_fmadd_ps
#define v_sum _mm512_reduce_add_ps
#define v_largest _mm512_reduce_max_ps
#define v_exponent _mm512_getexp_ps

static inline __mmask16 first_lanes(int count) { return (__mmask16)((1u << count) - 1); }

static inline vec v_load_some(const float *from, int count) {
    return count >= LANES ? v_load(from) : _mm512_maskz_loadu_ps(first_lanes(count), from);
}

static inline void v_store_some(float *to, vec a, int count) {
    if (count >= LANES)
        v_store(to, a);
    else
        _mm512_mask_storeu_ps(to, first_lanes(count), a);
}

static inline unsigned v_at_least(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

static inline vec v_if_at_least(vec a, vec b, vec yes, vec no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GE_OQ), no, yes);
}

static inline void v_zip(vec a, vec b, vec *low, vec *high) {
    __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    *low = _mm512_permutex2var_ps(a, order, b);
    *high = _mm512_permutex2var_ps(a, _mm512_add_epi32(order, _mm512_set1_epi32(8)), b);
}

static inline vec v_pow2(vec n) { return _mm512_scalef_ps(v_set(1), n); }

typedef int32_t ivec __attribute__((vector_size(64))); /* GCC keeps copying an __m512i that holds sums */
static inline vec v_from_integers(ivec a) { return _mm512_cvtepi32_ps((__m512i)a); }
#define bits_of _mm512_castps_si512

static inline vec v_choose_bits(vec mask, vec a, vec b) {
    return _mm512_castsi512_ps(_mm512_ternarylogic_epi32(bits_of(b), bits_of(mask), bits_of(a), 0xb8));
}

static inline vec v_pair(vec a, vec b) {
    __m512i high = _mm512_slli_epi32(bits_of(b), 16);
    return _mm512_castsi512_ps(_mm512_mask_blend_epi16(0xaaaaaaaa, bits_of(a), high));
}

static inline void add_pair_products(ivec sums[ESV_PAIR_TILE][PAIR_VECTORS], const float *left,
                                     const float *right) {
    UNROLL for (int r = 0; r < ESV_PAIR_TILE; r++) {
        UNROLL for (int v = 0; v < PAIR_VECTORS; v++) sums[r][v] = (ivec)_mm512_dpwssd_epi32(
            (__m512i)sums[r][v], bits_of(v_set(left[r])), bits_of(v_load(right + v * LANES)));
    }
}

enum { BYTE_ROWS = 6, BYTE_VECTORS = 1, BYTE_QUADS = 2 };

static inline void store_quads(esv_quad *to, int step, const vec *a) {
    __m256i low = _mm512_cvtepi32_epi16(bits_of(*a));
    UNROLL for (int i = 0; i < 4; i++) memcpy(to + i * step, (const esv_quad *)&low + i, sizeof *to);
}

/* Two neighbouring lanes share a column. */
ALWAYS_INLINE void add_quad_products(ivec sums[BYTE_ROWS][2], int rows, const esv_quad *left,
                                     const int8_t *right) {
    __m512i weights[2];
    UNROLL for (int i = 0; i < 2; i++) weights[i] =
        _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)right + i));
    UNROLL for (int r = 0; r < rows; r++) {
        __m512i quad = _mm512_broadcastq_epi64(_mm_loadl_epi64((const __m128i_u *)(left + r)));
        UNROLL for (int i = 0; i < 2; i++) sums[r][i] =
            (ivec)_mm512_dpwssd_epi32((__m512i)sums[r][i], quad, weights[i]);
    }
}

static inline ivec quad_sums(const ivec *sums, int vector) {
    ivec even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    __m512i a = (__m512i)sums[0], b = (__m512i)sums[1];
    return (void)vector, (ivec)_mm512_add_epi32(_mm512_permutex2var_epi32(a, (__m512i)even, b),
                                                _mm512_permutex2var_epi32(a, (__m512i)(even + 1), b));
}

#include "body.h"
#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
