"""Masks that lie beside their pictures, and are no samples.

Files are masks if their names differ from other pictures' in one and the same way, and they hold
a few flat levels where those others hold many.
"""

import posixpath
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from .._core.pictures.decoding import File
from .._linear.files import read_each

_WORD = re.compile(r"[^\W\d_]+")
_SEPARATORS = re.compile(r"[\W_]+")
_FEWEST_FILES, _LEAST_SHARE, _FILES_OPENED = 3, 0.1, 5
_MOST_LEVELS = 16
_LEAST_FLAT = 0.9  # which allows for the ringing of a mask that was saved as a JPEG


def masks_among(root: Path, names: list[str]) -> list[str]:
    masks: set[str] = set()
    for mark, marked in _by_mark(names).items():
        if not max(_FEWEST_FILES, _LEAST_SHARE * len(names)) <= len(marked) < len(names):
            continue
        partners = _partners(mark, marked, names)
        if 2 * len(partners) <= len(marked):
            continue
        tried = list(partners)[:: max(1, len(partners) // _FILES_OPENED)][:_FILES_OPENED]
        if _are_flat(root, tried) > 0.5 > _are_flat(root, [partners[name] for name in tried]):
            masks.update(marked)
    return sorted(masks)


def _by_mark(names: list[str]) -> dict[str, list[str]]:
    """The files that have each word of a name, each extension, and each folder of masks."""
    found = defaultdict(list)
    for name in names:
        folder, _, file = name.casefold().rpartition("/")
        marks = set(_WORD.findall(file))
        # Any other folder may be a class, such as one of drawings.
        marks |= {f"{each}/" for each in folder.split("/") if "mask" in each}
        for mark in marks:
            found[mark].append(name)
    return found


def _partners(mark: str, marked: list[str], names: list[str]) -> dict[str, str]:
    """For marked files, the unmarked picture whose name is theirs but for a word."""
    is_in_a_folder = mark.endswith("/")
    is_marked = set(marked)

    def keys(name: str, without: str | None) -> list[tuple[str, str]]:
        folder, file = posixpath.split(posixpath.splitext(name.casefold())[0])
        place = "" if is_in_a_folder else folder
        words = [without] if without else ["", *_WORD.findall(file)]
        return [(place, _SEPARATORS.sub("", file.replace(word, ""))) for word in words]

    pictures = {key: name for name in names if name not in is_marked for key in keys(name, None)}
    own_keys = {name: keys(name, mark)[0] for name in marked}
    return {name: pictures[key] for name, key in own_keys.items() if key in pictures}


def _are_flat(root: Path, names: list[str]) -> float:
    """The share of the files that are. One that cannot be read is for the fit to report."""
    found = read_each([root / name for name in names], _is_flat, on_error=lambda *_: None)
    return sum(found) / len(names)


def _is_flat(file: File) -> bool:
    _, counts = np.unique(file.pixels().sum(2, np.float32), return_counts=True)
    return bool(np.sort(counts)[-_MOST_LEVELS:].sum() >= _LEAST_FLAT * counts.sum())
