"""Drawing the stages that bring a list of images to one size."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError, ExactAugError, SizesDifferError
from .._core.tensors import Shape
from .._ops import steps
from .._ops.operation import Operation, Spec
from .._ops.randomness import Source
from .._ops.resampling import ResizeWindow, cropped
from .runs import Run, run_length


class Framing(NamedTuple):
    """Each image's box (B, 2, 2) comes out at its size (B, 2). A crop has no interpolation."""

    boxes: Tensor
    sizes: Tensor
    interpolation: str | None = None


def bring_to_one_size(
    pipeline: Any, given: Any, source: Source, spec: Spec
) -> tuple[list[Any], Spec]:
    """Gives the list its head. Returns the stages that are left, and the spec that they see."""
    stages, are_signals = pipeline._in_turn(), given.are_tensors and spec.shape[1] == 1
    if length := _sketched_head(stages):
        return [Run(stages[:length]), *stages[length:]], spec
    sides = torch.tensor(given.sides, dtype=source.dtype, device=spec.device)
    if not are_signals and (found := _as_one_resize(stages, sides, source, spec)):
        given.head, taken = found
        return stages[taken:], spec.shaped(given.head.result_shape)
    shapes = [(spec.shape[0], *each) for each in given.sides]
    taken, shape = sizing_stages(stages, shapes, spec)
    one, given.head = source.of(1), []
    for each in shapes:
        at = spec._replace(shape=each, samples=1)
        program: list[Operation] = []
        for stage in stages[:taken]:
            program += steps.sample(stage._step(at, pipeline), one)
            at = at.shaped(program[-1].result_shape) if program else at
        given.head.append(program)
    return stages[taken:], spec.shaped(shape)


def _sketched_head(stages: list[Any]) -> int:
    """How many stages make a run that takes the list, if a stage that needs one comes in time."""
    length = run_length(stages)
    for stage in stages[:length]:
        if stage._begins_run or stage._pads_to_fit:
            return length
        if stage._mixers() or stage._sides_after(None):
            break
    return 0


def sizing_stages(stages: list[Any], shapes: list[Shape], spec: Spec) -> tuple[int, Shape]:
    """How many stages it takes until the shapes are one, and which that is."""
    reached, taken = {shape: shape for shape in shapes}, 0
    while len(ends := sorted(set(reached.values()))) > 1:
        if taken == len(stages) or stages[taken]._mixers():
            first, other = (
                shapes.index(next(s for s in reached if reached[s] == end))
                for end in (ends[0], ends[-1])
            )
            error, where = (
                (SizesDifferError, "ends")
                if taken == len(stages)
                else (DimensionMismatchError, "mixes them")
            )
            raise error(
                f"images[{first}] is {ends[0]} and images[{other}] is {ends[-1]} where the "
                f"pipeline {where}. Bring them to one size with ResizedCrop, "
                "Resize((height, width)), Crop or CenterCrop"
                + ", or collate them with stack=False."
                * (taken == len(stages))
            )
        for start, shape in reached.items():
            try:
                reached[start] = stages[taken]._output(spec.shaped(shape)).shape
            except ExactAugError as error:
                raise type(error)(f"images[{shapes.index(start)}]: {error}") from None
        taken += 1
    return taken, ends[0]


def _as_one_resize(
    stages: list[Any], sides: Tensor, source: Source, spec: Spec
) -> tuple[ResizeWindow, int] | None:
    """A resize, crops, or the one and then the others, are drawn for all the images at once. Their
    sizes may differ in between."""
    windows, interpolation = ResizeWindow.windows_for(whole(sides), sides), None
    for taken, stage in enumerate(stages, 1):
        framing = None if stage._is_intercepted() else stage._framing(source, sides, spec)
        if framing is None or (framing.interpolation and taken > 1):
            break
        if framing.interpolation:
            windows = ResizeWindow.windows_for(framing.boxes, framing.sizes)
        else:
            windows = cropped(windows, framing.boxes[..., 0])
        sides, interpolation = framing.sizes, interpolation or framing.interpolation
        if (sides == sides[0]).all():
            height, width = map(int, sides[0].tolist())
            head = ResizeWindow(spec.shape, windows, (height, width), interpolation or "nearest")
            return head, taken
    return None


def whole(sides: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(sides), sides], 2)
