"""The firmware's calls, made wrongly or at their limits. None of that may accept."""

import math

import numpy as np
import pytest
from firmwares import Firmware
from helpers import CORI, JOHN, RATE, STRANGER, read
from policies import TAKES, enrol_short, move_threshold, poor_tries, wide_model
from stores import learn

from edgesv import Verifier
from edgesv.native.binding import REASONS, Memory, ffi, lib


@pytest.fixture
def load(door, tmp_path):
    return lambda: door.export(tmp_path / "export") and Firmware(tmp_path / "export")


@pytest.fixture
def firmware(load):
    return load()


def test_a_claim_a_rate_or_a_time_out_of_range_is_a_failure(firmware):
    heard = firmware.hear(CORI[3])
    firmware.tallies[3].failures = 9  # past the last person's
    decisions = [
        *(firmware.decide(heard, claim) for claim in (-2, 2)),
        *(firmware.decide(heard, rate=rate) for rate in (0, 0.9, math.nan)),
    ]
    verdicts = [firmware.attempt(heard, claim, now) for claim, now in ((-2, 0), (2, 0), (0, math.nan))]
    for decision in *decisions, *(verdict.decision for verdict in verdicts):
        assert (decision.outcome, decision.status) == (lib.ESV_FAILED, lib.ESV_INVALID)
    assert not any(verdict.unlock or verdict.wait_seconds for verdict in verdicts)
    assert firmware.attempt(heard).unlock


@pytest.mark.parametrize(
    "settings",
    [
        {"failures_before_delay": 0},
        {"first_delay_seconds": 0},
        {"first_delay_seconds": math.nan},
        {"longest_delay_seconds": 29},
    ],
)
def test_a_policy_with_bad_settings_opens_nothing(firmware, settings):
    assert firmware.start_policy(**settings) == lib.ESV_INVALID
    assert not firmware.attempt(firmware.hear(CORI[3])).unlock


def test_a_policy_keeps_to_its_memory(firmware):
    assert [lib.esv_policy_size(firmware.verifier, attempts) for attempts in (-1, 6)] == [0, 0]
    memory, least = (
        ffi.buffer(firmware.policy.pointer, firmware.policy.size),
        lib.esv_policy_size(firmware.verifier, 0),
    )
    memory[:] = bytes(len(memory))
    assert not firmware.start_policy(least)
    assert firmware.attempt(firmware.hear(CORI[3])).unlock
    firmware.start_policy(least, first_delay_seconds=1)
    assert not any(memory[least:])


@pytest.mark.parametrize("short", [1, 400_000])
def test_a_verifier_in_too_little_memory_does_not_open(firmware, short):
    assert firmware.open(firmware.sizes.verifier - short) == lib.ESV_BAD_MEMORY
    assert firmware.decide(firmware.hear(CORI[3])).outcome == lib.ESV_FAILED
    assert not firmware.open(firmware.sizes.verifier)


def test_a_verifier_keeps_to_memory_that_is_far_too_small(firmware):
    memory = ffi.buffer(firmware.memory.pointer, firmware.memory.size)
    memory[:] = bytes(len(memory))
    assert firmware.open(2048) == lib.ESV_BAD_MEMORY
    assert not any(memory[2048:])


def test_only_one_person_s_near_misses_join(tmp_path):
    with Verifier(tmp_path / "wide.db", model=wide_model(tmp_path)) as door:
        enrol_short(door)
        door.enroll("twin", [(take, RATE) for take in TAKES])
        tries = list(poor_tries(door))
        move_threshold(door, max(door.verify("cori", one).score for one in tries) + 0.01)
        door.export(tmp_path / "export")
    firmware, unlocks = Firmware(tmp_path / "export"), []
    for claim, (samples, _) in zip((1, 0, 0), tries, strict=True):
        lib.esv_recording_finish(firmware.verifier, recording := firmware.begin(samples))
        unlocks.append(firmware.attempt(recording, claim).unlock)
    assert unlocks == [False, False, True]


def test_a_recording_that_is_unfinished_cut_off_or_not_finite_is_not_scored(firmware):
    samples = read(CORI[3])
    unfinished = firmware.begin(samples)
    assert REASONS[firmware.decide(unfinished).reason] == "too_little_speech"
    firmware.feed(unfinished, samples)
    lib.esv_recording_finish(firmware.verifier, unfinished)
    assert (unfinished.frames, firmware.decide(unfinished).outcome) == (0, lib.ESV_RETRY)
    earlier, later = firmware.begin(read(JOHN[3])), firmware.begin(samples)
    firmware.feed(earlier, read(JOHN[3]))
    lib.esv_recording_finish(firmware.verifier, later)
    assert firmware.decide(later).score == firmware.decide(firmware.hear(CORI[3])).score
    lib.esv_recording_finish(firmware.verifier, spoilt := firmware.begin(np.r_[samples, np.float32("nan")]))
    assert REASONS[firmware.decide(spoilt).reason] == "bad_samples"


@pytest.mark.parametrize("count", [-1, 9])
def test_too_many_takes_are_an_error(firmware, count):
    recordings, person = ffi.new("esv_recording[]", 9), Memory(firmware.sizes.person)
    assert (
        lib.esv_verifier_enrol(firmware.verifier, recordings, count, person.pointer).status == lib.ESV_INVALID
    )


def test_it_pools_as_python_does(door, load):
    door.enroll("a stranger", STRANGER[:3])
    door.enroll("a twin", JOHN[:3])
    firmware = load()
    roster, site = lib.esv_verifier_roster(firmware.verifier), Memory(firmware.sizes.site)
    assert not lib.esv_verifier_pool(firmware.verifier, [roster], site.pointer)
    assert ffi.buffer(site.pointer, site.size) == ffi.buffer(roster.site, site.size)


def test_it_knows_how_each_person_enrolled(door, load):
    def enrolled(firmware):
        people = (lib.esv_verifier_enrolled(firmware.verifier, person) for person in (0, 1))
        return [ffi.buffer(person, firmware.sizes.person)[:] for person in people]

    before = enrolled(load())
    learn(door, "john", JOHN[3])
    assert enrolled(load()) == before
