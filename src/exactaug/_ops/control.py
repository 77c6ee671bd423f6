"""Operations that hand the batch on: to one of several programs, or to a user's code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor

from .._core.tensors import Shape
from .mixing import DenseLabels, Mixer
from .operation import Operation, Program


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
        programs: list[Program] = [[each.mapped(function) for each in p] for p in self.programs]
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
    """What depends on the targets or on each sample's size, and so runs itself."""

    mixers: list[Mixer]
    is_affine = False

    def perform(self, batch: Any, rest: Program, dtype: Any) -> tuple[Any, Program]:
        """Returns the batch, and what it has left undone of the `rest`. If that is nothing, it may
        write `dtype`."""
        raise NotImplementedError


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
