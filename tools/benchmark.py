"""Times edgesv beside its peers, then every feature through each interface, on one core and in one run.

docs/speed.md has the command and the figures. Exits with 1 if a lead or a cost is past its limit.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from kaldi import Kaldi
from rigs.speech import print_table
from threadpoolctl import threadpool_info, threadpool_limits
from timing import races
from timing.sweeps import Sweeps

from edgesv.native.binding import BEST_KERNEL, KERNELS

LEAST_LEAD = 2
LEAST_LEADS = {"A 3 s attempt": 35, "statistics, 1024": 2.5}  # by part of a race's label
MOST_IDENTIFY, MOST_COLD = {1000: 1.6, 10_000: 4}, 1.3


def race(kernel, kaldi, peer):
    """Prints the table, and returns the races whose lead is too small."""
    results = [races.attempt_race(peer)] if peer else []
    results += [races.gaussians_race(kernel, kaldi, components) for components in (64, 1024, 2048)]
    results += [races.frontend_race(kernel, kaldi), races.em_race(kaldi), races.fmaplr_race(kernel, kaldi)]
    results += [result for length in (3328, 7168) for result in races.svm_races(kernel, length)]
    rows, lost = [], []
    for work, unit, scale, times in results:
        ours = times.pop("edgesv")
        lead = min(times.values(), default=np.nan) / ours
        peers = ", ".join(f"{name} {scale * taken:.2f}" for name, taken in times.items())
        rows.append([work, unit, scale * ours, peers, f"{lead:.1f}x" if times else "no peer"])
        if lead < next((least for part, least in LEAST_LEADS.items() if part in work), LEAST_LEAD):
            lost.append(work)
    print_table(["Work", "Unit", "edgesv", "Peers", "Lead"], rows)
    return lost


def sweep(folder, peer):
    sweeps = Sweeps(folder)
    time, memory = sweeps.start_up()
    sweeps.lengths()
    identify = sweeps.crowds()
    sweeps.features(peer)
    sweeps.batch_jobs()
    sweeps.systems()
    print()
    for people in MOST_IDENTIFY:
        print(f"Identify among {people:,} takes {identify[people]:.2f}x verify.")
    print(f"A cold verify takes {time:.2f}x the imports' time and {memory:.2f}x their memory.")
    slow = [f"identify among {people:,}" for people, most in MOST_IDENTIFY.items() if identify[people] > most]
    return slow + ["cold verify"] * int(max(time, memory) > MOST_COLD)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kaldi", help="the folder of Kaldi's programs; without it Kaldi is left out")
    parser.add_argument("--peer", type=Path, help="an ONNX speaker model, such as CAM++")
    parser.add_argument("--kernel", choices=KERNELS, default=BEST_KERNEL, help="for the core's races")
    parser.add_argument("--only", choices=["races", "sweeps"])
    args = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    missed = []
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        blas = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
        print(f"edgesv kernel: {args.kernel}. NumPy {np.__version__}, BLAS kernel: {', '.join(blas)}.")
        if args.only != "sweeps":
            missed += race(args.kernel, args.kaldi and Kaldi(args.kaldi, folder), args.peer)
        if args.only != "races":
            missed += sweep(Path(folder), args.peer)
    return f"past their limits: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
