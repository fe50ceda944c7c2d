"""A claim is fresh, whole and its own."""

import fcntl
import json
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from doors import Running, blocks, claim, decisions, pcm, play, spoken, wait_until
from helpers import CORI, JOHN, RATE, STRANGER, hiss, read
from stores import held, logged

import edgesv
from edgesv.audio.recordings import from_pipe, unread_seconds
from edgesv.cli import main
from edgesv.live.claims import DoorSettings
from edgesv.live.config import Config
from edgesv.live.control import send_claim
from edgesv.live.loop import Loop

QUIET = hiss(1.5, 1e-4)


@pytest.fixture
def config(door, store, monkeypatch):
    monkeypatch.chdir(store.parent)
    return Config(str(store), socket="claims", door=DoorSettings(hands_free=False))


@contextmanager
def client(data=b""):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        connection.connect("claims")
        connection.sendall(data)
        yield connection


def answer(connection):
    return json.loads(connection.recv(4096))


def unlocks(loop, events):
    loop.run(blocks(spoken(CORI[3])))
    return any(event.get("unlock") for event in events.queue)


@contextmanager
def stalled(loop, events):
    """By a callback that does not return."""
    inside, release = threading.Event(), threading.Event()
    events._put = lambda _: (inside.set(), release.wait())
    (thread := threading.Thread(target=loop.claim, args=["john"])).start()
    inside.wait()
    del events._put
    try:
        yield
    finally:
        release.set()
        thread.join()


def test_slow_clients_hold_up_nobody_and_are_sent_away(loop, events, monkeypatch):
    with ExitStack() as stack:
        *_, last = (stack.enter_context(client(b"jo")) for _ in range(100))
        assert send_claim("claims", "cori")["event"] == "claim"
        last.setblocking(False)
        with pytest.raises(BlockingIOError):
            last.recv(1)
        last.setblocking(True)
        monkeypatch.setattr("edgesv.live.control.OLDEST_SECONDS", 0)
        assert answer(last)["reason"] == "incomplete"
    assert unlocks(loop, events)


@pytest.mark.parametrize("data", [b"cori", b"cori" + b" " * 5000 + b"ander\n"])
def test_a_name_without_its_newline_is_no_claim(loop, events, data):
    with client(data) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert answer(connection)["event"] == "claim_refused"
    assert not unlocks(loop, events)


def test_a_name_may_come_in_pieces_and_its_sender_need_not_wait(loop, events):
    with client(b"co") as connection:
        time.sleep(0.01)
        connection.sendall(b"ri\r\n")
    assert events.next("claim")["name"] == "cori"
    assert unlocks(loop, events)


def test_what_is_no_claim_cancels_none(loop, events):
    loop.claim("cori")
    for data in b"\n", b" \r\n", b"joh":
        with client(data) as connection:
            connection.shutdown(socket.SHUT_WR)
            assert answer(connection)["event"] != "claim"
    with pytest.raises(edgesv.UnknownPersonError):
        loop.claim("")
    assert unlocks(loop, events)


@pytest.mark.parametrize("send", [lambda loop: send_claim("claims", "cori"), lambda loop: loop.claim("cori")])
def test_a_claim_that_waited_is_refused(loop, events, monkeypatch, send):
    def sender():
        try:
            answers.append(send(loop)["message"])
        except edgesv.Error as error:
            answers.append(str(error))

    answers = []
    with stalled(loop, events):
        monkeypatch.setattr("edgesv.live.claims.OLDEST_SECONDS", 0.2)
        (thread := threading.Thread(target=sender)).start()
        time.sleep(0.4)
    thread.join()
    assert "waited too long" in answers[0]
    assert not unlocks(loop, events)


def test_a_claim_whose_sender_gave_up_never_counts(loop, events, monkeypatch):
    monkeypatch.setattr("edgesv.live.control._ANSWER_SECONDS", 0.5)
    with stalled(loop, events), pytest.raises(edgesv.Error, match="no answer"):
        send_claim("claims", "cori")
    assert events.next("claim_refused")["reason"] == "stale"
    assert not unlocks(loop, events)


def test_a_claim_s_life_runs_from_when_it_was_made(door, store, events):
    with Loop(Config(str(store), door=DoorSettings(False, claim_seconds=1)), events.put) as loop:
        with stalled(loop, events):
            (thread := threading.Thread(target=loop.claim, args=["cori"])).start()
            time.sleep(0.6)
        thread.join()
        time.sleep(0.5)
        loop.run(item for item in [None])
    assert events.queue[-1]["event"] in ("claim_expired", "claim_refused")


@pytest.mark.slow
def test_a_claim_made_to_a_stopped_process_never_counts(door, store):
    with Running("--store", store, "--input", "-") as run:
        run.events.next("ready")
        run.send_signal(signal.SIGSTOP)
        assert main(["claim", "cori", "--store", str(store)]) == 2
        run.send_signal(signal.SIGCONT)
        assert run.events.next("claim_refused")["reason"] == "stale"
        run.say(CORI[3])
        assert not run.events.next("decision")["unlock"]


@pytest.mark.parametrize("after", [QUIET, np.r_[read(STRANGER[0])[RATE // 4 : RATE // 2], QUIET], []])
def test_speech_that_ended_before_a_claim_is_not_its_own(config, after):
    before = spoken(CORI[3])[: -len(QUIET)]
    assert decisions(play(config, before, claim("cori"), after)) == []
    events = play(config, before, claim("cori"), after, spoken(CORI[3]))
    assert decisions(events, "unlock") == [(True,)]


def test_talk_in_the_closing_pause_carries_no_earlier_phrase_into_a_claim(config):
    before, talk = spoken(CORI[3])[: -len(QUIET)], spoken(JOHN[3])[len(QUIET) + RATE : -RATE * 2]
    events = play(config, before, claim("cori"), talk, QUIET)
    assert decisions(events, "unlock") == [(False,)]
    assert decisions(play(config, claim("cori"), before, talk, QUIET), "unlock") == [(True,)]


def test_one_may_start_to_speak_while_claiming(config):
    samples, start = spoken(CORI[3]), len(QUIET) + RATE
    assert decisions(play(config, samples[:start], claim("cori"), samples[start:]), "unlock") == [(True,)]


def test_speech_that_the_microphone_held_back_is_not_a_later_claim_s(config):
    def recorded():
        at = time.monotonic()
        return [block._replace(recorded_at=at) for block in blocks(spoken(CORI[3]))]

    def afterwards():
        yield from recorded()

    assert decisions(play(config, recorded(), claim("cori"), recorded())) == []
    assert decisions(play(config, claim("cori"), afterwards()), "unlock") == [(True,)]


def test_speech_that_waits_in_a_pipe_is_not_a_later_claim_s(door, store):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1 << 20)
    events = []
    with Loop(Config(str(store)), events.append) as loop:

        def source():
            os.write(writing, pcm(spoken(CORI[3])))
            loop.claim("cori")
            os.write(writing, pcm(spoken(CORI[3])))
            os.close(writing)
            yield from from_pipe(reading, RATE, loop.frontend)

        loop.run(source(), lambda: unread_seconds(reading, RATE))
    os.close(reading)
    assert decisions(events, "unlock") == [(False,), (True,)]


def test_a_deleted_socket_is_made_again(loop, events):
    Path("claims").unlink()
    assert "made again" in events.next("error")["message"]
    assert send_claim("claims", "cori")["event"] == "claim"
    assert Path("claims").stat().st_mode & 0o777 == 0o660


def test_without_its_socket_the_loop_starves_the_watchdog_and_deletes_no_other_file(config, monkeypatch):
    def take_its_place(_):
        Path("other").touch()
        Path("other").replace("claims")

    monkeypatch.setattr("edgesv.live.loop.notify", (states := []).append)
    monkeypatch.setattr("edgesv.live.loop._WATCHDOG_SECONDS", 0)
    play(config, take_its_place, QUIET)
    assert (states, Path("claims").is_file()) == (["READY=1"], True)


def test_refused_claims_are_logged(door, config, events):
    with Loop(config, events.put) as loop:
        for _ in range(2):
            loop.claim("john")
            loop.run(blocks(spoken(*STRANGER[:3])))
        assert loop.claim("john")["reason"] == "locked_out"
        for data in b"pin 4711\n", b"pin 47":
            with client(data) as connection:
                connection.shutdown(socket.SHUT_WR)
                answer(connection)
    assert logged(door, "claim_refused", "reason", "name") == [
        ("locked_out", "john"),
        ("unknown_name", None),
        ("incomplete", None),
    ]
    assert b"pin 47" not in Path(config.store).read_bytes()


def test_the_door_opens_while_its_store_is_held_and_a_kill_loses_no_unlock(door, store):
    with Running("--store", store, "--input", "-") as run:
        run.events.next("ready")
        with held(store, "BEGIN EXCLUSIVE"):
            assert main(["claim", "john", "--store", str(store)]) == 0
            run.say(JOHN[3])
            assert run.events.next("decision", 9)["unlock"]
        wait_until(lambda: logged(door, "decision"))
        run.kill()
    assert logged(door, "decision", "name", "unlock") == [("john", True)]
