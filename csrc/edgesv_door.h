/* All that a door's firmware needs. docs/example is a whole program.
 *
 * The library never allocates, does no I/O and never calls back. The memory that it is given must be aligned
 * for a double, and is fastest when aligned to 64 bytes. Audio is mono at the model's rate, at any scale.
 */
#ifndef EDGESV_DOOR_H
#define EDGESV_DOOR_H

#include <stddef.h>
#include <stdint.h>

#define ESV_VERSION_MAJOR 0
#define ESV_VERSION_MINOR 2
#define ESV_VERSION_PATCH 0
/* For comparisons: 1.2.3 is 10203. */
#define ESV_VERSION (10000 * ESV_VERSION_MAJOR + 100 * ESV_VERSION_MINOR + ESV_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ESV_OK,
    ESV_INVALID,         /* an argument is out of range or past a compile-time maximum */
    ESV_BAD_MEMORY,      /* the memory is too small or misaligned */
    ESV_NOT_FINITE,      /* an input holds NaN, an infinity or an absurd magnitude */
    ESV_UNSUPPORTED,     /* this build or this CPU lacks the kernel, or the file needs onnxruntime */
    ESV_TOO_LITTLE_DATA, /* the statistics cannot support an estimate */
    ESV_SINGULAR,        /* the equations have no stable solution */
    ESV_DAMAGED,         /* a file or a record is cut off, altered or of another kind */
    ESV_NEWER            /* a file has a later format than this library knows */
} esv_status;

const char *esv_status_text(esv_status status);

/* ---- Decisions ---- */

typedef enum { ESV_FAILED, ESV_RETRY, ESV_REJECT, ESV_ACCEPTED } esv_outcome;

/* docs/python.md explains each. */
typedef enum {
    ESV_NO_REASON,
    ESV_NO_SPEECH,
    ESV_TOO_LITTLE_SPEECH,
    ESV_NOT_SPEECH,
    ESV_NARROW_BAND,
    ESV_WIDE_BAND,
    ESV_WRONG_RATE,
    ESV_DISTORTED,
    ESV_TOO_NOISY,
    ESV_CLIPPED,
    ESV_BAD_SAMPLES,
    ESV_LOW_RESOLUTION,
    ESV_OTHER_VOICE,
    ESV_OTHER_PHRASE,
    ESV_NOBODY_ENROLLED,
    ESV_NEAR_MISS,
    ESV_LOCKED_OUT,
    ESV_TOO_FEW_TAKES,
    ESV_TOO_MUCH_SPEECH,
    ESV_DUPLICATE_TAKE,
    ESV_PLAYBACK,
    ESV_NO_PROMPT,
    ESV_EXPIRED,
    ESV_WRONG_CLOCK,
    ESV_ERROR /* a status says which */
} esv_reason;

/* As Python names it, such as "different_voice". It is empty for ESV_NO_REASON. */
const char *esv_reason_text(esv_reason reason);

enum { ESV_ANYONE = -1, ESV_NOBODY = -1 };

typedef struct {
    esv_outcome outcome; /* zeros are a failure */
    esv_reason reason;
    esv_status status;
    int32_t who;            /* the best match, even if refused; ESV_NOBODY if nothing was scored */
    float score, threshold; /* the score is NaN if there is none */
    int32_t on_phrase;      /* no phrase check ruled everyone out */
    int32_t near;           /* on the phrase, and ten times the false accept rate would pass it */
    int32_t confident;      /* accepted clearly and cleanly enough to learn from */
} esv_decision;

/* ---- The verifier: an export's model, and people to compare with ---- */

typedef struct esv_verifier esv_verifier;
typedef struct esv_frontend esv_frontend;
typedef struct esv_take esv_take;     /* what is kept of one recording */
typedef struct esv_person esv_person; /* a plain record, fit for flash */
typedef struct esv_site esv_site;     /* a record too: what the door pools from its people */

typedef struct {
    size_t verifier, take, person, site;
    size_t recording; /* the part of the verifier's memory that hearing needs */
} esv_sizes;

/* It is only read, and may lie in flash. */
typedef struct {
    int32_t count;
    const char *names;    /* UTF-8, each ending in a NUL */
    const void *people;   /* their records, end to end */
    const void *enrolled; /* the same without anything learnt; with NULL, nothing is */
    const esv_site *site;
} esv_roster;

/* `file` is what `edgesv export` wrote. It and `memory` must outlive the verifier, which is NULL after a
 * failure. The functions below then fail too. */
esv_status esv_verifier_open(esv_verifier **verifier, const void *file, size_t size, void *memory,
                             size_t bytes);
esv_sizes esv_verifier_sizes(const esv_verifier *verifier);
const esv_frontend *esv_verifier_frontend(const esv_verifier *verifier);
/* The export's, until esv_verifier_use gives it another. */
esv_roster esv_verifier_roster(const esv_verifier *verifier);
/* One of the export's people without anything learnt. NULL if there is no such person. */
const esv_person *esv_verifier_enrolled(const esv_verifier *verifier, int32_t person);
/* Writes the site of these people. Make it again after an enrolment or a removal, and now and then after
 * learning. */
esv_status esv_verifier_pool(esv_verifier *verifier, const esv_roster *roster, esv_site *site);
esv_status esv_verifier_use(esv_verifier *verifier, const esv_roster *roster);

/* Today's, as in "2030-01-31". It never goes back. Until it is set, people with a last valid day are refused.
 */
esv_status esv_verifier_set_date(esv_verifier *verifier, const char *date);

typedef struct {
    esv_take *take;
    int32_t frames;    /* of speech */
    esv_reason reason; /* why it cannot be scored, if so */
    double seconds;    /* of audio */
} esv_recording;

/* In blocks of any size. `take` is memory for one, or NULL for the verifier's own. Any other call that
 * changes the verifier cuts the recording off. Failures show in its decision. */
void esv_recording_begin(esv_verifier *verifier, esv_recording *recording, esv_take *take);
void esv_recording_feed(esv_verifier *verifier, esv_recording *recording, const float *samples, size_t count);
void esv_recording_finish(esv_verifier *verifier, esv_recording *recording);
/* In prompted mode, the digits that a finished recording should say. A policy gives its own. */
esv_status esv_recording_ask(const esv_recording *recording, const char *digits);

/* `claim` is a person's index, or ESV_ANYONE. This only compares: each call is another chance for a stranger.
 */
esv_decision esv_verifier_decide(esv_verifier *verifier, const esv_recording *recording, int32_t claim,
                                 double false_accept_rate);

typedef struct {
    esv_reason reason;
    int32_t take; /* to record again, or -1 */
    esv_status status;
} esv_refusal;

/* From up to eight recordings, each with a take of its own. With ESV_NO_REASON, `person` is a record to keep.
 */
esv_refusal esv_verifier_enrol(esv_verifier *verifier, const esv_recording *recordings, int32_t count,
                               esv_person *person);

/* ---- The policy: second tries, lock-outs and learning. docs/loop.md has the rules ---- */

typedef struct {
    int32_t unlock_by_voice_alone, learn, failures_before_delay;
    double first_delay_seconds, longest_delay_seconds;
    double prompt_seconds; /* within which its answer must begin */
} esv_policy_settings;

esv_policy_settings esv_policy_defaults(void);

/* The failures of a person or of the door, which start as zeros. Keep them through a restart, and then set
 * both times to that of the boot. */
typedef struct {
    int32_t failures;
    double failed_at, talk, talked_at;
} esv_tally;

typedef enum { ESV_SAVE_LATER, ESV_SAVE_SOON, ESV_SAVE_NOW } esv_urgency;

typedef struct {
    esv_decision decision;
    int32_t unlock;      /* open for this alone */
    double wait_seconds; /* until the next try counts */
    int32_t learnt, log;
    int32_t near_miss; /* the next try may be joined to this one */
    esv_tally tally;   /* the claimed person's or the door's, as it is now */
    esv_urgency save;  /* before answering with ESV_SAVE_NOW, or cutting the power would give free tries */
    int32_t changed;   /* with `record`: whose it replaces in the roster */
    const esv_person *record; /* NULL, or valid until the verifier's next call */
} esv_policy_verdict;

typedef struct esv_policy esv_policy;

/* It remembers so many attempts, up to five. With none it never joins two tries, and learns only phrases. */
size_t esv_policy_size(const esv_verifier *verifier, int32_t attempts);
/* Initialise it again when people's indices change. */
esv_status esv_policy_init(esv_policy *policy, size_t bytes, esv_verifier *verifier,
                           const esv_policy_settings *settings);
/* `now` is in seconds, and never goes back. `tallies` has the door's and then each person's, and is updated.
 */
esv_policy_verdict esv_policy_attempt(esv_policy *policy, const esv_recording *recording, int32_t claim,
                                      double false_accept_rate, double now, esv_tally *tallies);

enum { ESV_PROMPT_DIGITS = 5 };

/* In prompted mode, each attempt needs new digits from this. `random` must come from a secure generator. They
 * replace the last, whoever's those were; if they went unanswered, that person's tally has one more failure.
 */
esv_policy_verdict esv_policy_prompt(esv_policy *policy, int32_t claim, uint64_t random, double now,
                                     esv_tally *tallies, char digits[ESV_PROMPT_DIGITS + 1]);

/* ---- Writing the verifier's roster as an export, for a PC or another door ---- */

typedef struct {
    const esv_verifier *verifier;
    char date[24];
    uint64_t checksum[2], starts[20], sizes[20], at;
    int32_t part, item;
    size_t within;
} esv_writer;

/* `date` is given to those who enrolled here, as in "2030-01-31T08:00:00Z". Returns the file's size, or 0. */
uint64_t esv_writer_init(esv_writer *writer, const esv_verifier *verifier, const char *date);
/* Copies out the next bytes, and returns how many there were. */
size_t esv_writer_read(esv_writer *writer, void *bytes, size_t size);

/* ---- Endpointer: endless audio to utterances, each a recording of its own ---- */

typedef struct esv_endpointer esv_endpointer;

/* Part of an utterance, which starts 0.2 s before its first sound. Valid until the endpointer's next call. */
typedef struct {
    const float *samples;
    int32_t count;
    int32_t last;       /* the utterance ends with this piece */
    int32_t background; /* with `last`: it was only a change in the noise, so drop it */
} esv_piece;

size_t esv_endpointer_size(const esv_frontend *frontend);
/* An utterance ends after a pause (0.1 to 10 s, and 0.58 suits a pass-phrase; 1.5 times that after one short
 * sound), or when it has lasted `longest_seconds` (1 to 600). Initialise it again after a gap in the audio or
 * an error. */
esv_status esv_endpointer_init(esv_endpointer *endpointer, size_t bytes, const esv_frontend *frontend,
                               float pause_seconds, float longest_seconds);
/* Takes samples, at any scale, until they run out or there is a piece; `used` says how many, and may be 0.
 * Call again with the rest. The utterances do not depend on how the audio is cut into calls. */
esv_status esv_endpointer_feed(esv_endpointer *endpointer, const float *samples, size_t count, size_t *used,
                               esv_piece *piece);
/* For listening to the words, and not for a pause: how long the open utterance has been silent, in seconds,
 * and a new length for the pause. One that has passed already ends it with the next samples. */
float esv_endpointer_quiet(const esv_endpointer *endpointer);
esv_status esv_endpointer_wait(esv_endpointer *endpointer, float pause_seconds);

#ifdef __cplusplus
}
#endif
#endif
