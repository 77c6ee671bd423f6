"""A data set as the command sees it, whatever it was read from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from .._core.errors import DEFAULT_MAX_BYTES, TooLargeError
from .._core.pictures.for_fits import FLOATS, SIXTEEN_BITS, Extremes
from .._core.tensors import Shape
from .._linear.files import found_range, note_on_range
from .._linear.holdout import by_turns
from .._linear.model import LinearModel
from .._linear.samples import UNKNOWN, Samples
from .._linear.scores import Score
from .tables.layout import Lookup

MAX_SIDE = 2048
SPLITS = "train", "validation", "test"
NONE, SUBFOLDER, PATTERN = "none", "subfolder", "--groups-from"
"""What stands among the groups in the place of a column's name."""
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


class LetterCase(StrEnum):
    """Whether labels that differ in it are different classes."""

    keep = "keep"
    ignore = "ignore"


class Request(NamedTuple):
    """How to read. `shape` is what a model demands; `size` is what the user asked for; if neither
    is given, arrays get a network's own `network_size`, and files that cannot keep their size get
    the `common_sides`. `span` is --columns, and `row_shape` is --shape.

    `columns`, `medians`, `classes`, `fitted_targets`, `is_whole` and the two scales are those of
    the training data, which other data must match. Of several splits in such data, `wanted_split`
    is read. `turns_digits` is for the digits that stand in for a path.
    """

    size: int | tuple[int, int] | None = None
    row_shape: tuple[int, int] | None = None
    limit: int | None = None
    channels: str | None = None
    skip_broken: bool = False
    targets: list[str] | None = None
    groups: list[str] | None = None
    groups_from: str | None = None
    missing: list[str] | None = None
    letter_case: LetterCase | None = None
    keep: list[str] | None = None
    keep_all: bool = False
    header: bool | None = None
    span: str | None = None
    sheet: str | None = None
    task: Task | None = None
    labels: Path | None = None
    shape: Shape | None = None
    network_size: int | tuple[int, int] | None = None
    common_sides: Shape | None = None
    needs_labels: bool = False
    has_validation: bool = False
    columns: list[str] | None = None
    medians: list[float] | None = None
    is_whole: bool = True
    classes: list[str] | None = None
    fitted_targets: list[str] | None = None
    value_range: list[float] | None = None
    array_scale: float | None = None
    wanted_split: str = "test"
    turns_digits: bool = False
    is_for_a_network: bool = False

    @property
    def sides(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def stated_groups(self) -> list[str]:
        return [*(self.groups or ()), *[PATTERN] * bool(self.groups_from)]

    def like(self, model: LinearModel) -> "Request":
        """To read data as the model's own was read."""
        return self._replace(
            shape=model.input_shape,
            columns=model.columns,
            medians=model.column_medians,
            is_whole=model.keeps_pictures_whole,
            value_range=model.value_range,
            array_scale=model.array_scale,
        )

    def split_order(self, training: bool) -> tuple[str, ...]:
        if training:
            return "train", "test", "val"
        return ("test", "val", "train") if self.wanted_split == "test" else ("val", "train", "test")


class Grouping(NamedTuple):
    """One way to group a split: a name for each row, or "" for none."""

    names: list[str]
    fewest_groups: int = 8
    """With fewer, it is taken only if the data shows that it matters."""
    is_named: bool = False
    """Whether it is plainly an identifier, as a subfolder or a column called lesion_id is."""
    is_certain: bool = False
    """Whether it holds even if each class has a single group, as a patient does."""
    needs_evidence: bool = False
    is_only_noted: bool = False
    """Whether the user is told of it, if it matters, and left to decide."""
    description: str | None = None


class LeftOut(NamedTuple):
    """A row or a file that is in no split, or that a split does not use."""

    split: str
    name: int | str
    reason: str


class Split(Samples):
    """Samples with `names`, which are what `key` says: the files, or the rows' indices in their
    array or table. `identifiers` are from a table's own column, and `value_range` is what picture
    files are read as 0 to 1 from. `standard` has the means and scales that rows are standardised
    with."""

    key = "index"
    identifiers: list[str] | None = None
    value_range: list[float] | None = None
    standard: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, names: Sequence, labels: np.ndarray | None, shape: Shape) -> None:
        super().__init__(len(names), labels, shape)
        self.names = names
        self.groupings: dict[str, Grouping] = {}

    def title(self, row: int) -> str:
        """What a note or a report calls the row."""
        if self.key == "file":
            return str(self.names[row])
        own = f" ({self.identifiers[row]})" if self.identifiers else ""
        return f"index {self.names[row]}{own}"

    @property
    def classes(self) -> np.ndarray | None:
        """Several amounts are no classes, even if they are shares that add up to 1."""
        return None if self.labels is None or self.labels.dtype.kind == "f" else self.labels

    def examples(self, count: int) -> Self:
        """A few samples, of as many classes as possible."""
        return self.only(by_turns(self.rows, self.classes)[:count])

    def to_look_at(self) -> Tensor:
        """All its images, as sharp as they are stored."""
        return self.whole().images


@dataclass
class Dataset:
    """`notes` tell the user what was decided for them, and `caveats` what to know before reading
    any figure. `columns` and `targets` are a table's.
    `value_range` is what was read as 0 to 1, where the files' own type does not say.
    `array_scale` is what the numbers of an array or table are divided by.
    `grouped_by` has the titles of the groupings in use. `surveyed` has the splits by their names,
    as they were before any samples were left out for their copies or groups. `other_score` is the
    cross-validated one with the look-alikes taken the other way, if that differs."""

    notes: list[str]
    train: Split
    test: Split | None = None
    name: str = ""
    classes: list[str] | None = None
    columns: list[str] | None = None
    targets: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    grouped_by: list[str] = field(default_factory=list)
    groups_are_combinations: bool = False
    left_out: list[LeftOut] = field(default_factory=list)
    surveyed: dict[str, Split] = field(default_factory=dict)
    other_score: Score | None = None
    medians: list[float] | None = None
    is_whole: bool = True
    validation: Split | None = None
    value_range: list[float] | None = None
    array_scale: float | None = None

    @property
    def target(self) -> str | None:
        return ", ".join(self.targets) or None

    @property
    def is_regression(self) -> bool:
        return self.train.labels is not None and self.train.classes is None

    @property
    def can_be_learnt(self) -> bool:
        return self.is_regression or len(self.classes or ()) > 1

    @property
    def noun(self) -> str:
        return "sample" if self.train.shape[1] == 1 else "image"

    @property
    def splits(self) -> list[Split]:
        return [each for each in (self.train, self.test, self.validation) if each is not None]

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

    def stamp(self, model: LinearModel) -> None:
        """Have the model remember how its data was read."""
        are_several = len(self.targets) > 1
        model.classes = self.targets if are_several else self.classes
        model.target, model.columns = None if are_several else self.target, self.columns
        model.value_range, model.array_scale = self.value_range, self.array_scale
        model.column_medians, model.keeps_pictures_whole = self.medians, self.is_whole

    def skipped(self) -> list[str]:
        return sorted({why for split in self.splits for why in split.broken.values()})


def check_size(path: Path, size: int, limit: int = DEFAULT_MAX_BYTES) -> int:
    if size > limit:
        raise TooLargeError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB, past the limit of {limit // 2**30} GiB. "
            "Save it as .npy files, which are read in pieces."
        )
    return size


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 8) -> str:
    """The ends of a long list, where a table has its identifiers and targets."""
    if len(names) <= most:
        return ", ".join(names)
    return ", ".join([*names[: most // 2], f"{len(names) - most:,} more", *names[-(most // 2) :]])


def split_named(word: str) -> str | None:
    return _SPLIT_NAMES.get(word.lower())


def range_with_a_note(
    whites: set[int | None],
    survey: Callable[[], list[Extremes]],
    request: Request,
    notes: list[str],
) -> list[float] | None:
    """The range that pictures are read by. One that rests on their values is said aloud."""
    found = found_range(whites, survey, request.is_for_a_network)
    if found is not None and found not in (FLOATS, SIXTEEN_BITS):
        notes.append(f"{note_on_range(found)} A pipeline's value_range changes that.")
    return found
