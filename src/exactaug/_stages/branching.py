"""Stages that choose: one of several, and one or none."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core.checks import chances, current, flag
from .._core.distributions import Choice, coin, learnt_tensors
from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._ops.control import Branch
from .._ops.mixing import DenseLabels
from .._ops.operation import Program, Spec
from .._ops.randomness import Source
from .._ops.steps import AnyStep, Fork
from .base import Stage
from .containers import Compose, Container, StageLike, stage_list
from .custom import as_stage
from .strengths import CHANCE


class Branching(Container):
    """One of several stages. A subclass sets `_choice`, the mixer of a member's number."""

    per_sample: bool
    _choice: Choice

    def _configure(self) -> None:
        flag(self._named("per_sample"), self.per_sample)

    def _output(self, spec: Spec) -> Spec:
        branches = self._members()
        specs = [branch._output(spec) for branch in branches]
        for branch, other in zip(branches, specs, strict=True):
            if other.shape != specs[0].shape:
                raise DimensionMismatchError(
                    f"{type(self).__name__}'s branches disagree on the output's shape: "
                    f"{self._branch_text(branches[0])} gives {specs[0].shape} but "
                    f"{self._branch_text(branch)} gives {other.shape}. Make them agree."
                )
        return specs[0]

    def _branch_text(self, branch: Stage) -> str:
        return repr(branch).replace("Compose([])", "doing nothing")

    def _check(self, spec: Spec) -> None:
        self._output(spec)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        dtypes = [branch._dtype(dtype) for branch in self._members()]
        for other in dtypes[1:]:
            dtypes[0] = torch.promote_types(dtypes[0], other)
        return dtypes[0]

    def _draw(self, source: Source, spec: Spec) -> tuple[Tensor, tuple[Any, ...]]:
        choice = self._choice._quantile(source.cube(1, per_sample=self.per_sample)[:, 0])
        return choice, self._draws(source, spec)

    def _operations(self, drawn: tuple[Tensor, tuple[Any, ...]], spec: Spec) -> Program:
        return [Branch(spec.shape, drawn[0], self._programs(drawn[1], spec), self.per_sample)]

    def _eval_operations(self, spec: Spec) -> Program:
        program: Program = [DenseLabels(spec.shape, mixer) for mixer in self._mixers()[:1]]
        if self._output(spec).shape == spec.shape:
            return program
        numbers, shares = current(tuple(map(tuple, self._choice._atoms())))
        likeliest = self._members()[int(numbers[shares.index(max(shares))])]
        drawn = likeliest._draw_in_mode(Source(spec.samples, spec.device), spec)
        return [*program, *likeliest._program(drawn, spec)]

    def _steps(self, spec: Spec) -> list[AnyStep]:
        self._check(spec)
        if self._is_intercepted():
            return super()._steps(spec)
        branches = [branch._steps(spec) for branch in self._members()]
        return [Fork(spec, self._choice, branches, self.per_sample)]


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
