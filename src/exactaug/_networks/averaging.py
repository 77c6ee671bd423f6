"""Averaging a function of a model's output over views, a bounded number of them at a time."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._core.checks import integer
from .._moments.refine import MOST_NODES
from .._moments.views.views import Maker, Views
from .._ops.operation import Spec
from .._ops.randomness import Generator, draw_seed
from .._stages.base import Stage
from .calling import Model, buffers_restored, call, unwrapped

_VALUES_AT_ONCE = 2**21
_ROWS_AT_ONCE = 4096

Measure = Callable[[Tensor, Any], Tensor]
"""From the outputs and the labels of some views to a row of values for each."""


class Averaging(NamedTuple):
    """`method` is "quadrature", "sobol" or "random"."""

    method: str
    views: int
    chunk_size: int | None
    generator: Generator = None

    @staticmethod
    def read(
        method: str, views: int, chunk_size: int | None, generator: Generator = None
    ) -> "Averaging":
        size = None if chunk_size is None else integer("chunk_size", chunk_size, 1)
        return Averaging(method, integer("views", views, 1, MOST_NODES), size, generator)


class Passes:
    """Runs functions of a model. Only the first one's graph is kept: the others are computed again
    in the backward pass. DistributedDataParallel expects one forward pass for each backward pass,
    so those go around it."""

    def __init__(self, model: Model, images: Tensor) -> None:
        self.model, self._device_of_draws = model, images
        self._needs_graph: bool | None = None

    def __call__(self, function: Callable[[Model], Tensor]) -> Tensor:
        inner = unwrapped(self.model)
        if self._needs_graph is None:
            self._needs_graph = (result := function(self.model)).requires_grad
            return result
        if not self._needs_graph:
            return function(inner)
        return checkpoint(
            lambda _: function(inner),
            self._device_of_draws,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), _Replaying(inner)),
        )


def average(
    model: Model, measure: Measure, stage: Stage, images: Tensor, labels: Any, plan: Averaging
) -> Tensor:
    """The weighted mean of `measure` over each image's views, (B, ...)."""
    passes, means = Passes(model, images), []
    for makers in _chunks(model, stage, images, labels, plan):
        means.append(
            reduce(torch.add, (passes(partial(_weighted_sum, measure, m)) for m in makers))
        )
    return torch.cat(means)


def _weighted_sum(measure: Measure, make: Maker, model: Model) -> Tensor:
    images, labels, weights = make()
    values = measure(call(model, images), labels).unflatten(0, (-1, len(weights))).movedim(1, -1)
    return (values * weights.to(values.device).to(values.dtype)).sum(-1)


def views_and_rows(stage: Stage, images: Tensor, plan: Averaging) -> tuple[Views, int]:
    """How many views the model gets at once."""
    views = Views(stage._steps(spec := Spec.of(images)), spec, feeds_linear=False)
    return views, plan.chunk_size or min(views.at_once(_VALUES_AT_ONCE), _ROWS_AT_ONCE)


def keeps_batch_together(model: Model, views: Views, plan: Averaging) -> bool:
    """Partners and batch statistics come from the whole batch."""
    return views.mixes or (not plan.chunk_size and _uses_batch_statistics(model))


class _Replaying:
    """Keeps a repeated forward pass out of the running statistics. It can be entered many times."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __enter__(self) -> None:
        self._restoring = buffers_restored(self.model, always=True)
        self._restoring.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._restoring.__exit__(None, None, None)


def _chunks(
    model: Model, stage: Stage, images: Tensor, labels: Any, plan: Averaging
) -> Iterator[Iterator[Maker]]:
    views, rows = views_and_rows(stage, images, plan)
    whole = keeps_batch_together(model, views, plan)
    step = len(images) if whole else max(1, rows // min(plan.views, rows))
    seed = 0 if plan.method == "quadrature" else draw_seed(plan.generator)
    for start in range(0, len(images), step):
        part = (
            images[start : start + step],
            None if labels is None else labels[start : start + step],
        )
        yield views.by(plan.method, *part, plan.views, rows, seed + start, False)


def _uses_batch_statistics(model: Model) -> bool:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return any(
        isinstance(each, nn.modules.batchnorm._BatchNorm) and each.training for each in modules
    )
