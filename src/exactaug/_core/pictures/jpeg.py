"""The quick way through an ordinary JPEG file: its size alone, and its rows down to a given one."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg

_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_METADATA, _RESTARTS, _SCAN = 0xE1, 0xDD, 0xDA
_START = b"\xff\xd8"
# Colour is stored more coarsely, and is interpolated from the rows below too.
_ROWS_OF_CONTEXT = 4
_SKIPPED_TO_THE_END = "extraneous bytes before marker 0xd9"


class JpegHeader(NamedTuple):
    """The `sides` stand at `place`. An orientation can only be among the metadata. A file that
    `is_single_scan` holds all its rows from top to bottom in one scan, with no restart markers."""

    sides: tuple[int, int]
    place: int
    has_metadata: bool
    is_single_scan: bool


def header(data: bytes) -> JpegHeader | None:
    """None unless it is a well-formed JPEG of 8 bits, in grey or in three colours."""
    at, found, channels, seen = 2, None, 0, set[int]()
    with suppress(struct.error, IndexError):
        while (
            data.startswith(_START) and (fields := struct.unpack_from(">BBH", data, at))[0] == 255
        ):
            _, marker, length = fields
            if marker == _SCAN:
                is_single_scan = data[at + 4] == channels and not seen & {_PROGRESSIVE, _RESTARTS}
                return found and JpegHeader(*found, _METADATA in seen, is_single_scan)
            if marker in (*_SEQUENTIAL, _PROGRESSIVE):
                bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
                is_ordinary = bits == 8 and channels in (1, 3) and height and width
                found = ((height, width), at + 5) if is_ordinary else None
            seen.add(marker)
            at += 2 + length
    return None


def decoded(
    data: bytes, reduction: int = 1, rows: int | None = None, found: JpegHeader | None = None
) -> np.ndarray | None:
    """Pillow's (H, W, 3) bytes without its copies, with no turn, and at least the first `rows` of
    them. None leaves the file to Pillow, which has the last word on damage. `found` is the
    header of this very data, if that is known.

    The decoder always stops at its first complaint. Once it has let one pass, it reports a fatal
    error as one more, and leaves its output unwritten.
    """
    found = found or header(data)
    if found is None:
        return None
    if (
        rows
        and reduction == 1
        and found.is_single_scan
        and rows + _ROWS_OF_CONTEXT < found.sides[0]
    ):
        return _top_rows(data, found, rows + _ROWS_OF_CONTEXT)
    least = [-(-side // reduction) * (reduction > 1) for side in found.sides]
    with suppress(ValueError):
        return simplejpeg.decode_jpeg(data, min_height=least[0], min_width=least[1], strict=True)
    return None


def _top_rows(data: bytes, found: JpegHeader, height: int) -> np.ndarray | None:
    """A decoder that is told of fewer rows writes them, and then looks for the next marker. In one
    run it looks for none before that. So if its first complaint is of bytes before the end marker,
    every row is written and undamaged, and the rest holds nothing that would make it fail."""
    data = b"".join([data[: found.place], struct.pack(">H", height), data[found.place + 2 :]])
    pixels = np.empty((height, found.sides[1], 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(data, buffer=pixels, strict=True)
    except ValueError as complaint:
        return pixels if str(complaint).endswith(_SKIPPED_TO_THE_END) else None
    return pixels
