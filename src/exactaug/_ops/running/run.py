"""Running a program on a batch. Every operation passes its check here before any kernel.

Operations join the plan while they fit, and the plan is rendered when one does not. What no plan
can hold runs alone on a batch tensor or, while the sizes differ, on one sample at a time.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError
from ..._core.labels import map_tensors
from ..._core.tensors import choose, to_working
from ..._kernels.pool import on_threads
from ..._kernels.sources import InMemory
from ..control import Branch, Deferred, Varying, VaryingBranch, mixers_of
from ..mixing import DenseLabels
from ..operation import Operation, Program
from ..planning import rows as plan_rows
from ..planning.fusion import extended
from ..planning.plan import Plan
from ..sizes import actual_sizes_differ
from ..targets.base import joined, merge
from .alone import run_alone
from .batch import Batch
from .following import admit, followed, unmixed_labels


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


def run(program: Program, batch: Batch, dtype: torch.dtype | None = None) -> Batch:
    """In as few passes as a plan allows. The last one may write `dtype` directly."""
    return advanced(program, Progress.of(batch), dtype).finished(dtype)


def advanced(program: Program, progress: Progress, dtype: torch.dtype | None = None) -> Progress:
    """Through the whole program, but with the last plan not yet rendered."""
    if Branch in map(type, program) and not progress.batch.targets:
        program = _chosen_by_one(program)
    while True:
        progress, program = gathered(program, progress)
        if not program:
            return progress
        progress, program = _past_a_gap(program, progress, dtype)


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
        longer = None if isinstance(operation, VaryingBranch) else extended(plan, operation)
        if longer is None:
            break
        plan, batch = longer, followed(operation, batch)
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
    (operation, *rest), (plan, batch) = program, progress
    if isinstance(operation, VaryingBranch):
        return _varying_branch(operation, progress), rest
    if isinstance(operation, Deferred):
        return _one_at_a_time(program, progress)
    if plan.sizes is not None:
        assert plan.recipe is not None, "an empty plan holds whatever takes differing sizes"
        return Progress(plan.settled(), batch), program
    if plan.recipe is not None or plan.has_table:
        return Progress.of(progress.finished()), program
    runner: Any = _branch if isinstance(operation, Branch) else run_alone
    return Progress.of(runner(operation, batch, None if rest else dtype)), rest


def _one_at_a_time(program: Program, progress: Progress) -> tuple[Progress, Program]:
    """The fallback, for an operation that takes only one size, where the samples' sizes differ.

    Each sample goes on until the sizes agree, so that no batch of full-size floats is ever held.
    The frames of a clip go together.
    """
    first = program[0]
    assert isinstance(first, Deferred)
    if first.mixers:
        raise actual_sizes_differ(progress.plan.result_sizes().long().tolist(), first.name)
    section = program[: _length_until_one_size(program)]
    progress = Progress(progress.plan.with_table(), progress.batch)
    clips = torch.arange(progress.plan.count, device="cpu").split(first.spec.frames)

    def result_of(number: int) -> Batch:
        own = _rows_of(section, clips[number])
        own[0] = own[0].for_one_clip()  # type: ignore[attr-defined]
        return advanced(own, progress.taken(clips[number])).finished()

    like = progress.plan.like
    is_ours = all(isinstance(each, Varying) and each.may_use_threads for each in section)
    if is_ours and like.is_cpu and not like.requires_grad and not _has_gradients(progress.plan):
        in_mode = torch.inference_mode(torch.is_inference_mode_enabled())(result_of)
        results = on_threads(in_mode, range(len(clips)))
    else:
        results = [result_of(number) for number in range(len(clips))]
    plans = [Plan.of(InMemory.of(result.images)) for result in results]
    targets = joined([result.targets for result in results])
    whole = _with_plan(progress.batch._replace(targets=targets), plan_rows.joined(plans))
    return _as_promised(section[-1], whole), program[len(section) :]


def _has_gradients(plan: Plan) -> bool:
    return plan.recipe is not None and any(each.requires_grad for each in plan.recipe.tensors())


def _length_until_one_size(program: Program) -> int:
    """How many operations it takes, or 1 if a mixer or the end comes first."""
    for length, operation in enumerate(program, 1):
        if not isinstance(operation, Varying) or mixers_of([operation]):
            break
        if operation.gives_one_size:
            return length
    return 1


def _rows_of(program: Program, rows: Tensor) -> list[Operation]:
    def own(table: Tensor) -> Tensor:
        return table.index_select(0, rows.to(table.device))

    return [operation.mapped(own) for operation in program]


def _with_plan(batch: Batch, plan: Plan) -> Progress:
    return Progress(plan, batch._replace(images=plan.like))


def _as_promised(operation: Operation, progress: Progress) -> Progress:
    """A hook or a function may give other sizes than the operations after it were made for."""
    sizes = progress.plan.sizes
    if sizes is not None and isinstance(operation, Varying) and operation.gives_one_size:
        raise actual_sizes_differ(sizes.long().tolist())
    return progress


def _varying_branch(branch: VaryingBranch, progress: Progress) -> Progress:
    """Each branch plans its own rows, and those are joined in their first order."""
    admit(progress.batch.targets, branch)
    progress = Progress(progress.plan.with_table(), progress.batch)
    labels, choice = unmixed_labels(branch, progress.batch), branch.choice.cpu()
    parts, order = [], []
    for number, program in enumerate(branch.programs):
        chosen = choice == number
        rows = chosen.nonzero()[:, 0]
        if not len(rows):
            continue
        if mixers_of(program):  # partners come from the whole batch
            part = advanced(program, progress)
            labels = map_tensors(partial(choose, chosen), part.batch.labels, labels)
            part = part.taken(rows)
        elif len(rows) == len(choice):
            part = advanced(program, progress)
        else:
            part = advanced(_rows_of(program, rows), progress.taken(rows))
        parts.append(part)
        order.append(rows)
    whole = parts[0]
    if len(parts) > 1:
        targets = joined([part.batch.targets for part in parts])
        plan = plan_rows.joined([part.plan for part in parts])
        whole = Progress(plan, whole.batch._replace(targets=targets))
        whole = whole.taken(torch.cat(order).argsort())
    return _as_promised(branch, Progress(whole.plan, whole.batch._replace(labels=labels)))


def _chosen_by_one(program: Program) -> Program:
    """A lone image gets its own branch's operations, which fuse with those around them."""
    spliced: list[Operation] = []
    for operation in program:
        choice = None
        if isinstance(operation, Branch) and not mixers_of([operation]):
            choice = _kernels.as_numbers([operation.choice])
        if choice and isinstance(operation, Branch):
            admit((), operation)
            spliced += _chosen_by_one(operation.programs[int(choice[0])])
        else:
            spliced.append(operation)
    return spliced


def _branch(branch: Branch, batch: Batch, dtype: torch.dtype | None) -> Batch:
    """A choice on a batch tensor, all of whose branches give one shape."""
    admit(batch.targets, branch)
    # Looking at the choices would stall an accelerator, so there each branch sees every sample.
    may_look = branch.choice.is_cpu and not torch.compiler.is_compiling()
    shared, labels = batch._replace(overwrite=False), unmixed_labels(branch, batch)
    images: Any = None
    targets: list[Any] = [None] * len(batch.targets)
    for number, program in enumerate(branch.programs):
        chosen, rows = branch.choice == number, None
        mixes = bool(mixers_of(program))
        if may_look and chosen.all():
            result = run(program, batch, dtype)
            return result if mixes else result._replace(labels=labels)
        if may_look and not chosen.any():
            continue
        if may_look and not mixes:
            rows = chosen.nonzero()[:, 0]
            result = _run_on_rows(program, shared, rows)
        else:
            result = run(program, shared)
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


def _run_on_rows(program: Program, batch: Batch, rows: Tensor) -> Batch:
    targets = tuple(target.taken(rows) for target in batch.targets)
    part = batch.holding(batch.images[rows])._replace(labels=None, targets=targets)
    return run(_rows_of(program, rows), part)
