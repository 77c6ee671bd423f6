"""A batch part of the way through a program, and what the ways of running one share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..control import Branch, CallFunction, Varying
from ..operation import Operation, Program
from ..planning import rows as plan_rows
from ..planning.plan import Plan
from ..sizes import actual_sizes_differ
from .batch import Batch


class Progress(NamedTuple):
    """A batch part of the way through a program. The plan has its pixels."""

    plan: Plan
    batch: Batch

    @staticmethod
    def of(batch: Batch) -> "Progress":
        return Progress(Plan.of(batch.images), batch)

    def holding(self, images: Tensor) -> "Progress":
        """With the images that its plan was rendered into."""
        return Progress.of(self.batch.holding(images))

    def finished(self, dtype: torch.dtype | None = None) -> Batch:
        """The batch with its images, which may be in `dtype` if one is given."""
        if self.plan.sizes is not None:
            raise actual_sizes_differ(self.plan.sizes.long().tolist())
        images = self.plan.batch(dtype, bool(self.batch.overwrite))
        return self.batch.holding(images)

    def taken(self, rows: Tensor) -> "Progress":
        """Some of the samples, without their labels."""
        plan = plan_rows.taken(self.plan, rows)
        targets = tuple([target.taken(rows) for target in self.batch.targets])
        return Progress(plan, self.batch._replace(images=plan.like, labels=None, targets=targets))


Advance = Callable[[Program, Progress, torch.dtype | None], Progress]
"""`advanced` in `run.py`, for those that run a part of a program on a part of a batch."""


def for_rows(program: Program, rows: Tensor) -> list[Operation]:
    def own(table: Tensor) -> Tensor:
        return table.index_select(0, rows.to(table.device))

    return [operation.mapped(own) for operation in program]


def needs_the_whole_batch(operation: Operation) -> bool:
    """Whether it holds a user's code that may look at all its samples together."""
    if isinstance(operation, CallFunction):
        return not operation.is_by_sample
    programs = operation.programs if isinstance(operation, Branch) else ()
    return operation.is_opaque or any(needs_the_whole_batch(it) for each in programs for it in each)


def as_promised(operation: Operation, progress: Progress) -> Progress:
    """A hook or a function may give other sizes than the operations after it were made for."""
    sizes = progress.plan.sizes
    if sizes is not None and isinstance(operation, Varying) and operation.gives_one_size:
        raise actual_sizes_differ(sizes.long().tolist())
    return progress
