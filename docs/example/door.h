/* A door controller on libedgesv, to copy into your firmware. The library decides; this keeps its records in
 * flash. main.c drives it. */
#ifndef DOOR_H
#define DOOR_H

#include "edgesv_door.h"

#define DOOR_ANYONE ESV_ANYONE
#define DOOR_ACCEPT ESV_ACCEPTED

/* What outlasts a restart. Here it is written with memcpy; give door.c your flash driver's call. */
typedef struct {
    int32_t count, room;             /* people, and the most that the arrays hold */
    char *names, *people, *enrolled; /* DOOR_NAME_BYTES, and a record twice, for each */
    esv_site *site;
    esv_tally *tallies; /* one more than the people */
} door_flash;

enum { DOOR_NAME_BYTES = 64 };

typedef struct {
    esv_verifier *verifier;
    esv_endpointer *endpointer;
    esv_policy *policy;
    esv_take *take; /* NULL, which is the verifier's own */
    door_flash *flash;
    size_t used;
} door;

typedef esv_recording door_recording;

/* `file` is what `edgesv export` wrote. It and `memory` must outlive the door. The policy gets what memory is
 * left, to remember attempts in. */
esv_status door_open(door *d, const void *file, size_t size, void *memory, size_t bytes);
/* After each boot, to use the policy or to enrol. Flash with nobody in it first gets the export's people. */
esv_status door_attach(door *d, door_flash *flash);

#define door_begin(d, recording, take) esv_recording_begin((d)->verifier, recording, take)
#define door_feed(d, recording, samples, count) esv_recording_feed((d)->verifier, recording, samples, count)
#define door_finish(d, recording) esv_recording_finish((d)->verifier, recording)
#define door_decide(d, recording, claim, rate) esv_verifier_decide((d)->verifier, recording, claim, rate)

/* As door_decide, with lock-outs, second tries and learning. `now` is in seconds since the boot. */
esv_policy_verdict door_try(door *d, const door_recording *recording, int32_t claim, double rate, double now);
/* `spare` is memory for a person's record. */
esv_refusal door_enroll(door *d, const char *name, const door_recording *takes, int32_t count, void *spare);

#endif
