"""Agreeing on the data and merging its moments across the ranks of `torch.distributed`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..._core.errors import DimensionMismatchError, ExactAugError
from ..summary import Summary, merge

Totals = dict[int, tuple[float, Summary]]
"""Weight and moments of the rows that stem from each set of folds, which is a bit mask. A set has
more than one fold where views were mixed."""


class Ranks:
    """Every rank of `group` must call the same methods in the same order. With no group there is
    one rank, and the object is false."""

    def __init__(self, group: Any) -> None:
        self.group, self.device = group, torch.device("cpu")
        if self and "cpu" not in dist.get_backend_config(group):
            self.device = torch.device("cuda", torch.cuda.current_device())

    def __bool__(self) -> bool:
        return self.group is not None

    @property
    def rank(self) -> int:
        return dist.get_rank(self.group) if self else 0

    def gather(self, own: Any) -> list[Any]:
        """The small values that the ranks pass, without the Nones."""
        found = [own] * (dist.get_world_size(self.group) if self else 1)
        if self:
            dist.all_gather_object(found, own, self.group)
        return [each for each in found if each is not None]

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on one rank it fails on all, rather than leaving them waiting."""
        try:
            yield
        except Exception:
            self.gather("failed")
            raise
        if self.gather(None):
            raise ExactAugError("Another rank failed on its shard. Its error names the cause.")

    def agreed(self, own: Any, what: str) -> Any:
        """The value of the ranks that have one, or None."""
        if len(found := set(self.gather(own))) > 1:
            raise DimensionMismatchError(
                f"The ranks disagree on the {what}. Make the shards alike."
            )
        return found.pop() if found else None

    def add(self, values: list[float]) -> list[float]:
        return [sum(each) for each in zip(*self.gather(values), strict=True)]

    def first_of(self, own: dict[str, Tensor], has_any: bool) -> dict[str, Tensor]:
        """The tensors of the first rank that has any."""
        return self.gather({name: each.cpu() for name, each in own.items()} if has_any else None)[0]

    def merge(self, totals: Totals, device: torch.device) -> Totals:
        """The covariances are large, so they are summed on their way and not gathered."""
        if not self:
            return totals
        shards = self.gather({key: (w, each.mean.cpu()) for key, (w, each) in totals.items()})
        for key in sorted(set().union(*shards)):
            weights, rows = zip(*[shard[key] for shard in shards if key in shard], strict=True)
            means, total = torch.stack(rows, 1).to(device), sum(weights)
            weight, own = totals.get(key) or (0, Summary(means, means[:, 0].diag_embed()))
            within = own.covariance.mul_(weight / total).to(self.device).contiguous()
            dist.all_reduce(within, group=self.group)
            totals[key] = total, merge(means.new_tensor(weights) / total, means, within.to(device))
        return dict(sorted(totals.items()))
