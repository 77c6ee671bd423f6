"""What the rest of the library asks of a whole pipeline."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import DimensionMismatchError, InvalidArgumentError, TooLargeError
from .._core.tensors import LIMITS, as_images, check_finite, to_working, working_dtype
from .._ops.bounds import Bounds
from .._ops.extremes import bounds_after
from .._ops.mixing import DenseLabels
from .._ops.operation import Spec
from .._ops.randomness import Source, private_generator
from .._ops.running.batch import Batch
from .._ops.samples import read_input
from .._ops.samples.inputs import Input
from .._ops.samples.listed import ListInput
from .._ops.sizes import actual_sizes_differ
from .._ops.steps import sample
from .arguments import freeze, learnt
from .base import Stage, parts
from .calling import sampled
from .colour.linear import Normalize
from .containers import Compose, as_stage
from .custom import Custom
from .geometry.joining import Mosaic
from .geometry.padding import Pad
from .geometry.rearrange import Cropping, Flip
from .geometry.resize import Resizing
from .geometry.scaling import Letterbox, ScaleJitter
from .mixing import Mixing
from .parse import parse

_SIZED = (Cropping, Pad, Resizing, Letterbox, ScaleJitter, Mosaic)


def snapshot(aug: Any, learning: bool = False) -> Stage:
    """A private copy in training mode of a stage, a function, a pipeline's text, or None.

    With `learning`, and while gradients are on, it shares what is learnt with the original.
    Otherwise its strengths are plain numbers.
    """
    if aug is None:
        return Compose([])
    if isinstance(aug, str):
        return parse(aug)
    if not callable(aug) or isinstance(aug, type):
        raise InvalidArgumentError(
            f"aug is {aug!r:.200}. Pass a stage such as Rotate(15), a Compose of several, or None."
        )
    stage = as_stage(aug)
    functions = [part.fn for part in parts(stage) if isinstance(part, Custom)]
    for part in parts(stage):
        functions += [*part._forward_hooks.values(), *part._forward_pre_hooks.values()]
    shared: dict[int, Any] = {id(fn): fn for fn in functions if not isinstance(fn, nn.Module)}
    learning = learning and torch.is_grad_enabled()
    tensors = [each for part in parts(stage) for each in learnt(part)]
    shared |= {id(each): each for each in [*tensors, *(stage.parameters() if learning else ())]}
    try:
        twin = copy.deepcopy(stage, shared).train()
    except RecursionError:
        raise TooLargeError("aug is nested too deeply. List its stages side by side.") from None
    if tensors and not learning:
        for part in parts(twin):
            freeze(part)
    return twin


def in_eval(stage: Stage, images: Tensor) -> Tensor:
    """The pipeline in eval mode, as floats in the result's units, and not rounded."""
    batch = Batch(images, seed=0)
    source = Source(len(images), images.device)
    # No values are checked: a fit also sends rows through here that are not images.
    spec = Spec.of(images, False)
    result = to_working(sampled(Compose([stage])._turns(spec.scale), spec, source, batch).images)
    unit = stage._scale_after(spec.scale).reported_unit
    return result if unit == 1 else result * unit


def does_nothing_in_eval(stage: Stage, spec: Spec) -> bool:
    spec = spec._replace(samples=1, training=False)
    program = sample(stage._step(spec), Source(1, spec.device))
    return all(isinstance(operation, DenseLabels) for operation in program)


def as_batch(stage: Stage, images: Any) -> tuple[Tensor, bool]:
    """Images of one size as a batch, and whether it was a single one."""
    given = read_input(as_images(images), stage)
    sides = set(given.sides or ())
    if len(sides) > 1:
        raise DimensionMismatchError(
            f"images holds {len(sides)} sizes. Resize or crop them to one first."
        )
    return given.stacked(), given.is_single


def batches_of_one_size(stage: Stage, given: Input) -> list[tuple[Stage, Tensor]]:
    """Pipelines and batches whose outputs, one after another, have the distribution of this
    call."""
    if given.sides is None or not isinstance(given, ListInput):
        batch = given.stacked()
        check_finite("images", batch)
        return [(stage, batch)]
    images = [picture.read()[None] for picture in given.pictures]
    for position, image in enumerate(images):
        check_finite("images", image, position)
    if not stage._mixers() and all(1 not in sides for sides in given.sides):
        sizes = [list(stage._output(Spec.of(image)).shape[1:]) for image in images]
        if sizes.count(sizes[0]) < len(sizes):
            raise actual_sizes_differ(sizes)
        return [(stage, image) for image in images]
    # Partners need one batch, so the head becomes a function of each image's place in the list.
    head, tail = _split_at_mixing(stage, given)
    # A picture with a side of 1 would be taken for a signal if it were a tensor.
    pairs = zip(given.pictures, images, strict=True)
    items = [picture.item if 1 in picture.shape[1:] else image[0] for picture, image in pairs]

    is_tied = calls_functions(head) or not all(getattr(p, "per_sample", True) for p in parts(head))
    if not (is_tied or may_vary(head)):
        return [(tail, head(items, generator=private_generator(0)))]

    def at_places(places: Tensor) -> Tensor:
        # The engines tell by the shape of this draw whether the samples may share their own.
        seeds = Source(1 if is_tied else len(places), torch.device("cpu")).seeds()
        chosen = [items[place] for place in places.flatten().long().tolist()]
        return head(chosen, generator=private_generator(int(seeds[0]), device=places.device))

    places = torch.arange(len(images), dtype=head.dtype, device=given.like.device)
    return [(Compose([at_places, tail], tail.dtype), places.view(-1, 1, 1, 1))]


def _split_at_mixing(stage: Stage, given: Input) -> tuple[Compose, Compose]:
    """The stages before the first that mixes, which give floats, and the rest."""
    stages = stage._in_turn()
    value_range = None
    if len(stages) == 1 and isinstance(stages[0], Compose) and stages[0].value_range:
        value_range = stages[0].value_range
        stages = Compose(stages[0])._in_turn()
    taken = next((at for at, each in enumerate(stages) if each._mixers()), len(stages))
    head = Compose(stages[:taken], working_dtype(given.like.dtype), value_range=value_range)
    dtype: torch.dtype | None = stage._scale_after(given.scale).dtype
    if not may_saturate(stage, given.spec(), Bounds.of_any(given.like.dtype)):
        dtype = None
    tail = Compose(stages[taken:], dtype, value_range=None if normalises(head) else value_range)
    return head, tail


def may_saturate(stage: Stage, spec: Spec, given: Bounds) -> bool:
    """Whether the result is integers, and can lie beyond what those hold."""
    dtype = stage._scale_after(spec.scale).dtype
    if dtype not in LIMITS:
        return False
    return not bounds_after(stage._step(spec), given).lie_within(Bounds.of_any(dtype))


def without_mixing(stage: Stage) -> Stage:
    """A model's pipeline for predicting, on whatever scale the model was fitted."""
    stripped = Compose([snapshot(stage)])
    stripped._is_trusted = True
    for module in list(stripped.modules()):
        for name, child in list(module._modules.items()):
            if isinstance(child, Mixing):
                setattr(module, name, Compose([]))
    return stripped


def may_vary(stage: Stage) -> bool:
    """Whether it has a choice, or a stage that eval mode switches off."""
    return any(part._is_random and not isinstance(part, Compose) for part in parts(stage))


def calls_functions(stage: Stage) -> bool:
    return any(isinstance(part, Custom) or part._is_intercepted() for part in parts(stage))


def normalises(stage: Stage) -> bool:
    return any(isinstance(part, Normalize) for part in parts(stage))


def standardises(stage: Stage) -> bool:
    """Whether it widens the values. `Normalize(0, 255)` narrows them, to 0…1."""
    return any(isinstance(part, Normalize) and max(part._gains) > 1 for part in parts(stage))


def is_flip(stage: Stage) -> bool:
    return isinstance(stage, Flip)


def has_own_sizes(stage: Stage) -> bool:
    """Whether it crops or resizes to a size in pixels, which would not suit other images."""
    return any(isinstance(part, _SIZED) for part in parts(stage))
