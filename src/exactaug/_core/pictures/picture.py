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
from ..tensors import CPU, Pixels, Shape, as_images, as_planes, convert, to_working, unmarked
from . import jpeg
from .cache import Entry, PixelCache
from .decoding import Encoded, bytes_of, header_of, opened, pixels_of
from .header import Header
from .naming import MOST_PIXELS, naming
from .orientation import ORIENTATIONS, UPRIGHT

_MOST_COLOURS = 4
_BYTES = np.dtype(np.uint8)
_PATHS = (str, PurePath, os.PathLike)  # an abstract class is slow to test for
_CHANGED = "it changed while it was read"


def is_image(value: Any) -> bool:
    """Whether it is one image, as a file or as an array, and no batch."""
    return is_picture(value) or getattr(value, "ndim", None) in (2, 3)


def is_picture(value: Any) -> bool:
    """A Pillow image, a file, or a file as Hugging Face holds it."""
    if isinstance(value, (PurePath, Image.Image, Encoded)):
        return True
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


class Picture:
    """`argument` and `index` say where it stood, and `channels` where those of an array lie.

    `shape` and `dtype` are those that `read` gives. They may be set, to make a list's images alike:
    a grey picture can have three channels, and any can have another dtype.

    A path's pixels go through the `cache`, which shrinks those among the images from their
    `full_sides`. One that `keeps_pixels` is decoded once, however often it is read.
    """

    shape: Shape
    dtype = torch.uint8
    device = CPU
    header: Header | None = None
    """Given for a file or a Pillow image."""
    turn = UPRIGHT
    """The EXIF orientation that a file is read upright from."""
    path: Any = None
    is_jpeg = is_deep = keeps_pixels = False
    is_decoded = has_gradients = reads_bands = False
    _entry: Entry | None = None
    _jpeg_header: jpeg.JpegHeader | None = None
    _kept: Pixels | None = None
    _given_kind: tuple[int, torch.dtype] | None = None
    """The channels and dtype of pixels that a kernel can read where they lie."""

    def __init__(
        self,
        item: Any,
        argument: str = "images",
        index: int = 0,
        cache: PixelCache | None = None,
        channels: str | None = None,
    ) -> None:
        self.item = self._source = item
        self.index = index
        self._argument = argument
        if isinstance(item, (np.ndarray, Tensor)):
            self._read_values(item, channels)
        elif is_picture(item) or item is None:
            self._lock = threading.RLock()
            self.header = header = self._read_header(item, argument, cache)
            is_kept = header.keeps_bands or getattr(item, "mode", None) == "L"
            self.shape = (header.channels if is_kept else 3, header.height, header.width)
            self.turn = header.turn
            self.is_deep = header.dtype != "uint8"
            if self.is_deep:
                self.dtype = getattr(torch, header.dtype)
            self.reads_bands = self.is_jpeg or self._entry is not None
        else:
            raise InvalidArgumentError(
                f"{self.name} is of type {type(item).__name__}. Pass a (C, H, W) tensor, an "
                "(H, W, C) array, a Pillow image, the bytes of a file, or a path."
                + " For a data set's items, use ea.collate."
                * isinstance(item, (tuple, dict))
            )
        if len(self.shape) != 3 or 0 in self.shape:
            raise InvalidImageSizeError(
                f"{self.name} has shape {self.shape}. Pass an image (C, H, W)."
            )
        self.full_sides: Shape = self.shape[1:]
        if self._entry:
            self.shape = (self.shape[0], *self._entry.sides_for(self.full_sides))

    @property
    def name(self) -> str:
        place = f"{self._argument}[{self.index}]"
        return place if self.path is None else f"{os.fsdecode(self.path)} ({place})"

    @property
    def can_reduce(self) -> bool:
        return self.is_jpeg and not (self._entry or self.keeps_pixels)

    @property
    def has_any_range(self) -> bool:
        """Whether its kind leaves open where its values lie."""
        if self.header is None:
            return self.dtype.is_floating_point
        return self.header.dtype in ("int16", "float32")

    def _read_values(self, item: Any, channels: str | None) -> None:
        self.is_decoded = True
        if isinstance(item, np.ndarray):
            shape = item.shape
            is_plain = len(shape) == 3 and shape[2] <= _MOST_COLOURS and item.dtype == _BYTES
            if is_plain and channels != "first" and item.flags.c_contiguous:
                self.shape = shape[2], shape[0], shape[1]
                self._given_kind = shape[2], torch.uint8
                return
            item = self._planes_of(item, channels)
        self._source = item if type(item) is Tensor else unmarked(item)
        self.shape = tuple(item.shape)
        self.device = item.device
        self.has_gradients = item.requires_grad
        if item.ndim:
            self.dtype = item.dtype
            self._given_kind = self.shape[0], item.dtype

    def _planes_of(self, array: np.ndarray, channels: str | None) -> Tensor:
        if array.ndim not in (2, 3) or array.dtype.kind not in "fiub":
            raise InvalidImageSizeError(
                f"{self.name} is an array of shape {array.shape} and dtype {array.dtype}. An "
                "array is one image, (H, W) or (H, W, C): pass a batch as a list of them."
            )
        if array.ndim == 2:
            return as_images(array)[None]
        if channels is None and _seem_first(array.shape):
            raise InvalidImageSizeError(
                f"{self.name} is an array of shape {array.shape}, whose bands seem to come first, "
                "but an array is read as (H, W, C). Pass a tensor, or say which it is in a call or "
                'collate: channels="first" or "last".'
            )
        if channels == "first":
            return as_images(array)
        # An array that is a view of planes stays one.
        if array.transpose(2, 0, 1).flags.c_contiguous:
            return as_images(array.transpose(2, 0, 1))
        return as_images(array).permute(2, 0, 1)

    def _read_header(self, item: Any, argument: str, cache: PixelCache | None) -> Header:
        if isinstance(item, Image.Image):
            self.path = getattr(item, "filename", None) or None
        elif isinstance(item, _PATHS):
            self.path = item
        elif isinstance(item, Mapping):
            self.path = item["path"]
            self._source = item = self.path if item["bytes"] is None else item["bytes"]
        self._naming = naming(self.name, path=self.path, index=self.index)
        with self._naming:
            if item is None:
                raise ValueError("it is None")
            if isinstance(item, Image.Image):
                return header_of(item)
            if cache is not None and isinstance(item, _PATHS):
                kind = "values" if argument.startswith("masks") else "pixels"
                self._entry = Entry(cache, item, kind, shrinks=argument == "images")
                if self._entry.header is not None:
                    return self._entry.header
            data = bytes_of(item)
            quick = jpeg.header(data)
            self._jpeg_header = quick if data is item else None  # any other source may yet change
            if quick and not quick.has_metadata and math.prod(quick.sides) <= MOST_PIXELS:
                self.is_jpeg = True
                return Header(3, *quick.sides, UPRIGHT, "uint8")
            file = opened(data)
            self.is_jpeg = file.is_jpeg
            return file.header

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
            if self._kept is None:
                self._kept = self._read(1, 0, None)
        return self._kept

    def _read(self, reduction: int, top: int, bottom: int | None) -> Pixels:
        pixels = self._source
        if not self.is_decoded:
            with self._naming, self._lock:
                if self._entry:
                    pixels = self._cached("pixels", self._decoded, top, bottom)
                else:
                    pixels = self._decoded(reduction, bottom)
                self._check_unchanged(pixels, reduction, bottom)
            is_ready = self.dtype == torch.uint8 and not self.is_deep
            if is_ready and pixels.shape[2] == self.shape[0]:
                return pixels
        planes = convert(as_planes(pixels), self.dtype)
        return planes if len(planes) == self.shape[0] else planes.expand(self.shape[0], -1, -1)

    def _check_unchanged(self, pixels: np.ndarray, reduction: int, bottom: int | None) -> None:
        """A kernel goes by the shape that the header gave."""
        height = -(-self.shape[1] // reduction)
        width = -(-self.shape[2] // reduction)
        has_rows = min(bottom or height, height) <= len(pixels) <= height
        if not has_rows or pixels.shape[1] != width or pixels.shape[2] not in (1, self.shape[0]):
            raise ValueError(_CHANGED)

    def _cached(self, kind: str, decode: Callable[[], np.ndarray], *rows: Any) -> np.ndarray:
        if self._entry is None:
            return decode()
        assert self.header is not None
        entry = self._entry.of_kind(kind)
        pixels = entry.read(*rows)
        if pixels is not None:
            return pixels
        may_store = entry.wait_for_a_tick()
        pixels = decode()
        if pixels.shape[:2] != self.full_sides:
            raise ValueError(_CHANGED)
        if self.full_sides != self.shape[1:]:
            pixels = _shrunk(pixels, self.shape[1:])
        if may_store:
            entry.store(pixels, self.header)
        return pixels

    def _decoded(self, reduction: int = 1, rows: int | None = None) -> np.ndarray:
        if isinstance(self._source, Image.Image):
            assert self.header is not None
            return pixels_of(self._source, self.header._replace(channels=self.shape[0]))
        data = bytes_of(self._source)
        pixels = None
        if self.is_jpeg and self.turn == UPRIGHT:
            pixels = jpeg.decoded(data, reduction, rows, self._jpeg_header)
        return opened(data).pixels(reduction) if pixels is None else pixels

    def stored_values(self) -> Tensor:
        """(H, W) or (C, H, W), upright, with no palette looked up and nothing scaled."""
        with self._naming, self._lock:
            if isinstance(self._source, Image.Image):
                values = np.array(self._source)
            else:
                values = self._cached("values", lambda: opened(self._source).values())
        return as_images(np.moveaxis(values, 2, 0) if values.ndim == 3 else values)

    def overhang(self, reduction: int) -> list[int]:
        """By how many pixels a reduced image begins before the whole one, on each axis."""
        _, rows, columns, _ = ORIENTATIONS[self.turn]
        return [-self.shape[1] % reduction * rows, -self.shape[2] % reduction * columns]


def _seem_first(shape: Shape) -> bool:
    """Whether an array looks (C, H, W): its first axis is shortest, or the others a square."""
    first, middle, last = shape
    return last > _MOST_COLOURS and (first < min(middle, last) or middle == last != first)


def _shrunk(pixels: np.ndarray, sides: Shape) -> np.ndarray:
    planes = as_planes(pixels)[None]
    values = planes if planes.dtype == torch.uint8 else to_working(planes)
    smaller = interpolate(values, sides, mode="bilinear", antialias=True)
    return convert(smaller, planes.dtype)[0].permute(1, 2, 0).numpy()
