"""Masks and aligned tensors: targets that have the images' pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import number
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.labels import check_rows, map_tensors
from ..._core.tensors import (
    IMAGE_DTYPES,
    Shape,
    hand_back,
    to_working,
    unmarked,
    working_dtype,
)
from ..mixing import Mix
from ..resampling import Resampling, Tiling
from .base import Patch, Target, choose, merge, patched
from .looks import torchvision_type

# torch can do little with these, and values that are only moved may go as their signed twins.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@dataclass(eq=False)
class Planes(Target):
    """`name` is "masks" or "aligned". The values of a mask, or of an aligned tensor that holds no
    intensities, are moved and never blended."""

    name: str
    given: Any
    originals: list[Tensor]
    tensors: list[Tensor]
    fill: float

    @classmethod
    def read(cls, name: str, nest: Any, count: int, fill: float) -> Self:
        originals = _leaves(name, nest)
        for tensor in originals:
            if (kind := torchvision_type(tensor)) in ("BoundingBoxes", "KeyPoints"):
                raise InvalidArgumentError(f"{name} holds {kind}. Pass those in instances=.")
            check_rows(name, tensor, count)
        tensors = [
            t.view(_SIGNED[t.dtype]) if t.dtype in _SIGNED else unmarked(t) for t in originals
        ]
        return cls(name, nest, originals, tensors, number("mask_fill", fill))

    def moved(self, operation: Resampling) -> Self:
        def move(values: Tensor, original: Tensor) -> Tensor:
            self._check_sides(values, operation.shape, 2)
            planes = values.reshape(len(values), -1, *values.shape[-2:])
            here = operation.mapped(lambda table: table.to(values.device))
            if self._is_mask(original):
                warp, fill = here.as_warp().recipe(), self._fill_for(original.dtype)
                planes = _kernels.move_masks(planes, warp, fill)
            else:
                recipe = here.recipe()
                recipe = recipe._replace(sampling=recipe.sampling._replace(fill=()))
                planes = _kernels.fused(planes, recipe, working_dtype(planes.dtype))
            return planes.reshape(*values.shape[:-2], *planes.shape[-2:])

        return self._mapped(move, self.originals)

    def mixed(self, operation: Mix) -> Self:
        def mix(values: Tensor, original: Tensor) -> Tensor:
            here, dtype = (
                operation.mapped(lambda t: t.to(values.device)),
                working_dtype(values.dtype),
            )
            if here.boxes is not None:
                self._check_sides(values, here.shape, here.boxes.shape[1])
            elif self._is_mask(original):
                return choose(here.lambdas >= 0.5, values, values[here.partners])
            return _kernels.mix(values, here.partners, here.blend_weights, here.boxes, dtype)

        return self._mapped(mix, self.originals)

    def tiled(self, others: Sequence[Self], tiling: Tiling) -> Self:
        def lay(values: Tensor, original: Tensor, *parts: Tensor) -> Tensor:
            is_mask, shape = self._is_mask(original), (*values.shape[:-2], *tiling.size)
            if len(parts) == 1 and parts[0].shape == shape:
                return parts[0]
            fill = self._fill_for(original.dtype) if is_mask else 0
            dtype = values.dtype if is_mask else working_dtype(values.dtype)
            self._check_alike({(shape[1:-2], dtype), *[(p.shape[1:-2], p.dtype) for p in parts]})
            canvas = values.new_full(shape, fill, dtype=dtype)
            for part, (_, place) in zip(parts, tiling.parts.values(), strict=True):
                canvas[..., *place] = part
            return canvas

        self._check_counts(others)
        moved = [(self, *others)[at].moved(resize) for at, (resize, _) in tiling.parts.items()]
        return self._mapped(lay, self.originals, *[each.tensors for each in moved])

    def patched(self, patches: list[Patch], shape: Shape) -> Self:
        for values in self.tensors:
            self._check_sides(values, shape, 2)
        return self._mapped(lambda values: patched(values, patches))

    def joined(self, others: Sequence[Self]) -> Self:
        def join(*parts: Tensor) -> Tensor:
            self._check_alike({(tuple(part.shape[1:]), part.dtype) for part in parts})
            return torch.cat(parts)

        self._check_counts(others)
        return self._mapped(join, *[other.tensors for other in others])

    def taken(self, rows: Tensor) -> Self:
        return self._mapped(lambda values: values.index_select(0, rows.to(values.device)))

    def merged(self, others: Self | None, chosen: Tensor, rows: Tensor | None) -> Self:
        def put(values: Tensor, original: Tensor, before: Tensor | None) -> Tensor:
            values = values if self._is_mask(original) else to_working(values)
            return merge(values, before, chosen, rows)

        before = [None] * len(self.tensors) if others is None else others.tensors
        return self._mapped(put, self.originals, before)

    def arguments(self) -> dict[str, Any]:
        def finish(values: Tensor, original: Tensor) -> Tensor:
            values = values.view(original.dtype).clone() if original.dtype in _SIGNED else values
            return hand_back(values, original, original.dtype)

        finished = self._mapped(finish, self.originals).tensors
        return {
            self.name: map_tensors(lambda _: finished.pop(0), self.given),
            "mask_fill": self.fill,
        }

    def holding(self, value: Any, shape: Shape) -> Self:
        return self.read(self.name, value, len(self.tensors[0]) if self.tensors else 0, self.fill)

    def _mapped(self, function: Callable[..., Tensor], *others: list[Any]) -> Self:
        rows = zip(self.tensors, *others, strict=True)
        return replace(self, tensors=[function(*row) for row in rows])

    def _is_mask(self, original: Tensor) -> bool:
        is_typed = torchvision_type(original) == "Mask"
        return self.name == "masks" or is_typed or original.dtype not in IMAGE_DTYPES

    def _check_alike(self, kinds: set[Any]) -> None:
        if len(kinds) > 1:
            raise DimensionMismatchError(
                f"The items of {self.name} differ: {kinds}. Make them alike."
            )

    def _check_counts(self, others: Sequence[Self]) -> None:
        if any(len(other.tensors) != len(self.tensors) for other in others):
            raise DimensionMismatchError(
                f"The items of {self.name} hold different numbers of tensors."
            )

    def _check_sides(self, values: Tensor, shape: Shape, axes: int) -> None:
        sides = tuple(values.shape[1:])
        if len(sides) < axes or sides[-axes:] != shape[-axes:] or not values.numel():
            raise DimensionMismatchError(
                f"{self.name} has a tensor of shape {sides} for each image of shape {shape}. "
                f"Their last {axes} sides must agree, and no side may be 0."
            )

    def _fill_for(self, dtype: torch.dtype) -> float:
        if dtype.is_floating_point or dtype.is_complex:
            return self.fill
        low, high = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        if self.fill != int(self.fill) or not low <= self.fill <= high:
            raise InvalidArgumentError(
                f"mask_fill is {self.fill}, which a {dtype} mask cannot hold. "
                f"Pass a whole number from {low} to {high}."
            )
        return self.fill - (high + 1) * (dtype in _SIGNED and self.fill > high // 2)


def read_planes(aligned: Any, masks: Any, count: int, fill: float = 0) -> tuple[Target, ...]:
    nests = (("aligned", aligned), ("masks", masks))
    return tuple([Planes.read(name, nest, count, fill) for name, nest in nests if nest is not None])


def _leaves(name: str, nest: Any) -> list[Tensor]:
    if nest is None or isinstance(nest, Tensor):
        return [] if nest is None else [nest]
    if not isinstance(nest, (Mapping, list, tuple)):
        raise InvalidArgumentError(
            f"{name} holds a {type(nest).__name__}. Pass a tensor, or a dict or list of tensors."
        )
    items = nest.values() if isinstance(nest, Mapping) else nest
    return [leaf for item in items for leaf in _leaves(name, item)]
