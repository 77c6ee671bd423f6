"""Boxes, keypoints and instance masks: the target that says where objects are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from ..._core.checks import number, option, probability
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.pictures.orientation import ORIENTATIONS, UPRIGHT
from ..._core.tensors import Shape
from ..mixing import Mix
from ..operation import Operation
from ..resampling import Movement, Tiling, Warp
from .annotations import Annotation, Group, OneGroup, Path, groups_of
from .base import Patch, Target
from .box_formats import Confirmed, checked_format
from .instance_masks import pixels_of
from .motion import Motion
from .options import KEYPOINT_FORMATS, Options, Unstated
from .reading import TableReader
from .rectangles import have_area
from .segmentations import ToBeDrawn
from .sets import checked_set, mirror_orders
from .table import InstanceTable, corners_key
from .writing import TableWriter, copied


@dataclass(eq=False)
class Instances(Target):
    """The instances of the whole batch, in a table for each group."""

    annotations: list[Annotation]
    """The dicts as they were given. The tables' `origins` point into them."""
    own: np.ndarray
    """The number of each image's annotation, whose other keys its result keeps."""
    sides: Sequence[Shape]
    """Each image's height and width now."""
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
        turns: list[int] | None,
        known: Sequence[Group] = (),
    ) -> Self:
        """The `known` groups are kept, if they cover all that marks a place."""
        sides = [tuple(each) for each in sides]
        turns = turns or [UPRIGHT] * len(sides)
        annotations = _annotations(given, sides, turns)
        is_stated = not isinstance(options.box_format, Unstated)
        groups = groups_of(annotations, options.box_format if is_stated else None)
        if known and _sets_of(groups).keys() <= _sets_of(known).keys():
            groups = list(known)

        sets = _sets_of(groups)
        for annotation in annotations:
            for path, kind in sets.items():
                if path in annotation.values:
                    value = checked_set(annotation, path, kind, options.box_format)
                    annotation.values[path] = value
                    annotation.lengths[path] = len(value)
        points = [path for path, kind in sets.items() if kind == "keypoints"]
        orders = mirror_orders(points, annotations, options.flip_pairs)

        readers = [TableReader(group, annotations, turns) for group in groups]
        tables = [reader.table(options, orders) for reader in readers]
        return cls(annotations, np.arange(len(given)), sides, options, groups, tables)

    def _grouped_tables(self) -> Iterator[tuple[Group, InstanceTable]]:
        return zip(self.groups, self.tables, strict=True)

    def moved(self, operation: Movement) -> Self:
        if isinstance(operation, Tiling):
            return self._tiled(operation)
        refuse_copies(operation)
        motion = Motion(operation)
        tables = self.tables
        if motion.warp.drops_off_centre:
            tables = [_centred(group, table, motion) for group, table in self._grouped_tables()]
        sides = [tuple(each) for each in motion.canvases[:, 1, ::-1].astype(int).tolist()]
        return replace(self, sides=sides, tables=[table.moved(motion) for table in tables])

    def _tiled(self, tiling: Tiling) -> Self:
        """Each piece moves a copy of its sample's instances, and a canvas gathers its pieces'."""
        assert tiling.pieces.sources is not None
        sources = tiling.pieces.sources.numpy(force=True)
        count, pieces_a_canvas = sources.shape
        shown_pieces = np.flatnonzero(tiling.areas().numpy(force=True))
        motion = Motion(tiling.piece_by_piece())
        tables = []
        for table in self.tables:
            moved = table.of_images(sources.ravel()[shown_pieces], shown_pieces).moved(motion)
            tables.append(moved._replace(samples=moved.samples // pieces_a_canvas))
        return replace(self, sides=[tiling.size] * count, tables=tables)

    def mixed(self, operation: Mix) -> Self:
        """A mixed image has its own instances and its partner's, as far as each shows."""
        partners = operation.partners.numpy(force=True)
        lambdas = operation.lambdas.numpy(force=True)
        is_mixed = (partners != np.arange(len(partners))) & (lambdas < 1)
        boxes = None
        if operation.boxes is not None:
            boxes = self._cut_rectangles(operation.boxes) * is_mixed[:, None, None]
        tables = []
        for table in self.tables:
            theirs = table.of_images(partners[is_mixed], np.flatnonzero(is_mixed))
            if boxes is None:
                shows_itself = ~is_mixed | (lambdas > 0)
                ours = table.taken(np.flatnonzero(shows_itself[table.samples]))
            else:
                ours = table.pasted(boxes, is_source=False)
                theirs = theirs.pasted(boxes, is_source=True)
            tables.append(ours.joined([theirs]))
        return replace(self, tables=tables)

    def _cut_rectangles(self, spans: Tensor) -> np.ndarray:
        """CutMix's start and stop on the last axes, as corners. It takes all of any other axis."""
        axes = spans.shape[1]
        if axes > 2:
            raise InvalidArgumentError("CutMix cuts channels here, so instances cannot follow it.")
        boxes = np.array([[(0, 0), sides[::-1]] for sides in self.sides], float)
        boxes[:, :, :axes] = spans.cpu().numpy()[:, ::-1].swapaxes(1, 2)
        return boxes

    def patched(self, patches: list[Patch], shape: Shape) -> Self:
        tables = [table.covered(patches, group) for group, table in self._grouped_tables()]
        masked = self._masked_group()
        if masked is not None:
            pasted = []
            for patch in patches:
                samples = np.full(len(patch.rows), patch.sample)
                pasted.append(self.tables[masked].taken(patch.rows)._replace(samples=samples))
            tables[masked] = tables[masked].joined(pasted)
        return replace(self, tables=tables)

    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners (N, 2, 2) of what is left of the boxes in view, and each one's image."""
        boxes = np.concatenate([table.boxes(group) for group, table in self._grouped_tables()])
        samples = np.concatenate([table.samples for table in self.tables])
        is_in_view = have_area(boxes)
        return boxes[is_in_view], samples[is_in_view]

    @property
    def has_rotated_boxes(self) -> bool:
        return any(corners_key(group.boxes) in it.columns for group, it in self._grouped_tables())

    def masks_in_view(self, owner: str) -> tuple[np.ndarray, list[Any]]:
        """Each masked instance's image, or −1 if nothing of it shows, and its mask."""
        masked = self._masked_group()
        if masked is None:
            if any(len(table.samples) for table in self.tables):
                raise InvalidArgumentError(
                    f'{owner} needs a mask for each instance. Pass "masks" (n, H, W) in the dicts.'
                )
            return np.zeros(0, int), []
        table = self.tables[masked]
        planes = table.columns[self.groups[masked].masks].planes
        masks = [None if plane is None else pixels_of(plane) for plane in planes]
        shows = np.array([mask is not None and mask.any() for mask in masks], bool)
        return np.where(shows, table.samples, -1), masks

    @property
    def has_masks(self) -> bool:
        return self._masked_group() is not None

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
        if others is None:
            own = np.zeros(len(is_chosen), int)
            sides = [self.sides[0]] * len(is_chosen)
        else:
            own = others.own.copy()
            sides = list(others.sides)
            tables = [
                old.taken(np.flatnonzero(~is_chosen[old.samples])).joined([new])
                for old, new in zip(self._tables_of(others), tables, strict=True)
            ]
        for place, image in zip(places.tolist(), images.tolist(), strict=True):
            own[place] = self.own[image]
            sides[place] = self.sides[image]
        return replace(self, own=own, sides=sides, tables=tables)

    def _tables_of(self, other: Self) -> list[InstanceTable]:
        if other.groups != self.groups:
            raise DimensionMismatchError(
                "A hook added boxes, masks or keypoints to some images' dicts. Add them to all."
            )
        return other.tables

    def value(self) -> Any:
        own = self.own.tolist()
        annotations = [self.annotations[at] for at in own]
        results = [copied(it.given) if it.is_nested else dict(it.given) for it in annotations]
        for group, table in self._grouped_tables():
            writer = TableWriter(group, table, self.annotations, own, self.sides, self.options)
            writer.write_into(results)
        return results

    def arguments(self) -> dict[str, Any]:
        # A later stage may enlarge the image, so a larger `min_size` waits for the output.
        min_size = min(1, self.options.min_size)
        dicts = replace(self, options=self.options._replace(min_size=min_size)).value()
        is_one_group = type(self.annotations[0].given) is OneGroup
        return {
            "instances": list(map(OneGroup, dicts)) if is_one_group else dicts,
            "min_visibility": self.options.min_visibility,
            "flip_pairs": self.options.flip_pairs,
            "box_format": Confirmed(self.options.box_format),
            "keypoint_format": str(self.options.keypoint_format),
            "min_size": min_size,
        }

    def holding(self, value: Any, shape: Shape) -> Self:
        options = self.options._replace(box_format=Confirmed(self.options.box_format))
        if type(self.annotations[0].given) is OneGroup:
            value = list(map(OneGroup, value))
        elif any(isinstance(it.values.get(("masks",)), ToBeDrawn) for it in self.annotations):
            value = [{**each, "masks": ToBeDrawn(each["masks"])} for each in value]
        fresh = self.read(value, [shape[1:]] * len(self.own), options, None, self.groups)
        # Its annotations go after the earlier ones, which other branches still refer to.
        for numbers in (fresh.own, *[table.origins[:, 0] for table in fresh.tables]):
            numbers += len(self.annotations)
        self.annotations += fresh.annotations
        return replace(fresh, annotations=self.annotations)


def _annotations(given: Any, sides: list[Shape], turns: list[int]) -> list[Annotation]:
    if not isinstance(given, (list, tuple)) or len(given) != len(sides):
        found = f"has {len(given)} dicts" if isinstance(given, (list, tuple)) else "is no list"
        raise DimensionMismatchError(
            f"instances {found}, but there are {len(sides)} images. Pass a dict for each."
        )
    annotations = []
    for index, marked_sides in enumerate(sides):
        if ORIENTATIONS[turns[index]].swaps_axes:
            marked_sides = marked_sides[::-1]
        annotations.append(Annotation(given[index], index, marked_sides))
    return annotations


def _sets_of(groups: Sequence[Group]) -> dict[Path, str]:
    return {path: kind for group in groups for path, kind in group.sets.items()}


def _centred(group: Group, table: InstanceTable, motion: Motion) -> InstanceTable:
    """The table without the instances whose boxes' centres the motion takes outside."""
    centres = motion.projected(table.boxes(group).mean(1), table.samples)
    is_inside = ((centres > 0) & (centres < motion.canvases[table.samples, 1])).all(1)
    return table.taken(np.flatnonzero(is_inside | table.has_no_box))


def instances_among(targets: Sequence[Target], owner: str) -> Instances:
    for target in targets:
        if isinstance(target, Instances):
            return target
    raise InvalidArgumentError(
        f"{owner} depends on where the objects are, and got no instances. Pass instances= to the "
        "call. It has no moments or views: leave it out for those."
    )


def refuse_copies(operation: Operation) -> None:
    if not isinstance(operation, Warp) or operation.permutes or operation.is_frame:
        return
    padding = operation.sampling.padding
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
    checked_format("box_format", options.box_format)
    option("keypoint_format", options.keypoint_format, KEYPOINT_FORMATS)
    options = options._replace(
        min_visibility=probability("min_visibility", options.min_visibility),
        min_size=number("min_size", options.min_size, 0),
    )
    is_bare = is_single and isinstance(given, Mapping)
    return (Instances.read([given] if is_bare else given, sides, options, turns),)
