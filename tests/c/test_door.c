/* The default system, with a random network and mixture: takes, people, sites, doors and verdicts. */
#include "harness.h"

enum { COMPONENTS = 19, CEPSTRA = 27, DIMS = 2 * CEPSTRA, PHRASE = 3 * RATE / 2, CROWD = 11 };

static const esv_fusion FUSION = {.wide = {{1, 1, 1}, {0.5f, 0.6f}, {0.19f, 0.24f}, {0.21f, 0.21f}},
                                  .threshold = {1, 0.1f, 0.05f},
                                  .person_prior = 0.15f,
                                  .ubm_prior = 0.04f,
                                  .usual_sameness = 0.15f,
                                  .noisier_share = 1};

typedef struct {
    esv_frontend *frontend;
    esv_gmm *ubm;
    esv_stream *stream;
    void *work;
} rig;

static rig new_rig(esv_kernel kernel, float speech_margin_db, int cleans) {
    seed(3);
    esv_frontend_settings settings = settings_for(400, 160, ESV_NETWORK_BANDS, CEPSTRA);
    settings.speech_margin_db = speech_margin_db;
    settings.high_hz = 7600;
    esv_networks networks = random_networks();
    if (!cleans) networks.cleaner.layers = NULL;
    rig r = {.frontend = new_frontend(&settings, &networks, kernel)};
    float *weights = random_floats(COMPONENTS, 0.1f, 1),
          *means = random_floats(COMPONENTS * DIMS, -0.5f, 0.5f);
    size_t size = esv_gmm_size(COMPONENTS, DIMS);
    CHECK(!esv_gmm_init(r.ubm = memory(size), size, COMPONENTS, DIMS, weights, means,
                        random_floats(COMPONENTS * DIMS, 0.8f, 1.2f), kernel));
    r.stream = memory(esv_stream_size(r.frontend));
    r.work = memory(esv_work_size(r.ubm));
    return r;
}

/* Leaves the last segment in `segment`. */
static esv_take *hear(const rig *r, const float *samples, size_t count, esv_segment *segment) {
    size_t size = esv_take_size(r->ubm), used;
    esv_take *take = memory(size);
    CHECK(esv_take_init(take, size - 1, r->ubm) == ESV_BAD_MEMORY && !esv_take_init(take, size, r->ubm));
    CHECK(!esv_stream_init(r->stream, esv_stream_size(r->frontend), r->frontend));
    for (size_t done = 0; done < count; done += used) {
        if (esv_stream_feed(r->stream, samples + done, count - done, &used, segment)) abort();
        esv_take_add(take, segment);
    }
    CHECK(!esv_stream_finish(r->stream, segment));
    esv_take_add(take, segment);
    return take;
}

static esv_take *say(const rig *r, uint32_t phrase, uint32_t take, int samples) {
    esv_segment segment;
    return hear(r, babble(samples, phrase, take, 0, 0), (size_t)samples, &segment);
}

static esv_person *enrol(const rig *r, uint32_t phrase, uint32_t takes) {
    esv_person *person = zeros(esv_person_size(r->ubm));
    for (uint32_t i = 0; i < takes; i++)
        CHECK(!esv_person_add(person, say(r, phrase, 10 + i, PHRASE), r->work));
    return person;
}

static esv_door *new_door(const rig *r, esv_mode mode, const esv_site *site) {
    size_t size = esv_door_size(r->ubm);
    esv_door *door = memory(size);
    CHECK(esv_door_init(door, size - 1, r->ubm, &FUSION, mode, site) == ESV_BAD_MEMORY);
    CHECK(!esv_door_init(door, size, r->ubm, &FUSION, mode, site));
    return door;
}

static esv_evidence compare(const rig *r, const esv_door *door, const esv_take *take,
                            const esv_person *person) {
    esv_evidence evidence;
    CHECK(!esv_compare(door, take, &person, 1, r->work, &evidence));
    return evidence;
}

/* Lengths around the edges of the network's blocks and tiles. */
static void test_network(esv_kernel kernel) {
    static const int frames[] = {1, 2, 3, 13, 48, 49, 50, 51, 52, 97, 99};
    rig own = new_rig(kernel, 0, 0), plain = new_rig(ESV_PLAIN, 0, 0);
    const float *samples = babble(PHRASE, 1, 2, 0, 0);
    for (size_t i = 0; i < sizeof frames / sizeof *frames; i++) {
        esv_segment found, expected;
        hear(&own, samples, (size_t)(240 + 160 * frames[i]), &found);
        hear(&plain, samples, (size_t)(240 + 160 * frames[i]), &expected);
        float square = 0;
        for (int d = 0; d < ESV_EMBEDDING; d++) square += found.embedding[d] * found.embedding[d];
        CHECK(found.frames == frames[i] && fabsf(square - 1) < 1e-5f);
        CHECK(close_to(found.embedding, expected.embedding, ESV_EMBEDDING, 1e-4f));
    }
    esv_frontend_settings settings = settings_for(400, 160, ESV_NETWORK_BANDS, CEPSTRA);
    size_t size = esv_frontend_size(&settings);
    esv_networks networks = random_networks();
    CHECK(esv_frontend_init(own.frontend, size, &settings, &networks, kernel) == ESV_INVALID); /* its bands */
    networks.cleaner.layers = NULL;
    *(float *)networks.speaker.weights = NAN;
    CHECK(esv_frontend_init(own.frontend, size, &settings, &networks, kernel) == ESV_NOT_FINITE);
    settings.bands--;
    CHECK(esv_frontend_init(own.frontend, size, &settings, &networks, kernel) == ESV_INVALID);
    free_all();
}

static void test_cleaner(esv_kernel kernel) {
    rig own = new_rig(kernel, 8, 1), plain = new_rig(ESV_PLAIN, 8, 1);
    const float *samples = babble(PHRASE, 1, 2, 0, 0);
    for (size_t count = PHRASE - 3 * 160; count <= PHRASE; count += 160) {
        esv_segment found, expected;
        hear(&own, samples, count, &found);
        hear(&plain, samples, count, &expected);
        CHECK(found.frames > 100 && found.frames == expected.frames &&
              fabsf(found.clarity - expected.clarity) < 1e-3f);
        CHECK(close_to(found.features, expected.features, expected.frames * DIMS, 5e-3f));
    }
    free_all();
}

/* Whichever word of a record is spoilt, the outcome is an error or a finite score, inside the memory. */
static void check_damage(const rig *r, const esv_door *door, const esv_take *take, const esv_person *person,
                         const esv_site *site) {
    static const uint32_t spoilers[] = {0xffffffff, 0x7f800000, 0x7f000000, 1000};
    size_t size = esv_person_size(r->ubm), site_size = esv_site_size(r->ubm),
           door_size = esv_door_size(r->ubm);
    esv_person *spoilt = memory(size);
    esv_site *spoilt_site = memory(site_size);
    esv_door *other = memory(door_size);
    int refused = 0;
    for (size_t word = ESV_EMBEDDING - 1; word < size / 4; word += word < ESV_EMBEDDING + 10 ? 1 : 997) {
        for (int i = 0; i < 4; i++) {
            esv_evidence evidence;
            int32_t best;
            memcpy((uint32_t *)memcpy(spoilt, person, size) + word, &spoilers[i], 4);
            esv_status status =
                esv_compare(door, take, (const esv_person *[]){spoilt}, 1, r->work, &evidence);
            CHECK(status ? esv_judge(&evidence, 1, -1e30f, &best) != ESV_ACCEPT : isfinite(evidence.score));
            refused += status != ESV_OK;
        }
    }
    for (size_t word = 0; word < site_size / 4; word += 1 + 3 * word) {
        memcpy((uint32_t *)memcpy(spoilt_site, site, site_size) + word, &spoilers[0], 4);
        CHECK(esv_door_init(other, door_size, r->ubm, &FUSION, ESV_PHRASE_MODE, spoilt_site) != ESV_OK);
    }
    CHECK(refused >= 30);
}

/* Returns the terms of a true trial. */
static float *run_door(esv_kernel kernel) {
    rig r = new_rig(kernel, 8, 0);
    size_t person_size = esv_person_size(r.ubm);
    esv_person *ana = enrol(&r, 1, 5), *ben = enrol(&r, 777777, 1);
    esv_site *site = zeros(esv_site_size(r.ubm));
    CHECK(!esv_site_add(site, r.ubm, ana, r.work) && !esv_site_add(site, r.ubm, ben, r.work));
    esv_door *door = new_door(&r, ESV_PHRASE_MODE, site);
    esv_take *attempt = say(&r, 1, 99, PHRASE);
    esv_evidence both[2];
    CHECK(!esv_compare(door, attempt, (const esv_person *[]){ben, ana}, 2, r.work, both));
    float *terms = copy_of(both[1].terms, sizeof both[1].terms);

    int32_t best;
    CHECK(both[1].score > both[0].score && both[1].score == compare(&r, door, attempt, ana).score);
    CHECK(esv_judge(both, 2, both[1].score, &best) == ESV_ACCEPT && best == 1);
    CHECK(esv_judge(both, 2, both[1].score + 0.01f, &best) == ESV_DIFFERENT_VOICE);
    CHECK(esv_judge(both, 1, -1e30f, &best) != ESV_ACCEPT); /* another phrase, whatever the score */
    CHECK(esv_judge_take(door, &both[1]) == ESV_ACCEPT && esv_judge_take(door, &both[0]) != ESV_ACCEPT);
    CHECK(!compare(&r, new_door(&r, ESV_FREE_MODE, site), attempt, ben).veto);
    const esv_take *cut = say(&r, 1, 99, PHRASE - 1000);
    CHECK(esv_is_copy(attempt, cut) == 3 && esv_is_copy(attempt, say(&r, 1, 98, PHRASE)) < 2);
    CHECK(esv_overlap(attempt, cut, r.work) == ESV_DUPLICATE_TAKE);
    CHECK(!esv_overlap(attempt, say(&r, 2, 98, PHRASE), r.work));
    CHECK(esv_same_voice((const float *)ana, (const float *)ana) &&
          !esv_same_voice((float *)ana, zeros(ESV_EMBEDDING * sizeof(float))));

    esv_person *learnt = copy_of(ana, person_size);
    for (int i = 0; i < 5; i++) CHECK(!esv_person_learn(learnt, ana, attempt, r.work));
    CHECK(compare(&r, door, attempt, learnt).score > both[1].score);

    /* More speech than a take holds, in several segments. */
    esv_take *speech = say(&r, 5, 6, 10 * RATE);
    CHECK(!esv_person_add(learnt, speech, r.work) && isfinite(compare(&r, door, speech, learnt).score));

    esv_take *nothing = say(&r, 1, 1, 100);
    esv_person *nobody = zeros(person_size);
    CHECK(esv_person_add(nobody, nothing, r.work) == ESV_TOO_LITTLE_DATA);
    CHECK(esv_compare(door, nothing, (const esv_person *[]){ana}, 1, r.work, both) == ESV_TOO_LITTLE_DATA);
    CHECK(esv_compare(door, attempt, (const esv_person *[]){nobody}, 1, r.work, both) == ESV_TOO_LITTLE_DATA);
    CHECK(esv_judge(both, 1, -1e30f, &best) != ESV_ACCEPT);

    int32_t chosen[ESV_SHORTLIST];
    float *directions = random_floats(CROWD * ESV_EMBEDDING, -0.05f, 0.05f);
    memcpy(directions + (CROWD - 1) * ESV_EMBEDDING, ana, ESV_EMBEDDING * sizeof(float));
    CHECK(esv_shortlist(attempt, directions, ESV_EMBEDDING * sizeof(float), CROWD, chosen) == ESV_SHORTLIST);
    CHECK(chosen[0] == CROWD - 1 && !esv_shortlist(nothing, directions, 0, CROWD, chosen));

    check_damage(&r, door, attempt, ana, site);
    for (int i = 0; i < ESV_MAX_SITE_VOICES; i++)
        CHECK(!esv_site_add(site, r.ubm, i % 2 ? ana : ben, r.work));
    door = new_door(&r, ESV_PHRASE_MODE, site);
    CHECK(isfinite(compare(&r, door, attempt, ana).score));
    esv_fusion broken = FUSION;
    broken.threshold.level = NAN;
    CHECK(esv_door_init(door, esv_door_size(r.ubm), r.ubm, &broken, ESV_PHRASE_MODE, site) == ESV_INVALID);
    return terms;
}

static void test_verdicts(void) {
    int32_t best;
    esv_evidence found[] = {
        {.score = NAN}, {.score = INFINITY}, {.score = 9, .veto = ESV_WRONG_PHRASE}, {.score = 2}};
    CHECK(esv_judge(found, 0, 1, &best) != ESV_ACCEPT && esv_judge(found, 3, 1, &best) != ESV_ACCEPT);
    CHECK(esv_judge(found, 4, 1, &best) == ESV_ACCEPT && best == 3);
    CHECK(esv_judge(found + 2, 2, 3, &best) == ESV_WRONG_PHRASE && best == 0);
    CHECK(esv_judge(found, 4, NAN, &best) != ESV_ACCEPT);
    CHECK(esv_judge(found, 4, esv_threshold_at(&FUSION.threshold, 0, 1), &best) != ESV_ACCEPT);
    CHECK(fabsf(esv_threshold_at(&FUSION.threshold, 1e-4, 10) - 1.15f) < 1e-6f);
}

void test_door(esv_kernel kernel) {
    test_verdicts();
    test_network(kernel);
    test_cleaner(kernel);
    static float plain[ESV_TERM_COUNT]; /* the plain kernel comes first */
    const float *terms = run_door(kernel);
    if (kernel == ESV_PLAIN)
        memcpy(plain, terms, sizeof plain);
    else
        CHECK(close_to(terms, plain, ESV_TERM_COUNT, 2e-3f));
    free_all();
}
