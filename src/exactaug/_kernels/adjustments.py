"""Changes that are not affine, as a column of codes: each sample has its own."""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

LUMA = (0.2989, 0.587, 0.114)
# A channel is flat if its range is at most this share of its level: a resize leaves such round-off.
FLAT = 4e-6
# It is also flat below this range, whose inverse float32 could not hold.
LEAST_RANGE = 1e-30


class Code(IntEnum):
    """`reference/adjust.py` defines what each does with its amount. A warp's code is 1 more than
    its place among the interpolations."""

    NOTHING = 0
    WARP_NEAREST = 1
    WARP_BILINEAR = 2
    WARP_BICUBIC = 3
    BRIGHTNESS = 4
    CONTRAST = 5
    SATURATION = 6
    SHARPNESS = 7
    HUE = 8
    GAMMA = 9
    INVERT = 10
    SOLARIZE = 11
    SOLARIZE_ADD = 12
    POSTERIZE = 13
    AUTOCONTRAST = 14
    EQUALIZE = 15
    AT_LEAST = 16
    AT_MOST = 17
    GREY = 18
    FILTER = 19
    NOISE = 20
    DROP = 21


WARPS = (Code.WARP_NEAREST, Code.WARP_BILINEAR, Code.WARP_BICUBIC)
OF_THE_IMAGE = (
    *WARPS,
    Code.CONTRAST,
    Code.SHARPNESS,
    Code.AUTOCONTRAST,
    Code.EQUALIZE,
    Code.FILTER,
)
"""The codes that read other pixels too."""
OF_ONE_VALUE = (
    Code.BRIGHTNESS,
    Code.GAMMA,
    Code.INVERT,
    Code.SOLARIZE,
    Code.SOLARIZE_ADD,
    Code.POSTERIZE,
    Code.AT_LEAST,
    Code.AT_MOST,
)
"""Those that are a function of each value alone."""


class Adjustments(NamedTuple):
    """K changes in turn for each sample."""

    codes: Tensor
    """(B, K), in int64."""
    amounts: Tensor
    """(B, K)."""
    kinds: tuple[tuple[Code, ...], ...]
    """The codes that each column can hold, so that nobody has to read them."""
    of_bytes: bool
    """Whether the images began as uint8, whose levels torchvision counts otherwise than floats'."""
    matrices: Tensor | None = None
    """(B, K, 2, 3), for the warps. In their columns, any other code has the identity."""
    fill: tuple[float, ...] = ()
    kernels: Tensor | None = None
    """(B, taps), for the one column that filters, as for `Recipe.kernels`."""
    seeds: Tensor | None = None
    """(B,), for the one column that adds noise or drops pixels."""
