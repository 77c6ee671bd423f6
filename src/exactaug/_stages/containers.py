"""Stages made of stages: one after another, one of several, and one or none."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, overload

import torch
from torch import Tensor, nn

from .._core.checks import chances, current, flag, interval
from .._core.distributions import Choice, coin, learnt_tensors
from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.scale import Scale, ValueRange
from .._core.tensors import IMAGE_DTYPES, LIMITS, common_dtype, white_of
from .._ops import steps
from .._ops.control import VaryingBranch
from .._ops.mixing import DenseLabels
from .._ops.operation import Program, Spec
from .._ops.randomness import Source
from .._ops.running.progress import Progress
from .._ops.sizes import any_of
from .._ops.steps import Fork, Step, Tree
from .._ops.workers import keep_in_step
from .arguments import CHANCE
from .base import Stage, parts
from .colour.rescale import rescaling
from .custom import Function, has_only_forward
from .deferring import SizesAfter, common_fields, varying_step
from .foreign.adoption import Containers, adopted
from .ranges import UNIT, UNKNOWN, UNSCALED, Demand, Values
from .rehearsal import Dtypes, Rehearsal

StageLike = Stage | Callable[[Tensor], Tensor]


class Container(Stage):
    """A stage with members. It keeps no steps, since they can change without its knowing."""

    stages: nn.ModuleList

    @property
    def _takes_any_rank(self) -> bool:  # type: ignore[override]
        return all(member._takes_any_rank for member in self._members())

    def _members(self) -> list[Stage]:
        stages: Any = self._modules["stages"]  # as `self.stages`, without the slow look-up
        members = list(stages._modules.values())
        # Nearly always they are as they were given, with nothing to adopt.
        for member in members:
            if getattr(type(member), "forward", None) is not Stage.forward:
                return [as_stage(each) for each in members]
        return members

    def _prepare_kernels(self, progress: Progress, dtype: torch.dtype) -> None:
        plan, batch = progress
        if plan.backend != "numba" or len(plan.shape) != 3:
            return
        kind = (batch.images.dtype, dtype, plan.shape[0], len(batch.targets))
        if kind in self._kept_steps:
            return
        self._kept_steps[kind] = True
        if any(map(_varies_its_kernels, parts(self))):
            _rehearsed(self, Rehearsal(batch, dtype), frozenset([batch.images.dtype]), True)

    def _text_of(self, argument: str) -> str:
        return repr(self._members()) if argument == "stages" else super()._text_of(argument)


class Compose(Container):
    """The stages one after another, rounded once at the end. It is indexed as a list is.

    Args:
        stages: A list of our stages, functions of a batch of floats, transforms of torchvision, or
            those of albumentations that move no pixels.
        dtype: The output's dtype. By default it is the input's, or float32 for integers that pass
            through `Normalize`.
        value_range: The pair of values that are black and white, for data in its own units. Fills,
            `Clamp`'s ends and `Normalize`'s statistics are then in those units, and so is a result
            that is not normalised. Strengths and thresholds are shares of the range.

    >>> aug = ea.Compose([ea.Rotate(15), ea.CutMix(num_classes=10)], dtype=torch.bfloat16)
    >>> images, labels = aug(torch.zeros(8, 3, 32, 32, dtype=torch.uint8), torch.arange(8))
    >>> images.dtype, labels.dtype
    (torch.bfloat16, torch.float32)
    """

    dtype: torch.dtype | None
    value_range: ValueRange | None
    _is_given_intensities = False
    """Whether its input has been brought from its `value_range` to 0…1 already, as in a fit. The
    output then stays on that scale."""

    def __init__(
        self,
        stages: Iterable[StageLike],
        dtype: torch.dtype | None = None,
        *,
        value_range: ValueRange | None = None,
    ) -> None:
        super().__init__(stages=stage_list("Compose", stages), dtype=dtype, value_range=value_range)

    def _configure(self) -> None:
        if self.dtype is not None and self.dtype not in IMAGE_DTYPES:
            raise InvalidArgumentError(
                f"Compose's dtype is {self.dtype!r}. Pass torch.uint8, torch.uint16, torch.int16 "
                "or a floating-point dtype."
            )
        self._range = None
        if self.value_range is not None:
            self._range = low, high = interval(self._named("value_range"), self.value_range)
            if low == high:
                raise InvalidArgumentError(
                    f"Compose's value_range is {self.value_range}. Pass black and then white, "
                    "which must be larger."
                )

    def _with_members(self, stages: Iterable[StageLike]) -> "Compose":
        """A pipeline of these stages that has its own dtype, range and mode."""
        other = Compose(stages, self.dtype, value_range=self.value_range)
        other.training = other.stages.training = self.training
        if self._is_given_intensities:
            other._is_given_intensities = True
        return other

    def __iter__(self) -> Iterator[Stage]:
        keep_in_step(self)
        return iter(self._members())

    def __len__(self) -> int:
        return len(self.stages)

    def __bool__(self) -> bool:
        return True  # an empty one is still a stage

    @overload
    def __getitem__(self, index: int) -> Stage: ...
    @overload
    def __getitem__(self, index: slice) -> "Compose": ...
    def __getitem__(self, index: int | slice) -> Stage:
        keep_in_step(self)
        if not isinstance(index, slice):
            return self._members()[index]
        return self._with_members(self._members()[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        is_slice = isinstance(index, slice)
        members = self._members()
        added: Any = stage_list("Compose", value if is_slice else [value])
        members[index] = added if is_slice else added[0]
        if not self.training:
            added.eval()
        stages = nn.ModuleList(members)
        stages.training = self.training
        self.stages = stages

    def __delitem__(self, index: int | slice) -> None:
        del self.stages[index]

    def _scale_within(self, scale: Scale) -> Scale:
        """The scale that its first member gets."""
        if self._range is None:
            return scale
        holds_intensities = scale.holds_intensities or self._is_given_intensities
        return scale._replace(value_range=self._range, holds_intensities=holds_intensities)

    def _closing(self, outer: Scale, last: Scale) -> tuple[Scale, float]:
        """From the scales before it and after its last member: the scale after it, and the gain on
        the working values that puts the result into the data's units."""
        if self.dtype is not None:
            _check_conversion(outer, last, self.dtype)
            last = last.converted(self.dtype)
        if self._range is None or last.value_range is None:
            return last, 1
        if outer.value_range is not None:
            return last._replace(value_range=outer.value_range), 1
        if last.holds_intensities:
            return Scale(last.dtype, 1, last.of_bytes), 1
        unit = white_of(last.dtype)
        return Scale(last.dtype, unit, last.of_bytes, is_reported_as_stored=True), last.unit / unit

    def _scale_after(self, scale: Scale) -> Scale:
        last = self._scale_within(scale)
        for member in self._members():
            last = member._scale_after(last)
        return self._closing(scale, last)[0]

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        ends = [values]
        if self._range is not None:
            ends = [Values(self._scale_within(values.scale), UNIT, values.are_noisy)]
        for member in self._members():
            if len(ends) == 1:
                ends = member._values_after(ends[0], demands, spec)
            else:
                ends = _distinct([member._values_after(end, demands, spec) for end in ends])
        if self.dtype is not None or self._range is not None:
            ends = [self._closed(values.scale, end) for end in ends]
        return [ends[0].begun(UNKNOWN)] if self._is_intercepted() else ends

    def _closed(self, outer: Scale, end: Values) -> Values:
        scale, _ = self._closing(outer, end.scale)
        stated = end.scale.value_range
        if stated is None or scale.value_range is not None or end.scale.holds_intensities:
            return end._replace(scale=scale)
        if scale.dtype in LIMITS:
            return Values(scale, UNSCALED if scale.unit == 1 else UNIT, end.are_noisy)
        return Values(scale, UNIT, end.are_noisy, ((stated[1] - stated[0], stated[0]),))

    def _by_stage(self, drawn: Any) -> list[tuple[str, Any]]:
        if not isinstance(drawn, tuple):  # a seed for calls of its hooks
            return super()._by_stage(drawn)
        pairs = zip(self._members(), drawn, strict=False)  # a range's end has a draw too
        return [row for member, own in pairs for row in member._by_stage(own)]

    def _members_on(self, scale: Scale) -> list[tuple[Stage, Scale]]:
        """Each member with the scale that reaches it, and then the end of any `value_range`."""
        turns = []
        last = self._scale_within(scale)
        for member in self._members():
            turns.append((member, last))
            last = member._scale_after(last)
        if self._range is not None:
            _, gain = self._closing(scale, last)
            turns.append((rescaling(gain), last))
        return turns

    def _own_step(self, spec: Spec) -> Tree:
        trees: list[Tree] = []
        for member, scale in self._members_on(spec.scale):
            spec = steps.output(trees[-1], spec) if trees else spec
            trees.append(member._step(spec.scaled(scale)))
        return trees

    def _turns(self, scale: Scale) -> list[tuple[Stage, Scale]]:
        turns = []
        for member, own_scale in self._members_on(scale):
            turns += member._turns(own_scale) if _opens(member) else [(member, own_scale)]
        return turns

    def _in_turn(self) -> list[Stage]:
        if self._range is not None:  # its members mean something else outside it
            return [self]
        stages = []
        for member in self._members():
            stages += member._in_turn() if _opens(member) else [member]
        return stages


def _opens(member: Stage) -> bool:
    return isinstance(member, Compose) and not member._is_intercepted()


def _check_conversion(outer: Scale, last: Scale, dtype: torch.dtype) -> None:
    """Refuse an integer `dtype` that would lose most of the values."""
    if dtype not in LIMITS or dtype == outer.dtype:
        return
    least, most = LIMITS[dtype]
    if last.value_range is not None:
        low, high = last.value_range
        if low < least or high > most:
            raise InvalidArgumentError(
                f"Compose's result is in the data's units, and {dtype} cannot hold the value_range "
                f"({low:g}, {high:g}). Pass dtype=torch.float32. For black and white at the ends "
                f"of uint8 or uint16, end the stages with Normalize({low:g}, {high - low:g})."
            )
    elif dtype == torch.int16 and last.unit != 1:
        raise InvalidArgumentError(
            "Compose's dtype is torch.int16, which has no scale of its own, but the images are "
            f"read as 0 to 1. To keep their numbers, pass value_range=(0, {min(last.unit, most)})."
        )


class Branching(Container):
    """One of several stages. A subclass sets `_choice`, the distribution of a member's number.

    Args:
        per_sample: Whether each sample chooses for itself. With False, one choice serves the batch.
    """

    per_sample: bool
    _choice: Choice

    def _configure(self) -> None:
        flag(self._named("per_sample"), self.per_sample)

    def _scale_after(self, scale: Scale) -> Scale:
        ends = [branch._scale_after(scale) for branch in self._members()]
        if ends.count(scale) == len(ends):
            return scale
        if any(end.value_range != scale.value_range for end in ends):
            raise InvalidArgumentError(
                f"{type(self).__name__} holds a Normalize within a value_range, so the samples "
                "would go on in different units. Put Normalize after the choice."
            )
        dtype = common_dtype([end.dtype for end in ends])
        is_reported = any(end.is_reported_as_stored for end in ends)
        return scale.converted(dtype)._replace(is_reported_as_stored=is_reported)

    def _likeliest(self) -> int:
        """The number of the member with the greatest chance."""
        numbers, shares = current(tuple(map(tuple, self._choice._atoms())))
        return int(numbers[shares.index(max(shares))])

    def _own_step(self, spec: Spec) -> Tree:
        branches = [member._step(spec) for member in self._members()]
        results = [steps.output(branch, spec) for branch in branches]
        self._check_channels(results)
        shapes = {result.shape for result in results}
        if len(shapes) > 1 or any(each.sizes is not None for each in (spec, *results)):
            return self._varying_step(spec, branches, results)
        resizing = branches if results[0].shape != spec.shape else []
        in_eval = partial(self._in_eval, spec, resizing)
        fork = Fork(spec, self._choice, branches, self.per_sample, in_eval)
        if self._is_training(spec):
            return fork
        sides = steps.sides_drawn_for(fork)
        return Step(
            spec, lambda source: None, fork.operations, None, lambda: results[0], sides=sides
        )

    def _check_channels(self, results: list[Spec]) -> None:
        """Sizes may differ from branch to branch, but the channels may not."""
        shaped = [pair for pair in zip(self._members(), results, strict=True) if not pair[1].sizes]
        for member, result in shaped[1:]:
            first_member, first = shaped[0]
            are_images = len(first.shape) == len(result.shape) == 3
            if result.shape == first.shape or (are_images and result.shape[0] == first.shape[0]):
                continue
            one, other = (
                repr(each).replace("Compose([])", "doing nothing")
                for each in (first_member, member)
            )
            raise DimensionMismatchError(
                f"{type(self).__name__}'s branches disagree on the output's channels: {one} gives "
                f"{first.shape} but {other} gives {result.shape}. Make them agree."
            )

    def _varying_step(self, spec: Spec, branches: list[Tree], results: list[Spec]) -> Tree:
        """Its step where the samples' sizes may differ, before the choice or after it."""
        if not self._is_training(spec):
            return self._varying_step_in_eval(spec, branches, results)
        fork = Fork(spec, self._choice, branches, self.per_sample)
        possible = [results[int(number)] for number in self._choice._atoms()[0]]

        def operations(drawn: Any, step: Step) -> Program:
            choice, draws = drawn
            programs = [steps.operations(*pair) for pair in zip(branches, draws, strict=True)]
            fields: Any = {"mixers": self._mixers(), "may_use_threads": self._is_plain()}
            return [
                VaryingBranch(**common_fields(step), **fields, choice=choice, programs=programs)
            ]

        after = _sizes_of_any(possible, spec, self.per_sample)
        step = varying_step(spec, after, fork.draw, operations, base=possible[0])
        step.fork = fork
        return step

    def _varying_step_in_eval(self, spec: Spec, branches: list[Tree], results: list[Spec]) -> Step:
        """Nothing if some branch leaves the size as it is, and else the likeliest branch."""
        has_idle = any(each.shape == spec.shape and each.sizes is spec.sizes for each in results)
        result = spec if has_idle else results[self._likeliest()]
        resizing = [] if has_idle else branches
        last = None if has_idle else steps.last_step(branches[self._likeliest()])
        return Step(
            spec,
            lambda source: None,
            lambda drawn: self._in_eval(spec, resizing),
            output=lambda: result,
            is_varying=spec.sizes is not None or (isinstance(last, Step) and last.is_varying),
            gives_one_size=result.sizes is None,
        )

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        ends = [member._values_after(values, demands, spec) for member in self._members()]
        return _distinct(ends) if self._is_training(spec) else [values]

    def _by_stage(self, drawn: Any) -> list[tuple[str, Any]]:
        if not isinstance(drawn, tuple):
            return super()._by_stage(drawn)
        pairs = zip(self._members(), drawn[1], strict=True)
        rows = [(f"  {name}", it) for member, own in pairs for name, it in member._by_stage(own)]
        return [(f"{type(self).__name__}'s branch", drawn[0]), *rows]

    def _in_eval(self, spec: Spec, resizing: list[Tree]) -> Program:
        """Its operations in eval mode. `resizing` has the branches if all change the size."""
        program = [DenseLabels(spec.shape, mixer) for mixer in self._mixers()[:1]]
        if not resizing:
            return program
        likeliest = resizing[self._likeliest()]
        return [*program, *steps.sample(likeliest, Source(spec.samples, spec.device))]


class OneOf(Branching):
    """One of `stages` for each sample, chosen at random.

    A mixing branch takes its partners from the whole batch. The branches may give different sizes.
    Eval mode does nothing, unless every branch changes the shape: then the likeliest one runs, in
    eval mode.

    Args:
        stages: A list of the stages to choose from, of any kind that `Compose` takes.
        weights: A number for each stage, to which its chance is in proportion. By default the
            chances are equal.

    >>> ea.OneOf([ea.MixUp(0.8), ea.CutMix()], weights=[1, 3])
    OneOf([MixUp(alpha=0.8), CutMix()], weights=(1, 3))
    """

    weights: Any

    def __init__(
        self,
        stages: Iterable[StageLike],
        weights: Any = None,
        *,
        per_sample: bool = True,
    ) -> None:
        super().__init__(stages=stage_list("OneOf", stages), weights=weights, per_sample=per_sample)

    def _configure(self) -> None:
        if not self.stages:
            raise InvalidArgumentError("OneOf's stages is empty. Pass at least one stage.")
        super()._configure()
        if isinstance(self.weights, tuple) and len(self.weights) != len(self.stages):
            raise InvalidArgumentError(
                f"OneOf's weights has {len(self.weights)} numbers for {len(self.stages)} stages. "
                "Pass one for each. To change the number of stages, set weights to None first."
            )
        shares = chances(self._named("weights"), current(self.weights), len(self.stages))
        self._choice = Choice(
            range(len(shares)), self.weights if learnt_tensors(self.weights) else shares
        )

    def _may_learn(self, argument: str) -> bool:
        return argument == "weights"


class Maybe(Branching):
    """Apply a stage to some of the samples, and leave the others as they are.

    Args:
        stage: The stage, of any kind that `Compose` takes.
        p: The chance that it is applied.

    >>> ea.Maybe(ea.GaussianBlur(1.0), 0.2)
    Maybe(GaussianBlur(1.0), 0.2)
    """

    _strengths: ClassVar = {"p": CHANCE}
    stage: Stage
    p: float

    def __init__(self, stage: StageLike, p: float, *, per_sample: bool = True) -> None:
        super().__init__(stage=as_stage(stage), p=p, per_sample=per_sample)
        self._nothing = Compose([])

    def _configure(self) -> None:
        super()._configure()
        self._choice = coin(self._named("p"), self.p, side=0)

    def _members(self) -> list[Stage]:
        return [self.stage, self._nothing]


def _varies_its_kernels(stage: Stage) -> bool:
    """Whether it is a choice, other than each sample's among mixers, which is always one mix."""
    if not isinstance(stage, Branching):
        return False
    leaves = [part for part in parts(stage) if not isinstance(part, Container)]
    return not (stage.per_sample and all(leaf._mixers() for leaf in leaves))


def _rehearsed(stage: Stage, rehearsal: Rehearsal, dtypes: Dtypes, is_last: bool) -> Dtypes:
    """The dtypes that a stage may hand on, once all inside it has run in those that reach it."""
    members = stage._members()
    if isinstance(stage, Branching):
        if not _varies_its_kernels(stage):
            return dtypes
        return frozenset().union(*[_rehearsed(it, rehearsal, dtypes, is_last) for it in members])
    if not isinstance(stage, Container):
        return rehearsal.of_stage(stage, dtypes, is_last)
    for place, member in enumerate(members, 1):
        dtypes = _rehearsed(member, rehearsal, dtypes, is_last and place == len(members))
    return dtypes


def as_stage(stage: Any) -> Stage:
    """A stage as it is, and another library's transform or any other callable as a stage."""
    if isinstance(stage, Stage):
        return Function(stage) if has_only_forward(stage) else stage
    ours = adopted(stage, Containers(Compose, Maybe, OneOf))
    return Function(stage) if ours is None else ours


def _sizes_of_any(results: list[Spec], spec: Spec, per_sample: bool) -> SizesAfter:
    """The sizes after a choice among branches with these results."""
    first = results[0]
    if all(each.sizes is None and each.shape == first.shape for each in results):
        return first.shape[1], first.shape[2]
    sizes = any_of([each.possible_sizes() for each in results], per_sample)
    are_signals = sizes.are_signals or (spec.sizes is None and 1 in spec.shape[1:])
    return replace(sizes.forgotten(), are_signals=True) if are_signals else sizes


def _distinct(groups: list[list[Values]]) -> list[Values]:
    each = [values for group in groups for values in group]
    return [values for place, values in enumerate(each) if values not in each[:place]]


def stage_list(owner: str, stages: Iterable[StageLike]) -> nn.ModuleList:
    if isinstance(stages, str) or not isinstance(stages, Iterable):
        raise InvalidArgumentError(
            f"{owner}'s stages is {stages!r}. Pass a list, such as [Rotate(15), MixUp()]."
        )
    return nn.ModuleList([as_stage(stage) for stage in stages])
