"""Error rates from scores. An attempt that could not be scored counts as minus infinity."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..native.binding import Doubles

TARGET_PRIOR = 0.01
CONFIDENCE = 0.95


class Trials(NamedTuple):
    genuine: Doubles
    impostor: Doubles

    def curve(self) -> tuple[Doubles, Doubles]:
        """The shares of impostors accepted and of genuine attempts rejected, at every threshold."""
        genuine, impostor = np.sort(self.genuine), np.sort(self.impostor)
        thresholds = np.concatenate([np.unique(genuine[np.isfinite(genuine)]), [np.inf]])
        accepted = 1 - np.searchsorted(impostor, thresholds) / len(impostor)
        return accepted, np.searchsorted(genuine, thresholds) / len(genuine)

    def errors_at(self, threshold: float) -> tuple[float, float]:
        """False accepts and false rejects, in percent."""
        return 100 * float(np.mean(self.impostor >= threshold)), 100 * float(
            np.mean(self.genuine < threshold)
        )

    def eer(self) -> float:
        """In percent: the least that the worse of the two rates can be."""
        return 100 * float(np.maximum(*self.curve()).min())

    def frr_at(self, false_accept_rate: float) -> float:
        """In percent, at the lowest threshold that holds that rate."""
        accepted, rejected = self.curve()
        return 100 * float(rejected[accepted <= false_accept_rate].min())

    def separation(self) -> float:
        """The gap between the two kinds' mean scores, over the sum of their deviations."""
        gap, spread = self.genuine.mean() - self.impostor.mean(), self.genuine.std() + self.impostor.std()
        return float(gap / spread) if spread else 0

    def min_dcf(self) -> float:
        """Equal costs, and 1 for rejecting everyone."""
        accepted, rejected = self.curve()
        return float((rejected + accepted * (1 - TARGET_PRIOR) / TARGET_PRIOR).min())


def bounds(percent: float, trials: int) -> tuple[float, float]:
    """Wilson's interval for a rate, in percent. It takes the trials to be independent."""
    share, weight = percent / 100, NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / max(trials, 1)
    centre, spread = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = (100 * (centre + sign * spread) / (1 + weight) for sign in (-1, 1))
    return min(max(low, 0.0), percent), max(min(high, 100.0), percent)


def pooled(parts: list[Trials]) -> Trials:
    return Trials(*map(np.concatenate, zip(*parts, strict=True)))
