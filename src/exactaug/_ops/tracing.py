"""The movements that a program gives each sample, found with no work on pixels."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.tensors import Shape
from .control import Branch, CallFunction, CallModule, Deferred, VaryingBranch, mixers_of
from .mixing import DenseLabels, Mix
from .operation import Operation, Program
from .running.progress import for_rows
from .targets.base import Target, joined
from .targets.motion import Motion
from .whole import Average


class Leg(NamedTuple):
    """One movement of some samples."""

    rows: np.ndarray
    motion: Motion


class _Samples(NamedTuple):
    """Some samples on their way, as a deferred operation asks about them."""

    rows: np.ndarray
    channels: int
    sides: np.ndarray
    """(n, 2), each one's height and width."""
    targets: tuple[Target, ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.rows)

    @property
    def shape(self) -> Shape:
        return (self.channels, *self.sides.max(0).tolist())

    @property
    def sizes(self) -> Tensor | None:
        return None if (self.sides == self.sides[0]).all() else self.result_sizes()

    def result_sizes(self) -> Tensor:
        return torch.from_numpy(self.sides).double()

    def taken(self, places: Tensor) -> "_Samples":
        targets = tuple([target.taken(places) for target in self.targets])
        at = places.numpy()
        return _Samples(self.rows[at], self.channels, self.sides[at], targets)


def legs_of(
    program: Program, channels: int, sides: np.ndarray, targets: Sequence[Target] = ()
) -> tuple[list[Leg], np.ndarray]:
    """The legs in their order, and the outputs' sides, for inputs with these `sides` (B, 2).
    `targets` has the instances, if a crop depends on them."""
    legs: list[Leg] = []
    samples = _Samples(np.arange(len(sides)), channels, sides, tuple(targets))
    return legs, _through(program, samples, legs).sides


def _through(program: Program, samples: _Samples, legs: list[Leg]) -> _Samples:
    for operation in program:
        _check_has_a_way_back(operation)
        if isinstance(operation, (Branch, VaryingBranch)):
            choice = operation.choice.cpu()
            places = [
                (choice == number).nonzero()[:, 0] for number in range(len(operation.programs))
            ]
            samples = _in_parts(list(zip(operation.programs, places, strict=True)), samples, legs)
        elif isinstance(operation, Deferred):
            samples = _through_deferred(operation, samples, legs)
        else:
            samples = _moved(operation, samples, legs)
    return samples


def _through_deferred(operation: Deferred, samples: _Samples, legs: list[Leg]) -> _Samples:
    if operation.leaves_targets():
        return samples
    if operation.fits_a_plan(samples):
        return _through(operation.resolved(samples, samples.targets), samples, legs)
    clips = torch.arange(samples.count, device="cpu").split(operation.spec.frames)
    return _in_parts([([operation], places) for places in clips], samples, legs)


def _in_parts(parts: list[tuple[Program, Tensor]], samples: _Samples, legs: list[Leg]) -> _Samples:
    """Each program on the samples at its places."""
    parts = [(program, places) for program, places in parts if len(places)]
    done = [_through(for_rows(program, at), samples.taken(at), legs) for program, at in parts]
    whole = _Samples(
        np.concatenate([part.rows for part in done]),
        done[0].channels,
        np.concatenate([part.sides for part in done]),
        joined([part.targets for part in done]),
    )
    return whole.taken(torch.cat([places for _, places in parts]).argsort())


def _moved(operation: Operation, samples: _Samples, legs: list[Leg]) -> _Samples:
    sides = samples.sides
    movements: Any = operation.movements()
    for movement in movements:
        motion = Motion(movement)
        legs.append(Leg(samples.rows, motion))
        sides = motion.canvases[:, 1, ::-1].astype(int)
    targets = samples.targets
    for movement in movements:
        targets = tuple([target.moved(movement) for target in targets])
    channels = operation.result_shape[0] if operation.is_opaque else samples.channels
    return _Samples(samples.rows, channels, sides, targets)


def _check_has_a_way_back(operation: Operation) -> None:
    """That includes the branches that no sample takes, so that no draw decides."""
    if isinstance(operation, (Branch, VaryingBranch)):
        for each in chain(*operation.programs):
            _check_has_a_way_back(each)
        return
    if isinstance(operation, Mix) or _mixes(operation):
        cause = "The pipeline mixes samples, so an output has several inputs."
        advice = "Leave the mixing out."
    elif isinstance(operation, Average):
        cause = "AugMix averages copies that are moved differently."
        advice = "Use AutoAugment, RandAugment or TrivialAugment."
    elif isinstance(operation, CallFunction) and operation.may_move:
        cause = f"{operation.name} cannot say where it moves things."
        advice = operation.advice or "If it moves nothing, say so: ea.Function(fn, moves=False)."
    elif isinstance(operation, CallModule):
        cause = "A stage with hooks or a forward of its own cannot say where it moves things."
        advice = "Remove the hooks, or subclass ea.WarpStage, ea.BendStage or ea.PixelStage."
    else:
        return
    raise InvalidArgumentError(f"{cause} There is no way back from its output. {advice}")


def _mixes(operation: Operation) -> bool:
    """In eval mode a mixing stage only makes the labels dense, and a mosaic has one picture."""
    if isinstance(operation, Deferred) and operation.drawn is None:
        return False
    return not isinstance(operation, DenseLabels) and bool(mixers_of([operation]))
