"""A data set as the command sees it, whatever it was read from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._pixels import Shape

MAX_SIDE = 2048
_VALUES_IN_A_BATCH = 2**22
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


class Request(NamedTuple):
    """How to read. `shape` is what a model demands; `size` is the side that the user asked for;
    `default_size` serves large pictures and mixed sizes, or with `always_resize` all."""

    size: int | None = None
    shape: Shape | None = None
    default_size: int = 32
    always_resize: bool = False
    limit: int | None = None
    channels: str | None = None
    skip_broken: bool = False


class Rows(NamedTuple):
    images: Tensor
    labels: Tensor | None
    names: list[str]


class Split:
    """Samples that can be read again and again, a batch at a time. A subclass gives `_read`."""

    def __init__(self, names: Sequence, labels: np.ndarray | None, shape: Shape) -> None:
        self.names, self.labels, self.shape = names, labels, shape
        self.order = np.arange(len(names))
        self.broken: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.order) - len(self.broken)

    def _read(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The images of those of `rows` that can be read, and which they are."""
        raise NotImplementedError

    def shuffle(self, limit: int | None) -> None:
        """A fixed random order whose first `limit` samples have the classes in proportion."""
        order = np.random.default_rng(0).permutation(len(self.names))
        if limit is not None and self.labels is not None:
            rank, sizes = _ranks_in_class(self.labels[order])
            order = order[np.sort(np.argsort(rank / sizes, kind="stable")[:limit])]
        self.order = order[:limit]

    def examples(self, count: int) -> Rows:
        """A few samples, of as many classes as possible."""
        rows = self.order[~np.isin(self.order, list(self.broken))]
        if self.labels is not None:
            rows = rows[np.lexsort((self.labels[rows], _ranks_in_class(self.labels[rows])[0]))]
        return self._rows(rows[:count])

    def batches(self) -> Iterator[Rows]:
        step = max(1, min(_VALUES_IN_A_BATCH // int(np.prod(self.shape)), 4096))
        for start in range(0, len(self.order), step):
            batch = self._rows(self.order[start : start + step])
            if len(batch.images):
                yield batch

    def _rows(self, rows: np.ndarray) -> Rows:
        images, rows = self._read(rows)
        labels = None if self.labels is None else torch.from_numpy(self.labels[rows])
        return Rows(images, labels, [str(self.names[row]) for row in rows])


@dataclass
class Dataset:
    """`notes` tell the user what was decided for them."""

    name: str
    train: Split
    test: Split | None
    classes: list[str] | None
    notes: list[str] = field(default_factory=list)

    def skipped(self) -> list[str]:
        return [
            why
            for split in (self.train, self.test)
            if split is not None
            for why in split.broken.values()
        ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def split_named(word: str) -> str | None:
    return _SPLIT_NAMES.get(word.lower())


def _ranks_in_class(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many of its class come before it, and how many there are."""
    sizes, by_class = np.bincount(labels), np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[by_class] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[by_class]]
    return ranks, sizes[labels]
