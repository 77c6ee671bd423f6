"""Steps within a stated `value_range`.

The working values stay as they came, so a stage that only moves or blends them loses nothing, and
only its fill is converted. Any other stage gets intensities, between two affine maps.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from .._core.distributions import fixed
from .._core.scale import Scale
from .._core.tensors import Shape, constant, table_dtype
from .operation import Operation, Program, Spec
from .pixelwise import Recolour
from .steps import AnyStep, Step

PixelFunction = Callable[[Tensor, Any], Tensor]
_NO_DRAW = (fixed(0),)


def affine_map(shape: Shape, gain: float, offset: float, rows: Tensor) -> Recolour:
    """gain·x + offset, for as many samples as the tensor has `rows`."""
    like = rows.new_empty(0, dtype=table_dtype(rows.device))
    gains = constant((gain,) * shape[0], like, rows.shape[0])
    return Recolour(shape, gains, None, constant((offset,) * shape[0], like, rows.shape[0]))


def affine_step(spec: Spec, gain: float, offset: float) -> Step:
    return Step(
        spec,
        lambda source: source.values(_NO_DRAW),
        lambda drawn: [affine_map(spec.shape, gain, offset, drawn[0])],
        _NO_DRAW,
        lambda: spec,
    )


def with_working_fills(step: AnyStep, scale: Scale) -> Step:
    """The step with its fills, which the user has stated in the data's units, as working values."""
    assert isinstance(step, Step)
    return replace(
        step,
        operations=lambda drawn: [each.on_scale(scale) for each in step.operations(drawn)],
        parts=lambda: [with_working_fills(part, scale) for part in step.parts()],
        slides=lambda: [
            slide._replace(step=with_working_fills(slide.step, scale)) for slide in step.slides()
        ],
    )


def on_intensities(step: Step, spec: Spec) -> Step:
    """A step that was made for intensities, as one for the working values of `spec`."""
    black, white = spec.scale.ends
    there = (1 / (white - black), -black / (white - black))
    back = (white - black, black)

    def operations(drawn: object) -> Program:
        own = step.operations(drawn)
        if not own:
            return own
        rows = _any_table(own[0])
        return [affine_map(spec.shape, *there, rows), *own, affine_map(spec.shape, *back, rows)]

    return Step(
        spec,
        step.draw,
        operations,
        step.distributions,
        lambda: spec,
        sides=step.sides,
        unfolded=lambda: [affine_step(spec, *there), step, affine_step(spec, *back)],
    )


def given_intensities(function: PixelFunction, scale: Scale) -> PixelFunction:
    """A user's function of intensities, as one of working values."""
    black, white = scale.ends
    if (black, white) == (0, 1):
        return function

    def of_working_values(images: Tensor, drawn: Any) -> Tensor:
        return function((images - black) / (white - black), drawn) * (white - black) + black

    return of_working_values


def _any_table(operation: Operation) -> Tensor:
    return next(table for table, _ in operation.rows() if table is not None)
