"""What the page asks of a running loop."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from digits import TAKES
from doors import Events, blocks, spoken, wait_until
from helpers import STRANGER
from rigs.store import commit
from visitors import text

import edgesv
from edgesv.live import manager as socket_to_the_loop
from edgesv.live.loop import Loop
from edgesv.people.ledger import audit_line
from edgesv.storage.store import Store
from edgesv.verifier import handle_of


@pytest.fixture
def loop(manager):
    with Loop(manager.door.config, Events().put) as loop:
        yield loop


def test_without_a_loop_it_says_what_to_do(manager):
    for answer in manager.get("/"), manager.get("/enrol"), manager.post("/enrol"):
        assert "systemctl restart edgesv" in text(answer)


def test_the_latest_attempts_come_at_once_and_go_with_their_person(manager, loop, door):
    loop.claim("john")
    loop.run(blocks(spoken(STRANGER[0])))
    assert "john Refused the voice does not match" in text(manager.get("/now/state"))
    door.remove("john")
    assert "john" not in text(manager.get("/now/state"))


def test_the_last_ten_attempts_are_found_without_reading_the_whole_log(manager, door, monkeypatch):
    attempts = [audit_line("claim_refused", name=None, reason=f"number_{at}.") for at in range(30)]
    commit(door, lines=[(None, line) for line in [*attempts, *[audit_line("unblock", name=None)] * 20]])
    monkeypatch.delattr(Store, "rows")
    shown = re.findall(r"number (\d+)\.", text(manager.get("/now/state")))
    assert [*map(int, shown)] == [*range(29, 19, -1)]


def test_other_doors_and_conflicts_are_shown(manager, loop, monkeypatch):
    doors = [{"id": "<back>", "state": "out of touch", "people": 2, "heard_seconds_ago": 7300}]
    sync = {"connected": False, "in_step": False, "doors": doors, "conflicts": ["a badge was given twice"]}
    status = socket_to_the_loop.status(manager.door.config) | {"sync": sync}
    monkeypatch.setattr(socket_to_the_loop, "status", lambda _: status)
    page = text(manager.get("/"))
    assert "cannot reach the broker" in page and "A badge was given twice." in page
    assert "<back> 2 people · heard 2 hours ago Out of touch It may let in" in page


def test_a_clock_that_went_back_can_be_confirmed(manager, door):
    with handle_of(door).transaction(write=True) as roster:
        roster.ledger.calendar.set(2**32)
    assert "That time is right" in text(manager.get("/"))
    manager.post("/now/trust-clock")
    assert "That time is right" not in text(manager.get("/"))


def test_a_badge_from_the_reader_joins_the_others(manager, loop, door, store, cli):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(manager.post, "/person/details", "cori", badges="1", read_badge="1")
        wait_until(lambda: cli("claim", "--badge", "0042", "--store", store) and answer.done())
    assert door.person("cori").badges == ("1", "0042")


def test_an_enrolment_shows_its_digits_and_only_its_own_page_cancels_it(manager, store):
    def begin(name, how="new"):
        return manager.client.post(f"/enrol?how={how}", data={"csrf": manager.token, "name": name})

    store.unlink()
    with edgesv.Verifier(store, mode="prompted") as door:
        door.init()
        first, second, *_ = (" ".join(prompt) for prompt in door.enrollment_prompts())
    with Loop(manager.door.config, Events().put) as loop:
        assert "Nobody named 'gone'" in text(begin("gone", "replace"))
        follow = begin("cori").location
        assert first in text(manager.client.get(follow))
        assert "Someone else is being enrolled" in text(begin("john"))
        manager.post("/enrol/cancel?key=old")
        loop.run(blocks(spoken(TAKES[first.replace(" ", "")])))
        assert wait_until(lambda: f"{second} Take 1 Good" in text(manager.client.get(follow)), 5)
        manager.post(follow.replace("follow", "cancel"))
        assert "Cancelled. Nothing was saved." in text(manager.client.get(follow))
