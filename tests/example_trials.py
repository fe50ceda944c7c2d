"""What the C example must decide exactly as Python does, on this machine and on each board."""

import numpy as np
import pytest
import soundfile
from helpers import CORI, JOHN, RATE, STRANGER, clipped, hiss, other_words, read

import edgesv

TOLERANCE = 0.02  # of a score, between processors


def write_pcm(folder):
    """Returns the recordings by name. Names are short, for semihosting's sake."""
    cori = read(CORI[3])
    sounds = {
        f"{voice}{i}": read(path)
        for voice, takes in zip("cjs", (CORI, JOHN, STRANGER), strict=True)
        for i, path in enumerate(takes)
    }
    sounds |= {"hiss": hiss(2, 0.01), "words": other_words(cori), "clip": clipped(cori, 0.6)}
    sounds |= {"bit": cori[: RATE * 3 // 4], "long": np.tile(cori, 5)}
    for name, samples in sounds.items():
        soundfile.write(folder / name, samples, RATE, "PCM_16", format="RAW")
    return {name: (np.fromfile(folder / name, np.int16), RATE) for name in sounds}


def check_example(example, folder, commands, **choices):
    """`example` runs the program in `folder`. The export has Cori and John."""
    sounds = write_pcm(folder)
    with edgesv.Verifier(folder / "trials.db", **choices) as door:
        door.enroll("cori", CORI[:3])
        door.enroll("john", JOHN[:3])
        door.export(folder / "export")
        lines = example("export", *" ".join(commands).split()).stdout.splitlines()
        for command, line in zip(commands, lines, strict=True):
            _check_line(door, sounds, command.split(), line.split())
    return [line.split()[0] for line in lines]


def _check_line(door, sounds, command, found):
    verb, *arguments = command
    if verb == "enroll":
        try:
            door.enroll(arguments[0], [sounds[name] for name in arguments[1:]])
        except edgesv.EnrollmentError as error:
            assert found[:2] == ["refused", error.reason]
            assert found[3] == "0" or f"take {found[3]}" in str(error)
        else:
            assert found == ["enrolled", arguments[0]]
        return
    *claim, name = arguments
    decision = getattr(door, verb)(*claim, sounds[name])
    outcome, score, threshold, detail = found
    assert (outcome, detail) == (decision.outcome, decision.reason or decision.name), command
    if decision.score is not None:
        assert float(score) == pytest.approx(decision.score, abs=TOLERANCE), command
        assert float(threshold) == pytest.approx(decision.threshold, abs=1e-4), command
