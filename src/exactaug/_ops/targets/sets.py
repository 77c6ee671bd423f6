"""Checks of the values that mark places, before any of their numbers are read."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import is_integer, plain
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.tensors import as_images, is_marked
from .annotations import Annotation, Path
from .box_formats import TO_CORNERS, format_of

_SHAPES = {"boxes": "(n, 4)", "masks": "(n, H, W)", "keypoints": "(n, K, 2) or (n, K, 3)"}


def checked_set(annotation: Annotation, path: Path, kind: str) -> Tensor:
    """The value as a tensor of the shape that its `kind` has."""
    value = annotation.values[path]
    sides = annotation.sides
    if not isinstance(value, Tensor):
        value = _as_tensor(value, annotation.name(path))
    shape = tuple(value.shape)
    if shape == (0,):
        empty_shapes = {"boxes": (0, 4), "masks": (0, *sides), "keypoints": (0, 0, 3)}
        return value.reshape(empty_shapes[kind])

    is_typed = is_marked(value)
    if kind == "boxes":
        if is_typed and format_of(value, "xyxy") not in TO_CORNERS:
            raise InvalidArgumentError(f"{annotation.name(path)} is rotated. Pass upright boxes.")
        fits = shape[1:] == (4,)
    elif kind == "masks":
        fits = shape[1:] == sides or shape[:1] == (0,)
    else:
        fits = shape[2:] in ((2,), (3,)) or is_typed
    canvas = tuple(getattr(value, "canvas_size", sides))
    if not fits or canvas != sides:
        found = f"the canvas {canvas}" if fits else f"shape {shape}"
        raise DimensionMismatchError(
            f"{annotation.name(path)} has {found}. Pass {_SHAPES[kind]}, for an image of {sides}."
        )
    return value


def _as_tensor(value: Any, name: str) -> Tensor:
    try:
        tensor = torch.as_tensor(as_images(np.asarray(value)))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name} is no tensor of numbers: {error}") from None
    if isinstance(value, (list, tuple)) and tensor.is_floating_point():
        return tensor.float()
    return tensor


def mirror_orders(
    paths: list[Path], annotations: list[Annotation], flip_pairs: Any
) -> dict[Path, np.ndarray]:
    """How a mirror orders each set of keypoints. The pairs are for sets as long as the first."""
    usual_first = sorted(paths, key=lambda path: path[-1] != "keypoints")
    lengths = {path: _points_an_instance(path, annotations) for path in usual_first}
    points = next(iter(lengths.values()), 0)
    partners = _partners(flip_pairs, points)
    order = np.array([partners.get(point, point) for point in range(points)], int)
    return {
        path: order if length == points else np.arange(length) for path, length in lengths.items()
    }


def _points_an_instance(path: Path, annotations: list[Annotation]) -> int:
    shapes = {each.values[path].shape: each for each in annotations if path in each.values}
    counts = {shape[1:-1].numel(): each for shape, each in shapes.items() if shape[0]}
    if len(counts) > 1:
        found = " and ".join(f"{each.name(path)} has {count}" for count, each in counts.items())
        raise DimensionMismatchError(f"{found} points an instance. Pad them with hidden ones.")
    return max(counts, default=0)


def _partners(flip_pairs: Any, points: int) -> dict[int, int]:
    """Each paired point's partner. With no `points` in the batch, any numbers will do."""

    def is_pair(pair: Any) -> bool:
        if not isinstance(pair, tuple) or len(pair) != 2:
            return False
        return all(is_integer(end) and 0 <= end < (points or np.inf) for end in pair)

    pairs = plain(flip_pairs.tolist() if hasattr(flip_pairs, "tolist") else flip_pairs)
    if isinstance(pairs, tuple) and all(map(is_pair, pairs)):
        # A pair may be listed both ways round, as symmetric tables have it.
        both_ways = {*pairs, *[pair[::-1] for pair in pairs]}
        partners = dict(both_ways)
        if len(partners) == len(both_ways):
            return partners
    raise InvalidArgumentError(
        f"flip_pairs is {flip_pairs!r}. Pass pairs of keypoints' numbers, such as "
        f"[(1, 2), (3, 4)], with each point in one pair at most. There are {points} points."
    )
