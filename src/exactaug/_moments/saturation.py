"""The saturation of uint8 output, as a step of its own wherever the values can reach it."""

import torch
from torch import Tensor

from .._core.tensors import convert
from .._ops.bounds import Bounds
from .._ops.extremes import bounds_after
from .._ops.mixing import Mix
from .._ops.operation import Operation, Spec
from .._ops.pixelwise import DropPixels, FillBox
from .._ops.resampling import Resampling
from .._ops.steps import AnyStep, examples, output
from .._ops.whole import Smear
from .._stages.base import Stage
from .._stages.colour.adjust import Clamp


def sampled_steps(stage: Stage, images: Tensor, has_more: bool = False) -> list[AnyStep]:
    """The steps of what `stage` gives for these images, and if it `has_more` for any others."""
    steps, spec = stage._steps_for(images), Spec.of(images)
    if stage._dtype(images.dtype) != torch.uint8:
        return steps
    given = Bounds.of_any(spec.of_bytes) if has_more else _bounds_of(images)
    if bounds_after(stage._step(spec), given).are_within_unit:
        return steps
    # The earlier it stands, the more is left to integrate in closed form.
    cut = len(steps)
    while cut and all(map(_only_selects, examples(steps[cut - 1 : cut]))):
        cut -= 1
    return [*steps[:cut], *Clamp()._steps(output(steps[:cut], spec)), *steps[cut:]]


def _bounds_of(images: Tensor) -> Bounds:
    channels = images.shape[1] if images.ndim > 2 else 1
    planes = images.detach().reshape(len(images), channels, -1)
    ends = torch.stack([planes.amin((0, 2)), planes.amax((0, 2))]).cpu()
    return Bounds(*convert(ends, torch.float64))


def _only_selects(operation: Operation) -> bool:
    """Whether each value that it gives is one that came in, or a constant from 0 to 1."""
    match operation:
        case Smear():
            return False
        case Resampling():
            sampling = operation.recipe().sampling
            selects, fill = sampling.nearest and operation.taps_per_pixel() == 1, sampling.fill
        case FillBox():
            selects, fill = operation.seeds is None, operation.fill
        case Mix():
            selects, fill = operation.boxes is not None, ()
        case _:
            selects, fill = isinstance(operation, DropPixels), ()
    return selects and all(0 <= value <= 1 for value in fill)
