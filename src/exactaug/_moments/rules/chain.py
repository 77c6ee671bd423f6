"""The chain: a dense mean and covariance, carried rule by rule. Its cost does not depend on N."""

import math
from functools import cached_property, reduce

import torch
from torch import Tensor

from ..._core.tensors import Shape, per_sample
from ..._ops.steps import AnyStep, Fork, Steps, in_parts, mixers, shares_draws
from ..summary import Summary, add_outer, mixture, on_both_sides
from ..views.nodes import weighted_draws
from .dense import AdditiveRule, MaskRule, Rule, rule_at_draws
from .forms import Additive, Blending, Maps, Mask, form_of
from .partners import Partner, State, forked


class Chain:
    """Affine steps with at most one mixing on any path. A step with no exact rule gets `nodes`
    nodes."""

    def __init__(self, steps: Steps, shape: Shape, nodes: int) -> None:
        self.is_exact, self.size = True, math.prod(shape)
        self.rules = [self._rule(part, nodes) for part in in_parts(steps)]
        self.mixes, self.shares_draws = bool(mixers(steps)), shares_draws(steps)

    def _rule(self, step: AnyStep, nodes: int) -> Rule:
        shape = step.spec.shape
        match form := form_of(step):
            case Additive():
                return AdditiveRule(shape, form)
            case Mask():
                return MaskRule(shape, form, step.spec.device)
            case Blending():
                return BlendingRule(form)
            case Maps():
                (operation,), weights, is_exact = weighted_draws(form.step, nodes)
                self.is_exact &= is_exact
                return rule_at_draws(operation, weights)
        assert isinstance(step, Fork)
        fork = ForkRule(step, nodes)
        self.is_exact &= all(chain.is_exact for _, chain in fork.chains)
        return fork

    def carry(self, state: State) -> State:
        for rule in self.rules:
            state = rule.carry(state)
        return state

    def linear(self, rows: Tensor) -> Tensor:
        """E[M] applied to the last axis, which holds pixels and then targets. Not with mixing."""
        for rule in self.rules:
            rows = rule.with_targets(rows)
        return rows


class ForkRule(Rule):
    """One of several chains, chosen by each sample for itself or by the batch."""

    def __init__(self, fork: Fork, nodes: int) -> None:
        super().__init__(fork.spec.shape)
        self.chains = [(p, Chain(branch, self.shape, nodes)) for p, branch in fork.possible]
        self.per_sample, self.mixes = fork.per_sample, bool(mixers([fork]))

    def linear(self, rows: Tensor) -> Tensor:
        return reduce(torch.add, (chance * chain.linear(rows) for chance, chain in self.chains))

    def carry(self, state: State) -> State:
        ends = [(p, chain.carry(self._entering(chain, state))) for p, chain in self.chains]
        joined = forked(ends, mixture)
        for kind, (theirs, _) in joined.partners.items():
            crosses = [end.partners[kind].cross for _, end in ends]
            if self.per_sample:
                cross = self._separate_cross(state.partners[kind].cross, crosses)
            else:
                cross = torch.zeros_like(joined.own.covariance)
                for (chance, end), inner in zip(ends, crosses, strict=True):
                    other = (end.partners[kind].moments or end.own).mean - (
                        theirs or joined.own
                    ).mean
                    cross = add_outer(cross, end.own.mean - joined.own.mean, other, chance)
                    cross = cross if inner is None else cross + inner * chance
            joined.partners[kind] = Partner(theirs, cross)
        return joined

    def _entering(self, chain: Chain, state: State) -> State:
        """The state, without what would go unused at the end of this branch."""
        if self.mixes and not chain.mixes:
            return state.alone()
        if self.mixes or not self.per_sample or chain.shares_draws:
            return state
        return state.mapped(lambda moments: moments)

    def _separate_cross(self, before: Tensor | None, after: list[Tensor | None]) -> Tensor | None:
        """Sample and partner choose apart, so each side is averaged by itself. Only when both
        enter a branch that shares a draw across the batch is there more to it."""
        terms = [] if before is None else [on_both_sides(self.linear, before)]
        for (chance, chain), together in zip(self.chains, after, strict=True):
            if chain.shares_draws and together is not None:
                apart = 0 if before is None else on_both_sides(chain.linear, before)
                terms.append(chance**2 * (together - apart))
        return reduce(torch.add, terms) if terms else None


class BlendingRule(Rule):
    """With A = Cov z, X = Cov(z, z′), d = z′ − z and K = E[m mᵀ]:

    Cov t = A + (X − A)·diag(E m) + its transpose + K ⊙ E[d dᵀ] − (E m ⊙ E d)(E m ⊙ E d)ᵀ
    """

    def __init__(self, form: Blending) -> None:
        super().__init__(form.shape)
        self.form, self.mixer = form, form.mixer

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor]:
        return self.form.pairs()

    def _weight_moments(self, like: Tensor) -> tuple[Tensor, Tensor]:
        mean, second = (part.to(like.device) for part in self._pairs)
        if not mean.ndim:
            return mean, second
        place = torch.arange(like.shape[1], device=mean.device)
        place = torch.where(place < self.size, place % (len(mean) - 1), len(mean) - 1)
        return mean[place], second[:, place][place]

    def carry(self, state: State) -> State:
        mixes = self.mixer.alpha and state.shares[self.mixer.pairing]
        mixed = self._mixed(state) if mixes else state.own
        return State(self._smooth(mixed, state.target_kind))

    def _mixed(self, state: State) -> Summary:
        own, shares = state.own, state.shares[self.mixer.pairing]
        lean, gap = torch.zeros_like(own.covariance), torch.zeros_like(own.covariance)
        shift = torch.zeros_like(own.mean)
        for kind, share in shares.items():
            theirs, cross = state.partners[kind]
            weight = per_sample(own.mean.new_ones(1) * share, own.covariance)
            lean.addcmul_(own.covariance, weight, value=-1)
            if cross is not None:
                lean.addcmul_(cross, weight)
            if theirs is not None:
                step = theirs.mean - own.mean
                gap.addcmul_(add_outer(theirs.covariance - own.covariance, step, step), weight)
                shift = shift + weight.reshape(-1, 1) * step
        mean_weight, second_weight = self._weight_moments(own.mean)
        # Half of the answer, to which its transpose is added.
        half = (gap.mul_(0.5).sub_(lean) * second_weight).add_(own.covariance, alpha=0.5)
        half = half.add_(lean * mean_weight)
        moved = shift * mean_weight
        covariance = add_outer(half + half.mT, moved, moved, -1)
        return Summary(own.mean + moved, covariance)

    def _smooth(self, mixed: Summary, target_kind: str | None) -> Summary:
        smoothing, classes = self.mixer.label_smoothing, mixed.mean.shape[1] - self.size
        if not smoothing or target_kind in (None, "scalar"):
            return mixed

        def linear(rows: Tensor) -> Tensor:
            pixels, targets = rows.split([self.size, classes], -1)
            # An ignored index is a row of zeros and stays one, so indices spread their own sum.
            spread = targets.mean(-1, keepdim=True) if target_kind == "indices" else 0
            return torch.cat([pixels, targets * (1 - smoothing) + smoothing * spread], -1)

        mean = linear(mixed.mean)
        if target_kind == "dense":
            mean[:, self.size :] += smoothing / classes
        return Summary(mean, on_both_sides(linear, mixed.covariance))
