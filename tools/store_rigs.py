"""What the store's rigs share: the demo voices, and cheap child processes."""

import argparse
import os
import signal
import sys
import traceback

from edgesv.demo import VOICES
from edgesv.folders import people_in

CORI, JOHN, THIRD = people_in(VOICES).values()
HANG_SECONDS = 60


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
