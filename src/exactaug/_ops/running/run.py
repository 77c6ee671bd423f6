"""Running a program on a batch. Every operation passes its check here before any kernel."""

import itertools
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.labels import map_tensors
from ..._core.tensors import convert, to_working
from ..control import Branch, CallFunction, CallLinear, CallModule, Composite, mixers_of
from ..mixing import DenseLabels, Mix
from ..operation import Operation, Program
from ..pixelwise import AddNoise, AddPolynomial, DropPixels, FillBox
from ..seeding import seeded
from ..targets.base import Target, choose, merge
from ..targets.instances import Instances, refuse_copies
from ..whole import Average, Retouch, Smear
from .batch import Batch
from .fusion import Pass, mixes_of


def run(program: Program, batch: Batch, dtype: torch.dtype | None = None) -> Batch:
    """In as few passes as the fused template allows. The last one may write `dtype` directly."""
    if Branch in map(type, program) and not batch.targets:
        program = _chosen_by_one(program)
    while program:
        batch, program = gathered(program, batch, fusing := Pass(batch.images))
        if fusing.recipe is None and isinstance(first := program[0], Composite):
            batch, program = first.perform(batch, program[1:], dtype)
        elif fusing.recipe is None:
            alone, *program = program
            batch = _ALONE[type(alone)](alone, batch, None if program else dtype)
        else:
            batch = batch.holding(fusing.finish(bool(batch.overwrite), None if program else dtype))
    return batch


def gathered(program: Program, batch: Batch, fusing: Pass) -> tuple[Batch, Program]:
    """Adds to the pass what fits. Returns the batch with its labels and targets through that, and
    the rest of the program."""
    for position, operation in enumerate(program):
        _check(operation, fusing, batch.is_replay)
        if not fusing.add(operation):
            return batch, program[position:]
        batch = _followed(operation, batch)
    return batch, []


def _check(operation: Operation, fusing: Pass, is_replay: bool) -> None:
    operation.check(fusing.images.shape[0], fusing.shape, fusing.images.device, is_replay)
    # A choice that is fused does not come through `run` again.
    for program in operation.programs if isinstance(operation, Branch) else ():
        for each in program:
            if each.is_opaque or each.shape != operation.shape:
                break
            _check(each, fusing, is_replay)


def _followed(operation: Operation, batch: Batch) -> Batch:
    """The batch with its labels and targets, but not its images, through a fusible operation."""
    labels, targets = batch.labels, batch.targets
    if isinstance(operation, Mix):
        labels, targets = operation.labels(labels), tuple([t.mixed(operation) for t in targets])
    elif isinstance(operation, Branch):
        labels = _unmixed_labels(operation, batch)
        for chosen, mix in mixes_of(operation):
            mixed = _followed(mix, batch)
            labels = map_tensors(partial(choose, chosen), mixed.labels, labels)
            pairs = zip(mixed.targets, targets, strict=True)
            targets = tuple([new.merged(old, chosen, None) for new, old in pairs])
    elif targets:
        movements: Any = operation.movements()
        for movement in movements:
            targets = tuple([target.moved(movement) for target in targets])
    else:
        return batch
    return batch._replace(labels=labels, targets=targets)


def _mix(mix: Mix, batch: Batch, dtype: torch.dtype | None) -> Batch:
    # The labels and targets come first: if one is refused, nothing is overwritten yet.
    batch = _followed(mix, batch)
    inplace = mix.mixer.inplace if batch.overwrite is None else batch.overwrite
    tables = (mix.partners, mix.blend_weights, mix.boxes)
    images = _kernels.mix(batch.images, *tables, dtype or batch.working_dtype, inplace)
    return batch._replace(images=images, overwrite=inplace or not images.requires_grad)


def _dense_labels(operation: DenseLabels, batch: Batch, _: Any) -> Batch:
    return batch._replace(labels=_unmixed_labels(operation, batch))


def _unmixed_labels(operation: Operation, batch: Batch) -> Any:
    """The labels of a sample that is not mixed: dense if any could be."""
    mixers = mixers_of([operation])
    return mixers[0].labels(batch.labels, batch.images.shape[0]) if mixers else batch.labels


def _add_noise(noise: AddNoise, batch: Batch, _: Any) -> Batch:
    return batch.holding(_kernels.add_noise(batch.images, noise.values, noise.sigmas))


def _add_polynomial(polynomial: AddPolynomial, batch: Batch, _: Any) -> Batch:
    curves = (polynomial.amounts[..., None] * polynomial.powers()).sum(1)
    return batch.holding(to_working(batch.images) + curves.to(batch.working_dtype)[:, None, None])


def _drop_pixels(dropout: DropPixels, batch: Batch, _: Any) -> Batch:
    return batch.holding(torch.where(dropout.dropped, 0, batch.images))


def _by_itself(
    operation: Average | FillBox | Retouch | Smear, batch: Batch, dtype: torch.dtype | None
) -> Batch:
    for target in batch.targets:
        _admit(target, operation)
    return batch.holding(operation.applied(batch.images, dtype))


def _chosen_by_one(program: Program) -> Program:
    """A lone image gets its own branch's operations, which fuse with those around them."""
    spliced: list[Operation] = []
    for each in program:
        is_lone = isinstance(each, Branch) and not mixers_of([each])
        choice = is_lone and _kernels.as_numbers([cast(Branch, each).choice])
        spliced += _chosen_by_one(cast(Branch, each).programs[int(choice[0])]) if choice else [each]
    return spliced


def _admit(target: Target, operation: Operation) -> None:
    """Also in the branches that no sample takes this time, so that no draw decides."""
    if isinstance(operation, Branch):
        for each in itertools.chain(*operation.programs):
            _admit(target, each)
    elif isinstance(operation, CallFunction) and operation.may_move:
        target.left_behind(operation.name)
    elif isinstance(operation, Average):
        name = next(iter(target.arguments()))
        raise InvalidArgumentError(
            f"AugMix averages copies that are moved differently, so {name} cannot follow it. "
            "Use AutoAugment, RandAugment or TrivialAugment."
        )
    elif isinstance(target, Instances):
        refuse_copies(operation)


def _branch(branch: Branch, batch: Batch, dtype: torch.dtype | None) -> Batch:
    for target in batch.targets:
        _admit(target, branch)
    # Looking at the choices would stall an accelerator, so there each branch sees every sample.
    may_look = branch.choice.is_cpu and not torch.compiler.is_compiling()
    shared, labels = batch._replace(overwrite=False), _unmixed_labels(branch, batch)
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
        if result.images.shape[1:] != (shape := branch.result_shape):
            raise DimensionMismatchError(
                f"A branch gave samples of shape {tuple(result.images.shape[1:])}, and not {shape} "
                "as before. A function whose output changes in size must stand outside branches."
            )
        images = merge(to_working(result.images), images, chosen, rows)
        pairs = zip(result.targets, targets, strict=True)
        targets = [new.merged(old, chosen, rows) for new, old in pairs]
    return batch.holding(images)._replace(labels=labels, targets=tuple(targets))


def _run_on_rows(program: Program, batch: Batch, rows: Tensor) -> Batch:
    targets = tuple(target.taken(rows) for target in batch.targets)
    part = batch.holding(batch.images[rows])._replace(labels=None, targets=targets)
    return run([each.mapped(lambda table: table.index_select(0, rows)) for each in program], part)


def _call_function(call: CallFunction, batch: Batch, _: Any) -> Batch:
    for target in batch.targets if call.may_move else ():
        target.left_behind(call.name)
    images, seed = _scratch(batch), batch.seed if call.seeds is None else int(call.seeds[0])
    with nullcontext() if seed is None else seeded(seed):
        result = call.function(images, call.drawn)
    if batch.targets and result.shape[2:] != images.shape[2:]:
        raise DimensionMismatchError(
            f"{call.name} resizes the images, and masks or instances cannot follow it. "
            "Use Crop or ResizedCrop."
        )
    # The result may be memory that the function keeps, so it is not for overwriting.
    return batch._replace(images=result, overwrite=False)


def _call_module(call: CallModule, batch: Batch, _: Any) -> Batch:
    keywords = {name: v for target in batch.targets for name, v in target.arguments().items()}
    with nullcontext() if batch.seed is None else seeded(batch.seed):
        images, *others = call.function(_scratch(batch), call.drawn, batch.labels, **keywords)
    labels = None if batch.labels is None else others.pop(0)
    targets = tuple(
        old.holding(new, tuple(images.shape[1:]))
        for old, new in zip(batch.targets, others, strict=True)
    )
    images = convert(images, batch.working_dtype)
    return batch._replace(images=images, labels=labels, targets=targets, overwrite=False)


def _scratch(batch: Batch) -> Tensor:
    """Float images that a user's code may change in place."""
    images = to_working(batch.images)
    return images.clone() if images is batch.images and not batch.overwrite else images


_ALONE: dict[type, Any] = {
    Mix: _mix,
    DenseLabels: _dense_labels,
    AddNoise: _add_noise,
    AddPolynomial: _add_polynomial,
    DropPixels: _drop_pixels,
    **dict.fromkeys((Average, FillBox, Retouch, Smear), _by_itself),
    Branch: _branch,
    CallFunction: _call_function,
    CallLinear: _call_function,
    CallModule: _call_module,
}
