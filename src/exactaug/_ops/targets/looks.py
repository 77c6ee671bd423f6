"""What a value looks like. One with no role is never moved for that, but only refused."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL.Image import Image
from torch import Tensor

from ..._core.tensors import Shape, is_marked, marked, unmarked
from .box_formats import ROTATED

_NAMES = {
    "boxes": re.compile(r"(\b|_)((b|r|bnd|bounding_?)?box(es)?|obbs?)(\b|_)(?!3d)"),
    "keypoints": re.compile(
        r"keypoint|landmark|polygon|segmentation|(\b|_)(kps|kpts|joints|polys?|quads?)(\b|_)"
    ),
    "a mask": re.compile(r"(?<!attention_)(mask|seg)"),
}
# The kind of value that has this many axes, and this many numbers on the last.
_SHAPES = {
    (2, 4): "boxes",
    (2, 8): "boxes",
    (2, 2): "keypoints",
    (3, 2): "keypoints",
    (3, 3): "keypoints",
}
_SHAPES_WITHOUT_A_NAME = _SHAPES | {(2, 5): "boxes", (2, 3): "keypoints"}
# Other measurements of an object, such as its size in metres, are seldom this large.
_LEAST_COORDINATE = 5
_CORNER_KEYS = {"xmin", "x_min"}
_LEAST_PICTURE_SIDE = 8
OTHER_SIZE = "a picture of another size"


def torchvision_type(value: Any) -> str | None:
    """Its name there, if it is an Image, a Video, a Mask, BoundingBoxes or KeyPoints."""
    if is_marked(value):
        for base in type(value).__mro__:
            if base.__module__.startswith("torchvision"):
                return base.__name__
    return None


def on_canvas(nest: Any, sides: Shape) -> Any:
    """With torchvision's boxes and keypoints in it stated to lie on a canvas of these sides."""
    if isinstance(nest, Mapping):
        return {key: on_canvas(value, sides) for key, value in nest.items()}
    if torchvision_type(nest) not in ("BoundingBoxes", "KeyPoints"):
        return nest
    other = marked(unmarked(nest), nest)
    vars(other).update(vars(nest), canvas_size=tuple(sides))
    return other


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
        if _CORNER_KEYS & value.keys() and not str(key).startswith("orig_"):
            return "boxes"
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


def has_shape_of(kind: str, value: Any, sides: Shape, box_format: str | None) -> bool:
    """Whether it could be one image's boxes, masks or keypoints."""
    try:
        shape = tuple(value.shape if hasattr(value, "shape") else np.shape(value))
    except ValueError:  # ragged
        return False
    if shape == (0,):
        return True
    if kind == "boxes":
        return shape[1:] == (ROTATED.get(box_format or "", 4),)
    return shape[1:] == sides if kind == "masks" else shape[2:] in ((2,), (3,))


def _is_scaled_picture(shape: Shape, sides: Shape) -> bool:
    """Whether it has planes that are a whole multiple or fraction of the image."""
    for own in (shape[-2:], shape[:2]) if len(shape) in (2, 3) else ():
        smaller, larger = sorted([own, sides])
        factor = larger[0] // smaller[0]
        is_scaled = larger == (smaller[0] * factor, smaller[1] * factor)
        if is_scaled and min(smaller) >= _LEAST_PICTURE_SIDE:
            return True
    return False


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

    if _is_scaled_picture(shape, sides):
        return OTHER_SIZE

    form = (len(shape), shape[-1])
    if not isinstance(key, str):  # a place in a tuple says nothing, so the shape must
        return _SHAPES_WITHOUT_A_NAME.get(form)
    if form not in _SHAPES:
        return None
    least = min(_LEAST_COORDINATE, min(sides) / 2)
    most = 1.5 * max(sides)
    are_coordinates = values.min() >= -most and least <= values.max() <= most
    return _SHAPES[form] if are_coordinates else None
