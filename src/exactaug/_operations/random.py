"""Random operations: a pipeline's law for one frame, which is all that integration sees of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from .._laws import Choice, Law
from .._pixels import Shape
from .._quadrature import Nodes, atoms
from .._randomness import Source, private_generator
from .base import Frame, Operation, Program
from .control import Branch
from .mixing import MixLaw


@dataclass(eq=False)
class Step:
    """A draw and the operations that it means, both by the sampler's own code.

    Where the whole draw is one value from each of a few `laws`, it can be replaced by nodes;
    `exact_nodes(law, position)` are those that give the mean and covariance to round-off.
    `parts()` are steps with fewer laws each that, one after another, have this step's law.
    `slides()` is a mixture with that law too, if it holds a uniform shift over several pixels.
    """

    frame: Frame
    draw: Callable[[Source], Any]
    operations: Callable[[Any], Program]
    laws: tuple[Law, ...] | None = None
    exact_nodes: Callable[[Law, int], Nodes | None] = lambda law, position: atoms(law)
    parts: Callable[[], Sequence["Link"]] = list
    slides: Callable[[], Sequence["Slide"]] = list

    @cached_property
    def example(self) -> Program:
        """The operations of one draw. Every other draw gives the same kinds."""
        with torch.no_grad():
            return self.sample(Source(1, self.frame.device, private_generator(0)))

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

    frame: Frame
    choice: Choice
    branches: list[list["Link"]]
    per_sample: bool
    operation = None

    @property
    def possible(self) -> list[tuple[Any, list["Link"]]]:
        """The branches with their chances, which may be learnt tensors."""
        numbers, chances = self.choice._atoms()
        return [(p, self.branches[int(n)]) for n, p in zip(numbers, chances, strict=True)]

    def sample(self, source: Source) -> Program:
        (choice,) = source.values([self.choice], per_sample=self.per_sample)
        programs = [sample(branch, source) for branch in self.branches]
        return [Branch(self.frame.shape, choice, programs, self.per_sample)]


Link = Step | Fork
Links = Sequence[Link]


def sample(links: Links, source: Source) -> Program:
    return [operation for link in links for operation in link.sample(source)]


def in_parts(links: Links) -> list[Link]:
    return [part for link in links for part in (isinstance(link, Step) and link.parts()) or [link]]


def walk(links: Links) -> Iterator[Link]:
    """Every link, also inside forks."""
    for link in links:
        yield link
        for branch in link.branches if isinstance(link, Fork) else ():
            yield from walk(branch)


def examples(links: Links) -> list[Operation]:
    return [each for link in walk(links) if isinstance(link, Step) for each in link.example]


def holds(links: Links, kind: type[Operation]) -> bool:
    return any(isinstance(operation, kind) for operation in examples(links))


def is_affine(links: Links) -> bool:
    """Operations that share one draw do not count, since the rules take each to be independent."""
    steps = [link for link in walk(links) if isinstance(link, Step)]
    return all(step.operation is not None and step.operation.is_affine for step in steps)


def mix_laws(links: Links) -> list[MixLaw]:
    return [law for operation in examples(links) for law in operation.mix_laws]


def shares_draws(links: Links) -> bool:
    return any(isinstance(link, Fork) and not link.per_sample for link in walk(links))


def shape_after(links: Links, shape: Shape) -> Shape:
    if not links:
        return shape
    last = links[-1]
    if isinstance(last, Fork):
        return shape_after(last.branches[0], last.frame.shape)
    return last.example[-1].result_shape
