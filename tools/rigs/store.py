"""What the store's rigs share: the demo voices, and cheap child processes."""

import argparse
import logging
import os
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from edgesv import Verifier
from edgesv.audio.folders import VOICES, people_in
from edgesv.verifier import handle_of

CORI, JOHN, THIRD = people_in(VOICES).values()
FORMAT1 = Path(__file__).parents[2] / "tests/data/format1.store"
HANG_SECONDS = 60

# The rigs give one voice many names.
logging.getLogger("edgesv").addFilter(lambda record: "enrolled already" not in record.getMessage())


def is_quick(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a subset, for CI")
    return parser.parse_args().quick


def fork(job):
    """The child exits with what `job` returns. A bug gives 99, and a hang SIGALRM."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 99
    try:
        signal.alarm(HANG_SECONDS)
        status = job()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def wait(pid):
    """The exit status, or minus the signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def commit(door, lessons=None, seen=None, lines=(), tallies=None):
    """One write of what a policy saves. People go by name, and None is the door."""
    with handle_of(door).transaction(write=True) as roster:

        def who(name):
            return name and roster.who(name)

        tallies, seen = ({who(name): own for name, own in (part or {}).items()} for part in (tallies, seen))
        roster.ledger.keep(tallies, seen, [(who(name), line) for name, line in lines])
        if door.system == "default":
            roster.learn(lessons or {})


def tally(door, name):
    with handle_of(door).transaction() as roster:
        return roster.ledger.tally(roster.who(name))


def released_model():
    """That of format 1, whose network teaches today's."""
    with tempfile.TemporaryDirectory() as folder, Verifier(shutil.copy(FORMAT1, folder)) as door:
        return handle_of(door).setup.model
