"""The chain: a dense mean and covariance, carried rule by rule. Its cost does not depend on N."""

import math

import torch
from torch import Tensor

from ..._core.tensors import Shape
from ..._ops.mixing import Mix
from ..._ops.steps import AnyStep, Fork, Steps, in_parts, mixers, shares_draws
from ..summary import Summary, add_outer, mixture, on_both_sides
from ..views.nodes import weighted_draws
from .dense import Rule, closed_rule, rule_at_draws
from .mixing import MixingRule, Partner, State


class Chain:
    """Affine steps with at most one mixing on any path. A step with no exact rule gets `nodes`
    nodes. `target_kind` is "indices", "dense", "scalar" or None."""

    def __init__(
        self, steps: Steps, shape: Shape, nodes: int, target_kind: str | None = None
    ) -> None:
        self.is_exact, self.size = True, math.prod(shape)
        self.rules = [self._rule(part, nodes, target_kind) for part in in_parts(steps)]
        self.mixes, self.shares_draws = bool(mixers(steps)), shares_draws(steps)
        self.is_pointwise: bool = all(
            isinstance(rule, MixingRule) or rule.is_pointwise for rule in self.rules
        )

    def _rule(
        self, step: AnyStep, nodes: int, target_kind: str | None
    ) -> "Rule | ForkRule | MixingRule":
        shape = step.spec.shape
        if isinstance(step, Fork):
            chains = [(p, Chain(branch, shape, nodes, target_kind)) for p, branch in step.possible]
            self.is_exact &= all(chain.is_exact for _, chain in chains)
            return ForkRule(chains, step.per_sample)
        (operation,) = step.example
        if isinstance(operation, Mix):
            return MixingRule(operation.mixer, shape, target_kind)
        if rule := closed_rule(operation, step.spec.device):
            return rule
        (operation,), weights, is_exact = weighted_draws(step, nodes)
        self.is_exact &= is_exact
        return rule_at_draws(operation, weights)

    def carry(self, state: State) -> State:
        for rule in self.rules:
            if isinstance(rule, MixingRule):
                state = State(rule.carry(state), {}, {})
            else:
                state = (
                    rule.carry(state) if isinstance(rule, ForkRule) else _carry_state(rule, state)
                )
        return state

    def linear(self, rows: Tensor) -> Tensor:
        """E[M] applied to the last axis, which holds pixels and then targets. Not with mixing."""
        for rule in self.rules:
            assert not isinstance(rule, MixingRule)
            rows = rule.linear(rows) if isinstance(rule, ForkRule) else _on_pixels(rule, rows)
        return rows


class ForkRule:
    """One of several chains, chosen by each sample for itself or by the batch."""

    def __init__(self, chains: list[tuple[float, Chain]], per_sample: bool) -> None:
        self.chains, self.per_sample = chains, per_sample
        self.mixes = any(chain.mixes for _, chain in chains)
        self.is_pointwise = per_sample and all(each.is_pointwise for _, each in chains)

    def linear(self, rows: Tensor) -> Tensor:
        return _total([chance * chain.linear(rows) for chance, chain in self.chains])

    def carry(self, state: State) -> State:
        ends = [chain.carry(self._entering(chain, state)) for _, chain in self.chains]
        chances = [chance for chance, _ in self.chains]
        own = mixture(zip(chances, [end.own for end in ends], strict=True))
        if self.mixes:
            return State(own, {}, {})
        partners = {}
        for kind, before in state.partners.items():
            mixers = [end.partners[kind].mixer for end in ends]
            mixer = before.mixer and mixture(zip(chances, filter(None, mixers), strict=True))
            crosses = [end.partners[kind].cross for end in ends]
            if self.per_sample:
                cross = self._separate_cross(before.cross, crosses)
            else:
                cross = torch.zeros_like(own.covariance)
                for chance, end, theirs, inner in zip(chances, ends, mixers, crosses, strict=True):
                    other = (theirs or end.own).mean - (mixer or own).mean
                    cross = add_outer(cross, end.own.mean - own.mean, other, chance)
                    cross = cross if inner is None else cross + inner * chance
            partners[kind] = Partner(mixer, cross)
        return State(own, partners, state.shares)

    def _entering(self, chain: Chain, state: State) -> State:
        """The state, without what would go unused at the end of this branch."""
        if self.mixes and not chain.mixes:
            return State(state.own, {}, {})
        if self.mixes or not self.per_sample or chain.shares_draws:
            return state
        return state._replace(
            partners={k: Partner(each.mixer) for k, each in state.partners.items()}
        )

    def _separate_cross(self, before: Tensor | None, after: list[Tensor | None]) -> Tensor | None:
        """Sample and partner choose apart, so each side is averaged by itself. Only when both
        enter a branch that shares a draw across the batch is there more to it."""
        terms = [] if before is None else [on_both_sides(self.linear, before)]
        for (chance, chain), together in zip(self.chains, after, strict=True):
            if chain.shares_draws and together is not None:
                apart = 0 if before is None else on_both_sides(chain.linear, before)
                terms.append(chance**2 * (together - apart))
        return _total(terms) if terms else None


def _carry_state(rule: Rule, state: State) -> State:
    partners = {
        kind: Partner(
            None if mixer is None else _carry(rule, mixer),
            None if cross is None else on_both_sides(lambda rows: _on_pixels(rule, rows), cross),
        )
        for kind, (mixer, cross) in state.partners.items()
    }
    return State(_carry(rule, state.own), partners, state.shares)


def _carry(rule: Rule, before: Summary) -> Summary:
    pixels, size = before.first(rule.size), rule.size
    mean, covariance = rule.linear(pixels.mean) + rule.offset, rule.covariance(pixels)
    if size == before.mean.shape[1]:
        return Summary(mean, covariance)
    target_rows = _on_pixels(rule, before.covariance[:, size:])
    pixel_rows = torch.cat([covariance, target_rows[:, :, : mean.shape[1]].mT], 2)
    mean = torch.cat([mean, before.mean[:, size:]], 1)
    return Summary(mean, torch.cat([pixel_rows, target_rows], 1))


def _on_pixels(rule: Rule, rows: Tensor) -> Tensor:
    if rows.shape[-1] == rule.size:
        return rule.linear(rows)
    return torch.cat([rule.linear(rows[..., : rule.size]), rows[..., rule.size :]], -1)


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
