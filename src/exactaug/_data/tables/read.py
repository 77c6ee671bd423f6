"""One table, as named columns of numbers or text."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..._core.errors import InvalidFileError, TooLargeError
from ..dataset import Request, listed
from .files import text_of
from .layout import CellTest, Lookup, evident_decimal_mark, is_given, layout_of, number_in

_MOST_CELLS = 2**28


class Table:
    """`numbers` has NaN where a cell holds none. `indices` count the rows of data from 0, as every
    output does, and `rows` are as a spreadsheet shows them. `columns` are the places of those that
    have a name or a value. `left_out` has the reason for each index that was forgotten."""

    def __init__(
        self, path: Path, request: Request, known: str | None, is_value: CellTest | None = None
    ) -> None:
        self.path, (self._text, separators) = path, text_of(path, request.sheet)
        layout = layout_of(path, self._text, separators, known, is_value, request.header)
        self._layout = layout
        if layout.width * max(map(self._text.count, "\r\n")) > _MOST_CELLS:
            raise TooLargeError(
                f"{path} has rows of up to {layout.width:,} cells, and so passes the limit of "
                f"{_MOST_CELLS:,} for a table. Save it as .npy files, which are read in pieces."
            )
        self.has_header = layout.header is not None
        frame = self._parsed()
        is_parsed = np.array([kind.kind in "iuf" for kind in frame.dtypes])
        numbers = np.empty(frame.shape)
        numbers[:, is_parsed] = frame.loc[:, is_parsed].to_numpy(float)
        others = frame.loc[:, ~is_parsed].to_numpy(object, na_value="")
        filled = np.empty(frame.shape, bool)
        filled[:, is_parsed] = ~np.isnan(numbers[:, is_parsed])
        filled[:, ~is_parsed] = np.vectorize(is_given, otypes=[bool])(others)
        self._kept, self._texts = np.asarray(filled.any(1)), dict[int, np.ndarray]()
        for column, cells in zip(np.flatnonzero(~is_parsed).tolist(), others.T, strict=True):
            numbers[:, column] = self._numbers([str(cell) for cell in cells])
            if all(isinstance(cell, str) for cell in cells):  # which spares parsing them again
                self._texts[column] = _stripped(cells[self._kept])
        self.numbers, self._filled = numbers[self._kept], filled[self._kept]
        self.rows = np.flatnonzero(self._kept) + layout.start + 1
        self.indices = np.arange(len(self.rows))
        self.left_out: dict[int, str] = {}
        if not len(self.rows):
            raise InvalidFileError(f"{path} holds no values.")
        header = layout.header or [str(at + 1) for at in range(layout.width)]
        if (beyond := self._filled[:, len(header) :].any(1)).any():
            raise InvalidFileError(
                f"{path} has more cells in {self.place(int(beyond.argmax()))} than in its header. "
                f"Put quotes round any cell that holds {layout.separator!r}."
            )
        self.names = _told_apart(header)
        self.columns = [at for at, name in enumerate(header) if name or filled[:, at].any()]
        self.find = Lookup(self.names).get

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, row: int) -> str:
        """For an error, which sends the user into the file."""
        return f"row {self.rows[row]} (index {self.indices[row]})"

    def leave_out(self, is_unused: np.ndarray, reason: str, advice: str, notes: list[str]) -> None:
        """Forget these rows, and say so."""
        if not is_unused.any():
            return
        indices = self.indices[is_unused].tolist()
        self.left_out |= dict.fromkeys(indices, reason)
        shown = listed([str(index) for index in indices])
        notes.append(f"Not used in {self.path.name} ({reason}): index {shown}{advice}.")
        is_kept = ~is_unused
        self.indices = self.indices[is_kept]
        self._kept[self._kept.copy()] = is_kept
        self._texts = {at: cells[is_kept] for at, cells in self._texts.items()}
        self.numbers, self._filled = self.numbers[is_kept], self._filled[is_kept]
        self.rows = self.rows[is_kept]

    def named(self, name: str) -> int:
        if (column := self.find(name)) is None:
            raise InvalidFileError(f"{self.path} has no column {name!r}. {self.choices()}")
        return column

    def choices(self) -> str:
        if not self.has_header:
            return f"It has no header, so its columns are named 1 to {len(self.names)}."
        return f"It has {listed([self.names[at] for at in self.columns if self.names[at]])}."

    def holds_numbers(self, column: int) -> bool:
        """Mostly: a slip in one cell must not make a column of measurements text."""
        return 2 * np.isfinite(self.numbers[:, column]).sum() > self._filled[:, column].sum()

    def texts(self, column: int) -> np.ndarray:
        """The cells as they are written, so that 007 stays 007."""
        if column not in self._texts:
            frame = self._parsed(dtype={column: str})
            self._texts[column] = _stripped(frame[column].to_numpy(object, na_value="")[self._kept])
        return self._texts[column]

    def filled_down(self, column: int) -> np.ndarray:
        """Its `texts`. If each stands once above empty cells, as merged cells leave it in a file of
        text, it is put into those too."""
        cells = self.texts(column)
        tops = np.flatnonzero(cells != "")
        is_sparse = 1 < len(tops) <= len(cells) / 2 and tops[0] == 0
        if not is_sparse or len(set(cells[tops])) < len(tops):
            return cells
        # Names that all stand at the top are those of the few rows that have one.
        lengths = np.diff(tops, append=len(cells))
        return cells[tops].repeat(lengths) if np.median(lengths) >= 2 else cells

    def are_empty(self, columns: Sequence[int]) -> np.ndarray:
        return ~self._filled[:, columns]

    def values(self, columns: Sequence[int], may_be_empty: bool) -> np.ndarray:
        """With NaN for an empty cell."""
        found = self.numbers[:, columns]
        is_sound = np.isfinite(found) | (self.are_empty(columns) & may_be_empty)
        if len(bad := np.argwhere(~is_sound)):
            self.refuse(bad[0, 0], columns[bad[0, 1]], len(bad) - 1)
        return found

    def refuse(self, row: int, column: int, others: int = 0) -> NoReturn:
        cell = str(self.texts(column)[row])
        fault = f"holds {cell[:40]!r}, not a number," if is_given(cell) else "has a missing value"
        more = f" The same goes for {others:,} more." if others else ""
        raise InvalidFileError(
            f"{self.path} {fault} in {self.place(row)}, column {self.names[column]!r}. "
            f"Fill it in, or remove the row or the column.{more}"
        )

    def _numbers(self, cells: list[str]) -> list[float]:
        """A column pasted from elsewhere may have a decimal mark of its own."""
        mark = evident_decimal_mark(cells) or self._layout.decimal_mark
        return [number_in(cell, mark) for cell in cells]

    def _parsed(self, **options: Any) -> Any:
        import pandas as pd

        layout = self._layout
        try:
            return pd.read_csv(
                io.StringIO(self._text, newline=None),
                sep=layout.separator,
                decimal=layout.decimal_mark,
                skiprows=layout.start,
                names=range(layout.width),
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **options,
            )
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InvalidFileError(f"Cannot read {self.path} as a table: {cause}.") from error


def _stripped(cells: np.ndarray) -> np.ndarray:
    """As objects: NumPy's own strings would each take the room of the longest."""
    return np.array([cell.strip() for cell in cells], object)


def _told_apart(names: list[str]) -> list[str]:
    """Rounded wavenumbers repeat."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return distinct
