"""The items of a data set as columns: images alone, tuples, or dicts."""

from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from ..._core.checks import is_number, option
from ..._core.errors import EmptyInputError, InvalidArgumentError
from ..._core.labels import is_scalar
from ..._core.pictures.picture import Picture, is_picture
from .roles import ROLES, Roles, evident_role, placed_in

_USUAL_KEYS = {
    "image": ("image", "img", "pixel_values", "jpg", "jpeg", "png", "webp"),
    "labels": ("labels", "label", "cls"),
    "aligned": ("aligned",),
    "masks": ("masks", "mask"),
    "instances": ("instances",),
}


def read_keys(keys: Any) -> dict[Any, str]:
    """Each key's role, from each role's keys."""
    if keys is not None and not isinstance(keys, Mapping):
        raise InvalidArgumentError(f'keys is {keys!r}. Pass a dict such as {{"image": "jpg"}}.')
    roles: dict[Any, str] = {}
    for role, named in (keys or {}).items():
        option("A role in keys", role, ("image", *ROLES, "unmoved"))
        for key in named if isinstance(named, (list, tuple)) else [named]:
            if key in roles or (role == "image" and "image" in roles.values()):
                raise InvalidArgumentError(
                    f"keys is {keys!r}. Give each key one role, and only one the role of the image."
                )
            roles[key] = role
    return roles


class Rows(NamedTuple):
    """`form` is `dict`, `tuple`, or None for bare images. `stated` are the roles that the user
    gave, and `usual` those that a key has by its name or its place."""

    form: type | None
    columns: dict[Any, list[Any]]
    image_key: Any
    stated: dict[Any, str]
    usual: dict[Any, str]

    @staticmethod
    def read(items: Sequence[Any], stated: dict[Any, str], target: str) -> "Rows":
        if not len(items):
            raise EmptyInputError("The batch has no items. Pass at least one.")
        dicts = [_as_dict(item) for item in items]
        form, keys = dicts[0][0], list(dicts[0][1])
        for index, (its_form, its) in enumerate(dicts):
            if its_form != form or (form is not dict and len(its) != len(keys)) or not its:
                raise InvalidArgumentError(
                    f"The data set's items differ in form: see the first, and that at {index}. "
                    "They must all be images, or tuples of one length, or dicts."
                )
            keys += [key for key in its if key not in keys] if its.keys() != set(keys) else []
        if lacking := [key for key in stated if key not in keys]:
            raise InvalidArgumentError(f"keys names {lacking[0]!r}, but the items have {keys}.")
        columns = {key: [its.get(key) for _, its in dicts] for key in keys}
        usual = {0: "image", 1: target} if form is not dict else _by_name(keys, stated)
        usual = {
            key: role
            for key, role in usual.items()
            if key in keys and key not in stated and role not in stated.values()
        }
        if target != "labels" and form is tuple:
            stated = {1: target} | stated
        return Rows(form, columns, _image_key(columns, usual | stated), stated, usual)

    @property
    def images(self) -> list[Any]:
        return self.columns[self.image_key]

    def without(self, rows: Container[Any]) -> "Rows":
        columns = {
            key: [value for index, value in enumerate(column) if index not in rows]
            for key, column in self.columns.items()
        }
        return self._replace(columns=columns)

    def roles(self, mixes: bool) -> Roles:
        """A type says more than a name does. What then has no role must have no place either."""
        others = {key: column for key, column in self.columns.items() if key != self.image_key}
        roles: dict[Any, str | None] = {}
        for key, column in others.items():
            stated = self.stated.get(key)
            is_settled = stated not in (None, "labels")
            roles[key] = (
                stated if is_settled else evident_role(column) or stated or self.usual.get(key)
            )
        found = Roles(others, roles, settled=self.stated)
        image = cache(lambda index: Picture(self.images[index], "images", index))
        for key in (*found.keys("labels"), *found.keys(None)):
            if what := placed_in(key, others[key], image):
                other = ', or target="masks"' * (key == 1)
                raise InvalidArgumentError(
                    f"The items' value at {key!r} looks like {what}, but would stay unmoved. "
                    f'Give it a role, as in keys={{"masks": {key!r}}}{other}. The roles are '
                    '"masks", "aligned", "instances" and "unmoved".'
                )
        numeric = [key for key in found.keys(None) if is_scalar(others[key][0])]
        if mixes and numeric and self.form is dict and not any(map(found.keys, ROLES)):
            raise InvalidArgumentError(
                f"The pipeline mixes images, but none of {numeric} is known to be their label. "
                f'Pass keys={{"labels": {numeric[0]!r}}}, or list them all as "unmoved".'
            )
        return found

    def as_argument(self, role: str, key: Any, column: Any) -> Any:
        if role != "labels":
            return column
        if all(isinstance(each, bytes) and each.strip().isdigit() for each in column):
            return torch.tensor([int(each) for each in column])  # a shard's, not decoded
        # The usual way would make a column of each place in the lists.
        are_rows = (
            self.form is dict and isinstance(column[0], list) and all(map(is_number, column[0]))
        )
        return _collated([np.array(each) for each in column] if are_rows else column)

    def with_others(self, found: dict[Any, Any]) -> dict[Any, Any]:
        return {
            key: found[key] if key in found else _collated(column)
            for key, column in self.columns.items()
        }

    def rebuilt(self, found: dict[Any, Any]) -> Any:
        return found if self.form is dict else tuple(found.values()) if self.form else found[0]


def _as_dict(item: Any) -> tuple[type | None, Mapping[Any, Any]]:
    if isinstance(item, (tuple, list)):
        return tuple, dict(enumerate(item))
    return (dict, item) if isinstance(item, Mapping) and not is_picture(item) else (None, {0: item})


def _by_name(keys: list[Any], stated: dict[Any, str]) -> dict[Any, str]:
    free = [key for key in keys if key not in stated]
    found = {role: [key for key in usual if key in free] for role, usual in _USUAL_KEYS.items()}
    return {
        key: role
        for role, named in found.items()
        for key in (named[:1] if role == "image" else named)
    }


def _image_key(columns: dict[Any, list[Any]], roles: dict[Any, str]) -> Any:
    """Failing a name, it is the only value that can be an image."""
    found = [key for key, role in roles.items() if role == "image"] or [
        key
        for key, (first, *_) in columns.items()
        if key not in roles
        and not isinstance(first, str)
        and (is_picture(first) or getattr(first, "ndim", 0) > 1)
    ]
    if len(found) != 1:
        raise InvalidArgumentError(
            f'The items have the keys {list(columns)}. Name the image: keys={{"image": ...}}.'
        )
    return found[0]


def _collated(column: list[Any]) -> Any:
    try:
        return default_collate(column)
    except (TypeError, RuntimeError, KeyError, ValueError):
        return column
