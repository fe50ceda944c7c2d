/* The rules of a door, on top of a decision: delays, talk, unlocking, joining and learning. */
#include "internal.h"

#define TALK_SECONDS 3600. /* over which talk fades */
#define TALK_CHANCES 60.   /* what that much talk is worth, in attempts */
/* The door's delay holds up everyone, so it starts short, and it lapses. */
#define DOOR_FIRST_SECONDS 5.
#define DOOR_LONGEST_SECONDS 300.
#define DOOR_LAPSE_SECONDS 900.

esv_policy_settings esv_policy_defaults(void) {
    return (esv_policy_settings){.learn = true,
                                 .failures_before_delay = 5,
                                 .first_delay_seconds = 30,
                                 .longest_delay_seconds = 3600,
                                 .prompt_seconds = 15};
}

static bool may_unlock(const esv_turn *turn) { return turn->claimed || turn->settings.unlock_by_voice_alone; }

static bool any_talk_may_unlock(const esv_turn *turn) {
    return !turn->claimed && turn->settings.unlock_by_voice_alone && !turn->checks_phrase;
}

static int32_t failures(const esv_turn *turn) {
    return !turn->claimed && turn->now - turn->tally.failed_at > DOOR_LAPSE_SECONDS ? 0
                                                                                    : turn->tally.failures;
}

static double talk(const esv_turn *turn) {
    return turn->tally.talk * exp(fmin(0, turn->tally.talked_at - turn->now) / TALK_SECONDS);
}

/* Without a phrase, a stranger who tries cannot be told from one who passes by, so a delay would lock
 * residents out. All that talk shares a few attempts' chances instead. */
double esv_policy_share(const esv_turn *turn) {
    return any_talk_may_unlock(turn) ? fmin(1, TALK_CHANCES / (talk(turn) + 1)) : 1;
}

double esv_policy_wait(const esv_turn *turn) {
    const esv_policy_settings *s = &turn->settings;
    if (failures(turn) < s->failures_before_delay) return 0;
    double doubled = pow(2, esv_min(failures(turn) - s->failures_before_delay, 32));
    double delay = turn->claimed ? fmin(s->longest_delay_seconds, s->first_delay_seconds * doubled)
                                 : fmin(DOOR_LONGEST_SECONDS, DOOR_FIRST_SECONDS * doubled);
    return ceil(10 * fmax(0, delay - (turn->now - turn->tally.failed_at))) / 10;
}

/* Two tries count together only if each came close alone, so nobody rides on another speaker's. */
static bool is_near_miss(const esv_turn *turn, const esv_decision *decision) {
    return turn->claimed && !turn->prompted && decision->near && decision->outcome != ESV_ACCEPTED;
}

int32_t esv_policy_joins(const esv_turn *turn, const esv_decision *decision, double earlier_at) {
    return is_near_miss(turn, decision) && turn->now - earlier_at <= ESV_POLICY_JOIN_SECONDS;
}

static esv_policy_verdict admit(const esv_turn *turn, esv_policy_verdict verdict) {
    verdict.decision.outcome = ESV_ACCEPTED;
    verdict.decision.reason = ESV_NO_REASON;
    verdict.unlock = may_unlock(turn);
    verdict.log = true;
    verdict.tally.failures = 0;
    return verdict;
}

static esv_policy_verdict count_failure(const esv_turn *turn, esv_policy_verdict verdict) {
    esv_turn after = *turn;
    after.tally.failures = verdict.tally.failures = esv_min(failures(turn), INT32_MAX - 1) + 1;
    after.tally.failed_at = verdict.tally.failed_at = turn->now;
    verdict.wait_seconds = esv_policy_wait(&after);
    verdict.log = true;
    if (may_unlock(turn)) verdict.save = ESV_SAVE_SOON;
    if (verdict.wait_seconds > 0) verdict.save = ESV_SAVE_NOW;
    return verdict;
}

static esv_policy_verdict refuse(const esv_turn *turn, esv_policy_verdict verdict) {
    esv_decision *decision = &verdict.decision;
    verdict.near_miss = is_near_miss(turn, decision);
    if (decision->near && decision->reason == ESV_OTHER_VOICE)
        decision->outcome = ESV_RETRY, decision->reason = ESV_NEAR_MISS;
    if (any_talk_may_unlock(turn)) {
        verdict.tally.talk = talk(turn) + 1, verdict.tally.talked_at = turn->now;
        verdict.save = ESV_SAVE_SOON;
    }
    /* Passers-by say nobody's phrase, and sound like nobody: that is no failure. */
    bool fails = turn->claimed || decision->near || (turn->checks_phrase && decision->on_phrase);
    return fails ? count_failure(turn, verdict) : verdict;
}

esv_policy_verdict esv_policy_step(const esv_turn *turn, const esv_decision *decision,
                                   const esv_tally *matched, const esv_decision *joined) {
    esv_policy_verdict verdict = {
        .decision = *decision, .wait_seconds = esv_policy_wait(turn), .tally = turn->tally};
    if (decision->reason == ESV_EXPIRED || decision->reason == ESV_WRONG_CLOCK)
        verdict.log = true, verdict.save = ESV_SAVE_SOON;
    if (isnan(decision->score)) return verdict;
    bool accepted = decision->outcome == ESV_ACCEPTED;
    if (accepted && verdict.wait_seconds == 0) { /* a name that is locked out stays so without its badge */
        esv_turn own = {turn->settings, true, turn->checks_phrase, turn->now, *matched, false};
        verdict.wait_seconds = esv_policy_wait(&own);
    }
    if (verdict.wait_seconds > 0) { /* without the score, which would let an impostor practise */
        verdict.decision = (esv_decision){ESV_REJECT,          ESV_LOCKED_OUT, ESV_OK, ESV_NOBODY, NAN,
                                          decision->threshold, false,          false,  false};
        verdict.log = true;
        return verdict;
    }
    if (accepted) {
        /* An impostor who keeps trying gets lucky only after failures, so such an accept teaches nothing. */
        verdict.learnt = turn->settings.learn && decision->confident && !failures(turn) && !matched->failures;
        return admit(turn, verdict);
    }
    /* Each passed the phrase check alone, which is not made for two in a row. */
    if (joined && is_near_miss(turn, decision) && joined->score >= joined->threshold) {
        verdict.decision = *joined;
        return admit(turn, verdict);
    }
    return refuse(turn, verdict);
}

esv_policy_verdict esv_policy_withdraw(const esv_turn *turn, esv_prompt *prompt) {
    esv_policy_verdict verdict = {.wait_seconds = esv_policy_wait(turn), .tally = turn->tally};
    bool owed = prompt->owed;
    prompt->open = prompt->owed = false;
    return owed && verdict.wait_seconds == 0 ? count_failure(turn, verdict) : verdict;
}

/* No digit follows itself, which is hard to hear in one breath, or stands where it did last time. */
esv_policy_verdict esv_policy_ask(const esv_turn *turn, esv_prompt *prompt, uint64_t random) {
    esv_policy_verdict verdict = esv_policy_withdraw(turn, prompt);
    for (int i = 0; i < ESV_PROMPT_DIGITS; i++) {
        char allowed[10], before = i ? prompt->digits[i - 1] : 0;
        uint64_t count = 0;
        for (char digit = '0'; digit <= '9'; digit++)
            if (digit != before && digit != prompt->digits[i]) allowed[count++] = digit;
        prompt->digits[i] = allowed[random % count];
        random /= count;
    }
    prompt->at = turn->now;
    prompt->open = prompt->owed = verdict.wait_seconds == 0;
    return verdict;
}

int32_t esv_policy_answers(const esv_turn *turn, esv_prompt *prompt, double seconds) {
    double most = turn->settings.prompt_seconds + fmin(seconds, ESV_LONGEST_ANSWER_SECONDS);
    bool open = prompt->open;
    prompt->open = false;
    return open && esv_within(turn->now - prompt->at, 0, most);
}

/* A prompt that the door has begun to play shows only when it comes again. A phrase's own check leaves no
 * room for one, but free speech needs an earlier attempt to compare with. */
int32_t esv_policy_trusts(const esv_turn *turn, int32_t others, int32_t spoilt) {
    return !spoilt && (turn->checks_phrase || others);
}
