/* Cuts a recording into frames and gathers them into segments of bounded size. */
#include "internal.h"

enum {
    PAUSE_MARGIN = 25, /* frames of a long pause that are kept on each side of speech */
    LEAST_MARGIN = 12,
    MIN_WORD = 20,          /* frames */
    MIN_SEGMENT_SPEECH = 50 /* fewer frames can be neither normalised nor told from noise */
};

#define USABLE ESV_NO_REASON
enum { KINDS = ESV_BAD_SAMPLES + 1 };

#define MIN_CLARITY 12.5f   /* decibels */
#define DROWNING_SNR 10.f   /* decibels: under this, little speech is the noise's doing */
#define MAX_SNR 60.f        /* decibels */
#define MAX_NEAR_PEAKS 0.4f /* of the samples of speech */
#define LOUDEST 0.8f        /* of the widest range: a frame under this cannot have been clipped */
#define SURE_VOICE 3.f      /* odds that any talker reaches somewhere, and water or machines seldom do */
#define MIN_TREBLE 4e-5f
#define MAX_SAMENESS 0.33f
/* The logarithm of the odds that each fault needs. A deep, slow voice and a child's come nearest. */
static const float FAULT_ODDS[ESV_FAULTS] = {0.5f, 2.5f, 2};
#define OTHER_BANDS_ODDS 2.f /* more, since the ear is less sure through another front end */

/* What is kept of a frame besides its row. */
typedef struct {
    int32_t time; /* in frames from the recording's start */
    esv_peaks peaks;
} frame_note;

struct esv_stream {
    const esv_frontend *frontend;
    int samples, work, rows, notes, speech, others, end; /* offsets, in floats from the struct's start */
    int sample_count;                                    /* samples that wait for a full batch */
    int frames;                                          /* rows in use */
    int closed;                                          /* leading rows that the last segment used up */
    int32_t time;                                        /* frames so far */
    bool finished, narrow;
    esv_levels open; /* of the last speech marked, as are the ear's odds */
    float faults[ESV_FAULTS], surest;
    esv_peaks peaks;                 /* over the speech that was kept */
    float clarity_sum, sameness_sum; /* and so are these */
    float power_sum, noise_sum;      /* over all that was a voice */
    int32_t heard[KINDS];            /* frames, by what they turned out to be */
};

static int batch_samples(const esv_frontend_settings *s) {
    return (ESV_BATCH - 1) * s->frame_shift + s->frame_length;
}

static esv_stream layout(const esv_frontend *frontend) {
    const esv_frontend_settings *s = &frontend->settings;
    int lanes = frontend->kernels->lanes, rows = s->segment_frames + ESV_BATCH;
    int fft_work = frontend->fft_size * lanes;
    int floor_work = esv_pad(rows) + esv_blocks(rows, ESV_FLOOR_BLOCK) * (s->bands + 2 * lanes);
    int ear_work = ESV_EAR_WORK + (esv_blocks(rows, 4) + 2 * ESV_EAR_MARGIN) * ESV_EAR_HIDDEN;
    esv_stream stream = {.frontend = frontend};
    int network_work = esv_max(esv_network_work(&frontend->networks.cleaner, frontend->kernels->block),
                               esv_network_work(&frontend->networks.speaker, frontend->kernels->block));
    /* The other kernels need less than one of these. */
    int work = esv_max(esv_max(fft_work, floor_work), esv_max(ear_work, network_work));
    stream.samples = esv_pad(sizeof stream / sizeof(float));
    stream.work = stream.samples + esv_pad(batch_samples(s) + lanes); /* the last load may overhang */
    stream.rows = stream.work + esv_pad(work);
    stream.notes = stream.rows + rows * frontend->row_step;
    stream.speech = stream.notes + rows * (int)(sizeof(frame_note) / sizeof(float));
    stream.others = stream.speech + esv_blocks(rows, sizeof(float));
    stream.end = stream.others + esv_blocks(rows, sizeof(float));
    return stream;
}

static float *array(esv_stream *stream, int offset) { return (float *)stream + offset; }

static float *row(esv_stream *stream, int frame) {
    return array(stream, stream->rows) + frame * stream->frontend->row_step;
}

static frame_note *notes(esv_stream *stream) { return (frame_note *)array(stream, stream->notes); }

static void move_rows(esv_stream *stream, int to, int from, int count) {
    memmove(notes(stream) + to, notes(stream) + from, (size_t)count * sizeof(frame_note));
    memmove(row(stream, to), row(stream, from), (size_t)(count * stream->frontend->row_step) * sizeof(float));
}

static void wipe_samples(esv_stream *stream) {
    memset(array(stream, stream->samples), 0, (size_t)(stream->work - stream->samples) * sizeof(float));
}

size_t esv_stream_size(const esv_frontend *frontend) { return (size_t)layout(frontend).end * sizeof(float); }

esv_status esv_stream_init(esv_stream *stream, size_t bytes, const esv_frontend *frontend) {
    esv_status status = esv_check_memory(stream, bytes, esv_stream_size(frontend));
    if (status) return status;
    *stream = layout(frontend);
    wipe_samples(stream);
    return ESV_OK;
}

void esv_stream_narrow(esv_stream *stream) { stream->narrow = true; }

/* The open segment, with its speech marked. A `rough` marking saves time by taking any sound for a voice. */
static esv_spectrogram mark_speech(esv_stream *stream, bool rough) {
    const esv_frontend *frontend = stream->frontend;
    esv_spectrogram open = {row(stream, stream->closed),
                            stream->frames - stream->closed,
                            frontend->settings.bands,
                            frontend->row_step,
                            (uint8_t *)array(stream, stream->speech),
                            (uint8_t *)array(stream, stream->others)};
    memset(open.speech, 1, (size_t)open.frames);
    stream->open = (esv_levels){0};
    if (!open.frames || frontend->settings.speech_margin_db == 0) return open;
    if (!rough)
        stream->surest =
            frontend->kernels->find_voice(frontend, &open, array(stream, stream->work), stream->faults);
    stream->open = frontend->kernels->find_speech(frontend, &open, array(stream, stream->work));
    return open;
}

static int count_speech(const esv_spectrogram *spectrogram) {
    int count = 0;
    for (int t = 0; t < spectrogram->frames; t++) count += spectrogram->speech[t];
    return count;
}

static float snr(float power, float noise) {
    return power > 0 ? esv_clamp(10 * log10f(fmaxf(power / noise - 1, 0.1f)), -MAX_SNR, MAX_SNR) : NAN;
}

/* The share of the energy in the top bands: above 4.4 kHz with the default front end. */
static float treble(const float *means, int bands) {
    float all = 0, top = 0;
    for (int band = 0; band < bands; band++)
        all += means[band], top += band < bands - bands * 3 / 16 ? 0 : means[band];
    return top / all;
}

static float rate_doubt(const float *faults) {
    return fmaxf(faults[ESV_SLOW] - FAULT_ODDS[ESV_SLOW], faults[ESV_FAST] - FAULT_ODDS[ESV_FAST]);
}

static esv_reason classify(const esv_stream *stream, int speech, const float *means) {
    const esv_frontend_settings *s = &stream->frontend->settings;
    const float *faults = stream->faults;
    if (s->speech_margin_db == 0) return USABLE;
    if (speech < MIN_SEGMENT_SPEECH) return ESV_TOO_LITTLE_SPEECH;
    if (rate_doubt(faults) > (stream->frontend->has_ear_bands ? 0 : OTHER_BANDS_ODDS)) return ESV_WRONG_RATE;
    if (stream->surest < SURE_VOICE) return ESV_NOT_SPEECH;
    bool narrow = faults[ESV_MIRRORED] > FAULT_ODDS[ESV_MIRRORED] || treble(means, s->bands) < MIN_TREBLE;
    return narrow || stream->narrow ? ESV_NARROW_BAND : USABLE;
}

/* A rate that the ear nearly refuses makes voices alike, in a way that the bands' statistics miss. */
static float sameness_of_doubt(const float *faults) { return 0.25f + 0.05f * rate_doubt(faults); }

static void count_heard(esv_stream *stream, esv_reason kind, int frames) {
    stream->heard[kind] = esv_min(stream->heard[kind], INT32_MAX / KINDS - frames) + frames;
}

/* A much wider range shows that what was counted so far was not clipping. */
static void count_peaks(esv_stream *stream, const esv_spectrogram *spectrogram) {
    const frame_note *note = notes(stream);
    float widest = stream->peaks.range;
    for (int t = 0; t < spectrogram->frames; t++)
        if (spectrogram->speech[t] && note[t].peaks.range > widest) widest = note[t].peaks.range;
    if (stream->peaks.range < LOUDEST * widest) stream->peaks = (esv_peaks){widest, 0};
    for (int t = 0; t < spectrogram->frames; t++)
        if (spectrogram->speech[t] && note[t].peaks.range >= LOUDEST * widest)
            stream->peaks.near += note[t].peaks.near;
}

static const int32_t *speech_times(esv_stream *stream, const esv_spectrogram *spectrogram) {
    int32_t *times = (int32_t *)array(stream, stream->work);
    for (int t = 0, kept = 0; t < spectrogram->frames; t++)
        if (spectrogram->speech[t]) times[kept++] = notes(stream)[t].time;
    return times;
}

/* Leaves logarithms in the rows, and `means` to go with them. A cleaner also marks the speech afresh. */
static esv_segment prepare_speech(esv_stream *stream, const esv_spectrogram *spectrogram, float *means) {
    const esv_frontend *frontend = stream->frontend;
    const esv_kernels *kernels = frontend->kernels;
    float *work = array(stream, stream->work);
    esv_segment found = {.features = spectrogram->rows,
                         .frames = count_speech(spectrogram),
                         .clarity = stream->open.clarity,
                         .snr = snr(stream->open.power, stream->open.noise),
                         .narrow = stream->narrow};
    kernels->take_logarithms(frontend, spectrogram, means);
    if (frontend->has_ear_bands && frontend->settings.speech_margin_db > 0) {
        /* Its measure has never heard a telephone, and makes no sense of one. */
        float measured = found.narrow ? 0 : kernels->measure_sameness(spectrogram, means, found.frames, work);
        found.sameness = fmaxf(measured, sameness_of_doubt(stream->faults));
    }
    if (!frontend->networks.cleaner.layers) return found;
    found.clarity = kernels->clean(&frontend->networks.cleaner, spectrogram, means, stream->narrow, work);
    if (!(found.frames = count_speech(spectrogram))) return found;
    kernels->mean_speech(spectrogram, means);
    for (int band = 0; band < spectrogram->bands; band++) means[band] = expf(means[band]);
    return found;
}

static void close_segment(esv_stream *stream, const esv_spectrogram *spectrogram, esv_segment *segment) {
    const esv_frontend *frontend = stream->frontend;
    const esv_networks *networks = &frontend->networks;
    float means[ESV_MAX_BANDS], *work = array(stream, stream->work);
    int speech = count_speech(spectrogram);
    stream->closed = spectrogram->frames;
    if (!speech) return;
    frontend->kernels->mean_speech(spectrogram, means);
    esv_reason heard = classify(stream, speech, means);
    /* A cleaner makes do with a telephone's bands. A recording keeps those that it was first heard in. */
    if (heard == ESV_NARROW_BAND && networks->cleaner.layers && (stream->narrow || !stream->heard[USABLE]))
        stream->narrow = true, heard = USABLE;
    esv_segment found = {.frames = speech};
    if (heard == USABLE) found = prepare_speech(stream, spectrogram, means);
    if (found.frames != speech && (speech = found.frames) < MIN_SEGMENT_SPEECH) heard = ESV_TOO_LITTLE_SPEECH;
    count_heard(stream, heard, speech);
    if (heard == ESV_NOT_SPEECH) return;
    stream->power_sum += stream->open.power * (float)speech;
    stream->noise_sum += stream->open.noise * (float)speech;
    if (heard != USABLE) return;
    count_peaks(stream, spectrogram);
    stream->clarity_sum += stream->open.clarity * (float)speech;
    stream->sameness_sum += found.sameness * (float)speech;
    *segment = found;
    if (networks->speaker.layers)
        frontend->kernels->embed(&networks->speaker, spectrogram, speech, work, segment->embedding);
    frontend->kernels->make_features(frontend, spectrogram, means, work);
    segment->times = speech_times(stream, spectrogram);
}

/* Counts the frames near speech or near the end, where a word may be starting, and can drop the rest. */
static int squeeze_pauses(esv_stream *stream, const esv_spectrogram *open, int margin, bool drop) {
    int kept = 0, keep_until = -1;
    for (int t = -margin; t < open->frames; t++) {
        int ahead = t + margin;
        if (ahead >= open->frames || open->speech[ahead]) keep_until = ahead + margin;
        if (t < 0 || t > keep_until) continue;
        if (drop) move_rows(stream, kept, t, 1);
        kept++;
    }
    return kept;
}

/* Long silence must not split a phrase, so a full buffer first gives up its pauses. Failing that, a
 * segment closes, and leaves a third of the speech behind so that the last one is never a scrap. */
static void make_room(esv_stream *stream, esv_segment *segment) {
    esv_spectrogram open = mark_speech(stream, false);
    count_heard(stream, ESV_NOT_SPEECH, stream->open.others);
    /* Words that come one at a time, as digits do, give up more. Without a cleaner the floor needs it all. */
    bool sparse = stream->frontend->networks.cleaner.layers && count_speech(&open) < open.frames / 2;
    for (int margin = PAUSE_MARGIN; margin >= (sparse ? LEAST_MARGIN : PAUSE_MARGIN); margin /= 2)
        if (squeeze_pauses(stream, &open, margin, false) <= open.frames * 3 / 4) {
            stream->frames = squeeze_pauses(stream, &open, margin, true);
            return;
        }
    int cut = 0;
    for (int wanted = count_speech(&open) * 2 / 3; wanted > 0 || cut < open.frames / 3; cut++)
        wanted -= open.speech[cut];
    open.frames = cut;
    close_segment(stream, &open, segment);
}

static void add_frames(esv_stream *stream, int count) {
    const esv_frontend *frontend = stream->frontend;
    float *samples = array(stream, stream->samples);
    int shift = frontend->settings.frame_shift;
    for (int t = 0; t < count; t++, stream->time += stream->time < INT32_MAX)
        notes(stream)[stream->frames + t] =
            (frame_note){stream->time, frontend->kernels->find_peaks(samples + t * shift, shift)};
    for (int t = 0; t < count; t += frontend->kernels->lanes)
        frontend->kernels->band_energies(frontend, samples + t * shift, frontend->settings.bands,
                                         array(stream, stream->work), row(stream, stream->frames + t));
    stream->frames += count;
    stream->sample_count -= count * shift;
    memmove(samples, samples + count * shift, (size_t)stream->sample_count * sizeof(float));
}

static esv_status begin_call(esv_stream *stream, esv_segment *segment) {
    segment->features = NULL;
    segment->frames = 0;
    if (stream->heard[ESV_BAD_SAMPLES]) return ESV_NOT_FINITE;
    return stream->finished ? ESV_INVALID : ESV_OK;
}

static void drop_closed_rows(esv_stream *stream) {
    if (!stream->closed) return;
    stream->frames -= stream->closed;
    move_rows(stream, 0, stream->closed, stream->frames);
    stream->closed = 0;
}

esv_status esv_stream_feed(esv_stream *stream, const float *samples, size_t count, size_t *used,
                           esv_segment *segment) {
    const esv_frontend *frontend = stream->frontend;
    int batch = batch_samples(&frontend->settings);
    *used = 0;
    esv_status status = begin_call(stream, segment);
    if (status) return status;
    while (*used < count && !segment->frames) {
        size_t room = (size_t)(batch - stream->sample_count);
        size_t taken = count - *used < room ? count - *used : room;
        if (!frontend->kernels->bounded(samples + *used, taken, ESV_SAMPLE_LIMIT)) {
            stream->heard[ESV_BAD_SAMPLES] = 1;
            return ESV_NOT_FINITE;
        }
        memcpy(array(stream, stream->samples) + stream->sample_count, samples + *used, taken * sizeof(float));
        stream->sample_count += (int)taken;
        *used += taken;
        if (taken < room) break;
        drop_closed_rows(stream);
        add_frames(stream, ESV_BATCH);
        if (stream->frames >= frontend->settings.segment_frames) make_room(stream, segment);
    }
    return ESV_OK;
}

esv_status esv_stream_finish(esv_stream *stream, esv_segment *segment) {
    const esv_frontend_settings *s = &stream->frontend->settings;
    esv_status status = begin_call(stream, segment);
    if (!status) {
        drop_closed_rows(stream);
        if (stream->sample_count >= s->frame_length)
            add_frames(stream, (stream->sample_count - s->frame_length) / s->frame_shift + 1);
        esv_spectrogram open = mark_speech(stream, false);
        count_heard(stream, ESV_NOT_SPEECH, stream->open.others);
        close_segment(stream, &open, segment);
    }
    stream->finished = true;
    wipe_samples(stream);
    return status;
}

int32_t esv_stream_progress(esv_stream *stream) {
    esv_spectrogram open = mark_speech(stream, true);
    return stream->heard[USABLE] + count_speech(&open);
}

float esv_stream_clarity(const esv_stream *stream) {
    return stream->clarity_sum / (float)esv_max(stream->heard[USABLE], 1);
}

int32_t esv_stream_voice(const esv_stream *stream) {
    const int32_t *heard = stream->heard;
    return heard[USABLE] + heard[ESV_TOO_LITTLE_SPEECH] + heard[ESV_NARROW_BAND] + heard[ESV_WRONG_RATE];
}

float esv_stream_snr(const esv_stream *stream) { return snr(stream->power_sum, stream->noise_sum); }

static esv_reason quality(const esv_stream *stream) {
    const esv_frontend_settings *s = &stream->frontend->settings;
    if (s->speech_margin_db == 0) return USABLE;
    float frames = (float)stream->heard[USABLE], samples = frames * (float)s->frame_shift;
    if (stream->peaks.near > MAX_NEAR_PEAKS * samples) return ESV_CLIPPED;
    if (esv_stream_clarity(stream) < MIN_CLARITY) return ESV_TOO_NOISY;
    return stream->sameness_sum <= MAX_SAMENESS * frames ? USABLE : ESV_DISTORTED;
}

esv_reason esv_stream_reason(const esv_stream *stream, int32_t min_frames) {
    const int32_t *heard = stream->heard;
    if (heard[ESV_BAD_SAMPLES]) return ESV_BAD_SAMPLES;
    /* A fault is the whole recording's, so a part in which it went unnoticed is not scored. */
    int32_t wrong = heard[ESV_WRONG_RATE], narrow = heard[ESV_NARROW_BAND];
    if (wrong + narrow > heard[USABLE] / 2) return wrong > narrow ? ESV_WRONG_RATE : ESV_NARROW_BAND;
    int32_t voice = esv_stream_voice(stream);
    /* Among enough other sounds, some scraps pass for a voice. They stand no higher than the rest. */
    if (heard[ESV_NOT_SPEECH] / 4 > voice && esv_stream_snr(stream) < DROWNING_SNR) return ESV_NOT_SPEECH;
    if (heard[USABLE] >= esv_max(min_frames, 1)) return quality(stream);
    if (voice < MIN_WORD && heard[ESV_NOT_SPEECH] > voice) return ESV_NOT_SPEECH;
    bool sure = stream->surest >= SURE_VOICE;
    if (voice >= MIN_WORD && sure && esv_stream_snr(stream) < DROWNING_SNR) return ESV_TOO_NOISY;
    return voice ? ESV_TOO_LITTLE_SPEECH : ESV_NO_SPEECH;
}

esv_heard esv_stream_heard(const esv_stream *stream, int32_t min_frames) {
    switch (esv_stream_reason(stream, min_frames)) {
    case USABLE: return ESV_HEARD_SPEECH;
    case ESV_NO_SPEECH: return ESV_HEARD_NOTHING;
    case ESV_TOO_LITTLE_SPEECH: return ESV_HEARD_TOO_LITTLE;
    case ESV_NARROW_BAND: return ESV_HEARD_NARROW_BAND;
    case ESV_TOO_NOISY: return ESV_HEARD_TOO_NOISY;
    case ESV_CLIPPED: return ESV_HEARD_CLIPPED;
    case ESV_BAD_SAMPLES: return ESV_HEARD_BAD_SAMPLES;
    default: return ESV_HEARD_OTHER_SOUND;
    }
}
