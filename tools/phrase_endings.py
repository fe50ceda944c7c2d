"""How soon, and how often in one piece, a claimed phrase is decided when it comes as a stream.

    python tools/phrase_endings.py SPEECH

The quiet benchmark's phrases are spoken as they are and with pauses between their words, at a desk and at
simulated doors. Each is cut by the words, and for comparison by a fixed pause.
"""

import argparse
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from rigs.speech import RATE, print_table, recordings_of

import edgesv
from edgesv.audio.listening import NOT_SPEECH
from edgesv.audio.sources import Block
from edgesv.audio.utterances import PAUSE_SECONDS, Utterances
from edgesv.training.simulation import SimulatedDoor
from edgesv.verifier import handle_of

STEP, RESIDENTS = RATE // 100, 15


def powers(samples):
    return samples[: len(samples) // STEP * STEP].reshape(-1, STEP).var(1)


def last_word_end(samples):
    power = powers(samples)
    return (np.flatnonzero(power > max(power.max() / 1000, 10 * np.quantile(power, 0.05)))[-1] + 1) * STEP


def hesitant(samples, random):
    """Each of the two deepest gaps is lengthened, to between 0.6 and 1.2 s."""
    power = powers(samples)
    loud = np.flatnonzero(power > power.max() / 300)
    gaps = sorted(zip(np.diff(loud), loud, strict=False))[-2:]
    for length, start in sorted(gaps, key=lambda gap: -gap[1]):
        more = max(0, round(random.uniform(0.6, 1.2) * RATE) - length * STEP)
        samples = np.insert(samples, (start + length // 2) * STEP, np.zeros(more))
    return samples


def at_a_desk(samples, random):
    return samples + random.normal(0, abs(samples).max() / 1000, len(samples))


def decisions(door, name, samples, patience):
    """Each with the second at which it came."""
    cutter = Utterances(handle_of(door).setup.frontend, PAUSE_SECONDS)
    found = [
        (one.position, door.verify(name, one.audio)) for one in cutter.feed(Block(samples, RATE), patience)
    ]
    return [(at, decision) for at, decision in found if decision.reason not in NOT_SPEECH]


def try_site(site, place, rows, random):
    record = SimulatedDoor(random).record if place == "door" else partial(at_a_desk, random=random)
    with tempfile.TemporaryDirectory() as folder, edgesv.Verifier(Path(folder) / "store") as door:
        for name, takes in list(site["enroll"].items())[:RESIDENTS]:
            with suppress(edgesv.EnrollmentError):
                door.enroll(name, [(record(take), RATE) for take in takes], on_warning=lambda _: None)
        residents, policy = door.people(), edgesv.Policy(door)
        for speaker, clips in site["test"].items():
            own = speaker in residents
            for clip, pace in (
                (clip, pace) for clip in clips[: 4 if own else 2] for pace in ("usual", "slow")
            ):
                clean = np.pad(hesitant(clip, random) if pace == "slow" else clip, (RATE, 2 * RATE))
                end, samples = (
                    last_word_end(np.trim_zeros(clean, "b")[RATE:]) / RATE + 1,
                    np.float32(record(clean)),
                )
                for name in [speaker] if own else residents if pace == "usual" else []:
                    for cut, patience in ("words", partial(policy.pause_after, name)), ("pause", None):
                        found = [
                            (at - end, one.accepted) for at, one in decisions(door, name, samples, patience)
                        ]
                        rows[place, pace, cut][own].append(found)
        policy.close()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path)
    rows, random = defaultdict(lambda: ([], [])), np.random.default_rng(0)
    for site in map(recordings_of, sorted((parser.parse_args().speech / "bench/phrase-quiet").iterdir())):
        for place in "desk", "door":
            try_site(site, place, rows, random)

    def share(attempts, test):
        return 100 * float(np.mean([*map(test, attempts)])) if attempts else ""

    def passed(found):
        return any(accepted for _, accepted in found)

    print_table(
        [
            "Place",
            "Pace",
            "Cut by",
            "Median delay of an accept, s",
            "One decision, %",
            "Accepted, %",
            "Strangers, %",
        ],
        (
            [
                *key,
                float(np.median([at for found in own for at, accepted in found if accepted] or [np.nan])),
                share(own, lambda found: len(found) == 1),
                share(own, passed),
                share(strangers, passed),
            ]
            for key, (strangers, own) in sorted(rows.items())
        ),
    )


if __name__ == "__main__":
    main()
