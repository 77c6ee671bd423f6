"""Stages made of stages, and the plainest of them: one after another."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import InvalidArgumentError
from .._pixels import IMAGE_DTYPES, convert
from .._randomness import Source
from .base import Stage, run_in_turn
from .batch import Batch, Frame
from .custom import Custom, as_stage

StageLike = Stage | Callable[[Tensor], Tensor]


class Container(Stage):
    def _members(self) -> list[Stage]:
        raise NotImplementedError

    def _parts(self) -> list[Stage]:
        return [self, *[part for member in self._members() for part in member._parts()]]

    def _mixes(self) -> bool:
        return any(member._mixes() for member in self._members())

    def _has_custom_part(self) -> bool:
        return self._holds(Custom)


class Compose(Container):
    """The stages one after another, rounded once at the end. `dtype` sets the output's.

    Any other function of a batch may stand among them; it gets float images.

    >>> aug = ea.Compose([ea.Rotate(15), ea.CutMix(num_classes=10)], dtype=torch.bfloat16)
    >>> images, labels = aug(torch.zeros(8, 3, 32, 32, dtype=torch.uint8), torch.arange(8))
    >>> images.dtype, labels.dtype
    (torch.bfloat16, torch.float32)
    """

    _is_random = False
    stages: nn.ModuleList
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

    def _members(self) -> list[Stage]:
        return [as_stage(stage) for stage in self.stages]

    def _text_of(self, argument: str) -> str:
        return repr(self._members() if argument == "stages" else getattr(self, argument))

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
        drawn, stages = [], self._members()
        for position, stage in enumerate(stages):
            drawn.append(stage._draw_in_mode(source, frame))
            if position + 1 < len(stages):
                frame = stage._frame(frame)
        return tuple(drawn)

    def _transform(self, batch: Batch, drawn: tuple[Any, ...]) -> Batch:
        return run_in_turn(self._opened(drawn), _widened(batch))

    def _opened(self, drawn: tuple[Any, ...]) -> list[tuple[Stage, Any]]:
        pairs: list[tuple[Stage, Any]] = []
        for stage, draw in zip(self._members(), drawn, strict=True):
            pairs += stage._opened(draw) if isinstance(stage, Compose) else [(stage, draw)]
        return pairs

    def _sample(self, batch: Batch, source: Source) -> Batch:
        if not self._has_custom_part():
            return super()._sample(batch, source)
        # Drawing as it goes spares the user's functions a trial call.
        last_dtype, batch = batch.last_dtype, _widened(batch)
        *earlier, last = self._members()
        for stage in earlier:
            batch = stage._sample(batch._replace(last_dtype=None), source)
        return last._sample(batch._replace(last_dtype=last_dtype), source)


def _widened(batch: Batch) -> Batch:
    """Output in float64 is computed in float64."""
    wanted = batch.last_dtype == torch.float64
    return batch.holding(convert(batch.images, torch.float64)) if wanted else batch


def stage_list(owner: str, stages: Iterable[StageLike]) -> nn.ModuleList:
    if isinstance(stages, str) or not isinstance(stages, Iterable):
        raise InvalidArgumentError(
            f"{owner}'s stages is {stages!r}. Pass a list, such as [Rotate(15), MixUp()]."
        )
    return nn.ModuleList([as_stage(stage) for stage in stages])
