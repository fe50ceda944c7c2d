"""What the ear learns from: scenes as band energies, with the frames that are a voice's marked."""

from functools import cache

import numpy as np
import soxr
from scipy import ndimage

from edgesv.native.frontend import Frontend
from edgesv.native.settings import FrontendSettings
from edgesv.training.recipes import RECIPES

from .scenes import FAULTS, Scene, at_speed, at_tempo, hoarse
from .sounds import RATE, spread

SETTINGS = FrontendSettings()
STEPS = 160  # of two frames
EXAMPLE = np.dtype(
    [
        ("logs", "f2", (STEPS, SETTINGS.bands)),
        ("voice", "f2", STEPS),
        ("weight", "f2", STEPS),
        ("fault", "i1"),
    ]
)
_SAMPLES = 2 * STEPS * SETTINGS.frame_shift + SETTINGS.frame_length
_PLACES = {"nowhere": 0.3, "before": 0.2, "after": 0.12, "between": 0.1, "over": 0.1, "throughout": 0.1}
_PLACES["alone"] = 1 - sum(_PLACES.values())
_FAULTS = {"slow": 0.09, "fast": 0.05, "mirrored": 0.02, "filtered": 0.04, "garbled": 0.02}
_FAULTS["none"] = 1 - sum(_FAULTS.values())
# How far another sound moves a frame's logarithms: harmlessly, and until it is no longer the voice's.
_HARMLESS, _RUINED = 0.7, 1.3


_frontend = cache(Frontend)


def energies(samples, settings=SETTINGS):
    return _frontend(settings).band_energies(samples)


def _centres(settings):
    return np.linspace(*np.log1p(np.array([settings.low_hz, settings.high_hz]) / 700), settings.bands + 2)[
        1:-1
    ]


def _steps(samples, settings=SETTINGS):
    """In the ear's own bands, whatever the front end's."""
    if settings.sample_rate != RATE:
        samples = soxr.resample(samples, RATE, settings.sample_rate)
    steps = energies(samples, settings)[: 2 * STEPS].reshape(STEPS, 2, -1).sum(1)
    if settings == SETTINGS:
        return steps
    return steps @ [np.interp(_centres(SETTINGS), _centres(settings), row) for row in np.eye(settings.bands)]


def _talk(library, random, speed):
    """People are deeper, higher, slower and hoarser than most corpora."""
    speech = library.talk(random, int(RATE * random.uniform(1, 3.3) * max(0.5, speed)))
    if random.random() < 0.5 and speed == 1:
        speech = at_speed(speech, spread(random, 0.85, 1.15))
    if random.random() < 0.12:
        speech = at_tempo(speech, random.choice([spread(random, 0.45, 0.9), spread(random, 0.45, 1.5)]))
    return hoarse(speech, random) if random.random() < 0.05 else speech


def _labels(voice, background, intruder, babble):
    """1 for a voice and 0 for anything else, and how much each step counts."""
    unheard = voice.max(0) * 1e-4 + background.mean(0) + 1e-12
    own_floor = np.maximum(np.quantile(voice, 0.05, 0), voice.max(0) * 1e-4) + 1e-12
    vowels = voice[:, : SETTINGS.bands // 2].sum(1)
    near = ndimage.maximum_filter1d(vowels > 0.03 * np.sort(vowels)[-10], 21)
    spoken = near & ((voice / own_floor).mean(1) > 4) & ((voice / unheard).mean(1) > 2)
    moved = np.sqrt(
        np.square(np.log1p(intruder / (voice + background + voice.max(0) * 1e-4 + 1e-12))).mean(1)
    )
    loud = ((background + intruder) / unheard).mean(1) > 3
    pause = ~ndimage.maximum_filter1d(spoken, 5)
    weight = np.select(
        [spoken & (moved < _HARMLESS), spoken & (moved > _RUINED), spoken, moved > 0.4, pause & loud, pause],
        [1, 0.5, 0, 1, 0 if babble else 0.5, 0.02],
    )
    return spoken & (moved < _HARMLESS), weight


def example(library, random):
    scene = Scene(library, random, _PLACES, _FAULTS)
    padding = [int(RATE * random.choice([0, spread(random, 0.05, 0.8)], p=[0.15, 0.85])) for _ in range(2)]
    *parts, mix = scene.record(_talk(library, random, scene.speed), padding, _SAMPLES)
    settings = SETTINGS
    if random.random() < 0.12 and scene.fault != "mirrored":
        settings = RECIPES[random.choice(["sequential", "sparse-svm"])].frontend
    voice, weight = _labels(*map(_steps, parts), scene.babble)
    fault = FAULTS.index(scene.fault) if scene.fault in FAULTS else -1
    return np.array((np.log(_steps(mix, settings)), voice, weight, fault), EXAMPLE)
