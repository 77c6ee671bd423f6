"""Operations that hand the batch on: to one of several programs, to a user's code, or to
operations that can only be made once the samples' sizes are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from torch import Tensor

from .._core.labels import map_tensors, tensors_in
from .._core.tensors import Shape
from .bounds import UNBOUNDED, Bounds
from .mixing import DenseLabels, Mixer
from .operation import Operation, Program, Spec


@dataclass(eq=False)
class Branch(Operation):
    """Each sample runs the program that `choice` numbers. The programs are drawn for them all."""

    choice: Tensor
    programs: list[Program]
    per_sample: bool

    @property
    def is_affine(self) -> bool:  # type: ignore[override]
        return all(each.is_affine for program in self.programs for each in program)

    @property
    def result_shape(self) -> Shape:
        return self.programs[0][-1].result_shape if self.programs[0] else self.shape

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        programs = _mapped(self.programs, function)
        return replace(self, choice=function(self.choice), programs=programs)

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.choice, ())]


@dataclass(eq=False)
class Opaque(Operation):
    """A user's code, with the nest of tensors that was `drawn` for it. `trial()` finds the shape
    of its result."""

    function: Callable[..., Any]
    drawn: Any
    trial: Callable[[], Shape]
    is_affine = False
    is_opaque = True

    @property
    def result_shape(self) -> Shape:
        return self.trial()

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return []


@dataclass(eq=False)
class CallFunction(Opaque):
    """function(images, drawn). Whatever it draws itself comes from the first of `seeds`."""

    name: str
    may_move: bool
    seeds: Tensor | None = None
    advice: str = ""
    """What to use in its place beside targets, if that is known."""
    is_by_sample: bool = False
    """Whether it is known to treat each sample by itself, and to keep its size."""


@dataclass(eq=False)
class CallLinear(CallFunction):
    """A function that was checked to be affine in the images, and takes float64."""

    is_affine = True


@dataclass(eq=False)
class CallModule(Opaque):
    """function(images, drawn, labels=, **targets), which returns them as a stage does."""

    mixers: list[Mixer]


@dataclass(eq=False)
class Composite(Operation):
    """An operation whose effect depends on the targets or on each sample's size."""

    mixers: list[Mixer]
    is_affine = False


class Arrival(Protocol):
    """The samples as they reach an operation."""

    @property
    def count(self) -> int: ...
    @property
    def shape(self) -> Shape:
        """If their sizes differ, it has the largest sides."""

    @property
    def sizes(self) -> Tensor | None:
        """(B, 2), if they differ."""

    def result_sizes(self) -> Tensor: ...


@dataclass(eq=False)
class Varying(Composite):
    """An operation that takes or gives samples whose sizes may differ."""

    spec: Spec
    output: Callable[[], Spec]
    gives_one_size: bool
    may_use_threads: bool
    """False if it holds a user's code or something learnt."""

    @property
    def result_shape(self) -> Shape:
        return self.output().shape

    def takes(self, shape: Shape) -> bool:
        return len(shape) == 3


@dataclass(eq=False)
class Deferred(Varying):
    """The draw of the stage `name`. It holds no sizes, so its operations are made when it runs."""

    name: str
    drawn: Any
    resolve: Callable[[Any, Arrival, Sequence[Any]], Program]
    """From the draw, the samples and their targets to the operations."""
    takes_any_sizes: bool
    """If not, the samples come one at a time while their sizes differ."""
    example: Callable[[], Program] = list
    """Operations of the same kinds, by which targets are refused before any sample comes."""
    bounds_of: Callable[[Bounds], Bounds] | None = None
    """Those of the results of all its draws, if they are known."""
    needs_instances: bool = False
    takes_one_clip: bool = False
    """Whether the samples come one at a time even if they have one size, as they do where each
    has a seed of its own."""

    def fits_a_plan(self, samples: Arrival) -> bool:
        if self.takes_one_clip:
            return samples.count == self.spec.frames
        return self.takes_any_sizes or samples.sizes is None

    def bounds(self, given: Bounds) -> Bounds:
        return self.bounds_of(given) if self.bounds_of else UNBOUNDED

    def leaves_targets(self) -> bool:
        """Whether it is known to leave masks and instances as they are."""
        example = self.example()
        return bool(example) and not any(each.is_opaque or each.movements() for each in example)

    def resolved(self, samples: Arrival, targets: Sequence[Any]) -> Program:
        return self.resolve(self.drawn, samples, targets)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, drawn=map_tensors(function, self.drawn))

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(table, tuple(table.shape[1:])) for table in tensors_in(self.drawn)]


@dataclass(eq=False)
class VaryingBranch(Varying):
    """A `Branch` whose samples may differ in size, before it or after it."""

    choice: Tensor
    programs: list[Program]

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        programs = _mapped(self.programs, function)
        return replace(self, choice=function(self.choice), programs=programs)

    def rows(self) -> list[tuple[Tensor | None, Shape]]:
        return [(self.choice, ())]


def _mapped(programs: list[Program], function: Callable[[Tensor], Tensor]) -> list[Program]:
    return [[operation.mapped(function) for operation in program] for program in programs]


def mixers_of(program: Program) -> list[Mixer]:
    found: list[Mixer] = []
    for operation in program:
        if isinstance(operation, DenseLabels):
            found.append(operation.mixer)
        elif isinstance(operation, (CallModule, Composite)):
            found += operation.mixers
        elif isinstance(operation, Branch):
            found += [mixer for each in operation.programs for mixer in mixers_of(each)]
    return found
