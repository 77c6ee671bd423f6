"""The quick way through an ordinary JPEG file: its size alone, and its rows down to a given one."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg

_FRAMES, _METADATA, _SCAN = (0xC0, 0xC1, 0xC2), 0xE1, 0xDA
_START, _END = b"\xff\xd8", b"\xff\xd9"
# Colour is stored more coarsely, and is interpolated from the rows below too.
_ROWS_OF_CONTEXT = 4


class Header(NamedTuple):
    """The `sides` stand at `place`. An orientation can only be among the metadata."""

    sides: tuple[int, int]
    place: int
    has_metadata: bool


def header(data: bytes) -> Header | None:
    """None unless it is a well-formed JPEG of 8 bits, in grey or in three colours."""
    at, found, has_metadata = 2, None, False
    with suppress(struct.error):
        while (
            data.startswith(_START) and (fields := struct.unpack_from(">BBH", data, at))[0] == 255
        ):
            _, marker, length = fields
            if marker == _SCAN:
                return found and Header(*found, has_metadata)
            if marker in _FRAMES:
                bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
                is_ordinary = bits == 8 and channels in (1, 3) and height and width
                found = ((height, width), at + 5) if is_ordinary else None
            at, has_metadata = at + 2 + length, has_metadata or marker == _METADATA
    return None


def decoded(data: bytes, reduction: int = 1, rows: int | None = None) -> np.ndarray | None:
    """Pillow's (H, W, 3) bytes without its copies, with no turn, and at least the first `rows` of
    them. None leaves the file to Pillow, which has the last word on damage."""
    if (found := header(data)) is None:
        return None
    is_whole = True
    least = [-(-side // reduction) * (reduction > 1) for side in found.sides]
    if rows is not None and reduction == 1 and data.endswith(_END):
        # A decoder that is told of fewer rows stops there, and skips to the end with a warning.
        height = min(found.sides[0], rows + _ROWS_OF_CONTEXT)
        data = b"".join([data[: found.place], struct.pack(">H", height), data[found.place + 2 :]])
        is_whole = height == found.sides[0]
    with suppress(ValueError):
        return simplejpeg.decode_jpeg(
            data, min_height=least[0], min_width=least[1], strict=is_whole
        )
    return None
