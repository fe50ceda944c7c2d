import pytest
from visitors import Visitor


@pytest.fixture
def stranger(door, store, clock):
    visitor = Visitor(store, clock)
    yield visitor
    visitor.door.close()


@pytest.fixture
def manager(stranger):
    stranger.sign_in()
    return stranger
