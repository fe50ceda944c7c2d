"""What a policy asks of a `Verifier`, and hands back for it to keep."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .decision import Decision
from .errors import DamageError
from .listening import Speech
from .store import Json


class Who(NamedTuple):
    """One enrolment of a name. It stops matching once the person is removed or replaced."""

    name: str
    identity: str


class Ruling(NamedTuple):
    decision: Decision
    # The claimed person. With no claim, the best match even if rejected, or None if nobody was scored.
    who: Who | None
    on_phrase: bool = False  # it was scored, and no phrase check ruled everyone out


class UndecidedError(DamageError):
    """Someone who might be the speaker is damaged. `ruling` is the rejection by everyone else."""

    ruling: Ruling


@dataclass
class Batch:
    """One atomic write. Whatever is keyed by a `Who` that no longer matches is dropped.

    None stands for the door. Keep names out of its lines and its state, which no removal erases.
    """

    learn: dict[Who, list[Speech]] = field(default_factory=dict)  # accepted attempts, oldest first
    seen: dict[Who, str] = field(default_factory=dict)  # as `store.timestamp` gives it
    audit: list[tuple[Who | None, Json]] = field(default_factory=list)
    state: dict[Who | None, Json] = field(default_factory=dict)  # small; it replaces what was there
    # From `Verifier.epoch`. Once a person's has changed, what they have in `learn` is dropped.
    epochs: dict[Who, bytes] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.learn or self.seen or self.audit or self.state)
