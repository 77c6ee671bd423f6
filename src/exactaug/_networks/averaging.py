"""Averaging a function of a model's output over views, a bounded number of them at a time."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._arguments import integer
from .._moments.refine import MOST_NODES
from .._moments.views import Maker, Views
from .._operations.base import Frame
from .._randomness import Generator, draw_seed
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


def average(
    model: Model, measure: Measure, stage: Stage, images: Tensor, labels: Any, plan: Averaging
) -> Tensor:
    """The weighted mean of `measure` over each image's views, (B, ...).

    Only the first chunk's graph is kept. The others are computed again in the backward pass.
    """
    # DistributedDataParallel expects one forward pass for each backward pass.
    inner = unwrapped(model)
    means: list[Tensor] = []
    for makers in _chunks(model, stage, images, labels, plan):
        total = None
        for make in makers:
            if total is None and not means:
                part = _weighted_sum(model, measure, make)
                needs_graph = part.requires_grad
            elif needs_graph:
                part = checkpoint(
                    partial(_weighted_sum, inner, measure, make),
                    images,
                    use_reentrant=False,
                    context_fn=lambda: (nullcontext(), _Replaying(inner)),
                )
            else:
                part = _weighted_sum(inner, measure, make)
            total = part if total is None else total + part
        assert total is not None
        means.append(total)
    return torch.cat(means)


def _weighted_sum(model: Model, measure: Measure, make: Maker, *_device_of_draws: Tensor) -> Tensor:
    images, labels, weights = make()
    values = measure(call(model, images), labels).unflatten(0, (-1, len(weights))).movedim(1, -1)
    return (values * weights.to(values.dtype)).sum(-1)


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
    views = Views(stage._links(frame := Frame.of(images)), frame, feeds_linear=False)
    rows = plan.chunk_size or min(views.at_once(_VALUES_AT_ONCE), _ROWS_AT_ONCE)
    # Partners and batch statistics come from the whole batch, which then stays together.
    whole = views.mixes or (not plan.chunk_size and _uses_batch_statistics(model))
    step = len(images) if whole else max(1, rows // min(plan.views, rows))
    seed = 0 if plan.method == "quadrature" else draw_seed(plan.generator)
    for start in range(0, len(images), step):
        part = (
            images[start : start + step],
            None if labels is None else labels[start : start + step],
        )
        if plan.method == "quadrature":
            yield views.quadrature(*part, plan.views, rows)
        else:
            sample = views.sobol if plan.method == "sobol" else views.random
            yield sample(*part, plan.views, rows, seed + start)


def _uses_batch_statistics(model: Model) -> bool:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return any(
        isinstance(each, nn.modules.batchnorm._BatchNorm) and each.training for each in modules
    )
