"""One call of a pipeline: from its input and a draw to a program, and through that to a result."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from .._core.scale import Scale
from .._ops import steps
from .._ops.operation import Operation, Program, Spec
from .._ops.randomness import Source
from .._ops.running.batch import Batch
from .._ops.running.progress import Progress
from .._ops.running.run import advanced
from .._ops.sizes import drawn_sizes_differ
from .._ops.steps import Step, Tree


class Member(Protocol):
    """A stage of a pipeline."""

    def _step(self, spec: Spec, caller: object = None) -> Tree: ...


Turns = Sequence[tuple[Member, Scale]]
"""Stages that run one after another, each with the scale that reaches it."""


class PlannedCall(NamedTuple):
    """A call's operations, as far as the first function of the user's.

    The stages after that are drawn for the shape that the function gives, which spares a trial.
    """

    program: Program
    dtype: torch.dtype | None
    """That of the result, or None for whichever holds it with no rounding."""
    source: Source | None = None
    """Where the later stages draw. A replay has none."""
    later_stages: Turns = ()
    spec: Spec | None = None
    """What the function is given."""
    needs_one_size: bool = True

    @staticmethod
    def drawn(
        stages: Turns,
        spec: Spec,
        source: Source,
        dtype: torch.dtype | None,
        needs_one_size: bool = True,
        caller: object = None,
    ) -> "PlannedCall":
        """The `caller` is the stage that was called, whose hooks are running already."""
        program: list[Operation] = []
        for place, (stage, scale) in enumerate(stages, 1):
            spec = spec.scaled(scale)
            tree = stage._step(spec, caller)
            own = steps.sample(tree, source)
            program += own
            last = tree if isinstance(tree, Step) else steps.last_step(tree)
            if isinstance(last, Step) and last.is_varying:
                if place == len(stages) and last.gives_one_size:
                    return PlannedCall(program, dtype, source)
                spec = steps.output(tree, spec)
            elif own and own[-1].is_opaque:
                return PlannedCall(program, dtype, source, stages[place:], spec, needs_one_size)
            elif own:
                spec = spec.resized(own[-1].result_shape)
        # Even if the sizes happen to agree this time, so that no draw decides.
        are_drawn = spec.sizes is not None and spec.sizes.are_drawn
        if are_drawn and needs_one_size and spec.samples > spec.frames:
            raise drawn_sizes_differ()
        return PlannedCall(program, dtype, source)

    @property
    def is_replay(self) -> bool:
        return self.source is None

    @property
    def written_dtype(self) -> torch.dtype | None:
        """What the last pass of the `program` may round to."""
        return None if self.later_stages else self.dtype

    def through(self, progress: Progress) -> Progress:
        """The samples after the program and all the later stages."""
        progress = advanced(self.program, progress, self.written_dtype)
        if not self.later_stages:
            return progress
        assert self.spec is not None
        assert self.source is not None
        spec = self.spec.shaped(progress.plan.shape)
        rest = self.drawn(self.later_stages, spec, self.source, self.dtype, self.needs_one_size)
        return rest.through(progress)


def sampled(stages: Turns, spec: Spec, source: Source, batch: Batch) -> Batch:
    """A batch through freshly drawn stages, not rounded."""
    return PlannedCall.drawn(stages, spec, source, None).through(Progress.of(batch)).finished()
