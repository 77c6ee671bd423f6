"""Stages that choose: one of several, and one or none."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._arguments import chances, current, flag
from .._errors import DimensionMismatchError, InvalidArgumentError
from .._laws import Choice, coin, learnt_tensors
from .._operations.base import Frame, Program
from .._operations.control import Branch
from .._operations.mixing import DenseLabels
from .._operations.random import Fork, Link
from .._randomness import Source
from .base import Stage
from .containers import Compose, Container, StageLike, stage_list
from .custom import as_stage
from .strengths import CHANCE


class Branching(Container):
    """One of several stages. A subclass sets `_choice`, the law of a member's number."""

    per_sample: bool
    _choice: Choice

    def _configure(self) -> None:
        flag(self._named("per_sample"), self.per_sample)

    def _frame(self, frame: Frame) -> Frame:
        branches = self._members()
        frames = [branch._frame(frame) for branch in branches]
        for branch, other in zip(branches, frames, strict=True):
            if other.shape != frames[0].shape:
                raise DimensionMismatchError(
                    f"{type(self).__name__}'s branches disagree on the output's shape: "
                    f"{self._branch_text(branches[0])} gives {frames[0].shape} but "
                    f"{self._branch_text(branch)} gives {other.shape}. Make them agree."
                )
        return frames[0]

    def _branch_text(self, branch: Stage) -> str:
        return repr(branch).replace("Compose([])", "doing nothing")

    def _check(self, frame: Frame) -> None:
        self._frame(frame)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        dtypes = [branch._dtype(dtype) for branch in self._members()]
        for other in dtypes[1:]:
            dtypes[0] = torch.promote_types(dtypes[0], other)
        return dtypes[0]

    def _draw(self, source: Source, frame: Frame) -> tuple[Tensor, tuple[Any, ...]]:
        choice = self._choice._quantile(source.cube(1, per_sample=self.per_sample)[:, 0])
        return choice, self._draws(source, frame)

    def _operations(self, drawn: tuple[Tensor, tuple[Any, ...]], frame: Frame) -> Program:
        return [Branch(frame.shape, drawn[0], self._programs(drawn[1], frame), self.per_sample)]

    def _operations_at_rest(self, frame: Frame) -> Program:
        program: Program = [DenseLabels(frame.shape, law) for law in self._mix_laws()[:1]]
        if self._frame(frame).shape == frame.shape:
            return program
        numbers, shares = current(tuple(map(tuple, self._choice._atoms())))
        likeliest = self._members()[int(numbers[shares.index(max(shares))])]
        drawn = likeliest._draw_in_mode(Source(frame.samples, frame.device), frame)
        return [*program, *likeliest._program(drawn, frame)]

    def _links(self, frame: Frame) -> list[Link]:
        self._check(frame)
        if self._is_intercepted():
            return super()._links(frame)
        branches = [branch._links(frame) for branch in self._members()]
        return [Fork(frame, self._choice, branches, self.per_sample)]


class OneOf(Branching):
    """One of `stages` for each sample, with chances in proportion to `weights`.

    With `per_sample=False` one choice serves the batch. A mixing branch takes its partners from the
    whole batch. Eval mode does nothing, unless the branches change the shape: then the likeliest
    one runs, in eval mode.

    >>> ea.OneOf([ea.MixUp(0.8), ea.CutMix()], weights=[1, 3])
    OneOf([MixUp(alpha=0.8), CutMix()], weights=(1, 3))
    """

    weights: Any

    def __init__(
        self,
        stages: Iterable[StageLike],
        weights: Any = None,
        *,
        per_sample: bool = True,
    ) -> None:
        super().__init__(stages=stage_list("OneOf", stages), weights=weights, per_sample=per_sample)

    def _configure(self) -> None:
        if not self.stages:
            raise InvalidArgumentError("OneOf's stages is empty. Pass at least one stage.")
        super()._configure()
        shares = chances(self._named("weights"), current(self.weights), len(self.stages))
        self._choice = Choice(
            range(len(shares)), self.weights if learnt_tensors(self.weights) else shares
        )

    def _may_learn(self, argument: str) -> bool:
        return argument == "weights"


class Maybe(Branching):
    """`stage` with chance `p`, for each sample or, with `per_sample=False`, for the batch.

    >>> ea.Maybe(ea.GaussianBlur(1.0), 0.2)
    Maybe(GaussianBlur(1.0), 0.2)
    """

    _strengths: ClassVar = {"p": CHANCE}
    stage: Stage
    p: float

    def __init__(self, stage: StageLike, p: float, *, per_sample: bool = True) -> None:
        super().__init__(stage=as_stage(stage), p=p, per_sample=per_sample)
        self._nothing = Compose([])

    def _configure(self) -> None:
        super()._configure()
        self._choice = coin(self._named("p"), self.p, side=0)

    def _members(self) -> list[Stage]:
        return [self.stage, self._nothing]
