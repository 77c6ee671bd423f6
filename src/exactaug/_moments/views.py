"""Views: weighted copies of each image under the whole pipeline. Memory is O(D) a view."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._labels import map_tensors
from .._pixels import convert
from .._quadrature import Nodes
from .._randomness import (
    Source,
    digital_shifts,
    global_seed,
    hashed_seed,
    private_generator,
    sobol_points,
    to_unit,
)
from .._stages.base import Stage
from .._stages.batch import Batch, Frame
from .._stages.containers import Compose
from .designs import MOST_AXES, MOST_POINTS, smooth_design
from .nodes import Path, cube_columns, find_grid
from .pipeline import frame_after, is_affine, mix_laws

VALUES_AT_ONCE = 2**22


class Tile(NamedTuple):
    """n views of each of g images: `images` is (g·n, ...), an image's views together, and `labels`
    matches. The `weights` (n,) of all of an image's tiles add up to 1."""

    images: Tensor
    labels: Any
    weights: Tensor

    def joined(self) -> Tensor:
        """(g, n, Z): the flattened views, followed by their dense labels if there are any."""
        rows = self.images.flatten(1)
        if self.labels is not None:
            rows = torch.cat([rows, self.labels.reshape(len(rows), -1).to(rows.dtype)], 1)
        return rows.unflatten(0, (-1, len(self.weights)))


Maker = Callable[[], Tile]
"""Makes the same tile each time, so that a backward pass need not keep it."""


class Views:
    """Stages on inputs of one frame. `feeds_linear` says that only first and second moments are
    taken of the views, for which many laws have exact nodes."""

    def __init__(self, stages: Sequence[Stage], frame: Frame, feeds_linear: bool) -> None:
        self.stages, self.frame = list(stages), frame
        self.shape = frame_after(stages, frame).shape
        self.size = math.prod(self.shape)
        self.grid = find_grid(stages, frame, feeds_linear)
        self.mixes, self._feeds_linear = bool(mix_laws(stages)), feeds_linear
        self._pipeline, self._is_affine = Compose(stages), is_affine(stages)
        self._nodes: dict[int, list[tuple[Path, Nodes]]] = {}

    def exact_count(self, most: int) -> int | None:
        """The number of views that leaves no error, if there is one up to `most`."""
        grid = self.grid
        return grid.exact_count if grid and not grid.open_axes and grid.serves(most) else None

    def at_once(self, values: int = VALUES_AT_ONCE) -> int:
        return max(1, values // max(self.size, math.prod(self.frame.shape)))

    def quadrature(self, images: Tensor, labels: Any, budget: int, rows: int) -> Iterator[Maker]:
        """At most `budget` deterministic views of each image, in tiles of about `rows` views."""
        grid = self.grid
        if grid and (grid.serves(budget) or grid.exact_count == grid.open_axes == 1):
            return self._on_grid(images, labels, budget, rows)
        is_smooth = grid and grid.exact_count == 1 and 0 < self._columns <= MOST_AXES
        if is_smooth and not self._feeds_linear and budget <= MOST_POINTS:
            points = smooth_design(budget, self._columns).expand(len(images), -1, -1)
            return (
                partial(self._drawn, images, labels, span, budget, 0, points[:, span])
                for span in self._spans(len(images), budget, rows)
            )
        return self.sobol(images, labels, budget, rows, budget, shift=self.mixes)

    def spread_out(
        self, images: Tensor, labels: Any, budget: int, rows: int, seed: int
    ) -> Iterator[Maker]:
        """Like `quadrature`, for views that are pooled: Sobol points differ from image to image,
        so that their errors cancel."""
        if self.grid and self.grid.serves(budget):
            return self._on_grid(images, labels, budget, rows)
        return self.sobol(images, labels, budget, rows, seed)

    def sobol(
        self, images: Tensor, labels: Any, count: int, rows: int, seed: int, shift: bool = True
    ) -> Iterator[Maker]:
        """With `shift`, each image gets its own uniform copy of the points, which is unbiased."""
        points = sobol_points(count, self._columns, seed=count)
        source = Source(len(images) if shift else 1, torch.device("cpu"), private_generator(seed))
        shifts = digital_shifts(source, self._columns).expand(len(images), -1)[:, None]
        for span in self._spans(len(images), count, rows):
            unit = to_unit(points[span] ^ shifts)
            yield partial(self._drawn, images, labels, span, count, seed, unit)

    def random(
        self, images: Tensor, labels: Any, count: int, rows: int, seed: int
    ) -> Iterator[Maker]:
        for span in self._spans(len(images), count, rows):
            yield partial(self._drawn, images, labels, span, count, seed, None)

    @cached_property
    def _columns(self) -> int:
        return cube_columns(self._pipeline, self.frame)

    def _spans(self, images: int, count: int, rows: int) -> list[slice]:
        # Partners come from the batch, so with mixing a batch is one view of every image.
        step = 1 if self.mixes else max(1, rows // images)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def _drawn(
        self,
        images: Tensor,
        labels: Any,
        span: slice,
        total: int,
        seed: int,
        points: Tensor | None,
    ) -> Tile:
        count, device = span.stop - span.start, images.device
        source = Source(
            len(images) * count,
            device,
            private_generator(seed, span.stop, device=device),
            noise_dtype=self.frame.dtype,
            points=None if points is None else points.flatten(0, 1),
            one_batch=self.mixes,
        )
        with self._isolated(seed, span):
            batch = self._pipeline._sample(self._copies(images, labels, count), source)
        weights = torch.full((count,), 1 / total, dtype=source.dtype, device=device)
        return Tile(batch.images, batch.labels, weights)

    def _on_grid(self, images: Tensor, labels: Any, budget: int, rows: int) -> Iterator[Maker]:
        assert self.grid is not None
        if budget not in self._nodes:
            each = budget // self.grid.exact_count
            self._nodes[budget] = [(path, path.nodes(each)) for path in self.grid.paths]
        for path, nodes in self._nodes[budget]:
            for span in self._spans(len(images), len(nodes.weights), rows):
                yield partial(self._at_nodes, images, labels, path, nodes, span)

    def _at_nodes(self, images: Tensor, labels: Any, path: Path, nodes: Nodes, span: slice) -> Tile:
        values, weights = (part[span].to(images.device) for part in nodes)
        batch = self._copies(images, labels, len(weights))
        columns = values.repeat(len(images), 1).unbind(1)
        with self._isolated(0, span):
            for stage, laws in path.stages:
                batch, columns = stage._run(batch, columns[:laws]), columns[laws:]
        return Tile(batch.images, batch.labels, weights)

    def _isolated(self, seed: int, span: slice) -> AbstractContextManager[None]:
        """A user's function may draw from the global generator, which must stay as it was."""
        if self._is_affine:
            return nullcontext()
        return global_seed(hashed_seed(seed, span.stop, 1), self.frame.device)

    def _copies(self, images: Tensor, labels: Any, count: int) -> Batch:
        batch = Batch(images, labels).holding(convert(images, self.frame.dtype))
        if count == 1:
            return batch
        labels = map_tensors(lambda head: head.repeat_interleave(count, 0), labels)
        copies = batch.images[:, None].expand(-1, count, *images.shape[1:]).flatten(0, 1)
        return Batch(copies, labels)
