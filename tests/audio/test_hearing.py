"""Strangers stay out and residents get in, whatever else the microphone hears."""

import json

import numpy as np
import pytest
import reference
import reference_hearing
import soundfile
import sounds
import soxr
from doors import decisions, play
from helpers import CORI, JOHN, RATE, STRANGER, format1_model, hiss, read
from sounds import FAULTS, SOUNDS, beside, under

from edgesv import EnrollmentError, Policy, Verifier
from edgesv.audio.listening import listen
from edgesv.cli import main
from edgesv.live.config import Config
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.native.frontend import Frontend
from edgesv.native.settings import FrontendSettings
from edgesv.people.roster import temporary_roster

PROMPT = read(CORI[0])[3000:19000]


def heard(paths, change):
    return [(change(read(path)), RATE) for path in paths]


def scores(store, change, mode="phrase"):
    """John's own and a stranger's, when he enrols and both come through `change`."""
    with Verifier(store, mode=mode) as door:
        door.enroll("john", heard(JOHN[:3], change), replace=True)
        return [door.verify("john", attempt) for attempt in heard([JOHN[3], STRANGER[3]], change)]


def with_prompt(speech):
    return beside(speech, sounds.in_a_room(PROMPT), decibels=-3)


@pytest.mark.parametrize(
    ("sound", "place", "decibels"),
    [
        *((sound, "before", 0) for sound in SOUNDS),
        *(
            ("keypad", "after", 25),
            ("buzzer", "between", 6),
            ("beep", "between", 0),
            ("knocks", "before", 25),
        ),
    ],
)
def test_another_sound_in_every_recording_changes_nothing(store, sound, place, decibels):
    clean = scores(store, lambda x: beside(x, SOUNDS[sound], place, -200))
    found = scores(store, lambda x: beside(x, SOUNDS[sound], place, decibels))
    assert [decision.outcome for decision in found] == ["accept", "reject"]
    for decision, usual in zip(found, clean, strict=True):
        assert decision.score == pytest.approx(usual.score, abs=0.75)
        assert decision.speech_seconds == pytest.approx(usual.speech_seconds, abs=0.15)


@pytest.mark.parametrize("sound", SOUNDS)
def test_a_loud_sound_just_before_the_words_does_not_deafen_the_loop(door, store, sound):
    audio = sounds.with_hiss(np.pad(beside(read(JOHN[3]), SOUNDS[sound], decibels=25), 2 * RATE), -80)
    events = play(Config(store=str(store)), audio.astype(np.float32))
    assert decisions(events, "outcome", "name") == [("accept", "john")]


@pytest.mark.parametrize("role", ["attempt", "enrolment"])
def test_a_farther_talker_is_left_out(store, role):
    other = np.concatenate([read(path) for path in CORI])

    def with_talker(speech):
        return under(np.pad(speech, RATE), other[::-1] if role == "enrolment" else other, -15)

    alone, mixed = (
        listen(load_model(None).network_frontend, *heard(JOHN[3:], change))
        for change in (np.array, with_talker)
    )
    assert mixed.frames < 1.25 * alone.frames
    with Verifier(store) as door:
        door.enroll(
            "john",
            [*heard(JOHN[:2], np.array), *heard(JOHN[2:3], with_talker if role == "enrolment" else np.array)],
        )
        assert door.verify("john", *heard(JOHN[3:], with_talker if role == "attempt" else np.array))


def test_a_long_loud_tone_is_not_clipping(door):
    assert door.verify("john", (beside(read(JOHN[3]), sounds.tone(900, 2.5), decibels=25), RATE))


def test_a_microphone_s_start_up_pop_does_not_deafen_it(door):
    speech = np.pad(read(JOHN[3]), RATE // 2)
    popped = (
        speech / 50
        + hiss(len(speech) / RATE, 1e-5)
        + np.exp(-np.arange(len(speech)) / 1200) * (np.arange(len(speech)) > 90)
    )
    assert door.verify("john", (popped, RATE)).score == pytest.approx(
        door.verify("john", JOHN[3]).score, abs=0.75
    )


@pytest.mark.parametrize("sound", SOUNDS)
def test_such_a_sound_alone_is_not_speech(door, sound):
    decision = door.verify("john", (np.pad(np.tile(SOUNDS[sound], 2), RATE // 2), RATE))
    assert (decision.reason, decision.score) == ("not_speech", None)


MARKS = {
    "whine": lambda x: under(x, sounds.tone(1000, 9), -15),
    "buzz": lambda x: under(x, sounds.buzz(700, 9), -25),
    "no bass": lambda x: sounds.through(x, 500, 8000),
    "no treble": lambda x: sounds.through(x, 0, 2500),
}


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_on_all_the_speech_stops_an_enrolment(store, mark):
    with (
        Verifier(store, mode="free") as door,
        pytest.raises(EnrollmentError, match="whine") as refusal,
    ):
        door.enroll("john", heard(JOHN[:3], MARKS[mark]))
    assert refusal.value.reason == "distorted"


@pytest.mark.parametrize("mark", ["buzz", "no bass", "no treble"])
@pytest.mark.parametrize(
    ("model", "least_gain"), [(format1_model(), 1.5), (load_model(None), 1)], ids=["old", "new"]
)
def test_where_such_a_mark_is_enrolled_already_it_does_not_make_a_stranger_alike(mark, model, least_gain):
    setup = Setup(model, "free", "default")

    def stranger(change):
        *takes, attempt = (listen(setup.frontend, one) for one in heard([*JOHN[:3], STRANGER[3]], change))
        with temporary_roster(setup) as roster:
            roster.add("john", takes)
            return roster.compare(["john"], attempt)[0]

    usual, marked = stranger(sounds.with_hiss), stranger(MARKS[mark])
    assert usual["handicap"] == 0
    assert marked["score"] < usual["score"] + least_gain < marked["score"] + marked["handicap"]


def test_sameness_follows_its_reference(kernel):
    settings, samples = FrontendSettings(), under(read(JOHN[0]), sounds.tone(1000, 9), -25)
    energies = reference.band_energies(samples, settings)
    expected = reference_hearing.sameness(energies[reference.speech_frames(energies, settings)], settings)
    (segment,) = listen(Frontend(settings, kernel), (samples, RATE)).segments
    assert segment.struct.sameness == pytest.approx(expected, abs=1e-3)


CAUSES = {"dropouts": "distorted"}


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if "twice" not in fault])
def test_audio_unlike_speech_is_refused_with_its_cause(door, store, tmp_path, capsys, fault):
    takes = heard(JOHN, FAULTS[fault])
    decision = door.verify("john", takes[3])
    assert (decision.outcome, decision.reason, decision.score) == (
        "retry",
        CAUSES.get(fault, "wrong_rate"),
        None,
    )
    with pytest.raises(EnrollmentError, match="sample rate") as refusal:
        door.enroll("new", takes[:3])
    assert refusal.value.reason == decision.reason
    soundfile.write(path := tmp_path / "test.wav", np.pad(takes[3][0], (2 * RATE, 0)), RATE)
    assert main(["doctor", "--json", "--store", str(store), "--input", str(path)]) == 2
    assert (
        json.loads(capsys.readouterr().out)["findings"][-1]["message"] in str(refusal.value)
        or fault in CAUSES
    )


def test_a_rate_that_is_nearly_refused_counts_as_sameness():
    frontend, speech = Frontend(FrontendSettings()), read(CORI[3])
    faster = (listen(frontend, (soxr.resample(speech, percent, 100), RATE)) for percent in range(100, 150))
    scored = [one.segments[0].struct.sameness for one in faster if one.retry_reason is None]
    assert scored[0] < 0.11 < 0.2 < max(scored)


def test_a_fault_in_much_of_a_recording_spoils_the_rest(door):
    sound, slow = (
        np.concatenate([change(read(path)) for path in JOHN[:3]]) for change in (np.array, FAULTS["32 kHz"])
    )
    assert door.verify("john", (np.r_[sound, slow], RATE)).reason == "wrong_rate"


@pytest.mark.parametrize("speed", [0.85, 1.15])
@pytest.mark.parametrize("voice", [CORI, JOHN], ids=["high", "low"])
def test_deeper_and_higher_voices_are_speech(store, voice, speed):
    takes = heard(voice, lambda x: soxr.resample(x, RATE * speed, RATE))
    with Verifier(store) as door:
        door.enroll("them", takes[:3])
        assert door.verify("them", takes[3])


@pytest.mark.parametrize("mode", ["phrase", "free"])
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_prompt_in_the_takes_is_refused(store, mode, place):
    def change(speech):
        longer = np.concatenate(
            [speech, speech[::-1], soxr.resample(speech, 11, 12)] * (mode == "free") or [speech]
        )
        return sounds.with_hiss(beside(longer, sounds.in_a_room(PROMPT[:9000]), place), -25)

    with Verifier(store, mode=mode) as door, pytest.raises(EnrollmentError, match="prompt") as refusal:
        door.enroll("john", heard(JOHN[:3], change))
    assert refusal.value.reason == "playback"


@pytest.mark.parametrize("mode", ["phrase", "free"])
def test_a_prompt_that_begins_after_the_enrolment_is_never_learnt(store, mode):
    attempts = heard([JOHN[3], JOHN[0], JOHN[1]], lambda x: beside(x, PROMPT[:13000], decibels=-3))
    with Verifier(store, mode=mode, false_accept_rate=0.01) as door:
        door.enroll("john", JOHN[:3])
        before = door.verify("john", STRANGER[3]).score
        for own in [attempts, attempts[:1]]:  # the second policy has nothing to compare with
            with Policy(door) as policy:
                assert all(policy.verify("john", attempt) for attempt in own)
        assert door.verify("john", STRANGER[3]).score == before


def test_free_speech_is_learnt_until_it_turns_out_to_hold_a_prompt(store):
    with Verifier(store, mode="free") as door:
        door.enroll("john", JOHN[:3])
        policy = Policy(door)
        prompted = heard(JOHN[1:3], lambda x: beside(x, PROMPT[:9000], decibels=-3))
        assert [policy.verify("john", one).learnt for one in (JOHN[3], *prompted)] == [False, True, False]
        policy.close()
        assert door.unlearn() == []


@pytest.mark.parametrize("echo", [0.3, 0], ids=["heard", "cancelled"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("late", [False, True], ids=["before", "after"])
def test_a_loopback_channel_is_never_chosen(door, echo, order, late):
    speech, prompt = read(JOHN[3]), read(CORI[0])
    parts = [(0 * prompt, prompt), (speech, 0 * speech)][:: -1 if late else 1]
    person, loopback = map(np.concatenate, zip(*parts, strict=True))
    microphone = sounds.with_hiss(person + echo * loopback, -30)
    assert door.verify("john", (np.c_[microphone, loopback][:, ::order], RATE)) == door.verify(
        "john", (microphone, RATE)
    )


def thirds(samples):
    return np.array_split(samples, 3)


@pytest.mark.parametrize("words", ["12", "23", "13", "111", "222", "132", "213", "122", "1212"])
def test_the_whole_phrase_is_required_in_order(store, door, words):
    parts = thirds(read(JOHN[3]))
    with Verifier(store, false_accept_rate=0.5) as lenient:
        decision = lenient.verify("john", (np.concatenate([parts[int(word) - 1] for word in words]), RATE))
    assert (decision.outcome, decision.reason) == ("reject", "wrong_phrase")


def test_a_stranger_who_knows_the_phrase_is_not_told_that_it_is_wrong(door):
    assert {door.verify(name, take).reason for name in ("cori", "john") for take in STRANGER} == {
        "different_voice"
    }


def rumbling(speech, decibels):
    padded = np.pad(speech, RATE // 2)
    return padded + sounds.at_level(
        sounds.through(sounds.noise(len(padded)), 80, 1500), speech, decibels
    ), RATE


def test_a_refusal_in_noise_blames_the_noise_keeps_its_score_and_counts(store, door):
    with Verifier(store, false_accept_rate=1e-6) as strict, Policy(strict) as policy:
        verdicts = [policy.verify("john", rumbling(read(JOHN[3]), -3)) for _ in range(5)]
    assert {(verdict.outcome, verdict.reason) for verdict in verdicts} == {("retry", "too_noisy")}
    assert all(0 < verdict.score < verdict.threshold for verdict in verdicts)
    assert [verdict.wait_seconds > 0 for verdict in verdicts] == [False] * 4 + [True]


@pytest.mark.parametrize("snr", [5, 15, 25])
def test_a_decision_tells_the_noise_and_the_length_of_the_speech(door, snr):
    decision = door.verify("john", rumbling(read(JOHN[3]), -snr))
    assert decision.snr_db == pytest.approx(snr, abs=3)
    assert 1.5 < decision.speech_seconds < 2.8


def test_without_a_voice_there_is_no_ratio(door):
    silence, word = (door.verify("john", (x, RATE)) for x in (np.zeros(RATE), read(JOHN[3])[4000:11000]))
    assert (silence.snr_db, silence.speech_seconds) == (None, 0)
    assert word.reason == "too_little_speech"
    assert 0.2 < word.speech_seconds < 0.45
