"""What the readers of all formats give, and how that becomes a dict for each image."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from ...._core.checks import integer, plain
from ...._core.errors import InvalidArgumentError
from ...._core.pictures.orientation import ORIENTATIONS
from ...._core.pictures.picture import Picture
from ...targets.box_formats import box_numbers
from ...targets.options import Options
from ...targets.segmentations import ToBeDrawn


class Marked:
    """The image that an annotation is of."""

    def __init__(self, image: Any, index: int, options: Options) -> None:
        self._image = image
        self._index = index
        self._options = options

    @property
    def name(self) -> str:
        place = f"images[{self._index}]"
        path = self._image if isinstance(self._image, (str, os.PathLike)) else None
        path = path or getattr(self._image, "filename", None)
        return f"{os.fsdecode(path)} ({place})" if path else place

    @cached_property
    def size(self) -> np.ndarray:
        """The width and the height of the pixels that were marked. A file's header is read."""
        options = self._options
        picture = Picture(self._image, "images", self._index, options.cache, options.channels)
        is_swapped = options.orientation == "stored" and ORIENTATIONS[picture.turn].swaps_axes
        return np.array(picture.full_sides if is_swapped else picture.full_sides[::-1], float)

    def refuse(self, place: str, fault: str) -> NoReturn:
        raise InvalidArgumentError(f"{self.within(place)} {fault}")

    def within(self, place: str) -> str:
        return f"In the annotation of {self.name}, {place}"


class Objects(NamedTuple):
    """Those of one image, in its pixels."""

    corners: np.ndarray
    """(n, 2, 2) of upright boxes, or (n, 4, 2) of rotated ones."""
    labels: list[int]
    fields: dict[str, Any]
    outlines: list[Any] | None = None
    """Each one's polygons, its encoded mask, or None."""
    keypoints: np.ndarray | None = None
    """(n, K, 3)."""


class ClassNumbers:
    """The label for each class of a file, from a list of the classes or a dict of their labels."""

    def __init__(self, classes: Any) -> None:
        self.labels: dict[Any, int] | None = None
        if isinstance(classes, Mapping):
            self.labels = {
                plain(key): integer(f"classes[{key!r}]", it) for key, it in classes.items()
            }
        elif isinstance(classes, Iterable) and not isinstance(classes, (str, bytes, set)):
            listed = plain(list(classes))
            self.labels = {name: number for number, name in enumerate(listed)}
            if len(self.labels) < len(listed):
                raise InvalidArgumentError("classes lists a class twice. List each once.")
        elif classes is not None:
            raise InvalidArgumentError(
                f"classes is {classes!r:.100}. Pass a list of the classes in the order of their "
                "labels, or a dict with the label of each."
            )

    def of(self, given: Any, image: Marked, place: str) -> int:
        if self.labels is None:
            return given
        if given not in self.labels:
            known = f"{list(self.labels)!r:.200}"
            image.refuse(place, f"is {given!r}, which classes lacks. Add it to {known}.")
        return self.labels[given]


def as_dicts(each: Sequence[Objects], images: Sequence[Marked], box_format: str) -> list[Any]:
    """All the dicts get the keys that any has."""
    # A batch with no objects says nothing of the data set. It gets the masks that a model may need.
    telling = [objects for objects in each if objects.labels] or each
    has_outlines = any(objects.outlines is not None for objects in telling)
    shapes = {it.keypoints.shape[1:]: at for at, it in enumerate(each) if it.keypoints is not None}
    if len(shapes) > 1:
        first, second, *_ = shapes
        images[shapes[second]].refuse(
            "each object",
            f"has {second[0]} keypoints, but those of {images[shapes[first]].name} have "
            f"{first[0]}. Pad them with hidden ones.",
        )
    dicts = []
    for objects, image in zip(each, images, strict=True):
        count = len(objects.labels)
        corners = objects.corners / image.size if box_format.endswith("n") else objects.corners
        numbers = box_numbers(corners, box_format.removesuffix("n"))
        found: dict[str, Any] = {
            "boxes": torch.from_numpy(numbers.astype(np.float32)),
            "labels": torch.from_numpy(np.array(objects.labels, np.int64)),
        }
        if has_outlines:
            found["masks"] = ToBeDrawn(objects.outlines or [None] * count)
            found["masks"].name = image.within('"segmentation" of objects')
        for shape in shapes:
            points = np.zeros((count, *shape)) if objects.keypoints is None else objects.keypoints
            found["keypoints"] = torch.from_numpy(points.astype(np.float32))
        dicts.append(found | objects.fields)
    return dicts
