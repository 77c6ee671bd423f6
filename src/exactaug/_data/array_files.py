"""Files of arrays (.npz, .npy and IDX), and which array is which."""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from .._core.errors import ExactAugError, InvalidFileError
from .dataset import check_size, split_named

Arrays = dict[tuple[str, str], np.ndarray]
"""By split ("train", "test" or "val") and role ("images" or "labels")."""

_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "inputs", "features", "signals"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
_IDX_NAME = re.compile(r"(idx\d|ubyte)(\.gz)?$|\.idx(\.gz)?$", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_array_file(path: Path) -> bool:
    named = path.suffix.lower() in (".npz", ".npy") or _IDX_NAME.search(path.name)
    return bool(named) and not path.name.startswith(".") and path.is_file()


def read_file(path: Path) -> Arrays:
    """An .npz file, or one array of images with its labels if they lie beside it."""
    if path.suffix.lower() != ".npz":
        split, role = _meaning(path.name)
        labels = [
            each
            for each in sorted(path.parent.iterdir())
            if role == "images"
            and is_array_file(each)
            and _meaning(each.name) == (split, "labels")
            and each.suffix.lower() == path.suffix.lower()
        ]
        beside = {("train", "labels"): _read_array(labels[0])} if len(labels) == 1 else {}
        return {("train", "images"): _read_array(path), **beside}
    with _reading(path), zipfile.ZipFile(path) as archive:
        check_size(path, sum(entry.file_size for entry in archive.infolist()))
    with _reading(path), np.load(path, allow_pickle=False) as arrays:
        found = _sorted_out(path, {key: partial(arrays.__getitem__, key) for key in arrays})
        # NumPy hands back the bytes of an entry whose header it does not know.
        if not all(isinstance(each, np.ndarray) for each in found.values()):
            raise ValueError("an entry has no array's header")
        return found


def read_folder(root: Path, files: list[Path]) -> Arrays:
    if len(files) == 1:
        return read_file(files[0])
    # A file and its gzipped copy share a name here, and count once.
    return _sorted_out(
        root, {re.sub(r"(?i)\.gz$", "", file.name): partial(_read_array, file) for file in files}
    )


def _meaning(name: str) -> tuple[str, str | None]:
    spaced = re.sub(r"(?i)(training|train|testing|test|t10k)", r" \1 ", name)
    words = re.findall(r"[a-z0-9]+", spaced.lower())
    split = next(filter(None, map(split_named, words)), "train")
    if {"names", "name"}.intersection(words):
        return split, None
    role = (
        "labels"
        if _LABEL_WORDS.intersection(words)
        else "images"
        if _IMAGE_WORDS.intersection(words)
        else None
    )
    return split, role


def _sorted_out(source: Path, readers: dict[str, Callable[[], np.ndarray]]) -> Arrays:
    meanings = {name: _meaning(name) for name in readers}
    if len(readers) == 1 or set(readers) == {"arr_0", "arr_1"}:
        meanings = dict(
            zip(sorted(readers), [("train", "images"), ("train", "labels")], strict=False)
        )
    if {"data", "images"} <= set(meanings):  # scikit-learn keeps a flat copy beside the images
        del meanings["data"]
    known = [(split, role) for split, role in meanings.values() if role]
    if len(set(known)) < len(known) or not any(role == "images" for _, role in known):
        raise InvalidFileError(
            f"Cannot tell which arrays of {source} are the images and the labels: it has "
            f"{', '.join(readers) or 'none'}. Name them x_train, y_train, x_test and y_test."
        )
    return {(split, role): readers[name]() for name, (split, role) in meanings.items() if role}


def _read_array(path: Path) -> np.ndarray:
    with _reading(path):
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zeros, code, axes = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _IDX_TYPES:
                raise ValueError("it has no IDX header")
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            dtype = np.dtype(_IDX_TYPES[code])
            size = check_size(path, math.prod(shape) * dtype.itemsize)
            if len(content := file.read(size)) < size:
                raise EOFError("it ends early")
            return np.frombuffer(content, dtype).reshape(shape)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ExactAugError:
        raise
    except Exception as error:  # NumPy, zipfile and their parsers raise many kinds
        if re.search("Python objects|pickle", str(error)):
            raise InvalidFileError(
                f"{path} holds pickled Python objects, which are never loaded. Save plain arrays "
                "of numbers or text."
            ) from error
        raise InvalidFileError(
            f"Cannot read {path}: it is truncated or damaged ({error})."
        ) from error
