import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import CORI, JOHN, STRANGER, read

import edgesv
from edgesv import StoreError, UnknownPersonError, Verifier


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_the_store_is_one_private_file_that_verifying_leaves_alone(door, store):
    before = store.read_bytes(), store.stat().st_mtime_ns
    door.verify("john", JOHN[3])
    door.identify(JOHN[3])
    assert (store.read_bytes(), store.stat().st_mtime_ns) == before
    assert list(store.parent.iterdir()) == [store]
    assert store.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(StoreError, match="folder"):
        Verifier(tmp_path / "unmounted" / "door.db")


def test_a_path_is_not_read_as_a_uri(tmp_path):
    with Verifier(path := tmp_path / "é 50%20?mode=memory#.db") as door:
        door.enroll("john", JOHN[:3])
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_size


def test_choices_are_read_back_and_must_agree(store):
    with Verifier(store, mode="free", system="subm") as door:
        door.enroll("john", JOHN[:3])
    with Verifier(store) as door:
        assert (door.mode, door.system) == ("free", "subm")
    for options in {"mode": "phrase"}, {"system": "static"}:
        with pytest.raises(StoreError, match="was created with"):
            Verifier(store, **options)


def test_a_store_created_meanwhile_with_other_choices_is_left_alone(store):
    with Verifier(store, system="static") as slow, Verifier(store, system="subm") as quick:
        enrollment = slow.begin_enrollment("cori", 16000)
        quick.enroll("john", JOHN[:3])
        with pytest.raises(edgesv.Error):
            enrollment.finish()
        with pytest.raises(StoreError, match="was created with"):
            slow.enroll("cori", CORI[:3])
        assert quick.people() == ["john"]


def test_an_enrolment_under_way_does_not_join_a_store_of_another_system(store):
    with Verifier(store) as slow, Verifier(store, system="subm") as quick:
        enrollment = slow.begin_enrollment("cori", 16000)
        for path in CORI[:3]:
            enrollment.feed(read(path))
            enrollment.end_take()
        quick.enroll("john", JOHN[:3])
        with pytest.raises(StoreError, match="was created with"):
            enrollment.finish()
        assert quick.people() == ["john"]


def test_another_connection_s_changes_count_at_once(door, store):
    assert door.verify("john", JOHN[3])
    with Verifier(store) as operator:
        operator.enroll("john", STRANGER[:3], replace=True)
        assert not door.verify("john", JOHN[3])
        operator.remove("john")
    with pytest.raises(UnknownPersonError):
        door.verify("john", STRANGER[3])


def test_a_store_that_was_replaced_or_deleted_lets_nobody_in(door, store, tmp_path):
    with Verifier(newer := tmp_path / "newer.db") as other:
        other.enroll("cori", CORI[:3])
    newer.replace(store)
    with pytest.raises(StoreError, match="replaced"):
        door.verify("john", JOHN[3])
    store.unlink()
    with pytest.raises(StoreError):
        door.verify("john", JOHN[3])


@pytest.mark.parametrize("path", [None, "", "a\0b", ".", "new/"])
def test_what_cannot_be_a_store_s_path_is_an_error(path):
    with pytest.raises(edgesv.Error):
        Verifier(path)


def test_removal_leaves_none_of_the_person_s_bytes(door, store):
    door.enroll("unmistakable", STRANGER[:3])
    ((stats,),) = execute(store, "SELECT data FROM records WHERE owner = 'unmistakable' AND kind = 'print'")
    pieces = [piece for start in range(0, len(stats), 512) if all(piece := stats[start : start + 16])]
    assert sum(piece in store.read_bytes() for piece in pieces) > 20
    door.remove("unmistakable")
    assert not any(piece in store.read_bytes() for piece in [b"unmistakable", *pieces])


def test_foreign_and_newer_files_are_refused_untouched(door, store, tmp_path):
    (text := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    execute(foreign := tmp_path / "other.db", "CREATE TABLE x (y)")
    execute(store, "PRAGMA user_version = 2")
    (newline := tmp_path / "newline").write_text("\n")
    causes = {
        text: "not a database",
        foreign: "other program",
        newline: "other program",
        store: "newer edgesv",
    }
    for path, cause in causes.items():
        before = path.read_bytes()
        with pytest.raises(StoreError, match=cause):
            Verifier(path)
        assert path.read_bytes() == before


def test_a_record_moved_to_another_person_is_damage(door, store):
    execute(store, "DELETE FROM records WHERE owner = 'john'")
    execute(store, "UPDATE records SET owner = 'john' WHERE owner = 'cori'")
    with pytest.raises(StoreError, match="'john' is missing or altered"):
        door.verify("john", CORI[3])


def test_damage_gives_an_error_or_the_same_score(door, store, tmp_path):
    expected, whole = door.verify("john", JOHN[3]), store.read_bytes()
    random, errors = np.random.default_rng(0), 0
    for case in range(150):
        data = bytearray(whole)
        # SQLite keeps its structure at the start of each page.
        position = random.integers(len(data) // 4096) * 4096 + random.integers(16 if case % 2 else 4096)
        data[position] ^= 1 << random.integers(8)
        (copy := tmp_path / "copy.db").write_bytes(data if case % 10 else data[:position])
        try:
            with Verifier(copy) as damaged:
                assert damaged.verify("john", JOHN[3]) == expected
        except edgesv.Error:
            errors += 1
    assert errors > 50


def test_a_closed_verifier_says_so(door):
    door.close()
    with pytest.raises(StoreError, match="closed"):
        door.people()
