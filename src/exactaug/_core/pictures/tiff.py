"""TIFF files of grey levels, RGB or bands of data, in any layout, depth and compression."""

import io
import math
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from .header import Header
from .naming import MOST_PIXELS
from .orientation import ORIENTATIONS, UPRIGHT
from .transparency import on_white

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_KEPT_DTYPES = ("uint8", "uint16", "int16")
_ORIENTATION = 274
_MOST_COLOURS = 4
_MOST_THUMBNAILS = 8
# In a cut-out, only the edges lie between opaque and clear.
_MOST_TRANSLUCENT = 0.5


class Tiff:
    """The one picture of a file. Its bands may be a page's samples, or pages of their own."""

    is_jpeg = False

    @staticmethod
    def of(data: bytes) -> "Tiff | None":
        """None leaves to Pillow what needs a conversion of colours, such as a palette or CMYK."""
        import tifffile  # which `import exactaug` need not wait for

        file = tifffile.TiffFile(io.BytesIO(data))
        if not file.pages:
            raise ValueError("it holds no page")
        page = file.pages.first
        _check_size(page.imagelength, page.imagewidth, page.samplesperpixel)
        _check_size(page.tilelength, page.tilewidth, page.samplesperpixel * page.tiledepth)
        picture = _picture_in(file)
        if _holds_plain_samples(page):
            return Tiff(picture, page, len(data))
        if picture is not page:
            raise ValueError("it is a stack of pages, and only one picture can be read")
        return None

    def __init__(self, picture: Any, page: Any, size: int) -> None:
        if page.dtype is None or page.dtype.kind not in "uif":
            raise ValueError(f"its samples are of the type {page.dtype}, and not real numbers")
        self._picture = picture
        self._page = page
        self._file_size = size
        self._band_axis = _band_axis(picture)
        sides = list(picture.shape)
        bands = 1 if self._band_axis is None else sides.pop(self._band_axis)
        height, width = sides
        _check_size(height, width, bands)

        turn = page.tags.valueof(_ORIENTATION)
        turn = int(turn) if turn in ORIENTATIONS else UPRIGHT
        self._orientation = ORIENTATIONS[turn]
        if self._orientation.swaps_axes:
            height, width = width, height
        self._has_alpha = self._holds_transparency(bands)
        channels = bands - self._has_alpha
        dtype = page.dtype.name if page.dtype.name in _KEPT_DTYPES else "float32"
        keeps_bands = dtype != "uint8" or channels not in (1, 3)
        self.header = Header(channels, height, width, turn, dtype, keeps_bands)

    def _holds_transparency(self, bands: int) -> bool:
        """Raster tools mark any fourth band as alpha, so the mark alone proves nothing. A true one
        has opaque pixels, and mostly opaque or clear ones."""
        page = self._page
        is_marked = page.extrasamples in ((_PREMULTIPLIED,), (_ALPHA,)) and bands in (2, 4)
        if not is_marked or page.is_geotiff or page.dtype.name not in ("uint8", "uint16"):
            return False
        opacity = self._stored[..., -1]
        opaque = np.count_nonzero(opacity == np.iinfo(opacity.dtype).max)
        translucent = np.count_nonzero(opacity) - opaque
        return bool(opaque and translucent <= _MOST_TRANSLUCENT * opacity.size)

    @cached_property
    def _stored(self) -> np.ndarray:
        """(H, W, C), upright, in the memory order of the file."""
        for page in getattr(self._picture, "pages", None) or [self._page]:
            segments = zip(page.dataoffsets, page.databytecounts, strict=True)
            if max(map(sum, segments), default=math.inf) > self._file_size:
                raise ValueError("it is cut short")
        values = self._picture.asarray(maxworkers=1)
        if self._band_axis is None:
            return self._orientation.upright_array(values[..., None])
        return self._orientation.upright_array(np.moveaxis(values, self._band_axis, 2))

    def values(self) -> np.ndarray:
        return self._stored[..., 0] if self._stored.shape[2] == 1 else self._stored

    def pixels(self, reduction: int = 1) -> np.ndarray:
        pixels = self._stored
        if self._has_alpha:
            return on_white(pixels, self._page.extrasamples[0] == _PREMULTIPLIED)
        return pixels.astype(self.header.dtype, copy=False)


def _holds_plain_samples(page: Any) -> bool:
    """Levels of more than 8 bits, or of several bands, are data however a viewer shows them."""
    if page.bitspersample in (1, 2, 4) and page.samplesperpixel == 1:
        return False
    if page.photometric == _WHITE_IS_ZERO:
        return page.dtype != np.uint8 or page.samplesperpixel > 1
    return page.photometric in (_BLACK_IS_ZERO, _RGB)


def _check_size(height: int, width: int, bands: int) -> None:
    """Up to four bands count as one pixel, as they do in any other format."""
    if height * width * (bands if bands > _MOST_COLOURS else 1) > MOST_PIXELS:
        raise Image.DecompressionBombError


def _picture_in(file: Any) -> Any:
    """The first page or, if its bands lie on several, their series."""
    first = file.pages.first
    if not _has_further_picture(file) and not (file.is_imagej and file.series[0].size > first.size):
        return first
    series = file.series[0]
    # tifffile states the shape of any array that it has written, but not what its axes are.
    is_array = series.kind == "shaped" and series.axes[0] == "Q"
    if series.ndim != 3 or len(file.series) > 1 or not (is_array or series.axes[0] == "C"):
        raise ValueError("it is a stack of pages, and only one picture can be read")
    return series


def _has_further_picture(file: Any) -> bool:
    """Further pages that are smaller, or are marked as reduced copies or masks, are none."""
    first = file.pages.first
    for number in range(1, _MOST_THUMBNAILS):
        try:
            page = file.pages[number]
        except IndexError:
            break
        has_its_size = (page.imagelength, page.imagewidth) == (first.imagelength, first.imagewidth)
        if has_its_size and not (page.is_reduced or page.is_mask):
            return True
    return False


def _band_axis(picture: Any) -> int | None:
    """Of an array with unnamed axes, the bands are the short one: the first or the last."""
    axes = picture.axes
    shape = picture.shape
    if axes == "YX":
        return None
    if axes in ("YXS", "SYX", "CYX"):
        return 2 if axes == "YXS" else 0
    if axes == "QYX" and shape[0] < min(shape[1:]):
        return 0
    if axes == "QYX" and shape[2] < min(shape[:2]):
        return 2
    raise ValueError(f"it holds an array of shape {shape}, which is not plainly one picture")
