"""COCO's annotations of one image: a list with a dict for each object."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...._core.checks import is_integer
from ...targets.segmentations import polygons_in
from ..roles import is_empty
from .objects import ClassNumbers, Marked, Objects

_UNKNOWN_ID = -1


def read(target: Any, image: Marked, classes: ClassNumbers) -> Objects:
    """`target` is the list, or a dict of that under "annotations" and the "image_id"."""
    image_id = None
    if isinstance(target, Mapping) and "annotations" in target:
        image_id = target.get("image_id")
        target = target["annotations"]
    if not isinstance(target, (list, tuple)) or not all(isinstance(it, Mapping) for it in target):
        image.refuse(
            "the target",
            f"is {target!r:.80}. Pass a list with a dict for each object, as CocoDetection does.",
        )
    if image_id is None:
        image_id = target[0].get("image_id", _UNKNOWN_ID) if target else _UNKNOWN_ID

    boxes = np.zeros((len(target), 4))
    labels, areas, crowds, outlines, keypoints = [], [], [], [], {}
    for row, given in enumerate(target):
        fields = _Fields(given, row, image)
        boxes[row] = fields.box()
        labels.append(
            classes.of(fields.whole_number("category_id"), image, fields.place("category_id"))
        )
        crowds.append(fields.whole_number("iscrowd", default=0))
        has_area = given.get("area") is not None
        areas.append(fields.numbers("area", 1)[0] if has_area else boxes[row, 2] * boxes[row, 3])
        outlines.append(fields.outline())
        if not is_empty(given.get("keypoints")):
            keypoints[row] = fields.keypoints()

    others = {
        "iscrowd": torch.from_numpy(np.array(crowds, np.int64)),
        "area": torch.from_numpy(np.array(areas, np.float32)),
        "image_id": image_id,
    }
    has_outlines = not target or any(each is not None for each in outlines)
    corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)
    points = _stacked(keypoints, len(target), image)
    return Objects(corners, labels, others, outlines if has_outlines else None, points)


def _stacked(keypoints: dict[int, np.ndarray], count: int, image: Marked) -> np.ndarray | None:
    """Objects without keypoints get hidden ones."""
    if not keypoints:
        return None
    stack = np.zeros((count, *next(iter(keypoints.values())).shape))
    for row, points in keypoints.items():
        if points.shape != stack.shape[1:]:
            fault = (
                f"has {len(points)} points, and another's {stack.shape[1]}. Pad with hidden ones."
            )
            image.refuse(f'"keypoints" of object {row}', fault)
        stack[row] = points
    return stack


class _Fields:
    """Those of one object."""

    def __init__(self, given: Mapping[str, Any], row: int, image: Marked) -> None:
        self._given = given
        self._row = row
        self._image = image

    def place(self, field: str) -> str:
        ids = [f"{key} {self._given[key]}" for key in ("id", "image_id") if key in self._given]
        return f'"{field}" of object {self._row}' + (f" ({', '.join(ids)})" if ids else "")

    def _refuse(self, field: str, wanted: str) -> None:
        found = f"is {self._given[field]!r:.80}" if field in self._given else "is missing"
        self._image.refuse(self.place(field), f"{found}. It must be {wanted}.")

    def whole_number(self, field: str, default: int | None = None) -> Any:
        value = self._given.get(field, default)
        if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
            return int(value)
        if not is_integer(value):
            self._refuse(field, "a whole number")
        return value

    def numbers(self, field: str, count: int | None) -> np.ndarray:
        try:
            values = np.asarray(self._given.get(field), float).ravel()
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if count not in (None, len(values)) or not np.isfinite(values).all():
            self._refuse(field, {None: "numbers", 1: "a number"}.get(count, f"{count} numbers"))
        return values

    def box(self) -> np.ndarray:
        """Some tools leave it out beside polygons."""
        outline = self.outline()
        if isinstance(outline, list) and is_empty(self._given.get("bbox")):
            points = np.concatenate(
                polygons_in(outline, self._image.within(self.place("segmentation")))
            )
            return np.concatenate([points.min(0), np.ptp(points, axis=0)])
        box = self.numbers("bbox", 4)
        if box[2] < 0 or box[3] < 0:
            self._refuse("bbox", "x, y, and a width and a height of at least 0")
        return box

    def outline(self) -> Any:
        outline = self._given.get("segmentation")
        if outline is not None and not isinstance(outline, (list, tuple, Mapping)):
            self._refuse("segmentation", "a list of polygons, or a dict of size and counts")
        return outline if outline and outline != [[]] else None

    def keypoints(self) -> np.ndarray:
        values = self.numbers("keypoints", None)
        if len(values) % 3:
            self._refuse("keypoints", "x, y and a visibility for each point")
        return values.reshape(-1, 3)
