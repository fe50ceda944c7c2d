/* Times the C example for tools/benchmark.py: prints the best seconds for a job on files of float32 samples.
 *
 *     time_example EXPORT open | features SAMPLES | enrol SAMPLES SAMPLES SAMPLES
 *     time_example EXPORT PERSON SAMPLES      (PERSON is an index, or -1 to identify)
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "door.h"
#include "edgesv.h"

static void *allocate(size_t size) {
    void *bytes = aligned_alloc(64, (size + 63) / 64 * 64);
    if (!bytes) exit(2);
    return bytes;
}

static void *read_all(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) exit(2);
    *size = (size_t)ftell(file);
    void *bytes = allocate(*size);
    if (fseek(file, 0, SEEK_SET) || fread(bytes, 1, *size, file) != *size) exit(2);
    fclose(file);
    return bytes;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

enum { DOOR_TAKES = 3 };

static _Alignas(64) char ram[1 << 20];
static door front;
static const void *export;
static size_t export_size;
static int claim;
static struct {
    const float *samples;
    size_t bytes;
    esv_take *take;
} inputs[DOOR_TAKES];
static esv_person *person;
static esv_site *site;
static esv_frontend *frontend; /* without the network */
static esv_stream *stream;

/* Each job returns whether it went through. */
static int open_export(void) { return !door_open(&front, export, export_size, ram, sizeof ram); }

static void hear(int input, door_recording *recording) {
    door_begin(&front, recording, inputs[input].take);
    door_feed(&front, recording, inputs[input].samples, inputs[input].bytes / sizeof(float));
    door_finish(&front, recording);
}

static int make_features(void) {
    esv_segment segment;
    esv_stream_init(stream, esv_stream_size(frontend), frontend);
    for (size_t done = 0, used, count = inputs->bytes / sizeof(float); done < count; done += used)
        if (esv_stream_feed(stream, inputs->samples + done, count - done, &used, &segment)) return 0;
    return !esv_stream_finish(stream, &segment) && !esv_stream_reason(stream, 1);
}

static int decide(void) {
    door_recording attempt;
    hear(0, &attempt);
    return !isnan(door_decide(&front, &attempt, claim, 0.001).score);
}

static int enrol(void) {
    door_recording takes[DOOR_TAKES];
    esv_roster roster = esv_verifier_roster(front.verifier);
    for (int i = 0; i < DOOR_TAKES; i++) hear(i, &takes[i]);
    return !esv_verifier_enrol(front.verifier, takes, DOOR_TAKES, person).reason &&
           !esv_verifier_pool(front.verifier, &roster, site);
}

int main(int count, char **arguments) {
    if (count < 3 || count > 3 + DOOR_TAKES) return 2;
    export = read_all(arguments[1], &export_size);
    esv_model model;
    if (!open_export() || esv_model_read(export, &model)) return 2;
    esv_sizes sizes = esv_verifier_sizes(front.verifier);
    for (int i = 0; i < DOOR_TAKES; i++) {
        if (3 + i < count) inputs[i].samples = read_all(arguments[3 + i], &inputs[i].bytes);
        inputs[i].take = allocate(sizes.take);
    }
    person = allocate(sizes.person);
    site = allocate(sizes.site);
    size_t size = esv_frontend_size(&model.settings->frontend);
    if (esv_frontend_init(frontend = allocate(size), size, &model.settings->frontend, NULL,
                          esv_best_kernel()))
        return 2;
    stream = allocate(esv_stream_size(frontend));
    claim = atoi(arguments[2]);
    int (*job)(void) = !strcmp(arguments[2], "open")       ? open_export
                       : !strcmp(arguments[2], "features") ? make_features
                       : !strcmp(arguments[2], "enrol")    ? enrol
                                                           : decide;
    double best = INFINITY, first = now();
    for (int run = 0; run < 3 || now() - first < 0.3; run++) {
        double start = now();
        if (!job()) return 2;
        best = fmin(best, now() - start);
    }
    printf("%g\n", best);
}
