/* Cuts endless audio into utterances. It only has to find their ends: a stream then decides, with
 * hindsight, which of their frames are speech. */
#include "internal.h"

enum {
    STEP = 4,          /* frames that are judged at once: one NEON vector, and 40 ms of delay */
    RING_STEPS = 7,    /* of audio that waits: an onset not yet noticed, or a pause that may be the last */
    TAIL_FRAMES = 16,  /* of a pause that go out at once */
    BANDS = 12,        /* wide ones, over the lower three quarters of the front end's */
    VOWEL_BANDS = 4,   /* of those: the first formant, where clatter has little */
    BLOCK_STEPS = 2,   /* that share a minimum and a sum */
    FLOOR_BLOCKS = 24, /* a sound that lasts this long is background */
    STEADY_BLOCKS = 6, /* and so is one that holds still this long */
    BRIEF_BLOCKS = 4,  /* or this long, if it is too slight for a drawn-out vowel */
    SYLLABLE = 6,      /* frames: anything shorter is a click */
    SCANT_FRAMES = 40, /* too little to decide on, so a pause may last half as long again */
};
/* Ratios of energy. */
#define OVER_FLOOR 3.3f   /* that a frame needs, on average over the bands */
#define OVER_NOISE 4.f    /* of the floor: what the noise alone may reach in a band */
#define OVER_END 12.f     /* that an utterance's vowels need over its last pause */
#define SLIGHT 30.f       /* over the floor, where vowels lie */
#define STEADY 2.2f       /* between the blocks of a sound that holds still */
#define FAINT 0.003f      /* of the loudest syllable: an echo, or the room's small noises */
#define LOUD_DECAY 0.99f  /* a frame, so that a slammed door does not hide what follows it */
#define STEADY_FLOOR 0.8f /* of a steady sound's mean: about where its minima lie */
#define LAG 100.f         /* of a block's mean: how far the smoothed energy may stay above it */
#define SMOOTHING 0.06f
#define PEAK_SMOOTHING 0.2f

typedef struct {
    int length, voiced, quiet; /* frames: in all, that sound like speech, and since the last of those */
    bool ended, false_start;
    float loud;          /* the loudest syllable, fading */
    float before[BANDS]; /* the floor when it began */
    float smooth[VOWEL_BANDS], peaks[VOWEL_BANDS];
    float pause[VOWEL_BANDS]; /* summed since it fell quiet */
} utterance;

struct esv_endpointer {
    const esv_frontend *frontend;
    int samples, work, rows, ring, end; /* offsets, in floats from the struct's start */
    int pause, longest;                 /* frames */
    int sample_count, newest;
    int held, due; /* steps of the ring that have not been handed out, and those of them that may be */
    int steps, run;
    int edges[BANDS + 1]; /* of the wide bands, among the front end's */
    float recent[SYLLABLE];
    float smooth[BANDS], minima[FLOOR_BLOCKS][BANDS], floor[BANDS], sums[STEADY_BLOCKS][BANDS];
    utterance open; /* zeros between utterances */
};

static float least(float a, float b) { return a < b ? a : b; }
static float most(float a, float b) { return a > b ? a : b; }

static int step_samples(const esv_frontend *frontend) { return STEP * frontend->settings.frame_shift; }

static int span(const esv_frontend *frontend, int frames) {
    return (frames - 1) * frontend->settings.frame_shift + frontend->settings.frame_length;
}

static esv_endpointer layout(const esv_frontend *frontend) {
    int lanes = frontend->kernels->lanes, frames = esv_max(STEP, lanes);
    esv_endpointer e = {.frontend = frontend};
    e.samples = esv_pad(sizeof e / sizeof(float));
    e.work = e.samples + esv_pad(span(frontend, frames) + lanes); /* the last load may overhang */
    e.rows = e.work + esv_pad(frontend->fft_size * lanes);
    e.ring = e.rows + esv_pad(frames * frontend->row_step);
    e.end = e.ring + RING_STEPS * step_samples(frontend);
    return e;
}

static float *array(esv_endpointer *e, int offset) { return (float *)e + offset; }

size_t esv_endpointer_size(const esv_frontend *frontend) {
    return (size_t)layout(frontend).end * sizeof(float);
}

static float frame_rate(const esv_endpointer *e) {
    return (float)e->frontend->settings.sample_rate / (float)e->frontend->settings.frame_shift;
}

esv_status esv_endpointer_wait(esv_endpointer *e, float pause_seconds) {
    if (!esv_within(pause_seconds, 0.1, 10)) return ESV_INVALID;
    e->pause = (int)lrintf(pause_seconds * frame_rate(e));
    return ESV_OK;
}

/* A sound that has only just begun may turn out to be the next word. */
static int quiet_frames(const esv_endpointer *e) { return e->open.quiet - (e->run < SYLLABLE ? e->run : 0); }

float esv_endpointer_quiet(const esv_endpointer *e) {
    return (float)esv_max(quiet_frames(e), 0) / frame_rate(e);
}

esv_status esv_endpointer_init(esv_endpointer *e, size_t bytes, const esv_frontend *frontend,
                               float pause_seconds, float longest_seconds) {
    esv_status status = esv_check_memory(e, bytes, esv_endpointer_size(frontend));
    if (status) return status;
    if (!esv_within(longest_seconds, 1, 600)) return ESV_INVALID;
    memset(e, 0, esv_endpointer_size(frontend));
    *e = layout(frontend);
    if ((status = esv_endpointer_wait(e, pause_seconds))) return status;
    e->longest = (int)lrintf(longest_seconds * frame_rate(e));
    /* The audio may start with a word. It has no floor to stand out from, and the next must wait for one. */
    e->open = (utterance){.length = 1, .quiet = -2 * e->pause};
    for (int band = 0; band < BANDS; band++) {
        e->edges[band + 1] = (band + 1) * (frontend->settings.bands * 3 / 4) / BANDS;
        e->floor[band] = INFINITY;
        for (int block = 0; block < FLOOR_BLOCKS; block++) e->minima[block][band] = INFINITY;
    }
    return ESV_OK;
}

static void widen_bands(const esv_endpointer *e, const float *row, float *restrict energies) {
    for (int band = 0; band < BANDS; band++) {
        float energy = row[e->edges[band]];
        ROLLED for (ptrdiff_t i = e->edges[band] + 1; i < e->edges[band + 1]; i++) energy += row[i];
        energies[band] = energy;
    }
}

/* A background that dips during an utterance and comes back is no new sound. */
static float noise(const esv_endpointer *e, int band) { return most(e->floor[band], e->open.before[band]); }

/* `level` is the frame's energy over the noise, where vowels lie. */
static bool stands_out(esv_endpointer *e, const float *energies, float *level) {
    int block = e->steps / BLOCK_STEPS;
    float *minima = e->minima[block % FLOOR_BLOCKS], *sums = e->sums[block % STEADY_BLOCKS], over = 0;
    *level = 0;
    for (int band = 0; band < BANDS; band++) {
        float energy = energies[band], smooth = e->smooth[band];
        smooth = e->smooth[band] = smooth > 0 ? smooth + SMOOTHING * (energy - smooth) : energy;
        sums[band] += energy;
        minima[band] = least(minima[band], smooth);
        e->floor[band] = least(e->floor[band], smooth);
        over += energy / noise(e, band);
        if (band < VOWEL_BANDS) *level += most(energy - OVER_NOISE * noise(e, band), 0);
    }
    return over > OVER_FLOOR * BANDS;
}

static void follow_frame(esv_endpointer *e, const float *energies) {
    utterance *u = &e->open;
    float level;
    e->run = stands_out(e, energies, &level) ? e->run % (SYLLABLE << 16) + 1 : 0;
    e->recent[e->run % SYLLABLE] = level;
    u->loud *= LOUD_DECAY;
    bool voiced = e->run >= SYLLABLE && level >= u->loud * FAINT;
    if (!u->length && !voiced) return;
    if (!u->length++) memcpy(u->before, e->floor, sizeof u->before);
    u->quiet = voiced ? 0 : u->quiet + 1;
    for (int band = 0; band < VOWEL_BANDS; band++) {
        u->smooth[band] += PEAK_SMOOTHING * (energies[band] - u->smooth[band]);
        u->peaks[band] = most(u->peaks[band], u->smooth[band]);
        u->pause[band] = voiced ? 0 : u->pause[band] + energies[band];
    }
    if (!voiced) return;
    for (int i = 0; i < SYLLABLE; i++) level = least(level, e->recent[i]);
    u->loud = most(u->loud, level);
    u->voiced += e->run == SYLLABLE ? SYLLABLE : 1;
}

/* Speech dies away. A sound that only seemed to, because the floor caught up with it, is a new background. */
static bool died_away(const utterance *u, const float *sums, int frames) {
    float over = 0;
    for (int band = 0; band < VOWEL_BANDS; band++)
        over += u->peaks[band] / most(sums[band] / (float)frames, u->before[band]);
    return over >= OVER_END * VOWEL_BANDS;
}

static float *sums_ago(esv_endpointer *e, int blocks) {
    return e->sums[(e->steps / BLOCK_STEPS + STEADY_BLOCKS - blocks) % STEADY_BLOCKS];
}

static bool is_slight(esv_endpointer *e) {
    float level = 0, floor = 0;
    for (int band = 0; band < VOWEL_BANDS; band++) level += sums_ago(e, 1)[band], floor += noise(e, band);
    return level < SLIGHT * STEP * BLOCK_STEPS * floor;
}

static bool holds_still(esv_endpointer *e, int blocks) {
    float spread = 0;
    for (int band = 0; band < BANDS; band++) {
        float low = INFINITY, high = 0;
        for (int ago = 1; ago <= blocks; ago++)
            low = least(low, sums_ago(e, ago)[band]), high = most(high, sums_ago(e, ago)[band]);
        if (!(low > 0)) return false;
        spread += high / low;
    }
    return spread < STEADY * BANDS;
}

/* The floor is each band's least smoothed energy over the last blocks, or since the sound last held still. */
static void end_block(esv_endpointer *e) {
    int next = e->steps / BLOCK_STEPS, blocks = is_slight(e) ? BRIEF_BLOCKS : STEADY_BLOCKS;
    utterance *u = &e->open;
    bool steady = holds_still(e, blocks);
    const float *sums = sums_ago(e, blocks);
    if (steady && u->length && !died_away(u, sums, STEP * BLOCK_STEPS)) u->false_start = true;
    float lowest[BANDS], floor[BANDS];
    for (int band = 0; band < BANDS; band++) {
        lowest[band] = steady ? STEADY_FLOOR * sums[band] / (STEP * BLOCK_STEPS) : 0;
        floor[band] = e->minima[next % FLOOR_BLOCKS][band] = INFINITY;
        /* Or a buzzer that became the floor would hide the words after it. */
        e->smooth[band] = least(e->smooth[band], LAG * sums_ago(e, 1)[band] / (STEP * BLOCK_STEPS));
    }
    for (int block = 0; block < FLOOR_BLOCKS; block++) {
        ROLLED for (int band = 0; band < BANDS; band++) {
            e->minima[block][band] = most(e->minima[block][band], lowest[band]);
            floor[band] = least(floor[band], e->minima[block][band]);
        }
    }
    memcpy(e->floor, floor, sizeof floor);
    memset(sums_ago(e, 0), 0, sizeof e->sums[0]);
}

static void take_step(esv_endpointer *e) {
    const esv_frontend *frontend = e->frontend;
    utterance *u = &e->open;
    float *samples = array(e, e->samples), *rows = array(e, e->rows), energies[BANDS];
    int step = step_samples(frontend);
    for (int t = 0; t < STEP; t += frontend->kernels->lanes)
        frontend->kernels->band_energies(frontend, samples + t * frontend->settings.frame_shift,
                                         e->edges[BANDS], array(e, e->work), rows + t * frontend->row_step);
    for (int t = 0; t < STEP; t++) {
        widen_bands(e, rows + t * frontend->row_step, energies);
        follow_frame(e, energies);
    }
    e->steps = (e->steps + 1) % (BLOCK_STEPS * FLOOR_BLOCKS * STEADY_BLOCKS);
    if (e->steps % BLOCK_STEPS == 0) end_block(e);

    e->newest = (e->newest + 1) % RING_STEPS;
    e->held = esv_min(e->held + 1, RING_STEPS);
    memcpy(array(e, e->ring) + e->newest * step, samples, (size_t)step * sizeof(float));
    e->sample_count -= step;
    memmove(samples, samples + step, (size_t)e->sample_count * sizeof(float));
    if (!u->length) return;

    bool paused = quiet_frames(e) >= e->pause + (u->voiced < SCANT_FRAMES ? e->pause / 2 : 0);
    u->false_start |= paused && !died_away(u, u->pause, u->quiet);
    u->ended = paused || u->false_start || u->length >= e->longest;
    e->due = u->quiet <= TAIL_FRAMES ? e->held : u->ended || e->held == RING_STEPS;
}

static void hand_out(esv_endpointer *e, esv_piece *piece) {
    int oldest = (e->newest + 1 + RING_STEPS - e->held) % RING_STEPS, step = step_samples(e->frontend);
    int steps = esv_min(e->due, RING_STEPS - oldest);
    e->held -= steps;
    e->due -= steps;
    bool last = e->open.ended && !e->due;
    *piece = (esv_piece){array(e, e->ring) + oldest * step, steps * step, last, last && e->open.false_start};
    if (piece->background) e->held = RING_STEPS; /* it may hold the true onset */
    if (last) e->open = (utterance){0};
}

esv_status esv_endpointer_feed(esv_endpointer *e, const float *samples, size_t count, size_t *used,
                               esv_piece *piece) {
    *used = 0;
    *piece = (esv_piece){0};
    while (!e->due) {
        size_t room = (size_t)(span(e->frontend, STEP) - e->sample_count);
        size_t taken = count - *used < room ? count - *used : room;
        if (!taken) return ESV_OK;
        if (!e->frontend->kernels->bounded(samples + *used, taken, ESV_SAMPLE_LIMIT)) return ESV_NOT_FINITE;
        memcpy(array(e, e->samples) + e->sample_count, samples + *used, taken * sizeof(float));
        e->sample_count += (int)taken;
        *used += taken;
        if (taken == room) take_step(e);
    }
    hand_out(e, piece);
    return ESV_OK;
}
