"""A data set as the command sees it, whatever it was read from."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .._core.tensors import Shape
from .tables.numerals import Lookup

MAX_SIDE = 2048
UNKNOWN = -1
"""The class of a sample without a label. In a regression, its value is NaN."""
_VALUES_IN_A_BATCH = 2**22
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


class Request(NamedTuple):
    """How to read. `shape` is what a model demands; `size` is the side that the user asked for;
    `default_size` serves large pictures and mixed sizes, or with `always_resize` all.

    `columns`, `classes`, `fitted_target` and `value_range` are those of the training data, which
    other data must match. Of several splits in such data, `wanted_split` is read.
    """

    size: int | None = None
    limit: int | None = None
    channels: str | None = None
    skip_broken: bool = False
    target: str | None = None
    task: Task | None = None
    labels: Path | None = None
    shape: Shape | None = None
    default_size: int | tuple[int, int] = 32
    always_resize: bool = False
    needs_labels: bool = False
    columns: list[str] | None = None
    classes: list[str] | None = None
    fitted_target: str | None = None
    value_range: list[float] | None = None
    wanted_split: str = "test"

    @property
    def sides(self) -> tuple[int, int]:
        """The height and width to resize to."""
        size = self.size or self.default_size
        return (size, size) if isinstance(size, int) else size

    def split_order(self, training: bool) -> tuple[str, ...]:
        if training:
            return "train", "test", "val"
        return ("test", "val", "train") if self.wanted_split == "test" else ("val", "train", "test")


class Rows(NamedTuple):
    images: Tensor
    labels: Tensor | None
    names: list[str]


class Split:
    """Samples that can be read again and again, a batch at a time. A subclass gives `_read`.

    `labels` are the places of classes, or floats. `identifiers` are from a table's own column.
    """

    identifiers: list[str] | None = None

    def __init__(self, names: Sequence, labels: np.ndarray | None, shape: Shape) -> None:
        self.names, self.labels, self.shape = names, labels, shape
        self.order = np.arange(len(names))
        self.broken: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.readable if self.broken else self.order)

    def only(self, rows: np.ndarray) -> Self:
        part = copy.copy(self)
        part.order = rows
        return part

    @property
    def has_classes(self) -> bool:
        return self.labels is not None and self.labels.dtype.kind != "f"

    @property
    def readable(self) -> np.ndarray:
        """The rows that `batches` gave, in its order."""
        return self.order[~np.isin(self.order, list(self.broken))]

    @property
    def known_labels(self) -> np.ndarray:
        assert self.labels is not None
        return self.labels[self.readable]

    def _read(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The images of those of `rows` that can be read, and which they are."""
        raise NotImplementedError

    def shuffle(self, limit: int | None) -> None:
        """A fixed random order whose first `limit` samples have the classes in proportion."""
        order = np.random.default_rng(0).permutation(len(self.names))
        if limit is not None and self.labels is not None and self.has_classes:
            rank, sizes = _ranks_in_class(self.labels[order])
            order = order[np.sort(np.argsort(rank / sizes, kind="stable")[:limit])]
        self.order = order[:limit]

    def examples(self, count: int) -> Rows:
        """A few samples, of as many classes as possible."""
        rows = self.readable
        if self.labels is not None and self.has_classes:
            rows = rows[np.lexsort((self.labels[rows], _ranks_in_class(self.labels[rows])[0]))]
        return self.take(rows[:count])

    def batches(self) -> Iterator[Rows]:
        step = max(1, min(_VALUES_IN_A_BATCH // int(np.prod(self.shape)), 4096))
        for start in range(0, len(self.order), step):
            batch = self.take(self.order[start : start + step])
            if len(batch.images):
                yield batch

    def take(self, rows: np.ndarray) -> Rows:
        images, rows = self._read(rows)
        labels = None if self.labels is None else torch.from_numpy(self.labels[rows])
        return Rows(images, labels, [str(self.names[row]) for row in rows])


@dataclass
class Dataset:
    """`notes` tell the user what was decided for them. `columns` and `target` are a table's.
    `value_range` is what was read as 0 to 1, where the files' own type does not say.
    `spreads` are the standard deviations of columns whose scales are unlike."""

    name: str
    train: Split
    test: Split | None
    classes: list[str] | None
    notes: list[str] = field(default_factory=list)
    columns: list[str] | None = None
    target: str | None = None
    validation: Split | None = None
    value_range: list[float] | None = None
    spreads: np.ndarray | None = None

    @property
    def is_regression(self) -> bool:
        return self.train.labels is not None and not self.train.has_classes

    @property
    def noun(self) -> str:
        return "sample" if self.train.shape[1] == 1 else "image"

    @property
    def held_out(self) -> Split:
        """What choices are scored on: the validation data, or the training data in folds."""
        return self.validation or self.train

    @property
    def held_out_name(self) -> str:
        return "validation" if self.validation else "cross-validated"

    @property
    def scored_on(self) -> str:
        kind = "test" if self.test else "validation" if self.validation else "held-out training"
        return f"{kind} {self.noun}s"

    def renumber(self, classes: list[str]) -> None:
        """Count the classes as `classes` does. Any others follow those."""
        if self.classes is None or self.train.labels is None:
            return
        known = Lookup(classes)
        joined = [*classes, *(name for name in self.classes if known.get(name) is None)]
        places = np.array([*map(Lookup(joined).get, self.classes), UNKNOWN])
        self.classes, self.train.labels = joined, places[self.train.labels]

    def skipped(self) -> list[str]:
        return [
            why
            for split in (self.train, self.validation, self.test)
            if split is not None
            for why in split.broken.values()
        ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """The ends of a long list, where a table has its identifiers and targets."""
    if len(names) <= most:
        return ", ".join(names)
    return ", ".join([*names[: most // 2], f"{len(names) - most:,} more", *names[-(most // 2) :]])


def split_named(word: str) -> str | None:
    return _SPLIT_NAMES.get(word.lower())


def _ranks_in_class(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many of its class come before it, and how many there are."""
    sizes, by_class = np.bincount(labels), np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[by_class] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[by_class]]
    return ranks, sizes[labels]
