/* Drives door.c from files, which stand in for flash and a microphone. Exits as `edgesv verify` does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "door.h"
#include "edgesv_kernels.h"

#define USAGE                                                                                                \
    "usage: door EXPORT COMMAND...   (PCM is a file of mono s16le samples at the model's rate)\n"            \
    "  verify NAME PCM | identify PCM | listen PCM | enroll NAME PCM PCM PCM | memory\n"                     \
    "  claim NAME PCM | hear PCM | wait SECONDS | restart | export FILE | run FILE"
#define FALSE_ACCEPT_RATE 0.001
#define TODAY "2000-01-01T00:00:00Z" /* from the board's clock, if it has one */
#ifndef DOOR_RAM
#define DOOR_RAM (565 * 1024)
#endif

enum { BLOCK = 320, TAKES = 3, MAX_NEWCOMERS = 8, MAX_WORDS = 1024 };

static _Alignas(64) char ram[DOOR_RAM];
static door front;
static door_flash flash;
static const void *exported;
static size_t exported_size;
static double now;

static _Noreturn void fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(2);
}

static void *allocate(size_t size) {
    void *memory = calloc(size + 1, 1);
    if (!memory) fail("door", "out of memory");
    return memory;
}

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) fail(path, "cannot be opened");
    return file;
}

static void *read_file(const char *path, size_t *size) {
    FILE *file = open_file(path, "rb");
    long length = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    if (length < 0 || length >= INT32_MAX || fseek(file, 0, SEEK_SET)) fail(path, "cannot be read");
    void *bytes = allocate((size_t)length);
    *size = fread(bytes, 1, (size_t)length, file);
    fclose(file);
    return bytes;
}

static void check(esv_status status) {
    if (status) fail("door", esv_status_text(status));
}

static int boot(void) {
    now = 0;
    check(door_open(&front, exported, exported_size, ram, sizeof ram));
    if (flash.room) check(door_attach(&front, &flash));
    return 0;
}

static void need_flash(void) {
    if (flash.room) return;
    esv_sizes sizes = esv_verifier_sizes(front.verifier);
    size_t room = (size_t)(flash.room = esv_verifier_roster(front.verifier).count + MAX_NEWCOMERS);
    flash.names = allocate(room * DOOR_NAME_BYTES);
    flash.people = allocate(room * sizes.person), flash.enrolled = allocate(room * sizes.person);
    flash.site = allocate(sizes.site), flash.tallies = allocate((room + 1) * sizeof(esv_tally));
    check(door_attach(&front, &flash));
}

/* Returns 0 at the end, and closes the file. The library ignores level, so the samples need no scaling. */
static size_t read_block(FILE *file, float *samples) {
    int16_t pcm[BLOCK] = {0};
    size_t count = fread(pcm, sizeof *pcm, BLOCK, file);
    for (int i = 0; i < BLOCK; i++) samples[i] = pcm[i];
    if (ferror(file)) fail("the audio", "cannot be read");
    if (!count) fclose(file);
    return count;
}

static void record(const char *path, door_recording *recording, esv_take *take) {
    float samples[BLOCK];
    FILE *file = open_file(path, "rb");
    door_begin(&front, recording, take);
    for (size_t count; (count = read_block(file, samples));) door_feed(&front, recording, samples, count);
    door_finish(&front, recording);
}

static const char *name_of(int32_t person) {
    const char *name = esv_verifier_roster(front.verifier).names;
    while (person--) name += strlen(name) + 1;
    return name;
}

static int32_t find(const char *name) {
    const char *other = name_of(0);
    for (int32_t i = 0; i < esv_verifier_roster(front.verifier).count; i++, other += strlen(other) + 1)
        if (!strcmp(other, name)) return i;
    fail(name, "is not enrolled");
}

static int show(esv_decision d) {
    static const char *const outcomes[] = {"error", "retry", "reject", "accept"};
    static const int statuses[] = {2, 3, 1, 0};
    check(d.status);
    const char *detail = d.outcome == ESV_ACCEPTED ? name_of(d.who) : esv_reason_text(d.reason);
    printf("%s %.5f %.5f %s\n", outcomes[d.outcome], d.score, d.threshold, detail);
    return statuses[d.outcome];
}

static int decide(int32_t claim, const char *path) {
    door_recording recording;
    record(path, &recording, NULL);
    return show(door_decide(&front, &recording, claim, FALSE_ACCEPT_RATE));
}

static int try_door(int32_t claim, const char *path) {
    door_recording recording;
    need_flash();
    record(path, &recording, NULL);
    esv_policy_verdict verdict = door_try(&front, &recording, claim, FALSE_ACCEPT_RATE, now);
    /* The one place to drive a relay. */
    printf("%s %.1f %s ", verdict.unlock ? "open" : "shut", verdict.wait_seconds,
           verdict.learnt ? "learnt" : "-");
    return show(verdict.decision);
}

/* Hands-free: the endpointer finds the utterances, and each is identified. */
static int listen(const char *path) {
    const esv_frontend *frontend = esv_verifier_frontend(front.verifier);
    door_recording recording = {0};
    float samples[BLOCK];
    FILE *file = open_file(path, "rb");
    int result = 3;
    check(esv_endpointer_init(front.endpointer, esv_endpointer_size(frontend), frontend, 0.58f, 10));
    for (size_t count; (count = read_block(file, samples));) {
        for (size_t done = 0, used; done < count; done += used) {
            esv_piece piece;
            check(esv_endpointer_feed(front.endpointer, samples + done, count - done, &used, &piece));
            if (!piece.count) continue;
            if (!recording.take) door_begin(&front, &recording, NULL);
            door_feed(&front, &recording, piece.samples, (size_t)piece.count);
            if (!piece.last) continue;
            door_finish(&front, &recording);
            if (!piece.background)
                result = show(door_decide(&front, &recording, DOOR_ANYONE, FALSE_ACCEPT_RATE));
            recording.take = NULL;
        }
    }
    door_finish(&front, &recording); /* the file may have ended before a pause did */
    if (!recording.take || recording.reason) return result;
    return show(door_decide(&front, &recording, DOOR_ANYONE, FALSE_ACCEPT_RATE));
}

static int enroll(const char *name, char **paths) {
    esv_sizes sizes = esv_verifier_sizes(front.verifier);
    door_recording takes[TAKES];
    need_flash();
    for (int i = 0; i < TAKES; i++) record(paths[i], &takes[i], i ? allocate(sizes.take) : NULL);
    void *spare = allocate(sizes.person);
    esv_refusal refusal = door_enroll(&front, name, takes, TAKES, spare);
    if (refusal.status) fail(name, "is enrolled already, is no name, or finds no room");
    if (refusal.reason)
        printf("refused %s take %d\n", esv_reason_text(refusal.reason), (int)refusal.take + 1);
    else
        printf("enrolled %s\n", name);
    free(spare);
    for (int i = 1; i < TAKES; i++) free(takes[i].take);
    return refusal.reason != ESV_NO_REASON;
}

static int write_export(const char *path) {
    esv_writer writer;
    char page[512];
    if (!esv_writer_init(&writer, front.verifier, TODAY)) fail(path, "cannot be made");
    FILE *file = open_file(path, "wb");
    for (size_t size; (size = esv_writer_read(&writer, page, sizeof page));) fwrite(page, 1, size, file);
    if (ferror(file) || fclose(file)) fail(path, "cannot be written");
    return 0;
}

static int show_memory(void) {
    esv_sizes sizes = esv_verifier_sizes(front.verifier);
    size_t least = (size_t)((char *)front.policy - ram) + esv_policy_size(front.verifier, 0);
    printf("kernel %s stream %lu door %lu policy %lu enrolling %lu\n", esv_kernel_name(esv_best_kernel()),
           (unsigned long)sizes.recording, (unsigned long)least, (unsigned long)(front.used - least),
           (unsigned long)((TAKES - 1) * sizes.take + sizes.person));
    return 0;
}

static int is_command(char ***words, const char *command, int arguments) {
    for (int i = 0; i <= arguments; i++)
        if (!(*words)[i] || (!i && strcmp(**words, command))) return 0;
    *words += 1 + arguments;
    return 1;
}

static char **read_words(const char *path) {
    size_t size;
    char **words = allocate((MAX_WORDS + 1) * sizeof *words), *text = read_file(path, &size);
    for (int i = 0; (words[i] = strtok(i ? NULL : text, " \r\n")); i++)
        if (i == MAX_WORDS) fail(path, "is too long");
    return words;
}

int main(int argc, char **argv) {
    if (argc < 3) fail("door", USAGE);
    exported = read_file(argv[1], &exported_size);
    int result = boot();
    for (char **w = argv + 2; *w;) {
        if (is_command(&w, "verify", 2))
            result = decide(find(w[-2]), w[-1]);
        else if (is_command(&w, "identify", 1))
            result = decide(DOOR_ANYONE, w[-1]);
        else if (is_command(&w, "claim", 2))
            result = try_door(find(w[-2]), w[-1]);
        else if (is_command(&w, "hear", 1))
            result = try_door(DOOR_ANYONE, w[-1]);
        else if (is_command(&w, "listen", 1))
            result = listen(w[-1]);
        else if (is_command(&w, "enroll", 1 + TAKES))
            result = enroll(w[-1 - TAKES], w - TAKES);
        else if (is_command(&w, "wait", 1))
            now += atof(w[-1]);
        else if (is_command(&w, "restart", 0))
            result = boot();
        else if (is_command(&w, "export", 1))
            result = write_export(w[-1]);
        else if (is_command(&w, "run", 1))
            w = read_words(w[-1]);
        else if (is_command(&w, "memory", 0))
            result = show_memory();
        else
            fail("door", USAGE);
    }
    return result;
}
