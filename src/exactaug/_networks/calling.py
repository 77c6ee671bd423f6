"""Calling a user's model: in its own dtype, in eval mode where asked, with its output checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from .._core.errors import DimensionMismatchError, ExactAugError, InvalidArgumentError
from .._core.labels import tensors_in
from .._core.modes import evaluating
from .._core.tensors import convert, to_working
from .._stages.base import Stage
from .backbone import Backbone, refuse_normalising_twice
from .outputs import map_outputs

Model = Callable[[Tensor], Any]
_Result = TypeVar("_Result")


def check_function(name: str, function: Any) -> None:
    if not callable(function) or isinstance(function, type):
        raise InvalidArgumentError(
            f"{name} is {function!r:.100}. Pass a module or a function of a batch."
        )


def check_model(model: Any, stage: Stage) -> None:
    """That it can be called on what the stage gives."""
    check_function("model", model)
    if isinstance(unwrapped(model), Backbone):
        refuse_normalising_twice(stage)


def unwrapped(model: Model) -> Model:
    return model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model


class in_eval_mode:
    """The model as a function that always runs it in eval mode, in a later backward pass too."""

    def __init__(self, model: Model) -> None:
        self.model = unwrapped(model)

    def __call__(self, images: Tensor) -> Any:
        with evaluating(self.model):
            return nested_call(self.model, images)


def call(model: Model, images: Tensor, name: str = "model") -> Tensor:
    """For a model that must return one tensor."""
    outputs = nested_call(model, images, name)
    if not isinstance(outputs, Tensor):
        raise InvalidArgumentError(
            f"{name} returned a {type(outputs).__name__}. Wrap it so that it returns one tensor."
        )
    return outputs


def nested_call(model: Model, images: Tensor, name: str = "model") -> Any:
    """The model's output for `images`, which it gets as floats of its parameters' dtype, and on
    their device."""
    parameters = model.parameters() if isinstance(model, nn.Module) else iter(())
    first = next((each for each in parameters if each.is_floating_point()), None)
    if isinstance(model, nn.Linear) and model.in_features == images[0].numel():
        images = images.flatten(1)
    inputs = to_working(images) if first is None else convert(images, first.dtype).to(first.device)
    outputs = model(inputs)
    if not tensors_in(outputs):
        raise InvalidArgumentError(
            f"{name} returned a {type(outputs).__name__}. Wrap it so that it returns a tensor."
        )

    def as_floats(values: Tensor) -> Tensor:
        if values.ndim == 0 or len(values) != len(images):
            raise DimensionMismatchError(
                f"{name} returned shape {tuple(values.shape)} for {len(images)} images. "
                "It must return one row for each."
            )
        return values.to(torch.promote_types(values.dtype, torch.float32))

    return map_outputs(as_floats, outputs)


def outputs_for(model: Model, views: Tensor, name_of: Callable[[int], str]) -> Any:
    """`nested_call`, with errors that name the view that is at fault, by its row."""
    try:
        outputs = nested_call(model, views)
    except (ExactAugError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        row = _failing_row(model, views)
        where = f"{len(views)} views together, from {name_of(0)}" if row is None else name_of(row)
        raise InvalidArgumentError(
            f"The model raised {type(error).__name__} on {where}: {error}"
        ) from error
    for values in tensors_in(outputs):
        if values.detach().sum().isnan() and (has_nan := values.isnan()).any():
            row = int(has_nan.reshape(len(values), -1).any(1).nonzero()[0])
            source = "that image" if views[row].isnan().any() else "the model"
            raise InvalidArgumentError(
                f"The model's output is not finite: it holds NaN for {name_of(row)}. Look for "
                f"the cause in {source}."
            )
    return outputs


@torch.no_grad()
def _failing_row(model: Model, views: Tensor) -> int | None:
    function = in_eval_mode(model)
    for row in range(len(views)):
        try:
            function(views[row : row + 1])
        except Exception:
            return row
    return None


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

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For passes that take no gradient, and leave the running statistics as they are."""
        before, self._needs_graph = self._needs_graph, False
        try:
            with torch.no_grad(), buffers_restored(self.model, always=True):
                yield
        finally:
            self._needs_graph = before

    def __call__(self, function: Callable[[Model], _Result]) -> _Result:
        inner = unwrapped(self.model)
        if self._needs_graph is None:
            result = function(self.model)
            self._needs_graph = any(each.requires_grad for each in tensors_in(result))
            return result
        if not self._needs_graph:
            return function(inner)
        # Stopping early is done by an exception, which would be taken for one of the model's.
        with set_checkpoint_early_stop(False):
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
