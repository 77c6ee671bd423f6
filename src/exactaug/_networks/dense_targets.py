"""Targets that lie over their images, such as masks and depths, and so must follow them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from .._core.checks import flag
from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.labels import as_labels, check_rows
from .._core.pictures.picture import is_picture
from .._core.tensors import Shape, as_images, unmarked
from .._ops.samples.planes import is_interleaved
from .outputs import is_dense
from .viewing import Carried, Viewer, ViewGroup

TARGETS, SHOWS = "targets", "shows"
"""The names of their planes."""


class DenseTargets(NamedTuple):
    """`column` has them at their images' sizes. They came at these `shares` of the two sides."""

    column: Any
    are_blended: bool
    shares: tuple[float, float]

    @staticmethod
    def read(targets: Any, viewer: Viewer, dense: bool | None) -> "DenseTargets | None":
        """None if they are not dense, or if nothing could move them."""
        if targets is None or (dense is not None and not flag("dense", dense)):
            return None
        is_listed = viewer.is_list and isinstance(targets, (list, tuple)) and len(targets) > 0
        if not is_listed:
            targets = unmarked(as_labels("targets", targets)).to(viewer.like.device)
            check_rows("targets", targets, len(viewer))
        elif len(targets) != len(viewer):
            raise DimensionMismatchError(
                f"targets has {len(targets)} items but images has {len(viewer)}. Pass one for each."
            )
        sides = viewer.sides.tolist()
        if isinstance(targets[0], str) and not Path(targets[0]).suffix:
            raise InvalidArgumentError(
                f"targets holds text such as {targets[0]!r:.50}. Pass each class's number, which "
                "is its place among the model's outputs."
            )
        if is_picture(targets[0]):
            return DenseTargets(targets, False, (1, 1))
        first = _as_tensor(targets[0], sides[0], viewer)
        if not is_dense("A target", getattr(first, "shape", ()), sides[0], dense, viewer.may_move):
            return None
        shares = first.shape[-2] / sides[0][0], first.shape[-1] / sides[0][1]
        if not viewer.is_list:
            column: Any = with_sides(targets, sides[0], is_blended=False)
            return (
                DenseTargets(column, first.is_floating_point(), shares) if viewer.may_move else None
            )
        column = [_as_tensor(*pair, viewer) for pair in zip(targets, sides, strict=True)]
        if shares != (1, 1):
            column = [
                with_sides(*pair, is_blended=False) for pair in zip(column, sides, strict=True)
            ]
        return DenseTargets(column, first.is_floating_point(), shares)

    def carried(self, viewer: Viewer, marks_outside: bool) -> Carried:
        """If it `marks_outside`, a further mask says which pixels of a view show the image."""
        aligned = {TARGETS: self.column} if self.are_blended else {}
        masks = {} if self.are_blended else {TARGETS: self.column}
        fills = {TARGETS: viewer.options.mask_fill}
        if marks_outside:
            true = viewer.like.new_ones((), dtype=torch.bool)
            if viewer.is_list:
                masks[SHOWS] = [true.expand(sides) for sides in viewer.sides.tolist()]
            else:
                masks[SHOWS] = true.expand(len(viewer), *viewer.like.shape[2:])
            fills[SHOWS] = 0
        return Carried(None, aligned, masks, fills)

    def of_views(self, group: ViewGroup) -> tuple[Tensor, Tensor | None]:
        """Those of some views, as much smaller as they came, and which of their pixels show."""
        pairs = zip(group.sides, self.shares, strict=True)
        sides = tuple(max(1, int(np.ceil(side * share - 1e-6))) for side, share in pairs)
        shows = group.planes.get(SHOWS)
        targets = with_sides(group.planes[TARGETS], sides, self.are_blended)
        return targets, None if shows is None else with_sides(shows, sides, is_blended=False)


def _as_tensor(target: Any, sides: Shape, viewer: Viewer) -> Any:
    is_last = isinstance(target, np.ndarray) and is_interleaved(target, sides, viewer.options)
    return as_images(target).permute(2, 0, 1) if is_last else as_images(target)


def as_planes(values: Tensor) -> Tensor:
    """(B, K, H, W), also for values (B, H, W)."""
    return values.reshape(len(values), -1, *values.shape[-2:])


def with_sides(values: Tensor, sides: Shape, is_blended: bool = True) -> Tensor:
    """Planes that cover the same picture with these sides."""
    own = tuple(values.shape[-2:])
    if own == tuple(sides):
        return values
    if is_blended:
        mode = "area" if own[0] >= sides[0] and own[1] >= sides[1] else "bilinear"
        resized = interpolate(values.reshape(1, -1, *own), tuple(sides), mode=mode)
        return resized.view(*values.shape[:-2], *sides)
    for axis, before, after in zip((-2, -1), own, sides, strict=True):
        centres = (2 * torch.arange(after, device=values.device) + 1) * before // (2 * after)
        values = values.index_select(axis, centres)
    return values


def mean_over(values: Tensor, counts: Tensor) -> Tensor:
    """(B,), each sample's mean of the pixels (B, H, W) that count, or 0 if none does."""
    return values.where(counts, 0).sum((1, 2)) / counts.sum((1, 2)).clamp(min=1)
