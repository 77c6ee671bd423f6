"""What a value with no role looks like. This is never used to move one, only to refuse it."""

import re
from collections.abc import Mapping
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
# Other measurements of an object, such as its size in metres, are seldom this large.
_LEAST_COORDINATE = 5


def torchvision_type(value: Any) -> str | None:
    """Its name there, if it is an Image, a Video, a Mask, BoundingBoxes or KeyPoints."""
    kinds = type(value).__mro__ if is_marked(value) else ()
    return next(
        (each.__name__ for each in kinds if each.__module__.startswith("torchvision")), None
    )


def is_named_like(what: str, key: Any) -> bool:
    return bool(_NAMES[what].search(str(key).lower()))


def looks_placed(key: Any, value: Any, sides: Shape) -> str | None:
    """What one image's `value` looks like, if it seems to have a place in that image."""
    if isinstance(value, Image):
        return "a mask"
    if isinstance(value, Mapping):
        if "counts" in value and "size" in value:  # COCO's run lengths
            return "a mask"
        return next(filter(None, (looks_placed(*each, sides) for each in value.items())), None)
    if not isinstance(value, (Tensor, np.ndarray, list, tuple)) or str(key).startswith("orig_"):
        return None
    if isinstance(value, (list, tuple)):
        if value and isinstance(value[0], (Mapping, Image, Tensor, np.ndarray)):
            inside = filter(None, (looks_placed(key, each, sides) for each in value))
            return next(inside, None)
        try:
            value = np.asarray(value)
        except ValueError:  # ragged, as polygons are
            return "keypoints" if is_named_like("keypoints", key) else None
    if isinstance(value, np.ndarray) and value.dtype.kind not in "fiub":
        return None
    return _by_shape(key, value, tuple(sides)) if value.ndim else None


def _by_shape(key: Any, values: Any, sides: Shape) -> str | None:
    shape = tuple(values.shape)
    is_plane = len(shape) > 1 and min(shape[-2:]) > 1 and is_named_like("a mask", key)
    if is_plane or shape[-2:] == sides or (len(shape) == 3 and shape[:2] == sides):
        return "a mask"
    if 0 in shape:
        return None
    if is_named_like("boxes", key) and shape[-1] in (4, 5, 6, 8) and "label" not in str(key):
        return "boxes"
    if is_named_like("keypoints", key) and not re.search("vis|score|num|weight", str(key)):
        return "keypoints"
    what = {(2, 4): "boxes", (2, 2): "keypoints", (3, 2): "keypoints", (3, 3): "keypoints"}
    if not isinstance(key, str):  # a place in a tuple says nothing, so the shape must
        return (what | {(2, 5): "boxes", (2, 3): "keypoints"}).get((len(shape), shape[-1]))
    if (found := what.get((len(shape), shape[-1]))) is None:
        return None
    least, most = min(_LEAST_COORDINATE, min(sides) / 2), 1.5 * max(sides)
    return found if values.min() >= -most and least <= values.max() <= most else None
