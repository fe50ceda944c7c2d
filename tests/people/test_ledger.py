import threading

import pytest
from helpers import JOHN, STRANGER
from rigs.store import commit, tally
from stores import decisions, learn, spoil

from edgesv import DamageError, Policy, Verifier
from edgesv.storage.store import AUDIT_LINES
from edgesv.verifier import handle_of

NOON = "2030-01-01T12:00:00Z"


def save_all(door):
    lines = [("john", {"n": 1}), (None, {"n": 2})]
    commit(door, {"john": [handle_of(door).hear(JOHN[3])]}, {"john": NOON}, lines, {"john": {"a": 1}})


def test_a_batch_is_kept_and_learning_can_be_undone(door, store):
    before = decisions(door)
    save_all(door)
    with Verifier(store) as later:
        assert [person.last_seen for person in later.details()] == [None, NOON]
        assert (tally(later, "john"), tally(later, "cori")) == ({"a": 1}, {})
        assert (later.audit_log()[2:], later.audit_log(1)) == ([{"n": 1}, {"n": 2}], [{"n": 2}])
        assert decisions(later) == decisions(door) != before
        assert (later.unlearn("cori"), later.unlearn()) == ([], ["john"])
    assert decisions(door) == before


def test_nothing_lands_on_a_name_that_changed_hands(door):
    with Policy(door, clock=lambda: 0) as policy:
        assert policy.verify("john", JOHN[3]).learnt
        assert not policy.verify("john", STRANGER[3])
        door.remove("john")
        door.enroll("john", STRANGER[:3])
        before = decisions(door), door.details(), door.audit_log()
    assert (decisions(door), door.details(), door.audit_log()) == before
    assert tally(door, "john") == {}


def test_a_batch_that_fails_leaves_nothing(door, store):
    learn(door, "john", JOHN[3])
    spoil(store, "john", "enrolled")
    before = store.read_bytes()
    with pytest.raises(DamageError, match="'john'"):
        save_all(door)
    assert store.read_bytes() == before


def test_the_audit_log_is_bounded(door):
    commit(door, lines=[(None, {"n": n}) for n in range(AUDIT_LINES + 250)])
    kept = door.audit_log(-1)
    assert 0.98 * AUDIT_LINES <= len(kept) <= AUDIT_LINES
    assert kept[-1] == {"n": AUDIT_LINES + 249}


def test_a_warm_attempt_reads_no_rows_even_after_a_small_commit(door):
    door.identify(JOHN[3])
    commit(door, seen={"john": NOON})
    handle_of(door)._store._db.set_trace_callback((statements := []).append)
    assert door.identify(JOHN[3])
    assert [text for text in statements if "SELECT" in text and "'stamp'" not in text] == []
    statements.clear()
    assert door.verify("john", JOHN[3])
    assert statements == ["BEGIN", "PRAGMA data_version", "COMMIT"]


@pytest.mark.parametrize("claim", ["john", "cori", None])
def test_an_attempt_under_a_policy_is_one_read(door, claim):
    with Policy(door, clock=lambda: 0) as policy:
        statements, thread = [], threading.get_ident()
        handle_of(door)._store._db.set_trace_callback(
            lambda text: threading.get_ident() == thread and statements.append(text)
        )
        verdict = policy.verify(claim, JOHN[3]) if claim else policy.identify(JOHN[3])
        assert verdict.accepted == (claim != "cori")
        assert statements.count("BEGIN") == 1
