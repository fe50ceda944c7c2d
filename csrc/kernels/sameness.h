/* Kernel body: how alike any two voices would sound through this audio, as a cosine of their embeddings.
 *
 * A whine, music, a filter or a wrong rate leaves the same mark on everyone, and the scores take that mark
 * for the person. A small network reads it from how each band varies. tools/hearing/sameness.py has the same.
 */

enum { SAMENESS_INPUTS = 5 * ESV_EAR_BANDS + 1, SAMENESS_FIRST = 64, SAMENESS_SECOND = 32 };
enum {
    SAMENESS_SECOND_AT = (SAMENESS_INPUTS + 1) * SAMENESS_FIRST,
    SAMENESS_LAST_AT = SAMENESS_SECOND_AT + (SAMENESS_FIRST + 1) * SAMENESS_SECOND
};
_Static_assert(SAMENESS_LAST_AT + SAMENESS_SECOND + 1 == ESV_SAMENESS_WEIGHTS, "the header counts them");

/* For one vector of bands, the mean squares of the logarithms about their centre, of their change from
 * frame to frame, and of that from the band below. */
static void measure_spreads(const esv_spectrogram *s, const float *centre, int band, int frames, float *out) {
    vec mean = v_load(centre + band), mean_below = v_load(centre + band - 1);
    vec spread = v_set(0), in_time = spread, in_bands = spread, last = spread;
    for (int t = 0, heard = 0; t < s->frames; t++) {
        if (!s->speech[t]) continue;
        const float *at = s->rows + t * s->step + band;
        vec offset = v_sub(v_load(at), mean), step = v_sub(offset, v_sub(v_load(at - 1), mean_below));
        vec move = heard++ ? v_sub(offset, last) : v_set(0);
        spread = v_fma(offset, offset, spread);
        in_time = v_fma(move, move, in_time);
        in_bands = v_fma(step, step, in_bands);
        last = offset;
    }
    vec share = v_set(1.f / (float)frames);
    v_store(out + band, v_mul(spread, share));
    v_store(out + ESV_EAR_BANDS + band, v_mul(in_time, share));
    v_store(out + 2 * ESV_EAR_BANDS + band, v_mul(in_bands, share));
}

/* `s` holds logarithms, in the ear's bands, and `means` the mean energies of its `frames` of speech. One
 * float before its first row is read, and ignored. */
static float measure_sameness(const esv_spectrogram *s, const float *means, int frames, float *work) {
    float *inputs = work + 16, *spreads = inputs + 2 * ESV_EAR_BANDS;
    float *first = inputs + esv_pad(SAMENESS_INPUTS), *second = first + SAMENESS_FIRST;
    inputs[-1] = 0;
    mean_speech(s, inputs);
    EACH_VECTOR (band, ESV_EAR_BANDS) measure_spreads(s, inputs, band, frames, spreads);
    spreads[2 * ESV_EAR_BANDS] = 0; /* the lowest band has none below it */
    for (int i = 0; i < 3 * ESV_EAR_BANDS; i++) spreads[i] = sqrtf(spreads[i]);
    vec level = v_set(total(inputs, ESV_EAR_BANDS) / ESV_EAR_BANDS);
    EACH_VECTOR (band, ESV_EAR_BANDS) {
        vec centre = v_load(inputs + band);
        v_store(inputs + band, v_sub(centre, level));
        v_store(inputs + ESV_EAR_BANDS + band, v_sub(v_log(v_load(means + band)), centre));
    }
    inputs[SAMENESS_INPUTS - 1] = logf((float)esv_min(frames, 360) / 200); /* few were longer in training */
    dense(esv_sameness_weights, inputs, 0, 1, SAMENESS_INPUTS, SAMENESS_FIRST, true, first);
    dense(esv_sameness_weights + SAMENESS_SECOND_AT, first, 0, 1, SAMENESS_FIRST, SAMENESS_SECOND, true,
          second);
    return odds(esv_sameness_weights + SAMENESS_LAST_AT, 0, second, SAMENESS_SECOND);
}
