"""A stage's harm against its strength, from the views that it made alone."""

from typing import Any, NamedTuple

import numpy as np

from ..error_bars import NORMAL_QUANTILE

_MOST_POINTS, _FEWEST_VIEWS_OF_A_POINT = 10, 8
ONSET_RATE = 0.1
"""A stage does harm from the strength at which it changes this share of the predictions."""
PIXEL_CHANGE = "change of the model's input (RMS)"


def wilson_interval(rates: Any, counts: Any) -> tuple[Any, Any]:
    """At 95%. It takes the views for independent. Those of one image are spread evenly, and so vary
    less."""
    spread = NORMAL_QUANTILE**2 / counts
    middle = (rates + spread / 2) / (1 + spread)
    half = np.sqrt(spread * rates * (1 - rates) + spread**2 / 4) / (1 + spread)
    return np.clip(middle - half, 0, rates), np.clip(middle + half, rates, 1)


class HarmCurve(NamedTuple):
    """Means over views of about the same strength. `axis` says what the strengths are, and the
    stage does nothing at the `neutral` one."""

    axis: str
    neutral: float
    strengths: np.ndarray
    flip_rates: np.ndarray
    loss_gains: np.ndarray
    counts: np.ndarray


class Harms(NamedTuple):
    """The strength of each view, whether it changed the class, and what it added to the loss."""

    axis: str
    neutral: float
    strengths: np.ndarray
    flips: np.ndarray
    gains: np.ndarray

    def curve(self) -> HarmCurve:
        strengths = self.strengths
        levels, points = np.unique(strengths, return_inverse=True)
        if len(levels) > _MOST_POINTS:
            count = np.clip(len(strengths) // _FEWEST_VIEWS_OF_A_POINT, 2, _MOST_POINTS)
            edges = np.quantile(strengths, np.arange(1, count) / count)
            if levels[0] < self.neutral < levels[-1]:  # no point may mix the two directions
                edges[np.abs(edges - self.neutral).argmin()] = self.neutral
            points = np.searchsorted(np.unique(edges), strengths)
            points = np.unique(points, return_inverse=True)[1]
        counts = np.bincount(points)
        means = [np.bincount(points, each) / counts for each in (strengths, self.flips, self.gains)]
        return HarmCurve(self.axis, self.neutral, *means, counts)  # type: ignore[call-arg]

    def onsets(self, curve: HarmCurve) -> tuple[float | None, float | None]:
        """Where the flip rate reaches `ONSET_RATE`, below the neutral strength and above it."""
        return self._onset(curve, -1), self._onset(curve, 1)

    def _onset(self, curve: HarmCurve, direction: int) -> float | None:
        """The rate is taken never to fall as the strength grows, which evens out its noise. A few
        flips among the very strongest views prove nothing, so the curve must reach the rate too."""
        from sklearn.isotonic import IsotonicRegression

        on_this_side = direction * (curve.strengths - self.neutral) > 0
        if not (curve.flip_rates[on_this_side] >= ONSET_RATE).any():
            return None
        distances = direction * (self.strengths - self.neutral)
        distances, flips = distances[distances > 0], self.flips[distances > 0]
        harmful = distances[IsotonicRegression().fit_transform(distances, flips) >= ONSET_RATE]
        return float(self.neutral + direction * harmful.min()) if len(harmful) else None
