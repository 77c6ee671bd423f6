"""A list of images, which may differ in size and be files, with the targets beside them."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import option
from ..._core.errors import (
    DimensionMismatchError,
    EmptyInputError,
    InvalidArgumentError,
)
from ..._core.pictures.cache import PixelCache
from ..._core.pictures.picture import Picture
from ..._core.tensors import Shape, check_images, marked
from ..._kernels.pool import ahead
from ..operation import Program
from ..resampling import ResizeWindow
from ..running.batch import Batch
from ..running.lists import Head, Items, Rendering, rendered, stand_in
from ..running.run import run
from ..running.sketching import Sketched
from ..targets.base import Target, joined
from ..targets.instances import read_instances
from ..targets.looks import looks_placed
from ..targets.planes import read_planes
from .calls import Beside
from .inputs import LOOKED_AT, Input, Recipient
from .planes import is_interleaved, item_of, marks_stored_pixels
from .roles import ROLES


class ListInput(Input):
    """Tensors, arrays, Pillow images and files, or one of the last three."""

    def __init__(self, images: Any, pipeline: Recipient, beside: Beside, is_single: bool) -> None:
        self.asked, self.beside, self.is_single = (images, beside), beside, is_single
        self.pictures = _read_pictures(
            [images] if is_single else images, pipeline, beside.options.cache
        )
        self.given = self.pictures[0].item
        self.like, sides = stand_in(self.pictures), [each.shape[1:] for each in self.pictures]
        check_images(self.like)
        self.are_tensors = all(isinstance(each.item, Tensor) for each in self.pictures)
        # A tensor with a side of 1 is a signal, but a file is always a picture.
        if len(set(sides)) > 1 or (1 in sides[0] and not self.are_tensors):
            self.sides = sides
        self.head: Head | None = None
        self._kept_items: Items | None = None
        if beside.options.orientation is not None:
            option("orientation", beside.options.orientation, ("upright", "stored"))
        if beside.labels is not None or beside.instances is not None:
            self._read_roles()

    def _picture(self, index: int) -> Picture:
        return self.pictures[min(index, len(self.pictures) - 1)]

    def some(self) -> Tensor:
        """Pixels from a coarse grid on each image that came as floats, in one row. The others are
        within 0…1 by their kind."""
        floats = [each.read() for each in self.pictures if each.came_as_floats]
        if not floats:
            return self.like[:0]
        across, grids = math.isqrt(LOOKED_AT // len(floats)) + 1, []
        for image in floats:
            rows, columns = (max(1, side // across) for side in image.shape[1:])
            grids.append(image.detach()[:, rows // 2 :: rows, columns // 2 :: columns].flatten(1))
        return torch.cat(grids, 1)[None, :, None]

    def stacked(self) -> Tensor:
        if self.are_tensors:
            return torch.stack([each.read() for each in self.pictures])
        batch = torch.empty_like(self.like, memory_format=torch.contiguous_format)
        read = ahead(lambda index: self.pictures[index].read(), len(batch))
        for row, image in zip(batch, read, strict=True):
            row.copy_(image)
        return batch

    def keep_pixels(self) -> None:
        for each in self.pictures:
            each.keeps_pixels = True

    def keep_targets(self) -> None:
        """For several runs, which then read them once."""
        items = self._items()
        self._kept_items = items._replace(targets_of=cache(items.targets_of))

    def run(self, program: Program, dtype: Any, is_replay: bool = False) -> Batch:
        if first := self.first_pass(program, dtype, is_replay):
            return rendered(self.pictures, [first], self.beside.options.reduced_decoding)[0]
        batch, items = self._batch(is_replay), self._items()
        if self.head is not None:
            return run(program, items.one_by_one(cast(list[Program], self.head), batch), dtype)
        if program and isinstance(head := program[0], Sketched):
            head.check(len(self.like), tuple(self.like.shape[1:]), self.like.device, is_replay)
            batch, rest = head.from_samples(items.sample, batch, program[1:], dtype)
            return run(rest, batch, dtype)
        batch = batch.holding(self._widened(self.stacked()))
        return run(program, batch._replace(targets=items.targets(None)), dtype)

    def first_pass(self, program: Program, dtype: Any, is_replay: bool) -> Rendering | None:
        """None unless it begins with one resize, which is rendered straight from the pictures."""
        head, rest = (self.head, program) if self.head or not program else (program[0], program[1:])
        if not isinstance(head, ResizeWindow):
            return None
        batch, like = self._batch(is_replay), self.like
        head.check(len(like), tuple(like.shape[1:]), like.device, is_replay)
        return Rendering.of(head, rest, batch._replace(targets=self._items().targets(head)), dtype)

    def _batch(self, is_replay: bool) -> Batch:
        like = self._widened(self.like[:1, :1, :1, :1]).expand_as(self.like)
        return Batch(like, None if self.is_single else self.beside.labels, (), True, is_replay)

    def _items(self) -> Items:
        return self._kept_items or Items(self.pictures, self._planes_of, self._instances())

    def _instances(self) -> tuple[Target, ...]:
        given, options = self.beside.instances, self.beside.options
        if given is None:
            return ()
        sides, turns = [each.full_sides for each in self.pictures], [1] * len(self.pictures)
        dicts = given if isinstance(given, (list, tuple)) else [given]
        for index, (image, its) in enumerate(zip(self.pictures, dicts, strict=False)):
            if image.turn > 1 and _marks_something(its, image.full_sides):
                is_stored = marks_stored_pixels(image, "instances", options.orientation)
                turns[index] = image.turn if is_stored else 1
            elif options.orientation == "stored":
                turns[index] = image.turn
        (found,) = read_instances(
            given, sides, self.is_single, options, turns if max(turns) > 1 else None
        )
        if sides == [each.shape[1:] for each in self.pictures]:
            return (found,)
        rows = zip(torch.arange(len(sides))[:, None], self.pictures, strict=True)
        return joined([(_as_cached(found.taken(row), picture),) for row, picture in rows])

    def _planes_of(self, index: int) -> tuple[Target, ...]:
        options, picture, planes = self.beside.options, self.pictures[index], []
        for name, nest in zip(ROLES[1:3], self.beside[1:3], strict=True):
            nest = [nest] if self.is_single and nest is not None else nest
            planes.append(item_of(name, nest, len(self.pictures), picture, index, options))
        targets = read_planes(planes[0], planes[1], 1, options.mask_fill)
        return tuple([_as_cached(target, picture) for target in targets])

    def _as_given(self, images: Tensor) -> Any:
        if self.is_single and isinstance(self.given, np.ndarray):
            pixels = _as_array(images.permute(1, 2, 0))
            return pixels[..., 0] if self.given.ndim == 2 and pixels.shape[2] == 1 else pixels
        return marked(images, self.given)

    def _one_plane(self, result: Any, given: Any) -> Any:
        """Arrays beside an array come back as arrays."""
        if isinstance(result, Mapping):
            return {key: self._one_plane(each, given[key]) for key, each in result.items()}
        if isinstance(result, list):
            return [self._one_plane(*pair) for pair in zip(result, given, strict=True)]
        plane = super()._one_plane(result, given)
        if not (isinstance(self.given, np.ndarray) and isinstance(given, np.ndarray)):
            return plane
        is_last = is_interleaved(given, self.pictures[0].full_sides)
        return _as_array(plane.permute(1, 2, 0) if is_last else plane)


def _read_pictures(items: Sequence[Any], pipeline: Recipient, store: Any) -> list[Picture]:
    """Grey ones among colour ones become RGB, and more than 8 bits stay if the output is float."""
    if not len(items):
        raise EmptyInputError("images is an empty list. Pass at least one image.")
    if not (store is None or isinstance(store, PixelCache)):
        raise InvalidArgumentError(f"cache is {store!r}. Pass ea.PixelCache(folder).")
    if isinstance(items[0], Picture):
        return list(items)
    # One object that stands twice is one picture, so that two threads do not load it at once.
    known: dict[int, Picture] = {}
    for index, item in enumerate(items):
        if id(item) not in known:
            known[id(item)] = Picture(item, "images", index, store)
    pictures, channels = list(known.values()), {each.shape[0] for each in known.values()}
    if channels == {1, 3} or (
        channels == {1} and not isinstance(items[0], Tensor) and pipeline._needs_colour()
    ):
        for each in pictures:
            each.shape = (3, *each.shape[1:])
    if any(each.is_deep for each in pictures) and pipeline._dtype(torch.uint8) != torch.uint8:
        for each in pictures:
            each.dtype = torch.float32 if each.dtype == torch.uint8 else each.dtype
    kinds = [(each.shape[0], each.dtype, each.device) for each in pictures]
    for each, kind in zip(pictures, kinds, strict=True):
        if kind != kinds[0]:
            first, other = ("{} channels of {} on {}".format(*it) for it in (kinds[0], kind))
            raise DimensionMismatchError(
                f"images[0] has {first} but {each.name} has {other}. Make them alike."
            )
    return [known[id(item)] for item in items]


def _as_cached(target: Target, picture: Picture) -> Target:
    """One picture's target, shrunk as the cache shrinks the picture."""
    (channels, height, width), full = picture.shape, picture.full_sides
    if full == (height, width):
        return target
    boxes, sizes = torch.tensor([[(0, side) for side in full]]), torch.tensor([(height, width)])
    windows = ResizeWindow.windows_for(boxes, sizes.double())
    return target.moved(ResizeWindow((channels, *full), windows, (height, width), "bilinear"))


def _marks_something(instances: Any, sides: Shape) -> bool:
    return isinstance(instances, Mapping) and any(
        looks_placed(key, value, each)
        for key, value in instances.items()
        for each in (sides, sides[::-1])
    )


def _as_array(values: Tensor) -> np.ndarray:
    values = values.float() if values.dtype == torch.bfloat16 else values
    return values.contiguous().numpy(force=True)
