/* What a door learns from the people who enrol at it: the sounds that they share, and the ways in which
 * embeddings vary there, which say less about who is speaking than the rest. */
#include "records.h"

#define WITHIN_WEIGHT 3.f /* of the spread of one person's takes, against that between people */
#define CENTRE_PRIOR 4.f  /* voices' worth of trust in the network's own centre */
#define FULL_VOICES 16.f  /* more of them refine the discounts, but do not deepen them */
#define POOLED_TAKES 3.f
#define SAME_VOICE 0.75f

static int row_start(int row) { return row * (row + 1) / 2; }

static void add_outer_product(const esv_kernels *kernels, float *triangle, float weight, const float *x) {
    for (int i = 0; i < ESV_EMBEDDING; i++)
        kernels->add_scaled(triangle + row_start(i), weight * x[i], x, i + 1);
}

size_t esv_site_size(const esv_gmm *ubm) {
    return sizeof(esv_site) + (size_t)esv_stats_count(ubm) * sizeof(float);
}

int32_t esv_same_voice(const float *direction, const float *other) {
    return esv_kernels_plain.dot(direction, other, ESV_EMBEDDING) >= SAME_VOICE;
}

esv_status esv_site_add(esv_site *site, const esv_gmm *ubm, const esv_person *person, void *memory) {
    const esv_kernels *kernels = ubm->kernels;
    float *stats = esv_share_work(ubm, memory).stats;
    esv_status status = esv_person_stats(ubm, person, stats);
    if (status || site->voices >= ESV_MAX_SITE_VOICES) return status;
    site->voices++;
    /* Many takes must not give one voice a greater share of the mixture. */
    kernels->add_scaled(site->stats, POOLED_TAKES / fmaxf(person->takes, POOLED_TAKES), stats,
                        esv_stats_count(ubm));
    kernels->add_scaled(site->sum, person->length, person->direction, ESV_EMBEDDING);
    add_outer_product(kernels, site->scatter, person->length * person->length, person->direction);
    float mean[ESV_EMBEDDING] = {0}, offset[ESV_EMBEDDING];
    for (int k = 0; k < person->kept; k++) {
        esv_kept_embedding(person, k, offset);
        kernels->add_scaled(mean, 1 / (float)person->kept, offset, ESV_EMBEDDING);
    }
    for (int k = 0; k < person->kept; k++) {
        esv_kept_embedding(person, k, offset);
        kernels->add_scaled(offset, -1, mean, ESV_EMBEDDING);
        add_outer_product(kernels, site->scatter, WITHIN_WEIGHT, offset);
    }
    return ESV_OK;
}

size_t esv_door_size(const esv_gmm *ubm) { return ESV_DOOR_BYTES + esv_gmm_size(ubm->components, ubm->dims); }

const esv_gmm *esv_door_ubm(const esv_door *door) {
    return (const esv_gmm *)((const char *)door + ESV_DOOR_BYTES);
}

/* Factors the identity plus the site's scatter about the centre. */
static esv_status fit_embeddings(esv_door *door, const esv_kernels *kernels, const esv_site *site) {
    float voices = (float)site->voices, depth = FULL_VOICES / fmaxf(voices, FULL_VOICES);
    for (int i = 0; i < ESV_EMBEDDING; i++) door->centre[i] = site->sum[i] / (voices + CENTRE_PRIOR);
    for (int i = 0; i < ESV_TRIANGLE; i++) door->factor[i] = depth * site->scatter[i];
    add_outer_product(kernels, door->factor, -depth * (voices + 2 * CENTRE_PRIOR), door->centre);
    for (int i = 0; i < ESV_EMBEDDING; i++) {
        float *row = door->factor + row_start(i);
        for (int j = 0; j < i; j++) {
            const float *earlier = door->factor + row_start(j);
            row[j] = (row[j] - kernels->dot(row, earlier, j)) * earlier[j];
        }
        float pivot = 1 + row[i] - kernels->dot(row, row, i);
        if (!esv_within(pivot, 0.5, 1e6)) return ESV_DAMAGED; /* it is at least 1 for any real site */
        row[i] = 1 / sqrtf(pivot);                            /* kept inverted, to spare divisions */
    }
    return ESV_OK;
}

static esv_status check_scale(const esv_kernels *kernels, const esv_scale *scale) {
    bool valid = kernels->bounded(scale->weights, ESV_MAX_TERMS, 1e3f);
    for (int i = 0; i < 2; i++)
        valid &= esv_within(scale->least_phrase[i], 0, 2) && esv_within(scale->least_word[i], -1, 1) &&
                 esv_within(scale->most_misplaced[i], 0, 2);
    for (int term = ESV_TERM_COUNT; valid && term < ESV_MAX_TERMS; term++)
        if (scale->weights[term] != 0) return ESV_NEWER;
    return valid ? ESV_OK : ESV_INVALID;
}

static esv_status check_fusion(const esv_kernels *kernels, const esv_fusion *fusion) {
    const esv_threshold *threshold = &fusion->threshold;
    if (!esv_within(threshold->level, -1e6, 1e6) || !esv_within(threshold->per_rate_decade, 1e-6, 1e6) ||
        !esv_within(threshold->per_people_decade, 0, 1e6) || !esv_within(fusion->person_prior, 1e-6, 1e6) ||
        !esv_within(fusion->least_belonging, -1e6, 1e6) || !esv_within(fusion->usual_sameness, 0, 1) ||
        !esv_within(fusion->handicap, 0, 1e4) || !esv_within(fusion->noisier_share, 0, 1))
        return ESV_INVALID;
    esv_status status = check_scale(kernels, &fusion->wide);
    return status ? status : check_scale(kernels, &fusion->narrow);
}

esv_status esv_door_init(esv_door *door, size_t bytes, const esv_gmm *ubm, const esv_fusion *fusion,
                         esv_mode mode, const esv_site *site) {
    esv_status status = esv_check_memory(door, bytes, esv_door_size(ubm));
    if (status || (status = mode < ESV_MODE_COUNT ? check_fusion(ubm->kernels, fusion) : ESV_INVALID))
        return status;
    if (!esv_within(site->voices, 0, ESV_MAX_SITE_VOICES)) return ESV_DAMAGED;
    door->fusion = *fusion;
    door->mode = mode;
    door->voices = site->voices;
    esv_gmm *adapted = (esv_gmm *)((char *)door + ESV_DOOR_BYTES);
    memcpy(adapted, ubm, esv_gmm_size(ubm->components, ubm->dims));
    if (fusion->ubm_prior != 0) status = esv_gmm_adapt(adapted, site->stats, fusion->ubm_prior);
    return status ? status : fit_embeddings(door, ubm->kernels, site);
}

float esv_door_whiten(const esv_door *door, const float *direction, float length, float *out) {
    const esv_kernels *kernels = esv_door_ubm(door)->kernels;
    for (int i = 0; i < ESV_EMBEDDING; i++) {
        const float *row = door->factor + row_start(i);
        out[i] = (length * direction[i] - door->centre[i] - kernels->dot(row, out, i)) * row[i];
    }
    return esv_normalise(kernels, out, ESV_EMBEDDING) / fmaxf(length, 1e-3f);
}
