"""What a released edgesv stored opens whole, and decides as it did then."""

import json
import shutil

import pytest
from helpers import DATA, JOHN, STRANGER, format1_bytes, format1_model
from stores import execute

from edgesv import ExportError, Verifier
from edgesv.audio.folders import VOICES
from edgesv.model.model import MODEL, parse_model
from edgesv.people.transfer import EXPORT
from edgesv.storage.container import Container, pack

FORMAT1 = DATA / "format1.store"


def assert_decides_as(frozen, door):
    for claim, take, decision in json.loads(frozen.with_suffix(".json").read_text(encoding="utf-8"))[
        "attempts"
    ]:
        found = door.verify(claim, VOICES / take) if claim else door.identify(VOICES / take)
        assert {key: getattr(found, key) for key in decision} == pytest.approx(decision, abs=0.02)


@pytest.mark.parametrize("frozen", sorted(DATA.glob("format*.store")), ids=lambda path: path.stem)
def test_every_format_opens_with_the_same_decisions_and_without_the_bundled_model(frozen, store, monkeypatch):
    monkeypatch.delattr("edgesv.model.model._default_model")
    expected = json.loads(frozen.with_suffix(".json").read_text(encoding="utf-8"))
    with Verifier(shutil.copy(frozen, store)) as door:
        people = [
            [*row, *([], None, {})[len(row) - 5 :]] for row in expected["people"]
        ]  # format 1 has no details
        assert (json.loads(json.dumps(door.details())), door.audit_log()) == (people, expected["audit"])
        assert_decides_as(frozen, door)
        assert door.unlearn() == ["john"]
        door.enroll("third", STRANGER[:3])
        assert door.verify("third", STRANGER[3])


@pytest.fixture
def exports(tmp_path):
    """Of the format 1 store: as it is written today, and as it was."""
    with Verifier(shutil.copy(FORMAT1, tmp_path / "old.db")) as door:
        door.export(today := tmp_path / "today.esv")
    model, people = Container.parse(format1_bytes(), MODEL, "model"), Container.load(today, EXPORT)
    parts = {tag: model.part(tag).tobytes() for tag in ("settings", "mixture", "network", "papers")}
    parts |= {
        tag: people.part(tag).tobytes() for tag in ("door", "names", "site", "people", "records", "roster")
    }
    (then := tmp_path / "then.esv").write_bytes(pack(EXPORT, parts, version=1))
    return today, then


def test_an_export_of_format_1_fills_a_new_store_and_updates_an_old_one(exports, tmp_path):
    for export in exports:
        with Verifier(export.with_suffix(".db")) as door:
            door.import_people(export)
            assert_decides_as(FORMAT1, door)
        with Verifier(tmp_path / "old.db") as door:
            door.import_people(export, replace=True)
            assert_decides_as(FORMAT1, door)


def test_a_store_of_format_1_says_so_only_while_its_reader_could_read_every_voice(store):
    with Verifier(shutil.copy(FORMAT1, store)) as door:
        assert execute(store, "PRAGMA user_version") == [(1,)]
        door.enroll("new", STRANGER[:3])
        assert execute(store, "PRAGMA user_version") == [(2,)]


def test_people_of_the_old_network_do_not_join_a_store_of_the_new(exports, door):
    with pytest.raises(ExportError, match="another model"):
        door.import_people(exports[1], replace=True)
    assert door.verify("john", JOHN[3])


def test_a_model_of_format_1_is_the_same_model_once_it_is_saved_again(tmp_path, store):
    (old := tmp_path / "old.esv").write_bytes(format1_bytes())
    format1_model().save(new := tmp_path / "new.esv")
    assert (old.read_bytes()[8], new.read_bytes()[8]) == (1, 2)
    assert parse_model(new.read_bytes(), "it").to_bytes() == new.read_bytes()
    for model in old, new:
        with Verifier(shutil.copy(FORMAT1, store), model=model) as door:
            assert_decides_as(FORMAT1, door)


def test_format_1_keeps_the_limits_that_were_compiled_in():
    phrase, free = format1_model().fusion.values()
    assert phrase.wide[1:] == tuple(map(pytest.approx, [(0.33, 0.396), (0.19, 0.2375), (0.21, 0.21)]))
    assert (phrase.usual_sameness, free.usual_sameness) == pytest.approx((0.15, 0.11))
    assert (phrase.noisier_share, phrase.handicap) == pytest.approx((0.5, 3 * phrase.wide.weights[0]))
