"""The search: one strength at a time, on a ladder of values, and then again on a finer one."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.errors import InvalidImageSizeError
from ..._core.tensors import convert, to_working
from ..._moments.views.views import Sitting, Views
from ..._stages.base import Stage
from ..._stages.geometry.resize import Resize
from ..._stages.pipeline import has_own_sizes, in_eval
from ..features.base import Features
from ..features.patches import FILTER_SAMPLES, Patches
from ..samples import Progress
from .space import Searchable, Space

_FILTERS, _ROWS, _ROWS_OF_A_NETWORK, _ROWS_IF_WIDE, _WIDE = 8, 2000, 400, 1000, 1024
_SIDE, _SIDE_FOR_A_NETWORK = 32, 64
# One loss is clearly below another by this many standard errors, and this share of it.
_CLEARLY, _LEAST_GAIN = 1.0, 2e-3
_TRIES_OF_A_PARAMETER = 5
# In units of the mean eigenvalue.
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.04, 0.15, 0.5, 1.5, 5, 20)


class Curve(NamedTuple):
    """The held-out loss at some values of one strength, with the others held."""

    name: str
    strengths: list[float]
    losses: list[float]
    chosen: float


class Few(NamedTuple):
    """Samples with dense targets (N, K) in float64, their losses' weights, and their groups."""

    images: Tensor
    targets: Tensor
    weights: Tensor
    groups: Tensor


class Found(NamedTuple):
    """`features` is what the final fit should use."""

    augmentation: Stage
    features: Features | None
    curves: list[Curve]
    notes: list[str]


def search(
    space: Space,
    data: Few,
    validation: Few | None,
    features: Any,
    are_classes: bool,
    progress: Progress,
) -> Found:
    """`data` is a few samples, in an order whose beginning is a fair sample of them."""
    notes: list[str] = []
    name = features if isinstance(features, str) else None
    kinds = [None if name == "pixels" else features]
    if name == "auto":
        kinds = [None, "patches"] if 1 in data.images.shape[2:] else ["patches"]
    scorers = [ScoringModel(space, data, validation, Features.of(k), are_classes) for k in kinds]
    start = (1.0,) * len(space.parameters)
    scorer = min(scorers, key=lambda each: float(each.losses(start).mean()))
    if name == "auto":
        why = "they did better on held-out samples" if scorers[1:] else "the samples are images"
        notes.append(f"The features are {'patches' if scorer.features else 'pixels'}, since {why}.")
    if scorer.shrink < 1:
        sides = "×".join(map(str, scorer.objective.data.images.shape[2:]))
        notes.append(f"The strengths were searched on images scaled to {sides}.")

    factors, curves, total = list(start), {}, _TRIES_OF_A_PARAMETER * len(start)

    def losses(changes: dict[int, float]) -> Tensor:
        progress("Searching", min(scorer.losses.cache_info().currsize, total - 1), total)
        return scorer.losses(tuple(changes.get(at, each) for at, each in enumerate(factors)))

    def settle(place: int, is_fine: bool) -> None:
        parameter = space.parameters[place]
        tried = _climb(lambda factor: losses({place: factor}), factors[place], parameter, is_fine)
        factors[place] = _chosen(tried, is_fine)
        strengths = [each * parameter.start for each in sorted(tried)]
        errors = [float(tried[each].mean()) for each in sorted(tried)]
        curves[place] = Curve(parameter.name, strengths, errors, 0)

    def keeps(places: Sequence[int]) -> bool:
        """Turns these strengths off unless together they clearly help."""
        helps = _is_better(losses({}), losses(dict.fromkeys(places, 0.0)))
        for place in () if helps else places:
            factors[place] = 0.0
        return helps

    for place in range(len(start)):
        settle(place, is_fine=False)
    for places in [each for each in space.stages if keeps(each)]:
        for place in [each for each in places if not space.parameters[each].strength.is_chance]:
            settle(place, is_fine=True)
    if not keeps(range(len(start))):
        notes.append("No augmentation in this space clearly helps.")
    for place, parameter in enumerate(space.parameters):
        curves[place] = curves[place]._replace(chosen=factors[place] * parameter.start)
    progress("Searching", total, total)
    return Found(space.for_user(factors), scorer.features, list(curves.values()), notes)


def _climb(
    losses_at: Callable[[float], Tensor], factor: float, parameter: Searchable, is_fine: bool
) -> dict[float, Tensor]:
    """Off, the present value and its neighbours, and on in whichever direction the loss falls. The
    fine ladder also goes up while the loss does not clearly rise."""
    step, first = math.sqrt(2) if is_fine else 2, factor or 0.5
    tried = {each: losses_at(each) for each in (0.0, first)}
    # A flip is right or wrong, so half of its chance says little.
    is_all_or_nothing = parameter.strength.is_chance and parameter.largest_factor == 1
    for ratio in [step] if is_all_or_nothing else [step, 1 / step]:
        at = first
        while (further := min(at * ratio, parameter.largest_factor)) != at and further >= 1 / 8:
            if further < at and any(f > at and tried[f].mean() < tried[at].mean() for f in tried):
                break
            tried[further] = losses_at(further)
            may_rise = is_fine and at < further < 1.9 * first and _chosen(tried, True) == further
            if tried[further].mean() >= tried[at].mean() and not may_rise:
                break
            if further < at and tried[0.0].mean() < tried[further].mean():
                break
            at = further
    return tried


def _chosen(tried: dict[float, Tensor], is_generous: bool) -> float:
    """The best, or the strongest that is not clearly worse: a model that is more flexible than the
    scoring model gains from more of a change that does no harm."""
    best = min(tried, key=lambda factor: float(tried[factor].mean()))
    return max(f for f in tried if not _is_better(tried[best], tried[f])) if is_generous else best


def _is_better(losses: Tensor, others: Tensor) -> bool:
    gains = others - losses
    noise = float(gains.std()) / math.sqrt(len(gains)) if len(gains) > 1 else 0
    return float(gains.mean()) > max(_CLEARLY * noise, _LEAST_GAIN * float(others.mean()))


class ScoringModel:
    """An objective that is cheap enough to ask many times: few samples, small, and few features."""

    def __init__(
        self,
        space: Space,
        data: Few,
        validation: Few | None,
        features: Features | None,
        are_classes: bool,
    ) -> None:
        self.features = features
        side = _SIDE_FOR_A_NETWORK if features and features.name else _SIDE
        is_own = features is not None and not features.name and not features.patches
        self.shrink = 1.0 if is_own else _shrink(space, data.images, side)
        if features and features.name and self.shrink < 1:
            try:
                features(self._small(data).images[:1])
            except InvalidImageSizeError:  # a transformer, which takes its own size alone
                self.shrink = 1.0
        data = self._small(data)
        seen = in_eval(space.pipeline, data.images[:FILTER_SAMPLES])
        if features and features.patches:
            features = Features(Patches(filters=_FILTERS).fitted(seen))
        rows = _ROWS_OF_A_NETWORK if features and features.name else _ROWS
        rows = _ROWS_IF_WIDE if features is None and seen[0].numel() > _WIDE else rows
        data = Few(*(part[: rows // 4] for part in data))
        views = min(rows // len(data.images), 32)
        function = features or (lambda images: convert(images, torch.float64).flatten(1))
        self.objective = Objective(
            data, validation and self._small(validation), function, views, are_classes
        )
        self.losses = cache(lambda f: self.objective.losses(space.for_search(f, self.shrink)))

    def _small(self, data: Few) -> Few:
        images = data.images
        if self.shrink < 1:
            size = [max(2, round(side * self.shrink)) for side in images.shape[2:]]
            images = Resize(size)(images)
        return data._replace(images=to_working(images))


def _shrink(space: Space, images: Tensor, side: int) -> float:
    """A pipeline that crops has sizes of its own, and a signal has no pixels to spare."""
    is_free = 1 not in images.shape[2:] and not has_own_sizes(space.pipeline)
    return min(1.0, side / math.sqrt(math.prod(images.shape[2:]))) if is_free else 1.0


class Objective:
    """Each group is left out in turn with all its views, in closed form; or the fit to them all is
    scored on `validation`."""

    def __init__(
        self,
        data: Few,
        validation: Few | None,
        features: Callable[[Tensor], Tensor],
        views: int,
        are_classes: bool,
    ) -> None:
        self.data, self.validation, self.features = data, validation, features
        self.views, self.are_classes = views, are_classes
        self._plain: Tensor | None = None

    def losses(self, stage: Stage) -> Tensor:
        """Each held-out group's squared error, at the best penalty. A cross-entropy would rest on
        the few samples that are wrong, and be too noisy to compare two strengths by."""
        (images, targets, _, groups), scored = self.data, self.validation or self.data
        if self._plain is None:  # no strength changes what a pipeline does in eval mode
            self._plain = self.features(in_eval(stage, scored.images))
        makers = Views.of(stage, images).sobol(Sitting(images, None, self.views))
        parts = [self.features(make().values.flatten(0, 1)) for make in makers]
        rows = torch.cat([part.unflatten(0, (len(images), -1)) for part in parts], 1)
        scores = held_out_scores(rows, targets, self._plain, None if self.validation else groups)
        wanted = scored.targets
        if self.are_classes:  # where the scores' size is of no account, so it gets its best value
            scores, wanted = (each - targets.mean(0) for each in (scores, wanted))
            gains = (scores * wanted).sum((1, 2)) / scores.square().sum((1, 2)).clamp(min=1e-300)
            scores = scores * gains.clamp(min=0)[:, None, None]
        members = scored.groups.unique(return_inverse=True)[1]
        count, weights = int(members.max()) + 1, scored.weights.to(scores.device)
        each = (scores - wanted).square().sum(2) * (weights * count / weights.sum())
        losses = each.new_zeros(len(each), count).index_add_(1, members.to(each.device), each)
        return losses[losses.mean(1).nan_to_num(torch.inf).argmin()]


def held_out_scores(rows: Tensor, targets: Tensor, plain: Tensor, groups: Tensor | None) -> Tensor:
    """Scores (penalties, M, K) for `plain` (M, D), from the views `rows` (N, V, D). With
    `groups`, `plain` is of the same samples, and each is scored without its group.

    With A = XᵀX + λ and H = X A⁻¹ Xᵀ, leaving out the rows Xᵢ takes A⁻¹ Xᵢᵀ (1 − Hᵢᵢ)⁻¹ rᵢ off the
    weights, where rᵢ are their residuals. In the eigenvectors of XᵀX, A is diagonal for every λ.
    """
    (count, views, size), centre = rows.shape, rows.mean((0, 1))
    flat, plain = (rows - centre).flatten(0, 1), plain - centre
    is_tall = len(flat) >= size
    values, vectors = torch.linalg.eigh((flat.T @ flat if is_tall else flat @ flat.T).double())
    kept = values > 30 * torch.finfo(flat.dtype).eps * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    basis = vectors.to(flat) if is_tall else flat.T @ (vectors / values.sqrt()).to(flat)
    # The intercept is one more direction, with no penalty.
    along, plain = (pad(each @ basis, (0, 1), value=1) for each in (flat, plain))
    along, targets = along.unflatten(0, (count, views)), targets.to(flat)
    moments, scale, scores = along.sum(1).T @ targets, values.sum() / size, []
    batches = [] if groups is None else _by_size(groups.to(flat.device))
    for penalty in _PENALTIES:
        gains = pad(1 / (values + penalty * scale), (0, 1), value=1 / len(flat)).to(flat)
        weight = gains[:, None] * moments
        scores.append(plain @ weight)
        for members in batches:
            own = along[members].flatten(1, 2)
            scaled = own * gains
            free = torch.eye(own.shape[1], device=flat.device) - scaled @ own.mT
            missed = targets[members].repeat_interleave(views, 1) - own @ weight
            lifted = torch.linalg.solve_ex(free, missed).result
            scores[-1][members] -= plain[members] @ scaled.mT @ lifted
    return torch.stack(scores).double()


def _by_size(groups: Tensor) -> list[Tensor]:
    """The rows (G, S) of the groups of each size S."""
    _, members, sizes = groups.unique(return_inverse=True, return_counts=True)
    order = members.argsort(stable=True)
    return [order[sizes[members[order]] == size].view(-1, size) for size in sizes.unique().tolist()]
