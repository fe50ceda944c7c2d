import json

import numpy as np
import pytest
from doors import wait_until
from helpers import CORI, JOHN, RATE, STRANGER, hiss, other_words, read
from stores import execute, held, logged, no_room, record

import edgesv
from edgesv import lockout
from edgesv.cli import main

ATTEMPT = CORI[3]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def policy(door, clock):
    with edgesv.Policy(door, clock=clock) as policy:
        yield policy


def fail(policy, times, name="cori"):
    return [policy.verify(name, STRANGER[0]) for _ in range(times)]


def move_threshold(door, to):
    with door._handle.transaction(write=True) as roster:
        roster.shift_threshold(to - roster.setup.threshold(0.001, 1))


def decade(door):
    return door.stored_setup().model.thresholds[door.system][door.mode].per_rate_decade


def test_only_a_claim_unlocks_by_default(door, policy):
    assert policy.verify("cori", ATTEMPT).unlock
    assert not policy.verify("john", ATTEMPT).unlock
    alone = policy.identify(ATTEMPT)
    assert (alone.name, alone.accepted, alone.unlock) == ("cori", True, False)
    assert edgesv.Policy(door, edgesv.PolicySettings(unlock_by_voice_alone=True)).identify(ATTEMPT).unlock


def test_a_near_miss_asks_again_and_gains_nothing_by_repeating(door, policy):
    score = door.verify("cori", ATTEMPT).score
    move_threshold(door, score + 0.01)
    verdicts = [policy.verify("cori", ATTEMPT) for _ in range(5)]
    assert {(one.outcome, one.reason, one.score, one.unlock) for one in verdicts} == {
        ("retry", "near_miss", score, False)
    }
    assert verdicts[-1].wait_seconds == 30
    policy.unblock()
    move_threshold(door, score + 1.1 * decade(door))
    assert policy.verify("cori", ATTEMPT).outcome == "reject"


def test_delays_start_at_the_fifth_failure_grow_and_end(policy, clock):
    assert [one.wait_seconds for one in fail(policy, 5)] == [0, 0, 0, 0, 30]
    refused = policy.verify("cori", ATTEMPT)
    assert (refused.outcome, refused.reason, refused.score, refused.unlock) == (
        "reject",
        "locked_out",
        None,
        False,
    )
    assert policy.verify("john", JOHN[3]).unlock
    waits = []
    for _ in range(8):
        clock.now += policy.wait_seconds("cori")
        waits.append(fail(policy, 1)[0].wait_seconds)
    assert waits == [60, 120, 240, 480, 960, 1920, 3600, 3600]
    clock.now += 3600
    assert policy.verify("cori", ATTEMPT).unlock
    assert fail(policy, 1)[0].wait_seconds == 0


def test_silence_is_no_failure(policy):
    for _ in range(6):
        assert policy.verify("cori", (hiss(2, 0.01), RATE)).outcome == "retry"
    assert policy.verify("cori", ATTEMPT).unlock


def test_a_delay_survives_a_power_cut(store, policy, monkeypatch):
    fail(policy, 5)  # and never closed
    with edgesv.Verifier(store) as again:
        monkeypatch.setattr(lockout.time, "time", lambda: 4e9)
        assert 0 < edgesv.Policy(again).wait_seconds("cori") <= 30
        monkeypatch.setattr(lockout, "_boot", lambda: "the next boot")
        monkeypatch.setattr(lockout.time, "monotonic", lambda: 12.0)
        assert edgesv.Policy(again, clock=Clock()).wait_seconds("cori") == 18


@pytest.mark.parametrize("name", [["cori"], []])
def test_an_operator_unblocks_a_running_policy(store, policy, name):
    fail(policy, 5)
    assert main(["unblock", *name, "--store", str(store)]) == 0
    assert policy.verify("cori", ATTEMPT).unlock


def test_passers_by_lock_nobody_out(policy):
    for _ in range(8):
        assert policy.identify((other_words(read(STRANGER[0])), RATE)).outcome == "reject"
    assert policy.identify(ATTEMPT).accepted
    assert logged(policy, "decision", "name") == [("cori",)]


def test_hands_free_guessing_is_delayed_but_spares_claims(door, policy, clock):
    move_threshold(door, door.verify("cori", ATTEMPT).score + 3 * decade(door))
    assert [policy.identify(ATTEMPT).wait_seconds for _ in range(5)] == [0, 0, 0, 0, 5]
    door.reset_calibration()
    assert policy.identify(ATTEMPT).reason == "locked_out"
    assert policy.verify("cori", ATTEMPT).unlock
    clock.now += 5
    assert policy.identify(ATTEMPT).accepted


@pytest.fixture
def sure(door):
    """The attempt's score, with the threshold well below it."""
    score = door.verify("cori", ATTEMPT).score
    move_threshold(door, score - 2 * decade(door))
    return score


def test_learning_counts_at_once_is_saved_late_and_can_be_undone(store, door, policy, clock, sure):
    before = record(store, "cori", "print")
    assert policy.verify("cori", ATTEMPT).learnt
    once = policy.verify("cori", ATTEMPT).score
    assert once > sure
    assert policy.verify("cori", ATTEMPT).score == once  # a replay is learnt only once
    policy.audit_log()
    assert record(store, "cori", "print") == before
    clock.now += 4 * 3600
    policy.tick()
    assert door.verify("cori", ATTEMPT).score > sure
    assert door.details()[0].last_seen
    assert policy.verify("cori", ATTEMPT).learnt
    assert main(["unlearn", "--store", str(store)]) == 0
    assert policy.verify("cori", ATTEMPT, learn=False).score == sure
    policy.close()
    assert door.verify("cori", ATTEMPT).score == sure


def test_rejects_gaps_late_accepts_and_narrow_accepts_teach_nothing(door, policy, sure):
    assert not policy.verify("cori", ATTEMPT, learn=False).learnt
    assert not fail(policy, 1)[0]
    assert policy.verify("cori", ATTEMPT).accepted
    move_threshold(door, sure - 0.01)
    assert policy.verify("cori", ATTEMPT).accepted
    policy.close()
    assert door.verify("cori", ATTEMPT).score == sure


def test_what_waits_never_reaches_a_names_next_owner(door, policy, sure):
    assert policy.verify("cori", ATTEMPT).learnt
    door.enroll("cori", STRANGER[:3], replace=True)
    score = door.verify("cori", ATTEMPT).score
    assert policy.verify("cori", ATTEMPT).score == score
    policy.close()
    assert door.verify("cori", ATTEMPT).score == score


@pytest.mark.parametrize(
    ("change", "learns"),
    [
        (lambda other: edgesv.Policy(other).unlearn("john"), True),
        (lambda other: other.unlearn("cori"), False),
        (lambda other: other.unlearn(), False),
        (lambda other: other.enroll("cori", [(read(ATTEMPT)[RATE // 4 :], RATE)], add=True), False),
    ],
)
def test_what_waits_is_dropped_only_if_that_person_starts_afresh(door, store, policy, sure, change, learns):
    assert policy.verify("cori", ATTEMPT).learnt
    with edgesv.Verifier(store) as other:
        change(other)
    assert (policy.verify("cori", ATTEMPT, learn=False).score != door.verify("cori", ATTEMPT).score) == learns
    policy.close()
    assert door.unlearn() == ["cori"] * learns
    assert policy.verify("cori", ATTEMPT).learnt
    policy.close()
    assert door.unlearn() == ["cori"]


@pytest.mark.parametrize(
    "damage",
    ["people SET checksum = 0 WHERE name = 'cori'", "records SET checksum = 0 WHERE owner = 'cori'"],
)
def test_one_damaged_person_stops_nobody_else_s_writes(door, store, sure, damage):
    policy = edgesv.Policy(door, on_error=(errors := []).append)
    assert policy.verify("cori", ATTEMPT).learnt
    assert policy.verify("john", JOHN[3], learn=False).unlock
    execute(store, f"UPDATE {damage}")
    policy.close()
    assert door.audit_log()[-1]["name"] == "john"
    assert "'cori'" in str(errors[0])


@pytest.fixture
def free_door(store):
    with edgesv.Verifier(store, mode="free") as door:
        door.enroll("cori", CORI[:3])
        move_threshold(door, door.identify(ATTEMPT).score - 2 * decade(door))
        yield door


VOICE_ALONE = edgesv.PolicySettings(unlock_by_voice_alone=True, learn=False)


def test_without_a_phrase_more_talk_gives_few_more_chances_and_locks_nobody_out(free_door, clock):
    def chances(verdict):
        return 10 ** ((usual - verdict.threshold) / decade(free_door))

    usual, talk = free_door.identify(ATTEMPT).threshold, (read(JOHN[0]), RATE)
    policy = edgesv.Policy(free_door, VOICE_ALONE, clock=clock)
    verdicts = [policy.identify(talk) for _ in range(400)]
    assert {(one.outcome, one.wait_seconds) for one in verdicts} == {("reject", 0)}
    assert verdicts[59].threshold == usual
    assert sum(map(chances, verdicts)) < 175
    assert policy.verify("cori", ATTEMPT).threshold == usual
    assert policy.identify(ATTEMPT).unlock
    assert len(logged(policy, "decision")) == 2
    restarted = edgesv.Policy(free_door, VOICE_ALONE)
    assert chances(restarted.identify(ATTEMPT)) == pytest.approx(0.15, rel=0.01)
    clock.now += 4 * 3600
    assert policy.identify(talk).threshold == usual


def test_talk_costs_nothing_where_it_cannot_unlock_or_after_an_unblock(free_door):
    usual = free_door.identify(ATTEMPT).threshold
    for settings, raised in (None, False), (VOICE_ALONE, True):
        policy = edgesv.Policy(free_door, settings)
        assert ([policy.identify(JOHN[0]) for _ in range(62)][-1].threshold > usual) == raised
    for _ in range(2):
        edgesv.Policy(free_door).unblock()
        first, *_, last = (policy.identify(JOHN[0]).threshold for _ in range(62))
        assert usual == first < last


def test_on_a_full_disk_lock_outs_hold_and_all_is_written_once_there_is_room(door, clock, sure):
    policy = edgesv.Policy(door, clock=clock, on_error=(errors := []).append)
    with no_room():
        assert policy.verify("cori", ATTEMPT).learnt
        fail(policy, 5, "john")
        assert policy.verify("john", JOHN[3]).reason == "locked_out"
        clock.now += 4 * 3600
        policy.tick()
        assert len(errors) == 1
        with pytest.raises(edgesv.StoreError):
            policy.unblock()
        assert not policy.close()
    assert "7 lines of the audit log could not be saved" in str(errors[-1])
    assert policy.close()
    assert (len(logged(door, "decision")), door.unlearn()) == (7, ["cori"])


@pytest.mark.parametrize("hold", ["BEGIN IMMEDIATE", "BEGIN EXCLUSIVE", "BEGIN; SELECT * FROM people"])
def test_a_held_store_stops_no_decision_and_gets_all_once_it_is_free(door, store, policy, clock, sure, hold):
    with edgesv.Verifier(store) as operator:  # just before, and unseen by the policy
        operator.enroll("new", STRANGER[:3])
        operator.remove("john")
    with held(store, hold):
        assert policy.verify("cori", ATTEMPT).learnt
        with pytest.raises(edgesv.UnknownPersonError):
            policy.verify("john", JOHN[3])
        assert [policy.verify("new", ATTEMPT).wait_seconds for _ in range(5)] == [0, 0, 0, 0, 30]
        assert policy.verify("new", STRANGER[3]).reason == "locked_out"
        clock.now += 4 * 3600
        policy.tick()
    wait_until(lambda: execute(store, "SELECT 1 FROM records WHERE kind = 'enrolled'"))
    assert len(logged(door, "decision")) == 7
    assert edgesv.Policy(door).wait_seconds("new") > 0


def test_a_holder_s_unfinished_write_is_no_damage_and_opens_nothing(door, store, policy):
    hasty = "PRAGMA cache_size = 1; PRAGMA synchronous = OFF"
    with held(store, f"{hasty}; BEGIN; UPDATE records SET data = zeroblob(length(data))"):
        with pytest.raises(edgesv.StoreError, match="locked") as raised:
            policy.verify("john", ATTEMPT)
        assert not isinstance(raised.value, edgesv.DamageError)
    assert policy.verify("cori", ATTEMPT).unlock


def test_a_restore_voids_the_learning_that_waits(door, store, policy, sure, tmp_path):
    door.backup(tmp_path / "copy")
    assert policy.verify("cori", ATTEMPT).learnt
    edgesv.restore(tmp_path / "copy", store)
    assert policy.verify("cori", ATTEMPT, learn=False).score == sure
    policy.close()
    assert door.verify("cori", ATTEMPT).score == sure


def test_the_audit_log_forgets_a_removed_person(store, door, policy, capsys):
    policy.verify("cori", ATTEMPT)
    fail(policy, 1, "john")
    assert main(["audit", "--json", "--store", str(store)]) == 0
    lines = json.loads(capsys.readouterr().out)
    assert [(line["name"], line["outcome"]) for line in lines[2:]] == [("cori", "accept"), ("john", "reject")]
    policy.verify("cori", ATTEMPT)
    door.remove("cori")
    assert [line["name"] for line in policy.audit_log()] == ["john", "john", None]


def test_bad_input_is_an_error(policy):
    for name in "nobody", "", None:
        with pytest.raises(edgesv.UnknownPersonError):
            policy.verify(name, ATTEMPT)
    with pytest.raises(edgesv.AudioError):
        policy.verify("cori", (np.full(RATE, np.nan), RATE))
    with pytest.raises(edgesv.Error, match="first_delay_seconds"):
        edgesv.PolicySettings(first_delay_seconds=float("nan"))


def test_a_locked_out_name_cannot_come_in_hands_free(door):
    policy = edgesv.Policy(door, edgesv.PolicySettings(unlock_by_voice_alone=True))
    fail(policy, 5)
    verdict = policy.identify(ATTEMPT)
    assert (verdict.reason, verdict.name, verdict.unlock) == ("locked_out", None, False)
    assert policy.identify(JOHN[3]).unlock


def test_one_damaged_person_gives_a_stranger_no_free_tries(door, store):
    move_threshold(door, door.verify("cori", ATTEMPT).score + 2 * decade(door))
    execute(store, "UPDATE records SET checksum = 0 WHERE owner = 'john' AND kind = 'print'")
    with edgesv.Verifier(store) as reopened, edgesv.Policy(reopened) as policy:
        for _ in range(5):
            with pytest.raises(edgesv.DamageError, match="john"):
                policy.identify(ATTEMPT)
        assert policy.wait_seconds() > 0


@pytest.mark.parametrize(
    ("second", "wait", "replaced", "opens"),
    [(1, 0, False, True), (1, 31, False, False), (0, 0, False, False), (1, 0, True, False)],
)
def test_two_fresh_near_misses_are_pooled(door, clock, monkeypatch, second, wait, replaced, opens):
    monkeypatch.setattr("edgesv.policy._NEAR_MISS", 3)
    *takes, take = (samples[: len(samples) * 11 // 20] for samples in map(read, CORI))  # a usual length
    door.enroll("cori", [(one, RATE) for one in takes], replace=True)
    noisy = [(take + hiss(len(take) / RATE, 0.015, seed), RATE) for seed in (0, 1)]
    move_threshold(door, max(door.verify("cori", take).score for take in noisy) + 0.01)
    policy = edgesv.Policy(door, clock=clock)
    assert policy.verify("cori", noisy[0]).reason == "near_miss"
    assert not policy.verify("cori", STRANGER[0]).unlock
    clock.now += wait
    if replaced:
        door.enroll("cori", [(one, RATE) for one in takes], replace=True)
    verdict = policy.verify("cori", noisy[second])
    assert (verdict.unlock, verdict.learnt) == (opens, False)
