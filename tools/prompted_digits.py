"""What prompted mode lets through.

    python tools/prompted_digits.py SPEECH

It needs espeak-ng, whose voices read strings in one breath at simulated doors.
"""

import argparse
import io
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr
from rigs.speech import RATE, print_table, recordings_of

import edgesv
from edgesv.native.rules import repeats
from edgesv.people.prompts import ENROLLMENT_PROMPTS
from edgesv.training.simulation import SimulatedDoor
from edgesv.verifier import handle_of

STEP = RATE // 100
LANGUAGES, VOICES = ("en", "de", "es", "cmn", "yue", "vi"), ("m1", "m3", "f2", "f4")


def cut_digits(samples):
    """At the quietest moment near each fifth of the speech, as someone with an editor would."""
    power = np.convolve(samples[: len(samples) // STEP * STEP].reshape(-1, STEP).var(1), np.ones(8), "same")
    loud = np.flatnonzero(power > power.max() / 100)
    around = [loud[len(loud) * (3 * k - 1) // 15 : len(loud) * (3 * k + 1) // 15] for k in range(1, 5)]
    return np.split(samples, [STEP * (own[0] + power[own[0] : own[-1]].argmin()) for own in around])


def spliced(answers, random):
    """A new string from their digits."""
    pieces = {
        digit: piece for prompt, own in answers for digit, piece in zip(prompt, cut_digits(own), strict=True)
    }
    prompt = "".join(random.permutation(list(pieces))[:5])
    return prompt, np.concatenate([pieces[digit] for digit in prompt])


def slowed(samples, random):
    """The pauses have the colour and the level of the recording's quietest moment."""
    quietest = min(np.array_split(samples, len(samples) // 1600), key=np.std)
    colour = quietest * np.hanning(len(quietest))
    pauses = (np.convolve(random.standard_normal(2 * RATE), colour, "same") for _ in range(5))
    pieces = zip(cut_digits(samples), pauses, strict=True)
    return np.concatenate([np.r_[piece, pause * quietest.std() / pause.std()] for piece, pause in pieces])


def try_person(door, takes, answers, found, random, in_one_breath):
    try:
        door.enroll("someone", {prompt: (own, RATE) for prompt, own in takes}, replace=True)
    except edgesv.EnrollmentError:
        found["Enrolment refused"].append(True)
        return
    found["Enrolment refused"].append(False)
    handle = handle_of(door)

    def passes(samples, prompt):
        return door.verify("someone", (samples, RATE), prompt=prompt).accepted

    for prompt, samples in answers:
        at = random.integers(5)
        wrong = prompt[:at] + str((int(prompt[at]) + random.integers(1, 10)) % 10) + prompt[at + 1 :]
        found["The right digits"].append(passes(samples, prompt))
        found["A replay, for another prompt"] += [
            passes(samples, other) for other, _ in answers[:4] if other != prompt
        ]
        found["One digit wrong"].append(passes(samples, wrong))
    if in_one_breath:
        return
    found["With 2 s between the digits"].append(passes(slowed(answers[0][1], random), answers[0][0]))
    heard = [handle.setup.take(handle.hear((samples, RATE))) for _, samples in answers]
    prompt, splice = spliced(answers, random)
    for how, samples in ("as it is", splice), ("through another room", SimulatedDoor(random).record(splice)):
        found[f"A splice, {how}"].append(passed := passes(samples, prompt))
        is_copy = repeats(handle.setup.take(handle.hear((samples, RATE))), heard)
        found[f"The same, {how}, if the door heard its sources"].append(passed and not is_copy)


def benchmark_people(task):
    for site in map(recordings_of, sorted(task.iterdir())):
        for name in site["enroll"]:
            yield [
                [
                    (path.stem, own)
                    for path, own in zip(site["paths"][part][name], site[part][name], strict=True)
                ]
                for part in ("enroll", "test")
            ]


def synthetic_people(random):
    for voice in (f"{language}+{voice}" for language in LANGUAGES for voice in VOICES):
        door = SimulatedDoor(random)

        def say(prompt, voice=voice, door=door):
            pace = "-s", str(random.integers(130, 190)), "-p", str(random.integers(42, 58))
            wave = subprocess.check_output(["espeak-ng", "-v", voice, *pace, "--stdout", " ".join(prompt)])
            return prompt, door.record(
                np.pad(soxr.resample(*soundfile.read(io.BytesIO(wave)), RATE), RATE // 5)
            )

        prompts = ["".join(map(str, random.permutation(10)[:5])) for _ in range(6)]
        yield [*map(say, ENROLLMENT_PROMPTS)], [*map(say, prompts)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path)
    bench, random = parser.parse_args().speech / "bench", np.random.default_rng(0)
    crowds = {task: benchmark_people(bench / task) for task in ("prompted-quiet", "prompted-door")}
    crowds["eSpeak NG"] = synthetic_people(random)
    columns = {crowd: defaultdict(list) for crowd in crowds}
    with tempfile.TemporaryDirectory() as folder, edgesv.Verifier(f"{folder}/store", mode="prompted") as door:
        for crowd, people in crowds.items():
            for takes, answers in people:
                try_person(door, takes, answers, columns[crowd], random, crowd == "eSpeak NG")
    rows = (
        [what, *(100 * float(np.mean(own[what])) if what in own else "" for own in columns.values())]
        for what in columns["prompted-quiet"]
    )
    print_table(["Percent accepted", *crowds], rows)


if __name__ == "__main__":
    main()
