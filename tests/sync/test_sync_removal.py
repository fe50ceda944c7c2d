"""A removal wins."""

import shutil

import pytest
from helpers import CORI, DATA, JOHN, STRANGER
from rigs.group import SECRET, enrol
from stores import execute, pieces, record

import edgesv
from edgesv.cli import main
from edgesv.people.arrivals import Arrival
from edgesv.people.history import History
from edgesv.people.roster import AWAITS_SYNC
from edgesv.sync import reports


def test_over_all_that_an_offline_door_did_and_a_replay(group, pair):
    front, back = pair
    voice, old = record(back.path, "john", "print"), list(group.broker.log)
    back.disconnect()
    front.verifier.remove("john")
    group.settle()
    back.verifier.update("john", badges=["badge-of-john"])
    back.verifier.enroll("john", JOHN[3:], add=True)
    enrol(back.verifier, "john", "third")
    back.verifier.rename("john", "johnny")
    for _ in range(2):
        for message in old:
            group.broker.publish(*message)
        group.connect()
    new = group.add()
    group.settle()
    assert len(group.broker.topics("/voice/")) == 1
    for door in front, back, new:
        assert door.verifier.people() == ["cori"]
        file = door.path.read_bytes()
        assert not any(piece in file for piece in [b"john", *pieces(voice)])


def test_the_broker_s_copy_goes_at_once_and_a_stray_one_at_the_next_login(group, pair):
    before = group.broker.topics("/voice/")
    pair[0].verifier.remove("john")
    group.settle()
    (topic,) = before.keys() - group.broker.topics("/voice/").keys()
    group.broker.publish(topic, before[topic], retain=True)  # from a door that died before it sent the card
    pair[1].connect()
    group.settle()
    assert topic not in group.broker.topics()


def test_someone_can_be_enrolled_again_even_from_the_same_recordings(group, pair):
    front, back = pair
    back.disconnect()
    front.verifier.remove("john")
    enrol(front.verifier, "john", "john")
    group.connect()
    assert back.verifier.verify("john", JOHN[3]) and not back.conflicts()


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_restore_undoes_nothing_that_the_store_knew(group, pair, enrolled, is_damaged):
    front, back = pair
    front.verifier.remove("john")
    front.verifier.update("cori", valid_until="2999-01-01")
    enrol(front.verifier, "cori", "third")
    group.settle()
    enrol(back.verifier, "new", "john")
    if is_damaged:
        execute(back.path, "CREATE TABLE stray (x)")
    assert edgesv.restore(enrolled, back.path) == ["cori", "new"]
    with edgesv.Verifier(back.path) as restored:
        assert restored.verify("cori", STRANGER[3]) and restored.person("cori").valid_until == "2999-01-01"
    assert b"john" not in back.path.read_bytes()
    if is_damaged:
        back.restart()
    group.settle()
    assert front.verifier.people() == ["cori", "new"]


def test_a_restore_that_is_cut_short_brings_nobody_back(pair, enrolled, monkeypatch):
    def cut(*_):
        raise KeyboardInterrupt

    pair[0].verifier.remove("john")
    execute(pair[0].path, "CREATE TABLE stray (x)")
    monkeypatch.setattr(History, "lay_over", cut)
    with pytest.raises(KeyboardInterrupt):
        edgesv.restore(enrolled, pair[0].path)
    assert pair[0].verifier.people() == ["cori"]


def test_over_a_voice_that_was_on_its_way(pair):
    replica = pair[0].exchange.replica
    arrivals = [Arrival(card, replica.voice(card.id)[1]) for card in replica.cards.values()]
    pair[0].verifier.remove("john")
    replica.take_in(arrivals)
    assert pair[0].verifier.people() == ["cori"]


def test_a_replaced_voice_from_a_backup_opens_nothing_until_the_new_one_is_back(group, pair, enrolled):
    front, back = pair
    enrol(front.verifier, "john", "third")
    group.settle()
    execute(back.path, "UPDATE records SET data = x'00' WHERE owner = 'john' AND kind = 'print'")
    edgesv.restore(enrolled, back.path)
    assert back.verifier.verify("john", JOHN[3]).reason == "expired"
    group.settle()
    assert back.verifier.verify("john", STRANGER[3])


def test_a_backup_on_a_new_board_is_put_right_by_the_group(group, pair, enrolled):
    pair[0].verifier.remove("john")
    group.settle()
    group.broker.retained.clear()
    new = group.add(enrolled)
    group.disconnect()
    new.connect()
    group.settle()
    group.connect()
    assert [door.verifier.people() for door in group.doors] == [["cori"]] * 3


@pytest.mark.parametrize("loss", ["deleted", "made anew", "damaged card", "restored before", "copied over"])
def test_a_backup_in_place_of_a_lost_store_admits_nobody_until_it_has_synced(group, pair, tmp_path, loss):
    front, back = pair
    back.verifier.backup(backup := tmp_path / "backup")
    back.close()
    front.verifier.remove("john")
    front.step(group.now)
    if loss == "damaged card":
        execute(back.path, "UPDATE cards SET checksum = 0 WHERE owner = 'john'")
    else:
        back.path.unlink()
    if loss == "made anew":
        with edgesv.Verifier(back.path) as empty:
            empty.init()
        back.restart()
        back.disconnect()
        for _ in range(2):
            back.step(group.now)
    for _ in range({"restored before": 2, "copied over": 0}.get(loss, 1)):
        edgesv.restore(backup, back.path, force=True)
    if loss == "copied over":
        shutil.copy(backup, back.path)

    for obstacle in "no broker", "another key", "denied":
        back.secret = bytes(32) if obstacle == "another key" else SECRET
        back.restart()
        if obstacle == "no broker":
            back.disconnect()
        for _ in range(8):
            group.tick()
            if obstacle == "denied":
                back.exchange.on_denied()
        assert AWAITS_SYNC in reports.faults(back.exchange, group.now)
        with pytest.raises(edgesv.StoreError, match="until it has synced"):
            back.verifier.identify(CORI[3])
    group.connect()
    assert back.verifier.people() == ["cori"] and back.verifier.verify("cori", CORI[3])


def test_a_store_s_own_backup_needs_no_broker_and_an_export_of_one_leaves_the_group(pair, tmp_path):
    pair[0].verifier.backup(backup := tmp_path / "backup")
    edgesv.restore(backup, pair[0].path)
    with edgesv.Verifier(backup) as saved, edgesv.Verifier(tmp_path / "alone") as alone:
        saved.export(tmp_path / "export")
        alone.import_people(tmp_path / "export")
        assert alone.verify("john", JOHN[3]) and pair[0].verifier.verify("john", JOHN[3])


def test_restore_says_when_the_door_must_sync_first(pair, tmp_path, capsys):
    pair[0].verifier.backup(backup := tmp_path / "backup")
    for path in pair[0].path, tmp_path / "new":
        assert main(["restore", str(backup), "--store", str(path), "--force"]) == 0
    assert capsys.readouterr().out.splitlines() == ["restored 2 people", f"restored 2 people; {AWAITS_SYNC}"]


def test_someone_whose_name_looks_tagged_can_be_removed_at_any_door(group, pair):
    enrol(pair[0].verifier, name := "ana  (#12345678)")
    group.settle()
    pair[1].verifier.remove(name)
    group.settle()
    assert pair[0].verifier.people() == ["cori", "john"]


def test_over_a_format_1_backup_with_an_earlier_voice(group, tmp_path):
    door = group.add(backup := shutil.copy(DATA / "format1.store", tmp_path / "backup"))
    first, *others = door.verifier.people()
    enrol(door.verifier, first, "third")
    group.settle()
    door.verifier.remove(first)
    assert edgesv.restore(backup, door.path) == door.verifier.check() == others


def test_an_old_export_brings_nobody_back(pair, tmp_path):
    door = pair[0].verifier
    door.export(export := tmp_path / "export")
    door.remove("john")
    with pytest.raises(edgesv.Error, match="'john' was removed"):
        door.import_people(export, update=True)
    assert door.people() == ["cori"]


def test_one_door_s_sightings_remove_nobody_from_all(pair):
    with pytest.raises(edgesv.Error, match="every door"):
        pair[0].verifier.remove_unseen("2999-01-01")
    assert pair[0].verifier.remove_unseen("2999-01-01", dry_run=True) == ["cori", "john"]
