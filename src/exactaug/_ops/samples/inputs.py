"""A batch or one image, as a call was given it. It begins the work and shapes the result."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ..._core.checks import plain
from ..._core.labels import check_label_rows, map_tensors
from ..._core.pictures.picture import Picture
from ..._core.scale import Scale, ValueRange
from ..._core.tensors import Unstacked, check_images, convert, hand_back, marked, unmarked
from ..mixing import Mixer
from ..operation import Spec
from ..running.batch import Batch
from ..running.progress import Progress
from ..targets.base import Target
from ..targets.instances import read_instances
from ..targets.options import Unstated
from ..targets.planes import holding_their_fill, in_dtype, read_planes
from .calls import CallColumns, CallTargets
from .roles import item_at

LOOKED_AT = 256
"""How many of an input's values tell their scale."""


class Recipient(Protocol):
    """What a pipeline says of how its input is to be read."""

    def _mixers(self) -> Sequence[Mixer]: ...
    def _dtype(self, dtype: torch.dtype) -> torch.dtype: ...
    def _value_ranges(self) -> Sequence[ValueRange]: ...
    def _needs_colour(self) -> bool: ...
    @property
    def _takes_any_rank(self) -> bool: ...


class Input:
    """A batch tensor, or one image."""

    like: Tensor
    """The batch, or a tensor that takes no memory and stands in for it."""
    scale: Scale
    asked: tuple[Any, CallTargets]
    """The arguments of the call, untouched."""
    sides: list[tuple[int, ...]] | None = None
    """Each image's height and width, if the images do not form a batch."""
    frames = 1
    """So many consecutive images are one clip."""
    _columns: CallColumns | None = None

    def __init__(self, images: Any, targets: CallTargets, is_single: bool) -> None:
        self.given = images
        self.targets = targets
        self.is_single = is_single
        self.asked = images, targets
        self.like = unmarked(images).unsqueeze(0) if is_single else unmarked(images)
        check_images(self.like)
        self.scale = Scale.of(self.like.dtype)
        if targets.labels is not None or targets.instances is not None:
            self._read_roles()

    def spec(self, dtype: torch.dtype | None = None) -> Spec:
        """The spec of the images, for an output in `dtype`. Float64 output is computed so."""
        spec = Spec.of(self.like).scaled(self.scale)
        mode = self.targets.options.train
        if dtype == torch.float64:
            spec = spec._replace(dtype=dtype)
        if mode is not None or self.frames > 1:
            spec = spec._replace(frames=self.frames, mode=mode)
        return spec

    def stacked(self) -> Tensor:
        """The images as a batch tensor. They must have one size."""
        return self.like

    def some(self) -> Tensor:
        """A batch of some of the images, for a look at their values."""
        return self.like

    def begun(self, dtype: torch.dtype, is_replay: bool) -> Progress:
        """The samples before the first operation, for an output in `dtype`."""
        labels = None if self.is_single else self.targets.labels
        batch = Batch(self.like, labels, self._followers(), None, is_replay)
        if dtype == torch.float64:
            batch = batch.holding(convert(self.like, dtype))
        return Progress.of(batch)

    def outputs(self, progress: Progress, dtype: torch.dtype) -> Any:
        """What the call returns."""
        stacks = self.targets.options.stack or self.is_single
        if progress.plan.sizes is not None and not stacks:
            batch = progress.batch
            images: Any = Unstacked(map(self._as_given, progress.plan.each(dtype)))
        else:
            batch = progress.finished(dtype)
            images = self._handed_back(batch, dtype)
        if not stacks:
            images = unstacked(images)
        if self.targets.labels is None and not batch.targets:
            return images
        results = self._target_results(batch, stacks)
        return images, *(self._columns.restored(results) if self._columns else results.values())

    def notes(self) -> dict[str, Any]:
        """What a draw must know of its call to carry results back, in plain values."""
        options = self.targets.options
        form = "single" if self.is_single else "batch"
        notes = {"form": form, "dtype": self.scale.dtype, "frames": self.frames}
        for name in ("box_format", "keypoint_format"):
            if not isinstance(stated := getattr(options, name), Unstated):
                notes[name] = str(stated)
        if len(options.flip_pairs):
            notes["flip_pairs"] = plain(options.flip_pairs)
        return notes

    @property
    def has_plain_labels(self) -> bool:
        """Whether there are labels, and nothing among them follows the image."""
        moves_labels = self._columns is not None and self._columns.moves_labels
        return self.targets.labels is not None and not moves_labels

    def _target_results(self, batch: Batch, stacks: bool) -> dict[str, Any]:
        """The result for each role, in their order."""
        results = {}
        mask_dtype = self.targets.options.mask_dtype
        labels = self.targets.labels
        if labels is not None:
            is_unmixed = self.is_single or batch.labels is labels
            results["labels"] = map_tensors(Tensor.clone, labels) if is_unmixed else batch.labels
        for target in batch.targets:
            result = target.value()
            if target.name == "masks" and mask_dtype is not None:
                result = map_tensors(lambda each: in_dtype(each, mask_dtype), result)
            are_planes = target.name != "instances"
            if are_planes and self.is_single:
                result = self._one_plane(result, getattr(self.targets, target.name))
            elif are_planes and not stacks:
                result = unstacked(result)
            results[target.name] = result
        return results

    def _followers(self) -> tuple[Target, ...]:
        """The masks, aligned tensors and instances, ready to follow the images."""
        aligned, masks = self.targets.aligned, self.targets.masks
        options = self.targets.options
        followers: tuple[Target, ...] = ()
        if aligned is not None or masks is not None:
            if self.is_single:
                aligned, masks = map_tensors(lambda it: marked(it[None], it), (aligned, masks))
            if options.mask_dtype is not None:
                masks = map_tensors(lambda each: holding_their_fill(each, options), masks)
            followers = read_planes(aligned, masks, self.like.shape[0], options.mask_fill)
        if self.targets.instances is not None:
            sides = [tuple(self.like.shape[2:])] * len(self.like)
            followers += read_instances(self.targets.instances, sides, self.is_single, options)
        return followers

    def _picture(self, index: int) -> Picture:
        """An image whose sides a label is compared with, to see whether it is a mask."""
        return Picture(self.like[0] if self.like.ndim == 4 else self.like.new_empty(1, 1, 1))

    def _read_roles(self) -> None:
        """Move to their own roles the targets that stand among the labels."""
        labels = self.targets.labels
        count = self.like.shape[0]
        # A number or a vector for each image has no place in it.
        are_plain = type(labels) is Tensor and labels.ndim <= (1 if self.is_single else 2)
        if not self.targets.has_roles and (not are_plain or self.targets.instances is not None):
            self._columns = CallColumns(self.targets, count, self.is_single, self._picture)
            self.targets = self._columns.by_role(stacks=type(self) is Input)
        if not self.is_single:
            check_label_rows(self.targets.labels, count)

    def _handed_back(self, batch: Batch, dtype: torch.dtype) -> Any:
        """The finished images, in the form that they came in."""
        images = hand_back(batch.images, self.like, dtype, may_alias=bool(batch.overwrite))
        return self._as_given(images.squeeze(0) if self.is_single else images)

    def _as_given(self, images: Tensor) -> Any:
        """The results, in the type that the images came in."""
        return marked(images, self.given)

    def _one_plane(self, result: Any, given: Any) -> Any:
        """The masks or aligned tensors of a single image, without their batch axis."""
        return map_tensors(lambda each: item_at(each, 0), result)


def unstacked(nest: Any) -> Any:
    """A nest of batches, with a list of its samples in the place of each."""
    if isinstance(nest, Tensor):
        return Unstacked([marked(sample, nest) for sample in unmarked(nest).unbind()])
    if isinstance(nest, Mapping):
        return {key: unstacked(each) for key, each in nest.items()}
    if isinstance(nest, (list, tuple)) and not isinstance(nest, Unstacked):
        return [unstacked(each) for each in nest]
    return nest
