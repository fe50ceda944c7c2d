"""Error rates on SPEECH/bench, as the tables and the plot of docs/accuracy.md.

python tools/accuracy.py SPEECH [--model FILE] [--tables NAME...] [--peer FILE.onnx] [--plot FILE]
"""

import argparse
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
from fusion import fit_fusion, rescored
from rigs.speech import (
    GENUINE,
    GROUPS,
    SCENARIOS,
    STRANGER,
    WRONG_PHRASE,
    accepted,
    as_trials,
    hear_benchmarks,
    mode_of,
    other_crowd,
    print_table,
    run_scenario,
)

from edgesv.audio.folders import people_in
from edgesv.evaluation.metrics import Trials, pooled
from edgesv.evaluation.plot import save_det
from edgesv.evaluation.trials import groups_of
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM, PAPER_SYSTEMS
from edgesv.native.records import TERMS
from edgesv.native.settings import REFERENCE_RATE

LARGEST = GROUPS[0]


def errors(trials):
    return f"{trials.eer():.2f} / {trials.frr_at(REFERENCE_RATE):.1f}"


def at_threshold(rows, threshold):
    worst = max(
        accepted(rows[rows["site"] == site], threshold, STRANGER)
        for site in set(rows["site"][rows["kind"] == STRANGER])
    )
    far, frr = accepted(rows, threshold, STRANGER), 100 - accepted(rows, threshold, GENUINE)
    return f"{far:.2f} / {worst:.2f} / {frr:.1f}"


class Benchmarks:
    def __init__(self, speech, model):
        self.model, self.sites = model, hear_benchmarks(speech, model)
        self.runs = {
            (task, scenario): run_scenario(self.setup(task), sites, scenario)
            for task, sites in self.sites.items()
            for scenario in SCENARIOS[mode_of(task)]
        }
        self.other_crowd = dict(zip(GROUPS, other_crowd(speech, model), strict=True))

    def setup(self, task, system=DEFAULT_SYSTEM):
        return Setup(self.model, mode_of(task), system)

    def threshold(self, task):
        return self.setup(task).threshold(REFERENCE_RATE, 1)

    def runs_like(self, task):
        return [rows for (other, _), rows in self.runs.items() if mode_of(other) == mode_of(task)]

    def by_scenario(self, cell):
        scenarios = dict.fromkeys(scenario for _, scenario in self.runs)
        rows = (
            [
                one,
                *(
                    cell(task, self.runs[task, one]) if (task, one) in self.runs else ""
                    for task in self.sites
                ),
            ]
            for one in scenarios
        )
        print_table(["Enrolled", *self.sites], rows)

    def default(self):
        """Equal error rate / false rejects at 0.1%. Then: false accepts / worst site's / false rejects."""
        self.by_scenario(lambda _, rows: errors(as_trials(rows)))
        self.by_scenario(lambda task, rows: at_threshold(rows, self.threshold(task)))
        cells = (at_threshold(rows, self.threshold("free")) for rows in self.other_crowd.values())
        print_table(["Enrolled", *GROUPS], [["The other crowd", *cells]])
        for task in self.sites:
            if mode_of(task) == "phrase":
                passed = max(
                    accepted(self.runs[task, one], self.threshold(task), WRONG_PHRASE) for one in GROUPS
                )
                print(f"{task}: at most {passed:.2f}% of wrong phrases are accepted")

    def left_out(self):
        """The same at a threshold, and with weights, that were fitted without each site's corpus."""

        def of(rows, corpus, wanted):
            return rows[np.char.startswith(rows["site"], corpus) == wanted]

        def cell(task, scenario):
            if mode_of(task) == "free":
                return at_threshold(rescored(self.other_crowd[scenario], readers), readers_threshold.level)
            parts = [
                rescored(of(self.runs[task, scenario], corpus, True), fits[corpus][0]) for corpus in fits
            ]
            for part, (_, threshold) in zip(parts, fits.values(), strict=True):
                part["score"] -= threshold.level
            return at_threshold(np.concatenate(parts), 0)

        corpora = {site.name.rstrip("0123456789") for site in self.sites["phrase-door"]}
        fits = {
            corpus: fit_fusion([of(rows, corpus, False) for rows in self.runs_like("phrase")])
            for corpus in corpora
        }
        readers, readers_threshold = fit_fusion(self.runs_like("free"))
        tasks = "phrase-quiet", "phrase-door", "free-elsewhere"
        print_table(["Enrolled", *tasks], ([one, *(cell(task, one) for task in tasks)] for one in GROUPS))

    def ablation(self):
        """Equal error rate / false rejects at 0.1%, with 15 enrolled. The weights are fitted afresh."""

        def without(task, terms):
            runs = [rows.copy() for rows in (self.runs[task, LARGEST], *self.runs_like(task))]
            for rows in runs:
                rows["terms"][:, [TERMS.index(term) for term in terms]] = 0
            return errors(as_trials(rescored(runs[0], fit_fusion(runs[1:])[0])))

        def unadapted(task):
            with mock.patch("edgesv.scoring.fused.MAX_POOLED", 0):
                rows = run_scenario(self.setup(task), self.sites[task], LARGEST)
            return errors(as_trials(rescored(rows, fit_fusion([rows])[0])))

        parts = {
            "nothing": [],
            "the network": ["network"],
            "the mixture": ["mixture", "quiet mixture"],
            "the phrase match": ["phrase", "quiet phrase"],
        }
        rows = [[part, *(without(task, terms) for task in self.sites)] for part, terms in parts.items()]
        print_table(
            ["Without", *self.sites], [*rows, ["adaptation to the site", *map(unadapted, self.sites)]]
        )

    def papers(self):
        """Equal error rate / false accepts / false rejects, with 15 enrolled."""

        def cell(task, system):
            trials = as_trials(run_scenario(setup := self.setup(task, system), self.sites[task], LARGEST))
            far, frr = trials.errors_at(setup.threshold(REFERENCE_RATE, LARGEST.people))
            return f"{trials.eer():.2f} / {far:.2f} / {frr:.0f}"

        print_table(
            ["System", *self.sites],
            ([f"`{name}`", *(cell(task, name) for task in self.sites)] for name in PAPER_SYSTEMS),
        )


def peer_trials(peer, task):
    """Cosines with each person's mean embedding, on the same trials."""
    parts = []
    for site in sorted(task.iterdir()):
        enrolled, tested = (
            {
                name: np.array([peer.embed(peer.features(*soundfile.read(path))) for path in paths])
                for name, paths in people_in(site / part).items()
            }
            for part in ("enroll", "test")
        )
        for group in groups_of(enrolled, LARGEST.people):
            strangers = np.concatenate([own for name, own in tested.items() if name not in group])
            for name, takes in group.items():
                mean = takes.sum(0) / np.linalg.norm(takes.sum(0))
                parts.append(Trials(tested[name] @ mean, strangers @ mean))
    return pooled(parts)


def main():
    tables = "default", "left_out", "ablation", "papers"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--tables", nargs="*", choices=tables, default=tables)
    parser.add_argument("--peer", type=Path, help="an ONNX speaker model to compare with")
    parser.add_argument("--plot", type=Path, help="where to draw the DET curves")
    args = parser.parse_args()
    benchmarks = Benchmarks(args.speech, load_model(args.model))
    for table in (getattr(benchmarks, name) for name in args.tables):
        print(f"\n{table.__doc__}")
        table()
    curves = {task: as_trials(benchmarks.runs[task, LARGEST]) for task in benchmarks.sites}
    if args.peer:
        from timing.onnx_peer import OnnxPeer

        theirs = {task: peer_trials(OnnxPeer(args.peer), args.speech / "bench" / task) for task in curves}
        print_table(["System", *theirs], [[args.peer.stem, *map(errors, theirs.values())]])
        curves |= {
            f"{task}, {args.peer.stem}": trials
            for task, trials in theirs.items()
            if mode_of(task) == "phrase"
        }
    if args.plot:
        save_det(args.plot, "15 people enrolled", curves)


if __name__ == "__main__":
    main()
