"""Running a program on a batch. Every operation passes its check here before any kernel.

Operations join the plan while they fit, and the plan is rendered when one does not. What no plan
can hold runs alone on a batch tensor or, while the sizes differ, on one sample at a time.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError
from ..._core.labels import map_tensors
from ..._core.tensors import choose, to_working
from ..._kernels.pool import on_threads
from ..._kernels.rendering import images_of
from ..._kernels.sources import InMemory
from ..control import Branch, Deferred, Varying, VaryingBranch, mixers_of
from ..mixing import DenseLabels
from ..operation import Operation, Program
from ..planning import rows as plan_rows
from ..planning.choices import without_choice
from ..planning.fusion import extended
from ..planning.plan import Plan
from ..sizes import actual_sizes_differ
from ..targets.base import joined, merge
from ..targets.instances import Instances
from .alone import run_alone
from .batch import Batch
from .following import admit, followed, unmixed_labels

_VALUES_AT_ONCE = 2**22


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
        if isinstance(operation, Branch) and (fused := _with_choice(plan, batch, operation)):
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


def _with_choice(plan: Plan, batch: Batch, branch: Branch) -> Progress | None:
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
        return _as_promised(operation, _branch_by_rows(operation, progress, None)), rest
    if isinstance(operation, Branch) and _may_take_rows(operation, plan):
        return _branch_by_rows(operation, progress, None if rest else dtype), rest
    if isinstance(operation, Deferred):
        return _fallback(program, progress)
    if plan.sizes is not None:
        assert plan.recipe is not None, "an empty plan holds whatever takes differing sizes"
        return Progress(plan.settled(), batch), program
    if plan.recipe is not None or plan.has_table:
        return Progress.of(progress.finished()), program
    runner: Any = _branch if isinstance(operation, Branch) else run_alone
    return Progress.of(runner(operation, batch, None if rest else dtype)), rest


def _fallback(program: Program, progress: Progress) -> tuple[Progress, Program]:
    """For a first operation that takes only one size, where the samples' sizes may differ.

    A few samples at a time go on until their sizes agree, so that a batch of photographs never lies
    in memory as floats at full size.
    """
    first = program[0]
    plan = progress.plan.with_table()
    assert isinstance(first, Deferred)
    if first.mixers:
        raise actual_sizes_differ(plan.result_sizes().long().tolist(), first.name)
    progress = Progress(plan, progress.batch)
    clip_values = first.spec.frames * math.prod(plan.shape)
    at_once = first.spec.frames * max(torch.get_num_threads(), _VALUES_AT_ONCE // clip_values)
    length = _length_until_one_size(program)
    if length == 1 or plan.count <= at_once:
        return _as_promised(first, _clip_by_clip(first, progress)), program[1:]
    results = [
        advanced(_rows_of(program[:length], rows), progress.taken(rows)).finished()
        for rows in torch.arange(plan.count, device="cpu").split(at_once)
    ]
    whole = _joined(progress.batch, results, has_targets=True)
    return _as_promised(program[length - 1], whole), program[length:]


def _clip_by_clip(operation: Deferred, progress: Progress) -> Progress:
    """The operation on one sample at a time, or on the frames of one clip."""
    plan, batch = progress
    admit(batch.targets, operation)
    frames = operation.spec.frames
    is_rendered = plan.recipe is not None
    images = plan.each() if is_rendered else images_of(plan.sources)
    # Taking the targets apart costs more than most operations do, so they wait if they can.
    has_targets = bool(batch.targets) and not operation.leaves_targets()

    def result_of(clip: int) -> Batch:
        rows = slice(clip * frames, (clip + 1) * frames)
        pixels = torch.stack(images[rows]) if frames > 1 else images[clip][None]
        own = Batch(pixels, overwrite=is_rendered, seed=batch.seed)
        if has_targets:
            numbers = torch.arange(rows.start, rows.stop, device="cpu")
            own = own._replace(targets=tuple([each.taken(numbers) for each in batch.targets]))
        return run([operation.mapped(lambda table: table[rows])], own)

    clips = range(plan.count // frames)
    if operation.may_use_threads and plan.like.is_cpu and not images[0].requires_grad:
        in_mode = torch.inference_mode(torch.is_inference_mode_enabled())(result_of)
        return _joined(batch, on_threads(in_mode, clips), has_targets)
    return _joined(batch, [result_of(clip) for clip in clips], has_targets)


def _joined(batch: Batch, parts: list[Batch], has_targets: bool) -> Progress:
    """The batch with the images of the `parts`, one after another, and their targets if they have
    them."""
    kinds = {(part.images.shape[1], part.images.dtype) for part in parts}
    if len(kinds) == 1:
        plan = Plan.of(InMemory([image for part in parts for image in part.images.unbind()]))
    else:
        plan = plan_rows.joined([Plan.of(part.images) for part in parts])
    targets = joined([part.targets for part in parts]) if has_targets else batch.targets
    return Progress(plan, batch._replace(images=plan.like, targets=targets))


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


def _as_promised(operation: Operation, progress: Progress) -> Progress:
    """A hook or a function may give other sizes than the operations after it were made for."""
    sizes = progress.plan.sizes
    if sizes is not None and isinstance(operation, Varying) and operation.gives_one_size:
        raise actual_sizes_differ(sizes.long().tolist())
    return progress


def _may_take_rows(branch: Branch, plan: Plan) -> bool:
    """Whether a compiled kernel can read each branch's rows where they lie. A user's code and
    mixing need a batch tensor in any case."""
    is_plain = not mixers_of([branch]) and not _holds_a_users_code(branch)
    return plan.backend == "numba" and branch.per_sample and len(plan.shape) == 3 and is_plain


def _holds_a_users_code(operation: Operation) -> bool:
    programs = operation.programs if isinstance(operation, Branch) else ()
    return operation.is_opaque or any(_holds_a_users_code(it) for each in programs for it in each)


def _branch_by_rows(
    branch: Branch | VaryingBranch, progress: Progress, dtype: torch.dtype | None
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
            part = advanced(program, progress)
            labels = map_tensors(partial(choose, chosen), part.batch.labels, labels)
            part = part.taken(rows)
        elif len(rows) == len(choice):
            part = advanced(program, progress, dtype)
        else:
            part = advanced(_rows_of(program, rows), progress.taken(rows), dtype)
        parts.append(part)
        order.append(rows)
    whole = parts[0]
    if len(parts) > 1:
        targets = joined([part.batch.targets for part in parts])
        plan = plan_rows.joined([part.plan for part in parts], dtype)
        whole = Progress(plan, whole.batch._replace(targets=targets))
        whole = whole.taken(torch.cat(order).argsort())
    return Progress(whole.plan, whole.batch._replace(labels=labels))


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
    shared = batch._replace(overwrite=False)  # no branch may overwrite what the next one reads
    labels = unmixed_labels(branch, batch)
    images: Any = None
    targets: list[Any] = [None] * len(batch.targets)
    for number, program in enumerate(branch.programs):
        chosen = branch.choice == number
        rows = None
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
