"""Stages made of stages, and the plainest of them: one after another."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import InvalidArgumentError
from .._core.tensors import IMAGE_DTYPES, Shape
from .._ops.mixing import Mixer
from .._ops.operation import Program, Spec
from .._ops.randomness import Source
from .._ops.steps import AnyStep
from .base import Stage
from .custom import as_stage

StageLike = Stage | Callable[[Tensor], Tensor]


class Container(Stage):
    _keeps_range = True
    stages: nn.ModuleList

    def _members(self) -> list[Stage]:
        stages: Any = self._modules["stages"]  # as `self.stages`, without the slow look-up
        return [as_stage(stage) for stage in stages._modules.values()]

    def _framed(self, spec: Spec) -> Iterator[tuple[Stage, Spec]]:
        """Each member, with what reaches it."""
        return ((member, spec) for member in self._members())

    def _programs(self, draws: tuple[Any, ...], spec: Spec) -> list[Program]:
        members = zip(self._framed(spec), draws, strict=True)
        return [member._program(drawn, at) for (member, at), drawn in members]

    def _draws(self, source: Source, spec: Spec) -> tuple[Any, ...]:
        return tuple([member._draw_in_mode(source, at) for member, at in self._framed(spec)])

    def _drawn_for(self, spec: Spec) -> list[Shape]:
        return [sides for member, at in self._framed(spec) for sides in member._drawn_for(at)]

    def _parts(self) -> list[Stage]:
        return [self, *[part for member in self._members() for part in member._parts()]]

    def _mixers(self) -> list[Mixer]:
        return [mixer for member in self._members() for mixer in member._mixers()]

    def _text_of(self, argument: str) -> str:
        return repr(self._members()) if argument == "stages" else super()._text_of(argument)


class Compose(Container):
    """The stages one after another, rounded once at the end. `dtype` sets the output's.

    Any other function of a batch may stand among them; it gets float images.

    >>> aug = ea.Compose([ea.Rotate(15), ea.CutMix(num_classes=10)], dtype=torch.bfloat16)
    >>> images, labels = aug(torch.zeros(8, 3, 32, 32, dtype=torch.uint8), torch.arange(8))
    >>> images.dtype, labels.dtype
    (torch.bfloat16, torch.float32)
    """

    _is_random = False
    dtype: torch.dtype | None

    def __init__(self, stages: Iterable[StageLike], dtype: torch.dtype | None = None) -> None:
        super().__init__(stages=stage_list("Compose", stages), dtype=dtype)

    def _configure(self) -> None:
        if self.dtype is not None and self.dtype not in IMAGE_DTYPES:
            raise InvalidArgumentError(
                f"Compose's dtype is {self.dtype!r}. Pass torch.uint8 or a floating-point dtype."
            )

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._members())

    def __getitem__(self, index: int) -> Stage:
        return self._members()[index]

    def _framed(self, spec: Spec) -> Iterator[tuple[Stage, Spec]]:
        members = self._members()
        for position, member in enumerate(members):
            spec = members[position - 1]._output(spec) if position else spec
            yield member, spec

    def _output(self, spec: Spec) -> Spec:
        for stage in self._members():
            spec = stage._output(spec)
        return spec

    def _check(self, spec: Spec) -> None:
        """Each stage checks its own input when it draws."""

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        for stage in self._members():
            dtype = stage._dtype(dtype)
        return self.dtype or dtype

    def _draw(self, source: Source, spec: Spec) -> tuple[Any, ...]:
        return self._draws(source, spec)

    def _operations(self, drawn: tuple[Any, ...], spec: Spec) -> Program:
        return [operation for program in self._programs(drawn, spec) for operation in program]

    def _in_turn(self) -> list[Stage]:
        stages = []
        for member in self._members():
            opens = isinstance(member, Compose) and not member._is_intercepted()
            stages += member._in_turn() if opens else [member]
        return stages

    def _steps(self, spec: Spec) -> list[AnyStep]:
        if self._is_intercepted():
            return super()._steps(spec)
        return [step for member, at in self._framed(spec) for step in member._steps(at)]


def stage_list(owner: str, stages: Iterable[StageLike]) -> nn.ModuleList:
    if isinstance(stages, str) or not isinstance(stages, Iterable):
        raise InvalidArgumentError(
            f"{owner}'s stages is {stages!r}. Pass a list, such as [Rotate(15), MixUp()]."
        )
    return nn.ModuleList([as_stage(stage) for stage in stages])
