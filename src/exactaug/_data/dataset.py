"""A data set as the command sees it, whatever it was read from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from .._core.errors import DEFAULT_MAX_BYTES, TooLargeError
from .._core.pictures.covering import FLOATS, SIXTEEN_BITS, Extremes
from .._core.tensors import Shape
from .._linear.files import SMALL_SIDES, found_range, note_on_range
from .._linear.holdout import by_turns
from .._linear.model import LinearModel
from .._linear.samples import UNKNOWN, Samples
from .tables.layout import Lookup

MAX_SIDE = 2048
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
    if neither is given, arrays get a network's own `network_size`, and files that cannot keep their
    size get the `common_sides`. `span` is --columns.

    `columns`, `classes`, `fitted_targets` and the two scales are those of the training data, which
    other data must match. Of several splits in such data, `wanted_split` is read. `turns_digits` is
    for the digits that stand in for a path.
    """

    size: int | None = None
    limit: int | None = None
    channels: str | None = None
    skip_broken: bool = False
    targets: list[str] | None = None
    groups: str | None = None
    span: str | None = None
    sheet: str | None = None
    task: Task | None = None
    labels: Path | None = None
    shape: Shape | None = None
    network_size: int | tuple[int, int] | None = None
    common_sides: Shape = SMALL_SIDES
    needs_labels: bool = False
    columns: list[str] | None = None
    classes: list[str] | None = None
    fitted_targets: list[str] | None = None
    value_range: list[float] | None = None
    array_scale: float | None = None
    wanted_split: str = "test"
    turns_digits: bool = False
    is_for_a_network: bool = False

    def like(self, model: LinearModel) -> "Request":
        """To read data as the model's own was read."""
        return self._replace(
            shape=model.input_shape,
            columns=model.columns,
            value_range=model.value_range,
            array_scale=model.array_scale,
        )

    def split_order(self, training: bool) -> tuple[str, ...]:
        if training:
            return "train", "test", "val"
        return ("test", "val", "train") if self.wanted_split == "test" else ("val", "train", "test")


class Split(Samples):
    """Samples with `names`. `identifiers` are from a table's own column, and `value_range` is what
    picture files are read as 0 to 1 from. `standard` has the means and scales that rows are
    standardised with."""

    identifiers: list[str] | None = None
    group_names: list[str] | None = None
    value_range: list[float] | None = None
    standard: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, names: Sequence, labels: np.ndarray | None, shape: Shape) -> None:
        super().__init__(len(names), labels, shape)
        self.names = names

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
    `array_scale` is what the numbers of an array or table are divided by."""

    notes: list[str]
    train: Split
    test: Split | None = None
    name: str = ""
    classes: list[str] | None = None
    columns: list[str] | None = None
    targets: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    grouped_by: str | None = None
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
