"""What is done at one door reaches the others, and conflicts end alike at all."""

import shutil
import sqlite3
from contextlib import closing
from copy import replace

import numpy as np
import pytest
from digits import ANSWERS, FIRST, TAKES
from helpers import CORI, DATA, JOHN, STRANGER
from rigs import chaos
from rigs.group import contents, enrol
from rigs.store import commit, tally
from stores import decisions, execute, learn, logged, record, spoil

import edgesv
from edgesv.model.model import load_model
from edgesv.model.outside import Outside, digest
from edgesv.native.settings import VOICE_MODES, Blend
from edgesv.people.roster import Member
from edgesv.verifier import handle_of


def alike(*doors):
    return all(
        (contents(door.verifier), door.conflicts()) == (contents(doors[0].verifier), doors[0].conflicts())
        for door in doors[1:]
    )


def test_each_kind_of_change_reaches_a_new_door(group, enrolled):
    front, back = group.add(enrolled), group.add()
    for change in (
        lambda door: door.update("john", badges=["007"], valid_until="2999-01-01", notes={"é": "'; --"}),
        lambda door: door.update("john", badges=[], valid_until=None, notes={"é": None}),
        lambda door: door.rename("john", "#/+ ü"),
        lambda door: door.enroll("cori", CORI[3:], add=True),
        lambda door: enrol(door, "#/+ ü", "third"),
    ):
        change(front.verifier)
        group.settle()
        assert alike(front, back) and not back.conflicts()
    assert back.verifier.verify("#/+ ü", STRANGER[3])
    assert decisions(front.verifier) == decisions(back.verifier)
    assert logged(back.verifier, "rename", "name", "by") == [("#/+ ü", "sync")]


def test_learning_lock_outs_and_last_seen_stay_with_their_door(group, pair):
    front, back = pair
    learn(front.verifier, "john", JOHN[3])
    commit(front.verifier, seen={"john": "2030-01-01T00:00:00Z"}, tallies={"john": {"failures": [5]}})
    back.verifier.update("john", badges=["1"])
    group.broker.retained.clear()
    back.disconnect()
    front.connect()
    new = group.add()
    group.settle()
    group.connect()
    assert [door.verifier.report("john")["has_learnt"] for door in (front, new)] == [True, False]
    assert (new.verifier.person("john").last_seen, tally(new.verifier, "john")) == (None, {})
    enrol(back.verifier, "john", "third")
    group.settle()
    assert front.verifier.person("john").last_seen and tally(front.verifier, "john") == {"failures": [5]}
    assert alike(front, back, new)


def test_a_user_s_network_s_record_travels_as_enrolled(group, enrolled, tmp_path):
    blends = dict.fromkeys(VOICE_MODES, Blend(0.5, 5, 0, -2))
    outside = Outside(digest(b"network"), np.zeros(4, "f4"), blends, lambda: b"network")
    replace(load_model(None), outside=outside).save(model := tmp_path / "model")
    front, back = group.add(model=model), group.add(model=model)
    records = {"print": record(enrolled, "john", "print"), "outside": np.ones((2, 5), "f4").tobytes()}
    with handle_of(front.verifier).transaction(write=True) as roster:
        roster.admit([Member(edgesv.Person("john", "2030-01-01T00:00:00Z", 3, 5.0), records)])
    group.settle()
    assert np.frombuffer(record(back.path, "john", "outside"), "f4").tolist() == [1] * 5 + [0] * 5


@pytest.mark.parametrize("choices", [{"mode": "prompted"}, {"system": "subm-gmm+fmaplr-spk"}], ids=str)
def test_other_kinds_of_store(group, choices):
    front, back = group.add(**choices), group.add(**choices)
    takes, audio, prompt = (TAKES, ANSWERS[FIRST], FIRST) if "mode" in choices else (CORI[:3], CORI[3], None)
    front.verifier.enroll("cori", takes)
    group.settle()
    assert alike(front, back) and back.verifier.verify("cori", audio, prompt=prompt)


def test_doors_that_start_from_one_format_1_store_or_its_export_know_their_people(group, tmp_path):
    with edgesv.Verifier(shutil.copy(DATA / "format1.store", tmp_path / "old")) as old:
        names = old.export(export := tmp_path / "export")
    with edgesv.Verifier(tmp_path / "imported") as imported:
        imported.import_people(export)
    doors = group.add(tmp_path / "old"), group.add(tmp_path / "old"), group.add(tmp_path / "imported")
    doors[1].verifier.remove(names[0])  # before any sync has run
    assert execute(doors[1].path, "PRAGMA user_version") == [(1,)]
    group.settle()
    assert doors[0].verifier.people() == names[1:] and alike(*doors) and not doors[0].conflicts()


def test_changes_since_an_export_count_though_no_sync_ran(group, enrolled, tmp_path):
    front, back = group.add(enrolled), group.add()
    front.verifier.update("john", valid_until="2001-01-01")
    front.verifier.export(export := tmp_path / "export")
    back.verifier.import_people(export)
    front.verifier.update("john", valid_until="2999-01-01")
    back.verifier.rename("cori", "c")
    group.settle()
    assert alike(front, back) and not back.conflicts()
    assert (front.verifier.people(), back.verifier.person("john").valid_until) == (
        ["c", "john"],
        "2999-01-01",
    )


def test_of_rival_days_the_earliest_counts_however_often_the_other_was_set(group, pair):
    front, back = pair
    front.verifier.update("john", valid_until="2001-01-01")
    for day in "2998-01-01", "2999-01-01", None:
        back.verifier.update("john", valid_until=day)
    back.verifier.update("cori", valid_until="2999-01-01")
    front.verifier.update("cori", valid_until="2002-01-01")
    group.settle()
    assert alike(front, back) and back.verifier.verify("john", JOHN[3]).reason == "expired"
    assert back.verifier.person("cori").valid_until == "2002-01-01" and len(back.conflicts()) == 2
    back.verifier.update("cori", valid_until="2002-01-01")
    front.verifier.update("john", valid_until=None)
    group.settle()
    assert not front.conflicts() and back.verifier.verify("john", JOHN[3])


def test_a_badge_that_either_door_withdrew_or_that_two_people_got_opens_nothing(group, pair):
    front, back = pair
    front.verifier.update("john", badges=["1", "2"])
    group.settle()
    front.verifier.update("john", badges=["2", "9"])
    back.verifier.update("john", badges=["1", "2", "3"], notes={"kept": "yes"})
    group.settle()
    assert back.verifier.person("john")[5:] == (("2",), None, {"kept": "yes"})
    front.verifier.update("john", badges=["5"])
    back.verifier.update("cori", badges=["5"])
    group.settle()
    assert alike(front, back) and ["'cori' and 'john'" in text for text in back.conflicts()] == [True]
    with pytest.raises(edgesv.Error, match="both"):
        front.verifier.holder("5")


@pytest.mark.parametrize("remedy", ["remove one", "remove the name", "rename", "replace"])
def test_a_name_that_was_given_out_twice_opens_for_neither(group, remedy):
    front, back = group.add(), group.add()
    enrol(front.verifier, "ana", "cori")
    enrol(back.verifier, "ana", "john")
    group.settle()
    door = front.verifier
    plain, tagged = door.people()
    assert alike(front, back) and plain == "ana" and tagged in front.conflicts()[0]
    door.update("ana", valid_until="2999-01-01")
    assert [door.identify(audio).reason for audio in (CORI[3], JOHN[3])] == ["expired"] * 2
    call, *arguments, left = {
        "remove one": (door.remove, tagged, ["ana"]),
        "remove the name": (door.remove, "ana", []),
        "rename": (door.rename, "ana", "bo", ["ana", "bo"]),
        "replace": (enrol, door, "ana", ["ana"]),
    }[remedy]
    call(*arguments)
    group.settle()
    assert alike(front, back) and (back.verifier.people(), back.conflicts()) == (left, [])
    assert not any(back.verifier.report(name)["barred"] for name in left)


def test_a_replacement_beats_added_takes_and_two_shut_the_person_out(group, pair):
    front, back = pair
    back.verifier.enroll("cori", CORI[3:], add=True)
    enrol(front.verifier, "cori", "third")
    enrol(front.verifier, "john", "cori")
    enrol(back.verifier, "john", "john")
    group.settle()
    assert alike(front, back) and back.verifier.verify("cori", STRANGER[3])
    assert back.verifier.report("john")["barred"] and "two doors" in back.conflicts()[0]
    enrol(back.verifier, "john", "john")
    group.settle()
    assert front.verifier.verify("john", JOHN[3]) and not front.conflicts()


def test_one_import_at_two_doors_is_no_conflict(group, pair, tmp_path):
    with edgesv.Verifier(tmp_path / "hq") as headquarters:
        headquarters.enroll("john", STRANGER[:3])
        headquarters.export(export := tmp_path / "export")
    for door in pair:
        door.verifier.import_people(export, update=True)
    group.settle()
    assert not pair[0].conflicts() and pair[0].verifier.verify("john", STRANGER[3])


def test_damage_to_one_person_holds_up_nobody_else_nor_their_own_removal(group, enrolled):
    front, back = group.add(enrolled), group.add()
    spoil(front.path, "cori", "print")
    execute(front.path, "UPDATE cards SET data = x'00' WHERE owner = 'john'")
    group.run(10)
    assert back.verifier.people() == ["john"] and front.exchange.replica.damaged
    assert record(back.path, "john", "print") == record(front.path, "john", "print")
    front.verifier.remove("cori")
    group.settle()
    assert front.verifier.check() == ["john"]


def test_a_held_store_loses_no_change(group, pair):
    front, back = pair
    front.verifier.remove("john")
    front.step(group.now)
    with closing(sqlite3.connect(back.path)) as other, pytest.raises(edgesv.StoreError, match="locked"):
        other.execute("BEGIN IMMEDIATE")
        back.step(group.now)
    group.settle()
    assert back.verifier.people() == ["cori"]


def test_an_idle_door_reads_no_person_and_writes_nothing(group, pair):
    statements = []
    pair[0].handle.require().store._db.set_trace_callback(statements.append)
    group.run(11)
    assert {text.split()[0] for text in statements} == {"BEGIN", "PRAGMA", "SELECT", "COMMIT"}
    with handle_of(pair[0].verifier).transaction() as roster:
        reads = [text for text in statements if "SELECT *" in text or "people" in text]
        assert reads and all(f"turn > {roster.store.cards.last_turn()} " in text for text in reads)


@pytest.mark.parametrize(("seed", "actions"), [(1, 40), (3, 10)], ids=["new stores", "format 1"])
def test_a_seeded_run_ends_alike_and_brings_nobody_back(tmp_path, seed, actions):
    assert chaos.run(tmp_path, seed, actions).total() > 0.6 * actions
