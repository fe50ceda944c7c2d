"""Edits models and exports by a short script, mends their checksums, and uses them as a door would.

model/test_odd_files.py draws the scripts from a seed, and tools/fuzz.sh has libFuzzer write them.
"""

import io
import json
import math
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from helpers import CORI, DATA, JOHN, format1_bytes, read
from stores import learn

import edgesv
from edgesv.audio.folders import DIGITS
from edgesv.model.model import MODEL, load_model
from edgesv.people.transfer import EXPORT
from edgesv.storage.container import Archive, pack

WORDS = 0, 1, 2, 64, 97, 4097, 0x0D000000, 0x497423F0, 0x7F7FFFFF, 0x7F800000, 0x7FC00000, 0xFFFFFFFF
NUMBERS = 0, -1, 1, 2, 0.5, 1e-30, 1e30, 1e308, 2**63, 10**400, math.nan, math.inf, True
VALUES = *NUMBERS, None, "", "x", "\ud800", "a\nb", "default", "subm", "print", "9999-12-31", [], [[]], {}
JSON_PARTS = {
    "papers": b"",
    "roster": b"",
    "blend": b"",
    "details": b"\0",
    "cards": b"\0",
}  # by what ends each
SYSTEMS = *["default"] * 5, "subm-gmm+fmaplr-spk", "sparse-map-svm"
FORMAT1_PARTS = "door", "names", "site", "people", "records", "roster"


def opened(path, kind):
    with closing(Archive(path, kind)) as file:
        return kind, file.version, {tag: file.part(tag) for tag in file.places}


def make_seeds(folder, systems=()):
    """{name: (kind, version, parts)}. Each is also left in the folder, by its name."""
    (folder / "model1").write_bytes(format1_bytes())
    load_model(None).save(folder / "model")
    for system in "default", *systems:
        with edgesv.Verifier(folder / f"{system}.db", system=system) as door:
            door.enroll("john", JOHN[:3])
            door.enroll("cori", CORI[:3])
            door.update("john", badges=["007"], valid_until="2999-01-31", notes={"a": "[b]"})
            if system == "default":
                learn(door, "john", JOHN[3])
            door.export(folder / system)
    with edgesv.Verifier(folder / "prompted.db", mode="prompted") as door:
        door.enroll("john", DIGITS / "enroll")
        door.export(folder / "prompted")
    with edgesv.Verifier(shutil.copy(DATA / "format1.store", folder)) as door:
        door.export(folder / "format1")
    old, (*_, people) = opened(folder / "model1", MODEL)[2], opened(folder / "format1", EXPORT)
    (folder / "format1").write_bytes(pack(EXPORT, old | {tag: people[tag] for tag in FORMAT1_PARTS}, 1))
    seeds = {name: opened(folder / name, EXPORT) for name in ("default", "prompted", "format1", *systems)}
    seeds |= {name: opened(folder / name, MODEL) for name in ("model", "model1")}
    blend = {"digest": "", "centre": [0, 0], "blends": {"phrase": [1, 1, 0, 0], "free": [1, 1, 0, 0]}}
    return seeds | {"blended": (MODEL, 2, seeds["model"][2] | {"blend": json.dumps(blend).encode()})}


class Script(io.BytesIO):
    def below(self, limit):
        """Past the end, all are 0."""
        return int.from_bytes(self.read((limit.bit_length() + 7) // 8), "little") % max(1, limit)

    def pick(self, options):
        return (options := [*options])[self.below(len(options))]


def edited_json(value, script):
    if not (value and isinstance(value, list | dict) and script.below(12)):
        return script.pick(VALUES)
    key = script.pick(value if isinstance(value, dict) else range(len(value)))
    match script.below(16):
        case 0:
            del value[key]
        case 1 if isinstance(value, list):
            value.append(value[key])
        case 1:
            value[script.pick(["print", "enrolled", "model", "stats", "outside", ""])] = value[key]
        case _:
            value[key] = edited_json(value[key], script)
    return value


def edited_part(tag, parts, script):
    part = bytearray(parts[tag])
    if tag in JSON_PARTS and script.below(8):
        rows = part.split(end)[:-1] if (end := JSON_PARTS[tag]) else [part]
        with suppress(ValueError, IndexError):  # an earlier edit broke it
            row = script.below(len(rows))
            rows[row] = json.dumps(edited_json(json.loads(rows[row]), script)).encode()
        return b"".join(row + end for row in rows)
    at = script.below(min(len(part), script.pick([64, 1024, len(part)]))) // 4 * 4
    match script.below(8):
        case 0:
            return part[:at] or parts[script.pick(parts)] * script.below(3)
        case 1:
            return part + part[:at]
        case 2 | 3 if part:
            part[at + script.below(min(4, len(part) - at))] ^= 1 << script.below(8)
        case _:
            part[at : at + 4] = script.pick(WORDS).to_bytes(4, "little")
    return part


def attempt(door, name):
    # The seed with a blend has no network, and an edited model may need a higher sample rate.
    with suppress(edgesv.ModelError, edgesv.AudioError):
        decision = door.verify(name, JOHN[3], prompt="70" if door.mode == "prompted" else None)
        assert all(math.isfinite(value) for value in (decision.score or 0, decision.threshold)), decision
        assert not decision or decision.score >= decision.threshold


def use_export(path, door):
    try:
        names = door.import_people(path)
    except edgesv.Error:
        assert not path.with_suffix(".db").exists()
        raise
    try:  # what was let in must work
        assert door.check() == names
        json.dumps([door.report(name) for name in names], allow_nan=False)
        for name in names[-1:]:
            attempt(door, name)
        door.export(again := path.with_suffix(".again"))
        assert door.import_people(again, replace=True) == names
        for name in names[:1]:
            door.remove(name)
    except edgesv.Error as error:
        raise AssertionError("it was imported, and then failed") from error


def run_case(seeds, data):
    """Whether the file was "used" or "refused". Any other end is a finding."""
    script = Script(data)
    kind, version, parts = seeds[script.pick(seeds)]
    parts = dict(parts)
    for _ in range(1 + script.below(5) // 2):
        tag = script.pick([*parts, *(tag for tag in parts if tag in JSON_PARTS)])
        parts[tag] = edited_part(tag, parts, script)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "case")).write_bytes(pack(kind, parts, version))
        choices = {"model": path, "system": script.pick(SYSTEMS)} if kind is MODEL else {}
        try:
            with edgesv.Verifier(path.with_suffix(".db"), **choices) as door:
                if kind is EXPORT:
                    use_export(path, door)
                else:
                    attempt(door, door.enroll("john", JOHN[:3]).name)
        except edgesv.Error as error:
            assert str(error).isprintable(), error
            return "refused"
    return "used"


def main(folder, *flags):
    """Makes the seeds in a folder, and with libFuzzer's flags goes on to fuzz."""
    seeds, ends = make_seeds(Path(folder), ["subm", "subm-gmm+fmaplr-spk", "map-svm"]), Counter()
    read(JOHN[3]).tofile(Path(folder, "speech"))
    if not flags:
        return
    import atheris

    def case(data):
        ends[run_case(seeds, data)] += 1
        if not ends.total() % 100:
            print(dict(ends), flush=True)

    warnings.simplefilter("error")  # such as NumPy's, for a NaN that was let in
    atheris.Setup([sys.argv[0], *flags], case)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
