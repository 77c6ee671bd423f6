"""The items of a data set as columns with roles, and the batch again in the items' own form.

An item is an image alone, a tuple or a dict. A tuple's positions serve as its keys.
"""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from ..._core.checks import is_number, option
from ..._core.errors import EmptyInputError, InvalidArgumentError
from ..._core.labels import is_scalar
from ..._core.pictures.decoding import EXTENSIONS
from ..._core.pictures.picture import Picture, is_picture
from ..targets.looks import OTHER_SIZE
from .roles import ROLES, Roles, evident_role, is_empty, placed_in

_FORMATS = [extension[1:] for extension in EXTENSIONS]
USUAL_KEYS = {
    "image": ("image", "img", "pixel_values", *_FORMATS),
    "labels": ("labels", "label", "cls"),
    "aligned": ("aligned",),
    "masks": ("masks", "mask"),
    "instances": ("instances",),
}


def read_keys(keys: Any) -> dict[Any, str]:
    """The role of each key, from the `keys` of `collate`, which name the keys of each role."""
    if keys is not None and not isinstance(keys, Mapping):
        raise InvalidArgumentError(f'keys is {keys!r}. Pass a dict such as {{"image": "jpg"}}.')
    roles: dict[Any, str] = {}
    for role, named in (keys or {}).items():
        option("A role in keys", role, ("image", *ROLES, "unmoved"))
        for key in named if isinstance(named, (list, tuple)) else [named]:
            if key in roles:
                raise InvalidArgumentError(f"keys is {keys!r}. Give each key one role.")
            roles[key] = role
    return roles


class Rows(NamedTuple):
    """The items of one batch."""

    form: type | None
    """`dict`, `tuple`, or None for bare images."""
    columns: dict[Any, list[Any]]
    """Each key's value in every item, or None where a dict lacks the key."""
    image_keys: list[Any]
    """Several images of one item get one draw."""
    stated: dict[Any, str]
    """The roles that the user gave."""
    usual: dict[Any, str]
    """The roles that other keys have by their names or their positions."""

    @staticmethod
    def read(items: Sequence[Any], stated: dict[Any, str], target: str) -> "Rows":
        """`target` is the role of a tuple's second value."""
        form, columns = _columns_of(items)
        if form is dict:
            columns, stated = _with_formats_joined(columns, stated)
        keys = list(columns)
        for key in stated:
            if key not in keys:
                raise InvalidArgumentError(f"keys names {key!r}, but the items have {keys}.")
        defaults = _roles_by_name(keys, stated) if form is dict else {0: "image", 1: target}
        usual = {
            key: role
            for key, role in defaults.items()
            if key in keys and key not in stated and role not in stated.values()
        }
        if target != "labels" and form is tuple:
            stated = {1: target} | stated
        return Rows(form, columns, _image_keys(columns, usual | stated), stated, usual)

    @property
    def image_key(self) -> Any:
        return self.image_keys[0]

    @property
    def images(self) -> list[Any]:
        return self.columns[self.image_key]

    def without(self, rows: Container[Any]) -> "Rows":
        columns = {
            key: [value for index, value in enumerate(column) if index not in rows]
            for key, column in self.columns.items()
        }
        return self._replace(columns=columns)

    def roles(self, mixes: bool, channels: str | None) -> Roles:
        """The role of every column but the images'. `mixes` says whether the pipeline does, and
        `channels` is the option of the call."""
        others = {key: it for key, it in self.columns.items() if key not in self.image_keys}
        by_key = {key: self._role(key, column) for key, column in others.items()}
        roles = Roles(others, by_key, settled=self.stated)
        self._refuse_what_would_stay(roles, channels)
        if mixes and self.form is dict:
            self._refuse_unknown_label(roles)
        return roles

    def _role(self, key: Any, column: list[Any]) -> str | None:
        """What the user stated comes first, then a type, then a name. But a typed target moves even
        where it was stated as labels."""
        stated = self.stated.get(key)
        if stated not in (None, "labels"):
            return stated
        return evident_role(column) or stated or self.usual.get(key)

    def role_of(self, key: Any) -> str | None:
        return "image" if key in self.image_keys else self._role(key, self.columns[key])

    def _refuse_what_would_stay(self, roles: Roles, channels: str | None) -> None:
        """Refuse a column that does not follow the image, but looks as if it should."""
        image = cache(lambda index: Picture(self.images[index], "images", index, None, channels))
        for key in (*roles.keys("labels"), *roles.keys(None)):
            look = placed_in(key, self.columns[key], image)
            if look:
                advice = _advice(key, look, self.columns[key])
                raise InvalidArgumentError(
                    f"The items' value at {key!r} looks like {look}, but would stay unmoved. "
                    f'{advice} If it is not to move, pass keys={{"unmoved": {key!r}}}.'
                )

    def with_instances(self, read: Callable[[list[Any], list[Any]], list[Any]]) -> "Rows":
        """With the annotations as dicts, which `read(annotations, images)` makes."""
        keys = [key for key, role in self.stated.items() if role == "instances"]
        free = [key for key in self.columns if key not in (*self.image_keys, *self.stated)]
        keys = keys or [key for key in free if key in (1, "instances", "annotations")] or free
        if len(keys) != 1:
            raise InvalidArgumentError(
                f"The items have the keys {list(self.columns)}. Name the one with the annotations: "
                'keys={"instances": ...}.'
            )
        key = keys[0]
        columns = self.columns | {key: read(self.columns[key], self.images)}
        return self._replace(columns=columns, stated=self.stated | {key: "instances"})

    def _refuse_unknown_label(self, roles: Roles) -> None:
        """If nothing would be mixed with the images, one of the numbers is likely their label."""
        numeric = [key for key in roles.keys(None) if is_scalar(self.columns[key][0])]
        if numeric and not any(map(roles.keys, ROLES)):
            raise InvalidArgumentError(
                f"The pipeline mixes images, but none of {numeric} is known to be their label. "
                f'Pass keys={{"labels": {numeric[0]!r}}}, or list them all as "unmoved".'
            )

    def as_argument(self, role: str, key: Any, column: Any) -> Any:
        """A column as a call takes it: labels collated, and anything else as a list."""
        if role != "labels":
            return column
        if all(isinstance(each, bytes) and each.strip().isdigit() for each in column):
            return torch.tensor([int(each) for each in column])  # a shard's, not decoded
        first = column[0]
        if self.form is dict and isinstance(first, list) and all(map(is_number, first)):
            # Of lists, `default_collate` would make a column for each position.
            column = [np.array(each) for each in column]
        return _collated(column)

    def with_others(self, results: dict[Any, Any]) -> dict[Any, Any]:
        """The `results`, and the columns that have none collated as usual, in the items' order."""
        return {
            key: results[key] if key in results else _collated(column)
            for key, column in self.columns.items()
        }

    def rebuilt(self, results: dict[Any, Any]) -> Any:
        """The batch in the items' own form, from the result for each key."""
        if self.form is dict:
            return results
        return tuple(results.values()) if self.form is tuple else results[0]


def _advice(key: Any, look: str, column: list[Any]) -> str:
    """How a column that has a place in the image gets its role."""
    first = next((value for value in column if not is_empty(value)), None)
    if look == OTHER_SIZE:
        return f'Resize it to its image\'s size, and pass keys={{"aligned": {key!r}}}.'
    annotations = _format_of(first)
    if annotations:
        return f'Pass annotations="{annotations}", keys={{"instances": {key!r}}}.'
    if look == "a mask" and not isinstance(first, Mapping):
        as_masks = 'target="masks"' if key == 1 else f'keys={{"masks": {key!r}}}'
        return f'Pass {as_masks} for classes, or keys={{"aligned": {key!r}}} for a picture.'
    together = "" if isinstance(first, Mapping) else ", and list there what has a row for each"
    with_format = ", with the box_format that its boxes have" * (look == "boxes")
    return f'Pass keys={{"instances": [{key!r}]}}{with_format}{together}.'


def _format_of(value: Any) -> str | None:
    """That which a refused annotation seems to have."""
    if isinstance(value, (str, os.PathLike)):
        return {".txt": "yolo", ".xml": "voc"}.get(os.path.splitext(value)[1])
    if isinstance(value, Mapping):
        return "voc" if "annotation" in value else "coco" if "annotations" in value else None
    if isinstance(value, (list, tuple)) and isinstance(value[0], Mapping):
        return "coco"
    return "yolo" if tuple(getattr(value, "shape", ()))[1:] == (5,) else None


def _columns_of(items: Sequence[Any]) -> tuple[type | None, dict[Any, list[Any]]]:
    """The items' form, and a column for each key that any of them has."""
    if not len(items):
        raise EmptyInputError("The batch has no items. Pass at least one.")
    if {*map(type, items)} == {tuple} and len({*map(len, items)}) == 1 and items[0]:
        return tuple, dict(enumerate(map(list, zip(*items, strict=True))))
    forms, dicts = zip(*[_as_dict(item) for item in items], strict=True)
    form, keys = forms[0], dict.fromkeys(dicts[0])
    for index, values in enumerate(dicts):
        has_other_length = form is not dict and len(values) != len(keys)
        if forms[index] != form or has_other_length or not values:
            raise InvalidArgumentError(
                f"The data set's items differ in form: see the first, and that at {index}. "
                "They must all be images, or tuples of one length, or dicts."
            )
        keys.update(dict.fromkeys(values))
    return form, {key: [values.get(key) for values in dicts] for key in keys}


def _as_dict(item: Any) -> tuple[type | None, Mapping[Any, Any]]:
    if isinstance(item, (tuple, list)):
        return tuple, dict(enumerate(item))
    if isinstance(item, Mapping) and not is_picture(item):
        return dict, item
    return None, {0: item}


def _roles_by_name(keys: list[Any], stated: dict[Any, str]) -> dict[Any, str]:
    """The roles of the usual names. Only the first of an image's names counts."""
    roles = {}
    for role, names in USUAL_KEYS.items():
        present = [name for name in names if name in keys and name not in stated]
        for name in present[:1] if role == "image" else present:
            roles[name] = role
    return roles


def _with_formats_joined(
    columns: dict[Any, list[Any]], stated: dict[Any, str]
) -> tuple[dict[Any, list[Any]], dict[Any, str]]:
    """A shard names each picture for its format. If every item has just one of those keys, they
    become one column: under the first key that is stated, or else the first that the batch has."""
    names = [key for key, role in stated.items() if role == "image"]
    if not names:
        has_other_image = any(key in columns for key in ("image", "img", "pixel_values"))
        names = (
            [] if has_other_image else [it for it in _FORMATS if it in columns and it not in stated]
        )
    present = [name for name in names if name in columns]
    if len(names) < 2 or not present or not all(name in _FORMATS for name in names):
        return columns, stated
    items = zip(*[columns[name] for name in present], strict=True)
    pictures = [[value for value in item if value is not None] for item in items]
    if any(len(own) > 1 for own in pictures):
        return columns, stated
    joined = {names[0]: [own[0] if own else None for own in pictures]}
    joined |= {key: column for key, column in columns.items() if key not in names}
    return joined, {key: role for key, role in stated.items() if key not in names[1:]}


def _image_keys(columns: dict[Any, list[Any]], roles: dict[Any, str]) -> list[Any]:
    """The keys with that role or, failing one, the only other key whose values can be images."""
    found = [key for key, role in roles.items() if role == "image"]
    if found:
        return found
    found = [key for key in columns if key not in roles and _can_be_image(columns[key][0])]
    if len(found) != 1:
        raise InvalidArgumentError(
            f'The items have the keys {list(columns)}. Name the image: keys={{"image": ...}}.'
        )
    return found


def _can_be_image(value: Any) -> bool:
    """A text may be a path, but is as likely a name or a caption."""
    return not isinstance(value, str) and (is_picture(value) or getattr(value, "ndim", 0) > 1)


def _collated(column: list[Any]) -> Any:
    """As a `DataLoader` would collate it, or as a list where that fails."""
    try:
        return default_collate(column)
    except (TypeError, RuntimeError, KeyError, ValueError):
        return column
