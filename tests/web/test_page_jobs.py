"""People, the history and the backup."""

import csv
import io
import shutil
import sqlite3
import time
from contextlib import closing

from helpers import JOHN
from rigs.store import commit
from visitors import text

import edgesv
from edgesv.people.cards import SHUT_OUT
from edgesv.storage.store import SHARED
from edgesv.verifier import handle_of
from edgesv.web import backup, plots
from edgesv.web.guards import MOST_UPLOAD_BYTES


def attempt(name, reason, at="2030-01-31T08:30:00Z", snr_db=30):
    outcome = "reject" if reason else "accept"
    return {
        "time": at,
        "event": "decision",
        "name": name,
        "outcome": outcome,
        "reason": reason,
        "snr_db": snr_db,
    }


def test_a_search_ignores_case_and_accents_and_follows_the_store(manager, door):
    assert "cori" in text(manager.get("/people"))
    door.rename("cori", "Zoë Müller")
    door.update("john", badges=["00417"], notes={"team": "Night shift"}, valid_until="2020-01-01")
    commit(door, tallies={"Zoë Müller": {"failures": [6, "", 0]}})

    def found(**query):
        page = text(manager.get("/people", **query))
        return [name for name in ("cori", "john", "Zoë") if name in page]

    assert found(q="MULLER zoe") == found(show="failing") == found(show="unbadged") == ["Zoë"]
    assert found(q="0417") == found(q="night") == found(show="expired") == ["john"]
    assert found(page=-3) == found(page=99) == ["john", "Zoë"]


def test_a_form_left_open_changes_only_what_was_edited(manager, door):
    door.update("cori", badges=["new"], valid_until="2031-01-01", notes={"a": "newer", "b": "2", "c": "3"})
    shown = {"shown_badges": "old", "shown_note_key": ["a", "b", "c"], "shown_note_text": ["1", "2", "3"]}
    typed = {"badges": "old", "note_key": ["a", "b", "d", ""], "note_text": ["1", "", "3\r\n4", ""]}
    assert manager.post("/person/details", "cori", **shown, **typed).status_code == 303
    assert door.person("cori")[-3:] == (("new",), "2031-01-01", {"a": "newer", "d": "3\n4"})
    assert door.audit_log()[-1]["by"] == "web"


def test_bad_details_are_explained_and_nothing_typed_is_lost(manager, door):
    door.update("john", badges=["007"])
    for form, message in [
        ({"badges": "007"}, "'john''s already"),
        ({"valid_until": "soon"}, "not a date"),
        ({"note_key": ""}, "needs a title"),
        ({"note_key": ["a", "a "], "note_text": ["long story", "x"]}, "needs a title"),
    ]:
        answer = manager.post(
            "/person/details", "cori", **{"note_key": "a", "note_text": "long story"} | form
        )
        assert answer.status_code == 400
        assert message in text(answer) and "long story" in text(answer)
    assert not door.person("cori").has_details
    assert "already enrolled" in text(manager.post("/person/rename", "cori", new_name="john"))
    assert manager.get("/person", name="nobody").status_code == 404
    before = door.audit_log()
    assert manager.post("/person/unblock").status_code == 404  # which must not mean everyone
    assert door.audit_log() == before


def test_a_staff_list_is_all_or_nothing_and_has_a_limit(manager, door):
    def upload(content):
        return manager.post("/people/staff", list=(io.BytesIO(content), "staff.csv"))

    assert "The list changed nothing: row 3" in text(upload(b"name,badge\ncori,01\nnobody,02\n"))
    assert "The list is not UTF-8" in text(upload(b"\xff"))
    assert "Choose a CSV file" in text(manager.post("/people/staff"))
    form = "application/x-www-form-urlencoded"
    for path, size in ("/people/staff", 2 * MOST_UPLOAD_BYTES), ("/login", MOST_UPLOAD_BYTES):
        assert "too large" in text(manager.client.post(path, data=bytes(size), content_type=form))
    assert not door.person("cori").badges
    assert upload(b"name,badge\ncori,01\n").status_code == 303
    assert door.holder("01") == "cori"


def test_only_the_unseen_who_were_shown_are_removed(manager, door):
    def seal():
        return manager.get("/people/unseen", since="2090-01-01").text.split('"seal" value="')[1][:64]

    old = seal()
    door.rename("john", "jon")
    assert "has changed" in text(manager.post("/people/unseen", since="2090-01-01", seal=old))
    assert door.people() == ["cori", "jon"]
    manager.post("/people/unseen", since="2090-01-01", seal=seal())
    assert "Nobody is enrolled yet" in text(manager.get("/people"))


def test_a_damaged_person_or_line_hides_nobody_else(manager, store, door):
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE people SET checksum = 0 WHERE name = 'cori'")
        database.execute("UPDATE audit SET checksum = 0 WHERE position = 1")
    assert "cori Damaged john" in text(manager.get("/people"))
    assert "Damaged line" in text(manager.get("/history"))
    assert "Replace voice" in text(manager.get("/person", name="cori"))
    assert "is damaged" in text(manager.post("/backup"))
    manager.post("/person/remove", "cori")
    assert door.people() == ["john"]


def test_without_a_store_every_page_says_what_to_do(manager, store):
    store.unlink()
    for path in "/", "/people", "/history", "/person", "/history.csv":
        assert "edgesv init" in text(manager.get(path))
    assert "edgesv init" in text(manager.post("/backup"))


def test_the_history_goes_by_the_board_s_days(manager, door, monkeypatch):
    door.rename("john", "=1+1")
    late, early = attempt("cori", "too_noisy", "2030-01-31T23:30:00Z"), attempt("=1+1", None)
    commit(door, lines=[("=1+1", early), ("cori", late)])

    def names(**query):
        return [row["name"] for row in csv.DictReader(io.StringIO(manager.get("/history.csv", **query).text))]

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        found = names(since="2030-02-01"), names(since="2030-01-31", until="2030-01-31")
        page = text(manager.get("/history", show="failed"))
    time.tzset()
    assert found == (["cori"], ["'=1+1"])
    assert "1 line in the door's local time 2030-02-01 01:30 cori Refused the speech is too faint" in page
    assert names(q="OR", show="changes") == names(name="cori", show="failed") == ["cori"]
    for day in "soon", "0001-01-01":
        assert manager.get("/history", since=day).status_code == 400


def test_the_plots_count_causes_and_noise():
    lines = [attempt("ana", reason) for reason in (None, "near_miss", "different_voice", "clipped")]
    lines += [attempt("ben", "expired", snr_db=None), attempt("cy", None, snr_db=5), attempt(None, "clipped")]
    assert plots.strugglers(lines) == [("ana", 3, 4, {"voice": 2, "sound": 1}), ("ben", 1, 1, {"barred": 1})]
    assert [hour[1:] for hour in plots.hours(lines) if hour.attempts] == [(6, 1, 30)]


def test_a_backup_holds_nothing_and_leaves_nothing_while_it_is_sent(manager, door, store, tmp_path):
    with manager.client.post("/backup", data={"csrf": manager.token}) as unread:
        assert list(tmp_path.iterdir()) == [store]
        door.remove("john")
        (tmp_path / "backup").write_bytes(unread.data)
    assert [line["by"] for line in door.audit_log() if line["event"] == "backup"] == ["web"]
    assert edgesv.restore(tmp_path / "backup", store) == ["cori", "john"]
    assert door.verify("john", JOHN[3])


def test_a_backup_does_not_fill_the_door_s_disk(manager, store, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=store.stat().st_size)
    monkeypatch.setattr(backup.shutil, "disk_usage", lambda _: nearly_full)
    assert "no room" in text(manager.post("/backup"))
    assert list(tmp_path.iterdir()) == [store]


def test_in_a_group_saving_settles_a_dispute_and_nobody_is_cleared_out(manager, door):
    with handle_of(door).transaction(write=True) as roster:
        roster.store.write(SHARED, "group", b"[]")
        card = roster.cards.of("cori")
        roster.cards.keep("cori", card.stating({"badges": ("1",)}).merged(card.stating({"badges": ()})))
    page = manager.get("/person", name="cori").text
    assert "Two doors changed" in page and 'name="disputed" value="badges"' in page
    manager.post("/person/details", "cori", disputed="badges")
    assert "Two doors changed" not in manager.get("/person", name="cori").text
    page = text(manager.get("/people/unseen", since="2090-01-01"))
    assert "cori john" in page and "Remove 2 people" not in page
    door.update("john", valid_until=SHUT_OUT)
    assert "john Shut out" in text(manager.get("/people"))
    assert "the doors disagree" in text(manager.get("/person", name="john"))
    manager.post("/person/remove", "john")
    assert "each other door is in step" in text(manager.get("/people"))
