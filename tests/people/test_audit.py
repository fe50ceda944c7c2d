"""The audit log: when a line reaches the store, what is logged, what keeps it and what erases it."""

import csv
import json
import subprocess
import sys
import threading
import time
from datetime import date

import pytest
from doors import wait_until
from helpers import CORI, JOHN, STRANGER
from stores import execute, logged, pieces, record

import edgesv
from edgesv import Policy, PolicySettings, Verifier
from edgesv.cli import main
from edgesv.people.ledger import Ledger
from edgesv.storage.store import AUDIT_LINES

DAY = 86400
NEW_YEAR = 1893456000  # 2030


@pytest.fixture
def set_date(monkeypatch):
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: NEW_YEAR + seconds)


@pytest.fixture
def audit(store, capsys):
    def run(*options):
        capsys.readouterr()
        assert main(["audit", "--store", str(store), *options]) == 0
        return capsys.readouterr().out

    return run


def lock_out(policy, name):
    for _ in range(5):
        policy.verify(name, STRANGER[0])


def test_an_unlock_is_written_unasked_and_never_by_the_thread_that_opens(door, monkeypatch):
    writers, keep = [], Ledger.keep
    monkeypatch.setattr(Ledger, "keep", lambda *what: (writers.append(threading.get_ident()), keep(*what)))
    assert Policy(door).verify("cori", CORI[3]).unlock
    assert wait_until(lambda: logged(door, "decision", "name", "unlock")) == [("cori", True)]
    assert door.details()[0].last_seen
    assert threading.get_ident() not in writers


def test_other_lines_share_a_write_within_a_minute(door):
    now = [0]
    policy = Policy(door, clock=lambda: now[0])
    for _ in range(2):
        assert not policy.identify(CORI[3]).unlock
        policy.tick()
    assert logged(door, "decision") == []
    now[0] += 50
    policy.tick()
    assert len(logged(door, "decision")) == 2


def test_other_lines_need_no_tick(door, monkeypatch):
    monkeypatch.setattr("edgesv.policy.backlog._LINE_SECONDS", 0.1)
    Policy(door).identify(CORI[3])
    assert wait_until(lambda: logged(door, "decision", "name")) == [("cori",)]


def test_a_policy_that_is_never_closed_loses_nothing(door, store):
    with Verifier(store) as brief:
        Policy(brief).identify(JOHN[3])
    script = "import edgesv, sys; edgesv.Policy(edgesv.Verifier(sys.argv[1])).identify(sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, store, CORI[3]], check=True)
    assert logged(door, "decision", "name") == [("john",), ("cori",)]


def test_each_change_is_logged_with_whoever_made_it(door, store, tmp_path):
    door.export(export := tmp_path / "export", ["john"])
    door.backup(copy := tmp_path / "copy")
    for number, command in enumerate(
        [
            ["enroll", "new", *STRANGER[:3]],
            ["enroll", "new", STRANGER[3], "--add"],
            ["enroll", "new", *STRANGER[1:], "--replace"],
            ["import", export, "--replace"],
            ["import", export, "--update"],
            ["unblock", "john"],
            ["unblock"],
            ["unlearn", "john"],
            ["calibrate", "--reset"],
            ["remove", "cori"],
            ["restore", copy],
        ]
    ):
        assert main([*map(str, command), "--store", str(store), "--by", f"desk {number}"]) == 0
    assert [(line["event"], line["name"], line.get("by")) for line in door.audit_log()] == [
        ("enroll", "john", None),
        ("enroll", "new", "desk 0"),
        ("enroll", "new", "desk 1"),
        ("replace", "new", "desk 2"),
        ("import", "john", "desk 3"),
        ("import", None, "desk 4"),
        ("unblock", "john", "desk 5"),
        ("unblock", None, "desk 6"),
        ("unlearn", "john", "desk 7"),
        ("calibrate", None, "desk 8"),
        ("remove", None, "desk 9"),
        ("restore", None, "desk 10"),
    ]


@pytest.mark.parametrize("by", ["", "a\nb", 7])
def test_a_change_that_is_refused_is_not_logged(door, by):
    before = door.audit_log()
    for call in (
        door.remove,
        door.unblock,
        door.unlearn,
        lambda *a, by: door.enroll(*a, CORI[3], add=True, by=by),
    ):
        with pytest.raises(edgesv.Error, match="`by`"):
            call("cori", by=by)
        with pytest.raises(edgesv.UnknownPersonError):
            call("nobody", by="desk")
    assert door.audit_log() == before


def test_a_claim_of_an_unknown_name_is_logged_without_it(door, store):
    with Policy(door) as policy, pytest.raises(edgesv.UnknownPersonError):
        policy.verify("pin 4711", CORI[3])
    assert logged(door, "claim_refused", "reason", "name") == [("unknown_name", None)]
    assert b"pin 4711" not in store.read_bytes()


NEW_VOICES = {
    "enroll": lambda door, folder: door.enroll("cori", STRANGER[:3], replace=True),
    "import": lambda door, folder: door.import_people(folder / "export", replace=True),
    "update": lambda door, folder: door.import_people(folder / "export", update=True),
    "restore": lambda door, folder: edgesv.restore(folder / "copy", folder / "door.db"),
}


@pytest.mark.parametrize("way", NEW_VOICES)
def test_a_new_voice_keeps_the_lines_the_lock_out_and_last_seen(door, store, tmp_path, set_date, way):
    with Verifier(tmp_path / "other") as other:
        other.enroll("cori", STRANGER[:3])
        with Policy(other) as there:
            assert there.verify("cori", STRANGER[3], learn=False).unlock
        other.export(tmp_path / "export")
        other.backup(tmp_path / "copy")
    set_date(0)
    old_voice = pieces(record(store, "cori", "print")[:768])
    with Policy(door, clock=lambda: 0) as policy:
        assert policy.verify("cori", CORI[3], learn=False).unlock
        lock_out(policy, "cori")
        assert policy.verify("cori", CORI[3]).reason == "locked_out"  # its line still waits
        NEW_VOICES[way](door, tmp_path)
        assert policy.verify("cori", STRANGER[3]).reason == "locked_out"
    assert door.verify("cori", STRANGER[3])
    assert sum(line["event"] == "decision" for line in door.audit_log(name="cori", since="2030-01-01")) == 8
    assert door.details()[0].last_seen == "2030-01-01T00:00:00Z"
    assert Policy(door).wait_seconds("cori") > 0
    assert old_voice and not any(piece in store.read_bytes() for piece in old_voice)


def test_a_restore_keeps_the_door_s_own_lock_out_and_repeats_no_line(door, store, tmp_path):
    door.backup(copy := tmp_path / "copy")
    with Policy(door) as policy:
        assert [policy.identify(STRANGER[3]) for _ in range(5)][-1].wait_seconds
    before = door.audit_log()
    edgesv.restore(copy, store)
    assert door.audit_log()[:-1] == before
    assert Policy(door).wait_seconds() > 0


def test_those_whom_a_restore_takes_away_keep_their_lines_until_they_are_removed(door, store, tmp_path):
    door.backup(copy := tmp_path / "copy")
    door.enroll("unmistakable", STRANGER[:3])
    with Policy(door) as policy:
        assert policy.identify(STRANGER[3])
        edgesv.restore(copy, store)
    assert [line["event"] for line in door.audit_log(name="unmistakable")] == ["enroll", "decision"]
    door.remove("unmistakable")
    assert door.check() == ["cori", "john"]
    assert b"unmistakable" not in store.read_bytes()


def test_a_new_or_a_broken_store_gets_the_backup_s_lines_and_keeps_what_it_can(door, store, tmp_path):
    door.backup(copy := tmp_path / "copy")
    with Verifier(new := tmp_path / "new") as blank:
        blank.init()
        edgesv.restore(copy, new)
        assert blank.audit_log()[:-1] == door.audit_log()
    with Policy(door) as policy:
        lock_out(policy, "cori")
    before = door.audit_log()
    execute(store, "DROP TABLE records")
    edgesv.restore(copy, store)
    assert door.audit_log()[:-1] == before
    assert Policy(door).wait_seconds("cori") > 0


def test_it_filters_by_name_and_date(door, audit, set_date):
    def found(*options):
        return [(line["name"], line["time"][8:13]) for line in json.loads(audit("--json", *options))]

    for seconds, name in (-1, "cori"), (0, "john"), (DAY - 1, "cori"), (DAY, "cori"):
        set_date(seconds)
        door.unblock(name)
    assert found("--since", "2030-01-01", "--until", "2030-01-01") == [("john", "01T00"), ("cori", "01T23")]
    assert found("--name", " cori", "--since", "2030-01-02T00:30+01:00") == [
        ("cori", "01T23"),
        ("cori", "02T00"),
    ]
    assert found("--name", "cor") == []
    assert len(door.audit_log(2, name="cori", until=date(2030, 1, 1))) == 2
    for bad in {"since": "31/01/2030"}, {"until": 2030}, {"name": ""}, {"limit": "all"}:
        with pytest.raises(edgesv.Error):
            door.audit_log(**bad)


def test_lines_come_in_order_of_time_whoever_wrote_first(door, set_date):
    with Policy(door) as policy:
        set_date(0)
        policy.identify(CORI[3])
        set_date(1)
        door.unblock()
    assert [line["event"] for line in door.audit_log(2)] == ["decision", "unblock"]


def test_in_csv_a_name_stays_text(door, audit):
    risky, plain = ["=1+1", "+1", "-1", "@SUM(A1)", "007", "1e3", "TRUE", "May 4"], ['a,"b";c', "Zoë", "p01"]
    door.enroll(risky[0], STRANGER[:3])
    for text in risky[1:] + plain:
        door.unblock(by=text)
    with Policy(door) as policy:
        score = policy.verify(risky[0], CORI[3]).score
    *changes, attempt = csv.DictReader(audit("--csv").encode().decode("utf-8-sig").splitlines())
    assert [row["by"] for row in changes[3:]] == [f"'{text}" for text in risky[1:]] + plain
    assert (attempt["name"], float(attempt["score"]), attempt["by"]) == ("'=1+1", round(score, 2), "")
    assert audit("--csv", "--name", "nobody").startswith("time,event,name,")


def test_audit_days_erases_older_lines_for_real(door, store, set_date):
    set_date(0)
    door.unblock(by="the first porter")
    set_date(2 * DAY)
    door.unblock(by="the second porter")
    set_date(3 * DAY)
    now = [0]
    with Policy(door, PolicySettings(audit_days=2), clock=lambda: now[0]) as policy:
        assert [line["by"] for line in door.audit_log()] == ["the second porter"]
        assert b"first porter" not in store.read_bytes()
        set_date(5 * DAY)
        now[0] += 3600
        policy.tick()
        assert b"porter" not in store.read_bytes()


def test_no_days_keep_no_line_from_anyone_until_the_limit_is_lifted(door, store, tmp_path):
    door.backup(copy := tmp_path / "copy")
    with Policy(door, PolicySettings(audit_days=0)) as policy:
        assert policy.verify("cori", CORI[3]).unlock
        lock_out(policy, "john")
    edgesv.restore(copy, store)
    door.enroll("new", STRANGER[:3])
    assert door.audit_log() == []
    assert door.details()[0].last_seen
    with Policy(door) as policy:
        assert policy.verify("john", JOHN[3]).reason == "locked_out"
    assert len(door.audit_log()) == 1
    (config := tmp_path / "door.toml").write_text('store = "door.db"\n[policy]\naudit_days = 0')
    assert main(["unblock", "--config", str(config)]) == 0
    assert door.audit_log() == []


def test_a_flood_of_refused_claims_pushes_out_no_unlock(door):
    with Policy(door) as policy:
        assert policy.verify("cori", CORI[3]).unlock
        for _ in range(AUDIT_LINES + 200):
            policy.log_refused_claim("unknown_name")
            policy.tick()
    lines = door.audit_log(-1)
    assert len(lines) <= AUDIT_LINES
    assert [line["event"] for line in lines[:4]] == ["enroll", "enroll", "decision", "claim_refused"]
