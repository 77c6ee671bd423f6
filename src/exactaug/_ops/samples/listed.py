"""A list of images, which may differ in size and be files, with the targets beside them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import option
from ..._core.errors import (
    DimensionMismatchError,
    EmptyInputError,
)
from ..._core.pictures.picture import Picture
from ..._core.tensors import Shape, check_images, marked
from ..._kernels.pool import ahead
from ..operation import Program
from ..resampling import ResizeWindow
from ..running.batch import Batch
from ..running.lists import Head, Items, stand_in
from ..running.run import run
from ..targets.base import Target
from ..targets.instances import read_instances
from ..targets.looks import looks_placed
from ..targets.planes import read_planes
from .calls import Beside
from .inputs import Input, Recipient
from .planes import is_interleaved, item_of, marks_stored_pixels
from .roles import ROLES


class ListInput(Input):
    """Tensors, arrays, Pillow images and files, or one of the last three."""

    def __init__(self, images: Any, pipeline: Recipient, beside: Beside, is_single: bool) -> None:
        images = [images] if is_single else images
        self.pictures = _read_pictures(images, pipeline)
        self.given, self.beside, self.is_single = images[0], beside, is_single
        self.like, sides = stand_in(self.pictures), [each.shape[1:] for each in self.pictures]
        check_images(self.like)
        self.are_tensors = all(isinstance(each, Tensor) for each in images)
        # A tensor with a side of 1 is a signal, but a file is always a picture.
        if len(set(sides)) > 1 or (1 in sides[0] and not self.are_tensors):
            self.sides = sides
        self.head: Head | None = None
        if beside.options.orientation is not None:
            option("orientation", beside.options.orientation, ("upright", "stored"))
        if beside.labels is not None or beside.instances is not None:
            self._read_roles()

    def _picture(self, index: int) -> Picture:
        return self.pictures[min(index, len(self.pictures) - 1)]

    def some(self) -> Tensor:
        return self.pictures[0].read()[None]

    def stacked(self) -> Tensor:
        if self.are_tensors:
            return torch.stack([each.read() for each in self.pictures])
        batch = torch.empty_like(self.like, memory_format=torch.contiguous_format)
        read = ahead(lambda index: self.pictures[index].read(), len(batch))
        for row, image in zip(batch, read, strict=True):
            row.copy_(image)
        return batch

    def run(self, program: Program, dtype: Any, is_replay: bool = False) -> Batch:
        like = self._widened(self.like[:1, :1, :1, :1]).expand_as(self.like)
        batch = Batch(like, None if self.is_single else self.beside.labels, (), True, is_replay)
        may_reduce = self.beside.options.reduced_decoding
        items = Items(self.pictures, self._planes_of, self._instances(), may_reduce)
        if self.head is not None:
            return items.run(self.head, program, batch, dtype)
        if program and isinstance(program[0], ResizeWindow):
            return items.run(program[0], program[1:], batch, dtype)
        batch = batch.holding(self._widened(self.stacked()))
        return run(program, batch._replace(targets=items.targets(None)), dtype)

    def _instances(self) -> tuple[Target, ...]:
        given, options = self.beside.instances, self.beside.options
        sides, turns = [each.shape[1:] for each in self.pictures], [1] * len(self.pictures)
        dicts = given if isinstance(given, (list, tuple)) else [given]
        for index, (image, its) in enumerate(zip(self.pictures, dicts, strict=False)):
            if image.turn > 1 and _marks_something(its, image.shape[1:]):
                is_stored = marks_stored_pixels(image, "instances", options.orientation)
                turns[index] = image.turn if is_stored else 1
            elif options.orientation == "stored":
                turns[index] = image.turn
        return read_instances(
            given, sides, self.is_single, options, turns if max(turns) > 1 else None
        )

    def _planes_of(self, index: int) -> tuple[Target, ...]:
        options, planes = self.beside.options, []
        for name, nest in zip(ROLES[1:3], self.beside[1:3], strict=True):
            nest = [nest] if self.is_single and nest is not None else nest
            place = len(self.pictures), self.pictures[index], index
            planes.append(item_of(name, nest, *place, options.orientation))
        return read_planes(planes[0], planes[1], 1, options.mask_fill)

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
        is_last = is_interleaved(given, self.pictures[0].shape)
        return _as_array(plane.permute(1, 2, 0) if is_last else plane)


def _read_pictures(items: Sequence[Any], pipeline: Recipient) -> list[Picture]:
    """Grey ones among colour ones become RGB, and more than 8 bits stay if the output is float."""
    if not len(items):
        raise EmptyInputError("images is an empty list. Pass at least one image.")
    # One object that stands twice is one picture, so that two threads do not load it at once.
    known: dict[int, Picture] = {}
    for index, item in enumerate(items):
        if id(item) not in known:
            known[id(item)] = Picture(item, "images", index)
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


def _marks_something(instances: Any, sides: Shape) -> bool:
    return isinstance(instances, Mapping) and any(
        looks_placed(key, value, each)
        for key, value in instances.items()
        for each in (sides, sides[::-1])
    )


def _as_array(values: Tensor) -> np.ndarray:
    values = values.float() if values.dtype == torch.bfloat16 else values
    return values.contiguous().numpy(force=True)
