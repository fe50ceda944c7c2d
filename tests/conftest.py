import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import CORI, JOHN
from policies import ATTEMPT, Clock, decade, move_threshold

import edgesv
from edgesv.cli import main
from edgesv.native.binding import KERNELS


@pytest.fixture(params=KERNELS)
def kernel(request):
    """Each instruction set that this processor has."""
    return request.param


@pytest.fixture
def store(tmp_path):
    return tmp_path / "door.db"


@pytest.fixture(scope="session")
def enrolled(tmp_path_factory):
    with edgesv.Verifier(path := tmp_path_factory.mktemp("enrolled") / "door.db") as verifier:
        verifier.enroll("cori", CORI[:3])
        verifier.enroll("john", JOHN[:3])
    return path


@pytest.fixture
def door(enrolled, store):
    with edgesv.Verifier(shutil.copy(enrolled, store)) as verifier:
        yield verifier


@pytest.fixture
def broker(tmp_path):
    from brokers import Broker

    (broker := Broker(tmp_path)).start()
    yield broker
    broker.stop()


@pytest.fixture(scope="session")
def speech():
    if not os.environ.get("EDGESV_SPEECH"):
        pytest.skip("needs real speech: set EDGESV_SPEECH to a speech folder (see docs/accuracy.md)")
    return Path(os.environ["EDGESV_SPEECH"])


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def policy(door, clock):
    with edgesv.Policy(door, clock=clock) as policy:
        yield policy


@pytest.fixture
def sure(door):
    """The attempt's score, with the threshold well below it."""
    score = door.verify("cori", ATTEMPT).score
    move_threshold(door, score - 2 * decade(door))
    return score


@pytest.fixture
def free_door(store):
    with edgesv.Verifier(store, mode="free") as door:
        door.enroll("cori", CORI[:3])
        move_threshold(door, door.identify(ATTEMPT).score - 2 * decade(door))
        yield door


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else err

    return run
