"""Running a choice: within a plan, as plans of its rows, or on a batch tensor."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError
from ..._core.labels import map_tensors
from ..._core.tensors import choose, picked, to_working
from ..control import Branch, VaryingBranch, mixers_of
from ..operation import Operation, Program
from ..planning import rows as plan_rows
from ..planning.choices import without_choice
from ..planning.fusion import extended
from ..planning.plan import Plan
from ..targets.base import joined, merge
from ..targets.instances import Instances
from .batch import Batch
from .following import admit, followed, unmixed_labels
from .progress import Advance, Progress, for_rows, needs_the_whole_batch

# Below this size of a sample, gathering the chosen rows costs less than Python's work on each.
_LEAST_VALUES_FOR_ROWS = 2**13


def chosen_by_one(program: Program) -> Program:
    """A lone image gets its own branch's operations, which fuse with those around them."""
    spliced: list[Operation] = []
    for operation in program:
        choice = None
        if isinstance(operation, Branch) and not mixers_of([operation]):
            choice = _kernels.as_numbers([operation.choice])
        if choice and isinstance(operation, Branch):
            admit((), operation)
            spliced += chosen_by_one(operation.programs[int(choice[0])])
        else:
            spliced.append(operation)
    return spliced


def with_choice(plan: Plan, batch: Batch, branch: Branch) -> Progress | None:
    """The samples after a choice, if all of its branches fit into the plan together."""
    if plan.backend == "torch" or len(plan.shape) != 3:
        return None
    operations = without_choice(branch, plan.has_linear_codes)
    if operations is None:
        return None
    # Instances that move at all are clipped to the image, which those of other samples must not be.
    if any(isinstance(each, Instances) for each in batch.targets) and any(
        each.movements() for each in operations
    ):
        return None
    for operation in operations:
        longer = extended(plan, operation)
        if longer is None:
            return None
        plan = longer
    for operation in operations:
        batch = followed(operation, batch)
    return Progress(plan, batch)


def may_take_rows(branch: Branch, plan: Plan) -> bool:
    """Whether a compiled kernel can read each branch's rows where they lie. A user's code and
    mixing need a batch tensor in any case."""
    is_plain = not mixers_of([branch]) and not needs_the_whole_batch(branch)
    are_large = len(plan.shape) == 3 and math.prod(plan.shape) >= _LEAST_VALUES_FOR_ROWS
    return plan.backend == "numba" and branch.per_sample and are_large and is_plain


def branch_by_rows(
    branch: Branch | VaryingBranch, progress: Progress, dtype: torch.dtype | None, advanced: Advance
) -> Progress:
    """Each branch plans its own rows, and those are joined in their first order. What has to be
    rendered for that may be in `dtype`."""
    admit(progress.batch.targets, branch)
    progress = Progress(progress.plan.with_table(), progress.batch)
    labels = unmixed_labels(branch, progress.batch)
    choice = branch.choice.cpu()
    parts, order = [], []
    for number, program in enumerate(branch.programs):
        chosen = choice == number
        rows = chosen.nonzero()[:, 0]
        if not len(rows):
            continue
        if mixers_of(program):  # partners come from the whole batch
            part = advanced(program, progress, None)
            labels = map_tensors(partial(choose, chosen), part.batch.labels, labels)
            part = part.taken(rows)
        elif len(rows) == len(choice):
            part = advanced(program, progress, dtype)
        else:
            part = advanced(for_rows(program, rows), progress.taken(rows), dtype)
        parts.append(part)
        order.append(rows)
    whole = parts[0]
    if len(parts) > 1:
        targets = joined([part.batch.targets for part in parts])
        plan = plan_rows.joined([part.plan for part in parts], dtype)
        whole = Progress(plan, whole.batch._replace(targets=targets))
        whole = whole.taken(torch.cat(order).argsort())
    return Progress(whole.plan, whole.batch._replace(labels=labels))


def branch_on_tensor(
    branch: Branch, batch: Batch, dtype: torch.dtype | None, advanced: Advance
) -> Batch:
    """A choice on a batch tensor, all of whose branches give one shape."""
    admit(batch.targets, branch)
    # Looking at the choices would stall an accelerator, so there each branch sees every sample.
    may_look = branch.choice.is_cpu and not torch.compiler.is_compiling()
    shared = batch._replace(overwrite=False)  # no branch may overwrite what the next one reads
    labels = unmixed_labels(branch, batch)
    images: Any = None
    targets: list[Any] = [None] * len(batch.targets)
    for number, program in enumerate(branch.programs):
        chosen = branch.choice == number
        rows = None
        mixes = bool(mixers_of(program))
        if may_look and chosen.all():
            result = advanced(program, Progress.of(batch), dtype).finished(dtype)
            return result if mixes else result._replace(labels=labels)
        if may_look and not chosen.any():
            continue
        if may_look and not mixes:
            rows = chosen.nonzero()[:, 0]
            result = _run_on_rows(program, shared, rows, advanced)
        else:
            result = advanced(program, Progress.of(shared), None).finished()
        if mixes:
            labels = map_tensors(partial(choose, chosen), result.labels, labels)
        if result.images.shape[1:] != branch.result_shape:
            raise DimensionMismatchError(
                f"A branch gave samples of shape {tuple(result.images.shape[1:])}, and not "
                f"{branch.result_shape} as before. A function whose output changes in size must "
                "stand outside branches."
            )
        images = merge(to_working(result.images), images, chosen, rows)
        pairs = zip(result.targets, targets, strict=True)
        targets = [new.merged(old, chosen, rows) for new, old in pairs]
    return batch.holding(images)._replace(labels=labels, targets=tuple(targets))


def _run_on_rows(program: Program, batch: Batch, rows: Tensor, advanced: Advance) -> Batch:
    targets = tuple(target.taken(rows) for target in batch.targets)
    part = batch.holding(picked(batch.images, rows))._replace(labels=None, targets=targets)
    return advanced(for_rows(program, rows), Progress.of(part), None).finished()
