/* The library alone, in memory of exactly the size that it asks for, so that sanitizers see any overrun.
 * tests/test_*.py check the numbers against a reference; these check every kernel against plain C. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "edgesv.h"

#define CHECK(condition) check(condition, #condition, __LINE__)
enum { SAMPLES = 16000 * 9, MAX_FRAMES = 2000, BACKGROUND = 11, TAKES = 3 };

static int passed, failed, block_count;
static void *blocks[256];
static uint32_t random_state;

static void check(int condition, const char *text, int line) {
    if (!condition) printf("line %d: %s\n", line, text);
    ++*(condition ? &passed : &failed);
}

/* Filled with NaN patterns, so that reading what was never written shows in the results. */
static void *memory(size_t bytes) { return memset(blocks[block_count++] = malloc(bytes), 0xff, bytes); }
static float *floats(int count) { return memory((size_t)count * sizeof(float)); }
static void *zeros(size_t bytes) { return memset(memory(bytes), 0, bytes); }

static void free_all(void) {
    while (block_count) free(blocks[--block_count]);
}

static float uniform(float low, float high) {
    random_state = random_state * 1664525u + 1013904223u;
    return low + (high - low) * (float)(random_state >> 8) / (1 << 24);
}

static float *random_floats(int count, float low, float high) {
    float *values = floats(count);
    for (int i = 0; i < count; i++) values[i] = uniform(low, high);
    return values;
}

static int close_to(const float *a, const float *b, int count, float tolerance) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(a[i] - b[i]) <= tolerance * (1 + fabsf(b[i])))) return 0;
    return 1;
}

/* Syllables of noise through a resonance that moves, with a long pause: enough like speech to pass. */
static float *babble(void) {
    float *samples = floats(SAMPLES), last = 0, before = 0, pole = 0;
    random_state = 1;
    for (int i = 0; i < SAMPLES; i++) {
        if (i % 1600 == 0) pole = 1.9f * cosf(uniform(0.1f, 2));
        int speaking = i % 4000 < 3200 && (i < 16000 || i > 64000);
        float next = pole * last - 0.9025f * before + (speaking ? uniform(-0.02f, 0.02f) : 0);
        before = last;
        last = fabsf(next) < 1e-9f ? 0 : next;
        samples[i] = last + uniform(-1e-3f, 1e-3f);
    }
    return samples;
}

static int gather(const esv_segment *segment, int dims, float *features, int frames) {
    if (segment->frames)
        memcpy(features + frames * dims, segment->features, (size_t)(segment->frames * dims) * 4);
    return frames + segment->frames;
}

/* The stream moves to other memory after every block, as a byte copy. Returns the number of frames. */
static int extract(const esv_frontend_settings *settings, esv_kernel kernel, const float *samples,
                   size_t block, float *features) {
    esv_frontend *frontend = memory(esv_frontend_size(settings));
    CHECK(!esv_frontend_init(frontend, esv_frontend_size(settings), settings, kernel));
    size_t size = esv_stream_size(frontend), used;
    esv_stream *stream = memory(size), *spare = memory(size);
    CHECK(esv_stream_init(stream, size - 1, frontend) == ESV_BAD_MEMORY);
    CHECK(!esv_stream_init(stream, size, frontend));
    esv_segment segment;
    int frames = 0, dims = 2 * settings->cepstra;
    for (size_t done = 0; done < SAMPLES; done += used) {
        if (esv_stream_feed(stream, samples + done, SAMPLES - done < block ? SAMPLES - done : block, &used,
                            &segment))
            return -1;
        frames = gather(&segment, dims, features, frames);
        esv_stream *moved = memcpy(spare, stream, size);
        spare = memset(stream, 0xff, size);
        stream = moved;
    }
    CHECK(esv_stream_progress(stream) > frames);
    CHECK(!esv_stream_finish(stream, &segment));
    frames = gather(&segment, dims, features, frames);
    CHECK(esv_stream_clarity(stream) > settings->speech_margin_db);
    CHECK(esv_stream_heard(stream, frames) == ESV_HEARD_SPEECH);
    CHECK(esv_stream_heard(stream, frames + 1) == ESV_HEARD_TOO_LITTLE);
    CHECK(esv_stream_feed(stream, samples, 1, &used, &segment) == ESV_INVALID);
    return frames;
}

static void test_front_end(esv_kernel kernel, int length, int shift, int bands, int cepstra) {
    esv_frontend_settings settings = {.sample_rate = 16000,
                                      .frame_length = length,
                                      .frame_shift = shift,
                                      .bands = bands,
                                      .low_hz = 60,
                                      .high_hz = 8000,
                                      .preemphasis = 0.5f,
                                      .energy_floor = 1e-6f,
                                      .exponent = 0.1f,
                                      .cepstra = cepstra,
                                      .normalisation = ESV_NORM_MEAN_VARIANCE,
                                      .speech_margin_db = 8,
                                      .speech_range_db = 40,
                                      .segment_frames = 301};
    int dims = 2 * cepstra;
    float *samples = babble(), *plain = floats(MAX_FRAMES * dims);
    float *whole = floats(MAX_FRAMES * dims), *cut = floats(MAX_FRAMES * dims);
    int frames = extract(&settings, ESV_PLAIN, samples, SAMPLES, plain);
    CHECK(frames > settings.segment_frames);
    CHECK(extract(&settings, kernel, samples, SAMPLES, whole) == frames);
    CHECK(extract(&settings, kernel, samples, 997, cut) == frames);
    CHECK(close_to(whole, plain, frames * dims, 1e-3f));
    CHECK(close_to(whole, cut, frames * dims, 0));
    samples[SAMPLES - 1] = NAN;
    CHECK(extract(&settings, kernel, samples, SAMPLES, whole) == -1);
    free_all();
}

/* Every step from features to scores. Returns the likelihood, a ratio and an SVM score. */
static float *run_models(esv_kernel kernel, int components, int dims, int top, int diagonal_blocks) {
    random_state = 2;
    int length = components * dims, frames = 6 * dims + 101;
    size_t size = esv_gmm_size(components, dims), stats_bytes = (size_t)(length + components) * sizeof(float);
    float *weights = random_floats(components, 0.1f, 1), *means = random_floats(length, -1, 1);
    float *variances = random_floats(length, 0.5f, 2), *features = random_floats(frames * dims, -1, 2);
    esv_gmm *gmm = memory(size);
    CHECK(esv_gmm_init(gmm, size - 1, components, dims, weights, means, variances, kernel) == ESV_BAD_MEMORY);
    CHECK(!esv_gmm_init(gmm, size, components, dims, weights, means, variances, kernel));

    double likelihood = 0, ratio = 0, decision;
    esv_alignment alignment = {features, frames, top, memory((size_t)(frames * top) * 2),
                               floats(frames * top)};
    void *work = memory(esv_align_work_size(gmm));
    CHECK(!esv_align(gmm, &alignment, work, &likelihood));
    float *stats = zeros(stats_bytes), *moved = memory(stats_bytes), *voice = memory(stats_bytes);
    esv_stats_add(gmm, &alignment, stats, zeros((size_t)length * sizeof(float)));

    double *sums = zeros(esv_fmaplr_stats_count(dims, diagonal_blocks) * sizeof(double));
    void *fmaplr_work = memory(esv_fmaplr_work_size(dims, diagonal_blocks));
    float *transform = zeros((size_t)((dims + 1) * dims) * sizeof(float)),
          *transformed = floats(frames * dims);
    transform[0] = 7;
    CHECK(esv_fmaplr_estimate(dims, diagonal_blocks, sums, 100, 5, fmaplr_work, transform) ==
          ESV_TOO_LITTLE_DATA);
    sums[0] = 1e6;
    CHECK(esv_fmaplr_estimate(dims, diagonal_blocks, sums, 0, 5, fmaplr_work, transform) == ESV_SINGULAR);
    CHECK(transform[0] == 7 && transform[dims] == 0);
    sums[0] = 0;
    CHECK(!esv_fmaplr_add(gmm, &alignment, diagonal_blocks, fmaplr_work, sums));
    CHECK(!esv_fmaplr_estimate(dims, diagonal_blocks, sums, 100, 5, fmaplr_work, transform));
    esv_transform_features(gmm, transform, features, frames, transformed);
    esv_transform_stats(gmm, transform, stats, moved);

    esv_gmm *adapted = memcpy(memory(size), gmm, size);
    CHECK(!esv_gmm_adapt(adapted, moved, 0.003f));
    CHECK(!esv_voice(adapted, moved, 0.5f, voice));
    alignment.features = transformed;
    CHECK(!esv_align(adapted, &alignment, work, &likelihood));
    esv_score(adapted, &alignment, (const float *[]){voice}, 1, &ratio);
    CHECK(ratio > 0 && esv_fit(adapted, voice, moved) > 0);

    float *own = random_floats(TAKES * length, -1, 1), *plane = floats(length + 1);
    esv_svm *svm = memory(esv_svm_size(BACKGROUND));
    CHECK(!esv_supervector(gmm, stats, 16, ESV_TRIM, 1, own));
    CHECK(!esv_svm_init(svm, esv_svm_size(BACKGROUND), random_floats(BACKGROUND * length, -1, 1), BACKGROUND,
                        length, kernel));
    CHECK(!esv_svm_train(svm, own, TAKES, 100, memory(esv_svm_work_size(svm, TAKES)), plane));
    esv_svm_score(gmm, own, (const float *[]){plane}, 1, &decision);

    transformed[frames * dims - 1] = NAN;
    CHECK(esv_align(gmm, &alignment, work, &likelihood) == ESV_NOT_FINITE);
    float results[] = {(float)(likelihood / frames), (float)(ratio / frames), (float)decision};
    return memcpy(floats(3), results, sizeof results);
}

static void test_models(esv_kernel kernel, int components, int dims, int top, int diagonal_blocks) {
    const float *plain = run_models(ESV_PLAIN, components, dims, top, diagonal_blocks);
    CHECK(close_to(run_models(kernel, components, dims, top, diagonal_blocks), plain, 3, 1e-3f));
    free_all();
}

/* An argument names the kernel that must be the best one here. */
int main(int argc, char **argv) {
    CHECK(argc < 2 || !strcmp(argv[1], esv_kernel_name(esv_best_kernel())));
    CHECK(!esv_gmm_size(0, 4) && !esv_gmm_size(1 << 20, 4) && !esv_gmm_size(4, 1 << 20));
    CHECK(!esv_fmaplr_work_size(9, 2) && !esv_svm_size(1 << 20) &&
          !esv_frontend_size(&(esv_frontend_settings){0}));
    for (int kernel = 0; kernel < ESV_KERNEL_COUNT; kernel++) {
        if (!esv_kernel_name((esv_kernel)kernel)) continue;
        printf("kernel %s\n", esv_kernel_name((esv_kernel)kernel));
        test_front_end((esv_kernel)kernel, 400, 160, 48, 24);
        test_front_end((esv_kernel)kernel, 255, 151, 23, 13);
        test_front_end((esv_kernel)kernel, 512, 160, 79, 47);
        test_models((esv_kernel)kernel, 1, 1, 1, 1);
        test_models((esv_kernel)kernel, 17, 15, 16, 3);
        test_models((esv_kernel)kernel, 131, 33, 5, 1);
        test_models((esv_kernel)kernel, 64, 96, 5, 2);
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
