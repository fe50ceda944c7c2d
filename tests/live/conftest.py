import pytest
from doors import Events

from edgesv.live.loop import Loop


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def loop(config, events):
    with Loop(config, events.put) as loop:
        yield loop
