"""Predictions in the forms that users hold them in, carried back to each input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError
from .._core.tensors import Shape, Unstacked, as_images, convert, marked
from .._kernels.taps import Sampling
from .targets.instances import read_instances
from .targets.looks import on_canvas
from .targets.options import Options
from .targets.planes import as_plain, holds_classes, stored_fill
from .way_back import Return, check_fraction, is_whole_fraction

_ROW = "row of the masks"


class Inverter:
    """For the `returns` of one call. `form` is how its images came: as a "single" one, a "list" or
    a "batch". `padded_size` is that of its batch, if that was padded."""

    def __init__(self, returns: list[Return], form: str, padded_size: Shape | None) -> None:
        self._returns = returns
        self._form = form
        self._padded_size = padded_size
        self._count = sum(len(each.rows) for each in returns)

    def planes(self, name: str, given: Any, fill: Any) -> Any:
        """`name` is "aligned" or "masks"."""
        if isinstance(given, Mapping) or self._holds_batches(given):
            keys: Any = given if isinstance(given, Mapping) else range(len(given))
            is_nested = isinstance(fill, (Mapping, list, tuple))
            parts = {
                key: self.planes(name, given[key], fill[key] if is_nested else fill) for key in keys
            }
            return parts if isinstance(given, Mapping) else list(parts.values())
        samples = [given] if self._form == "single" else given
        if (
            not isinstance(samples, (list, tuple, Tensor, np.ndarray))
            or len(samples) != self._count
        ):
            raise DimensionMismatchError(
                f"{name} must be a tensor or a list, with an item for each of {self._count} images."
            )
        results: list[Any] = [None] * self._count
        for way in self._returns:
            for row, result in zip(way.rows, self._of_rows(name, samples, way, fill), strict=True):
                results[row] = result
        first = samples if isinstance(samples, (Tensor, np.ndarray)) else samples[0]
        if self._form == "batch" and first is samples:
            return _as_given(torch.stack(results), first)
        results = [_as_given(each, first) for each in results]
        return results[0] if self._form == "single" else results

    def _holds_batches(self, given: Any) -> bool:
        """Whether it is a list of several values, and not one with an item for each image."""
        if not isinstance(given, (list, tuple)) or isinstance(given, Unstacked):
            return False
        if self._form == "single" or len(given) != self._count:
            return self._form == "single" or all(map(self._is_batch, given))
        return self._form == "batch" and all(
            self._is_batch(each) and each.ndim > 3 for each in given
        )

    def _is_batch(self, value: Any) -> bool:
        return getattr(value, "ndim", 0) > 2 and len(value) == self._count

    def _of_rows(self, name: str, samples: Any, way: Return, fill: Any) -> Tensor:
        each = [as_images(samples[row]) for row in way.rows.tolist()]
        for row, sample in zip(way.rows, each, strict=True):
            if not isinstance(sample, Tensor) or sample.shape != each[0].shape:
                found = getattr(sample, "shape", type(sample).__name__)
                raise DimensionMismatchError(
                    f"{name}[{row}] is {found}. Pass tensors, of one shape for outputs of one size."
                    + " Dicts of boxes go to instances=." * isinstance(sample, dict)
                )
        is_mask = name == "masks" or holds_classes(each[0])
        values = torch.stack([as_plain(sample) for sample in each])
        stored = stored_fill(fill, each[0].dtype)
        return self._carried(f"{name}[{way.rows[0]}]", values, way, is_mask, stored)

    def _carried(self, name: str, values: Tensor, way: Return, is_mask: bool, fill: Any) -> Tensor:
        canvas: Any = way.output_sides
        sides = values.shape[-2:]
        if self._padded_size and values.ndim > 2 and sides != canvas:
            canvas = self._padded_size if is_whole_fraction(sides, self._padded_size) else canvas
        check_fraction(name, values.shape[1:], canvas)
        shape = (*values.shape[:-2], *way.sides)
        if not values.numel():
            return values.new_zeros(shape)
        planes = way.planes(values.reshape(len(values), -1, *sides), is_mask, canvas)
        planes = planes if is_mask else convert(planes, values.dtype)
        if way.shows is not None:
            planes = planes.masked_fill(~way.shows.to(planes.device)[:, None], fill)
        return planes.reshape(shape)

    def instances(self, given: Any, options: Options) -> Any:
        dicts = [given] if isinstance(given, Mapping) and self._form == "single" else given
        if not isinstance(dicts, (list, tuple)) or len(dicts) != self._count:
            raise DimensionMismatchError(
                f"instances must be a list with a dict for each of {self._count} images."
            )
        results: list[Any] = [None] * self._count
        for way in self._returns:
            own = [dicts[row] for row in way.rows]
            for row, result in zip(way.rows, self._instances_of(own, way, options), strict=True):
                results[row] = result
        return results if dicts is given else results[0]

    def _instances_of(self, dicts: list[Any], way: Return, options: Options) -> list[Any]:
        """A predicted box need not be tight around its mask, and the mask may be soft. So the masks
        go as planes, and only their row numbers go with the rest."""
        masks = [_masks_in(each) for each in dicts]
        plain = [
            each if own is None else {**each, "masks": None, _ROW: list(range(len(own)))}
            for each, own in zip(dicts, masks, strict=True)
        ]
        sides: list[Shape] = [way.output_sides] * len(dicts)
        if self._padded_size:
            plain = [on_canvas(each, way.output_sides) for each in plain]
        (target,) = read_instances(plain, sides, False, options._replace(min_size=0))
        warp = way.warp((1, *way.output_sides), way.output_sides, Sampling(way.sides))
        results = target.moved(warp).value()
        for place, (result, own) in enumerate(zip(results, masks, strict=True)):
            rows = result.pop(_ROW, None)
            if own is not None:
                kept = as_plain(own)[rows][None]
                back = self._carried(
                    "masks", kept, _alone(way, place), not own.is_floating_point(), 0
                )
                result["masks"] = _as_given(back[0], own)
        return results


def _masks_in(instances: Any) -> Tensor | None:
    masks = instances.get("masks") if isinstance(instances, Mapping) else None
    masks = as_images(masks)
    return masks if isinstance(masks, Tensor) and masks.ndim > 2 else None


def _alone(way: Return, place: int) -> Return:
    own = slice(place, place + 1)
    shows = None if way.shows is None else way.shows[own]
    return way._replace(rows=way.rows[own], matrices=way.matrices[own], shows=shows)


def _as_given(values: Tensor, like: Any) -> Any:
    dtype = as_images(like).dtype
    values = values if values.dtype == dtype else values.view(dtype)
    return values.numpy() if isinstance(like, np.ndarray) else marked(values, like)
