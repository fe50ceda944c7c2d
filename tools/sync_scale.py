"""Simulates a large group. Two doors have real stores; the others hold their cards in memory."""

import argparse
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from rigs.group import Door, Group, populate

from edgesv.sync.replica import Replica


class InMemory(Replica):
    """It starts with another's people, and takes details and removals."""

    def __init__(self, original):
        super().__init__(None, "")
        self.cards, self.people, self._sum = dict(original.cards), original.people, original._sum
        self.conflicts.change = lambda *_: None
        self.ready = self.is_current = True
        someone = next(key for key, card in self.cards.items() if card.voice)
        self._changed, self._records = [], original.voice(someone)[1]

    def refresh(self):
        changed, self._changed = self._changed, []
        return changed

    def take_in(self, arrivals):
        for card, _ in arrivals:
            self._remember(card.merged(self.cards.get(card.id)))
            self._changed.append(card.id)

    def voice(self, card_id):
        return self.cards[card_id].voice, self._records


class LightDoor(Door):
    def __init__(self, original, number):
        self._original = original.exchange.replica
        super().__init__(original.wire.broker, original.path)
        self.exchange.peers.id = f"light{number}"

    def replica(self):
        return InMemory(self._original)


@contextmanager
def measuring(group, what):
    group.broker.log.clear()
    before, began, cpu = group.broker.counts.copy(), group.now, time.process_time()
    yield
    counts = group.broker.counts - before
    print(
        f"{what}: {group.now - began:.1f} simulated s, {time.process_time() - cpu:.1f} s of CPU, "
        f"{counts['bytes in'] / 1e6:.2f} MB to the broker and {counts['bytes out'] / 1e6:.2f} MB from it, "
        f"{counts['dropped']} messages dropped",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doors", type=int, default=50)
    parser.add_argument("--people", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Group(Path(folder))) as group:
        populate((first := group.add()).verifier, args.people)
        with measuring(group, "one door fills the broker"):
            group.settle(100_000)
        print(f"the broker keeps {sum(map(len, group.broker.topics().values())) / 1e6:.0f} MB")
        with measuring(group, "a new door takes everyone"):
            second = group.add()
            group.settle(100_000)
        with measuring(group, "a door restarts"):
            second.restart()
            group.settle(100_000)
        with measuring(group, "two doors idle"):
            group.run(60, pace=0.1)
        group.doors += [LightDoor(first, number) for number in range(args.doors - 2)]
        with measuring(group, f"{args.doors - 2} more doors log in at once"):
            group.settle(100_000)
        group.run(6)
        with measuring(group, "all doors idle"):
            group.run(60)
        with measuring(group, "a removal reaches all"):
            first.verifier.remove("resident 0")
            while any(door.exchange.replica.people == args.people for door in group.doors):
                group.tick()
        with measuring(group, "all fill an emptied broker"):
            group.broker.retained.clear()
            for door in group.doors:
                door.connect()
            group.settle(100_000)
        assert len({door.exchange.replica.digest for door in group.doors}) == 1
        assert len(group.broker.topics("/voice/")) == len(second.verifier.people()) == args.people - 1


if __name__ == "__main__":
    main()
