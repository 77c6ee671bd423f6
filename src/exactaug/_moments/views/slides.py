"""Integrating the whole pixels of a warp's uniform shift exactly, so that its nodes are spent on
the angle, the zoom and the shift's fraction. See `Slide`."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..._ops.operation import Spec
from ..._ops.steps import Step, Steps, mixers
from .views import Views


class SlidViews(NamedTuple):
    chance: float
    views: Views
    places: tuple[int, int]


def slides_of(steps: Steps, spec: Spec) -> list[SlidViews]:
    """The distribution of steps that end in such a warp. Empty for any others."""
    if not steps or not isinstance(last := steps[-1], Step) or mixers(steps):
        return []
    return [
        SlidViews(chance, Views([*steps[:-1], step], spec, feeds_linear=True), places)
        for chance, step, places in last.slides()
    ]


def window_means(
    values: Tensor, places: tuple[int, int], axes: Sequence[tuple[int, int]]
) -> Tensor:
    """The mean over the window's places, which moves along each pair of `axes` alike."""
    for direction, count in enumerate(places):
        total = None
        for start in range(count):
            part = values
            for axis in [pair[direction] for pair in axes]:
                part = part.narrow(axis, start, part.shape[axis] - count + 1)
            total = part / count if total is None else total.add_(part, alpha=1 / count)
        assert total is not None
        values = total
    return values
