"""Views: weighted copies of each image under the whole pipeline. Memory is O(D) a view."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.tensors import convert
from ..._ops.operation import Spec
from ..._ops.randomness import (
    Generator,
    draw_seed,
    hashed_seed,
)
from ..._ops.running.batch import Batch
from ..._ops.running.run import run
from ..._ops.steps import Drawn, Step, Steps, mixers, operations
from ..._stages.base import Stage
from ..saturation import sampled_steps
from .design import Sitting, ViewDesign
from .jumps import Jump


class Tile(NamedTuple):
    """n views of each of g images, or what a network makes of them: `values` is (g, n, ...), and
    `labels` matches. The `weights` (n,) of all of an image's tiles add up to 1."""

    values: Tensor
    labels: Any
    weights: Tensor

    def as_rows(self) -> tuple[Tensor, Tensor]:
        """The flattened views (g, n, Z), followed by their dense labels if any, and the weights."""
        rows = self.values.flatten(2)
        if self.labels is not None:
            rows = torch.cat([rows, self.labels.reshape(*rows.shape[:2], -1).to(rows.dtype)], 2)
        return rows, self.weights


def joined(tiles: Iterable[Tile], axis: int = 1) -> Tile:
    """With the views along `axis`."""

    def stacked(*parts: Tensor) -> Tensor:
        return torch.cat([part.movedim(1, axis) for part in parts], axis)

    values, labels, weights = zip(*tiles, strict=True)
    return Tile(stacked(*values), map_tensors(stacked, *labels), torch.cat(weights))


def seed_for(method: str, generator: Generator) -> int:
    return 0 if method == "quadrature" else draw_seed(generator)


Maker = Callable[[], Tile]
"""Makes the same tile each time, so that a backward pass need not keep it."""


class Views(ViewDesign[Tile]):
    """The views of a batch tensor, as tiles."""

    @staticmethod
    def of(stage: Stage, images: Tensor) -> "Views":
        """For any function of the views."""
        return Views(sampled_steps(stage, images), Spec.of(images), feeds_linear=False)

    def as_if_smooth(self) -> "Views | None":
        """With the product of Gauss rules that only the fear of a jump rules out."""
        if not (self.grid and self.grid.jump and self.grid.open_axes == 2):
            return None
        views = Views(self.steps, self.spec)
        views.grid = self.grid._replace(jump=Jump.NONE)
        return views

    def _made(self, drawn: Drawn, sitting: Sitting, weights: Tensor, *keys: int) -> Tile:
        images, labels = sitting[:2]
        batch = Batch(images, labels, seed=hashed_seed(*keys, 1))
        batch, count = batch.holding(convert(images, self.spec.dtype)), len(weights)
        if count > 1:
            labels = map_tensors(lambda head: head.repeat_interleave(count, 0), labels)
            copies = batch.images[:, None].expand(-1, count, *images.shape[1:]).flatten(0, 1)
            batch = Batch(copies, labels, seed=batch.seed)
        batch = run(operations(*drawn), batch)
        by_image = partial(map_tensors, lambda rows: rows.unflatten(0, (-1, count)))
        return Tile(by_image(batch.images), by_image(batch.labels), weights)


class SlidViews(NamedTuple):
    """The views of a `Slide`. The whole pixels of a warp's uniform shift are then integrated
    exactly, and its nodes are spent on the angle, the zoom and the shift's fraction."""

    chance: float
    views: Views
    places: tuple[int, int]


def slides_of(steps: Steps, spec: Spec) -> list[SlidViews]:
    """The mixture for steps that end in such a warp. Empty for any others."""
    if not steps or not isinstance(last := steps[-1], Step) or mixers(steps):
        return []
    return [
        SlidViews(chance, Views([*steps[:-1], step], spec), places)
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
