"""Error rates of a model's systems on SPEECH/bench, as the tables of docs/accuracy.md.

python tools/accuracy.py SPEECH [--model FILE] [--systems NAME...]
"""

import argparse
from pathlib import Path

from speech import hear_benchmarks, mode_of, print_table, scenarios

from edgesv.choices import Setup
from edgesv.model import load_model
from edgesv.systems import SYSTEM_NAMES
from edgesv.threshold import REFERENCE_RATE


def rows(model, system, benchmarks):
    setups = {task: Setup(model, mode_of(task), system) for task in benchmarks}
    results = {task: scenarios(setups[task], sites) for task, sites in benchmarks.items()}
    for enrolled in next(iter(results.values())):
        yield [
            f"`{system}`",
            enrolled,
            *(cell(setups[task], enrolled, found.get(enrolled)) for task, found in results.items()),
        ]


def cell(setup, scenario, trials):
    if not trials:
        return ""
    far, frr = trials.errors_at(setup.threshold(REFERENCE_RATE, scenario.people))
    return f"{trials.eer():.2f} / {far:.2f} / {frr:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--systems", nargs="+", choices=SYSTEM_NAMES, default=list(SYSTEM_NAMES))
    args = parser.parse_args()
    model = load_model(args.model)
    benchmarks = hear_benchmarks(args.speech, model)
    print("Each cell, in percent: equal error rate / false accepts / false rejects at the default threshold.")
    table = (row for system in args.systems for row in rows(model, system, benchmarks))
    print_table(["System", "Enrolled", *benchmarks], table)


if __name__ == "__main__":
    main()
