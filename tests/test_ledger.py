import pytest
from helpers import JOHN, STRANGER
from stores import decisions, learn, spoil

from edgesv import DamageError, Verifier
from edgesv.ledger import Batch
from edgesv.store import AUDIT_LINES

NOON = "2030-01-01T12:00:00Z"


def full_batch(door, name, audio):
    who = door.who(name)
    return Batch({who: [door.hear(audio)]}, {who: NOON}, [(who, {"n": 1}), (None, {"n": 2})], {who: {"a": 1}})


def test_a_batch_is_kept_and_learning_can_be_undone(door, store):
    before = decisions(door)
    door.commit(full_batch(door, "john", JOHN[3]))
    with Verifier(store) as later:
        assert [person.last_seen for person in later.details()] == [None, NOON]
        assert later.states() == {later.who("john"): {"a": 1}}
        assert (later.audit_log()[2:], later.audit_log(1)) == ([{"n": 1}, {"n": 2}], [{"n": 2}])
        assert decisions(later) == decisions(door) != before
        assert (later.unlearn("cori"), later.unlearn()) == ([], ["john"])
    assert decisions(door) == before


def test_nothing_lands_on_a_name_that_changed_hands(door):
    batch = full_batch(door, "john", JOHN[3])
    door.remove("john")
    door.enroll("john", STRANGER[:3])
    before = decisions(door), door.details()
    door.commit(batch)
    assert (decisions(door), door.details()) == before
    assert (door.states(), door.audit_log()[3:]) == ({}, [{"n": 2}])


def test_a_batch_that_fails_leaves_nothing(door, store):
    learn(door, "john", JOHN[3])
    spoil(store, "john", "enrolled")
    before = store.read_bytes()
    with pytest.raises(DamageError, match="'john'"):
        door.commit(full_batch(door, "john", JOHN[3]))
    assert store.read_bytes() == before


def test_the_audit_log_is_bounded(door):
    door.commit(Batch(audit=[(None, {"n": n}) for n in range(AUDIT_LINES + 250)]))
    kept = door.audit_log(-1)
    assert 0.98 * AUDIT_LINES <= len(kept) <= AUDIT_LINES
    assert kept[-1] == {"n": AUDIT_LINES + 249}


def test_a_warm_attempt_reads_no_rows_even_after_a_small_commit(door):
    door.identify(JOHN[3])
    door.commit(Batch(seen={door.who("john"): NOON}))
    door._handle._store._db.set_trace_callback((statements := []).append)
    assert door.identify(JOHN[3])
    assert [text for text in statements if "SELECT" in text and "'stamp'" not in text] == []
    statements.clear()
    assert door.verify("john", JOHN[3])
    assert statements == ["BEGIN", "PRAGMA data_version", "COMMIT"]
