"""Running a program on a batch. Every operation passes its check here before any kernel.

Operations join the plan while they fit, and the plan is rendered when one does not. What no plan
can hold runs alone on a batch tensor or, while the sizes differ, on one sample at a time.
"""

import torch

from ..control import Branch, Deferred, Varying, VaryingBranch
from ..mixing import DenseLabels
from ..operation import Operation, Program
from ..planning.fusion import extended
from ..planning.plan import Plan
from .alone import run_alone
from .batch import Batch
from .branching import branch_by_rows, branch_on_tensor, chosen_by_one, may_take_rows, with_choice
from .following import followed, unmixed_labels
from .grouping import fallback, in_groups, length_in_groups
from .progress import Progress, as_promised


def run(program: Program, batch: Batch, dtype: torch.dtype | None = None) -> Batch:
    """In as few passes as a plan allows. The last one may write `dtype` directly."""
    return advanced(program, Progress.of(batch), dtype).finished(dtype)


def advanced(program: Program, progress: Progress, dtype: torch.dtype | None = None) -> Progress:
    """Through the whole program, but with the last plan not yet rendered."""
    if Branch in map(type, program) and not progress.batch.targets:
        program = chosen_by_one(program)
    while program:
        progress, program = gathered(program, progress)
        if program:
            progress, program = _past_a_gap(program, progress, dtype)
    return progress


def gathered(program: Program, progress: Progress) -> tuple[Progress, Program]:
    """Add to the plan what fits, with no work on pixels. Returns the rest of the program too."""
    plan, batch = progress
    pending = list(reversed(program))
    while pending:
        operation = pending[-1]
        if type(operation) is DenseLabels:  # which needs no pixels
            batch = batch._replace(labels=unmixed_labels(pending.pop(), batch))
            continue
        _check(operation, plan, batch.is_replay)
        if isinstance(operation, Deferred):
            if not operation.fits_a_plan(plan):
                break
            pending[-1:] = reversed(operation.resolved(plan, batch.targets))
            continue
        if isinstance(operation, Branch) and (fused := with_choice(plan, batch, operation)):
            plan, batch = fused
            pending.pop()
            continue
        longer = None if isinstance(operation, VaryingBranch) else extended(plan, operation)
        if longer is None:
            break
        plan = longer
        batch = followed(operation, batch)
        pending.pop()
    return Progress(plan, batch), pending[::-1]


def _check(operation: Operation, plan: Plan, is_replay: bool) -> None:
    operation.check(plan.count, plan.shape, plan.like.device, is_replay)
    # A choice that is fused does not come through here again.
    for program in operation.programs if isinstance(operation, Branch) else ():
        for each in program:
            if each.is_opaque or isinstance(each, Varying) or each.shape != operation.shape:
                break
            _check(each, plan, is_replay)


def _past_a_gap(
    program: Program, progress: Progress, dtype: torch.dtype | None
) -> tuple[Progress, Program]:
    """Do what lets a program go on whose first operation does not fit the plan."""
    operation, *rest = program
    plan, batch = progress
    if isinstance(operation, VaryingBranch):
        return as_promised(operation, branch_by_rows(operation, progress, None, advanced)), rest
    length = length_in_groups(program, progress)
    if length:
        written = None if program[length:] else dtype
        return in_groups(program[:length], progress, written, advanced), program[length:]
    if isinstance(operation, Branch) and may_take_rows(operation, plan):
        return branch_by_rows(operation, progress, None if rest else dtype, advanced), rest
    if isinstance(operation, Deferred):
        return fallback(program, progress, advanced)
    if plan.sizes is not None:
        assert plan.recipe is not None, "an empty plan holds whatever takes differing sizes"
        return Progress(plan.settled(), batch), program
    if plan.recipe is not None or plan.has_table:
        return Progress.of(progress.finished()), program
    written = None if rest else dtype
    if isinstance(operation, Branch):
        return Progress.of(branch_on_tensor(operation, batch, written, advanced)), rest
    return Progress.of(run_alone(operation, batch, written)), rest
