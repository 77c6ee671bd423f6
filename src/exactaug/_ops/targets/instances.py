"""Boxes, keypoints and instance masks: the target that says where objects are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from torch import Tensor

from ..._core.checks import number, option, probability
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.pictures.orientation import ORIENTATIONS, UPRIGHT
from ..._core.tensors import Shape
from ..mixing import Mix
from ..operation import Operation
from ..resampling import Movement, Tile, Warp
from .annotations import Annotation, Group, groups_of
from .base import Patch, Target
from .instance_masks import pixels_of
from .motion import Motion
from .options import Options, Unstated
from .reading import TO_CORNERS, Confirmed, Reader, mirror_orders, read_set
from .table import InstanceTable
from .writing import copied, write

_FORMATS = tuple(name + end for end in ("", "n") for name in TO_CORNERS)


@dataclass(eq=False)
class Instances(Target):
    """The instances of the whole batch, in a table for each group. `own` numbers each image's
    annotation, and `sides` has each image's canvas."""

    annotations: list[Annotation]
    own: np.ndarray
    sides: Sequence[Shape]
    options: Options
    groups: list[Group]
    tables: list[InstanceTable]
    name = "instances"

    @classmethod
    def read(
        cls,
        given: Any,
        sides: list[Shape],
        options: Options,
        turns: Any,
        known: Sequence[Group] = (),
    ) -> Self:
        """The `known` groups are kept, if they cover all that marks a place."""
        if not isinstance(given, (list, tuple)) or len(given) != len(sides):
            found = f"has {len(given)} dicts" if isinstance(given, (list, tuple)) else "is no list"
            raise DimensionMismatchError(
                f"instances {found}, but there are {len(sides)} images. Pass a dict for each."
            )
        sides, turns = [tuple(each) for each in sides], turns or [UPRIGHT] * len(sides)
        annotations = []
        for index, own in enumerate(given):
            is_swapped = ORIENTATIONS[turns[index]].swaps_axes
            annotations.append(Annotation(own, index, sides[index][:: -1 if is_swapped else 1]))
        groups = groups_of(annotations, not isinstance(options.box_format, Unstated))
        if known and all(any(p in old.sets for old in known) for new in groups for p in new.sets):
            groups = list(known)
        sets = {path: kind for group in groups for path, kind in group.sets.items()}
        for each in annotations:
            each.values |= {p: read_set(each, p, sets[p]) for p in sets if p in each.values}
        points = [path for path, kind in sets.items() if kind == "keypoints"]
        orders = mirror_orders(points, annotations, options.flip_pairs)
        tables = [Reader(g, annotations, turns).table(options.box_format, orders) for g in groups]
        return cls(annotations, np.arange(len(given)), sides, options, groups, tables)

    def moved(self, operation: Movement) -> Self:
        if isinstance(operation, Tile):
            return self._tiled(operation)
        refuse_copies(operation)
        motion, tables = Motion(operation), self.tables
        if motion.warp.drops_off_centre:
            tables = [
                self._centred(*pair, motion) for pair in zip(self.groups, tables, strict=True)
            ]
        sides = [tuple(each) for each in motion.canvases[:, 1, ::-1].astype(int).tolist()]
        return replace(self, sides=sides, tables=[table.moved(motion) for table in tables])

    @staticmethod
    def _centred(group: Group, table: InstanceTable, motion: Motion) -> InstanceTable:
        """The table without the instances whose boxes' centres the motion takes outside."""
        centres = motion.projected(table.boxes(group).mean(1), table.samples)
        is_inside = ((centres > 0) & (centres < motion.canvases[table.samples, 1])).all(1)
        has_no_box = table.sides[:, 0] < 0
        return table.taken(np.flatnonzero(is_inside | has_no_box))

    def _tiled(self, tile: Tile) -> Self:
        """Each piece moves a copy of its sample's instances, and a canvas gathers its pieces'."""
        assert tile.pieces.sources is not None
        sources, motion = tile.pieces.sources.numpy(force=True), Motion(tile.piece_by_piece())
        pieces = np.flatnonzero(tile.areas().numpy(force=True))
        tables = []
        for table in self.tables:
            moved = table.of_images(sources.ravel()[pieces], pieces).moved(motion)
            tables.append(moved._replace(samples=moved.samples // sources.shape[1]))
        return replace(self, sides=[tile.size] * len(sources), tables=tables)

    def mixed(self, operation: Mix) -> Self:
        partners, lambdas = (t.numpy(force=True) for t in (operation.partners, operation.lambdas))
        is_mixed = (partners != np.arange(len(partners))) & (lambdas < 1)
        if operation.boxes is not None:
            if (axes := operation.boxes.shape[1]) > 2:
                raise InvalidArgumentError(
                    "CutMix cuts channels here, so instances cannot follow it."
                )
            boxes = np.array([[(0, 0), each[::-1]] for each in self.sides], float)
            boxes[:, :, :axes] = operation.boxes.cpu().numpy()[:, ::-1].swapaxes(1, 2)
            boxes *= is_mixed[:, None, None]

        def mix(table: InstanceTable) -> InstanceTable:
            theirs = table.of_images(partners[is_mixed], np.flatnonzero(is_mixed))
            if operation.boxes is not None:
                return table.pasted(boxes, False).joined([theirs.pasted(boxes, True)])
            shows = ~is_mixed | (lambdas > 0)
            return table.taken(np.flatnonzero(shows[table.samples])).joined([theirs])

        return replace(self, tables=[mix(each) for each in self.tables])

    def patched(self, patches: list[Patch], shape: Shape) -> Self:
        tables = [
            each.covered(patches, g) for g, each in zip(self.groups, self.tables, strict=True)
        ]
        at = self._masked_group()
        if at is not None:
            pasted = [
                self.tables[at].taken(it.rows)._replace(samples=np.full(len(it.rows), it.sample))
                for it in patches
            ]
            tables[at] = tables[at].joined(pasted)
        return replace(self, tables=tables)

    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners (N, 2, 2) of what is left of the boxes in view, and each one's image."""
        pairs = zip(self.groups, self.tables, strict=True)
        boxes = np.concatenate([table.boxes(group) for group, table in pairs])
        samples = np.concatenate([table.samples for table in self.tables])
        is_in_view = (boxes[:, 1] > boxes[:, 0]).all(1)
        return boxes[is_in_view], samples[is_in_view]

    def masks_in_view(self, owner: str) -> tuple[np.ndarray, list[Any]]:
        """Each masked instance's image, or −1 if nothing of it shows, and its mask."""
        if (at := self._masked_group()) is None:
            if any(len(table.samples) for table in self.tables):
                raise InvalidArgumentError(
                    f'{owner} needs a mask for each instance. Pass "masks" (n, H, W) in the dicts.'
                )
            return np.zeros(0, int), []
        table = self.tables[at]
        planes = table.columns[self.groups[at].masks].planes
        masks = [None if each is None else pixels_of(each) for each in planes]
        shows = np.array([each is not None and each.any() for each in masks], bool)
        return np.where(shows, table.samples, -1), masks

    def _masked_group(self) -> int | None:
        return next((at for at, group in enumerate(self.groups) if group.masks), None)

    def joined(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        starts = np.cumsum([len(each.own) for each in parts])[:-1]
        later = [
            [table._replace(samples=table.samples + at) for table in self._tables_of(each)]
            for each, at in zip(others, starts, strict=True)
        ]
        return replace(
            self,
            own=np.concatenate([each.own for each in parts]),
            sides=[sides for each in parts for sides in each.sides],
            tables=[first.joined(rest) for first, *rest in zip(self.tables, *later, strict=True)],
        )

    def taken(self, rows: Tensor) -> Self:
        images = rows.cpu().numpy()
        tables = [each.of_images(images, np.arange(len(images))) for each in self.tables]
        sides = [self.sides[at] for at in images]
        return replace(self, own=self.own[images], sides=sides, tables=tables)

    def merged(self, others: Self | None, chosen: Tensor, rows: Tensor | None) -> Self:
        is_chosen = chosen.cpu().numpy()
        places = np.flatnonzero(is_chosen)
        images = places if rows is None else np.arange(len(places))
        tables = [each.of_images(images, places) for each in self.tables]
        own, sides = np.zeros(len(is_chosen), int), [self.sides[0]] * len(is_chosen)
        if others is not None:
            own, sides = others.own.copy(), list(others.sides)
            tables = [
                old.taken(np.flatnonzero(~is_chosen[old.samples])).joined([new])
                for old, new in zip(self._tables_of(others), tables, strict=True)
            ]
        for place, image in zip(places.tolist(), images.tolist(), strict=True):
            own[place], sides[place] = self.own[image], self.sides[image]
        return replace(self, own=own, sides=sides, tables=tables)

    def _tables_of(self, other: Self) -> list[InstanceTable]:
        if other.groups != self.groups:
            raise DimensionMismatchError(
                "A hook added boxes, masks or keypoints to some images' dicts. Add them to all."
            )
        return other.tables

    def value(self) -> Any:
        own = self.own.tolist()
        results = [copied(self.annotations[at].given) for at in own]
        for group, table in zip(self.groups, self.tables, strict=True):
            write(results, group, table, self.annotations, own, self.sides, self.options)
        return results

    def arguments(self) -> dict[str, Any]:
        # A later stage may enlarge the image, so a larger `min_size` waits for the output.
        box_format, min_size = Confirmed(self.options.box_format), min(1, self.options.min_size)
        return {
            "instances": replace(self, options=self.options._replace(min_size=min_size)).value(),
            "min_visibility": self.options.min_visibility,
            "flip_pairs": self.options.flip_pairs,
            "box_format": box_format,
            "min_size": min_size,
        }

    def holding(self, value: Any, shape: Shape) -> Self:
        options = self.options._replace(box_format=Confirmed(self.options.box_format))
        fresh = self.read(value, [shape[1:]] * len(self.own), options, None, self.groups)
        # Its annotations go after the earlier ones, which other branches still refer to.
        for numbers in (fresh.own, *[table.origins[:, 0] for table in fresh.tables]):
            numbers += len(self.annotations)
        self.annotations += fresh.annotations
        return replace(fresh, annotations=self.annotations)


def instances_among(targets: Sequence[Target], owner: str) -> Instances:
    for target in targets:
        if isinstance(target, Instances):
            return target
    raise InvalidArgumentError(
        f"{owner} depends on where the objects are, and got no instances. Pass instances= to the "
        "call. It has no moments or views: leave it out for those."
    )


def refuse_copies(operation: Operation) -> None:
    may_pad = isinstance(operation, Warp) and operation.kind in ("any", "whole")
    padding = cast(Warp, operation).sampling.padding if may_pad else "zeros"
    if padding not in ("zeros", "border"):
        raise InvalidArgumentError(
            f"The padding {padding!r} can show copies of objects, which would have no instances. "
            'Use a fill, or padding_mode="border".'
        )


def read_instances(
    given: Any,
    sides: list[Shape],
    is_single: bool,
    options: Options,
    turns: list[int] | None = None,
) -> tuple[Target, ...]:
    """With `turns`, each image's EXIF orientation, the dicts mark the stored pixels."""
    if given is None:
        return ()
    if any(len(each) != 2 for each in sides):
        raise DimensionMismatchError("instances go with images (C, H, W), and these are not.")
    option("box_format", options.box_format, _FORMATS)
    options = options._replace(
        min_visibility=probability("min_visibility", options.min_visibility),
        min_size=number("min_size", options.min_size, 0),
    )
    is_bare = is_single and isinstance(given, Mapping)
    return (Instances.read([given] if is_bare else given, sides, options, turns),)
