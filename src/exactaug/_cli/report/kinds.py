"""What a data set's samples are, which decides a page's words and how it draws them."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..._core.tensors import to_working
from ..._data.dataset import Dataset
from ..._data.tables.roles import SHORTEST_SERIES
from .axis import POINT, RowAxis, axis_in

_ROWS_SEEN = 200
_LEAST_CORRELATION = 0.5


class Form(Enum):
    image = auto()
    spectrum = auto()
    signal = auto()
    measurements = auto()


class Kind(NamedTuple):
    """Every form but an image has an `axis`."""

    form: Form
    axis: RowAxis | None = None

    @property
    def one(self) -> str:
        return self.form.name if self.form in (Form.image, Form.spectrum) else "sample"

    @property
    def many(self) -> str:
        return "spectra" if self.form is Form.spectrum else f"{self.one}s"

    @property
    def is_a_curve(self) -> bool:
        return self.form in (Form.spectrum, Form.signal)

    def axis_for(self, length: int) -> RowAxis:
        """Rows that were cropped or resized have left the table's axis."""
        if self.axis and len(self.axis.places) == length:
            return self.axis
        return _counted(length, POINT)


def kind_of(dataset: Dataset) -> Kind:
    _, height, length = dataset.train.shape
    if height > 1:
        return Kind(Form.image)
    measurements = Kind(Form.measurements, _counted(length, "measurement"))
    if length < SHORTEST_SERIES or dataset.train.standard:
        return measurements
    named = axis_in(dataset.columns) if dataset.columns else None
    if named and named.state_a_spectrum:
        kind = Kind(Form.spectrum, named.axis)
    elif (dataset.columns and not named) or not _neighbours_move_together(dataset):
        kind = measurements
    elif named and named.suggest_a_spectrum:
        kind = Kind(Form.spectrum, named.axis)
    else:
        kind = Kind(Form.signal, named.axis if named else _counted(length, POINT))
    return kind._replace(axis=kind.axis_for(length))


def _counted(length: int, quantity: str) -> RowAxis:
    return RowAxis(np.arange(1.0, length + 1), quantity)


def _neighbours_move_together(dataset: Dataset) -> bool:
    rows = to_working(dataset.train.first(_ROWS_SEEN).images).double()
    if len(rows) > 1:
        rows = rows - rows.mean(0)
    together = (rows[..., 1:] * rows[..., :-1]).sum()
    return bool(together > _LEAST_CORRELATION * rows.square().sum())
