"""Claims that no voice can make good."""

import pytest
from doors import claim, decisions, play, spoken
from helpers import CORI

import edgesv
from edgesv.live.claims import DoorSettings
from edgesv.live.config import Config
from edgesv.verifier import handle_of


def test_the_loop_refuses_an_expired_person_s_claim(door, store):
    door.update("cori", valid_until="2020-01-01")
    events = play(
        Config(store=str(store), door=DoorSettings(hands_free=False)), claim("cori"), spoken(CORI[3])
    )
    assert [event["reason"] for event in events if event["event"].startswith("claim")] == ["expired"]
    assert not decisions(events)


def test_a_badge_that_two_people_have_opens_for_neither(door):
    with handle_of(door).transaction(write=True) as roster:
        roster.amend([person._replace(badges=("7",)) for person in roster.store.people()])
    with pytest.raises(edgesv.Error, match="both"):
        door.holder("7")
