"""What `fragility` finds, and its table."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .curves import PIXEL_CHANGE, HarmCurve
from .plotting import figure_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IMAGES_IN_THE_TABLE, _LONGEST_NAME = 5, 50


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


@dataclass(frozen=True, eq=False)
class StageFragility:
    """How a model responds to one stage.

    Attributes:
        name: The stage's `repr`.
        flip_rate: How often this stage alone changes the predicted class. For a dense output it is
            the share of the pixels, and for amounts NaN.
        flip_interval: A 95% interval for that, on these images.
        loss_gain: What this stage alone adds to the mean loss.
        share: Its total Sobol index: the part of the loss's variance under the whole pipeline that
            would go if this stage were fixed. Shares add up to more than 1 where stages interact.
        onset: The strengths below and above the neutral one at which a tenth of the predictions
            change, or None on a side where they never do. It is never milder than was tried. A
            strength is the drawn value, or for a stage that draws several, the root mean square of
            its change to the model's input, after any `Normalize`.
    """

    name: str
    flip_rate: float
    flip_interval: tuple[float, float]
    loss_gain: float
    share: float
    onset: tuple[float | None, float | None]
    _curve: tuple[Any, ...] = field(repr=False)  # a plain tuple, so a pickle names no private class

    @property
    def _changes_class(self) -> str:
        if math.isnan(self.flip_rate):
            return "-"
        low, high = self.flip_interval
        return f"{self.flip_rate:.1%} ({100 * low:.1f} to {100 * high:.1f})"

    @property
    def _harms_from(self) -> str:
        curve = HarmCurve(*self._curve)
        if self.onset == (None, None):
            return "-"
        if len(curve.strengths) <= 2:
            return "whenever it applies"
        low, high = self.onset
        if curve.axis == PIXEL_CHANGE:
            return f"input change above {high:.2g}"
        sides = [(word, end) for word, end in (("below", low), ("above", high)) if end is not None]
        return f"{curve.axis} " + " or ".join(
            f"{word} {end:.{3 if curve.neutral else 2}g}" for word, end in sides
        )


@dataclass(frozen=True, eq=False)
class FragileImage:
    """An image, and the stage that harms it most.

    Attributes:
        index: The image's place among the images, or in the loader's order.
        path: The image's file, or None if it did not come as a path.
        stage: That stage's `repr`.
        loss_gain: What the stage adds to this image's mean loss.
        flip_rate: How often it changes this image's predicted class.
        image: The model's input with no random stage.
        view: The stage's view with the highest loss.
        draw: That view's draw, in words.
    """

    index: int
    path: str | None
    stage: str
    loss_gain: float
    flip_rate: float
    image: Tensor = field(repr=False)
    view: Tensor = field(repr=False)
    draw: str


@dataclass(frozen=True, eq=False, repr=False)
class Fragility:
    """What a model is fragile to. It prints as a table.

    Attributes:
        stages: An item for each random stage, in the pipeline's order.
        worst: Up to ten images whose loss some stage raises most, the worst first.
        images: How many images were tried.
        evaluations: How many views the model saw in all.
        plain_loss: The mean loss with no random stage.
        has_labels: False if the loss is against the model's own plain predictions.
    """

    stages: list[StageFragility]
    worst: list[FragileImage]
    images: int
    evaluations: int
    plain_loss: float
    has_labels: bool

    def __repr__(self) -> str:
        lines = self._table()
        against = "the labels" if self.has_labels else "the model's own plain predictions"
        lines.append(
            f"On {self.images:,} image{'s' * (self.images != 1)}. The loss is against {against}, "
            f"and {self.plain_loss:.3g} with no random stage."
        )
        if self.stages[1:]:
            lines.append(
                "Each stage is tried alone, except for its share of the loss's variance under all "
                "of them. Shares can overlap."
            )
        lines += ["The most fragile images:"] if self.worst else []
        for each in self.worst[:_IMAGES_IN_THE_TABLE]:
            lines.append(f"  {each.path or f'image {each.index}'}, under {_short(each.stage)}")
        return "\n".join(lines)

    @property
    def _has_classes(self) -> bool:
        return not math.isnan(self.stages[0].flip_rate)

    @property
    def _curves(self) -> list[tuple[str, HarmCurve]]:
        return [(each.name, HarmCurve(*each._curve)) for each in self.stages]

    def _table(self) -> list[str]:
        rows = [[_short(name), *figures] for name, *figures in self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    def _rows(self) -> list[list[str]]:
        header = [
            "Stage",
            "Changes the class (95%)",
            "Adds to the loss",
            "Share",
            "Harms from about",
        ]
        return [header] + [
            [it.name, it._changes_class, f"{it.loss_gain:+.3g}", f"{it.share:.0%}", it._harms_from]
            for it in self.stages
        ]

    def plot(self) -> "Figure":
        """Each stage's harm against its strength, and below that the worst views."""
        worst = [(each.image, each.view, each.index, each.draw) for each in self.worst]
        return figure_of(self._curves, worst)
