/* A door controller on libedgesv: it decides and enrols as the Python package does, without I/O or an
 * allocator. Copy it into your firmware. main.c drives it. */
#ifndef DOOR_H
#define DOOR_H

#include "edgesv.h"

enum { DOOR_ANYONE = -1, DOOR_TAKES = ESV_PHRASE_TAKES };

typedef struct {
    esv_model model;
    esv_export roster; /* the people and their site, which are only read and may lie in flash */
    esv_frontend *frontend;
    esv_door *adapted;
    esv_endpointer *endpointer;
    void *scratch; /* a stream while it records, and otherwise a work area */
    size_t scratch_size, used;
    esv_take *take;
    const void *recording; /* the one that is using the scratch memory */
    esv_status broken;     /* unless this is ESV_OK, nothing is accepted */
} door;

/* One recording. */
typedef struct {
    esv_take *take; /* esv_take_size bytes, from the caller or the door's own */
    int32_t frames;
    esv_heard heard;
} door_recording;

typedef enum { DOOR_ERROR, DOOR_RETRY, DOOR_REJECT, DOOR_ACCEPT } door_outcome;

typedef struct {
    door_outcome outcome; /* open for DOOR_ACCEPT alone */
    const char *reason;
    int32_t index; /* of the person who was accepted, or of the take to record again; otherwise -1 */
    float score, threshold;
} door_decision;

/* `file` is what `edgesv export` wrote. It and `memory` must outlive the door. */
esv_status door_open(door *d, const void *file, size_t size, void *memory, size_t bytes);

/* In blocks of any size. Any other call on the door cuts the recording off. Failures show in its decision. */
void door_begin(door *d, door_recording *recording, esv_take *take);
void door_feed(door *d, door_recording *recording, const float *samples, size_t count);
void door_finish(door *d, door_recording *recording);

/* `claim` is a person's index, or DOOR_ANYONE to identify. */
door_decision door_decide(door *d, const door_recording *recording, int32_t claim, double false_accept_rate);

/* On DOOR_ACCEPT, `person` and `site` are records to save. Then put them in the roster and call door_adapt.
 */
door_decision door_enroll(door *d, const door_recording takes[DOOR_TAKES], esv_person *person,
                          esv_site *site);
/* NULL is a site where nobody has enrolled. */
esv_status door_adapt(door *d, const esv_site *site);

#endif
