"""A batch through stages between which its sizes differ, one sketch at a time."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, SizesDifferError
from ..._core.labels import map_tensors
from ..._core.pictures.picture import Picture
from ..._core.tensors import Shape, memory_format, per_sample
from ..._kernels.outputs import empty, empty_batch
from ..._kernels.pool import on_threads
from ..control import Composite
from ..operation import Program, Spec
from ..pixelwise import Adjust, FillBox, Recolour
from ..targets.base import Target, joined
from .batch import Batch
from .sketches import Sample, Sketch

Frame = Callable[[Sketch, Any], None]
"""Does some stages to a sketch, given the sample's row of their draw."""


@dataclass(eq=False)
class Sketched(Composite):
    """The `frames` in turn, with their parts of what was `drawn`. Each may ask for other samples as
    the one before left them. Integers in the draw number such partners. `outcome()` is the shape
    of the result, which `is_open` if the draws may decide it. Unless it `is_ours`, it holds a
    user's code or something learnt."""

    spec: Spec
    frames: Sequence[Frame]
    drawn: Sequence[Any]
    outcome: Callable[[], Shape]
    is_open: bool
    is_ours: bool

    @property
    def is_opaque(self) -> bool:  # type: ignore[override]
        return self.is_open

    @property
    def result_shape(self) -> Shape:
        return self.outcome()

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(table, tuple(table.shape[1:])) for table in tensors_in(self.drawn)]

    def perform(self, batch: Batch, rest: Program, dtype: Any) -> tuple[Batch, Program]:
        def read(index: int) -> Sample:
            targets = tuple([target.taken(torch.tensor([index])) for target in batch.targets])
            return Sample(Picture(batch.images[index]), targets, {index: 1})

        return self.from_samples(read, batch, rest, dtype, memory_format(batch.images))

    def from_samples(
        self,
        read: Callable[[int], Sample],
        batch: Batch,
        rest: Program,
        dtype: torch.dtype | None,
        layout: torch.memory_format | None = None,
    ) -> tuple[Batch, Program]:
        """The batch's images may be a stand-in. The colours that begin the `rest` are done while
        each sample is still in the cache."""
        like, count, order = batch.images, len(batch.images), self._order(len(batch.images))
        after = list(itertools.takewhile(_is_local, rest))
        rest = rest[len(after) :]
        sketched = self._sketching(read, like.dtype)
        planned = {order[0]: sketched(order[0])}
        shape = planned[order[0]].spec.shape
        for operation in after:
            operation.check(count, shape, like.device, batch.is_replay)
        written = dtype if dtype and not rest else batch.working_dtype
        images = _batch_of((count, *shape), written, like.device, layout)

        def render(place: int) -> tuple[tuple[Target, ...], dict[int, float]]:
            index = order[place]
            sketch, row = planned.pop(index, None) or sketched(index), slice(index, index + 1)
            if sketch.spec.shape != shape:
                raise self._differing(index, sketch.spec.shape, order[0], shape)
            own = [operation.mapped(lambda table: table[row]) for operation in after]
            return sketch.rendered(own, images[row]).targets, sketch.shares

        tables = [like, *tensors_in([vars(operation) for operation in after])]
        if self.is_ours and like.is_cpu and not any(each.requires_grad for each in tables):
            in_mode = torch.inference_mode(torch.is_inference_mode_enabled())(render)
            results = on_threads(in_mode, range(count))
        else:
            results = [render(place) for place in range(count)]
        places = sorted(range(count), key=order.__getitem__)
        targets, shares = zip(*[results[place] for place in places], strict=True)
        labels = batch.labels
        if self.mixers:
            labels = map_tensors(partial(_weighted, shares), self.mixers[0].labels(labels, count))
        return batch.holding(images)._replace(labels=labels, targets=joined(targets)), rest

    def _sketching(
        self, read: Callable[[int], Sample], dtype: torch.dtype
    ) -> Callable[..., Sketch]:
        def sketched(read: Callable[[int], Sample], frame: Frame, drawn: Any, index: int) -> Sketch:
            sketch = Sketch(read, index, self.spec, dtype)
            frame(sketch, map_tensors(lambda table: table[index].tolist(), drawn))
            return sketch

        def decoded(read: Callable[[int], Sample], index: int) -> Sample:
            sample = read(index)
            return sample._replace(picture=Picture(sample.picture.read()))

        def settled(sketch: Callable[[int], Sketch], index: int) -> Sample:
            return sketch(index).settle()

        for frame, drawn in zip(self.frames, self.drawn, strict=True):
            if _partners_in(drawn):
                read = lru_cache(4 + 2 * torch.get_num_threads())(partial(decoded, read))
            read = partial(settled, last := partial(sketched, read, frame, drawn))
        return last

    def _order(self, count: int) -> list[int]:
        """From each sample to its first partner, so that a few decoded pictures serve them all."""
        tables = _partners_in(self.drawn)
        nexts = tables[-1][:, 0].tolist() if tables else range(count)
        order: dict[int, None] = {}
        for index in range(count):
            while index not in order:
                order[index], index = None, nexts[index]
        return list(order)

    def _differing(self, index: int, shape: Shape, first: int, wanted: Shape) -> Exception:
        return (DimensionMismatchError if self.mixers else SizesDifferError)(
            f"images[{first}] is {wanted} and images[{index}] is {shape} where the pipeline ends. "
            "Bring them to one size with Crop(size, pad_if_needed=True), Letterbox or "
            "Resize((height, width))"
            + ", or collate them with stack=False" * (not self.mixers)
            + "."
        )


def tensors_in(nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, nest)
    return found


def _partners_in(drawn: Any) -> list[Tensor]:
    return [table for table in tensors_in(drawn) if not table.is_floating_point()]


def _is_local(operation: Any) -> bool:
    return isinstance(operation, (Recolour, FillBox)) or (
        isinstance(operation, Adjust) and not operation.movements()
    )


def _batch_of(shape: Shape, dtype: torch.dtype, device: torch.device, layout: Any) -> Tensor:
    if device.type != "cpu":
        layout = layout or torch.contiguous_format
        return torch.empty(shape, dtype=dtype, device=device, memory_format=layout)
    return empty(shape, dtype, layout) if layout else empty_batch(shape, dtype)


def _weighted(shares: Sequence[dict[int, float]], labels: Tensor) -> Tensor:
    triples = [(row, *each) for row, its in enumerate(shares) for each in its.items()]
    rows, others, weights = zip(*triples, strict=True)
    parts = labels[list(others)]
    parts = parts * per_sample(parts.new_tensor(weights), parts)
    return torch.zeros_like(labels).index_add(0, torch.tensor(rows, device=labels.device), parts)
