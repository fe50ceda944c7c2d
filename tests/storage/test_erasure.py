import random
import subprocess
import sys
from contextlib import closing

import pytest
from helpers import CORI, JOHN, STRANGER
from rigs.group import populate
from rigs.store import commit
from stores import decisions, execute, learn, logged, pieces, record, spoil

from edgesv import UnknownPersonError, Verifier
from edgesv.model.systems import SYSTEM_NAMES
from edgesv.people import upkeep
from edgesv.scoring.fused import FusedScorer
from edgesv.storage import database
from edgesv.storage.store import Person, Store
from edgesv.verifier import handle_of


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_removal_leaves_no_bytes_and_no_influence(store, system):
    with Verifier(store, system=system) as door:
        door.enroll("cori", CORI[:3])
        before, earlier = decisions(door), store.read_bytes()
        door.enroll("unmistakable", STRANGER[:3])
        learn(door, "unmistakable", STRANGER[3])
        who = "unmistakable"
        commit(door, lines=[(who, {"note": "their line"})], tallies={who: {"note": "their state"}})
        own = execute(store, "SELECT data FROM records WHERE owner = 'unmistakable'")
        traces = [b"unmistakable", b"their line", b"their state", *pieces(b"".join(row[0] for row in own))]
        present = store.read_bytes()
        assert sum(trace in present for trace in traces[:40]) > 30
        door.remove("unmistakable")
        left = store.read_bytes()
        assert not any(trace in left and trace not in earlier for trace in traces[:3] + traces[3::4])
        assert list(store.parent.iterdir()) == [store]
        assert decisions(door) == before


def test_removing_many_makes_the_pool_once_and_pushes_no_entry_out_of_the_log(door, store, monkeypatch):
    before, rebuilds, rebuild = decisions(door), [], FusedScorer.rebuild
    populate(door, 60)
    names, seen = (
        [f"resident {at}" for at in range(60)],
        dict.fromkeys(["cori", "john"], "2999-01-01T00:00:00Z"),
    )
    commit(door, seen=seen, lines=[(name, {"event": "decision", "name": name}) for name in ["john", *names]])
    for name, value in {"AUDIT_LINES": 30, "_AUDIT_TRIM": 5, "_BULK_LINES": 5, "_NAMES_A_SCAN": 7}.items():
        monkeypatch.setattr(f"edgesv.storage.store.{name}", value)
    monkeypatch.setattr(FusedScorer, "rebuild", lambda own: rebuilds.append(rebuild(own)))
    with handle_of(door).transaction(write=True) as roster:
        assert upkeep.remove_unseen(roster, "2998-01-01", None) == sorted(names)
    assert len(rebuilds) == 1 and decisions(door) == before and b"resident" not in store.read_bytes()
    assert logged(door, "decision", "name") == [("john",)]


def test_a_store_that_another_program_put_in_wal_mode_still_forgets(door, store):
    execute(store, "PRAGMA journal_mode = WAL")
    door.enroll("unmistakable", STRANGER[:3])
    door.remove("unmistakable")
    assert not any(b"unmistakable" in path.read_bytes() for path in store.parent.iterdir())


def test_the_door_decides_while_a_removal_wipes(door, store, monkeypatch):
    def verify_meanwhile(*_):
        command = [sys.executable, "-m", "edgesv", "verify", "john", JOHN[3], "--store", store]
        statuses.append(subprocess.run(command, capture_output=True).returncode)

    statuses = []
    monkeypatch.setattr(database, "wipe_slack", verify_meanwhile)
    door.remove("cori")
    assert statuses == [0]


def test_removing_the_first_person_takes_them_out_of_the_site(door, tmp_path):
    door.remove("cori")
    with Verifier(tmp_path / "alone.db") as alone:
        alone.enroll("john", JOHN[:3])
        assert decisions(door) == decisions(alone)


def test_a_second_name_for_a_voice_takes_over_its_place_in_the_site(door, store):
    site = record(store, "", "site")
    door.enroll("johnny", JOHN[:3])
    door.remove("john")
    assert record(store, "", "site") == site


def test_later_people_s_own_ubms_forget_too(tmp_path):
    with Verifier(path := tmp_path / "door.db", system="subm") as door:
        door.enroll("cori", CORI[:3])
        door.enroll("john", JOHN[:3])
        door.remove("cori")
    assert record(path, "john", "pool") == record(path, "john", "stats")


def names_left_by_churn(path):
    """People and audit lines come and go, through two connections, so that pages are rebalanced."""
    chance, living, gone = random.Random(1), [], []
    path.touch()
    with closing(Store(path)) as one, closing(Store(path)) as other:
        for store in one, other:
            store._db.execute("PRAGMA synchronous = OFF")
        with one.transaction(write=True):
            one.create_tables()
        for _ in range(700):
            store, enrols = chance.choice([one, other]), len(living) < 80 or chance.random() < 0.5
            with store.transaction(write=True):
                if enrols:
                    living.append(name := chance.randbytes(chance.randint(6, 60)).hex())
                    store.write(name, "print", bytes(chance.randint(30, 600)))
                    store.add(Person(name, "", 3, 1.0))
                    for owner in chance.choices(living, k=5):
                        store.log(owner, {"name": owner})
                else:
                    store.erase(name := living.pop(chance.randrange(len(living))))
            if not enrols and name.encode() in path.read_bytes():
                gone.append(name)
        with one.transaction():
            one.check()
    return gone


def test_no_copy_of_a_name_stays_in_a_rebalanced_page(tmp_path, monkeypatch):
    assert not names_left_by_churn(tmp_path / "wiped.db")
    monkeypatch.setattr(database, "wipe_slack", lambda *_: False)
    if not (left := names_left_by_churn(tmp_path / "secure_delete_alone.db")):
        pytest.skip("this SQLite leaves no such copies, so there was nothing to wipe")
    print(f"secure_delete alone left {len(left)} names")


@pytest.mark.parametrize(("system", "kind"), [("default", "print"), ("subm-gmm", "stats")])
def test_damaged_people_can_be_removed_one_by_one(store, system, kind):
    with Verifier(store, system=system) as door:
        for name, takes in {"cori": CORI, "john": JOHN, "third": STRANGER}.items():
            door.enroll(name, takes[:3])
        spoil(store, "cori", kind)
        spoil(store, "john", kind)
        door.remove("cori")
        door.remove("john")
        assert door.check() == ["third"]
        with pytest.raises(UnknownPersonError):
            door.remove("john")
