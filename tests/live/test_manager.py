"""The owner's socket: status, enrolling at the door, and giving someone a badge."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from digits import TAKES
from doors import blocks, decisions, spoken, wait_until
from helpers import CORI, JOHN, RATE, STRANGER, hiss

import edgesv
from edgesv.live.config import Config
from edgesv.live.loop import Loop
from edgesv.live.manager import Answers, await_badge, enroll_at_door, status
from edgesv.live.sockets import connect


@pytest.fixture
def config(door, store):
    return Config(str(store), policy=edgesv.PolicySettings(unlock_by_voice_alone=True))


def test_status_needs_a_loop_but_not_its_lock(config):
    with pytest.raises(edgesv.Error, match="cannot reach"):
        status(config)
    with Loop(config, lambda event: seen.append(status(config))) as loop:
        seen = []
        loop.run(blocks(spoken(CORI[3])))
        assert Path(config.manager_path).stat().st_mode & 0o777 == 0o600
    before, after = seen
    assert (before["level_db"], before["microphone"]["ok"], before["decisions"]) == (None, False, [])
    assert (after["mode"], after["microphone"]["ok"], after["sync"]) == ("phrase", True, None)
    assert after["level_db"] < 0 and decisions(after["decisions"], "name") == [("cori",)]


def test_an_enrolment_counts_at_once_and_nothing_unlocks_meanwhile(config, loop, events, door):
    loop.claim("cori")
    progress = enroll_at_door(config, "twin", takes=3, by="desk")
    assert next(progress)["percent"] == 0 and status(config)["enrolling"] == "twin"
    assert loop.claim("cori")["reason"] == "enrolling"
    with pytest.raises(edgesv.EnrollmentError, match="someone else"):
        next(enroll_at_door(config, "other"))
    loop.run(blocks(spoken(CORI[0], CORI[0], *CORI[1:3])))
    *steps, last = progress
    assert [(one["event"], one.get("percent"), one.get("reason")) for one in steps] == [
        ("enrolling", 33, None),
        ("take_refused", 33, "duplicate_take"),
        ("enrolling", 66, None),
        ("warning", None, None),
    ]
    assert (last["person"]["takes"], door.audit_log(name="twin")[0]["by"]) == (3, "desk")
    loop.run(blocks(spoken(JOHN[3])))
    assert decisions(events.queue, "name", "claimed") == [("john", False)]
    assert loop.claim("twin")["event"] == "claim"


def test_an_enrolment_ends_when_its_client_leaves_or_nobody_speaks(config, loop, events, door):
    with closing(enroll_at_door(config, "new", takes=3)) as progress:
        next(progress)
        loop.run(blocks(spoken(*STRANGER[:2])))
    assert events.next("enrollment_failed")["reason"] == "cancelled"
    next(progress := enroll_at_door(config, "new"))
    loop.run(blocks(hiss(62, 1e-4), size=16000))
    with pytest.raises(edgesv.EnrollmentError) as failure:
        next(progress)
    assert (failure.value.reason, door.people()) == ("no_speech", ["cori", "john"])


def test_an_enrolment_that_is_cancelled_midway_leaves_no_attempt_and_no_claim(config, loop, events):
    def source():
        with closing(enroll_at_door(config, "twin")) as progress:
            next(progress)
            yield from blocks(spoken(CORI[3])[: -RATE * 3 // 2])
        events.next("enrollment_failed")
        yield from blocks(spoken(JOHN[3]))

    loop.claim("john")
    loop.run(source())
    assert decisions(events.queue, "name", "claimed") == [("john", False)]


def test_the_command_enrols_prompted_digits(store, cli, events):
    cli("init", "--mode", "prompted", "--store", store)
    with Loop(Config(str(store)), events.put) as loop, ThreadPoolExecutor() as pool:
        result = pool.submit(cli, "enroll", "cori", "--at-door", "--store", store)
        for _ in TAKES:
            loop.run(blocks(spoken(TAKES[events.next("enrolling")["prompt"]])))
        assert (result.result()[0], result.result()[1]["takes"]) == (0, 6)


@pytest.mark.parametrize(
    "line",
    [b"cori", b"[]", b'{"job": "claim", "arguments": {}}', b'{"job": "enroll", "arguments": {"a": 1}}'],
)
def test_other_requests_are_refused(config, loop, events, line):
    with connect(config.manager_path) as client:
        client.sendall(line + b"\n")
        assert "does not understand" in json.loads(client.recv(999))["message"]
    assert events.empty()


def test_a_badge_claims_and_an_unknown_one_is_told_only_to_whoever_waits(config, loop, events, door, cli):
    def show(badge):
        return cli("claim", "--badge", badge, "--store", config.store)

    door.update("cori", badges=["007"])
    door.update("john", badges=["8"], valid_until="2001-01-01")
    assert (show("007")[1]["name"], show("7")[0], show("cori")[0], show(" ")[0]) == ("cori", 2, 2, 2)
    assert (show("8")[0], show("8")[1]["reason"]) == (1, "expired")
    assert cli("claim", "badge\t007", "--store", config.store)[0] == 2
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(await_badge, config, 20)
        wait_until(lambda: loop._claims.wants_badge)
        assert [show(badge)[0] for badge in ("007", "0123456", "9876543")] == [0, 2, 2]
        assert waiting.result() == "0123456"
    assert await_badge(config, 0.01) is None
    assert cli("read-badge", "--seconds", 0.01, "--store", config.store)[1].startswith("Show the badge")
    assert [event["badge"] for event in events.queue if "badge" in event] == ["0123456"]
    assert "9876543" not in str(events.queue)


def test_a_badge_that_is_withdrawn_before_the_speech_opens_nothing(config, loop, events, door, cli):
    door.update("cori", badges=["007"])
    cli("claim", "--badge", "007", "--store", config.store)
    door.update("cori", badges=[])
    loop.run(blocks(spoken(CORI[3])))
    assert decisions(events.queue) == [] and "no longer" in events.next("error")["message"]


def test_closing_wakes_a_reader_even_if_its_descriptor_is_used_again(config, loop):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(30):
            next(answers := Answers(config, 20, "badge"))
            waiting = pool.submit(list, answers)
            wait_until(waiting.running)
            answers.close()
            near, far = socket.socketpair()
            with near, far:
                assert waiting.result(10) == []
