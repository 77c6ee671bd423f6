"""Masks and aligned pictures beside a list, as tensors that lie as their upright image does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.pictures.picture import Picture, is_picture, upright
from ..._core.tensors import Shape, as_images, marked, unmarked
from ..targets.options import Options

_TURNED_BACK = {6: 8, 8: 6}  # the other orientations undo themselves


def item_of(name: str, nest: Any, count: int, image: Picture, index: int, options: Options) -> Any:
    """One image's part of a list or a dict of lists, as a batch of one."""
    if isinstance(nest, Mapping):
        return {
            key: item_of(f"{name}[{key!r}]", each, count, image, index, options)
            for key, each in nest.items()
        }
    if nest is None:
        return None
    if not isinstance(nest, (list, tuple, Tensor, np.ndarray)) or len(nest) != count:
        raise DimensionMismatchError(
            f"{name} must be a list with an item for each of {count} images."
        )
    item = marked(unmarked(nest)[index], nest) if isinstance(nest, Tensor) else nest[index]
    return _as_planes(name, item, image, index, options)


def _as_planes(name: str, item: Any, image: Picture, index: int, options: Options) -> Any:
    turn, values = 1, item
    if is_picture(item):
        picture = Picture(item, name, index, options.cache)
        turn, values = picture.turn, _values_of(picture, is_mask=name.startswith("masks"))
    elif isinstance(item, Mapping):
        return {key: _as_planes(name, v, image, index, options) for key, v in item.items()}
    elif isinstance(item, (list, tuple)):
        return [_as_planes(name, each, image, index, options) for each in item]
    elif isinstance(item, np.ndarray):
        values = as_images(
            np.moveaxis(item, 2, 0) if is_interleaved(item, image.full_sides) else item
        )
    if not isinstance(values, Tensor):
        return values
    values = unmarked(values)
    # A file with its image's own orientation lies right, whichever pixels were marked.
    if turn != image.turn and marks_stored_pixels(image, name, options.orientation):
        values = upright(
            upright(_flippable(values), _TURNED_BACK.get(turn, turn)), image.turn
        ).view(values.dtype)
    return marked(values[None], item)


def _flippable(values: Tensor) -> Tensor:
    return values.view(torch.int16) if values.dtype == torch.uint16 else values


def _values_of(picture: Picture, is_mask: bool) -> Tensor:
    """A mask holds classes, and a picture of more than 8 bits measurements, such as depths."""
    if is_mask:
        return picture.stored_values()
    if not picture.is_deep:
        return picture.read()
    values = picture.stored_values().float()
    return values if values.ndim == 3 else values[None]


def is_interleaved(array: np.ndarray, sides: Shape) -> bool:
    """Whether an array beside an image of these `sides` is (H, W, C), and not a stack (n, H, W)."""
    return array.ndim == 3 and sorted(array.shape[:2]) == sorted(sides)


def marks_stored_pixels(image: Picture, name: str, orientation: str | None) -> bool:
    if orientation is None:
        raise InvalidArgumentError(
            f"{image.name} or its {name} is stored turned, with an EXIF orientation, and labelling "
            'tools disagree on those. Pass orientation="upright" if the targets mark the picture '
            'as it is shown, or orientation="stored" if they mark the pixels as they are stored.'
        )
    return orientation == "stored"
