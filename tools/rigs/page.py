"""What the rigs of the manager's page share: a made-up site, the page's process, and a browser."""

import random
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime, timedelta

from edgesv import Verifier
from edgesv.events import timestamp
from edgesv.people.ledger import audit_line
from edgesv.verifier import handle_of

from .store import CORI, JOHN, commit

PASSWORD = "a made-up password"
DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 375, "height": 720}
_BUSY_HOURS = [7, 8, 8, 8, 8, 9, 9, 10, 11, 12, 12, 13, 13, 13, 14, 15, 16, 17, 17, 18, 19, 21]
_LOUD_HOURS = {8: 0.55, 9: 0.2, 12: 0.2, 17: 0.45}
_TROUBLES = "different_voice", "near_miss", "wrong_phrase", "different_voice", "locked_out"


def fill(store, names, attempts):
    """Made-up people, who share two synthetic voices, and a month of made-up attempts."""
    dice = random.Random(1)
    with Verifier(store) as door:
        door.enroll(names[0], JOHN[:3])
        takes = list(map(handle_of(door).hear, CORI[:3]))
        with handle_of(door).transaction(write=True) as roster:
            for number, name in enumerate(names[1:]):
                details = {"badges": (f"{4200 + number:06}",), "notes": {"consent": "notice 3"}}
                day = {1: "2020-06-30", 3: "2090-06-30"}.get(number % 7)
                roster.amend([roster.add(name, takes)._replace(valid_until=day, **details)])
        lines = sorted((_attempt(dice, names) for _ in range(attempts)), key=lambda line: line["time"])
        seen = {line["name"]: line["time"] for line in lines if line["unlock"]}
        commit(door, seen=seen, lines=[(line["name"], line) for line in lines])


def _attempt(dice, names):
    hour, number = dice.choice(_BUSY_HOURS), dice.randrange(len(names))
    moment = (datetime.now() - timedelta(dice.randint(1, 30))).replace(hour=hour, minute=dice.randrange(60))
    loud, reason = dice.random() < _LOUD_HOURS.get(hour, 0.04), None
    if loud and dice.random() < 0.3:
        reason = "too_noisy"
    elif dice.random() < 0.4 / (1 + number):
        reason = dice.choice(_TROUBLES)
    outcome = {None: "accept", "too_noisy": "retry", "near_miss": "retry"}.get(reason, "reject")
    verdict = {"outcome": outcome, "name": names[number], "score": dice.uniform(2, 9), "threshold": 4.0}
    verdict |= {"reason": reason, "snr_db": dice.gauss(9 if loud else 27, 3), "speech_seconds": 1.8}
    line = audit_line("decision", claimed=True, **verdict, unlock=not reason, wait_seconds=0, learnt=False)
    return line | {"time": timestamp(time.time() - moment.timestamp())}


def configure(folder, web="", more=""):
    """Returns the path of a config whose store is door.db, with a free port for the page."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "password").write_text(f"{PASSWORD}\n")
    (path := folder / "door.toml").write_text(
        f'store = "door.db"\n{more}\n[web]\npassword_file = "password"\nport = {port}\n{web}'
    )
    return path


@contextmanager
def serving(config):
    """`edgesv web`, which must then stop cleanly and without a complaint. Gives its URL, less the slash."""
    command = [sys.executable, "-m", "edgesv", "web", "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = process.stdout.readline()
            assert ready, process.stderr.read()
            yield ready.split()[-1].rstrip("/")
        finally:
            process.terminate()
            sys.stderr.write(complaints := process.stderr.read())
    assert (process.returncode, complaints) == (0, "")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium", args=["--disable-gpu"])


def sign_in(page, url, by=""):
    page.goto(url)
    page.get_by_label("Your name").fill(by)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{url}/")
