"""The protocol for whatever follows an image. A new kind of target implements it, in one file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError
from ..._core.tensors import Shape, per_sample
from ..mixing import Mix
from ..resampling import Resampling


class Target(ABC):
    """The value of one argument of a call, for the whole batch. It is never changed in place."""

    def left_behind(self, function: str) -> None:
        """A user's function, which may move pixels, is about to run."""
        raise InvalidArgumentError(
            f"{function} cannot say where it moves things, so {next(iter(self.arguments()))} "
            "cannot follow it. If it moves nothing, say so: ea.Function(fn, moves=False), or "
            "moves=False in Parametric. For a warp, subclass ea.WarpStage."
        )

    @abstractmethod
    def moved(self, operation: Resampling) -> Self:
        """After one of an operation's movements."""

    @abstractmethod
    def mixed(self, operation: Mix) -> Self: ...

    @abstractmethod
    def joined(self, others: Sequence[Self]) -> Self:
        """With the samples of `others` after its own, once all have one size."""

    @abstractmethod
    def taken(self, rows: Tensor) -> Self:
        """Those of some samples, for a branch."""

    @abstractmethod
    def merged(self, others: Self | None, chosen: Tensor, rows: Tensor | None) -> Self:
        """The other branches' results with this one's put in, as `merge` does for tensors."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """As the keywords of a stage's call. The first is what the call returns."""

    @abstractmethod
    def holding(self, value: Any, shape: Shape) -> Self:
        """With what such a call returned, beside images of `shape`."""

    def value(self) -> Any:
        return next(iter(self.arguments().values()))


def choose(chosen: Tensor, new: Tensor, old: Tensor | float) -> Tensor:
    return torch.where(per_sample(chosen.to(new.device), new), new, old)


def merge(new: Tensor, others: Tensor | None, chosen: Tensor, rows: Tensor | None) -> Tensor:
    """`others` with the `chosen` samples from `new`, which holds only `rows` if those are given."""
    others = new.new_zeros(chosen.shape[0], *new.shape[1:]) if others is None else others
    if rows is None:
        return choose(chosen, new, others)
    return others.index_copy_(0, rows.to(new.device), new)
