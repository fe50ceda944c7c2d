import json
import os
import threading

import pytest
from helpers import CORI, JOHN, STRANGER
from rigs.store import commit
from stores import decisions, execute, no_room, spoil

import edgesv
from edgesv import DamageError, StoreError, UnknownPersonError, Verifier
from edgesv.cli import main


@pytest.fixture
def copy(door, tmp_path):
    door.backup(path := tmp_path / "copy.db")
    return path


def test_an_open_door_follows_a_restore(door, store, copy):
    before = decisions(door)
    door.remove("john")
    door.enroll("new", STRANGER[:3])
    assert door.verify("new", STRANGER[3])
    assert edgesv.restore(copy, store) == ["cori", "john"]
    with pytest.raises(UnknownPersonError):
        door.verify("new", STRANGER[3])
    assert decisions(door) == before
    assert {path.stat().st_mode & 0o777 for path in store.parent.iterdir()} == {0o600}
    assert sorted(store.parent.iterdir()) == [copy, store]


def test_an_open_door_does_not_use_its_model_on_another_s_records(door, store, tmp_path):
    with Verifier(other := tmp_path / "other.db", mode="free") as free:
        free.enroll("john", JOHN[:3])
    edgesv.restore(other, store)
    for call in lambda: door.verify("john", JOHN[3]), lambda: door.enroll("cori", CORI[:3]):
        with pytest.raises(StoreError, match="replaced"):
            call()


@pytest.mark.parametrize("start", [16, 100, 1024, 5000])
def test_the_way_back_from_damage(door, store, copy, start):
    before, data = decisions(door), bytearray(store.read_bytes())
    door.close()
    data[start : start + 40] = b"\xff" * 40
    store.write_bytes(data[: len(data) // 2])
    edgesv.restore(copy, store)
    with Verifier(store) as restored:
        assert decisions(restored) == before


def test_damage_spreads_neither_to_a_backup_nor_from_one(door, store, copy):
    good = copy.read_bytes()
    spoil(store, "cori", "print")
    with pytest.raises(DamageError, match="'cori'"):
        door.backup(copy)
    with pytest.raises(DamageError, match="'cori'"):
        edgesv.restore(store, copy)
    assert copy.read_bytes() == good
    assert sorted(store.parent.iterdir()) == [copy, store]


def test_an_altered_audit_line_is_reported_and_blocks_nothing(door, store, copy, capsys):
    execute(store, "DELETE FROM audit")
    commit(door, lines=[(None, {"n": n}) for n in range(3)])
    execute(store, "UPDATE audit SET data = x'00' WHERE position = 2")
    lines, before, reports = [{"n": 0}, {"event": "damaged"}, {"n": 2}], decisions(door), []
    assert door.audit_log() == lines
    with pytest.raises(DamageError, match="1 line of the audit log"):
        door.check()
    spare = store.with_name("spare")
    assert edgesv.restore(store, spare, force=True, on_damage=reports.append) == ["cori", "john"]
    assert [type(report) for report in reports] == [DamageError]
    assert main(["backup", str(copy), "--store", str(store), "--json"]) == 0
    assert "1 line of the audit log" in json.loads(capsys.readouterr().out)["damage"]
    edgesv.restore(copy, store)
    assert (door.check(), door.audit_log()[:-1], decisions(door)) == (["cori", "john"], lines, before)


@pytest.mark.parametrize("suffix", ["-journal", "-wal"])
def test_a_copy_never_meets_another_file_s_journal(door, copy, tmp_path, suffix):
    (stale := tmp_path / f"new{suffix}").write_bytes(b"of a store that was deleted")
    with pytest.raises(edgesv.Error, match=suffix):
        door.backup(tmp_path / "new")
    edgesv.restore(copy, tmp_path / "new", force=True)
    assert not stale.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write another user's store")
def test_root_s_restore_leaves_the_store_to_its_owner(store, copy):
    store.write_bytes(b"lost")
    os.chown(store, 1234, 5678)
    edgesv.restore(copy, store, force=True)
    assert (store.stat().st_uid, store.stat().st_gid) == (1234, 5678)


def test_a_mistyped_path_destroys_nothing(door, store, copy, tmp_path):
    (notes := tmp_path / "notes").write_text("keep me")
    (empty := tmp_path / "empty").touch()
    before = store.read_bytes()
    for path in notes, store, tmp_path, tmp_path / "nowhere" / "file", f"{tmp_path}/unmounted/":
        for write in door.backup, door.export:
            with pytest.raises(edgesv.Error):
                write(path)
    for backup, target in (
        (copy, notes),
        (notes, store),
        (empty, store),
        (store, store),
        (copy, tmp_path / "new"),
    ):
        with pytest.raises(edgesv.Error):
            edgesv.restore(backup, target)
    assert (notes.read_text(), store.read_bytes()) == ("keep me", before)
    assert edgesv.restore(copy, tmp_path / "new", force=True) == ["cori", "john"]


def test_a_backup_replaces_a_backup_and_never_a_store(door, store, copy, tmp_path):
    restored, copied = tmp_path / "restored", tmp_path / "copied"
    edgesv.restore(copy, restored, force=True)
    copied.write_bytes(copy.read_bytes())
    with Verifier(copied) as other:
        other.enroll("new", STRANGER[:3])
    with Verifier(copy) as swapped:
        for path in store, restored, copied:
            before = path.read_bytes()
            with pytest.raises(edgesv.Error, match="is a door's store"):
                swapped.backup(path)
            assert path.read_bytes() == before
        swapped.remove("john")
    assert door.backup(copy) == ["cori", "john"]


def test_backups_are_whole_while_others_write(door, store, tmp_path):
    def churn():
        with Verifier(store) as operator:
            for _ in range(4):
                operator.enroll("new", STRANGER[:3])
                operator.remove("new")

    (thread := threading.Thread(target=churn)).start()
    while thread.is_alive():
        assert door.backup(tmp_path / "copy.db")[:2] == ["cori", "john"]
        assert door.verify("john", JOHN[3])


def test_a_newer_backup_is_refused(store, copy):
    execute(copy, "PRAGMA user_version = 3")
    with pytest.raises(StoreError, match="newer edgesv"):
        edgesv.restore(copy, store)


def test_the_commands(door, store, tmp_path, capsys):
    copy, export, other = (str(tmp_path / name) for name in ("copy", "export", "other"))
    for command in (
        ["check"],
        ["backup", copy],
        ["export", export, "john"],
        ["remove", "john"],
        ["restore", copy],
    ):
        assert main([*command, "--store", str(store)]) == 0
    capsys.readouterr()
    assert main(["import", export, "--store", other, "--json"]) == 0
    assert capsys.readouterr().out == '{"imported": ["john"]}\n'
    assert main(["import", export, "--store", str(store)]) == 2
    assert main(["import", export, "--store", str(store), "--replace"]) == 0


@pytest.mark.parametrize("while_open", [True, False])
def test_a_store_cut_to_nothing_is_damage_and_its_backup_is_safe(door, store, copy, tmp_path, while_open):
    door.export(export := tmp_path / "export")
    good = copy.read_bytes()
    store.write_bytes(b"")
    with Verifier(store) as later:
        cut = door if while_open else later
        for call in (
            cut.people,
            cut.init,
            lambda: cut.enroll("new", STRANGER[:3]),
            lambda: cut.import_people(export),
            lambda: cut.backup(copy),
        ):
            with pytest.raises(DamageError):
                call()
        assert (store.read_bytes(), copy.read_bytes()) == (b"", good)
        assert edgesv.restore(copy, store) == later.people() == ["cori", "john"]


def test_a_store_made_anew_does_not_overwrite_the_lost_one_s_backup(door, store, copy):
    door.close()
    store.unlink()
    with Verifier(store) as new:
        new.init()
        with pytest.raises(edgesv.Error, match="another store"):
            new.backup(copy)
        assert edgesv.restore(copy, store) == ["cori", "john"]
        for name in new.people():
            new.remove(name)
        assert new.backup(copy) == []


@pytest.mark.parametrize("room", [0, 100_000])
def test_a_first_enrolment_on_a_full_disk_can_be_repeated(store, room):
    with Verifier(store) as door:
        with no_room(room), pytest.raises(StoreError):
            door.enroll("john", JOHN[:3])
        assert list(store.parent.iterdir()) == []
        door.enroll("john", JOHN[:3])
        assert door.check() == ["john"]


def test_a_store_that_cannot_be_reached_is_not_an_empty_one(tmp_path):
    (tmp_path / "loop").symlink_to("loop")  # unlike a folder's mode, this stops root too
    with pytest.raises(StoreError, match="cannot be entered"):
        Verifier(tmp_path / "loop" / "door.db")
    with pytest.raises(StoreError, match="too long"):
        Verifier(tmp_path / ("x" * 300))
