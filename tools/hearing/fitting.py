"""Trains the ear and the measure of sameness, on a GPU if there is one."""

import torch
from embedding.descent import descend
from torch.nn import functional

from .layers import BANDS, Ear, Layer, Sameness
from .scenes import FAULTS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCH = 64
_ORDERS = torch.arange(1, 9)[:, None]
_RIPPLES = torch.cos(torch.pi * _ORDERS * torch.linspace(0, 1, BANDS)) / _ORDERS


def _descend(network, steps, loss, rate, decay):
    matrices = [layer.weight for layer in network.modules() if isinstance(layer, Layer)]
    return descend(network, matrices, lambda _: loss(), steps, rate, decay)


def tensors(examples):
    return [torch.from_numpy(examples[name].copy()).to(DEVICE) for name in examples.dtype.names]


def ear_loss(ear, logs, voice, weight, fault):
    voice_odds, fault_odds = ear(logs.float())
    voice, weight = voice.float(), weight.float()
    faults = (fault[:, None] == torch.arange(len(FAULTS), device=DEVICE)).float()
    enough = ((voice * weight).sum(1, keepdim=True) >= 25).float()
    of_voice = functional.binary_cross_entropy_with_logits(voice_odds, voice, weight)
    return of_voice + functional.binary_cross_entropy_with_logits(fault_odds, faults, enough)


def fit_ear(examples, steps):
    ear, parts, ripples = Ear().to(DEVICE), tensors(examples), _RIPPLES.to(DEVICE)
    compiled = torch.compile(ear)

    def loss():
        chosen = torch.randint(len(examples), (_BATCH,), device=DEVICE)
        logs, *labels = (part[chosen] for part in parts)
        colour = 0.8 * torch.randn(_BATCH, 1, len(ripples), device=DEVICE) @ ripples  # another microphone
        return ear_loss(compiled, logs + colour, *labels)

    return _descend(ear, steps, loss, 5e-3, 0.05)


def fit_sameness(rows, steps):
    rows = torch.from_numpy(rows).to(DEVICE)
    network = Sameness(rows[:, :-1]).to(DEVICE)

    def loss():
        chosen = rows[torch.randint(len(rows), (1024,), device=DEVICE)]
        return 100 * functional.mse_loss(network(chosen[:, :-1]), chosen[:, -1])

    return _descend(network, steps, loss, 3e-3, 0.3)
