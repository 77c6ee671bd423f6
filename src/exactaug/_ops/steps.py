"""Steps: the one description of a pipeline, which sampling and integration both read.

A stage becomes a step for one spec of its input. A choice between stages becomes a fork, and stages
in turn become a list. A draw is nested as that tree is.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _kernels
from .._core.distributions import Choice, Distribution
from .._core.quadrature import Nodes, atoms
from .._core.tensors import Shape
from .control import Branch, mixers_of
from .mixing import Mixer
from .operation import Operation, Program, Spec
from .randomness import Source, private_generator


@dataclass(eq=False)
class Step:
    """A draw, and the operations that it means. In eval mode a random stage draws None."""

    spec: Spec
    draw: Callable[[Source], Any]
    operations: Callable[[Any], Program]
    distributions: tuple[Distribution, ...] | None = None
    """Given if the whole draw is one value from each. Nodes can then stand in for the draw."""
    output: Callable[[], Spec] | None = None
    exact_nodes: Callable[[Distribution, int], Nodes | None] = lambda each, position: atoms(each)
    """For the distribution at a position, nodes that give the mean and covariance to round-off."""
    parts: Callable[[], Sequence["AnyStep"]] = list
    """Steps of fewer parameters that, in turn, do the same."""
    slides: Callable[[], Sequence["Slide"]] = list
    """A mixture that does the same, if the step holds a uniform shift over several pixels."""
    sides: list[Shape] | None = None
    """Those that the draw depends on, if not the image's."""
    mixer: Mixer | None = None
    """Given if the draw is that mixer's."""
    called: "Tree | None" = None
    """For a step that calls a stage with hooks: the stage's own tree, whose draw it has."""
    is_varying: bool = False
    """Whether its operations depend on each sample's size when they run."""
    gives_one_size: bool = True
    fork: "Fork | None" = None
    """For a choice that `is_varying`: the fork whose draw it has."""

    @cached_property
    def example(self) -> Program:
        """The operations of one draw. Every other draw gives the same kinds."""
        with torch.no_grad():
            return sample(self, Source(1, self.spec.device, private_generator(0)))

    @property
    def operation(self) -> Operation | None:
        """Its example, if that is a single one."""
        return self.example[0] if len(self.example) == 1 else None


class Slide(NamedTuple):
    """With `chance`, a window of what `step` gives, at one of `places` (down, across) that are
    equally likely. A view of the step thus stands for as many views of the window."""

    chance: float
    step: Step
    places: tuple[int, int]


@dataclass(eq=False)
class Fork:
    """One of `branches`, chosen by each sample for itself or by the batch. Each is a tree, and
    after `flat` a plain list of steps."""

    spec: Spec
    choice: Choice
    branches: list[Any]
    per_sample: bool
    in_eval: Callable[[], Program] = list
    operation = None

    @property
    def possible(self) -> list[tuple[Any, list["AnyStep"]]]:
        """The branches with their chances, which may be learnt tensors."""
        numbers, chances = self.choice._atoms()
        return [(p, self.branches[int(n)]) for n, p in zip(numbers, chances, strict=True)]

    def draw(self, source: Source) -> Any:
        if not (self.choice._is_random() or source.has_points):
            source.uniform()  # stored seeds count on a number for each choice
        (choice,) = source.values([self.choice], per_sample=self.per_sample)
        if not (source.balances and self.per_sample and (pairing := _shared_pairing(self))):
            return choice, draw(self.branches, source)
        # One arrangement for all the branches, so that the partners are one permutation.
        source.balances = False
        drawn, source.balances = (choice, draw(self.branches, source)), True
        kept = _kept(self, drawn)[:: source.frames]
        partners, rows = _kernels.arrangement(source.of_clips().uniform(3), kept, pairing)
        return _arranged(
            self, drawn, source.for_frames(partners, True), source.for_frames(rows, True)
        )

    def operations(self, drawn: Any) -> Program:
        if drawn is None:
            return self.in_eval()
        choice, draws = drawn
        programs = [operations(*pair) for pair in zip(self.branches, draws, strict=True)]
        return [Branch(self.spec.shape, choice, programs, self.per_sample)]


AnyStep = Step | Fork
Steps = Sequence[AnyStep]
Tree = AnyStep | Sequence["Tree"]


def draw(tree: Tree, source: Source) -> Any:
    if isinstance(tree, (Step, Fork)):
        return tree.draw(source)
    return tuple([draw(each, source) for each in tree])


def operations(tree: Tree, drawn: Any) -> Program:
    if isinstance(tree, (Step, Fork)):
        return tree.operations(drawn)
    return [each for pair in zip(tree, drawn, strict=True) for each in operations(*pair)]


def sample(tree: Tree, source: Source) -> Program:
    return operations(tree, draw(tree, source))


def output(tree: Tree, spec: Spec) -> Spec:
    """What comes out, if `spec` goes in. A user's function may be tried to find that out."""
    if isinstance(tree, Step):
        return tree.output() if tree.output else spec.shaped(tree.example[-1].result_shape)
    if isinstance(tree, Fork):
        return output(tree.branches[0], tree.spec)
    last = last_step(tree)
    return spec if last is None else output(last, last.spec)


def last_step(tree: Tree) -> AnyStep | None:
    if isinstance(tree, (Step, Fork)):
        return tree
    return next(filter(None, map(last_step, reversed(tree))), None)


def sides_drawn_for(tree: Tree) -> list[Shape]:
    """A replay must have these, though it may have other channels."""
    if isinstance(tree, Step) and tree.is_varying:
        # It suits any sides, but values and seeds cannot stand in for each other.
        of_branches = sides_drawn_for(tree.fork) if tree.fork else []
        return [(tree.distributions is None,), *of_branches]
    if isinstance(tree, Step):
        return [tree.spec.shape[1:]] if tree.sides is None else tree.sides
    inside = tree.branches if isinstance(tree, Fork) else tree
    return [sides for each in inside for sides in sides_drawn_for(each)]


def _mixers_on_ways(tree: Tree) -> list[list[Mixer]]:
    """Those that a sample meets in turn, for each way through the tree that has any."""
    tree = _unwrapped(tree)
    if isinstance(tree, Step):
        return [[tree.mixer]] if tree.mixer else []
    if isinstance(tree, Fork):
        return [way for branch in tree.branches for way in _mixers_on_ways(branch)]
    parts = list(filter(None, map(_mixers_on_ways, tree)))
    if len(parts) > 1:
        return [[mixer for ways in parts for way in ways for mixer in way]]
    return parts[0] if parts else []


def mixes_twice(steps: Steps) -> bool:
    """Only then does a sample's distribution depend on how the draws of a batch go together."""
    has_hidden = any(
        isinstance(step, Step) and not step.mixer and mixers([step]) for step in walk(steps)
    )
    return has_hidden or any(way[1:] for way in _mixers_on_ways(steps))


def _unwrapped(tree: Tree) -> Tree:
    return tree.called if isinstance(tree, Step) and tree.called is not None else tree


def _shared_pairing(fork: Fork) -> str | None:
    ways = _mixers_on_ways(fork)
    kinds = {None if way[1:] or way[0].independent else way[0].pairing for way in ways}
    return kinds.pop() if len(kinds) == 1 else None


def _kept(tree: Tree, drawn: Any) -> Any:
    """The share of itself that each sample keeps, or None if nothing in the tree mixes."""
    tree = _unwrapped(tree)
    if drawn is None or isinstance(tree, Step):
        return drawn[1] if drawn is not None and isinstance(tree, Step) and tree.mixer else None
    if not isinstance(tree, Fork):
        return next(
            (it for pair in zip(tree, drawn, strict=True) if (it := _kept(*pair)) is not None), None
        )
    kept = None
    for number, pair in enumerate(zip(tree.branches, drawn[1], strict=True)):
        if (share := _kept(*pair)) is not None:
            kept = torch.where(drawn[0] == number, share, 1.0 if kept is None else kept)
    return kept


def _arranged(tree: Tree, drawn: Any, partners: Tensor, rows: Tensor) -> Any:
    """With the choices, weights and boxes of `rows`. Other stages keep their own draws."""
    if drawn is None or not _mixers_on_ways(tree := _unwrapped(tree)):
        return drawn
    if isinstance(tree, Step):
        return partners, *[
            each if each is None else each.index_select(0, rows) for each in drawn[1:]
        ]
    if isinstance(tree, Fork):
        return drawn[0].index_select(0, rows), _arranged(tree.branches, drawn[1], partners, rows)
    return tuple([_arranged(*pair, partners, rows) for pair in zip(tree, drawn, strict=True)])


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
    leaves = [step for step in walk(steps) if isinstance(step, Step)]
    return all(step.operation is not None and step.operation.is_affine for step in leaves)


def mixers(steps: Steps) -> list[Mixer]:
    return mixers_of(examples(steps))


def shares_draws(steps: Steps) -> bool:
    return any(isinstance(step, Fork) and not step.per_sample for step in walk(steps))


def shape_after(steps: Steps, shape: Shape) -> Shape:
    return output(steps, steps[0].spec).shape if steps else shape
