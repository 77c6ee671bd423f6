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
from .steps import AnyStep, Drawn, Fork, Step, Tree


def flat(tree: Tree, for_networks: bool = False) -> list[AnyStep]:
    """A network takes views of any size, and needs no exact nodes."""
    found: list[AnyStep] = []
    varying: list[AnyStep] = []
    for step in _leaves(tree):
        if isinstance(step, Fork):
            branches = [flat(branch, for_networks) for branch in step.branches]
            found.append(Fork(step.spec, step.choice, branches, step.per_sample, step.in_eval))
        elif not step.is_varying:
            found.append(step)
        else:
            varying.append(step)
            if step.gives_one_size:
                found.append(_bundled(varying, for_networks))
                varying = []
    return [*found, _bundled(varying, for_networks)] if varying else found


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


def _bundled(parts: list[AnyStep], for_networks: bool) -> Step:
    """One step for several. If their outcomes are finitely many, the engines can list them."""
    spec = parts[0].spec
    result = steps.output(parts, spec)
    result = result if for_networks else of_one_size(result)
    each = _distributions(parts)
    is_listed = each is not None and (for_networks or None not in [it._atoms() for it in each])
    # The fixed one gives the batch's size to steps that draw nothing.
    distributions = (fixed(0), *(each or ())) if is_listed else None

    def draw(source: Source) -> Any:
        return source.values(distributions) if distributions else steps.draw(parts, source)

    def unbundled(drawn: Any) -> Drawn:
        return parts, _nested(parts, iter(drawn[1:])) if distributions else drawn

    def operations(drawn: Any) -> Program:
        return steps.operations(*unbundled(drawn))

    name = " with ".join(filter(None, [getattr(part, "name", "") for part in parts]))
    fields: Any = {"name": name, "unbundled": unbundled}
    return Step(spec, draw, operations, distributions, lambda: result, **fields)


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
