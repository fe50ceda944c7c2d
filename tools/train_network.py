"""Trains the bundled model's network on SPEECH/train, with SPEECH/noise and SPEECH/rooms.

python tools/train_network.py SPEECH --out network.npy

Several teachers learn to tell the voices apart. The core's network learns to give their joint embedding,
and then the voices themselves as a door hears them.
"""

import argparse
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from embedding.augment import BANDS, SPEEDS, Crops, prepare
from embedding.door_crops import FRAMES, DoorCrops
from embedding.network import CORE, FAST_TYPE, Network, Shape, fast, optimise
from torch import nn
from torch.nn import functional
from tqdm import trange

from edgesv.native.frontend import EMBEDDING

_DEEP_LAYERS = (24, (3, 5), (2, 2)), (48, (3, 3), (2, 2)), (48, (3, 3), (1, 1)), (64, (1, 3), (1, 2))
DEEP = Shape(_DEEP_LAYERS, hidden=256, context=1, pooled=512)
TEACHERS = (DEEP, 1), *[(CORE, 0.5)] * 3  # with their weights
TEACHER_STEPS, LESSON_BATCHES, STUDENT_STEPS = 11_000, 4_600, 14_000
DOOR_BATCHES, CENTRE_BATCHES, POLISH_STEPS = 3_700, 1_000, 6_500
BATCH, CROP_FRAMES = 128, 128
MARGIN, SCALE = 0.2, 30
KEPT_OF_THE_STUDENT = 1 / 3  # the polished weights go this far back
LOG_STEP = 0.1  # a crop's logarithms are kept in bytes


def voice_loss(embeddings, centres, voices, margin):
    """Additive-margin softmax."""
    with fast():
        cosines = functional.normalize(embeddings) @ functional.normalize(centres).T
    # A speaker's next speeds adjoin this one, so they are not held against it.
    speeds = voices[:, None] % len(SPEEDS)
    change = (speeds + torch.tensor([0, -1, 1])).clamp(0, len(SPEEDS) - 1) - speeds
    handicaps = -0.5 * change.abs()
    handicaps[:, 0] = -margin
    cosines = cosines.float().scatter_add(1, voices[:, None] + change, handicaps)
    return functional.cross_entropy(SCALE * cosines, voices)


def train_teacher(shape, crops, steps):
    network = Network(shape, normalised=True)
    centres = nn.Parameter(torch.randn(crops.voices, EMBEDDING) / 20)

    def loss_at(done):
        logs, voices = crops.batch(BATCH, CROP_FRAMES)
        return voice_loss(network(logs), centres, voices, MARGIN * min(1, done / 0.2))

    return optimise(network, loss_at, steps, rate=0.01, decay=0.2, centres=[centres])


def in_bytes(logs):
    return (logs / LOG_STEP).round().clamp(-127, 127)


def restored(logs, chosen):
    return logs.index_select(0, chosen).to(FAST_TYPE) * LOG_STEP


def principal_components(joint):
    """Partly whitened: the weaker directions still tell new voices apart."""
    joint = joint - joint.mean(0)
    variances, directions = torch.linalg.eigh(joint.T @ joint)
    return joint @ (directions[:, -EMBEDDING:] * variances[-EMBEDDING:] ** -0.2)


@torch.no_grad()
def make_lessons(teachers, crops, batches):
    """Crops of voices that the teachers have not quite heard, and what they make of each."""
    logs, joint = torch.empty(batches, BATCH, CROP_FRAMES, BANDS, dtype=torch.int8), []
    for batch in trange(batches, mininterval=10):
        own, _ = crops.batch(BATCH, CROP_FRAMES, warp=0.007)
        logs[batch] = in_bytes(own)
        joint.append(torch.cat([weight * functional.normalize(one(own)) for one, weight in teachers], 1))
    return logs.flatten(0, 1), principal_components(torch.cat(joint))


def train_student(logs, answers, steps):
    network = Network(CORE, normalised=False)

    def loss_at(_):
        chosen = torch.randint(len(logs), (BATCH,))
        embeddings = network(restored(logs, chosen))
        return 1 - functional.cosine_similarity(embeddings, answers[chosen]).mean()

    return optimise(network, loss_at, steps, rate=0.01, decay=0.02)


@torch.no_grad()
def hear_at_doors(network, crops, batches):
    """The crops, their voices, and where the network already puts each voice."""
    logs, voices = (
        torch.empty(batches, BATCH, FRAMES, BANDS, dtype=torch.int8),
        torch.empty(batches, BATCH).long(),
    )
    centres = torch.randn(crops.voices, EMBEDDING) / 1000
    for batch in trange(batches, mininterval=10):
        own, voices[batch] = crops.batch(BATCH)
        logs[batch] = in_bytes(own)
        if batch < CENTRE_BATCHES:
            centres.index_add_(0, voices[batch], functional.normalize(network(own)))
    return logs.flatten(0, 1), voices.flatten(), 0.7 * functional.normalize(centres)


def polish(network, logs, voices, centres, steps):
    """The student learns the voices itself, gently enough to keep what it was taught."""
    centres, shrink = nn.Parameter(centres), 0.05 / network.embed.weight.detach().std()
    for parameter in network.embed.parameters():  # which changes no direction, but lets this layer move most
        parameter.data *= shrink

    def loss_at(_):
        chosen = torch.randint(len(logs), (BATCH,))
        return voice_loss(network(restored(logs, chosen)), centres, voices[chosen], MARGIN)

    start = deepcopy(network.state_dict())
    optimise(network.train(), loss_at, steps, rate=0.002, decay=0, centres=[centres])
    for name, values in network.state_dict().items():
        if values.is_floating_point():
            values.lerp_(start[name], KEPT_OF_THE_STUDENT)
    return network


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--effort", type=float, default=1, help="scales the length of every stage")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the prepared speech between runs")
    args = parser.parse_args()

    def scaled(count):
        return max(2, round(count * args.effort))

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.cache or Path(scratch)
        if not (folder / "lengths.npy").exists():
            prepare(args.speech, folder)
        crops = Crops(folder, np.random.default_rng(0))
        teachers = [
            (train_teacher(shape, crops, scaled(TEACHER_STEPS)), weight) for shape, weight in TEACHERS
        ]
        student = train_student(*make_lessons(teachers, crops, scaled(LESSON_BATCHES)), scaled(STUDENT_STEPS))
    heard = hear_at_doors(student, DoorCrops(args.speech, np.random.default_rng(0)), scaled(DOOR_BATCHES))
    np.save(args.out, polish(student, *heard, scaled(POLISH_STEPS)).core_weights())


if __name__ == "__main__":
    main()
