"""What sync tells of itself. The loop passes events to the broker in the clear, so they name no person."""

from ..events import Event
from ..people.roster import AWAITS_SYNC
from ..storage.store import Json
from .exchange import Exchange
from .peers import ANOTHER_KEY, ANOTHER_MODEL, BEHIND, IN_STEP, OUT_OF_TOUCH

UNANSWERED = "the broker does not pass on sync's messages; its access rules must allow edgesv-sync/GROUP/#"
STRANGERS = {
    ANOTHER_MODEL: "another model, mode or system",
    ANOTHER_KEY: "another key",
}


def stranger(state: str) -> str:
    return f"the other doors have {STRANGERS[state]}, so this one takes nothing from them"


def faults(exchange: Exchange, now: float) -> list[str]:
    """What keeps this door out of step, besides a lost connection."""
    strangeness = exchange.is_stranger and exchange.peers.strangeness(now)
    found = (
        strangeness and stranger(strangeness),
        exchange.is_ignored and UNANSWERED,
        exchange.replica.damaged
        and "someone's records are damaged, and cannot be synced; run `edgesv check`",
        exchange.replica.awaits_sync and AWAITS_SYNC,
        exchange.peers.has_twin(now) and "another door has this one's id; give each its own in [mqtt]",
    )
    return [fault for fault in found if isinstance(fault, str)]


def status(exchange: Exchange | None, troubles: list[str], now: float) -> Json:
    sentences = [f"{text[0].upper()}{text[1:]}." for text in troubles]
    return {
        "connected": bool(exchange and exchange.connected),
        "in_step": bool(exchange and exchange.in_step),
        "people": exchange.replica.people if exchange else None,
        "doors": exchange.peers.listed(now) if exchange else [],
        "conflicts": sentences + (exchange.replica.conflicts.sentences() if exchange else []),
    }


class Teller:
    """Turns changes of state into events, each once."""

    def __init__(self) -> None:
        self._troubles: list[str] = []
        self._causes: set[str] = set()
        self._alarms: dict[str, str] = {}
        self._conflicts: list[str] = []
        self._digest: str | None = None
        self._has_told_of_forgery = False

    def logged_in(self) -> list[Event]:
        self._causes.clear()
        self._digest, self._has_told_of_forgery = None, False
        return [Event(event="sync_connected")]

    def lost(self, cause: str) -> list[Event]:
        is_new = cause not in self._causes
        self._causes.add(cause)
        return [Event(event="sync_lost", message=cause)] * is_new

    def news(self, exchange: Exchange | None, troubles: list[str], now: float) -> list[Event]:
        events = [Event(event="sync_error", message=text) for text in troubles if text not in self._troubles]
        self._troubles = troubles
        if exchange is None:
            return events
        if exchange.refused and not self._has_told_of_forgery:
            self._has_told_of_forgery = True
            events.append(Event(event="sync_error", message="a forged or altered message was refused"))
        exchange.refused = 0
        if exchange.in_step and self._digest != exchange.replica.digest:
            self._digest = exchange.replica.digest
            events.append(Event(event="sync_in_step", people=exchange.replica.people))
        # On the way to being in step, a name can seem to be given out twice.
        if (exchange.in_step or exchange.missing_voices) and (
            conflicts := exchange.replica.conflicts.sentences()
        ) != self._conflicts:
            self._conflicts = conflicts
            advice = "the manager's page and `edgesv sync --once` list them" if conflicts else "none is left"
            events.append(Event(event="sync_conflict", count=len(conflicts), message=f"conflicts: {advice}"))
        return events + self._door_news(exchange, now)

    def _door_news(self, exchange: Exchange, now: float) -> list[Event]:
        peers, events = exchange.peers, []
        states = peers.states(now)
        self._alarms = {door: state for door, state in self._alarms.items() if door in states}
        for door, state in states.items():
            is_alarm = state in STRANGERS or (state == OUT_OF_TOUCH and peers.had_time_to_answer(door, now))
            if is_alarm and self._alarms.get(door) != state:
                self._alarms[door] = state
            elif door in self._alarms and state in (IN_STEP, BEHIND):
                del self._alarms[door]
            else:
                continue
            events.append(Event(event="sync_door", door=door, state=state))
        return events
