"""COCO's encoding of a mask: the lengths of its runs of 0 and of 1, column after column."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._core.errors import InvalidArgumentError, require
from ..._core.tensors import Shape
from .rings import pixels_of_runs

# Each number is up to five characters that say "more follows", and a last one. pycocotools reads
# past the end of any other text.
_COMPRESSED = re.compile(rb"(?:[P-o]{0,5}[0-O])+")


def decoded(encoding: Mapping[str, Any], sides: Shape, name: str) -> np.ndarray:
    """(H, W) in bytes, from a dict with the `size` and the `counts`, as numbers or compressed."""
    size = encoding.get("size")
    if size is None or np.ravel(size).tolist() != list(sides):
        raise InvalidArgumentError(
            f"{name} is a mask of the size {size!r}, and its image has {list(sides)}. Mend it."
        )
    counts = encoding.get("counts")
    if isinstance(counts, (str, bytes)):
        plane = _decompressed(counts.encode() if isinstance(counts, str) else counts, sides)
    else:
        plane = _from_runs(np.asarray(counts), sides)
    if plane is None:
        raise InvalidArgumentError(
            f"{name} has counts that are no runs of its {sides[0]}×{sides[1]} pixels. Mend it."
        )
    return np.ascontiguousarray(plane)


def _from_runs(runs: np.ndarray, sides: Shape) -> np.ndarray | None:
    pixels = sides[0] * sides[1]
    are_lengths = (
        runs.ndim == 1 and runs.dtype.kind in "iu" and ((runs >= 0) & (runs <= pixels)).all()
    )
    if not are_lengths or runs.sum() != pixels:
        return None
    return pixels_of_runs(runs.astype(int)).reshape(sides[::-1]).T


def _decompressed(counts: bytes, sides: Shape) -> np.ndarray | None:
    codec = require("pycocotools.mask", "coco")
    if not _COMPRESSED.fullmatch(counts):
        return None
    try:
        plane = codec.decode({"size": list(sides), "counts": counts})
    except ValueError:
        return None
    # It refuses runs that are too long, but leaves the end of the mask unset after short ones.
    return plane if codec.encode(plane)["counts"] == counts else None


def encoded(plane: np.ndarray, like: Mapping[str, Any]) -> dict[str, Any]:
    """With the kind of counts that `like` has."""
    columns = np.asfortranarray(plane, np.uint8)
    counts: Any
    if isinstance(like["counts"], (str, bytes)):
        counts = require("pycocotools.mask", "coco").encode(columns)["counts"]
        counts = counts.decode() if isinstance(like["counts"], str) else counts
    else:
        changes = np.flatnonzero(np.diff(columns.ravel("F"), prepend=0))
        counts = np.diff(changes, prepend=0, append=columns.size).tolist()
    return {**like, "size": list(plane.shape), "counts": counts}
