"""Giving each value beside the images its role, and giving the results back where they stood.

A *column* holds one value for each image, such as a data set's second field or a call's `labels`.
Its *role* says what a pipeline does with it: labels are mixed, and the other three roles follow the
image's geometry. A pipeline takes one argument for each role, so several columns of one role are
packed into a dict on the way in, and unpacked on the way out.
"""

import os
import re
from collections.abc import Callable, Container, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ..._core.errors import ExactAugError, InvalidArgumentError
from ..._core.pictures.decoding import EXTENSIONS
from ..._core.pictures.picture import Picture, is_picture
from ..._core.tensors import Unstacked, marked, unmarked
from ..targets.annotations import GEOMETRY, USUAL_SETS, OneGroup
from ..targets.looks import is_named_like, looks_placed, torchvision_type

ROLES = ("labels", "aligned", "masks", "instances")
_ROLE_OF_TYPE = {
    "Image": "aligned",
    "Video": "aligned",
    "Mask": "masks",
    "BoundingBoxes": "instances",
    "KeyPoints": "instances",
}
_KEYS_OF_INSTANCES = set(GEOMETRY)
_ANNOTATIONS = re.compile(rb"<annotation|^\W*\d+( +[01](\.\d*)?){4}")
# All that torchvision's COCO wrapper gives of an image with no objects.
_KEYS_OF_THE_IMAGE = {"image_id", "size", "orig_size"}

Column = Sequence[Any] | Tensor
"""One value for each image."""


def evident_role(column: Column) -> str | None:
    """The role that the values have by their kind, wherever they stand: that of a torchvision type,
    or "instances" for dicts that describe objects."""
    items: Any = [column] if isinstance(column, (Tensor, np.ndarray)) else column
    for item in items:
        if type(item) in (int, float, str, np.ndarray, Tensor):
            continue
        type_name = torchvision_type(item)
        if type_name:
            return _ROLE_OF_TYPE.get(type_name)
        if not isinstance(item, Mapping) or is_picture(item):
            continue
        if _KEYS_OF_INSTANCES & item.keys() or any(map(torchvision_type, item.values())):
            return "instances"
    are_dicts = len(items) and all(isinstance(item, Mapping) for item in items)
    if are_dicts and all(item.keys() <= _KEYS_OF_THE_IMAGE for item in items):
        return "instances"
    return None


def placed_in(key: Any, column: Column, image: Callable[[int], Picture]) -> str | None:
    """What the column looks like, such as "a mask", if its values seem to have a place in their
    images. `image(index)` may read a file, so it is only called where a value is no plain label."""
    for index, value in enumerate(column):
        if isinstance(value, (int, float)) or getattr(value, "ndim", None) == 0:
            return None
        if is_empty(value):
            continue
        if _is_file_of_annotations(value):
            return "a file of annotations"
        if is_picture(value) and not isinstance(value, Image):
            return "a mask" if _is_file_of_a_mask(key, value, partial(image, index)) else None
        look = looks_placed(key, value, image(index).full_sides)
        # The first value decides, unless it is a dict: its lists may be empty in this image alone.
        if look or not isinstance(value, Mapping):
            return look
    return None


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Sized) and not len(value))


def _is_file_of_annotations(value: Any) -> bool:
    """Whether it is the path of YOLO's labels or of Pascal VOC's XML, and not of a caption."""
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value).endswith((".txt", ".xml")):
        return False
    with suppress(OSError, ValueError), open(value, "rb") as file:
        return bool(_ANNOTATIONS.search(file.read(256)))
    return False


def _is_file_of_a_mask(key: Any, value: Any, image: Callable[[], Picture]) -> bool:
    """Whether a path or a file's bytes is another picture of the image's size, or is named like a
    mask. A path beside a decoded image is most likely that image's own."""
    has_name_of_mask = is_named_like("a mask", key)
    if isinstance(value, (str, os.PathLike)):
        if not os.fspath(value).lower().endswith(EXTENSIONS) or not os.path.isfile(value):
            return False
        own = image().path
        is_other_file = own is not None and os.path.isfile(own) and not os.path.samefile(own, value)
        if not (is_other_file or has_name_of_mask):
            return False
    with suppress(ExactAugError):
        sides = Picture(value).shape[1:]
        # Sorted, since only one of the two files may be turned by its EXIF orientation.
        return has_name_of_mask or sorted(sides) == sorted(image().full_sides)
    return False


class Roles:
    """Columns, gathered into one argument for each role. Those with no role stay as they are.

    Two things change the `roles` that it is given. A column of bare boxes or keypoints takes along
    the columns that have a row for each of them, unless their key is `settled`. And a typed picture
    inside a dict of instances is lifted into a column of its own.
    """

    def __init__(
        self,
        columns: Mapping[Any, Column],
        roles: Mapping[Any, str | None],
        settled: Container[Any],
    ) -> None:
        self.columns = dict(columns)
        self.roles = dict(roles)
        self._lifted: list[tuple[Any, Any]] = []
        """For each lifted picture: the key of its dicts, and its name in them."""
        undecided = [key for key in columns if key not in settled]
        self.is_one_group = any(key in settled for key in self.keys("instances"))
        """Whether the user has stated which values of a flat row belong to instances."""
        for key in self.keys("instances"):
            if all(isinstance(item, Mapping) for item in self.columns[key]):
                self._refuse_fields_outside(key, undecided)
                self._lift_pictures(key)
            else:
                self._take_fields_along(key, undecided)

    def keys(self, role: str | None) -> list[Any]:
        """The keys of the columns that have this role."""
        return [key for key, own_role in self.roles.items() if own_role == role]

    def _take_fields_along(self, key: Any, undecided: list[Any]) -> None:
        counts = [_rows_in(item) for item in self.columns[key]]
        if None in counts:
            return
        for other in undecided:
            if _has_rows(self.columns[other], counts):
                self.roles[other] = "instances"

    def _refuse_fields_outside(self, key: Any, undecided: list[Any]) -> None:
        """Refuse a column that has a row for each instance of the dicts at `key`, since it would
        keep the rows of instances that go. Where all counts are equal, that may be chance."""
        others = [other for other in undecided if self.roles[other] in (None, "labels")]
        if not others:
            return
        counts = [_instances_in(item) for item in self.columns[key]]
        for other in others:
            if len(set(counts)) > 1 and _has_rows(self.columns[other], counts):
                raise InvalidArgumentError(
                    f"{other!r} has a row for each instance in {key!r}, but stands outside those "
                    "dicts, so it would keep the rows of instances that go. Put it into the dicts."
                )

    def _lift_pictures(self, key: Any) -> None:
        dicts: Any = self.columns[key]
        typed = {name: value for name, value in dicts[0].items() if torchvision_type(value)}
        for name, value in typed.items():
            role = evident_role([value])
            if role not in ("masks", "aligned"):
                continue
            if role == "masks" and value.ndim > 2 and _has_plane_for_each_instance(name, dicts):
                continue
            self.columns[key, name] = [each.get(name) for each in dicts]
            self.roles[key, name] = role
            self._lifted.append((key, name))
            dicts = [{at: kept for at, kept in each.items() if at != name} for each in dicts]
        self.columns[key] = dicts

    def _needs_no_packing(self, role: str) -> bool:
        """Whether the role has one column, which can be its argument as it is."""
        first, *others = self.keys(role)
        if others:
            return False
        return role != "instances" or isinstance(self.columns[first][0], Mapping)

    def arguments(self, read: Callable[[str, Any, Column], Any]) -> dict[str, Any]:
        """The argument for each role that has columns. `read(role, key, column)` gives a column the
        form that its argument must have."""
        arguments: dict[str, Any] = {}
        for role in filter(self.keys, ROLES):
            columns = {key: read(role, key, self.columns[key]) for key in self.keys(role)}
            if self._needs_no_packing(role):
                (arguments[role],) = columns.values()
            elif role == "instances":  # a dict for each image, and not a dict of columns
                rows = zip(*columns.values(), strict=True)
                kind = OneGroup if self.is_one_group else dict
                arguments[role] = [kind(zip(columns, row, strict=True)) for row in rows]
            else:
                arguments[role] = columns
        return arguments

    def restored(
        self, results: Mapping[str, Any], item: Callable[[Any, int], Any]
    ) -> dict[Any, Any]:
        """Each column's result, from each role's. `item(batch, index)` takes one image's part of a
        lifted picture, which then goes back into its dict."""
        by_key = {}
        for role, result in results.items():
            for key in self.keys(role):
                if self._needs_no_packing(role):
                    by_key[key] = result
                elif role == "instances":
                    by_key[key] = [each[key] for each in result]
                else:
                    by_key[key] = result[key]
        for key, name in self._lifted:
            moved = by_key.pop((key, name))
            by_key[key] = [{**each, name: item(moved, at)} for at, each in enumerate(by_key[key])]
        return by_key


def item_at(batch: Any, index: int) -> Any:
    """One image's part of a nest of tensors, in its own type."""
    if isinstance(batch, Unstacked):
        return batch[index]
    if isinstance(batch, Mapping):
        return {key: item_at(each, index) for key, each in batch.items()}
    if isinstance(batch, (list, tuple)):
        return [item_at(each, index) for each in batch]
    return marked(unmarked(batch)[index], batch)


def stacked(column: Sequence[Tensor]) -> Tensor:
    """One tensor, in the torchvision type of the first."""
    return marked(torch.stack([unmarked(each) for each in column]), column[0])


def _rows_in(value: Any) -> int | None:
    is_sized = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    return len(value) if is_sized else None


def _instances_in(annotation: Mapping[Any, Any]) -> int | None:
    for name in USUAL_SETS:
        if name in annotation:
            return _rows_in(annotation[name])
    return 0


def _has_rows(column: Column, counts: list[int | None]) -> bool:
    """Whether each image's value has so many rows. Those of a picture do not count."""
    type_name = torchvision_type(column[0])
    if type_name in ("Image", "Video") or (type_name == "Mask" and column[0].ndim == 2):
        return False
    return [_rows_in(item) for item in column] == counts


def _has_plane_for_each_instance(name: Any, dicts: Sequence[Mapping[Any, Any]]) -> bool:
    """Whether that is what the planes of a Mask (n, H, W) are, and not several kinds of class."""

    def instance_counts(annotation: Mapping[Any, Any]) -> list[int | None]:
        return [
            _rows_in(value)
            for key, value in annotation.items()
            if key == "boxes" or evident_role([value]) == "instances"
        ]

    if name == "masks":
        return True
    return all(len(each[name]) in instance_counts(each) for each in dicts if name in each)
