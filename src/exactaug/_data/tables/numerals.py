"""Numbers and names as people write them in a table."""

import math
import re
import unicodedata
from collections.abc import Iterable

_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{groups}' \xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, groups in ((".", ","), (",", "."))
}
_PLAIN = {mark: re.compile(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?") for mark in ".,"}


def number_in(cell: str, mark: str) -> float:
    """With `mark` before the decimals. NaN for anything that is no number."""
    cell = cell.strip().replace("−", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^\d+{mark}-]", "", cell)
    return float(cell.replace(mark, ".")) if _PLAIN[mark].fullmatch(cell) else math.nan


def any_number_in(cell: str) -> float:
    """With either decimal mark, and taking a single comma for one."""
    return number_in(cell, "." if "." in cell else ",")


def is_number(cell: str) -> bool:
    return any(not math.isnan(number_in(cell, mark)) for mark in ".,")


def evident_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that more of the cells need. A cell such as 1,234 is a number with either."""
    lead = sum(math.isnan(number_in(c, ",")) - math.isnan(number_in(c, ".")) for c in cells)
    return None if not lead else "." if lead > 0 else ","


def folded(name: str) -> str:
    """What stays of a name in another letter case or, if it is a number, another spelling."""
    name = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return name if math.isnan(value := any_number_in(name)) else repr(value)


class Lookup:
    """The places of names: as they are written, or else folded."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: at for at, name in enumerate(names)}
        self._folded = {folded(name): at for name, at in reversed(self._exact.items())}

    def get(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._folded.get(folded(name))
