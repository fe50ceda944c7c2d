/* One recording's speech, kept small enough to wait for a decision. */
#include "records.h"

enum { PROBE_FRAMES = 48, PROBES = 3 };
#define COPY_LIKENESS 0.85f

size_t esv_take_size(const esv_gmm *ubm) { return sizeof(esv_take) + (size_t)(ESV_TAKE_FRAMES * ubm->dims); }

esv_status esv_take_init(esv_take *take, size_t bytes, const esv_gmm *ubm) {
    esv_status status = esv_check_memory(take, bytes, esv_take_size(ubm));
    if (!status) *take = (esv_take){.ubm = ubm};
    return status;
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
    take->frames += frames;
    take->clarity += (segment->clarity - take->clarity) * frames / take->frames;
    ubm->kernels->add_scaled(take->embedding, frames, segment->embedding, ESV_EMBEDDING);
}

void esv_take_direction(const esv_take *take, float *direction) {
    memcpy(direction, take->embedding, sizeof take->embedding);
    esv_normalise(take->ubm->kernels, direction, ESV_EMBEDDING);
}

static float *reserve(esv_work *work, void *memory, int floats) {
    float *start = memory ? (float *)memory + work->floats : NULL;
    work->floats += (size_t)esv_pad(floats);
    return start;
}

esv_work esv_share_work(const esv_gmm *ubm, void *memory) {
    esv_work work = {.floats = 0};
    work.stats = reserve(&work, memory, esv_stats_count(ubm));
    work.voice = reserve(&work, memory, esv_stats_count(ubm));
    work.block = reserve(&work, memory, ESV_TAKE_BLOCK * ubm->dims);
    work.posteriors = reserve(&work, memory, ESV_TAKE_FRAMES * ESV_TOP);
    work.gaussians = (uint16_t *)reserve(&work, memory, ESV_TAKE_FRAMES * ESV_TOP / 2);
    work.align = reserve(&work, memory, (int)(esv_align_work_size(ubm) / sizeof(float)));
    work.outline = reserve(&work, memory, ESV_TAKE_FRAMES / ESV_OUTLINE_FRAMES * ESV_OUTLINE_DIMS);
    work.pattern = reserve(&work, memory, ESV_OUTLINE_DIMS * ESV_OUTLINE_STEPS);
    work.likeness = reserve(&work, memory, ESV_OUTLINE_ROWS * ESV_OUTLINE_STEPS);
    return work;
}

size_t esv_work_size(const esv_gmm *ubm) { return esv_share_work(ubm, NULL).floats * sizeof(float); }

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

static float inner_product(const int8_t *a, const int8_t *b, int count) {
    int32_t sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return (float)sum;
}

/* Nobody repeats half a second of speech frame for frame, so a few such probes are slid along the other take.
 */
int32_t esv_is_copy(const esv_take *take, const esv_take *other) {
    int dims = take->ubm->dims, span = PROBE_FRAMES * dims;
    if (esv_min(take->kept, other->kept) < PROBE_FRAMES) return false;
    for (int probe = 1; probe <= PROBES; probe++) {
        const int8_t *own = take->features + (take->kept - PROBE_FRAMES) * probe / (PROBES + 1) * dims;
        float own_energy = inner_product(own, own, span);
        for (int t = 0; t <= other->kept - PROBE_FRAMES; t++) {
            const int8_t *theirs = other->features + t * dims;
            float shared = inner_product(own, theirs, span);
            if (shared > own_energy / 2 &&
                shared > COPY_LIKENESS * sqrtf(own_energy * inner_product(theirs, theirs, span)))
                return true;
        }
    }
    return false;
}
