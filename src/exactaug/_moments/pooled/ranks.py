"""Merging the statistics of several ranks with `torch.distributed`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..._core.errors import DimensionMismatchError, EmptyInputError, ExactAugError
from ..._core.tensors import IMAGE_DTYPES
from ..summary import Summary, add_outer
from ..targets import TargetReader
from .collect import FOLDS, Totals

_MOST_AXES = 8
_KINDS = (None, "indices", "dense", "scalar")


class Ranks:
    """Every rank of `group` must call the same methods in the same order."""

    def __init__(self, group: Any) -> None:
        self.group = group
        on_gpu = "cpu" not in dist.get_backend_config(group)
        self.device = (
            torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
        )

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on one rank it fails on all, rather than leaving them waiting."""
        try:
            yield
        except Exception:
            self._reduce([1], dist.ReduceOp.MAX)
            raise
        if self._reduce([0], dist.ReduceOp.MAX).item():
            raise ExactAugError("Another rank failed on its shard. Its error names the cause.")

    def example(self, own: Tensor | None) -> Tensor:
        """A sample with the shape and dtype that all shards share, also for an empty shard."""
        found = None
        if own is not None:
            sides = list(own.shape[1:])
            found = [IMAGE_DTYPES.index(own.dtype), *sides, *[0] * (_MOST_AXES - len(sides))]
        dtype, *sides = self._agreed(found, 1 + _MOST_AXES, "samples' shape or dtype")
        if dtype < 0:
            raise EmptyInputError("images has no samples on any rank. Pass at least one.")
        blank = torch.zeros(1, *filter(None, sides), dtype=IMAGE_DTYPES[dtype], device=self.device)
        return blank if own is None else own

    def agree_on_targets(self, reader: TargetReader, has_rows: bool) -> None:
        fixed_width = 0 if reader.kind == "indices" else reader.width
        found = [_KINDS.index(reader.kind), fixed_width] if has_rows else None
        reader.kind = _KINDS[self._agreed(found, 2, "targets' kind or width")[0]]
        reader.width = int(self._reduce([reader.width], dist.ReduceOp.MAX))

    def add(self, values: list[float]) -> list[float]:
        return self._reduce(values, dist.ReduceOp.SUM).tolist()

    def first_of(self, own: dict[str, Tensor], has_any: bool) -> dict[str, Tensor]:
        """The tensors of the first rank that has any. The others pass some of the same shapes."""
        rank = dist.get_rank(self.group)
        is_first = rank == int(self._reduce([rank if has_any else 2**30], dist.ReduceOp.MIN))
        return {
            name: self._reduce(each if is_first else torch.zeros_like(each), dist.ReduceOp.SUM).to(
                each
            )
            for name, each in own.items()
        }

    def merge(self, totals: Totals, device: torch.device) -> Totals:
        """Each covariance is moved to the common mean before it is added, so nothing cancels."""
        sizes = [totals[key][1].mean.shape[1] if key in totals else 0 for key in range(2**FOLDS)]
        merged = {}
        for key, size in enumerate(self._reduce(sizes, dist.ReduceOp.MAX).long().tolist()):
            if not size:
                continue
            zeros = torch.zeros(1, size, dtype=torch.float64, device=self.device)
            weight, own = (
                totals.pop(key) if key in totals else (0.0, Summary(zeros, zeros.diag_embed()))
            )
            mean, covariance = (part.to(self.device) for part in own)
            (total,) = self.add([weight])
            centre = self._reduce(mean * (weight / total), dist.ReduceOp.SUM)
            covariance = add_outer(covariance, mean - centre, mean - centre).mul_(weight / total)
            covariance = self._reduce(covariance, dist.ReduceOp.SUM)
            merged[key] = (total, Summary(centre.to(device), covariance.to(device)))
        return merged

    def _agreed(self, own: list[int] | None, length: int, what: str) -> list[int]:
        """The values of the ranks that have any, or −1s if none has."""
        both_signs = [-1] * length + [-(2**52)] * length if own is None else own + [-v for v in own]
        largest, negated = self._reduce(both_signs, dist.ReduceOp.MAX).long().chunk(2)
        if largest[0] >= 0 and not torch.equal(largest, -negated):
            raise DimensionMismatchError(
                f"The ranks disagree on the {what}. Make the shards alike."
            )
        return largest.tolist()

    def _reduce(self, values: Any, operation: Any) -> Tensor:
        tensor = torch.as_tensor(values, dtype=torch.float64, device=self.device).contiguous()
        dist.all_reduce(tensor, operation, self.group)
        return tensor
