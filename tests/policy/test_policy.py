"""What unlocks, and what delays."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import JOHN, RATE, STRANGER, hiss, other_words, read
from policies import ATTEMPT, VOICE_ALONE, Clock, decade, fail, move_threshold, put_under
from stores import execute, logged

import edgesv
from edgesv.cli import main
from edgesv.policy import tallies


def test_only_a_claim_unlocks_by_default(door, policy):
    assert policy.verify("cori", ATTEMPT).unlock
    assert not policy.verify("john", ATTEMPT).unlock
    alone = policy.identify(ATTEMPT)
    assert (alone.name, alone.accepted, alone.unlock) == ("cori", True, False)
    assert edgesv.Policy(door, edgesv.PolicySettings(unlock_by_voice_alone=True)).identify(ATTEMPT).unlock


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
        monkeypatch.setattr(tallies.time, "time", lambda: 4e9)
        assert 0 < edgesv.Policy(again).wait_seconds("cori") <= 30
        monkeypatch.setattr(tallies, "_boot", lambda: "the next boot")
        monkeypatch.setattr(tallies.time, "monotonic", lambda: 12.0)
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
    for seconds in float("nan"), 61:
        with pytest.raises(edgesv.Error, match="first_delay_seconds"):
            edgesv.PolicySettings(first_delay_seconds=seconds, longest_delay_seconds=60)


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


def test_the_hands_free_delay_stops_growing_and_lapses(door, policy, clock):
    put_under(door, ATTEMPT, 3)
    waits = []
    for _ in range(13):
        clock.now += policy.wait_seconds()
        waits.append(policy.identify(ATTEMPT).wait_seconds)
    assert waits[4:] == [5, 10, 20, 40, 80, 160, 300, 300, 300]
    clock.now += 900
    assert policy.identify(ATTEMPT).wait_seconds == 300
    clock.now += 901
    assert [policy.identify(ATTEMPT).wait_seconds for _ in range(5)] == [0, 0, 0, 0, 5]


def test_a_name_s_failures_never_lapse(policy, clock):
    fail(policy, 4)
    clock.now += 1e6
    assert fail(policy, 1)[0].wait_seconds == 30


def test_a_delay_ends_no_sooner_than_it_says(policy, clock):
    fail(policy, 5)
    clock.now += 29.99
    assert (policy.wait_seconds("cori"), policy.verify("cori", ATTEMPT).reason) == (0.1, "locked_out")


def test_a_wrong_phrase_counts_against_a_claim(policy):
    words = other_words(read(STRANGER[0])), RATE
    assert [policy.verify("cori", words).wait_seconds for _ in range(5)] == [0, 0, 0, 0, 30]


def test_without_a_phrase_only_a_near_miss_is_a_failure_of_the_door(free_door):
    policy = edgesv.Policy(free_door)
    for decades, wait in (1.1, 0), (0.9, 5):
        put_under(free_door, ATTEMPT, decades)
        assert [policy.identify(ATTEMPT).wait_seconds for _ in range(5)][-1] == wait


def test_a_delayed_door_opens_to_no_voice(door, clock):
    policy = edgesv.Policy(door, VOICE_ALONE, clock=clock)
    put_under(door, ATTEMPT, 3)
    for _ in range(5):
        policy.identify(ATTEMPT)
    door.reset_calibration()
    assert not policy.identify(JOHN[3]).unlock


def test_identifying_shares_the_rate_among_the_people(door):
    rise = door.identify(ATTEMPT).threshold - door.verify("cori", ATTEMPT).threshold
    assert rise == pytest.approx(np.log10(2) * decade(door), rel=1e-4)


def test_near_misses_delay_the_door_while_they_count_as_talk(free_door):
    policy = edgesv.Policy(free_door, VOICE_ALONE)
    put_under(free_door, ATTEMPT, 0.5)
    assert [policy.identify(ATTEMPT).wait_seconds for _ in range(5)] == [0, 0, 0, 0, 5]


def test_a_delay_follows_the_boot_and_the_record_that_began_it(door, clock, monkeypatch):
    board = SimpleNamespace(boot="first", uptime=100.0)
    monkeypatch.setattr(tallies, "_boot", lambda: board.boot)
    monkeypatch.setattr(tallies, "time", SimpleNamespace(monotonic=lambda: board.uptime))
    first, second = (edgesv.Policy(door, clock=clock) for _ in range(2))
    fail(first, 5)
    clock.now, board.uptime = 30, 130
    fail(second, 1)
    assert first.wait_seconds("cori") == 60
    for board.boot, board.uptime, left in ("first", 140, 50), ("first", 15, 45), ("next", 131, 0):
        assert edgesv.Policy(door, clock=Clock()).wait_seconds("cori") == left
