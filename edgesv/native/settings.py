"""What a model fixes besides its Gaussians: its front end, priors, weights and thresholds."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple, Self

from ..errors import Error
from .binding import lib

VOICE_MODES = "phrase", "free"
MODES = *VOICE_MODES, "prompted"  # in the order of `esv_mode`
REFERENCE_RATE = 0.001
_STRICTEST_RATE, _LOOSEST_RATE = 1e-6, 0.5


@dataclass(frozen=True)
class FrontendSettings:
    """The fields of `esv_frontend_settings` in the core."""

    sample_rate: int = 16000
    frame_length: int = 400
    frame_shift: int = 160
    bands: int = 64
    low_hz: float = 60
    high_hz: float = 7600
    preemphasis: float = 0.97
    energy_floor: float = 1e-6
    exponent: float = 0.1
    cepstra: int = 28
    normalisation: str = "mean_variance"
    speech_margin_db: float = 8
    speech_range_db: float = 40
    segment_frames: int = 600

    @property
    def dims(self) -> int:
        return 2 * self.cepstra

    @property
    def frames_per_second(self) -> float:
        return self.sample_rate / self.frame_shift


@dataclass(frozen=True)
class Priors:
    """How readily each system adapts. docs/method.md has the equations."""

    person_prior: float = field(default=0.15, metadata={"help": "variance of the prior on a person's means"})
    ubm_prior: float = field(default=0.04, metadata={"help": "variance of the prior on the UBM's means"})
    fmaplr_prior: float = field(default=1e4, metadata={"help": "pull of the transform towards the identity"})
    fmaplr_blocks: int = field(default=2, metadata={"help": "diagonal blocks of the transform; 1 is full"})
    relevance: float = field(default=16, metadata={"help": "relevance factor of a supervector"})
    sparse_rule: str = field(default="trim", metadata={"help": "trim or l0"})
    tau: float = field(default=1.0, metadata={"help": "threshold of the sparse rule"})
    svm_cost: float = field(default=100, metadata={"help": "cost of an SVM's margin error"})


class Scale(NamedTuple):
    """An `esv_scale`: how one band of audio is scored."""

    weights: tuple[float, ...]
    least_phrase: tuple[float, ...]
    least_word: tuple[float, ...]
    most_misplaced: tuple[float, ...]


class Fusion(NamedTuple):
    """The default system's settings for one mode: an `esv_fusion` in the core, less its threshold."""

    wide: Scale
    narrow: Scale
    person_prior: float
    ubm_prior: float
    least_belonging: float
    usual_sameness: float
    handicap: float
    noisier_share: float


class Blend(NamedTuple):
    """An `esv_blend`: how a user's speaker model is weighed in."""

    bundled: float
    cosine: float
    alone: float
    level: float


class Threshold(NamedTuple):
    level: float  # at REFERENCE_RATE, with one person enrolled
    per_rate_decade: float
    per_people_decade: float = 0

    def at(self, false_accept_rate: float, people: int) -> float:
        return float(lib.esv_threshold_at([self], false_accept_rate, people))

    def checked(self) -> Self:
        if not (all(map(math.isfinite, self)) and self.per_rate_decade > 0 <= self.per_people_decade):
            raise Error("a threshold is out of range")
        return self


def check_false_accept_rate(rate: object) -> float:
    if not (isinstance(rate, Real) and _STRICTEST_RATE <= float(rate) <= _LOOSEST_RATE):
        raise Error(
            f"the false accept rate is a share from {_STRICTEST_RATE:g} to {_LOOSEST_RATE:g}, not {rate!r}"
        )
    return float(rate)
