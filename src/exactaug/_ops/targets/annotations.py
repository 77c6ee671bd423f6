"""The keys of a batch's dicts: which mark places, which have a row for each instance, and in which
group. That is decided once for all the dicts, so a coincidence in one of them misleads nothing.

A *set* is a value that marks places: boxes, masks, polygons or keypoints. A *field* only has a row
for each instance, as the labels do. A *group* is the sets and the fields that share their rows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.tensors import Shape, is_marked
from .looks import has_shape_of, is_named_like, is_run_lengths, looks_placed, torchvision_type
from .segmentations import ToBeDrawn

GEOMETRY = ("boxes", "masks", "keypoints", "polygons")
_OTHER_BOXES = ("bbox", "bboxes")
_KEYS_OF_KINDS = {
    "boxes": ("boxes", *_OTHER_BOXES),
    "masks": ("masks",),
    "keypoints": ("keypoints",),
}
_KINDS_OF_TYPES = {"BoundingBoxes": "boxes", "Mask": "masks", "KeyPoints": "keypoints"}
# The usual keys of sets. They lead their group, in this order.
USUAL_SETS = ("boxes", *_OTHER_BOXES, "masks", "polygons", "segmentation", "keypoints")
_RANKS = {key: at for at, key in enumerate(USUAL_SETS)}
# These describe the image, though they have as many rows as one or two instances.
_OF_THE_IMAGE = ("image_id", "size", "orig_size")
OF_INSTANCES = ("labels", "area", "iscrowd")

Path = tuple[Any, ...]
"""The keys that lead to a value through nested dicts."""


class OneGroup(dict[Any, Any]):
    """Values that the user has stated to be one group, whatever their names are."""


def holds_instances(value: Any) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in GEOMETRY)


class Annotation:
    """One image's dict, with its `values` by their paths. `sides` are those of the pixels that it
    marks."""

    def __init__(self, given: Any, index: int, sides: Shape) -> None:
        if not isinstance(given, (dict, Mapping)):
            raise InvalidArgumentError(
                f"instances[{index}] is of type {type(given).__name__}. Pass a dict, with any of "
                'the keys "boxes", "labels", "masks" and "keypoints".'
            )
        self.given = given
        self.index = index
        self.sides = sides
        self.values: dict[Path, Any] = {}
        self.lengths: dict[Path, int | None] = {}
        """The rows of each value, or None if it has no rows."""
        self.is_nested = False
        self._gather(given, ())

    def _gather(self, nest: Mapping[Any, Any], path: Path) -> None:
        for key, value in nest.items():
            length = None
            if isinstance(value, (Tensor, np.ndarray)):
                length = value.shape[0] if value.ndim else None
            elif isinstance(value, (list, tuple)):
                length = len(value)
            elif isinstance(value, Mapping):
                self.is_nested = True
                if key not in (*GEOMETRY, "segmentation") and not is_run_lengths(value):
                    self._gather(value, (*path, key))
                    continue
            if value is not None:
                self.values[*path, key] = value
                self.lengths[*path, key] = length

    def name(self, path: Path) -> str:
        return f"instances[{self.index}]" + "".join(f"[{key!r}]" for key in path)


Holders = dict[Path, list[Annotation]]
"""For each path, the dicts that have a value there."""


class Group(NamedTuple):
    sets: dict[Path, str]
    """The kind of each: "boxes", "masks", "polygons" or "keypoints"."""
    fields: list[Path]

    @property
    def boxes(self) -> Path:
        """The boxes that decide who stays, or the empty path."""
        return next((path for path, kind in self.sets.items() if kind == "boxes"), ())

    @property
    def masks(self) -> Path | None:
        """The masks or polygons that the boxes are drawn around."""
        paths = [path for path, kind in self.sets.items() if kind in ("masks", "polygons")]
        return next((path for path in paths if path[-1] in _RANKS or not self.boxes), None)

    def counts(self, annotations: list[Annotation]) -> list[int]:
        """How many instances each dict has. Its first set tells, or else its labels."""
        paths = [*self.sets, *[path for path in self.fields if path[-1] == "labels"]]
        counts = []
        for annotation in annotations:
            count = 0
            for path in paths:
                if path in annotation.lengths:
                    count = annotation.lengths[path] or 0
                    break
            counts.append(count)
        return counts


def groups_of(annotations: list[Annotation], box_format: str | None) -> list[Group]:
    """The `box_format` is None unless the user stated one."""
    has_format = box_format is not None
    holders: Holders = {}
    for annotation in annotations:
        for path in annotation.values:
            holders.setdefault(path, []).append(annotation)
    stated = _kinds_by_shape(holders, box_format) if type(annotations[0].given) is OneGroup else {}
    kinds = {path: stated.get(path) or _kind(path, holders, has_format) for path in holders}
    sets = {path: kind for path, kind in kinds.items() if kind}

    scopes = _grouped_sets(sets, holders)
    labels_first = sorted(holders, key=lambda path: path[-1] != "labels")
    for path in labels_first:
        if path not in sets:
            _add_field(scopes, path, holders[path])
    return [group for groups in scopes.values() for group in groups]


def alike(annotations: list[Annotation], path: Path) -> list[Tensor] | None:
    """Every dict's value, if they are plain tensors that can be worked on as one."""
    values: list[Any] = [annotation.values.get(path) for annotation in annotations]
    if {type(value) for value in values} != {Tensor}:
        return None
    forms = {(value.dtype, value.device, value.shape[1:]) for value in values}
    return values if len(forms) == 1 else None


def _grouped_sets(sets: dict[Path, str], holders: Holders) -> dict[Path, list[Group]]:
    """The groups of each *scope*, which is the path of a dict that holds sets."""
    if not sets:
        return {(): [Group({}, [])]}
    scopes: dict[Path, list[Group]] = {}
    for path in sorted(sets, key=lambda path: _RANKS.get(path[-1], len(_RANKS))):
        groups = scopes.setdefault(path[:-1], [])
        # Only torchvision's types may start a second group, since they state what they are.
        is_typed = all(is_marked(holder.values[path]) for holder in holders[path])
        group = _fitting(groups, path, holders[path], must_fit=not is_typed, may_lead=True)
        if group is None:
            group = Group({}, [])
            groups.append(group)
        group.sets[path] = sets[path]
    return scopes


def _add_field(scopes: dict[Path, list[Group]], path: Path, holders: list[Annotation]) -> None:
    """Add the value to a group of the nearest scope around it, if it has that group's rows."""
    around = [path[:depth] for depth in range(len(path)) if path[:depth] in scopes]
    if not around or _is_of_the_image(path, holders):
        return
    scope = around[-1]
    groups = scopes[scope]
    must_fit = (
        path[:-1] == scope
        and path[-1] in OF_INSTANCES
        and any(each[-1] in _RANKS for each in groups[0].sets)
        and any(holder.lengths[path] is not None for holder in holders)
    )
    group = _fitting(groups, path, holders, must_fit, may_lead=path == (*scope, "labels"))
    if group is not None:
        group.fields.append(path)


def _fitting(
    groups: list[Group], path: Path, holders: list[Annotation], must_fit: bool, may_lead: bool
) -> Group | None:
    """The first group that has the value's rows in every dict. A value that `may_lead` says for
    itself how many instances there are, in a dict that has none of the group's sets."""
    errors = []
    for group in groups:
        for holder, count in zip(holders, group.counts(holders), strict=True):
            rows = holder.lengths[path]
            if rows == count:
                continue
            sets = [each for each in group.sets if each in holder.values]
            if rows is not None and may_lead and not sets:
                continue
            if must_fit and sets:
                errors.append(
                    f"{holder.name(path)} has {rows or 'no'} rows, but {sets[0][-1]!r} has "
                    f"{count}. Give each a row for each instance."
                )
            break
        else:
            return group
    if errors:
        raise DimensionMismatchError(errors[0])
    return None


def _is_of_the_image(path: Path, holders: list[Annotation]) -> bool:
    def holds_the_sides(holder: Annotation) -> bool:
        value = holder.values[path]
        numbers = value.tolist() if hasattr(value, "tolist") else value
        return holder.lengths[path] in (2, 3) and all(side in numbers for side in holder.sides)

    is_named_as_a_size = str(path[-1]).endswith(("size", "shape"))
    return path[-1] in _OF_THE_IMAGE or (is_named_as_a_size and all(map(holds_the_sides, holders)))


def _kind_by_type(values: Any) -> str | None:
    """What the first of the `values` with one of torchvision's types marks."""
    for value in values:
        if type(value) is not Tensor:
            kind = _KINDS_OF_TYPES.get(torchvision_type(value) or "")
            if kind:
                return kind
    return None


def _kind(path: Path, holders: Holders, has_format: bool) -> str | None:
    """What the value marks, if anything. One that only seems to is refused."""
    key = path[-1]
    kind = _kind_by_type([holder.values[path] for holder in holders[path]])
    if kind:
        return kind
    if key == "segmentation" or isinstance(holders[path][0].values[path], ToBeDrawn):
        return "polygons"
    if key in GEOMETRY:
        return key
    if key in _OTHER_BOXES and (*path[:-1], "boxes") not in holders:
        _check_format_is_stated(holders[path][0].name(path), has_format)
        return "boxes"
    if not any(str(each).startswith("orig_") for each in path):
        _refuse_if_placed(path, holders[path])
    return None


def _check_format_is_stated(name: str, has_format: bool) -> None:
    if not has_format:
        raise InvalidArgumentError(
            f"{name} holds boxes of an unknown format. Say which with "
            'box_format: "xywh" for COCO\'s, "xyxy" for corners, or "cxcywhn" for YOLO\'s.'
        )


def _kinds_by_shape(holders: Holders, box_format: str | None) -> dict[Path, str]:
    """In a stated group: for each kind that no name or type tells, the value that has its shape.
    Among several such, the one that is named like it."""
    kinds = {}
    for kind, usual_keys in _KEYS_OF_KINDS.items():
        paths = [path for path in holders if path[-1] not in ("labels", *_RANKS)]
        is_told = any(
            path[-1] in usual_keys or _kind_by_type([it.values[path] for it in own]) == kind
            for path, own in holders.items()
        )
        fitting = [
            path
            for path in paths
            if all(
                has_shape_of(kind, it.values[path], it.sides, box_format) for it in holders[path]
            )
        ]
        # In a batch with no instances, empty lists fit every kind.
        fitting = [path for path in fitting if _has_values(path, holders) or _is_named(kind, path)]
        if len(fitting) > 1:
            fitting = [path for path in fitting if _is_named(kind, path)]
        if len(fitting) == 1 and not is_told and fitting[0] not in kinds:
            kinds[fitting[0]] = kind
            if kind == "boxes":
                _check_format_is_stated(holders[fitting[0]][0].name(fitting[0]), bool(box_format))
    return kinds


def _has_values(path: Path, holders: Holders) -> bool:
    return any(getattr(it.values[path], "ndim", 1) > 1 or it.lengths[path] for it in holders[path])


def _is_named(kind: str, path: Path) -> bool:
    return is_named_like("a mask" if kind == "masks" else kind, path[-1])


def _refuse_if_placed(path: Path, holders: list[Annotation]) -> None:
    key = path[-1]
    for holder in holders:
        value = holder.values[path]
        if key == "labels" and getattr(value, "ndim", None) == 1:
            continue
        items = value if isinstance(value, (list, tuple)) else ()
        if items and isinstance(items[0], (int, float, str)):
            items = ()
        look = _kind_by_type(items) or looks_placed(key, value, holder.sides)
        if look or any(map(holds_instances, items)):
            raise InvalidArgumentError(
                f"{holder.name(path)} looks like {look or 'instances'}, and would stay behind. "
                'Pass it under "boxes", "polygons", "keypoints" or "masks", or as torchvision\'s '
                "BoundingBoxes, KeyPoints or Mask under any key. If it is not to move, leave it "
                'out, or begin its key with "orig_".'
            )
