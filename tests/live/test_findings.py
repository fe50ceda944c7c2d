"""What the door says besides its verdicts: a best guess, its summary, and the doctor's word on the clock."""

from helpers import CORI, STRANGER
from policies import ATTEMPT, decade, fail, move_threshold

import edgesv
from edgesv.live.config import Config
from edgesv.live.health import Health
from edgesv.live.summary import Summary
from edgesv.verifier import handle_of


def test_a_best_guess_is_apart_from_the_name_and_off_by_default(door, policy):
    move_threshold(door, door.identify(ATTEMPT).score + decade(door) / 2)
    assert "best_guess" not in policy.identify(ATTEMPT).to_dict()
    with edgesv.Policy(door, edgesv.PolicySettings(best_guess=True, unlock_by_voice_alone=True)) as guessing:
        verdict = guessing.identify(ATTEMPT)
        assert (verdict.best_guess, verdict.name, verdict.unlock, bool(verdict)) == (
            "cori",
            None,
            False,
            False,
        )
        assert "cori" not in str(guessing.audit_log(1))
        assert (
            guessing.identify(STRANGER[0]).best_guess is guessing.verify("cori", ATTEMPT).best_guess is None
        )
        door.update("cori", valid_until="2001-01-01")
        assert guessing.identify(ATTEMPT).best_guess is None


def test_the_summary_follows_a_restart_an_unblock_and_a_removal(door, policy):
    fail(policy, 5)
    summary = Summary(handle_of(door), policy, health := Health(Config(), "phrase"))
    health.follow({"event": "decision", "outcome": "accept", "name": "john", "unlock": True, "time": "now"})
    assert (summary()["lock_outs"]["names"], summary()["last_person"]["name"]) == (["cori"], "john")
    door.unblock("cori")
    door.remove("john")
    assert (summary()["lock_outs"]["count"], summary()["last_person"]["name"]) == (0, None)


def test_the_doctor_says_how_to_recover_from_a_wrong_clock(door, store, cli):
    def clock():
        findings = cli("doctor", "--store", store, "--input", CORI[3])[1]["findings"]
        return next(f"{one['status']} {one['message']}" for one in findings if one["part"] == "clock")

    with handle_of(door).transaction(write=True) as roster:
        roster.ledger.calendar.set(4102444800.5)
    assert clock().startswith("failed") and "2100-01-01T" in clock() and "trust-clock" in clock()
    door.trust_clock()
    assert clock().startswith("ok")
