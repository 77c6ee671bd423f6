"""A block is a rectangle of an image in memory, in any layout.

The kernels describe all their pixels so. A crop, a flip or a quarter turn of a block is another
block of the same memory, and a block of one repeated pixel is a fill.
"""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .host import inner
from .lanes import check_span
from .scratch import flat_array
from .vectors import LANES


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
    """The items that `frame_at` needs."""
    return channels * (height * width // LANES + 2) * LANES


@inner
def frame_at(address: int, channels: int, height: int, width: int) -> Block:
    """Planes of floats to work on. Each begins on a cache line, and the gaps between them keep
    their rows from meeting in the same sets of the cache."""
    plane = frame_length(1, height, width)
    return Block(address, channels * plane, 0, plane, width, 1, channels, height, width)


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
        return flat_array(context, builder, flat, address, count)._getvalue()

    return flat(dtype, block, types.intp), generate
