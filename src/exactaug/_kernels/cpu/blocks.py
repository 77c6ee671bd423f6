"""A block is a rectangle of an image in memory, in any layout.

The kernels describe all their pixels so. A crop, a flip or a quarter turn of a block is another
block of the same memory, and a block of one repeated pixel is a fill.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .host import inner
from .lanes import check_span
from .vectors import LANES

_CACHE_LINE = 64


class Block(NamedTuple):
    """The value at (c, y, x) is the item start + c·channel_step + y·row_step + x·pixel_step of
    the `length` items at `address`."""

    address: int
    length: int
    start: int
    channel_step: int
    row_step: int
    pixel_step: int
    channels: int
    height: int
    width: int


BLOCK_TYPE = types.NamedUniTuple(types.intp, len(Block._fields), Block)


@inner
def dense(address: int, channels: int, height: int, width: int, is_interleaved: bool) -> Block:
    length = channels * height * width
    if is_interleaved and channels > 1:
        return Block(address, length, 0, 1, width * channels, channels, channels, height, width)
    return Block(address, length, 0, height * width, width, 1, channels, height, width)


@inner
def frame_length(channels: int, height: int, width: int) -> int:
    """The items that `frame_in` needs."""
    return channels * ((height * width // LANES + 2) * LANES) + LANES


@inner
def frame_in(memory: np.ndarray, channels: int, height: int, width: int) -> Block:
    """Planes of floats to work on. Each begins on a cache line, and the gaps between them keep
    their rows from meeting in the same sets of the cache. The caller keeps `memory` alive."""
    address = address_of(memory)
    start = -address % _CACHE_LINE // memory.itemsize
    plane = (height * width // LANES + 2) * LANES
    return Block(address, len(memory), start, plane, width, 1, channels, height, width)


@inner
def repeated(address: int, like: Block) -> Block:
    """The one pixel at `address`, as often as `like` has pixels."""
    return Block(address, like.channels, 0, 1, 0, 0, like.channels, like.height, like.width)


@inner
def window(
    block: Block, top: int, left: int, height: int, width: int, down: int, across: int
) -> Block:
    """From the pixel at `top` and `left`, in steps of `down` rows and `across` columns."""
    return Block(
        block.address,
        block.length,
        block.start + top * block.row_step + left * block.pixel_step,
        block.channel_step,
        block.row_step * down,
        block.pixel_step * across,
        block.channels,
        height,
        width,
    )


@inner
def rows_of(block: Block, top: int, count: int) -> Block:
    """As many of `count` rows as there are."""
    return window(block, top, 0, min(count, block.height - top), block.width, 1, 1)


@inner
def transposed(block: Block) -> Block:
    address, length, start, channel_step, row_step, pixel_step, channels, height, width = block
    return Block(
        address, length, start, channel_step, pixel_step, row_step, channels, width, height
    )


def flat_array(context: Any, builder: Any, kind: Any, address: Any, length: Any) -> Any:
    """The code for an array that owns nothing, so that no references to it are counted."""
    array = context.make_array(kind)(context, builder)
    array.data = builder.inttoptr(address, array.data.type)
    array.itemsize = cgutils.intp_t(context.get_abi_sizeof(array.data.type.pointee))
    array.nitems = length
    array.shape = cgutils.pack_array(builder, [length])
    array.strides = cgutils.pack_array(builder, [array.itemsize])
    return array._getvalue()


@intrinsic
def array_at(typing: Any, dtype: Any, address: Any, length: Any) -> Any:
    flat = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return flat_array(context, builder, flat, values[1], values[2])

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
        return flat_array(context, builder, flat, address, values[2])

    return flat(array, types.intp, types.intp), generate


@intrinsic
def plane_of(typing: Any, dtype: Any, block: Any, channel: Any) -> Any:
    """One channel of whole rows of a frame, flat."""
    flat = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        own = Block(*cgutils.unpack_tuple(builder, values[1]))
        start = builder.add(own.start, builder.mul(own.channel_step, values[2]))
        count = builder.mul(own.height, own.width)
        check_span(context, builder, start, count, own.length)
        address = builder.add(own.address, builder.mul(start, start.type(flat.dtype.bitwidth // 8)))
        return flat_array(context, builder, flat, address, count)

    return flat(dtype, block, types.intp), generate


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(data, cgutils.intp_t)

    return types.intp(array), generate


@intrinsic
def keep_alive(typing: Any, array: Any) -> Any:
    """Numba frees an array after its last use, and does not count a block of it as one."""
    return types.void(array), lambda *arguments: None
