/* The one kernel body. A file for each instruction set defines these, then includes it:
 *
 *   KERNELS, KERNEL_NAME       the table's symbol and its name
 *   vec, LANES                 a vector of LANES floats; LANES divides 16
 *   TILE_ROWS, TILE_VECTORS    the matrix product's register tile
 *   v_set v_load v_store       memory need not be aligned
 *   v_load_some v_store_some   the first `count` lanes, or all of them if there are fewer; the rest load as 0
 *   v_add v_sub v_mul v_div v_min v_max
 *   v_fma(a, b, c)             a * b + c
 *   v_sum v_largest            across the lanes
 *   v_at_least(a, b)           a bit for each lane where a >= b
 *   v_if_at_least(a, b, c, d)  a >= b ? c : d
 *   v_zip(a, b, low, high)     a0 b0 a1 b1 ...
 *   v_pow2(n), v_exponent(x)   2^n for whole n; floor(log2 x) for normal x > 0
 *   v_choose_bits(mask, a, b)  the bits of a where the mask has ones, and those of b elsewhere
 *
 * and for pairs.h:
 *
 *   ivec, v_from_integers        a vector of 32-bit integers, and its value as floats
 *   PAIR_VECTORS               the width of the tile
 *   v_pair(a, b)               the low 16 bits of a, then those of b
 *   add_pair_products          for each row of the tile and each lane, adds the two products of their words
 *
 * and for bytes.h:
 *
 *   BYTE_ROWS, BYTE_VECTORS    its tile, in which each row has two ivecs of sums
 *   BYTE_QUADS                 how far to unroll: 1, 2 or 4
 *   store_quads(to, step, a)   the low 16 bits of each of max(LANES, 4) values, to quads that lie `step`
 * apart add_quad_products          for each row of the tile, adds the products of its quad with each column's
 * bytes quad_sums(sums, vector)    a row's sums for that vector of columns
 *
 * One that can multiply by a lane also defines FACTORS and the three names that default below.
 */
#define EACH_VECTOR(i, count) for (int i = 0; i < (count); i += LANES)

#ifndef TILE_INLINING
#define TILE_INLINING ALWAYS_INLINE
#endif

#ifndef FACTORS
#define FACTORS 1 /* neighbouring values of a matrix's row that one load brings in */
typedef vec factors;
static inline factors f_load(const float *from, int count) { return (void)count, v_set(*from); }
static inline vec v_fma_factor(vec a, factors b, int lane, vec c) { return (void)lane, v_fma(a, b, c); }
#endif

enum {
    ENGINE_BLOCK = 8 / TILE_ROWS * TILE_ROWS
}; /* a network's rows; more would cost firmware too much memory */

static inline const float *layer_floats(const esv_network *network, uint32_t offset) {
    return (const float *)((const char *)network->weights + offset);
}

#include "arithmetic.h"
#include "matrix.h"
#include "pairs.h"
#include "spectrum.h"
#include "speech.h"
#include "cepstra.h"
#include "bytes.h"
#include "layers.h"
#include "engine.h"
#include "cleaner.h"
#include "speaker.h"
#include "ear.h"
#include "sameness.h"
#include "gaussians.h"

const esv_kernels KERNELS = {
    .name = KERNEL_NAME,
    .lanes = LANES,
    .block = ENGINE_BLOCK,
    .bounded = bounded,
    .find_peaks = find_peaks,
    .dot = dot,
    .add_scaled = add_scaled,
    .pack_bytes = pack_bytes,
    .unpack_bytes = unpack_bytes,
    .extend_runs = extend_runs,
    .arg_max = arg_max,
    .inner_products = inner_products,
    .multiply = multiply,
    .make_pairs = make_pairs,
    .gram_matrix = gram_matrix,
    .band_energies = band_energies,
    .find_voice = find_voice,
    .find_speech = find_speech,
    .mean_speech = mean_speech,
    .take_logarithms = take_logarithms,
    .measure_sameness = measure_sameness,
    .clean = clean,
    .embed = embed,
    .make_features = make_features,
    .align = align,
    .add_stats = add_stats,
    .score = score,
};
