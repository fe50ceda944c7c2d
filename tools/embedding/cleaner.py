"""The cleaner: which frames are the nearest talker's, and their bands without the room and the noise.
csrc/kernels/cleaner.h gives it the same input, and makes the same use of its output."""

import torch
from torch import nn
from torch.nn import functional

from .layers import Dense, fast
from .scenes import BANDS, NARROW_BANDS, between, sometimes

STEP, HIDDEN, REACHES = 4, 128, (1, 3, 9)  # frames; values; steps
LEAST_LOG, GATE_SLOPE = -10, 0.5
KEPT_AS_HEARD, LEAST_TALKER_ODDS = 0.5, -1
_POWER = 0.15  # of the energies, in which errors are measured


def _mean(values, weights):
    return (values * weights[..., None]).sum(1, keepdim=True) / (weights.sum(1)[:, None, None] + 1e-3)


def heard(batch):
    """The logarithms over the bands' means, and their floor. The core's means are over whatever the ear
    takes for a voice."""
    size = len(batch.heard)
    others = batch.talkers[:, None] * between(size, 0, 1) + sometimes(0.3, between(size, 0, 0.5), 0)
    means = (
        _mean(batch.heard, torch.maximum(batch.spoken, others) + 1e-4) * between(size, 0.8, 1.6)[..., None]
    )
    logs = (batch.heard / means).log_().clamp_(min=LEAST_LOG)
    logs[batch.narrow, :, NARROW_BANDS:] = 0
    floor = logs.unflatten(1, (-1, STEP)).mean(2).amin(1)
    muted = torch.rand(size) < 0.06  # some recorders start with digital silence
    floor[muted] = torch.where(floor[muted] == 0, 0.0, LEAST_LOG)
    return logs, floor


def lesson(batch):
    """Its input, the frames that it should mark, and the logarithms that it should give."""
    dry = batch.dry / _mean(batch.dry, batch.spoken + 1e-4)
    logs, floor = heard(batch)
    return logs.half(), floor.half(), batch.spoken, (dry + 1e-4).log_().half()


class Cleaner(nn.Sequential):
    def __init__(self):
        context = (Dense(HIDDEN, HIDDEN, reach, normalised=True) for reach in REACHES)
        last = Dense(HIDDEN, (STEP + 1) * BANDS + 16, rectify=False)
        super().__init__(Dense((STEP + 1) * BANDS, HIDDEN, normalised=True), *context, last)

    def forward(self, logs, floor):
        """For each frame: its bands, the logarithm of the odds that it is the talker's, and that of the
        squared error that is left in it."""
        steps = logs.unflatten(1, (-1, STEP))
        with fast():
            out = super().forward(
                torch.cat([steps.flatten(2), floor[:, None].expand(-1, steps.shape[1], -1)], 2)
            )
        guess, gate, odds, error, _ = out.float().split([STEP * BANDS, BANDS, STEP, STEP, 16 - 2 * STEP], 2)
        cleaned = torch.lerp(
            guess.unflatten(2, (STEP, BANDS)), steps, (gate[:, :, None] + GATE_SLOPE * steps).sigmoid()
        )
        return cleaned.flatten(1, 2), odds.flatten(1), error.flatten(1)

    def loss(self, logs, floor, spoken, dry):
        cleaned, odds, error = self(logs.float(), floor.float())
        spoken, dry = spoken.float(), dry.float()
        cleaned = cleaned - _mean(cleaned - dry, spoken)  # what follows takes out each band's mean
        squares = ((_POWER * cleaned).exp() - (_POWER * dry).exp()).square().mean(2) / _POWER**2
        near = functional.max_pool1d(spoken[:, None], 9, 1, 4)[:, 0]
        # The root keeps hopeless scenes from outweighing clear ones, which must come through unchanged.
        of_bands = (_mean(squares[..., None], near + 0.02) + 0.01).sqrt().mean()
        of_error = (spoken * (error - (squares.detach() + 0.01).log()).square()).mean()
        return of_bands + 0.7 * functional.binary_cross_entropy_with_logits(odds, spoken) + 0.05 * of_error

    def described(self):
        return [layer.described() for layer in self]
