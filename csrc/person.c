/* What is kept of a person: a mean embedding, the mixture's statistics, and the phrase's outline. */
#include "records.h"

#define MEAN_SCALE 4096.f     /* steps of a stored mean in one standard deviation */
#define EMBEDDING_SCALE 256.f /* no value of an embedding comes near a half */
#define COPY_COSINE 0.985f
#define LEARNT_TAKES 3.f /* the most that learning can add up to */

size_t esv_person_size(const esv_gmm *ubm) {
    size_t floats = (size_t)(ubm->components + esv_blocks(ubm->components * ubm->dims, 2));
    return (sizeof(esv_person) + floats * sizeof(float) + 7) / 8 * 8;
}

size_t esv_record_size(const esv_gmm *ubm, esv_mode mode) {
    return esv_person_size(ubm) + (mode == ESV_PROMPTED_MODE ? sizeof(esv_digits) : 0);
}

static bool is_sound(const esv_kernels *kernels, const esv_person *person) {
    for (int k = 0; k < ESV_KEPT_TAKES; k++)
        if (!esv_within(person->steps[k], 0, ESV_OUTLINE_STEPS)) return false;
    return esv_within(person->kept, 0, ESV_KEPT_TAKES) && esv_within(person->next, 0, ESV_KEPT_TAKES - 1) &&
           esv_within(person->takes, 0, 1e6) && esv_within(person->length, 0, 2) &&
           esv_within(person->clarity, 0, 1e3) && kernels->bounded(person->direction, ESV_EMBEDDING, 2);
}

void esv_kept_embedding(const esv_person *person, int take, float *embedding) {
    for (int i = 0; i < ESV_EMBEDDING; i++) embedding[i] = person->embeddings[take][i] / EMBEDDING_SCALE;
}

esv_status esv_person_stats(const esv_gmm *ubm, const esv_person *person, float *restrict stats) {
    int dims = ubm->dims, components = ubm->components;
    const int16_t *means = (const int16_t *)(person->counts + components);
    const float *centre = esv_gmm_array(ubm, ubm->centre);
    float steps[ESV_MAX_DIMS];
    for (int d = 0; d < dims; d++) steps[d] = sqrtf(esv_gmm_array(ubm, ubm->spread)[d]) / MEAN_SCALE;
    for (int c = 0; c < components; c++) {
        float count = stats[components * dims + c] = person->counts[c];
        if (!esv_within(count, 0, ESV_FEATURE_LIMIT)) return ESV_DAMAGED;
        for (int d = 0; d < dims; d++)
            stats[c * dims + d] = count * (centre[d] + steps[d] * means[c * dims + d]);
    }
    return is_sound(ubm->kernels, person) ? ESV_OK : ESV_DAMAGED;
}

static void keep_stats(const esv_gmm *ubm, esv_person *person, const float *stats) {
    int dims = ubm->dims, components = ubm->components;
    int16_t *means = (int16_t *)(person->counts + components);
    const float *centre = esv_gmm_array(ubm, ubm->centre);
    float scales[ESV_MAX_DIMS];
    for (int d = 0; d < dims; d++) scales[d] = MEAN_SCALE / sqrtf(esv_gmm_array(ubm, ubm->spread)[d]);
    for (int c = 0; c < components; c++) {
        float count = person->counts[c] =
            stats[components * dims + c] > 1e-6f ? stats[components * dims + c] : 0;
        for (int d = 0; d < dims; d++) {
            float mean = count > 0 ? (stats[c * dims + d] / count - centre[d]) * scales[d] : 0;
            means[c * dims + d] = (int16_t)(esv_clamp(mean, -INT16_MAX, INT16_MAX) + copysignf(0.5f, mean));
        }
    }
}

/* The work area holds the person's statistics, and `sum` the sum of their embeddings. */
static esv_status add_voice(esv_person *person, float takes, float *sum, const esv_take *take,
                            const esv_work *work) {
    const esv_gmm *ubm = take->ubm;
    float direction[ESV_EMBEDDING];
    double log_likelihood = 0;
    if (take->kept < ESV_OUTLINE_FRAMES) return ESV_TOO_LITTLE_DATA;
    if (person->kept && esv_band_refusal(take->narrow, person->narrow)) return ESV_INVALID;
    esv_take_direction(take, direction);
    if (!ubm->kernels->bounded(direction, ESV_EMBEDDING, 2)) return ESV_NOT_FINITE;
    for (int first = 0; first < take->kept; first += ESV_TAKE_BLOCK) {
        esv_alignment block = esv_take_block(take, first, work);
        esv_status status = esv_align(ubm, &block, work->align, &log_likelihood);
        if (status) return status;
        esv_stats_add(ubm, &block, work->stats, NULL);
    }
    keep_stats(ubm, person, work->stats);
    for (int i = 0; i < ESV_EMBEDDING; i++) person->direction[i] = sum[i] + direction[i];
    person->takes = takes + 1;
    person->length = esv_normalise(ubm->kernels, person->direction, ESV_EMBEDDING) / person->takes;
    person->clarity += (take->clarity - person->clarity) / person->takes;
    float sameness = esv_clamp(UINT8_MAX * take->sameness, 0, UINT8_MAX);
    person->sameness = (uint8_t)lrintf(person->sameness + (sameness - person->sameness) / person->takes);
    return ESV_OK;
}

static void keep_take(esv_person *person, const esv_take *take, float *outline) {
    int slot = person->next, steps = esv_min(esv_take_outline(take, outline), ESV_OUTLINE_STEPS);
    for (int d = 0; d < ESV_OUTLINE_DIMS; d++)
        for (int step = 0; step < ESV_OUTLINE_STEPS; step++)
            person->outlines[slot][d][step] =
                (int8_t)(step < steps ? lrintf(outline[step * ESV_OUTLINE_DIMS + d] * INT8_MAX) : 0);
    person->steps[slot] = steps;
    float direction[ESV_EMBEDDING];
    esv_take_direction(take, direction);
    for (int i = 0; i < ESV_EMBEDDING; i++)
        person->embeddings[slot][i] =
            (int8_t)lrintf(esv_clamp(direction[i] * EMBEDDING_SCALE, -INT8_MAX, INT8_MAX));
    person->kept = esv_max(person->kept, slot + 1);
    person->next = (uint8_t)((slot + 1) % ESV_KEPT_TAKES);
    person->narrow = take->narrow != 0;
}

esv_status esv_person_add(esv_person *person, const esv_take *take, void *memory) {
    esv_work work = esv_share_work(take->ubm, memory);
    esv_status status = esv_person_stats(take->ubm, person, work.stats);
    if (status) return status;
    float sum[ESV_EMBEDDING] = {0};
    take->ubm->kernels->add_scaled(sum, person->length * person->takes, person->direction, ESV_EMBEDDING);
    status = add_voice(person, person->takes, sum, take, &work);
    if (!status) keep_take(person, take, work.outline);
    return status;
}

int32_t esv_person_has(const esv_person *person, const esv_take *take) {
    float direction[ESV_EMBEDDING], kept[ESV_EMBEDDING];
    esv_take_direction(take, direction);
    for (int k = 0; k < ESV_KEPT_TAKES; k++) {
        esv_kept_embedding(person, k, kept);
        if (take->ubm->kernels->dot(direction, kept, ESV_EMBEDDING) > COPY_COSINE) return true;
    }
    return false;
}

esv_status esv_person_learn(esv_person *person, const esv_person *enrolled, const esv_take *take,
                            void *memory) {
    const esv_gmm *ubm = take->ubm;
    esv_work work = esv_share_work(ubm, memory);
    esv_status status = esv_person_stats(ubm, person, work.stats);
    if (status || (status = esv_person_stats(ubm, enrolled, work.voice))) return status;
    if (enrolled->takes < 1) return ESV_TOO_LITTLE_DATA;
    float learnt = person->takes - enrolled->takes, room = fminf(LEARNT_TAKES, enrolled->takes) - 1;
    float kept = learnt > room ? room / learnt : 1, sum[ESV_EMBEDDING] = {0};
    for (int i = 0; i < esv_stats_count(ubm); i++)
        work.stats[i] = kept * work.stats[i] + (1 - kept) * work.voice[i];
    ubm->kernels->add_scaled(sum, kept * person->length * person->takes, person->direction, ESV_EMBEDDING);
    ubm->kernels->add_scaled(sum, (1 - kept) * enrolled->length * enrolled->takes, enrolled->direction,
                             ESV_EMBEDDING);
    status = add_voice(person, enrolled->takes + kept * learnt, sum, take, &work);
    if (!status)
        person->learnt = (uint8_t)esv_clamp(UINT8_MAX * (1 - enrolled->takes / person->takes), 0, UINT8_MAX);
    return status;
}
