"""One image of a list, whatever it came as. Its shape is known before it is decoded."""

import math
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from ..errors import InvalidArgumentError, InvalidImageSizeError
from ..tensors import CPU, Pixels, Shape, as_images, as_planes, convert, unmarked
from . import jpeg
from .cache import Entry, PixelCache
from .decoding import MOST_PIXELS, Encoded, File, as_bytes, bytes_of, in_full, is_deep, naming
from .orientation import ORIENTATIONS, UPRIGHT

_MOST_COLOURS = 4
_PATHS = (str, PurePath, os.PathLike)  # an abstract class is slow to test for
_CHANGED = "it changed its size while it was read"


def is_picture(value: Any) -> bool:
    """A Pillow image, a file, or a file as Hugging Face holds it."""
    if isinstance(value, (PurePath, Image.Image, Encoded)):
        return True
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


class Picture:
    """`argument` and `index` say where it stood. `shape` and `dtype` are those that `read` gives:
    a grey picture may be given three channels, and one that `is_deep`, with more than 8 bits, a
    floating-point dtype. `turn` is the EXIF orientation that a file is read upright from.

    A path's pixels go through the `cache`, which shrinks those among the images from their
    `full_sides`. One that `keeps_pixels` is decoded once, however often it is read.
    """

    shape: Shape
    dtype, device, turn = torch.uint8, CPU, UPRIGHT
    path: Any = None
    is_jpeg = is_deep = keeps_pixels = False
    is_decoded = came_as_floats = has_gradients = reads_bands = False
    _entry: Entry | None = None
    _header: jpeg.Header | None = None
    _kept: Pixels | None = None
    _given_kind: tuple[int, torch.dtype] | None = None
    """The channels and dtype of pixels that a kernel can read where they lie."""

    def __init__(
        self, item: Any, argument: str = "images", index: int = 0, cache: PixelCache | None = None
    ) -> None:
        self.item, self.index = item, index
        self.name, self._source = f"{argument}[{index}]", item
        if isinstance(item, (Tensor, np.ndarray)):
            self._read_values(item)
        elif is_picture(item) or item is None:
            self._lock = threading.RLock()
            self._read_header(item, argument, cache)
            self.reads_bands = self.is_jpeg or self._entry is not None
        else:
            raise InvalidArgumentError(
                f"{self.name} is of type {type(item).__name__}. Pass a (C, H, W) tensor, an "
                "(H, W, C) array, a Pillow image, the bytes of a file, or a path."
            )
        if len(self.shape) != 3 or not all(self.shape):
            raise InvalidImageSizeError(
                f"{self.name} has shape {self.shape}. Pass an image (C, H, W)."
            )
        self.full_sides: Shape = self.shape[1:]
        if self._entry:
            self.shape = (3, *self._entry.sides_for(self.full_sides))

    @property
    def can_reduce(self) -> bool:
        return self.is_jpeg and not (self._entry or self.keeps_pixels)

    def _read_values(self, item: Any) -> None:
        self.is_decoded = True
        if isinstance(item, np.ndarray):
            is_first = item.ndim == 3 and item.shape[0] <= _MOST_COLOURS < min(item.shape[1:])
            if item.ndim not in (2, 3) or is_first or item.dtype.kind not in "fiub":
                raise InvalidImageSizeError(
                    f"{self.name} is an array of shape {item.shape} and dtype {item.dtype}. An "
                    "array is one image, (H, W) or (H, W, C): pass a batch as a list of them, and "
                    "channels first as a tensor."
                )
            if item.ndim == 3 and item.dtype == np.uint8 and item.flags.c_contiguous:
                self.shape = (item.shape[2], *item.shape[:2])
                self._given_kind = item.shape[2], torch.uint8
                return
            item = as_images(np.atleast_3d(item)).permute(2, 0, 1)
            self.is_deep = item.dtype == torch.uint16
        self._source = item if type(item) is Tensor else unmarked(item)
        self.shape, self.device = tuple(item.shape), item.device
        self.came_as_floats, self.has_gradients = item.is_floating_point(), item.requires_grad
        if not self.is_deep and item.ndim:
            self.dtype = item.dtype
            self._given_kind = self.shape[0], item.dtype

    def _read_header(self, item: Any, argument: str, cache: PixelCache | None) -> None:
        if isinstance(item, Image.Image):
            self.path = getattr(item, "filename", None) or None
        elif isinstance(item, _PATHS):
            self.path = item
        elif isinstance(item, Mapping):
            self.path = item["path"]
            self._source = item = self.path if item["bytes"] is None else item["bytes"]
        self.name = self.name if self.path is None else f"{os.fsdecode(self.path)} ({self.name})"
        self._naming = naming(self.name, path=self.path, index=self.index)
        with self._naming:
            if item is None:
                raise ValueError("it is None")
            if isinstance(item, Image.Image):
                mode = item.mode
                self.shape = (1 if mode == "L" else 3, *item.size[::-1])
                self.is_deep = mode != "RGB" and is_deep(item)
                return
            if cache is not None and isinstance(item, _PATHS):
                kind = "values" if argument.startswith("masks") else "bytes"
                self._entry = Entry(cache, item, kind, shrinks=argument == "images")
                if it := self._entry.contents:
                    self.shape, self.turn, self.is_deep = (
                        (3, it.full_height, it.full_width),
                        it.turn,
                        it.is_deep,
                    )
                    return
            data = bytes_of(item)
            quick = jpeg.header(data)
            self._header = quick if data is item else None  # any other source may yet change
            if quick and not quick.has_metadata and math.prod(quick.sides) <= MOST_PIXELS:
                self.shape, self.is_jpeg = (3, *quick.sides), True
            else:
                file = File(data)
                self.shape, self.is_jpeg = (3, *file.sides), file.is_jpeg
                self.turn, self.is_deep = file.turn, file.is_deep

    def read(self, reduction: int = 1, top: int = 0, bottom: int | None = None) -> Tensor:
        """Only the rows from `top` to `bottom` need be right, and those below may be left out."""
        return as_planes(self.pixels(reduction, top, bottom))

    def pixels(self, reduction: int = 1, top: int = 0, bottom: int | None = None) -> Pixels:
        """The same, but a file's bytes stay as they are decoded, which a kernel takes sooner."""
        if self._given_kind == (self.shape[0], self.dtype):
            return self._source
        if self.is_decoded or not self.keeps_pixels:
            return self._read(reduction, top, bottom)
        with self._lock:
            self._kept = self._read(1, 0, None) if self._kept is None else self._kept
        return self._kept

    def _read(self, reduction: int, top: int, bottom: int | None) -> Pixels:
        if not self.is_decoded:
            in_floats = self.is_deep and self.dtype != torch.uint8
            with self._naming, self._lock:
                if in_floats:
                    pixels = self._cached("floats", self._in_full)
                elif self._entry:
                    pixels = self._cached("bytes", self._bytes, top, bottom)
                else:
                    pixels = self._bytes(reduction, bottom)
                height, width = -(-self.shape[1] // reduction), -(-self.shape[2] // reduction)
                has_rows = min(bottom or height, height) <= len(pixels) <= height
                if pixels.shape[1] != width or not has_rows:
                    raise ValueError(_CHANGED)
            if self.dtype == torch.uint8 and pixels.shape[2:] == (3,):
                return pixels
            values = as_planes(np.atleast_3d(pixels))
        elif self.is_deep:
            values = self._source.to(torch.float32) / 65535
        else:
            values = as_planes(self._source)
        if values.shape[0] != self.shape[0]:
            values = values.expand(self.shape[0], -1, -1)
        return convert(values, self.dtype)

    def _cached(self, kind: str, decode: Callable[[], np.ndarray], *rows: Any) -> np.ndarray:
        if self._entry is None:
            return decode()
        entry = self._entry.of_kind(kind)
        if (pixels := entry.read(*rows)) is None:
            entry.wait_for_a_tick()
            if (pixels := decode()).shape[:2] != self.full_sides:
                raise ValueError(_CHANGED)
            pixels = (
                pixels if self.full_sides == self.shape[1:] else _shrunk(pixels, self.shape[1:])
            )
            entry.store(pixels, *self.full_sides, self.turn, self.is_deep)
        return pixels

    def _bytes(self, reduction: int = 1, rows: int | None = None) -> np.ndarray:
        if isinstance(image := self._source, Image.Image):
            channels = self.shape[0]
            values = np.frombuffer(as_bytes(image, channels).tobytes(), np.uint8)
            return values.reshape(*image.size[::-1], channels)
        data = bytes_of(image)
        pixels = None
        if self.is_jpeg and self.turn == UPRIGHT:
            pixels = jpeg.decoded(data, reduction, rows, self._header)
        return np.array(as_bytes(File(data).upright(reduction), 3)) if pixels is None else pixels

    def _in_full(self) -> np.ndarray:
        is_open = isinstance(self._source, Image.Image)
        return in_full(self._source) if is_open else File(self._source).in_full()

    def stored_values(self) -> Tensor:
        """(H, W) or (C, H, W), upright, with no palette looked up and nothing scaled."""
        with self._naming, self._lock:
            if isinstance(self._source, Image.Image):
                values = np.array(self._source)
            else:
                values = self._cached("values", lambda: File(self._source).values())
        return as_images(np.moveaxis(values, 2, 0) if values.ndim == 3 else values)

    def overhang(self, reduction: int) -> list[int]:
        """By how many pixels a reduced image begins before the whole one, on each axis."""
        _, rows, columns, _ = ORIENTATIONS[self.turn]
        return [-self.shape[1] % reduction * rows, -self.shape[2] % reduction * columns]


def _shrunk(pixels: np.ndarray, sides: Shape) -> np.ndarray:
    planes = as_planes(np.atleast_3d(pixels))[None]
    return interpolate(planes, sides, mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()
