"""Measures what grows with the people in a store: CPU time, memory, size, and the bytes written."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from rigs.store import CORI, JOHN, THIRD, commit

from edgesv import Verifier
from edgesv.events import timestamp
from edgesv.model.systems import DEFAULT_SYSTEM, SYSTEM_NAMES
from edgesv.people.roster import Roster
from edgesv.storage.store import Store
from edgesv.verifier import handle_of

ROUNDS = 9
COLD = """
import sys, time, soundfile
from edgesv import Verifier
start = time.process_time()
door = Verifier(sys.argv[1])
door.verify("john", sys.argv[2]) if sys.argv[3] == "verify" else door.identify(sys.argv[2])
spent = time.process_time() - start
print([1000 * spent, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000])
"""


def build(path, people, system, model=None):
    """John comes last, which is the worst place for anything that walks the list."""
    with Verifier(path, system=system, model=model) as door:
        if people > 1:
            door.enroll("cori", CORI[:3])
            takes = list(map(handle_of(door).hear, CORI[:3]))
            with closing(Store(path)) as store, store.transaction(write=True):
                roster = Roster.load(store)
                for number in range(people - 2):
                    roster.add(f"resident {number}", takes)
        door.enroll("john", JOHN[:3])


def cold(path, job):
    """Milliseconds from opening the store to a decision, and the process's peak megabytes."""
    return json.loads(subprocess.check_output([sys.executable, "-c", COLD, path, JOHN[3], job]))


def cpu_ms(call):
    start = time.process_time()
    call()
    return 1000 * (time.process_time() - start)


def written_kb(call):
    def so_far():
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    before = so_far()
    call()
    return (so_far() - before) / 1000


def writes(door):
    log = partial(commit, door, seen={"john": timestamp()}, lines=[("john", {"line": "x" * 120})])
    learn = partial(commit, door, {"john": [handle_of(door).hear(JOHN[3])]})
    learn()
    return {
        "written kB: enrol": written_kb(partial(door.enroll, "third", THIRD[:3])),
        "written kB: log an entry": statistics.mean(written_kb(log) for _ in range(50)),
        "written kB: learn": written_kb(learn),
        "written kB: remove": written_kb(partial(door.remove, "third")),
    }


def measure(paths, identifies):
    """Sizes take turns within a round, so that a busy machine slows them alike."""
    doors = {size: Verifier(path) for size, path in paths.items()}
    samples = {size: {} for size in paths}
    for _ in range(ROUNDS):
        for size, door in doors.items():
            calls = {"verify": partial(door.verify, "john", JOHN[3])}
            if identifies:
                calls["identify"] = partial(door.identify, JOHN[3])
            for job, call in calls.items():
                milliseconds, megabytes = cold(paths[size], job)
                found = {f"cold {job} ms": milliseconds, f"cold {job} MB": megabytes}
                found[f"warm {job} ms"] = statistics.median(cpu_ms(call) for _ in range(7))
                for label, value in found.items():
                    samples[size].setdefault(label, []).append(value)
    results = {}
    for size, door in doors.items():
        with door:
            results[size] = {label: statistics.median(values) for label, values in samples[size].items()}
            results[size] |= {"file kB": paths[size].stat().st_size / 1000} | writes(door)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", nargs="*", type=int, default=[10, 1000, 10_000])
    parser.add_argument("--system", choices=SYSTEM_NAMES, default=DEFAULT_SYSTEM)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}.db") for size in args.people}
        for size, path in paths.items():
            build(path, size, args.system)
        results = measure(paths, identifies=args.system == DEFAULT_SYSTEM)
    (fewest, base), *_, (most, last) = results.items()
    print(f"{'people':26}", *(f"{size:10,}" for size in results))
    for label in base:
        print(f"{label:26}", *(f"{found[label]:10,.1f}" for found in results.values()))
    print(f"kB for each person: {(last['file kB'] - base['file kB']) / (most - fewest):.1f}")
    flat = "cold verify ms", "cold verify MB", "written kB: enrol"
    grown = [label for label in flat for found in results.values() if found[label] > 1.5 * base[label]]
    return f"FAILED: {grown} grew past 1.5 times" if grown else 0


if __name__ == "__main__":
    sys.exit(main())
