"""A seeded run of a group of doors through all that can go wrong, with the checks that it must pass."""

import random
import shutil
from collections import Counter
from contextlib import closing, suppress
from unittest.mock import patch

import edgesv
from edgesv.people.enrollment import Takes
from edgesv.storage.cards import NOBODY, CardTable
from edgesv.verifier import handle_of

from .group import VOICES, Group, contents, enrol, speech
from .store import FORMAT1

NAMES = "ana", "bo", "cy", "di"
_CHANGES = "enrol", "enrol", "enrol", "add_takes", "remove", "remove", "rename", "update", "update", "import_"
_FAULTS = "partition", "heal", "heal", "kill", "cut_power", "replay", "empty_broker", "lose_messages"
_UPKEEP = "back_up", "restore", "replace_board"


class PowerCut(BaseException):
    pass


def ids(door):
    """Of those who are enrolled, by name; and of those who were removed."""
    with handle_of(door.verifier).transaction() as roster:
        rows = roster.store.cards.since()
        assert sorted(row.owner for row in rows if row.owner != NOBODY) == sorted(roster.store.names())
    return {row.owner: row.id for row in rows if row.owner}, {row.id for row in rows if not row.owner}


class Chaos:
    def __init__(self, folder, seed, doors):
        self.random, self.group, self.counts = random.Random(seed), Group(folder), Counter()
        self.removed, self.backups, self.exports = set(), [], []
        is_released = seed % 4 == 3  # cards of format 1, whose first sync is cut short
        first = self.group.add(FORMAT1 if is_released else None)
        for name in NAMES[:2]:
            enrol(first.verifier, name)
        for _ in range(doors - 1):
            is_clone = is_released or self.random.random() < 0.5
            self.group.add(first.path if is_clone else None)
        self.known = {door: set() for door in self.group.doors}
        for door in self.group.doors if is_released else ():
            self.cut_power(door)
            self.counts["first syncs of format 1"] += 1
        self.group.run(1 if is_released else 0)
        self.back_up(first)
        self.group.run(1.5)

    def act(self):
        door = self.random.choice(self.group.doors)
        action = self.random.choice(_CHANGES + _FAULTS + _UPKEEP)
        with suppress(edgesv.EnrollmentError, edgesv.UnknownPersonError):
            getattr(self, action)(door)
            self.counts[action.strip("_").replace("_", " ")] += 1
        self.check_removals()
        for _ in range(self.random.choice([0, 2, 6, 30])):
            self.group.now += 0.1
            self.random.choice(self.group.doors).step(self.group.now, self.random.choice([1, 3, None, None]))
        self.check_removals()

    def check_removals(self):
        for door, known in self.known.items():
            living, removed = ids(door)
            known |= removed
            self.removed |= removed
            assert known.isdisjoint(living.values()), "a door has let a removed person back"

    def finish(self):
        group = self.group
        for door in group.doors:
            if not door.exchange.connected:
                door.connect()
        for _ in range(200):
            group.run(4)
            if len({door.exchange.replica.digest for door in group.doors}) == 1:
                break
        group.doors[0].connect()  # any door's next login sweeps up after one that died
        group.run(8)
        first = group.doors[0]
        for door in group.doors:
            assert contents(door.verifier) == contents(first.verifier), "the doors differ"
            assert door.conflicts() == first.conflicts()
            assert self.removed.isdisjoint(ids(door)[0].values()), "a removed person is back"
            door.verifier.check()
            assert not door.exchange.replica.awaits_sync, "a door stays shut"
        assert not any(topic[-32:] in self.removed for topic in group.broker.topics("/voice/"))

    def name(self, door):
        return self.random.choice(door.verifier.people() or NAMES)

    def enrol(self, door):
        enrol(door.verifier, self.random.choice(NAMES), self.random.choice([*VOICES]))

    def add_takes(self, door):
        name, takes = self.name(door), Takes(handle_of(door.verifier).setup)
        takes.append(speech(door.verifier, self.random.choice([*VOICES]))[0], "take", 0)
        with handle_of(door.verifier).transaction(write=True) as roster:
            roster.extend(name, takes, supervised=True)

    def remove(self, door):
        card_id = ids(door)[0].get(name := self.name(door))
        door.verifier.remove(name)
        self.known[door].add(card_id)
        self.removed.add(card_id)

    def rename(self, door):
        door.verifier.rename(self.name(door), self.random.choice(NAMES))

    def update(self, door):
        choices = {
            "badges": [[], ["1"], ["2"], ["1", "3"]],
            "valid_until": [None, "2001-01-01", "2999-01-01"],
            "notes": [{"a": "x"}, {"a": "y"}, {"a": None, "b": "z"}],
        }
        key = self.random.choice([*choices])
        self._unless(
            "already", door.verifier.update, self.name(door), **{key: self.random.choice(choices[key])}
        )

    def import_(self, door):
        option = {self.random.choice(["update", "replace"]): True}
        self._unless(
            "badge|was removed", door.verifier.import_people, self.random.choice(self.exports), **option
        )

    def partition(self, door):
        door.disconnect()

    def heal(self, door):
        door.connect()

    def kill(self, door):
        door.step(self.group.now, self.random.randrange(4))
        door.restart()

    def cut_power(self, door):
        """In the middle of a write. The door starts again from its files as they were at that instant."""
        fuse, put, cut = iter(range(self.random.randrange(3))), CardTable.put, self.group.folder / "cut"

        def put_or_die(table, *row):
            put(table, *row)
            if next(fuse, None) is None:
                cut.mkdir()
                for file in self.group.folder.glob(f"{door.path.name}*"):
                    shutil.copy(file, cut)
                raise PowerCut

        other = self.random.choice(self.group.doors)
        self.enrol(other)
        door.connect()
        with suppress(PowerCut):
            for _ in range(12):
                self.group.now += 0.1
                if other is not door:
                    other.step(self.group.now)
                with patch.object(CardTable, "put", put_or_die):
                    door.step(self.group.now)
        if cut.exists():
            door.close()
            for file in cut.iterdir():
                file.replace(self.group.folder / file.name)
            cut.rmdir()
            self.counts["cuts that fell in a write"] += 1
        door.restart()

    def replay(self, _):
        broker = self.group.broker
        for message in self.random.choices(broker.log, k=12) if broker.log else ():
            broker.publish(*message)

    def empty_broker(self, _):
        self.group.broker.retained.clear()
        for door in self.group.doors:
            if door.exchange.connected:
                door.connect()

    def lose_messages(self, door):
        door.wire.inbox.clear()

    def back_up(self, door):
        number = len(self.backups)
        self.backups.append(self.group.folder / f"{number}.bak")
        self.exports.append(self.group.folder / f"{number}.esv")
        door.verifier.backup(self.backups[-1])
        door.verifier.export(self.exports[-1])

    def restore(self, door):
        edgesv.restore(self.random.choice(self.backups), door.path)

    def replace_board(self, door):
        """Unless a removal would be lost with it, which nothing could mend."""
        if self.known[door] <= set().union(*(own for other, own in self.known.items() if other is not door)):
            door.close()
            door.path.unlink()
            edgesv.restore(backup := self.random.choice(self.backups), door.path, force=True)
            door.restart()
            door.disconnect()
            for _ in range(3):  # its sync has started, whether or not it reaches the broker
                door.step(self.group.now)
            self.known[door] = set()
            with handle_of(door.verifier).transaction() as roster:
                assert roster.awaits_sync or backup == self.backups[0], "a lost store lets leavers in"

    def _unless(self, refusals, call, *arguments, **options):
        try:
            call(*arguments, **options)
        except edgesv.Error as error:
            if not any(refusal in str(error) for refusal in refusals.split("|")):
                raise


def run(folder, seed, actions, doors=3):
    """Returns how often each thing happened."""
    random.seed(seed)
    with patch("os.urandom", random.Random(seed).randbytes):
        chaos = Chaos(folder, seed, doors)
        with closing(chaos.group):
            for _ in range(actions):
                chaos.act()
            chaos.finish()
    return chaos.counts
