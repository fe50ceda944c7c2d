"""Chooses the sparse rule's threshold by cross-validation over the training speakers."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from ..errors import Error
from ..evaluation.metrics import Trials
from ..evaluation.parallel import in_parallel, with_progress
from ..model.model import MAX_BACKGROUND, Model
from ..native.binding import Floats
from ..native.mixture import SvmTrainer
from .corpus import UTTERANCE_FRAMES, Corpus, pieces

CANDIDATES = 0.001, 0.01, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 100.0

_FOLDS = 3
_MIN_SPEAKERS, _MAX_SPEAKERS = 12, 150
_PIECE_FRAMES = 200
_MIN_PIECES, _MAX_PIECES = 4, 8


def choose_tau(model: Model, corpus: Corpus, random: np.random.Generator) -> tuple[float, dict[float, float]]:
    """Returns the choice, and each candidate's equal error rate."""
    spans = [_utterances(clips) for clips in corpus.speakers]
    spans = [own[:_MAX_PIECES] for own in spans if len(own) >= _MIN_PIECES]
    if len(spans) < _MIN_SPEAKERS:
        raise Error(
            f"choosing tau needs {_MIN_SPEAKERS} speakers with about 8 s of speech each, not {len(spans)}"
        )
    chosen = random.permutation(len(spans))[:_MAX_SPEAKERS]
    speakers = [[model.ubm.align(corpus.read(piece)).stats() for piece in spans[index]] for index in chosen]
    runs = in_parallel(lambda tau: _cross_validate(model, speakers, tau), CANDIDATES)
    trials = dict(zip(CANDIDATES, with_progress(runs, "Choosing tau", len(CANDIDATES)), strict=True))
    # An error rate rests on a handful of trials and is too noisy to choose by. Separation uses them all.
    best = max(trials, key=lambda tau: trials[tau].separation())
    return best, {tau: found.eer() for tau, found in trials.items()}


def _utterances(clips: Sequence[range]) -> list[range]:
    """Whole recordings if there are enough, since pieces of one share more than a voice."""
    if len(clips) >= _MIN_PIECES:
        return [clip[:UTTERANCE_FRAMES] for clip in clips]
    return [
        piece for clip in clips for piece in pieces(clip, _PIECE_FRAMES) if len(piece) >= _PIECE_FRAMES // 2
    ]


def _cross_validate(model: Model, speakers: Sequence[Sequence[Floats]], tau: float) -> Trials:
    """One fold's speakers enrol and impersonate each other. The other folds are the background."""
    ubm, priors = model.ubm, replace(model.priors, tau=tau)
    vectors = [ubm.supervectors(stats, priors, sparse=True) for stats in speakers]
    genuine, impostor = [], []
    for fold in range(_FOLDS):
        others = [own for index, own in enumerate(vectors) if index % _FOLDS != fold]
        trainer = SvmTrainer(np.concatenate([own[: MAX_BACKGROUND // len(others)] for own in others]))
        members = vectors[fold::_FOLDS]
        for held_out in range(_MAX_PIECES):
            present = [own for own in members if held_out < len(own)]
            planes = [trainer.train(np.delete(own, held_out, 0), priors.svm_cost) for own in present]
            for index, own in enumerate(present):
                scores = ubm.svm_scores(own[held_out], planes)
                genuine.append(scores.pop(index))
                impostor += scores
    return Trials(np.array(genuine), np.array(impostor))
