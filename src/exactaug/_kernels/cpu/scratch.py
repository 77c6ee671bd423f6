"""Flat arrays inside a Numba kernel that count no references: scratch, and views of any memory.

They cost less than NumPy's to make, to pass and to compile. In return, scratch is freed by hand.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lanes import check_span
from .vectors import call_llvm

_CACHE_LINE = 64


def flat_array(context: Any, builder: Any, kind: Any, address: Any, length: Any) -> Any:
    """The code for an array that owns nothing."""
    array = context.make_array(kind)(context, builder)
    array.data = builder.inttoptr(address, array.data.type)
    array.itemsize = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    array.nitems = length
    array.shape = cgutils.pack_array(builder, [length])
    array.strides = cgutils.pack_array(builder, [array.itemsize])
    return array


@intrinsic
def allocate(typing: Any, dtype: Any, length: Any) -> Any:
    """An array that begins on a cache line, and holds anything. Pass it to `release`."""
    flat = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count, whole = values[1], cgutils.intp_t
        size = builder.mul(count, whole(context.get_abi_sizeof(context.get_data_type(flat.dtype))))
        block = cgutils.alloca_once_value(builder, cgutils.voidptr_t(None))
        with builder.if_then(builder.icmp_signed(">", count, whole(0))):
            memory = call_llvm(
                builder, "malloc", cgutils.voidptr_t, builder.add(size, whole(_CACHE_LINE))
            )
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, memory)):
                context.call_conv.return_user_exc(builder, MemoryError, ("A kernel's scratch",))
            builder.store(memory, block)
        past = builder.add(builder.ptrtoint(builder.load(block), whole), whole(_CACHE_LINE - 1))
        array = flat_array(context, builder, flat, builder.and_(past, whole(-_CACHE_LINE)), count)
        array.parent = builder.bitcast(builder.load(block), array.parent.type)
        return array._getvalue()

    return flat(dtype, types.intp), generate


@intrinsic
def release(typing: Any, *arrays: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for kind, value in zip(arrays, cgutils.unpack_tuple(builder, values[0]), strict=True):
            block = context.make_array(kind)(context, builder, value).parent
            call_llvm(builder, "free", ir.VoidType(), builder.bitcast(block, cgutils.voidptr_t))

    return types.void(types.StarArgTuple.from_types(arrays)), generate


@intrinsic
def clear(typing: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        own = context.make_array(array)(context, builder, values[0])
        cgutils.memset(builder, own.data, builder.mul(own.nitems, own.itemsize), 0)

    return types.void(array), generate


@intrinsic
def array_at(typing: Any, dtype: Any, address: Any, length: Any) -> Any:
    flat = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return flat_array(context, builder, flat, values[1], values[2])._getvalue()

    return flat(dtype, types.intp, types.intp), generate


@intrinsic
def span(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """array[start : start + count], which must lie inside. A loop over all of it has no negative
    index to allow for, which is the form that the compiler vectorises."""
    flat = types.Array(array.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        check_span(context, builder, values[1], values[2], whole.nitems)
        address = builder.ptrtoint(builder.gep(whole.data, [values[1]]), cgutils.intp_t)
        return flat_array(context, builder, flat, address, values[2])._getvalue()

    return flat(array, types.intp, types.intp), generate


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(data, cgutils.intp_t)

    return types.intp(array), generate
