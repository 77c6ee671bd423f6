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
from .._core.tensors import Shape, is_recording
from .control import Branch, Deferred, mixers_of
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
    """Finds the spec of its result, for which a user's function may have to be tried."""
    exact_nodes: Callable[[Distribution, int], Nodes | None] = lambda each, position: atoms(each)
    """For the distribution at a position, nodes that give the mean and covariance to round-off."""
    parts: Callable[[], Sequence["AnyStep"]] = list
    """Steps of fewer parameters that, in turn, do the same."""
    slides: Callable[[], Sequence["Slide"]] = list
    """A mixture that does the same, if the step holds a uniform shift over several pixels."""
    unfolded: Callable[[], Sequence["Step"]] | None = None
    """Given if its operations are those of other steps in turn, which the engines take instead."""
    sides: list[Shape] | None = None
    """The sides that the draw depends on, if not the image's."""
    mixer: Mixer | None = None
    """Given if the draw is that mixer's."""
    called: "Tree | None" = None
    """For a step that calls a stage with hooks: the stage's own tree, whose draw it has."""
    is_varying: bool = False
    """Whether its operations depend on each sample's size when they run."""
    gives_one_size: bool = True
    """Whether all samples have one size after it, whatever is drawn."""
    fork: "Fork | None" = None
    """For a choice that `is_varying`: the fork whose draw it has."""
    is_costly: bool = False
    """Whether its operations have values for each pixel, which only the chosen rows should get."""
    name: str = ""
    """That of its stage, for messages."""
    unbundled: Callable[[Any], tuple["Tree", Any]] | None = None
    """Given if it stands for several steps: from its draw to their tree and that tree's draw."""

    @cached_property
    def example(self) -> Program:
        """The operations of one draw. Every other draw gives the same kinds."""
        with torch.no_grad():
            return sample(self, Source(1, self.spec.device, private_generator(0)))

    @property
    def operation(self) -> Operation | None:
        """The `example`, if that is a single operation."""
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
        """The number of each sample's branch, and the draws of all the branches."""
        if not (self.choice._is_random() or source.has_points):
            source.uniform()  # stored seeds count on a number for each choice
        (choice,) = source.values([self.choice], per_sample=self.per_sample)
        pairing = _shared_pairing(self) if source.balances and self.per_sample else None
        if pairing is None:
            return choice, draw(self.branches, source)
        # Balanced mixing uses every image about once. The branches must not each arrange their own
        # partners for that: one arrangement serves them all, so the partners are one permutation.
        source.balances = False
        drawn = choice, draw(self.branches, source)
        source.balances = True
        kept = _kept_shares(self, drawn)[:: source.frames]
        partners, rows = _kernels.arrangement(source.of_clips().uniform(3), kept, pairing)
        partners = source.for_frames(partners, are_places=True)
        return _arranged(self, drawn, partners, source.for_frames(rows, are_places=True))

    def operations(self, drawn: Any) -> Program:
        if drawn is None:
            return self.in_eval()
        choice, draws = drawn
        lone = _kernels.as_numbers([choice])
        programs = [
            _on_demand(*pair, is_idle=bool(lone and lone[0] != number))
            for number, pair in enumerate(zip(self.branches, draws, strict=True))
        ]
        return [Branch(self.spec.shape, choice, programs, self.per_sample)]


AnyStep = Step | Fork
Steps = Sequence[AnyStep]
Tree = AnyStep | Sequence["Tree"]
Drawn = tuple[Tree, Any]
"""A tree and its draw."""


def draw(tree: Tree, source: Source) -> Any:
    if isinstance(tree, (Step, Fork)):
        return tree.draw(source)
    return tuple([draw(each, source) for each in tree])


def operations(tree: Tree, drawn: Any) -> Program:
    if isinstance(tree, (Step, Fork)):
        return tree.operations(drawn)
    return [each for pair in zip(tree, drawn, strict=True) for each in operations(*pair)]


def _on_demand(tree: Tree, drawn: Any, is_idle: bool) -> Program:
    """The `operations` of a branch. Those of a costly step wait until its rows are known. If a lone
    sample leaves the branch idle, any of the same kinds will do."""
    if isinstance(tree, Fork):
        if is_idle and drawn is not None:
            programs = [
                _on_demand(*pair, True) for pair in zip(tree.branches, drawn[1], strict=True)
            ]
            return [Branch(tree.spec.shape, drawn[0], programs, tree.per_sample)]
        return tree.operations(drawn)
    if not isinstance(tree, Step):
        pairs = zip(tree, drawn, strict=True)
        return [each for pair in pairs for each in _on_demand(*pair, is_idle)]
    step = tree
    if is_idle and step.distributions is not None and step.called is None:
        return step.example
    if not step.is_costly or drawn is None or is_recording():
        return step.operations(drawn)
    deferred = Deferred(
        step.spec.shape,
        mixers=[],
        spec=step.spec,
        output=lambda: output(step, step.spec),
        gives_one_size=True,
        may_use_threads=False,
        name="A branch",
        drawn=drawn,
        resolve=lambda rows, samples, targets: step.operations(rows),
        takes_any_sizes=False,
        example=lambda: step.example,
    )
    return [deferred]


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


def output_sides(tree: Tree, spec: Spec) -> Shape | None:
    """None unless all outputs have the same."""
    result = output(tree, spec)
    return tuple(result.shape[1:]) if result.sizes is None else result.sizes.only_size


def last_step(tree: Tree) -> AnyStep | None:
    if isinstance(tree, (Step, Fork)):
        return tree
    return next(filter(None, map(last_step, reversed(tree))), None)


def has_varying_step(tree: Tree) -> bool:
    if isinstance(tree, Step):
        return tree.is_varying
    return any(map(has_varying_step, tree.branches if isinstance(tree, Fork) else tree))


def sides_drawn_for(tree: Tree) -> list[Shape]:
    """The sides that each step's draw depends on. A replay must have the same, though it may have
    other channels."""
    if isinstance(tree, Step) and tree.is_varying:
        # It suits any sides, but values and seeds cannot stand in for each other.
        of_branches = sides_drawn_for(tree.fork) if tree.fork else []
        return [(tree.distributions is None,), *of_branches]
    if isinstance(tree, Step):
        return [tree.spec.shape[1:]] if tree.sides is None else tree.sides
    inside = tree.branches if isinstance(tree, Fork) else tree
    return [sides for each in inside for sides in sides_drawn_for(each)]


def _mixers_on_ways(tree: Tree) -> list[list[Mixer]]:
    """The mixers that a sample meets in turn, for each way through the tree that has any. Where
    several parts in a row mix, their ways are run together into one."""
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
    """Whether a sample can be mixed twice, or by code that we cannot see into. Only then does its
    distribution depend on how the draws of a batch go together."""
    has_hidden = any(
        isinstance(step, Step) and not step.mixer and mixers([step]) for step in walk(steps)
    )
    return has_hidden or any(len(way) > 1 for way in _mixers_on_ways(steps))


def _unwrapped(tree: Tree) -> Tree:
    """For a step that calls a stage with hooks, that stage's own tree."""
    if isinstance(tree, Step) and tree.called is not None:
        return tree.called
    return tree


def _shared_pairing(fork: Fork) -> str | None:
    """The pairing of the fork's mixers, if they all have one, balance, and never follow another."""
    ways = _mixers_on_ways(fork)
    if any(len(way) > 1 or way[0].independent for way in ways):
        return None
    pairings = {way[0].pairing for way in ways}
    return pairings.pop() if len(pairings) == 1 else None


def _kept_shares(tree: Tree, drawn: Any) -> Any:
    """The share of itself that each sample keeps, or None if nothing in the tree mixes. A mixer's
    draw begins with the partners and those shares."""
    tree = _unwrapped(tree)
    if drawn is None:
        return None
    if isinstance(tree, Step):
        return drawn[1] if tree.mixer else None
    if not isinstance(tree, Fork):
        shares = [_kept_shares(*pair) for pair in zip(tree, drawn, strict=True)]
        return next((share for share in shares if share is not None), None)
    choice, draws = drawn
    kept = None
    for number, pair in enumerate(zip(tree.branches, draws, strict=True)):
        share = _kept_shares(*pair)
        if share is not None:
            kept = torch.where(choice == number, share, 1.0 if kept is None else kept)
    return kept


def _arranged(tree: Tree, drawn: Any, partners: Tensor, rows: Tensor) -> Any:
    """The draw with these partners, and with the mixing choices, weights and boxes of `rows`.
    Stages that do not mix keep their own draws."""
    tree = _unwrapped(tree)
    if drawn is None or not _mixers_on_ways(tree):
        return drawn
    if isinstance(tree, Step):
        tables = [None if each is None else each.index_select(0, rows) for each in drawn[1:]]
        return partners, *tables
    if isinstance(tree, Fork):
        choice, draws = drawn
        return choice.index_select(0, rows), _arranged(tree.branches, draws, partners, rows)
    return tuple([_arranged(*pair, partners, rows) for pair in zip(tree, drawn, strict=True)])


def in_parts(steps: Steps) -> list[AnyStep]:
    """The steps, with each that has `parts` replaced by those."""
    found: list[AnyStep] = []
    for step in steps:
        parts = step.parts() if isinstance(step, Step) else []
        found += parts or [step]
    return found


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
    """Whether each step is one affine operation. Several that share a draw do not count, since the
    rules of integration take each to be independent."""
    leaves = [step for step in walk(steps) if isinstance(step, Step)]
    return all(step.operation is not None and step.operation.is_affine for step in leaves)


def mixers(steps: Steps) -> list[Mixer]:
    return mixers_of(examples(steps))


def shares_draws(steps: Steps) -> bool:
    return any(isinstance(step, Fork) and not step.per_sample for step in walk(steps))


def shape_after(steps: Steps, shape: Shape) -> Shape:
    return output(steps, steps[0].spec).shape if steps else shape
