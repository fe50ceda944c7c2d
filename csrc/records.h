/* The default system's objects, which its files share. */
#ifndef ESV_RECORDS_H
#define ESV_RECORDS_H

#include "internal.h"

enum {
    ESV_TOP = 5,
    ESV_TAKE_FRAMES = 600,
    ESV_TAKE_BLOCK = 64, /* frames that are unpacked at once */
    ESV_KEPT_TAKES = 4,
    /* An outline is a phrase's coarse course: the low cepstra and their deltas, every 40 ms. */
    ESV_OUTLINE_FRAMES = 4,
    ESV_OUTLINE_DIMS = 32,
    ESV_OUTLINE_STEPS = 96,
    ESV_TAKE_STEPS = ESV_TAKE_FRAMES / ESV_OUTLINE_FRAMES,
    ESV_TRIANGLE = ESV_EMBEDDING * (ESV_EMBEDDING + 1) / 2
};
#define ESV_REFERENCE_RATE 0.001
#define ESV_LOOSEST_RATE 0.5
#define ESV_TAKE_SCALE 24.f /* steps of a take's features in one standard deviation */

struct esv_take {
    const esv_gmm *ubm;
    int kept;                             /* frames in `features` */
    int narrow;                           /* some of it is telephone audio */
    char prompt[12];                      /* the digits that it should say, if any */
    float frames, clarity, snr, sameness; /* of all the speech */
    float embedding[ESV_EMBEDDING];       /* the sum of the segments', by their frames */
    int8_t features[];
};

struct esv_person {
    float direction[ESV_EMBEDDING], length; /* of the mean of the takes' embeddings */
    float takes, clarity;
    int32_t kept;     /* takes in the arrays below */
    uint8_t next;     /* which of them gives way next */
    uint8_t narrow;   /* they are telephone audio */
    uint8_t learnt;   /* the share of the takes that is learnt, in 255ths */
    uint8_t sameness; /* the mean of the takes', in 255ths */
    int32_t steps[ESV_KEPT_TAKES];
    int8_t embeddings[ESV_KEPT_TAKES][ESV_EMBEDDING];
    int8_t outlines[ESV_KEPT_TAKES][ESV_OUTLINE_DIMS][ESV_OUTLINE_STEPS];
    float counts[]; /* then each Gaussian's mean feature, as int16_t */
};

struct esv_site {
    int32_t voices;
    float sum[ESV_EMBEDDING], scatter[ESV_TRIANGLE]; /* a lower triangle, row by row */
    float stats[];
};

/* The adapted mixture follows the struct. */
struct esv_door {
    esv_fusion fusion;
    esv_mode mode;
    int32_t voices;
    float centre[ESV_EMBEDDING], factor[ESV_TRIANGLE]; /* Cholesky's, of what to discount */
};
enum { ESV_DOOR_BYTES = (sizeof(struct esv_door) + 63) / 64 * 64 };

/* How esv_work_size bytes are shared out. The last three overlap the first three and `align`. */
typedef struct {
    float *stats, *voice, *block, *posteriors, *align, *outline, *pattern, *likeness, *earned;
    uint16_t *gaussians;
    size_t floats;
} esv_work;

esv_work esv_share_work(const esv_gmm *ubm, void *memory);

enum { ESV_FLUTTER_DIMS = 32, ESV_FLUTTER_ROWS = 12 /* frames that are compared at once */ };

/* The same bytes, as esv_overlap uses them. */
typedef struct {
    float theirs[ESV_FLUTTER_DIMS][ESV_TAKE_FRAMES], own[ESV_FLUTTER_ROWS][ESV_FLUTTER_DIMS];
    float likeness[ESV_FLUTTER_ROWS][ESV_TAKE_FRAMES];
    float earned[2 * ESV_TAKE_FRAMES]; /* by lag */
} esv_playback_work;

static inline int esv_stats_count(const esv_gmm *ubm) { return ubm->components * (ubm->dims + 1); }

/* Unpacks one block into the work area, and points at its part of the alignment there. */
esv_alignment esv_take_block(const esv_take *take, int first, const esv_work *work);
void esv_take_align(const esv_gmm *ubm, const esv_take *take, const esv_work *work);
void esv_take_direction(const esv_take *take, float *direction);
/* The sum of some frames' lowest cepstra and deltas, as `size` values of length 1. */
void esv_take_step(const esv_take *take, int first, int frames, int size, float *step);
/* Writes the take's outline, one row of length 1 for each step, and returns their number. */
int esv_take_outline(const esv_take *take, float *outline);

typedef struct {
    float likeness;  /* from 0 to 1 */
    float weakest;   /* that of the word that is heard least */
    float misplaced; /* how much better a syllable fits another place in the phrase than its own */
    int spare;       /* steps before and after the phrase */
    esv_ending ending;
    float voice; /* what the match says of who is speaking */
} esv_phrase_match;

/* How well the outline in the work area follows the person's. */
esv_phrase_match esv_match_phrase(const esv_kernels *kernels, const esv_person *person, int steps,
                                  const esv_work *work);

enum {
    ESV_DIGITS = 10,
    ESV_DIGIT_STATES = 12, /* sounds in a digit. Every other one may be passed over */
    ESV_DIGIT_DIMS = 56,
    ESV_DIGIT_FRAMES = 2, /* in a step */
    ESV_DIGIT_SOUNDS = ESV_DIGIT_STATES * ESV_DIGITS,
    ESV_DIGIT_LANES = 12,    /* the digits, in whole vectors */
    ESV_DIGIT_COLUMNS = 128, /* and so the sounds */
    ESV_DIGIT_ROWS = 12,     /* steps that are compared at once */
    ESV_DIGIT_STEPS = ESV_TAKE_FRAMES / ESV_DIGIT_FRAMES,
    ESV_DIGIT_PLACES = ESV_MOST_DIGITS * (ESV_DIGIT_STATES + 1) + 1
};

/* In prompted mode this follows a person's record. Sounds are in order of state, and then of digit. */
typedef struct {
    float weights[ESV_DIGIT_SOUNDS];
    int8_t sounds[ESV_DIGIT_DIMS][ESV_DIGIT_SOUNDS];
    float takes, steadiness; /* how well a take matches the others */
    int16_t accents[ESV_DIGIT_SOUNDS]
                   [ESV_DIGIT_DIMS]; /* sums of how each differs from the mixture's nearest */
} esv_digits;

static inline esv_digits *esv_own_digits(const esv_gmm *ubm, esv_person *person) {
    return (esv_digits *)((char *)person + esv_person_size(ubm));
}

typedef struct {
    float pattern[ESV_DIGIT_DIMS][ESV_DIGIT_COLUMNS], sums[ESV_DIGIT_SOUNDS][ESV_DIGIT_DIMS];
    float sounds[ESV_DIGIT_ROWS][ESV_DIGIT_DIMS], likeness[ESV_DIGIT_ROWS][ESV_DIGIT_COLUMNS];
    float any[ESV_DIGIT_STATES + 2][ESV_DIGIT_LANES], asked[ESV_DIGIT_PLACES];
    uint8_t moves[ESV_DIGIT_STEPS][ESV_DIGIT_PLACES];
} esv_digit_work;
_Static_assert(sizeof(esv_digit_work) <=
                   sizeof(float) * ESV_OUTLINE_STEPS * (ESV_OUTLINE_DIMS + 2 * ESV_TAKE_STEPS),
               "it lies where a phrase's pattern, likeness and earnings would");

/* How well the take says its prompt, in that person's way. A digit is a word, and `misplaced` is how much
 * better some other string fits, as a share of what one digit earns. The take is aligned to `ubm`. */
esv_phrase_match esv_match_digits(const esv_gmm *ubm, const esv_digits *digits, const esv_take *take,
                                  const esv_work *work);
/* Adds the takes' digits, and says how well each take matches all the rest. */
esv_status esv_find_digits(esv_digits *digits, const esv_take *const *takes, int count, const esv_work *work,
                           esv_phrase_match *matches);
/* As esv_compare. With `words`, they have been matched already. */
esv_status esv_weigh(const esv_door *door, const esv_take *take, const esv_person *const *people,
                     int32_t count, const esv_phrase_match *words, void *work, esv_evidence *evidence);

/* A limit between that of a noisy door and that in quiet, where more can be asked of a match. */
static inline float esv_limit(const float limits[2], const esv_evidence *evidence) {
    return limits[0] + (limits[1] - limits[0]) * evidence->terms[ESV_TERM_QUIET];
}

/* Telephone audio is compared with nothing but its like. */
static inline esv_reason esv_band_refusal(int narrow, int enrolled_narrow) {
    return !narrow == !enrolled_narrow ? ESV_NO_REASON : narrow ? ESV_NARROW_BAND : ESV_WIDE_BAND;
}

static inline bool esv_is_band(int32_t reason) {
    return reason == ESV_NARROW_BAND || reason == ESV_WIDE_BAND;
}

static inline esv_decision esv_failure(esv_status status) {
    return (esv_decision){ESV_FAILED, ESV_ERROR, status, ESV_NOBODY, NAN, NAN, false, false, false};
}

static inline esv_reason esv_verdict_reason(esv_verdict verdict) {
    return !verdict ? ESV_NO_REASON : verdict == ESV_WRONG_PHRASE ? ESV_OTHER_PHRASE : ESV_OTHER_VOICE;
}

void esv_kept_embedding(const esv_person *person, int take, float *embedding);
/* Checks the record, and writes its statistics. */
esv_status esv_person_stats(const esv_gmm *ubm, const esv_person *person, float *stats);
/* The embedding of length 1 that is left after the door's centre and its discounts. Returns the
 * share of `length` that was left before that scaling. */
float esv_door_whiten(const esv_door *door, const float *direction, float length, float *out);

#endif
