"""The optimiser, and a supply of examples that another core keeps fresh."""

import multiprocessing
import os
import time

import numpy as np
import torch
from tqdm import trange

from .layers import FAST_TYPE

_SAVE_SECONDS = 120


def orthogonalised(gradient):
    """Five Newton-Schulz steps, as in the Muon optimiser. PyTorch's own takes no convolution."""
    x = gradient.flatten(1).to(FAST_TYPE)
    x = x.T if (tall := len(x) > x.shape[1]) else x
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return (x.T if tall else x).reshape(gradient.shape) * 0.2 * max(x.shape) ** 0.5


def _pace(done):
    return min(0.01 + done / 0.03, 1, 0.003 + (1 - done) / 0.7)


def descend(network, matrices, loss_at, steps, rate, decay, checkpoint=None, paces=None):
    """Muon for the large matrices, and Adam for the rest. `loss_at` is given the share of steps done.
    It goes on from `checkpoint`, if that file exists."""
    momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
    others = [parameter for parameter in network.parameters() if parameter not in momenta]
    adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
    first, saved, mean = 0, time.monotonic(), None
    if checkpoint and checkpoint.exists():
        done, state = torch.load(checkpoint)
        first = round(done * steps)
        network.load_state_dict(state)
    for step in (bar := trange(first, steps, mininterval=20)):
        paced = rate * _pace(step / steps) * min(1, (step - first + 1) / 50)
        loss = loss_at(step / steps)
        loss.backward()
        mean = loss.item() if mean is None else 0.99 * mean + 0.01 * loss.item()
        bar.set_postfix(loss=mean, refresh=False)
        adam.param_groups[0]["lr"] = paced / 2
        adam.step()
        with torch.no_grad():
            for (matrix, momentum), own in zip(momenta.items(), paces or [1] * len(momenta), strict=True):
                direction = orthogonalised(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9))
                matrix -= paced * (own * direction + decay * matrix)
        network.zero_grad()
        if checkpoint and (step + 1 == steps or time.monotonic() > saved + _SAVE_SECONDS):
            torch.save([(step + 1) / steps, network.state_dict()], draft := checkpoint.with_suffix(".draft"))
            draft.replace(checkpoint)
            saved = time.monotonic()
    return network.eval()


class Supply:
    """A ring of examples in shared memory. A forked process overwrites the oldest with `make`'s batches."""

    def __init__(self, make, size):
        first = make(np.random.default_rng())
        self._batch = len(first[0])
        self._parts = [
            torch.empty(size // self._batch * self._batch, *part.shape[1:], dtype=part.dtype).share_memory_()
            for part in first
        ]
        self._made = torch.zeros((), dtype=torch.long).share_memory_()
        self._maker = multiprocessing.get_context("fork").Process(target=self._fill, args=[make], daemon=True)

    def __enter__(self):
        self._maker.start()
        return self

    def __exit__(self, *_):
        self._maker.kill()

    @torch.no_grad()
    def _fill(self, make):
        os.nice(10)
        torch.seed()
        random = np.random.default_rng()
        while True:
            for part, fresh in zip(self._parts, make(random), strict=True):
                part[self._made % len(part) :][: self._batch] = fresh
            self._made += self._batch

    def draw(self, count):
        while self._made < min(4 * count, len(self._parts[0])):
            if not self._maker.is_alive():
                raise SystemExit("the process that makes examples has failed")
            time.sleep(0.1)
        chosen = torch.randint(min(self._made.item(), len(self._parts[0])), (count,))
        return [part.index_select(0, chosen) for part in self._parts]
