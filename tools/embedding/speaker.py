"""The speaker network, which hears what the cleaner leaves."""

import math

import torch
from torch import nn
from torch.nn import functional

from edgesv.native.frontend import EMBEDDING

from .cleaner import KEPT_AS_HEARD, LEAST_TALKER_ODDS, heard
from .layers import FAST_TYPE, Convolution, Dense, Pooling, fast, run
from .scenes import BANDS, SETTINGS, between, ripples

CROP_FRAMES = 128
KEPT_OF_THE_TEACHER, WHITENING = 0.4, 0.2
_DEAD = 3e-4  # the variance of a pooled value that hardly ever moves
_LOG_STEP = 0.06  # a crop's logarithms are kept in bytes
_MARGIN, _SCALE, _RIVALS = 0.2, 30, 4096
_MEMORY = 0.95  # of a centre, each time that its voice comes up
_TEACHER = 50  # its weight, against that of the voices

_PLACE = (torch.arange(BANDS) + 0.5) / BANDS
_TURNS = math.pi * torch.arange(16)[:, None]
_WAVES = torch.cos(_TURNS * _PLACE)
_TO_ENVELOPE = _WAVES.T * 2 / BANDS * torch.cos(_TURNS.T / 32)
_RIPPLES = ripples(_PLACE, 8)
_LOW, _HIGH = (math.log1p(hz / 700) for hz in (SETTINGS.low_hz, SETTINGS.high_hz))
_PLACES_A_STRAY = (1 - (-_LOW - _PLACE * (_HIGH - _LOW)).exp()) / (_HIGH - _LOW)


def _another_day(strays):
    """Matrices over the bands. A voice keeps its formants far better than its pitch, so they go most of the
    way back."""
    size = len(strays)
    shifts = 0.7 * strays[:, None, None] * _PLACES_A_STRAY + 0.002 * torch.randn(size, 1, 4) @ _WAVES[:4]
    return torch.eye(BANDS) + _TO_ENVELOPE @ (torch.cos(_TURNS * (_PLACE + shifts)) - _WAVES)


def _gathered(logs, speech, places):
    """The frames at those places among the speech, less their mean. Too few are taken again."""
    count = speech.sum(1, keepdim=True).clamp(min=1)
    frames = (~speech).byte().argsort(dim=1, stable=True).gather(1, places(count).long() % count)
    logs = logs[torch.arange(len(logs))[:, None], frames]
    return logs.sub_(logs.mean(1, keepdim=True))


def crops(batch, cleaner, teacher):
    """For each door, the cleaned speech of its two people, their voices, and what the teacher makes of their
    dry speech."""
    logs, floor = heard(batch)
    cleaned, odds, _ = cleaner(logs, floor)
    size, warps = len(odds), _another_day(batch.strays)
    tempo, start = between(size, 0.9, 1.15), torch.rand(size, 1)

    def places(count):
        return torch.arange(CROP_FRAMES) * tempo + start * (count - CROP_FRAMES * tempo).relu()

    contrasts = (0.04 * (torch.randn(size, 1, 1) + torch.randn(size, 1, len(_RIPPLES)) @ _RIPPLES)).exp()
    speech = odds > odds.kthvalue(odds.shape[1] - 50, keepdim=True).values.clamp(max=LEAST_TALKER_ODDS)
    logs = _gathered(cleaned.lerp_(logs, KEPT_AS_HEARD), speech, places) @ (warps * contrasts / _LOG_STEP)
    dry = batch.dry.add_(batch.dry.mean(1, keepdim=True), alpha=1e-5).log_()
    taught = run(teacher, _gathered(dry, batch.spoken, places) @ warps)
    parts = logs.round_().clamp_(-127, 127).char(), batch.voices, taught
    return [part.unflatten(0, (2, -1)).transpose(0, 1) for part in parts]


def restored(logs):
    return logs.to(FAST_TYPE).mul_(_LOG_STEP)


def _inherit(own, old, x, unit):
    """Takes an old layer's weights, scaled so that its outputs on `x` are near 1. Returns their unit."""
    matrix = own.weight.movedim(1, -1)
    matrix[:], own.bias[:] = torch.tensor(old.matrix).view(matrix.shape), torch.tensor(old.bias) / unit
    size = 1 if old.residual else own(x).square().mean().sqrt().item()
    for parameter in own.parameters():
        parameter /= size
    return unit * size


def _inherit_attention(pooling, old, x, unit):
    """The old logits are all but linear in `x`, so one unit that is always on can stand for them."""
    inputs = x.flatten(0, 1)
    hidden = inputs @ torch.tensor(old.matrix).T + torch.tensor(old.bias) / unit
    slopes = unit * (torch.tensor(old.attention) * (hidden > 0).float().mean(0)) @ torch.tensor(old.matrix)
    logits = inputs @ slopes
    pooling.attend.weight[0] = slopes / logits.std()
    pooling.attend.bias[0] = 4 - logits.mean() / logits.std()
    pooling.weigh.weight.zero_()[0, 0] = logits.std()


class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.shapes = nn.Sequential(
            Convolution(64, 1, 16, (3, 5), (2, 2)), Convolution(32, 16, 16, (3, 3), (1, 2))
        )
        self.steps = nn.Sequential(Dense(256, 128), Dense(128, 128, 1), Dense(128, 256))
        self.pooling, self.pooled_norm = Pooling(256), nn.BatchNorm1d(512, affine=False)
        self.embed = Dense(512, EMBEDDING, rectify=False)
        self.to(memory_format=torch.channels_last)

    def matrices(self):
        return [layer.weight for layer in (self.shapes[1], *self.steps, self.embed)]

    def pooled(self, logs):
        with fast():
            return self.pooling(self.steps(self.shapes(logs[:, None]).permute(0, 2, 3, 1).flatten(2)))

    def forward(self, logs):
        return functional.normalize(self.embed(self.pooled_norm(self.pooled(logs))))

    @torch.no_grad()
    def start_as(self, layers, logs):
        """The teacher's function, with weights of a size that trains well. `logs` set the scales."""
        *trunk, attend, embed = layers
        x, unit = logs[:, None].float(), 1  # what one of our activations is worth in the teacher
        for own, old in zip((*self.shapes, *self.steps), trunk, strict=True):
            x = x.permute(0, 2, 3, 1).flatten(2) if own is self.steps[0] else x
            unit = _inherit(own, old, x, unit)
            x = own(x)
        _inherit_attention(self.pooling, attend, x, unit)
        matrix = torch.tensor(embed.matrix) * self.pooled(logs).std(0)
        self.embed.weight[:] = matrix * 0.07 / matrix.std()  # this changes no direction
        self.embed.bias.zero_()

    @torch.no_grad()
    def settle(self, layers, logs):
        """Training for noise costs a little in quiet, so the weights go part of the way back. It also crowds
        the embeddings into fewer directions, so they are centred and spread out again."""
        start = Speaker()
        start.start_as(layers, logs[:1024])
        for own, old in zip(self.pooling.attend.parameters(), start.pooling.attend.parameters(), strict=True):
            old[1:] = own[1:]  # these began at random
        for own, old in zip(self.parameters(), start.parameters(), strict=True):
            own.lerp_(old, KEPT_OF_THE_TEACHER)
        pooled = torch.cat([self.eval().pooled(part) for part in logs.split(256)])
        self.pooled_norm.running_mean, self.pooled_norm.running_var = pooled.mean(0), pooled.var(0)
        self.embed.bias.zero_()
        variances, axes = torch.linalg.eigh(
            functional.normalize(self.embed(self.pooled_norm(pooled))).T.cov()
        )
        self.embed.weight[:] = axes * (variances + 1e-3) ** -WHITENING @ axes.T @ self.embed.weight
        return self

    @torch.no_grad()
    def described(self):
        norm = self.pooled_norm
        matrix = self.embed.weight / (norm.running_var + norm.eps).sqrt()
        matrix *= norm.running_var > _DEAD  # or their huge weights would set the bytes' scale
        step = matrix.abs().amax(1, keepdim=True) / 127
        matrix = (matrix / step).round() * step  # now, so that the bias still cancels the large means
        bias = self.embed.bias - matrix @ norm.running_mean
        last = self.embed.described()._replace(matrix=matrix.numpy(), bias=bias.numpy())
        return [*(layer.described() for layer in (*self.shapes, *self.steps, self.pooling)), last]


class Voices:
    """Each voice's centre follows where the teacher and the student have lately put it."""

    def __init__(self, count):
        self.centres = torch.zeros(count, EMBEDDING)

    def loss(self, embeddings, voices, taught):
        """An additive-margin softmax against a sample of the voices, and the way to the teacher."""
        self.centres[voices] = _MEMORY * self.centres[voices] + taught
        chosen, places = torch.cat([voices, torch.randint(len(self.centres), (_RIVALS,))]).unique(
            return_inverse=True
        )
        own = places[: len(voices)]
        with fast():
            cosines = embeddings @ functional.normalize(self.centres.index_select(0, chosen)).T
        self.centres[voices] += embeddings.detach()
        cosines = cosines.float().scatter_add(1, own[:, None], torch.full((len(own), 1), -_MARGIN))
        of_teacher = 1 - (embeddings * taught).sum(1).mean()
        return functional.cross_entropy(_SCALE * cosines, own) / _TEACHER + of_teacher
