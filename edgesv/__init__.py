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
    from .backup import restore
    from .decision import Decision
    from .policy import Policy, PolicySettings, Verdict
    from .sessions import Attempt, Enrollment
    from .store import Person
    from .verifier import Verifier

# Imported when first used, since a small board takes long over each module.
_LAZY = {
    "Attempt": ".sessions",
    "Decision": ".decision",
    "Enrollment": ".sessions",
    "Person": ".store",
    "Policy": ".policy",
    "PolicySettings": ".policy",
    "Verdict": ".policy",
    "Verifier": ".verifier",
    "restore": ".backup",
}

__version__ = "0.1.0"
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
