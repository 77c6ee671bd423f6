"""Giving each value beside the images its role, and giving the results back where they stood."""

import os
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
from ..targets.looks import is_named_like, looks_placed, torchvision_type

ROLES = ("labels", "aligned", "masks", "instances")
_BY_TYPE = {
    "Image": "aligned",
    "Video": "aligned",
    "Mask": "masks",
    "BoundingBoxes": "instances",
    "KeyPoints": "instances",
}
_OF_INSTANCES = {"boxes", "masks", "keypoints"}
# All that torchvision's COCO wrapper gives of an image with no objects.
_OF_THE_IMAGE = {"image_id", "size", "orig_size"}

Column = Sequence[Any] | Tensor
"""One value for each image."""


def evident_role(column: Column) -> str | None:
    """The role that a torchvision type has wherever it stands, or that of dicts of instances."""
    items: Any = [column] if isinstance(column, (Tensor, np.ndarray)) else column
    for item in items:
        if type(item) in (int, float, str):
            continue
        if kind := torchvision_type(item):
            return _BY_TYPE.get(kind)
        is_dict = isinstance(item, Mapping) and not is_picture(item)
        if is_dict and (_OF_INSTANCES & item.keys() or any(map(torchvision_type, item.values()))):
            return "instances"
    are_dicts = len(items) and all(isinstance(item, Mapping) for item in items)
    return (
        "instances" if are_dicts and all(item.keys() <= _OF_THE_IMAGE for item in items) else None
    )


def placed_in(key: Any, column: Column, image: Callable[[int], Picture]) -> str | None:
    """What the column looks like, if its values seem to have a place in their images.
    `image(index)` is only asked for where a value may be more than a label."""
    for index, value in enumerate(column):
        if isinstance(value, (int, float)) or getattr(value, "ndim", None) == 0:
            return None
        if value is None or (isinstance(value, Sized) and not len(value)):
            continue
        if is_picture(value) and not isinstance(value, Image):
            return "a mask" if _is_file_beside(key, value, partial(image, index)) else None
        # A dict's lists may be empty in this image alone.
        if (what := looks_placed(key, value, image(index).full_sides)) or not isinstance(
            value, Mapping
        ):
            return what
    return None


def _is_file_beside(key: Any, value: Any, image: Callable[[], Picture]) -> bool:
    """A path beside a decoded image is most likely that image's own."""
    if isinstance(value, (str, os.PathLike)):
        if not os.fspath(value).lower().endswith(EXTENSIONS) or not os.path.isfile(value):
            return False
        own = image().path
        is_other = own is not None and os.path.isfile(own) and not os.path.samefile(own, value)
        if not (is_other or is_named_like("a mask", key)):
            return False
    with suppress(ExactAugError):
        sides = Picture(value).shape[1:]
        return is_named_like("a mask", key) or sorted(sides) == sorted(image().full_sides)
    return False


class Roles:
    """Columns, gathered into one argument for each role. Those with no role stay as they are.

    Boxes and keypoints that stand by themselves take along the columns that have a row for each of
    them, unless their role is `settled`. A typed picture inside a dict of instances becomes a
    column of its own.
    """

    def __init__(
        self,
        columns: Mapping[Any, Column],
        roles: Mapping[Any, str | None],
        settled: Container[Any],
    ) -> None:
        self.columns, self.roles = dict(columns), dict(roles)
        self._lifted: list[tuple[Any, Any]] = []
        undecided = [key for key in columns if key not in settled]
        for key in self.keys("instances"):
            if all(isinstance(item, Mapping) for item in self.columns[key]):
                self._refuse_fields_outside(key, undecided)
                self._lift_pictures(key)
                continue
            counts = [_rows_in(item) for item in self.columns[key]]
            for other in undecided:
                if None not in counts and _has_rows(columns[other], counts):
                    self.roles[other] = "instances"

    def keys(self, role: str | None) -> list[Any]:
        return [key for key, its in self.roles.items() if its == role]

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
        for name in [name for name, value in dicts[0].items() if torchvision_type(value)]:
            role, column = evident_role([dicts[0][name]]), [each.get(name) for each in dicts]
            if role == "masks" and dicts[0][name].ndim > 2 and _is_for_instances(name, dicts):
                continue
            if role in ("masks", "aligned"):
                self.columns[key, name], self.roles[key, name] = column, role
                dicts = [{at: v for at, v in each.items() if at != name} for each in dicts]
                self._lifted.append((key, name))
        self.columns[key] = dicts

    def _is_bare(self, role: str) -> bool:
        first, *others = self.keys(role)
        are_dicts = role != "instances" or isinstance(self.columns[first][0], Mapping)
        return are_dicts and not others

    def arguments(self, read: Callable[[str, Any, Column], Any]) -> dict[str, Any]:
        """`read(role, key, column)` gives a column the form that its argument must have."""
        found: dict[str, Any] = {}
        for role in filter(self.keys, ROLES):
            parts = {key: read(role, key, self.columns[key]) for key in self.keys(role)}
            if self._is_bare(role):
                (found[role],) = parts.values()
            elif role == "instances":
                rows = zip(*parts.values(), strict=True)
                found[role] = [dict(zip(parts, row, strict=True)) for row in rows]
            else:
                found[role] = parts
        return found

    def restored(
        self, results: Mapping[str, Any], item: Callable[[Any, int], Any]
    ) -> dict[Any, Any]:
        """Each column's result, from each role's. `item` takes one image's part of a picture's."""
        found = {}
        for role, result in results.items():
            for key in self.keys(role):
                if self._is_bare(role):
                    found[key] = result
                else:
                    found[key] = (
                        [each[key] for each in result] if role == "instances" else result[key]
                    )
        for key, name in self._lifted:
            moved = found.pop((key, name))
            found[key] = [{**each, name: item(moved, at)} for at, each in enumerate(found[key])]
        return found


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
    return marked(torch.stack([unmarked(each) for each in column]), column[0])


def _rows_in(value: Any) -> int | None:
    is_sized = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    return len(value) if is_sized else None


def _instances_in(annotation: Mapping[Any, Any]) -> int | None:
    for name in ("boxes", "bbox", "bboxes", "masks", "keypoints"):
        if name in annotation:
            return _rows_in(annotation[name])
    return 0


def _has_rows(column: Column, counts: list[int | None]) -> bool:
    kind = torchvision_type(column[0])
    is_plane = kind in ("Image", "Video") or (kind == "Mask" and column[0].ndim == 2)
    return not is_plane and [_rows_in(item) for item in column] == counts


def _is_for_instances(name: Any, dicts: Sequence[Mapping[Any, Any]]) -> bool:
    """Whether a Mask (n, H, W) has a plane for each instance, and not for each kind of class."""

    def counts(each: Mapping[Any, Any]) -> list[int | None]:
        placed = [v for at, v in each.items() if at == "boxes" or evident_role([v]) == "instances"]
        return [_rows_in(value) for value in placed]

    return name == "masks" or all(len(each[name]) in counts(each) for each in dicts if name in each)
