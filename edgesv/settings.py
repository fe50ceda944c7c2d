"""What a model fixes besides its Gaussians, and the recipes that `edgesv train` offers."""

from copy import replace
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class FrontendSettings:
    """The fields of `esv_frontend_settings` in csrc/edgesv.h."""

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


class Fusion(NamedTuple):
    """The default system's settings for one mode: an `esv_fusion` in csrc/edgesv.h, less its threshold."""

    weights: tuple[float, ...]
    person_prior: float
    ubm_prior: float
    least_phrase: float
    least_belonging: float


@dataclass(frozen=True)
class Recipe:
    components: int
    frontend: FrontendSettings
    priors: Priors
    variance_floor: float = 0.01  # as a share of a feature's overall variance


_PAPER_PRIORS = Priors(person_prior=0.5, ubm_prior=0.003, fmaplr_prior=1e5, fmaplr_blocks=1)
# The papers take logarithms, drop little but silence, and normalise a whole sentence at once.
_PAPER_FRONTEND = FrontendSettings(exponent=0, speech_margin_db=6, speech_range_db=50, segment_frames=1500)
_8_KHZ = replace(_PAPER_FRONTEND, sample_rate=8000, frame_length=200, frame_shift=80, high_hz=3800)

RECIPES = {
    "default": Recipe(128, FrontendSettings(), Priors()),
    "sequential": Recipe(256, replace(_8_KHZ, bands=32, cepstra=16), _PAPER_PRIORS, variance_floor=0.3),
    "sparse-svm": Recipe(
        128,
        replace(_PAPER_FRONTEND, frame_length=320, bands=40, cepstra=13, normalisation="level"),
        _PAPER_PRIORS,
    ),
}
