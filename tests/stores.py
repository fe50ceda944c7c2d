"""Ways to look into a store, and to damage it, from outside."""

import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from helpers import CORI, JOHN, STRANGER
from rigs.store import commit

from edgesv.verifier import handle_of

ATTEMPTS = CORI[3], JOHN[3], STRANGER[3]
HOLDER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.executescript(sys.argv[2])
print()
input()
"""


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def record(path, owner, kind):
    return execute(path, "SELECT data FROM records WHERE owner = ? AND kind = ?", owner, kind)[0][0]


def spoil(path, owner, kind):
    data = bytearray(record(path, owner, kind))
    data[len(data) // 2] ^= 1
    execute(path, "UPDATE records SET data = ? WHERE owner = ? AND kind = ?", bytes(data), owner, kind)


def pieces(data):
    """Stretches that nothing else would hold by chance."""
    return [piece for at in range(0, len(data), 256) if len(set(piece := data[at : at + 16])) > 12]


def decisions(door):
    heard = list(map(handle_of(door).hear, ATTEMPTS))
    return [handle_of(door).decide(name, speech) for name in [None, *door.people()] for speech in heard]


def logged(door, event, *keys):
    return [tuple(map(line.get, keys)) for line in door.audit_log() if line["event"] == event]


@contextmanager
def held(path, statement="BEGIN IMMEDIATE"):
    """By another process."""
    command = [sys.executable, "-Suc", HOLDER, path, statement]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline()
            yield
        finally:
            holder.kill()


@contextmanager
def no_room(size=0):
    """No file can be written past that size, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def learn(door, name, audio):
    commit(door, {name: [handle_of(door).hear(audio)]})
