"""The numbers in a draw that a person can read, stage by stage."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.labels import tensors_in
from .steps import Fork, Step, Tree

_MOST_VALUES_OF_A_ROW = 8
_LEAST_SEED = 2**24


class StageValues(NamedTuple):
    """What one stage has drawn for B samples."""

    name: str
    values: list[Tensor]
    """A (B,) for each random number. Noise and seeds are left out."""
    applies: Tensor
    """(B,), false where a choice took another branch."""


def stage_values(tree: Tree, drawn: Any, applies: Tensor) -> Iterator[StageValues]:
    """For each stage of the tree that is switched on."""
    if drawn is None:
        return
    if not isinstance(tree, (Step, Fork)):
        for part, own in zip(tree, drawn, strict=True):
            yield from stage_values(part, own, applies)
    elif (fork := tree if isinstance(tree, Fork) else tree.fork) is not None:
        choice, draws = drawn
        for number, (branch, own) in enumerate(zip(fork.branches, draws, strict=True)):
            yield from stage_values(branch, own, applies & (choice.cpu() == number))
    elif isinstance(tree, Step) and tree.unbundled is not None:
        yield from stage_values(*tree.unbundled(drawn), applies)
    elif isinstance(tree, Step) and tree.name:
        yield StageValues(tree.name, _random_numbers(tree, drawn), applies)


def _random_numbers(step: Step, drawn: Any) -> list[Tensor]:
    tables = [table.detach().cpu() for table in tensors_in(drawn)]
    if step.distributions is not None:
        pairs = zip(tables, step.distributions, strict=True)
        return [values for values, distribution in pairs if distribution._is_random()]
    rows = [table.reshape(len(table), -1) for table in tables]
    short = [each for each in rows if each.shape[1] <= _MOST_VALUES_OF_A_ROW]
    return [column for each in short for column in each.T if column.double().max() < _LEAST_SEED]


def described(tree: Tree, drawn: Any, row: int, count: int) -> str:
    """One of `count` samples' draw, such as "Rotate at 12.5, HorizontalFlip at 1"."""
    parts = []
    for name, values, applies in stage_values(tree, drawn, torch.ones(count, dtype=torch.bool)):
        numbers = [f"{float(each[row]):.4g}" for each in values]
        if applies[row]:
            shown = f"({', '.join(numbers)})" if numbers[1:] else "".join(numbers)
            parts.append(f"{name} at {shown}" if numbers else name)
    return ", ".join(parts) or "no augmentation"
