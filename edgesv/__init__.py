"""Offline speaker verification for door-entry hardware and kiosks."""

from .decision import Decision
from .errors import AudioError, EnrollmentError, Error, ModelError, StoreError, UnknownPersonError
from .policy import Policy, PolicySettings, Verdict
from .sessions import Attempt, Enrollment
from .store import Person
from .verifier import Verifier

__version__ = "0.1.0"
__all__ = [
    "Attempt",
    "AudioError",
    "Decision",
    "Enrollment",
    "EnrollmentError",
    "Error",
    "ModelError",
    "Person",
    "Policy",
    "PolicySettings",
    "StoreError",
    "UnknownPersonError",
    "Verdict",
    "Verifier",
]
