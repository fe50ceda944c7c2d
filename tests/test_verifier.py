import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr
from helpers import CORI, JOHN, RATE, STRANGER, hiss, read

import edgesv
from edgesv import EnrollmentError, Policy, StoreError, UnknownPersonError, Verifier


def test_verify_accepts_the_person_and_nobody_else(door):
    accepted, rejected = door.verify("john", JOHN[3]), door.verify("john", CORI[3])
    assert (accepted.outcome, accepted.name, accepted.reason) == ("accept", "john", None)
    assert (rejected.outcome, rejected.reason) == ("reject", "different_voice")
    assert rejected.score < rejected.threshold == accepted.threshold <= accepted.score
    assert (bool(accepted), bool(rejected)) == (accepted.accepted, rejected.accepted) == (True, False)


def test_identify_names_a_person_but_not_a_stranger(door):
    assert [door.identify(takes[3]).name for takes in (CORI, JOHN, STRANGER)] == ["cori", "john", None]
    assert door.identify(JOHN[3]).threshold > door.verify("john", JOHN[3]).threshold


def test_an_emptied_store_rejects_everyone(door):
    for name in door.people():
        door.remove(name)
    assert door.identify(JOHN[3]).reason == "nobody_enrolled"
    with pytest.raises(UnknownPersonError):
        door.verify("john", JOHN[3])


def test_a_stricter_rate_raises_the_threshold(door, store):
    thresholds = []
    for rate in 0.01, 0.001, 0.0001:
        with Verifier(store, false_accept_rate=rate) as other:
            thresholds.append(other.verify("john", JOHN[3]).threshold)
    assert thresholds[0] < thresholds[1] == door.verify("john", JOHN[3]).threshold < thresholds[2]


@pytest.mark.parametrize(
    "options",
    [{"false_accept_rate": rate} for rate in (0, 1, np.nan, "0.1")]
    + [{"mode": "song"}, {"system": "magic"}, {"model": "nothing"}],
)
def test_bad_options_are_errors(store, options):
    with pytest.raises(edgesv.Error):
        Verifier(store, **options)


def test_a_name_is_replaced_only_on_request(door):
    with pytest.raises(EnrollmentError) as refusal:
        door.enroll("john", STRANGER[:3])
    assert refusal.value.reason == "already_enrolled"
    assert door.verify("john", JOHN[3])
    door.enroll("john", STRANGER[:3], replace=True)
    assert door.verify("john", STRANGER[3])
    assert not door.verify("john", JOHN[3])


def test_one_voice_serves_under_many_odd_names(door):
    names = ["O'Brien; DROP TABLE people", "../../x", "%s {0}", "Zoë", "李", "🚪", "-", "0"]
    for name in names:
        door.enroll(name, JOHN[:3])
    assert door.people() == sorted([*names, "cori", "john"])
    door.remove("john")
    assert all(door.verify(unicodedata.normalize("NFD", name), JOHN[3]) for name in names)
    assert not any(door.verify(name, STRANGER[3]) for name in names)
    assert door.verify("\ufeff Zoë\u200b", JOHN[3]).name == "Zoë"


def test_renaming_by_enrolling_again_and_removing_keeps_the_scale(door):
    before = door.verify("john", STRANGER[3]).score
    door.enroll("johnny", JOHN[:3])
    door.remove("john")
    assert door.verify("johnny", STRANGER[3]).score == pytest.approx(before, abs=0.03)


@pytest.mark.parametrize("name", ["", "\u200b", " ", "a\nb", "a\0", "\x1b[2J", "\udc80", "x" * 201, None, 7])
def test_what_cannot_be_a_name_is_refused(door, name):
    with pytest.raises(EnrollmentError):
        door.enroll(name, JOHN[:3])
    with pytest.raises(UnknownPersonError):
        door.verify(name, JOHN[3])


def test_a_folder_of_takes_may_hold_stray_files(store, tmp_path):
    (folder := tmp_path / "takes").mkdir()
    for path in JOHN[:3]:
        shutil.copy(path, folder / path.name.upper())
    for stray in ".DS_Store", "._take1.flac", "notes.txt", "Thumbs.db":
        (folder / stray).write_text("x")
    with Verifier(store) as door:
        assert door.enroll("john", folder).takes == 3


@pytest.mark.parametrize("takes", [[], [(read(JOHN[0])[:24000], RATE)]])
def test_too_little_speech_creates_no_store(store, takes):
    with Verifier(store, mode="free") as door:
        with pytest.raises(EnrollmentError, match="needs 3 s"):
            door.enroll("john", takes)
        assert door.people() == []
        with pytest.raises(StoreError, match="no store"):
            door.identify(JOHN[3])
    assert not store.exists()


def test_threads_share_a_verifier(door):
    expected = door.identify(JOHN[3])
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(door.identify, [JOHN[3]] * 20)) == {expected}


@pytest.mark.parametrize(("rate", "block"), [(RATE, 37), (RATE, 1600), (48000, 441)])
def test_a_streamed_attempt_equals_a_whole_one(door, rate, block):
    samples = soxr.resample(read(JOHN[3]), RATE, rate)
    attempts = door.begin_verify("john", rate), door.begin_identify(rate)
    for start in range(0, len(samples), block):
        for attempt in attempts:
            attempt.feed(samples[start : start + block])
    assert attempts[0].finish() == door.verify("john", (samples, rate))
    assert attempts[1].finish() == door.identify((samples, rate))


def test_an_attempt_with_a_lost_block_gives_no_decision(door):
    attempt = door.begin_verify("john", RATE)
    attempt.feed(read(JOHN[3]))
    with pytest.raises(edgesv.AudioError):
        attempt.feed("garbage")
    with pytest.raises(edgesv.AudioError):
        attempt.finish()


def test_a_person_removed_while_speaking_is_refused(door):
    attempt = door.begin_verify("john", RATE)
    attempt.feed(read(JOHN[3]))
    door.remove("john")
    with pytest.raises(UnknownPersonError):
        attempt.finish()


def test_a_streamed_enrolment_reports_progress_and_survives_a_bad_take(door, tmp_path):
    with Verifier(tmp_path / "streamed.db") as streamed:
        streamed.enroll("cori", CORI[:3])
        enrollment = streamed.begin_enrollment("john", RATE)
        assert enrollment.feed(hiss(2, 0.01)) == 0
        with pytest.raises(EnrollmentError):
            enrollment.end_take()
        during, after = set(), []
        for path in JOHN[:3]:
            during |= {enrollment.feed(block) for block in np.array_split(read(path), 20)}
            after.append(enrollment.end_take())
        assert after == [33, 66, 100]
        assert len(during) > 15
        assert max(during) < 100
        assert streamed.people() == ["cori"]
        enrollment.finish()
        assert streamed.verify("john", JOHN[3]) == door.verify("john", JOHN[3])


def test_init_makes_a_store_that_a_policy_can_use_and_harms_none(store):
    with Verifier(store, mode="free") as door:
        assert door.init()
        assert store.stat().st_mode & 0o777 == 0o600
        with Policy(door) as policy:
            assert policy.identify(JOHN[3]).reason == "nobody_enrolled"
            with Verifier(store) as desk:
                desk.enroll("john", JOHN[:3])
            assert policy.verify("john", JOHN[3]).unlock
    before = store.read_bytes()
    with Verifier(store) as door:
        assert (door.init(), door.mode, store.read_bytes()) == (False, "free", before)


def test_a_name_s_length_is_that_of_its_normal_form(door):
    with pytest.raises(EnrollmentError) as refused:
        door.enroll("\u0958" * 150, STRANGER[:3])
    assert refused.value.reason == "bad_name"
    for name in "\u0958" * 100, "e\u0301" * 200:
        stored = door.enroll(name, STRANGER[:3]).name
        assert door.verify(name, STRANGER[3]).name == door.verify(stored, STRANGER[3]).name == stored


def test_a_stored_name_that_is_too_long_can_be_used_and_removed(door, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("edgesv.people.names.MAX_NAME_LENGTH", 300)
        stored = door.enroll("\u0958" * 150, STRANGER[:3]).name
    assert door.verify(stored, STRANGER[3])
    door.remove(stored)
    assert door.check() == ["cori", "john"]
