"""Who is held out: the groups, the folds, the test of a search, and orders that keep the classes in
proportion. A group is never parted.

`classes` and `groups` are always those of every row of the data. A negative class is none.
"""

import copy
from collections import Counter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.labels import IGNORE_INDEX
from .._core.progress import Progress
from .._moments.pooled.reading import FOLDS, Reading
from .._ops.randomness import private_generator
from .copies.equal import fingerprints, may_agree_by_chance
from .copies.pictures import shape_to_search
from .copies.relations import Copies, Relations, Traits, relations_of
from .samples import Samples, classes_in

_MOST_SEARCHED, _MOST_CLASSES_IN_PROPORTION, _FEWEST_OF_A_CLASS = 300, 20, 5
FEWEST_HELD_OUT, _MOST_HELD_OUT = 5, 2000
_FEWEST_OF_A_GROUP = 10
_VALUES_AHEAD, _MOST_RECENT, _MOST_REMEMBERED = 2**22, 1000, 2**18
_Samples = TypeVar("_Samples", bound=Samples)


class Separated(NamedTuple):
    """Samples that know their groups. `notes` say what was found, and who was left out.
    `surveyed` has the three as they were before that."""

    train: Any
    validation: Any
    test: Any
    notes: list[str]
    surveyed: tuple[Any, Any, Any]


def separated(
    train: _Samples,
    validation: _Samples | None,
    test: _Samples | None,
    progress: Progress,
    copies: Copies = Copies.auto,
) -> Separated:
    """Copies join the given groups. Then the validation samples lose those that have a group in the
    training set, and the test samples those that have one in either. No sample is lost for a
    look-alike."""
    given = train, validation, test
    if all(each.copies is not None for each in given if each):
        return Separated(*given, [], given)
    present = {place: each for place, each in enumerate(given) if each}
    shape = shape_to_search(train.shape, train.stored_side)
    read = [each if shape == train.shape else each.reshaped(shape) for each in present.values()]
    traits = [_traits(each, progress, copies) for each in read]
    relations = dict(zip(present, relations_of(traits, copies), strict=True))
    surveyed = [
        each and _related(each, relations[place], train.are_told_apart)
        for place, each in enumerate(given)
    ]
    kept = list(surveyed)
    notes = _notes_on(relations[0], train.are_told_apart)
    known = relations[0].certain
    for place, name in ((1, "validation"), (2, "test")):
        split = surveyed[place]
        if not split:
            continue
        is_new = ~np.isin(relations[place].certain, known)
        if not is_new.all():
            where = "training or validation" if place == 2 and validation else "training"
            notes.append(
                f"{(~is_new).sum():,} of the {len(split):,} {name} samples have a copy or their "
                f"group among the {where} samples, and are left out of the figures. groups= and "
                "copies= change that."
            )
        if place == 1:
            check_validation(is_new)
        known = np.append(known, relations[place].certain)
        kept[place] = split.only(split.rows[is_new]) if is_new.any() else None
    return Separated(kept[0], kept[1], kept[2], notes, (surveyed[0], surveyed[1], surveyed[2]))


def _traits(samples: Samples, progress: Progress, copies: Copies) -> Traits:
    batches = [
        Traits.of(images, torch.zeros(len(images), device="cpu"), None, copies == Copies.auto)
        for images in samples.counted(progress, "Finding copies")
    ]
    given = None if samples.groups is None else samples.row_groups.tolist()
    return Traits.joined(batches)._replace(classes=classes_in(samples.targets), given=given)


def _related(samples: _Samples, relations: Relations, are_told_apart: bool) -> _Samples:
    """A copy of the samples that knows its groups."""

    def for_every_row(numbers: np.ndarray) -> Tensor:
        assert samples.labels is not None
        whole = torch.full((len(samples.labels),), -1, device="cpu")
        whole[samples.rows] = torch.from_numpy(numbers)
        return whole

    chosen, other = relations.cautious, relations.certain
    if are_told_apart:
        chosen, other = other, chosen
    related = copy.copy(samples)
    related.copies = for_every_row(relations.copies)
    related.groups = for_every_row(chosen)
    if len(np.unique(chosen)) != len(np.unique(other)):
        related.other_groups = for_every_row(other)
    return related


def _notes_on(train: Relations, are_told_apart: bool) -> list[str]:
    originals, certain, cautious = (len(np.unique(numbers)) for numbers in train)
    notes = []
    if originals < len(train.copies):
        notes.append(
            f"Some samples are copies of others: the {len(train.copies):,} come from "
            f"{originals:,} recordings. Copies are held out together, and count once; copies= "
            "changes that."
        )
    if cautious < certain and not are_told_apart:
        notes.append(
            f"Some samples look alike, so the {len(train.copies):,} are held out in {cautious:,} "
            'groups. groups= or copies="exact" changes that.'
        )
    return notes


def check_validation(is_new: np.ndarray) -> None:
    if not is_new.any():
        raise InvalidArgumentError(
            "The validation data is the training data: each of its samples has a copy or its group "
            "there. Pass other samples, or none."
        )


def head_of(reading: Reading) -> tuple[Tensor, Tensor | None, bool]:
    """The images and targets that can be seen before the pass, and whether those are all."""
    count = reading.peek(_VALUES_AHEAD // reading.example[0].numel())[1]
    images, targets = reading.first or (reading.example[:0], torch.zeros(0, device="cpu"))
    return images, targets, count is not None or reading.first is None


class Splitter:
    """Deals rows out to the folds. Where all of them can be seen first, on every rank, they are
    dealt together. A long stream is dealt as it comes, in the same way: it remembers exact copies
    from afar, and look-alikes among its latest rows."""

    def __init__(self, given: list[Any] | None = None, copies: Copies = Copies.auto) -> None:
        self.given = given
        self.copies = copies
        self.group_count = 0
        self.folds: Tensor | None = None
        self._turns: dict[Any, int] = {}
        self._dealt: Counter[int] = Counter()
        self._recent: tuple[Traits, list[int]] | None = None

    def deal(self, classes: np.ndarray, groups: np.ndarray) -> "Splitter":
        self.folds = dealt(classes, groups)
        self.group_count = len(np.unique(groups[classes != IGNORE_INDEX]))
        return self

    def survey(self, reading: Reading) -> None:
        with reading.ranks.together():
            images, targets, is_whole = head_of(reading)
            if is_whole:
                check_groups(self.given, len(images))
        if not all(reading.ranks.gather(is_whole)):
            names = [name for part in reading.ranks.gather(self.given) for name in part]
            self._turns = {(name,): turn for turn, name in enumerate(dict.fromkeys(names))}
            self.group_count = len(self._turns)
            return
        own = Traits.of(images, targets, self.given, self.copies == Copies.auto)
        parts = reading.ranks.gather(own)
        whole = Traits.joined(parts)
        self.deal(whole.classes, relations_of([whole], self.copies)[0].cautious)
        assert self.folds is not None
        self.folds = self.folds.split([len(part.classes) for part in parts])[reading.ranks.rank]

    def __call__(self, start: int, images: Tensor, targets: Tensor | None) -> Tensor:
        rows = slice(start, start + len(images))
        if self.folds is not None:
            return self.folds[rows]
        check_groups(given := self.given and self.given[rows], len(images))
        own = Traits.of(images, targets, given, aligns=False)
        parts = [self._recent[0], own] if self._recent else [own]
        *old, groups = (each.cautious for each in relations_of(parts, self.copies))
        known = dict(zip(old[0].tolist(), self._recent[1], strict=True)) if self._recent else {}
        keys = [(name,) for name in given] if given else self._recordings(own.projections)
        for group, key in zip(groups.tolist(), keys, strict=True):
            if key in self._turns:
                known.setdefault(group, self._turns[key])
        turns = []
        for group, key, kind in zip(groups.tolist(), keys, own.classes.tolist(), strict=True):
            if group not in known:
                known[group], self.group_count = (
                    self._dealt[kind],
                    self.group_count + (kind != IGNORE_INDEX),
                )
                self._dealt[kind] += 1
            if key is not None and len(self._turns) < _MOST_REMEMBERED:
                self._turns.setdefault(key, known[group])
            turns.append(known[group])
        last = slice(-_MOST_RECENT, None)
        self._recent = Traits(own.projections[last], None, own.classes[last], None), turns[last]
        return _folds_at(np.array(turns))

    def _recordings(self, projections: Tensor) -> list[Any]:
        """A key that exact copies share, or None for a row that is not worth remembering."""
        is_unsure = may_agree_by_chance(projections) | (self.copies == Copies.none)
        return np.where(is_unsure, None, fingerprints(projections).astype(object)).tolist()  # type: ignore[call-overload]


def check_groups(given: list[Any] | None, count: int) -> None:
    if given is not None and len(given) != count:
        raise DimensionMismatchError("groups and images differ in length. Pass one for each image.")


def dealt(classes: np.ndarray, groups: np.ndarray) -> Tensor:
    """Each row's fold. Every class deals its groups out to the folds in the same order, so that
    the classes keep their proportions in every fit, also with two of each."""
    leaders, members = _leaders(classes, groups)
    kinds = classes[leaders]
    kinds = np.where(_ranks_in_class(kinds)[1] > 1, kinds, -1)  # or all would meet in one fold
    return _folds_at(_ranks_in_class(kinds)[0])[members]


def folds_of(samples: Samples) -> np.ndarray:
    """The fold of each of its `rows`, as a fit deals them."""
    return dealt(classes_in(samples.targets), samples.row_groups).numpy()


def _folds_at(turns: np.ndarray) -> Tensor:
    """Each run of five turns goes to the five folds in an order that a hash of its place shuffles,
    so that a pattern in the rows does not line up with them."""
    first = int(turns.min()) // FOLDS * FOLDS
    order = hashes(first, (int(turns.max()) // FOLDS + 1) * FOLDS).reshape(-1, FOLDS).argsort(1)
    return torch.from_numpy(order.flatten()[turns - first])


def _leaders(classes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group, in the order in which they come, a row of its rarest class; and each row's
    place among those."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    members = firsts.argsort().argsort()[members]
    if len(firsts) == len(groups):
        return np.arange(len(groups)), members
    order = np.lexsort((classes, _ranks_in_class(classes)[1], members))
    return order[np.unique(members[order], return_index=True)[1]], members


def groups_by_class(classes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """In how many groups each class occurs. These classes are none of them negative."""
    width = int(classes.max()) + 1
    return np.bincount(np.unique(groups * width + classes) % width)


def hashes(start: int, stop: int) -> np.ndarray:
    rows = np.arange(start, stop, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        rows = (rows ^ (rows >> np.uint64(29))) * np.uint64(multiplier)
    return rows


def shuffled(count: int, classes: np.ndarray | None, limit: int | None) -> np.ndarray:
    """A fixed random order of at most `limit` rows, which have the classes in proportion."""
    rows = np.random.default_rng(0).permutation(count)
    return rows if limit is None else rows[np.isin(rows, _in_proportion(rows, classes)[:limit])]


def sample_of_groups(rows: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """About `count` of the rows, in groups that keep several members each."""
    members = np.unique(groups[rows], return_inverse=True)[1]
    each = max(_FEWEST_OF_A_GROUP, count // (int(members.max()) + 1))
    is_kept = _ranks_in_class(members)[0] < each
    order = hashes(0, len(rows))[members[is_kept]].argsort(kind="stable")
    return rows[is_kept][order[:count]]


def by_turns(rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """One row of each class, then another of each, and so on."""
    if classes is None:
        return rows
    return rows[np.lexsort((classes[rows], _ranks_in_class(classes[rows])[0]))]


def kept_from_search(samples: _Samples, share: float) -> tuple[_Samples, _Samples]:
    """Those that may choose, and the `share` of the groups that tests the choice, if enough.

    Every beginning of the first has the classes in proportion, and as many groups as it can.
    """
    classes = classes_in(samples.targets)
    leaders, members = _leaders(classes, samples.row_groups)
    order = torch.randperm(len(leaders), generator=private_generator(0), device="cpu").numpy()
    places = _in_proportion(order, classes[leaders]).argsort()[members]
    count = min(int(share * len(leaders)), _MOST_HELD_OUT)
    is_out = places >= len(leaders) - count
    is_out &= count > 1 and is_out.sum() >= FEWEST_HELD_OUT
    order = np.lexsort((places, _ranks_in_class(members)[0]))
    rows, is_out = samples.rows[order], is_out[order]
    return samples.only(rows[~is_out]), samples.only(rows[is_out])


def folds_of_a_search(samples: _Samples) -> list[tuple[_Samples, _Samples]]:
    """For each fold, the samples that choose and those that test the choice. There are no folds
    unless there are two groups for each."""
    if len(np.unique(samples.row_groups)) < 2 * FOLDS:
        return []
    folds = folds_of(samples)
    rows = samples.rows
    return [
        (samples.only(rows[folds != fold]), samples.only(rows[folds == fold]))
        for fold in np.unique(folds)
    ]


def split_for_probe(groups: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Which samples a small trial fits, and which may test it, as two masks. The `groups` are in
    the order of `searched`, so the first `count` samples are a fair choice."""
    is_fitted = torch.arange(len(groups), device=groups.device) < count
    return is_fitted, ~torch.isin(groups, groups[is_fitted])


def searched(train: _Samples, validation: _Samples | None) -> tuple[_Samples, _Samples | None]:
    """The few that a search reads, of samples in the order of `kept_from_search`.

    A held-out sample says nothing unless others of its class remain. So of many classes it takes
    some, one after another, and every beginning has several samples of each class in it.
    """
    rows, others = train.rows, validation.rows if validation else None
    if train.classes is not None:
        classes = train.classes[rows]
        kinds, members = np.unique(classes, return_inverse=True)
        if len(kinds) > _MOST_CLASSES_IN_PROPORTION and len(rows) > _MOST_SEARCHED // 3:
            each = max(_FEWEST_OF_A_CLASS, _MOST_SEARCHED // len(kinds))
            ranks, sizes = _ranks_in_class(classes)
            asked = validation.classes[others] if validation else classes[sizes > 1]  # type: ignore[index]
            keys = hashes(0, len(kinds))[members], ~np.isin(classes, asked), ranks >= each
            rows = rows[np.lexsort(keys)]
            if others is not None:
                others = others[np.isin(asked, train.classes[rows[:_MOST_SEARCHED]])]
    few = validation and validation.only(others[:_MOST_SEARCHED])  # type: ignore[index]
    return train.only(rows[:_MOST_SEARCHED]), few or validation


def _in_proportion(rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """One of each class comes first."""
    if classes is None:
        return rows
    ranks, sizes = _ranks_in_class(classes[rows])
    return rows[np.argsort((ranks > 0) * (ranks + 0.5) / sizes, kind="stable")]


def _ranks_in_class(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many of its class come before it, and how many there are."""
    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    places = np.empty(len(classes), np.int64)
    places[classes.argsort(kind="stable")] = np.arange(len(classes))
    return places - (np.cumsum(sizes) - sizes)[classes], sizes[classes]
