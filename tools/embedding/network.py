"""The speaker network in PyTorch, in the core's shape or a larger one, and its optimiser."""

from functools import partial
from typing import NamedTuple

import torch
from embedding.augment import BANDS
from torch import nn
from torch.nn import functional
from tqdm import trange

from edgesv.native.frontend import EMBEDDING

ATTENTION, PANEL, LEAST_VARIANCE = 32, 16, 1e-4
# Without AVX-512, PyTorch multiplies in bfloat16 seventy times slower than in float32.
FAST_TYPE = torch.bfloat16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else torch.float32
fast = partial(torch.autocast, "cpu", enabled=FAST_TYPE is torch.bfloat16)


class Shape(NamedTuple):
    convolutions: tuple  # of (channels, size, stride), where a size or a stride is (time, bands)
    hidden: int
    context: int  # steps
    pooled: int


# As in csrc/kernels/network.h.
CORE = Shape(((16, (3, 5), (2, 2)), (16, (3, 3), (1, 2))), hidden=128, context=3, pooled=256)


class Network(nn.Module):
    """Telling voices apart needs `normalised` layers. Following a teacher does not, and is faster without."""

    def __init__(self, shape, normalised):
        super().__init__()
        flat_norm, image_norm = (nn.BatchNorm1d, nn.BatchNorm2d) if normalised else (nn.Identity,) * 2
        self.convolutions, channels, bands = nn.ModuleList(), 1, BANDS
        for outputs, size, stride in shape.convolutions:
            self.convolutions.append(nn.Conv2d(channels, outputs, size, stride, [side // 2 for side in size]))
            channels, bands = outputs, bands // stride[1]
        self.mix = nn.Linear(channels * bands, shape.hidden)
        self.context = nn.Linear(shape.context * shape.hidden, shape.hidden)
        self.widen = nn.Linear(shape.hidden, shape.pooled)
        self.attend, self.weigh = nn.Linear(shape.pooled, ATTENTION), nn.Linear(ATTENTION, 1, bias=False)
        self.pooled_norm, self.embed = (
            nn.BatchNorm1d(2 * shape.pooled),
            nn.Linear(2 * shape.pooled, EMBEDDING),
        )
        self.shapes_norm, self.mix_norm = image_norm(channels), flat_norm(shape.hidden)
        self.widen_norm, self.embed_norm = flat_norm(shape.pooled), flat_norm(EMBEDDING, affine=False)
        self.span = shape.context
        for layer in *self.convolutions[1:], self.mix, self.widen:
            nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=torch.channels_last)

    @fast()
    def forward(self, logs):
        size, x = len(logs), logs[:, None]
        for layer in self.convolutions[:-1]:
            x = layer(x).relu_()
        x = self.shapes_norm(self.convolutions[-1](x)).relu_().permute(0, 2, 3, 1)
        steps = x.shape[1]
        x = self.mix_norm(self.mix(x.reshape(size * steps, -1))).relu_()
        padded = functional.pad(x.view(size, steps, -1), (0, 0, self.span // 2, self.span // 2))
        around = torch.cat([padded[:, first : first + steps] for first in range(self.span)], 2)
        x = x + self.context(around.flatten(0, 1)).relu_()
        x = self.widen_norm(self.widen(x)).relu_().view(size, steps, -1)
        weights = self.weigh(self.attend(x).relu_()).softmax(1).mT
        mean, square = (weights @ x)[:, 0].float(), (weights @ (x * x))[:, 0].float()
        deviation = (square - mean * mean).clamp(min=LEAST_VARIANCE).sqrt()
        return self.embed_norm(self.embed(self.pooled_norm(torch.cat([mean, deviation], 1))).float())

    @torch.no_grad()
    def core_weights(self):
        """Of a network in the CORE shape that is not `normalised`."""
        plain = *self.convolutions, self.mix, self.context, self.widen, self.attend
        layers = [(layer.weight.movedim(1, -1).flatten(1), layer.bias) for layer in plain]
        norm = self.pooled_norm
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        layers.append((self.embed.weight * scale, self.embed(norm.bias - norm.running_mean * scale)))
        parts = [part for matrix, bias in layers for part in (matrix.unflatten(0, (-1, PANEL)).mT, bias)]
        return torch.cat([part.flatten() for part in (*parts, self.weigh.weight)]).numpy()


def orthogonalised(gradient):
    """Five Newton-Schulz steps, as in the Muon optimiser. PyTorch's own takes no convolution."""
    x = gradient.flatten(1).to(FAST_TYPE)
    x = x.T if (tall := len(x) > x.shape[1]) else x
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return (x.T if tall else x).reshape(gradient.shape) * 0.2 * max(x.shape) ** 0.5


def optimise(network, loss_at, steps, rate, decay, centres=()):
    large = *network.convolutions[1:], network.mix, network.context, network.widen, network.embed
    return descend(network, [layer.weight for layer in large], loss_at, steps, rate, decay, centres)


def descend(network, matrices, loss_at, steps, rate, decay, centres=()):
    """Muon for the large matrices, and Adam for the rest. `loss_at` is given the share of steps done."""
    momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
    others = [parameter for parameter in network.parameters() if parameter not in momenta]
    groups = [{"params": others, "weight_decay": 0}, {"params": centres, "weight_decay": 0.05}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    for step in (bar := trange(steps, mininterval=10)):
        done = step / steps
        paced = rate * min(0.01 + done / 0.03, 1, 0.003 + (1 - done) / 0.7)
        loss = loss_at(done)
        loss.backward()
        bar.set_postfix(loss=loss.item(), refresh=False)
        for group in adam.param_groups:
            group["lr"] = paced / 2
        adam.step()
        with torch.no_grad():
            for matrix, momentum in momenta.items():
                direction = orthogonalised(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9))
                matrix -= paced * (direction + decay * matrix)
        adam.zero_grad()
        network.zero_grad()
    return network.eval()
