"""A list of picture files as one tensor, in the shape that its features want."""

import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from .._core.errors import DEFAULT_MAX_BYTES, InvalidArgumentError, check_memory
from .._core.pictures.decoding import FLOATS, File, naming
from .._core.tensors import Shape, as_images
from .._kernels.pool import on_threads
from .._stages.base import Stage
from .._stages.pipeline import has_own_sizes
from .features.base import Features
from .features.choice import ROOMY_SIDE, are_photographs, for_photographs, is_auto, typical_side
from .samples import Samples

_MOST_KEPT_PIXELS, _SMALL_SIDE = 256 * 256, 32
_SAMPLES_LOOKED_AT = 64
_SIDE_OF_NETWORKS = 224
_Found = TypeVar("_Found")


def are_files(images: Any) -> bool:
    is_listed = isinstance(images, (list, tuple)) or getattr(images, "ndim", None) == 1
    return is_listed and isinstance(next(iter(images), None), (str, bytes, os.PathLike))


def with_features(images: Any, stage: Stage, features: Any) -> tuple[Any, Any, str | None]:
    """The images, read if they are files, their `Features` or None, and a note on any choice.
    "auto" stays as it is for what are no photographs."""
    note, headers = None, list[Shape]()
    if are_files(images):
        headers = _each(images, lambda file: (file.channels, *file.sides))
    else:
        images = as_images(images)
    if not is_auto(features):
        features = Features.of(features)
    elif not (headers or isinstance(images, Samples)):
        if not isinstance(images, torch.Tensor):
            raise InvalidArgumentError(
                'features="auto" needs a tensor or a list of files. For a stream, pass "pixels", '
                '"patches" or a backbone.'
            )
        if images.ndim == 4 and are_photographs(images.shape[1], min(images.shape[2:]), [stage]):
            features, note = for_photographs(images[:_SAMPLES_LOOKED_AT])
    elif headers and are_photographs(
        max(headers)[0], typical_side(h[1:] for h in headers), [stage]
    ):
        features, note = for_photographs()
    if headers:
        images = as_tensor(
            images, _shape_for(headers, stage, None if is_auto(features) else features)
        )
    return images, features, note


def _shape_for(headers: list[Shape], stage: Stage, features: Features | None) -> Shape:
    """Their own, if they share a modest one. Else a backbone's, or one that leaves a pipeline room
    to crop, or a small one."""
    counts, sides = {each[0] for each in headers}, {each[1:] for each in headers}
    if len(sides) == 1 and math.prod(min(sides)) <= _MOST_KEPT_PIXELS:
        return (max(counts), *min(sides))
    is_large = has_own_sizes(stage) or (features and not features.patches)
    size: Any = ROOMY_SIDE if is_large else _SMALL_SIDE
    if features and features.name and not has_own_sizes(stage):
        size = features.function.input_size
    return (max(counts), *((size, size) if isinstance(size, int) else size))


def sides_of(files: Any) -> set[tuple[int, int]]:
    return set(_each(files, lambda file: file.sides))


def size_for_networks(sides: set[tuple[int, int]], shape: Shape) -> tuple[int, int] | None:
    """What a network should resize files of these `sides` to. None if they all have `shape`."""
    if len(sides) == 1 and math.prod(min(sides)) <= _MOST_KEPT_PIXELS:
        return None if min(sides) == tuple(shape[1:]) else min(sides)
    side = min(_SIDE_OF_NETWORKS, max(map(min, sides)))
    return side, side


def as_tensor(images: Any, shape: Shape | None) -> Any:
    """Files are scaled to cover `shape`, and cut at the centre. Arrays become tensors."""
    if not (shape and len(shape) == 3 and are_files(images)):
        return as_images(images)
    what, size = f"Reading {len(images):,} pictures", len(images) * math.prod(shape)
    check_memory(what, 2 * size, DEFAULT_MAX_BYTES, "Pass a DataLoader of them instead.")
    found = _each(images, lambda file: _pixels(file, shape))
    if any(each.dtype != np.uint8 for each in found):
        found = [each / np.float32(255) if each.dtype == np.uint8 else each for each in found]
    return torch.from_numpy(np.stack([np.broadcast_to(each, shape) for each in found]))


def _pixels(file: File, shape: Shape) -> np.ndarray:
    """More than 8 bits keep their levels."""
    if file.white == 255:
        return file.covering(shape)
    return file.covering(shape, [0.0, float(file.white)] if file.white else FLOATS)


def _each(files: Any, read: Callable[[File], _Found]) -> list[_Found]:
    files, found = list(files), dict[int, _Found]()

    def attempt(row: int) -> None:
        name = f"images[{row}]" if isinstance(files[row], bytes) else str(files[row])
        with naming(name, index=row):
            found[row] = read(File(files[row]))

    on_threads(attempt, range(len(files)))
    return [found[row] for row in range(len(files))]
