"""A fit works on intensities, which is what pretrained features and a penalty's scale assume.

If its pipeline states a `value_range`, the samples are brought from that to 0…1 as they come in,
and the pipeline is told so. The numbers in it stay in the data's units.
"""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.pictures.for_fits import without_spikes
from .._core.scale import ValueRange
from .._core.tensors import as_images, working_dtype
from .._stages.base import Stage, parts
from .._stages.containers import Compose
from .._stages.pipeline import snapshot
from .samples import Samples


def range_of(stage: Stage) -> ValueRange | None:
    """The range that the pipeline states for its input."""
    ranges = stage._value_ranges()
    if not ranges:
        return None
    first, *later = stage._in_turn()
    only_mixing_follows = all(each._mixers() and not each._members() for each in later)
    if len(set(ranges)) > 1 or first._range is None or not only_mixing_follows:
        raise InvalidArgumentError(
            "A fit needs one value_range for the whole pipeline. State it on the outermost Compose."
        )
    return ranges[0]


def fit_pipeline(aug: Any) -> Stage:
    """A private copy that takes intensities."""
    stage = snapshot(aug)
    for part in parts(stage):
        if part._range is not None:
            cast(Compose, part)._is_given_intensities = True
    return stage


def users_pipeline(stage: Stage) -> Stage:
    """A private copy that takes the data's own numbers again."""
    stage = snapshot(stage)
    for part in parts(stage):
        vars(part).pop("_is_given_intensities", None)
    return stage


def as_intensities(images: Any, value_range: ValueRange | None) -> Any:
    """For a tensor, or a stream of batches. `Samples` are read as intensities already."""
    if value_range is None or isinstance(images, Samples):
        return images
    if isinstance(images, Tensor):
        low, high = value_range
        intensities = (images.to(working_dtype(images.dtype)) - low) / (high - low)
        return intensities if images.is_floating_point() else without_spikes(intensities)
    return _batches(images, value_range) if isinstance(images, Iterable) else images


def _batches(stream: Iterable[Any], value_range: ValueRange) -> Iterator[Any]:
    for batch in stream:
        if isinstance(batch, (tuple, list)) and batch:
            yield as_intensities(as_images(batch[0]), value_range), *batch[1:]
        else:
            yield as_intensities(as_images(batch), value_range)
