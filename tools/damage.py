"""Corrupts and truncates stores, exports and models. Each must give an edgesv error or the same decisions.

"Resealed" files get a fresh checksum after the damage, so that it reaches the parsers behind that check.
They are other files, so they may decide otherwise, but they must not crash or hang either.
"""

import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import soundfile
from rigs.store import CORI, JOHN, THIRD, commit, fork, is_quick, wait

import edgesv
from edgesv import Verifier
from edgesv.audio.folders import DIGITS, VOICES
from edgesv.model.model import DEFAULT_PATH
from edgesv.native.binding import ffi, lib
from edgesv.verifier import handle_of

ROOT = Path(__file__).parents[1]
SYSTEMS = "default", "default", "default", "subm", "subm-gmm+fmaplr-spk", "map-svm"
SAME, REFUSED, CHANGED, ACCEPTED = range(4)
VERDICTS = {SAME: "same", REFUSED: "error", CHANGED: "FAILED: changed", ACCEPTED: "accepted"}
PAGE = 1024
HEADER = ffi.sizeof("esv_file_header")


def corrupt(data, chance, hot):
    """Most of a file is plain numbers, so half of the damage aims at the `hot` ranges of its structure."""
    data = bytearray(data)
    at = chance.choice(chance.choice(hot) if chance.random() < 0.5 else range(len(data)))
    match chance.randrange(8):
        case 0:
            del data[at:]
        case 1:
            at -= at % 512
            data[at : at + 512] = chance.choice([b"\0", b"\xff"]) * len(data[at : at + 512])
        case 2:
            source = chance.choice(hot).start // PAGE * PAGE  # a write that lands on the wrong page
            at -= at % PAGE
            data[at : at + PAGE] = data[source : source + PAGE]
        case 3:
            data[at : at + 4] = chance.randbytes(4)
        case 4:
            data[at] = chance.choice(b'\0\xff-9e"[],')
        case _:
            data[at] ^= 1 << chance.randrange(8)
    return data


def reseal(data):
    if len(data) >= HEADER:
        header = ffi.from_buffer("esv_file_header *", data)
        header.size, header.checksum = len(data), (header.parts, 0)
        lib.esv_checksum(ffi.from_buffer(data) + HEADER, len(data) - HEADER, header.checksum)
    return data


def hot_pages(data):
    """Of b-trees: their headers, and the whole of each."""
    starts = [at for at in range(0, len(data), PAGE) if not at or data[at] in (2, 5, 10, 13)]
    return [range(at, at + size) for at in starts for size in (24, PAGE)] + [range(100)] * 4


def hot_parts(data):
    header = ffi.from_buffer("esv_file_header *", data)
    entries = ffi.from_buffer("esv_file_entry[]", memoryview(data)[HEADER:])[0 : header.parts]
    return [
        range(HEADER),
        range(entries[0].start),
        *(range(e.start, e.start + min(e.size, 2048)) for e in entries),
    ]


def outcome(call):
    try:
        return call()
    except edgesv.Error as error:
        assert "\n" not in str(error), error
        return None


def answers(door, heard, claims):
    return [
        outcome(lambda c=claim, s=speech: handle_of(door).decide(c, s))
        for claim in claims
        for speech in heard
    ]


class Site:
    """A store with enough rows for its b-trees to branch, and its export."""

    def __init__(self, folder, system):
        self.store, self.export = folder / f"{system}.db", folder / f"{system}.esv"
        with Verifier(self.store, system=system) as door:
            door.enroll("john", JOHN[:3])
            for number in range(14 if system == "default" else 2):
                door.enroll(f"cori {number}", CORI[:3])
            self.heard = [handle_of(door).hear(JOHN[3]), handle_of(door).hear(THIRD[3])]
            commit(door, {"john": self.heard[:1]}, lines=[("john", {"line": n}) for n in range(100)])
            door.update("john", badges=["007"], valid_until="2999-01-31", notes={"a": "[b]"})
            door.export(self.export)
            self.expected = self.answers(door)
        assert None not in self.expected

    def answers(self, door):
        return [*answers(door, self.heard, [None, "john", "cori 1"]), outcome(door.details)]

    def try_store(self, path):
        verdict = REFUSED
        if door := outcome(partial(Verifier, path)):
            with door:
                found, passes_check = self.answers(door), outcome(door.check)
                if any(one not in (None, other) for one, other in zip(found, self.expected, strict=True)):
                    return CHANGED
                if passes_check and None in found:
                    return CHANGED
                verdict = REFUSED if None in found or not passes_check else SAME
                for write in (
                    partial(door.remove, "john"),
                    partial(door.enroll, "new", THIRD[:3]),
                    door.unlearn,
                ):
                    outcome(write)
        edgesv.restore(self.store, path, force=True)
        with Verifier(path) as door:
            return verdict if door.check() and self.answers(door) == self.expected else CHANGED

    def try_export(self, path):
        with Verifier(path.with_suffix(".db")) as door:
            if outcome(partial(door.import_people, path)) is None:
                return REFUSED
            self.answers(door)
            outcome(partial(door.enroll, "new", THIRD[:3]))
            return ACCEPTED


def try_model(system, path):
    def use():
        with Verifier(path.with_suffix(".db"), model=path, system=system) as door:
            door.enroll("john", JOHN[:3])
            return door.verify("john", JOHN[3])

    return REFUSED if outcome(use) is None else ACCEPTED


def campaign(label, targets, cases, folder, find_hot, resealed=False):
    targets = [(data := bytearray(path.read_bytes()), find_hot(data), job) for path, job in targets]
    counts = Counter()
    for case in range(cases):
        (whole, hot, job), chance = targets[case % len(targets)], random.Random(f"{label} {case}")
        while (data := corrupt(whole, chance, hot)) == whole:
            pass
        folder.mkdir()
        (path := folder / "damaged").write_bytes(reseal(data) if resealed else data)
        status = wait(fork(partial(job, path)))
        shutil.rmtree(folder)
        verdict = VERDICTS.get(
            CHANGED if status == ACCEPTED and not resealed else status, f"FAILED: status {status}"
        )
        counts[verdict] += 1
        if verdict.startswith("FAILED"):
            print(f"{label}, case {case}: {verdict}")
    print(f"{label:18}{dict(counts)}", flush=True)
    return not any(verdict.startswith("FAILED") for verdict in counts)


def prompted_export(folder):
    with Verifier(folder / "prompted.db", mode="prompted") as door:
        door.enroll("cori", DIGITS / "enroll")
        door.export(folder / "prompted.esv")
    return folder / "prompted.esv"


def fuzz_c(folder, export, cases):
    sources = [*ROOT.glob("csrc/**/*.c"), ROOT / "tests/c/fuzz_files.c"]
    flags = "-std=c11 -O1 -Wall -Wextra -Wconversion -Werror -fsanitize=address,undefined,float-cast-overflow"
    build = ["gcc", *flags.split(), "-fno-sanitize-recover=all", f"-I{ROOT / 'csrc'}", *sources, "-lm"]
    subprocess.run([*build, "-o", folder / "fuzz"], check=True)
    soundfile.read(next(VOICES.rglob("*.flac")), dtype="float32")[0].tofile(speech := folder / "speech")
    runs = (export, cases), (prompted_export(folder), cases // 3)
    # The sanitizers end a run that takes 1 GB.
    capped = {"env": {"ASAN_OPTIONS": "hard_rss_limit_mb=1024"}, "timeout": 60 + cases}
    return not any(
        subprocess.run([folder / "fuzz", path, str(count), speech], **capped).returncode
        for path, count in runs
    )


def main():
    quick = is_quick(__doc__)
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's, for a NaN that was let in
    cases = 60 if quick else 1000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = {system: Site(folder, system) for system in dict.fromkeys(SYSTEMS)}
        stores = [(sites[system].store, sites[system].try_store) for system in SYSTEMS]
        exports = [(sites[system].export, sites[system].try_export) for system in SYSTEMS]
        models = [(DEFAULT_PATH, partial(try_model, system)) for system in SYSTEMS]
        passed = [campaign("store", stores, cases, folder / "case", hot_pages)]
        for label, targets in ("export", exports), ("model", models):
            passed.append(campaign(label, targets, cases, folder / "case", hot_parts))
            passed.append(
                campaign(f"resealed {label}", targets, cases, folder / "case", hot_parts, resealed=True)
            )
        passed.append(fuzz_c(folder, sites["default"].export, 5 * cases))
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
