/* Spoken digits in any language. Each is a short chain of sounds, found in a person's own takes. */
#include "records.h"

/* A step of a take earns its cosine with a sound. */
#define FILLER 0.1f       /* what it earns between digits, as a breath or a click */
#define SKIP_COST 0.3f    /* of passing over a sound */
#define DIGIT_COST 1.f    /* or short digits would be found in the parts of long ones */
#define OWN_SHARE 0.02f   /* of a take in what it is aligned to: it counts where no other has the digit */
#define USUAL_ACCENT 10.f /* the length of one */
#define LEAST_STEADINESS 0.4f
#define ACCENT_SCALE 128.f
#define MISHEARD_SHARE 0.7f /* of one digit's earnings, by which a prompt's start may fall short */
#define NEVER -1e9f
enum { STATES = ESV_DIGIT_STATES, DIMS = ESV_DIGIT_DIMS, CHAIN = STATES + 1 /* a filler comes first */ };
enum { ROUNDS = 8, CLEAR_CEPSTRA = 14 };

int32_t esv_is_prompt(const char *digits) {
    size_t length = 0;
    while (digits[length] >= '0' && digits[length] <= '9') length++;
    return !digits[length] && length >= ESV_LEAST_DIGITS && length <= ESV_MOST_DIGITS;
}

esv_status esv_take_ask(esv_take *take, const char *digits) {
    memset(take->prompt, 0, sizeof take->prompt);
    if (!esv_is_prompt(digits)) return ESV_INVALID;
    memcpy(take->prompt, digits, strlen(digits));
    return ESV_OK;
}

static int count_steps(const esv_take *take) { return take->kept / ESV_DIGIT_FRAMES; }

static void take_sound(const esv_take *take, int step, float *sound) {
    esv_take_step(take, step * ESV_DIGIT_FRAMES, ESV_DIGIT_FRAMES, DIMS, sound);
}

/* The high cepstra follow the pitch, which in one breath says where a digit stands, and not which it is. */
static float dull(const esv_kernels *kernels, float *sound) {
    for (int c = CLEAR_CEPSTRA; c < DIMS / 2; c++) sound[c] /= 2, sound[DIMS / 2 + c] /= 2;
    return esv_normalise(kernels, sound, DIMS);
}

static void dull_sound(const esv_take *take, int step, float *sound) {
    take_sound(take, step, sound);
    dull(take->ubm->kernels, sound);
}

static float larger(float a, float b) { return a > b ? a : b; }

/* The best paths through any string of digits, one step on. Returns the best that is between two. */
static float follow_any(float (*restrict paths)[ESV_DIGIT_LANES], float between, const float *likeness) {
    for (int s = STATES - 1; s >= 0; s--)
        for (int d = 0; d < ESV_DIGIT_LANES; d++) {
            float best = larger(larger(paths[s + 2][d], paths[s + 1][d]), paths[s][d] - SKIP_COST);
            paths[s + 2][d] = best + likeness[s * ESV_DIGITS + d];
        }
    between += FILLER;
    for (int d = 0; d < ESV_DIGITS; d++) between = larger(between, paths[STATES + 1][d]);
    for (int d = 0; d < ESV_DIGITS; d++) paths[1][d] = between - DIGIT_COST;
    return between;
}

/* The column of a place in the prompt's chain, or -1 for a filler. */
static int column_at(const char *prompt, int place) {
    return place % CHAIN ? (place % CHAIN - 1) * ESV_DIGITS + prompt[place / CHAIN] - '0' : -1;
}

/* The same through the prompt alone. `moves` says how far each came. A filler may be passed over freely. */
static void follow_prompt(float *paths, const char *prompt, int digits, const float *likeness,
                          uint8_t *moves) {
    for (int place = digits * CHAIN; place >= 0; place--) {
        int state = place % CHAIN, move = 0;
        float best = paths[place],
              skipping = place < 2 || state == 0 || state == 2 ? NEVER : paths[place - 2];
        if (place && paths[place - 1] > best) best = paths[place - 1], move = 1;
        if ((skipping -= state == 1 ? 0 : SKIP_COST) > best) best = skipping, move = 2;
        paths[place] = best + (state ? likeness[column_at(prompt, place)] : FILLER);
        moves[place] = (uint8_t)move;
    }
}

/* Returns what the best string of any digits earns. */
static float follow(const esv_take *take, int digits, esv_digit_work *w) {
    float between = 0;
    for (int i = 0; i <= digits * CHAIN; i++) w->asked[i] = i ? NEVER : 0;
    for (int s = 0; s < STATES + 2; s++)
        for (int d = 0; d < ESV_DIGIT_LANES; d++) w->any[s][d] = s == 1 ? -DIGIT_COST : NEVER;
    for (int first = 0, count; (count = esv_min(ESV_DIGIT_ROWS, count_steps(take) - first)); first += count) {
        for (int r = 0; r < count; r++) dull_sound(take, first + r, w->sounds[r]);
        take->ubm->kernels->multiply(&(esv_product){.rows = count,
                                                    .depth = DIMS,
                                                    .columns = ESV_DIGIT_COLUMNS,
                                                    .left = (const float *)w->sounds,
                                                    .left_step = DIMS,
                                                    .right = (const float *)w->pattern,
                                                    .right_step = ESV_DIGIT_COLUMNS,
                                                    .out = (float *)w->likeness,
                                                    .out_step = ESV_DIGIT_COLUMNS});
        for (int r = 0; r < count; r++) {
            between = follow_any(w->any, between, w->likeness[r]);
            follow_prompt(w->asked, take->prompt, digits, w->likeness[r], w->moves[first + r]);
        }
    }
    return between;
}

/* What the take earns if it says so many of the prompt's digits. */
static float earned_by(const esv_digit_work *w, int digits) {
    return larger(w->asked[digits * CHAIN - 1], w->asked[digits * CHAIN]) - DIGIT_COST * (float)digits;
}

/* Against the work area's pattern. Writes each step's place in the chain. */
static esv_phrase_match align_take(const esv_take *take, esv_digit_work *w, uint8_t *places) {
    int steps = count_steps(take), digits = (int)strlen(take->prompt), place = digits * CHAIN, spare = steps;
    float best = follow(take, digits, w), earned = earned_by(w, digits);
    float sums[ESV_MOST_DIGITS] = {0}, lengths[ESV_MOST_DIGITS] = {0};
    memset(places, 0, (size_t)steps);
    if (earned < NEVER / 2) return (esv_phrase_match){.misplaced = 1e3f, .ending = ESV_UNFINISHED};
    place -= w->asked[place - 1] > w->asked[place];
    float total = w->asked[place];
    for (int step = steps - 1; step >= 0; place -= w->moves[step--][place]) {
        int column = column_at(take->prompt, places[step] = (uint8_t)place);
        if (column < 0) continue;
        dull_sound(take, step, w->sounds[0]);
        for (int d = 0; d < DIMS; d++) sums[place / CHAIN] += w->sounds[0][d] * w->pattern[d][column];
        lengths[place / CHAIN]++, spare--;
    }
    esv_phrase_match match = {total / (float)steps,
                              1,
                              (best - earned) * (float)digits / larger(total, 1),
                              spare * ESV_DIGIT_FRAMES / ESV_OUTLINE_FRAMES,
                              ESV_WHOLE,
                              0};
    for (int i = 0; i < digits; i++) {
        match.weakest = fminf(match.weakest, sums[i] / lengths[i]);
        bool begun = i && earned_by(w, i) > larger(earned, best - best * MISHEARD_SHARE / (float)i);
        if (begun) match.ending = ESV_UNFINISHED;
    }
    return match;
}

/* What is left of a step after the mixture's nearest sounds: less the word's, and more the speaker's. */
static void take_accent(const esv_gmm *ubm, const esv_take *take, int step, const esv_work *work,
                        float *accent) {
    int dims = ubm->dims, top = esv_min(ESV_TOP, ubm->components), used = esv_min(dims, DIMS);
    const float *centre = esv_gmm_array(ubm, ubm->centre), *spread = esv_gmm_array(ubm, ubm->spread);
    memset(accent, 0, DIMS * sizeof(float));
    for (int t = step * ESV_DIGIT_FRAMES; t < (step + 1) * ESV_DIGIT_FRAMES; t++) {
        int first = t / ESV_TAKE_BLOCK * ESV_TAKE_BLOCK * ESV_TOP + t % ESV_TAKE_BLOCK * top;
        for (int k = first; k < first + top; k++)
            ubm->kernels->add_scaled(accent, -work->posteriors[k],
                                     esv_gmm_array(ubm, ubm->means) + work->gaussians[k] * dims, used);
        for (int d = 0; d < used; d++)
            accent[d] += centre[d] + sqrtf(spread[d]) / ESV_TAKE_SCALE * take->features[t * dims + d];
    }
    for (int d = 0; d < DIMS; d++) accent[d] /= USUAL_ACCENT;
}

/* Each take's places lie where a phrase's outline would. */
static uint8_t *places_of(const esv_work *work, int take) {
    return (uint8_t *)work->outline + take * ESV_DIGIT_STEPS;
}

esv_phrase_match esv_match_digits(const esv_gmm *ubm, const esv_digits *digits, const esv_take *take,
                                  const esv_work *work) {
    esv_digit_work *w = (esv_digit_work *)work->pattern;
    for (int d = 0; d < DIMS; d++) {
        for (int c = 0; c < ESV_DIGIT_SOUNDS; c++) w->pattern[d][c] = digits->sounds[d][c] * (1.f / INT8_MAX);
        for (int c = ESV_DIGIT_SOUNDS; c < ESV_DIGIT_COLUMNS; c++) w->pattern[d][c] = 0;
    }
    esv_phrase_match match = align_take(take, w, places_of(work, 0));
    float *heard = w->sounds[0], *known = w->sounds[1];
    for (int step = 0, column; step < count_steps(take); step++) {
        if ((column = column_at(take->prompt, places_of(work, 0)[step])) < 0) continue;
        take_accent(ubm, take, step, work, heard);
        for (int d = 0; d < DIMS; d++) known[d] = digits->accents[column][d];
        match.voice +=
            ubm->kernels->dot(heard, known, DIMS) / sqrtf(1 + ubm->kernels->dot(known, known, DIMS));
    }
    /* Some voices are steadier than others, and strangers come nearer to those as well. */
    match.voice /= (float)count_steps(take) * larger(digits->steadiness, LEAST_STEADINESS);
    return match;
}

static void add_accents(esv_digits *digits, const esv_take *take, const uint8_t *places,
                        const esv_work *work) {
    float accent[DIMS];
    esv_take_align(take->ubm, take, work);
    for (int step = 0, column; step < count_steps(take); step++) {
        if ((column = column_at(take->prompt, places[step])) < 0) continue;
        take_accent(take->ubm, take, step, work, accent);
        for (int16_t d = 0, *sums = digits->accents[column]; d < DIMS; d++)
            sums[d] = (int16_t)lrintf(esv_clamp(sums[d] + ACCENT_SCALE * accent[d], -INT16_MAX, INT16_MAX));
    }
}

static void add_take(const esv_take *take, const uint8_t *places, float weight, esv_digit_work *w) {
    for (int step = 0, column; step < count_steps(take); step++) {
        if ((column = column_at(take->prompt, places[step])) < 0) continue;
        take_sound(take, step, w->sounds[0]);
        take->ubm->kernels->add_scaled(w->sums[column], weight, w->sounds[0], DIMS);
    }
}

/* Each sound borrows from those within `blur` states. A blurred digit finds its place from further away. */
static void make_pattern(const esv_kernels *kernels, float blur, esv_digit_work *w) {
    memset(w->pattern, 0, sizeof w->pattern);
    for (int c = 0; c < ESV_DIGIT_SOUNDS; c++) {
        float *sound = memset(w->sounds[0], 0, sizeof w->sounds[0]);
        for (int other = c % ESV_DIGITS; other < ESV_DIGIT_SOUNDS; other += ESV_DIGITS) {
            float distance = fabsf((float)(other - c)) / ESV_DIGITS;
            if (distance < blur) kernels->add_scaled(sound, 1 - distance / blur, w->sums[other], DIMS);
        }
        dull(kernels, sound);
        for (int d = 0; d < DIMS; d++) w->pattern[d][c] = sound[d];
    }
}

/* The takes start out cut evenly. Each is then aligned, again and again, to what the others say. Returns how
 * well they agree in the end. */
static float settle(const esv_digits *digits, const esv_take *const *takes, int count, float blur,
                    const esv_work *work, esv_phrase_match *matches) {
    esv_digit_work *w = (esv_digit_work *)work->pattern;
    float agreement = 0;
    for (int c = 0; c < ESV_DIGIT_SOUNDS; c++)
        for (int d = 0; d < DIMS; d++)
            w->sums[c][d] = digits->sounds[d][c] * digits->weights[c] / INT8_MAX *
                            (d % (DIMS / 2) < CLEAR_CEPSTRA ? 1 : 2);
    for (int i = 0; i < count; i++) {
        int steps = count_steps(takes[i]), states = STATES * (int)strlen(takes[i]->prompt);
        for (int step = 0; step < steps; step++) {
            int state = step * states / steps;
            places_of(work, i)[step] = (uint8_t)(state + state / STATES + 1);
        }
        add_take(takes[i], places_of(work, i), 1, w);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++) {
            add_take(takes[i], places_of(work, i), OWN_SHARE - 1, w);
            make_pattern(takes[i]->ubm->kernels, larger(1, blur - (float)round * blur / (ROUNDS - 2)), w);
            add_take(takes[i], places_of(work, i), -OWN_SHARE, w);
            matches[i] = align_take(takes[i], w, places_of(work, i));
            add_take(takes[i], places_of(work, i), 1, w);
        }
    for (int i = 0; i < count; i++) agreement += matches[i].likeness;
    return agreement;
}

/* How well the take matches the others in every cepstrum. */
static float steadiness(const esv_take *take, const uint8_t *places, esv_digit_work *w) {
    const esv_kernels *kernels = take->ubm->kernels;
    float sum = 0;
    add_take(take, places, OWN_SHARE - 1, w);
    for (int step = 0, column; step < count_steps(take); step++) {
        if ((column = column_at(take->prompt, places[step])) < 0) continue;
        const float *others = w->sums[column];
        take_sound(take, step, w->sounds[0]);
        sum += kernels->dot(w->sounds[0], others, DIMS) / sqrtf(1e-9f + kernels->dot(others, others, DIMS));
    }
    add_take(take, places, 1 - OWN_SHARE, w);
    return sum / (float)esv_max(count_steps(take), 1);
}

static esv_status check_digits(const esv_digits *digits, const esv_take *const *takes, int count) {
    if (!esv_within(count, 1, ESV_MOST_PROMPTED_TAKES)) return ESV_INVALID;
    for (int i = 0; i < count; i++)
        if (!takes[i]->prompt[0]) return ESV_INVALID;
    return takes[0]->ubm->kernels->bounded(digits->weights, ESV_DIGIT_SOUNDS, 1e9f) ? ESV_OK : ESV_DAMAGED;
}

esv_status esv_find_digits(esv_digits *digits, const esv_take *const *takes, int count, const esv_work *work,
                           esv_phrase_match *matches) {
    esv_digit_work *w = (esv_digit_work *)work->pattern;
    static const float BLURS[] = {5, 2, 3}; /* any one start can settle with a boundary misplaced */
    esv_status status = check_digits(digits, takes, count);
    if (status) return status;
    const esv_kernels *kernels = takes[0]->ubm->kernels;
    float best = NEVER, blur = 0, last = 0;
    for (size_t i = 0; i < sizeof BLURS / sizeof *BLURS; i++) {
        float agreement = settle(digits, takes, count, last = BLURS[i], work, matches);
        if (agreement > best) best = agreement, blur = last;
    }
    if (blur != last) settle(digits, takes, count, blur, work, matches);
    for (int i = 0; i < count; i++) {
        float steady = steadiness(takes[i], places_of(work, i), w);
        digits->steadiness += (steady - digits->steadiness) / ++digits->takes;
    }
    make_pattern(kernels, 1, w);
    for (int c = 0; c < ESV_DIGIT_SOUNDS; c++) {
        digits->weights[c] = dull(kernels, w->sums[c]);
        for (int d = 0; d < DIMS; d++) digits->sounds[d][c] = (int8_t)lrintf(w->pattern[d][c] * INT8_MAX);
    }

    for (int i = 0; i < count; i++) add_accents(digits, takes[i], places_of(work, i), work);
    return ESV_OK;
}

esv_status esv_person_add_digits(esv_person *person, const esv_take *const *takes, int32_t count,
                                 void *work) {
    esv_phrase_match matches[ESV_MOST_PROMPTED_TAKES];
    if (count < 1) return ESV_INVALID;
    esv_work shared = esv_share_work(takes[0]->ubm, work);
    return esv_find_digits(esv_own_digits(takes[0]->ubm, person), takes, count, &shared, matches);
}
