"""When a policy writes, and what it does when it cannot."""

import pytest
from doors import wait_until
from helpers import JOHN, STRANGER
from policies import ATTEMPT, VOICE_ALONE, fail
from rigs.store import tally
from stores import execute, held, logged, no_room

import edgesv
from edgesv.verifier import handle_of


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


def stored_failures(door, name="cori"):
    return tally(door, name).get("failures", [0])[0]


def test_early_failures_are_written_at_once_while_a_ration_lasts(door, clock):
    with edgesv.Policy(door, edgesv.PolicySettings(failures_before_delay=100), clock=clock) as policy:
        assert [stored_failures(door) for _ in range(7) if fail(policy, 1)] == [1, 2, 3, 4, 5, 5, 5]
        clock.now += 4 * 3600
        policy.tick()
        assert [stored_failures(door) for _ in range(7) if fail(policy, 1)] == [8, 9, 10, 11, 12, 12, 12]


def test_a_failure_that_starts_a_delay_is_written_at_once_without_a_ration(door, policy):
    for _ in range(2):
        fail(policy, 4, "john")
        assert policy.verify("john", JOHN[3]).unlock
    fail(policy, 5)
    assert stored_failures(door) == 5


def test_talk_is_written_at_once_at_first_and_then_within_an_hour(free_door, clock):
    def saved():
        with handle_of(free_door).transaction() as roster:
            return roster.ledger.tally(None)["talk"][0]

    with edgesv.Policy(free_door, VOICE_ALONE, clock=clock) as policy:
        for _ in range(8):
            policy.identify(JOHN[0])
        clock.now += 3599
        policy.tick()
        assert saved() == 5
        clock.now += 1
        policy.tick()
        assert saved() == 8
