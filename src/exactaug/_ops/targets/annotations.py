"""The keys of a batch's dicts: which mark places, which have a row for each instance, and in which
group. That is decided once for all the dicts, so a coincidence in one of them misleads nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.tensors import Shape, is_marked
from .looks import looks_placed, torchvision_type

GEOMETRY = ("boxes", "masks", "keypoints")
_OTHER_BOXES = ("bbox", "bboxes")
_TYPES = {"BoundingBoxes": "boxes", "Mask": "masks", "KeyPoints": "keypoints"}
# These describe the image, though they have as many rows as one or two instances.
_OF_THE_IMAGE = ("image_id", "size", "orig_size")
_OF_INSTANCES = ("labels", "area", "iscrowd")

Path = tuple[Any, ...]
"""The keys that lead to a value through nested dicts."""


def holds_instances(value: Any) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in GEOMETRY)


class Annotation:
    """One image's dict. `sides` are those of the pixels that it marks."""

    def __init__(self, given: Any, index: int, sides: Shape) -> None:
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"instances[{index}] is of type {type(given).__name__}. Pass a dict, with any of "
                'the keys "boxes", "labels", "masks" and "keypoints".'
            )
        self.given, self.index, self.sides = given, index, sides
        self.values: dict[Path, Any] = {}
        self._gather(given, ())

    def _gather(self, nest: Mapping[Any, Any], path: Path) -> None:
        for key, value in nest.items():
            # COCO's run lengths are one value.
            if (
                isinstance(value, Mapping)
                and key not in GEOMETRY
                and not {"counts", "size"} <= value.keys()
            ):
                self._gather(value, (*path, key))
            elif value is not None:
                self.values[*path, key] = value

    def name(self, path: Path) -> str:
        return f"instances[{self.index}]" + "".join(f"[{key!r}]" for key in path)


class Group(NamedTuple):
    """The values that share their rows. `sets` has the kind of each that marks places."""

    sets: dict[Path, str]
    fields: list[Path]

    @property
    def boxes(self) -> Path:
        """Those that decide who stays, or the empty path."""
        return next((path for path, kind in self.sets.items() if kind == "boxes"), ())

    @property
    def masks(self) -> Path | None:
        """Those that the boxes are drawn around."""
        paths = [path for path, kind in self.sets.items() if kind == "masks"]
        return next((path for path in paths if path[-1] == "masks" or not self.boxes), None)

    def count(self, annotation: Annotation) -> int:
        for path in (*self.sets, *[each for each in self.fields if each[-1] == "labels"]):
            if (value := annotation.values.get(path)) is not None:
                return _length(value) or 0
        return 0


def groups_of(annotations: list[Annotation], has_format: bool) -> list[Group]:
    holders: dict[Path, list[Annotation]] = {}
    for each in annotations:
        for path in each.values:
            holders.setdefault(path, []).append(each)
    kinds = {path: _kind(path, holders, has_format) for path in holders}
    sets = {path: kind for path, kind in kinds.items() if kind}
    scopes: dict[Path, list[Group]] = {} if sets else {(): [Group({}, [])]}
    # The usual keys come first, and so lead their group.
    ranks = {key: at for at, key in enumerate(("boxes", *_OTHER_BOXES, *GEOMETRY[1:]))}
    for path in sorted(sets, key=lambda path: ranks.get(path[-1], len(ranks))):
        groups = scopes.setdefault(path[:-1], [])
        is_typed = all(is_marked(each.values[path]) for each in holders[path])
        group = _fitting(groups, path, holders[path], not is_typed, is_set=True)
        if group is None:
            groups.append(group := Group({}, []))
        group.sets[path] = sets[path]
    for path in sorted(holders, key=lambda path: path[-1] != "labels"):
        scope = next((path[:n] for n in reversed(range(len(path))) if path[:n] in scopes), None)
        if path in sets or scope is None or _is_of_the_image(path, holders[path]):
            continue
        are_labels = path == (*scope, "labels")
        must = path[:-1] == scope and path[-1] in _OF_INSTANCES
        must &= any(each[-1] in ranks for each in scopes[scope][0].sets)
        must &= any(_length(each.values[path]) is not None for each in holders[path])
        if group := _fitting(scopes[scope], path, holders[path], must, are_labels):
            group.fields.append(path)
    return [group for groups in scopes.values() for group in groups]


def alike(annotations: list[Annotation], path: Path) -> list[Tensor] | None:
    """Every dict's value, if they are plain tensors that can be worked on as one."""
    values: list[Any] = [each.values.get(path) for each in annotations]
    forms = {type(v) is Tensor and (v.dtype, v.device, v.shape[1:]) for v in values}
    return values if len(forms) == 1 and all(forms) else None


def _length(value: Any) -> int | None:
    if isinstance(value, (Tensor, np.ndarray)):
        return value.shape[0] if value.ndim else None
    return len(value) if isinstance(value, (list, tuple)) else None


def _fitting(
    groups: list[Group], path: Path, holders: list[Annotation], must: bool, is_set: bool
) -> Group | None:
    """The first group with the value's rows. A set counts for itself where a dict has no other."""
    errors = []
    for group in groups:
        for each in holders:
            rows, lead = _length(each.values[path]), [p for p in group.sets if p in each.values]
            if rows is None or (rows != group.count(each) and (lead or not is_set)):
                if must and lead:
                    errors.append(
                        f"{each.name(path)} has {rows or 'no'} rows, but {lead[0][-1]!r} has "
                        f"{group.count(each)}. Give each a row for each instance."
                    )
                break
        else:
            return group
    if errors:
        raise DimensionMismatchError(errors[0])
    return None


def _is_of_the_image(path: Path, holders: list[Annotation]) -> bool:
    def has_sides(each: Annotation) -> bool:
        value = each.values[path]
        numbers = value.tolist() if hasattr(value, "tolist") else value
        return _length(value) in (2, 3) and all(side in numbers for side in each.sides)

    is_size = str(path[-1]).endswith(("size", "shape"))
    return path[-1] in _OF_THE_IMAGE or (is_size and all(map(has_sides, holders)))


def _typed(value: Any) -> str | None:
    return None if type(value) is Tensor else _TYPES.get(torchvision_type(value) or "")


def _kind(path: Path, holders: dict[Path, list[Annotation]], has_format: bool) -> str | None:
    """What the value marks, if anything. One that only seems to is refused."""
    key, values = path[-1], [each.values[path] for each in holders[path]]
    if typed := next(filter(None, map(_typed, values)), None) or (key in GEOMETRY and key):
        return typed
    if key in _OTHER_BOXES and (*path[:-1], "boxes") not in holders:
        if not has_format:
            raise InvalidArgumentError(
                f"{holders[path][0].name(path)} holds boxes of an unknown format. Say which with "
                'box_format: "xywh" for COCO\'s, "xyxy" for corners, or "cxcywhn" for YOLO\'s.'
            )
        return "boxes"
    if any(str(each).startswith("orig_") for each in path):
        return None
    for each, value in zip(holders[path], values, strict=True):
        if key == "labels" and getattr(value, "ndim", None) == 1:
            continue
        items = value if isinstance(value, (list, tuple)) else ()
        items = () if items and isinstance(items[0], (int, float, str)) else items
        look = next(filter(None, map(_typed, items)), None) or looks_placed(key, value, each.sides)
        if look or any(map(holds_instances, items)):
            raise InvalidArgumentError(
                f"{each.name(path)} looks like {look or 'instances'}, and would stay behind. Pass "
                'it as one tensor under "boxes", "keypoints" or "masks", or as torchvision\'s '
                "BoundingBoxes, KeyPoints or Mask under any key. If it is not to move, leave it "
                'out, or begin its key with "orig_".'
            )
    return None
