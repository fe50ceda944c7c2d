"""Detection error trade-off (DET) plots."""

import os
from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist

import numpy as np

from ..errors import Error
from .metrics import Trials

try:
    from matplotlib.figure import Figure
except ImportError:
    raise Error("plots need matplotlib: pip install matplotlib") from None

_FALSE_ACCEPT_TICKS = 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 40
_FALSE_REJECT_TICKS = 0.1, 0.5, 1, 2, 5, 10, 20, 40, 60, 80, 90
_probit = np.vectorize(lambda share: NormalDist().inv_cdf(min(max(share, 1e-6), 1 - 1e-6)))


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Error(f"a plot's name must end in .png, .svg or .pdf, unlike {os.fspath(path)!r}")
    if not os.path.isdir(path.parent):
        raise Error(f"the plot's folder {os.fspath(path.parent)!r} does not exist")


def save_det(path: Path, title: str, curves: Mapping[str, Trials], threshold: float | None = None) -> None:
    """The file's suffix chooses the format."""
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.subplots()
    x_ticks, y_ticks = (
        _probit(np.array(ticks) / 100) for ticks in (_FALSE_ACCEPT_TICKS, _FALSE_REJECT_TICKS)
    )
    for label, trials in curves.items():
        accepted, rejected = trials.curve()
        axes.step(
            np.maximum(_probit(np.r_[1, accepted]), x_ticks[0]),  # 0% has no place on this scale
            _probit(np.r_[0, rejected]),
            label=f"{label}: EER {trials.eer():.2f}%",
            where="pre",
        )
        if threshold is not None:
            far, frr = trials.errors_at(threshold)
            x, y = (
                np.clip(_probit(far / 100), *x_ticks[[0, -1]]),
                np.clip(_probit(frr / 100), *y_ticks[[0, -1]]),
            )
            axes.plot(x, y, "ko", clip_on=False, label=f"threshold: {far:.2f}% accepted, {frr:.1f}% rejected")
    axes.axline((0, 0), slope=1, color="0.6", linestyle=":", linewidth=1)
    axes.set_xticks(x_ticks, [f"{tick:g}" for tick in _FALSE_ACCEPT_TICKS])
    axes.set_yticks(y_ticks, [f"{tick:g}" for tick in _FALSE_REJECT_TICKS])
    axes.set(
        xlim=x_ticks[[0, -1]], ylim=y_ticks[[0, -1]], xlabel="False accepts (%)", ylabel="False rejects (%)"
    )
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right", fontsize="small")
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise Error(f"cannot write the plot {os.fspath(path)!r}: {error.strerror}") from None
