"""What the samples' names say of their groups: subfolders, a stated pattern, or shared stems.

A picture's name is its path, and a row's is its table's identifier.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .._core.errors import InvalidArgumentError
from .dataset import PATTERN, SUBFOLDER, Dataset, Grouping, Request, Split, counted, listed

_PART = re.compile(r"\d+|[^\W\d_]+")
_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"\d+")
_REPLICATE = re.compile(r"(?i)[\W_]*rep")
_MOST_PARTS = 3
_FEWEST_SUBFOLDERS = 3
_LEAST_REPEATED, _LEAST_OF_ONE_CLASS = 0.1, 0.8


def offer_subfolders(split: Split, names: list[str]) -> None:
    """One name is one group in every class and split: a patient may have pictures in several."""
    if any(names):
        split.groupings[SUBFOLDER] = Grouping(names, _FEWEST_SUBFOLDERS, is_named=True)


def offer_names(dataset: Dataset, request: Request) -> None:
    """The stated pattern, or the stems that are asked for, or else those that repeat."""
    train = dataset.train
    if train.key != "file" and not train.identifiers:
        return
    if request.groups_from:
        _offer_pattern(dataset, request.groups_from)
    names = [_plain_names(split) for split in dataset.splits]
    for title, stem_of in _ways_to_cut():
        if request.stated_groups and title not in request.stated_groups:
            continue
        stems = [[stem_of(name) for name in own] for own in names]
        sizes = Counter(filter(None, stems[0]))
        repeated = [row for row, stem in enumerate(stems[0]) if sizes[stem] > 1]
        if len(repeated) < _LEAST_REPEATED * len(train.names) and not request.stated_groups:
            continue
        example = next((row for row in repeated if stems[0][row] != names[0][row]), 0)
        stem, name = stems[0][example], names[0][example]
        grouping = Grouping(
            [],
            description=f"the stem of their names ({stem} for {name})",
            needs_evidence=not _keep_to_one_class(stems[0], repeated, train.classes),
            # An identifier tells specimens apart, unless it says that they are replicates.
            is_only_noted=train.key != "file" and not _REPLICATE.match(name.removeprefix(stem)),
        )
        for split, own in zip(dataset.splits, stems, strict=True):
            split.groupings[title] = grouping._replace(names=own)


def _whole_names(split: Split) -> Sequence[str]:
    return split.names if split.key == "file" else split.identifiers or [""] * len(split.names)


def _plain_names(split: Split) -> list[str]:
    if split.key != "file":
        return list(_whole_names(split))
    return [posixpath.splitext(posixpath.basename(path))[0] for path in split.names]


def _offer_pattern(dataset: Dataset, text: str) -> None:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise InvalidArgumentError(
            f"--groups-from is {text!r}, which is no regular expression: {error}."
        ) from None

    def name_in(path: str) -> str:
        found = pattern.search(path)
        return "/".join(found.groups("") or [found[0]]) if found else ""

    unmatched = []
    for split in dataset.splits:
        names = [name_in(path) for path in _whole_names(split)]
        split.groupings[PATTERN] = Grouping(names, description=f"the pattern {text}")
        unmatched += [
            path for path, name in zip(_whole_names(split), names, strict=True) if not name
        ]
    if not any(dataset.train.groupings[PATTERN].names):
        raise InvalidArgumentError(
            f"--groups-from is {text!r}, which finds nothing in names such as {unmatched[0]}. Put "
            r"the group in brackets, as in '(patient\d+)_'."
        )
    if unmatched:
        dataset.notes.append(
            f"--groups-from finds nothing in {counted(len(unmatched), 'name')}, so each is a group "
            f"of its own: {listed(unmatched)}."
        )


def _ways_to_cut() -> Iterator[tuple[str, Callable[[str], str]]]:
    """Functions from a file's name to a stem, with a title for each. An original such as leaf12
    shares its stem with leaf12_turned, and with flipped_leaf12."""
    for count in range(1, _MOST_PARTS + 1):
        for kind, parts in (("numbers", _NUMBER), ("words", _WORD)):
            yield f"the first {count} {kind}", _up_to(parts, count - 1)
        yield f"all but the last {count} parts", _up_to(_PART, -count - 1)
        yield f"the last {count} words", _from(_WORD, -count)
    yield "the whole name", str


def _up_to(parts: re.Pattern[str], place: int) -> Callable[[str], str]:
    def stem_of(name: str) -> str:
        ends = [found.end() for found in parts.finditer(name)]
        stem = name[: ends[place]] if -len(ends) <= place < len(ends) else name
        # Counted from the end, an original would lose the number that its copies keep.
        return stem if place >= 0 or _NUMBER.search(stem) else name

    return stem_of


def _from(parts: re.Pattern[str], place: int) -> Callable[[str], str]:
    def stem_of(name: str) -> str:
        starts = [found.start() for found in parts.finditer(name)]
        return name[starts[place] :] if -len(starts) <= place else name

    return stem_of


def _keep_to_one_class(stems: list[str], rows: list[int], classes: np.ndarray | None) -> bool:
    """Stems that cross the classes are mostly counters, as in cat/1.png and dog/1.png."""
    if classes is None:
        return True
    pairs = {(stems[row], int(classes[row])) for row in rows}
    return len({stem for stem, _ in pairs}) >= _LEAST_OF_ONE_CLASS * len(pairs)
