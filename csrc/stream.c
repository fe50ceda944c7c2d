/* Cuts a recording into frames and gathers them into segments of bounded size. */
#include "internal.h"

enum {
    PAUSE_MARGIN = 25,      /* frames of a long pause that are kept on each side of speech */
    MIN_SEGMENT_SPEECH = 50 /* fewer frames can be neither normalised nor told from noise */
};

#define MIN_CLARITY 12.5f   /* decibels */
#define MAX_NEAR_PEAKS 0.4f /* of the samples of speech */

struct esv_stream {
    const esv_frontend *frontend;
    int samples, work, rows, speech, end; /* offsets, in floats from the struct's start */
    int sample_count;                     /* samples that wait for a full batch */
    int frames;                           /* rows in use */
    int closed;                           /* leading rows that the last segment used up */
    bool finished;
    esv_peaks peaks;
    float open_clarity, clarity_sum; /* of the last speech marked, and over the frames that were kept */
    int32_t heard[ESV_HEARD_BAD_SAMPLES + 1]; /* frames, by what they turned out to be */
};

static int batch_samples(const esv_frontend_settings *s) {
    return (ESV_BATCH - 1) * s->frame_shift + s->frame_length;
}

static esv_stream layout(const esv_frontend *frontend) {
    const esv_frontend_settings *s = &frontend->settings;
    int lanes = frontend->kernels->lanes, rows = s->segment_frames + ESV_BATCH;
    int fft_work = frontend->fft_size * lanes;
    int floor_work = esv_pad(rows) + esv_blocks(rows, ESV_FLOOR_BLOCK) * (s->bands + 2 * lanes);
    int sound_work = (rows + 7) * ESV_WIDE_BANDS; /* the other kernels need less than one of these */
    esv_stream stream = {.frontend = frontend, .peaks = {INFINITY, -INFINITY, 0, 0}};
    int work =
        esv_max(esv_max(fft_work, floor_work), esv_max(sound_work, frontend->network ? ESV_NETWORK_WORK : 0));
    stream.samples = esv_pad(sizeof stream / sizeof(float));
    stream.work = stream.samples + esv_pad(batch_samples(s) + lanes); /* the last load may overhang */
    stream.rows = stream.work + esv_pad(work);
    stream.speech = stream.rows + rows * frontend->row_step;
    stream.end = stream.speech + esv_blocks(rows, sizeof(float));
    return stream;
}

static float *array(esv_stream *stream, int offset) { return (float *)stream + offset; }

static float *row(esv_stream *stream, int frame) {
    return array(stream, stream->rows) + frame * stream->frontend->row_step;
}

static void move_rows(esv_stream *stream, int to, int from, int count) {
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

/* The open segment, with its speech marked. */
static esv_spectrogram mark_speech(esv_stream *stream) {
    const esv_frontend *frontend = stream->frontend;
    esv_spectrogram open = {row(stream, stream->closed), stream->frames - stream->closed,
                            frontend->settings.bands, frontend->row_step,
                            (uint8_t *)array(stream, stream->speech)};
    if (open.frames && frontend->settings.speech_margin_db > 0)
        stream->open_clarity =
            frontend->kernels->find_speech(&frontend->settings, &open, array(stream, stream->work));
    else
        memset(open.speech, 1, (size_t)open.frames);
    return open;
}

static int count_speech(const esv_spectrogram *spectrogram) {
    int count = 0;
    for (int t = 0; t < spectrogram->frames; t++) count += spectrogram->speech[t];
    return count;
}

static void close_segment(esv_stream *stream, const esv_spectrogram *spectrogram, esv_segment *segment) {
    const esv_frontend *frontend = stream->frontend;
    float means[ESV_MAX_BANDS], *work = array(stream, stream->work);
    int speech = count_speech(spectrogram);
    stream->closed = spectrogram->frames;
    if (!speech) return;
    frontend->kernels->mean_speech(spectrogram, means);
    esv_heard heard = ESV_HEARD_SPEECH;
    if (frontend->settings.speech_margin_db > 0)
        heard = speech < MIN_SEGMENT_SPEECH ? ESV_HEARD_TOO_LITTLE
                                            : frontend->kernels->classify_sound(spectrogram, means, work);
    stream->heard[heard] = esv_min(stream->heard[heard], INT32_MAX - speech) + speech;
    if (heard != ESV_HEARD_SPEECH) return;
    stream->clarity_sum += stream->open_clarity * (float)speech;
    *segment =
        (esv_segment){.features = spectrogram->rows, .frames = speech, .clarity = stream->open_clarity};
    frontend->kernels->take_logarithms(frontend, spectrogram, means);
    if (frontend->network) frontend->kernels->embed(frontend->network, spectrogram, work, segment->embedding);
    frontend->kernels->make_features(frontend, spectrogram, means, work);
}

/* Counts the frames near speech or near the end, where a word may be starting, and can drop the rest. */
static int squeeze_pauses(esv_stream *stream, const esv_spectrogram *open, bool drop) {
    int kept = 0, keep_until = -1;
    for (int t = -PAUSE_MARGIN; t < open->frames; t++) {
        int ahead = t + PAUSE_MARGIN;
        if (ahead >= open->frames || open->speech[ahead]) keep_until = ahead + PAUSE_MARGIN;
        if (t < 0 || t > keep_until) continue;
        if (drop) move_rows(stream, kept, t, 1);
        kept++;
    }
    return kept;
}

/* Long silence must not split a phrase, so a full buffer first gives up its pauses. Failing that, a
 * segment closes, and leaves a third of the speech behind so that the last one is never a scrap. */
static void make_room(esv_stream *stream, esv_segment *segment) {
    esv_spectrogram open = mark_speech(stream);
    if (squeeze_pauses(stream, &open, false) <= open.frames * 3 / 4) {
        stream->frames = squeeze_pauses(stream, &open, true);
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
    frontend->kernels->watch_peaks(&stream->peaks, samples, count * shift);
    for (int t = 0; t < count; t += frontend->kernels->lanes)
        frontend->kernels->band_energies(frontend, samples + t * shift, array(stream, stream->work),
                                         row(stream, stream->frames + t));
    stream->frames += count;
    stream->sample_count -= count * shift;
    memmove(samples, samples + count * shift, (size_t)stream->sample_count * sizeof(float));
}

static esv_status begin_call(esv_stream *stream, esv_segment *segment) {
    segment->features = NULL;
    segment->frames = 0;
    if (stream->heard[ESV_HEARD_BAD_SAMPLES]) return ESV_NOT_FINITE;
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
            stream->heard[ESV_HEARD_BAD_SAMPLES] = 1;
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
        esv_spectrogram open = mark_speech(stream);
        close_segment(stream, &open, segment);
    }
    stream->finished = true;
    wipe_samples(stream);
    return status;
}

int32_t esv_stream_progress(esv_stream *stream) {
    esv_spectrogram open = mark_speech(stream);
    return esv_min(stream->heard[ESV_HEARD_SPEECH], INT32_MAX - open.frames) + count_speech(&open);
}

float esv_stream_clarity(const esv_stream *stream) {
    return stream->clarity_sum / (float)esv_max(stream->heard[ESV_HEARD_SPEECH], 1);
}

static esv_heard quality(const esv_stream *stream) {
    const esv_frontend_settings *s = &stream->frontend->settings;
    if (s->speech_margin_db == 0) return ESV_HEARD_SPEECH;
    float samples = (float)stream->heard[ESV_HEARD_SPEECH] * (float)s->frame_shift;
    if (stream->peaks.near > MAX_NEAR_PEAKS * samples) return ESV_HEARD_CLIPPED;
    return esv_stream_clarity(stream) < MIN_CLARITY ? ESV_HEARD_TOO_NOISY : ESV_HEARD_SPEECH;
}

esv_heard esv_stream_heard(const esv_stream *stream, int32_t min_frames) {
    const int32_t *heard = stream->heard;
    if (heard[ESV_HEARD_BAD_SAMPLES]) return ESV_HEARD_BAD_SAMPLES;
    if (heard[ESV_HEARD_SPEECH] >= esv_max(min_frames, 1)) return quality(stream);
    if (heard[ESV_HEARD_NARROW_BAND] >= min_frames && heard[ESV_HEARD_NARROW_BAND])
        return ESV_HEARD_NARROW_BAND;
    if (heard[ESV_HEARD_OTHER_SOUND] >= min_frames && heard[ESV_HEARD_OTHER_SOUND])
        return ESV_HEARD_OTHER_SOUND;
    for (int kind = 0; kind < ESV_HEARD_BAD_SAMPLES; kind++)
        if (heard[kind]) return ESV_HEARD_TOO_LITTLE;
    return ESV_HEARD_NOTHING;
}
