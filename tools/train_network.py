"""Trains the bundled model's network on SPEECH/train, with SPEECH/noise and SPEECH/rooms.

python tools/train_network.py SPEECH --out network.npy

Several teachers learn to tell the voices apart. The core's network then learns to give their joint embedding.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from augment import BANDS, SPEEDS, Crops, prepare
from network import CORE, Network, Shape, optimise
from torch import nn
from torch.nn import functional
from tqdm import trange

from edgesv.core import EMBEDDING

_DEEP_LAYERS = (24, (3, 5), (2, 2)), (48, (3, 3), (2, 2)), (48, (3, 3), (1, 1)), (64, (1, 3), (1, 2))
DEEP = Shape(_DEEP_LAYERS, hidden=256, context=1, pooled=512)
TEACHERS = (DEEP, 1), *[(CORE, 0.5)] * 3  # with their weights
TEACHER_STEPS, LESSON_BATCHES, STUDENT_STEPS = 11_000, 4_600, 14_000
BATCH, CROP_FRAMES = 128, 128
MARGIN, SCALE = 0.2, 30
LOG_STEP = 0.1  # a lesson's logarithms are kept in bytes


def train_teacher(shape, crops, steps):
    """Additive-margin softmax over the voices."""
    network, centres = (
        Network(shape, normalised=True),
        nn.Parameter(torch.randn(crops.voices, EMBEDDING) / 20),
    )

    def loss_at(done):
        logs, voices = crops.batch(BATCH, CROP_FRAMES)
        with torch.autocast("cpu"):
            cosines = functional.normalize(network(logs)) @ functional.normalize(centres).T
        # A speaker's next speeds adjoin this one, so they are not held against it.
        speeds = voices[:, None] % len(SPEEDS)
        change = (speeds + torch.tensor([0, -1, 1])).clamp(0, len(SPEEDS) - 1) - speeds
        handicaps = -0.5 * change.abs()
        handicaps[:, 0] = -MARGIN * min(1, done / 0.2)
        cosines = cosines.float().scatter_add(1, voices[:, None] + change, handicaps)
        return functional.cross_entropy(SCALE * cosines, voices)

    return optimise(network, loss_at, steps, rate=0.01, decay=0.2, centres=[centres])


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
        logs[batch] = (own / LOG_STEP).round().clamp(-127, 127)
        joint.append(torch.cat([weight * functional.normalize(one(own)) for one, weight in teachers], 1))
    return logs.flatten(0, 1), principal_components(torch.cat(joint))


def train_student(logs, answers, steps):
    network = Network(CORE, normalised=False)

    def loss_at(_):
        chosen = torch.randint(len(logs), (BATCH,))
        embeddings = network(logs[chosen].bfloat16() * LOG_STEP)
        return 1 - functional.cosine_similarity(embeddings, answers[chosen]).mean()

    return optimise(network, loss_at, steps, rate=0.01, decay=0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--effort", type=float, default=1, help="scales the length of every stage")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the prepared speech between runs")
    args = parser.parse_args()
    teacher_steps, batches, student_steps = (
        round(count * args.effort) for count in (TEACHER_STEPS, LESSON_BATCHES, STUDENT_STEPS)
    )
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.cache or Path(scratch)
        if not (folder / "lengths.npy").exists():
            prepare(args.speech, folder)
        crops = Crops(folder, np.random.default_rng(0))
        teachers = [(train_teacher(shape, crops, teacher_steps), weight) for shape, weight in TEACHERS]
        lessons = make_lessons(teachers, crops, batches)
    np.save(args.out, train_student(*lessons, student_steps).core_weights())


if __name__ == "__main__":
    main()
