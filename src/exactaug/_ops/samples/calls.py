"""The arguments of a call beside its images. What has a place in the image follows it, also from
among the labels, and comes back where it stood."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._core.errors import DimensionMismatchError
from ..._core.pictures.picture import Picture
from ..targets.options import Options
from .roles import ROLES, Roles, evident_role, item_at, placed_in, stacked


class CallTargets(NamedTuple):
    """What a call is given beside its images, in the order of the `ROLES`."""

    labels: Any = None
    aligned: Any = None
    masks: Any = None
    instances: Any = None
    options: Options = Options()
    has_roles: bool = False
    """Whether each value is known to stand under its own role, as `collate` sees to."""

    def as_keywords(self) -> dict[str, Any]:
        given = {role: value for role, value in zip(ROLES, self, strict=False) if value is not None}
        return given | self.options._asdict()


class CallColumns:
    """Each argument is a column, or if it holds several heads of labels, each of those is."""

    def __init__(
        self, asked: CallTargets, count: int, is_single: bool, image: Callable[[int], Picture]
    ) -> None:
        self._asked, self._count, self._is_single, self._image = asked, count, is_single, image
        columns: dict[Any, Any] = {
            role: value for role, value in zip(ROLES, asked, strict=False) if value is not None
        }
        self._has_heads = isinstance(labels := asked.labels, Mapping) and not (
            is_single and evident_role([labels])
        )
        if self._has_heads and labels:
            columns = {("labels", key): labels[key] for key in columns.pop("labels")} | columns
        self._bare = [key for key in columns if is_single and not self._is_listed(key)]
        columns |= {key: [columns[key]] for key in self._bare}
        given = columns.get("instances", [None] * count)
        if not isinstance(given, (list, tuple)) or len(given) != count:
            found = f"has {len(given)} dicts" if isinstance(given, (list, tuple)) else "is no list"
            raise DimensionMismatchError(
                f"instances {found}, but there are {count} images. Pass a dict for each."
            )
        roles = {key: key if key in ROLES[1:] else self._role(key, v) for key, v in columns.items()}
        self._roles = Roles(columns, roles, settled=ROLES[1:])
        self.moves_labels = any(key not in ROLES[1:] and roles[key] != "labels" for key in roles)

    def _is_listed(self, key: Any) -> bool:
        return key == "instances" and isinstance(self._asked.instances, (list, tuple))

    def _role(self, key: Any, column: Any) -> str:
        is_column = _is_sequence(column) and len(column) == self._count
        if is_column and (role := evident_role(column)):
            return role
        # A list may also be one of heads, whatever its length.
        heads = column if isinstance(column, (list, tuple)) and not self._is_single else []
        for each in filter(_is_sequence, [column] * is_column + list(heads)):
            is_typed = each is not column and evident_role(each)
            name = key[1] if isinstance(key, tuple) else None
            if what := "a target" if is_typed else placed_in(name, each, self._image):
                raise DimensionMismatchError(
                    f"labels holds what looks like {what}, but labels do not follow the image. "
                    "Pass a mask as masks=, a second image as aligned=, and boxes or keypoints as "
                    'instances=[{"boxes": ...}, ...].'
                )
        return "labels"

    def by_role(self, stacks: bool) -> CallTargets:
        """With a batch tensor, which `stacks` says, the pictures of a column are one too."""

        def read(role: str, key: Any, column: Any) -> Any:
            if role != "instances" and self._is_single:
                return column[0]
            are_items = role in ("aligned", "masks") and key != role
            return (
                stacked(column)
                if stacks and are_items and isinstance(column, (list, tuple))
                else column
            )

        return CallTargets(**self._roles.arguments(read), options=self._asked.options)

    def restored(self, results: Mapping[str, Any]) -> list[Any]:
        found = self._roles.restored(results, (lambda it, _: it) if self._is_single else item_at)
        for key in self._bare:
            found[key] = found[key][0] if self._roles.roles[key] == "instances" else found[key]
        if self._has_heads and self._asked.labels:
            found["labels"] = {key: found["labels", key] for key in self._asked.labels}
        return [found[role] for role in ROLES if role in found]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (
        isinstance(value, (Tensor, np.ndarray)) and value.ndim > 0
    )
