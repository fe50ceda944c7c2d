/* The front end, the endpointer, mixtures, fMAPLR and the SVM. */
#include "harness.h"

enum { SAMPLES = RATE * 9, MAX_FRAMES = 1000, BACKGROUND = 11, TAKES = 3 };

static int gather(const esv_segment *segment, int dims, float *features, int frames) {
    if (segment->frames)
        memcpy(features + frames * dims, segment->features, (size_t)(segment->frames * dims) * 4);
    return frames + segment->frames;
}

/* The stream moves to other memory after every block, as a byte copy. Returns the number of frames. */
static int extract(const esv_frontend_settings *settings, esv_kernel kernel, const float *samples,
                   size_t block, float *features) {
    esv_frontend *frontend = new_frontend(settings, NULL, kernel);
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
    CHECK(esv_stream_heard(stream, frames + 1) != ESV_HEARD_SPEECH);
    CHECK(esv_stream_feed(stream, samples, 1, &used, &segment) == ESV_INVALID);
    return frames;
}

static void test_front_end(esv_kernel kernel, int length, int shift, int bands, int cepstra) {
    esv_frontend_settings settings = settings_for(length, shift, bands, cepstra);
    int dims = 2 * cepstra;
    float *samples = babble(SAMPLES, 1, 2, RATE, 4 * RATE), *plain = floats(MAX_FRAMES * dims);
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
    seed(2);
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

    esv_gmm *adapted = copy_of(gmm, size);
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
    return copy_of(results, sizeof results);
}

static void test_models(esv_kernel kernel, int components, int dims, int top, int diagonal_blocks) {
    const float *plain = run_models(ESV_PLAIN, components, dims, top, diagonal_blocks);
    CHECK(close_to(run_models(kernel, components, dims, top, diagonal_blocks), plain, 3, 1e-3f));
    free_all();
}

/* Each row count and width meets another mix of the matrix product's tiles. */
static void test_products(esv_kernel kernel) {
    for (int dims = 1; dims <= ESV_MAX_DIMS; dims += dims < 18 ? 1 : 7) {
        float *ones = random_floats(dims, 1, 1), *transform = random_floats((dims + 1) * dims, -1, 1);
        esv_gmm *gmm = memory(esv_gmm_size(1, dims));
        CHECK(!esv_gmm_init(gmm, esv_gmm_size(1, dims), 1, dims, ones, ones, ones, kernel));
        for (int rows = 1; rows < 18; rows += rows < 9 ? 1 : 4) {
            float *in = random_floats(rows * dims, -1, 1), *out = floats(rows * dims);
            float *expected = floats(rows * dims);
            for (int i = 0; i < rows * dims; i++) {
                expected[i] = transform[i % dims];
                for (int k = 0; k < dims; k++)
                    expected[i] += in[i - i % dims + k] * transform[(k + 1) * dims + i % dims];
            }
            esv_transform_features(gmm, transform, in, rows, out);
            CHECK(close_to(out, expected, rows * dims, 1e-5f));
        }
        free_all();
    }
}

/* Returns the number of utterances, and adds up their samples. */
static int count_utterances(const esv_frontend *frontend, const float *samples, size_t block, int *kept) {
    size_t size = esv_endpointer_size(frontend), used;
    esv_endpointer *endpointer = memory(size);
    CHECK(esv_endpointer_init(endpointer, size - 1, frontend, 0.5f, 10) == ESV_BAD_MEMORY);
    CHECK(esv_endpointer_init(endpointer, size, frontend, NAN, 10) == ESV_INVALID);
    CHECK(!esv_endpointer_init(endpointer, size, frontend, 0.5f, 3));
    enum { VOWELS_END = 8 * RATE }; /* then the resonance stays too high for a voice */
    int utterances = 0;
    for (size_t done = 0; done < VOWELS_END; done += used) {
        esv_piece piece;
        size_t count = VOWELS_END - done < block ? VOWELS_END - done : block;
        if (esv_endpointer_feed(endpointer, samples + done, count, &used, &piece)) return -1;
        for (int i = 0; i < piece.count; i++) *kept += fabsf(piece.samples[i]) < 1;
        utterances += piece.last;
    }
    return utterances;
}

static void test_endpointer(esv_kernel kernel) {
    esv_frontend_settings settings = settings_for(400, 160, 64, 28);
    esv_frontend *frontend = new_frontend(&settings, NULL, kernel);
    float *samples = babble(SAMPLES, 1, 2, RATE, 4 * RATE);
    int whole = 0, cut = 0;
    CHECK(count_utterances(frontend, samples, SAMPLES, &whole) == 2); /* by a pause, then by its length */
    CHECK(count_utterances(frontend, samples, 97, &cut) == 2);
    CHECK(whole == cut && whole > 5 * RATE && whole < 8 * RATE);
    samples[1000] = INFINITY;
    CHECK(count_utterances(frontend, samples, SAMPLES, &whole) == -1);
    free_all();
}

/* At each of this build's maxima everything works, and one past it nothing does. */
static void test_maxima(esv_kernel kernel) {
    esv_frontend_settings most = settings_for(ESV_MAX_FFT, 160, ESV_MAX_BANDS, ESV_MAX_DIMS / 2);
    most.segment_frames = ESV_MAX_SEGMENT_FRAMES;
    esv_frontend *frontend = new_frontend(&most, NULL, kernel);
    esv_frontend_settings past[] = {most, most, most, most};
    past[0].frame_length++, past[1].bands++, past[2].cepstra++, past[3].segment_frames++;
    for (int i = 0; i < 4; i++)
        CHECK(esv_frontend_init(frontend, esv_frontend_size(&most), &past[i], NULL, kernel) == ESV_INVALID);
    float *ones = random_floats(ESV_MAX_COMPONENTS + ESV_MAX_DIMS + ESV_MAX_SUPERVECTORS, 1, 1);
    size_t size = 1 << 20;
    void *room = memory(size);
    CHECK(esv_gmm_init(room, size, ESV_MAX_COMPONENTS + 1, 1, ones, ones, ones, kernel) == ESV_INVALID);
    CHECK(esv_gmm_init(room, size, 1, ESV_MAX_DIMS + 1, ones, ones, ones, kernel) == ESV_INVALID);
    CHECK(esv_svm_init(room, size, ones, ESV_MAX_SUPERVECTORS + 1, 1, kernel) == ESV_INVALID);
    CHECK(!esv_gmm_size(0, 4) && !esv_fmaplr_work_size(9, 2) && !esv_fmaplr_work_size(ESV_MAX_DIMS + 1, 1));
    CHECK(!esv_frontend_size(&(esv_frontend_settings){0}));
    free_all();
    test_front_end(kernel, ESV_MAX_FFT, 160, ESV_MAX_BANDS, ESV_MAX_DIMS / 2);
    test_models(kernel, ESV_MAX_COMPONENTS, 3, 5, 1);
    test_models(kernel, 16, ESV_MAX_DIMS, 5, ESV_MAX_DIMS % 4 ? 1 : 4);
}

void test_parts(esv_kernel kernel) {
    test_products(kernel);
    test_front_end(kernel, 255, 151, 23, 13);
    test_endpointer(kernel);
    test_models(kernel, 1, 1, 1, 1);
    test_models(kernel, 17, 15, 16, 3);
    test_models(kernel, 115, 33, 5, 1);
    test_maxima(kernel);
}
