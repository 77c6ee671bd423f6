"""What a value with no role looks like. This is never used to move one, only to refuse it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL.Image import Image
from torch import Tensor

from ..._core.tensors import Shape, is_marked

_NAMES = {
    "boxes": re.compile(r"(\b|_)(b|bounding_?)?box(es)?(\b|_)(?!3d)"),
    "keypoints": re.compile(
        r"keypoint|landmark|polygon|segmentation|(\b|_)(kps|kpts|joints)(\b|_)"
    ),
    "a mask": re.compile(r"(?<!attention_)(mask|seg)"),
}
# The kind of value that has this many axes, and this many numbers on the last.
_SHAPES = {(2, 4): "boxes", (2, 2): "keypoints", (3, 2): "keypoints", (3, 3): "keypoints"}
_SHAPES_WITHOUT_A_NAME = _SHAPES | {(2, 5): "boxes", (2, 3): "keypoints"}
# Other measurements of an object, such as its size in metres, are seldom this large.
_LEAST_COORDINATE = 5


def torchvision_type(value: Any) -> str | None:
    """Its name there, if it is an Image, a Video, a Mask, BoundingBoxes or KeyPoints."""
    if is_marked(value):
        for base in type(value).__mro__:
            if base.__module__.startswith("torchvision"):
                return base.__name__
    return None


def is_run_lengths(value: Mapping[Any, Any]) -> bool:
    """Whether the dict is one mask in COCO's encoding."""
    return "counts" in value and "size" in value


def is_named_like(what: str, key: Any) -> bool:
    return bool(_NAMES[what].search(str(key).lower()))


def looks_placed(key: Any, value: Any, sides: Shape) -> str | None:
    """What one image's `value` looks like, if it seems to have a place in that image."""
    if isinstance(value, Image):
        return "a mask"
    if isinstance(value, Mapping):
        return "a mask" if is_run_lengths(value) else _first_look(value.items(), sides)
    if not isinstance(value, (Tensor, np.ndarray, list, tuple)) or str(key).startswith("orig_"):
        return None
    if isinstance(value, (list, tuple)):
        if value and isinstance(value[0], (Mapping, Image, Tensor, np.ndarray)):
            return _first_look([(key, item) for item in value], sides)
        try:
            value = np.asarray(value)
        except ValueError:  # ragged, as polygons are
            return "keypoints" if is_named_like("keypoints", key) else None
    holds_numbers = not isinstance(value, np.ndarray) or value.dtype.kind in "fiub"
    if not holds_numbers or not value.ndim:
        return None
    return _by_shape(key, value, tuple(sides))


def _first_look(items: Iterable[tuple[Any, Any]], sides: Shape) -> str | None:
    for key, value in items:
        look = looks_placed(key, value, sides)
        if look:
            return look
    return None


def _by_shape(key: Any, values: Any, sides: Shape) -> str | None:
    shape = tuple(values.shape)
    is_named_plane = len(shape) > 1 and min(shape[-2:]) > 1 and is_named_like("a mask", key)
    has_the_sides = shape[-2:] == sides or (len(shape) == 3 and shape[:2] == sides)
    if is_named_plane or has_the_sides:
        return "a mask"
    if 0 in shape:
        return None
    if is_named_like("boxes", key) and shape[-1] in (4, 5, 6, 8) and "label" not in str(key):
        return "boxes"
    if is_named_like("keypoints", key) and not re.search("vis|score|num|weight", str(key)):
        return "keypoints"

    form = (len(shape), shape[-1])
    if not isinstance(key, str):  # a place in a tuple says nothing, so the shape must
        return _SHAPES_WITHOUT_A_NAME.get(form)
    if form not in _SHAPES:
        return None
    least = min(_LEAST_COORDINATE, min(sides) / 2)
    most = 1.5 * max(sides)
    are_coordinates = values.min() >= -most and least <= values.max() <= most
    return _SHAPES[form] if are_coordinates else None
