"""Stages that choose: one of several, and one or none."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._arguments import chances, flag, probability
from .._errors import DimensionMismatchError, InvalidArgumentError
from .._labels import map_tensors
from .._laws import Choice
from .._pixels import convert, per_sample, working_dtype
from .._randomness import Source
from .base import Stage
from .batch import Batch, Companion, Frame
from .containers import Compose, Container, StageLike, stage_list
from .custom import as_stage
from .fusion import Run
from .mixing import Mixing


class Branching(Container):
    """One of several stages. A subclass gives `_members`, and sets `_chances` to match."""

    per_sample: bool
    _chances: tuple[float, ...]

    def _set_chances(self, shares: tuple[float, ...]) -> None:
        flag(self._named("per_sample"), self.per_sample)
        self._chances, self._choice = shares, Choice(range(len(shares)), shares)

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
        return "doing nothing" if _is_empty(branch) else repr(branch)

    def _check(self, frame: Frame) -> None:
        self._frame(frame)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        dtypes = [branch._dtype(dtype) for branch in self._members()]
        for other in dtypes[1:]:
            dtypes[0] = torch.promote_types(dtypes[0], other)
        return dtypes[0]

    def _draw(self, source: Source, frame: Frame) -> tuple[Tensor, tuple[Any, ...]]:
        choice = self._choice._quantile(source.cube(1, per_sample=self.per_sample)[:, 0])
        return choice, tuple([branch._draw_in_mode(source, frame) for branch in self._members()])

    def _join(self, run: Run, drawn: tuple[Tensor, tuple[Any, ...]]) -> bool:
        """A choice between mixings, or none, is one mix with a row from each sample's branch."""
        choice, draws = drawn
        active = [
            (number, branch, draw)
            for number, (branch, draw) in enumerate(zip(self._members(), draws, strict=True))
            if draw is not None and not _is_empty(branch)
        ]
        mixings = [each for each in active if isinstance(each[1], Mixing) and each[1]._is_fusible()]
        if not active or len(mixings) < len(active) or not (self.per_sample or run.recipe):
            return False
        partners, labels = (
            torch.arange(len(choice), device=choice.device),
            self._unmixed_labels(run.batch),
        )
        lambdas: Tensor | None = None
        boxes: Tensor | None = None
        for number, branch, draw in mixings:
            assert isinstance(branch, Mixing)
            choose = _choosing(choice == number)
            partners = choose(draw.partners, partners)
            labels = map_tensors(choose, branch._law.labels(run.batch, draw), labels)
            if draw.boxes is None:
                lambdas = choose(draw.lambdas, 1.0 if lambdas is None else lambdas)
            else:
                boxes = choose(draw.boxes, 0 if boxes is None else boxes)
        run.add_mix(partners, lambdas, boxes, labels)
        return True

    def _transform(self, batch: Batch, drawn: tuple[Tensor, tuple[Any, ...]]) -> Batch:
        choice, draws = drawn
        # Looking at the choices would stall an accelerator, so there each branch sees every sample.
        may_look = choice.is_cpu and not torch.compiler.is_compiling()
        shared = batch._replace(last_dtype=None, overwrite=False)
        labels, mixes = self._unmixed_labels(batch), self._mixes()
        merged: list[Tensor] = []
        for number, (branch, draw) in enumerate(zip(self._members(), draws, strict=True)):
            chosen, rows = choice == number, None
            if may_look and chosen.all():
                result = branch._run(batch, draw)
                return result if branch._mixes() else result._replace(labels=labels)
            if may_look and not chosen.any():
                continue
            if may_look and not branch._mixes():
                rows = chosen.nonzero()[:, 0]
                result = branch._run(_subset(shared, rows), _rows_of(draw, rows))
            else:
                result = branch._run(shared, draw)
            if mixes and branch._mixes():
                labels = map_tensors(_choosing(chosen), result.labels, labels)
            merged = _merge(merged, result, chosen, rows)
        companions = [
            Companion(values, old.is_mask)
            for values, old in zip(merged[1:], batch.companions, strict=True)
        ]
        return batch.holding(merged[0])._replace(labels=labels, companions=tuple(companions))

    def _unmixed_labels(self, batch: Batch) -> Any:
        """The labels of a sample that no branch mixes: dense if any branch could."""
        for part in self._parts():
            if isinstance(part, Mixing):
                return part._law.labels(batch, None)
        return batch.labels

    def _rest(self, batch: Batch) -> Batch:
        frame, labels = Frame.of(batch.images), self._unmixed_labels(batch)
        if self._frame(frame).shape != frame.shape:
            likeliest = self._members()[self._chances.index(max(self._chances))]
            batch = likeliest._sample(batch, Source(batch.images.shape[0], frame.device))
        return batch._replace(labels=labels)


class OneOf(Branching):
    """One of `stages` for each sample, with chances in proportion to `weights`.

    With `per_sample=False` one choice serves the batch. A mixing branch takes its partners from the
    whole batch. Eval mode does nothing, unless the branches change the shape: then the likeliest
    one runs, in eval mode.

    >>> ea.OneOf([ea.MixUp(0.8), ea.CutMix()], weights=[1, 3])
    OneOf([MixUp(alpha=0.8), CutMix()], weights=(1, 3))
    """

    stages: nn.ModuleList
    weights: Sequence[float] | None

    def __init__(
        self,
        stages: Iterable[StageLike],
        weights: Sequence[float] | None = None,
        *,
        per_sample: bool = True,
    ) -> None:
        super().__init__(stages=stage_list("OneOf", stages), weights=weights, per_sample=per_sample)

    def _configure(self) -> None:
        if not self.stages:
            raise InvalidArgumentError("OneOf's stages is empty. Pass at least one stage.")
        self._set_chances(chances(self._named("weights"), self.weights, len(self.stages)))

    def _members(self) -> list[Stage]:
        return [as_stage(stage) for stage in self.stages]

    def _text_of(self, argument: str) -> str:
        return repr(self._members() if argument == "stages" else getattr(self, argument))


class Maybe(Branching):
    """`stage` with chance `p`, for each sample or, with `per_sample=False`, for the batch.

    >>> ea.Maybe(ea.GaussianBlur(1.0), 0.2)
    Maybe(GaussianBlur(1.0), 0.2)
    """

    stage: Stage
    p: float

    def __init__(self, stage: StageLike, p: float, *, per_sample: bool = True) -> None:
        super().__init__(stage=as_stage(stage), p=p, per_sample=per_sample)
        self._nothing = Compose([])

    def _configure(self) -> None:
        chance = probability(self._named("p"), self.p)
        self._set_chances((chance, 1 - chance))

    def _members(self) -> list[Stage]:
        return [self.stage, self._nothing]


def _is_empty(stage: Stage) -> bool:
    return isinstance(stage, Compose) and not stage.stages


def _rows_of(nest: Any, rows: Tensor) -> Any:
    return map_tensors(lambda tensor: tensor.index_select(0, rows), nest)


def _subset(batch: Batch, rows: Tensor) -> Batch:
    part = batch.holding(batch.images[rows])
    return part._replace(labels=None, companions=_rows_of(batch.companions, rows))


def _choosing(chosen: Tensor) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda new, old: torch.where(per_sample(chosen.to(new.device), new), new, old)


def _merge(
    merged: list[Tensor], result: Batch, chosen: Tensor, rows: Tensor | None
) -> list[Tensor]:
    """The images and companions so far, with one branch's put in. `rows` says which samples the
    branch ran on, if not on all."""
    updated = []
    for position, (new, is_mask) in enumerate([(result.images, False), *result.companions]):
        if not is_mask:
            new = convert(new, working_dtype(new.dtype))
        old = merged[position] if merged else new.new_zeros(chosen.shape[0], *new.shape[1:])
        updated.append(
            _choosing(chosen)(new, old) if rows is None else old.index_copy_(0, rows, new)
        )
    return updated
