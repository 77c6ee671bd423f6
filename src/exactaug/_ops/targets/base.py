"""The protocol for whatever follows an image. A new kind of target implements it, in one file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.tensors import Shape, choose
from ..mixing import Mix
from ..resampling import Movement


class Patch(NamedTuple):
    """A `sample` shows its `partner` in the `region` (H, W), which lies within `place`. `rows`
    number the instances that are pasted."""

    sample: int
    partner: int
    rows: np.ndarray
    region: np.ndarray
    place: tuple[slice, slice]

    @staticmethod
    def of(sample: int, partner: int, rows: np.ndarray, masks: list[np.ndarray]) -> "Patch":
        region = np.zeros(masks[0].shape, bool)
        for mask in masks:
            np.logical_or(region, mask, out=region)
        down = np.flatnonzero(region.any(1))
        across = np.flatnonzero(region.any(0))
        place = slice(down[0], down[-1] + 1), slice(across[0], across[-1] + 1)
        return Patch(sample, partner, rows, region, place)

    def inside(self, device: torch.device) -> Tensor:
        return torch.from_numpy(self.region[self.place]).to(device)


class Target(ABC):
    """The value of one argument of a call, for the whole batch. It is never changed in place."""

    name: str
    """The keyword that the value was passed under."""

    def left_behind(self, function: str, advice: str) -> None:
        """A user's function, which may move pixels, is about to run."""
        advice = advice or (
            "If it moves nothing, say so: ea.Function(fn, moves=False), or moves=False in "
            "Parametric. For a warp, subclass ea.WarpStage if it is affine, and otherwise "
            "ea.BendStage."
        )
        raise InvalidArgumentError(
            f"{function} cannot say where it moves things, so {self.name} cannot follow it. "
            f"{advice}"
        )

    @abstractmethod
    def moved(self, operation: Movement) -> Self:
        """The target after one of an operation's movements."""

    @abstractmethod
    def mixed(self, operation: Mix) -> Self: ...

    @abstractmethod
    def patched(self, patches: list[Patch], shape: Shape) -> Self:
        """After some samples of `shape` took regions from their partners."""

    @abstractmethod
    def joined(self, others: Sequence[Self]) -> Self:
        """With the samples of `others` after its own. Their sizes may differ."""

    @abstractmethod
    def taken(self, rows: Tensor) -> Self:
        """The target of only these samples, for a branch."""

    @abstractmethod
    def merged(self, others: Self | None, chosen: Tensor, rows: Tensor | None) -> Self:
        """The other branches' results with this one's put in, as `merge` does for tensors."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """As the keywords of a stage's call. The first is what the call returns."""

    @abstractmethod
    def holding(self, value: Any, shape: Shape) -> Self:
        """The target that holds the `value` which such a call returned, with images of `shape`."""

    def value(self) -> Any:
        return next(iter(self.arguments().values()))


def joined(each: Sequence[tuple[Target, ...]]) -> tuple[Target, ...]:
    if len({len(targets) for targets in each}) > 1:
        raise DimensionMismatchError("Some images lack masks or aligned tensors that others have.")
    return tuple(first.joined(others) for first, *others in zip(*each, strict=True))


def patched(values: Tensor, patches: list[Patch], may_overwrite: bool = False) -> Tensor:
    """`values` with the patches. All are read first, since a partner may get a patch too."""
    parts = [
        torch.where(
            each.inside(values.device),
            values[each.partner][..., *each.place],
            values[each.sample][..., *each.place],
        )
        for each in patches
    ]
    values = values if may_overwrite else values.clone()
    for each, part in zip(patches, parts, strict=True):
        values[each.sample][..., *each.place] = part
    return values


def merge(new: Tensor, others: Tensor | None, chosen: Tensor, rows: Tensor | None) -> Tensor:
    """`others` with the `chosen` samples from `new`, which holds only `rows` if those are given."""
    others = new.new_zeros(chosen.shape[0], *new.shape[1:]) if others is None else others
    if rows is None:
        return choose(chosen, new, others)
    return others.index_copy_(0, rows.to(new.device), new)
