"""The ways to write a box as numbers. A name that ends in "n" has shares of the image."""

from typing import Any

import numpy as np
from torch import Tensor

from ..._core.checks import option
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import is_marked
from .outlines import CORNERS
from .rectangles import hulls_of
from .rotated import numbers_of

# (left, top, right, bottom) is a format's four numbers times this.
TO_CORNERS = {
    "xyxy": np.eye(4),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
FROM_CORNERS = {name: np.linalg.inv(matrix) for name, matrix in TO_CORNERS.items()}
ROTATED = {"cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8, "xyxyxyxyn": 8}
"""With how many numbers each has."""
FORMATS = (*TO_CORNERS, *[f"{name}n" for name in TO_CORNERS], *ROTATED)
OF_DATA_SETS = {"pascal_voc": "xyxy", "coco": "xywh", "yolo": "cxcywhn", "albumentations": "xyxyn"}


def checked_format(name: str, value: Any) -> str:
    if isinstance(value, str) and value in OF_DATA_SETS:
        raise InvalidArgumentError(
            f"{name} is {value!r}. For those boxes, pass {OF_DATA_SETS[value]!r}."
        )
    return option(name, value, FORMATS)


class Confirmed(str):
    """A format that the boxes are known to have, however small a stage has made them."""


def format_of(boxes: Tensor, stated: str) -> str:
    """torchvision's boxes know their own format."""
    if is_marked(boxes):
        return vars(boxes)["format"].name.lower()
    return stated


def box_numbers(corners: np.ndarray, box_format: str) -> np.ndarray:
    """Boxes in a format of pixels, from two corners (N, 2, 2) of each or from all four."""
    are_upright = corners.shape[1] == 2
    if box_format in ROTATED:
        return numbers_of(
            corners.reshape(-1, 4)[:, CORNERS] if are_upright else corners, box_format
        )
    return (corners if are_upright else hulls_of(corners)).reshape(-1, 4) @ FROM_CORNERS[box_format]
