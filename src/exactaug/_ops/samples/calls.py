"""The arguments of a call beside its images, as columns with roles.

A typed target may also stand among the labels, as it does in calls of torchvision's transforms. It
then follows the image all the same, and comes back where it stood.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._core.errors import DimensionMismatchError
from ..._core.pictures.picture import Picture
from ..targets.options import Options
from ..targets.segmentations import is_sequence
from .roles import ROLES, Roles, evident_role, item_at, placed_in, stacked

_FOLLOWING_ROLES = ROLES[1:]
"""The arguments whose role is their name. Only what is passed as labels may have another."""


class CallTargets(NamedTuple):
    """What a call is given beside its images, in the order of the `ROLES`."""

    labels: Any = None
    aligned: Any = None
    masks: Any = None
    instances: Any = None
    options: Options = Options()
    has_roles: bool = False
    """Whether each value is known to stand under its own role, as `collate` sees to."""

    def given(self) -> dict[str, Any]:
        """The arguments that are not None, by their roles."""
        return {role: value for role, value in zip(ROLES, self, strict=False) if value is not None}

    def as_keywords(self) -> dict[str, Any]:
        return self.given() | self.options._asdict()


class CallColumns:
    """A call's arguments as columns. Labels that are a dict of heads give a column for each head,
    under the key ("labels", name). Beside a single image, each value becomes a column of one."""

    def __init__(
        self, asked: CallTargets, count: int, is_single: bool, image: Callable[[int], Picture]
    ) -> None:
        self._asked = asked
        self._count = count
        self._is_single = is_single
        self._image = image
        columns: dict[Any, Any] = dict(asked.given())
        self._has_heads = self._are_heads(asked.labels)
        if self._has_heads:
            heads = columns.pop("labels")
            columns = {("labels", name): head for name, head in heads.items()} | columns
        self._wrapped = [key for key in columns if is_single and not self._is_listed(key)]
        columns |= {key: [columns[key]] for key in self._wrapped}
        if "instances" in columns:
            _check_one_dict_each(columns["instances"], count)
        roles = {key: self._role(key, column) for key, column in columns.items()}
        self._roles = Roles(columns, roles, settled=_FOLLOWING_ROLES)
        self.moves_labels = any(
            key not in _FOLLOWING_ROLES and role != "labels" for key, role in roles.items()
        )

    def _are_heads(self, labels: Any) -> bool:
        """A dict beside a single image may instead be that image's instances."""
        if not isinstance(labels, Mapping) or not labels:
            return False
        return not (self._is_single and evident_role([labels]))

    def _is_listed(self, key: Any) -> bool:
        """A single image's dict of instances may come in a list of one."""
        return key == "instances" and isinstance(self._asked.instances, (list, tuple))

    def _role(self, key: Any, column: Any) -> str:
        if key in _FOLLOWING_ROLES:
            return key
        if is_sequence(column) and len(column) == self._count:
            role = evident_role(column)
            if role:
                return role
            self._refuse_placed(key, column, is_typed=False)
        # A list may also be one of heads, whatever its length.
        if isinstance(column, (list, tuple)) and not self._is_single:
            for head in filter(is_sequence, column):
                self._refuse_placed(key, head, is_typed=bool(evident_role(head)))
        return "labels"

    def _refuse_placed(self, key: Any, labels: Any, is_typed: bool) -> None:
        name = key[1] if isinstance(key, tuple) else None
        look = "a target" if is_typed else placed_in(name, labels, self._image)
        if look:
            raise DimensionMismatchError(
                f"labels holds what looks like {look}, but labels do not follow the image. "
                "Pass a mask as masks=, a second image of the same size as aligned=, and boxes or "
                'keypoints as instances=[{"boxes": ...}, ...].'
            )

    def by_role(self, stacks: bool) -> CallTargets:
        """The arguments with each value under its own role. If the images are a batch tensor, which
        `stacks` says, a list of pictures from among the labels becomes one too."""

        def read(role: str, key: Any, column: Any) -> Any:
            if role != "instances" and self._is_single:
                return column[0]
            came_as_labels = role in ("aligned", "masks") and key != role
            if stacks and came_as_labels and isinstance(column, (list, tuple)):
                return stacked(column)
            return column

        return CallTargets(**self._roles.arguments(read), options=self._asked.options)

    def restored(self, results: Mapping[str, Any]) -> list[Any]:
        """The result of each argument of the call, from the result of each role."""
        by_key = self._roles.restored(results, _whole if self._is_single else item_at)
        for key in self._wrapped:
            if self._roles.roles[key] == "instances":
                by_key[key] = by_key[key][0]
        if self._has_heads:
            by_key["labels"] = {name: by_key["labels", name] for name in self._asked.labels}
        return [by_key[role] for role in ROLES if role in by_key]


def _check_one_dict_each(instances: Any, count: int) -> None:
    is_list = isinstance(instances, (list, tuple))
    if is_list and len(instances) == count:
        return
    found = f"has {len(instances)} dicts" if is_list else "is no list"
    raise DimensionMismatchError(
        f"instances {found}, but there are {count} images. Pass a dict for each."
    )


def _whole(result: Any, index: int) -> Any:
    """A single image's result has no batch axis to index."""
    return result
