"""Enrolment protects the user from takes that would lock them out or let someone else in."""

import numpy as np
import pytest
import soundfile
import soxr
from helpers import CORI, JOHN, RATE, STRANGER, clipped, read
from sounds import buzz, under

from edgesv import EnrollmentError, Error, UnknownPersonError, Verifier
from edgesv.native.binding import lib

UNFIT = {
    "too_little_speech": lambda: (read(JOHN[2])[:8000], RATE),
    "clipped": lambda: (clipped(read(JOHN[2]), 0.4), RATE),
    "duplicate_take": lambda: (soxr.resample(0.3 * np.pad(read(JOHN[0]), (4321, 0)), RATE, 44100), 44100),
    "different_voice": lambda: (read(CORI[2]), RATE),
    "wrong_phrase": lambda: (read(JOHN[2])[::-1], RATE),
}


def refusal(enrol, *arguments, **options):
    with pytest.raises(EnrollmentError) as raised:
        enrol(*arguments, **options)
    return raised.value


@pytest.mark.parametrize("reason", UNFIT)
@pytest.mark.parametrize("place", [1, 2])
def test_an_unfit_take_is_named_and_nothing_is_stored(store, reason, place):
    takes = JOHN[:2]
    takes.insert(place, UNFIT[reason]())
    with Verifier(store) as door:
        error = refusal(door.enroll, "john", takes)
    assert error.reason == reason
    assert f"take {place + 1}" in str(error)
    assert not store.exists()


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_phrase_needs_three_takes(door, count):
    assert refusal(door.enroll, "new", STRANGER[:count]).reason == "too_few_takes"


def test_an_mp3_of_a_take_is_a_copy_in_any_system(store, tmp_path):
    soundfile.write(copy := tmp_path / "copy.mp3", read(JOHN[0]), RATE)
    with Verifier(store, system="static", mode="free") as door:
        assert refusal(door.enroll, "john", [*JOHN[:2], copy]).reason == "duplicate_take"


def test_two_voices_with_half_of_the_takes_each_are_refused(door):
    assert refusal(door.enroll, "both", [*JOHN[:3], *CORI[:3]]).reason == "different_voice"


def test_takes_that_clip_like_a_laptop_s_enrol(door):
    door.enroll("loud", [(clipped(read(path), 0.05), RATE) for path in STRANGER[:3]])
    assert door.verify("loud", (clipped(read(STRANGER[3]), 0.05), RATE))


def test_a_streamed_enrolment_lets_the_odd_take_be_repeated(door):
    enrollment = door.begin_enrollment("new", RATE)
    for path in STRANGER[0], JOHN[0], STRANGER[1]:
        enrollment.feed(read(path))
        enrollment.end_take()
    assert "take 2" in str(refusal(enrollment.finish))
    assert enrollment.percent == 66
    enrollment.feed(read(STRANGER[2]))
    assert enrollment.finish().takes == 3
    assert door.verify("new", STRANGER[3])


@pytest.mark.parametrize("system", ["default", "subm-gmm"])
def test_adding_a_take_is_like_enrolling_with_it(tmp_path, system):
    with Verifier(tmp_path / "a", system=system) as added, Verifier(tmp_path / "b", system=system) as whole:
        added.enroll("john", JOHN[:3])
        before = added.verify("john", JOHN[3]).score
        assert added.enroll("john", JOHN[3:], add=True).takes == whole.enroll("john", JOHN).takes == 4
        assert added.verify("john", JOHN[3]).score > before
        assert added.verify("john", CORI[3]).score == pytest.approx(
            whole.verify("john", CORI[3]).score, abs=0.2
        )


def test_nobody_else_can_be_added_to_a_person(door):
    before = door.verify("john", CORI[3])
    assert refusal(door.enroll, "john", CORI[:3], add=True).reason == "different_voice"
    assert refusal(door.enroll, "john", JOHN[1:2], add=True).reason == "duplicate_take"
    assert refusal(door.enroll, "john", [], add=True).reason == "too_few_takes"
    assert door.verify("john", CORI[3]) == before
    with pytest.raises(UnknownPersonError):
        door.enroll("jon", JOHN[:3], add=True)
    with pytest.raises(Error, match="either"):
        door.enroll("john", JOHN[:3], add=True, replace=True)


@pytest.mark.parametrize(("takes", "seconds"), [(101, 1), (11, 60)])
def test_too_much_speech_is_refused(takes, seconds):
    """By the rule itself: so many takes that are no copies of each other would be slow to make."""
    assert lib.esv_enrol_has_room(takes - 1, (takes - 1) * seconds)
    assert not lib.esv_enrol_has_room(takes, takes * seconds)


def test_an_enrolment_past_the_limit_stores_nothing(store):
    takes = [(np.tile(read(path), 150), RATE) for path in JOHN]
    with Verifier(store, mode="free") as door:
        assert refusal(door.enroll, "john", takes).reason == "too_much_speech"
    assert not store.exists()


def test_free_speech_needs_some_seconds(store):
    with Verifier(store, mode="free") as door:
        assert refusal(door.enroll, "john", JOHN[:1]).reason == "too_little_speech"


def test_a_short_phrase_needs_less_speech_than_that(door):
    person = door.enroll("brief", [(read(path)[:19000], RATE) for path in JOHN[:3]])
    assert person.speech_seconds < 3


def test_of_takes_that_make_voices_alike_the_worst_is_named(store):
    takes = [(under(read(path), buzz(700, 9), -20 if path == JOHN[1] else -30), RATE) for path in JOHN[:3]]
    with Verifier(store, mode="free") as door:
        error = refusal(door.enroll, "john", takes)
    assert (error.reason, str(error)[:6]) == ("distorted", "take 2")
