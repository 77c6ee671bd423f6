"""Which stage another library's transform becomes.

Its containers and conversions become ours, so that eval mode, the output's dtype and the moments
see through them. The rest is called as it is, by `Foreign`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ..._core.errors import InvalidArgumentError
from ..base import Stage
from ..colour.linear import Normalize
from .known import (
    ALBUMENTATIONS,
    COLOURS,
    IDLE,
    OF_ANY_RANGE,
    VISION,
    advice_for,
    is_a,
    leaves_of,
    library_of,
    name_of,
    result_dtype,
)
from .stage import Foreign

# Arguments by which a transform that moves nothing changes the masks too.
_OF_MASKS = ("fill_mask", "mask_drop_value")


class Containers(NamedTuple):
    """Our containers. They adopt their own members, and so are handed in and not imported."""

    compose: Callable[..., Stage]
    maybe: Callable[..., Stage]
    one_of: Callable[..., Stage]


def adopted(transform: Any, containers: Containers) -> Stage | None:
    """The stage for a transform of torchvision or albumentations, and None for anything else."""
    if type(transform) is nn.Sequential and any(map(library_of, transform.modules())):
        return containers.compose(transform)
    library = library_of(transform)
    if library is None:
        return None
    if is_a(transform, "MixUp", "CutMix"):
        raise InvalidArgumentError(
            f"torchvision's {type(transform).__name__} takes a batch with its labels, which a "
            "stage among others is not given. Use ea.MixUp or ea.CutMix."
        )
    if name_of(transform) == "Normalize":
        ours = _as_normalize(transform, library)
    else:
        ours = _as_container(transform, containers)
    if ours is not None:
        return ours
    leaves = leaves_of(transform)
    if library == ALBUMENTATIONS:
        for leaf in leaves:
            _check_albumentations(leaf)
        return Foreign(transform, moves=False)
    stays_in_place = all(name_of(leaf) in COLOURS | OF_ANY_RANGE for leaf in leaves)
    return Foreign(transform, moves=not stays_in_place)


def _as_container(transform: Any, containers: Containers) -> Stage | None:
    """A conversion is an empty `Compose` with a dtype."""
    name = name_of(transform)
    chance = getattr(transform, "p", 1)
    if name in ("Compose", "Sequential", "RandomApply"):
        members = containers.compose(transform.transforms)
        if chance == 1 and name != "RandomApply":
            return members
        return containers.maybe(members, chance)
    if name == "RandomChoice":
        return containers.one_of(transform.transforms, chance)
    if name in IDLE:
        _check_sizes_of_boxes(transform)
        return containers.compose([])
    if name == "ToTensor":
        return containers.compose([], torch.float32)
    if name == "ToPILImage":
        return containers.compose([], torch.uint8)
    if name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale):
        return containers.compose([], result_dtype(transform))
    return None


def _as_normalize(transform: Any, library: str) -> Stage | None:
    if library == VISION:
        mean = torch.as_tensor(transform.mean).tolist()
        return Normalize(mean, torch.as_tensor(transform.std).tolist())
    settings = (transform.normalization, transform.max_pixel_value, transform.p)
    if settings != ("standard", 255, 1):
        return None
    stage = Normalize(transform.mean, transform.std)
    stage._needs_unit = True  # ours leaves floats of 0…255 on that scale
    return stage


def _check_albumentations(transform: Any) -> None:
    name = type(transform).__name__
    if not hasattr(transform, "set_random_seed"):
        raise InvalidArgumentError(f"This {name} takes no seed. Upgrade to albumentations 2.")
    is_known_to_stay = name_of(transform) in OF_ANY_RANGE | IDLE | {"FromFloat"}
    if not is_known_to_stay and not is_a(transform, "ImageOnlyTransform"):
        raise InvalidArgumentError(
            f"albumentations' {name} may move pixels, and masks and instances could not follow it. "
            f"{advice_for(transform)} exactaug.compat.albumentations.convert translates only the "
            "transforms that its page in the manual lists."
        )
    check_leaves_masks(transform)


def check_leaves_masks(transform: Any) -> None:
    for argument in _OF_MASKS:
        value = getattr(transform, argument, None)
        if value is not None:
            raise InvalidArgumentError(
                f"albumentations' {type(transform).__name__} has {argument}={value!r}, but here it "
                f"would get only the image, and the masks would stay whole. Pass {argument}=None."
            )


def _check_sizes_of_boxes(transform: Any) -> None:
    """Boxes of less than a pixel go in any case."""
    least = max(getattr(transform, "min_size", 1), getattr(transform, "min_area", 1) ** 0.5)
    if least > 1:
        raise InvalidArgumentError(
            f"{type(transform).__name__} would not get the boxes here, and so could not drop the "
            f"small ones. Leave it out, and pass min_size={least:g} to the call or to collate."
        )
