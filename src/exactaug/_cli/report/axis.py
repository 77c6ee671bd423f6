"""The axis that a table's column names spell out, such as wavelengths from "400 nm" on."""

import re
from typing import NamedTuple

import numpy as np

from ..._data.tables.layout import any_number_in

COLUMN, POINT = "column", "point"
_WAVELENGTH, _WAVENUMBER = "wavelength", "wavenumber"
# How a unit is written, how it is shown, and what it measures.
_UNITS = (
    (r"cm\s*\^?[-−_.]1|cm⁻¹|1/cm", "cm⁻¹", _WAVENUMBER),
    (r"nm", "nm", _WAVELENGTH),
    (r"[µμu]m", "µm", _WAVELENGTH),
    (r"ppm", "ppm", "chemical shift"),
    (r"m/?z", "", "m/z"),
    (r"kev", "keV", "energy"),
    (r"ev", "eV", "energy"),
    (r"hz", "Hz", "frequency"),
)
_QUANTITIES = {
    **dict.fromkeys(("wavelength", "wl", "lambda", "λ"), _WAVELENGTH),
    **dict.fromkeys(("wavenumber", "wn", "raman"), _WAVENUMBER),
}
# Nothing, what R puts before a number, or absorbance and reflectance.
_VAGUE_WORDS = {"", "x", "a", "abs", "r"}
_WORDS_AND_NUMBER = re.compile(r"(\D*?)((?:^[-−])?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)(\D*)")
_MARK_OF_A_REPEAT = re.compile(r" \(\d+\)$")
_LEAST_WAVELENGTH, _YEARS = 100, (1700, 2100)


class RowAxis(NamedTuple):
    """`places` has one for each value of a row, rising or falling."""

    places: np.ndarray
    quantity: str
    unit: str = ""

    @property
    def label(self) -> str:
        return f"{self.quantity} ({self.unit})" if self.unit else self.quantity

    def span(self, first: int, last: int) -> str:
        """From one value of a row to another, in words."""
        ends = f"{self.places[first]:.5g} to {self.places[last]:.5g}"
        if self.quantity in (COLUMN, POINT):
            return f"{self.quantity}s {ends}"
        return f"{ends} {self.unit}".strip()


class NamedAxis(NamedTuple):
    """Names such as "400 nm" state a spectrum. A bare "400" only suggests one."""

    axis: RowAxis
    state_a_spectrum: bool
    suggest_a_spectrum: bool


def axis_in(names: list[str]) -> NamedAxis | None:
    """None unless the names differ only in a number, which runs one way."""
    names = [_MARK_OF_A_REPEAT.sub("", name).lower() for name in names]
    names, unit, quantity = _without_unit(names)
    parts = [part for name in names if (part := _WORDS_AND_NUMBER.fullmatch(name.strip()))]
    if len(parts) < len(names) or len({(part[1], part[3]) for part in parts}) > 1:
        return None
    places = np.array([any_number_in(part[2]) for part in parts])
    steps = np.diff(places)
    runs_one_way = (steps >= 0).all() or (steps <= 0).all()
    if not (runs_one_way and steps.any() and np.isfinite(places).all()):
        return None
    word = re.sub(r"[\W_]", "", parts[0][1] + parts[0][3])
    is_counted = places[0] in (0, 1) and bool((steps == 1).all())
    quantity = quantity or _QUANTITIES.get(word)
    if is_counted and quantity != "frequency":  # "wl1", "wl2" and so on give no places
        return NamedAxis(RowAxis(places, COLUMN), False, False)
    if quantity:
        is_sure = word in _VAGUE_WORDS or word in _QUANTITIES  # unlike "sensor 12 ppm"
        return NamedAxis(RowAxis(places, quantity, unit), is_sure, True)
    are_years = _YEARS[0] <= places.min() and places.max() <= _YEARS[1]
    are_years = are_years and bool((places == places.round()).all())
    if word in _VAGUE_WORDS and places.min() >= _LEAST_WAVELENGTH and not are_years:
        return NamedAxis(RowAxis(places, "wavelength or wavenumber"), False, True)
    return NamedAxis(RowAxis(places, COLUMN), False, False)


def _without_unit(names: list[str]) -> tuple[list[str], str, str | None]:
    """The names less a unit that all of them have, that unit, and what it measures."""
    for written, unit, quantity in _UNITS:
        pattern = re.compile(rf"(?<![a-z])(?:{written})(?![a-z])")
        if all(pattern.search(name) for name in names):
            return [pattern.sub("", name) for name in names], unit, quantity
    return names, "", None
