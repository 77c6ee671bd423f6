"""The table through which a kernel finds its sources: an address, a size and a layout for each.

The kernels check no bounds, so this is the one place that vouches for memory. Each row is read off
the array or tensor that it describes, and a kernel keeps all its reads within that size.
"""

from array import array
from ctypes import addressof, c_char

import numpy as np
import torch
from torch import Tensor

from ..._core.tensors import PLAIN_DTYPES, Pixels, as_planes, convert, memory_format
from .blocks import Block, dense, window
from .directory import Directory, Entries
from .host import inner

_ADDRESS, _HEIGHT, _WIDTH, _INTERLEAVED, _STRIDE = range(5)
"""The columns. A table of one row serves a whole batch, whose samples lie `_STRIDE` bytes apart."""
_COLUMNS = 5
_ARRAY_DTYPES = {getattr(torch, name): np.dtype(name) for name in PLAIN_DTYPES}


def put_batch(entries: Entries, images: Tensor) -> None:
    are_views = not images.stride(0)  # of one image
    images = images[:1] if are_views else images
    layout = memory_format(images)
    images = images.contiguous(memory_format=layout)
    _, channels, height, width = images.shape
    stride = 0 if are_views else channels * height * width * images.itemsize
    row = (images.data_ptr(), height, width, layout != torch.contiguous_format, stride)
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
