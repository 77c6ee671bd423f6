"""The table through which a kernel finds its sources: an address, a size and a layout for each.

The kernels check no bounds, so this is the one place that vouches for memory. Each row is read off
the array or tensor that it describes, and a kernel keeps all its reads within that size.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from ..._core.tensors import Pixels, as_planes, convert, memory_format
from ..recipe import Shown
from .host import TYPE_CODES, inner

ADDRESS, HEIGHT, WIDTH, INTERLEAVED, STRIDE = range(5)
"""The columns. A table of one row serves a whole batch, whose samples lie `STRIDE` bytes apart."""

Table = tuple[np.ndarray, np.ndarray]
"""An empty array of the sources' type, and the rows."""


def batch_table(images: Tensor, as_bits: bool = False) -> tuple[Table, Any]:
    """The table, and what must stay alive while it is used. Values that are read `as_bits` come as
    unsigned integers of their size, in planes."""
    are_views = not images.stride(0)  # of one image
    images = images[:1] if are_views else images
    layout = torch.contiguous_format if as_bits else memory_format(images)
    images = images.contiguous(memory_format=layout)
    _, channels, height, width = images.shape
    stride = 0 if are_views else channels * height * width * images.itemsize
    row = (images.data_ptr(), height, width, layout != torch.contiguous_format, stride)
    return (_kind(images.dtype, as_bits), np.array([row], np.int64)), images


def list_table(images: Shown, dtype: torch.dtype, as_bits: bool = False) -> tuple[Table, Any]:
    """The same for images by their numbers. The rows of other numbers have no pixels."""
    if images.prepared is None:
        images.prepared = _list_table(images, dtype, as_bits)
    return images.prepared


def _list_table(images: Shown, dtype: torch.dtype, as_bits: bool) -> tuple[Table, Any]:
    table, alive = np.zeros((max(images) + 1, STRIDE + 1), np.int64), list[Pixels]()
    cells = table.data.cast("B").cast("q")  # a memoryview, which takes single numbers much sooner
    takes_arrays = dtype == torch.uint8 and not as_bits
    for number, image in images.items():
        if isinstance(image, np.ndarray) and takes_arrays and image.flags.c_contiguous:
            height, width, _ = image.shape
            address, is_interleaved = image.__array_interface__["data"][0], True
        else:
            if isinstance(image, np.ndarray) or image.dtype != dtype:
                image = convert(as_planes(image), dtype)
            is_interleaved = False
            if not image.is_contiguous():
                is_interleaved = not as_bits and image.permute(1, 2, 0).is_contiguous()
                image = image if is_interleaved else image.contiguous()
            _, height, width = image.shape
            address = image.data_ptr()
        row = number * (STRIDE + 1)
        cells[row + ADDRESS], cells[row + INTERLEAVED] = address, is_interleaved
        cells[row + HEIGHT], cells[row + WIDTH] = height, width
        alive.append(image)
    return (_kind(dtype, as_bits), table), alive


def output_of(result: Tensor, is_batch: bool, is_interleaved: bool = False) -> tuple[Any, ...]:
    """Where a kernel writes: an empty array of the type, and the address, the bytes from one sample
    to the next, the height, the width, and whether the channels lie together. One image that is no
    batch takes any sample."""
    channels, height, width = result.shape[-3:]
    stride = channels * height * width * result.itemsize if is_batch else 0
    return _kind(result.dtype, False), (result.data_ptr(), stride, height, width, is_interleaved)


@cache
def _kind(dtype: torch.dtype, as_bits: bool) -> np.ndarray:
    return np.empty(0, f"=u{dtype.itemsize}" if as_bits else TYPE_CODES[dtype])


@inner
def row_of(sources: np.ndarray, number: int) -> int:
    return min(number, len(sources) - 1)


@partial(inner, inline="always")  # a part of a kernel can return no array of its own
def image_at(kind: np.ndarray, sources: np.ndarray, number: int, channels: int) -> np.ndarray:
    """A source's values, flat."""
    row = sources[row_of(sources, number)]
    address = row[ADDRESS] + number * row[STRIDE]
    return array_at(kind, address, channels * row[HEIGHT] * row[WIDTH])


@intrinsic
def array_at(typing: Any, kind: Any, address: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder, values[0])
        array.data = builder.inttoptr(values[1], array.data.type)
        array.nitems, array.shape = values[2], cgutils.pack_array(builder, [values[2]])
        array.strides = cgutils.pack_array(builder, [array.itemsize])
        # It owns nothing, so no references are counted.
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        return array._getvalue()

    return kind(kind, types.intp, types.intp), generate
