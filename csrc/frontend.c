/* The front end's read-only tables. */
#include "internal.h"

enum { MIN_FRAME_LENGTH = 64, MIN_BANDS = 8, MIN_SEGMENT_FRAMES = 200 };
enum { EAR_LOW_HZ = 60, EAR_HIGH_HZ = 7600 };

size_t esv_frontend_size(const esv_frontend_settings *s) {
    bool valid = esv_within(s->sample_rate, 4000, 48000) &&
                 esv_within(s->frame_length, MIN_FRAME_LENGTH, ESV_MAX_FFT) &&
                 esv_within(s->frame_shift, s->frame_length / 8, s->frame_length) &&
                 esv_within(s->bands, MIN_BANDS, ESV_MAX_BANDS) &&
                 esv_within(s->low_hz, 0, s->high_hz - 500.0) &&
                 esv_within(s->high_hz, 0, s->sample_rate / 2.0) && esv_within(s->preemphasis, 0, 1) &&
                 esv_within(s->energy_floor, 0, 1) && esv_within(s->exponent, 0, 1) &&
                 esv_within(s->cepstra, 1, esv_min(s->bands, ESV_MAX_DIMS / 2)) &&
                 esv_within(s->normalisation, ESV_NORM_NONE, ESV_NORM_MEAN_VARIANCE) &&
                 esv_within(s->speech_margin_db, 0, 40) && esv_within(s->speech_range_db, 10, 100) &&
                 esv_within(s->segment_frames, MIN_SEGMENT_FRAMES, ESV_MAX_SEGMENT_FRAMES);
    return valid ? sizeof(esv_frontend) : 0;
}

static void fill_window(esv_frontend *frontend, esv_banks banks) {
    int length = frontend->settings.frame_length;
    for (int i = 0; i < length; i++) {
        double wave = cos(2 * ESV_PI * i / (length - 1));
        frontend->window[i] =
            (float)(banks == ESV_BANKS_HAMMING ? 0.54 - 0.46 * wave
                                               : pow(0.5 - 0.5 * wave, banks == ESV_BANKS_POVEY ? 0.85 : 1));
    }
}

static void fill_fft(esv_frontend *frontend) {
    int size = frontend->fft_size;
    for (int k = 0; k < size; k++) {
        frontend->circle[k][0] = (float)cos(2 * ESV_PI * k / size);
        frontend->circle[k][1] = (float)sin(2 * ESV_PI * k / size);
    }
    for (int bin = 0; bin < size / 2; bin++) {
        int reversed = 0;
        for (int bit = 1; bit < size / 2; bit *= 2) reversed = 2 * reversed + ((bin & bit) != 0);
        frontend->slot[bin] = (uint16_t)(2 * reversed);
    }
}

static double mel(double hz) { return log1p(hz / 700); }

/* Linear up to 1 kHz, and logarithmic above. */
static double slaney_mel(double hz) { return hz < 1000 ? hz * 0.015 : 15 + 27 * log(hz / 1000) / log(6.4); }
static double slaney_hz(double mels) { return mels < 15 ? mels / 0.015 : 1000 * pow(6.4, (mels - 15) / 27); }

/* How far a frequency lies from one band's peak towards the next. Peak 0 is the lower edge. */
static double rise_at(const esv_frontend_settings *s, esv_banks banks, int peak, double hz) {
    if (banks != ESV_BANKS_NEMO)
        return (mel(hz) - mel(s->low_hz)) / ((mel(s->high_hz) - mel(s->low_hz)) / (s->bands + 1)) - peak;
    double low = slaney_mel(s->low_hz), spacing = (slaney_mel(s->high_hz) - low) / (s->bands + 1);
    double from = slaney_hz(low + peak * spacing);
    return (hz - from) / (slaney_hz(low + (peak + 1) * spacing) - from);
}

static void fill_bands(esv_frontend *frontend, esv_banks banks) {
    const esv_frontend_settings *s = &frontend->settings;
    for (int peak = 0, bin = 1; peak <= s->bands; peak++) {
        for (; bin < frontend->fft_size / 2; bin++) {
            double rise = rise_at(s, banks, peak, (double)bin * s->sample_rate / frontend->fft_size);
            if (rise >= 1) break;
            /* The kernel's spectrum is twice the true one, so its power is four times. */
            frontend->slopes[bin][0] = (float)((1 - fmax(rise, 0)) / 4);
            frontend->slopes[bin][1] = (float)(fmax(rise, 0) / 4);
        }
        frontend->slope_end[peak] = (uint16_t)bin;
    }
}

/* In the mel scale. */
static double band_centre(double low_hz, double high_hz, int bands, double band) {
    return mel(low_hz) + (mel(high_hz) - mel(low_hz)) * (band + 1) / (bands + 1);
}

static void fill_centres(esv_frontend *frontend) {
    const esv_frontend_settings *s = &frontend->settings;
    double first = band_centre(s->low_hz, s->high_hz, s->bands, 0), emphasis = s->preemphasis;
    double spacing = band_centre(s->low_hz, s->high_hz, s->bands, 1) - first;
    for (int band = 0; band < s->bands; band++) {
        double turn = 2 * ESV_PI * 700 * expm1(first + band * spacing) / s->sample_rate;
        frontend->unemphasis[band] = (float)(1 / (1 + emphasis * emphasis - 2 * emphasis * cos(turn)));
    }
    for (int band = 0; band < ESV_EAR_BANDS; band++) {
        double place = (band_centre(EAR_LOW_HZ, EAR_HIGH_HZ, ESV_EAR_BANDS, band) - first) / spacing;
        frontend->ear_places[band] = esv_clamp((float)place, 0, (float)s->bands - 1);
    }
    frontend->has_ear_bands =
        s->bands == ESV_EAR_BANDS && s->low_hz == EAR_LOW_HZ && s->high_hz == EAR_HIGH_HZ;
}

static void fill_dct(esv_frontend *frontend) {
    int bands = frontend->settings.bands, cepstra = frontend->settings.cepstra;
    for (int band = 0; band < bands; band++)
        for (int c = 0; c < cepstra; c++)
            frontend->dct[band * cepstra + c] =
                (float)(sqrt((c ? 2.0 : 1.0) / bands) * cos(ESV_PI / bands * (band + 0.5) * c));
}

void esv_frontend_restyle(esv_frontend *frontend, esv_banks banks) {
    fill_window(frontend, banks);
    fill_bands(frontend, banks);
}

esv_status esv_frontend_init(esv_frontend *frontend, size_t bytes, const esv_frontend_settings *settings,
                             const esv_networks *networks, esv_kernel kernel) {
    esv_status status = esv_check_memory(frontend, bytes, esv_frontend_size(settings));
    if (status) return status;
    memset(frontend, 0, sizeof *frontend);
    frontend->kernels = esv_find_kernels(kernel);
    if (!frontend->kernels) return ESV_UNSUPPORTED;
    frontend->settings = *settings;
    frontend->row_step = esv_max(settings->bands, 2 * settings->cepstra);
    frontend->fft_size = MIN_FRAME_LENGTH;
    while (frontend->fft_size < settings->frame_length) frontend->fft_size *= 2;
    fill_fft(frontend);
    esv_frontend_restyle(frontend, ESV_BANKS_HAMMING);
    fill_centres(frontend);
    fill_dct(frontend);
    if (!networks) return ESV_OK;
    frontend->networks = *networks;
    if (networks->speaker.layers && settings->bands != ESV_NETWORK_BANDS) return ESV_INVALID;
    if (networks->cleaner.layers && !(frontend->has_ear_bands && settings->speech_margin_db > 0))
        return ESV_INVALID;
    return esv_check_networks(frontend->kernels, networks);
}

size_t esv_band_energies(const esv_frontend *frontend, const float *samples, size_t count, void *work,
                         float *rows) {
    size_t shift = (size_t)frontend->settings.frame_shift, frames = 0;
    size_t batch = (ESV_BATCH - 1) * shift + (size_t)frontend->settings.frame_length + ESV_BATCH;
    for (; frames * shift + batch <= count; frames += ESV_BATCH)
        for (size_t t = frames; t < frames + ESV_BATCH; t += (size_t)frontend->kernels->lanes)
            frontend->kernels->band_energies(frontend, samples + t * shift, frontend->settings.bands, work,
                                             rows + t * (size_t)frontend->row_step);
    return frames;
}
