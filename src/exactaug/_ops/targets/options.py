"""The options of a call that say how its samples are read, and what becomes of their targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..._core.pictures.cache import PixelCache


class Unstated(str):
    """A default that can be told from the same word given on purpose."""


XYXY, COORDINATES = Unstated("xyxy"), Unstated("coordinates")
KEYPOINT_FORMATS = ("coordinates", "indices")


class Options(NamedTuple):
    mask_fill: Any = 0
    min_visibility: float = 0.0
    flip_pairs: Sequence[Sequence[int]] = ()
    box_format: str = XYXY
    min_size: float = 1
    orientation: str | None = None
    reduced_decoding: bool = False
    cache: PixelCache | None = None
    stack: bool = True
    train: bool | None = None
    channels: str | None = None
    mask_dtype: torch.dtype | None = None
    keypoint_format: str = COORDINATES
