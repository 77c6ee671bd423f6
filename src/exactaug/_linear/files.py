"""Picture files for a fit, from Python and from the command: the size at which they are fitted,
and the one place where they are opened."""

import math
import os
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from .._core.errors import (
    DEFAULT_MAX_BYTES,
    ExactAugError,
    InvalidArgumentError,
    check_memory,
    warn,
)
from .._core.pictures.decoding import Encoded, File, opened
from .._core.pictures.for_fits import (
    FLOATS,
    SIXTEEN_BITS,
    Extremes,
    extremes,
    pixels_for_fit,
    white_in,
)
from .._core.pictures.naming import naming
from .._core.scale import ValueRange
from .._core.tensors import Shape, as_images
from .._kernels.pool import on_threads
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.pipeline import has_own_sizes
from .features.base import Features
from .features.choice import ROOMY_SIDE, are_photographs, for_photographs, is_auto, typical_side
from .intensities import as_intensities, range_of
from .samples import Samples

SMALL_SIDES = (32, 32)
_MOST_KEPT_PIXELS = 256 * 256
_SAMPLES_LOOKED_AT = 64
_SIDE_OF_NETWORKS = 224
_NARROW = 0.25
_LONG, _MOST_STRETCH = 2, 4
_Found = TypeVar("_Found")


def are_files(images: Any) -> bool:
    is_listed = isinstance(images, (list, tuple)) or getattr(images, "ndim", None) == 1
    return is_listed and isinstance(next(iter(images), None), (str, bytes, os.PathLike))


class Framing(NamedTuple):
    """How files and stored numbers become a model's input."""

    value_range: ValueRange | None = None
    """The stored numbers that are read as 0 and 1, unless those are each kind's own."""
    is_whole: bool = False
    """Whether a picture is stretched to the model's shape. Otherwise it is cut at the centre."""


class Prepared(NamedTuple):
    images: Any
    features: Any
    """`Features`, None for pixels, or still "auto" for what are no photographs."""
    note: str | None
    """On any choice of features."""
    framing: Framing


def with_features(images: Any, stage: Stage, features: Any) -> Prepared:
    """The images as a fit takes them, read if they are files."""
    note = None
    headers: list[Shape] = []
    value_range = range_of(stage)
    if are_files(images):
        headers = read_each(images, lambda file: file.header[:3])
    else:
        images = as_tensor(images, None, Framing(value_range))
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
        sides = fitted_sides([header[1:] for header in headers], common)
        if value_range is None and isinstance(features, Features) and features.name:
            value_range = _range_for_a_network(images)
        images = as_tensor(images, (max(headers)[0], *sides), Framing(value_range, is_whole=True))
    return Prepared(images, features, note, Framing(value_range, is_whole=bool(headers)))


def _range_for_a_network(files: Any) -> ValueRange | None:
    whites = set(read_each(files, white_in))
    found = found_range(whites, lambda: read_each(files, extremes), is_for_a_network=True)
    if found in (None, FLOATS, SIXTEEN_BITS):
        return None
    assert found is not None
    warn(f"{note_on_range(found)} Compose([...], value_range=(low, high)) changes that.")
    return found[0], found[1]


def found_range(
    whites: set[int | None], survey: Callable[[], list[Extremes]], is_for_a_network: bool
) -> list[float] | None:
    """One scale for pictures of more than 8 bits, from the `whites` of their kinds and, if need be,
    a survey of their values. Beside 8-bit ones, each has its kind's own."""
    if 255 in whites or whites == {1, 65535}:
        return None
    if whites == {65535} and not is_for_a_network:
        return SIXTEEN_BITS
    least, low, high, greatest = np.array(survey()).T
    ends = float(least.min()), float(greatest.max())
    if whites == {1} and ends[0] >= 0 and ends[1] <= 1:
        return FLOATS
    if whites == {65535}:
        # A dead or a hot pixel says nothing of where the scene's levels lie.
        bulk = float(low.min()), float(high.max())
        if 0 < bulk[1] - bulk[0] < _NARROW * (ends[1] - ends[0]):
            ends = bulk
        # A network would see narrower frames as flat grey.
        if ends[1] - ends[0] >= _NARROW * 65535:
            return SIXTEEN_BITS
    return [ends[0], ends[1] if ends[1] > ends[0] else ends[0] + max(1, abs(ends[0]))]


def note_on_range(value_range: Sequence[float]) -> str:
    return "The pictures' values, from {:g} to {:g}, are read as 0 to 1.".format(*value_range)


def fitted_sides(sides: Sequence[Shape], common: Shape | None) -> Shape:
    """The height and width at which files of these `sides` are fitted. With no `common` sides,
    they become small, and long ones stay long."""
    if _keep_their_size(set(sides)):
        return sides[0]
    if common is not None:
        return common
    ratio = statistics.median(width / height for height, width in sides)
    if 1 / _LONG < ratio < _LONG:
        return SMALL_SIDES
    stretch = min(max(math.sqrt(ratio), 1 / _MOST_STRETCH), _MOST_STRETCH)
    return round(SMALL_SIDES[0] / stretch), round(SMALL_SIDES[1] * stretch)


def input_size_of(features: Features | None) -> int | Shape | None:
    """The size of picture that the features are made for. Pixels and patches have none."""
    if not features or features.patches:
        return None
    return features.function.input_size if features.name else ROOMY_SIDE


def common_sides(stages: Iterable[Stage], input_size: int | Shape | None) -> Shape | None:
    """What files are scaled to if they cannot keep their size. None if any sides will do."""
    cropping = [stage for stage in stages if has_own_sizes(stage)]
    if cropping:
        # A pipeline such as Crop(32, padding=4) would show only a speck of a larger picture.
        are_small = all(_fits_small_pictures(stage) for stage in cropping)
        return SMALL_SIDES if are_small else (ROOMY_SIDE, ROOMY_SIDE)
    if isinstance(input_size, int):
        return input_size, input_size
    return input_size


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
    return set(read_each(files, lambda file: file.header.sides))


def size_for_networks(sides: set[tuple[int, int]], shape: Shape) -> tuple[int, int] | None:
    """What a network should resize files of these `sides` to. None if they all have `shape`."""
    if _keep_their_size(sides):
        return None if min(sides) == tuple(shape[1:]) else min(sides)
    side = min(_SIDE_OF_NETWORKS, max(map(min, sides)))
    return side, side


def as_tensor(images: Any, shape: Shape | None, framing: Framing) -> Any:
    """Files are scaled to `shape`, and arrays become tensors. With the `value_range` that a
    pipeline states, all become intensities."""
    if not (shape and len(shape) == 3 and are_files(images)):
        return as_intensities(as_images(images), framing.value_range)
    what, size = f"Reading {len(images):,} pictures", len(images) * math.prod(shape)
    check_memory(what, 2 * size, DEFAULT_MAX_BYTES, "Pass a DataLoader of them instead.")
    found = read_each(images, lambda file: _pixels(file, shape, framing))
    if any(each.dtype != np.uint8 for each in found):
        found = [each / np.float32(255) if each.dtype == np.uint8 else each for each in found]
    return torch.from_numpy(np.stack([np.broadcast_to(each, shape) for each in found]))


def _pixels(file: File, shape: Shape, framing: Framing) -> np.ndarray:
    """More than 8 bits keep their levels."""
    are_bytes = framing.value_range is None and white_in(file) == 255
    value_range = None if are_bytes else framing.value_range or FLOATS
    return pixels_for_fit(file, shape, value_range, framing.is_whole)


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
                found[place] = read(opened(source))
        except ExactAugError as error:
            if on_error is None:
                raise
            on_error(place, error)

    on_threads(attempt, range(len(sources)))
    return [found[place] for place in sorted(found)]
