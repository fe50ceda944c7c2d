from contextlib import closing

import pytest
from rigs.group import Group


@pytest.fixture
def group(tmp_path):
    with closing(Group(tmp_path)) as group:
        yield group


@pytest.fixture
def pair(group, enrolled):
    """Two doors from one card, with cori and john, in step."""
    doors = group.add(enrolled), group.add(enrolled)
    group.settle()
    return doors
