"""Trains the bundled model's network on SPEECH/train, with SPEECH/noise and SPEECH/rooms.

python tools/train_network.py SPEECH --out network.npy
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from augment import BANDS, Crops, prepare
from torch import nn
from torch.nn import functional
from tqdm import trange

# The sizes in csrc/kernels/network.h.
CHANNELS, HIDDEN, POOLED, ATTENTION, EMBEDDING = 16, 128, 256, 32, 128
PANEL = 16
LEAST_VARIANCE = 1e-4

STEPS, BATCH, CROP_FRAMES = 16_000, 128, 128
MARGIN, SCALE = 0.2, 30
MATRIX_RATE, MATRIX_DECAY, OTHER_RATE = 0.01, 0.2, 0.005


def convolution(inputs, size, stride):
    layer = nn.Conv2d(inputs, CHANNELS, size, stride, [side // 2 for side in size], bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(CHANNELS), nn.ReLU(True))


def dense(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(True))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.edges, self.shapes = convolution(1, (3, 5), 2), convolution(CHANNELS, (3, 3), (1, 2))
        self.mix, self.context = dense(CHANNELS * BANDS // 4, HIDDEN), dense(3 * HIDDEN, HIDDEN)
        self.widen = dense(HIDDEN, POOLED)
        self.attend, self.weigh = nn.Linear(POOLED, ATTENTION), nn.Linear(ATTENTION, 1, bias=False)
        self.pooled_norm, self.embed = (
            nn.BatchNorm1d(2 * POOLED),
            nn.Linear(2 * POOLED, EMBEDDING, bias=False),
        )
        self.embedding_norm = nn.BatchNorm1d(EMBEDDING, affine=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, logs):
        size = len(logs)
        x = self.shapes(self.edges(logs[:, None])).permute(0, 2, 3, 1)
        x = self.mix(x.flatten(2).flatten(0, 1))
        padded = functional.pad(x.view(size, -1, HIDDEN), (0, 0, 1, 1))
        x = x + self.context(torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], 2).flatten(0, 1))
        x = self.widen(x).view(size, -1, POOLED)
        weights = self.weigh(self.attend(x).relu()).softmax(1).transpose(1, 2)
        mean, square = (weights @ x)[:, 0].float(), (weights @ (x * x))[:, 0].float()
        deviation = (square - mean * mean).clamp(min=LEAST_VARIANCE).sqrt()
        return self.embedding_norm(self.embed(self.pooled_norm(torch.cat([mean, deviation], 1))).float())

    def matrices(self):
        layers = self.shapes[0], self.mix[0], self.context[0], self.widen[0], self.embed
        return [layer.weight for layer in layers]

    @torch.no_grad()
    def weights(self):
        """As the core reads them, with each normalisation folded into its layer."""

        def affine(norm):
            scale = (norm.weight if norm.affine else 1) / (norm.running_var + norm.eps).sqrt()
            return scale, (norm.bias if norm.affine else 0) - norm.running_mean * scale

        layers = []
        for layer, norm, _ in self.edges, self.shapes, self.mix, self.context, self.widen:
            scale, shift = affine(norm)
            layers.append((layer.weight.movedim(1, -1).flatten(1) * scale[:, None], shift))
        layers.append((self.attend.weight, self.attend.bias))
        (in_scale, in_shift), (scale, shift) = affine(self.pooled_norm), affine(self.embedding_norm)
        matrix = self.embed.weight * scale[:, None]
        layers.append((matrix * in_scale, matrix @ in_shift + shift))
        parts = [part for matrix, bias in layers for part in (matrix.unflatten(0, (-1, PANEL)).mT, bias)]
        return torch.cat([part.flatten() for part in (*parts, self.weigh.weight)]).numpy()


def orthogonalised(gradient):
    """Five Newton-Schulz steps, as in the Muon optimiser. PyTorch's own takes no convolution."""
    x = gradient.flatten(1).bfloat16()
    x = x.T if (tall := len(x) > x.shape[1]) else x
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return (x.T if tall else x).reshape(gradient.shape) * 0.2 * max(x.shape) ** 0.5


def train(crops, steps):
    """Additive-margin softmax over the voices."""
    network, centres = Network(), nn.Parameter(0.05 * torch.randn(crops.voices, EMBEDDING))
    momenta = {matrix: torch.zeros_like(matrix) for matrix in network.matrices()}
    others = [parameter for parameter in network.parameters() if parameter not in momenta]
    groups = [{"params": others, "weight_decay": 0}, {"params": [centres], "weight_decay": 0.05}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    @torch.compile
    def loss_of(logs, voices, margin):
        with torch.autocast("cpu"):
            cosines = functional.normalize(network(logs)) @ functional.normalize(centres).T
        cosines = cosines.float().scatter_add(1, voices[:, None], -margin.expand(BATCH, 1))
        return functional.cross_entropy(SCALE * cosines, voices)

    for step in (bar := trange(steps, mininterval=10)):
        done = step / steps
        pace = min(0.01 + done / 0.03, 1, 0.003 + (1 - done) / 0.7)
        loss = loss_of(*crops.batch(BATCH, CROP_FRAMES), torch.tensor(MARGIN * min(1.0, done / 0.2)))
        loss.backward()
        bar.set_postfix(loss=loss.item(), refresh=False)
        for group in adam.param_groups:
            group["lr"] = OTHER_RATE * pace
        adam.step()
        with torch.no_grad():
            for matrix, momentum in momenta.items():
                direction = orthogonalised(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9))
                matrix -= MATRIX_RATE * pace * (direction + MATRIX_DECAY * matrix)
        network.zero_grad()
        centres.grad = None
    return network.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the prepared speech between runs")
    args = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.cache or Path(scratch)
        if not (folder / "lengths.npy").exists():
            prepare(args.speech, folder)
        network = train(Crops(folder, np.random.default_rng(0)), args.steps)
    np.save(args.out, network.weights())


if __name__ == "__main__":
    main()
