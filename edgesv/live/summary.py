"""What Home Assistant shows of the door. The store has the last word, since others remove and unblock."""

from contextlib import suppress

from ..errors import Error, UnknownPersonError
from ..events import Event
from ..people.handle import Handle
from ..policy.policy import Policy
from .health import Health


class Summary:
    def __init__(self, handle: Handle, policy: Policy, health: Health) -> None:
        self._handle, self._policy, self._health = handle, policy, health
        self._delayed = set[str]()  # all who may be locked out, so that nobody else need be read
        with suppress(Error), handle.glance() as roster:
            self._delayed = {
                who.name for who, tally in roster.ledger.tallies().items() if who and "failures" in tally
            }

    def follow(self, event: Event) -> None:
        if event.get("wait_seconds") and event.get("name"):
            self._delayed.add(event["name"])

    def __call__(self) -> Event:
        names, is_door_delayed = [], False
        last = dict.fromkeys(["name", "time", "unlock"])
        for name in sorted(self._delayed.copy()):
            try:
                names += [name] if self._policy.wait_seconds(name) else []
            except Error as error:
                self._delayed -= {name} if isinstance(error, UnknownPersonError) else set()
        with suppress(Error):
            is_door_delayed = bool(self._policy.wait_seconds())
            if accept := self._health.last_accept:
                with self._handle.glance() as roster:
                    roster.who(accept["name"])
                last = {key: accept[key] for key in last}
        lock_outs = {"count": len(names) + is_door_delayed, "names": names, "hands_free": is_door_delayed}
        return Event(last_person=last, microphone=self._health.microphone, lock_outs=lock_outs)
