"""A search's curves in plain words, and as changes of the error on one scale."""

import math
import re
from typing import NamedTuple

import numpy as np

from ..._linear.tuning.objective import Curve

# In percent. A stage that ruins the fit runs off the top, or all the others would look flat.
_LEAST_ROOM_ABOVE = 12
_LEAST_CHANGE = 0.5
_DEGREES, _SHARE, _PIXELS = "up to {:.3g}°", "up to {:.0%}", "up to {:.2g} px"
_CHANCE, _AMOUNT = "{:.0%} of the time", "{:.2g}"
_WORDS = {
    "Affine's degrees": ("rotation", _DEGREES),
    "Affine's translate_px": ("shift", _PIXELS),
    "Affine's translate_frac": ("shift sideways", _SHARE),
    "Affine's translate_frac_y": ("shift up and down", _SHARE),
    "Affine's scale": ("zoom", _SHARE),
    "Affine's shear_slope": ("slant", _SHARE),
    "Rotate's degrees": ("rotation", _DEGREES),
    "Translate's dx": ("shift", "up to {:.2g}"),
    "Translate's dy": ("shift up and down", _PIXELS),
    "Zoom's scale": ("zoom", "up to {:.1%}"),
    "Zoom's scale_y": ("zoom up and down", "up to {:.1%}"),
    "Shear's x": ("slant sideways", _SHARE),
    "Shear's y": ("slant up and down", _SHARE),
    "Crop's padding": ("crop", _PIXELS),
    "ResizedCrop's scale": ("crop", "up to {:.0%} cut away"),
    "TrivialAugment's p": ("TrivialAugment", _CHANCE),
    "Maybe's p": ("optional stage", _CHANCE),
    "GaussianNoise's sigma": ("noise", _AMOUNT),
    "Hue's turns": ("hue", "up to {:.0%} of a turn"),
}
_WORDS_FOR_SIGNALS = _WORDS | {
    "Translate's dx": ("shift", "up to {:.2g} points"),
    "Zoom's scale": ("stretch", "up to {:.1%}"),
    "Brightness's factor": ("gain", _SHARE),
}


class Point(NamedTuple):
    """`x`, and the `low`, `middle` and `high` of the change, are shares of a plot's width and of
    its height from the top."""

    x: float
    low: float
    middle: float
    high: float
    change: float
    is_chosen: bool


class Plot(NamedTuple):
    name: str
    verdict: str
    strongest: str
    points: list[Point]


class Plots(NamedTuple):
    """`ticks` has the heights of some changes in percent, which all the plots share."""

    plots: list[Plot]
    ticks: dict[int, float]


def plots_of(curves: list[Curve], of_signals: bool = False) -> Plots:
    """Spectra and other signals have words of their own."""
    bands = [_changes(curve) for curve in curves]
    bottom = min(-2, *(band.min() for band in bands))
    top = min(max(2, *(band.max() for band in bands)), max(_LEAST_ROOM_ABOVE, -bottom))

    def height(change: float) -> float:
        return round(float(np.clip((top - change) / (top - bottom), -9, 1)), 4)

    plots = []
    for curve, band in zip(curves, bands, strict=True):
        name, amount = _in_words(curve.name, _WORDS_FOR_SIGNALS if of_signals else _WORDS)
        why = "too little gain" if (band[1:, 2] < -_LEAST_CHANGE).any() else "no clear gain"
        why = "raises the error" if (band[1:, 0] > _LEAST_CHANGE).all() else why
        verdict = amount.format(curve.chosen) if curve.chosen else f"left out: {why}"
        strongest = curve.strengths[-1] or 1
        points = [
            Point(at / strongest, height(low), height(mid), height(high), mid, at == curve.chosen)
            for at, (low, mid, high) in zip(curve.strengths, band, strict=True)
        ]
        short = re.findall(r"\{.*\}(?:°| px)?", amount)[0]
        plots.append(Plot(name, verdict, short.format(strongest), points))
    plots.sort(key=lambda plot: plot.points[0].is_chosen)  # those that were kept come first
    step = next(each for each in (1, 2, 5, 10, 20, 50, math.inf) if 5 * each >= top - bottom)
    ticks = [tick for tick in range(math.ceil(bottom), math.floor(top) + 1) if not tick % step]
    return Plots(plots, {tick: height(tick) for tick in ticks})


def _changes(curve: Curve) -> np.ndarray:
    """For each strength (low, middle, high), in percent of the error at strength 0."""
    losses, errors = np.array(curve.losses), np.array(curve.errors)
    band = (losses - losses[0])[:, None] + np.outer(errors, [-1, 0, 1])
    return np.nan_to_num(100 * band / max(losses[0], 1e-300), nan=1e6).clip(-100, 1e6)


def _in_words(name: str, known: dict[str, tuple[str, str]]) -> tuple[str, str]:
    """The name of a strength, and a format for its values."""
    name, bracket, number = name.partition(" (")
    stage, _, argument = name.partition("'s ")
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stage).lower()
    amount = {"p": _CHANCE, "factor": _SHARE}.get(argument, _AMOUNT)
    if argument not in ("p", "factor", "sigma", "amount", "alpha"):
        spaced += f": {argument.replace('_', ' ')}"
    words, amount = known.get(name, (spaced, amount))
    return words + bracket + number, amount
