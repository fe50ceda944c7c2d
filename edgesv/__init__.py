"""Offline speaker verification for door-entry hardware and kiosks."""

from .backup import restore
from .decision import Decision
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
from .policy import Policy, PolicySettings, Verdict
from .sessions import Attempt, Enrollment
from .store import Person
from .verifier import Verifier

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
