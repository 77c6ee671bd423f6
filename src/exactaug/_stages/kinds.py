"""The four kinds of stage that a user subclasses: two warps, a colour map, and any other change of
the pixels."""

from collections.abc import Sequence
from inspect import signature
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core.distributions import Parameter, as_distribution, fixed
from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.tensors import Shape, is_recording
from .._ops.control import CallFunction
from .._ops.operation import Program, Spec
from .._ops.pixelwise import Recolour
from .._ops.randomness import Source
from .._ops.resampling import FAR_OUTSIDE
from .._ops.scaling import given_intensities
from .._ops.steps import Step
from .arguments import learnt
from .base import Stage
from .geometry.base import Warping
from .geometry.bend import Bending
from .geometry.matrices import Inverse
from .ranges import UNKNOWN, Demand, Values
from .trial import CodeTrial

Rows = Sequence[Sequence[Tensor | float]]
_SAMPLING = "interpolation", "padding_mode", "fill"


class UserStage(Stage):
    """What the four kinds share: the distributions of `laws`, and one method that the user writes.

    A draw begins with a fixed value, which gives the batch's size to a stage that has no laws.
    """

    _method: ClassVar[str]
    _given: ClassVar[tuple[str, ...]]
    """The parameters of that method, before the values."""

    def laws(self) -> Sequence[Parameter]:
        """Override this to list the stage's random parameters. By default it has none.

        Each is a distribution, a pair (low, high), or a number r that draws from −r to r.
        """
        return ()

    def _may_learn(self, argument: str) -> bool:
        return True

    def _configure(self) -> None:
        super()._configure()
        if self._method in self._argument_names:
            raise InvalidArgumentError(
                f"{self._named(self._method)} is an argument, which hides the method of that "
                "name. Give the argument another name."
            )
        try:
            laws = self.laws()
        except AttributeError as error:
            if error.obj is not self:
                raise
            raise InvalidArgumentError(
                f"{self._named('laws')} reads {error.name}, which is not set yet. Hand it on by "
                f"name: super().__init__({error.name}=...)."
            ) from error
        if not isinstance(laws, Sequence):
            raise InvalidArgumentError(
                f"{self._named('laws')} returned {laws!r}. Return a list, with an item for each "
                "random parameter."
            )
        name = self._named("distribution")
        self._drawn_from = (fixed(0), *[as_distribution(name, law) for law in laws])
        self._check_method_takes(len(laws))

    def _check_method_takes(self, count: int) -> None:
        try:
            signature(getattr(self, self._method)).bind(*range(len(self._given) + count))
        except TypeError:
            raise InvalidArgumentError(
                f"{self._named('laws')} has {count} items, so {self._method} must take "
                f"{', '.join(self._given)} and a value for each. A pair that is one law needs a "
                "list of its own: [(low, high)]."
            ) from None

    def _undefined(self) -> InvalidArgumentError:
        parameters = ", ".join(self._given)
        return InvalidArgumentError(
            f"{type(self).__name__} must define {self._method}(self, {parameters}, *values)."
        )


class MatrixStage(UserStage):
    _method = "matrix"
    _given = ("shape",)

    def matrix(self, shape: Shape, *values: Tensor) -> Rows:
        """Override this to return the matrix, as a list of rows of numbers and (B,) tensors.

        The last column, of offsets, may be left out. A sample's entries must depend on its own
        values alone.

        Args:
            shape: One image's (C, H, W).
            *values: A (B,) tensor of drawn values for each of `laws()`.
        """
        raise self._undefined()

    def _entries(self, drawn: tuple[Tensor, ...], shape: Shape, size: int) -> Tensor:
        """The matrices (B, size, size + 1). The column of offsets may have been left out."""
        like = drawn[0]
        rows = self.matrix(shape, *drawn[1:])
        try:
            entries = [_column(entry, like) for row in rows for entry in [*row, 0][: size + 1]]
            if len(rows) == size and all(len(row) in (size, size + 1) for row in rows):
                return torch.stack(entries, 1).unflatten(1, (size, size + 1))
        except (TypeError, ValueError, RuntimeError):
            pass
        raise InvalidArgumentError(
            f"{self._named('matrix')} must return {size} rows of {size} or {size + 1} entries, "
            f"each a number or a tensor of {len(like)} values."
        )


class WarpStage(MatrixStage, Warping):
    """Subclass this for an affine warp. It is fused, moves masks and has moments.

    Hand the constructor's arguments to `super().__init__` by name; they become attributes, which
    may include `interpolation`, `padding_mode` and `fill`. `laws` lists the distributions of the
    random values. `matrix` has two rows. It takes the content at (x, y, 1), in pixels right of and
    below the centre, to where it goes.

    >>> class Slide(ea.WarpStage):
    ...     def __init__(self, pixels):
    ...         super().__init__(pixels=pixels)
    ...
    ...     def laws(self):
    ...         return [self.pixels]
    ...
    ...     def matrix(self, shape, distance):
    ...         return [[1, 0, distance], [0, 1, distance]]
    >>> Slide((1, 1))(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[0., 0.],
             [0., 1.]]])
    """

    interpolation = "bilinear"
    _optional_arguments = _SAMPLING
    _takes_numbers = False

    def _inverse(self, values: Any, shape: Shape) -> Inverse:
        xx, xy, dx, yx, yy, dy = self._entries(values, shape, 2).flatten(1).unbind(1)
        return Inverse.of(xx, xy, yx, yy)._replace(dx=dx, dy=dy)


class BendStage(UserStage, Bending):
    """Subclass this, as you would `WarpStage`, for any warp. Masks, boxes and keypoints follow.

    >>> class Mirror(ea.BendStage):
    ...     def source(self, shape, x, y):
    ...         return -x, y
    >>> Mirror()(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]))
    tensor([[[2., 1.],
             [4., 3.]]])
    """

    interpolation = "bilinear"
    _optional_arguments = _SAMPLING
    _method = "source"
    _given = "shape", "x", "y"

    def source(self, shape: Shape, x: Tensor, y: Tensor, *values: Tensor) -> tuple[Tensor, Tensor]:
        """Override this to return the x and the y at which each output pixel reads the input.

        Both are in pixels from the centre, and must broadcast to (B, H, W). A NaN reads far outside
        the image.

        Args:
            shape: One image's (C, H, W).
            x: How far each output pixel lies to the right of the centre, as (1, H, W).
            y: How far it lies below the centre, as (1, H, W).
            *values: A (B, 1, 1) tensor of drawn values for each of `laws()`. All randomness must
                come from these.
        """
        raise self._undefined()

    def _configure(self) -> None:
        super()._configure()
        if self.interpolation == "nearest" and learnt(self):
            raise InvalidArgumentError(
                f"{type(self).__name__} has no gradient with nearest interpolation. Use bilinear."
            )
        self._is_repeatable = False

    def _shifts(self, drawn: tuple[Tensor, ...], spec: Spec) -> Tensor:
        if not (self._is_repeatable or is_recording() or drawn[0].is_meta):
            self._check_repeatable(drawn, spec)
        return self._field(drawn, spec)

    def _field(self, drawn: tuple[Tensor, ...], spec: Spec) -> Tensor:
        _, height, width = spec.shape
        x = _from_centre(width, spec).expand(1, height, width)
        y = _from_centre(height, spec)[:, None].expand(1, height, width)
        values = [each.to(spec.dtype)[:, None, None] for each in drawn[1:]]
        positions = self.source(spec.shape, x, y, *values)
        sides = drawn[0].shape[0], height, width
        self._check_positions(positions, sides)
        # A result that varies along one axis alone stays small until the last step.
        shifts = []
        for read, own in zip(positions, (x[:, :1], y[..., :1]), strict=True):
            is_signal_axis = own.numel() == 1  # along which nothing moves
            shift = torch.zeros_like(own) if is_signal_axis else (read - own).to(spec.dtype)
            shifts.append(shift.nan_to_num_(-FAR_OUTSIDE, FAR_OUTSIDE, -FAR_OUTSIDE).expand(sides))
        return torch.stack(shifts, 1)

    def _check_positions(self, positions: Any, sides: Shape) -> None:
        """What `source` returned must be two tensors that broadcast to these `sides`."""
        is_pair = isinstance(positions, (tuple, list)) and len(positions) == 2
        if not is_pair or not all(isinstance(each, Tensor) for each in positions):
            raise InvalidArgumentError(
                f"{self._named('source')} returned {_described(positions)}. Return a pair of "
                "tensors, the x and the y."
            )
        try:
            for each in positions:
                each.expand(sides)
        except RuntimeError:
            raise DimensionMismatchError(
                f"{self._named('source')} returned {_described(positions)}. Both must broadcast "
                f"to (B, H, W), which is {sides}."
            ) from None

    @torch.no_grad()
    def _check_repeatable(self, drawn: tuple[Tensor, ...], spec: Spec) -> None:
        """A draw of its own would escape `generator=`, replays and the moments."""
        if CodeTrial(lambda: self._field(drawn, spec)).other_result(1) is not None:
            raise InvalidArgumentError(
                f"{self._named('source')} draws random numbers of its own. Name a distribution "
                "for each in laws(), and take their values as arguments."
            )
        vars(self)["_is_repeatable"] = True  # past `__setattr__`, which would forget the steps


class InPlaceStage(UserStage):
    """A user's stage that moves nothing, and may give values on any scale."""

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        return [values.begun(UNKNOWN)._replace(are_noisy=True)]


class ColourStage(MatrixStage, InPlaceStage):
    """Subclass this, as you would `WarpStage`, for an affine map of each pixel's channels.

    `matrix` has a row for each output channel: a weight for each input channel, then an offset.
    """

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        entries = self._entries(drawn, spec.shape, spec.shape[0])
        matrix = entries[..., :-1] if spec.shape[0] > 1 else entries[..., 0]
        return [Recolour(spec.shape, matrix, None, entries[..., -1])]


class PixelStage(InPlaceStage):
    """Subclass this, as you would `WarpStage`, for any change that moves nothing. Masks and
    instances pass it.

    >>> class Dim(ea.PixelStage):
    ...     def __init__(self, gain):
    ...         super().__init__(gain=gain)
    ...
    ...     def laws(self):
    ...         return [self.gain]
    ...
    ...     def pixels(self, images, gain):
    ...         return images * gain[:, None, None, None]
    >>> Dim((0.5, 0.5))(torch.ones(1, 1, 2))
    tensor([[[0.5000, 0.5000]]])
    """

    _method = "pixels"
    _given = ("images",)
    _takes_any_scale = True  # the call of `pixels` converts for itself

    def pixels(self, images: Tensor, *values: Tensor) -> Tensor:
        """Override this to return the new images, as floats of the same shape.

        It must treat each sample by itself. What it draws from torch obeys `generator=`.

        Args:
            images: Floats (B, C, H, W), which it may change in place.
            *values: A (B,) tensor of drawn values for each of `laws()`.
        """
        raise self._undefined()

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        # Nodes may stand in for the draw, seeds and all, unless `pixels` is found to draw.
        step.distributions = self._drawn_from
        return step

    def _draw(self, source: Source, spec: Spec) -> tuple[Tensor, ...]:
        """The values, and then seeds for what `pixels` draws by itself."""
        values = source.values(self._drawn_from)
        return values if torch.compiler.is_compiling() else (*values, source.seeds())

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        count = len(self._drawn_from)
        seeds = drawn[count] if len(drawn) > count else None
        call = CallFunction(
            spec.shape,
            given_intensities(self._changed, spec.scale),
            drawn[1:count],
            trial=lambda: spec.shape,
            name=type(self).__name__,
            may_move=False,
            seeds=seeds,
        )
        return [call]

    def _changed(self, images: Tensor, values: Sequence[Tensor]) -> Tensor:
        shape = tuple(images.shape)
        result: Any = self.pixels(images, *[each.to(images.dtype) for each in values])
        if not isinstance(result, Tensor) or not result.is_floating_point():
            raise InvalidArgumentError(
                f"{self._named('pixels')} returned {_described(result)}. Return a tensor of "
                "floats, on the scale of the images."
            )
        if result.shape != shape:
            raise DimensionMismatchError(
                f"{self._named('pixels')} returned {_described(result)} for images of shape "
                f"{shape}. Keep the shape. To change it, use ea.Parametric."
            )
        return result.to(images.dtype)


def _column(entry: Any, like: Tensor) -> Tensor:
    is_tensor = isinstance(entry, Tensor)
    return entry.to(like).expand_as(like) if is_tensor else torch.full_like(like, float(entry))


def _from_centre(length: int, spec: Spec) -> Tensor:
    """The positions of the pixels along an axis."""
    return torch.arange(length, dtype=spec.dtype, device=spec.device) - (length - 1) / 2


def _described(value: Any) -> str:
    """A user's result, for an error."""
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(_described, value[:4]))})"
    return "None" if value is None else f"a value of type {type(value).__name__}"
