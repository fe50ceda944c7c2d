/* Plain C: vectors of one lane. */
#include "../internal.h"

#define KERNELS esv_kernels_plain
#define KERNEL_NAME "plain"
enum { LANES = 1, TILE_ROWS = 6, TILE_VECTORS = 4 };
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

static inline vec v_pow2(vec n) {
    uint32_t bits = (uint32_t)((int32_t)n + 127) << 23;
    memcpy(&n, &bits, sizeof n);
    return n;
}

static inline vec v_exponent(vec x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (float)((int32_t)(bits >> 23) - 127);
}

#include "body.h"
