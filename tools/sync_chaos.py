"""Seeded runs of a group of doors with partitions, kills, power cuts, replays and restores."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from rigs import chaos


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--actions", type=int, default=60, help="in each run")
    args, counts = parser.parse_args(), Counter()
    for seed in range(args.first, args.first + args.runs):
        with tempfile.TemporaryDirectory() as folder:
            try:
                counts += chaos.run(Path(folder), seed, args.actions, doors=3 + seed % 3)
            except BaseException as failure:
                failure.add_note(f"seed {seed}")
                raise
    print(f"{args.runs} runs ended with the same people everywhere, and nobody who was removed")
    print(", ".join(f"{what}: {count}" for what, count in sorted(counts.items())))


if __name__ == "__main__":
    main()
