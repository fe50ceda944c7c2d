"""Error rates on SPEECH/bench, as the tables and the plot of docs/accuracy.md.

python tools/accuracy.py SPEECH [--model FILE] [--trials FOLDER] [--tables NAME...]
    [--peer FILE.onnx] [--plot FILE]
"""

import argparse
from copy import replace
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
from fusion import fit_scale, fit_weights, rescored
from rigs.crowds import BENCHMARK, ROUTES, all_runs, along
from rigs.speech import (
    GENUINE,
    GROUPS,
    STRANGER,
    WRONG_PHRASE,
    accepted,
    as_trials,
    hear_benchmarks,
    mode_of,
    print_table,
    run_scenario,
)
from rigs.store import released_model

from edgesv.audio.folders import people_in
from edgesv.evaluation.metrics import Trials, pooled
from edgesv.evaluation.plot import save_det
from edgesv.evaluation.trials import groups_of
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM, PAPER_SYSTEMS
from edgesv.native.records import TERMS
from edgesv.native.settings import REFERENCE_RATE, VOICE_MODES

LARGEST = GROUPS[0]
TASKS = {
    "phrase-quiet": ("desk", "desk"),
    "phrase-door": ("door", "door"),
    "phrase-moved": ("desk", "door"),
    "free-quiet": ("desk", "desk"),
    "free-door": ("door", "door"),
}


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
    def __init__(self, speech, model, folder):
        def weighed(run, fusion):
            return run._replace(
                rows=rescored(run.rows, (fusion.narrow if run.narrow else fusion.wide).weights)
            )

        self.speech, self.model = speech, model
        self.all = {
            mode: [weighed(run, model.fusion[mode]) for run in all_runs(speech, model, mode, folder)]
            for mode in VOICE_MODES
        }
        self.runs = {
            (task, run.scenario): run.rows
            for task, route in TASKS.items()
            for run in self.all[mode_of(task)]
            if (run.crowd, run.route) == (BENCHMARK, route)
        }

    def threshold(self, task):
        return Setup(self.model, mode_of(task), DEFAULT_SYSTEM).threshold(REFERENCE_RATE, 1)

    def by_scenario(self, cell):
        scenarios = dict.fromkeys(scenario for _, scenario in self.runs)
        rows = (
            [one, *(cell(task, self.runs[task, one]) if (task, one) in self.runs else "" for task in TASKS)]
            for one in scenarios
        )
        print_table(["Enrolled", *TASKS], rows)

    def default(self):
        """Equal error rate / false rejects at 0.1%. Then: false accepts / worst site's / false rejects."""
        self.by_scenario(lambda _, rows: errors(as_trials(rows)))
        self.by_scenario(lambda task, rows: at_threshold(rows, self.threshold(task)))
        for task in filter(lambda task: mode_of(task) == "phrase", TASKS):
            passed = max(
                accepted(self.runs[task, str(one)], self.threshold(task), WRONG_PHRASE) for one in GROUPS
            )
            print(f"{task}: at most {passed:.2f}% of wrong phrases are accepted")

    def simulated(self):
        """False accepts / worst site's / false rejects, over all crowds and kinds of store."""

        def cell(mode, route):
            rows = [run.rows for run in self.all[mode] if run.crowd != BENCHMARK and run.route == route]
            return at_threshold(np.concatenate(rows), self.threshold(mode))

        print_table(
            ["Enrolled at", "Tried at", *VOICE_MODES],
            ([*route, *(cell(mode, route) for mode in VOICE_MODES)] for route in ROUTES),
        )

    def left_out(self):
        """The same, with weights and a threshold that were fitted without the corpus."""

        def of(runs, corpus, wanted):
            parts = (
                run._replace(rows=run.rows[np.char.startswith(run.rows["site"], corpus) == wanted])
                for run in runs
            )
            return [run for run in parts if len(run.rows) and not run.narrow]

        def row(mode, corpus):
            weights = fit_scale(of(self.all[mode], corpus, False), mode)
            rows = np.concatenate([run.rows for run in of(self.all[mode], corpus, True)])
            return mode, f"`{corpus}`", at_threshold(rescored(rows, weights), self.threshold(mode))

        corpora = {
            mode: {
                str(site).rstrip("0123456789")
                for run in self.all[mode]
                for site in np.unique(run.rows["site"])
            }
            for mode in VOICE_MODES
        }
        print_table(
            ["Mode", "Left out", "Errors"],
            (row(mode, one) for mode in VOICE_MODES for one in sorted(corpora[mode])),
        )

    def largest_runs(self, model, system=DEFAULT_SYSTEM, heard=None):
        heard = heard or hear_benchmarks(self.speech, model, system)
        for task, route in TASKS.items():
            places = {"desk": heard[f"{mode_of(task)}-quiet"], "door": heard[f"{mode_of(task)}-door"]}
            yield task, run_scenario(Setup(model, mode_of(task), system), along(route, places), LARGEST)

    def ablation(self):
        """Equal error rate / false rejects at 0.1%, with 15 enrolled. Each cell has its own three weights."""

        def refitted(runs, without=None):
            for _, rows in runs:
                kept = [term != without and not term.startswith(("quiet", "shared")) for term in TERMS]
                (rows := rows.copy())["terms"] *= kept
                yield errors(as_trials(rescored(rows, fit_weights([rows], level=False), handicap=0)))

        def changed(**networks):
            return self.largest_runs(replace(self.model, networks=self.model.networks._replace(**networks)))

        whole, teacher = list(changed()), released_model().networks.speaker
        rows = {"nothing": [*refitted(whole)]}
        rows |= {f"the {term} term": [*refitted(whole, term)] for term in ("network", "mixture", "phrase")}
        with mock.patch("edgesv.scoring.fused.MAX_POOLED", 0):
            rows["adaptation to the site"] = [*refitted(changed())]
        rows["training behind the cleaner"] = [*refitted(changed(speaker=teacher))]
        rows["that and the cleaner"] = [*refitted(changed(speaker=teacher, cleaner=None))]
        print_table(["Without", *TASKS], ([part, *cells] for part, cells in rows.items()))

    def papers(self):
        """Equal error rate / false accepts / false rejects, with 15 enrolled."""
        heard = hear_benchmarks(self.speech, self.model, "static")

        def cells(system):
            for task, rows in self.largest_runs(self.model, system, heard):
                threshold = Setup(self.model, mode_of(task), system).threshold(REFERENCE_RATE, LARGEST.people)
                far, frr = (trials := as_trials(rows)).errors_at(threshold)
                yield f"{trials.eer():.2f} / {far:.2f} / {frr:.0f}"

        print_table(["System", *TASKS], ([f"`{name}`", *cells(name)] for name in PAPER_SYSTEMS))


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
    tables = "default", "simulated", "left_out", "ablation", "papers"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--trials", type=Path, help="a folder that keeps this model's trials between runs")
    parser.add_argument("--tables", nargs="*", choices=tables, default=tables)
    parser.add_argument("--peer", type=Path, help="an ONNX speaker model to compare with")
    parser.add_argument("--plot", type=Path, help="where to draw the DET curves")
    args = parser.parse_args()
    benchmarks = Benchmarks(args.speech, load_model(args.model), args.trials)
    for table in (getattr(benchmarks, name) for name in args.tables):
        print(f"\n{table.__doc__}")
        table()
    curves = {task: as_trials(benchmarks.runs[task, str(LARGEST)]) for task in TASKS if "moved" not in task}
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
