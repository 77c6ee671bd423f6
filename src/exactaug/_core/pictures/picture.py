"""The items of a list of images, each of known shape before it is decoded."""

import math
import os
import threading
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import (
    InvalidArgumentError,
    InvalidFileError,
    InvalidImageSizeError,
)
from ..tensors import Shape, unmarked
from . import jpeg
from .decoding import MOST_PIXELS, Encoded, File, as_bytes, bytes_of, naming

# The orientations under which a file's last row, and its last column, come first.
_REVERSED = ((3, 4, 7, 8), (2, 3, 6, 7))


def is_picture(value: Any) -> bool:
    return isinstance(value, (Image.Image, Encoded))


class Picture:
    """`name` says where it stood among the arguments."""

    def __init__(self, item: Any, name: str) -> None:
        self.item, self._lock = item, threading.Lock()
        self._name = f"{os.fspath(item)} ({name})" if isinstance(item, (str, os.PathLike)) else name
        self.dtype, self.device, self.is_jpeg = torch.uint8, torch.device("cpu"), False
        if isinstance(item, Tensor):
            self.shape: Shape = tuple(item.shape)
            self.dtype, self.device = item.dtype, item.device
        elif isinstance(item, Image.Image):
            self.shape = (1 if item.mode == "L" else 3, item.height, item.width)
        elif is_picture(item):
            with naming(self._name):
                self._read_header(bytes_of(item))
        else:
            raise InvalidArgumentError(
                f"{name} is of type {type(item).__name__}. Pass a (C, H, W) tensor, a Pillow "
                "image, the bytes of a file, or a path."
            )
        if len(self.shape) != 3 or not all(self.shape):
            raise InvalidImageSizeError(f"{name} has shape {self.shape}. Pass an image (C, H, W).")

    def _read_header(self, data: bytes) -> None:
        quick = jpeg.header(data)
        if quick and not quick.has_metadata and math.prod(quick.sides) <= MOST_PIXELS:
            self.shape, self.is_jpeg, self._orientation = (3, *quick.sides), True, 1
        else:
            file = File(data)
            self.shape, self.is_jpeg = (3, *file.sides), file.is_jpeg
            self._orientation = file.orientation

    def read(self, reduction: int = 1, rows: int | None = None) -> Tensor:
        """Whatever lies below the first `rows` may be left out."""
        item = self.item
        if isinstance(item, Tensor):
            return unmarked(item)
        with naming(self._name), self._lock:
            if isinstance(item, Image.Image):
                pixels = np.atleast_3d(np.array(as_bytes(item, self.shape[0])))
            else:
                pixels = self._decoded(bytes_of(item), reduction, rows)
        height, width = (-(-side // reduction) for side in self.shape[1:])
        if pixels.shape[1] != width or not min(rows or height, height) <= len(pixels) <= height:
            raise InvalidFileError(f"The image {self._name} changed its size while it was read.")
        return torch.from_numpy(pixels).permute(2, 0, 1)

    def _decoded(self, data: bytes, reduction: int, rows: int | None) -> np.ndarray:
        is_upright = self.is_jpeg and self._orientation not in range(2, 9)
        pixels = jpeg.decoded(data, reduction, rows) if is_upright else None
        return np.array(as_bytes(File(data).upright(reduction), 3)) if pixels is None else pixels

    def overhang(self, reduction: int) -> list[int]:
        """By how many pixels a reduced image begins before the whole one, on each axis."""
        sides = zip(self.shape[1:], _REVERSED, strict=True)
        return [-side % reduction * (self._orientation in turns) for side, turns in sides]
