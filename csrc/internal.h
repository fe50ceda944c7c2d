/* What the library's files share: the objects' layouts and the table of kernels. */
#ifndef ESV_INTERNAL_H
#define ESV_INTERNAL_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "config.h"
#include "edgesv.h"

#if defined(__x86_64__)
#define ESV_HAS_X86 1
#elif defined(__ARM_NEON) ||                                                                                 \
    (defined(__linux__) && defined(__ARM_FP) && __ARM_ARCH >= 7 && !defined(__clang__))
#define ESV_HAS_NEON 1
#endif

#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")
#define ALWAYS_INLINE static inline __attribute__((always_inline))

#define ESV_PI 3.14159265358979323846
/* Magnitudes past these are refused, so that no square or sum overflows a float. */
#define ESV_SAMPLE_LIMIT 4.3e9f
#define ESV_FEATURE_LIMIT 1e6f
#define ESV_SUM_LIMIT 1e15f

enum {
    ESV_BATCH = 16,       /* frames that go through the FFT together, whatever the vector width */
    ESV_FLOOR_BLOCK = 10, /* frames that share an estimate of the noise floor */
    ESV_MAX_TOP = 16,
    ESV_PANEL = 16,             /* columns that a packed matrix keeps together, on every CPU */
    ESV_PAIR_TILE = 8,          /* rows of a tile in 16 bits: the Gaussians that are packed together */
    ESV_PAIR_ROWS = 32,         /* frames that are aligned at once: whole tiles, on every CPU */
    ESV_WEIGHED_AT_ONCE = 1024, /* Gaussians whose log-likelihoods are held */
    ESV_GRAM_SLICE = 256        /* values of each supervector that are held in 16 bits at once */
};

static inline int esv_min(int a, int b) { return a < b ? a : b; }
static inline int esv_max(int a, int b) { return a > b ? a : b; }
static inline int esv_blocks(int count, int block) { return (count + block - 1) / block; }
/* Rounds a count of floats up to whole cache lines. */
static inline int esv_pad(int floats) { return esv_blocks(floats, 16) * 16; }
static inline int esv_pair_rows(int rows) { return esv_blocks(rows, ESV_PAIR_ROWS) * ESV_PAIR_ROWS; }

static inline uint32_t esv_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float esv_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline bool esv_within(double value, double low, double high) { return value >= low && value <= high; }
static inline float esv_clamp(float value, float low, float high) {
    return value < low ? low : value > high ? high : value;
}

static inline esv_status esv_check_memory(const void *memory, size_t bytes, size_t needed) {
    if (!needed) return ESV_INVALID;
    return memory && bytes >= needed && (uintptr_t)memory % sizeof(double) == 0 ? ESV_OK : ESV_BAD_MEMORY;
}

/* out = start + left * right. Element (k, column) of `right` lies at
 * column / ESV_PANEL * panel_step + k * right_step + column % ESV_PANEL; a panel_step of 0 means plain rows.
 */
typedef struct {
    int rows, depth, columns;
    const float *left, *right;
    const float *start; /* NULL for zeros; a start_step of 0 repeats one row */
    float *out;
    int left_step, right_step, panel_step, start_step, out_step;
    bool rectify; /* negative results become 0 */
} esv_product;

/* The band energies of a segment, one frame a row, and which frames are speech. */
typedef struct {
    float *rows;
    int frames, bands, step;
    uint8_t *speech;
    uint8_t *others; /* frames that stand out, and are no voice */
} esv_spectrogram;

/* What speech detection measured. */
typedef struct {
    float clarity;      /* decibels over the floor, on average over the speech's frames and bands */
    float power, noise; /* of a frame of speech, and of one around it */
    int others;         /* frames that stand out, and are no voice */
} esv_levels;

/* The range of some samples, and how many of them lie near its ends. */
typedef struct {
    float range, near;
} esv_peaks;

enum {
    ESV_NARROW_BANDS = 46, /* of a network's: those that a telephone carries */
    ESV_CLEANER_STEP = 4,  /* frames */
    ESV_CLEANER_OUTPUTS = (ESV_CLEANER_STEP + 1) * ESV_NETWORK_BANDS + 16
};

/* Rows that a layer sees on each side, and zeros on each side of a row's bands. */
static inline int esv_layer_reach(const esv_layer *l) { return l->taps / 2 * l->dilation; }
static inline int esv_layer_margin(const esv_layer *l) { return l->span / 2 * l->channels; }
/* Floats in a row of its input with those zeros, in a row of its output, and in its queue. */
static inline int esv_layer_row(const esv_layer *l) { return (l->bands + l->span - 1) * l->channels; }
static inline int esv_layer_width(const esv_layer *l) { return l->bands / l->band_stride * l->outputs; }
static inline int esv_layer_queue(const esv_layer *l, int block) {
    return esv_pad(((l->bands > 1 ? 0 : block - 1) * l->stride + 2 * esv_layer_reach(l) + 1) *
                   esv_layer_row(l));
}

/* Floats that hold the inputs of a matrix in bytes, as 16 bits each. */
static inline int esv_layer_quads(const esv_layer *l, int block) {
    return l->bits == 8 ? esv_pad(block * l->taps * l->channels / 2) : 0;
}

/* Four of those, in the order that suits the kernel. */
typedef union __attribute__((may_alias)) {
    int16_t values[4];
    int32_t words[2];
} esv_quad;

typedef enum { ESV_SLOW, ESV_FAST, ESV_MIRRORED, ESV_FAULTS } esv_fault;
enum {
    ESV_EAR_BANDS = 64,
    ESV_EAR_FIRST = 64,
    ESV_EAR_HIDDEN = 48,
    ESV_EAR_MARGIN = 8,  /* rows on each side of the pairs */
    ESV_EAR_WORK = 3760, /* floats, besides those rows */
    ESV_EAR_WEIGHTS = 43541,
    ESV_SAMENESS_WEIGHTS = 22721
};
extern const float esv_ear_weights[ESV_EAR_WEIGHTS], esv_sameness_weights[ESV_SAMENESS_WEIGHTS];

typedef struct {
    const char *name;
    int lanes; /* floats in a vector */
    int block; /* rows that a network makes at once */
    bool (*bounded)(const float *values, size_t count, float limit);
    esv_peaks (*find_peaks)(const float *samples, int count);
    float (*dot)(const float *a, const float *b, int count);
    void (*add_scaled)(float *sums, float scale, const float *values, int count);
    void (*pack_bytes)(const float *values, int rows, int columns, const float *centre, const float *scales,
                       int8_t *bytes);
    void (*unpack_bytes)(const int8_t *bytes, int rows, int columns, const float *centre, const float *scales,
                         float *values);
    float (*extend_runs)(float *sums, const float *values, int count, float cost);
    int (*arg_max)(const float *values, float sign, const float *offsets, int count);
    void (*inner_products)(const float *a, int a_rows, const float *b, int b_rows, int length, float *out,
                           int out_step);
    void (*multiply)(const esv_product *product);
    float (*make_pairs)(float *values, int words);
    void (*gram_matrix)(const float *rows, int count, int length, float *work, float *gram);
    void (*band_energies)(const esv_frontend *frontend, const float *samples, int bands, float *work,
                          float *rows);
    float (*find_voice)(const esv_frontend *frontend, const esv_spectrogram *spectrogram, float *work,
                        float *faults);
    esv_levels (*find_speech)(const esv_frontend *frontend, const esv_spectrogram *spectrogram, float *work);
    void (*mean_speech)(const esv_spectrogram *spectrogram, float *means);
    void (*take_logarithms)(const esv_frontend *frontend, const esv_spectrogram *spectrogram,
                            const float *means);
    float (*measure_sameness)(const esv_spectrogram *logarithms, const float *means, int frames, float *work);
    float (*clean)(const esv_network *cleaner, const esv_spectrogram *spectrogram, const float *means,
                   bool narrow, float *work);
    void (*embed)(const esv_network *network, const esv_spectrogram *logarithms, int frames, float *work,
                  float *embedding);
    void (*make_features)(const esv_frontend *frontend, const esv_spectrogram *spectrogram,
                          const float *means, float *work);
    double (*align)(const esv_gmm *gmm, const esv_alignment *alignment, float *work);
    void (*add_stats)(const esv_gmm *gmm, const esv_alignment *alignment, float *stats, float *squares);
    double (*score)(const esv_gmm *gmm, const esv_alignment *alignment, const float *voice);
} esv_kernels;

extern const esv_kernels esv_kernels_plain, esv_kernels_neon, esv_kernels_avx2, esv_kernels_avx512;
/* NULL if this build or this CPU lacks them. */
const esv_kernels *esv_find_kernels(esv_kernel kernel);

esv_status esv_check_networks(const esv_kernels *kernels, const esv_networks *networks);
int esv_network_work(const esv_network *network, int block);  /* floats */
int esv_network_quads(const esv_network *network, int block); /* of those */
esv_status esv_read_format1(const void *file, esv_model *model);

struct esv_frontend {
    const esv_kernels *kernels;
    esv_networks networks;
    esv_frontend_settings settings;
    int fft_size;
    int row_step; /* a row holds a frame's band energies, and later its features */
    float window[ESV_MAX_FFT];
    float circle[ESV_MAX_FFT][2];                  /* the cosine and sine of 2 pi k / fft_size */
    float slopes[ESV_MAX_FFT / 2][2];              /* a bin's weights in the two bands that it lies in */
    uint16_t slot[ESV_MAX_FFT / 2];                /* where the FFT leaves each bin */
    uint16_t slope_end[ESV_MAX_BANDS + ESV_BATCH]; /* the first bin past each band's peak; then zeros */
    float dct[ESV_MAX_BANDS * (ESV_MAX_DIMS / 2)]; /* bands x cepstra */
    float unemphasis[ESV_MAX_BANDS];               /* turns a band's energy back into the sound's own */
    float ear_places[ESV_EAR_BANDS];               /* where each of the ear's bands lies among these */
    bool has_ear_bands;
};

/* The arrays follow the struct. Offsets, in floats from its start, keep it valid after a byte copy. */
struct esv_gmm {
    const esv_kernels *kernels;
    int components, dims;
    int weights, means, precisions; /* plain parameters */
    int centre, spread;             /* the features' overall mean and variance */
    int whitening, panels;          /* 1 / sqrt(spread); then an esv_gaussian_panel for every few Gaussians */
    float log_peak;                 /* of the one Gaussian with that centre and spread */
};

/* With x centred and whitened, a Gaussian's log-likelihood over that of the one overall Gaussian is
 * constant + unit * (its words . [x, x * x]). */
typedef struct {
    float constants[ESV_PAIR_TILE], units[ESV_PAIR_TILE];
    float number, spare[ESV_PAIR_TILE - 1]; /* of the first in the mixture, as bits */
    float words[][ESV_PAIR_TILE];           /* dims */
} esv_gaussian_panel;

/* The offset of the panel that holds a Gaussian. */
static inline int esv_panel_at(const esv_gmm *gmm, int gaussian) {
    int floats = (int)(sizeof(esv_gaussian_panel) / sizeof(float)) + gmm->dims * ESV_PAIR_TILE;
    return gmm->panels + gaussian / ESV_PAIR_TILE * floats;
}

/* Where alignment finds each frame's best Gaussians. */
typedef float esv_frame_values[ESV_PAIR_ROWS];
typedef struct {
    esv_frame_values best[ESV_MAX_TOP], leaders[ESV_MAX_TOP]; /* of the Gaussians, and of their panels */
    esv_frame_values keys[ESV_PAIR_TILE], values[];
} esv_selection;

static inline int esv_selection_floats(const esv_gmm *gmm) {
    int rows = esv_pad(esv_min(gmm->components, ESV_WEIGHED_AT_ONCE));
    return (int)(sizeof(esv_selection) / sizeof(float)) + rows * ESV_PAIR_ROWS;
}

/* Whether statistics for this mixture are finite, with no negative count. */
esv_status esv_check_stats(const esv_gmm *gmm, const float *stats);

/* Scales to length 1, unless all are zero. Returns the length. */
static inline float esv_normalise(const esv_kernels *kernels, float *values, int count) {
    float length = sqrtf(kernels->dot(values, values, count)), scale = length > 1e-15f ? 1 / length : 0;
    for (int i = 0; i < count; i++) values[i] *= scale;
    return length;
}

static inline const float *esv_gmm_array(const esv_gmm *gmm, int offset) {
    return (const float *)gmm + offset;
}

#endif
