"""Reading and writing pixel values of every dtype inside a Numba kernel.

Numba has no 16-bit floats, so bfloat16 comes as uint16 and float16 as int16, and both are converted
with integer operations that vectorise on any processor. Bytes are read as 0 to 255.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

_U32, _F32 = np.uint32, np.float32


def load(stored: Any) -> Any:
    """The value as float32, or as the float64 that it is."""
    raise NotImplementedError("only inside a kernel")


def stored_as(like: Any, value: Any) -> Any:
    """`value` rounded to nearest for the array `like`. Bytes saturate."""
    raise NotImplementedError("only inside a kernel")


def _from_bfloat16(stored: Any) -> Any:
    return _U32(_U32(stored) << _U32(16)).view(_F32)


def _from_float16(stored: Any) -> Any:
    size = _U32(_U32(stored) & _U32(0x7FFF))
    # float32's exponent is biased by 112 more, and twice that brings infinity to infinity.
    bias = _U32(224 << 23) if size >= 0x7C00 else _U32(112 << 23)
    normal = _U32((size << _U32(13)) + bias).view(_F32)
    value = _F32(size) * _F32(2.0**-24) if size < 0x400 else normal
    return -value if stored < 0 else value


def _to_byte(like: Any, value: Any) -> Any:
    return np.uint8(np.int32(np.rint(min(max(value, _F32(0)), _F32(255)))))


def _to_bfloat16(like: Any, value: Any) -> Any:
    bits = _F32(value).view(_U32)
    rounded = _U32(bits + _U32(0x7FFF) + ((bits >> _U32(16)) & _U32(1))) >> _U32(16)
    return np.uint16(0x7FC0) if value != value else np.uint16(rounded)


def _to_float16(like: Any, value: Any) -> Any:
    size = abs(_F32(value))
    bits = _F32(size).view(_U32)
    # Adding 0xFFF and the last kept bit rounds to even; adding ½ does so for a subnormal.
    normal = _U32(bits - _U32(112 << 23) + _U32(0xFFF) + ((bits >> _U32(13)) & _U32(1))) >> _U32(13)
    subnormal = _U32(_F32(size + _F32(0.5)).view(_U32) - _U32(126 << 23))
    half = subnormal if size < _F32(2.0**-14) else min(_U32(normal), _U32(0x7C00))
    half = _U32(0x7E00) if value != value else half
    return np.int16(half | ((_F32(value).view(_U32) >> _U32(16)) & _U32(0x8000)))


def _as_float32(stored: Any) -> Any:
    return _F32(stored)


def _as_it_is(stored: Any) -> Any:
    return stored


def _unrounded(like: Any, value: Any) -> Any:
    return value


@overload(load, inline="never")
def _load(stored: Any) -> Any:
    special = {types.uint8: _as_float32, types.uint16: _from_bfloat16, types.int16: _from_float16}
    return special.get(stored, _as_it_is)


@overload(stored_as, inline="never")
def _stored_as(like: Any, value: Any) -> Any:
    special = {types.uint8: _to_byte, types.uint16: _to_bfloat16, types.int16: _to_float16}
    return special.get(like.dtype, _unrounded)


@intrinsic
def copy_bytes(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """The C library's memcpy between two flat arrays of bytes: no loop matches it on short runs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        into, out_of = (
            builder.gep(
                context.make_array(signature.args[at])(context, builder, values[at]).data,
                [values[at + 1]],
            )
            for at in (0, 2)
        )
        cgutils.raw_memcpy(builder, into, out_of, values[4], 1)

    return types.void(target, types.intp, source, types.intp, types.intp), generate
