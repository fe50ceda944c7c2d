"""Two near misses under one claim count together."""

import pytest
from helpers import RATE, STRANGER
from policies import TAKE, TAKES, VOICE_ALONE, decade, enrol_short, move_threshold, poor_tries, wide_model

import edgesv


@pytest.fixture
def door(store, tmp_path):
    with edgesv.Verifier(store, model=wide_model(tmp_path)) as verifier:
        enrol_short(verifier)
        yield verifier


@pytest.fixture
def tries(door):
    return list(poor_tries(door))[:2]


def test_a_near_miss_asks_again_and_gains_nothing_by_repeating(door, policy, tries):
    score = door.verify("cori", tries[0]).score
    move_threshold(door, score + 0.01)
    verdicts = [policy.verify("cori", tries[0]) for _ in range(5)]
    assert {(one.outcome, one.reason, one.score, one.unlock) for one in verdicts} == {
        ("retry", "near_miss", score, False)
    }
    assert verdicts[-1].wait_seconds == 30
    policy.unblock()
    move_threshold(door, score + 1.1 * decade(door))
    assert policy.verify("cori", tries[0]).outcome == "reject"


@pytest.fixture
def near(door, tries):
    """Both tries fall just short. Returns the threshold."""
    move_threshold(door, max(door.verify("cori", one).score for one in tries) + 0.01)
    return door.verify("cori", tries[0]).threshold


def test_two_fresh_near_misses_open_and_teach_nothing(policy, clock, tries, near):
    assert policy.verify("cori", tries[0]).reason == "near_miss"
    assert not policy.verify("cori", STRANGER[0]).unlock
    clock.now += 30
    verdict = policy.verify("cori", tries[1])
    assert (verdict.unlock, verdict.reason, verdict.learnt) == (True, None, False)
    assert verdict.score >= near


def test_together_they_must_reach_the_threshold(door, policy, tries, near):
    policy.verify("cori", tries[0])
    together = policy.verify("cori", tries[1]).score
    move_threshold(door, together + 0.01)
    assert [policy.verify("cori", one).reason for one in tries] == ["near_miss"] * 2


@pytest.mark.parametrize(
    "between",
    [
        lambda door, policy, clock: setattr(clock, "now", 31),
        lambda door, policy, clock: enrol_short(door),
        lambda door, policy, clock: policy.verify("cori", (TAKE, RATE), learn=False).unlock or 1 / 0,
    ],
    ids=["time", "a new voice", "an accept"],
)
def test_a_near_miss_is_forgotten(door, policy, clock, tries, near, between):
    assert policy.verify("cori", tries[0]).reason == "near_miss"
    between(door, policy, clock)
    assert policy.verify("cori", tries[1]).reason == "near_miss"


def test_a_copy_does_not_join(policy, tries, near):
    assert [policy.verify("cori", tries[0]).reason for _ in range(2)] == ["near_miss"] * 2


def test_only_one_claim_s_tries_join(door, tries, near):
    door.enroll("twin", [(take, RATE) for take in TAKES])
    policy = edgesv.Policy(door, VOICE_ALONE)
    assert not policy.verify("twin", tries[0])
    assert not policy.verify("cori", tries[1])
    move_threshold(door, 2 * near - door.identify(tries[0]).threshold)
    assert [policy.identify(one).reason for one in tries] == ["near_miss"] * 2


@pytest.mark.parametrize("far", [0, 1], ids=["first", "second"])
def test_each_must_be_near(door, policy, tries, near, far):
    """The threshold moves between the tries, so that the pair would pass if it were joined."""
    for number, one in enumerate(tries):
        move_threshold(door, near + 1.1 * decade(door) * (number == far))
        assert policy.verify("cori", one).reason == ("different_voice" if number == far else "near_miss")


@pytest.mark.parametrize("order", [1, -1])
def test_each_must_be_on_the_phrase(door, policy, tries, near, order):
    """The wrong words score above the threshold, so only the phrase check keeps them out of the pair."""
    wrong = TAKE[: len(TAKE) * 2 // 3], RATE
    assert door.verify("cori", wrong).score > near - decade(door)
    reasons = [policy.verify("cori", one).reason for one in (wrong, tries[0])[::order]]
    assert reasons == ["wrong_phrase", "near_miss"][::order]
