"""The conflicts among a store's people, in plain sentences that are the same at every door."""

from ..people.cards import plain_name, tagged_name
from ..people.merge import Card

_MOST_SENTENCES = 100
_DISPUTES = {
    "name": "was renamed differently at two doors. Rename them again to settle it.",
    "badges": "was given different badges at two doors, and only those on both lists work. Set them again.",
    "valid_until": "was given different last valid days at two doors, and the earliest counts. Set it again.",
}
_NOTE_DISPUTE = "was given different notes at two doors, and one of them is shown. Set it again."


class Conflicts:
    """Tell it of each change, so that it never reads everyone."""

    def __init__(self) -> None:
        self._holders: dict[tuple[str, str], dict[str, str]] = {}  # of a name or badge: their names by id
        self._shared: set[tuple[str, str]] = set()
        self._own: dict[str, list[str]] = {}
        self._sentences: list[str] | None = []

    def change(self, old: Card | None, new: Card) -> None:
        for key in _held(old):
            del self._holders[key][new.id]
        for key in _held(new):
            self._holders.setdefault(key, {})[new.id] = plain_name(new.name)
        for key in _held(old) | _held(new):
            (self._shared.add if len(self._holders[key]) > 1 else self._shared.discard)(key)
            if not self._holders[key]:
                del self._holders[key]
        self._own.pop(new.id, None)
        if own := _own_conflicts(new):
            self._own[new.id] = own
        self._sentences = None

    def sentences(self) -> list[str]:
        if self._sentences is None:
            own = {sentence for sentences in self._own.values() for sentence in sentences}
            found = sorted(own | {self._given_twice(*key) for key in self._shared})
            more = len(found) - _MOST_SENTENCES
            self._sentences = found[:_MOST_SENTENCES] + [f"There are {more:,} more conflicts."] * (more > 0)
        return self._sentences

    def _given_twice(self, kind: str, text: str) -> str:
        holders = self._holders[kind, text]
        if kind == "badge":
            names = " and ".join(map(repr, sorted(holders.values())))
            return f"One badge was given to {names}, and opens for nobody. Take it from all but one."
        others = " and ".join(repr(tagged_name(text, card_id)) for card_id in sorted(holders)[1:])
        return (
            f"The name {text!r} was given out more than once, so {text!r} and {others} are shut out. "
            f"Rename or remove {others}, or enrol {text!r} again in their place."
        )


def _held(card: Card | None) -> set[tuple[str, str]]:
    if not (card and card.voice):
        return set()
    return {("name", plain_name(card.name)), *(("badge", badge) for badge in card.badges)}


def _own_conflicts(card: Card) -> list[str]:
    found = [_DISPUTES.get(field, _NOTE_DISPUTE) for field in card.disputed()]
    if card.has_rival_voices:
        found.append("was enrolled anew at two doors, and is shut out. Enrol them once more.")
    elif card.has_old_voice:
        found.append("was enrolled anew at another door, and is shut out until that voice arrives.")
    return [f"{plain_name(card.name)!r} {text}" for text in found]
