/* Damages an export, which holds a model too, and takes it as far as a verdict. Every block has its exact
 * size, so that the sanitizers see any overrun. tools/damage.py runs it: fuzz_files EXPORT CASES FLOATS. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "edgesv.h"

enum { FRAMES = 40 };
typedef enum { BAD_FILE, BAD_MODEL, BAD_EXPORT, BAD_RECORD, JUDGED, STAGES } stage;

static uint64_t random_state = 1;
static void *blocks[12];
static int block_count, networks_run;
static float samples[20000];
static size_t sample_count;

static void *memory(size_t bytes) { return blocks[block_count++] = calloc(1, bytes); }

static size_t below(size_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(random_state >> 33) % limit;
}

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

/* Runs the networks, whose layers may have passed their check in a changed form. */
static void listen(const esv_frontend *frontend) {
    esv_stream *stream = memory(esv_stream_size(frontend));
    esv_segment segment;
    size_t used;
    if (esv_stream_init(stream, esv_stream_size(frontend), frontend)) abort();
    for (size_t done = 0; done < sample_count; done += used)
        if (esv_stream_feed(stream, samples + done, sample_count - done, &used, &segment)) abort();
    if (esv_stream_finish(stream, &segment)) abort();
    networks_run += segment.frames > 0;
}

/* The firmware's layer reads the names, the details and the roster's text again. */
static void write_back(const void *file, size_t size) {
    static double ram[1 << 17];
    esv_verifier *verifier;
    esv_writer writer;
    if (!esv_verifier_open(&verifier, file, size, ram, sizeof ram))
        esv_writer_init(&writer, verifier, "2030-01-31T08:00:00Z");
}

static stage use(const void *file, size_t size, int networks_changed) {
    esv_model model;
    esv_export view;
    if (esv_file_check(file, size, "ESVEXPRT")) return BAD_FILE;
    if (esv_model_read(file, &model)) return BAD_MODEL;
    const esv_frontend_settings *settings = &model.settings->frontend;
    int32_t components = model.settings->components, dims = 2 * settings->cepstra;
    size_t gmm_bytes = esv_gmm_size(components, dims), frontend_bytes = esv_frontend_size(settings);
    esv_gmm *ubm = memory(gmm_bytes);
    esv_kernel kernel = esv_best_kernel();
    esv_frontend *frontend = memory(frontend_bytes);
    if (esv_frontend_init(frontend, frontend_bytes, settings, model.network, kernel) ||
        esv_gmm_init(ubm, gmm_bytes, components, dims, model.weights, model.means, model.variances, kernel))
        return BAD_MODEL;
    if (networks_changed) listen(frontend);
    if (esv_export_read(file, ubm, &view)) return BAD_EXPORT;
    for (int32_t i = 0; i < view.count; i++)
        if (strlen(esv_export_name(&view, i)) >= size) abort();
    if (!below(4)) write_back(file, size);
    return judge(ubm, dims, &view);
}

/* Aims at the header, the entries, and the two ends of each part. */
static void damage(unsigned char *file, size_t size, const esv_file_header *whole) {
    static const uint32_t words[] = {0, 1, 2, 64, 97, 4097, 0x7f800000, 0x7fc00000, 0x7fffffff, 0xffffffff};
    const esv_file_entry *entries = (const esv_file_entry *)(whole + 1),
                         *part = entries + below(whole->parts);
    size_t within = below(part->size < 600 ? (size_t)part->size : 600), word = below(sizeof words / 4);
    size_t at = !below(3) ? below((size_t)entries->start)
                          : (size_t)(below(4) ? part->start + within : part->start + part->size - 1 - within);
    if (at + 4 > size) return;
    if (below(2))
        file[at] ^= (unsigned char)(1 << below(8));
    else
        memcpy(file + at / 4 * 4, words + word, 4);
}

static int layers_differ(const unsigned char *file, const void *whole) {
    size_t size, list = (ESV_MAX_LAYERS + 1) * sizeof(esv_layer);
    const char *parts[] = {esv_file_part(whole, "cleaner", &size), esv_file_part(whole, "speaker", &size)};
    for (int i = 0; i < 2; i++)
        if (parts[i] && memcmp(parts[i], file + (parts[i] - (const char *)whole), list)) return 1;
    return 0;
}

static void reseal(unsigned char *file, size_t size) {
    if (size < sizeof(esv_file_header)) return;
    esv_file_header *header = (esv_file_header *)file;
    header->size = size;
    header->checksum[0] = header->parts;
    header->checksum[1] = 0;
    esv_checksum(header + 1, size - sizeof *header, header->checksum);
}

int main(int count, char **arguments) {
    static uint64_t whole[1 << 19];
    FILE *source = count == 4 ? fopen(arguments[1], "rb") : NULL,
         *speech = source ? fopen(arguments[3], "rb") : NULL;
    if (!speech) return 2;
    sample_count = fread(samples, sizeof(float), sizeof samples / sizeof(float), speech);
    fclose(speech);
    size_t whole_size = fread(whole, 1, sizeof whole, source);
    fclose(source);
    int reached[STAGES] = {0}, cases = atoi(arguments[2]);
    for (int i = 0; i < cases; i++) {
        size_t size = !i || below(8) ? whole_size : below(2) ? below(400) : below(whole_size) / 64 * 64;
        unsigned char *file = memcpy(memory(size), whole, size);
        int sealed = below(5) > 0; /* most cases get past the checksum */
        for (size_t hits = i ? 1 + below(3) : 0; hits; hits--) damage(file, size, (esv_file_header *)whole);
        int intact = size == whole_size && !memcmp(file, whole, size);
        if (sealed) reseal(file, size);
        stage found = use(file, size, size == whole_size && (!i || layers_differ(file, whole)));
        if (intact ? found != JUDGED : !sealed && found != BAD_FILE) return printf("case %d FAILED\n", i), 1;
        reached[found]++;
        while (block_count) free(blocks[--block_count]);
    }
    printf(
        "C, under ASan     refused as a file %d, model %d, export %d, record %d; judged %d; layers run %d\n",
        reached[BAD_FILE], reached[BAD_MODEL], reached[BAD_EXPORT], reached[BAD_RECORD], reached[JUDGED],
        networks_run);
    return !networks_run;
}
