"""YOLO's labels: a line for each object, with its class and then shares of the image's sides.

Those are a box's centre and sides, or the points of a polygon, or a box and then keypoints, each
with or without a visibility. A file does not say which.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...._core.errors import InvalidFileError, warn
from ...targets.box_formats import ROTATED
from ...targets.options import Options
from .objects import ClassNumbers, Marked, Objects

_BOX = 5
_LEAST_POLYGON = 7
_ROTATED_BOX = 9
_LARGEST_SHARE = 2
_LOOSE_FIT = 0.05
Lines = dict[int, np.ndarray]
"""The numbers of each line of a file that has any, by the line's own number."""


def read(
    targets: Sequence[Any], images: list[Marked], classes: ClassNumbers, kind: str, options: Options
) -> list[Objects]:
    """`kind` is "segments", "pose", or empty if it is not stated."""
    files = [_lines(target, image) for target, image in zip(targets, images, strict=True)]
    longer = [line for lines in files for line in lines.values() if len(line) > _BOX]
    if options.box_format in ROTATED:
        kind = "rotated"
    elif not kind:
        kind = "pose" if len(options.flip_pairs) or _are_poses(longer) else "segments"
    width = 3 if _have_visibilities(longer) else 2
    return [
        _objects(lines, image, classes, kind, width)
        for lines, image in zip(files, images, strict=True)
    ]


def _lines(target: Any, image: Marked) -> Lines:
    if isinstance(target, (str, os.PathLike)):
        target = _contents(Path(target), image)
    if isinstance(target, bytes):
        text = target.decode("utf-8-sig", "replace")
        target = [line.replace(",", " ").split() for line in text.splitlines()]
    rows = target.tolist() if hasattr(target, "tolist") else target
    if rows is None:
        return {}
    if not isinstance(rows, (list, tuple)):
        image.refuse("the target", f"is {target!r:.80}. Pass a label file's path, or an array.")
    if rows and isinstance(rows[0], (int, float)):  # as NumPy loads a file of one line
        rows = [rows]
    lines = {}
    for number, row in enumerate(rows, 1):
        try:
            line = np.asarray(row, float)
        except (TypeError, ValueError):
            line = np.array(np.nan)
        if line.ndim != 1 or not np.isfinite(line).all():
            image.refuse(f"line {number}", f"is {row!r:.80}. It must hold only finite numbers.")
        if len(line):
            lines[number] = line
    return lines


def _contents(path: Path, image: Marked) -> bytes:
    """An image with no objects need have no file. Without the folder, the path is a mistake."""
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        if isinstance(error, FileNotFoundError) and path.suffix == ".txt" and path.parent.is_dir():
            return b""
        raise InvalidFileError(f"Cannot read the labels of {image.name}: {error}.") from None


def _have_visibilities(lines: list[np.ndarray]) -> bool:
    """Whether they are a box and then triples, each of which ends in 0, 1 or 2."""
    lengths = {len(line) for line in lines}
    if len(lengths) != 1 or (lengths.pop() - _BOX) % 3:
        return False
    return bool(np.isin(np.stack(lines)[:, _BOX + 2 :: 3], (0, 1, 2)).all())


def _are_poses(lines: list[np.ndarray]) -> bool:
    """Whether the first four shares of each line are a box around the points that follow.

    Read so, a polygon would have one of its own points for the box's centre, and could hardly
    reach over half of that box both ways.
    """
    if _have_visibilities(lines):
        return True
    lengths = {len(line) for line in lines}
    if len(lengths) != 1 or lengths.pop() % 2 == 0:
        return False
    stack = np.stack(lines)
    centres, sides = stack[:, None, 1:3], stack[:, None, 3:_BOX]
    points = stack[:, _BOX:].reshape(len(stack), -1, 2)
    points = np.where((points > 0).any(2, keepdims=True), points, centres)
    are_inside = (np.abs(points - centres) <= sides * (0.5 + _LOOSE_FIT)).all()
    if not are_inside or not (np.ptp(points, axis=1) > sides[:, 0] / 2).all(1).any():
        return False
    warn(
        "YOLO's lines are read as boxes with keypoints, since the points lie in those boxes. State "
        'it with annotations="yolo-pose", or else pass annotations="yolo-segments".'
    )
    return True


def _objects(lines: Lines, image: Marked, classes: ClassNumbers, kind: str, width: int) -> Objects:
    """`width` is how many numbers a keypoint has."""
    corners, labels, outlines, keypoints = [], [], [], []
    for number, line in lines.items():
        place = f"line {number}"
        _check_length(len(line), kind, width, image, place)
        labels.append(_label(line[0], classes, image, place))
        is_polygon = kind != "pose" and len(line) > _BOX
        points = line[_BOX:].reshape(-1, width) if kind == "pose" else np.zeros((0, width))
        shares = line[1:] if is_polygon else np.append(line[1:_BOX], points[:, :2])
        if np.abs(shares).max() > _LARGEST_SHARE:
            image.refuse(
                place, f"holds {np.abs(shares).max():g}. Pass shares of the image's sides."
            )
        pixels = shares.reshape(-1, 2) * image.size
        if not is_polygon and (pixels[1] < 0).any():
            image.refuse(place, "has a box with a negative side. Mend it.")
        if kind == "rotated":
            corners.append(pixels)
        elif is_polygon:
            corners.append([pixels.min(0), pixels.max(0)])
        else:
            corners.append([pixels[0] - pixels[1] / 2, pixels[0] + pixels[1] / 2])
        outlines.append(pixels if is_polygon else None)
        if kind == "pose":
            # Without a visibility, a point that was not marked lies at 0 or below.
            shows = points[:, 2] if width == 3 else 2 * ((points >= 0).all(1) & points.any(1))
            keypoints.append(np.column_stack([pixels[2:], shows]))

    has_polygons = any(each is not None for each in outlines)
    has_outlines = kind == "segments" and (has_polygons or not lines)
    boxes = np.reshape(corners, (len(labels), 4 if kind == "rotated" else 2, 2))
    points_of_all = _padded(keypoints, image)
    return Objects(boxes, labels, {}, outlines if has_outlines else None, points_of_all)


def _padded(keypoints: list[np.ndarray], image: Marked) -> np.ndarray | None:
    """A line with only a box gets hidden keypoints."""
    counts = {len(points) for points in keypoints} - {0}
    if len(counts) > 1:
        image.refuse("the lines", f"have {sorted(counts)} keypoints. Give each the same number.")
    if not counts:
        return None
    hidden = np.zeros((counts.pop(), 3))
    return np.stack([points if len(points) else hidden for points in keypoints])


def _check_length(length: int, kind: str, width: int, image: Marked, place: str) -> None:
    if kind == "rotated":
        fits, wanted = length == _ROTATED_BOX, "the 8 of a rotated box's corners"
    elif kind == "pose":
        fits = length >= _BOX and (length - _BOX) % width == 0
        wanted = "the 4 of a box, and for each keypoint 2, or 3 that end in 0, 1 or 2"
    else:
        fits = length == _BOX or (length >= _LEAST_POLYGON and length % 2 == 1)
        wanted = "the 4 of a box, or 2 for each point of a polygon"
    if not fits:
        image.refuse(place, f"has {length} numbers. It must have a class, and then {wanted}.")


def _label(given: float, classes: ClassNumbers, image: Marked, place: str) -> int:
    if given < 0 or not given.is_integer():
        image.refuse(place, f"begins with {given:g}. It must begin with the number of its class.")
    labels = classes.labels
    if labels and all(isinstance(name, str) for name in labels):
        # A file's number is a place in the list of names.
        names = list(labels)
        return classes.of(names[int(given)] if given < len(names) else int(given), image, place)
    return classes.of(int(given), image, f"the class of {place}")
