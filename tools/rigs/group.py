"""Doors with real stores around a broker in memory, on a clock of its own."""

import shutil
from collections import Counter, defaultdict, deque

import numpy as np

from edgesv import Verifier
from edgesv.native.frontend import EMBEDDING
from edgesv.people.roster import Member, as_enrolled
from edgesv.storage.store import Person
from edgesv.sync.exchange import Exchange
from edgesv.sync.keys import Key
from edgesv.sync.messages import Topics
from edgesv.sync.peers import Peers
from edgesv.sync.replica import Replica, model_of
from edgesv.verifier import handle_of

from .store import CORI, JOHN, THIRD

SECRET = bytes(range(32))
VOICES = {"cori": CORI, "john": JOHN, "third": THIRD}
QUEUE_LIMIT = 1000  # Mosquitto's default max_queued_messages
TICK_SECONDS = 0.1
_heard = {}


def speech(verifier, voice):
    """Its first three takes, heard once for each kind of store."""
    handle = handle_of(verifier)
    with handle.transaction() as roster:
        key = roster.store.read("", "settings"), voice
    if key not in _heard:
        _heard[key] = [*map(handle.hear, VOICES[voice][:3])]
    return _heard[key]


def enrol(verifier, name, voice="cori"):
    """Or replace. It skips hearing and checking the takes, which is most of the time."""
    takes = speech(verifier, voice)
    with handle_of(verifier).transaction(write=True) as roster:
        roster.add(name, takes)


def populate(verifier, people):
    """With records of the real size, each with a direction of its own."""
    enrol(verifier, "pattern")
    directions = np.random.default_rng(0).standard_normal((people, EMBEDDING), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    with handle_of(verifier).transaction(write=True) as roster:
        person, rest = roster.entry("pattern").person, roster.records("pattern")["print"][4 * EMBEDDING :]
        roster.remove("pattern")
        roster.admit(
            Member(
                person._replace(name=f"resident {at}", badges=(f"{at:08}",)), {"print": own.tobytes() + rest}
            )
            for at, own in enumerate(directions)
        )


def contents(verifier) -> list[tuple[Person, dict]]:
    """What must be alike at every door."""
    with handle_of(verifier).transaction() as roster:
        people = sorted(roster.store.people())
        return [(one._replace(last_seen=None), as_enrolled(roster.records(one.name))) for one in people]


class Broker:
    def __init__(self):
        self.retained, self.log = defaultdict(dict), []  # by the topic's folder; all that was ever sent
        self.subscribers = defaultdict(dict)
        self.counts = Counter()

    def topics(self, part=""):
        return {topic: data for one in self.retained.values() for topic, data in one.items() if part in topic}

    def publish(self, topic, payload, retain=False):
        folder = topic.rpartition("/")[0]
        self.log.append((topic, payload, retain))
        self.counts["bytes in"] += len(payload)
        if retain and payload:
            self.retained[folder][topic] = payload
        elif retain:
            self.retained[folder].pop(topic, None)
        for wire in self.subscribers.get(topic, {}) | self.subscribers.get(f"{folder}/+", {}):
            self._deliver(wire, topic, payload)

    def subscribe(self, wire, patterns):
        for pattern in patterns:
            self.subscribers[pattern][wire] = None
            folder, _, last = pattern.rpartition("/")
            kept = self.retained[folder]
            for topic in kept if last == "+" else [pattern] * (pattern in kept):
                self._deliver(wire, topic, kept[topic])

    def unsubscribe(self, wire, patterns):
        for pattern in patterns:
            self.subscribers[pattern].pop(wire, None)

    def _deliver(self, wire, topic, payload):
        if len(wire.inbox) < QUEUE_LIMIT:
            wire.inbox.append((topic, payload))
            self.counts["bytes out"] += len(payload)
        else:
            self.counts["dropped"] += 1


class Wire:
    """What a door sends waits here, so that doors' messages can cross, and be lost."""

    def __init__(self, broker):
        self.broker, self.inbox, self.outbox = broker, deque(), deque()

    def publish(self, topic, payload, retain=False):
        self.outbox.append((self.broker.publish, topic, payload, retain))

    def subscribe(self, topics):
        self.outbox.append((self.broker.subscribe, self, topics))

    def unsubscribe(self, topics):
        self.outbox.append((self.broker.unsubscribe, self, topics))

    def flush(self, most=None):
        for _ in range(len(self.outbox) if most is None else min(most, len(self.outbox))):
            call, *arguments = self.outbox.popleft()
            call(*arguments)

    def cut(self):
        self.inbox.clear()
        self.outbox.clear()
        self.broker.unsubscribe(self, list(self.broker.subscribers))


class Door:
    """`verifier` is an operator's, apart from sync's own."""

    def __init__(self, broker, path, secret=SECRET):
        self.path, self.secret, self.wire = path, secret, Wire(broker)
        self.verifier, self._own = Verifier(path), None
        self.start()

    def start(self):
        self._own, key = Verifier(self.path), Key(self.secret)
        self.handle = handle_of(self._own)
        self.topics = Topics.of("site", key.label(model := model_of(self.handle.setup)))
        self.exchange = Exchange(self.replica(), Peers(self.path.stem, model), key, self.topics, self.wire)
        self.connect()

    def replica(self):
        return Replica(self.handle, self.topics.shelf)

    def restart(self):
        self.close()
        self.verifier = Verifier(self.path)
        self.start()

    def connect(self):
        self.wire.cut()
        self.exchange.on_login()

    def disconnect(self):
        self.wire.cut()
        self.exchange.on_lost()

    def step(self, now, most_sent=None):
        while self.wire.inbox:
            self.exchange.on_message(*self.wire.inbox.popleft(), now)
        self.exchange.step(now)
        self.wire.flush(most_sent)

    def conflicts(self):
        return self.exchange.replica.conflicts.sentences()

    def close(self):
        self._own.close()
        self.verifier.close()


class Group:
    def __init__(self, folder):
        self.folder, self.broker, self.doors, self.now = folder, Broker(), [], 0.0

    def add(self, source=None, secret=SECRET, **choices):
        """A door with a copy of that store, or with an empty one."""
        path = self.folder / f"door{len(self.doors)}.db"
        if source:
            shutil.copy(source, path)
        else:
            with Verifier(path, **choices) as verifier:
                verifier.init()
        self.doors.append(Door(self.broker, path, secret))
        return self.doors[-1]

    def tick(self, seconds=TICK_SECONDS):
        self.now += seconds
        for door in self.doors:
            door.step(self.now)

    def run(self, seconds, pace=0.5):
        for _ in range(round(seconds / pace)):
            self.tick(pace)

    def settle(self, most_ticks=300):
        """Until each door that is connected has been in step twice running. Returns the ticks."""
        calm = 0
        for ticks in range(most_ticks):
            self.tick()
            is_calm = all(door.exchange.in_step or not door.exchange.connected for door in self.doors)
            if (calm := calm + 1 if is_calm else 0) == 2:
                return ticks
        raise AssertionError("the doors do not come into step")

    def connect(self):
        for door in self.doors:
            door.connect()
        self.settle()

    def disconnect(self):
        for door in self.doors:
            door.disconnect()

    def close(self):
        for door in self.doors:
            door.close()
