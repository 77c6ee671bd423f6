"""Lines over several seeds, drawn for the manual."""

from collections.abc import Sequence

import numpy as np
from harness import ROOT
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.6 * count, 3.5), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure, axes


def band(axes: Axes, x: Sequence[float], runs: object, label: str | None = None) -> None:
    """The mean of `runs` (seeds, len(x)), inside their range."""
    runs = np.asarray(runs)
    (line,) = axes.plot(x, runs.mean(0), "o-", markersize=3, label=label)
    axes.fill_between(x, runs.min(0), runs.max(0), color=line.get_color(), alpha=0.2, linewidth=0)


def with_error(values: object, form: str = ".1f") -> str:
    """The mean and its standard error."""
    values = np.asarray(values)
    return f"{values.mean():{form}} ± {values.std(ddof=1) / len(values) ** 0.5:{form}}"


def save(figure: Figure, name: str) -> None:
    figure.savefig(ROOT / "docs" / "pictures" / f"{name}.png", dpi=110)
