"""A pipeline of albumentations 2 as one of ours."""

import copy
import itertools
from typing import Any

from .._core.errors import InvalidArgumentError
from .._ops.targets.box_formats import OF_DATA_SETS
from .._stages.base import Stage
from .._stages.containers import Compose, Maybe, OneOf, as_stage
from .._stages.foreign.adoption import check_leaves_masks
from .._stages.foreign.known import ALBUMENTATIONS, leaves_of, library_of, name_of
from .._stages.foreign.twins import (  # noqa: F401  (pickles name them here)
    AlbumentationsAffine,
    AlbumentationsCenterCrop,
    AlbumentationsCoarseDropout,
    AlbumentationsElastic,
    AlbumentationsFormats,
    AlbumentationsGridDistortion,
    AlbumentationsOpticalDistortion,
    AlbumentationsPerspective,
    AlbumentationsRandomScale,
    AlbumentationsResize,
)
from ._albumentations import geometry, pixels

__all__ = ["convert"]

_IN_TURN = ("Compose", "ReplayCompose", "Sequential")
_MOST_SELECTIONS = 64
# What `BboxParams` may filter by, and what takes its place.
_BOX_FILTERS = {
    "min_visibility": "give the call or collate min_visibility=",
    **dict.fromkeys(
        ("min_width", "min_height"), "give the call or collate min_size=, which is for both sides"
    ),
    **dict.fromkeys(("min_area", "max_accept_ratio"), "filter the boxes that come back"),
}


def convert(pipeline: Any) -> Compose:
    """The same augmentation in our stages, which are fused, move targets and have moments.

    A transform with no stage of the same distribution is kept as it is if it moves no pixels, and
    is otherwise refused. Resizes are antialiased, and bytes are rounded only at the end.

    Args:
        pipeline: An `albumentations.Compose`, any other of its transforms, or a list of them.

    >>> import albumentations as A
    >>> from exactaug.compat.albumentations import convert
    >>> convert(A.Compose([A.HorizontalFlip(), A.Rotate(20, p=0.3)]))
    Compose([HorizontalFlip(), Maybe(Rotate((-20.0, 20.0)), 0.3)])
    """
    transforms = pipeline if isinstance(pipeline, (list, tuple)) else [pipeline]
    return Compose(_in_turn(transforms))


def _in_turn(transforms: Any) -> list[Stage]:
    return [stage for each in transforms for stage in _stages(each, getattr(each, "p", 1))]


def _stages(transform: Any, chance: float) -> list[Stage]:
    """What runs the transform with this `chance`, whatever its own is."""
    if library_of(transform) != ALBUMENTATIONS:
        raise InvalidArgumentError(
            f"convert got {transform!r:.100}. Pass an albumentations.Compose, or its transforms."
        )
    name = name_of(transform)
    if name in geometry.FLIPS:
        return [geometry.FLIPS[name](chance)]
    if name == "OneOrOther":  # its `p` is the chance of the first
        first, *_, last = transform.transforms
        return [OneOf([_forced(first), _forced(last)], (transform.p, 1 - transform.p))]
    stages = _translated(transform)
    if stages is None:
        return _kept(transform, chance)
    return stages if chance == 1 or not stages else [Maybe(_as_one(stages), chance)]


def _translated(transform: Any) -> list[Stage] | None:
    name = name_of(transform)
    if name in geometry.TRANSLATIONS:
        geometry.check_arguments(transform)
        return geometry.TRANSLATIONS[name](transform)
    if name in pixels.TRANSLATIONS:
        check_leaves_masks(transform)
        return pixels.TRANSLATIONS[name](transform)
    if name in _IN_TURN:
        _check_box_filters(transform)
        return _formats(transform) + _in_turn(transform.transforms)
    if name == "OneOf":
        members = [_forced(each) for each in transform.transforms]
        return [OneOf(members, transform.transforms_ps)] if members else []
    return _selection(transform) if name in ("SomeOf", "RandomOrder") else None


def _selection(container: Any) -> list[Stage] | None:
    """A choice among all the ways in which it can pick its members, unless they are too many."""
    numbers = range(len(container.transforms))
    if container.replace:
        ways: Any = itertools.product(numbers, repeat=container.n)
    elif name_of(container) == "SomeOf":
        ways = itertools.combinations(numbers, container.n)
    else:
        ways = itertools.permutations(numbers, container.n)
    picks = list(itertools.islice(ways, _MOST_SELECTIONS + 1))
    if len(picks) > _MOST_SELECTIONS:
        if any(
            name_of(it) in geometry.TRANSLATIONS | geometry.FLIPS for it in leaves_of(container)
        ):
            raise InvalidArgumentError(
                f"albumentations' {name_of(container)} can pick its transforms in more than "
                f"{_MOST_SELECTIONS} ways, and some of them move pixels. Take those out of it."
            )
        return None
    if name_of(container) == "SomeOf":
        picks = [sorted(pick) for pick in picks]
    branches = [_in_turn([container.transforms[number] for number in pick]) for pick in picks]
    return [OneOf([_as_one(stages) for stages in branches])]


def _forced(member: Any) -> Stage:
    """A member that a choice has picked runs whatever its own chance is, except for a selection."""
    keeps_its_chance = name_of(member) in ("SomeOf", "RandomOrder")
    return _as_one(_stages(member, member.p if keeps_its_chance else 1))


def _as_one(stages: list[Stage]) -> Stage:
    return stages[0] if len(stages) == 1 else Compose(stages)


def _kept(transform: Any, chance: float) -> list[Stage]:
    """The chance becomes ours, so that the samples that it spares cost nothing."""
    if transform.p != 1:
        transform = copy.deepcopy(transform)
        transform.p = 1
    stage = as_stage(transform)
    if not stage._in_turn():  # such as `ToTensorV2`
        return []
    return [stage if chance == 1 else Maybe(stage, chance)]


def _formats(container: Any) -> list[Stage]:
    processors = getattr(container, "processors", {})
    formats = {name: processor.params.format for name, processor in processors.items()}
    boxes, points = formats.get("bboxes"), formats.get("keypoints")
    if points not in (None, "xy"):
        raise InvalidArgumentError(
            f"The pipeline's KeypointParams has format={points!r}. Keypoints here are x, y and "
            "perhaps a visibility. Pass those, and make the format 'xy'."
        )
    box_format, keypoint_format = OF_DATA_SETS.get(boxes or ""), "indices" if points else None
    return [AlbumentationsFormats(box_format, keypoint_format)] if boxes or points else []


def _check_box_filters(container: Any) -> None:
    boxes: Any = getattr(container, "processors", {}).get("bboxes")
    for argument, remedy in _BOX_FILTERS.items() if boxes else ():
        value = getattr(boxes.params, argument, None)
        if value:
            raise InvalidArgumentError(
                f"The pipeline's BboxParams has {argument}={value!r}, which a pipeline here does "
                f"not hold. Leave it out there, and {remedy}."
            )
