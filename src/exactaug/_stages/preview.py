"""`preview`: what a pipeline does to some items, as one picture."""

import colorsys
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from .._core.checks import integer
from .._core.errors import EmptyInputError, InvalidImageSizeError, TooLargeError
from .._core.labels import map_tensors
from .._core.tensors import Shape, convert, unmarked
from .._ops.streams import RandomStream
from .._ops.targets.annotations import OneGroup
from .._ops.targets.instance_masks import Masks
from .._ops.targets.instances import Instances
from .._ops.targets.keypoints import Points
from .._ops.targets.options import Options
from .._ops.targets.outlines import Outlines
from .._ops.targets.rectangles import hulls_of
from .._ops.targets.regions import Regions
from .._ops.targets.table import InstanceTable
from .base import Stage
from .collating import collate
from .colour.linear import Normalize
from .containers import Compose
from .multiview import MultiView
from .pipeline import snapshot
from .ranges import far_ends

_MOST_TILES = 1024
_LEAST_SIDE = 128
_LARGEST_SIDE = 512
_GAP = 4
_TINT = 0.45
_IGNORED = (-100, -1, 255)
_Colour = tuple[int, ...]


@torch.no_grad()
def preview(aug: Any, items: Sequence[Any], draws: int = 4, **options: Any) -> Image.Image:
    """A Pillow image with a row for each of the `items`, and a column for each draw and view.

    Boxes, keypoints and masks are drawn, and `Normalize` is undone. The pipeline runs in training
    mode, and by default on a seed of its own.

    Args:
        aug: The pipeline, its text, or None to show the items as they are.
        items: Items of a data set, as `collate` takes them: images, tuples or dicts.
        draws: How many times each item is augmented. A preview holds up to 1,024 pictures.
        **options: Options of `collate`, such as `keys`, `box_format` or `generator`. Those that
            only shape a batch, such as `stack`, are ignored.

    >>> ea.preview("Rotate(15)", [torch.rand(3, 128, 128)] * 2, draws=3).size
    (400, 268)
    """
    draws = integer("draws", draws, 1)
    stage = snapshot(aug)
    items = list(itertools.islice(items, _MOST_TILES + 1))
    views = stage._members() if isinstance(stage, MultiView) else [stage]
    if len(items) * draws * len(views) > _MOST_TILES:
        raise TooLargeError(f"A preview holds {_MOST_TILES:,} pictures. Pass fewer items or draws.")
    of_batches = {"stack": False, "multiple": 1, "valid": None, "return_params": False}
    options = {"generator": RandomStream(0), **options, **of_batches}
    return _sheet([_column(view, items, options) for view in views * draws])


def _column(view: Stage, items: list[Any], options: dict[str, Any]) -> list[Image.Image]:
    """One draw for each item that can be read."""
    # Within a range the result's own dtype tells its units, and otherwise floats keep more.
    has_range = bool(view._value_ranges())
    collating: Any = collate(view if has_range else Compose([view], torch.float32), **options)
    rows, results = collating.columns(items)
    images = results[rows.image_key]
    if not images:
        raise EmptyInputError("None of the items can be read.")
    roles = rows.roles(mixes=False, channels=collating.options.channels).roles
    mask_keys = [key for key, role in roles.items() if role == "masks" and key in results]
    instance_keys = [key for key, role in roles.items() if role == "instances"]
    tiles = []
    for at, image in enumerate(images):
        masks = [results[key][at] for key in mask_keys]
        instances = {key: results[key][at] for key in instance_keys}
        tiles.append(_tile(_as_seen(view, image), masks, instances, collating.options))
    return tiles


def _normalisations(stage: Stage) -> list[Normalize]:
    """The branches of a choice end on one scale, so the first stands for them all."""
    if isinstance(stage, Normalize):
        return [stage]
    members = stage._members()
    if not isinstance(stage, Compose):
        members = members[:1]
    return [each for member in members for each in _normalisations(member)]


def _as_seen(stage: Stage, image: Tensor) -> np.ndarray:
    """(H, W, 3) from 0 to 255. Of other numbers of channels the first is shown. Values far
    outside 0…1 that have no stated range are stretched."""
    if image.ndim != 3:
        raise InvalidImageSizeError("A preview is of images (C, H, W).")
    image = unmarked(image).cpu().float()
    for each in reversed(_normalisations(stage)):
        offsets = torch.tensor(each._offsets)[:, None, None]
        gains = torch.tensor(each._gains)[:, None, None]
        image = (image - offsets) / gains
    if len(image) != 3:
        image = image[:1].expand(3, -1, -1)
    ranges = stage._value_ranges()
    low, high = ranges[-1] if ranges else far_ends(image[None]) or (0, 1)
    image = (image - low) / (high - low or 1)
    return convert(image, torch.uint8).permute(1, 2, 0).numpy().astype(np.float32)


def _tile(
    pixels: np.ndarray, masks: list[Any], instances: Mapping[Any, Any], options: Options
) -> Image.Image:
    """Masks are tinted before the picture is scaled, and lines are drawn after."""
    sides = pixels.shape[:2]
    columns = _instance_columns(instances, sides, options)
    _tint_classes(pixels, masks)
    for _, column in columns:
        if isinstance(column, (Masks, Regions)):
            for row, plane in enumerate(column.planes):
                if plane is not None:
                    _tint(pixels, plane.cpu().numpy() != 0, _colour(row))

    zoom = min(max(1, _LEAST_SIDE // max(sides)), _LARGEST_SIDE / max(sides))
    size = max(1, round(sides[1] * zoom)), max(1, round(sides[0] * zoom))
    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BILINEAR
    tile = Image.fromarray(pixels.astype(np.uint8)).resize(size, resampling)
    pen = ImageDraw.Draw(tile)
    for table, column in columns:
        if isinstance(column, Outlines):
            # A box's far edges lie beyond its last pixels.
            outlines = column.polygons[:, 0] * zoom
            least, greatest = hulls_of(outlines).swapaxes(0, 1)[:, :, None]
            outlines = np.minimum(outlines, np.maximum(least, greatest - 1))
            for row in np.flatnonzero(table.sides[:, 0] > 0).tolist():
                pen.polygon(outlines[row].ravel().tolist(), outline=_colour(row), width=2)
        elif isinstance(column, Points):
            for row, point in np.argwhere(column.values[..., 2] > 0).tolist():
                pen.circle(tuple(column.values[row, point, :2] * zoom), 3, _colour(row), "black")
    return tile


def _instance_columns(
    instances: Mapping[Any, Any], sides: Shape, options: Options
) -> list[tuple[InstanceTable, Any]]:
    if not instances:
        return []
    found = Instances.read([OneGroup(instances)], [sides], options, None)
    pairs = zip(found.groups, found.tables, strict=True)
    return [
        (table, table.columns[path])
        for group, table in pairs
        for path in {group.boxes, *group.sets}
    ]


def _tint_classes(pixels: np.ndarray, masks: list[Any]) -> None:
    planes: list[Tensor] = []
    sides = pixels.shape[:2]
    map_tensors(lambda mask: planes.extend(unmarked(mask).cpu().reshape(-1, *sides)), masks)
    for plane in planes:
        classes = (plane.round() if plane.is_floating_point() else plane).long().numpy()
        values = set(np.unique(classes).tolist()) - {0}
        # Beside other classes 255 is the usual value to ignore, and alone it is the object.
        if values != {255}:
            values -= set(_IGNORED)
        for value in values:
            _tint(pixels, classes == value, _colour(value))


def _colour(number: int) -> _Colour:
    """Steps of the golden ratio keep the hues of near numbers far apart."""
    return tuple(round(255 * each) for each in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.85, 1))


def _tint(pixels: np.ndarray, inside: np.ndarray, colour: _Colour) -> None:
    pixels[inside] += _TINT * (np.array(colour) - pixels[inside])


def _sheet(columns: list[list[Image.Image]]) -> Image.Image:
    width = max(tile.width for column in columns for tile in column) + _GAP
    heights = [max(tile.height for tile in row) + _GAP for row in zip(*columns, strict=True)]
    sheet = Image.new("RGB", (width * len(columns) + _GAP, sum(heights) + _GAP), "white")
    for place, column in enumerate(columns):
        for tile, top in zip(column, itertools.accumulate([_GAP, *heights]), strict=False):
            sheet.paste(tile, (_GAP + place * width, top))
    return sheet
