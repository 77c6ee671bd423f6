"""What is known of a picture's file before its pixels are decoded."""

from typing import NamedTuple


class Header(NamedTuple):
    channels: int
    """Those that the decoder gives, without any transparency."""
    height: int
    width: int
    turn: int
    """The EXIF orientation. The sides are those of the upright picture."""
    dtype: str
    """The name of the decoder's: "uint8", "uint16", "int16" or "float32"."""
    keeps_bands: bool = False
    """Whether it holds bands of data. Otherwise it is a picture, which a pipeline gets as RGB."""

    @property
    def sides(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def is_deep(self) -> bool:
        """Whether it has more than 8 bits."""
        return self.dtype != "uint8"

    @property
    def is_measured(self) -> bool:
        """Whether it has levels that count, as a 16-bit colour photograph's do not."""
        return self.is_deep and (self.keeps_bands or self.channels == 1)
