"""A stage's harm against its strength, from the views that it made alone."""

from typing import NamedTuple

import numpy as np

_MOST_POINTS, _FEWEST_VIEWS_OF_A_POINT = 10, 8
ONSET_RATE = 0.1
"""A stage does harm from the strength at which it changes this share of the predictions."""
PIXEL_CHANGE = "change of the pixels (RMS)"


class HarmCurve(NamedTuple):
    """Means over views of about the same strength. `axis` says what the strengths are, and the
    stage does nothing at the `neutral` one."""

    axis: str
    neutral: float
    strengths: np.ndarray
    flip_rates: np.ndarray
    loss_gains: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(
        axis: str, neutral: float, strengths: np.ndarray, flips: np.ndarray, gains: np.ndarray
    ) -> "HarmCurve":
        levels, points = np.unique(strengths, return_inverse=True)
        if len(levels) > _MOST_POINTS:
            count = np.clip(len(strengths) // _FEWEST_VIEWS_OF_A_POINT, 2, _MOST_POINTS)
            edges = np.quantile(strengths, np.arange(1, count) / count)
            if levels[0] < neutral < levels[-1]:  # no point may mix the two directions
                edges[np.abs(edges - neutral).argmin()] = neutral
            edges = np.unique(edges)
            points = np.unique(np.searchsorted(edges, strengths), return_inverse=True)[1]
        counts = np.bincount(points)
        means = [np.bincount(points, each) / counts for each in (strengths, flips, gains)]
        return HarmCurve(axis, neutral, *means, counts)  # type: ignore[call-arg]

    def onsets(self) -> tuple[float | None, float | None]:
        """Where the flip rate reaches `ONSET_RATE`, below the neutral strength and above it."""
        return self._onset(-1), self._onset(1)

    def _onset(self, direction: int) -> float | None:
        """The rate is taken never to fall as the strength grows, which evens out its noise. If the
        mildest views already do harm, it is their strength."""
        from sklearn.isotonic import isotonic_regression

        distances = direction * (self.strengths - self.neutral)
        points = np.flatnonzero((distances > 0) & np.isfinite(self.flip_rates))[::direction]
        if not len(points):
            return None
        rates = isotonic_regression(self.flip_rates[points], sample_weight=self.counts[points])
        if rates[-1] < ONSET_RATE:
            return None
        past = int(np.argmax(rates >= ONSET_RATE))
        ends = slice(max(past - 1, 0), past + 1)
        return float(np.interp(ONSET_RATE, rates[ends], self.strengths[points][ends]))
