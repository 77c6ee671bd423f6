"""Runs: consecutive stages between which the samples' sizes differ, as one step.

A run begins at a stage that `_begins_run`, and ends where the sizes are one again. Its draw is a
few coordinates for each stage, whose meaning depends on the size that the sample has there.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._core.errors import DimensionMismatchError, InvalidImageSizeError, SizesDifferError
from .._core.tensors import Shape
from .._ops import steps
from .._ops.mixing import Mixer
from .._ops.operation import Program, Spec, channels_last_error, is_channels_last
from .._ops.randomness import Source, private_generator
from .._ops.running.batch import Batch
from .._ops.running.sketches import Sides, Sketch
from .._ops.running.sketching import Sketched, tensors_in
from .._ops.steps import Step
from .arguments import is_ours, learnt


class Run:
    """It stands among stages as one of them."""

    _begins_run = False

    def __init__(self, stages: Sequence[Any]) -> None:
        # A stage that takes partners begins a part, and so sees them as the last part left them.
        starts = [at for at, stage in enumerate(stages) if not at or stage._mixers()]
        self.stages, stops = stages, [*starts[1:], len(stages)]
        self._parts = [stages[start:stop] for start, stop in zip(starts, stops, strict=True)]

    def _mixers(self) -> list[Mixer]:
        return [mixer for stage in self.stages for mixer in stage._mixers()]

    def _by_stage(self, drawn: Any) -> list[tuple[str, Any]]:
        names = [type(stage).__name__ for stage in self.stages]
        return list(zip(names, [each for part in drawn for each in part], strict=True))

    def _output(self, spec: Spec) -> Spec:
        return steps.output(self._step(spec), spec)

    def _step(self, spec: Spec, caller: Any = None) -> Step:
        name = type(next((s for s in self.stages if s._begins_run), self.stages[0])).__name__
        if len(spec.shape) != 3 or 1 in spec.shape[1:]:
            raise InvalidImageSizeError(
                f"{name} got samples of shape {spec.shape}. Pass images (B, C, H, W); to stretch "
                "a signal, use Zoom or ResizedCrop."
            )
        if spec.training is not False and is_channels_last(spec.shape):
            raise channels_last_error(name, spec.shape)
        sides, mixers = sides_after(self.stages, None), self._mixers()
        frames = [partial(frame, part, caller=caller) for part in self._parts]
        is_plain = all(map(_is_plain, self.stages))

        def draw(source: Source) -> Any:
            return tuple([units(part, source, spec, caller) for part in self._parts])

        def operations(drawn: Any) -> Program:
            return [Sketched(spec.shape, mixers, spec, frames, drawn, shape, not sides, is_plain)]

        def shape() -> Shape:
            if sides:
                return (spec.shape[0], *sides)
            if tensors_in(drawn := draw(Source(1, spec.device, private_generator(0)))):
                raise SizesDifferError(
                    f"After {name} each draw has a size of its own, and one size is needed here. "
                    "Follow it with Crop(size, pad_if_needed=True), Letterbox or "
                    "Resize((height, width))."
                )
            trial: Any = operations(drawn)[0]
            blank = torch.zeros(1, *spec.shape, dtype=spec.dtype, device=spec.device)
            return tuple(trial.perform(Batch(blank), [], None)[0].images.shape[1:])

        return Step(spec, draw, operations, None, lambda: spec.shaped(shape()))


def in_runs(stages: list[Any]) -> list[Any]:
    grouped, at = [], 0
    while at < len(stages):
        stage = stages[at]
        # The hooks of a stage that takes partners must see the whole batch.
        begins = stage._begins_run and not (stage._mixers() and stage._is_intercepted())
        length = run_length(stages[at:]) if begins else 1
        grouped.append(Run(stages[at : at + length]) if begins else stage)
        at += length
    return grouped


def run_length(stages: Sequence[Any]) -> int:
    """Until the sizes are one, and on through flips, crops, and the warps that a crop follows."""
    length, sides = 0, None
    while length < len(stages) and sides is None:
        length, sides = length + 1, stages[length]._sides_after(None)
    for at, stage in enumerate(stages[length:], length):
        if stage._in_a_run is None or stage._is_intercepted():
            break
        if stage._in_a_run == "crop" or (stage._in_a_run == "flip" and at == length):
            length = at + 1
    return length


def sides_after(stages: Sequence[Any], sides: Sides | None) -> Sides | None:
    for stage in stages:
        sides = stage._sides_after(sides)
    return sides


def units(stages: Sequence[Any], source: Source, spec: Spec, caller: Any = None) -> Any:
    return tuple(
        [
            source.cube(1) if _is_called(stage, caller) else stage._units(source, spec)
            for stage in stages
        ]
    )


def frame(stages: Sequence[Any], sketch: Sketch, drawn: Any, caller: Any = None) -> None:
    for stage, own in zip(stages, drawn, strict=True):
        if _is_called(stage, caller):
            by_its_step(stage, sketch, own, sketch.spec)
        else:
            stage._frame(sketch, own)


def by_its_step(stage: Any, sketch: Sketch, drawn: Any, spec: Spec) -> None:
    """A stage as it runs on any batch, on this one sample."""
    if stage._mixers():
        raise DimensionMismatchError(
            f"{type(stage).__name__} mixes images, whose sizes differ there. Bring them to one "
            "size first, with Crop(size, pad_if_needed=True), Letterbox or Resize((height, width))."
        )
    sketch.then(steps.sample(stage._step(spec), source_for(drawn, spec)))


def source_for(drawn: Any, spec: Spec) -> Source:
    """For one sample, whose first coordinate serves as a seed."""
    generator = private_generator(seed_in(drawn) if drawn else 0)
    return Source(1, spec.device, generator, noise_dtype=spec.dtype)


def seed_in(drawn: Sequence[float]) -> int:
    return int(drawn[0] * 2**53)


def _is_called(stage: Any, caller: Any) -> bool:
    return stage is not caller and stage._is_intercepted()


def _is_plain(stage: Any) -> bool:
    has_code = hasattr(stage, "fn") or stage._is_intercepted() or not is_ours(type(stage))
    return not has_code and not learnt(stage) and all(map(_is_plain, stage._members()))
