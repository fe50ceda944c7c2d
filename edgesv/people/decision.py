"""The answer to an attempt, and the reasons behind it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

EXPLANATIONS = {
    "no_speech": "no speech was heard",
    "too_little_speech": "there is too little speech",
    "not_speech": "the sound is not speech",
    "narrow_band": "the upper frequencies are missing, as in telephone audio or an upsampled recording",
    "wide_band": "this person enrolled with telephone audio, and this is not; use the same line",
    "wrong_rate": "the speech is far too slow or too fast; check the sample rate and the number of channels",
    "distorted": "the sound is unlike speech from a working microphone; look for a whine, music or dropouts, "
    "and check the sample rate and format",
    "too_noisy": "the speech is too faint against the noise; come closer or speak up",
    "clipped": "the sound is badly distorted; lower the gain or step back",
    "low_resolution": "8-bit audio is too coarse to be sure; record with 16 bits",
    "different_voice": "the voice does not match",
    "wrong_phrase": "those are not the right words",
    "nobody_enrolled": "nobody is enrolled",
    "near_miss": "that was close; say it again",
    "no_prompt": "no prompt is waiting for an answer; ask for a new one",
    "playback": "that is a recording of what this door has heard before",
    "expired": "their last valid day has passed",
    "wrong_clock": "the clock is behind, so a last valid day cannot be checked; see `edgesv doctor`",
    "locked_out": "too many tries have failed; wait",
}


@dataclass(frozen=True)
class Decision:
    """`name` is the claimed name after `verify`; after `identify` it is None unless someone was accepted."""

    outcome: Literal["accept", "reject", "retry"]
    name: str | None
    score: float | None
    threshold: float
    reason: str | None
    snr_db: float | None = field(default=None, kw_only=True)  # None if there was no voice
    speech_seconds: float = field(default=0.0, kw_only=True)

    @property
    def accepted(self) -> bool:
        return self.outcome == "accept"

    def to_dict(self) -> dict[str, Any]:
        """Its fields, fit for JSON."""
        return asdict(self)

    def __bool__(self) -> bool:
        # Otherwise `if door.verify(...)` would open for everyone.
        return self.accepted
