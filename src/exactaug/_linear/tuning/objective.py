"""What a pipeline is scored by: the held-out error of a ridge fit on a few views, with its
noise."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import picked
from ..._moments.views.design import Sitting
from ..._moments.views.views import Views
from ..._stages.base import Stage
from ..._stages.pipeline import in_eval
from ..leave_out import held_out_scores

LEAST_GAIN = 2e-3


class Curve(NamedTuple):
    """The held-out loss at some values of one strength, from 0, with the others held. `errors` are
    the standard errors of each loss's difference from the first."""

    name: str
    strengths: list[float]
    losses: list[float]
    chosen: float
    errors: Sequence[float] = ()

    @staticmethod
    def of(name: str, tried: dict[float, Tensor], chosen: float) -> "Curve":
        strengths = sorted(tried)
        losses = [float(tried[each].mean()) for each in strengths]
        errors = [gain(tried[each], tried[0])[1] for each in strengths]
        return Curve(name, strengths, losses, chosen, errors)


class SearchSubset(NamedTuple):
    """Samples with dense targets (N, K) in float64, their losses' weights, and their groups."""

    images: Tensor
    targets: Tensor
    weights: Tensor
    groups: Tensor

    def only(self, rows: Tensor | slice) -> "SearchSubset":
        return SearchSubset(*(picked(part, rows) for part in self))


def gain(losses: Tensor, others: Tensor) -> tuple[float, float]:
    """How far the mean of `losses` is below that of `others`, and the standard error of that."""
    gains = others - losses
    return float(gains.mean()), float(gains.std()) / math.sqrt(len(gains)) if len(gains) > 1 else 0


def is_better(
    losses: Tensor, others: Tensor, standard_errors: float = 1, share: float = LEAST_GAIN
) -> bool:
    """By so many standard errors, and by this share of the others."""
    gained, noise = gain(losses, others)
    return gained > max(standard_errors * noise, share * float(others.mean()))


class Objective:
    """Each group is left out in turn with all its views, in closed form; or the fit to them all is
    scored on `validation`."""

    def __init__(
        self,
        data: SearchSubset,
        validation: SearchSubset | None,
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
        losses = self._by_group((scores - wanted).square().sum(2))
        return losses[losses.mean(1).nan_to_num(torch.inf).argmin()]

    def guessed(self) -> Tensor:
        """The losses of always answering the mean."""
        wanted = (self.validation or self.data).targets
        return self._by_group((wanted - self.data.targets.mean(0)).square().sum(1)[None])[0]

    def _by_group(self, losses: Tensor) -> Tensor:
        scored = self.validation or self.data
        members = scored.groups.unique(return_inverse=True)[1].to(losses.device)
        count, weights = int(members.max()) + 1, scored.weights.to(losses.device)
        each = losses * (weights * count / weights.sum())
        return each.new_zeros(len(each), count).index_add_(1, members, each)
