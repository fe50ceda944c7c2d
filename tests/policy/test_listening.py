"""Listening for the phrase, and not for a pause."""

import json

import numpy as np
import pytest
import soxr
from doors import claim, decisions, play, spoken
from helpers import CORI, JOHN, RATE, STRANGER, hiss, read

import edgesv
from edgesv.live.config import Config


def verdicts(listening, samples, size=320):
    """Each with the second at which it came."""
    found = (
        (start + size, listening.feed(samples[start : start + size]))
        for start in range(0, len(samples), size)
    )
    return [(end / RATE, verdict) for end, verdict in found if verdict is not None]


def last_sound(samples):
    return np.flatnonzero(abs(samples) > 0.01)[-1] / RATE


def hesitant(path, seconds):
    samples = spoken(path)
    power = np.convolve(samples**2, np.ones(320), "same")[(start := len(samples) // 2 - 2000) :][:8000]
    return np.insert(samples, start + power.argmin(), hiss(seconds, 1e-4, 1))


def test_a_whole_phrase_is_decided_at_once(policy):
    ((at, verdict),) = verdicts(policy.listen("cori", rate=RATE), samples := spoken(CORI[3]))
    assert verdict.unlock
    assert at - last_sound(samples) < 0.3
    assert json.loads(json.dumps(verdict.to_dict())).items() >= {"name": "cori", "unlock": True}.items()


def test_a_pause_inside_the_phrase_does_not_cut_it(policy, store):
    samples = hesitant(JOHN[3], 1.2)
    assert [verdict.unlock for _, verdict in verdicts(policy.listen("john", rate=RATE), samples)] == [True]
    assert decisions(play(Config(store=str(store)), claim("john"), samples), "unlock") == [(True,)]


def test_looking_at_the_words_is_no_attempt(policy):
    found = verdicts(policy.listen("cori", rate=RATE), hesitant(STRANGER[3], 0.5))
    assert [verdict.accepted for _, verdict in found] == [False]
    assert [line["event"] for line in policy.audit_log(name="cori")] == ["enroll", "decision"]


def test_any_blocks_rate_and_scale_will_do(policy):
    samples = (soxr.resample(spoken(CORI[3]), RATE, 48000) * 20000).astype(np.int16)
    for size in 128, 10**6:
        assert [
            one.name for _, one in verdicts(policy.listen(rate=48000), np.c_[0 * samples, samples], size)
        ] == ["cori"]


def test_finish_decides_on_what_is_under_way_and_bad_input_is_an_error(policy):
    listening = policy.listen(rate=RATE)
    assert listening.finish() is None
    samples = spoken(CORI[3])[: RATE * 3 // 2 + len(read(CORI[3])) - RATE // 4]
    assert listening.feed(samples) is None
    assert listening.finish().name == "cori"
    with pytest.raises(edgesv.AudioError):
        listening.feed(np.full(1000, np.nan))
    with pytest.raises(edgesv.UnknownPersonError):
        policy.listen("nobody", rate=RATE)
