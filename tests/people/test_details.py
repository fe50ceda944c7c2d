"""Badges, last valid days, notes, renaming and reports."""

import json
import time
from datetime import date, timedelta

import numpy as np
import pytest
from firmwares import Firmware
from helpers import CORI, DATA, JOHN, RATE, STRANGER, hiss, read
from policies import fail

import edgesv
from edgesv.native.binding import REASONS, ffi, lib

TODAY, YESTERDAY, NEXT_YEAR = (str(date.today() + timedelta(days)) for days in (0, -1, 365))
DAY = 86400


@pytest.fixture
def turn_clock(monkeypatch):
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def test_details_are_kept_merged_and_erased(door, store):
    door.update("cori", badges=["0012", "12"], valid_until=date(2099, 1, 31), notes={"consent": "notice 3"})
    door.update("cori", notes={"flat": '4 "[{'})
    person = door.update("cori", notes={"consent": None})
    assert person == door.person("cori")
    assert person[5:] == (("0012", "12"), "2099-01-31", {"flat": '4 "[{'})
    assert door.enroll("cori", CORI[1:], replace=True)[5:] == person[5:]
    door.update("john", badges=["012"], notes={"old badge": "0012"})
    assert [door.holder(badge) for badge in ("0012", "012")] == ["cori", "john"]
    assert "0012" not in json.dumps(door.audit_log())
    door.remove("cori")
    assert b"2099-01-31" not in store.read_bytes()
    with pytest.raises(edgesv.UnknownPersonError):
        door.holder("0012")


@pytest.mark.parametrize(
    "change",
    [
        *({"badges": bad} for bad in (["77"], [1234], [""], ["a\nb"], 5, list(map(str, range(17))))),
        *({"valid_until": bad} for bad in ("2030-02-30", "31/01/2030", "20300131", "", 2030)),
        *({"notes": bad} for bad in ("text", {"": "a"}, {"a": 1}, {"a": "b" * 1001}, {"a": "\x1b"})),
    ],
)
def test_bad_details_change_nothing(door, change):
    door.update("john", badges=["77"])
    before = door.details()
    with pytest.raises(edgesv.Error):
        door.update("cori", **{"notes": {"a": "b"}} | change)
    assert door.details() == before


def test_an_expired_person_is_refused_on_every_path(door, policy):
    door.update("cori", valid_until=TODAY)
    assert policy.verify("cori", CORI[3]).unlock
    door.update("cori", valid_until=YESTERDAY)
    attempts = (
        door.verify("cori", CORI[3]),
        door.identify(CORI[3]),
        policy.verify("cori", CORI[3]),
        policy.identify(CORI[3]),
    )
    assert {(one.outcome, one.reason, one.score) for one in attempts} == {("reject", "expired", None)}
    assert [line["reason"] for line in policy.audit_log() if "reason" in line][-2:] == ["expired"] * 2
    assert door.identify(STRANGER[3]).reason == "different_voice"
    assert policy.verify("john", JOHN[3]).unlock


def test_once_seen_expired_they_stay_so_until_their_date_is_updated(door, store, turn_clock, tmp_path):
    door.backup(tmp_path / "backup")
    door.update("cori", valid_until=TODAY)
    midnight = time.mktime((date.today() + timedelta(1)).timetuple()) - time.time()
    turn_clock(midnight + 60)
    with edgesv.Policy(door) as policy:
        assert policy.verify("cori", CORI[3]).reason == "expired"
    turn_clock(midnight - 60)
    door.unblock()
    edgesv.restore(tmp_path / "backup", store)
    with edgesv.Verifier(store) as restarted:
        assert restarted.verify("cori", CORI[3]).reason == "expired"
        restarted.update("cori", valid_until=NEXT_YEAR)
    assert door.verify("cori", CORI[3])


def test_a_clock_that_is_behind_refuses_those_with_a_date_until_it_is_trusted(door, turn_clock):
    turn_clock(30 * DAY)
    door.update("cori", valid_until=NEXT_YEAR)
    turn_clock(0)
    assert door.verify("cori", CORI[3]).reason == "wrong_clock"
    assert door.verify("john", JOHN[3])
    door.trust_clock()
    assert door.verify("cori", CORI[3])


def test_firmware_heeds_dates_and_writes_details_back(door, tmp_path):
    door.update("john", valid_until="2030-01-31", badges=["7"], notes={"a": "[{"})
    door.export(tmp_path / "export")
    firmware, reasons = Firmware(tmp_path / "export"), []
    for today in "", "2030-01-31", "2030-02-01", "2030-01-01":
        lib.esv_verifier_set_date(firmware.verifier, today.encode())
        reasons.append({REASONS[firmware.decide(firmware.hear(JOHN[3]), claim).reason] for claim in (1, -1)})
    assert reasons == [{"wrong_clock"}, {None}, {"expired"}, {"expired"}]
    assert firmware.attempt(firmware.hear(CORI[3])).unlock
    size = lib.esv_writer_init(writer := ffi.new("esv_writer *"), firmware.verifier, b"2030-01-31T08:00:00Z")
    lib.esv_writer_read(writer, ffi.from_buffer(written := bytearray(size)), size)
    (tmp_path / "back").write_bytes(written)
    with edgesv.Verifier(tmp_path / "other.db") as other:
        other.import_people(tmp_path / "back")
        assert [one[5:] for one in other.details()] == [one[5:] for one in door.details()]


def test_an_import_updates_details_and_gives_out_no_badge_twice(door, tmp_path):
    with edgesv.Verifier(tmp_path / "other.db") as other:
        door.export(tmp_path / "export")
        other.import_people(tmp_path / "export")
        door.update("cori", badges=["1"], valid_until=YESTERDAY)
        door.export(tmp_path / "export", ["cori"])
        other.update("john", badges=["1"])
        with pytest.raises(edgesv.Error, match="already"):
            other.import_people(tmp_path / "export", update=True)
        other.update("john", badges=[])
        other.import_people(tmp_path / "export", update=True)
        assert (other.holder("1"), other.verify("cori", CORI[3]).reason) == ("cori", "expired")


def test_a_date_makes_a_released_store_one_that_the_old_release_refuses(store):
    store.write_bytes((DATA / "format1.store").read_bytes())
    with edgesv.Verifier(store) as door:
        door.update(name := door.people()[0], valid_until=YESTERDAY)
        assert (door.person(name).valid_until, door.check()) == (YESTERDAY, door.people())
    assert int.from_bytes(store.read_bytes()[60:64]) == 2


def test_a_renamed_person_keeps_everything_but_the_old_name(door, policy, store):
    door.update("cori", badges=["1"])
    score = door.verify("cori", CORI[3]).score
    fail(policy, 5)
    policy.verify("cori", CORI[3])  # its line still waits
    with pytest.raises(edgesv.EnrollmentError):
        door.rename("cori", "john")
    door.rename("cori", "zoe r")
    assert (door.holder("1"), door.verify("zoe r", CORI[3]).score) == (
        "zoe r",
        pytest.approx(score, abs=1e-3),
    )
    assert policy.verify("zoe r", CORI[3]).reason == "locked_out"
    assert [line["name"] for line in policy.audit_log(name="zoe r") if line["event"] == "decision"] == [
        "zoe r"
    ] * 7
    assert b"cori" not in store.read_bytes()
    assert door.check() == ["john", "zoe r"]


def test_the_unseen_are_removed_only_without_a_dry_run(door, cli, store, turn_clock):
    turn_clock(400 * DAY)
    with edgesv.Policy(door) as policy:
        policy.verify("john", JOHN[3])
    command = "remove", "--not-seen-since", NEXT_YEAR, "--store", store
    assert cli(*command, "--dry-run") == (0, {"would_remove": ["cori"]})
    assert door.people() == ["cori", "john"]
    assert cli(*command) == (0, {"removed": ["cori"]})
    assert door.people() == ["john"]


def test_the_commands_update_and_show_a_person(door, cli, store):
    changes = "--badge", "007", "--badge", "8", "--valid-until", NEXT_YEAR, "--note", "consent=a=b"
    assert cli("update", "cori", *changes, "--store", store)[0] == 0
    assert cli("rename", "cori", "ana", "--store", store)[0] == 0
    report = cli("show", "ana", "--store", store)[1]
    assert (report["badges"], report["notes"]) == (["007", "8"], {"consent": "a=b"})
    assert [line["event"] for line in report["audit_log"]] == ["enroll", "update", "rename"]
    assert cli("update", "ana", "--badge", "none", "--valid-until", "none", "--store", store)[0] == 0
    assert door.person("ana")[5:7] == ((), None)


def staff(door, folder, text):
    (folder / "staff.csv").write_text(text, newline="")
    return door.update_from(folder / "staff.csv")


@pytest.mark.parametrize(
    "text",
    [
        "name,badge,valid_until\ncori,001,2030-06-30\ncori,2,\njohn,3,2030-01-02\n",
        "\ufeffStaff;;\r\n;;\r\nName;Valid until;Badge\r\n"
        " cori ;30.06.2030;'001\r\n;;\r\ncori;;2\r\njohn;2.1.2030;3",
        'dept\tname\tbadge\tvalid_until\nx\tcori\t="001"\t6/30/2030\nx\tcori\t2\nx\tjohn\t3\t1/2/2030 0:00\n',
    ],
)
def test_a_staff_list_is_read_as_spreadsheets_save_it(door, tmp_path, text):
    door.update("john", badges=["2"])
    assert staff(door, tmp_path, text) == ["cori", "john"]
    assert [one[5:7] for one in door.details()] == [(("001", "2"), "2030-06-30"), (("3",), "2030-01-02")]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("nobody,5,", "nobody named"),
        ("john,4,", "row 2 gives that badge"),
        ("john,1.23E+11,", "made a number"),
        ("john,77,", "leading zeros"),
        ("john,5,01/02/2030", "day or the month"),
        ("john,5,47484", "not a date"),
        ("cori,0077,", "'john' has that badge"),
        ("cori,,2031-01-01", "another date"),
    ],
)
def test_a_bad_row_is_named_and_nothing_changes(door, tmp_path, row, cause):
    door.update("john", badges=["0077"])
    before = door.details()
    with pytest.raises(edgesv.Error, match=f"row 3: .*{cause}"):
        staff(door, tmp_path, f"name,badge,valid_until\ncori,4,2030-01-01\n{row}\n")
    assert door.details() == before


def test_an_empty_cell_lifts_no_date(door, tmp_path):
    for name in door.people():
        door.update(name, valid_until=YESTERDAY)
    assert staff(door, tmp_path, "name,valid_until\ncori,\njohn,none\n") == ["john"]


def test_supervised_takes_need_not_sound_like_the_person_but_must_agree(door):
    with pytest.raises(edgesv.EnrollmentError):
        door.enroll("cori", STRANGER[:2], add=True)
    with pytest.raises(edgesv.EnrollmentError, match="other takes"):
        door.enroll("cori", [*STRANGER[:2], JOHN[3]], add=True, supervised=True)
    with pytest.raises(edgesv.EnrollmentError, match="same phrase"):
        door.enroll(
            "cori",
            [(np.concatenate(np.array_split(read(STRANGER[0]), 24)[::-1]), RATE)],
            add=True,
            supervised=True,
        )
    assert door.enroll("cori", STRANGER[:2], add=True, supervised=True, by="reception").takes == 5
    assert door.audit_log()[-1].items() >= {"supervised": True, "by": "reception"}.items()


def test_enrolment_names_the_take_and_warns_of_a_voice_under_another_name(door):
    warnings = []
    for takes in [*STRANGER[:2], (hiss(1, 0.01), RATE)], [*STRANGER[:2], JOHN[3], STRANGER[2]]:
        with pytest.raises(edgesv.EnrollmentError) as refusal:
            door.enroll("ana", takes)
        assert refusal.value.take == 2
    door.enroll("ana", STRANGER[:3], on_warning=warnings.append)
    door.enroll("cori", CORI[1:], replace=True, on_warning=warnings.append)
    door.enroll("jack", JOHN[1:], on_warning=warnings.append)
    assert list(map(str, warnings)) == ["the voice of 'jack' seems to be enrolled already, as 'john'"]
