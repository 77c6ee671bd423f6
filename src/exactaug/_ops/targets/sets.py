"""Checks of the values that mark places, before any of their numbers are read."""

from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ..._core.checks import is_integer, plain
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.tensors import Shape, as_images, is_marked
from .annotations import Annotation, Path
from .box_formats import ROTATED, format_of

_SHAPES = {"masks": "(n, H, W)", "keypoints": "(n, K, 2) or (n, K, 3)"}


def checked_set(annotation: Annotation, path: Path, kind: str, box_format: str) -> Any:
    """The value as a tensor of the shape that its `kind` has. Polygons stay as they are."""
    value = annotation.values[path]
    sides = annotation.sides
    if kind == "polygons":
        _check_polygons(value, annotation.name(path), sides)
        return value
    if not isinstance(value, Tensor):
        value = _as_tensor(value, annotation.name(path))
    shape = tuple(value.shape)
    box_format = format_of(value, box_format) if kind == "boxes" else ""
    numbers = ROTATED.get(box_format, 4)
    if shape == (0,):
        empty_shapes = {"boxes": (0, numbers), "masks": (0, *sides), "keypoints": (0, 0, 3)}
        return value.reshape(empty_shapes[kind])

    is_typed = is_marked(value)
    if kind == "boxes":
        fits = shape[1:] == (numbers,) or (numbers == 8 and shape[1:] == (4, 2))
    elif kind == "masks":
        fits = shape[1:] == sides or shape[:1] == (0,)
    else:
        fits = shape[2:] in ((2,), (3,)) or is_typed
    canvas = tuple(getattr(value, "canvas_size", sides))
    if not fits or canvas != sides:
        found = f"the canvas {canvas}" if fits else f"shape {shape}"
        wanted = _SHAPES.get(kind, f"(n, {numbers}) as box_format={box_format!r} has it")
        formats = [name for name, count in ROTATED.items() if shape[1:] == (count,)]
        other_way = f" For rotated boxes, pass box_format={formats[0]!r}." if formats else ""
        raise DimensionMismatchError(
            f"{annotation.name(path)} has {found}. Pass {wanted}, for an image of {sides}."
            + other_way * (kind == "boxes" and not fits)
        )
    return value


def _check_polygons(value: Any, name: str, sides: Shape) -> None:
    shape = tuple(getattr(value, "shape", ()))
    if sides in (shape[-2:], shape[:2]) or isinstance(value, Image):
        raise InvalidArgumentError(
            f'{name} is a mask. Pass the instances\' masks (n, H, W) under "masks", or a mask of '
            "classes as masks=."
        )
    if not isinstance(value, (list, tuple)) and len(shape) not in (2, 3) and shape != (0,):
        raise InvalidArgumentError(
            f"{name} is {value!r:.60}. Pass a list with the polygons of each instance."
        )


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
