"""Reading and writing pixel values of every dtype inside a Numba kernel.

Integers are read as the numbers that they store. Numba has no 16-bit floats, so those come as
records of their bits, and are converted with integer operations that vectorise on any processor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from .host import inlined

_U32, _F32 = np.uint32, np.float32
_WITHOUT_COUNTS = {"_nrt": False}


def load(stored: Any) -> Any:
    """The value as float32, or as the float64 that it is."""
    raise NotImplementedError("only inside a kernel")


def store(target: Any, place: Any, value: Any) -> None:
    """Round `value` to nearest, and write it to the flat array. Integers saturate."""
    raise NotImplementedError("only inside a kernel")


def only_for(*kinds: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a part of a kernel only where its first argument is an array of these kinds of
    Numba's types. For any other it does nothing, and returns False."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = inlined(function)

        def chosen(*arguments: Any) -> bool:
            raise NotImplementedError("only inside a kernel")

        @overload(chosen, jit_options={**_WITHOUT_COUNTS, "forceinline": True}, strict=False)
        def _chosen(*arguments: Any) -> Any:
            if isinstance(arguments[0].dtype, kinds):
                return lambda *arguments: compiled(*arguments)
            return lambda *arguments: False

        return chosen

    return decorate


only_for_floats = only_for(types.Float, types.Record)
only_for_numbers = only_for(types.Float, types.Integer)


def _from_bfloat16(stored: Any) -> Any:
    return _U32(_U32(stored.bfloat16) << _U32(16)).view(_F32)


def _from_float16(stored: Any) -> Any:
    size = _U32(_U32(stored.float16) & _U32(0x7FFF))
    # float32's exponent is biased by 112 more, and twice that brings infinity to infinity.
    bias = _U32(224 << 23) if size >= 0x7C00 else _U32(112 << 23)
    normal = _U32((size << _U32(13)) + bias).view(_F32)
    value = _F32(size) * _F32(2.0**-24) if size < 0x400 else normal
    return -value if stored.float16 < 0 else value


def _to_byte(target: Any, place: Any, value: Any) -> None:
    target[place] = np.uint8(np.int32(np.rint(min(max(value, _F32(0)), _F32(255)))))


def _to_uint16(target: Any, place: Any, value: Any) -> None:
    value = min(max(value, _F32(0)), _F32(65535)) if value == value else _F32(0)
    target[place] = np.uint16(np.int32(np.rint(value)))


def _to_int16(target: Any, place: Any, value: Any) -> None:
    value = min(max(value, _F32(-32768)), _F32(32767)) if value == value else _F32(0)
    target[place] = np.int16(np.int32(np.rint(value)))


def _to_bfloat16(target: Any, place: Any, value: Any) -> None:
    bits = _F32(value).view(_U32)
    rounded = _U32(bits + _U32(0x7FFF) + ((bits >> _U32(16)) & _U32(1))) >> _U32(16)
    target[place].bfloat16 = np.uint16(0x7FC0) if value != value else np.uint16(rounded)


def _to_float16(target: Any, place: Any, value: Any) -> None:
    size = abs(_F32(value))
    bits = _F32(size).view(_U32)
    # Adding 0xFFF and the last kept bit rounds to even; adding ½ does so for a subnormal.
    normal = _U32(bits - _U32(112 << 23) + _U32(0xFFF) + ((bits >> _U32(13)) & _U32(1))) >> _U32(13)
    subnormal = _U32(_F32(size + _F32(0.5)).view(_U32) - _U32(126 << 23))
    half = subnormal if size < _F32(2.0**-14) else min(_U32(normal), _U32(0x7C00))
    half = _U32(0x7E00) if value != value else half
    sign = (_F32(value).view(_U32) >> _U32(16)) & _U32(0x8000)
    target[place].float16 = np.int16(half | sign)


def _as_float32(stored: Any) -> Any:
    return _F32(stored)


def _as_it_is(stored: Any) -> Any:
    return stored


def _unrounded(target: Any, place: Any, value: Any) -> None:
    target[place] = value


_LOADS = {"bfloat16": _from_bfloat16, "float16": _from_float16}
_STORES = {
    "uint8": _to_byte,
    "uint16": _to_uint16,
    "int16": _to_int16,
    "bfloat16": _to_bfloat16,
    "float16": _to_float16,
}


def _name_of(kind: Any) -> str:
    return next(iter(kind.fields)) if isinstance(kind, types.Record) else kind.name


@overload(load, inline="never")
def _load(stored: Any) -> Any:
    if isinstance(stored, types.Integer):
        return _as_float32
    return _LOADS.get(_name_of(stored), _as_it_is)


@overload(store, inline="never", jit_options=_WITHOUT_COUNTS)
def _store(target: Any, place: Any, value: Any) -> Any:
    return _STORES.get(_name_of(target.dtype), _unrounded)


@intrinsic
def copy_items(typing: Any, target: Any, source: Any) -> Any:
    """The C library's memcpy, for all of a flat `target`: no loop matches it on short runs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        into = context.make_array(target)(context, builder, values[0])
        out_of = context.make_array(source)(context, builder, values[1])
        cgutils.raw_memcpy(builder, into.data, out_of.data, into.nitems, into.itemsize)

    return types.void(target, source), generate
