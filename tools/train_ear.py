"""Trains the two small networks that are compiled into the core, and writes their weights into csrc/.

    python tools/train_ear.py ear SPEECH --soundfont /usr/share/sounds/sf2/FluidR3_GM.sf2
    pip install -e .
    python tools/train_ear.py sameness SPEECH --soundfont /usr/share/sounds/sf2/FluidR3_GM.sf2

The second stage listens through the installed core, so install between the two and after them.
It needs the programs fluidsynth and espeak-ng.
"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np
from hearing import fitting
from hearing.examples import example
from hearing.layers import write_c
from hearing.sameness import crowd
from hearing.scenes import Library
from rigs.store import released_model

from edgesv.evaluation.parallel import with_progress

CORE = Path(__file__).parents[1] / "csrc"
_BATCH = 200  # scenes that a process makes at once


def _batch(number):
    return np.concatenate([_make(np.random.default_rng([number, index])) for index in range(_BATCH)])


def generate(make, count):
    """On every core. The processes are forked, and so share the library."""
    global _make
    _make, batches = make, range(max(1, count // _BATCH))
    with multiprocessing.get_context("fork").Pool() as pool:
        return np.concatenate(list(with_progress(pool.imap(_batch, batches), "Scenes", len(batches))))


def train_ear(library, effort):
    examples = generate(lambda random: example(library, random)[None], int(100_000 * effort))
    weights = fitting.fit_ear(examples, int(12_000 * effort)).cpu().core_weights()
    write_c(CORE / "ear_weights.c", "esv_ear_weights", weights, "The ear's weights")


def train_sameness(library, effort):
    frontend = released_model().network_frontend
    rows = generate(lambda random: crowd(library, frontend, random), int(36_000 * effort))
    weights = fitting.fit_sameness(rows, int(8000 * effort)).cpu().core_weights()
    write_c(CORE / "sameness_weights.c", "esv_sameness_weights", weights, "The weights that measure sameness")


def main():
    stages = {"ear": train_ear, "sameness": train_sameness}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=stages)
    parser.add_argument("speech", type=Path, help="a speech folder; see docs/accuracy.md")
    parser.add_argument("--soundfont", type=Path, required=True, help="a General MIDI set of instruments")
    parser.add_argument("--effort", type=float, default=1, help="0.01 gives a trial run")
    args = parser.parse_args()
    stages[args.stage](Library(args.speech, args.soundfont, args.effort), args.effort)


if __name__ == "__main__":
    main()
