"""Replaying the draws that were stored in format 3 or earlier, where sizes differ.

Those formats kept one seed for a list of differing sizes. Stages between which sizes differ formed
a *run*, whose draw was a few *units* for each stage: uniform numbers, mostly used as seeds. This
module takes random numbers in the order of those formats, and hands what they meant to today's
steps. Nothing else depends on that order.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._ops import steps
from .._ops.control import Arrival, CallModule, VaryingBranch
from .._ops.operation import Operation, Program, Spec
from .._ops.randomness import Source, private_generator
from .._ops.sizes import PossibleSizes
from .._ops.steps import Step
from .base import Stage, call_with_draw, parts
from .containers import Branching, Compose
from .deferring import common_fields, deferred, varying_step
from .geometry.base import Warping
from .geometry.iou_crop import IoUCrop
from .geometry.joining import Mosaic
from .geometry.rearrange import Crop, Cropping, Flip
from .geometry.resize import Resize, ResizedCrop
from .geometry.scaling import Letterbox, Rescaling, Unshaped
from .params import Params, misfit, unpack
from .rectangles import TRIES

Run = list[Stage]
_LAST_FORMAT = 3


def upgraded_program(stage: Stage, params: Params, spec: Spec, sides: Any) -> Program | None:
    """The operations of an old draw, or None if it has the form of today's."""
    if sides is None and not _has_other_form(stage):
        # These stages could give a batch only one size then, so one of them has changed since.
        if steps.has_varying_step(stage._own_step(spec)):
            raise misfit(params, spec)
        return None
    drawn = unpack(params, spec, sides)
    if sides is None:
        return _Replay(spec, stage).kept(stage, drawn)
    generator = private_generator(drawn, device=spec.device)
    source = Source(spec.samples, spec.device, generator, noise_dtype=spec.dtype)
    source.balances = params._format > 2
    return _Replay(spec, stage).seeded(stage._in_turn(), source, sides)


class _Replay:
    """Builds a program stage by stage. `spec` is what the next stage gets."""

    def __init__(self, spec: Spec, caller: Stage) -> None:
        self.spec, self._caller = spec, caller

    def kept(self, stage: Stage, drawn: Any) -> list[Operation]:
        """The draw for a batch, which is nested as the stages and their runs are."""
        is_called = self._is_called(stage)
        if isinstance(stage, Compose) and not is_called:
            groups: Sequence[Stage | Run] = stage._members()
            if _begins_run(stage):
                groups = _grouped(stage._in_turn(), self.spec)
            pairs = zip(groups, drawn, strict=True)
            return [each for group, own in pairs for each in self._kept_group(group, own)]
        if is_called and _has_other_form(stage):
            return self._old_call(stage, drawn)
        if _begins_run(stage):
            return self._kept_group([stage], drawn)
        if isinstance(stage, Letterbox):  # it draws nothing
            return self._sampled(stage, Source(self.spec.samples, self.spec.device))
        return self._through(stage._step(self.spec, self._caller), drawn)

    def seeded(self, stages: list[Stage], source: Source, sides: list[Any]) -> list[Operation]:
        """The draw for a list, whose first stages brought the images to one size."""
        program: list[Operation] = []
        length = _length_of_first_run(stages, self.spec)
        if length:
            groups = [stages[:length], *_grouped(stages[length:], self.spec)]
        else:
            program, length = self._one_resize(stages, source) or self._each(stages, source, sides)
            groups = _grouped(stages[length:], self.spec)
        for group in groups:
            if isinstance(group, list):
                program += self._run(group, [self._units(stage, source) for stage in group])
            elif _begins_run(group):  # a mosaic with hooks
                program += self._old_call(group, self._old_draw(group, source))
            else:
                program += self._sampled(group, source)
        return program

    def _kept_group(self, group: Stage | Run, drawn: Any) -> list[Operation]:
        if isinstance(group, list):
            return self._run(group, [units for part in drawn for units in part])
        return self.kept(group, drawn)

    def _through(self, tree: steps.Tree, drawn: Any) -> list[Operation]:
        self.spec = steps.output(tree, self.spec)
        return list(steps.operations(tree, drawn))

    def _sampled(self, stage: Stage, source: Source) -> list[Operation]:
        tree = stage._step(self.spec, self._caller)
        return self._through(tree, steps.draw(tree, source))

    def _is_called(self, stage: Stage) -> bool:
        return stage is not self._caller and stage._is_intercepted()

    def _old_call(self, stage: Stage, drawn: Any) -> list[Operation]:
        """A call of a stage with hooks, which is handed its draw in the old form."""
        shape = self.spec.shape
        result = self.spec = steps.output(stage._own_step(self.spec), self.spec)
        call = partial(call_with_draw, stage, None, _LAST_FORMAT)
        return [CallModule(shape, call, drawn, lambda: result.shape, stage._mixers())]

    def _old_draw(self, stage: Stage, source: Source) -> Any:
        """What `draw` gave for a batch, for a stage that holds a run."""
        own = _Replay(self.spec, stage)
        if not isinstance(stage, Compose):
            return ((own._units(stage, source),),)
        draws = []
        for group in _grouped(stage._in_turn(), self.spec):
            if isinstance(group, list):
                draws.append(([own._units(member, source) for member in group],))
            else:
                draws.append(steps.draw(group._step(own.spec), source))
            own._kept_group(group, draws[-1])
        return tuple(draws)

    # A list whose first stages were a resize and crops.

    def _one_resize(
        self, stages: list[Stage], source: Source
    ) -> tuple[list[Operation], int] | None:
        """The program and its length in stages. If it failed, it had still taken its numbers."""
        if self.spec.possible_sizes().are_signals:
            return None
        trial = _Replay(self.spec, self._caller)
        program = []
        for length, stage in enumerate(stages, 1):
            if stage._is_intercepted() or not _had_window(stage, trial.spec.possible_sizes()):
                return None
            units = None
            if stage._is_random and stage._is_training(self.spec):
                is_crop = isinstance(stage, Crop)
                units = source.cube(2).flip(1) if is_crop else _tries_and_place(source)
            if length > 1 and not isinstance(stage, Cropping):
                return None
            tree = stage._step(trial.spec)
            drawn = (units,) if units is not None else steps.draw(tree, source)
            program += trial._through(tree, drawn)
            size = trial.spec.possible_sizes().only_size
            if size:
                self.spec = trial.spec.of_size(size)
                return program, length
        return None

    # A list whose images each drew for themselves until their sizes agreed.

    def _each(
        self, stages: list[Stage], source: Source, sides: list[Any]
    ) -> tuple[list[Operation], int]:
        """The program, and its length in stages."""
        first = self.spec._replace(samples=1, sizes=None)
        specs = [first.of_size(each) for each in sides]
        length = 0
        trees: list[list[steps.Tree]] = [[] for _ in sides]
        while len({each.shape for each in specs}) > 1:
            for index, own in enumerate(trees):
                own.append(stages[length]._step(specs[index], self._caller))
                specs[index] = steps.output(own[-1], specs[index])
            length += 1
        one = source.of(1)
        programs = [steps.sample(own, one) for own in trees]

        def resolve(index: Tensor, samples: Arrival, targets: Sequence[Any]) -> Program:
            return programs[int(index[0])]

        def operations(indices: Tensor, step: Step) -> Program:
            return _by_row(step, indices, "a stored draw", resolve)

        channels, height, width = specs[0].shape
        result = self.spec.shaped((channels, height, width))
        step = varying_step(
            self.spec, (height, width), lambda source: None, operations, base=result
        )
        return self._through(step, torch.arange(len(sides), device=self.spec.device)), length

    # Runs.

    def _units(self, stage: Stage, source: Source) -> Any:
        """A stage's draw inside a run."""
        if self._is_called(stage):
            return source.cube(1)
        if isinstance(stage, Compose):
            return [self._units(member, source) for member in stage._members()]
        if not (stage._is_random and stage._is_training(self.spec)):
            return None
        if isinstance(stage, Branching):
            (choice,) = source.values([stage._choice], per_sample=stage.per_sample)
            return choice, [self._units(member, source) for member in stage._members()]
        if isinstance(stage, Flip):
            return source.values(stage._drawn_from)[0]
        if isinstance(stage, Mosaic):
            return stage._draw(source, self.spec)
        return source.cube(2 if isinstance(stage, Crop) else 1)

    def _run(self, stages: Run, units: Sequence[Any]) -> list[Operation]:
        program = [each for pair in zip(stages, units, strict=True) for each in self._in_run(*pair)]
        fixing = [stage for stage in stages if _fixes_size(stage, self.spec)]
        self.spec = self._unknown()
        if fixing:
            spec = self.spec._replace(mode=True)
            self.spec = self.spec.shaped(steps.output(fixing[-1]._own_step(spec), spec).shape)
        return program

    def _unknown(self) -> Spec:
        """With no sizes to check against, since the draw was accepted when it was made."""
        return self.spec._replace(sizes=PossibleSizes(), was_resized=True)

    def _in_run(self, stage: Stage, units: Any) -> list[Operation]:
        spec = self._unknown()
        if self._is_called(stage):
            return self._called_in_run(stage, _seeds(units))
        if isinstance(stage, Compose):
            pairs = zip(stage._members(), units, strict=True)
            return [each for pair in pairs for each in self._in_run(*pair)]
        if units is None and (stage._is_random or isinstance(stage, (Cropping, Resize, Letterbox))):
            tree = stage._own_step(spec._replace(mode=False))
            return list(steps.sample(tree, Source(spec.samples, spec.device)))
        spec = spec._replace(mode=True) if units is not None else spec
        if isinstance(stage, Branching):
            choice, draws = units
            pairs = zip(stage._members(), draws, strict=True)
            programs: list[Program] = [self._in_run(*pair) for pair in pairs]
            return [
                VaryingBranch(
                    **common_fields(_to_unknown_sizes(spec)),
                    mixers=stage._mixers(),
                    may_use_threads=False,
                    choice=choice,
                    programs=programs,
                )
            ]
        drawn = _todays_draw(stage, units)
        if drawn is not None:
            return list(steps.operations(stage._own_step(spec), drawn))
        # Any other stage drew for each sample from a seed, which was 0 if it is not random.
        seeds = torch.zeros(spec.samples, dtype=torch.int64, device=spec.device)
        seeds = seeds if units is None else _seeds(units)
        return self._from_seeds(
            stage, seeds, lambda own, source: steps.sample(stage._own_step(own), source)
        )

    def _called_in_run(self, stage: Stage, seeds: Tensor) -> list[Operation]:
        def call(own: Spec, source: Source) -> Program:
            if not _begins_run(stage):
                return steps.sample(stage._step(own), source)
            replay = _Replay(own, self._caller)
            return replay._old_call(stage, replay._old_draw(stage, source))

        return self._from_seeds(stage, seeds, call)

    def _from_seeds(self, stage: Stage, seeds: Tensor, sample: Any) -> list[Operation]:
        spec = self._unknown()

        def resolve(seeds: Tensor, samples: Arrival, targets: Sequence[Any]) -> Program:
            own = spec._replace(shape=samples.shape, sizes=None, samples=samples.count)
            generator = private_generator(int(seeds[0]))
            source = Source(
                own.samples, own.device, generator, noise_dtype=own.dtype, frames=own.frames
            )
            return sample(own, source)

        return _by_row(_to_unknown_sizes(spec), seeds, type(stage).__name__, resolve)


def _todays_draw(stage: Stage, units: Any) -> Any:
    """For the stages whose units were no seeds. None for any other."""
    if isinstance(stage, Flip):
        return (units,)
    if isinstance(stage, Crop):
        return (units.flip(1),)  # the top edge came first
    if isinstance(stage, Rescaling):
        return (stage._drawn_from[0]._quantile(units[:, 0]),)
    if isinstance(stage, IoUCrop):
        return _seeds(units)
    if isinstance(stage, ResizedCrop):
        cpu = torch.device("cpu")
        sources = [Source(1, cpu, private_generator(seed)) for seed in _seeds(units).tolist()]
        return (torch.cat([_tries_and_place(source) for source in sources]).to(units.device),)
    return units if isinstance(stage, Mosaic) else None


def _seeds(units: Tensor) -> Tensor:
    return (units[:, 0] * 2**53).long()


def _tries_and_place(source: Source) -> Tensor:
    return torch.cat([source.uniform(TRIES, 2).flatten(1), source.cube(2)], 1)


def _to_unknown_sizes(spec: Spec) -> Step:
    """A step that only lends its fields to an operation."""
    return varying_step(spec, PossibleSizes(), lambda source: None, lambda drawn, step: [])


def _by_row(step: Step, drawn: Tensor, name: str, resolve: Any) -> list[Operation]:
    """An operation that takes the samples one at a time, even if they have one size."""
    one_at_a_time = {"takes_any_sizes": False, "takes_one_clip": True, "may_use_threads": False}
    return list(deferred(step, drawn, name=name, mixers=[], resolve=resolve, **one_at_a_time))


def _had_window(stage: Stage, sizes: PossibleSizes) -> bool:
    """Whether it was a resize, or a crop with no padding that all the images were large for."""
    if isinstance(stage, Cropping):
        fits = bool((sizes.extremes >= sizes.extremes.new_tensor(stage._size)).all())
        return fits and not getattr(stage, "padding", 0)
    return isinstance(stage, (Resize, ResizedCrop))


def _has_other_form(stage: Stage) -> bool:
    """Whether even its draw for a batch tensor was nested otherwise than today's."""
    return any(isinstance(part, (Unshaped, Letterbox)) for part in parts(stage))


def _begins_run(stage: Stage) -> bool:
    return any(isinstance(part, Unshaped) for part in parts(stage))


def _fixes_size(stage: Stage, spec: Spec) -> bool:
    """Whether it gives one size whatever it gets."""
    unknown = spec._replace(sizes=PossibleSizes(), mode=True, was_resized=True)
    last = steps.last_step(stage._own_step(unknown))
    return last is not None and (not isinstance(last, Step) or last.gives_one_size)


def _grouped(stages: list[Stage], spec: Spec) -> list[Stage | Run]:
    groups: list[Stage | Run] = []
    while stages:
        first = stages[0]
        if _begins_run(first) and not (first._mixers() and first._is_intercepted()):
            length = _run_length(stages, spec)
            groups.append(stages[:length])
        else:
            length = 1
            groups.append(first)
        stages = stages[length:]
    return groups


def _run_length(stages: list[Stage], spec: Spec) -> int:
    """A run went on until the sizes were one, and then through flips, crops, and the warps that a
    crop followed."""
    ends = (length for length, stage in enumerate(stages, 1) if _fixes_size(stage, spec))
    length = next(ends, len(stages))
    for place, stage in enumerate(stages[length:], length):
        if not isinstance(stage, Warping) or stage._is_intercepted():
            break
        if isinstance(stage, Cropping) or (isinstance(stage, Flip) and place == length):
            length = place + 1
    return length


def _length_of_first_run(stages: list[Stage], spec: Spec) -> int:
    """A list began with a run if a stage that needed one came before the sizes agreed."""
    length = _run_length(stages, spec)
    for stage in stages[:length]:
        pads_to_fit = isinstance(stage, Letterbox) or (
            isinstance(stage, Crop) and stage.pad_if_needed
        )
        if _begins_run(stage) or pads_to_fit:
            return length
        if stage._mixers() or _fixes_size(stage, spec):
            break
    return 0
