/* The parts that a verifier is made of. The Python package builds on these.
 *
 *     samples -> esv_stream -> esv_take -+-> esv_enrol_check -> esv_person_add -> esv_site_add ->
 * esv_door_init
 *                                        +-> esv_compare -> esv_decide -> esv_policy_step
 *
 * For each object, ask for its size, supply that many bytes and initialise them; a size of 0 means that the
 * arguments are invalid or past a maximum in config.h. These objects survive a byte copy. Whatever a function
 * takes as const may be shared between threads.
 */
#ifndef EDGESV_PARTS_H
#define EDGESV_PARTS_H

#include "edgesv_kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Front end: samples to features ---- */

typedef enum { ESV_NORM_NONE, ESV_NORM_LEVEL, ESV_NORM_MEAN_VARIANCE } esv_normalisation;

typedef struct {
    int32_t sample_rate;
    int32_t frame_length; /* samples under the Hamming window */
    int32_t frame_shift;  /* samples; speech detection expects about 10 ms */
    int32_t bands;        /* triangular mel bands from low_hz to high_hz */
    float low_hz, high_hz;
    float preemphasis;
    float energy_floor;     /* least energy of a band, as a share of its mean */
    float exponent;         /* power law on each band over its mean; 0 takes the logarithm */
    int32_t cepstra;        /* from c0; a frame of features holds these, then their deltas */
    int32_t normalisation;  /* an esv_normalisation; LEVEL takes out the mean of c0 alone */
    float speech_margin_db; /* how far speech stands over the noise floor; 0 keeps every frame */
    float speech_range_db;  /* how far under a band's peak that floor may lie */
    int32_t segment_frames; /* frames that a stream holds */
} esv_frontend_settings;

enum { ESV_EMBEDDING = 192, ESV_NETWORK_BANDS = 64, ESV_MAX_LAYERS = 15 };

typedef enum { ESV_NO_LAYER, ESV_CONVOLUTION, ESV_POOLING } esv_layer_kind;

/* docs/formats.md describes each field. */
typedef struct {
    uint32_t kind; /* an esv_layer_kind */
    int32_t taps, stride, dilation;
    int32_t bands, channels, span, band_stride;
    int32_t outputs, rectify, residual, bits;
    uint32_t matrix, bias, vector, run;
} esv_layer;

/* It points into a model. Without `layers` there is no such network. */
typedef struct {
    const esv_layer *layers; /* ESV_MAX_LAYERS + 1, of which the unused are zeros */
    const void *weights;
    size_t size;
} esv_network;

typedef struct {
    esv_network cleaner; /* finds the nearest talker, and takes the room and the noise out of their bands */
    esv_network speaker; /* gives the embedding */
} esv_networks;

/* From its part of a file, which may be empty. */
esv_status esv_network_read(const void *part, size_t size, esv_network *network);

size_t esv_frontend_size(const esv_frontend_settings *settings);
/* `networks` may be NULL. What it points into must outlive the front end. */
esv_status esv_frontend_init(esv_frontend *frontend, size_t bytes, const esv_frontend_settings *settings,
                             const esv_networks *networks, esv_kernel kernel);

/* One recording on its way through a front end, which must outlive it. */
typedef struct esv_stream esv_stream;

/* Normalised features of the speech in a few seconds of audio. Valid until the stream's next call. */
typedef struct {
    const float *features;
    int32_t frames;
    float clarity;                  /* decibels over the noise floor */
    float embedding[ESV_EMBEDDING]; /* the network's, of length 1; zeros without one */
    const int32_t *times;           /* of the frames, in frames from the recording's start */
    float snr;                      /* decibels of power over the noise's */
    float sameness;                 /* the cosine that two strangers' embeddings would have in such audio */
    int32_t narrow;                 /* it is telephone audio */
} esv_segment;

typedef enum {
    ESV_HEARD_SPEECH,
    ESV_HEARD_NOTHING,     /* silence, a steady sound or a click */
    ESV_HEARD_TOO_LITTLE,  /* less speech than was asked for */
    ESV_HEARD_OTHER_SOUND, /* beeps, knocks, or speech at the wrong rate or badly distorted */
    ESV_HEARD_NARROW_BAND, /* the upper bands are empty, as in upsampled telephone audio */
    ESV_HEARD_TOO_NOISY,
    ESV_HEARD_CLIPPED,
    ESV_HEARD_BAD_SAMPLES
} esv_heard;

size_t esv_stream_size(const esv_frontend *frontend);
esv_status esv_stream_init(esv_stream *stream, size_t bytes, const esv_frontend *frontend);
/* Says that the samples were recorded at a lower rate. It also notices that by itself, but less surely. */
void esv_stream_narrow(esv_stream *stream);
/* Takes samples, at any scale, until they run out or a segment closes; `used` says how many. Call
 * again with the rest. The features do not depend on how the audio is cut into calls. */
esv_status esv_stream_feed(esv_stream *stream, const float *samples, size_t count, size_t *used,
                           esv_segment *segment);
/* Closes the last segment and wipes the samples. Initialise the stream again for the next recording. */
esv_status esv_stream_finish(esv_stream *stream, esv_segment *segment);
/* Frames of speech so far, with an estimate for the open segment: for progress displays. */
int32_t esv_stream_progress(esv_stream *stream);
/* How far the closed segments' speech stands over the noise, in decibels: for choosing a channel. */
float esv_stream_clarity(const esv_stream *stream);
/* Their frames that are a voice, whether or not it can be scored. */
int32_t esv_stream_voice(const esv_stream *stream);
/* Its power over that of the noise, in decibels. NaN if there was no voice. */
float esv_stream_snr(const esv_stream *stream);
/* Why the closed segments cannot be scored, given that `min_frames` of speech are needed. Act on no score
 * unless this is ESV_NO_REASON. */
esv_reason esv_stream_reason(const esv_stream *stream, int32_t min_frames);
/* The same, in fewer kinds. */
esv_heard esv_stream_heard(const esv_stream *stream, int32_t min_frames);

/* ---- Gaussian mixture with diagonal covariances ---- */

typedef struct esv_gmm esv_gmm;

size_t esv_gmm_size(int32_t components, int32_t dims);
esv_status esv_gmm_init(esv_gmm *gmm, size_t bytes, int32_t components, int32_t dims, const float *weights,
                        const float *means, const float *variances, esv_kernel kernel);

/* ---- The default system: the network, an adaptive mixture and a phrase match, fused ---- */

typedef enum { ESV_PHRASE_MODE, ESV_FREE_MODE, ESV_PROMPTED_MODE, ESV_MODE_COUNT } esv_mode;

/* The least speech, in milliseconds, that the thresholds hold for. A phrase is enrolled from takes that
 * would each do as an attempt. */
enum { ESV_LEAST_ATTEMPT_MS = 600, ESV_LEAST_FREE_ENROLMENT_MS = 3000, ESV_PHRASE_TAKES = 3 };

/* A score is a weighted sum of these terms. Those that name the network, the mixture or the phrase are
 * evidence. The others describe the trial, and keep strangers' scores on one scale. */
typedef enum {
    ESV_TERM_NETWORK,
    ESV_TERM_MIXTURE,
    ESV_TERM_PHRASE,
    ESV_TERM_QUIET_MIXTURE,
    ESV_TERM_QUIET_PHRASE,
    ESV_TERM_CLARITY,
    ESV_TERM_LENGTH,
    ESV_TERM_TAKES,
    ESV_TERM_DISCOUNT,
    ESV_TERM_OWN_FIT,
    ESV_TERM_ONE,
    ESV_TERM_QUIET_NETWORK,
    ESV_TERM_QUIET,
    ESV_TERM_MISMATCH,
    ESV_TERM_CLARITY_SQUARED,
    ESV_TERM_VOICES,
    ESV_TERM_LEARNT,
    ESV_TERM_UNPOOLED,
    ESV_TERM_SHARED_MARK,
    ESV_TERM_COUNT
} esv_term;

enum { ESV_MAX_TERMS = 24 }; /* room in a file */

typedef struct {
    float level; /* for a false accept rate of 0.001, with one person enrolled */
    float per_rate_decade, per_people_decade;
} esv_threshold;

typedef struct {
    float weights[ESV_MAX_TERMS];
    /* Past any of these it is another phrase: at a noisy door, and in quiet. */
    float least_phrase[2], least_word[2], most_misplaced[2];
} esv_scale;

typedef struct {
    esv_scale wide, narrow; /* the latter for telephone audio */
    esv_threshold threshold;
    float person_prior, ubm_prior;
    float least_belonging;          /* the score that a take needs against the others of its enrolment */
    float usual_sameness, handicap; /* the most that ordinary doors give, and the cost of each unit more */
    float noisier_share;            /* in a trial's quietness, of the noisier of attempt and enrolment */
} esv_fusion;

/* The speech of one recording, in bounded memory: the embedding covers it all, the rest its first 6 s. */
size_t esv_take_size(const esv_gmm *ubm);
esv_status esv_take_init(esv_take *take, size_t bytes, const esv_gmm *ubm);
/* An empty segment adds nothing. */
void esv_take_add(esv_take *take, const esv_segment *segment);
enum { ESV_LEAST_DIGITS = 2, ESV_MOST_DIGITS = 10, ESV_MOST_PROMPTED_TAKES = 16, ESV_DIGIT_REPEATS = 3 };

/* Whether it is so many ASCII digits, and nothing else. */
int32_t esv_is_prompt(const char *digits);
/* In prompted mode each take needs the digits that it should say. */
esv_status esv_take_ask(esv_take *take, const char *digits);
/* As if the other's segments were added. */
void esv_take_join(esv_take *take, const esv_take *other);

/* Not 0 if two takes come from one recording, perhaps trimmed, scaled or encoded again: how many of three
 * probes, spread over `take`, are found in `other`. */
int32_t esv_is_copy(const esv_take *take, const esv_take *other);

/* What the functions below borrow during a call. It may be the memory of a stream that has finished. */
size_t esv_work_size(const esv_gmm *ubm);

/* ESV_DUPLICATE_TAKE if one is mostly a copy of the other, and ESV_PLAYBACK if they share any stretch of one
 * recording, give or take the noise, such as a prompt that the door plays. */
esv_reason esv_overlap(const esv_take *take, const esv_take *other, void *work);

/* Whether an answer holds a digit of an earlier one. Nobody says one twice in quite the same way. */
int32_t esv_repeats(const esv_take *take, const esv_take *other, void *work);

/* A person and a site are plain little-endian records, fit to store. Each starts as zeros. A person's
 * first ESV_EMBEDDING floats are their direction: all that esv_shortlist and esv_same_voice need. */
size_t esv_person_size(const esv_gmm *ubm);
/* In free mode, give each segment of a long recording a take of its own. */
esv_status esv_person_add(esv_person *person, const esv_take *take, void *work);
/* In prompted mode the person's digits follow, so a record needs this much. Add them from all takes at once.
 */
size_t esv_record_size(const esv_gmm *ubm, esv_mode mode);
esv_status esv_person_add_digits(esv_person *person, const esv_take *const *takes, int32_t count, void *work);
/* Whether the take is a copy of one of the last four that were added. It needs the network. */
int32_t esv_person_has(const esv_person *person, const esv_take *take);
/* Adds an accepted attempt. What was learnt before fades, so `enrolled`, a copy of the person as they
 * enrolled, always keeps at least half of the weight. The phrase does not change. */
esv_status esv_person_learn(esv_person *person, const esv_person *enrolled, const esv_take *take, void *work);

enum { ESV_MAX_SITE_VOICES = 32, ESV_SHORTLIST = 4 };

size_t esv_site_size(const esv_gmm *ubm);
/* Add each voice once, or the door learns to discount it. A full site stays as it is. */
esv_status esv_site_add(esv_site *site, const esv_gmm *ubm, const esv_person *person, void *work);
int32_t esv_same_voice(const float *direction, const float *other);
/* Whether a voice joins those that are pooled. Offer people in order of name, so that every door agrees. */
int32_t esv_site_takes(const float *const *pooled, int32_t count, const float *direction);

/* The model as adapted to a site. Initialise it again when the site changes. */
typedef struct esv_door esv_door;

size_t esv_door_size(const esv_gmm *ubm);
esv_status esv_door_init(esv_door *door, size_t bytes, const esv_gmm *ubm, const esv_fusion *fusion,
                         esv_mode mode, const esv_site *site);
/* The adapted mixture. It serves for sizes and for an attempt's take, so firmware need not keep the model's
 * own in memory. Enrolling needs that one, and with an empty site the two are the same. */
const esv_gmm *esv_door_ubm(const esv_door *door);

/* Picks the people who are worth comparing in full, and returns their number. Directions lie `step`
 * bytes apart. A take without an embedding ranks nobody, and gets 0: compare everyone. */
int32_t esv_shortlist(const esv_take *take, const void *directions, size_t step, int32_t people,
                      int32_t chosen[ESV_SHORTLIST]);

typedef enum { ESV_ACCEPT, ESV_DIFFERENT_VOICE, ESV_WRONG_PHRASE } esv_verdict;

/* Whether the words have all been said. It owes nothing to the score, so listening by it gives no extra try.
 */
typedef enum { ESV_UNSURE, ESV_UNFINISHED, ESV_WHOLE } esv_ending;

typedef struct {
    float score;
    int32_t veto; /* an esv_verdict that holds whatever the score; ESV_ACCEPT for none */
    float terms[ESV_TERM_COUNT];
    float handicap;  /* taken off the score, for audio in which all voices sound more alike */
    int32_t excuse;  /* an esv_reason, if a refusal is more likely the audio's doing than the speaker's */
    int32_t teaches; /* it holds the person's speech and nothing else, so an accept may be learnt */
    int32_t ending;  /* an esv_ending */
} esv_evidence;

esv_status esv_compare(const esv_door *door, const esv_take *take, const esv_person *const *people,
                       int32_t count, void *work, esv_evidence *evidence);
/* Whether a take may join the others of an enrolment, given its evidence against them at a door with an
 * empty site. It is refused only if it is plainly another voice or phrase. */
esv_verdict esv_judge_take(const esv_door *door, const esv_evidence *evidence);

/* A model may hold a user's speaker network, which this library cannot run. Its caller does, and gives the
 * embeddings: of `size` values, and of length 1 for a recording. A person's is the mean of their takes'. */
typedef struct {
    int32_t size, voices;
    const float *centre, *pooled; /* the mean of those that it was fitted on, and of the pooled voices' */
} esv_outside;

typedef struct {
    float bundled, cosine, alone, level; /* weights of the score, the two terms below, and 1 */
} esv_blend;

float esv_blend_cosine(const esv_outside *outside, const float *heard, const float *known);
/* It falls as more voices show what they all share at this door. */
float esv_blend_aloneness(int32_t voices);
void esv_blend_in(const esv_blend *blend, int32_t voices, float cosine, esv_evidence *evidence);

/* To identify, divide the rate by the number of people: a stranger gets one chance with each. */
float esv_threshold_at(const esv_threshold *threshold, double false_accept_rate, int32_t people);
/* `best` is the index of the evidence that decided. Nothing but a finite score can be accepted. */
esv_verdict esv_judge(const esv_evidence *evidence, int32_t count, float threshold, int32_t *best);

/* ---- The rules, as pure functions: the verifier, the policy and the Python package all decide by these ----
 */

typedef struct {
    esv_threshold threshold;
    double false_accept_rate;
    int32_t chances;    /* people whom the speaker may turn out to be, and who share that rate */
    int32_t crowd;      /* `people` for esv_threshold_at */
    esv_reason unheard; /* from esv_stream_reason */
    int32_t coarse;     /* the samples had 8 bits */
} esv_question;

/* Its `who` is an index into the evidence. */
esv_decision esv_decide(const esv_question *question, const esv_evidence *evidence, int32_t count);

/* Turns any decision into a rejection: for ESV_EXPIRED, ESV_WRONG_CLOCK or ESV_PLAYBACK. */
esv_decision esv_bar(const esv_decision *decision, esv_reason reason);

enum { ESV_MOST_TAKES = 100, ESV_MOST_ENROLMENT_SECONDS = 600 };

typedef struct {
    esv_mode mode;
    const esv_take *const *takes;
    int32_t count;
    double seconds;           /* of speech in them all */
    int32_t adding;           /* to someone who is enrolled */
    const esv_door *door;     /* with an empty site; NULL for a system that cannot compare takes */
    const esv_person *person; /* whom they are added to, with a door */
    int32_t supervised;       /* someone vouches for added takes, so they need only agree with each other */
} esv_enrolment;

int32_t esv_enrol_has_room(int32_t takes, double seconds);
double esv_enrol_least_seconds(esv_mode mode);
/* Whether the takes are enough and agree. Check each with esv_overlap first. `spare` is a record's memory. */
esv_refusal esv_enrol_check(const esv_enrolment *enrolment, esv_person *spare, void *work);

/* One attempt, as a policy finds it. */
typedef struct {
    esv_policy_settings settings;
    int32_t claimed, checks_phrase;
    double now;
    esv_tally tally; /* the claimed person's, or else the door's */
    int32_t prompted;
} esv_turn;

/* How many of the last near misses may be joined, and accepts are searched for a playback. */
enum { ESV_POLICY_NEAR_MISSES = 2, ESV_POLICY_ACCEPTS = 3, ESV_POLICY_JOIN_SECONDS = 30 };

/* How much of the false accept rate the attempt may use. */
double esv_policy_share(const esv_turn *turn);
/* What is left of the delay, rounded up to a tenth of a second. */
double esv_policy_wait(const esv_turn *turn);
/* Whether to decide on the attempt joined to an earlier near miss of that claim, unless the two overlap. */
int32_t esv_policy_joins(const esv_turn *turn, const esv_decision *decision, double earlier_at);
/* `matched` is the tally of the decision's person. `joined` is NULL, or the decision on two near misses. */
esv_policy_verdict esv_policy_step(const esv_turn *turn, const esv_decision *decision,
                                   const esv_tally *matched, const esv_decision *joined);

enum { ESV_LONGEST_ANSWER_SECONDS = 30 };

/* A person's last prompt, which starts as zeros. */
typedef struct {
    char digits[ESV_PROMPT_DIGITS + 1];
    double at;
    int32_t open; /* no attempt has used it */
    int32_t owed; /* clear this once an answer has been scored */
} esv_prompt;

/* Gives the prompt up. If an answer was owed, that is a failure. */
esv_policy_verdict esv_policy_withdraw(const esv_turn *turn, esv_prompt *prompt);
/* Withdraws it, and draws the next. During a delay that one cannot be answered. */
esv_policy_verdict esv_policy_ask(const esv_turn *turn, esv_prompt *prompt, uint64_t random);
/* Whether an attempt that has just ended, after so many seconds, may answer it. No other ever will. */
int32_t esv_policy_answers(const esv_turn *turn, esv_prompt *prompt, double seconds);
/* The last word on a verdict's lesson: it is no copy of `others` earlier ones, and shares a playback with
 * `spoilt` of those. */
int32_t esv_policy_trusts(const esv_turn *turn, int32_t others, int32_t spoilt);

/* ---- Files: models and exports are lists of tagged parts. docs/formats.md has the layout ---- */

enum { ESV_FILE_VERSION = 2, ESV_FILE_ALIGNMENT = 64, ESV_FILE_HEAD = 808 };

typedef struct {
    char magic[8];
    uint32_t version, parts;
    uint64_t size, checksum[2]; /* it starts as {parts, 0}, and covers all that follows the header */
} esv_file_header;

typedef struct {
    char tag[8];
    uint64_t start, size;
} esv_file_entry;

/* Continues `checksum` over whole 32-bit words. */
void esv_checksum(const void *bytes, size_t size, uint64_t checksum[2]);
/* Gives the size that a file claims, from its header alone. `magic` is "ESVMODEL" or "ESVEXPRT". */
esv_status esv_file_size(const void *bytes, size_t size, const char *magic, uint64_t *claimed);
/* Call this before anything below. A file is used in place, so it must be aligned like any memory. */
esv_status esv_file_check(const void *bytes, size_t size, const char *magic);
/* The same check after esv_file_size, for a file that is too large for memory. `head` is its first
 * ESV_FILE_HEAD bytes, or all of a shorter one. `size` and `checksum` are as the caller found them. */
esv_status esv_file_check_head(const void *head, uint64_t size, const uint64_t checksum[2]);
/* NULL if there is no such part. */
const void *esv_file_part(const void *file, const char *tag, size_t *size);

typedef struct {
    esv_frontend_settings frontend;
    int32_t components;
    esv_fusion fusion[ESV_MODE_COUNT];
} esv_model_settings;

typedef struct {
    esv_model_settings settings[1];
    esv_networks network[1];
    const float *weights, *means, *variances;
} esv_model;

/* Points into a model or an export of any format so far. The init functions check the values. */
esv_status esv_model_read(const void *file, esv_model *model);

typedef struct {
    double threshold_shift; /* from calibration at the door */
    uint32_t mode, people;
} esv_export_settings;

/* Checks an export's "door" and "names" parts against each other. esv_export_read does too. */
esv_status esv_export_check(const esv_export_settings *door, size_t door_size, const char *names,
                            size_t names_size);

/* What esv_door_init, esv_shortlist and esv_compare need of an export. */
typedef struct {
    esv_fusion fusion; /* the mode's, with the threshold shifted. Give esv_threshold_at 1 for `people` */
    esv_mode mode;
    const esv_site *site;
    const void *people; /* `count` esv_person records, `step` bytes apart */
    size_t step;
    int32_t count;
    const char *names;
} esv_export;

/* `ubm` is the export's own mixture. The view points into the file, and is empty after a failure.
 * ESV_INVALID means an export of another system than the default, and ESV_UNSUPPORTED one whose people need a
 * user's speaker network. */
esv_status esv_export_read(const void *file, const esv_gmm *ubm, esv_export *view);
/* These give NULL for an index out of range. A name is UTF-8 that ends in a NUL. */
const esv_person *esv_export_person(const esv_export *view, int32_t index);
const char *esv_export_name(const esv_export *view, int32_t index);

#ifdef __cplusplus
}
#endif
#endif
