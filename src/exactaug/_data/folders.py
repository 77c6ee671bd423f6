"""Folders of pictures: one for each class, with or without train and test above them, or flat."""

import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._core.errors import ExactAugError, InvalidFileError
from .._core.pictures.decoding import EXTENSIONS, File
from .._core.pictures.for_fits import extremes, pixels_for_fit, white_in
from .._core.tensors import Shape
from .._linear.features.choice import typical_side
from .._linear.files import fitted_sides, read_each, size_for_networks
from .dataset import Dataset, Request, Split, Task, counted, range_with_a_note, split_named
from .sample_names import offer_subfolders
from .tables.layout import Lookup
from .targets import set_labels

_LARGEST_SIDE_SHOWN = 256
_CACHE_BYTES = 2**26
_ADVICE = "Remove, shrink or convert it, or pass --skip-broken."
_Found = TypeVar("_Found")


class FileSplit(Split):
    """Decodes on threads, as it is read. A small data set stays in memory once it is decoded."""

    key = "file"

    def __init__(self, root: Path, names: list[str], request: Request) -> None:
        super().__init__(names, None, ())
        self.root, self.skip_broken = root, request.skip_broken
        self._is_whole = request.is_whole
        self._cache: dict[int, np.ndarray] = {}

    def reshaped(self, shape: Shape) -> Self:
        other = super().reshaped(shape)
        other._cache = {}
        return other

    def survey(self, read: Callable[[File], _Found]) -> list[_Found]:
        return list(self._each(read, self.order).values())

    def to_look_at(self) -> Tensor:
        side = min(max(self.survey(lambda file: min(file.header.sides))), _LARGEST_SIDE_SHOWN)
        if side <= min(self.shape[1:]):
            return self.whole().images
        sides = [round(each * side / min(self.shape[1:])) for each in self.shape[1:]]
        return self.reshaped((self.shape[0], *sides)).whole().images

    def _read(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        wanted = [row for row in rows if row not in self._cache]
        found = self._each(
            lambda file: pixels_for_fit(file, self.shape, self.value_range, self._is_whole), wanted
        )
        if len(self.order) * math.prod(self.shape) <= _CACHE_BYTES:
            found = self._cache = self._cache | found
        rows = rows[[row in found for row in rows]]
        images = np.empty((len(rows), *self.shape), np.float32 if self.value_range else np.uint8)
        for position, row in enumerate(rows):
            images[position] = found[row]
        return torch.from_numpy(images), rows

    def _each(self, read: Callable[[File], _Found], rows: Iterable[int]) -> dict[int, _Found]:
        readable = [row for row in rows if row not in self.broken]

        def note_broken(place: int, error: ExactAugError) -> None:
            self.broken[readable[place]] = str(error).rpartition(". ")[0]

        paths = [self.root / self.names[row] for row in readable]
        results = read_each(paths, read, _ADVICE, note_broken if self.skip_broken else None)
        if not len(self):
            raise InvalidFileError(f"None of the images in {self.root} can be read.")
        whole = [row for row in readable if row not in self.broken]
        return dict(zip(whole, results, strict=True))


def pictures_in(root: Path) -> list[str]:
    """Every picture below `root`, as sorted relative paths, without hidden files and folders."""

    def refuse(error: OSError) -> None:
        raise InvalidFileError(f"Cannot list {error.filename}: {error.strerror}.")

    found, seen = [], set()
    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in ("__MACOSX", "@eaDir")
            and os.path.realpath(os.path.join(folder, name)) not in seen
        ]
        prefix = Path(folder).relative_to(root)
        found += [
            (prefix / name).as_posix()
            for name in files
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in EXTENSIONS
        ]
    return sorted(found)


def read_in_order(root: Path, names: list[str], request: Request) -> Dataset:
    """Pictures for a model. They have labels if some level of folders is named for its classes."""
    if request.wanted_split == "val":
        splits = _by_split({name: name.split("/") for name in names}, [])
        names = list(splits["val" if "val" in splits else "train"])
    dataset, known = Dataset([], FileSplit(root, names, request)), Lookup(request.classes or ())
    folders = [name.split("/")[:-1] for name in names]
    levels = Counter(
        level for path in folders for level, name in enumerate(path) if known.get(name) is not None
    )
    if levels:
        level = levels.most_common(1)[0][0]
        labels = np.array([path[level] if level < len(path) else "" for path in folders])
        set_labels(dataset, [labels], Task.classification, request)
        below = ["".join(path[level + 1 : level + 2]) for path in folders]
        offer_subfolders(dataset.train, below)
    return dataset


def read_labelled(root: Path, names: list[str], request: Request) -> Dataset:
    """The top folders are the classes, or the splits above them. Flat folders have no labels."""
    notes: list[str] = []
    paths = {name: name.split("/") for name in names}
    # An archive often unpacks into one more folder.
    while len(tops := {parts[0] for parts in paths.values()}) == 1 and (
        not split_named(min(tops)) and min(map(len, paths.values())) > 2
    ):
        paths = {name: parts[1:] for name, parts in paths.items()}
    splits = _by_split(paths, notes)
    train = splits["train"]
    labelled = {name for name, rest in splits.items() if max(map(len, rest.values())) > 1}
    held_out = next((name for name in ("test", "val") if name in labelled), None)
    classes = sorted({_class_name(parts[0]) for parts in train.values() if len(parts) > 1})
    dataset = Dataset(notes, _split(root, train, classes, request, notes), classes=classes or None)
    if held_out and classes:
        dataset.test = _split(root, splits[held_out], classes, request, notes)
        if held_out == "val":
            notes.append("The validation folder serves as the test set; --validation changes that.")
    for split, own in zip(dataset.splits, (train, splits.get(held_out or "", {})), strict=False):
        offer_subfolders(split, ["".join(own[name][1:-1][:1]) for name in split.names])
    unused = set(splits) - {"train", held_out if dataset.test is not None else ""}
    for name in sorted(unused):
        flat = name if name not in labelled else None if classes else "train"
        why = f"{flat} has no class folders" if flat else "there is a test folder"
        notes.append(f"The {name} folder is not used, since {why}.")
    return dataset


def _by_split(paths: dict[str, list[str]], notes: list[str]) -> dict[str, dict[str, list[str]]]:
    splits: dict[str, dict[str, list[str]]] = {}
    named = _split_folders({parts[0] for parts in paths.values() if len(parts) > 1})
    for name, parts in paths.items():
        split = named.get(parts[0]) if len(parts) > 1 else None
        is_doubled = len(parts) > 3 and parts[0].casefold() == parts[1].casefold()
        splits.setdefault(split or "other", {})[name] = parts[1 + is_doubled :]
    others = splits.pop("other", {})
    # A flat folder named "train" among others is a class: the vehicle.
    if "train" not in splits or (
        others and all(len(parts) == 1 for parts in splits["train"].values())
    ):
        only = next(iter(splits.values())) if len(splits) == 1 and not others else paths
        return {"train": only}
    if others:
        notes.append(f"Not used: {counted(len(others), 'image')} outside the split folders.")
    return splits


def _split_folders(folders: set[str]) -> dict[str, str | None]:
    """The split that each names. Names such as `training_set` and `seg_test` count where most of
    the folders are such, since `freight_train` among other classes is a class."""
    loose = {
        name: split_named(found[0])
        for name in folders
        if (found := re.search(r"train|test|(?<![a-z])val(?=id|set|[^a-z]|$)", name.lower()))
    }
    kinds = set(loose.values())
    if "train" in kinds and 1 < len(kinds) == len(loose) > len(folders) / 2:
        return loose
    return {name: split_named(name) for name in folders}


def _split(
    root: Path, paths: dict[str, list[str]], classes: list[str], request: Request, notes: list[str]
) -> FileSplit:
    if not classes:
        return FileSplit(root, list(paths), request)
    names = [name for name, parts in paths.items() if len(parts) > 1]
    if loose := len(paths) - len(names):
        notes.append(f"Not used: {counted(loose, 'image')} beside the class folders.")
    split, find = FileSplit(root, names, request), cache(Lookup(classes).get)
    labels = [find(_class_name(paths[name][0])) for name in names]
    if None in labels:
        name = names[labels.index(None)]
        raise InvalidFileError(
            f"{root / name} is of the class {paths[name][0]!r}, which has no training images. "
            "Rename or remove its folder."
        )
    split.labels = np.array(labels)
    return split


def _class_name(folder: str) -> str:
    """macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", folder)


def settle_pixels(dataset: Dataset, request: Request) -> None:
    """Decide the shape and the scale that the pictures are read to."""
    shape, dataset.value_range = request.shape, request.value_range
    if shape is None:
        assert isinstance(dataset.train, FileSplit)
        headers = dataset.train.survey(
            lambda file: (file.header.channels, file.header.sides, white_in(file))
        )
        counts, sides, whites = map(set, zip(*headers, strict=True))
        dataset.train.stored_side = typical_side(header[1] for header in headers)
        if request.value_range is None:
            survey = partial(dataset.train.survey, extremes)
            dataset.value_range = range_with_a_note(whites, survey, request, dataset.notes)
        dataset.array_scale = None if dataset.value_range else 255
        asked = request.sides
        each = [header[1] for header in headers]
        shape = (max(counts), *(asked or fitted_sides(each, request.common_sides)))
        if not asked and sides != {shape[1:]}:
            dataset.notes.append(
                f"The images are scaled whole to {shape[1]}×{shape[2]}; --size changes that."
            )
        size = size_for_networks(sides, shape)
        dataset.train.size_for_networks = size and (asked or size)
    elif len(shape) != 3:
        raise InvalidFileError(
            f"The model takes samples of shape {shape}, which pictures cannot give. Pass an array."
        )
    for split in dataset.splits:
        split.shape, split.value_range = shape, dataset.value_range
