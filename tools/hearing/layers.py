"""The ear in PyTorch. csrc/kernels/ear.h has the same layers."""

import re
import textwrap

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from .scenes import FAULTS

BANDS, FIRST, HIDDEN, POOLED = 64, 64, 48, 32
DILATIONS = 1, 2, 4


def patches(logs):
    """Six bands at every fourth: the step's shape, and how far they moved in it and in the step before."""
    energy = logs.exp()
    logs = (energy + 1e-7 * energy.sum(-1, keepdim=True)).log()
    moves = logs.diff(dim=1, prepend=logs[:, :1]).clamp(-4, 4)
    rows = logs - logs.mean(-1, keepdim=True), moves, functional.pad(moves, (0, 0, 1, -1))
    return torch.cat([functional.pad(row, (1, 1)).unfold(-1, 6, 4) for row in rows], -1)


def _taps(x, dilation):
    padded = functional.pad(x, (0, 0, dilation, dilation))
    return torch.cat([padded[:, tap * dilation :][:, : x.shape[1]] for tap in range(3)], -1)


class Layer(nn.Linear):
    """With a normalisation, which `folded` moves into the weights."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, x):
        return self.norm(super().forward(x.flatten(0, -2))).relu().unflatten(0, x.shape[:-1])

    def folded(self):
        norm = self.norm
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        return self.weight * scale[:, None], (self.bias - norm.running_mean) * scale + norm.bias


class Ear(nn.Module):
    def __init__(self):
        super().__init__()
        self.edges, self.first = nn.Linear(18, 16), Layer(2 * BANDS, FIRST)
        self.halving = Layer(4 * FIRST, HIDDEN)
        self.context = nn.ModuleList(Layer(3 * HIDDEN, HIDDEN) for _ in DILATIONS)
        self.voice = nn.Linear(HIDDEN, 2)
        self.summary, self.faults = Layer(HIDDEN, POOLED), nn.Linear(POOLED, len(FAULTS))

    def forward(self, logs):
        """The odds that each step is a voice, and that the voice has each fault, as logarithms."""
        x = self.edges(patches(logs))
        x = functional.pad(
            self.first(torch.maximum(x[:, :, ::2], x[:, :, 1::2]).relu().flatten(2)), (0, 0, 1, 1)
        )
        x = self.halving(x.unfold(1, 4, 2).mT.flatten(2))
        for layer, dilation in zip(self.context, DILATIONS, strict=True):
            x = x + layer(_taps(x, dilation))
        voice = self.voice(x)
        heard = (voice.mean(-1, keepdim=True) > 0).float()
        return voice.flatten(1), self.faults(self.summary((x * heard).sum(1) / (heard.sum(1) + 1)))

    @torch.no_grad()
    def core_weights(self):
        edges = packed(self.edges.weight, self.edges.bias)
        layers = self.first, self.halving, *self.context, self.summary
        last = (torch.column_stack([layer.weight, layer.bias]) for layer in (self.voice, self.faults))
        return torch.cat([edges, *(packed(*layer.folded()) for layer in layers), *map(torch.flatten, last)])


class Sameness(nn.Module):
    """`examples` set the scale of each statistic."""

    def __init__(self, examples):
        super().__init__()
        self.register_buffer("centre", examples.mean(0))
        self.register_buffer("spread", examples.std(0).clamp(min=0.05))
        self.first, self.second, self.last = Layer(len(self.centre), 64), Layer(64, 32), nn.Linear(32, 1)

    def forward(self, statistics):
        return self.last(self.second(self.first((statistics - self.centre) / self.spread)))[:, 0] / 10

    @torch.no_grad()
    def core_weights(self):
        matrix, bias = self.first.folded()
        first = packed(matrix / self.spread, bias - matrix @ (self.centre / self.spread))
        return torch.cat(
            [first, packed(*self.second.folded()), self.last.weight[0] / 10, self.last.bias / 10]
        )


def packed(matrix, bias):
    """As the core's matrix product reads a layer."""
    return torch.cat([matrix.unflatten(0, (-1, 16)).mT.flatten(), bias])


def write_c(path, name, weights, what):
    """Three digits are finer than the training's own noise."""
    numbers = (
        np.format_float_positional(weight, 3, False, False, "k") for weight in weights.numpy().round(5)
    )
    body = textwrap.fill(" ".join(f"{number}f," for number in numbers), 170).replace(" ", "")
    body = re.sub(r"\b0\.(?=\d)", ".", body)
    heading = f"/* {what}, written by tools/train_ear.py. */\n/* clang-format off */"
    path.write_text(f'{heading}\n#include "internal.h"\n\nconst float {name}[] = {{\n{body}\n}};\n')
