"""Refusing to mix within the parts of a data set that are unlike the whole."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.errors import InvalidArgumentError
from ..._core.tensors import convert

# Two shuffled parts pass this by chance less than once in ten million times.
_MOST_EXCESS = 30


class Drift:
    """An analysis of variance between parts, of the pixels and of the targets."""

    def __init__(self) -> None:
        self._parts = self._rows = 0
        self._means = [torch.zeros(0, dtype=torch.float64, device="cpu")] * 2
        self._between, self._within = [0.0, 0.0], [0.0, 0.0]

    def add(self, images: Tensor, targets: Tensor) -> None:
        part = Drift()
        part._parts, part._rows = 1, len(images)
        for at, rows in enumerate((convert(images, torch.float64).flatten(1), targets)):
            mean = rows.detach().mean(0)
            part._means[at] = mean.cpu()
            part._within[at] = float((rows.detach() - mean).square().sum())
        self.merge(part)

    def merge(self, other: "Drift") -> "Drift":
        share = other._rows / max(self._rows + other._rows, 1)
        for at, pair in enumerate(zip(self._means, other._means, strict=True)):
            ours, theirs = (pad(each, (0, max(map(len, pair)) - len(each))) for each in pair)
            gap = self._rows * share * float((theirs - ours).square().sum())
            self._between[at] += other._between[at] + gap
            self._within[at] += other._within[at]
            self._means[at] = ours.lerp(theirs, share)
        self._parts, self._rows = self._parts + other._parts, self._rows + other._rows
        if self._parts > 1 and any(map(self._is_uneven, range(2))):
            raise InvalidArgumentError(
                "Here mixing takes its partners from nearby samples of the same rank, and those "
                "are not like the rest: the data seems sorted. Shuffle it before it is cut into "
                "batches and shards, or raise max_bytes until one process can hold it."
            )
        return self

    def _is_uneven(self, at: int) -> bool:
        """In a shuffled order the parts' means explain (parts − 1)/(rows − 1) of the spread."""
        freedom, total = self._parts - 1, self._between[at] + self._within[at]
        by_chance = (freedom + _MOST_EXCESS * freedom**0.5) / (self._rows - 1)
        round_off = 1e-24 * self._rows * float(self._means[at].square().sum())
        return self._between[at] > by_chance * total + round_off
