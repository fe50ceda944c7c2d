"""Offline speaker verification for door-entry hardware and kiosks."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    AudioError,
    DamageError,
    EnrollmentError,
    Error,
    ExportError,
    ModelError,
    StoreError,
    UnknownPersonError,
)

if TYPE_CHECKING:
    from .people.backup import restore
    from .people.decision import Decision
    from .people.streaming import Attempt, Enrollment
    from .policy.policy import Policy, PolicySettings, Verdict
    from .storage.store import Person
    from .verifier import Verifier

# Imported when first used, since a small board takes long over each module.
_LAZY = {
    "Attempt": ".people.streaming",
    "Decision": ".people.decision",
    "Enrollment": ".people.streaming",
    "Person": ".storage.store",
    "Policy": ".policy.policy",
    "PolicySettings": ".policy.policy",
    "Verdict": ".policy.policy",
    "Verifier": ".verifier",
    "restore": ".people.backup",
}

__version__ = "0.2.0"
__all__ = [
    "Attempt",
    "AudioError",
    "DamageError",
    "Decision",
    "Enrollment",
    "EnrollmentError",
    "Error",
    "ExportError",
    "ModelError",
    "Person",
    "Policy",
    "PolicySettings",
    "StoreError",
    "UnknownPersonError",
    "Verdict",
    "Verifier",
    "restore",
]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
