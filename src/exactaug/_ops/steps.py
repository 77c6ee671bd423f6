"""Random operations: a pipeline's distribution for one spec, which is all that integration sees of
it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from .._core.distributions import Choice, Distribution
from .._core.quadrature import Nodes, atoms
from .._core.tensors import Shape
from .control import Branch
from .mixing import Mixer
from .operation import Operation, Program, Spec
from .randomness import Source, private_generator


@dataclass(eq=False)
class Step:
    """A draw and the operations that it means, both by the sampler's own code.

    Where the whole draw is one value from each of a few `distributions`, it can be replaced by
    nodes; `exact_nodes(distribution, position)` are those that give the mean and covariance to
    round-off. `parts()` are steps with fewer distributions each that, one after another, have this
    step's distribution. `slides()` is a mixture with that distribution too, if it holds a uniform
    shift over several pixels.
    """

    spec: Spec
    draw: Callable[[Source], Any]
    operations: Callable[[Any], Program]
    distributions: tuple[Distribution, ...] | None = None
    exact_nodes: Callable[[Distribution, int], Nodes | None] = lambda distribution, position: atoms(
        distribution
    )
    parts: Callable[[], Sequence["AnyStep"]] = list
    slides: Callable[[], Sequence["Slide"]] = list

    @cached_property
    def example(self) -> Program:
        """The operations of one draw. Every other draw gives the same kinds."""
        with torch.no_grad():
            return self.sample(Source(1, self.spec.device, private_generator(0)))

    @property
    def operation(self) -> Operation | None:
        """Its example, if that is a single one."""
        return self.example[0] if len(self.example) == 1 else None

    def sample(self, source: Source) -> Program:
        return self.operations(self.draw(source))


class Slide(NamedTuple):
    """With `chance`, a window of what `step` gives, at one of `places` (down, across) that are
    equally likely. A view of the step thus stands for as many views of the window."""

    chance: float
    step: Step
    places: tuple[int, int]


@dataclass(eq=False)
class Fork:
    """One of `branches`, chosen by each sample for itself or by the batch."""

    spec: Spec
    choice: Choice
    branches: list[list["AnyStep"]]
    per_sample: bool
    operation = None

    @property
    def possible(self) -> list[tuple[Any, list["AnyStep"]]]:
        """The branches with their chances, which may be learnt tensors."""
        numbers, chances = self.choice._atoms()
        return [(p, self.branches[int(n)]) for n, p in zip(numbers, chances, strict=True)]

    def sample(self, source: Source) -> Program:
        (choice,) = source.values([self.choice], per_sample=self.per_sample)
        programs = [sample(branch, source) for branch in self.branches]
        return [Branch(self.spec.shape, choice, programs, self.per_sample)]


AnyStep = Step | Fork
Steps = Sequence[AnyStep]


def sample(steps: Steps, source: Source) -> Program:
    return [operation for step in steps for operation in step.sample(source)]


def in_parts(steps: Steps) -> list[AnyStep]:
    return [part for step in steps for part in (isinstance(step, Step) and step.parts()) or [step]]


def walk(steps: Steps) -> Iterator[AnyStep]:
    """Every step, also inside forks."""
    for step in steps:
        yield step
        for branch in step.branches if isinstance(step, Fork) else ():
            yield from walk(branch)


def examples(steps: Steps) -> list[Operation]:
    return [each for step in walk(steps) if isinstance(step, Step) for each in step.example]


def holds(steps: Steps, kind: type[Operation]) -> bool:
    return any(isinstance(operation, kind) for operation in examples(steps))


def is_affine(steps: Steps) -> bool:
    """Operations that share one draw do not count, since the rules take each to be independent."""
    steps = [step for step in walk(steps) if isinstance(step, Step)]
    return all(step.operation is not None and step.operation.is_affine for step in steps)


def mixers(steps: Steps) -> list[Mixer]:
    return [distribution for operation in examples(steps) for distribution in operation.mixers]


def shares_draws(steps: Steps) -> bool:
    return any(isinstance(step, Fork) and not step.per_sample for step in walk(steps))


def shape_after(steps: Steps, shape: Shape) -> Shape:
    if not steps:
        return shape
    last = steps[-1]
    if isinstance(last, Fork):
        return shape_after(last.branches[0], last.spec.shape)
    return last.example[-1].result_shape
