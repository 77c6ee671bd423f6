"""The ways to write a box as four numbers. A name that ends in "n" has shares of the image."""

import numpy as np
from torch import Tensor

from ..._core.tensors import is_marked

# (left, top, right, bottom) is a format's four numbers times this.
TO_CORNERS = {
    "xyxy": np.eye(4),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
FROM_CORNERS = {name: np.linalg.inv(matrix) for name, matrix in TO_CORNERS.items()}
FORMATS = (*TO_CORNERS, *[f"{name}n" for name in TO_CORNERS])


class Confirmed(str):
    """A format that the boxes are known to have, however small a stage has made them."""


def format_of(boxes: Tensor, stated: str) -> str:
    """torchvision's boxes know their own format."""
    if is_marked(boxes):
        return vars(boxes)["format"].name.lower()
    return stated
