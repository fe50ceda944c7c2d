/* Times the C example for tools/benchmark.py: prints the best seconds for an attempt on float32 samples.
 *
 *     time_example EXPORT SAMPLES PERSON      (PERSON is an index, or -1 to identify)
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "door.h"

static void *read_all(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) exit(2);
    *size = (size_t)ftell(file);
    void *bytes = aligned_alloc(64, (*size + 63) / 64 * 64);
    if (!bytes || fseek(file, 0, SEEK_SET) || fread(bytes, 1, *size, file) != *size) exit(2);
    fclose(file);
    return bytes;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int count, char **arguments) {
    static _Alignas(64) char ram[1 << 20];
    static door front;
    size_t export_size, samples_size;
    if (count != 4) return 2;
    const void *export = read_all(arguments[1], &export_size);
    const float *samples = read_all(arguments[2], &samples_size);
    if (door_open(&front, export, export_size, ram, sizeof ram)) return 2;
    double best = INFINITY, first = now();
    for (int run = 0; run < 3 || now() - first < 0.3; run++) {
        double start = now();
        door_recording attempt;
        door_begin(&front, &attempt, front.take);
        door_feed(&front, &attempt, samples, samples_size / sizeof *samples);
        door_finish(&front, &attempt);
        if (door_decide(&front, &attempt, atoi(arguments[3]), 0.001).outcome < DOOR_REJECT) return 2;
        best = fmin(best, now() - start);
    }
    printf("%g\n", best);
}
