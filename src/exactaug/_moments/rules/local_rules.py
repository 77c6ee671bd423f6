"""How the forms that read few values for each pixel carry local moments.

A tail is built from its end, since what a step needs to be told depends on what follows it.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import Shape
from ..._kernels.taps import Taps, axis_taps, gather
from ..._ops.pixelwise import Recolour
from ..._ops.resampling import Warp
from ..._ops.steps import AnyStep, Fork, Step, Steps, in_parts
from ..views.nodes import weighted_draws
from .dense import ColourRule
from .forms import Additive, Blending, Maps, Mask, form_of
from .local import Local, Need, combined, white
from .partners import State, forked

_FARTHEST, _MOST_PAIRS, _LONGEST_SIDE = 3, 2**24, 8192


class Tail(NamedTuple):
    """`carry` takes a state that has what `need` asks for, and a level of refinement."""

    need: Need
    carry: Callable[[State, int], State] = lambda state, level: state
    is_exact: bool = True
    values: int = 0
    """The most that a state holds for one image."""


def through(steps: Steps, tail: Tail | None) -> Tail | None:
    """`steps` and then `tail`, or None if local moments cannot be carried through them."""
    for step in reversed(in_parts(steps)):
        tail = tail and _joined(step, tail)
    return tail


def _joined(step: AnyStep, tail: Tail) -> Tail | None:
    first = _rule(step, tail.need)
    if first is None:
        return None

    def carry(state: State, level: int) -> State:
        return tail.carry(_narrowed(first.carry(state, level), tail.need), level)

    values = max(first.values, tail.values, first.need.values(step.spec.shape))
    return Tail(first.need, carry, first.is_exact and tail.is_exact, values)


def _rule(step: AnyStep, after: Need) -> Tail | None:
    shape = step.spec.shape
    match form := form_of(step):
        case Additive():
            return _of_each(after, partial(_added, form, shape))
        case Mask() if not after.means:
            is_boxed = form.chance is None and 1 not in shape[1:]
            is_long = is_boxed and max(shape[1:]) > _LONGEST_SIDE
            return None if is_long else _of_each(after, partial(_masked, form, shape))
        case Blending() if not after.partners:
            return _blend(form, after)
        case Maps(example=Recolour() as example):
            return _colours(form.step, example, after)
        case Maps(example=Warp() as example) if not example.recipe().bends:
            return _warp(form.step, after)
    return _fork(step, after) if isinstance(step, Fork) else None


def _of_each(need: Need, function: Callable[[Local], Local]) -> Tail:
    return Tail(need, lambda state, _: state.mapped(function))


def _narrowed(state: State, need: Need) -> State:
    return (state if need.partners else state.alone()).mapped(lambda each: each.narrowed(need))


def _fork(fork: Fork, after: Need) -> Tail | None:
    found = [(chance, through(branch, Tail(after))) for chance, branch in fork.possible]
    branches = [(chance, tail) for chance, tail in found if tail]
    if len(branches) < len(found) or (after.partners and not fork.per_sample):
        return None

    def carry(state: State, level: int) -> State:
        ends = [(p, tail.carry(_narrowed(state, tail.need), level)) for p, tail in branches]
        return forked(ends, combined)

    need = Need(*map(max, zip(*[tail.need for _, tail in branches], strict=True)))
    is_exact = all(tail.is_exact for _, tail in branches)
    return Tail(need, carry, is_exact, max(tail.values for _, tail in branches))


def _added(form: Additive, shape: Shape, local: Local) -> Local:
    need = local.need
    if form.patterns is None:
        noise = white(shape, need, local.mean)
        return local.plus(noise._replace(second=noise.second * form.white))
    level = need.certain(torch.as_tensor(form.level).expand(1, *shape))
    spread = need.certain(form.patterns[:, None, None].expand(-1, *shape)).second.sum(0)
    return local.plus(level._replace(second=level.second + spread))


def _masked(form: Mask, shape: Shape, local: Local) -> Local:
    need, fill = local.need, local.mean.new_tensor(form.fill)[:, None, None].expand(1, *shape)
    other = white(shape, need, fill) if form.is_noise else need.certain(fill)
    both = form.neighbours(need.rows, need.columns).to(fill)[None]
    return local.blended(other, both[:, need.rows, need.columns, None], both)


def _blend(form: Blending, after: Need) -> Tail | None:
    mixer, axes = form.mixer, form.mixer.spatial_dims
    if axes and (axes > 2 or after.means or max(form.shape[1:]) > _LONGEST_SIDE):
        return None
    weights = cache(partial(form.neighbours, after.rows, after.columns))

    def carry(state: State, level: int) -> State:
        own, shares = state.own, state.shares[mixer.pairing]
        if not (mixer.alpha and shares):
            return state
        kinds = [(share, state.partners[kind].moments or own) for kind, share in shares.items()]
        total = sum(shares.values())
        other = (
            combined((share / total, each) for share, each in kinds) if kinds[1:] else kinds[0][1]
        )
        chance = own.mean.new_ones(1) * total
        weight, both = (each.to(own.mean) * chance.view(-1, *[1] * each.ndim) for each in weights())
        return State(own.blended(other, weight[:, None], both))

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

    def recoloured(local: Local, level: int) -> Local:
        mean, *deviations = (local.mapped(*each) for each in maps(level))
        return mean._replace(second=sum([each.second for each in deviations], mean.second))

    def carry(state: State, level: int) -> State:
        return state.mapped(partial(recoloured, level=level))

    return Tail(need, carry, weighted_draws(step, 1)[2])


def _warp(step: Step, after: Need) -> Tail | None:
    """Quarter turns, or a warp along the axes that is random on one of them at most."""
    (warp,), weights, is_exact = weighted_draws(step, 1)
    assert isinstance(warp, Warp)
    if not is_exact or (after.means and not warp.permutes):
        return None
    if warp.kind == "turn":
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
        stays = outputs == length and (places == torch.arange(outputs).to(places)).all()
        if places.requires_grad or not stays:
            shares = weights if varies[1 - axis] else torch.ones_like(weights[:1])
            taps = axis_taps(places, length, warp.sampling)
            along.append(Axis(axis, taps, shares, length, reach))
            need = need._replace(**{name: along[-1].reach})  # type: ignore[arg-type]
    if max(need[:2]) > _FARTHEST:
        return None

    def moved(local: Local) -> Local:
        fill = local.mean.new_tensor(warp.sampling.fill or (0,)).expand(local.mean.shape[1])
        same = torch.eye(len(fill)).to(fill) if need.joint else torch.ones_like(fill)
        # With a fill f, the map is M·(x − f) + f.
        local = local.mapped(same, -fill) if warp.sampling.fill else local
        for axis in along:
            local = axis.carry(local)
        return local.mapped(same, fill) if warp.sampling.fill else local

    return _of_each(need, moved)


def _turns(warp: Warp, weights: Tensor, need: Need) -> Tail:
    def turned(local: Local, node: int) -> Local:
        one, pixels = warp.mapped(lambda table: table[node : node + 1]), math.prod(warp.shape[1:])
        mean, second = (
            gather(v.reshape(1, -1, pixels), one.taps()).view(v.shape) for v in local[:2]
        )
        # A pair's offset turns with the image.
        offsets = torch.arange(-need.rows, need.rows + 1, device=mean.device)
        x, y = (
            a * offsets + b * offsets[:, None] + need.rows for a, b, _ in one.matrices[0].long()
        )
        return Local(mean, second[:, y, x], need)

    def mixture(local: Local) -> Local:
        return combined((weight, turned(local, node)) for node, weight in enumerate(weights))

    return _of_each(need, mixture)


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
        columns = (gaps + self.reach) * length + first
        self._pairs = rows[counts], columns[counts], products[counts]
        targets = own[:, None].expand_as(source)
        self._singles = targets.flatten(), source.clamp(min=0).flatten(), values.flatten()

    def carry(self, local: Local) -> Local:
        band, line = 1 + self.axis, 5 + self.axis
        mean = _applied(self._singles, local.mean.movedim(2 + self.axis, 0), self._outputs)
        second = local.second.expand(*local.second.shape[:5], *local.mean.shape[2:])
        second = second.movedim((band, line), (0, 1))
        second = _applied(self._pairs, second.flatten(0, 1), (2 * self.wanted + 1) * self._outputs)
        second = second.unflatten(0, (-1, self._outputs)).movedim((0, 1), (band, line))
        need = local.need._replace(**{("rows", "columns")[self.axis]: self.wanted})  # type: ignore[arg-type]
        return Local(mean.movedim(0, 2 + self.axis), second, need)


def _applied(entries: tuple[Tensor, Tensor, Tensor], values: Tensor, outputs: int) -> Tensor:
    """A sparse matrix, given by rows, columns and values, on the first axis."""
    places, shape = torch.stack(entries[:2]), (outputs, len(values))
    matrix = torch.sparse_coo_tensor(places, entries[2], shape, check_invariants=False).coalesce()
    return torch.sparse.mm(matrix, values.flatten(1).contiguous()).view(outputs, *values.shape[1:])
