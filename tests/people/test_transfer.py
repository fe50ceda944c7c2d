import errno
import os
import struct
import tracemalloc
from copy import replace

import numpy as np
import pytest
from helpers import CORI, JOHN, STRANGER
from rigs.store import commit
from stores import ATTEMPTS, decisions, learn, pieces, record

from edgesv import EnrollmentError, Error, ExportError, UnknownPersonError, Verifier
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import SYSTEM_NAMES
from edgesv.native.binding import Memory, ffi, lib
from edgesv.native.records import SHORTLIST, Take
from edgesv.people.roster import Member
from edgesv.people.transfer import EXPORT
from edgesv.storage.container import Container, pack
from edgesv.verifier import handle_of

TAGS = (
    "settings",
    "phrase",
    "free",
    "mixture",
    "cleaner",
    "speaker",
    "papers",
    "door",
    "names",
    "site",
    "people",
    "roster",
    "records",
)


@pytest.fixture
def export(door, tmp_path):
    door.export(path := tmp_path / "people.esv")
    return path


def shift_threshold(door, shift):
    with handle_of(door).transaction(write=True) as roster:
        roster.shift_threshold(shift)


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_new_hardware_decides_the_same(tmp_path, system):
    with Verifier(tmp_path / "old", system=system) as old, Verifier(tmp_path / "new") as new:
        old.enroll("Zoë \"'/;--", CORI[:3])
        old.enroll("john", JOHN[:3])
        learn(old, "john", JOHN[3])
        shift_threshold(old, 0.1)
        assert old.export(path := tmp_path / "export") == new.import_people(path) == old.people()
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
        assert (new.system, new.details()) == (system, old.details())
        for found, expected in zip(decisions(new), decisions(old), strict=True):
            assert found == replace(expected, score=pytest.approx(expected.score, abs=1e-5))
        assert new.unlearn() == old.unlearn()


def test_one_person_moves_without_a_trace_of_the_others(door, store, tmp_path):
    shift_threshold(door, 0.5)
    door.export(path := tmp_path / "john", ["john"])
    data = path.read_bytes()
    assert not any(piece in data for piece in [b"cori", *pieces(record(store, "cori", "print"))])
    with Verifier(tmp_path / "moved") as moved, Verifier(tmp_path / "enrolled") as enrolled:
        enrolled.enroll("john", JOHN[:3])
        assert Container.load(path, EXPORT).part("site").tobytes() == record(
            tmp_path / "enrolled", "", "site"
        )
        for other in moved, enrolled:
            other.enroll("third", STRANGER[:3])
        enrolled.enroll("john", JOHN[:3], replace=True)
        moved.import_people(path)
        assert decisions(moved) == decisions(enrolled)  # the door keeps its own threshold
    with pytest.raises(UnknownPersonError):
        door.export(path, ["nobody"])


def test_a_name_that_is_taken_stops_the_whole_import(door, export):
    door.remove("cori")
    with pytest.raises(EnrollmentError, match="'john' is already enrolled"):
        door.import_people(export)
    assert door.people() == ["john"]
    assert door.import_people(export, replace=True) == door.check()


def test_an_update_takes_new_enrolments_and_leaves_what_this_door_has_learnt(door, store, export, tmp_path):
    with Verifier(tmp_path / "hq") as hq:
        hq.import_people(export)
        hq.enroll("cori", CORI[1:], replace=True)
        hq.enroll("third", STRANGER[:3])
        commit(hq, seen={"cori": "2030-01-01T12:00:00Z"})
        hq.export(export)
    learn(door, "john", JOHN[3])
    door.enroll("local", STRANGER[1:])
    with pytest.raises(Error, match="either"):
        door.import_people(export, update=True, replace=True)
    assert door.import_people(export, update=True) == ["cori", "john", "third"]
    assert door.check() == ["cori", "john", "local", "third"]
    assert record(store, "cori", "print") == record(tmp_path / "hq", "cori", "print")
    assert (door.details()[0].last_seen, door.unlearn()) == (None, ["john"])


@pytest.mark.parametrize("system", ["default", "subm-gmm"])
def test_the_same_people_decide_the_same_in_any_order(tmp_path, monkeypatch, system):
    monkeypatch.setattr("edgesv.scoring.fused.MAX_POOLED", 2)
    people = {"a": JOHN[1:], "b": JOHN[:3], "c": STRANGER[:3], "d": CORI[:3], "twin of a": JOHN[1:]}
    with Verifier(tmp_path / "hq", system=system) as hq:
        for name in "d", "twin of a", "c", "b", "a":
            hq.enroll(name, people[name])
            hq.export(tmp_path / name, [name])
        hq.export(tmp_path / "all")
        found = [decisions(hq)] if system == "default" else []
    for number, order in enumerate([people, reversed(people), ["all"]]):
        with Verifier(tmp_path / str(number)) as door:
            for name in order:
                door.import_people(tmp_path / name)
            found.append(decisions(door))
    assert all(one == found[0] for one in found)


def test_other_statistics_are_refused(export, tmp_path):
    model = load_model(None)
    moved = model.gaussians._replace(means=model.gaussians.means + np.float32(0.01))
    replace(model, gaussians=moved).save(other := tmp_path / "other.esv")
    cases = {"another model": {"model": other}, "mode": {"mode": "free"}, "system": {"system": "static"}}
    for cause, options in cases.items():
        with Verifier(path := tmp_path / cause, **options) as door:
            with pytest.raises(ExportError, match=cause):
                door.import_people(export)
            assert not path.exists()
            door.enroll("third", STRANGER[:3])
        with Verifier(path) as door:
            with pytest.raises(ExportError, match=cause):
                door.import_people(export)
            assert door.people() == ["third"]


@pytest.mark.parametrize(
    ("offset", "field", "cause"),
    [
        (8, struct.pack("<I", 3), "newer edgesv"),
        (16, struct.pack("<Q", 1 << 60), "cut off"),
        (0, b"X", "not an"),
    ],
)
def test_a_header_is_judged_before_the_rest_is_read(door, export, monkeypatch, offset, field, cause):
    with export.open("r+b") as file:
        file.seek(offset)
        file.write(field)
    monkeypatch.delattr("edgesv.storage.container.aligned_bytes")
    with pytest.raises(ExportError, match=cause):
        door.import_people(export)


@pytest.mark.parametrize(
    ("tag", "change"),
    [
        ("names", lambda part: part.replace(b"cori", b"john")),
        ("names", lambda part: part.replace(b"cori", b"c\nri")),
        ("names", lambda part: part.replace(b"cori", b"")),
        ("roster", lambda part: part.replace(b"{}", b'{"model":0}')),
        ("roster", lambda part: b"[" * 100_000),
        ("people", lambda part: part[:-8]),
        ("people", lambda part: bytes(len(part))),
        ("people", lambda part: struct.pack("<f", np.nan) + part[4:]),
        ("door", lambda part: struct.pack("<d", np.nan) + part[8:]),
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_contents(export, tmp_path, tag, change):
    parts = {tag: Container.load(export, EXPORT).part(tag).tobytes() for tag in TAGS}
    export.write_bytes(pack(EXPORT, parts | {tag: change(parts[tag])}))
    with Verifier(new := tmp_path / "new") as door, pytest.raises(ExportError):
        door.import_people(export)
    assert not new.exists()


def test_neither_direction_holds_the_export_in_memory(door, export, tmp_path):
    with handle_of(door).transaction(write=True) as roster:
        person, records = roster.member(roster.entry("john").person)
        records["enrolled"] = records["print"]
        roster.admit(Member(person._replace(name=str(number)), records) for number in range(500))
    with Verifier(tmp_path / "new") as new:
        tracemalloc.start()
        try:
            door.export(export, door.people())
            assert new.import_people(export) == door.people()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < export.stat().st_size / 2


def test_an_export_that_is_overwritten_after_its_check_is_refused(door, export, monkeypatch):
    def overwrite(*_):
        export.write_bytes(export.read_bytes()[::-1])
        os.utime(export, (0, 0))

    monkeypatch.setattr(Setup, "difference", overwrite)
    before = decisions(door)
    with pytest.raises(ExportError, match="changed"):
        door.import_people(export, replace=True)
    assert decisions(door) == before


def test_a_failed_write_blames_the_export_and_keeps_the_old_one(door, export, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left")

    before = export.read_bytes()
    monkeypatch.setattr("edgesv.people.transfer.write", fail)
    with pytest.raises(ExportError, match=r"people\.esv.*No space"):
        door.export(export)
    assert export.read_bytes() == before


def test_c_decides_from_an_export_exactly_as_python_does(door, export):
    for number in range(SHORTLIST):
        door.enroll(f"Zoë {number}", CORI[1:])
    learn(door, "john", JOHN[3])
    shift_threshold(door, 0.123456789)
    door.export(export)
    file, view, ubm = Container.load(export, EXPORT), ffi.new("esv_export *"), load_model(None).ubm
    mixture = ubm.memory.pointer
    c_door, work = Memory(lib.esv_door_size(mixture)), Memory(lib.esv_work_size(mixture))
    assert not lib.esv_export_read(file.pointer, mixture, view)
    assert not lib.esv_door_init(c_door.pointer, c_door.size, mixture, [view.fusion], view.mode, view.site)
    assert not lib.esv_export_person(view, view.count) and not lib.esv_export_name(view, -1)
    threshold = lib.esv_threshold_at([view.fusion.threshold], 0.001 / view.count, 1)
    for audio in ATTEMPTS:
        take, best = Take(ubm, handle_of(door).hear(audio).segments), ffi.new("int32_t *")
        chosen, evidence = ffi.new("int32_t[]", SHORTLIST), ffi.new("esv_evidence[]", SHORTLIST)
        count = lib.esv_shortlist(take.pointer, view.people, view.step, view.count, chosen)
        people = [lib.esv_export_person(view, index) for index in chosen[0:count]]
        assert not lib.esv_compare(c_door.pointer, take.pointer, people, count, work.pointer, evidence)
        accepted = lib.esv_judge(evidence, count, threshold, best) == lib.ESV_ACCEPT
        name = ffi.string(lib.esv_export_name(view, chosen[best[0]])).decode() if accepted else None
        python = door.identify(audio)
        assert (name, evidence[best[0]].score, threshold) == (python.name, python.score, python.threshold)
