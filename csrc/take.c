/* One recording's speech, kept small enough to wait for a decision. */
#include "records.h"

size_t esv_take_size(const esv_gmm *ubm) { return sizeof(esv_take) + (size_t)(ESV_TAKE_FRAMES * ubm->dims); }

esv_status esv_take_init(esv_take *take, size_t bytes, const esv_gmm *ubm) {
    esv_status status = esv_check_memory(take, bytes, esv_take_size(ubm));
    if (!status) *take = (esv_take){.ubm = ubm};
    return status;
}

static void add_speech(esv_take *take, float frames, float clarity, float snr, float sameness) {
    take->frames += frames;
    take->clarity += (clarity - take->clarity) * frames / take->frames;
    take->snr += (snr - take->snr) * frames / take->frames;
    take->sameness += (sameness - take->sameness) * frames / take->frames;
}

void esv_take_add(esv_take *take, const esv_segment *segment) {
    if (segment->frames < 1) return;
    const esv_gmm *ubm = take->ubm;
    int dims = ubm->dims, room = esv_min(segment->frames, ESV_TAKE_FRAMES - take->kept);
    float scales[ESV_MAX_DIMS], frames = (float)segment->frames;
    for (int d = 0; d < dims; d++) scales[d] = ESV_TAKE_SCALE / sqrtf(esv_gmm_array(ubm, ubm->spread)[d]);
    ubm->kernels->pack_bytes(segment->features, room, dims, esv_gmm_array(ubm, ubm->centre), scales,
                             take->features + take->kept * dims);
    take->kept += room;
    take->narrow |= segment->narrow;
    add_speech(take, frames, segment->clarity, segment->snr, segment->sameness);
    ubm->kernels->add_scaled(take->embedding, frames, segment->embedding, ESV_EMBEDDING);
}

void esv_take_join(esv_take *take, const esv_take *other) {
    if (!other->kept) return;
    int dims = take->ubm->dims, room = esv_min(other->kept, ESV_TAKE_FRAMES - take->kept);
    memcpy(take->features + take->kept * dims, other->features, (size_t)(room * dims));
    take->kept += room;
    take->narrow |= other->narrow;
    add_speech(take, other->frames, other->clarity, other->snr, other->sameness);
    take->ubm->kernels->add_scaled(take->embedding, 1, other->embedding, ESV_EMBEDDING);
}

void esv_take_direction(const esv_take *take, float *direction) {
    memcpy(direction, take->embedding, sizeof take->embedding);
    esv_normalise(take->ubm->kernels, direction, ESV_EMBEDDING);
}

void esv_take_step(const esv_take *take, int first, int frames, int size, float *restrict step) {
    int dims = take->ubm->dims, cepstra = dims / 2, used = esv_min(cepstra, size / 2);
    const int8_t *frame = take->features + first * dims;
    memset(step, 0, (size_t)size * sizeof(float));
    for (int t = 0; t < frames; t++, frame += dims)
        for (int c = 0; c < used; c++) step[c] += frame[c], step[size / 2 + c] += frame[cepstra + c];
    esv_normalise(take->ubm->kernels, step, size);
}

static float *reserve(esv_work *work, void *memory, int floats) {
    float *start = memory ? (float *)memory + work->floats : NULL;
    work->floats += (size_t)esv_pad(floats);
    return start;
}

esv_work esv_share_work(const esv_gmm *ubm, void *memory) {
    esv_work work = {.floats = 0};
    work.posteriors = reserve(&work, memory, ESV_TAKE_FRAMES * ESV_TOP);
    work.gaussians = (uint16_t *)reserve(&work, memory, ESV_TAKE_FRAMES * ESV_TOP / 2);
    work.outline = reserve(&work, memory, ESV_TAKE_STEPS * ESV_OUTLINE_DIMS);
    esv_work phrase = work;
    work.pattern = reserve(&phrase, memory, ESV_OUTLINE_DIMS * ESV_OUTLINE_STEPS);
    work.likeness = reserve(&phrase, memory, ESV_TAKE_STEPS * ESV_OUTLINE_STEPS);
    work.earned = reserve(&phrase, memory, (ESV_TAKE_STEPS + 1) * (ESV_OUTLINE_STEPS + 1));
    work.stats = reserve(&work, memory, esv_stats_count(ubm));
    work.voice = reserve(&work, memory, esv_stats_count(ubm));
    work.block = reserve(&work, memory, ESV_TAKE_BLOCK * ubm->dims);
    work.align = reserve(&work, memory, (int)(esv_align_work_size(ubm) / sizeof(float)));
    if (phrase.floats > work.floats) work.floats = phrase.floats;
    return work;
}

size_t esv_work_size(const esv_gmm *ubm) {
    size_t size = esv_share_work(ubm, NULL).floats * sizeof(float);
    return size > sizeof(esv_playback_work) ? size : sizeof(esv_playback_work);
}

esv_alignment esv_take_block(const esv_take *take, int first, const esv_work *work) {
    const esv_gmm *ubm = take->ubm;
    int dims = ubm->dims, frames = esv_min(ESV_TAKE_BLOCK, take->kept - first);
    float scales[ESV_MAX_DIMS];
    for (int d = 0; d < dims; d++) scales[d] = sqrtf(esv_gmm_array(ubm, ubm->spread)[d]) / ESV_TAKE_SCALE;
    ubm->kernels->unpack_bytes(take->features + first * dims, frames, dims, esv_gmm_array(ubm, ubm->centre),
                               scales, work->block);
    return (esv_alignment){work->block, frames, esv_min(ESV_TOP, ubm->components),
                           work->gaussians + first * ESV_TOP, work->posteriors + first * ESV_TOP};
}

void esv_take_align(const esv_gmm *ubm, const esv_take *take, const esv_work *work) {
    for (int first = 0; first < take->kept; first += ESV_TAKE_BLOCK) {
        esv_alignment block = esv_take_block(take, first, work);
        ubm->kernels->align(ubm, &block, work->align);
    }
}
