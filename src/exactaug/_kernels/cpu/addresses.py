"""The table through which a kernel finds its sources: an address, a size and a layout for each.

The kernels check no bounds, so this is the one place that vouches for memory. Each row is read off
the array or tensor that it describes, and a kernel keeps all its reads within that size.
"""

from array import array
from ctypes import addressof, c_char

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import PLAIN_DTYPES, Pixels, as_planes, convert
from .blocks import Block, dense, window
from .directory import Directory, Entries
from .host import inner

_ADDRESS, _HEIGHT, _WIDTH, _INTERLEAVED, _STRIDE = range(5)
"""The columns. A table of one row serves a whole batch, whose samples lie `_STRIDE` bytes apart."""
_COLUMNS = 5
_ARRAY_DTYPES = {getattr(torch, name): np.dtype(name) for name in PLAIN_DTYPES}


def put_batch(entries: Entries, images: Tensor, layout: torch.memory_format) -> None:
    """`layout` is their `memory_format`."""
    count, channels, height, width = images.shape
    stride = channels * height * width * images.itemsize
    if count > 1 and not images.stride(0):  # views of one image
        images, stride = images[:1], 0
    if not images.is_contiguous(memory_format=layout):
        images = images.contiguous(memory_format=layout)
    row = (images.data_ptr(), height, width, layout is torch.channels_last, stride)
    entries.alive.append(images)
    entries.put_numbers("sources", array("q", row), _COLUMNS)


def put_list(entries: Entries, images: dict[int, Pixels], dtype: torch.dtype) -> None:
    """Images by their numbers, to be read as `dtype`. The rows of other numbers have no pixels."""
    table = [0] * (_COLUMNS * (max(images) + 1))
    of_arrays = _ARRAY_DTYPES.get(dtype)
    converted: list[Pixels] = []
    for number, image in images.items():
        if type(image) is np.ndarray and image.dtype is of_arrays and image.flags.c_contiguous:
            height, width, _ = image.shape
            is_interleaved = True
            try:  # several times sooner than its interface
                address = addressof(c_char.from_buffer(image))  # type: ignore[arg-type]
            except TypeError:  # it is read-only
                address = image.__array_interface__["data"][0]
        else:
            if isinstance(image, np.ndarray) or image.dtype != dtype:
                image = convert(as_planes(image), dtype)
            is_interleaved = False
            if not image.is_contiguous():
                is_interleaved = image.permute(1, 2, 0).is_contiguous()
                image = image if is_interleaved else image.contiguous()
            _, height, width = image.shape
            address = image.data_ptr()
            converted += (image,)
        row = number * _COLUMNS
        table[row : row + _STRIDE] = address, height, width, is_interleaved
    entries.alive += images, converted
    entries.put_numbers("sources", array("q", table), _COLUMNS)


def put_output(entries: Entries, result: Tensor) -> None:
    """A dense batch, or one image (C, H, W), which takes any sample."""
    *count, channels, height, width = result.shape
    stride = channels * height * width * result.itemsize if count else 0
    entries.put("output", result.data_ptr(), stride, height, width, not result.is_contiguous())


@inner
def source_of(job: Directory, number: int) -> Block:
    sources = job.sources
    row = min(number, len(sources) - 1)
    address = sources[row, _ADDRESS] + number * sources[row, _STRIDE]
    is_interleaved = sources[row, _INTERLEAVED] != 0
    return dense(address, job.channels, sources[row, _HEIGHT], sources[row, _WIDTH], is_interleaved)


@inner
def output_of(job: Directory, sample: int) -> Block:
    address, stride, height, width, is_interleaved = job.output
    return dense(address + sample * stride, job.channels, height, width, is_interleaved != 0)


@inner
def numbered(job: Directory, top: int, left: int) -> Block:
    """From this pixel on, an output in planes that lies nowhere. Its items number the values."""
    _, _, height, width, _ = job.output
    whole = dense(0, job.channels, height, width, False)
    return window(whole, top, left, height - top, width - left, 1, 1)
