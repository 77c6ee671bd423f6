"""The images of a list as a table of sources. A file is decoded when a kernel is ready for it."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, EmptyInputError, InvalidArgumentError
from ..._core.pictures.cache import PixelCache
from ..._core.pictures.picture import Picture
from ..._core.tensors import Pixels, common_dtype
from ..._kernels.recipe import Recipe
from ..._kernels.sources import Bands, Sources, hollow_batch
from ..targets.options import Options
from .inputs import Recipient

_REDUCTIONS = (2, 4, 8)
_JPEG_BLOCK = 8


class Pictures(Sources):
    """Pictures with the same channels, dtype and device. If they `may_reduce`, a JPEG that is to
    shrink twofold or more is decoded smaller."""

    # A decoded picture should be rendered while it is still in the processor's cache.
    bytes_at_once = 2**22

    def __init__(self, pictures: list[Picture], may_reduce: bool = False) -> None:
        self._pictures = pictures
        self._may_reduce = may_reduce
        self._reductions = [1] * len(pictures)
        first = pictures[0]
        heights, widths = [it.shape[1] for it in pictures], [it.shape[2] for it in pictures]
        self.sizes = np.array((heights, widths)).T.copy()  # NumPy reads long lists much sooner
        shape = (len(pictures), first.shape[0], max(heights), max(widths))
        has_gradients = True in [each.has_gradients for each in pictures]
        self.like = hollow_batch(shape, first.dtype, first.device, has_gradients)
        if False in [each.is_decoded for each in pictures]:
            self.bytes_each = self.like.numel() // len(pictures) * first.dtype.itemsize
            self.reads_bands = True in [each.reads_bands for each in pictures]
        self.needs_own_thread = self.like.requires_grad or not self.like.is_cpu

    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        pictures, reductions = self._pictures, self._reductions
        if not self.bytes_each:
            return [pictures[at].pixels() for at in numbers]
        return [pictures[at].pixels(reductions[at], *bands.get(at, ())) for at in numbers]

    def reduced(self, recipes: list[Recipe]) -> tuple[Sources, list[Recipe]]:
        each = [recipe.pieces for recipe in recipes if recipe.pieces is not None]
        are_resizes = len(each) == len(recipes) and all(it.sources is None for it in each)
        if not (self._may_reduce and are_resizes):
            return self, recipes
        steps = torch.stack([pieces.windows[:, 0, :, 1] for pieces in each])
        pairs = list(zip(self._pictures, steps.abs().amin((0, 2)).tolist(), strict=True))
        smaller = copy.copy(self)
        smaller._reductions = [_reduction(picture, step) for picture, step in pairs]
        scales = steps.new_tensor(smaller._reductions)[:, None, None]
        overhangs = map(Picture.overhang, self._pictures, smaller._reductions)
        shifts = steps.new_tensor(list(overhangs))[:, None]
        smaller.sizes = -(-self.sizes // np.array(smaller._reductions)[:, None])
        return smaller, [
            recipe._replace(pieces=pieces._replace(windows=_shrunk(pieces.windows, shifts, scales)))
            for recipe, pieces in zip(recipes, each, strict=True)
        ]


def _reduction(picture: Picture, step: float) -> int:
    """By how much a picture can be decoded smaller, if one output pixel covers `step` of its."""
    if not picture.can_reduce:
        return 1
    # Between sides of a few blocks, decoders do not tell the reductions apart.
    most = min(step, min(picture.shape[1:]) / _JPEG_BLOCK)
    return max([each for each in _REDUCTIONS if each <= most], default=1)


def _shrunk(windows: Tensor, shifts: Tensor, scales: Tensor) -> Tensor:
    origin, step, low, high = windows.unbind(3)
    low, high = ((low + shifts) / scales).floor(), ((high + shifts) / scales).ceil()
    return torch.stack([(origin + shifts) / scales, step / scales, low, high], 3)


def read_pictures(items: Sequence[Any], options: Options, pipeline: Recipient) -> list[Picture]:
    """The headers of a list's images, made alike. Grey ones become RGB among colour ones, or if the
    pipeline needs colour. A 16-bit photograph becomes bytes, unless its levels are kept."""
    cache = options.cache
    if not len(items):
        raise EmptyInputError("images is an empty list. Pass at least one image.")
    if not (cache is None or isinstance(cache, PixelCache)):
        raise InvalidArgumentError(f"cache is {cache!r}. Pass ea.PixelCache(folder).")
    if isinstance(items[0], Picture):
        return list(items)
    # One object that stands twice is one picture, so that two threads do not load it at once.
    known: dict[int, Picture] = {}
    for index, item in enumerate(items):
        if id(item) not in known:
            known[id(item)] = Picture(item, "images", index, cache, options.channels)
    pictures = list(known.values())
    if len(pictures) == 1 and pictures[0].shape[0] > 1 and not pictures[0].is_deep:
        return pictures * len(items)
    channels = {each.shape[0] for each in pictures}
    are_grey = channels == {1} and not torch.is_tensor(items[0])
    if channels == {1, 3} or (are_grey and pipeline._needs_colour()):
        for each in pictures:
            each.shape = (3, *each.shape[1:])
    if True in [each.is_deep for each in pictures]:
        keeps_levels = pipeline._value_ranges() or pipeline._dtype(torch.uint8) != torch.uint8
        _give_one_dtype(pictures, bool(keeps_levels))
    kinds = [(each.shape[0], each.dtype, each.device) for each in pictures]
    for each, kind in zip(pictures, kinds, strict=True):
        if kind != kinds[0]:
            first, other = ("{} channels of {} on {}".format(*it) for it in (kinds[0], kind))
            raise DimensionMismatchError(
                f"images[0] has {first} but {each.name} has {other}. Make them alike."
            )
    return pictures if len(pictures) == len(items) else [known[id(item)] for item in items]


def _give_one_dtype(pictures: list[Picture], keeps_levels: bool) -> None:
    """For a list that has files of more than 8 bits. int16 has no scale in common with the rest."""
    dtypes = {each.dtype for each in pictures}
    if torch.int16 in dtypes and not dtypes <= {torch.int16, torch.float32}:
        return
    dtype = common_dtype(list(dtypes))
    if not keeps_levels and not are_measured(pictures) and not dtypes - {torch.uint8, torch.uint16}:
        dtype = torch.uint8
    for each in pictures:
        each.dtype = dtype


def are_measured(pictures: list[Picture]) -> bool:
    """Whether some are files whose levels count, so that the result is to be floats."""
    return any(each.header.is_measured for each in pictures if each.is_deep and each.header)
