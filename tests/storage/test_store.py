import sqlite3
from contextlib import closing

import pytest
from helpers import CORI, JOHN, STRANGER, read
from stores import execute, spoil

import edgesv
from edgesv import DamageError, StoreError, UnknownPersonError, Verifier
from edgesv.storage import database
from edgesv.verifier import handle_of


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
        quick.enroll("john", JOHN[:3])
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


def test_foreign_and_newer_files_are_refused_untouched(door, store, tmp_path):
    (text := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    execute(foreign := tmp_path / "other.db", "CREATE TABLE x (y)")
    execute(store, "PRAGMA user_version = 3")
    (newline := tmp_path / "newline").write_text("\n")
    causes = {
        text: "another kind of file",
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


def test_one_person_s_damage_is_named_and_the_others_get_in(door, store):
    expected = door.verify("john", JOHN[3]), door.identify(JOHN[3])
    spoil(store, "cori", "print")
    spoil(store, "john", "direction")
    before = store.read_bytes()
    with Verifier(store) as damaged:
        assert (damaged.verify("john", JOHN[3]), damaged.identify(JOHN[3])) == expected
        for call in lambda: damaged.verify("cori", CORI[3]), lambda: damaged.identify(CORI[3]), damaged.check:
            with pytest.raises(DamageError, match="print record of 'cori'"):
                call()
        assert store.read_bytes() == before
        damaged.enroll("cori", CORI[:3], replace=True)
        assert damaged.verify("cori", CORI[3])


@pytest.mark.parametrize("kind", ["model", "settings", "site", "calibration", "count", "stamp"])
def test_shared_damage_is_named_and_never_made_anew(door, store, kind):
    spoil(store, "", kind)
    before = store.read_bytes()
    for call in lambda new: new.verify("john", JOHN[3]), lambda new: new.enroll("third", STRANGER[:3]):
        with pytest.raises(DamageError, match=f"the {kind} record"), Verifier(store) as damaged:
            call(damaged)
    assert store.read_bytes() == before


def test_a_person_who_is_lost_from_the_list_is_damage(door, store):
    execute(store, "DELETE FROM people WHERE name = 'john'")
    with Verifier(store) as damaged:
        for call in (
            damaged.people,
            lambda: damaged.identify(JOHN[3]),
            lambda: damaged.verify("john", JOHN[3]),
        ):
            with pytest.raises(DamageError):
                call()


def test_a_full_disk_or_a_held_lock_leaves_the_last_good_state(door, store, monkeypatch):
    expected = door.identify(JOHN[3])
    handle_of(door)._store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="the disk is full"):
        door.enroll("third", STRANGER[:3])
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0)
    with closing(sqlite3.connect(store)) as other, Verifier(store) as waiting:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            waiting.remove("john")
    assert (door.check(), door.identify(JOHN[3])) == (["cori", "john"], expected)


def test_an_error_that_is_kept_holds_no_lock(door, store, monkeypatch):
    execute(store, "UPDATE people SET checksum = 0 WHERE name = 'cori'")
    door.enroll("third", STRANGER[:3])
    with pytest.raises(DamageError) as kept:
        door.people()
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0)
    with Verifier(store) as operator:
        operator.remove("cori")
    assert "'cori'" in str(kept.value)


def test_too_old_an_sqlite_is_not_taken_for_damage(door, store, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(StoreError, match=r"needs SQLite 3\.24"):
        Verifier(store)


def test_names_stay_text_and_match_after_normalisation(door):
    names = ["'; DROP TABLE people;--", '../"a"/%s\\', "007", "7", "1e3", "李 🚪", "Zo\u00eb"]
    for name in names:
        door.enroll(name, STRANGER[:3])
    assert door.check() == sorted([*names, "cori", "john"])
    assert door.verify(" Zoe\u0308", STRANGER[3]).name == "Zo\u00eb"
    for nobody in None, "", "%", 7, ["john"], "\ud800":
        for call in door.remove, lambda name: door.verify(name, JOHN[3]):
            with pytest.raises(UnknownPersonError):
                call(nobody)


def test_a_closed_verifier_says_so(door):
    door.close()
    with pytest.raises(StoreError, match="closed"):
        door.people()
