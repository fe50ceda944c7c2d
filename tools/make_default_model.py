"""Makes the bundled model, in stages. Each keeps its work in FOLDER, and the same command goes on from there.

    python tools/make_default_model.py SPEECH FOLDER --soundfont /usr/share/sounds/sf2/FluidR3_GM.sf2

It learns from SPEECH/train, SPEECH/noise and SPEECH/rooms, and sets its thresholds on SPEECH/bench.
"""

import argparse
import tempfile
from copy import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from fusion import fit_fusion, fit_threshold
from rigs.crowds import all_runs
from rigs.speech import hear_benchmarks, paper_scenarios, print_table, runs_of
from rigs.store import released_model

from edgesv.audio.folders import people_in
from edgesv.evaluation.parallel import in_parallel
from edgesv.model.model import DEFAULT_PATH, load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM, PAPER_SYSTEMS, SYSTEM_NAMES
from edgesv.native.network import Networks, pack_network, unpack_network
from edgesv.native.records import TERMS
from edgesv.native.settings import MODES, VOICE_MODES, Fusion, Scale, Threshold
from edgesv.training.recipes import RECIPES
from edgesv.training.simulation import RATE, SimulatedDoor
from edgesv.training.training import train_mixture

_ROUGH = tuple(
    {"network": 10, "one": -1}.get(term, 0) for term in TERMS
)  # it stands in until they are fitted
_PHRASE = Fusion(
    wide=Scale(_ROUGH, least_phrase=(0.31, 0.4), least_word=(0.18, 0.24), most_misplaced=(0.22, 0.21)),
    narrow=Scale(_ROUGH, least_phrase=(0.34, 0.44), least_word=(0.21, 0.26), most_misplaced=(0.25, 0.22)),
    person_prior=0.5,
    ubm_prior=0.04,
    least_belonging=-0.6,
    usual_sameness=0.15,
    handicap=22.5,
    noisier_share=1,
)
_DIGITS = Scale(_ROUGH, least_phrase=(0.33, 0.38), least_word=(0.18, 0.22), most_misplaced=(0.3, 0.24))
FUSION = {
    "phrase": _PHRASE,
    "free": _PHRASE._replace(ubm_prior=0.02, least_belonging=-0.5, usual_sameness=0.12),
    "prompted": _PHRASE._replace(wide=_DIGITS, narrow=_DIGITS),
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


def measure_threshold(setup, benchmarks):
    scenarios, runs = zip(*runs_of(setup, benchmarks, paper_scenarios(setup.mode)), strict=True)
    return fit_threshold(runs, [one.people for one in scenarios] if setup.parts.rises_in_a_crowd else None)


def papers_model(speech):
    """The mixture, with the thresholds of the papers' systems."""
    with tempfile.TemporaryDirectory() as folder:
        add_door_copies(speech / "train", Path(folder))
        model, summary = train_mixture([Path(folder)], RECIPES["default"], Path(folder), auto_tau=True)
    print(summary, flush=True)
    thresholds = {system: dict.fromkeys(MODES, Threshold(3, 1)) for system in SYSTEM_NAMES}
    model = replace(model, thresholds=thresholds, fusion=FUSION)
    benchmarks = hear_benchmarks(speech, model, "static")
    measured = in_parallel(
        lambda system: {
            mode: measure_threshold(Setup(model, mode, system), benchmarks) for mode in VOICE_MODES
        },
        PAPER_SYSTEMS,
    )
    return replace(model, thresholds=thresholds | dict(zip(PAPER_SYSTEMS, measured, strict=True)))


def networks(args):
    from embedding.training import train_networks

    teacher = unpack_network(released_model().networks.speaker)
    layers = train_networks(args.voices or args.speech, args.soundfont, teacher, args.folder, args.effort)
    return Networks(*map(pack_network, layers))


def model_stage(path, make):
    if not path.exists():
        make().save(path)
    return load_model(path)


def fitted(model, speech, folder, mode):
    """Nobody is refused for a score, which has no scale yet."""
    lenient = {name: own._replace(least_belonging=-1e6) for name, own in FUSION.items()}
    return fit_fusion(FUSION[mode], all_runs(speech, replace(model, fusion=lenient), mode, folder), mode)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path, help="a speech folder; see docs/accuracy.md")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--soundfont", type=Path, required=True, help="a General MIDI set of instruments")
    parser.add_argument("--voices", type=Path, help="a larger speech folder, for the networks alone")
    parser.add_argument("--effort", type=float, default=1, help="0.02 gives a trial run of the networks")
    parser.add_argument("--out", type=Path, default=DEFAULT_PATH)
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    papers = model_stage(args.folder / "papers.esv", lambda: papers_model(args.speech))
    model = model_stage(args.folder / "networks.esv", lambda: replace(papers, networks=networks(args)))
    model = replace(
        model, thresholds=model.thresholds | {DEFAULT_SYSTEM: dict.fromkeys(MODES, Threshold(3, 1))}
    )
    model = replace(model, fusion={mode: fitted(model, args.speech, args.folder, mode) for mode in MODES})
    model.save(args.out)
    rows = (
        [f"{mode}, {band}", *getattr(own, band).weights]
        for mode, own in model.fusion.items()
        for band in Fusion._fields[:2]
    )
    print_table(["Mode", *TERMS], rows)


if __name__ == "__main__":
    main()
