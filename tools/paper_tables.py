"""Makes the two papers' tables and DET curves again from SPEECH/papers, for docs/method.md.

python tools/paper_tables.py SPEECH [--plots FOLDER]
"""

import argparse
import tempfile
from copy import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from rigs.speech import hear_site, print_table

from edgesv.audio.folders import people_in
from edgesv.audio.listening import listen
from edgesv.evaluation.metrics import Trials, pooled
from edgesv.evaluation.parallel import in_parallel
from edgesv.evaluation.plot import save_det
from edgesv.evaluation.trials import run_trials, score_attempts
from edgesv.model.setup import Setup
from edgesv.model.systems import PAPER_SYSTEMS
from edgesv.people.roster import temporary_roster
from edgesv.training.recipes import RECIPES
from edgesv.training.training import train

SEQUENTIAL = [name for name, system in PAPER_SYSTEMS.items() if system.scorer == "ratio"]
COMBINED = "subm-gmm+fmaplr-latest"
OWN_PRIORS = {"person_prior": 0.15, "ubm_prior": 0.3}
TAUS = 0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 100
COMPONENTS = 128, 256, 512, 1024
FOLDS, REGISTERED = 5, 100


def trained(folders, recipe, components=None):
    recipe = replace(RECIPES[recipe], components=components or RECIPES[recipe].components)
    return train(sorted(folders), recipe, Path(tempfile.gettempdir()))[0]


def with_priors(model, **priors):
    return replace(model, priors=replace(model.priors, **priors))


def telephone_copies(speakers, out):
    """300 to 3400 Hz, at 8 kHz in mu-law."""
    for speaker in speakers:
        (out / speaker.name).mkdir()
        for path in speaker.iterdir():
            samples = soxr.resample(*soundfile.read(path), 8000)
            hz = np.fft.rfftfreq(len(samples), 1 / 8000) + 1
            band = ((1 + (300 / hz) ** 12) * (1 + (hz / 3400) ** 60)) ** -0.5
            samples = np.fft.irfft(np.fft.rfft(samples) * band)
            soundfile.write(
                out / speaker.name / f"{path.stem}.wav", 0.5 * samples / abs(samples).max(), 8000, "ULAW"
            )
    return [out]


def sequential_trials(model, site, systems=SEQUENTIAL):
    """Every test recording against every person."""
    trials = in_parallel(
        lambda system: run_trials(Setup(model, "free", system), site.people, site.attempts), systems
    )
    return dict(zip(systems, trials, strict=True))


def growth(model, site, system, steps):
    """The same trials after each number of enrolments: the first few people against all test recordings."""
    first = list(site.people)[: steps[0]]
    attempts = [(speaker, speech) for speaker, speech in site.attempts if not speech.retry_reason]
    own = np.array([[speaker == name for name in first] for speaker, _ in attempts])
    with temporary_roster(Setup(model, "free", system)) as roster:
        for count, (name, takes) in enumerate(site.people.items(), 1):
            roster.add(name, takes)
            if count in steps:
                scores = np.array([roster.compare(first, speech)["score"] for _, speech in attempts])
                yield Trials(scores[own], scores[~own]).eer()


def growth_table(model, site):
    """Averaged over six orders of enrolment, so that everyone is once among the first ten."""
    people = list(site.people.items())
    steps = range(10, len(people) + 1, 10)
    orders = [
        site._replace(people=dict(people[start:] + people[:start]))
        for start in range(0, len(people), steps[0])
    ]
    rows = in_parallel(
        lambda system: [
            f"`{system}`",
            *np.mean([list(growth(model, order, system, steps)) for order in orders], 0),
        ],
        ["static", "subm-gmm", "fmaplr-latest", COMBINED],
    )
    print_table(["People enrolled", *steps], rows)


def sequential_tables(speech, plots):
    speakers = list((speech / "train").glob("libri*"))
    with tempfile.TemporaryDirectory() as folder:
        models = {
            "Read speech, 1024": trained(speakers, "sequential", 1024),
            "Telephone, 1024": trained(telephone_copies(speakers, Path(folder)), "sequential", 1024),
            "Read speech, 256": trained(speakers, "sequential"),
        }
    models["Read speech, 1024, own priors"] = with_priors(models["Read speech, 1024"], **OWN_PRIORS)
    model = models["Read speech, 1024"]
    site = hear_site(speech / "papers/sequential", model, "free")
    results = {label: sequential_trials(model, site) for label, model in models.items()}
    rows = [[f"`{system}`", *(trials[system].eer() for trials in results.values())] for system in SEQUENTIAL]
    cuts = (f"{1 - trials[COMBINED].eer() / trials['static'].eer():.1%}" for trials in results.values())
    print_table(["System", *models], [*rows, ["Cut by the last", *cuts]])
    growth_table(model, site)
    save_det(
        plots / "det-sequential.png", "Sequential adaptation, 1024 Gaussians", results["Read speech, 1024"]
    )


def hear_short(speech, model):
    people = people_in(speech / "papers/short")
    heard = in_parallel(lambda paths: [listen(model.frontend, path) for path in paths], people.values())
    return dict(zip(people, heard, strict=True))


def short_folds(model, people, system):
    """Each fold holds out two of everyone's ten sentences. The last thirty people are the impostors."""
    folds = []
    for fold in range(FOLDS):
        with temporary_roster(Setup(model, "free", system)) as roster:
            for name, clips in list(people.items())[:REGISTERED]:
                rest = clips[: 2 * fold] + clips[2 * fold + 2 :]
                roster.add(name, [clip for clip in rest if not clip.retry_reason])
            attempts = [(name, clip) for name, clips in people.items() for clip in clips[2 * fold :][:2]]
            folds.append(score_attempts(roster, attempts, strangers_only=True))
    return folds


def mean_eer(folds):
    return float(np.mean([trials.eer() for trials in folds]))


def sparse_tables(speech, plots):
    models = [
        trained((speech / "train").glob("ocean*"), "sparse-svm", components) for components in COMPONENTS
    ]
    people = hear_short(speech, models[0])
    variants = {"`map-svm`": ("map-svm", {})} | {
        f"trim, tau {tau}": ("sparse-map-svm", {"tau": tau}) for tau in TAUS
    }
    variants |= {f"l0, tau {tau}": ("sparse-map-svm", {"tau": tau, "sparse_rule": "l0"}) for tau in TAUS[:3]}

    def run(variant):
        system, priors = variant
        return [short_folds(with_priors(model, **priors), people, system) for model in models]

    results = dict(zip(variants, in_parallel(run, variants.values()), strict=True))
    rows = [[label, *map(mean_eer, columns)] for label, columns in results.items()]
    default = f"trim, tau {RECIPES['sparse-svm'].priors.tau:g}"
    pairs = zip(results[default], results["`map-svm`"], strict=True)
    cuts = (f"{1 - mean_eer(sparse) / mean_eer(dense):.1%}" for sparse, dense in pairs)
    print_table(["Gaussians", *COMPONENTS], [*rows, [f"Cut by {default}", *cuts]])
    curves = {"map-svm": pooled(results["`map-svm`"][0]), "sparse-map-svm": pooled(results[default][0])}
    save_det(plots / "det-sparse.png", "Sparse MAP, 128 Gaussians, five folds pooled", curves)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--plots", type=Path, default=Path(__file__).parents[1] / "docs")
    args = parser.parse_args()
    print("Equal error rates, in percent.")
    sequential_tables(args.speech, args.plots)
    sparse_tables(args.speech, args.plots)


if __name__ == "__main__":
    main()
