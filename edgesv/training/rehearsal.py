"""Estimates a new model's thresholds without real strangers.

Training speech flatters a model: the model has seen it, and its speakers differ in words and microphone.
At a door a stranger knows the phrase and uses the same microphone. So the bundled voices rehearse that
case at simulated doors, and the threshold is placed by how they score.
"""

from collections.abc import Iterator
from copy import replace

import numpy as np
import soundfile

from ..audio.folders import VOICES, people_in
from ..audio.listening import Speech, listen
from ..errors import Error
from ..evaluation.metrics import Trials, pooled
from ..evaluation.parallel import with_progress
from ..evaluation.trials import run_trials
from ..model.model import Model
from ..model.setup import Setup
from ..model.systems import DEFAULT_SYSTEM, SYSTEM_NAMES
from ..native.frontend import frontend_fields
from ..native.settings import VOICE_MODES, Scale, Threshold
from .simulation import RATE, SimulatedDoor

_DOORS = 12
# Three voices are easier than a crowd. A threshold stands over their mean impostor score by a share of a
# span: ten deviations plus the way to the mean genuine score. Real strangers needed these shares.
_SPAN_DEVIATIONS = 10
_SHARES = {"ratio": 0.43, "fused": 0.39, "svm": 0.48, "sparse-svm": 0.40}
_FREE_SHARES = dict.fromkeys(_SHARES, 0.31) | {"fused": 0.44}
_CROWD_SHARE = 0.3  # of that margin, for each decade of people
_DECADE_SHARE = 0.25  # of that margin: in a Gaussian tail, the step from 1% to 0.1%

type Door = dict[str, list[Speech]]


def with_estimated_thresholds(model: Model, bundled: Model) -> Model:
    """Also gives the model what it can use of the bundled model's default system."""
    own_fields, bundled_fields = (
        list(frontend_fields(one.frontend_settings).values()) for one in (model, bundled)
    )
    if np.allclose(own_fields, bundled_fields):
        model = replace(model, networks=bundled.networks, fusion=bundled.fusion)
    else:
        # Without a network nothing tells that two names share a voice, so the mixture must not adapt to them.
        fusion = {
            mode: own._replace(wide=_without_network(own.wide), ubm_prior=0, least_belonging=-1e6)
            for mode, own in bundled.fusion.items()
            if mode in VOICE_MODES
        }
        model = replace(model, fusion=fusion)
    # A store needs thresholds, though a rehearsal ignores them.
    model = replace(model, thresholds=bundled.thresholds)
    doors = list(_simulated_doors(model))
    thresholds: dict[str, dict[str, Threshold]] = {name: {} for name in SYSTEM_NAMES}
    for name in with_progress(SYSTEM_NAMES, "Thresholds", len(SYSTEM_NAMES)):
        trials = None
        for mode in VOICE_MODES:
            setup = Setup(model, mode, name)
            if trials is None or setup.parts.uses_network:  # the papers' systems score alike in both modes
                trials = _rehearse(setup, doors)
            thresholds[name][mode] = _place_threshold(setup, trials)
    if "prompted" in model.fusion:  # its weights are on the same scale as a phrase's
        thresholds[DEFAULT_SYSTEM]["prompted"] = thresholds[DEFAULT_SYSTEM]["phrase"]
    return replace(model, thresholds=thresholds)


def _without_network(scale: Scale) -> Scale:
    return scale._replace(weights=(0, *scale.weights[1:]))


def _place_threshold(setup: Setup, trials: Trials) -> Threshold:
    genuine, impostor = (scores[np.isfinite(scores)] for scores in trials)
    if not (len(genuine) and len(impostor) and impostor.std() > 0):
        raise Error(f"the model gives every voice the same {setup.system} score; use milder settings")
    share = (_SHARES if setup.mode == "phrase" else _FREE_SHARES)[setup.parts.scorer]
    margin = float(share * (_SPAN_DEVIATIONS * impostor.std() + max(0, genuine.mean() - impostor.mean())))
    for_crowds = _CROWD_SHARE * margin if setup.parts.rises_in_a_crowd else 0
    return Threshold(float(impostor.mean()) + margin, _DECADE_SHARE * margin, for_crowds)


def _rehearse(setup: Setup, doors: list[Door]) -> Trials:
    """Each voice enrols alone, which is the hardest case."""
    parts = []
    for door in doors:
        for name, (*takes, last) in door.items():
            strangers = [
                (other, clip) for other, clips in door.items() if other != name for clip in clips[-2:]
            ]
            if usable := [take for take in takes if not take.retry_reason]:
                parts.append(run_trials(setup, {name: usable}, [(name, last), *strangers]))
    return pooled(parts)


def _simulated_doors(model: Model) -> Iterator[Door]:
    random = np.random.default_rng(0)
    voices = {name: [soundfile.read(path)[0] for path in paths] for name, paths in people_in(VOICES).items()}
    for _ in range(_DOORS):
        door = SimulatedDoor(random)
        yield {
            name: [listen(model.network_frontend, (door.record(take), RATE)) for take in takes]
            for name, takes in voices.items()
        }
