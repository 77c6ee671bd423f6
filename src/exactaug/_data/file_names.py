"""What the paths of pictures say of their groups: subfolders, a stated pattern, or shared stems."""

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
_MOST_PARTS = 3
_FEWEST_SUBFOLDERS = 3
_LEAST_REPEATED, _LEAST_OF_ONE_CLASS = 0.1, 0.8


def offer_subfolders(split: Split, names: list[str]) -> None:
    """One name is one group in every class and split: a patient may have pictures in several."""
    if any(names):
        split.groupings[SUBFOLDER] = Grouping(names, _FEWEST_SUBFOLDERS, is_named=True)


def offer_file_names(dataset: Dataset, request: Request) -> None:
    """The stated pattern, or the stems that are asked for, or else those that repeat."""
    if request.groups_from:
        _offer_pattern(dataset, request.groups_from)
    train = dataset.train
    for title, stem_of in _ways_to_cut():
        if request.stated_groups and title not in request.stated_groups:
            continue
        stems = [_stems(split.names, stem_of) for split in dataset.splits]
        sizes = Counter(filter(None, stems[0]))
        repeated = [row for row, stem in enumerate(stems[0]) if sizes[stem] > 1]
        if len(repeated) < _LEAST_REPEATED * len(train.names) and not request.stated_groups:
            continue
        example = repeated[0] if repeated else 0
        name = posixpath.basename(train.names[example])
        for split, own in zip(dataset.splits, stems, strict=True):
            split.groupings[title] = Grouping(
                own,
                description=f"the stem of their file names ({stems[0][example]} for {name})",
                needs_evidence=not _keep_to_one_class(stems[0], repeated, train.classes),
            )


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
        names = [name_in(path) for path in split.names]
        split.groupings[PATTERN] = Grouping(names, description=f"the pattern {text}")
        unmatched += [path for path, name in zip(split.names, names, strict=True) if not name]
    if not any(dataset.train.groupings[PATTERN].names):
        raise InvalidArgumentError(
            f"--groups-from is {text!r}, which finds nothing in paths such as {unmatched[0]}. Put "
            r"the group in brackets, as in '(patient\d+)_'."
        )
    if unmatched:
        dataset.notes.append(
            f"--groups-from finds nothing in {counted(len(unmatched), 'path')}, so each is a group "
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


def _stems(paths: Sequence[str], stem_of: Callable[[str], str]) -> list[str]:
    return [stem_of(posixpath.splitext(posixpath.basename(path))[0]) for path in paths]


def _keep_to_one_class(stems: list[str], rows: list[int], classes: np.ndarray | None) -> bool:
    """Stems that cross the classes are mostly counters, as in cat/1.png and dog/1.png."""
    if classes is None:
        return True
    pairs = {(stems[row], int(classes[row])) for row in rows}
    return len({stem for stem, _ in pairs}) >= _LEAST_OF_ONE_CLASS * len(pairs)
