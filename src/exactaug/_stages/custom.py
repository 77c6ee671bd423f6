"""The user's own functions as stages."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .._arguments import flag
from .._errors import InvalidArgumentError
from .._laws import Parameter, as_law, frozen
from .._modes import evaluating
from .._operations.base import Frame, Program
from .._operations.control import CallFunction
from .._pixels import Shape, to_working
from .._randomness import Source
from .._running.seeding import seeded
from .base import LawStage, Stage, check_result


class Custom(Stage):
    """A function of which nothing is known: its output's shape is found by trying it."""

    fn: Callable[..., Tensor]
    moves: bool

    def _configure(self) -> None:
        flag(self._named("moves"), self.moves)
        if not callable(self.fn) or isinstance(self.fn, type):
            raise InvalidArgumentError(
                f"{self.fn!r} is not a stage or a function of a batch. Pass one such as Rotate(15)."
            )
        self._shapes: dict[Shape, Shape] = {}

    def _trial_values(self, like: Tensor) -> tuple[Tensor, ...]:
        return ()

    def _frame(self, frame: Frame) -> Frame:
        shape = self._shapes.get(frame.shape)
        if shape is None:
            # A copy of a module, so that the trial leaves no trace in running statistics.
            fn = copy.deepcopy(self.fn) if isinstance(self.fn, nn.Module) else self.fn
            grey = torch.full((2, *frame.shape), 0.5, dtype=frame.dtype, device=frame.device)
            with torch.no_grad(), seeded(0):
                shape = tuple(self._result(fn, grey, self._trial_values(grey)).shape[1:])
        return frame.shaped(shape)

    def _check(self, frame: Frame) -> None:
        """Any shape may do."""

    def _result(self, fn: Callable[..., Tensor], images: Tensor, values: Any) -> Tensor:
        result = fn(images, *[value.to(images.dtype) for value in values])
        check_result(self._text_of("fn"), result, images)
        if not torch.compiler.is_compiling():
            self._shapes = {tuple(images.shape[1:]): tuple(result.shape[1:])}
        return to_working(result).to(images.dtype)

    def _calling(self, frame: Frame, values: Any, seeds: Tensor | None = None) -> Program:
        def call(images: Tensor, values: Any) -> Tensor:
            with evaluating(self.fn) if frame.training is False else nullcontext():
                return self._result(self.fn, images, values)

        name = self._text_of("fn")
        return [
            CallFunction(
                frame.shape, call, values, lambda: self._frame(frame).shape, name, self.moves, seeds
            )
        ]

    def _text_of(self, argument: str) -> str:
        return getattr(self.fn, "__name__", None) or repr(self.fn)


class Parametric(Custom, LawStage):
    """Your own `fn(images, *values)`, with a (B,) tensor of values drawn from each law.

    It need not be linear, and is integrated with nodes like any stage. It gets float images, must
    treat each sample by itself, and takes all its randomness from the values. A number as a law is
    a radius about 0. `moves=False` says that it leaves every pixel in its place, so that masks and
    instances may pass it.

    >>> gamma = ea.Parametric(lambda x, g: x ** g[:, None, None, None], ea.LogUniform(0.5, 2))
    >>> gamma(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    laws: tuple[Parameter, ...]

    def __init__(self, fn: Callable[..., Tensor], *laws: Parameter, moves: bool = True) -> None:
        super().__init__(fn=fn, laws=laws, moves=moves)

    def _configure(self) -> None:
        super()._configure()
        self._parameter_laws = tuple(as_law(self._named("law"), law) for law in self.laws)

    def _may_learn(self, argument: str) -> bool:
        return True

    def _trial_values(self, like: Tensor) -> tuple[Tensor, ...]:
        return tuple(law._quantile(like.new_full((2,), 0.5)) for law in self._parameter_laws)

    def _frame(self, frame: Frame) -> Frame:
        return super()._frame(frame) if self._is_training(frame) else frame

    def _operations(self, drawn: tuple[Tensor, ...], frame: Frame) -> Program:
        return self._calling(frame, drawn)

    def __repr__(self) -> str:
        laws, options = map(repr, frozen(self.laws)), ["moves=False"] * (not self.moves)
        return f"Parametric({', '.join([self._text_of('fn'), *laws, *options])})"


class Function(Custom):
    """What any other callable in a pipeline becomes. It gets float images, also in eval mode.

    Its draw is a seed for torch's random operations, so a random function obeys `generator=` and
    can be replayed. `moves=False` says that it leaves every pixel in its place, so that masks and
    instances may pass it.

    >>> ea.Function(torch.sqrt, moves=False)
    Function(sqrt, moves=False)
    """

    _is_random = False

    def __init__(self, fn: Callable[[Tensor], Tensor], *, moves: bool = True) -> None:
        super().__init__(fn=fn, moves=moves)

    def _draw(self, source: Source, frame: Frame) -> Any:
        if torch.compiler.is_compiling() or not self._is_training(frame):
            return ()
        return source.seeds()

    def _operations(self, drawn: Any, frame: Frame) -> Program:
        return self._calling(frame, (), drawn if isinstance(drawn, Tensor) else None)

    def __repr__(self) -> str:
        name = self._text_of("fn")
        return name if self.moves else f"Function({name}, moves=False)"


def as_stage(stage: Any) -> Stage:
    return stage if isinstance(stage, Stage) else Function(stage)
