"""Any model's error rates on the benchmarks, with 15, 3 and 1 people enrolled.

python tools/error_rates.py SPEECH [--model FILE] [--modes phrase free prompted]
"""

import argparse
from pathlib import Path

from rigs.speech import GENUINE, GROUPS, STRANGER, accepted, as_trials, hear_site, print_table, run_scenario

from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.model.systems import DEFAULT_SYSTEM
from edgesv.native.settings import MODES, REFERENCE_RATE


def cells(setup, task):
    sites, threshold = (
        [hear_site(site, setup.model, setup.mode) for site in sorted(task.iterdir())],
        setup.threshold(REFERENCE_RATE, 1),
    )
    for rows in (run_scenario(setup, sites, scenario, clips=4) for scenario in GROUPS):
        trials, far = as_trials(rows), accepted(rows, threshold, STRANGER)
        frr = 100 - accepted(rows, threshold, GENUINE)
        yield f"{trials.eer():.2f} / {trials.frr_at(REFERENCE_RATE):.1f}; {far:.2f} / {frr:.1f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    args = parser.parse_args()
    model, tasks = (
        load_model(args.model),
        [(mode, f"{mode}-{place}") for mode in args.modes for place in ("quiet", "door")],
    )
    print("Equal error rate / rejected at 0.1% false accepts; false accepts / rejected at the threshold")
    rows = (
        [task, *cells(Setup(model, mode, DEFAULT_SYSTEM), args.speech / "bench" / task)]
        for mode, task in tasks
    )
    print_table(["Enrolled", *GROUPS], rows)


if __name__ == "__main__":
    main()
