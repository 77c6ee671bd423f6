"""Calling a user's model: in its own dtype, in eval mode where asked, with its output checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.modes import evaluating
from .._core.tensors import convert, to_working

Model = Callable[[Tensor], Tensor]


def check_model(model: Any, name: str = "model") -> None:
    if not callable(model) or isinstance(model, type):
        raise InvalidArgumentError(
            f"{name} is {model!r:.100}. Pass a module or a function of a batch."
        )


def unwrapped(model: Model) -> Model:
    return model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model


def in_eval_mode(model: Model) -> Model:
    """The model as a function that always runs it in eval mode, in a later backward pass too."""
    inner = unwrapped(model)

    def evaluate(images: Tensor) -> Tensor:
        with evaluating(inner):
            return call(inner, images)

    return evaluate


def call(model: Model, images: Tensor, name: str = "model") -> Tensor:
    """The model's output for `images`, which it gets as floats of its parameters' dtype."""
    parameters = model.parameters() if isinstance(model, nn.Module) else iter(())
    first = next((each for each in parameters if each.is_floating_point()), None)
    if isinstance(model, nn.Linear) and model.in_features == images[0].numel():
        images = images.flatten(1)
    outputs = model(to_working(images) if first is None else convert(images, first.dtype))
    if not isinstance(outputs, Tensor):
        raise InvalidArgumentError(
            f"{name} returned a {type(outputs).__name__}. Wrap it so that it returns one tensor."
        )
    if outputs.ndim == 0 or len(outputs) != len(images):
        raise DimensionMismatchError(
            f"{name} returned shape {tuple(outputs.shape)} for {len(images)} images. "
            "It must return one row for each."
        )
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32))


@contextmanager
def buffers_restored(model: Any, *, always: bool) -> Iterator[None]:
    """Put running statistics back afterwards: always, or only if the block fails."""
    live = isinstance(model, nn.Module) and any(each.training for each in model.modules())
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()] if live else []
    try:
        yield
        saved = saved if always else []
    finally:
        for buffer, before in saved:
            buffer.data.copy_(before)  # through .data, since a graph may have saved the buffer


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


class _Replaying:
    """Keeps a repeated forward pass out of the running statistics. It can be entered many times."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __enter__(self) -> None:
        self._restoring = buffers_restored(self.model, always=True)
        self._restoring.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._restoring.__exit__(None, None, None)


def uses_batch_statistics(model: Model) -> bool:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return any(isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training for m in modules)
