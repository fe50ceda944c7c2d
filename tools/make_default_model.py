"""Trains the bundled model on SPEECH/train, and sets its thresholds on SPEECH/bench.

python tools/make_default_model.py SPEECH
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from speech import hear_benchmarks, mode_of, print_table, scenarios

from edgesv.choices import Setup
from edgesv.folders import people_in
from edgesv.parallel import in_parallel
from edgesv.settings import RECIPES
from edgesv.simulation import RATE, SimulatedDoor
from edgesv.systems import MODES, SYSTEM_NAMES
from edgesv.threshold import REFERENCE_RATE, Threshold

# Other crowds and doors will be harder than the hardest that was measured.
MARGIN_DECADES = 0.25


def add_door_copies(source, corpus):
    """Gives each speaker a simulated door, so that a door's sound alone does not pass for a voice."""
    for number, (speaker, paths) in enumerate(people_in(source).items()):
        door = SimulatedDoor(np.random.default_rng([1, number]))
        (corpus / speaker).mkdir()
        for index, path in enumerate(paths):
            samples, rate = soundfile.read(path)
            samples = soxr.resample(samples, rate, RATE)
            versions = [samples, door.record(samples)]
            # The SVM background takes each speaker's first recording, so half of those are at a door.
            for version, audio in enumerate(versions if number % 2 else versions[::-1]):
                soundfile.write(corpus / speaker / f"{index:04}-{version}.wav", audio, RATE, "FLOAT")


def measure_threshold(setup, benchmarks):
    """A threshold that is strict enough for every task and kind of store of this mode."""
    rates = [1 - 10 * REFERENCE_RATE, 1 - REFERENCE_RATE]
    people, loose, strict = np.transpose(
        [
            [scenario.people, *np.quantile(trials.impostor, rates, method="higher")]
            for task, sites in benchmarks.items()
            if mode_of(task) == setup.mode
            for scenario, trials in scenarios(setup, sites).items()
        ]
    )
    growth = 0
    if setup.parts.rises_in_a_crowd:
        largest = people.max()
        growth = max(0, (strict[people == largest].max() - strict[people == 1].max()) / np.log10(largest))
    per_decade = np.mean(strict - loose)
    level = (strict - growth * np.log10(people)).max() + MARGIN_DECADES * per_decade
    return Threshold(*(round(float(value), 4) for value in (level, per_decade, growth)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "edgesv/data/default.esv")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        add_door_copies(args.speech / "train", Path(folder))
        model, summary = train([Path(folder)], RECIPES["default"], Path(folder), auto_tau=True)
    print(summary)
    benchmarks = hear_benchmarks(args.speech, model)
    measured = in_parallel(
        lambda system: {mode: measure_threshold(Setup(model, mode, system), benchmarks) for mode in MODES},
        SYSTEM_NAMES,
    )
    thresholds = dict(zip(SYSTEM_NAMES, measured, strict=True))
    replace(model, thresholds=thresholds).save(args.out)
    print_table(
        ["System", *MODES], ([system, *map(tuple, modes.values())] for system, modes in thresholds.items())
    )


if __name__ == "__main__":
    main()
