/* The policy for firmware: it remembers the last attempts, and applies policy.c's rules to a verifier. */
#include "verifier.h"

enum { MOST_REMEMBERED = ESV_POLICY_NEAR_MISSES + ESV_POLICY_ACCEPTS };

typedef enum { FORGOTTEN, NEAR_MISS, ACCEPT, LESSON /* an accept that was learnt */ } attempt_kind;

typedef struct {
    attempt_kind kind;
    int32_t person;
    double at;
    esv_take *take;
} attempt;

struct esv_policy {
    esv_verifier *verifier;
    esv_policy_settings settings;
    esv_prompt prompt;
    int32_t asked; /* whom it is for */
    int count;
    attempt recent[MOST_REMEMBERED]; /* the oldest first */
};

size_t esv_policy_size(const esv_verifier *verifier, int32_t attempts) {
    if (!verifier || !esv_within(attempts, 0, MOST_REMEMBERED)) return 0;
    return esv_aligned(sizeof(esv_policy)) + (size_t)attempts * esv_aligned(verifier->sizes.take);
}

esv_status esv_policy_init(esv_policy *policy, size_t bytes, esv_verifier *verifier,
                           const esv_policy_settings *settings) {
    esv_status status = esv_check_memory(policy, bytes, esv_policy_size(verifier, 0));
    if (status) return status;
    *policy = (esv_policy){.settings = *settings};
    if (settings->failures_before_delay < 1 || !esv_within(settings->first_delay_seconds, 1, 3600) ||
        !esv_within(settings->longest_delay_seconds, settings->first_delay_seconds, 86400) ||
        !esv_within(settings->prompt_seconds, 5, 60))
        return ESV_INVALID;
    for (int i = 0; i < MOST_REMEMBERED && esv_policy_size(verifier, i + 1) <= bytes; i++)
        policy->recent[policy->count++].take = (esv_take *)((char *)policy + esv_policy_size(verifier, i));
    policy->verifier = verifier;
    return ESV_OK;
}

/* In place of one that is forgotten, or else of the oldest. */
static void remember(esv_policy *policy, attempt_kind kind, int32_t person, double now,
                     const esv_take *take) {
    if (!policy->count) return;
    int slot = policy->count - 1;
    while (slot > 0 && policy->recent[slot].kind != FORGOTTEN) slot--;
    esv_take *memory = memcpy(policy->recent[slot].take, take, policy->verifier->sizes.take);
    for (; slot < policy->count - 1; slot++) policy->recent[slot] = policy->recent[slot + 1];
    policy->recent[slot] = (attempt){kind, person, now, memory};
}

/* Keeps the newest so many near misses of a person, and nobody's that is too old to join. */
static void forget_near_misses(esv_policy *policy, int32_t person, int kept, double now) {
    for (int i = policy->count - 1; i >= 0; i--) {
        attempt *one = &policy->recent[i];
        if (one->kind != NEAR_MISS) continue;
        if (now - one->at > ESV_POLICY_JOIN_SECONDS || (one->person == person && kept-- <= 0))
            one->kind = FORGOTTEN;
    }
}

static esv_policy_verdict step(const esv_policy *policy, const esv_turn *turn, const esv_recording *recording,
                               const esv_decision *decision, const esv_tally *matched, double rate) {
    esv_verifier *v = policy->verifier;
    esv_policy_verdict verdict = esv_policy_step(turn, decision, matched, NULL);
    for (const attempt *one = policy->recent; one < policy->recent + policy->count && verdict.near_miss;
         one++) {
        if (one->kind != NEAR_MISS || one->person != decision->who ||
            !esv_policy_joins(turn, decision, one->at) || esv_overlap(recording->take, one->take, v->scratch))
            continue;
        esv_recording both = {.take = memcpy(v->spare, one->take, v->sizes.take)};
        esv_take_join(both.take, recording->take);
        esv_decision joined = esv_verifier_decide(v, &both, decision->who, rate);
        verdict = esv_policy_step(turn, decision, matched, &joined);
    }
    return verdict;
}

/* A lesson that turns out to hold a playback is undone with all else that its person has learnt. */
static void learn(esv_policy *policy, const esv_turn *turn, const esv_take *take,
                  esv_policy_verdict *verdict) {
    esv_verifier *v = policy->verifier;
    int32_t person = verdict->decision.who, others = 0, spoilt = 0;
    bool known = false;
    for (attempt *one = policy->recent; one < policy->recent + policy->count; one++) {
        if (one->kind < ACCEPT) continue;
        esv_reason overlap = esv_overlap(take, one->take, v->scratch);
        if (overlap == ESV_DUPLICATE_TAKE) {
            known |= one->kind == LESSON && one->person == person;
            one->kind = FORGOTTEN;
            continue;
        }
        others++, spoilt += overlap == ESV_PLAYBACK;
        if (overlap == ESV_PLAYBACK && one->kind == LESSON && !verdict->record) {
            verdict->record = esv_record(v, v->roster.enrolled, verdict->changed = one->person);
            one->kind = ACCEPT;
        }
    }
    verdict->learnt =
        esv_policy_trusts(turn, others, spoilt) && (known || !esv_verifier_learn(v, take, person));
    if (verdict->learnt && !known) verdict->changed = person, verdict->record = v->spare;
    remember(policy, verdict->learnt ? LESSON : ACCEPT, person, turn->now, take);
}

static esv_turn turn_of(const esv_policy *policy, int32_t claim, double now, const esv_tally *tallies) {
    esv_mode mode = policy->verifier->export.mode;
    return (esv_turn){policy->settings,   claim != ESV_ANYONE,      mode != ESV_FREE_MODE, now,
                      tallies[1 + claim], mode == ESV_PROMPTED_MODE};
}

esv_policy_verdict esv_policy_prompt(esv_policy *policy, int32_t claim, uint64_t random, double now,
                                     esv_tally *tallies, char digits[ESV_PROMPT_DIGITS + 1]) {
    const esv_verifier *v = policy->verifier;
    digits[0] = 0;
    if (!v || v->export.mode != ESV_PROMPTED_MODE || !esv_within(claim, 0, v->roster.count - 1) ||
        !isfinite(now))
        return (esv_policy_verdict){.decision = esv_failure(ESV_INVALID)};
    esv_turn turn = turn_of(policy, policy->asked, now, tallies);
    esv_policy_verdict earlier = esv_policy_withdraw(&turn, &policy->prompt);
    tallies[1 + policy->asked] = earlier.tally;
    turn = turn_of(policy, policy->asked = claim, now, tallies);
    esv_policy_verdict verdict = esv_policy_ask(&turn, &policy->prompt, random);
    verdict.save = earlier.save;
    memcpy(digits, policy->prompt.digits, sizeof policy->prompt.digits);
    return verdict;
}

/* An attempt in prompted mode. */
static esv_decision answer(esv_policy *policy, const esv_turn *turn, const esv_recording *recording,
                           int32_t claim, double rate) {
    esv_verifier *v = policy->verifier;
    esv_recording asked = *recording;
    if (claim != policy->asked || !esv_policy_answers(turn, &policy->prompt, asked.seconds))
        asked.reason = ESV_NO_PROMPT;
    if (!asked.reason) esv_recording_ask(&asked, policy->prompt.digits);
    esv_decision decision = esv_verifier_decide(v, &asked, claim, rate);
    if (!isnan(decision.score)) policy->prompt.owed = false;
    for (const attempt *one = policy->recent; one < policy->recent + policy->count; one++)
        if (decision.outcome == ESV_ACCEPTED && one->kind >= ACCEPT && one->person == claim &&
            esv_repeats(asked.take, one->take, v->scratch))
            decision = esv_bar(&decision, ESV_PLAYBACK);
    return decision;
}

esv_policy_verdict esv_policy_attempt(esv_policy *policy, const esv_recording *recording, int32_t claim,
                                      double false_accept_rate, double now, esv_tally *tallies) {
    esv_verifier *v = policy->verifier;
    if (!v || !esv_within(claim, ESV_ANYONE, v->roster.count - 1) || !isfinite(now))
        return (esv_policy_verdict){.decision = esv_failure(ESV_INVALID)};
    esv_turn turn = turn_of(policy, claim, now, tallies);
    turn.settings.learn = turn.settings.learn && v->roster.enrolled;
    esv_decision decision =
        turn.prompted ? answer(policy, &turn, recording, claim, false_accept_rate)
                      : esv_verifier_compare(v, recording, claim, false_accept_rate, esv_policy_share(&turn));
    forget_near_misses(policy, decision.who, ESV_POLICY_NEAR_MISSES, now);
    esv_policy_verdict verdict =
        step(policy, &turn, recording, &decision, &tallies[1 + decision.who], false_accept_rate);
    tallies[1 + claim] = verdict.tally;
    if (verdict.decision.outcome == ESV_ACCEPTED) forget_near_misses(policy, decision.who, 0, now);
    if (verdict.near_miss) {
        forget_near_misses(policy, claim, ESV_POLICY_NEAR_MISSES - 1, now);
        remember(policy, NEAR_MISS, claim, now, recording->take);
    }
    if (verdict.learnt)
        learn(policy, &turn, recording->take, &verdict);
    else if (turn.prompted && verdict.decision.outcome == ESV_ACCEPTED)
        remember(policy, ACCEPT, claim, now, recording->take);
    return verdict;
}
