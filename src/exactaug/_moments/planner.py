"""The choice of an engine. It is made here alone, and a plan can say why it was made.

A pipeline is cut once: weighted views take its head, and the chain carries a dense covariance
through its tail. For the mean and variance alone it is cut again, and local moments take the tail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from .._ops.operation import Spec
from .._ops.steps import Fork, Step, Steps, in_parts, is_affine, mixers, shape_after, walk
from .refine import Accuracy, ErrorFloor
from .rules.chain import Chain
from .rules.forms import Blending, form_of
from .rules.local import Need
from .rules.local_rules import Tail, through
from .rules.noise import NoiseTail, split_noise
from .views.jumps import Jump, hidden_jump
from .views.nodes import find_grid
from .views.randomness import draws_once_a_call, ties_samples
from .views.views import SlidViews, Views, slides_of

LARGEST_DENSE = 8192
_LARGEST_FOR_SLIDES = 4096
# Past this size, warping a covariance at every sampled point takes minutes for one image.
_LARGEST_TO_SAMPLE = 1024
# Up to the first size a covariance costs nothing, and from the second on it is worth putting off.
_SMALL, _COSTLY = 512, 4096
_COPIES_OF_LOCAL = 8
_MOST_HEAD_VIEWS = 1024
_SPARE_VALUES, _MOST_SPARE = 2**25, 2**17
# Up to this size a fit's dense covariance costs less than a second, however few the samples.
_SMALLEST_FOR_ROWS = 1024
_COPIES_IN_A_FIT, _COPIES_OF_ROWS = 5, 3
# From these batch sizes on, one pooled covariance is cheaper than one for each image.
_POOL_PAST_CHAINS, _POOL_PAST_VIEWS = 8, 256


@dataclass(eq=False)
class Strategy:
    """Views take the `head`. The chain takes the `tail` if the plan `is_dense`, and `local` does if
    there is one. Otherwise there is no tail, and the covariance stays a factor plus `noise`."""

    head: Views
    tail: Steps
    accuracy: Accuracy
    reason: str
    is_dense: bool = True
    noise: NoiseTail = field(default_factory=NoiseTail)
    slides: Sequence[SlidViews] = ()
    local: Tail | None = None

    @cached_property
    def head_count(self) -> int | None:
        """The number of views that leaves no error in the head, if it is within reach."""
        return self.head.exact_count(self.accuracy.max_nodes)

    @property
    def tail_is_exact(self) -> bool:
        return (self.local or self._coarsest_chain).is_exact

    @property
    def is_exact(self) -> bool:
        return self.head_count is not None and self.tail_is_exact

    @cached_property
    def _coarsest_chain(self) -> Chain:
        return Chain(self.tail, self.head.shape, 1)

    def chain(self, level: int) -> Chain:
        is_new = level > 1 and not self.tail_is_exact
        return Chain(self.tail, self.head.shape, level) if is_new else self._coarsest_chain

    def error_floor(self, level: int, views: int | None = None, images: int = 1) -> ErrorFloor:
        """The tail has `level` nodes, and the head as many `views` unless those are given."""
        head = ErrorFloor() if self.head_count else self.head.error_floor(views or level, images)
        jump, is_sampled = self._tail_jump_and_sampling
        draws = min(head.draws if head.jump else math.inf, level if jump else math.inf)
        return ErrorFloor(head.floor, max(head.jump, jump), draws, head.is_sampled or is_sampled)

    @cached_property
    def _tail_jump_and_sampling(self) -> tuple[Jump, bool]:
        leaves = [step for step in walk(in_parts(self.tail)) if isinstance(step, Step)]
        rough = [
            e for e in leaves if not (self.tail_is_exact or Chain([e], e.spec.shape, 1).is_exact)
        ]
        jump = max((hidden_jump([step], True) for step in rough), default=Jump.NONE)
        return jump, any(_is_sampled(step, self.accuracy) for step in rough)

    @property
    def spare_nodes(self) -> int:
        """How many views of one image take about a second, if views are all that has an error."""
        head = self.head
        if head.mixes or self.slides or not self.tail_is_exact or draws_once_a_call(head.steps):
            return 0
        return min(_SPARE_VALUES // max(head.size, math.prod(head.spec.shape)), _MOST_SPARE)


class Planner:
    """For `steps` on inputs of one `spec`, whose moments take in this many `targets`."""

    def __init__(self, steps: Steps, spec: Spec, accuracy: Accuracy, targets: int = 0) -> None:
        self.steps, self.spec, self.accuracy, self.targets = steps, spec, accuracy, targets
        shapes = [spec.shape, shape_after(steps, spec.shape), *(e.spec.shape for e in walk(steps))]
        self.size = max(map(math.prod, shapes))
        self._has_planes = all(len(shape) == 3 for shape in shapes)

    def each_image(self) -> Strategy:
        steps, (quiet, noise) = self.steps, split_noise(self.steps)
        if obstacle := self._obstacle_to_dense():
            return self._by_views(quiet, obstacle, noise)
        cut, reason = self._cut_for_one_image(steps)
        for end in range(max(_chain_start(steps)[0], 1), min(cut + 1, len(steps)) + 1):
            slides = slides_of(steps[:end], self.spec)
            fits = slides and max(each.views.size for each in slides) <= _LARGEST_FOR_SLIDES
            if fits and not (mixers(steps) and ties_samples(steps[:end])):
                return self._cut_at(
                    end, "a warp has too many random parameters for a formula", slides=slides
                )
        if cut == len(steps) or self._cut_for_one_image(quiet)[0] == len(quiet):
            return self._by_views(
                quiet, "that is quicker than a formula here" if steps[cut:] else reason, noise
            )
        return self._cut_at(cut, reason, is_precise=is_affine(steps[:cut]))

    def marginals(self, covariance: Strategy) -> Strategy | None:
        """None where the mean and variance had better come with the `covariance`."""
        if not self._has_planes:
            return None
        steps, size, tails = self.steps, self.size, [Tail(Need())]
        for step in reversed(steps):
            tail = through([step], tails[-1])
            if tail is None or 8 * _COPIES_OF_LOCAL * tail.values > self.accuracy.max_bytes:
                break
            tails.append(tail)
        cut, tail = len(steps) + 1 - len(tails), tails.pop()
        # Partners must be independent of their sample when they reach the tail.
        while tail.need.partners and (mixers(steps[:cut]) or ties_samples(steps[:cut])):
            cut, tail = cut + 1, tails.pop()
        slides = [] if tail.need.means else slides_of(steps[:cut], self.spec)
        plan = self._cut_at(cut, "", is_dense=False, slides=slides, local=tail)
        if plan.is_exact and (covariance.is_exact or size > _SMALL):
            return plan if covariance.tail or size > _SMALL else None
        # Along one parameter the covariance settles with the variance, and would repeat its views.
        if not (plan.tail or slides) and plan.head.grid and plan.head.grid.open_axes == 1:
            return None
        is_worse = covariance.is_exact or (covariance.is_dense and cut > len(covariance.head.steps))
        return plan if not is_worse and size > (_SMALL if slides else _COSTLY) else None

    def pooled(self, has_fixed_partners: bool, needs_matrix: bool = False) -> Strategy:
        """Fits and merges across ranks need the matrix, whatever its size."""
        if not needs_matrix and (obstacle := self._obstacle_to_dense()):
            quiet, noise = split_noise(self.steps)
            is_exact = Views(quiet, self.spec).exact_count(self.accuracy.max_nodes)
            return self._by_views(quiet, obstacle, noise, bool(is_exact))
        cut, reason = _chain_start(self.steps)
        if cut and has_fixed_partners:
            cut, reason = (
                len(self.steps),
                "fixed partners follow a stage that is not linear in the pixels",
            )
        return self._cut_at(cut, reason)

    def features(self, views: int) -> Strategy:
        head = Views(self.steps, self.spec, feeds_linear=False)
        return Strategy(
            head, [], self.accuracy._replace(max_nodes=views), "the features need views"
        )

    def most_rows(self) -> int:
        """With more views than this, or if it is 0, a fit on pixels takes a dense covariance."""
        rows = self.accuracy.max_bytes // (8 * self.size * _COPIES_OF_ROWS)
        if self.is_past_dense_fits():
            return rows
        return min(rows, 2 * self.size) * (self.size > _SMALLEST_FOR_ROWS)

    def rows(self, samples: int) -> Strategy | None:
        """For a fit on pixels that keeps its views. None where a dense covariance is better."""
        steps, (quiet, noise) = self.steps, split_noise(self.steps)
        quiet, noise = (steps, NoiseTail()) if noise.dropout else (quiet, noise)
        nodes = min(self.accuracy.max_nodes, self.most_rows() // samples)
        plan = self._by_views(quiet, "few draws are needed", noise, is_affine(quiet))
        plan.accuracy = plan.accuracy._replace(max_nodes=nodes)
        if plan.head_count:
            return plan
        is_chain_exact = not _chain_start(steps)[0] and Chain(steps, self.spec.shape, 1).is_exact
        is_worse = not self.is_past_dense_fits() and (plan.head.mixes or is_chain_exact)
        return None if nodes < 4 or is_worse else plan

    def is_past_dense_fits(self) -> bool:
        return self.dense_bytes(_COPIES_IN_A_FIT) > self.accuracy.max_bytes

    def has_rules_throughout(self) -> bool:
        """Whether the moments are had with no sampling, which at a fixed seed would be biased."""
        return not _chain_start(self.steps)[0] and not self._obstacle_to_dense()

    def dense_bytes(self, extra_copies: int = 0) -> int:
        """The memory of the chain's largest covariance, in as many copies as it holds at once."""
        copies = (12 if mixers(self.steps) else 5) + extra_copies
        return 8 * (self.size + self.targets) ** 2 * copies

    def _obstacle_to_dense(self) -> str | None:
        if self.size > LARGEST_DENSE:
            return f"a dense covariance is kept for at most {LARGEST_DENSE:,} values"
        fits = self.dense_bytes() <= self.accuracy.max_bytes
        return None if fits else "a dense covariance would need more than max_bytes"

    def _views(self, steps: Steps, is_precise: bool) -> Views:
        return Views(steps, self.spec._replace(dtype=torch.float64) if is_precise else self.spec)

    def _cut_at(self, cut: int, reason: str, is_precise: bool = False, **more: Any) -> Strategy:
        head = self._views(self.steps[:cut], is_precise)
        return Strategy(head, self.steps[cut:], self.accuracy, reason, **more)

    def _by_views(
        self, steps: Steps, why: str, noise: NoiseTail, is_precise: bool = False
    ) -> Strategy:
        return Strategy(self._views(steps, is_precise), [], self.accuracy, why, False, noise)

    def _cut_for_one_image(self, steps: Steps) -> tuple[int, str]:
        """Views go as far as they must, and on while their product rule stays small."""
        size, accuracy = self.size, self.accuracy
        sampled = [at + 1 for at, step in enumerate(steps) if _is_sampled(step, accuracy)]
        start, reason = _chain_start(steps, max(sampled, default=0) * (size > _LARGEST_TO_SAMPLE))
        cut, most = start, min(_MOST_HEAD_VIEWS, accuracy.max_nodes)
        while cut < len(steps) and not (mixers(steps) and ties_samples([steps[cut]])):
            grid, step = find_grid(steps[: cut + 1]), steps[cut]
            if cut + 1 in sampled and (size > _SMALL or not cut):
                suits = True
            elif grid and not grid.open_axes:
                suits = grid.exact_count <= most
            elif cut == 0 and not mixers([step]):  # the chain would use the same nodes
                suits = (
                    not isinstance(step, Fork) and not Chain([step], step.spec.shape, 1).is_exact
                )
            else:
                suits = grid is not None and grid.open_axes == 1 and 128 * grid.exact_count <= most
            if not suits:
                break
            cut += 1
        return cut, reason if cut == start else "that is quicker than a formula here"


def pooling_pays(each: Strategy, pooled: Strategy, images: int) -> bool:
    return pooled.is_dense and images > (_POOL_PAST_CHAINS if each.tail else _POOL_PAST_VIEWS)


def _chain_start(steps: Steps, earliest: int = 0) -> tuple[int, str]:
    """The first position from which the chain can carry the moments to the end, and why."""
    needed = max((at + 1 for at, step in enumerate(steps) if not is_affine([step])), default=0)
    start = max(needed, earliest)
    head, tail = steps[:start], steps[start:]
    # Views of one image at a time cannot show the chain how samples depend on one another.
    if mixers(head) or _mixings_in_a_row(tail) > 1 or (mixers(tail) and ties_samples(head)):
        return len(steps), "only draws show how these samples depend on one another"
    if start > needed:
        return start, "a warp has too many random parameters for a formula"
    return (
        start,
        "a change that is not linear in the pixels has no formula"
        if start
        else "every stage is affine",
    )


def _mixings_in_a_row(steps: Steps) -> int:
    forks = [step for step in steps if isinstance(step, Fork)]
    inside = sum(max(map(_mixings_in_a_row, fork.branches)) for fork in forks)
    return inside + sum(isinstance(form_of(step), Blending) for step in steps)


def _is_sampled(step: Step | Fork, accuracy: Accuracy) -> bool:
    """Whether the chain has no better way than to warp its covariance at thousands of points."""
    if mixers([step]) or not is_affine([step]):
        return False
    grid = find_grid([step])
    has_rule = grid is not None and grid.serves(accuracy.max_nodes)
    return not has_rule and not Chain([step], step.spec.shape, 1).is_exact
