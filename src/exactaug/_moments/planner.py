"""The choice of an engine. It is made here alone, and a plan can say why it was made.

A pipeline is cut once: weighted views take its head, and the chain carries a dense covariance
through its tail. For the mean and variance alone it is cut again, and local moments take the tail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch

from .._core.tensors import Shape
from .._ops.operation import Spec
from .._ops.steps import Fork, Step, Steps, is_affine, mixers, shape_after, shares_draws, walk
from .refine import Accuracy
from .rules.chain import Chain
from .rules.forms import Blend, form_of
from .rules.local import Need
from .rules.local_rules import Tail, through
from .rules.noise import NoiseTail, split_noise
from .views.nodes import find_grid
from .views.views import SlidViews, Views, slides_of

LARGEST_DENSE = 8192
_LARGEST_FOR_SLIDES = 4096
# Past this size, warping a covariance at every sampled point takes minutes for one image.
_LARGEST_TO_SAMPLE = 1024
# Up to the first size a covariance costs nothing, and from the second on it is worth putting off.
_SMALL, _COSTLY = 512, 4096
_COPIES_OF_LOCAL = 8
_MOST_HEAD_VIEWS = 1024
# Up to this size a fit's dense covariance costs less than a second, however few the samples.
_SMALLEST_FOR_ROWS = 1024
_COPIES_IN_A_FIT, _COPIES_OF_ROWS = 5, 3
# From these batch sizes on, one pooled covariance is cheaper than one for each image.
_POOL_PAST_CHAINS, _POOL_PAST_VIEWS = 8, 256


@dataclass(eq=False)
class Plan:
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

    def doubt(self, views: int, images: int = 1) -> float:
        return 0 if self.head_count else self.head.doubt(views, images)

    def __str__(self) -> str:
        if self.local:
            return (
                f"For the mean and variance, views take {len(self.head.steps)} of the stages, and "
                f"{len(self.tail)} are integrated pixel by pixel."
            )
        engines = [f"views take {len(self.head.steps)}"] * bool(self.head.steps)
        engines += [f"a dense covariance is carried through {len(self.tail)}"] * bool(self.tail)
        engines += ["noise is added in closed form"] * any(part is not None for part in self.noise)
        engines += ["whole pixels of a shift are summed"] * bool(self.slides)
        return f"Of the stages, {' and '.join(engines) or 'none is left'}: {self.reason}."


def _by_views(steps: Steps, spec: Spec, accuracy: Accuracy, reason: str, noise: NoiseTail) -> Plan:
    return Plan(Views(steps, spec), [], accuracy, reason, is_dense=False, noise=noise)


def plan_marginals(covariance: Plan, steps: Steps, spec: Spec) -> Plan | None:
    """None where the mean and variance had better come with the `covariance`."""
    if any(len(shape) != 3 for shape in _shapes(steps, spec)):
        return None
    tails, accuracy = [Tail(Need())], covariance.accuracy
    for step in reversed(steps):
        tail = through([step], tails[-1])
        if tail is None or 8 * _COPIES_OF_LOCAL * tail.values > accuracy.max_bytes:
            break
        tails.append(tail)
    # Partners must be independent of their sample when they reach the tail.
    head = steps[: len(steps) + 1 - len(tails)]
    while tails[-1].need.partners and (mixers(head) or shares_draws(head)):
        tails.pop()
        head = steps[: len(steps) + 1 - len(tails)]
    rest, slides = steps[len(head) :], [] if tails[-1].need.means else slides_of(head, spec)
    plan = Plan(Views(head, spec), rest, accuracy, "", False, slides=slides, local=tails[-1])
    is_exact, size = covariance.is_exact, largest_size(steps, spec)
    if plan.is_exact and (is_exact or size > _SMALL):
        return plan if covariance.tail or size > _SMALL else None
    # Along one parameter the covariance settles with the variance, and would repeat its views.
    if not (rest or slides) and plan.head.grid and plan.head.grid.open_axes == 1:
        return None
    is_longer = covariance.is_dense and len(head) > len(covariance.head.steps)
    is_no_worse = not is_exact and not is_longer
    return plan if is_no_worse and size > (_SMALL if slides else _COSTLY) else None


def plan_each_image(steps: Steps, spec: Spec, targets: int, accuracy: Accuracy) -> Plan:
    quiet, noise = split_noise(steps)
    if obstacle := _obstacle_to_dense(steps, spec, targets, accuracy):
        return _by_views(quiet, spec, accuracy, obstacle, noise)
    size = largest_size(steps, spec)
    cut, reason = _cut_for_one_image(steps, size, accuracy)
    for end in range(max(_chain_start(steps)[0], 1), min(cut + 1, len(steps)) + 1):
        slides = slides_of(steps[:end], spec)
        fits = slides and max(each.views.size for each in slides) <= _LARGEST_FOR_SLIDES
        if fits and not (mixers(steps) and shares_draws(steps[:end])):
            head, reason = Views(steps[:end], spec), "a warp has many parameters"
            return Plan(head, steps[end:], accuracy, reason, slides=slides)
    if cut == len(steps) or _cut_for_one_image(quiet, size, accuracy)[0] == len(quiet):
        reason = reason if cut == len(steps) else "views are few enough"
        return _by_views(quiet, spec, accuracy, reason, noise)
    precise = spec._replace(dtype=torch.float64) if is_affine(steps[:cut]) else spec
    return Plan(Views(steps[:cut], precise), steps[cut:], accuracy, reason)


def plan_pooled(
    steps: Steps,
    spec: Spec,
    targets: int,
    accuracy: Accuracy,
    *,
    needs_matrix: bool = False,
    has_fixed_partners: bool = False,
    has_features: bool = False,
) -> Plan:
    """Fits and merges across ranks need the matrix, whatever its size."""
    if has_features:
        return Plan(Views(steps, spec, feeds_linear=False), [], accuracy, "the features need views")
    obstacle = _obstacle_to_dense(steps, spec, targets, accuracy)
    if obstacle and not needs_matrix:
        quiet, noise = split_noise(steps)
        if Views(quiet, spec).exact_count(accuracy.max_nodes):
            spec = spec._replace(dtype=torch.float64)
        return _by_views(quiet, spec, accuracy, obstacle, noise)
    cut, reason = _chain_start(steps)
    if cut and has_fixed_partners:
        cut, reason = len(steps), "fixed partners follow a stage that is not affine"
    return Plan(Views(steps[:cut], spec), steps[cut:], accuracy, reason)


def most_samples_for_rows(steps: Steps, spec: Spec, targets: int, accuracy: Accuracy) -> int:
    """With more views than this, or if it is 0, a fit on pixels takes a dense covariance."""
    size = largest_size(steps, spec)
    rows = accuracy.max_bytes // (8 * size * _COPIES_OF_ROWS)
    if is_past_dense_fits(steps, spec, targets, accuracy):
        return rows
    return min(rows, 2 * size) * (size > _SMALLEST_FOR_ROWS)


def is_past_dense_fits(steps: Steps, spec: Spec, targets: int, accuracy: Accuracy) -> bool:
    return dense_bytes(steps, spec, targets, _COPIES_IN_A_FIT) > accuracy.max_bytes


def plan_rows(
    steps: Steps, spec: Spec, targets: int, samples: int, accuracy: Accuracy
) -> Plan | None:
    """For a fit on pixels that keeps its views as rows. None where a dense covariance is better."""
    quiet, noise = split_noise(steps)
    quiet, noise = (steps, NoiseTail()) if noise.dropout else (quiet, noise)
    precise = spec._replace(dtype=torch.float64) if is_affine(quiet) else spec
    nodes = most_samples_for_rows(steps, spec, targets, accuracy) // samples
    limited = accuracy._replace(max_nodes=min(accuracy.max_nodes, nodes))
    plan = _by_views(quiet, precise, limited, "there are few views beside their values", noise)
    if plan.head_count:
        return plan
    is_chain_exact = not _chain_start(steps)[0] and Chain(steps, spec.shape, 1).is_exact
    is_forced = is_past_dense_fits(steps, spec, targets, accuracy)
    is_worse = not is_forced and (plan.head.mixes or is_chain_exact)
    return None if limited.max_nodes < 4 or is_worse else plan


def has_rules_throughout(steps: Steps, spec: Spec, accuracy: Accuracy) -> bool:
    """Whether the moments are had with no sampling, which at a fixed seed would be biased."""
    return not _chain_start(steps)[0] and not _obstacle_to_dense(steps, spec, 0, accuracy)


def pooling_pays(each: Plan, pooled: Plan, images: int) -> bool:
    return pooled.is_dense and images > (_POOL_PAST_CHAINS if each.tail else _POOL_PAST_VIEWS)


def _shapes(steps: Steps, spec: Spec) -> list[Shape]:
    return [spec.shape, shape_after(steps, spec.shape), *(e.spec.shape for e in walk(steps))]


def largest_size(steps: Steps, spec: Spec) -> int:
    return max(map(math.prod, _shapes(steps, spec)))


def dense_bytes(steps: Steps, spec: Spec, targets: int, extra_copies: int = 0) -> int:
    """The memory of the chain's largest covariance, in as many copies as it holds at once."""
    copies = (12 if mixers(steps) else 5) + extra_copies
    return 8 * (largest_size(steps, spec) + targets) ** 2 * copies


def _obstacle_to_dense(steps: Steps, spec: Spec, targets: int, accuracy: Accuracy) -> str | None:
    if (size := largest_size(steps, spec)) > LARGEST_DENSE:
        return f"{size:,} values are past the {LARGEST_DENSE:,} of a dense covariance"
    fits = dense_bytes(steps, spec, targets) <= accuracy.max_bytes
    return None if fits else "a dense covariance would pass max_bytes"


def _chain_start(steps: Steps, earliest: int = 0) -> tuple[int, str]:
    """The first position from which the chain can carry the moments to the end, and why."""
    needed = max((at + 1 for at, step in enumerate(steps) if not is_affine([step])), default=0)
    start = max(needed, earliest)
    head, tail = steps[:start], steps[start:]
    # Views of one image at a time cannot show the chain how samples depend on one another.
    if mixers(head) or _mixings_in_a_row(tail) > 1 or (mixers(tail) and shares_draws(head)):
        return len(steps), "only views show how these samples depend on one another"
    if start > needed:
        return start, "a warp has many parameters"
    return start, "what is not affine needs views" if start else "every stage is affine"


def _mixings_in_a_row(steps: Steps) -> int:
    forks = [step for step in steps if isinstance(step, Fork)]
    inside = sum(max(map(_mixings_in_a_row, fork.branches)) for fork in forks)
    return inside + sum(isinstance(form_of(step), Blend) for step in steps)


def _is_sampled(step: Step | Fork, accuracy: Accuracy) -> bool:
    """Whether the chain has no better way than to warp its covariance at thousands of points."""
    if mixers([step]) or not is_affine([step]):
        return False
    grid = find_grid([step])
    has_rule = grid is not None and grid.serves(accuracy.max_nodes)
    return not has_rule and not Chain([step], step.spec.shape, 1).is_exact


def _cut_for_one_image(steps: Steps, size: int, accuracy: Accuracy) -> tuple[int, str]:
    """Views go as far as they must, and on while their product rule stays small."""
    sampled = [at + 1 for at, step in enumerate(steps) if _is_sampled(step, accuracy)]
    start, reason = _chain_start(steps, max(sampled, default=0) * (size > _LARGEST_TO_SAMPLE))
    cut, most = start, min(_MOST_HEAD_VIEWS, accuracy.max_nodes)
    while cut < len(steps) and not (mixers(steps) and shares_draws([steps[cut]])):
        grid, step = find_grid(steps[: cut + 1]), steps[cut]
        if cut + 1 in sampled and (size > _SMALL or not cut):
            suits = True
        elif grid and not grid.open_axes:
            suits = grid.exact_count <= most
        elif cut == 0 and not mixers([step]):  # the chain would use the same nodes
            suits = not isinstance(step, Fork) and not Chain([step], step.spec.shape, 1).is_exact
        else:
            suits = grid is not None and grid.open_axes == 1 and 128 * grid.exact_count <= most
        if not suits:
            break
        cut += 1
    return cut, reason if cut == start else "views go on while they are few enough"
