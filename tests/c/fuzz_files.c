/* Damages an export, which holds a model too, and takes it as far as a verdict. Every block has its exact
 * size, so that the sanitizers see any overrun.
 *
 * A case is a short script of edits, since an export is too large to mutate whole. tools/fuzz.sh has
 * libFuzzer write them; tools/damage.py draws them from a seed: fuzz_files EXPORT CASES FLOATS. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "FAILED: %s\n", #condition), abort()))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { FRAMES = 40, LIST = (ESV_MAX_LAYERS + 1) * sizeof(esv_layer), MOST_RAM = 1 << 26 };
/* The seeded form runs in CI, and so hears audio less often. */
#ifdef LIBFUZZER
#define HASTE 1
#else
#define HASTE 4
#endif
typedef enum { BAD_FILE, BAD_MODEL, BAD_EXPORT, BAD_RECORD, JUDGED, STAGES } stage;

static uint64_t whole[1 << 19], random_state;
static float samples[48000];
static size_t whole_size, sample_count;
static const uint8_t *script, *script_end;
static void *blocks[48];
static int block_count, reached[STAGES], networks_run, written;

static void *memory(size_t bytes) { return blocks[block_count++] = calloc(1, bytes); }

static size_t below(size_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(random_state >> 33) % limit;
}

/* The script's next choice. Past its end, all are 0. */
static size_t choose(size_t limit) {
    size_t value = 0;
    for (size_t range = 1; range < limit && script < script_end; range <<= 8) value += range * *script++;
    return limit ? value % limit : 0;
}

/* Not for 0 or 255, which libFuzzer favours. */
static bool once_in(size_t times) { return choose(times) == 1; }

/* ---- Using a file ---- */

static stage judge(const esv_gmm *ubm, int32_t dims, const esv_export *view) {
    esv_door *door = memory(esv_door_size(ubm));
    esv_take *take = memory(esv_take_size(ubm));
    float *features = memory(FRAMES * (size_t)dims * sizeof(float));
    for (int i = 0; i < FRAMES * dims; i++) features[i] = (float)below(200) / 100 - 1;
    if (esv_door_init(door, esv_door_size(ubm), ubm, &view->fusion, view->mode, view->site) ||
        esv_take_init(take, esv_take_size(ubm), ubm))
        return BAD_RECORD;
    esv_take_add(take,
                 &(esv_segment){.features = features, .frames = FRAMES, .clarity = 20, .embedding = {1}});
    esv_take_ask(take, "70");
    int32_t chosen[ESV_SHORTLIST], best;
    int32_t count = esv_shortlist(take, view->people, view->step, view->count, chosen);
    const esv_person *people[ESV_SHORTLIST];
    esv_evidence evidence[ESV_SHORTLIST];
    for (int i = 0; i < count; i++) people[i] = esv_export_person(view, chosen[i]);
    if (esv_compare(door, take, people, count, memory(esv_work_size(ubm)), evidence)) return BAD_RECORD;
    esv_judge(evidence, count, esv_threshold_at(&view->fusion.threshold, 0.001, 1), &best);
    return JUDGED;
}

static void listen(const esv_frontend *frontend) {
    esv_stream *stream = memory(esv_stream_size(frontend));
    esv_segment segment;
    size_t count = sample_count - below(sample_count * 2 / 3), used;
    REQUIRE(!esv_stream_init(stream, esv_stream_size(frontend), frontend));
    for (size_t done = 0; done < count; done += used)
        if (esv_stream_feed(stream, samples + done, count - done, &used, &segment)) return;
    esv_stream_finish(stream, &segment);
}

/* A stream shares its work area, which would hide an overrun. Here it is exact, and what it held at the start
 * must not show in the result. */
static void run_layers(const esv_kernels *kernels, const esv_network *network, bool is_cleaner) {
    if (!network->layers) return;
    size_t frames = 1 + below(FRAMES), values = frames * ESV_NETWORK_BANDS;
    size_t work_bytes = (size_t)esv_network_work(network, kernels->block) * sizeof(float);
    float *work = memory(work_bytes), *rows[2], embeddings[2][ESV_EMBEDDING] = {{0}},
          means[ESV_NETWORK_BANDS];
    for (int band = 0; band < ESV_NETWORK_BANDS; band++) means[band] = 1;
    for (int run = 0; run < 2; run++) {
        esv_spectrogram s = {
            rows[run] = memory(values * sizeof(float)), (int)frames,   ESV_NETWORK_BANDS, ESV_NETWORK_BANDS,
            memset(memory(frames), 1, frames),          memory(frames)};
        for (size_t i = 0; i < values; i++) s.rows[i] = (float)(i % 11) / 4;
        memset(work, run ? 0x40 : 0, work_bytes);
        if (is_cleaner)
            kernels->clean(network, &s, means, false, work);
        else
            kernels->embed(network, &s, s.frames, work, embeddings[run]);
    }
    REQUIRE(!memcmp(rows[0], rows[1], values * sizeof(float)));
    REQUIRE(!memcmp(embeddings[0], embeddings[1], sizeof *embeddings));
    networks_run++;
}

static void check_decision(esv_decision decision, int32_t people) {
    if (decision.outcome != ESV_ACCEPTED) return;
    REQUIRE(isfinite(decision.score) && isfinite(decision.threshold) && decision.score >= decision.threshold);
    REQUIRE(decision.who >= 0 && decision.who < people);
}

static void attempt(esv_verifier *verifier) {
    esv_roster roster = esv_verifier_roster(verifier);
    esv_recording recording;
    esv_verifier_set_date(verifier, "2030-01-31");
    esv_recording_begin(verifier, &recording, NULL);
    esv_recording_feed(verifier, &recording, samples, sample_count);
    esv_recording_finish(verifier, &recording);
    esv_recording_ask(&recording, "70");
    for (int32_t claim = ESV_ANYONE; claim < 2; claim++)
        check_decision(esv_verifier_decide(verifier, &recording, claim, 0.001), roster.count);

    esv_policy_settings settings = esv_policy_defaults();
    esv_policy *policy = memory(esv_policy_size(verifier, 1));
    esv_tally *tallies = memory((size_t)(1 + roster.count) * sizeof *tallies);
    roster.enrolled = roster.people; /* so that it learns */
    if (esv_verifier_use(verifier, &roster) ||
        esv_policy_init(policy, esv_policy_size(verifier, 1), verifier, &settings))
        return;
    check_decision(esv_policy_attempt(policy, &recording, 0, 0.001, 0, tallies).decision, roster.count);
}

/* The firmware's layer reads the names, the details and the roster's text again. */
static void act_as_firmware(const void *file, size_t size) {
    static double ram[MOST_RAM / sizeof(double)];
    esv_verifier *verifier;
    esv_writer writer;
    if (esv_verifier_open(&verifier, file, size, ram, sizeof ram)) return;
    esv_sizes sizes = esv_verifier_sizes(verifier);
    REQUIRE(!esv_verifier_open(&verifier, file, size, memory(sizes.verifier), sizes.verifier));
    size_t copy_size = (size_t)esv_writer_init(&writer, verifier, "2030-01-31T08:00:00Z");
    void *copy = memory(copy_size);
    esv_verifier *again;
    REQUIRE(esv_writer_read(&writer, copy, SIZE_MAX) == copy_size);
    REQUIRE(!esv_verifier_open(&again, copy, copy_size, ram, sizeof ram));
    written++;
    esv_roster roster = esv_verifier_roster(verifier);
    esv_verifier_pool(verifier, &roster, memory(sizes.site));
    if (!below(3 * HASTE)) attempt(verifier);
}

/* Moves the weights out of the file, where reading past them would go unseen. */
static void isolate(esv_network *network) {
    if (network->layers) network->weights = memcpy(memory(network->size), network->weights, network->size);
}

static bool layers_differ(const esv_network *one, const esv_network *other) {
    return one->layers && other->layers ? memcmp(one->layers, other->layers, LIST)
                                        : one->layers != other->layers;
}

static stage use(const void *file, size_t size, bool intact) {
    esv_model model;
    esv_export view;
    if (esv_file_check(file, size, "ESVEXPRT")) return BAD_FILE;
    if (esv_model_read(file, &model)) return BAD_MODEL;
    isolate(&model.network->cleaner), isolate(&model.network->speaker);
    const esv_frontend_settings *settings = &model.settings->frontend;
    int32_t components = model.settings->components, dims = 2 * settings->cepstra;
    size_t gmm_bytes = esv_gmm_size(components, dims), frontend_bytes = esv_frontend_size(settings);
    esv_gmm *ubm = memory(gmm_bytes);
    esv_kernel kernel = (esv_kernel)below(2 * ESV_KERNEL_COUNT);
    if (kernel >= ESV_KERNEL_COUNT || !esv_kernel_name(kernel)) kernel = esv_best_kernel();
    esv_frontend *frontend = memory(frontend_bytes);
    if (esv_frontend_init(frontend, frontend_bytes, settings, model.network, kernel) ||
        esv_gmm_init(ubm, gmm_bytes, components, dims, model.weights, model.means, model.variances, kernel))
        return BAD_MODEL;
    esv_model first;
    REQUIRE(!esv_model_read(whole, &first));
    bool new_cleaner = intact || layers_differ(&model.network->cleaner, &first.network->cleaner),
         new_speaker = intact || layers_differ(&model.network->speaker, &first.network->speaker);
    if (new_cleaner) run_layers(frontend->kernels, &model.network->cleaner, true);
    if (new_speaker) run_layers(frontend->kernels, &model.network->speaker, false);
    if (memcmp(settings, &first.settings->frontend, sizeof *settings) ||
        ((new_cleaner || new_speaker) && !below(4 * HASTE)))
        listen(frontend);
    if (esv_export_read(file, ubm, &view)) return BAD_EXPORT;
    for (int32_t i = 0; i < view.count; i++) REQUIRE(strlen(esv_export_name(&view, i)) < size);
    if (!below(4)) act_as_firmware(file, size);
    return judge(ubm, dims, &view);
}

/* ---- Damaging it ---- */

/* Mostly the header, the entries and the two ends of each part. */
static size_t choose_place(void) {
    const esv_file_header *header = (const esv_file_header *)whole;
    const esv_file_entry *entries = (const esv_file_entry *)(header + 1),
                         *part = entries + choose(header->parts);
    size_t start = (size_t)part->start, size = (size_t)part->size, near = size < LIST ? size : LIST;
    switch (choose(8)) {
    case 0: return choose((size_t)entries->start);
    case 1: return start + size - 1 - choose(near);
    case 2: return start + choose(size);
    default: return start + choose(near);
    }
}

static void change_word(unsigned char *at) {
    static const uint32_t words[] = {0,          1,          2,          64,         97,         4097,
                                     0x0d000000, 0x497423f0, 0x7f7fffff, 0x7f800000, 0x7fc00000, 0x7fffffff,
                                     0x80000000, 0xbf800000, 0xffffffff, 0x7b5b7b5b /* [{[{ */};
    uint32_t word;
    memcpy(&word, at, sizeof word);
    switch (choose(4)) {
    case 0: word ^= 1u << choose(32); break;
    case 1: word += (uint32_t)choose(33) - 16; break;
    case 2: word = (uint32_t)choose(1 << 9); break;
    default: word = words[choose(COUNT(words))];
    }
    memcpy(at, &word, sizeof word);
}

/* One that fits the `width` of the last. Its matrix ends where the weights do. */
static esv_layer choose_layer(int32_t width, bool has_bands, int32_t outputs, size_t room) {
    esv_layer l = {ESV_CONVOLUTION, 1, 1, 1, 1, width, 1, 1, outputs, (int32_t)choose(2), 0, 32, 0, 0, 0, 4};
    if (!outputs) {
        l.outputs = 16 * (int32_t)(1 + choose(5));
        l.taps = 1 + 2 * (int32_t)choose(5), l.dilation = choose(2) ? 1 + (int32_t)choose(32) / l.taps : 1;
        l.stride = once_in(4) ? 1 + (int32_t)choose((size_t)l.taps) : 1;
    }
    if (has_bands) {
        l.bands = 8 * (int32_t)(1 + choose(8));
        while (width % l.bands && l.bands > 8) l.bands -= 8;
        l.channels = width / l.bands, l.span = 1 + 2 * (int32_t)choose(5);
        l.band_stride = 1 + (int32_t)choose((size_t)l.span);
        while (l.bands % (8 * l.band_stride)) l.band_stride--;
    } else if (choose(2)) {
        l.bits = 8;
    }
    l.residual = !outputs && l.stride == 1 && l.bands / l.band_stride * l.outputs == width && choose(2);
    l.matrix = (uint32_t)room - (uint32_t)(l.taps * l.span * l.channels) * (uint32_t)(l.outputs * l.bits / 8);
    l.bias = l.vector = (uint32_t)room - 4 * (uint32_t)l.outputs;
    return l;
}

/* Changing a field or two hardly ever leaves a list that passes the checks, so this writes a new one. */
static void write_layers(unsigned char *file) {
    bool cleaner = once_in(3);
    size_t size;
    const char *part = esv_file_part(whole, cleaner ? "cleaner" : "speaker", &size);
    if (!part) return;
    esv_layer *l = memset(file + (part - (const char *)whole), 0, LIST);
    float *weights = (float *)(l + ESV_MAX_LAYERS + 1);
    size_t room = size - LIST, banded = choose(3), count = banded + choose(once_in(4) ? 11 : 3);
    for (size_t i = 0; i < room / sizeof(float); i++) weights[i] = (float)((int)(i % 7) - 3) / 64;
    int32_t width = cleaner ? 320 : ESV_NETWORK_BANDS;
    for (size_t i = 0; i < count; i++, l++) {
        *l = choose_layer(width, i < banded, 0, room);
        if (cleaner) l->stride = 1;
        width = l->bands / l->band_stride * l->outputs;
    }
    if (cleaner || !count || width % 64) {
        *l = choose_layer(width, false, cleaner ? 336 : 64, room);
        width = l++->outputs;
    }
    if (cleaner) return;
    *l = choose_layer(width, false, 16 * (int32_t)(1 + choose(3)), room);
    l->kind = ESV_POOLING, l->bits = 32, l->matrix = 0;
    l[1] = choose_layer(2 * width, false, ESV_EMBEDDING, room);
}

static void reseal(unsigned char *file, size_t size) {
    if (size < sizeof(esv_file_header)) return;
    esv_file_header *header = (esv_file_header *)file;
    header->size = size;
    header->checksum[0] = header->parts;
    header->checksum[1] = 0;
    esv_checksum(header + 1, size - sizeof *header, header->checksum);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    script = data, script_end = data + length;
    random_state = choose(256);
    bool sealed = !once_in(16); /* most cases get past the checksum */
    size_t size = !once_in(16) ? whole_size : choose(2) ? choose(400) : choose(whole_size) / 64 * 64;
    unsigned char *file = memcpy(memory(size), whole, size);
    bool new_layers = size == whole_size && once_in(4);
    if (new_layers) write_layers(file);
    for (size_t edits = new_layers ? once_in(4) : choose(4), at; edits; edits--)
        if ((at = choose_place() / 4 * 4) + 4 <= size) change_word(file + at);
    bool intact = size == whole_size && !memcmp(file, whole, size);
    if (sealed) reseal(file, size);
    stage found = use(file, size, !length);
    /* The checksum leaves out the version, but the other format's parts are missing. */
    REQUIRE(intact ? found == JUDGED : sealed || found <= BAD_MODEL);
    reached[found]++;
    while (block_count) free(blocks[--block_count]);
    return 0;
}

static size_t read_file(const char *path, void *to, size_t room) {
    FILE *file = path ? fopen(path, "rb") : NULL;
    REQUIRE(file);
    size_t size = fread(to, 1, room, file);
    fclose(file);
    return size;
}

static void report(void) {
    printf(
        "C, under ASan     refused as a file %d, model %d, export %d, record %d; judged %d; layers run %d; "
        "written back %d\n",
        reached[BAD_FILE], reached[BAD_MODEL], reached[BAD_EXPORT], reached[BAD_RECORD], reached[JUDGED],
        networks_run, written);
}

static void start(const char *export, const char *speech) {
    whole_size = read_file(export, whole, sizeof whole);
    sample_count = read_file(speech, samples, sizeof samples) / sizeof(float);
    atexit(report);
}

#ifdef LIBFUZZER
int LLVMFuzzerInitialize(void) { return start(getenv("FUZZ_EXPORT"), getenv("FUZZ_SPEECH")), 0; }
#else
int main(int count, char **arguments) {
    REQUIRE(count == 4);
    start(arguments[1], arguments[3]);
    uint8_t data[160];
    for (int i = 0; i < atoi(arguments[2]); i++) {
        random_state = (uint64_t)i * 0x9e3779b97f4a7c15u;
        for (size_t at = 0; at < sizeof data; at++) data[at] = (uint8_t)below(256);
        LLVMFuzzerTestOneInput(data, i ? sizeof data : 0);
    }
    return !networks_run;
}
#endif
