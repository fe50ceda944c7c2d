"""What the tests of the policy share."""

from copy import replace

from helpers import CORI, RATE, STRANGER, hiss, read

import edgesv
from edgesv.model.model import load_model
from edgesv.verifier import handle_of

ATTEMPT = CORI[3]
*TAKES, TAKE = (samples[: len(samples) * 11 // 20] for samples in map(read, CORI))  # a usual length
VOICE_ALONE = edgesv.PolicySettings(unlock_by_voice_alone=True, learn=False)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def move_threshold(door, to):
    with handle_of(door).transaction(write=True) as roster:
        roster.shift_threshold(to - roster.setup.threshold(0.001, 1))


def decade(door):
    return door.stored_setup().model.thresholds[door.system][door.mode].per_rate_decade


def fail(policy, times, name="cori"):
    return [policy.verify(name, STRANGER[0]) for _ in range(times)]


def put_under(door, audio, decades):
    """Moves the threshold so that Cori's claim with this audio falls short by so many decades."""
    move_threshold(door, door.verify("cori", audio).score + decades * decade(door))


def enrol_short(door):
    door.enroll("cori", [(take, RATE) for take in TAKES], replace=True)


def poor_tries(door, score=8.2):
    """Three of Cori's takes, each with the noise that brings it down to about that score."""
    for seed, take in enumerate([TAKE, *TAKES[1:]]):
        low, high = 0, 0.03
        for _ in range(8):
            audio = take + hiss(len(take) / RATE, level := (low + high) / 2, seed), RATE
            low, high = (level, high) if (door.verify("cori", audio).score or 0) > score else (low, level)
        yield audio


def wide_model(folder):
    """The bundled one with wider decades, so that two noisy tries are surely within one of each other."""
    model = load_model(None)
    wide = {mode: line._replace(per_rate_decade=2.5) for mode, line in model.thresholds["default"].items()}
    replace(model, thresholds=model.thresholds | {"default": wide}).save(folder / "wide.esv")
    return folder / "wide.esv"
