"""A message is not trusted just because it opens. Each test runs under caps on processor time and memory."""

import json
import random
import resource
import signal
import struct
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import JOHN, STRANGER
from rigs.group import SECRET

import edgesv
from edgesv.mqtt.broker import LARGEST_PACKET
from edgesv.people.merge import first_card, parse_card, voice_digest
from edgesv.storage.store import encode
from edgesv.sync import messages
from edgesv.sync.keys import Key

CPU_SECONDS, MORE_BYTES = 20, 256 << 20


@pytest.fixture(autouse=True)
def capped(pair):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MORE_BYTES, limits[1]))
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("a message hangs the door"))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, handler)
    resource.setrlimit(resource.RLIMIT_AS, limits)


def send(group, topic, content):
    group.broker.publish(topic, Key(SECRET).seal(topic, content), retain=True)


def mutated(value, choose):
    """JSON with one thing wrong."""
    if isinstance(value, list) and value and choose.random() < 0.85:
        at = choose.randrange(len(value))
        return [
            *value[:at],
            *[mutated(value[at], choose)] * choose.choice([0, 1, 1, 1, 1, 2]),
            *value[at + 1 :],
        ]
    odd = None, True, -1, 2**70, 0.5, float("nan"), "", "0", "\ud800", "a\0", "x" * 999, "note:", "name"
    return choose.choice([*odd, "badges", "valid_until", [], [[]], ["1", "1"], {}, {"a": 1}])


def test_fuzzed_messages_under_the_right_key_raise_nothing_and_leave_a_sound_store(group, pair):
    pair[0].verifier.update("john", badges=["1"], valid_until="2999-01-01", notes={"a": "b"})
    group.settle()
    choose, key, door, valid = random.Random(0), Key(SECRET), pair[1], 0
    samples = [(topic, key.open(topic, data)) for topic, data in group.broker.topics().items()]
    card_id = next(iter(door.exchange.replica.cards))
    samples.append((door.topics.need, json.dumps([None, {card_id: None}]).encode()))
    for _ in range(1000):
        topic, content = choose.choice(samples)
        head, newline, rest = content.partition(b"\n")
        content = json.dumps(mutated(json.loads(head), choose)).encode() + newline + rest
        if choose.random() < 0.2:
            content = choose.choice([content[: choose.randrange(300)], choose.randbytes(40)])
        for parse in messages.parse_voice, messages.parse_beat, messages.parse_need, parse_card:
            with suppress(edgesv.Error):
                valid += bool(parse(content))
        group.broker.publish(topic, key.seal(topic, content))
        if choose.random() < 0.03:
            group.tick()
    group.run(3)
    assert 20 < valid < 500 and len(door.verifier.check()) == 2
    for card in door.exchange.replica.cards.values():
        assert parse_card(card.encoded()) == card


def test_fuzzed_voices_with_the_right_digest_leave_a_sound_store_that_tells_people_apart(group, pair):
    choose, door = random.Random(0), pair[1]
    pair[0].disconnect()
    pattern = next(card for card in door.exchange.replica.cards.values() if card.name == "cori")
    sound = door.exchange.replica.voice(pattern.id)[1]["print"]
    odd = [struct.pack("f", float(number)) for number in ("nan", "inf", "-3e38", "1e-44", "0", "-1")]
    for number in range(80):
        own, at = bytearray(sound), choose.randrange(0, choose.choice([1000, len(sound)]), 4)
        patch = choose.choice(odd) * choose.choice([1, 1, 50])
        own[at : at + len(patch)] = patch
        own = choose.choice([own] * 9 + [own[:-1], own + b"1234", bytes(len(own))])
        kinds = choose.choice([["print"]] * 9 + [[], ["epoch"], ["print", "enrolled"], ["print", ""]])
        records = dict.fromkeys(kinds, bytes(own))
        voice = pattern.voice._replace(digest=voice_digest(records))
        card = first_card(choose.randbytes(16).hex(), pattern.person()._replace(name=f"a{number}"), voice)
        send(group, door.topics.voice(card.id), messages.pack_voice(voice, records))
        send(group, door.topics.card(card.id), messages.pack_card(card))
    group.run(1, pace=0.1)
    assert 2 < len(door.verifier.check()) < 60 and door.exchange.refused > 20
    assert door.verifier.verify("john", JOHN[3]) and not door.verifier.verify("john", STRANGER[3])


def many(item, room):
    """As many as fit in a packet."""
    return [item(number) for number in range(LARGEST_PACKET // room)]


@pytest.mark.parametrize(
    ("place", "content"),
    [
        (2, lambda: many(lambda at: [0, f"{at:032x}"], 40)),
        (3, lambda: many(lambda at: [f"note:{at:05x}", f"{at + 1:x}", "x"], 28)),
    ],
    ids=["enrolments", "notes"],
)
def test_the_largest_cards_take_no_quadratic_time(pair, place, content):
    fields = json.loads(next(iter(pair[0].exchange.replica.cards.values())).encoded())
    fields[place] += content()
    pair[0].exchange.replica.conflicts.change(None, card := parse_card(encode(fields)))
    assert card.person().name in ("cori", "john")


def test_deep_long_and_crowded_messages_are_refused():
    beat = ["", "", "", 0, "", [""] * (messages.MOST_DOORS + 1), False]
    for content in b"[" * LARGEST_PACKET, b"1" * LARGEST_PACKET, b"[%s0]" % (b"[]," * 600_000), encode(beat):
        for parse in messages.parse_voice, messages.parse_beat, messages.parse_need, parse_card:
            with pytest.raises(edgesv.Error, match="not valid"):
                parse(content)
