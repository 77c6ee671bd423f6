"""What a call was given: a batch, one image, or a list. It begins a run and shapes the result."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError, InvalidImageSizeError, warn
from ..._core.labels import check_label_rows, map_tensors, refuse_masks
from ..._core.pictures.picture import is_picture
from ..._core.tensors import Shape, check_images, convert, hand_back, marked, unmarked
from ..._kernels.pool import ahead
from ..operation import Program, Spec
from ..resampling import ResizeWindow
from ..targets.annotations import holds_instances
from ..targets.base import Target
from ..targets.instances import read_instances
from ..targets.options import Options
from ..targets.planes import item_of, read_planes
from .batch import Batch
from .lists import Head, Items, read_pictures, stand_in
from .run import run


class Beside(NamedTuple):
    """The arguments of a call that go with the images."""

    labels: Any = None
    aligned: Any = None
    masks: Any = None
    instances: Any = None
    options: Options = Options()

    def instances_in(self, sides: list[Shape], is_single: bool) -> tuple[Target, ...]:
        return read_instances(self.instances, sides, is_single, self.options)


class Input:
    """A batch tensor, or one image. `like` is the batch, or stands in for it."""

    sides: list[tuple[int, ...]] | None = None
    """Each image's, where they must be brought to one size."""

    def __init__(self, images: Any, beside: Beside, is_single: bool) -> None:
        self.given, self.beside, self.is_single = images, beside, is_single
        self.like = unmarked(images).unsqueeze(0) if is_single else unmarked(images)
        check_images(self.like)
        if beside.labels is not None and self.like.ndim >= 4:
            refuse_masks(beside.labels, tuple(images.shape))
        if not is_single:
            check_label_rows(beside.labels, self.like.shape[0])

    def spec(self, dtype: torch.dtype) -> Spec:
        """Output in float64 is computed in float64."""
        spec, self._is_double = Spec.of(self.like), dtype == torch.float64
        return spec._replace(dtype=dtype) if self._is_double else spec

    def _widened(self, images: Tensor) -> Tensor:
        return convert(images, torch.float64) if self._is_double else images

    def stacked(self) -> Tensor:
        return self.like

    def some(self) -> Tensor:
        """A batch of some of the images, for a look at their values."""
        return self.like

    def run(self, program: Program, dtype: Any, is_replay: bool = False) -> Batch:
        (labels, aligned, masks), fill = self.beside[:3], self.beside.options.mask_fill
        if self.is_single and (aligned is not None or masks is not None):
            aligned, masks = map_tensors(lambda each: marked(each[None], each), (aligned, masks))
        has_planes = aligned is not None or masks is not None
        targets = read_planes(aligned, masks, self.like.shape[0], fill) if has_planes else ()
        if self.beside.instances is not None:
            sides = [tuple(self.like.shape[2:])] * len(self.like)
            targets += self.beside.instances_in(sides, self.is_single)
        batch = Batch(self.like, None if self.is_single else labels, targets, None, is_replay)
        return run(program, batch.holding(self._widened(self.like)), dtype)

    def outputs(self, batch: Batch, dtype: torch.dtype) -> Any:
        images = hand_back(batch.images, self.like, dtype, may_alias=bool(batch.overwrite))
        images, labels = (
            marked(images.squeeze(0) if self.is_single else images, self.given),
            self.beside.labels,
        )
        if labels is None and not batch.targets:
            return images
        others = [each.value() for each in batch.targets]
        if self.is_single:
            planes = len(others) - (self.beside.instances is not None)
            others[:planes] = map_tensors(lambda each: marked(each[0], each), others[:planes])
            if isinstance(self.beside.instances, Mapping):
                others[-1] = others[-1][0]
        if labels is not None:
            is_unmixed = self.is_single or batch.labels is labels
            others.insert(0, map_tensors(Tensor.clone, labels) if is_unmixed else batch.labels)
        return images, *others


class ListInput(Input):
    """Tensors, Pillow images, bytes and paths, or one of the last three."""

    def __init__(self, images: Any, beside: Beside, is_single: bool) -> None:
        if is_single:
            aligned, masks = (None if each is None else [each] for each in beside[1:3])
            images, beside = [images], beside._replace(aligned=aligned, masks=masks)
        self.pictures = read_pictures(images)
        self.given, self.beside, self.is_single = images[0], beside, is_single
        self.like, sides = stand_in(self.pictures), [each.shape[1:] for each in self.pictures]
        self.are_tensors = all(isinstance(each, Tensor) for each in images)
        # A tensor with a side of 1 is a signal, but a file is always a picture.
        if len(set(sides)) > 1 or (1 in sides[0] and not self.are_tensors):
            self.sides = sides
        self.head: Head | None = None
        labels, first = beside.labels, self.pictures[0].shape
        for label in (labels, *labels[:1]) if isinstance(labels, (list, tuple)) else (labels,):
            refuse_masks(label, first)
        if not is_single:
            check_label_rows(labels, len(images))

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
        sides = [each.shape[1:] for each in self.pictures]
        shared = self.beside.instances_in(sides, self.is_single)
        items = Items(self.pictures, self._targets_of, shared, self.beside.options.reduced_decoding)
        if self.head is not None:
            return items.run(self.head, program, batch, dtype)
        if program and isinstance(program[0], ResizeWindow):
            return items.run(program[0], program[1:], batch, dtype)
        batch = batch.holding(self._widened(self.stacked()))
        return run(program, batch._replace(targets=items.targets(None)), dtype)

    def _targets_of(self, index: int) -> tuple[Target, ...]:
        (aligned, masks), fill = self.beside[1:3], self.beside.options.mask_fill
        nests = (("aligned", aligned), ("masks", masks))
        aligned, masks = (item_of(name, nest, index, len(self.pictures)) for name, nest in nests)
        return read_planes(aligned, masks, 1, fill)


def read_input(images: Any, mixes: Callable[[], Any], beside: Beside | None = None) -> Input:
    """A pipeline that mixes takes a tensor of three axes for a batch."""
    beside = beside or Beside()
    labels = beside.labels
    if (
        labels is not None
        and type(labels) is not Tensor
        and any(map(holds_instances, labels if isinstance(labels, (list, tuple)) else [labels]))
    ):
        warn(
            "labels holds dicts with boxes, masks or keypoints, which stay unmoved. "
            "Pass instances=."
        )
    if isinstance(images, Tensor):
        return Input(images, beside, images.ndim == 3 and not mixes())
    if is_picture(images) and mixes():
        raise InvalidImageSizeError("A pipeline that mixes takes no single image. Pass a list.")
    if is_picture(images) or isinstance(images, (list, tuple)):
        return ListInput(images, beside, is_picture(images))
    raise InvalidArgumentError(
        f"images is of type {type(images).__name__}. Pass a torch.Tensor, batch first, or a list "
        "of tensors, Pillow images, files' bytes or paths."
    )
