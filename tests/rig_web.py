"""Each job of the manager's page, in Debian's chromium, against `edgesv web` and `edgesv run`.

Run it with `pytest tests/rig_web.py`. If EDGESV_SCREENSHOTS names a folder, pictures are left there.
"""

import csv
import json
import os
import re
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from doors import Running, pcm
from helpers import JOHN, STRANGER, hiss
from playwright.sync_api import expect
from rigs.page import DESKTOP, PASSWORD, PHONE, chromium, configure, fill, serving, sign_in
from rigs.store import commit, tally

import edgesv
from edgesv.cli import main

MARKUP = """<img src=x onerror="alert(1)"> O'Neil &amp; ../{{7*7}}?#%20 Żoë"""
NAMES = ["john", "Ana Example", "Ben Sample", *(f"Resident {number}" for number in range(57))]
LONG_PAUSE = 22  # seconds of audio, after which the loop enrols with the takes that it has
expect.set_options(timeout=10_000)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    fill((folder := tmp_path_factory.mktemp("site")) / "door.db", NAMES, 400)
    return configure(folder, more="[door]\nhands_free = false")


@pytest.fixture(scope="module")
def url(config):
    with serving(config) as url:
        yield url


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def door(config):
    with edgesv.Verifier(config.with_name("door.db")) as door:
        yield door


@pytest.fixture
def page(tab, url):
    """Signed in. No script may fail or run from a name, and nothing may come from elsewhere."""
    faults = []
    watchers = {
        "dialog": lambda dialog: faults.append(dialog.dismiss() or "a dialog"),
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
        "request": lambda request: request.url.startswith((url, "data:")) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.set_viewport_size(DESKTOP)
    if not tab.context.cookies():
        sign_in(tab, url, "Reception")
    tab.goto(url)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert faults == []


def press(page, name):
    wanted = {"name": name, "exact": True}
    page.get_by_role("button", **wanted).or_(page.get_by_role("link", **wanted)).first.click()


def see(page, words):
    expect(page.locator("main")).to_contain_text(words)


def download(page, name):
    with page.expect_download() as pending:
        press(page, name)
    return Path(pending.value.path())


def fits(page, label):
    """On a phone, with nothing off to the side."""
    for size, kind in (PHONE, "phone"), (DESKTOP, "desktop"):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        if folder := os.environ.get("EDGESV_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{label}-{kind}.png")


def find(page, name):
    press(page, "People")
    page.get_by_role("searchbox").fill(name)
    page.keyboard.press("Enter")
    see(page, " of 6")
    press(page, name)
    expect(page.locator("h1")).to_have_text(name)


@contextmanager
def listening(config):
    """A loop whose microphone hisses in real time. Gives a function that speaks into it."""
    turn, quiet = threading.Lock(), threading.Event()

    def keep_hissing():
        while not quiet.wait(0.1):
            with turn:
                loop.stdin.write(pcm(hiss(0.1, 1e-4, time.monotonic_ns())))
                loop.stdin.flush()

    def say(*paths, then=0):
        with turn:
            loop.say(*paths)
            loop.stdin.write(pcm(hiss(then, 1e-4)))

    with Running("--config", config, "--input", "-") as loop:
        loop.events.next("ready")
        (hisser := threading.Thread(target=keep_hissing)).start()
        try:
            yield say
        finally:
            quiet.set()
            hisser.join()


def test_signing_out_and_in_by_keyboard(page, url):
    press(page, "Sign out")
    for password, answer in ("a wrong one", "not the password"), (PASSWORD, "The door is not listening"):
        expect(page.get_by_label("Password")).to_be_focused()
        fits(page, "login")
        page.get_by_label("Your name").fill("Reception")
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        see(page, answer)
    fits(page, "down")
    for key in "Tab", "Tab", "Tab", "Enter":  # past "Skip to the content" and "Now"
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("People")


def test_a_newcomer_from_enrolling_to_removal(page, config, door):
    with listening(config) as say:
        see(page, "The door is listening")
        expect(page.get_by_role("meter")).to_have_attribute("value", re.compile(r"-[78]\d"))

        press(page, "People")
        press(page, "Enrol")
        page.get_by_label("Name").fill(MARKUP)
        fits(page, "enrol")
        page.keyboard.press("Enter")
        see(page, "Say the pass-phrase")
        press(page, "Cancel")
        press(page, "Try again")
        press(page, "Start listening")
        see(page, "Say the pass-phrase")
        for take, answer in (
            (0, "Take 1 Good"),
            (0, "Take 2 Once more"),
            (1, "Take 3 Good"),
            (2, "Take 4 Good"),
        ):
            say(STRANGER[take])
            see(page, answer)
        fits(page, "enrolling")
        say(then=LONG_PAUSE)
        see(page, "Enrolled.")
        press(page, "Badges and details")
        expect(page.locator("h1")).to_have_text(MARKUP)

        press(page, "Now")
        for voice, answer in (JOHN, "Refused the voice does not match"), (STRANGER, "Let in"):
            assert main(["claim", MARKUP, "--config", str(config)]) == 0
            say(voice[3])
            expect(page.locator("#latest li").first).to_contain_text(f"{MARKUP} {answer}")
        fits(page, "now")

        find(page, MARKUP)
        press(page, "Add takes")
        press(page, "Start listening")
        see(page, "Say the pass-phrase")
        say(STRANGER[3], then=LONG_PAUSE)
        see(page, "The takes are added")
        assert door.person(MARKUP).takes == 4
        press(page, "Badges and details")
        press(page, "Replace voice")
        press(page, "Start listening")
        see(page, "Say the pass-phrase")
        say(*JOHN[:3], then=LONG_PAUSE)
        see(page, "seems to be enrolled already, as 'john'")
        press(page, "Now")
        see(page, "The door is listening")
    see(page, "The door is not listening")

    find(page, MARKUP)
    page.get_by_label("Badges").fill("0077\n<b>")
    page.get_by_label("Last valid day").fill("2090-06-30")
    page.get_by_label("Title of a new note").fill("<i>")
    page.get_by_label("Text of a new note").fill(f"</textarea>\n{MARKUP}")
    press(page, "Save")
    see(page, "Saved.")
    fits(page, "person")
    press(page, "Save")
    report = json.loads(download(page, "Download their report").read_text())
    assert (report["badges"], report["valid_until"]) == (["0077", "<b>"], "2090-06-30")
    assert report["notes"] == {"<i>": f"</textarea>\n{MARKUP}"}
    changes = [(line["event"], line["by"]) for line in report["audit_log"] if "by" in line]
    assert changes == [(event, "Reception (web)") for event in ("enroll", "enroll", "replace", "update")]

    press(page, "Remove…")
    see(page, f"Remove {MARKUP}?")
    press(page, "Remove for good")
    see(page, "Removed")
    assert MARKUP not in door.people()


def test_unblocking_and_renaming(page, door):
    commit(door, tallies={"Ben Sample": {"failures": [6, "", 0]}})
    press(page, "People")
    see(page, "Ben Sample Expired 6 failed tries")
    fits(page, "people")
    press(page, "Next")
    see(page, "Page 2 of 2")
    find(page, "Ben Sample")
    press(page, "Unblock")
    see(page, "Unblocked")
    assert "failures" not in tally(door, "Ben Sample")
    for name, answer in ("john", "already enrolled"), ("..", "Renamed"):
        page.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Enter")
        see(page, answer)
    expect(page.locator("h1")).to_have_text("..")
    assert door.holder("004201") == ".."
    commit(door, tallies={"john": {"failures": [6, "", 0]}})
    press(page, "People")
    press(page, "Unblock everyone")
    see(page, "forgotten")
    assert "failures" not in tally(door, "john")


def test_the_staff_list(page, door):
    press(page, "People")
    press(page, "Staff list")
    for rows, answer in ("john,0099\nnobody,1", "row 3: nobody named"), ("john,0099", "changed 1 person"):
        content = f"name,badge\n{rows}\n".encode()
        page.get_by_label("CSV file").set_input_files(
            {"name": "s.csv", "mimeType": "text/csv", "buffer": content}
        )
        fits(page, "staff")
        press(page, "Apply the list")
        see(page, answer)
    assert door.holder("0099") == "john"


def test_the_history_and_its_plots(page, door):
    press(page, "History")
    expect(page.locator("#rejected li").first).to_contain_text("john")
    see(page, "Mostly from 8:00 to 9:00")
    assert page.locator("#noise rect.sound").evaluate_all("all => all.some(one => one.getBBox().height > 20)")
    fits(page, "history")
    page.get_by_role("searchbox").fill("JOHN")
    page.get_by_label("Show").select_option("Not accepted")
    press(page, "Filter")
    failed = [line for line in door.audit_log(name="john") if line.get("reason")]
    expect(page.locator("#list li")).to_have_count(len(failed))
    rows = csv.DictReader(download(page, "Download CSV").read_text().splitlines())
    assert [row["reason"] for row in rows] == [line["reason"] for line in failed] != []


def test_a_backup_and_clearing_out(page, door, config):
    press(page, "Backup")
    backup, names = download(page, "Download a backup"), door.people()
    assert not list(config.parent.glob(".*"))
    press(page, "People")
    press(page, "Find who no longer comes")
    page.get_by_label("since").fill("2090-01-01")
    press(page, "Find")
    page.get_by_role("checkbox").check()
    fits(page, "unseen")
    press(page, f"Remove {len(names)} people")
    see(page, "Nobody is enrolled yet")
    fits(page, "empty")
    assert edgesv.restore(backup, config.with_name("door.db")) == names
    page.reload()
    see(page, f"{len(names)} people")
