/* Runs the library alone, with every kernel that this processor has. tests/native check the numbers
 * against a reference; these check memory, refusals, and each kernel against plain C. */
#include <stdio.h>

#include "harness.h"

enum { MAX_BLOCKS = 512 };

static int passed, failed, block_count;
static void *blocks[MAX_BLOCKS];
static uint32_t random_state;

void check(int condition, const char *text, const char *file, int line) {
    if (!condition) printf("%s:%d: %s\n", file, line, text);
    ++*(condition ? &passed : &failed);
}

void *memory(size_t bytes) {
    if (block_count == MAX_BLOCKS || !(blocks[block_count] = malloc(bytes))) abort();
    return memset(blocks[block_count++], 0xff, bytes);
}

float *floats(int count) { return memory((size_t)count * sizeof(float)); }
void *zeros(size_t bytes) { return memset(memory(bytes), 0, bytes); }
void *copy_of(const void *bytes, size_t size) { return memcpy(memory(size), bytes, size); }

void free_all(void) {
    while (block_count) free(blocks[--block_count]);
}

void seed(uint32_t value) { random_state = value; }

static float draw(uint32_t *state, float low, float high) {
    *state = *state * 1664525u + 1013904223u;
    return low + (high - low) * (float)(*state >> 8) / (1 << 24);
}

float uniform(float low, float high) { return draw(&random_state, low, high); }

float *random_floats(int count, float low, float high) {
    float *values = floats(count);
    for (int i = 0; i < count; i++) values[i] = uniform(low, high);
    return values;
}

int close_to(const float *a, const float *b, int count, float tolerance) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(a[i] - b[i]) <= tolerance * (1 + fabsf(b[i])))) return 0;
    return 1;
}

static float resonate(float *state, float in, float hertz, float width) {
    float radius = 1 - 3.14f * width / RATE, pole = 2 * radius * cosf(6.283f * hertz / RATE);
    float next = (1 - pole + radius * radius) * in + pole * state[0] - radius * radius * state[1];
    state[1] = state[0];
    return state[0] = fabsf(next) < 1e-9f ? 0 : next;
}

float *babble(int count, uint32_t phrase, uint32_t take, int pause_from, int pause_to) {
    static const float lows[] = {300, 900, 2300, 3400, 4600}, highs[] = {750, 2100, 3000, 3800, 5000};
    float *samples = floats(count), formants[5], targets[5] = {0}, states[5][2] = {{0}};
    float pitch = 130, aim = 130, phase = 0, level = 0;
    memcpy(formants, lows, sizeof formants);
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < 5 && i % 1600 == 0; k++) targets[k] = draw(&phrase, lows[k], highs[k]);
        if (i % 800 == 0) aim = draw(&take, 105, 150);
        int speaking = i % 4800 < 4000 && (i < pause_from || i > pause_to);
        level += ((speaking ? 1.f : 1e-6f) - level) / 150;
        pitch += (aim - pitch) / 600;
        float x = draw(&take, -0.02f, 0.02f);
        if ((phase += pitch / RATE) >= 1) phase -= 1, x += draw(&take, 0.9f, 1.1f);
        x *= level;
        float fizz = 0.02f * x;
        for (int k = 0; k < 5; k++)
            x = resonate(states[k], x, formants[k] += (targets[k] - formants[k]) / 500, 90 + 90 * (float)k);
        samples[i] = x + fizz + draw(&take, -1e-4f, 1e-4f);
    }
    return samples;
}

esv_frontend_settings settings_for(int length, int shift, int bands, int cepstra) {
    return (esv_frontend_settings){.sample_rate = RATE,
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
}

esv_frontend *new_frontend(const esv_frontend_settings *settings, const esv_networks *networks,
                           esv_kernel kernel) {
    size_t size = esv_frontend_size(settings);
    esv_frontend *frontend = memory(size);
    CHECK(!esv_frontend_init(frontend, size, settings, networks, kernel));
    return frontend;
}

static esv_network random_network(const esv_layer *shapes, int count) {
    esv_layer *layers = zeros((ESV_MAX_LAYERS + 1) * sizeof *layers);
    uint32_t size = 0;
    for (int i = 0; i < count; i++) {
        esv_layer *l = memcpy(layers + i, shapes + i, sizeof *l);
        l->matrix = size,
        l->bias = size += (uint32_t)(l->taps * l->span * l->channels * l->outputs * l->bits / 8);
        l->vector = size += 4 * (uint32_t)l->outputs, size += 4 * (uint32_t)l->outputs;
    }
    float *weights = random_floats((int)size / 4, -0.12f, 0.12f); /* as bytes, they are random too */
    for (const esv_layer *l = layers; l->kind; l++)
        for (int i = 0; i < l->outputs && l->bits == 8; i++) weights[l->vector / 4 + (uint32_t)i] /= 100;
    return (esv_network){layers, weights, size};
}

#define LAYER(kind, taps, stride, dilation, bands, channels, span, outputs, residual, bits)                  \
    {                                                                                                        \
        kind, taps, stride, dilation, bands, channels, span, 1 + span / 5, outputs, outputs < 192, residual, \
            bits, 0, 0, 0, 4                                                                                 \
    }

esv_networks random_networks(void) {
    static const esv_layer cleaner[] = {LAYER(ESV_CONVOLUTION, 1, 1, 1, 1, 320, 1, 16, 0, 8),
                                        LAYER(ESV_CONVOLUTION, 3, 1, 9, 1, 16, 1, 16, 1, 8),
                                        LAYER(ESV_CONVOLUTION, 1, 1, 1, 1, 16, 1, 336, 0, 32)};
    static const esv_layer speaker[] = {LAYER(ESV_CONVOLUTION, 3, 2, 1, 64, 1, 5, 16, 0, 32),
                                        LAYER(ESV_CONVOLUTION, 3, 1, 1, 32, 16, 3, 16, 1, 32),
                                        LAYER(ESV_CONVOLUTION, 3, 2, 1, 1, 512, 1, 64, 0, 8),
                                        LAYER(ESV_CONVOLUTION, 3, 1, 2, 1, 64, 1, 64, 1, 32),
                                        LAYER(ESV_POOLING, 1, 1, 1, 1, 64, 1, 16, 0, 32),
                                        LAYER(ESV_CONVOLUTION, 1, 1, 1, 1, 128, 1, 192, 0, 32)};
    esv_networks networks = {random_network(cleaner, 3), random_network(speaker, 6)};
    float *last = (float *)networks.cleaner.weights + networks.cleaner.layers[2].bias / 4;
    for (int i = 256; i < 324; i++) last[i] = 9;
    return networks;
}

/* An argument names the kernel that must be the best one here. */
int main(int argc, char **argv) {
    CHECK(argc < 2 || !strcmp(argv[1], esv_kernel_name(esv_best_kernel())));
    test_files();
    for (int kernel = 0; kernel < ESV_KERNEL_COUNT; kernel++) {
        if (!esv_kernel_name((esv_kernel)kernel)) continue;
        printf("kernel %s\n", esv_kernel_name((esv_kernel)kernel));
        test_parts((esv_kernel)kernel);
        test_door((esv_kernel)kernel);
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
