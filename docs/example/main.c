/* Drives door.c from files, which stand in for flash and a microphone. Exits as `edgesv verify` does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "door.h"

#define USAGE                                                                                                \
    "usage: door EXPORT COMMAND...   (PCM is a file of mono s16le samples at the model's rate)\n"            \
    "  verify NAME PCM | identify PCM | listen PCM | enroll NAME PCM PCM PCM | memory"
#define FALSE_ACCEPT_RATE 0.001
#ifndef DOOR_RAM
#define DOOR_RAM (640 * 1024)
#endif

enum { BLOCK = 320, MAX_NEWCOMERS = 8 };

static _Alignas(64) char ram[DOOR_RAM];
static door front;
static const char *newcomers[MAX_NEWCOMERS];
static esv_export exported;

static _Noreturn void fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(2);
}

static void *allocate(size_t size) {
    void *memory = malloc(size + 1);
    if (!memory) fail("door", "out of memory");
    return memory;
}

static FILE *open_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, "cannot be opened");
    return file;
}

static void open_door(const char *path) {
    FILE *file = open_file(path);
    long size = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    if (size < 0 || size >= INT32_MAX || fseek(file, 0, SEEK_SET)) fail(path, "cannot be read");
    void *flash = allocate((size_t)size);
    esv_status status = door_open(&front, flash, fread(flash, 1, (size_t)size, file), ram, sizeof ram);
    if (status) fail(path, esv_status_text(status));
    fclose(file);
    exported = front.roster;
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

static door_recording record(const char *path, esv_take *take) {
    door_recording recording;
    float samples[BLOCK];
    FILE *file = open_file(path);
    door_begin(&front, &recording, take);
    for (size_t count; (count = read_block(file, samples));) door_feed(&front, &recording, samples, count);
    door_finish(&front, &recording);
    return recording;
}

static const char *name_of(int32_t index) {
    return index < exported.count ? esv_export_name(&exported, index) : newcomers[index - exported.count];
}

static int32_t find(const char *name) {
    int32_t index = front.roster.count - 1;
    while (index >= 0 && strcmp(name_of(index), name)) index--;
    return index;
}

static int decide(door_recording recording, int32_t claim) {
    door_decision d = door_decide(&front, &recording, claim, FALSE_ACCEPT_RATE);
    if (d.outcome == DOOR_ACCEPT) { /* the one place to drive a relay */
        printf("accept %.5f %.5f %s\n", d.score, d.threshold, name_of(d.index));
        return 0;
    }
    if (d.outcome == DOOR_ERROR) fail("door", d.reason);
    printf("%s %.5f %.5f %s\n", d.outcome == DOOR_RETRY ? "retry" : "reject", d.score, d.threshold, d.reason);
    return d.outcome == DOOR_RETRY ? 3 : 1;
}

/* Hands-free: the endpointer finds the utterances, and each is identified. */
static int listen(const char *path) {
    door_recording recording = {0};
    float samples[BLOCK];
    FILE *file = open_file(path);
    int result = 3;
    esv_status status =
        esv_endpointer_init(front.endpointer, esv_endpointer_size(front.frontend), front.frontend, 0.58f, 10);
    for (size_t count; !status && (count = read_block(file, samples));) {
        for (size_t done = 0, used; !status && done < count; done += used) {
            esv_piece piece;
            status = esv_endpointer_feed(front.endpointer, samples + done, count - done, &used, &piece);
            if (!piece.count) continue;
            if (!recording.take) door_begin(&front, &recording, front.take);
            door_feed(&front, &recording, piece.samples, (size_t)piece.count);
            if (!piece.last) continue;
            door_finish(&front, &recording);
            if (!piece.background) result = decide(recording, DOOR_ANYONE);
            recording.take = NULL;
        }
    }
    if (status) fail(path, esv_status_text(status));
    if (!recording.take) return result;
    door_finish(&front, &recording); /* the file ended before a pause did */
    return recording.heard == ESV_HEARD_SPEECH ? decide(recording, DOOR_ANYONE) : result;
}

static int enroll(const char *name, char **paths) {
    static char *people; /* what firmware would write to flash */
    static esv_site *saved_site;
    esv_export *roster = &front.roster;
    const esv_gmm *ubm = esv_door_ubm(front.adapted);
    if (!*name) fail("door", "a name cannot be empty");
    if (find(name) >= 0) fail(name, "is already enrolled");
    if (roster->count - exported.count == MAX_NEWCOMERS) fail(name, "there is no room");
    if (!people) {
        people = allocate((size_t)(exported.count + MAX_NEWCOMERS) * roster->step);
        if (exported.count) memcpy(people, exported.people, (size_t)exported.count * roster->step);
        saved_site = allocate(esv_site_size(ubm));
    }
    door_recording takes[DOOR_TAKES];
    for (int i = 0; i < DOOR_TAKES; i++)
        takes[i] = record(paths[i], i ? allocate(esv_take_size(ubm)) : front.take);
    esv_site *site = allocate(esv_site_size(ubm));
    door_decision d =
        door_enroll(&front, takes, (esv_person *)(people + (size_t)roster->count * roster->step), site);
    if (d.outcome == DOOR_ERROR) fail(name, d.reason);
    if (d.outcome == DOOR_ACCEPT) {
        newcomers[roster->count++ - exported.count] = name;
        roster->people = people;
        roster->site = memcpy(saved_site, site, esv_site_size(ubm));
        if (door_adapt(&front, roster->site)) fail(name, esv_status_text(front.broken));
        printf("enrolled %s\n", name);
    } else {
        printf("refused %s take %d\n", d.reason, (int)d.index + 1);
    }
    free(site);
    for (int i = 1; i < DOOR_TAKES; i++) free(takes[i].take);
    return d.outcome != DOOR_ACCEPT;
}

static int show_memory(void) {
    const esv_gmm *ubm = esv_door_ubm(front.adapted);
    size_t enrolling = (DOOR_TAKES - 1) * esv_take_size(ubm) + esv_person_size(ubm) + esv_site_size(ubm);
    printf("kernel %s stream %lu door %lu enrolling %lu\n", esv_kernel_name(esv_best_kernel()),
           (unsigned long)(front.scratch_size + esv_take_size(ubm)), (unsigned long)front.used,
           (unsigned long)enrolling);
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 3) fail("door", USAGE);
    open_door(argv[1]);
    int result = 2;
    for (int at = 2; at < argc;) {
        const char *command = argv[at++];
        if (!strcmp(command, "verify") && at + 2 <= argc) {
            int32_t claim = find(argv[at]);
            if (claim < 0) fail(argv[at], "is not enrolled");
            result = decide(record(argv[at + 1], front.take), claim), at += 2;
        } else if (!strcmp(command, "identify") && at < argc) {
            result = decide(record(argv[at++], front.take), DOOR_ANYONE);
        } else if (!strcmp(command, "listen") && at < argc) {
            result = listen(argv[at++]);
        } else if (!strcmp(command, "enroll") && at + 1 + DOOR_TAKES <= argc) {
            result = enroll(argv[at], argv + at + 1), at += 1 + DOOR_TAKES;
        } else if (!strcmp(command, "memory")) {
            result = show_memory();
        } else {
            fail("door", USAGE);
        }
    }
    return result;
}
