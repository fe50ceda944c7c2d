"""The broker is not trusted."""

import json

import pytest
from rigs.group import SECRET, contents, enrol, populate
from stores import pieces, record

import edgesv
from edgesv.sync import reports
from edgesv.sync.keys import Key, read_key
from edgesv.sync.settings import SyncSettings


def states(group, door):
    return door.exchange.peers.states(group.now)


def test_it_sees_nothing_of_a_person(group, pair):
    pair[0].verifier.update("john", badges=["badge-1234"], notes={"consent": "notice"})
    group.settle()
    seen = b"".join(topic.encode() + payload for topic, payload, _ in group.broker.log)
    voice = pieces(record(pair[0].path, "john", "print"))
    assert not any(secret in seen for secret in [b"john", b"badge-1234", b"consent", *voice])
    assert len({len(card) for card in group.broker.topics("/card/").values()}) == 1


@pytest.mark.parametrize("part", ["/card/", "/voice/"])
@pytest.mark.parametrize("harm", ["swap", "flip", "empty"])
def test_what_it_alters_is_refused_and_put_right(group, pair, part, harm):
    group.disconnect()
    topics, payloads = zip(*group.broker.topics(part).items(), strict=True)
    altered = {"swap": payloads[::-1], "flip": [own[:-1] + bytes([own[-1] ^ 1]) for own in payloads]}
    for topic, payload in zip(topics, altered.get(harm, [b""] * 2), strict=True):
        group.broker.publish(topic, payload, retain=True)
    new = group.add()
    group.run(5)
    assert new.verifier.people() == [] and bool(new.exchange.refused) == (harm != "empty")
    pair[0].connect()
    group.run(10)
    assert contents(new.verifier) == contents(pair[0].verifier)


def test_it_rolls_nothing_back(group, pair):
    old = list(group.broker.log)
    enrol(pair[0].verifier, "john", "third")
    pair[0].verifier.update("john", valid_until="2001-01-01")
    group.settle()
    latest = contents(pair[0].verifier)
    for message in old:
        group.broker.publish(*message)
    group.settle()
    group.disconnect()
    new = group.add()
    group.settle()
    assert contents(pair[1].verifier) == contents(new.verifier) == latest


def test_replayed_heartbeats_do_not_hide_a_door_that_is_out_of_touch(group, pair):
    front, back = pair
    group.run(6)
    assert states(group, front) == {"door1": "in step"}
    back.disconnect()
    beats, teller, events = (
        [one for one in group.broker.log if one[0].endswith("door1")],
        reports.Teller(),
        [],
    )
    for _ in range(8):
        for beat in beats:
            group.broker.publish(*beat)
        group.tick(5)
        events += teller.news(front.exchange, [], group.now)
    assert [event for event in events if "door" in event] == [
        {"event": "sync_door", "door": "door1", "state": "out of touch"}
    ]


def test_a_dropped_message_is_noticed_and_made_good(group, pair):
    front, back = pair
    group.run(2)
    front.verifier.remove("john")
    front.step(group.now)
    back.wire.inbox.clear()
    group.run(6)
    assert states(group, front) == {"door1": "behind"}
    group.run(20)
    assert (back.verifier.people(), states(group, front)) == (["cori"], {"door1": "in step"})


def test_no_subscription_brings_more_than_a_broker_queues(group, monkeypatch):
    monkeypatch.setattr("rigs.group.QUEUE_LIMIT", 40)
    monkeypatch.setattr("edgesv.sync.exchange._CARDS_A_ROUND", 8)
    monkeypatch.setattr("edgesv.sync.exchange._FIRST_BUCKETS", 32)
    populate(group.add().verifier, 60)
    group.settle()
    new = group.add()
    group.settle()
    assert (len(new.verifier.people()), group.broker.counts["dropped"]) == (60, 0)


@pytest.mark.parametrize(("choice", "state"), [({"mode": "free"}, "model"), ({"secret": bytes(32)}, "key")])
def test_a_door_with_another_model_or_key_says_so_and_neither_takes_nor_gives(group, pair, choice, state):
    before, odd = group.broker.topics("/voice/"), group.add(**choice)
    enrol(odd.verifier, "own")
    group.run(5)
    assert odd.verifier.people() == ["own"] and group.broker.topics("/voice/") == before
    assert states(group, pair[0])["door2"] == f"another {state}" and not odd.exchange.in_step
    assert f"another {state}" in reports.faults(odd.exchange, group.now)[0]


def test_a_new_key_leaves_nothing_that_the_old_one_opens(group, pair):
    for door in pair:
        door.secret = bytes(32)
        door.restart()
        group.run(3)
    group.settle()
    kept = group.broker.topics()
    assert len(kept) == 6 and not any(Key(SECRET).open(*message) for message in kept.items())


def test_conflicts_are_told_without_names(group, pair):
    for door, name in zip(pair, ["cori", "john"], strict=True):
        door.verifier.update(name, badges=["1"])
    group.settle()
    teller = reports.Teller()
    events = teller.news(pair[0].exchange, [], group.now)
    assert [event["event"] for event in events] == ["sync_in_step", "sync_conflict"]
    assert "john" not in json.dumps(events) and not teller.news(pair[0].exchange, [], group.now)


def test_a_door_that_is_denied_a_subscription_says_so_and_is_not_in_step(group, pair):
    (exchange := pair[0].exchange).on_denied()
    group.run(2)
    assert not exchange.in_step and reports.faults(exchange, group.now) == [reports.UNANSWERED]
    group.connect()
    assert not reports.faults(exchange, group.now)


def test_keygen_never_overwrites_and_bad_settings_get_one_line(cli, tmp_path):
    key = tmp_path / "key"
    assert cli("keygen", key)[0] == 0
    first = key.read_bytes()
    assert key.stat().st_mode & 0o777 == 0o600 and read_key(key).label("") != Key(SECRET).label("")
    assert cli("keygen", key)[0] == 2 and key.read_bytes() == first
    assert "[sync]" in cli("sync")[1]
    key.write_bytes(first[:40])
    (config := tmp_path / "door.toml").write_text(
        'store = "door.db"\n[mqtt]\nhost = "127.0.0.2"\n[sync]\ngroup = "site"\nkey_file = "key"'
    )
    assert "no store" in cli("sync", "--config", config)[1]
    assert cli("init", "--config", config)[0] == 0
    assert "keygen" in cli("sync", "--config", config)[1]
    with pytest.raises(edgesv.Error, match="group"):
        SyncSettings("a/#", "key")
