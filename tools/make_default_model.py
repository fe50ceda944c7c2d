"""Trains the bundled model on SPEECH/train, and sets its thresholds on SPEECH/bench.

python tools/make_default_model.py SPEECH
"""

import argparse
import tempfile
from copy import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from fusion import fit_fusion, fit_threshold
from rigs.speech import SCENARIOS, hear_benchmarks, other_crowd, paper_scenarios, print_table, runs_of

from edgesv.audio.folders import people_in
from edgesv.evaluation.parallel import in_parallel
from edgesv.model.model import DEFAULT_PATH, load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM, PAPER_SYSTEMS, SYSTEM_NAMES
from edgesv.native.records import TERMS
from edgesv.native.settings import MODES, Fusion, Threshold
from edgesv.training.recipes import RECIPES
from edgesv.training.simulation import RATE, SimulatedDoor
from edgesv.training.training import train_mixture

_UNFITTED = (1,) * len(TERMS)
FUSION = {
    "phrase": Fusion(_UNFITTED, person_prior=0.5, ubm_prior=0.04, least_phrase=0.33, least_belonging=-0.6),
    "free": Fusion(_UNFITTED, person_prior=0.5, ubm_prior=0.02, least_phrase=0, least_belonging=-0.5),
}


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


def with_fitted_fusion(model, benchmarks, mode, others):
    setup = Setup(model, mode, DEFAULT_SYSTEM)
    weights, threshold = fit_fusion([rows for _, rows in runs_of(setup, benchmarks, SCENARIOS[mode])], others)
    fusion = model.fusion[mode]._replace(weights=weights)
    thresholds = {DEFAULT_SYSTEM: model.thresholds[DEFAULT_SYSTEM] | {mode: threshold}}
    return replace(model, fusion=model.fusion | {mode: fusion}, thresholds=model.thresholds | thresholds)


def measure_threshold(setup, benchmarks):
    scenarios, runs = zip(*runs_of(setup, benchmarks, paper_scenarios(setup.mode)), strict=True)
    return fit_threshold(runs, [one.people for one in scenarios] if setup.parts.rises_in_a_crowd else None)


def calibrated(model, speech):
    """Trials need a whole model, so it starts with weights and thresholds that they do not depend on."""
    thresholds = {system: dict.fromkeys(MODES, Threshold(0, 1)) for system in SYSTEM_NAMES}
    model = replace(model, thresholds=thresholds, fusion=FUSION)
    lenient = {mode: own._replace(least_phrase=0, least_belonging=-1e6) for mode, own in FUSION.items()}
    benchmarks = hear_benchmarks(speech, replace(model, fusion=lenient))
    model = with_fitted_fusion(model, benchmarks, "phrase", [])
    model = with_fitted_fusion(model, benchmarks, "free", other_crowd(speech, replace(model, fusion=lenient)))
    measured = in_parallel(
        lambda system: {mode: measure_threshold(Setup(model, mode, system), benchmarks) for mode in MODES},
        PAPER_SYSTEMS,
    )
    return replace(model, thresholds=model.thresholds | dict(zip(PAPER_SYSTEMS, measured, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--network", type=Path, help="from train_network.py (default: the bundled one)")
    parser.add_argument("--out", type=Path, default=DEFAULT_PATH)
    args = parser.parse_args()
    network = np.load(args.network) if args.network else load_model(None).network
    with tempfile.TemporaryDirectory() as folder:
        add_door_copies(args.speech / "train", Path(folder))
        model, summary = train_mixture([Path(folder)], RECIPES["default"], Path(folder), auto_tau=True)
    print(summary)
    model = calibrated(replace(model, network=network), args.speech)
    model.save(args.out)
    print_table(["Mode", *TERMS], ([mode, *own.weights] for mode, own in model.fusion.items()))
    print_table(
        ["System", *MODES], ([name, *map(tuple, own.values())] for name, own in model.thresholds.items())
    )


if __name__ == "__main__":
    main()
