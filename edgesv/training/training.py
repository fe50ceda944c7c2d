"""From folders of speech to a model."""

import os
import tempfile
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..audio.folders import speakers_in
from ..errors import Error
from ..model.model import Model, check_priors, load_model
from ..native.frontend import Frontend
from .corpus import UTTERANCE_FRAMES, Corpus
from .em import MIN_FRAMES_PER_COMPONENT, fit_ubm
from .recipes import Recipe
from .rehearsal import with_estimated_thresholds
from .tau import choose_tau

COMPONENTS = range(2, 4097)


@dataclass(frozen=True)
class Summary:
    speakers: int
    recordings: int
    skipped_recordings: int
    speech_seconds: float
    components: int
    log_likelihood: float
    tau: float
    eer_by_tau: dict[float, float]


def train(
    folders: Sequence[Path], recipe: Recipe, scratch_folder: Path, seed: int = 0, auto_tau: bool = False
) -> tuple[Model, Summary]:
    """A model that is ready for use. It shares the bundled network, if its front end allows."""
    model, summary = train_mixture(folders, recipe, scratch_folder, seed, auto_tau)
    return with_estimated_thresholds(model, load_model(None)), summary


def train_mixture(
    folders: Sequence[Path], recipe: Recipe, scratch_folder: Path, seed: int = 0, auto_tau: bool = False
) -> tuple[Model, Summary]:
    """The features wait in an unnamed file in `scratch_folder`."""
    if recipe.components not in COMPONENTS:
        raise Error(f"components must be from {COMPONENTS[0]} to {COMPONENTS[-1]}, not {recipe.components}")
    if seed < 0:
        raise Error("the seed cannot be negative")
    check_priors(recipe.priors, recipe.frontend.dims)
    speakers = [clips for folder in folders for clips in speakers_in(folder)]
    try:
        with tempfile.TemporaryFile(dir=scratch_folder) as scratch:
            corpus = Corpus(scratch, Frontend(recipe.frontend), speakers)
            return _fit(corpus, recipe, np.random.default_rng(seed), auto_tau)
    except OSError as error:
        raise Error(f"cannot write in {os.fspath(scratch_folder)!r}: {error.strerror}") from None


def _fit(
    corpus: Corpus, recipe: Recipe, random: np.random.Generator, auto_tau: bool
) -> tuple[Model, Summary]:
    per_second = recipe.frontend.frames_per_second
    seconds, needed = corpus.frames / per_second, MIN_FRAMES_PER_COMPONENT * recipe.components / per_second
    if seconds < needed:
        raise Error(
            f"{recipe.components} components need {needed:g} s of speech, and the recordings hold "
            f"{seconds:g} s; add speech or ask for fewer components"
        )
    gaussians, log_likelihood = fit_ubm(corpus, recipe, random)
    model = Model(recipe.frontend, recipe.priors, gaussians, {}, {})
    clips = _background_clips(corpus, random)[: recipe.background]
    model = model.with_background([model.ubm.align(corpus.read(clip)).stats() for clip in clips])
    eer_by_tau: dict[float, float] = {}
    if auto_tau:
        tau, eer_by_tau = choose_tau(model, corpus, random)
        model = replace(model, priors=replace(model.priors, tau=tau))
    counts = len(corpus.speakers), sum(map(len, corpus.speakers)), corpus.skipped
    return model, Summary(*counts, seconds, recipe.components, log_likelihood, model.priors.tau, eer_by_tau)


def _background_clips(corpus: Corpus, random: np.random.Generator) -> list[range]:
    """Everyone's first recording before anyone's second, so that the background has many voices."""
    turns = [(turn, random.random(), clip) for clips in corpus.speakers for turn, clip in enumerate(clips)]
    turns.sort(key=lambda entry: entry[:2])
    return [clip[:UTTERANCE_FRAMES] for *_, clip in turns]
