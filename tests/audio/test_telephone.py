"""Telephone audio works for those who enrolled with it, and is compared with nothing else."""

import json
from copy import replace

import numpy as np
import pytest
import soundfile
import soxr
from doors import decisions
from helpers import CORI, JOHN, RATE, STRANGER, format1_model, read
from sounds import telephone, with_hiss

from edgesv import AudioError, EnrollmentError, Verifier
from edgesv.audio.listening import listen
from edgesv.cli import main
from edgesv.model.model import load_model


def called(path, law="ULAW"):
    return telephone(read(path), law)


def upsampled(path):
    low = soundfile.read(called(path))[0]
    return np.interp(np.arange(2 * len(low)) / 2, np.arange(len(low)), low), RATE


@pytest.fixture
def intercom(door):
    door.enroll("caller", [called(path) for path in STRANGER[:3]])
    return door


def test_a_caller_gets_in_however_the_line_is_delivered_and_other_voices_do_not(intercom):
    for attempt in called(STRANGER[3]), called(STRANGER[3], "ALAW"), upsampled(STRANGER[3]):
        assert intercom.identify(attempt).name == "caller"
    for path in JOHN[3], CORI[3]:
        assert intercom.verify("caller", called(path)).reason == "different_voice"
    assert intercom.identify(JOHN[3]).name == "john"


def test_one_band_is_never_scored_against_the_other(intercom, store):
    with Verifier(store, false_accept_rate=0.5) as lenient:
        for name, attempt, reason in [
            ("john", called(JOHN[3]), "narrow_band"),
            ("john", upsampled(JOHN[3]), "narrow_band"),
            ("caller", STRANGER[3], "wide_band"),
        ]:
            decision = lenient.verify(name, attempt)
            assert (decision.outcome, decision.reason, decision.score) == ("retry", reason, None)


def test_an_enrolment_is_all_of_one_band(intercom):
    for name, takes, reason, blamed in [
        ("new", [JOHN[0], called(JOHN[1]), JOHN[2]], "narrow_band", "take 2"),
        ("new", [called(JOHN[0]), called(JOHN[1]), (read(JOHN[2]), RATE)], "wide_band", "take 3"),
        ("john", [called(JOHN[3])], "narrow_band", "take 1"),
        ("caller", [(read(STRANGER[3]), RATE)], "wide_band", "take 1"),
    ]:
        with pytest.raises(EnrollmentError, match=blamed) as refusal:
            intercom.enroll(name, takes, add=name != "new")
        assert refusal.value.reason == reason


def test_a_recording_keeps_the_band_that_it_began_in(store):
    frontend, wide = load_model(None).network_frontend, np.concatenate([read(path) for path in JOHN * 2])
    narrow = soxr.resample(soxr.resample(wide, RATE, 8000), 8000, RATE)
    for first, second in (wide, narrow), (narrow, wide):
        segments = listen(frontend, (np.r_[first, second], RATE)).segments
        assert {segment.struct.narrow for segment in segments} == {first is narrow}


def test_a_low_rate_counts_as_a_telephone_even_with_some_treble():
    low = with_hiss(soxr.resample(read(JOHN[0]), RATE, 11025))
    assert listen(load_model(None).network_frontend, (low, 11025)).narrow


def test_a_telephone_has_weights_of_its_own(tmp_path):
    model = load_model(None)
    phrase = model.fusion["phrase"]
    phrase = phrase._replace(narrow=phrase.narrow._replace(weights=()))
    replace(model, fusion=model.fusion | {"phrase": phrase}).save(path := tmp_path / "model.esv")
    with Verifier(tmp_path / "door.db", model=path) as door:
        door.enroll("john", JOHN[:3])
        door.enroll("caller", [called(path) for path in STRANGER[:3]])
        assert door.verify("john", JOHN[3]) and not door.verify("caller", called(STRANGER[3]))


def test_a_model_without_a_cleaner_takes_no_telephone():
    for frontend in format1_model().network_frontend, load_model(None).frontend:
        with pytest.raises(AudioError, match="record at 16000 Hz"):
            listen(frontend, called(JOHN[0]))
        assert listen(frontend, upsampled(JOHN[0])).retry_reason == "narrow_band"


@pytest.mark.parametrize("rate", [8000, 11025])
def test_the_loop_hears_a_line_as_a_file_does(intercom, store, tmp_path, capfd, rate):
    soundfile.write(
        path := tmp_path / "call.wav",
        with_hiss(soxr.resample(np.pad(read(STRANGER[3]), RATE), RATE, rate), -60),
        rate,
    )
    assert main(["run", "--store", str(store), "--input", str(path)]) == 0
    events = list(map(json.loads, capfd.readouterr().out.splitlines()))
    assert decisions(events, "outcome", "name") == [("accept", "caller")]
    main(["doctor", "--store", str(store), "--input", str(path)])
    assert "telephone" in capfd.readouterr().out
