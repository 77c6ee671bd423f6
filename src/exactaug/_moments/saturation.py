"""The saturation of uint8 output, as a step of its own wherever the values can reach it."""

import torch
from torch import Tensor

from .._core.tensors import convert
from .._kernels.adjustments import Code
from .._ops.mixing import DenseLabels, Mix
from .._ops.operation import Operation, Spec
from .._ops.pixelwise import AddNoise, AddPolynomial, Adjust, DropPixels, FillBox, Recolour
from .._ops.randomness import Source, private_generator, sobol_points, to_unit
from .._ops.resampling import Resampling
from .._ops.steps import AnyStep, Fork, Step, Steps, examples, output, sample
from .._ops.whole import Average, Retouch, Smear
from .._stages.base import Stage, parts
from .._stages.colour.adjust import Clamp
from .views.cube import Cube

Bounds = tuple[Tensor, Tensor]
"""The least and the greatest value of each channel, or of all."""

_ANY, _SLACK = 1e30, 1e-9
# Draws beyond this quantile, and noise beyond this many deviations, count as round-off.
_TAIL, _DEVIATIONS = 1e-15, 8
_POINTS = 128
# A cubic's negative weights add up to less than this, in two dimensions.
_OVERSHOOT = 0.5


def sampled_steps(stage: Stage, images: Tensor, has_more: bool = False) -> list[AnyStep]:
    """The steps of what `stage` gives for these images, and if it `has_more` for any others."""
    steps, is_bytes = stage._steps_for(images), images.dtype == torch.uint8
    keeps_range = is_bytes and all(part._keeps_range for part in parts(stage))
    if stage._dtype(images.dtype) != torch.uint8 or keeps_range:
        return steps
    with torch.no_grad():
        if has_more:
            ends = torch.tensor([[0.0], [1.0]] if is_bytes else [[-_ANY], [_ANY]], device="cpu")
        else:
            planes = images.reshape(*images.shape[: min(images.ndim - 1, 2)], -1)
            planes = planes if planes.ndim == 3 else planes[:, None]
            ends = torch.stack([planes.amin((0, 2)), planes.amax((0, 2))]).cpu()
        low, high = _after(steps, tuple(convert(ends, torch.float64)))
    if low.min() >= -_SLACK and high.max() <= 1 + _SLACK:
        return steps
    # The earlier it stands, the more is left to integrate in closed form.
    cut = len(steps)
    while cut and all(map(_only_selects, examples(steps[cut - 1 : cut]))):
        cut -= 1
    spec = output(steps[:cut], Spec.of(images))
    return [*steps[:cut], *Clamp()._steps(spec), *steps[cut:]]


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


def _after(steps: Steps, bounds: Bounds) -> Bounds:
    for step in steps:
        if isinstance(step, Fork):
            bounds = _hull(*[_after(branch, bounds) for _, branch in step.possible])
        else:
            for operation in _at_its_extremes(step):
                bounds = _through(operation, *bounds)
    return bounds


def _at_its_extremes(step: Step) -> list[Operation]:
    """Draws at the corners of its cube and within it, where a draw can widen the bounds."""
    if not isinstance(step.operation, (Recolour, AddPolynomial, Adjust)):
        return list(step.example)
    inside = to_unit(sobol_points(_POINTS, Cube.of([step], step.spec.device).columns, 0))
    points = torch.cat([inside, inside.round()]).clamp(_TAIL, 1 - _TAIL)
    return list(
        sample(step, Source(len(points), step.spec.device, private_generator(0), points=points))
    )


def _through(operation: Operation, low: Tensor, high: Tensor) -> Bounds:
    match operation:
        case Recolour():
            return _recoloured(operation.mapped(lambda table: table.cpu().double()), low, high)
        case Smear() | Retouch(takes_bytes=False):
            return low, high
        case Retouch():
            return low.new_zeros(1), high.new_ones(1)
        case Resampling():
            sampling = operation.recipe().sampling
            stays = getattr(operation, "kind", "window") in ("flip", "turn", "window")
            if not stays and sampling.padding == "zeros":
                low, high = _with(sampling.fill or (0,), low, high)
            spill = (high - low) * _OVERSHOOT * (sampling.interpolation == "bicubic")
            return low - spill, high + spill
        case FillBox() if operation.seeds is None:
            return _with(operation.fill, low, high)
        case DropPixels():
            return _with((0,), low, high)
        case DenseLabels():
            return low, high
        case AddNoise():
            reach = _DEVIATIONS * min(max(map(abs, operation.distribution._bounds())), _ANY)
            return low - reach, high + reach
        case AddPolynomial():
            curves = (operation.amounts @ operation.powers()).cpu()
            return low + curves.min(), high + curves.max()
        case Adjust() if operation.table.kinds == ((Code.AT_LEAST,), (Code.AT_MOST,)):
            least, most = operation.table.amounts[0].tolist()
            return low.clamp(least, most), high.clamp(least, most)
        case Average():
            return _hull((low, high), _through(operation.chains[0], low, high))
        case Adjust() if low.min() >= -_SLACK and high.max() <= 1 + _SLACK:
            return _with(operation.table.fill or (0,), low.new_zeros(1), high.new_ones(1))
    return low.new_full((1,), -_ANY), high.new_full((1,), _ANY)


def _recoloured(colours: Recolour, low: Tensor, high: Tensor) -> Bounds:
    matrix = colours.matrix.diag_embed() if colours.matrix.ndim == 2 else colours.matrix
    least = most = matrix.new_zeros(()) if colours.offset is None else colours.offset
    for each in [matrix] if colours.of_means is None else [matrix, colours.of_means[:, None]]:
        least = least + torch.minimum(each * low, each * high).sum(2)
        most = most + torch.maximum(each * low, each * high).sum(2)
    return least.amin(0), most.amax(0)


def _with(fill: tuple[float, ...], low: Tensor, high: Tensor) -> Bounds:
    return _hull((low, high), (low.new_tensor(fill), low.new_tensor(fill)))


def _hull(*each: Bounds) -> Bounds:
    ends = torch.stack(torch.broadcast_tensors(*[end for bounds in each for end in bounds]))
    return ends.amin(0), ends.amax(0)
