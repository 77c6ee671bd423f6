"""The search: one strength at a time, on a ladder of values, and then again on a finer one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.errors import InvalidImageSizeError
from ..._core.tensors import convert, to_working
from ..._ops.operation import Spec
from ..._stages.base import Stage
from ..._stages.geometry.resize import Resize
from ..._stages.pipeline import in_eval
from ..features.base import Features
from ..features.patches import FILTER_SAMPLES, Patches
from .objective import Labelled, Objective
from .space import Knob, Space

MOST_SAMPLES = 300
_FILTERS, _ROWS, _ROWS_OF_A_NETWORK, _ROWS_IF_WIDE, _WIDE = 8, 2000, 400, 1000, 1024
_SIDE, _SIDE_FOR_A_NETWORK = 32, 64
# One loss is clearly below another by this many standard errors, and this share of it.
_CLEARLY, _LEAST_GAIN = 1.0, 2e-3
_TRIES_OF_A_KNOB = 5

Progress = Callable[[int, int], None]
"""Is told how many candidates have been judged, and about how many there will be."""


class Curve(NamedTuple):
    """The held-out loss at some values of one strength, with the others held."""

    name: str
    strengths: list[float]
    losses: list[float]
    chosen: float


@dataclass
class Found:
    """`features` is what the final fit should use."""

    augmentation: Stage
    features: Any
    curves: list[Curve]
    notes: list[str] = field(default_factory=list)

    @property
    def left_out(self) -> list[str]:
        return [curve.name for curve in self.curves if not curve.chosen]


def search(
    space: Space,
    data: Labelled,
    validation: Labelled | None,
    features: Any,
    are_classes: bool,
    progress: Progress = lambda done, total: None,
) -> Found:
    """`data` is all that the search may see, in an order whose beginning is a fair sample."""
    notes: list[str] = []
    kinds = [features]
    if isinstance(features, str) and features == "auto":
        kinds = ["pixels", "patches"] if 1 in data.images.shape[2:] else ["patches"]
    judges = [_Judge(space, data, validation, kind, are_classes) for kind in kinds]
    start = (1.0,) * len(space.knobs)
    judge = min(judges, key=lambda each: float(each.losses(start).mean()))
    if judge.kind is not features:
        why = "they did better on held-out samples" if judges[1:] else "the samples are images"
        notes.append(f"The features are {judge.kind}, since {why}.")
    if judge.shrink < 1:
        sides = "×".join(map(str, judge.objective.data.images.shape[2:]))
        notes.append(f"The strengths were searched on images scaled to {sides}.")

    factors, curves, total = list(start), {}, _TRIES_OF_A_KNOB * len(start)

    def losses(changes: dict[int, float]) -> Tensor:
        progress(min(judge.losses.cache_info().currsize, total - 1), total)
        return judge.losses(tuple(changes.get(at, each) for at, each in enumerate(factors)))

    def settle(place: int, is_fine: bool) -> None:
        knob = space.knobs[place]
        tried = _climb(lambda factor: losses({place: factor}), factors[place], knob, is_fine)
        factors[place] = _chosen(tried, is_fine)
        strengths = [each * knob.start for each in sorted(tried)]
        curves[place] = Curve(
            knob.name, strengths, [float(tried[f].mean()) for f in sorted(tried)], 0
        )

    def keeps(places: Sequence[int]) -> bool:
        """Turns these strengths off unless together they clearly help."""
        helps = _is_better(losses({}), losses(dict.fromkeys(places, 0.0)))
        for place in () if helps else places:
            factors[place] = 0.0
        return helps

    for place in range(len(start)):
        settle(place, is_fine=False)
    for places in [each for each in space.stages if keeps(each)]:
        for place in [each for each in places if not space.knobs[each].strength.is_chance]:
            settle(place, is_fine=True)
    if not keeps(range(len(start))):
        notes.append("No augmentation in this space clearly helps.")
    for place, knob in enumerate(space.knobs):
        curves[place] = curves[place]._replace(chosen=factors[place] * knob.start)
    progress(total, total)
    final = None if isinstance(judge.kind, str) and judge.kind == "pixels" else judge.kind
    return Found(space.for_user(factors), final, list(curves.values()), notes)


def _climb(
    losses_at: Callable[[float], Tensor], factor: float, knob: Knob, is_fine: bool
) -> dict[float, Tensor]:
    """Off, the present value and its neighbours, and on in whichever direction the loss falls. The
    fine ladder also goes up while the loss does not clearly rise."""
    step, first = math.sqrt(2) if is_fine else 2, factor or 0.5
    tried = {each: losses_at(each) for each in (0.0, first)}
    # A flip is right or wrong, so half of its chance says little.
    for ratio in (
        [step] if knob.strength.is_chance and knob.largest_factor == 1 else [step, 1 / step]
    ):
        at = first
        while (further := min(at * ratio, knob.largest_factor)) != at and further >= 1 / 8:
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
    judge gains from more of a change that does no harm."""
    best = min(tried, key=lambda factor: float(tried[factor].mean()))
    return max(f for f in tried if not _is_better(tried[best], tried[f])) if is_generous else best


def _is_better(losses: Tensor, others: Tensor) -> bool:
    gains = others - losses
    noise = float(gains.std()) / math.sqrt(len(gains)) if len(gains) > 1 else 0
    return float(gains.mean()) > max(_CLEARLY * noise, _LEAST_GAIN * float(others.mean()))


class _Judge:
    """An objective that is cheap enough to ask many times: few samples, small, and few features."""

    def __init__(
        self,
        space: Space,
        data: Labelled,
        validation: Labelled | None,
        kind: Any,
        are_classes: bool,
    ) -> None:
        self.kind, is_pixels = kind, isinstance(kind, str) and kind == "pixels"
        features = None if is_pixels else Features(kind)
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
        data = Labelled(*(part[: rows // 4] for part in data))
        views = min(rows // len(data.images), 32)
        function = features or (lambda images: convert(images, torch.float64).flatten(1))
        self.objective = Objective(
            data, validation and self._small(validation), function, views, are_classes
        )
        self.losses = cache(lambda f: self.objective.losses(space.for_search(f, self.shrink)))

    def _small(self, data: Labelled) -> Labelled:
        images, targets = (part[:MOST_SAMPLES] for part in data)
        if self.shrink < 1:
            size = [max(2, round(side * self.shrink)) for side in images.shape[2:]]
            images = Resize(size)(images)
        return Labelled(to_working(images), targets)


def _shrink(space: Space, images: Tensor, side: int) -> float:
    """A pipeline that crops has sizes of its own, and a signal has no pixels to spare."""
    spec = Spec.of(images)
    is_free = 1 not in spec.shape[1:] and not any(
        hasattr(p, "size") for p in space.pipeline._parts()
    )
    return min(1.0, side / math.sqrt(math.prod(spec.shape[1:]))) if is_free else 1.0
