"""Spectra, other signals and rows of measurements, plotted along their own axis."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from .drawing import ACCENT, GRID, INK, as_address
from .influence import Influence
from .kinds import Kind

_WIDTH = 5.2  # in inches, at which the labels can still be read on a phone
_FAINT = "#afb8c1"
_MOST_CHANNELS = 8
_GAP_IN_STEPS = 5


def thumbnail(row: Tensor, usual: Tensor, among: Tensor, kind: Kind) -> str:
    """A sample over the `usual` one, on the scale of those that it stands `among`."""
    figure = Figure((1.6, 1.3))
    axes = figure.add_axes((0.02, 0.15, 0.96, 0.83), yticks=[])
    _plot(axes, kind, _channels(usual), color=_FAINT)
    _plot(axes, kind, _channels(row))
    axes.update_datalim([(0, float(among.min())), (0, float(among.max()))], updatex=False)
    axes.autoscale_view(scalex=False)
    ends = kind.axis_for(row.shape[-1]).places[[0, -1]]
    axes.set_xticks(ends, [f"{end:.5g}" for end in ends])
    first, last = axes.get_xticklabels()
    first.set_horizontalalignment("left")
    last.set_horizontalalignment("right")
    axes.tick_params(length=0, pad=2, labelsize=9)
    axes.spines[:].set_visible(False)
    return as_address(figure)


def draws_chart(row: Tensor, draws: Tensor, kind: Kind) -> str:
    """A sample (L,) over its draws (V, L), and below them what each changed."""
    is_aligned = draws.shape[1] == len(row)
    labels = [kind.one, "change" if is_aligned else "draws"]
    upper, lower = _panels(kind, labels, [len(row), draws.shape[1]])
    if is_aligned:
        _plot(upper, kind, draws)
    _plot(upper, kind, row[None], color=INK)
    _plot(lower, kind, draws - row if is_aligned else draws)
    return as_address(upper.figure)


def stacked_chart(curves: list[tuple[str, Tensor]], kind: Kind) -> str:
    """A panel for each label and its curves (..., L)."""
    labels, lengths = [label for label, _ in curves], [rows.shape[-1] for _, rows in curves]
    panels = _panels(kind, labels, lengths)
    for axes, (_, rows) in zip(panels, curves, strict=True):
        _plot(axes, kind, _channels(rows))
    return as_address(panels[0].figure)


def influence_chart(influence: Influence, kind: Kind) -> str:
    mean, bands, weights = influence
    labels = [f"mean {kind.one}", "share (%)", *["weight"] * (weights is not None)]
    panels = _panels(kind, labels, [mean.shape[1]] * len(labels))
    places = kind.axis_for(mean.shape[1]).places
    _plot(panels[0], kind, _channels(mean), color=INK)
    for band in influence.leading():
        panels[0].axvspan(places[band.first], places[band.last], color=ACCENT, alpha=0.15, lw=0)
    percents = np.concatenate(
        [np.full(band.last - band.first + 1, 100 * band.share) for band in bands]
    )
    panels[1].fill_between(*_broken_at_gaps(places, percents), step="mid", color=ACCENT, lw=0)
    if weights is not None:
        _plot(panels[2], kind, weights[None], color=ACCENT)
    return as_address(panels[0].figure)


def _panels(kind: Kind, labels: list[str], lengths: list[int]) -> list[Any]:
    has_one_axis = len(set(lengths)) == 1
    figure = Figure((_WIDTH, 0.5 + 1.2 * len(labels)), layout="constrained")
    panels = list(figure.subplots(len(labels), sharex=has_one_axis, squeeze=False)[:, 0])
    for axes, label, length in zip(panels, labels, lengths, strict=True):
        axes.set(xlabel=kind.axis_for(length).label, ylabel=label)
        if has_one_axis:
            axes.label_outer()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color=GRID, linewidth=0.6)
        axes.set_axisbelow(True)
        axes.ticklabel_format(axis="x", useOffset=False)
        if not kind.is_a_curve:
            axes.xaxis.get_major_locator().set_params(integer=True)
    figure.align_ylabels()
    return panels


def _plot(axes: Any, kind: Kind, rows: Tensor, color: str | None = None) -> None:
    """From the table's first column to its last. No line joins separate measurements."""
    places = kind.axis_for(rows.shape[1]).places
    style, margin = ("-", 0) if kind.is_a_curve else (".", 0.5)
    axes.plot(*_broken_at_gaps(places, rows.detach().T.numpy()), style, linewidth=0.9, color=color)
    axes.set_xlim(places[0] - margin, places[-1] + margin)


def _channels(rows: Tensor) -> Tensor:
    return rows.reshape(-1, rows.shape[-1])[:_MOST_CHANNELS]


def _broken_at_gaps(places: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With NaN where a range was cut out of the table, so that no line bridges it."""
    steps = np.abs(np.diff(places))
    beside = np.maximum(steps[:-2], steps[2:])
    gaps = np.flatnonzero((steps[1:-1] > _GAP_IN_STEPS * beside) & (beside > 0)) + 2
    return np.insert(places, gaps, np.nan), np.insert(values, gaps, np.nan, axis=0)
