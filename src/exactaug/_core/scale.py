"""The scale of the values at one place in a pipeline.

There are three kinds of number for a pixel:

- *Stored* numbers are in the data's own units, such as counts, Hounsfield units or decibels.
- *Working* values are what the operations compute with. They are the stored numbers over
  `white_of` their dtype: 255 for uint8, 65,535 for uint16, and 1 for the rest.
- *Intensities* run from 0 for black to 1 for white. They are the working values, unless the user
  has stated a `value_range`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .tensors import IMAGE_DTYPES, white_of

ValueRange = tuple[float, float]
"""The stored numbers that are black and white."""


class Scale(NamedTuple):
    dtype: torch.dtype = torch.float32
    """What a call that ended here would return."""
    unit: int = 1
    """The stored number that a working value of 1 stands for."""
    of_bytes: bool = False
    """Whether the images began as uint8, whose levels some stages count."""
    value_range: ValueRange | None = None
    """Given from the start of a `Compose` that states one, to its end or its `Normalize`."""
    holds_intensities: bool = False
    """Whether the working values have been made intensities, within a `value_range`."""
    is_reported_as_stored: bool = False
    """Whether the moments of an integer result are in stored numbers, as a `value_range` has it."""

    @staticmethod
    def of(dtype: torch.dtype) -> "Scale":
        """That of images which come in `dtype`."""
        return _SCALES[dtype]

    @property
    def ends(self) -> tuple[float, float]:
        """The working values that are black and white."""
        low, high = self.working(self.value_range or (0, 1))
        return low, high

    @property
    def reported_unit(self) -> int:
        """What a working value is multiplied by to give the result's moments or views."""
        return white_of(self.dtype) if self.is_reported_as_stored else 1

    def working(self, stated: Sequence[float]) -> tuple[float, ...]:
        """The working values for numbers that the user has stated, such as a fill."""
        gain, offset = self.from_stated()
        return tuple([gain * number + offset for number in stated])

    def from_stated(self) -> tuple[float, float]:
        """The gain and the offset of `working`."""
        if self.value_range is None:
            return 1, 0
        if not self.holds_intensities:
            return 1 / self.unit, 0
        low, high = self.value_range
        return 1 / (high - low), -low / (high - low)

    def as_intensities(self) -> "Scale":
        return self._replace(holds_intensities=self.value_range is not None)

    def converted(self, dtype: torch.dtype) -> "Scale":
        """The scale once the result is to be in `dtype`."""
        if self.value_range is not None:
            return self._replace(dtype=dtype)
        is_reported = self.is_reported_as_stored and dtype == self.dtype
        return Scale(dtype, white_of(dtype), self.of_bytes, is_reported_as_stored=is_reported)

    def normalised(self) -> "Scale":
        """The scale after `Normalize`, whose result is floats in units of its own."""
        dtype = self.dtype if self.dtype.is_floating_point else torch.float32
        return Scale(dtype, 1, self.of_bytes)


_SCALES = {dtype: Scale(dtype, white_of(dtype), dtype == torch.uint8) for dtype in IMAGE_DTYPES}
