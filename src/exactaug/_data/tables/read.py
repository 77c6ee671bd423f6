"""One table, as named columns of numbers or text."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..._core.errors import InvalidFileError, TooLargeError
from ..dataset import listed
from .files import text_of
from .layout import CellTest, Lookup, evident_decimal_mark, is_given, layout_of, number_in

_MOST_CELLS = 2**28


class Table:
    """`numbers` has NaN where a cell holds none. `rows` are as a spreadsheet counts them, and
    `columns` are the places of those that have a name or a value."""

    def __init__(
        self, path: Path, sheet: str | None, known: str | None, is_value: CellTest | None = None
    ) -> None:
        self.path, (self._text, separators) = path, text_of(path, sheet)
        self._layout = layout = layout_of(path, self._text, separators, known, is_value)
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
        if not len(self.rows):
            raise InvalidFileError(f"{path} holds no values.")
        header = layout.header or [str(at + 1) for at in range(layout.width)]
        if (beyond := self._filled[:, len(header) :].any(1)).any():
            raise InvalidFileError(
                f"Row {self.rows[beyond][0]} of {path} has more cells than its header. Put quotes "
                f"round any cell that holds {layout.separator!r}."
            )
        self.names = _told_apart(header)
        self.columns = [at for at, name in enumerate(header) if name or filled[:, at].any()]
        self.find = Lookup(self.names).get

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, is_kept: np.ndarray) -> None:
        """Forget the other rows."""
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

    def values(self, columns: Sequence[int]) -> np.ndarray:
        found = self.numbers[:, columns]
        if len(bad := np.argwhere(~np.isfinite(found))):
            self.refuse(bad[0, 0], columns[bad[0, 1]], len(bad) - 1)
        return found

    def refuse(self, row: int, column: int, others: int = 0) -> NoReturn:
        cell = str(self.texts(column)[row])
        fault = f"holds {cell[:40]!r}, not a number," if is_given(cell) else "has a missing value"
        more = f" The same goes for {others:,} more." if others else ""
        raise InvalidFileError(
            f"{self.path} {fault} in row {self.rows[row]}, column {self.names[column]!r}. "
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
