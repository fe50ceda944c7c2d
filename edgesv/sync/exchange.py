"""Brings a store and the broker's retained messages into step. It has no thread, socket or clock of its own.

Work goes in rounds. Each ends with a message to ourselves, and the broker keeps order, so its echo shows that
all before it has been dealt with. That also keeps the broker's queue for this door short.
"""

import math
import os
import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Protocol

from ..errors import Error
from ..people.arrivals import Arrival
from ..people.merge import Card, Voice, is_id, parse_card
from ..storage.container import Part
from ..storage.store import encode
from . import messages
from .keys import Key
from .messages import BUCKETS, Need, Topics
from .peers import Peers
from .replica import Replica
from .tasks import Tasks, is_better

_VOICES_A_ROUND, _CARDS_A_ROUND = 16, 200
_FIRST_BUCKETS = 4
_ECHO_SECONDS = 20
_ASK_SECONDS = 1, 30  # between requests for a missing voice: at first, and at most
_DOUBT_SECONDS = 15, 600  # of a lasting difference, before the broker is read again: likewise
_SURVEY_SECONDS = 3600


class Wire(Protocol):
    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None: ...

    def subscribe(self, topics: Sequence[str]) -> None: ...

    def unsubscribe(self, topics: Sequence[str]) -> None: ...


class Exchange:
    def __init__(self, replica: Replica, peers: Peers, key: Key, topics: Topics, wire: Wire) -> None:
        self.replica, self.peers, self._key, self._topics, self._wire = replica, peers, key, topics, wire
        self.connected = self.is_stranger = self._is_unanswered = self._is_denied = False
        self.refused = 0  # messages that were forged or altered
        self.rounds = 0  # that have moved anything
        self._tasks = Tasks(replica)
        self._fresh: set[str] = set()  # removals and new changes, which are sent before any repair
        self._voices: dict[str, tuple[Voice, dict[str, Part]]] = {}
        self._fetching: list[str] = []
        self._missing: dict[str, tuple[float, float]] = {}  # when to ask again, and the pause before that
        self._to_clear: dict[str, None] = {}
        self._bucket: int | None = None  # the survey's next, or None before it starts
        self._surveyed_at: float | None = None
        self._echo: bytes | None = None
        self._echo_due, self._after_echo = math.inf, list[Callable[[float], None]]()
        self._doubts: dict[object, float] = {}
        self._doubt_seconds = _DOUBT_SECONDS[0]

    @property
    def has_surveyed(self) -> bool:
        return self.connected and self.replica.ready and self._surveyed_at is not None

    @property
    def in_step(self) -> bool:
        """With the broker."""
        tasks = self._tasks
        work = tasks.to_store, tasks.to_fetch, tasks.unconfirmed, tasks.voices_owed, self._to_clear
        is_idle = not (any(work) or self._echo or self.replica.old_shelves or self.is_stranger)
        return self.has_surveyed and self.replica.is_current and is_idle and not self._is_denied

    @property
    def is_ignored(self) -> bool:
        """Whether the broker keeps some or all messages from this door."""
        return self.connected and (self._is_unanswered or self._is_denied)

    @property
    def missing_voices(self) -> int:
        return len(self._missing.keys() & self._tasks.to_fetch)

    @property
    def has_work(self) -> bool:
        """Whether a step would do something without waiting for the broker."""
        return not self.replica.is_current or bool(self._tasks.to_store - self.replica.damaged)

    def on_login(self) -> None:
        """Also after messages were lost."""
        self.connected = True
        self.peers.greet()
        self._survey_again()

    def on_lost(self) -> None:
        self.connected = False

    def on_denied(self) -> None:
        """Without a part of the cards, it would seem in step and miss removals."""
        self._is_denied = True

    def on_message(self, topic: str, payload: bytes, now: float) -> None:
        topics, last = self._topics, topic.rpartition("/")[2]
        if topic == topics.echo(self.peers.session):
            if payload == self._echo:
                self._echo, self._is_unanswered = None, False
        elif topic == topics.door(last):
            self._hear_door(topic, last, payload, now)
        elif is_id(last) and topic == topics.card(last):
            self._hear_card(last, self._opened(partial(self._parse_card, last), topic, payload))
        elif last in self._fetching and topic == topics.voice(last):
            if voice := self._opened(messages.parse_voice, topic, payload):
                self._voices[last] = voice
        elif topic == topics.need:
            need = self._opened(messages.parse_need, topic, payload)
            if need and need.door in (None, self.peers.id):
                own = self._tasks.own_voice
                self._tasks.voices_owed |= {
                    key for key, has in need.voices.items() if is_better(own(key), has)
                }

    def step(self, now: float) -> None:
        """Does a little. If the store raises, nothing is lost, and the next step tries again."""
        replica = self.replica
        if (
            self.connected
            and replica.ready
            and (beat := self.peers.beat(now, replica.digest, replica.people))
        ):
            self._publish(self._topics.door(self.peers.id), encode(beat), retain=True)
        self._read_store()
        if not replica.ready:
            self._survey_again()
            return
        self._write_store()
        if not self.connected:
            return
        if self._echo and now > self._echo_due:
            self._is_unanswered = True
            self._survey_again()
        if not self._echo and not self.has_work:
            while self._after_echo:
                self._after_echo[0](now)
                del self._after_echo[0]
            self._start_round(now)

    def _opened[Content](
        self, parse: Callable[[bytes], Content], topic: str, payload: bytes
    ) -> Content | None:
        if payload:
            with suppress(Error):
                if (content := self._key.open(topic, payload)) is not None:
                    return parse(content)
            self.refused += not topic.startswith(self._topics.door(""))  # those are shown as another key's
        return None

    def _hear_door(self, topic: str, door: str, payload: bytes, now: float) -> None:
        if payload:
            self.peers.hear(door, self._opened(messages.parse_beat, topic, payload), now)
        else:
            self.peers.forget(door, now)

    def _parse_card(self, card_id: str, content: bytes) -> Card:
        own = self.replica.cards.get(card_id)
        if own and content == messages.pack_card(own):  # as nearly all are, at each login
            return own
        if (card := parse_card(content)).id != card_id:
            raise Error("a card lies in another's place")
        return card

    def _hear_card(self, card_id: str, card: Card | None) -> None:
        own = self.replica.cards.get(card_id)
        if card and card.voice and own and self.has_surveyed:
            # Its sender may have put that voice back after ours, whichever card comes last.
            if own.voice is None:
                self._to_clear[self._topics.voice(card_id)] = None
            elif own.voice > card.voice:
                self._tasks.voices_owed.add(card_id)
        self._missing.pop(card_id, None)
        self._tasks.show(card_id, card)

    def _read_store(self) -> None:
        for card_id in self.replica.refresh():
            self._tasks.compare(card_id)
            if self.has_surveyed:
                self._fresh.add(card_id)
                if self.replica.cards[card_id].voice is None:
                    self._to_clear[self._topics.voice(card_id)] = None

    def _write_store(self) -> None:
        tasks = self._tasks
        # Removals come first, and are tried even on someone who is damaged.
        due = sorted(tasks.to_store, key=lambda key: tasks.heard[key].voice is not None)
        usable = (key for key in due if key not in self.replica.damaged or not tasks.heard[key].voice)
        self._store([Arrival(tasks.heard[key]) for key in islice(usable, _CARDS_A_ROUND // 4)])

    def _store(self, arrivals: list[Arrival]) -> None:
        if arrivals:
            self.replica.take_in(arrivals)
            self._read_store()

    def _start_round(self, now: float) -> None:
        if self._surveyed_at is not None and self._is_in_doubt(now, self._surveyed_at):
            self._survey_again()
        if self._surveyed_at is None:
            self._survey()
        else:
            # A door with the wrong key or model leaves no copy of its people, which nobody would erase.
            self.is_stranger = not self._tasks.shelf and bool(self.peers.strangeness(now))
            if self.is_stranger:
                return
            if self.replica.awaits_sync and not self._is_denied:  # all that the broker showed is stored
                self.replica.put_in_service()
            if not any([self._clear(), self._send(), self._fetch(now)]):
                return
        self._echo, self._echo_due = os.urandom(8), now + _ECHO_SECONDS
        self._wire.publish(self._topics.echo(self.peers.session), self._echo)

    def _survey_again(self) -> None:
        self._bucket = self._surveyed_at = self._echo = None
        self._after_echo.clear()
        self._stop_fetching()

    def _survey(self) -> None:
        """Subscribes to some more buckets, whose cards the broker then sends, as it will each new one."""
        topics, shelf, first = self._topics, self._tasks.shelf, self._bucket or 0
        if self._bucket is None:
            shelf.clear()
            self._is_denied = False
            self._wire.subscribe([topics.echo(self.peers.session), topics.door("+"), topics.need])
        count = max(1, first * _CARDS_A_ROUND // (len(shelf) + 1)) if first else _FIRST_BUCKETS
        self._bucket = min(BUCKETS, first + count)
        self._wire.subscribe([*map(topics.bucket, range(first, self._bucket))])
        self.rounds += 1
        if self._bucket == BUCKETS:
            self._after_echo.append(self._end_survey)

    def _end_survey(self, now: float) -> None:
        self._surveyed_at = now
        self._tasks.compare_all()
        self._missing.clear()
        cards = self.replica.cards
        removed = [key for key, card in cards.items() if card.voice is None]
        self._fresh.update(removed)
        # A door may have sent a voice as its owner was being removed, and then died.
        stale = [*map(self._topics.voice, removed)]
        for old in (self._topics._replace(shelf=shelf) for shelf in self.replica.old_shelves):
            stale += [topic for key in cards for topic in (old.voice(key), old.card(key))]
        self._to_clear = dict.fromkeys(stale)

    def _is_in_doubt(self, now: float, surveyed_at: float) -> bool:
        """A broker that is overloaded drops messages, and tells nobody."""
        doubts: set[object] = {*self.peers.differences(now)}
        if self._tasks.unconfirmed and not self._tasks.to_send:
            doubts.add(len(self._tasks.unconfirmed))
        self._doubts = {doubt: self._doubts.get(doubt, now) for doubt in doubts}
        if not doubts:
            self._doubt_seconds = _DOUBT_SECONDS[0]
        elif now - max(surveyed_at, min(self._doubts.values())) > self._doubt_seconds:
            self._doubt_seconds = min(2 * self._doubt_seconds, _DOUBT_SECONDS[1])
            return True
        return now - surveyed_at > _SURVEY_SECONDS

    def _clear(self) -> bool:
        if not self._to_clear and self.replica.old_shelves:
            self.replica.forget_old_shelves()
        topics = list(islice(reversed(self._to_clear), _CARDS_A_ROUND))
        for topic in topics:
            self._wire.publish(topic, b"", retain=True)
            del self._to_clear[topic]
        self.rounds += bool(topics)
        return bool(topics)

    def _send(self) -> bool:
        tasks, voices = self._tasks, 0
        self._fresh &= tasks.to_send
        # In random order, so that doors which fill an empty broker together share the work.
        due = _some(self._fresh) or _some(tasks.to_send | tasks.voices_owed)
        for card_id in due:
            voices += self._send_person(card_id)
            tasks.to_send.discard(card_id)
            tasks.voices_owed.discard(card_id)
            if voices == _VOICES_A_ROUND:
                break
        self.rounds += bool(due)
        return bool(due)

    def _send_person(self, card_id: str) -> bool:
        """Returns whether that took a voice. It goes first, so that no card lacks its own."""
        tasks, topics = self._tasks, self._topics
        if not (own := self.replica.cards.get(card_id)):
            return False
        card = own.merged(shown := tasks.shelf.get(card_id))
        is_owed = card_id in tasks.voices_owed or not shown or is_better(own.voice, shown.voice)
        if card.voice is None:
            self._wire.publish(topics.voice(card_id), b"", retain=True)
        elif is_owed:
            if not (voice := self.replica.voice(card_id)):
                return False
            self._publish(topics.voice(card_id), messages.pack_voice(*voice), retain=True)
        self._publish(topics.card(card_id), messages.pack_card(card), retain=True)
        return is_owed and card.voice is not None

    def _fetch(self, now: float) -> bool:
        due = (key for key in self._tasks.to_fetch if self._missing.get(key, (now,))[0] <= now)
        self._fetching = list(islice(due, _VOICES_A_ROUND))
        if self._fetching:
            self._wire.subscribe([*map(self._topics.voice, self._fetching)])
            self._after_echo.append(self._end_fetch)
        return bool(self._fetching)

    def _end_fetch(self, now: float) -> None:
        tasks, arrivals = self._tasks, []
        for card_id, (voice, records) in self._voices.items():
            card = tasks.heard.get(card_id)
            if card and is_better(voice, tasks.own_voice(card_id)) and not is_better(voice, card.voice):
                if self.replica.accepts(records):
                    arrivals.append(Arrival(card._replace(voice=voice), records))
                else:
                    self.refused += 1
        self._store(arrivals)
        self.rounds += bool(arrivals)
        if missing := tasks.to_fetch.intersection(self._fetching):
            self._ask_for(missing, now)
        self._stop_fetching()

    def _stop_fetching(self) -> None:
        if self._fetching:
            self._wire.unsubscribe([*map(self._topics.voice, self._fetching)])
        self._fetching, self._voices = [], {}

    def _ask_for(self, ids: Iterable[str], now: float) -> None:
        voices = {card_id: self._tasks.own_voice(card_id) for card_id in ids}
        is_first = self._missing.keys().isdisjoint(voices)
        for card_id in voices:
            pause = self._missing.get(card_id, (0, _ASK_SECONDS[0]))[1]
            self._missing[card_id] = now + pause, min(2 * pause, _ASK_SECONDS[1])
        doors = self.peers.answering(now) if is_first else []
        self._publish(self._topics.need, encode(Need(random.choice(doors) if doors else None, voices)))

    def _publish(self, topic: str, content: bytes, retain: bool = False) -> None:
        self._wire.publish(topic, self._key.seal(topic, content), retain)


def _some(ids: set[str]) -> list[str]:
    return random.sample(list(ids), min(len(ids), _CARDS_A_ROUND))
