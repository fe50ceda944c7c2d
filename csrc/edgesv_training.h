/* For training and for the papers' systems: statistics, adaptation, fMAPLR and the SVM. Matrices are dense
 * and row-major. */
#ifndef EDGESV_TRAINING_H
#define EDGESV_TRAINING_H

#include "edgesv_parts.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Other makers' filter banks, for their speaker models: Kaldi's with either window, and NeMo's, which has a
 * Hann window and Slaney's mel scale. */
typedef enum { ESV_BANKS_HAMMING, ESV_BANKS_POVEY, ESV_BANKS_NEMO } esv_banks;

/* Afterwards the front end is for esv_band_energies alone. */
void esv_frontend_restyle(esv_frontend *frontend, esv_banks banks);

/* The band energies of whole batches of 16 frames, for as long as `count` samples hold one and 16 more
 * samples. Returns the frames. `work` is a stream's memory. Rows lie max(bands, 2 * cepstra) floats apart. */
size_t esv_band_energies(const esv_frontend *frontend, const float *samples, size_t count, void *work,
                         float *rows);

/* Frames with their most likely Gaussians, the likeliest first. The caller owns the arrays. */
typedef struct {
    const float *features; /* frames x dims */
    int32_t frames;
    int32_t top;         /* 1 to 16, and at most the number of components */
    uint16_t *gaussians; /* frames x top */
    float *posteriors;   /* frames x top; each row sums to 1 */
} esv_alignment;

size_t esv_align_work_size(const esv_gmm *gmm);
/* Fills `gaussians` and `posteriors`, and adds the frames' log-likelihood over those Gaussians. It works
 * in 16 bits: a posterior is good to about 0.001, and Gaussians that lie that close may change places. */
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
