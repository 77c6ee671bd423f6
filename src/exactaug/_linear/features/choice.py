"""What `features="auto"` means."""

import logging
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.errors import ExactAugError, InvalidFileError
from ..._core.tensors import Shape, to_working
from ..._networks.backbone import DINOV2_SIDE, Backbone, is_downloaded, without_revision
from ..._ops.operation import Spec
from ..._stages.base import Stage
from ..._stages.pipeline import has_own_sizes
from .base import Features

AUTO, PIXELS = "auto", "pixels"
FOR_PHOTOGRAPHS = "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454"
"""With its commit, so that a model finds the same weights whatever the repository holds later."""
ROOMY_SIDE = 256
"""What files are read at for a pipeline that crops."""
_LEAST_SIDE, _VIEWS = 64, 4
_SLACK = 0.05  # for what resampling adds to intensities


class Chosen(NamedTuple):
    features: Features
    note: str


def is_auto(features: Any) -> bool:
    return isinstance(features, str) and features == AUTO


def rivals_for(shape: Shape) -> list[Features | None]:
    """For what is no photograph. The better of them is to be taken, and on a tie the first."""
    return [*[None] * (len(shape) < 3 or 1 in shape[1:]), Features("patches")]


def typical_side(sides: Iterable[Shape]) -> int:
    return statistics.median_low(map(min, sides))


def are_photographs(channels: int, side: int, stages: Iterable[Stage]) -> bool:
    """By their shorter `side`. A pipeline that cuts them small is meant for small images."""
    if channels not in (1, 3) or side < _LEAST_SIDE:
        return False
    spec = Spec((channels, ROOMY_SIDE, ROOMY_SIDE), torch.float32, torch.device("cpu"))
    try:
        return all(
            min(s._output(spec).shape[1:]) >= _LEAST_SIDE for s in filter(has_own_sizes, stages)
        )
    except ExactAugError:  # it crops to a larger size
        return True


def for_photographs(sample: Tensor | None = None, size: int | None = None) -> Chosen:
    """`sample` has some of them, unless they are files. `size` is a side that was asked for."""
    if sample is not None and ((to_working(sample) - 0.5).abs() > 0.5 + _SLACK).any():
        why = "a pretrained network needs intensities from 0 to 1, and these images go beyond"
        return Chosen(Features("patches"), f"The features are patches, since {why}.")
    name = without_revision(FOR_PHOTOGRAPHS)
    if not is_downloaded(FOR_PHOTOGRAPHS):
        logging.getLogger("exactaug").warning(
            "Downloading %s (88 MB) from huggingface.co. It is kept for later runs.", name
        )
    try:
        features = Features(Backbone(FOR_PHOTOGRAPHS, size=max(size or 0, DINOV2_SIDE)))
    except InvalidFileError as error:
        cause = str(error).partition(". Pass a timm name")[0].rstrip(".")
        cause = cause.replace(FOR_PHOTOGRAPHS, name)
        why = (
            "which are far weaker on photographs than the pretrained network that they stand in for"
        )
        return Chosen(Features("patches"), f"The features are patches, {why}. {cause}.")
    features.usual_views = _VIEWS
    note = f"The features are those of {name}, since the images are large enough for it."
    return Chosen(features, note)
