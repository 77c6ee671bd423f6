"""Integrating the whole pixels of a warp's uniform shift exactly, so that its nodes are spent on
the angle, the zoom and the shift's fraction. See `Slide`."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .._operations.base import Frame
from .._operations.random import Links, Step, mix_laws
from .views import Views


class SlidViews(NamedTuple):
    chance: float
    views: Views
    places: tuple[int, int]


def slides_of(links: Links, frame: Frame) -> list[SlidViews]:
    """The law of links that end in such a warp. Empty for any others."""
    if not links or not isinstance(last := links[-1], Step) or mix_laws(links):
        return []
    return [
        SlidViews(chance, Views([*links[:-1], step], frame, feeds_linear=True), places)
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
