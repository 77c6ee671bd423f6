"""One image of a list, whatever it came as. Its shape is known before it is decoded."""

import math
import os
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import InvalidArgumentError, InvalidImageSizeError
from ..tensors import CPU, Shape, as_images, convert, unmarked
from . import jpeg
from .decoding import MOST_PIXELS, Encoded, File, as_bytes, bytes_of, in_full, is_deep, naming

# The orientations under which a file's last row, and its last column, come first.
_REVERSED = ((3, 4, 7, 8), (2, 3, 6, 7))
_MOST_COLOURS = 4


def is_picture(value: Any) -> bool:
    """A Pillow image, a file, or a file as Hugging Face holds it."""
    is_record = isinstance(value, Mapping) and value.keys() == {"bytes", "path"}
    return is_record or isinstance(value, (Image.Image, Encoded))


class Picture:
    """`argument` and `index` say where it stood. `shape` and `dtype` are those that `read` gives:
    a grey picture may be given three channels, and one that `is_deep`, with more than 8 bits, a
    floating-point dtype. `turn` is the EXIF orientation that a file is read upright from."""

    def __init__(self, item: Any, argument: str = "images", index: int = 0) -> None:
        self.item, self.index, self._lock = item, index, threading.Lock()
        self.dtype, self.device, self.turn = torch.uint8, CPU, 1
        self.is_jpeg = self.is_deep = False
        self.path: Any = item if isinstance(item, (str, os.PathLike)) else None
        self.name, self._source = f"{argument}[{index}]", item
        if isinstance(item, (Tensor, np.ndarray)):
            self._read_values(item)
        elif is_picture(item) or item is None:
            self._read_header(item)
        else:
            raise InvalidArgumentError(
                f"{self.name} is of type {type(item).__name__}. Pass a (C, H, W) tensor, an "
                "(H, W, C) array, a Pillow image, the bytes of a file, or a path."
            )
        if len(self.shape) != 3 or not all(self.shape):
            raise InvalidImageSizeError(
                f"{self.name} has shape {self.shape}. Pass an image (C, H, W)."
            )

    def _read_values(self, item: Any) -> None:
        if isinstance(item, np.ndarray):
            is_first = item.ndim == 3 and item.shape[0] <= _MOST_COLOURS < min(item.shape[1:])
            if item.ndim not in (2, 3) or is_first or item.dtype.kind not in "fiub":
                raise InvalidImageSizeError(
                    f"{self.name} is an array of shape {item.shape} and dtype {item.dtype}. An "
                    "array is one image, (H, W) or (H, W, C): pass a batch as a list of them, and "
                    "channels first as a tensor."
                )
            item = as_images(np.atleast_3d(item)).permute(2, 0, 1)
            self.is_deep = item.dtype == torch.uint16
        self._source, self.device = unmarked(item), item.device
        self.shape: Shape = tuple(item.shape)
        self.dtype = torch.uint8 if self.is_deep else item.dtype

    def _read_header(self, item: Any) -> None:
        if isinstance(item, Mapping):
            self.path = item["path"]
            self._source = item = self.path if item["bytes"] is None else item["bytes"]
        elif isinstance(item, Image.Image):
            self.path = getattr(item, "filename", None) or None
        self.name = self.name if self.path is None else f"{os.fsdecode(self.path)} ({self.name})"
        with self._naming():
            if item is None:
                raise ValueError("it is None")
            if isinstance(item, Image.Image):
                self.shape = (1 if item.mode == "L" else 3, item.height, item.width)
                self.is_deep = is_deep(item)
                return
            quick = jpeg.header(data := bytes_of(item))
            if quick and not quick.has_metadata and math.prod(quick.sides) <= MOST_PIXELS:
                self.shape, self.is_jpeg = (3, *quick.sides), True
            else:
                file = File(data)
                self.shape, self.is_jpeg = (3, *file.sides), file.is_jpeg
                self.turn, self.is_deep = file.turn, file.is_deep

    def _naming(self) -> AbstractContextManager[None]:
        return naming(self.name, path=self.path, index=self.index)

    def read(self, reduction: int = 1, rows: int | None = None) -> Tensor:
        """Whatever lies below the first `rows` may be left out."""
        if not isinstance(values := self._source, Tensor):
            with self._naming(), self._lock:
                pixels = self._decoded(reduction, rows)
                height, width = (-(-side // reduction) for side in self.shape[1:])
                has_rows = min(rows or height, height) <= len(pixels) <= height
                if pixels.shape[1] != width or not has_rows:
                    raise ValueError("it changed its size while it was read")
            values = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)
        elif self.is_deep:
            values = values.to(torch.float32) / 65535
        if values.shape[0] != self.shape[0]:
            values = values.expand(self.shape[0], -1, -1)
        return convert(values, self.dtype)

    def _decoded(self, reduction: int, rows: int | None) -> np.ndarray:
        image, in_floats = self._source, self.is_deep and self.dtype != torch.uint8
        if isinstance(image, Image.Image):
            return in_full(image) if in_floats else np.array(as_bytes(image, self.shape[0]))
        data = bytes_of(image)
        pixels = jpeg.decoded(data, reduction, rows) if self.is_jpeg and self.turn == 1 else None
        if pixels is not None:
            return pixels
        file = File(data)
        return file.in_full() if in_floats else np.array(as_bytes(file.upright(reduction), 3))

    def stored_values(self) -> Tensor:
        """(H, W) or (C, H, W), upright, with no palette looked up and nothing scaled."""
        with self._naming(), self._lock:
            is_open = isinstance(self._source, Image.Image)
            values = np.array(self._source) if is_open else File(self._source).values()
        return as_images(np.moveaxis(values, 2, 0) if values.ndim == 3 else values)

    def overhang(self, reduction: int) -> list[int]:
        """By how many pixels a reduced image begins before the whole one, on each axis."""
        sides = zip(self.shape[1:], _REVERSED, strict=True)
        return [-side % reduction * (self.turn in turns) for side, turns in sides]


def upright(values: Tensor, turn: int) -> Tensor:
    """Stored pixels, on the last two axes, as the EXIF orientation `turn` shows them."""
    axes = [axis for axis, turns in zip((-2, -1), _REVERSED, strict=True) if turn in turns]
    return (values.mT if turn > 4 else values).flip(axes) if turn > 1 else values
