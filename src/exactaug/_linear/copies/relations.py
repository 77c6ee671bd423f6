"""From the searches and the groups that are given, to who belongs with whom."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..samples import classes_in
from .equal import first_equal, may_agree_by_chance, random_projection
from .look_alikes import look_alikes, most_of_a_class
from .pictures import aligned_copies, are_pictures, thumbnails

_NO_LINKS = np.zeros((2, 0), np.int64)


class Copies(StrEnum):
    """What is searched for: copies and look-alikes, equal values alone, or nothing."""

    auto = "auto"
    exact = "exact"
    none = "none"


class Traits(NamedTuple):
    """What tells who belongs together. `given` has the user's name for each sample's group."""

    projections: Tensor
    thumbnails: Tensor | None
    classes: np.ndarray
    given: list[Any] | None

    @staticmethod
    def of(
        images: Tensor, targets: Tensor | None, given: list[Any] | None, aligns: bool
    ) -> "Traits":
        assert targets is not None
        has_thumbnails = aligns and len(images) > 0 and are_pictures(images.shape[1:])
        small = thumbnails(images) if has_thumbnails else None
        return Traits(random_projection(images), small, classes_in(targets), given)

    @staticmethod
    def joined(parts: Sequence["Traits"]) -> "Traits":
        """A sample of a part that names no groups is a group of its own."""
        parts = [part for part in parts if len(part.classes)] or parts
        if len(parts) == 1:
            return parts[0]
        given = None
        if any(part.given for part in parts):
            given = [name for part in parts for name in part.given or _strangers(part)]
        small = [part.thumbnails for part in parts if part.thumbnails is not None]
        return Traits(
            torch.cat([part.projections for part in parts]),
            torch.cat(small) if len(small) == len(parts) else None,
            np.concatenate([part.classes for part in parts]),
            given,
        )


def _strangers(part: Traits) -> list[object]:
    return [object() for _ in part.classes]


class Relations(NamedTuple):
    """Three numberings of the samples, each coarser than the one before."""

    copies: np.ndarray
    certain: np.ndarray
    """Copies, joined with the given groups."""
    cautious: np.ndarray
    """With the look-alikes too, unless groups were given."""


def relations_of(parts: Sequence[Traits], copies: Copies) -> list[Relations]:
    """For each part, with numbers that hold over all the parts."""
    found = _relations(Traits.joined(parts), copies)
    ends = np.cumsum([len(part.classes) for part in parts])[:-1]
    return [Relations(*own) for own in zip(*(np.split(each, ends) for each in found), strict=True)]


def _relations(traits: Traits, copies: Copies) -> Relations:
    count = len(traits.classes)
    of_copies = alike = _NO_LINKS
    if copies != Copies.none:
        of_copies, distinct = _equal_rows(traits.projections)
        # The fit names a sample that is not finite.
        if copies == Copies.auto and len(distinct) > 2 and traits.projections.sum().isfinite():
            classes = traits.classes[distinct]
            if traits.thumbnails is not None:
                edited = _edited_pictures(_rows_of(traits.thumbnails, distinct), classes)
                of_copies = np.hstack([of_copies, distinct[edited]])
            if traits.given is None:
                found = look_alikes(_rows_of(traits.projections, distinct), classes)
                alike = distinct[np.hstack([_NO_LINKS, *found])]
    given = _NO_LINKS if traits.given is None else links_within(numbered(traits.given))
    return Relations(
        components(count, of_copies),
        components(count, of_copies, given),
        components(count, of_copies, given, alike),
    )


def _equal_rows(projections: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The links among exact copies, and one row for each sample that is left to search. Rows that
    agree by chance are neither."""
    rows = np.arange(len(projections))
    firsts = first_equal(projections)
    is_repeated = np.bincount(firsts, minlength=len(rows))[firsts] > 1
    by_chance = is_repeated & may_agree_by_chance(projections) if is_repeated.any() else is_repeated
    links = np.stack([rows, firsts])[:, is_repeated & ~by_chance]
    return links, rows[(firsts == rows) & ~by_chance]


def _rows_of(values: Tensor, rows: np.ndarray) -> Tensor:
    return values if len(rows) == len(values) else values[rows]


def _edited_pictures(pictures: Tensor, classes: np.ndarray) -> np.ndarray:
    """Links among copies, but for pictures that make up much of their class."""
    links = aligned_copies(pictures)
    of_one_class = links[:, classes[links[0]] == classes[links[1]]]
    families = components(len(pictures), of_one_class)
    is_typical = np.bincount(families)[families] > most_of_a_class(classes)
    return links[:, ~is_typical[links].any(0)]


def numbered(names: Sequence[Any]) -> np.ndarray:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def links_within(groups: np.ndarray) -> np.ndarray:
    """From each sample to the first of its group."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(groups)), firsts[members]])


def components(count: int, *links: np.ndarray) -> np.ndarray:
    """A number for each of `count` rows, which those that the links connect share."""
    pairs = np.hstack(links)
    if not pairs.size:
        return np.arange(count)
    # `import exactaug` must not load SciPy.
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    _, numbers = csgraph.connected_components(graph, directed=False)
    return np.asarray(numbers, np.int64)
