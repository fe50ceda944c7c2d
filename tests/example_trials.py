"""What the C example must decide exactly as Python does, on this machine and on each board."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import soundfile
from helpers import CORI, JOHN, RATE, STRANGER, clipped, hiss, other_words, read
from policies import TAKE, enrol_short, move_threshold, poor_tries, wide_model
from sounds import beside

import edgesv

TOLERANCE = 0.02  # of a score, between processors


def write_pcm(folder, **more):
    """Returns the recordings by name. Names are short, for semihosting's sake."""
    cori = read(CORI[3])
    sounds = {
        f"{voice}{i}": read(path)
        for voice, takes in zip("cjs", (CORI, JOHN, STRANGER), strict=True)
        for i, path in enumerate(takes)
    }
    sounds |= {"hiss": hiss(2, 0.01), "words": other_words(cori), "clip": clipped(cori, 0.6)}
    sounds |= {"bit": cori[: RATE * 3 // 4], "long": np.tile(cori, 5)}
    sounds |= {"short": TAKE, "half": TAKE[: len(TAKE) * 2 // 3]} | more
    sounds |= {f"cued{i}": beside(read(JOHN[i]), read(CORI[0])[3000:12000], decibels=-3) for i in range(2)}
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
    _check_decision(getattr(door, verb)(*claim, sounds[name]), found, command)


def _check_decision(decision, found, command):
    outcome, score, threshold, detail = found
    assert (outcome, detail) == (decision.outcome, decision.reason or decision.name), command
    if decision.score is not None:
        assert float(score) == pytest.approx(decision.score, abs=TOLERANCE), command
        assert float(threshold) == pytest.approx(decision.threshold, abs=1e-4), command


A_DAY = [
    *("claim cori near0", "claim cori near0", "claim john near1", "claim cori near1"),  # two tries join
    *("claim cori near0", "wait 31", "claim cori near1", "restart", "claim cori near2"),  # but not these
    *("claim cori s3", "claim cori half", "claim cori short", "hear short"),  # a lock-out
    *("wait 20", "restart", "wait 29", "claim cori short", "wait 1", "claim cori hiss"),  # it starts again
    *("claim cori s3", "wait 60", "claim cori short"),  # it doubles, and ends without a lesson
    *("claim cori short", "claim cori short", "claim john j3", "restart", "hear j3", "hear s3"),  # learning
]


def check_policy(example, folder, commands, mode="phrase"):
    """Returns the verdicts, which the program must share. It ends by writing its people to "learnt"."""
    board = SimpleNamespace(boots=0, now=0.0)
    with (
        edgesv.Verifier(folder / "trials.db", mode=mode, model=wide_model(folder)) as door,
        mock.patch("edgesv.policy.tallies.time", SimpleNamespace(monotonic=lambda: board.now)),
        mock.patch("edgesv.policy.tallies._boot", lambda: str(board.boots)),
    ):
        enrol_short(door)
        door.enroll("john", JOHN[:3])
        sounds = write_pcm(folder, **{f"near{i}": audio[0] for i, audio in enumerate(poor_tries(door))})
        move_threshold(door, max(door.verify("cori", sounds[f"near{i}"]).score for i in range(3)) + 0.1)
        door.export(folder / "export")
        (folder / "script").write_text("\n".join([*commands, "export learnt"]))
        lines = iter(example("export", "run", "script").stdout.splitlines())
        policy, verdicts = edgesv.Policy(door, clock=lambda: board.now), []
        for number, (verb, *words) in enumerate(map(str.split, commands)):
            if verb == "wait":
                board.now += float(*words)
            elif verb == "restart":
                policy.close()
                board.boots, board.now = board.boots + 1, 0.0
                policy = edgesv.Policy(door, clock=lambda: board.now)
            else:
                audio, where = sounds[words[-1]], (number, verb, *words)
                verdict = policy.verify(words[0], audio) if verb == "claim" else policy.identify(audio)
                lock, wait, learnt, *decision = next(lines).split()
                _check_decision(verdict, decision, where)
                found = lock == "open", float(wait), learnt == "learnt"
                assert found == (verdict.unlock, verdict.wait_seconds, verdict.learnt), where
                verdicts.append(verdict)
        policy.close()
        with edgesv.Verifier(folder / "back.db") as back:
            assert back.import_people(folder / "learnt") == ["cori", "john"]
            for _ in range(2):  # with what was learnt, and then without
                for audio in sounds["short"], sounds["j3"]:
                    theirs, ours = back.identify(audio), door.identify(audio)
                    assert (theirs.score, theirs.threshold) == pytest.approx(
                        (ours.score, ours.threshold), abs=TOLERANCE
                    )
                assert back.unlearn() == door.unlearn()
    return verdicts


def check_a_day(example, folder):
    verdicts = check_policy(example, folder, A_DAY)
    assert [verdict.reason for verdict in verdicts[:7]] == [
        *("near_miss", "near_miss", "different_voice", None),
        *("near_miss", "near_miss", "near_miss"),
    ]
    assert [verdict.wait_seconds for verdict in verdicts if verdict.wait_seconds] == [30, 30, 30, 1, 60]
    assert [verdict.learnt for verdict in verdicts if verdict.unlock] == [False, False, True, True, False]
