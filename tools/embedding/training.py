"""Trains the two networks. Each stage keeps its work in a folder, and goes on from there."""

import ctypes

import numpy as np
import torch

from . import cleaner, speaker
from .corpus import Corpus, gather
from .descent import Supply, descend
from .scenes import Scenes

CLEANER_STEPS, SPEAKER_STEPS = 7_500, 11_000
_SETTLING_BATCHES = 200
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # in malloc.h


def corpus_of(speech, soundfont, folder, effort):
    if not (path := folder / "corpus.pt").exists():
        torch.save(tuple(gather(speech, soundfont, effort)), draft := path.with_suffix(".draft"))
        draft.replace(path)
    return Corpus(*torch.load(path))


def finished(network, checkpoint):
    if not checkpoint.exists():
        return False
    done, state = torch.load(checkpoint)
    network.load_state_dict(state, strict=False)  # training keeps more
    return done == 1


def train_cleaner(corpus, folder, effort):
    network, checkpoint = cleaner.Cleaner(), folder / "cleaner.pt"
    if finished(network, checkpoint):
        return network.eval()
    scenes, loss = Scenes(corpus, 320, pauses=0.65, talkers=0.22, desks=0), torch.compile(network.loss)
    with Supply(lambda random: cleaner.lesson(scenes.batch(random)), 40_000) as supply:
        matrices, steps = [layer.weight for layer in network], round(CLEANER_STEPS * effort)
        return descend(network, matrices, lambda _: loss(*supply.draw(64)), steps, 6e-3, 0.03, checkpoint)


def fit_speaker(supply, voices, start, checkpoint, steps):
    network = speaker.Speaker()
    network.register_buffer("centres", voices.centres)
    compiled = torch.compile(network)

    def draw(doors):
        logs, *labels = (part.flatten(0, 1) for part in supply.draw(doors))
        return speaker.restored(logs), *labels

    def loss_at(_):
        logs, *labels = draw(64)
        return voices.loss(compiled(logs), *labels)

    network.start_as(start, draw(256)[0])
    # The inherited layers differ widely in scale, and each should change at the same pace.
    paces = [max(matrix.std().item(), 0.02) / 0.07 for matrix in network.matrices()]
    return descend(network, network.matrices(), loss_at, steps, 3e-4, 0.02, checkpoint, paces)


def train_speaker(corpus, cleaning, start, folder, effort):
    scenes, checkpoint = Scenes(corpus, 224, pauses=0.25, talkers=0.1, desks=0.2), folder / "speaker.pt"

    def make(random):
        return speaker.crops(scenes.batch(random, coloured=False), cleaning, start)

    if not finished(network := speaker.Speaker(), checkpoint):
        with Supply(make, 300_000) as supply:
            network = fit_speaker(
                supply, speaker.Voices(scenes.voices), start, checkpoint, round(SPEAKER_STEPS * effort)
            )
    torch.manual_seed(0)
    with torch.no_grad():
        logs = torch.cat(
            [make(np.random.default_rng(seed))[0].flatten(0, 1) for seed in range(_SETTLING_BATCHES)]
        )
    return network.settle(start, speaker.restored(logs))


def train_networks(speech, soundfont, start, folder, effort):
    torch.set_num_threads(1)  # the other core makes the examples
    torch.set_flush_denormal(True)
    for option in _MMAP_THRESHOLD, _TRIM_THRESHOLD:  # or page faults take longer than the arithmetic
        ctypes.CDLL(None).mallopt(option, 1 << 30)
    folder.mkdir(exist_ok=True)
    corpus = corpus_of(speech, soundfont, folder, effort)
    cleaning = train_cleaner(corpus, folder, effort)
    return cleaning.described(), train_speaker(corpus, cleaning, start, folder, effort).described()
