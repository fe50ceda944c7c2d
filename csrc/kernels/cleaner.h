/* Kernel body: the cleaner's input, and what its output does. tools/embedding/cleaner.py has the same.
 *
 * A step is four frames. The network hears their logarithms over each band's mean, and the bands' floors. It
 * guesses the nearest talker's own logarithms, says how far to trust what was heard instead, and gives each
 * frame's odds of being that talker's and the error that is left in it. */

#define LEAST_LOG -10.f
#define MOST_LOG 12.f
#define GATE_SLOPE 0.5f
#define KEPT_AS_HEARD 0.5f     /* a guess holds nothing of the person, so it is only half believed */
#define LEAST_TALKER_ODDS -1.f /* as logarithms */
#define SURE_TALKER_ODDS 3.5f
#define NEAR_TALKER 0.5f            /* of the speech's level */
#define LOUD_OTHER 4.f              /* the cleaner has never heard another sound so loud, so it is muted */
#define CLARITY_OF_UNIT_ERROR 18.5f /* decibels: it puts this measure on the noise floor's scale */

enum { NEAR_SURE = 20 }; /* frames */
enum { MUTED = 2 /* among the others */, SURE = 2 /* among the speech */ };

typedef struct {
    const esv_spectrogram *s;
    float floor[ESV_NETWORK_BANDS];
    int frame;
} step_source;

static inline float *frame_row(const esv_spectrogram *s, int frame) {
    return s->rows + esv_min(frame, s->frames - 1) * s->step;
}

static float mean_energy(const float *logs, int bands) {
    vec sum = v_set(0);
    EACH_VECTOR (band, bands) sum = v_add(sum, v_exp(v_load_some(logs + band, bands - band)));
    int spare_lanes = esv_blocks(bands, LANES) * LANES - bands; /* each has added 1 */
    return (v_sum(sum) - (float)spare_lanes) / (float)bands;
}

static void make_relative(step_source *source, const float *means, bool narrow) {
    const esv_spectrogram *s = source->s;
    float log_means[ESV_NETWORK_BANDS], sums[ESV_NETWORK_BANDS] = {0};
    int heard = narrow ? ESV_NARROW_BANDS : ESV_NETWORK_BANDS;
    EACH_VECTOR (band, ESV_NETWORK_BANDS) {
        v_store(log_means + band, v_log(v_max(v_load(means + band), v_set(LEAST_ENERGY))));
        v_store(source->floor + band, v_set(MOST_LOG));
    }
    for (int t = 0; t < s->frames; t++) {
        float *row = frame_row(s, t);
        EACH_VECTOR (band, ESV_NETWORK_BANDS) {
            vec relative = v_sub(v_load(row + band), v_load(log_means + band));
            v_store(row + band, v_min(v_max(relative, v_set(LEAST_LOG)), v_set(MOST_LOG)));
        }
        if (s->others[t] && mean_energy(row, heard) > LOUD_OTHER) s->others[t] = MUTED;
        for (int band = heard; band < ESV_NETWORK_BANDS; band++) row[band] = 0;
        int place = t % ESV_CLEANER_STEP;
        EACH_VECTOR (band, ESV_NETWORK_BANDS) {
            vec sum = v_fma(v_load(row + band), v_set(1.f / ESV_CLEANER_STEP),
                            place ? v_load(sums + band) : v_set(0));
            v_store(sums + band, sum);
            if (place + 1 == ESV_CLEANER_STEP)
                v_store(source->floor + band, v_min(v_load(source->floor + band), sum));
        }
    }
    for (int t = 0; t < s->frames; t++)
        if (s->others[t] == MUTED) memcpy(frame_row(s, t), source->floor, sizeof source->floor);
}

static void read_step(void *from, float *row) {
    step_source *source = from;
    for (int i = 0; i < ESV_CLEANER_STEP; i++, row += ESV_NETWORK_BANDS)
        memcpy(row, frame_row(source->s, source->frame++), sizeof source->floor);
    memcpy(row, source->floor, sizeof source->floor);
}

static void clean_frame(float *row, const float *guess, const float *gates) {
    EACH_VECTOR (band, ESV_NETWORK_BANDS) {
        vec heard = v_load(row + band), guessed = v_load(guess + band);
        vec against = v_sub(v_mul(heard, v_set(-GATE_SLOPE)), v_load(gates + band));
        vec clean =
            v_add(guessed, v_div(v_sub(heard, guessed), v_add(v_set(1), v_exp(v_min(against, v_set(30))))));
        clean = v_fma(v_sub(heard, clean), v_set(KEPT_AS_HEARD), clean);
        v_store(row + band, v_min(v_if_at_least(clean, v_set(-30), clean, v_set(-30)), v_set(MOST_LOG)));
    }
}

/* A farther talker passes for this one now and then, but is never both sure and loud. */
static void keep_near_sure(const esv_spectrogram *s) {
    for (int t = -NEAR_SURE, keep_until = -1; t < s->frames; t++) {
        if (t + NEAR_SURE < s->frames && s->speech[t + NEAR_SURE] == SURE) keep_until = t + 2 * NEAR_SURE;
        if (t >= 0) s->speech[t] = s->speech[t] && t <= keep_until;
    }
}

/* Turns the logarithms into the talker's own, and marks their frames. `means` are those of the voice's
 * energies. Returns the clarity. */
static float clean(const esv_network *cleaner, const esv_spectrogram *s, const float *means, bool narrow,
                   float *work) {
    step_source source = {.s = s};
    engine e = {.network = cleaner};
    make_relative(&source, means, narrow);
    start_engine(&e, esv_blocks(s->frames, ESV_CLEANER_STEP), work);
    float error = 0;
    int t = 0, spoken = 0;
    for (int steps; (steps = next_block(&e, read_step, &source));) {
        for (int i = 0; i < steps * ESV_CLEANER_STEP && t < s->frames; i++, t++) {
            const float *out = e.queues[e.count].rows + i / ESV_CLEANER_STEP * ESV_CLEANER_OUTPUTS;
            const float *gates = out + ESV_CLEANER_STEP * ESV_NETWORK_BANDS,
                        *odds = gates + ESV_NETWORK_BANDS;
            int place = i % ESV_CLEANER_STEP;
            float *row = frame_row(s, t);
            clean_frame(row, out + place * ESV_NETWORK_BANDS, gates);
            bool possible = odds[place] > LEAST_TALKER_ODDS && s->others[t] != MUTED;
            bool sure = possible && s->speech[t] && odds[place] > SURE_TALKER_ODDS &&
                        mean_energy(row, ESV_NETWORK_BANDS / 2) > NEAR_TALKER; /* where vowels lie */
            s->speech[t] = sure ? SURE : possible;
            if (possible) error += odds[ESV_CLEANER_STEP + place], spoken++;
        }
    }
    keep_near_sure(s);
    return larger(CLARITY_OF_UNIT_ERROR - 4.3429448f * error / (float)esv_max(spoken, 1), 0);
}
