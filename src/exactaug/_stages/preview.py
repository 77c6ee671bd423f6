"""`preview`: what a pipeline does to some items, as one picture."""

import colorsys
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from .._core.checks import integer
from .._core.errors import EmptyInputError, InvalidImageSizeError, TooLargeError
from .._core.labels import map_tensors
from .._core.tensors import convert, unmarked
from .._ops.streams import RandomStream
from .._ops.targets.instance_masks import Masks
from .._ops.targets.instances import Instances
from .._ops.targets.options import Options
from .._ops.targets.outlines import Outlines
from .._ops.targets.table import Points
from .base import Stage
from .collating import collate
from .colour.linear import Normalize
from .containers import Compose
from .multiview import MultiView
from .pipeline import snapshot

_MOST_TILES, _LEAST_SIDE, _LARGEST_SIDE, _GAP, _TINT = 1024, 128, 512, 4, 0.45
_IGNORED = (-100, -1, 255)
_Colour = tuple[int, ...]


@torch.no_grad()
def preview(aug: Any, items: Sequence[Any], draws: int = 4, **options: Any) -> Image.Image:
    """A picture with a row for each of the `items`, and a column for each of the `draws` and views.

    The items and the options are those of `collate`. Boxes, keypoints and masks are drawn, and
    `Normalize` is undone. The pipeline runs in training mode, and by default on a seed of its own.

    >>> ea.preview("Rotate(15)", [torch.rand(3, 128, 128)] * 2, draws=3).size
    (400, 268)
    """
    draws, stage = integer("draws", draws, 1), snapshot(aug)
    items = list(itertools.islice(items, _MOST_TILES + 1))
    views = stage._members() if isinstance(stage, MultiView) else [stage]
    if len(items) * draws * len(views) > _MOST_TILES:
        raise TooLargeError(f"A preview holds {_MOST_TILES:,} pictures. Pass fewer items or draws.")
    options = {"generator": RandomStream(0), **options, "stack": False}
    columns = []
    for view in views * draws:
        batch_of: Any = collate(Compose([view], torch.float32), **options)
        reading = batch_of.options
        rows, found = batch_of.columns(items)
        if not (images := found[rows.image_key]):
            raise EmptyInputError("None of the items can be read.")
        roles = rows.roles(mixes=False).roles
        masks = [found[key] for key, role in roles.items() if role == "masks" and key in found]
        placed = {key: found[key] for key, role in roles.items() if role == "instances"}
        columns.append(
            [
                _tile(
                    _as_seen(view, image),
                    [each[at] for each in masks],
                    {key: v[at] for key, v in placed.items()},
                    reading,
                )
                for at, image in enumerate(images)
            ]
        )
    return _sheet(columns)


def _normalisations(stage: Stage) -> list[Normalize]:
    """The branches of a choice end on one scale, so the first stands for them all."""
    if isinstance(stage, Normalize):
        return [stage]
    members = stage._members()[: None if isinstance(stage, Compose) else 1]
    return [each for member in members for each in _normalisations(member)]


def _as_seen(stage: Stage, image: Tensor) -> np.ndarray:
    """(H, W, 3) from 0 to 255. Of other numbers of channels the first is shown."""
    if image.ndim != 3:
        raise InvalidImageSizeError("A preview is of images (C, H, W).")
    image = unmarked(image).cpu()
    for each in reversed(_normalisations(stage)):
        offsets, gains = (torch.tensor(it)[:, None, None] for it in (each._offsets, each._gains))
        image = (image - offsets) / gains
    image = image if len(image) == 3 else image[:1].expand(3, -1, -1)
    return convert(image, torch.uint8).permute(1, 2, 0).numpy().astype(np.float32)


def _tile(
    pixels: np.ndarray, masks: list[Any], placed: Mapping[Any, Any], options: Options
) -> Image.Image:
    sides, planes = pixels.shape[:2], list[Tensor]()
    map_tensors(lambda mask: planes.extend(unmarked(mask).cpu().reshape(-1, *sides)), masks)
    for plane in planes:
        classes = (plane.round() if plane.is_floating_point() else plane).long().numpy()
        # Beside other classes 255 is the usual value to ignore, and alone it is the object.
        values = [each for each in np.unique(classes).tolist() if each]
        for value in values if values == [255] else set(values) - {*_IGNORED}:
            _tint(pixels, classes == value, _colour(value))
    marks = list(_marks(placed, sides, options))
    for colour, mark in marks:
        if isinstance(mark, Tensor):
            _tint(pixels, mark.cpu().numpy() != 0, colour)
    zoom = min(max(1, _LEAST_SIDE // max(sides)), _LARGEST_SIDE / max(sides))
    size = max(1, round(sides[1] * zoom)), max(1, round(sides[0] * zoom))
    how = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BILINEAR
    pen = ImageDraw.Draw(tile := Image.fromarray(pixels.astype(np.uint8)).resize(size, how))
    for colour, mark in marks:
        if isinstance(mark, np.ndarray) and mark.ndim == 2:
            (left, top), (right, bottom) = mark * zoom
            pen.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), None, colour, 2)
        elif isinstance(mark, np.ndarray):
            pen.circle(tuple(mark * zoom), 3, colour, "black")
    return tile


def _marks(
    placed: Mapping[Any, Any], sides: Any, options: Options
) -> Iterator[tuple[_Colour, Any]]:
    """Each instance's corners (2, 2), points (2,) and mask, in a colour of its own."""
    for table in Instances.read([placed], [sides], options, None).tables if placed else ():
        for column in table.columns.values():
            if isinstance(column, Outlines):
                rows = zip(column.measured()[0], table.sides[:, 0] > 0, strict=True)
                yield from ((_colour(row), box) for row, (box, has) in enumerate(rows) if has)
            elif isinstance(column, Points):
                for row, points in enumerate(column.values):
                    yield from ((_colour(row), point[:2]) for point in points if point[2] > 0)
            elif isinstance(column, Masks):
                yield from ((_colour(row), plane) for row, plane in enumerate(column.planes))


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
