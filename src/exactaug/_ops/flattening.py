"""A tree of steps as the plain list that the engines integrate.

The engines need one shape between any two steps. So consecutive steps between which the sizes
differ are bundled into one.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from .._core.distributions import Distribution, fixed
from .._core.errors import DimensionMismatchError
from . import steps
from .operation import Program, Spec
from .randomness import Source
from .steps import AnyStep, Fork, Step, Tree


def flat(tree: Tree) -> list[AnyStep]:
    found: list[AnyStep] = []
    varying: list[AnyStep] = []
    for step in _leaves(tree):
        if isinstance(step, Fork):
            branches = [flat(branch) for branch in step.branches]
            found.append(Fork(step.spec, step.choice, branches, step.per_sample, step.in_eval))
        elif not step.is_varying:
            found.append(step)
        else:
            varying.append(step)
            if step.gives_one_size:
                found.append(_bundled(varying))
                varying = []
    return [*found, _bundled(varying)] if varying else found


def of_one_size(spec: Spec) -> Spec:
    """The spec with the one shape that all samples have. It is refused if there is none."""
    if spec.sizes is None:
        return spec
    size = spec.sizes.only_size
    if size is None:
        raise DimensionMismatchError(
            "Each draw of the pipeline has a size of its own, and one size is needed here. End "
            "it with Crop(size, pad_if_needed=True), Letterbox or Resize((height, width))."
        )
    return spec.of_size(size)


def _leaves(tree: Tree) -> Iterator[AnyStep]:
    if isinstance(tree, Step) and tree.unfolded is not None:
        yield from tree.unfolded()
    elif isinstance(tree, (Step, Fork)):
        yield tree
    else:
        for part in tree:
            yield from _leaves(part)


def _bundled(parts: list[AnyStep]) -> Step:
    """One step for several. If their outcomes are finitely many, the engines can list them."""
    spec = parts[0].spec
    result = of_one_size(steps.output(parts, spec))
    each = _distributions(parts)
    if each is None or any(distribution._atoms() is None for distribution in each):
        return Step(
            spec,
            lambda source: steps.draw(parts, source),
            lambda drawn: steps.operations(parts, drawn),
            output=lambda: result,
        )
    # The fixed one gives the batch's size to steps that draw nothing.
    distributions = (fixed(0), *each)

    def draw(source: Source) -> tuple[Tensor, ...]:
        return source.values(distributions)

    def operations(values: tuple[Tensor, ...]) -> Program:
        return steps.operations(parts, _nested(parts, iter(values[1:])))

    return Step(spec, draw, operations, distributions, lambda: result)


def _distributions(tree: Tree) -> list[Distribution] | None:
    """Those of the whole draw, in the order of `_nested`, if it is one value from each."""
    if isinstance(tree, Step) and tree.fork is None:
        return None if tree.distributions is None else list(tree.distributions)
    fork = tree.fork if isinstance(tree, Step) else tree
    if isinstance(fork, Fork):
        inside = _distributions(fork.branches)
        return [fork.choice, *inside] if inside is not None and fork.per_sample else None
    parts = [_distributions(part) for part in fork or ()]
    return None if None in parts else [each for part in parts for each in part or ()]


def _nested(tree: Tree, values: Iterator[Tensor]) -> Any:
    """The tree's draw, from a value for each of its `_distributions`."""
    if isinstance(tree, Step) and tree.fork is None:
        return tuple([next(values) for _ in tree.distributions or ()])
    fork = tree.fork if isinstance(tree, Step) else tree
    if isinstance(fork, Fork):
        return next(values), _nested(fork.branches, values)
    return tuple([_nested(part, values) for part in fork or ()])
