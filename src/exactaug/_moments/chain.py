"""The chain: a dense mean and covariance, carried stage by stage. Its cost does not depend on N."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._pixels import Shape
from .._quadrature import mean_and_variance
from .._stages.base import LawStage, Stage
from .._stages.batch import Frame
from .._stages.branching import Branching
from .._stages.colour import Colour
from .._stages.erase import Erase, PixelDropout
from .._stages.geometry import Filter, Warp
from .._stages.mixing import Mixing
from .._stages.noise import Baseline, GaussianNoise
from .masks import erase_mean, erase_second_moment
from .nodes import weighted_draws
from .partners import MixingStep, Partner, State
from .pipeline import branches, flatten
from .steps import Masking, Patterns, Recolouring, Resampling, Step, WhiteNoise
from .summary import Summary, add_outer, mixture, on_both_sides


class Chain:
    """Affine stages with at most one mixing on any path. A stage with no exact rule gets `nodes`
    nodes. `target_kind` is "indices", "dense", "scalar" or None."""

    def __init__(
        self, stages: Sequence[Stage], frame: Frame, nodes: int, target_kind: str | None = None
    ) -> None:
        self.links: list[Step | Fork | MixingStep] = []
        self.is_exact, self.size, self.nodes = True, math.prod(frame.shape), nodes
        frame = frame._replace(dtype=torch.float64)
        for stage in flatten(stages):
            parts = (
                stage._independent_parts(frame.shape) if isinstance(stage, LawStage) else [stage]
            )
            for part in parts:
                self.links.append(self._link(part, frame, target_kind))
                frame = part._frame(frame)
        self.shape: Shape = frame.shape
        forks = [link for link in self.links if isinstance(link, Fork)]
        self.mixes: bool = any(stage._mixes() for stage in stages)
        self.shares_draws: bool = any(fork.shares_draws for fork in forks)
        self.is_pointwise: bool = all(
            isinstance(link, MixingStep) or link.is_pointwise for link in self.links
        )

    def _link(
        self, stage: Stage, frame: Frame, target_kind: str | None
    ) -> "Step | Fork | MixingStep":
        if isinstance(stage, Mixing):
            return MixingStep(stage._law, frame.shape, target_kind)
        if isinstance(stage, Branching):
            chains = [
                (p, Chain([each], frame, self.nodes, target_kind)) for p, each in branches(stage)
            ]
            self.is_exact &= all(chain.is_exact for _, chain in chains)
            return Fork(chains, stage.per_sample)
        if isinstance(stage, (Warp, Filter, Colour)):
            drawn, weights, is_exact = weighted_draws(stage, frame, self.nodes)
            self.is_exact &= is_exact
            return step_at_draws(stage, frame.shape, drawn, weights)
        return _closed_step(stage, frame)

    def carry(self, state: State) -> State:
        for link in self.links:
            if isinstance(link, MixingStep):
                state = State(link.carry(state), {}, {})
            else:
                state = link.carry(state) if isinstance(link, Fork) else _carry_state(link, state)
        return state

    def linear(self, rows: Tensor) -> Tensor:
        """E[M] applied to the last axis, which holds pixels and then targets. Not with mixing."""
        for link in self.links:
            assert not isinstance(link, MixingStep)
            rows = link.linear(rows) if isinstance(link, Fork) else _on_pixels(link, rows)
        return rows


class Fork:
    """One of several chains, chosen by each sample for itself or by the batch."""

    def __init__(self, chains: list[tuple[float, Chain]], per_sample: bool) -> None:
        self.chains, self.per_sample = chains, per_sample
        self.mixes = any(chain.mixes for _, chain in chains)
        self.shares_draws = not per_sample or any(chain.shares_draws for _, chain in chains)
        self.is_pointwise = not self.shares_draws and all(each.is_pointwise for _, each in chains)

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
            laws = [end.partners[kind].law for end in ends]
            law = (
                None
                if before.law is None
                else mixture(zip(chances, filter(None, laws), strict=True))
            )
            crosses = [end.partners[kind].cross for end in ends]
            if self.per_sample:
                cross = self._separate_cross(before.cross, crosses)
            else:
                cross = torch.zeros_like(own.covariance)
                for chance, end, theirs, inner in zip(chances, ends, laws, crosses, strict=True):
                    other = (theirs or end.own).mean - (law or own).mean
                    cross = add_outer(cross, end.own.mean - own.mean, other, chance)
                    cross = cross if inner is None else cross.add(inner, alpha=chance)
            partners[kind] = Partner(law, cross)
        return State(own, partners, state.shares)

    def _entering(self, chain: Chain, state: State) -> State:
        """The state, without what would go unused at the end of this branch."""
        if self.mixes and not chain.mixes:
            return State(state.own, {}, {})
        if self.mixes or not self.per_sample or chain.shares_draws:
            return state
        return state._replace(partners={k: Partner(each.law) for k, each in state.partners.items()})

    def _separate_cross(self, before: Tensor | None, after: list[Tensor | None]) -> Tensor | None:
        """Sample and partner choose apart, so each side is averaged by itself. Only when both
        enter a branch that shares a draw across the batch is there more to it."""
        terms = [] if before is None else [on_both_sides(self.linear, before)]
        for (chance, chain), together in zip(self.chains, after, strict=True):
            if chain.shares_draws and together is not None:
                apart = 0 if before is None else on_both_sides(chain.linear, before)
                terms.append(chance**2 * (together - apart))
        return _total(terms) if terms else None


def step_at_draws(stage: Warp | Filter | Colour, shape: Shape, drawn: Any, weights: Tensor) -> Step:
    if isinstance(stage, Colour):
        return Recolouring(shape, stage._colour_map(drawn[0], shape[0]), weights)
    return Resampling(stage, shape, drawn, weights)


def _closed_step(stage: Stage, frame: Frame) -> Step:
    shape, (channels, height, width) = frame.shape, stage._shape(frame.shape)
    like = torch.zeros(1, dtype=torch.float64, device=frame.device)
    if isinstance(stage, GaussianNoise):
        mean, variance = mean_and_variance(stage._law)
        return WhiteNoise(shape, mean**2 + variance)
    if isinstance(stage, Baseline):
        patterns = stage._powers(width, like).repeat(1, channels * height)
        return Patterns(shape, patterns, *mean_and_variance(stage._laws(shape)[0]))
    if isinstance(stage, PixelDropout):
        chance = like.new_full((height * width,), stage.p)
        return Masking(shape, like, chance, lambda: torch.diag(chance - chance**2) + stage.p**2)
    assert isinstance(stage, Erase)
    sizes, fill = stage._size_chances(height, width), like.new_tensor(stage._values)
    return Masking(shape, fill, erase_mean(sizes).to(like), lambda: erase_second_moment(sizes))


def _carry_state(step: Step, state: State) -> State:
    partners = {
        kind: Partner(
            None if law is None else _carry(step, law),
            None if cross is None else on_both_sides(lambda rows: _on_pixels(step, rows), cross),
        )
        for kind, (law, cross) in state.partners.items()
    }
    return State(_carry(step, state.own), partners, state.shares)


def _carry(step: Step, before: Summary) -> Summary:
    pixels, size = before.first(step.size), step.size
    mean, covariance = step.linear(pixels.mean) + step.offset, step.covariance(pixels)
    if size == before.mean.shape[1]:
        return Summary(mean, covariance)
    target_rows = _on_pixels(step, before.covariance[:, size:])
    pixel_rows = torch.cat([covariance, target_rows[:, :, : mean.shape[1]].mT], 2)
    mean = torch.cat([mean, before.mean[:, size:]], 1)
    return Summary(mean, torch.cat([pixel_rows, target_rows], 1))


def _on_pixels(step: Step, rows: Tensor) -> Tensor:
    if rows.shape[-1] == step.size:
        return step.linear(rows)
    return torch.cat([step.linear(rows[..., : step.size]), rows[..., step.size :]], -1)


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
