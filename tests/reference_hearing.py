"""The two networks that are compiled into the core, in float64 NumPy."""

import re
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows


class Weights:
    """Hands out a network's layers in turn."""

    def __init__(self, values):
        self._unread = np.asarray(values, float)

    def take(self, count):
        taken, self._unread = np.split(self._unread, [count])
        return taken

    def layer(self, x, columns):
        matrix = np.hstack(self.take(x.shape[-1] * columns).reshape(columns // 16, -1, 16))
        return x @ matrix + self.take(columns)

    def last_layer(self, x, outputs):
        rows = self.take(outputs * (x.shape[-1] + 1)).reshape(outputs, -1)
        return x @ rows[:, :-1].T + rows[:, -1]


@cache
def _compiled_in(name):
    source = (Path(__file__).parents[1] / f"csrc/{name}_weights.c").read_text()
    return [float(number) for number in re.findall(r"([-.\d]+)f,", source)]


def _centres(low_hz, high_hz, bands):
    return np.linspace(np.log1p(low_hz / 700), np.log1p(high_hz / 700), bands + 2)[1:-1]


def _in_time(x, before, after):
    return np.pad(x, ((before, after), (0, 0)))


def voice_frames(energies, s):
    w, own = Weights(_compiled_in("ear")), _centres(s.low_hz, s.high_hz, s.bands)
    steps = np.pad(energies, ((0, len(energies) % 2), (0, 0)), "edge").reshape(-1, 2, s.bands).sum(1)
    steps = np.array([np.interp(_centres(60, 7600, 64), own, step) for step in steps])
    logs = np.log(steps + 1e-7 * steps.sum(1, keepdims=True))
    moves = np.diff(logs, axis=0, prepend=logs[:1]).clip(-4, 4)
    rows = logs - logs.mean(1, keepdims=True), moves, _in_time(moves, 1, 0)[:-1]
    x = np.concatenate([windows(np.pad(row, ((0, 0), (1, 1))), 6, 1)[:, ::4] for row in rows], 2)
    x = w.layer(x, 16).clip(0).reshape(len(x), 8, 2, 16).max(2).reshape(len(x), -1)
    x = _in_time(w.layer(x, 64).clip(0), 1, 1 + len(x) % 2)
    x = w.layer(windows(x, 4, 0)[::2].transpose(0, 2, 1).reshape(-1, 256), 48).clip(0)
    for reach in 1, 2, 4:
        x = x + w.layer(
            np.hstack([_in_time(x, reach, reach)[tap * reach :][: len(x)] for tap in range(3)]), 48
        ).clip(0)
    w.layer(x, 32)  # for the faults
    return (w.last_layer(x, 2) > -1).ravel().repeat(2)[: len(energies)]


def sameness(speech_energies, s):
    w, means = Weights(_compiled_in("sameness")), speech_energies.mean(0)
    logs = np.log(np.maximum(speech_energies, means * s.energy_floor))
    centre = logs.mean(0)
    parts = logs - centre, np.diff(logs, axis=0), np.pad(np.diff(logs - centre), ((0, 0), (1, 0)))
    spreads = (np.sqrt(np.square(part).sum(0) / len(logs)) for part in parts)
    x = np.r_[centre - centre.mean(), np.log(means) - centre, *spreads, np.log(min(len(logs), 360) / 200)]
    return w.last_layer(w.layer(w.layer(x, 64).clip(0), 32).clip(0), 1)[0]
