/* Cuts endless audio into utterances. It only has to find their ends: a stream then decides, with
 * hindsight, which of their frames are speech. */
#include "internal.h"

enum {
    STEP = 4,          /* frames that are judged at once: one NEON vector, and 40 ms of delay */
    ONSET_STEPS = 11,  /* kept from before an utterance was noticed */
    BANDS = 12,        /* wide ones, over the lower three quarters of the front end's */
    VOWEL_BANDS = 8,   /* of those */
    FLOOR_STEPS = 4,   /* in a block */
    FLOOR_BLOCKS = 8,  /* a sound that holds this long is background */
    SYLLABLE = 6,      /* frames: anything shorter is a click */
    SCANT_FRAMES = 50, /* too little to decide on, so a pause may last twice as long */
};
#define OVER_FLOOR 6.f
#define FAINT 0.004f     /* of the loudest syllable: an echo, or the room's small noises */
#define LOUD_DECAY 0.99f /* a frame, so that a slammed door does not hide what follows it */
#define SMOOTHING 0.35f

struct esv_endpointer {
    const esv_frontend *frontend;
    int samples, work, rows, ring, end; /* offsets, in floats from the struct's start */
    int pause, longest;                 /* frames */
    int sample_count, newest, held;     /* `held` steps of the ring have not been handed out */
    int floor_step;
    int run, quiet, length, voiced; /* frames; `length` is 0 between utterances */
    bool ended;
    float loud, recent[SYLLABLE];
    float smooth[BANDS], minima[FLOOR_BLOCKS][BANDS], floor[BANDS];
};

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
    e.end = e.ring + ONSET_STEPS * step_samples(frontend);
    return e;
}

static float *array(esv_endpointer *e, int offset) { return (float *)e + offset; }

size_t esv_endpointer_size(const esv_frontend *frontend) {
    return (size_t)layout(frontend).end * sizeof(float);
}

esv_status esv_endpointer_init(esv_endpointer *e, size_t bytes, const esv_frontend *frontend,
                               float pause_seconds, float longest_seconds) {
    esv_status status = esv_check_memory(e, bytes, esv_endpointer_size(frontend));
    if (status) return status;
    if (!esv_within(pause_seconds, 0.1, 10) || !esv_within(longest_seconds, 1, 600)) return ESV_INVALID;
    memset(e, 0, esv_endpointer_size(frontend));
    *e = layout(frontend);
    float frame_rate = (float)frontend->settings.sample_rate / (float)frontend->settings.frame_shift;
    e->pause = (int)lrintf(pause_seconds * frame_rate);
    e->longest = (int)lrintf(longest_seconds * frame_rate);
    for (int band = 0; band < BANDS; band++) {
        e->floor[band] = INFINITY;
        for (int block = 0; block < FLOOR_BLOCKS; block++) e->minima[block][band] = INFINITY;
    }
    return ESV_OK;
}

/* The floor is each band's least smoothed energy over the last blocks. */
static void age_floor(esv_endpointer *e) {
    e->floor_step = (e->floor_step + 1) % (FLOOR_STEPS * FLOOR_BLOCKS);
    if (e->floor_step % FLOOR_STEPS) return;
    for (int band = 0; band < BANDS; band++) {
        float least = e->minima[e->floor_step / FLOOR_STEPS][band] = INFINITY;
        for (int block = 0; block < FLOOR_BLOCKS; block++)
            if (e->minima[block][band] < least) least = e->minima[block][band];
        e->floor[band] = least;
    }
}

/* The frame's energy where vowels lie, or 0 if it does not stand out from the floor. */
static float standing_out(esv_endpointer *e, const float *row) {
    int used = e->frontend->settings.bands * 3 / 4;
    float *minima = e->minima[e->floor_step / FLOOR_STEPS], over = 0, level = 0;
    for (int band = 0; band < BANDS; band++) {
        int first = band * used / BANDS, last = (band + 1) * used / BANDS;
        float energy = row[first], *smooth = &e->smooth[band];
        for (int i = first + 1; i < last; i++) energy += row[i];
        *smooth = *smooth > 0 ? *smooth + SMOOTHING * (energy - *smooth) : energy;
        if (*smooth < minima[band]) minima[band] = *smooth;
        if (*smooth < e->floor[band]) e->floor[band] = *smooth;
        over += energy / e->floor[band];
        if (band < VOWEL_BANDS) level += energy;
    }
    return over > OVER_FLOOR * BANDS ? level : 0;
}

static void follow_frame(esv_endpointer *e, float level) {
    e->loud = e->length ? e->loud * LOUD_DECAY : 0;
    e->run = level > e->loud * FAINT ? e->run + 1 : 0;
    e->recent[e->run % SYLLABLE] = level;
    e->quiet += e->length > 0;
    e->length += e->length > 0 || e->run >= SYLLABLE;
    if (e->run < SYLLABLE) return;
    for (int i = 0; i < SYLLABLE; i++)
        if (e->recent[i] < level) level = e->recent[i];
    if (level > e->loud) e->loud = level;
    e->voiced += e->run == SYLLABLE ? SYLLABLE : 1;
    e->quiet = 0;
}

static void take_step(esv_endpointer *e) {
    const esv_frontend *frontend = e->frontend;
    float *samples = array(e, e->samples), *rows = array(e, e->rows);
    int step = step_samples(frontend);
    for (int t = 0; t < STEP; t += frontend->kernels->lanes)
        frontend->kernels->band_energies(frontend, samples + t * frontend->settings.frame_shift,
                                         array(e, e->work), rows + t * frontend->row_step);
    for (int t = 0; t < STEP; t++) follow_frame(e, standing_out(e, rows + t * frontend->row_step));
    age_floor(e);

    e->newest = (e->newest + 1) % ONSET_STEPS;
    e->held = esv_min(e->held + 1, ONSET_STEPS);
    memcpy(array(e, e->ring) + e->newest * step, samples, (size_t)step * sizeof(float));
    e->sample_count -= step;
    memmove(samples, samples + step, (size_t)e->sample_count * sizeof(float));

    /* A sound that has only just begun may turn out to be the next word. */
    bool paused = e->quiet - e->run >= e->pause * (e->voiced < SCANT_FRAMES ? 2 : 1);
    e->ended = paused || e->length >= e->longest;
}

static void hand_out(esv_endpointer *e, esv_piece *piece) {
    int oldest = (e->newest + 1 + ONSET_STEPS - e->held) % ONSET_STEPS, step = step_samples(e->frontend);
    int steps = esv_min(e->held, ONSET_STEPS - oldest);
    e->held -= steps;
    *piece = (esv_piece){array(e, e->ring) + oldest * step, steps * step, e->ended && !e->held};
    if (piece->last) e->run = e->quiet = e->length = e->voiced = 0, e->ended = false;
}

esv_status esv_endpointer_feed(esv_endpointer *e, const float *samples, size_t count, size_t *used,
                               esv_piece *piece) {
    *used = 0;
    *piece = (esv_piece){NULL, 0, false};
    while (!(e->length && e->held)) {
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
