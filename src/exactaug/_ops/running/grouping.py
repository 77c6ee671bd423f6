"""Running a few samples at a time: to save memory, or because their sizes differ."""

import math
from itertools import takewhile
from typing import Any

import torch

from ..._core.tensors import convert, memory_format
from ..._kernels.outputs import empty
from ..._kernels.pool import on_threads
from ..._kernels.rendering import images_of
from ..._kernels.sources import InMemory
from ..control import Deferred, Varying, mixers_of
from ..operation import Operation, Program
from ..planning import rows as plan_rows
from ..planning.plan import Plan
from ..resampling import Movement, Tiling
from ..sizes import actual_sizes_differ
from ..targets.base import joined
from ..targets.instances import Instances
from .batch import Batch
from .following import admit
from .progress import Advance, Progress, as_promised, for_rows, needs_the_whole_batch

_VALUES_AT_ONCE = 2**22
_VALUES_IN_A_GROUP = 2**23


def _group_size(plan: Plan) -> int:
    return max(torch.get_num_threads(), _VALUES_IN_A_GROUP // math.prod(plan.shape))


def length_in_groups(program: Program, progress: Progress) -> int:
    """How many operations to run on a group of samples at a time: those that take several passes
    over a large batch, as far as each sample keeps to itself."""
    plan, batch = progress
    if plan.backend != "numba" or plan.sizes is not None or plan.count < 2 * _group_size(plan):
        return 0
    if plan.recipe is not None and plan.recipe.partners is not None:
        return 0
    # Taking instance masks apart renders them, and so would change which pixels a tiny one keeps.
    if any(isinstance(target, Instances) and target.has_masks for target in batch.targets):
        return 0
    length = len(list(takewhile(_keeps_to_each_sample, program)))
    return length if length > 1 or plan.recipe is not None else 0


def _keeps_to_each_sample(operation: Operation) -> bool:
    if isinstance(operation, Movement) and operation.differing_sizes() is not None:
        return False
    if needs_the_whole_batch(operation) or isinstance(operation, (Varying, Tiling)):
        return False
    return not mixers_of([operation])


def in_groups(
    program: Program, progress: Progress, dtype: torch.dtype | None, advanced: Advance
) -> Progress:
    """So that the images between the passes never lie in memory for the whole batch."""
    plan, batch = progress
    size, targets = _group_size(plan), []
    images: Any = None
    for start in range(0, plan.count, size):
        rows = torch.arange(start, min(start + size, plan.count), device="cpu")
        own = plan_rows.consecutive(plan, rows)
        followers = tuple([target.taken(rows) for target in batch.targets])
        part = Progress(own, Batch(own.like, None, followers, False, batch.is_replay))
        done = advanced(for_rows(program, rows), part, dtype).finished(dtype)
        if images is None:
            shape, layout = (plan.count, *done.images.shape[1:]), memory_format(done.images)
            images = empty(shape, dtype or batch.working_dtype, layout)
        images[start : start + size] = convert(done.images, images.dtype)
        targets.append(done.targets)
    return Progress.of(batch.holding(images)._replace(targets=joined(targets)))


def fallback(program: Program, progress: Progress, advanced: Advance) -> tuple[Progress, Program]:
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
        return as_promised(first, _clip_by_clip(first, progress, advanced)), program[1:]
    results = [
        advanced(for_rows(program[:length], rows), progress.taken(rows), None).finished()
        for rows in torch.arange(plan.count, device="cpu").split(at_once)
    ]
    whole = _joined(progress.batch, results, has_targets=True)
    return as_promised(program[length - 1], whole), program[length:]


def _clip_by_clip(operation: Deferred, progress: Progress, advanced: Advance) -> Progress:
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
        program = [operation.mapped(lambda table: table[rows])]
        return advanced(program, Progress.of(own), None).finished()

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
