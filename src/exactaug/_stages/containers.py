"""Stages made of stages, and the plainest of them: one after another."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import InvalidArgumentError
from .._operations.base import Frame, Program
from .._operations.mixing import MixLaw
from .._operations.random import Link
from .._pixels import IMAGE_DTYPES, Shape
from .._randomness import Source
from .base import Stage
from .custom import as_stage

StageLike = Stage | Callable[[Tensor], Tensor]


class Container(Stage):
    _keeps_range = True
    stages: nn.ModuleList

    def _members(self) -> list[Stage]:
        stages: Any = self._modules["stages"]  # as `self.stages`, without the slow look-up
        return [as_stage(stage) for stage in stages._modules.values()]

    def _framed(self, frame: Frame) -> Iterator[tuple[Stage, Frame]]:
        """Each member, with what reaches it."""
        return ((member, frame) for member in self._members())

    def _programs(self, draws: tuple[Any, ...], frame: Frame) -> list[Program]:
        members = zip(self._framed(frame), draws, strict=True)
        return [member._program(drawn, at) for (member, at), drawn in members]

    def _draws(self, source: Source, frame: Frame) -> tuple[Any, ...]:
        return tuple([member._draw_in_mode(source, at) for member, at in self._framed(frame)])

    def _drawn_for(self, frame: Frame) -> list[Shape]:
        return [sides for member, at in self._framed(frame) for sides in member._drawn_for(at)]

    def _parts(self) -> list[Stage]:
        return [self, *[part for member in self._members() for part in member._parts()]]

    def _mix_laws(self) -> list[MixLaw]:
        return [law for member in self._members() for law in member._mix_laws()]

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

    def _framed(self, frame: Frame) -> Iterator[tuple[Stage, Frame]]:
        members = self._members()
        for position, member in enumerate(members):
            frame = members[position - 1]._frame(frame) if position else frame
            yield member, frame

    def _frame(self, frame: Frame) -> Frame:
        for stage in self._members():
            frame = stage._frame(frame)
        return frame

    def _check(self, frame: Frame) -> None:
        """Each stage checks its own input when it draws."""

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        for stage in self._members():
            dtype = stage._dtype(dtype)
        return self.dtype or dtype

    def _draw(self, source: Source, frame: Frame) -> tuple[Any, ...]:
        return self._draws(source, frame)

    def _operations(self, drawn: tuple[Any, ...], frame: Frame) -> Program:
        return [operation for program in self._programs(drawn, frame) for operation in program]

    def _in_turn(self) -> list[Stage]:
        stages = []
        for member in self._members():
            opens = isinstance(member, Compose) and not member._is_intercepted()
            stages += member._in_turn() if opens else [member]
        return stages

    def _links(self, frame: Frame) -> list[Link]:
        if self._is_intercepted():
            return super()._links(frame)
        return [link for member, at in self._framed(frame) for link in member._links(at)]


def stage_list(owner: str, stages: Iterable[StageLike]) -> nn.ModuleList:
    if isinstance(stages, str) or not isinstance(stages, Iterable):
        raise InvalidArgumentError(
            f"{owner}'s stages is {stages!r}. Pass a list, such as [Rotate(15), MixUp()]."
        )
    return nn.ModuleList([as_stage(stage) for stage in stages])
