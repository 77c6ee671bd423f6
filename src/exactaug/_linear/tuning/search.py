"""The search: one strength at a time, on a ladder of values, and then again on a finer one."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.errors import InvalidImageSizeError
from ..._core.progress import Progress
from ..._core.tensors import convert, to_working
from ..._stages.base import Stage
from ..._stages.geometry.resize import Resize
from ..._stages.pipeline import has_own_sizes, in_eval
from ..features.base import Features
from ..features.patches import FILTER_SAMPLES, Patches
from .objective import Curve, Objective, SearchSubset, is_better
from .space import Searchable, Space

_FILTERS, _ROWS, _ROWS_OF_A_NETWORK, _ROWS_IF_WIDE, _WIDE = 8, 2000, 400, 1000, 1024
_SIDE, _SIDE_FOR_A_NETWORK = 32, 64
_TRIES_OF_A_PARAMETER = 5


class Found(NamedTuple):
    """`features` is what the final fit should use."""

    augmentation: Stage
    features: Features | None
    curves: list[Curve]
    notes: list[str]


def search(
    space: Space,
    data: SearchSubset,
    validation: SearchSubset | None,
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
    total = _TRIES_OF_A_PARAMETER * len(space.parameters) * len(scorers)

    def tell() -> None:
        done = sum(each.losses.cache_info().currsize for each in scorers)
        progress("Searching", min(done, total - 1), total)

    # Features that lose at the starting strengths may win at their best ones.
    scorer, factors, curves = min(
        ((each, *_ladder(space, each, tell)) for each in scorers),
        key=lambda found: float(found[0].losses(tuple(found[1])).mean()),
    )
    progress("Searching", total, total)
    if name == "auto":
        why = "they did better on held-out samples" if scorers[1:] else "the samples are images"
        notes.append(f"The features are {'patches' if scorer.features else 'pixels'}, since {why}.")
    if scorer.shrink < 1:
        sides = "×".join(map(str, scorer.objective.data.images.shape[2:]))
        notes.append(f"The strengths were searched on images scaled to {sides}.")
    if not any(factors):
        notes.append("No augmentation in this space clearly helps.")
    return Found(space.for_user(factors), scorer.features, curves, notes)


def _ladder(
    space: Space, scorer: "ScoringModel", tell: Callable[[], None]
) -> tuple[list[float], list[Curve]]:
    """The factors, and for each the losses that it was last judged by."""
    factors, evidence = [1.0] * len(space.parameters), {}

    def losses(changes: dict[int, float]) -> Tensor:
        tell()
        return scorer.losses(tuple(changes.get(at, each) for at, each in enumerate(factors)))

    def settle(place: int, is_fine: bool) -> None:
        parameter = space.parameters[place]
        tried = _climb(lambda factor: losses({place: factor}), factors[place], parameter, is_fine)
        factors[place], evidence[place] = _chosen(tried, is_fine), tried

    def keeps(places: Sequence[int]) -> bool:
        """Turns these strengths off unless together they clearly help."""
        if is_better(losses({}), losses(dict.fromkeys(places, 0.0))):
            return True
        for place in [each for each in places if factors[each]]:
            evidence[place] = {0.0: losses({place: 0.0}), factors[place]: losses({})}
            factors[place] = 0.0
        return False

    for place in range(len(factors)):
        settle(place, is_fine=False)
    for places in [each for each in space.stages if keeps(each)]:
        for place in [each for each in places if not space.parameters[each].strength.is_chance]:
            settle(place, is_fine=True)
    keeps(range(len(factors)))
    return factors, [
        Curve.of(each.name, {f * each.start: at for f, at in tried.items()}, factor * each.start)
        for each, tried, factor in zip(space.parameters, evidence.values(), factors, strict=True)
    ]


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
    """The best, or the strongest that is not clearly worse: the final model, with more features
    than the scoring model, gains from more of a change that does no harm."""
    best = min(tried, key=lambda factor: float(tried[factor].mean()))
    return max(f for f in tried if not is_better(tried[best], tried[f])) if is_generous else best


class ScoringModel:
    """An objective that is cheap enough to ask many times: few samples, small, and few features."""

    def __init__(
        self,
        space: Space,
        data: SearchSubset,
        validation: SearchSubset | None,
        features: Features | None,
        are_classes: bool,
    ) -> None:
        self.features = features
        side = _SIDE_FOR_A_NETWORK if features and features.name else _SIDE
        is_own = features is not None and not features.name and not features.patches
        features = features and features.at_most(side)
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
        data = data.only(slice(rows // 4))
        views = min(rows // len(data.images), 32)
        function = features or (lambda images: convert(images, torch.float64).flatten(1))
        self.objective = Objective(
            data, validation and self._small(validation), function, views, are_classes
        )
        self.losses = cache(lambda f: self.objective.losses(space.for_search(f, self.shrink)))

    def _small(self, data: SearchSubset) -> SearchSubset:
        images = data.images
        if self.shrink < 1:
            size = [max(2, round(side * self.shrink)) for side in images.shape[2:]]
            images = Resize(size)(images)
        return data._replace(images=to_working(images))


def _shrink(space: Space, images: Tensor, side: int) -> float:
    """A pipeline that crops has sizes of its own, and a signal has no pixels to spare."""
    is_free = 1 not in images.shape[2:] and not has_own_sizes(space.pipeline)
    return min(1.0, side / math.sqrt(math.prod(images.shape[2:]))) if is_free else 1.0
