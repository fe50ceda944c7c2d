"""Ways to look into a store, and to damage it, from outside."""

import sqlite3
from contextlib import closing

from helpers import CORI, JOHN, STRANGER

from edgesv.ledger import Batch

ATTEMPTS = CORI[3], JOHN[3], STRANGER[3]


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
    heard = list(map(door.hear, ATTEMPTS))
    return [door.decide(name, speech).decision for name in [None, *door.people()] for speech in heard]


def learn(door, name, audio):
    door.commit(Batch(learn={door.who(name): [door.hear(audio)]}))
