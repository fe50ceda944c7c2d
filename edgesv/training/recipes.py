"""The recipes that `edgesv train` offers."""

from copy import replace
from dataclasses import dataclass

from ..model.model import MAX_BACKGROUND
from ..native.settings import FrontendSettings, Priors


@dataclass(frozen=True)
class Recipe:
    components: int
    frontend: FrontendSettings
    priors: Priors
    variance_floor: float = 0.01  # as a share of a feature's overall variance
    background: int = MAX_BACKGROUND  # utterances that are kept for the SVM systems


_PAPER_PRIORS = Priors(person_prior=0.5, ubm_prior=0.003, fmaplr_prior=1e5, fmaplr_blocks=1)
# The papers take logarithms, drop little but silence, and normalise a whole sentence at once.
_PAPER_FRONTEND = FrontendSettings(exponent=0, speech_margin_db=6, speech_range_db=50, segment_frames=1500)
_8_KHZ = replace(_PAPER_FRONTEND, sample_rate=8000, frame_length=200, frame_shift=80, high_hz=3800)

FUSION = "fusion"  # trains nothing: it weighs a user's speaker model into the bundled one
RECIPES = {
    "default": Recipe(128, FrontendSettings(), Priors(), background=360),
    "sequential": Recipe(256, replace(_8_KHZ, bands=32, cepstra=16), _PAPER_PRIORS, variance_floor=0.3),
    "sparse-svm": Recipe(
        128,
        replace(_PAPER_FRONTEND, frame_length=320, bands=40, cepstra=13, normalisation="level"),
        _PAPER_PRIORS,
    ),
}
