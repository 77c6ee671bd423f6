"""What the rest of the library asks of a whole pipeline."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import InvalidArgumentError, warn
from .._pixels import to_working
from .._randomness import Source
from .._running.batch import Batch
from .base import Stage
from .colour import Normalize
from .containers import Compose
from .custom import Custom, as_stage
from .mixing import Mixing
from .parse import parse


def snapshot(aug: Any) -> Stage:
    """A private copy in training mode of a stage, a function, a pipeline's text, or None."""
    if aug is None:
        return Compose([])
    if isinstance(aug, str):
        return parse(aug)
    if not callable(aug) or isinstance(aug, type):
        raise InvalidArgumentError(
            f"aug is {aug!r:.200}. Pass a stage such as Rotate(15), a Compose of several, or None."
        )
    stage = as_stage(aug)
    functions = [part.fn for part in stage._parts() if isinstance(part, Custom)]
    for part in stage._parts():
        functions += [*part._forward_hooks.values(), *part._forward_pre_hooks.values()]
    shared = {id(fn): fn for fn in functions if not isinstance(fn, nn.Module)}
    return copy.deepcopy(stage, shared).train()


def at_rest(stage: Stage, images: Tensor) -> Tensor:
    """The pipeline in eval mode, as floats and not rounded."""
    source, batch = Source(len(images), images.device), Batch(images, seed=0)
    return to_working(Compose([stage])._sample(batch, source, None, training=False).images)


def without_mixing(stage: Stage) -> Stage:
    stripped = Compose([snapshot(stage)])
    for module in list(stripped.modules()):
        for name, child in list(module._modules.items()):
            if isinstance(child, Mixing):
                setattr(module, name, Compose([]))
    return stripped


def calls_functions(stage: Stage) -> bool:
    return any(isinstance(part, Custom) or part._is_intercepted() for part in stage._parts())


def normalises(stage: Stage) -> bool:
    return any(isinstance(part, Normalize) for part in stage._parts())


def warn_of_saturation(stage: Stage, dtype: torch.dtype) -> None:
    if stage._dtype(dtype) != torch.uint8:
        return
    if risky := [part for part in stage._parts() if not part._keeps_range]:
        warn(
            f"{risky[0]!r} can leave the range 0 to 1, where uint8 output saturates; the moments "
            "are those before that. To sample the same law, pass float images or "
            "Compose(..., dtype=torch.float32).",
        )
