"""What teaches, and what becomes of a lesson."""

import pytest
from helpers import CORI, RATE, STRANGER, read
from policies import ATTEMPT, fail, move_threshold, put_under
from stores import record

import edgesv
from edgesv.cli import main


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


def test_a_restore_voids_the_learning_that_waits(door, store, policy, sure, tmp_path):
    door.backup(tmp_path / "copy")
    assert policy.verify("cori", ATTEMPT).learnt
    edgesv.restore(tmp_path / "copy", store)
    assert policy.verify("cori", ATTEMPT, learn=False).score == sure
    policy.close()
    assert door.verify("cori", ATTEMPT).score == sure


def test_a_policy_told_not_to_learn_does_not(door, sure):
    with edgesv.Policy(door, edgesv.PolicySettings(learn=False)) as policy:
        assert not policy.verify("cori", ATTEMPT).learnt
    assert door.unlearn() == []


def test_the_papers_systems_learn_nothing(store):
    with edgesv.Verifier(store, system="static") as door:
        door.enroll("cori", CORI[:3])
        put_under(door, ATTEMPT, -2)
        verdict = edgesv.Policy(door).verify("cori", ATTEMPT)
    assert (verdict.unlock, verdict.learnt) == (True, False)


@pytest.mark.parametrize(("claimed", "failed"), [(True, "cori"), (False, "cori"), (False, None)])
def test_an_accept_after_a_failure_teaches_nothing(door, policy, sure, claimed, failed):
    def attempt():
        return policy.verify("cori", ATTEMPT) if claimed else policy.identify(ATTEMPT)

    put_under(door, ATTEMPT, 3)
    assert not (policy.verify(failed, ATTEMPT) if failed else policy.identify(ATTEMPT))
    put_under(door, ATTEMPT, -2)
    verdict = attempt()
    assert (verdict.accepted, verdict.learnt) == (True, False)
    policy.unblock()
    assert attempt().learnt


@pytest.mark.parametrize(
    ("rate", "decades", "learnt"),
    [(1e-3, -0.2, False), (1e-3, -0.3, True), (0.1, 0.5, False), (1e-4, -1.2, False), (1e-4, -1.3, True)],
)
def test_a_lesson_clears_both_its_own_threshold_and_the_usual_one(door, store, rate, decades, learnt):
    put_under(door, ATTEMPT, decades)
    with edgesv.Verifier(store, false_accept_rate=rate) as other, edgesv.Policy(other) as policy:
        verdict = policy.verify("cori", ATTEMPT)
    assert (verdict.unlock, verdict.learnt) == (True, learnt)


def test_only_so_many_people_s_lessons_wait(door, policy, clock, sure):
    for number in range(33):
        door.enroll(str(number), CORI[:3])
    assert [policy.verify(str(number), ATTEMPT).learnt for number in range(33)] == [True] * 32 + [False]
    assert policy.verify("0", ATTEMPT).learnt
    clock.now += 4 * 3600
    policy.tick()
    assert policy.verify("32", ATTEMPT).learnt
