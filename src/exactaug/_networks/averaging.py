"""Averaging a function of a model's output over views, a bounded number of them at a time."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from .._core.checks import integer
from .._core.labels import map_tensors
from .._core.tensors import sent
from .._moments.refine import MOST_NODES
from .._moments.views.views import Maker, Sitting, Tile, Views, joined
from .._ops.randomness import private_generator
from .._stages.base import Stage
from .._stages.parse import Augmentation
from .._stages.pipeline import as_batch, snapshot
from .calling import Model, Passes, call, check_model, in_eval_mode, uses_batch_statistics

_VALUES_AT_ONCE = 2**21
_ROWS_AT_ONCE = 4096

Measure = Callable[[Tensor, Any], Tensor]
"""From the outputs and the labels of some views to a row of values for each."""


class Averaging:
    """A model on at most `views` views of each image, `chunk_size` of them at once.

    A `method` is "quadrature", "sobol" or "random".
    """

    def __init__(
        self, model: Model, stage: Stage, images: Tensor, views: int, chunk_size: int | None
    ) -> None:
        size = None if chunk_size is None else integer("chunk_size", chunk_size, 1)
        self.images, self.count = images, integer("views", views, 1, MOST_NODES)
        self.views = Views.of(stage, images)
        self._passes = Passes(model, images)
        self._rows = size or min(self.views.at_once(_VALUES_AT_ONCE), _ROWS_AT_ONCE)
        # Partners and batch statistics come from the whole batch.
        self._is_together = self.views.mixes or (not size and uses_batch_statistics(model))

    def mean(
        self, measure: Measure, labels: Any, method: str, seed: int = 0, whole: bool = False
    ) -> Tensor:
        """The weighted mean (B, ...) of `measure` over each image's views. With `whole` it gets one
        view of the whole batch at a time, and draws that are independent between the samples."""

        def total(make: Maker, model: Model) -> Tensor:
            return _total(measure, self._seen(make(), model), whole)

        count, rows, means = len(self.images), self._rows, []
        step = count if whole or self._is_together else max(1, rows // min(self.count, rows))
        for start in range(0, count, step):
            part = slice(start, start + step)
            given = self.images[part], None if labels is None else labels[part]
            makers = self.views.by(method, Sitting(*given, self.count, rows, seed + start), whole)
            means.append(reduce(torch.add, (self._passes(partial(total, m)) for m in makers)))
        return torch.cat(means)

    def coupled_mean(self, measure: Measure, labels: Any, method: str, seed: int) -> Tensor:
        """The mean (B,) of a loss that may couple the samples.

        Quadrature's nodes are dealt to each sample in an order of its own. That is exact for a loss
        that takes each sample by itself. Any other gets Sobol points, at a fixed seed.
        """
        if method == "quadrature" and not self.views.mixes:
            parts = self.each(labels, method, 0)
            if not _couples(measure, first := next(parts)):
                return _total(measure, _shuffled(joined([first, *parts])), whole=True)
        return self.mean(measure, labels, method.replace("quadrature", "sobol"), seed, whole=True)

    def each(self, labels: Any, method: str, seed: int) -> Iterator[Tile]:
        """A few views of the whole batch at a time."""
        made: list[Any] = []

        def outputs(make: Maker, model: Model) -> Tensor:
            found, *made[:] = self._seen(make(), model)
            return found

        sitting = Sitting(self.images, labels, self.count, self._rows, seed)
        for make in self.views.by(method, sitting, apart=True):
            yield Tile(self._passes(partial(outputs, make)), *made)

    def _seen(self, tile: Tile, model: Model) -> Tile:
        passes, step = Passes(model, self.images), len(self.images) * self._is_together
        chunks = tile.values.flatten(0, 1).split(max(self._rows, step))
        outputs = torch.cat([passes(partial(call, images=chunk)) for chunk in chunks])
        return tile._replace(values=outputs.unflatten(0, tile.values.shape[:2]))


def _shuffled(seen: Tile) -> Tile:
    outputs, labels, weights = seen
    order = torch.rand(outputs.shape[:2], generator=private_generator(0), device="cpu").argsort(1)
    at = torch.arange(len(outputs), device=outputs.device)[:, None], sent(order, outputs.device)
    return Tile(outputs[at], None if labels is None else labels[at], weights[at[1]])


def _measured(measure: Measure, seen: Tile, views: slice) -> Tensor:
    """(B, ..., V), from one call of `measure`."""
    outputs, labels = map_tensors(lambda each: each[:, views].flatten(0, 1).contiguous(), seen[:2])
    return measure(outputs, labels).unflatten(0, (len(seen.values), -1)).movedim(1, -1)


def _total(measure: Measure, seen: Tile, whole: bool) -> Tensor:
    count = seen.values.shape[1]
    step = 1 if whole else count
    parts = [_measured(measure, seen, slice(at, at + step)) for at in range(0, count, step)]
    values = torch.cat(parts, -1) if whole else parts[0]
    return (values * seen.weights.to(values.device).to(values.dtype)).sum(-1)


@torch.no_grad()
def _couples(measure: Measure, seen: Tile) -> bool:
    """Whether a sample's loss moves with the outputs of the others."""
    outputs, before = seen.values[:, :1], _measured(measure, seen, slice(1))
    is_odd = torch.arange(len(outputs), device=outputs.device) % 2 == 1
    # Between their own values and their neighbours', which stays in the loss's domain.
    rolled = outputs.roll(1, 0)
    others = outputs.lerp(rolled.flip(-1) if outputs.ndim > 2 else rolled, 0.5)
    others = torch.where(others == outputs, outputs * 0.9, others)
    for moved in (is_odd, ~is_odd):
        changed = torch.where(moved.view(-1, *[1] * (outputs.ndim - 1)), others, outputs)
        after = _measured(measure, seen._replace(values=changed), slice(1))
        if not torch.allclose(after[~moved], before[~moved], 1e-5, 1e-7, equal_nan=True):
            return True
    return False


def expected_output(
    model: Model,
    aug: Augmentation,
    images: Tensor,
    *,
    views: int = 16,
    activation: Callable[[Tensor], Tensor] | None = None,
    chunk_size: int | None = None,
) -> Tensor:
    """The mean of `activation(model(view))` over deterministic, weighted views of each image.

    The model runs in eval mode, on `chunk_size` views at a time.

    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    >>> softmax = torch.nn.Softmax(1)
    >>> ea.expected_output(model, ea.Rotate(15), torch.rand(4, 1, 8, 8), activation=softmax).shape
    torch.Size([4, 10])
    """
    check_model(model)
    if activation is not None:
        check_model(activation, "activation")
    batch, single = as_batch(stage := snapshot(aug, learning=True), images)
    averaging = Averaging(in_eval_mode(model), stage, batch, views, chunk_size)
    measure = nn.Identity() if activation is None else activation
    means = averaging.mean(lambda outputs, _: measure(outputs), None, "quadrature")
    return means[0] if single else means
