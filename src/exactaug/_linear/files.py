"""Picture files for a fit, from Python and from the command: the size at which they are fitted,
and the one place where they are opened."""

import math
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch

from .._core.errors import DEFAULT_MAX_BYTES, ExactAugError, InvalidArgumentError, check_memory
from .._core.pictures.decoding import FLOATS, Encoded, File, naming
from .._core.tensors import Shape, as_images
from .._kernels.pool import on_threads
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.pipeline import has_own_sizes
from .features.base import Features
from .features.choice import ROOMY_SIDE, are_photographs, for_photographs, is_auto, typical_side
from .samples import Samples

SMALL_SIDES = (32, 32)
_MOST_KEPT_PIXELS = 256 * 256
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
        headers = read_each(images, lambda file: (file.channels, *file.sides))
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
        common = common_sides([stage], None if is_auto(features) else input_size_of(features))
        sides = fitted_sides({header[1:] for header in headers}, common)
        images = as_tensor(images, (max(headers)[0], *sides))
    return images, features, note


def fitted_sides(sides: Collection[Shape], common: Shape) -> Shape:
    """The height and width at which files of these distinct `sides` are fitted."""
    return min(sides) if _keep_their_size(sides) else common


def input_size_of(features: Features | None) -> int | Shape | None:
    """The size of picture that the features are made for. Pixels and patches have none."""
    if not features or features.patches:
        return None
    return features.function.input_size if features.name else ROOMY_SIDE


def common_sides(stages: Iterable[Stage], input_size: int | Shape | None) -> Shape:
    """What files are scaled to if they cannot keep their size."""
    cropping = [stage for stage in stages if has_own_sizes(stage)]
    if cropping:
        # A pipeline such as Crop(32, padding=4) would show only a speck of a larger picture.
        are_small = all(_fits_small_pictures(stage) for stage in cropping)
        return SMALL_SIDES if are_small else (ROOMY_SIDE, ROOMY_SIDE)
    if isinstance(input_size, int):
        return input_size, input_size
    return input_size or SMALL_SIDES


def _fits_small_pictures(stage: Stage) -> bool:
    """Whether it takes pictures of `SMALL_SIDES`, grey or in colour, and does not enlarge them."""
    for channels in (3, 1):
        spec = Spec((channels, *SMALL_SIDES), torch.float32, torch.device("cpu"))
        with suppress(ExactAugError):
            return max(stage._output(spec).shape[1:]) <= max(SMALL_SIDES)
    return False


def _keep_their_size(sides: Collection[Shape]) -> bool:
    return len(sides) == 1 and math.prod(min(sides)) <= _MOST_KEPT_PIXELS


def sides_of(files: Any) -> set[tuple[int, int]]:
    return set(read_each(files, lambda file: file.sides))


def size_for_networks(sides: set[tuple[int, int]], shape: Shape) -> tuple[int, int] | None:
    """What a network should resize files of these `sides` to. None if they all have `shape`."""
    if _keep_their_size(sides):
        return None if min(sides) == tuple(shape[1:]) else min(sides)
    side = min(_SIDE_OF_NETWORKS, max(map(min, sides)))
    return side, side


def as_tensor(images: Any, shape: Shape | None) -> Any:
    """Files are scaled to cover `shape`, and cut at the centre. Arrays become tensors."""
    if not (shape and len(shape) == 3 and are_files(images)):
        return as_images(images)
    what, size = f"Reading {len(images):,} pictures", len(images) * math.prod(shape)
    check_memory(what, 2 * size, DEFAULT_MAX_BYTES, "Pass a DataLoader of them instead.")
    found = read_each(images, lambda file: _pixels(file, shape))
    if any(each.dtype != np.uint8 for each in found):
        found = [each / np.float32(255) if each.dtype == np.uint8 else each for each in found]
    return torch.from_numpy(np.stack([np.broadcast_to(each, shape) for each in found]))


def _pixels(file: File, shape: Shape) -> np.ndarray:
    """More than 8 bits keep their levels."""
    if file.white == 255:
        return file.covering(shape)
    return file.covering(shape, [0.0, float(file.white)] if file.white else FLOATS)


def read_each(
    files: Iterable[Encoded],
    read: Callable[[File], _Found],
    advice: str = "Remove or convert it.",
    on_error: Callable[[int, ExactAugError], None] | None = None,
) -> list[_Found]:
    """What `read` makes of each file, on threads. An error names its file and gives the `advice`.
    With `on_error`, that is told the file's place and the error, and the file is left out."""
    sources = list(files)
    found: dict[int, _Found] = {}

    def attempt(place: int) -> None:
        source = sources[place]
        name = f"images[{place}]" if isinstance(source, bytes) else str(source)
        try:
            with naming(name, advice, index=place):
                found[place] = read(File(source))
        except ExactAugError as error:
            if on_error is None:
                raise
            on_error(place, error)

    on_threads(attempt, range(len(sources)))
    return [found[place] for place in sorted(found)]
