"""Functions as series, right to float32's precision, because library calls do not vectorise."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .host import inlined

_F32, _I32 = np.float32, np.int32
_SQRT_HALF_BITS = int(_F32(math.sqrt(0.5)).view(_I32))
_ATANH = tuple(_F32(1 / power) for power in range(9, 0, -2))
_SINE = tuple(_F32((-1) ** (power // 2) / math.factorial(power)) for power in range(11, 0, -2))
_EXP = tuple(_F32(1 / math.factorial(power)) for power in range(7, -1, -1))


@intrinsic
def _series(typing: Any, terms: Any, value: Any) -> Any:
    """By Horner's rule, with no loop, which would keep its caller's from being vectorised."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, *others = cgutils.unpack_tuple(builder, values[0])
        for term in others:
            product = builder.fmul(total, values[1], flags=["contract"])
            total = builder.fadd(product, term, flags=["contract"])
        return total

    return types.float32(terms, types.float32), generate


@inlined
def log(value: float) -> float:
    """value = 2ᵉ·m with m within √2 of 1, and log m = 2·atanh((m − 1)/(m + 1))."""
    bits = _F32(value).view(_I32)
    exponent = _I32(_I32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = _I32(bits - (exponent << 23)).view(_F32)
    ratio = (mantissa - _F32(1)) / (mantissa + _F32(1))
    return _F32(exponent) * _F32(math.log(2)) + (ratio + ratio) * _series(_ATANH, ratio * ratio)


@inlined
def exp(value: Any) -> float:
    """2ⁿ·exp(r), with r within half of log 2 of 0."""
    value = min(max(value, _F32(-87)), _F32(88))
    whole = np.rint(value * _F32(1 / math.log(2)))
    power = _I32(_I32(_I32(whole) + _I32(127)) << _I32(23)).view(_F32)
    return power * _series(_EXP, value - whole * _F32(math.log(2)))


@inlined
def sine(angle: float) -> float:
    """Within a quarter turn of 0."""
    return angle * _series(_SINE, angle * angle)
