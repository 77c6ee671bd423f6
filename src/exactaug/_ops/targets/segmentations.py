"""The forms in which an instance's polygons come, and come back.

One polygon is flat (x, y, x, y, …) or pairs. An instance has one, a list of them, or a mask in
COCO's run-length encoding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError
from . import run_lengths
from .polygons import lengthened

# Far beyond any image. Cutting a larger polygon would lose the digits of what is left.
_FARTHEST = 1e9


class ToBeDrawn(list[Any]):
    """Each instance's polygons or its mask, which are to come back as masks (n, H, W)."""

    name = ""
    """What an error calls them."""


def _has_parts(item: Any) -> bool:
    """Whether it is a list of polygons, and not one polygon."""
    if not len(item) or not is_sequence(item[0]):
        return False
    first = item[0]
    return len(first) != 2 or is_sequence(first[0]) or len(item[-1]) != 2


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


def polygons_in(item: Any, name: str) -> list[np.ndarray]:
    """Each as (P, 2)."""
    try:
        polygons = [_numbers(part) for part in (item if _has_parts(item) else [item])]
    except (TypeError, ValueError, KeyError):
        raise InvalidArgumentError(
            f"{name} is {item!r:.60}. Pass a polygon's numbers, or a list of polygons."
        ) from None
    for polygon in polygons:
        if polygon.size % 2 or polygon.shape[1:] not in ((), (2,)):
            raise InvalidArgumentError(
                f"{name} has a polygon of shape {polygon.shape}. Pass an x and a y for each point."
            )
        if not np.abs(polygon).max(initial=0) < _FARTHEST:
            raise InvalidArgumentError(f"{name} holds NaN or infinity. Mend or drop that polygon.")
    return [polygon.reshape(-1, 2) for polygon in polygons]


def _numbers(polygon: Any) -> np.ndarray:
    values = polygon.detach().cpu().double() if isinstance(polygon, Tensor) else polygon
    numbers = np.asarray(values, float)
    if not numbers.ndim:
        raise TypeError
    return numbers


def in_form_of(
    items: Sequence[Any], polygons: list[list[np.ndarray]], planes: list[Any]
) -> list[Any]:
    """Each instance's `polygons` or its plane, as its item was given."""
    results: list[Any] = []
    for item, own, plane in zip(items, polygons, planes, strict=True):
        if isinstance(item, Mapping):
            results.append(run_lengths.encoded(plane.numpy(), item))
        elif item is None or not len(item):
            results.append(item)
        elif _has_parts(item):
            results.append([_like(polygon, item[0]) for polygon in own])
        else:
            results.append(_like(_as_one(own), item))
    return results


def stacked_like(polygons: list[list[np.ndarray]], like: Any) -> Any:
    """One array or tensor for all the instances. A shorter polygon repeats its last point."""
    each = [_as_one(own) if own else np.zeros((1, 2)) for own in polygons]
    given_points = int(np.prod(like.shape[1:])) // 2
    points = max([given_points, *map(len, each)])
    stack = np.reshape([lengthened(polygon, points) for polygon in each], (len(each), points, 2))
    return _typed(stack.reshape(len(each), 2 * points) if like.ndim == 2 else stack, like)


def _as_one(polygons: list[np.ndarray]) -> np.ndarray:
    """Several parts are joined by edges that lead there and back, and so enclose nothing."""
    if len(polygons) < 2:
        return polygons[0] if polygons else np.zeros((0, 2))
    home = polygons[0][:1]
    return np.concatenate([points for each in polygons for points in (each, each[:1], home)])


def _like(polygon: np.ndarray, like: Any) -> Any:
    is_flat = not len(like) or not is_sequence(like[0])
    return _typed(polygon.ravel() if is_flat else polygon, like)


def _typed(values: np.ndarray, like: Any) -> Any:
    if isinstance(like, Tensor):
        dtype = like.dtype if like.is_floating_point() else torch.float32
        return torch.from_numpy(values.copy()).to(like.device, dtype)
    if isinstance(like, np.ndarray):
        return values.astype(like.dtype if like.dtype.kind == "f" else np.float32)
    return values.tolist()
