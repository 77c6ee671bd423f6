"""How the operations that read few values for each pixel carry local moments.

A tail is built from its end, since what a step needs to be told depends on what follows it.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.quadrature import mean_and_variance
from ..._kernels.taps import Taps, axis_taps, gather
from ..._ops.mixing import Mix
from ..._ops.operation import Operation
from ..._ops.pixelwise import AddNoise, AddPolynomial, DropPixels, FillBox, Recolour
from ..._ops.resampling import Warp
from ..._ops.steps import AnyStep, Fork, Step, Steps, in_parts
from ..views.nodes import weighted_draws
from .boxes import cutmix_neighbours, erase_neighbours
from .dense import ColourRule
from .local import Local, Need, combined, white
from .mixing import blend_moments

_FARTHEST, _MOST_PAIRS, _LONGEST_SIDE = 3, 2**24, 8192


class State(NamedTuple):
    """`others` has for each pairing a partner's distribution, and the chance (G,) that there is
    one."""

    own: Local
    others: dict[str, tuple[Local, Tensor]]


class Tail(NamedTuple):
    """`carry` takes a state that has what `need` asks for, and a level of refinement."""

    need: Need
    carry: Callable[[State, int], State] = lambda state, level: state
    is_exact: bool = True
    values: int = 0
    """The most that a state holds for one image."""


def _joined(step: AnyStep, tail: Tail) -> Tail | None:
    first = _fork(step, tail.need) if isinstance(step, Fork) else _step(step, tail.need)
    if first is None:
        return None

    def carry(state: State, level: int) -> State:
        return tail.carry(_narrowed(first.carry(state, level), tail.need), level)

    values = max(first.values, tail.values, first.need.values(step.spec.shape))
    return Tail(first.need, carry, first.is_exact and tail.is_exact, values)


def through(steps: Steps, tail: Tail | None) -> Tail | None:
    """`steps` and then `tail`, or None if local moments cannot be carried through them."""
    for step in reversed(in_parts(steps)):
        tail = tail and _joined(step, tail)
    return tail


def _each(function: Callable[[Local], Local], state: State) -> State:
    others = {
        name: (function(distribution), chance)
        for name, (distribution, chance) in state.others.items()
    }
    return State(function(state.own), others)


def _narrowed(state: State, need: Need) -> State:
    return _each(
        lambda distribution: distribution.narrowed(need),
        state if need.partners else State(state.own, {}),
    )


def _fork(fork: Fork, after: Need) -> Tail | None:
    found = [(chance, through(branch, Tail(after))) for chance, branch in fork.possible]
    branches = [(chance, tail) for chance, tail in found if tail]
    if len(branches) < len(found) or (after.partners and not fork.per_sample):
        return None

    def carry(state: State, level: int) -> State:
        ends = [(p, tail.carry(_narrowed(state, tail.need), level)) for p, tail in branches]
        others = {
            name: (combined((p, end.others[name][0]) for p, end in ends), chance)
            for name, (_, chance) in ends[0][1].others.items()
        }
        return State(combined((p, end.own) for p, end in ends), others)

    need = Need(*map(max, zip(*[tail.need for _, tail in branches], strict=True)))
    is_exact = all(tail.is_exact for _, tail in branches)
    return Tail(need, carry, is_exact, max(tail.values for _, tail in branches))


def _step(step: Step, after: Need) -> Tail | None:
    operation = step.operation
    if isinstance(operation, Mix):
        return None if after.partners else _mixing(operation, after)
    if isinstance(operation, Recolour):
        return _colours(step, operation, after)
    if isinstance(operation, Warp):
        return _warp(step, after)
    rule = operation and _closed(operation, after)
    return Tail(after, lambda state, _: _each(rule, state)) if rule else None


def _closed(operation: Operation, need: Need) -> Callable[[Local], Local] | None:
    """For the operations that carry their own distribution."""
    shape = operation.shape

    def scaled(distribution: Local, variance: Tensor | float) -> Local:
        return distribution._replace(second=distribution.second * variance)

    def masked(distribution: Local, other: Local, both: Tensor) -> Local:
        both = both.to(distribution.mean)[None]
        return distribution.blended(other, both[:, need.rows, need.columns, None], both)

    def constant(values: tuple[float, ...], like: Tensor) -> Local:
        return need.certain(like.new_tensor(values)[:, None, None].expand(1, *shape))

    match operation:
        case AddNoise():
            mean, variance = mean_and_variance(operation.distribution)
            return lambda distribution: distribution.plus(
                scaled(white(shape, need, distribution.mean), mean**2 + variance)
            )
        case AddPolynomial():
            mean, variance = mean_and_variance(operation.distribution)
            powers = operation.powers()[:, None, None].expand(-1, *shape)
            level = need.certain(mean * powers.sum(0, keepdim=True))
            spread = variance * need.certain(powers).second.sum(0, keepdim=True)
            return lambda distribution: distribution.plus(
                level._replace(second=level.second + spread)
            )
        case DropPixels(chance=p) if not need.means:
            both = torch.full(
                (2 * need.rows + 1, 2 * need.columns + 1, 1, 1), p * p, dtype=torch.float64
            )
            both[need.rows, need.columns] = p
            return lambda distribution: masked(
                distribution, constant((0,), distribution.mean), both.expand(-1, -1, *shape[1:])
            )
        case FillBox() if not need.means and (1 in shape[1:] or max(shape[1:]) <= _LONGEST_SIDE):
            pairs = cache(
                lambda: erase_neighbours(operation.size_chances(), need.rows, need.columns)
            )
            if operation.seeds is not None:
                return lambda distribution: masked(
                    distribution, white(shape, need, distribution.mean), pairs()
                )
            return lambda distribution: masked(
                distribution, constant(operation.fill, distribution.mean), pairs()
            )
    return None


def _mixing(mix: Mix, after: Need) -> Tail | None:
    distribution, sides = mix.mixer, mix.shape[1:]
    if distribution.spatial_dims and (
        distribution.spatial_dims > 2 or after.means or max(sides) > _LONGEST_SIDE
    ):
        return None

    @cache
    def weights() -> tuple[Tensor, Tensor]:
        if distribution.spatial_dims:
            both = cutmix_neighbours(distribution, sides, after.rows, after.columns)
            return both[after.rows, after.columns], both
        mean, square = (
            torch.tensor(each, dtype=torch.float64) for each in blend_moments(distribution)
        )
        return mean.expand(sides), square.expand(1, 1, 1, 1)

    def carry(state: State, level: int) -> State:
        if not distribution.alpha:
            return state
        (other, chance), own = state.others[distribution.pairing], state.own
        weight, both = (each.to(own.mean) * chance.view(-1, *[1] * each.ndim) for each in weights())
        return State(own.blended(other, weight[:, None], both), {})

    return Tail(after._replace(partners=True), carry)


def _colours(step: Step, example: Recolour, after: Need) -> Tail:
    has_means = after.means or example.of_means is not None
    need = after._replace(joint=after.joint or not example.is_diagonal, means=has_means)

    def affine(colours: Recolour) -> tuple[Tensor, Tensor]:
        matrix = colours.matrix[0]
        offset = matrix.new_zeros(len(matrix)) if colours.offset is None else colours.offset[0]
        matrix = matrix.diag() if need.joint and matrix.ndim == 1 else matrix
        if not need.means:
            return matrix, offset
        none = torch.zeros_like(matrix)
        level = none if colours.of_means is None else colours.of_means.expand_as(matrix)
        rows = [torch.cat([matrix, level], 1), torch.cat([none, matrix + level], 1)]
        return torch.cat(rows), offset.repeat(2)

    @cache
    def maps(level: int) -> list[tuple[Tensor, Tensor]]:
        (draws,), weights, _ = weighted_draws(step, level)
        assert isinstance(draws, Recolour)
        rule = ColourRule(draws, weights)
        return [affine(each) for each in (rule.mean_map, *rule.deviations)]

    def recoloured(distribution: Local, level: int) -> Local:
        mean, *deviations = (distribution.mapped(*each) for each in maps(level))
        return mean._replace(second=sum([each.second for each in deviations], mean.second))

    def carry(state: State, level: int) -> State:
        return _each(lambda distribution: recoloured(distribution, level), state)

    return Tail(need, carry, weighted_draws(step, 1)[2])


def _warp(step: Step, after: Need) -> Tail | None:
    """Quarter turns, or a warp along the axes that is random on one of them at most."""
    (warp,), weights, is_exact = weighted_draws(step, 1)
    assert isinstance(warp, Warp)
    if not is_exact or warp.recipe().bends or (after.means and not warp.permutes):
        return None
    if warp.reach == "turn":
        return _turns(warp, weights, after._replace(rows=max(after[:2]), columns=max(after[:2])))
    matrices, need, along = warp.matrices.detach(), after, []
    varies = (matrices != matrices[0]).any(2).any(0)
    if matrices[:, 0, 1].any() or matrices[:, 1, 0].any() or varies.all():
        return None
    for axis, name in enumerate(("rows", "columns")):
        count, length = len(weights) if varies[1 - axis] else 1, warp.shape[1 + axis]
        outputs, reach = warp.sampling.size[axis], after[axis]
        if count * outputs * (2 * reach + 1) * warp.taps_per_pixel() > _MOST_PAIRS:
            return None
        line = warp.matrices[:count, 1 - axis]
        places = torch.arange(outputs, device=line.device) * line[:, 1 - axis, None] + line[:, 2:]
        if (
            outputs != length
            or places.requires_grad
            or (places != torch.arange(outputs).to(places)).any()
        ):
            shares = weights if varies[1 - axis] else torch.ones_like(weights[:1])
            along.append(
                Axis(axis, axis_taps(places, length, warp.sampling), shares, length, reach)
            )
            need = need._replace(**{name: along[-1].reach})  # type: ignore[arg-type]
    if max(need[:2]) > _FARTHEST:
        return None

    def moved(distribution: Local) -> Local:
        fill = distribution.mean.new_tensor(warp.sampling.fill or (0,)).expand(
            distribution.mean.shape[1]
        )
        same = torch.eye(len(fill)).to(fill) if need.joint else torch.ones_like(fill)
        # With a fill f, the map is M·(x − f) + f.
        distribution = distribution.mapped(same, -fill) if warp.sampling.fill else distribution
        for axis in along:
            distribution = axis.carry(distribution)
        return distribution.mapped(same, fill) if warp.sampling.fill else distribution

    return Tail(need, lambda state, _: _each(moved, state))


def _turns(warp: Warp, weights: Tensor, need: Need) -> Tail:
    def turned(distribution: Local, node: int) -> Local:
        one, pixels = warp.mapped(lambda table: table[node : node + 1]), math.prod(warp.shape[1:])
        mean, second = (
            gather(v.reshape(1, -1, pixels), one.taps()).view(v.shape) for v in distribution[:2]
        )
        # A pair's offset turns with the image.
        offsets = torch.arange(-need.rows, need.rows + 1, device=mean.device)
        x, y = (
            a * offsets + b * offsets[:, None] + need.rows for a, b, _ in one.matrices[0].long()
        )
        return Local(mean, second[:, y, x], need)

    def mixture(distribution: Local) -> Local:
        return combined((weight, turned(distribution, node)) for node, weight in enumerate(weights))

    return Tail(need, lambda state, _: _each(mixture, state))


class Axis:
    """Weighted draws of a resampling along one axis, as matrices on the means and on the pairs.
    The output's pairs reach `wanted` pixels, for which the input's must `reach` this far."""

    def __init__(self, axis: int, taps: Taps, weights: Tensor, length: int, wanted: int) -> None:
        (source, weight), outputs = taps, taps.source.shape[1]
        own = torch.arange(outputs, device=source.device)
        offsets = torch.arange(2 * wanted + 1, device=source.device)[:, None]
        other = (own + offsets - wanted).clamp(0, outputs - 1)
        weight = weight * (source >= 0)
        values = weight * weights[:, None, None]
        products = values[:, None, :, :, None] * weight[:, other][..., None, :]
        first = source[:, None, :, :, None].expand_as(products)
        gaps = source[:, other][..., None, :] - first
        counts = ((products != 0) | products.requires_grad) & (first >= 0) & (gaps + first >= 0)
        self.axis, self.wanted = axis, wanted
        self.reach = int((gaps.abs() * counts).max())
        self._outputs = outputs
        rows = (offsets * outputs + own)[None, :, :, None, None].expand_as(products)
        self._pairs = (
            rows[counts],
            ((gaps + self.reach) * length + first)[counts],
            products[counts],
        )
        self._singles = (
            own[:, None].expand_as(source).flatten(),
            source.clamp(min=0).flatten(),
            values.flatten(),
        )

    def carry(self, distribution: Local) -> Local:
        band, line = 1 + self.axis, 5 + self.axis
        mean = _applied(self._singles, distribution.mean.movedim(2 + self.axis, 0), self._outputs)
        second = distribution.second.expand(
            *distribution.second.shape[:5], *distribution.mean.shape[2:]
        ).movedim((band, line), (0, 1))
        second = _applied(self._pairs, second.flatten(0, 1), (2 * self.wanted + 1) * self._outputs)
        second = second.unflatten(0, (-1, self._outputs)).movedim((0, 1), (band, line))
        need = distribution.need._replace(**{("rows", "columns")[self.axis]: self.wanted})  # type: ignore[arg-type]
        return Local(mean.movedim(0, 2 + self.axis), second, need)


def _applied(entries: tuple[Tensor, Tensor, Tensor], values: Tensor, outputs: int) -> Tensor:
    """A sparse matrix, given by rows, columns and values, on the first axis."""
    places, shape = torch.stack(entries[:2]), (outputs, len(values))
    matrix = torch.sparse_coo_tensor(places, entries[2], shape, check_invariants=False).coalesce()
    return torch.sparse.mm(matrix, values.flatten(1).contiguous()).view(outputs, *values.shape[1:])
