"""The door's own sounds, in a simulated room whose microphone hears them loudly, late and with an echo."""

import math
import queue
import shutil
import threading
import time
from copy import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from digits import ANSWERS, FIRST, SECOND, TAKES, ask_for
from doors import decisions, wait_until
from helpers import CORI, RATE, STRANGER, hiss, read

import edgesv
from edgesv.audio.sources import Block
from edgesv.devices.feedback import Feedback, FeedbackSettings
from edgesv.devices.sounds import Sounds
from edgesv.live.claims import DoorSettings
from edgesv.live.config import Config
from edgesv.live.loop import Loop
from edgesv.live.manager import enroll_at_door

STEP = RATE // 50
ECHO = np.r_[1, hiss(0.3, 0.01) * np.exp(-np.arange(round(0.3 * RATE)) / (0.05 * RATE))]


class Room:
    """Its time passes with the audio. The player tells of each sound's end `late`."""

    def __init__(self, monkeypatch):
        self._start, self._at, self.late, self.cues = time.monotonic() + 1000, 0, 0.1, []
        self._air, self._requests, self._playing = hiss(90, 1e-4), queue.Queue(), None
        clock, give = SimpleNamespace(monotonic=lambda: self._start + self._at / RATE), Feedback.give
        monkeypatch.setattr("edgesv.devices.gate.time", clock)
        monkeypatch.setattr("edgesv.devices.feedback.time", clock)
        monkeypatch.setattr("edgesv.devices.feedback.Speaker", lambda *_: self)
        monkeypatch.setattr(Feedback, "give", lambda own, *cue: self.cues.append(cue[0]) or give(own, *cue))
        self._now, self.device = clock.monotonic, "room"

    def play(self, samples, cut):
        self._requests.put((samples, over := threading.Event()))
        while not (over.wait(0.001) or cut.is_set()):
            pass

    def run(self, loop, *answers):
        """Each answer begins at the very end of a sound."""
        loop.run(self._blocks(loop._fittings.feedback.gate, iter(answers)))

    def _blocks(self, gate, answers):
        end, over, until = 0, None, self._at + RATE
        while self._at < until:
            if gate.playing is not self._playing:
                self._playing, (sound, over) = gate.playing, self._requests.get(timeout=10)
                end = self._at + len(sound)
                self._add(self._at, np.convolve(sound, ECHO))
                answer = next(answers, np.zeros(0))
                self._add(end, answer)
                until = end + len(answer) + 2 * RATE
            self._at += STEP
            if over and self._at >= end + self.late * RATE:
                over, _ = None, over.set()
                wait_until(lambda: self._playing.ended < math.inf)
            yield Block(self._air[self._at - STEP : self._at], RATE, False, self._now())

    def _add(self, at, samples):
        self._air[at : at + len(samples)] += samples


def words(path):
    samples = read(path)
    return samples[np.flatnonzero(np.abs(samples) > 0.003)[0] :]


@pytest.fixture
def room(monkeypatch):
    return Room(monkeypatch)


@pytest.fixture
def config(store, tmp_path):
    """The worst sounds: each is the resident's own phrase."""
    (folder := tmp_path / "sounds").mkdir()
    for cue in "speak", "accepted", "refused":
        shutil.copy(CORI[0], folder / f"{cue}.flac")
    return Config(str(store), feedback=FeedbackSettings("room", str(folder)))


def test_what_the_door_plays_is_no_attempt(door, config, room):
    config, events = replace(config, policy=edgesv.PolicySettings(unlock_by_voice_alone=True)), []
    with Loop(config, events.append) as loop:
        loop.claim("cori")
        room.run(loop)
        with pytest.raises(edgesv.UnknownPersonError):
            loop.claim("nobody")
        room.run(loop)
    assert (decisions(events), room.cues) == ([], ["speak", "refused"])


@pytest.mark.parametrize("late", [0, 0.8])
def test_someone_who_starts_at_the_tone_s_end_loses_no_word(door, config, room, late):
    alone, events, room.late = door.verify("cori", CORI[3]), [], late
    with Loop(config, events.append) as loop:
        loop.claim("cori")
        room.run(loop, words(STRANGER[3]), words(CORI[3]))
    assert decisions(events, "unlock", "tries_left") == [(False, 2), (True, 0)]
    assert decisions(events, "speech_seconds")[1] == (pytest.approx(alone.speech_seconds, abs=0.1),)
    assert room.cues == ["speak", "try_again", "accepted"]


def test_an_enrolment_holds_none_of_the_door_s_sounds(door, config, room):
    with Loop(config, lambda _: None) as loop:
        next(progress := enroll_at_door(config, "new", takes=3))
        room.run(loop, *map(words, STRANGER[:3]))
        *_, last = progress
    alone = door.enroll("new", STRANGER[:3], replace=True)
    assert last["person"]["speech_seconds"] == pytest.approx(alone.speech_seconds, abs=0.3)
    assert room.cues == ["speak"] * 3 + ["accepted"]


def test_spoken_digits_leave_the_whole_time_to_answer(store, room, monkeypatch):
    with edgesv.Verifier(store, mode="prompted") as door:
        door.enroll("cori", TAKES)
    ask_for(monkeypatch, FIRST, SECOND)
    rules = {"door": DoorSettings(claim_seconds=4), "policy": edgesv.PolicySettings(prompt_seconds=5)}
    with Loop(Config(str(store), feedback=FeedbackSettings("room"), **rules), (events := []).append) as loop:
        loop.claim("cori")
        room.run(loop, np.r_[np.zeros(3 * RATE), words(ANSWERS[FIRST])])
    assert decisions(events, "unlock") == [(True,)]


def test_a_lock_out_has_its_own_cue_and_line_noise_has_none(door, config, room):
    config = replace(config, policy=edgesv.PolicySettings(failures_before_delay=1))
    with Loop(config, lambda _: None) as loop:
        loop.claim("cori")
        loop._refuse("unreadable", "noise")
        room.run(loop, words(STRANGER[3]))
        loop.claim("cori")
    assert room.cues == ["speak", "locked_out", "locked_out"]


@pytest.mark.parametrize(
    ("name", "seconds", "cause"),
    [("acepted", 1, "named after"), ("7", 1, "all ten"), ("speak", 6, "at most")],
)
def test_unfit_sounds_are_refused(tmp_path, name, seconds, cause):
    soundfile.write(tmp_path / f"{name}.wav", hiss(seconds, 0.1), RATE)
    with pytest.raises(edgesv.Error, match=cause):
        Sounds(str(tmp_path), has_digits=True)
