"""Times this board on the bundled voices, with nothing else installed."""

import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ..audio.folders import VOICES, people_in
from ..audio.listening import listen
from ..native.binding import BEST_KERNEL, Floats
from ..verifier import Verifier

RATE = 16000
CROWD = 30

_BUDGET_SECONDS = 0.3
_LEAST_RUNS = 3
_BLOCK = RATE // 50


def best_seconds(work: Callable[[], object]) -> float:
    """The best of several runs: on a busy machine, the others time its other work."""
    times: list[float] = []
    while len(times) < _LEAST_RUNS or sum(times) < _BUDGET_SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def demo_takes() -> list[list[Floats]]:
    """Each voice's four recordings."""
    return [
        [soundfile.read(path, dtype="float32")[0] for path in paths] for paths in people_in(VOICES).values()
    ]


def board() -> dict[str, str]:
    tree = Path("/proc/device-tree/model")
    name = tree.read_text(errors="replace").strip("\0") if tree.exists() else platform.machine()
    return {"board": name, "kernel": BEST_KERNEL, "python": platform.python_version()}


def timings() -> Iterator[tuple[str, float]]:
    """Seconds for each piece of work, in a temporary store."""
    voices = demo_takes()
    attempt = np.resize(voices[0][-1], 3 * RATE)
    at_48_khz = soxr.resample(attempt, RATE, 48000), 48000
    with tempfile.TemporaryDirectory() as folder, Verifier(store := Path(folder) / "bench.db") as verifier:

        def enrol(number: int) -> None:
            verifier.enroll(
                str(number), [(take, RATE) for take in voices[number % len(voices)][:-1]], replace=True
            )

        def stream() -> None:
            session = verifier.begin_verify("0", RATE)
            for block in attempt.reshape(-1, _BLOCK):
                session.feed(block)
            session.finish()

        def reopen() -> None:
            with Verifier(store) as fresh:
                fresh.verify("0", (attempt, RATE))

        for number in range(CROWD):
            enrol(number)
        frontend = verifier.stored_setup().model.frontend
        works: dict[str, Callable[[], object]] = {
            "front end alone, 3 s": lambda: listen(frontend, (attempt, RATE)),
            "verify 3 s": lambda: verifier.verify("0", (attempt, RATE)),
            "verify 3 s at 48 kHz": lambda: verifier.verify("0", at_48_khz),
            "verify 3 s in blocks of 20 ms": stream,
            f"identify 3 s among {CROWD}": lambda: verifier.identify((attempt, RATE)),
            "open the store and verify 3 s": reopen,
            "enrol three takes, synced": lambda: enrol(CROWD),
        }
        for label, work in works.items():
            yield label, best_seconds(work)
