"""The steps of what the sampler returns: with the saturation of an integer result, wherever the
values can reach it, and in that result's units."""

import torch
from torch import Tensor

from .._core.scale import Scale
from .._core.tensors import convert, movable
from .._ops.bounds import Bounds
from .._ops.mixing import Mix
from .._ops.operation import Operation, Spec
from .._ops.pixelwise import DropPixels, FillBox
from .._ops.resampling import Resampling
from .._ops.steps import AnyStep, examples, output
from .._ops.whole import Smear
from .._stages.base import Stage
from .._stages.colour.adjust import Clamp
from .._stages.colour.rescale import rescaling
from .._stages.pipeline import may_saturate


def sampled_steps(stage: Stage, images: Tensor, has_more: bool = False) -> list[AnyStep]:
    """The steps of what `stage` gives for these images, and if it `has_more` for any others."""
    steps = stage._steps_for(images)
    spec = Spec.of(images)
    result = stage._scale_after(spec.scale)
    if result.dtype.is_floating_point:
        return steps
    given = Bounds.of_any(images.dtype) if has_more else _bounds_of(images)
    if may_saturate(stage, spec, given):
        steps = _saturated(steps, spec, Bounds.of_any(result.dtype))
    return [*steps, *rescaling(result.reported_unit)._steps(_after(steps, spec))]


def _saturated(steps: list[AnyStep], spec: Spec, limits: Bounds) -> list[AnyStep]:
    """The earlier the clamp stands, the more is left to integrate in closed form."""
    low = float(limits.low)
    high = float(limits.high)
    cut = len(steps)
    while cut and all(_only_selects(each, low, high) for each in examples(steps[cut - 1 : cut])):
        cut -= 1
    return [*steps[:cut], *Clamp(low, high)._steps(_after(steps[:cut], spec)), *steps[cut:]]


def _after(steps: list[AnyStep], spec: Spec) -> Spec:
    """For a stage whose numbers are working values."""
    return output(steps, spec).scaled(Scale())


def _bounds_of(images: Tensor) -> Bounds:
    channels = images.shape[1] if images.ndim > 2 else 1
    planes = movable(images.detach()).reshape(len(images), channels, -1)
    ends = torch.stack([planes.amin((0, 2)), planes.amax((0, 2))]).cpu()
    return Bounds(*convert(ends, torch.float64))


def _only_selects(operation: Operation, low: float, high: float) -> bool:
    """Whether each value that it gives is one that came in, or a constant from `low` to `high`."""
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
    return selects and all(low <= value <= high for value in fill)
