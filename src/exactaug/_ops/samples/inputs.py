"""A batch or one image, as a call was given it. It begins a run and shapes the result."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ..._core.labels import check_label_rows, map_tensors
from ..._core.pictures.picture import Picture
from ..._core.tensors import check_images, convert, hand_back, marked, unmarked
from ..operation import Program, Spec
from ..running.batch import Batch
from ..running.run import run
from ..targets.base import Target
from ..targets.instances import read_instances
from ..targets.planes import read_planes
from .calls import Beside, Routes
from .roles import ROLES, item_at

LOOKED_AT = 256
"""How many of an input's values tell their scale."""


class Recipient(Protocol):
    """What a pipeline says of how its input is to be read."""

    def _mixers(self) -> Sequence[Any]: ...
    def _dtype(self, dtype: torch.dtype) -> torch.dtype: ...
    def _needs_colour(self) -> bool: ...
    @property
    def _takes_any_rank(self) -> bool: ...


class Input:
    """A batch tensor, or one image. `like` is the batch, or stands in for it."""

    sides: list[tuple[int, ...]] | None = None
    """Each image's, where they must be brought to one size."""
    frames = 1
    """So many consecutive images are one clip."""
    _routes: Routes | None = None

    def __init__(self, images: Any, beside: Beside, is_single: bool) -> None:
        self.given, self.beside, self.is_single = images, beside, is_single
        self.asked = images, beside
        self.like = unmarked(images).unsqueeze(0) if is_single else unmarked(images)
        check_images(self.like)
        if beside.labels is not None or beside.instances is not None:
            self._read_roles()

    def _picture(self, index: int) -> Picture:
        return Picture(self.like[0] if self.like.ndim == 4 else self.like.new_empty(1, 1, 1))

    def _read_roles(self) -> None:
        labels, count = self.beside.labels, self.like.shape[0]
        are_plain = type(labels) is Tensor and labels.ndim <= 2 - self.is_single
        if not are_plain or self.beside.instances is not None:
            self._routes = Routes(self.beside, count, self.is_single, self._picture)
            self.beside = self._routes.beside(stacks=type(self) is Input)
        if not self.is_single:
            check_label_rows(self.beside.labels, count)

    @property
    def has_plain_labels(self) -> bool:
        """Whether there are labels, and nothing among them follows the image."""
        return self.beside.labels is not None and not (self._routes and self._routes.moves_labels)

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
        labels, aligned, masks, instances, options = self.beside
        targets: tuple[Target, ...] = ()
        if aligned is not None or masks is not None:
            if self.is_single:
                aligned, masks = map_tensors(lambda it: marked(it[None], it), (aligned, masks))
            targets = read_planes(aligned, masks, self.like.shape[0], options.mask_fill)
        if instances is not None:
            sides = [tuple(self.like.shape[2:])] * len(self.like)
            targets += read_instances(instances, sides, self.is_single, options)
        batch = Batch(self.like, None if self.is_single else labels, targets, None, is_replay)
        return run(program, batch.holding(self._widened(self.like)), dtype)

    def outputs(self, batch: Batch, dtype: torch.dtype) -> Any:
        images = hand_back(batch.images, self.like, dtype, may_alias=bool(batch.overwrite))
        images = self._as_given(images.squeeze(0) if self.is_single else images)
        labels, values = self.beside.labels, [each.value() for each in batch.targets]
        if labels is None and not values:
            return images
        if labels is not None:
            is_unmixed = self.is_single or batch.labels is labels
            values.insert(0, map_tensors(Tensor.clone, labels) if is_unmixed else batch.labels)
        if not self.is_single and self._routes is None:
            return images, *values
        roles = [role for role, given in zip(ROLES, self.beside, strict=False) if given is not None]
        results = dict(zip(roles, values, strict=True))
        for role in {"aligned", "masks"} & results.keys() if self.is_single else ():
            results[role] = self._one_plane(results[role], getattr(self.beside, role))
        return images, *(self._routes.restored(results) if self._routes else results.values())

    def _as_given(self, images: Tensor) -> Any:
        return marked(images, self.given)

    def _one_plane(self, result: Any, given: Any) -> Any:
        return map_tensors(lambda each: item_at(each, 0), result)
