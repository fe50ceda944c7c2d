"""The layers that the core's engine runs, in PyTorch. Each gives itself as the model file describes it."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from edgesv.native import network

LEAST_VARIANCE = 1e-4
# Without AVX-512, PyTorch multiplies in bfloat16 seventy times slower than in float32.
FAST_TYPE = torch.bfloat16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else torch.float32
fast = partial(torch.autocast, "cpu", enabled=FAST_TYPE is torch.bfloat16)


def folded(weight, bias, norm=None):
    """The matrix and bias that do the normalisation as well."""
    if isinstance(norm, nn.BatchNorm1d):
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        weight, bias = (
            weight * scale[:, None],
            (bias - norm.running_mean) * scale + norm.bias,
        )
    return weight.detach().numpy(), bias.detach().numpy()


class Convolution(nn.Conv2d):
    """Over time and frequency, on (batch, channels, time, bands)."""

    def __init__(self, bands, channels, outputs, size, stride):
        super().__init__(channels, outputs, size, stride, [side // 2 for side in size])
        self.bands = bands

    def forward(self, x):
        return super().forward(x).relu()

    def described(self):
        (taps, span), (stride, band_stride) = self.kernel_size, self.stride
        matrix, bias = folded(self.weight.movedim(1, -1).flatten(1), self.bias)
        shape = {
            "taps": taps,
            "stride": stride,
            "bands": self.bands,
            "span": span,
            "band_stride": band_stride,
        }
        return network.Layer(matrix, bias, **shape)


class Dense(nn.Linear):
    """On (batch, time, values). With a `reach`, it also sees the steps so far away, and adds to its input."""

    def __init__(self, inputs, outputs, reach=0, rectify=True, normalised=False):
        super().__init__(inputs * (3 if reach else 1), outputs)
        self.reach, self.rectify = reach, rectify
        self.norm = nn.BatchNorm1d(outputs) if normalised else nn.Identity()

    def forward(self, x):
        taps = x
        if self.reach:
            padded = functional.pad(x, (0, 0, self.reach, self.reach))
            taps = torch.cat([padded[:, tap * self.reach :][:, : x.shape[1]] for tap in range(3)], -1)
        y = self.norm(super().forward(taps.flatten(0, -2))).unflatten(0, x.shape[:-1])
        y = y.relu() if self.rectify else y
        return x + y if self.reach else y

    def described(self):
        shape = {"taps": 3, "dilation": self.reach, "residual": True} if self.reach else {}
        return network.Layer(
            *folded(self.weight, self.bias, self.norm), **shape, rectify=self.rectify, bits=8
        )


def _pooled(x, logits):
    shares = logits.float().softmax(1) * x
    mean, square = shares.sum(1), (shares * x).sum(1)
    return torch.cat([mean, (square - mean * mean).clamp(min=LEAST_VARIANCE).sqrt()], 1)


class Pooling(nn.Module):
    """The mean and the deviation over time, by attention."""

    def __init__(self, inputs, hidden=32):
        super().__init__()
        self.attend, self.weigh = nn.Linear(inputs, hidden), nn.Linear(hidden, 1, bias=False)

    def forward(self, x):
        return _pooled(x, self.weigh(self.attend(x).relu()))

    def described(self):
        matrix, bias = folded(self.attend.weight, self.attend.bias)
        return network.Layer(matrix, bias, attention=self.weigh.weight[0].detach().numpy())


@fast()
def run(layers, x):
    """A speaker network as a model describes it, without dilation."""
    for layer in layers:
        matrix, bias = torch.tensor(layer.matrix), torch.tensor(layer.bias)
        kernel = matrix.unflatten(1, (layer.taps, layer.span, -1)).movedim(-1, 1)
        image = x.unflatten(2, (layer.bands, -1)).movedim(-1, 1)
        y = functional.conv2d(
            image, kernel, bias, (layer.stride, layer.band_stride), (layer.taps // 2, layer.span // 2)
        )
        y = (y.relu_() if layer.rectify else y).movedim(1, -1).flatten(2)
        if layer.attention is None:
            x = x + y if layer.residual else y
        else:
            x = _pooled(x, y @ torch.tensor(layer.attention)[:, None])[:, None]
    return functional.normalize(x[:, 0].float())
