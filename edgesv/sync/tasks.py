"""How a store and the broker's copy differ, and so what is left to do. It does no I/O."""

from ..people.merge import Card, Voice
from .replica import Replica


def is_better(voice: Voice | None, than: Voice | None) -> bool:
    return voice is not None and (than is None or voice > than)


class Tasks:
    """Each is a set of ids."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.shelf: dict[str, Card] = {}  # what the broker last showed
        self.heard: dict[str, Card] = {}  # all that it has shown, until the store has that too
        self.to_store: set[str] = set()
        self.to_fetch: set[str] = set()
        self.unconfirmed: set[str] = set()  # the broker lacks something that the store has
        self.to_send: set[str] = set()  # those of them that have not been tried
        self.voices_owed: set[str] = set()  # to send whatever the broker's card says

    def own_voice(self, card_id: str) -> Voice | None:
        return own.voice if (own := self._replica.cards.get(card_id)) else None

    def show(self, card_id: str, card: Card | None) -> None:
        """The broker has this card, or none."""
        if card is None:
            self.shelf.pop(card_id, None)
        else:
            self.shelf[card_id], self.heard[card_id] = card, card.merged(self.heard.get(card_id))
        self.compare(card_id)

    def compare(self, card_id: str) -> None:
        own, shown, heard = (cards.get(card_id) for cards in (self._replica.cards, self.shelf, self.heard))
        if own and shown == own:
            self.shelf[card_id] = own  # one copy in memory
        if own and heard and own.covers(heard):
            del self.heard[card_id]
            heard = None
        lacks_voice = bool(shown and heard and heard.voice and is_better(shown.voice, own and own.voice))
        is_behind = bool(own and not (shown and shown.covers(own)))
        for tasks, is_due in (
            (self.to_store, bool(heard and _has_news(heard, own))),
            (self.to_fetch, lacks_voice),
            (self.unconfirmed, is_behind),
            (self.to_send, is_behind),
        ):
            (tasks.add if is_due else tasks.discard)(card_id)

    def compare_all(self) -> None:
        known = {*self._replica.cards, *self.shelf, *self.heard}
        for tasks in self.to_store, self.to_fetch, self.unconfirmed, self.to_send:
            tasks.clear()
        for card_id in known:
            self.compare(card_id)


def _has_news(heard: Card, own: Card | None) -> bool:
    """That can be stored without a voice."""
    if heard.voice is None or own is None:
        return heard.voice is None
    return own.merged(heard)._replace(voice=own.voice) != own
