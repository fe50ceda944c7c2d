/* edgesv: speaker verification in fixed memory.
 *
 * The library never allocates. For each object, ask for its size, supply that many bytes and
 * initialise them; a size of 0 means that the arguments are invalid or past a maximum in config.h.
 * Memory must be aligned for a double, and is fastest when aligned to 64 bytes. Objects survive a
 * byte copy. Whatever a function takes as const may be shared between threads.
 *
 *     samples -> esv_stream -> features -> esv_align -+-> esv_stats_add -> esv_voice    (enrol)
 *                                                     +-> esv_score                     (verify)
 *
 * Matrices are dense and row-major. The Python binding is generated from this file.
 */
#ifndef EDGESV_H
#define EDGESV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ESV_OK,
    ESV_INVALID,         /* an argument is out of range or past a compile-time maximum */
    ESV_BAD_MEMORY,      /* the memory is too small or misaligned */
    ESV_NOT_FINITE,      /* an input holds NaN, an infinity or an absurd magnitude */
    ESV_UNSUPPORTED,     /* this build or this CPU lacks the kernel */
    ESV_TOO_LITTLE_DATA, /* the statistics cannot support an estimate */
    ESV_SINGULAR         /* the equations have no stable solution */
} esv_status;

const char *esv_status_text(esv_status status);

/* ---- Kernels: the same code, compiled for each instruction set ---- */

typedef enum { ESV_PLAIN, ESV_NEON, ESV_AVX2, ESV_AVX512, ESV_KERNEL_COUNT } esv_kernel;

esv_kernel esv_best_kernel(void);
/* NULL if this build or this CPU lacks the kernel. */
const char *esv_kernel_name(esv_kernel kernel);

/* ---- Front end: samples to features ---- */

typedef enum { ESV_NORM_NONE, ESV_NORM_LEVEL, ESV_NORM_MEAN_VARIANCE } esv_normalisation;

typedef struct {
    int32_t sample_rate;
    int32_t frame_length; /* samples under the Hamming window */
    int32_t frame_shift;  /* samples; speech detection expects about 10 ms */
    int32_t bands;        /* triangular mel bands from low_hz to high_hz */
    float low_hz, high_hz;
    float preemphasis;
    float energy_floor;     /* least energy of a band, as a share of its mean */
    float exponent;         /* power law on each band over its mean; 0 takes the logarithm */
    int32_t cepstra;        /* from c0; a frame of features holds these, then their deltas */
    int32_t normalisation;  /* an esv_normalisation; LEVEL takes out the mean of c0 alone */
    float speech_margin_db; /* how far speech stands over the noise floor; 0 keeps every frame */
    float speech_range_db;  /* how far under a band's peak that floor may lie */
    int32_t segment_frames; /* frames that a stream holds */
} esv_frontend_settings;

typedef struct esv_frontend esv_frontend;

size_t esv_frontend_size(const esv_frontend_settings *settings);
esv_status esv_frontend_init(esv_frontend *frontend, size_t bytes, const esv_frontend_settings *settings,
                             esv_kernel kernel);

/* One recording on its way through a front end, which must outlive it. */
typedef struct esv_stream esv_stream;

/* Normalised features of the speech in a few seconds of audio. Valid until the stream's next call. */
typedef struct {
    const float *features;
    int32_t frames;
} esv_segment;

typedef enum {
    ESV_HEARD_SPEECH,
    ESV_HEARD_NOTHING,     /* silence, a steady sound or a click */
    ESV_HEARD_TOO_LITTLE,  /* less speech than was asked for */
    ESV_HEARD_OTHER_SOUND, /* bursts of noise, beeps, knocks */
    ESV_HEARD_NARROW_BAND, /* the upper bands are empty, as in upsampled telephone audio */
    ESV_HEARD_BAD_SAMPLES
} esv_heard;

size_t esv_stream_size(const esv_frontend *frontend);
esv_status esv_stream_init(esv_stream *stream, size_t bytes, const esv_frontend *frontend);
/* Takes samples, at any scale, until they run out or a segment closes; `used` says how many. Call
 * again with the rest. The features do not depend on how the audio is cut into calls. */
esv_status esv_stream_feed(esv_stream *stream, const float *samples, size_t count, size_t *used,
                           esv_segment *segment);
/* Closes the last segment and wipes the samples. Initialise the stream again for the next recording. */
esv_status esv_stream_finish(esv_stream *stream, esv_segment *segment);
/* Frames of speech so far, with an estimate for the open segment: for progress displays. */
int32_t esv_stream_progress(esv_stream *stream);
/* How far the closed segments' speech stands over the noise, in decibels: for choosing a channel. */
float esv_stream_clarity(const esv_stream *stream);
/* Whether the closed segments hold `min_frames` of speech, and if not, why. Act on no score unless
 * this is ESV_HEARD_SPEECH. */
esv_heard esv_stream_heard(const esv_stream *stream, int32_t min_frames);

/* ---- Gaussian mixture with diagonal covariances ---- */

typedef struct esv_gmm esv_gmm;

size_t esv_gmm_size(int32_t components, int32_t dims);
esv_status esv_gmm_init(esv_gmm *gmm, size_t bytes, int32_t components, int32_t dims, const float *weights,
                        const float *means, const float *variances, esv_kernel kernel);

/* Frames with their most likely Gaussians, in no set order. The caller owns the arrays. */
typedef struct {
    const float *features; /* frames x dims */
    int32_t frames;
    int32_t top;         /* 1 to 16, and at most the number of components */
    uint16_t *gaussians; /* frames x top */
    float *posteriors;   /* frames x top; each row sums to 1 */
} esv_alignment;

size_t esv_align_work_size(const esv_gmm *gmm);
/* Fills `gaussians` and `posteriors`, and adds the frames' log-likelihood over those Gaussians. */
esv_status esv_align(const esv_gmm *gmm, const esv_alignment *alignment, void *work, double *log_likelihood);

/* Statistics are components x dims sums of features, then one count for each component. They start
 * at zero and add up. `squares` (components x dims) is for training and may be NULL. */
void esv_stats_add(const esv_gmm *gmm, const esv_alignment *alignment, float *stats, float *squares);

/* ---- MAP adaptation of the means, and likelihood ratios ----
 * `prior` is the variance of a mean's prior, as a share of the features' variance under the mixture
 * that esv_gmm_init was given. On features of unit variance it is simply that variance. */

/* Moves the mixture's own means. Adapt a byte copy to keep the original. */
esv_status esv_gmm_adapt(esv_gmm *gmm, const float *stats, float prior);
/* A person's adapted model, relative to `gmm` and in as many floats as the statistics. */
esv_status esv_voice(const esv_gmm *gmm, const float *stats, float prior, float *voice);
/* A lower bound on the score of the frames that gave `stats`, from the statistics alone. */
float esv_fit(const esv_gmm *gmm, const float *voice, const float *stats);
/* Adds each person's log-likelihood ratio over the frames. A score is that sum over the frame count. */
void esv_score(const esv_gmm *gmm, const esv_alignment *alignment, const float *const *voices, int32_t people,
               double *sums);

/* ---- fMAPLR: an affine map that fits features to a mixture ----
 * A transform is (dims + 1) x dims floats, T, and maps x to [1, x] T. With several `blocks`, which must
 * divide dims, it is block-diagonal. Its statistics are doubles that start at zero and add up. */

size_t esv_fmaplr_stats_count(int32_t dims, int32_t blocks);
size_t esv_fmaplr_work_size(int32_t dims, int32_t blocks);
/* Align the transformed features, then point the alignment at the untransformed ones for this call. */
esv_status esv_fmaplr_add(const esv_gmm *gmm, const esv_alignment *alignment, int32_t blocks, void *work,
                          double *stats);
/* Sweeps over the rows from the identity, towards which `prior` pulls. On failure `transform` is
 * left as it was. */
esv_status esv_fmaplr_estimate(int32_t dims, int32_t blocks, const double *stats, double prior,
                               int32_t sweeps, void *work, float *transform);
/* `out` must not overlap the input. */
void esv_transform_features(const esv_gmm *gmm, const float *transform, const float *features, int32_t frames,
                            float *out);
/* The statistics that transformed features would have given with the same posteriors. */
void esv_transform_stats(const esv_gmm *gmm, const float *transform, const float *stats, float *out);

/* ---- Supervectors and a linear SVM ---- */

/* With alpha = 2 tau / (count + relevance): TRIM keeps a mean's shift if shift^2 / variance < alpha,
 * L0 keeps the others, and DENSE keeps all. */
typedef enum { ESV_DENSE, ESV_TRIM, ESV_L0 } esv_sparsity;

/* Writes components x dims floats. */
esv_status esv_supervector(const esv_gmm *gmm, const float *stats, float relevance, esv_sparsity sparsity,
                           float tau, float *supervector);

/* The inner products of the background supervectors (count x length), which must outlive it. */
typedef struct esv_svm esv_svm;

size_t esv_svm_size(int32_t count);
esv_status esv_svm_init(esv_svm *svm, size_t bytes, const float *background, int32_t count, int32_t length,
                        esv_kernel kernel);
size_t esv_svm_work_size(const esv_svm *svm, int32_t takes);
/* Separates a person's supervectors (takes x length) from the background. `cost` applies to a kernel
 * scaled to a mean of 1 on the background's diagonal. A plane is `length` weights, then a bias. */
esv_status esv_svm_train(const esv_svm *svm, const float *supervectors, int32_t takes, float cost, void *work,
                         float *plane);
/* Writes each person's score: one dot product with their plane. */
void esv_svm_score(const esv_gmm *gmm, const float *supervector, const float *const *planes, int32_t people,
                   double *scores);

#ifdef __cplusplus
}
#endif
#endif
