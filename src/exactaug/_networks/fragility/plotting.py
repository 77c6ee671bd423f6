"""The picture of what a model is fragile to."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from .curves import ONSET_RATE, HarmCurve, wilson_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _MOST_VIEWS = 3, 5
_INK, _ACCENT, _GRID = "#6e7781", "#0b62b4", "#e4e7eb"
WorstView = tuple[Tensor, Tensor, int, str]
"""An image, its view, its index and the view's draw."""


def figure_of(curves: list[tuple[str, HarmCurve]], worst: list[WorstView]) -> "Figure":
    from matplotlib.figure import Figure

    worst = worst[:_MOST_VIEWS]
    heights = [2.3 * math.ceil(len(curves) / _COLUMNS), *[3.9] * bool(worst)]
    figure = Figure((8.4, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    draw_curves(parts[0], curves, _COLUMNS)
    if worst:
        parts[1].suptitle("The most fragile images, and their worst views", fontsize=10)
        _draw_views(parts[1], worst)
    return figure


def draw_curves(figure: Any, curves: list[tuple[str, HarmCurve]], most_columns: int) -> None:
    """All on one scale: the share of changed classes with its 95% interval, or the added loss where
    there are no classes."""
    columns = min(len(curves), most_columns)
    grid = figure.subplots(math.ceil(len(curves) / columns), columns, sharey=True, squeeze=False)
    for axes in grid.flat[len(curves) :]:
        axes.remove()
    has_classes = all(np.isfinite(curve.flip_rates).all() for _, curve in curves)
    for axes, (name, curve) in zip(grid.flat, curves, strict=False):
        harms = 100 * curve.flip_rates if has_classes else curve.loss_gains
        style = "o-" if len(harms) > 2 else "o"
        axes.plot(curve.strengths, harms, style, color=_ACCENT, markersize=4, clip_on=False)
        if has_classes:
            low, high = wilson_interval(curve.flip_rates, curve.counts)
            axes.vlines(curve.strengths, 100 * low, 100 * high, color=_ACCENT, alpha=0.4)
            axes.axhline(100 * ONSET_RATE, color=_INK, linewidth=0.8, linestyle=":")
        axes.set_title(textwrap.fill(name, 34, max_lines=3), fontsize=9, parse_math=False)
        axes.set_xlabel(curve.axis, fontsize=9)
        axes.tick_params(labelsize=8)
        axes.locator_params("x", nbins=5)
        if len(harms) <= 2:
            axes.set_xticks(curve.strengths, [f"{each:.2g}" for each in curve.strengths])
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=_GRID, linewidth=0.6)
    for axes in grid[:, 0]:
        axes.set_ylabel("classes changed, %" if has_classes else "added loss", fontsize=9)
    if has_classes:
        grid[0, 0].set_ylim(bottom=0)


def _draw_views(figure: Any, worst: list[WorstView]) -> None:
    grid = figure.subplots(2, len(worst), squeeze=False)
    for column, (image, view, index, draw) in zip(grid.T, worst, strict=True):
        titles = f"image {index}", textwrap.fill(draw, 22, max_lines=2)
        for axes, picture, title in zip(column, (image, view), titles, strict=True):
            _show(axes, picture, image)
            axes.set_title(title, fontsize=8, parse_math=False)
            axes.set_axis_off()


def _show(axes: Any, picture: Tensor, like: Tensor) -> None:
    """Black and white are 0 and 1, unless the image lies elsewhere, as after normalising."""
    values = np.atleast_2d(picture.double().numpy())
    if values.ndim < 3 or 1 in values.shape[1:]:
        axes.plot(values.reshape(len(values), -1).T, linewidth=1)
        return
    low, high = np.nanmin(like.numpy()), np.nanmax(like.numpy())
    if low > -0.25 and 0.25 < high < 1.5:
        low, high = 0, 1
    unit = np.clip((values - low) / ((high - low) or 1), 0, 1)
    axes.imshow(unit.transpose(1, 2, 0) if len(unit) == 3 else unit[0], "gray", vmin=0, vmax=1)
