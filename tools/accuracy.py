"""Error rates of a model's systems on SPEECH/bench, as the tables of docs/accuracy.md.

python tools/accuracy.py SPEECH [--model FILE] [--systems NAME...] [--groups N...]
"""

import argparse
from pathlib import Path

from speech import GROUP_SIZES, group_trials, hear_benchmarks, mode_of, print_table

from edgesv.choices import Setup
from edgesv.metrics import pooled
from edgesv.model import REFERENCE_RATE, load_model
from edgesv.systems import SYSTEM_NAMES


def cell(setup, sites, size):
    trials = pooled([group_trials(setup, site, size) for site in sites])
    far, frr = trials.errors_at(setup.threshold(REFERENCE_RATE))
    return f"{trials.eer():.2f} / {far:.2f} / {frr:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--systems", nargs="+", choices=SYSTEM_NAMES, default=list(SYSTEM_NAMES))
    parser.add_argument("--groups", nargs="+", type=int, default=GROUP_SIZES)
    args = parser.parse_args()
    model = load_model(args.model)
    benchmarks = hear_benchmarks(args.speech, model)
    print("Each cell, in percent: equal error rate / false accepts / false rejects at the default threshold.")
    rows = (
        [f"`{system}`", size]
        + [cell(Setup(model, mode_of(task), system), sites, size) for task, sites in benchmarks.items()]
        for system in args.systems
        for size in args.groups
    )
    print_table(["System", "Enrolled", *benchmarks], rows)


if __name__ == "__main__":
    main()
