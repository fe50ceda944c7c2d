"""Cuts every kind of write short, and checks that the store is then in the old state or the new.

strace kills the writer at a chosen call, or fails the call. A kill keeps the page cache, so it cannot show
a missing sync; copying the image behind a loop device can. That part needs root: run it under `unshare -m`.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from rigs.store import CORI, FORMAT1, JOHN, THIRD, commit, fork, is_quick, tally, wait

import edgesv
from edgesv import Verifier
from edgesv.people.arrivals import Arrival
from edgesv.people.merge import decode_card
from edgesv.storage import database
from edgesv.sync.replica import Replica
from edgesv.verifier import handle_of

CALLS = "pwrite64,fsync,fdatasync,ftruncate,unlink,unlinkat,rename,renameat"
REFUSED = 2


def adapt(door, _):
    lessons, seen = {"john": [handle_of(door).hear(JOHN[3])]}, {"john": "2030-01-01T00:00:00Z"}
    commit(door, lessons, seen, [("john", {})], {"john": {"a": 1}})


def join(door, _=None):
    Replica(handle_of(door), "shelf")._join()


def read_cards(door, _=None):
    """As sync does at its start. It makes those that format 1 lacks."""
    replica = Replica(handle_of(door), "shelf")
    while not replica.ready:
        replica.refresh()
    return replica


OPERATIONS = {
    "enrol": lambda door, _: door.enroll("third", THIRD[:3]),
    "remove": lambda door, _: door.remove("cori"),
    "adapt": adapt,
    "replace": lambda door, _: door.enroll("john", THIRD[:3], replace=True),
    "rename": lambda door, _: door.rename("john", "jack"),
    "migrate": lambda door, _: door.update("john", valid_until="2020-01-31"),  # a store of format 1
    "create": lambda door, _: door.enroll("john", JOHN[:3]),
    "restore": lambda door, rig: edgesv.restore(rig.backup, handle_of(door)._path),
    "join": join,
    "make cards": read_cards,
    "take in": lambda door, rig: Replica(handle_of(door), "shelf").take_in(rig.arrivals),
    "restore lost": lambda door, rig: edgesv.restore(rig.group_backup, handle_of(door)._path, force=True),
}
MAIN = "enrol", "remove", "adapt"
THOROUGH = *MAIN, "migrate", "join", "make cards", "take in"  # in a full run


class Rig:
    def __init__(self, folder):
        self.folder, self.old, self.backup = folder, folder / "old.db", folder / "backup.db"
        with Verifier(self.old) as door:
            door.enroll("cori", CORI[:3])
            door.backup(self.backup)
            door.enroll("john", JOHN[:3])
            self.speech = handle_of(door).hear(JOHN[3])
        self.group_backup = folder / "group.bak"
        self.starts = self.starting_stores()
        self.arrivals = self.news(self.starts["take in"])
        self.states, self.calls = {}, {}
        for operation in OPERATIONS:
            before = self.state(path := self.prepare(folder, operation))
            if self.run(operation, path, "-o", log := folder / "trace"):
                sys.exit(f"{operation} fails with no fault")
            self.states[operation] = {before: "old", self.state(path): "new"}
            assert len(self.states[operation]) == 2
            counts = Counter(line.split("(")[0] for line in log.read_text().splitlines() if "(" in line)
            self.calls[operation] = [(call, n + 1) for call, count in counts.items() for n in range(count)]

    def starting_stores(self):
        """Of the operations that do not start from `old`."""
        with Verifier(joined := shutil.copy(FORMAT1, self.folder / "joined.db")) as door:
            join(door)
        with Verifier(member := shutil.copy(self.old, self.folder / "member.db")) as door:
            join(door)
            door.backup(self.group_backup)
        lost = dict.fromkeys(["create", "restore lost"])
        return lost | {"migrate": FORMAT1, "join": FORMAT1, "make cards": joined, "take in": member}

    def news(self, member):
        """From another door: a removal, a newcomer, and a new voice with a new name and a badge."""
        with Verifier(shutil.copy(member, self.folder / "other.db")) as other:
            other.remove("cori")
            other.enroll("new", CORI[:3])
            other.enroll("john", THIRD[:3], replace=True)
            other.update("john", badges=["1"])
            other.rename("john", "jack")
            replica = read_cards(other)
            return [
                Arrival(card, card.voice and replica.voice(key)[1]) for key, card in replica.cards.items()
            ]

    def prepare(self, folder, operation):
        for old in *folder.glob("door.db*"), *folder.glob(".edgesv-draft-*"):
            old.unlink()
        if start := self.starts.get(operation, self.old):
            shutil.copy(start, folder / "door.db")
        return folder / "door.db"

    def state(self, path):
        """All that a user could tell, less the times of enrolments and lines."""
        with Verifier(path) as door:
            if not door.people():
                return "nobody"
            people = [(person.name, *person[2:], tally(door, person.name)) for person in door.details()]
            lines = [line | {"time": None} for line in door.audit_log()]
            version = database.file_header(path)[60:64]
            with handle_of(door).transaction() as roster:
                cards = [row.data and decode_card(row.data).name for row in roster.store.cards.since()]
                group = roster.cards.in_group, cards
                decision = roster.awaits_sync or handle_of(door).decide(None, self.speech)
            return repr((version, door.check(), people, lines, group, decision))

    def verdict(self, operation, path, acknowledged):
        try:
            found = self.states[operation].get(self.state(path), "FAILED: mixed")
        except edgesv.Error:
            return "FAILED: unreadable"
        return "FAILED: lost" if acknowledged and found == "old" else found

    def run(self, operation, path, *options):
        """In a child, under strace."""
        start, release = os.pipe()

        def job():
            os.read(start, 1)
            try:
                with Verifier(path) as door:
                    OPERATIONS[operation](door, self)
            except edgesv.StoreError:
                return REFUSED
            return 0

        pid = fork(job)
        command = ["strace", "-p", str(pid), "-e", f"trace={CALLS}", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            if "attached" not in (line := tracer.stderr.readline()):
                os.kill(pid, signal.SIGKILL)
                sys.exit(f"strace cannot attach: {line}")
            os.write(release, b".")
            status = wait(pid)
        os.close(start)
        os.close(release)
        return status

    def inject(self, operation, path, point, fault):
        """Returns whether the operation was acknowledged. With no point it runs to its end."""
        options = ["-e", f"inject={point[0]}:{fault}:when={point[1]}"] if point else []
        status = self.run(operation, path, "-o", os.devnull, *options)
        allowed = [0] if not point else [-signal.SIGKILL] if "KILL" in fault else [0, REFUSED]
        if status not in allowed:
            sys.exit(f"{operation} with {fault} at {point} ended with status {status}")
        return status == 0

    def points(self, operation, writes):
        """Every sync, truncation and unlink, and at most so many of the writes."""
        own = [point for point in self.calls[operation] if point[0] == "pwrite64"]
        others = [point for point in self.calls[operation] if point[0] != "pwrite64"]
        return others + random.Random(0).sample(own, min(writes, len(own)))


def shell(*command):
    subprocess.run(command, check=True, capture_output=True)


@contextmanager
def mounted(place, *arguments):
    place.mkdir(exist_ok=True)
    shell("mount", *arguments, place)
    try:
        yield place
    finally:
        shell("umount", place)


def faults(rig, operation, points, fault):
    for point in points:
        path = rig.prepare(rig.folder, operation)
        yield rig.verdict(operation, path, rig.inject(operation, path, point, fault))


def cuts(rig, operation, points):
    """Each point is cut at once, after the file system commits, and after it writes the store back too."""
    disk, cut = rig.folder / "disk.img", rig.folder / "cut.img"
    disk.unlink(missing_ok=True)
    shell("mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", disk, "12M")
    with mounted(rig.folder / "live", "-o", "loop,commit=300,noauto_da_alloc", disk) as live:
        for point in points:
            path = rig.prepare(live, operation)
            shell("sync", "-f", live)
            acknowledged = rig.inject(operation, path, point, "signal=KILL")
            for flushed in None, live / "other", path:
                if flushed and (flushed != path or path.exists()):  # opening it would make an empty store
                    with flushed.open("ab", buffering=0) as file:
                        file.write(b"" if flushed == path else b".")
                        os.fsync(file.fileno())
                shutil.copyfile(disk, cut)
                with mounted(rig.folder / "after", "-o", "loop", cut) as after:
                    yield rig.verdict(operation, after / path.name, acknowledged)


def full_and_read_only(rig):
    with mounted(rig.folder / "small", "-t", "tmpfs", "-o", "size=2m", "none") as small:
        path = rig.prepare(small, "enrol")
        with suppress(OSError):
            (small / "filler").write_bytes(bytes(2 << 20))
        for cause, option in ("disk is full", "rw"), ("read-only", "ro"):
            shell("mount", "-o", f"remount,{option}", small)
            for operation in MAIN:
                try:
                    with Verifier(path) as door:
                        OPERATIONS[operation](door, rig)
                    yield "FAILED: no error"
                except edgesv.StoreError as error:
                    yield rig.verdict(operation, path, False) if cause in str(error) else f"FAILED: {error}"


def can_mount(folder):
    try:
        shell("mkfs.ext4", "-q", folder / "probe.img", "2M")
        with mounted(folder / "probe", "-o", "loop", folder / "probe.img"):
            return True
    except (subprocess.CalledProcessError, FileNotFoundError):
        return False


def trials(rig, quick):
    for operation in OPERATIONS:
        writes = 2 if quick else sys.maxsize if operation in THOROUGH else 100
        yield "kill", operation, faults(rig, operation, rig.points(operation, writes), "signal=KILL")
    for operation in MAIN if quick else THOROUGH:
        for error in ["EIO"] if quick else ["EIO", "ENOSPC"]:
            yield (
                error,
                operation,
                faults(rig, operation, rig.points(operation, 2 if quick else 20), f"error={error}"),
            )
    if not can_mount(rig.folder):
        print("SKIPPED the loop device, the full disk and the read-only disk: mounting is refused")
        return
    yield "tmpfs", "full, read-only", full_and_read_only(rig)
    for operation in MAIN if quick else OPERATIONS:
        points = rig.points(operation, 25 if operation in THOROUGH else 5)
        yield "loop", operation, cuts(rig, operation, [None, *(points[-1:] if quick else points)])
    # The rig must be able to fail: SQLite's default does not sync the folder.
    database._PRAGMAS += ("synchronous = FULL",)
    noticed = "FAILED: lost" in list(cuts(rig, "enrol", [None]))
    yield "control", "a missing sync", ["noticed" if noticed else "FAILED: not noticed"]


def main():
    quick, totals, failed = is_quick(__doc__), Counter(), False
    with tempfile.TemporaryDirectory() as folder:
        for kind, operation, verdicts in trials(Rig(Path(folder)), quick):
            counts = Counter(verdicts)
            totals[kind] += counts.total()
            failed |= any(verdict.startswith("FAILED") for verdict in counts)
            print(f"{kind:8}{operation:16}{dict(counts)}", flush=True)
    print(dict(totals))
    return failed


if __name__ == "__main__":
    sys.exit(main())
