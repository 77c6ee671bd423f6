"""The parts that a page is made of."""

from typing import NamedTuple


class Cell(NamedTuple):
    picture: str
    label: str


class Matrix(NamedTuple):
    """Counts, with a row for each true class and a column for each predicted one."""

    names: list[str]
    counts: list[list[int]]


class Panel(NamedTuple):
    """Rows of small pictures, charts or a matrix, with a sentence on how to read it."""

    title: str
    reading: str
    rows: list[list[Cell]] | None = None
    chart: str | None = None
    charts: list[Cell] | None = None
    matrix: Matrix | None = None
