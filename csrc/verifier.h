/* What the firmware's layer shares: verifier.c, recent.c and writer.c. */
#ifndef ESV_VERIFIER_H
#define ESV_VERIFIER_H

#include "records.h"

struct esv_verifier {
    const void *file;
    esv_model model;
    esv_export export;
    esv_roster roster;
    esv_sizes sizes;
    esv_frontend *frontend;
    esv_door *door;
    esv_take *take;
    void *scratch;                  /* a stream while it records, and otherwise a work area */
    void *spare;                    /* the end of that memory, which no work reaches: a take or a record */
    const esv_recording *recording; /* the one that is using it */
    char today[11];                 /* empty until it is known */
    esv_status broken;              /* unless this is ESV_OK, nothing is accepted */
};

static inline size_t esv_aligned(size_t size) { return (size + 63) / 64 * 64; }

static inline const esv_person *esv_record(const esv_verifier *verifier, const void *records,
                                           int32_t person) {
    return (const esv_person *)((const char *)records + (size_t)person * verifier->sizes.person);
}

/* Learning leaves a record's takes as they were. */
static inline bool esv_same_enrolment(const esv_person *one, const esv_person *other) {
    return !memcmp(one->embeddings, other->embeddings, sizeof one->embeddings) &&
           !memcmp(one->outlines, other->outlines, sizeof one->outlines);
}

static inline const char *esv_next_name(const char *name) { return name + strlen(name) + 1; }

/* Whether the text is the pattern, with any digit for each 0. */
static inline bool esv_has_form(const char *text, const char *pattern) {
    for (; *pattern; text++, pattern++)
        if (*pattern == '0' ? *text < '0' || *text > '9' : *text != *pattern) return false;
    return !*text;
}

/* The export's details of one of the roster's people, which start with their last valid day if they have one.
 * They are empty for someone who enrolled here. */
const char *esv_verifier_details(const esv_verifier *verifier, int32_t person);
/* As esv_verifier_decide, at any share of a rate. */
esv_decision esv_verifier_compare(esv_verifier *verifier, const esv_recording *recording, int32_t claim,
                                  double false_accept_rate, double share);
/* Leaves the person's new record in `spare`. */
esv_status esv_verifier_learn(esv_verifier *verifier, const esv_take *take, int32_t person);

#endif
