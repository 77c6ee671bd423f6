"""What a policy does to a few images: samples, moments, eigenvectors and the error of sampling."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._core.tensors import to_working
from ..._moments.marginals import local_plan, spreads
from ..._moments.per_image import PerImage
from ..._moments.refine import Accuracy
from ..._moments.views.views import Views
from ..._networks.sensitivity import draws_for
from ..._ops.operation import Spec
from ..._stages.base import Stage

SHOWN, DRAWS_SHOWN = 4, 6
_EIGENVALUES = 32
# Pictures need less than a fit does.
_ACCURACY = Accuracy(rtol=1e-2, max_nodes=1024, max_bytes=2**30)


@dataclass
class Portrait:
    """`samples`, `values` and `vectors` are of the first `SHOWN` images, the rest of all of them.

    `sampling_errors` is the measured relative error of the mean of each of `sample_counts` draws,
    and `one_draw_error` the error of one draw as the moments predict it.
    """

    images: Tensor
    samples: Tensor
    mean: Tensor
    variance: Tensor
    values: Tensor
    vectors: Tensor
    exact: bool
    error: float
    mean_error: float
    variance_error: float
    draws_needed: Tensor
    sample_counts: list[int]
    sampling_errors: list[float]
    one_draw_error: float

    @property
    def shares(self) -> Tensor:
        """Each eigenvalue's share of its image's variance."""
        return self.values / self.variance[:SHOWN].flatten(1).sum(1, keepdim=True).clamp(min=1e-30)

    def as_json(self) -> dict[str, Any]:
        return {
            "images": len(self.images),
            "exact": self.exact,
            "error": self.error,
            "mean_error": self.mean_error,
            "variance_error": self.variance_error,
            "eigenvalues": self.values.tolist(),
            "eigenvalue_shares": self.shares.tolist(),
            "draws_needed": self.draws_needed.tolist(),
            "sample_counts": self.sample_counts,
            "sampling_errors": self.sampling_errors,
            "one_draw_error": self.one_draw_error,
        }


@torch.no_grad()
def portray(stage: Stage, images: Tensor) -> Portrait:
    images = to_working(images)
    engine = PerImage(stage, images, None, _ACCURACY)
    count = min(_EIGENVALUES if engine.size <= 2**14 else 8, engine.size)
    plan, pairs, error, pieces = local_plan(engine), [], 0.0, []
    for piece in engine.pieces():
        if piece.rows.start < SHOWN:
            pairs.append(piece.estimate.eigen(count, 1e-2))
        error = max(error, piece.error)
        piece.estimate.release()
        pieces.append(piece)
        if plan and piece.rows.stop >= SHOWN:
            pieces = list(spreads(engine))
            break
    estimates = [piece.estimate for piece in pieces]
    mean, variance = (
        torch.cat([e.mean for e in estimates]),
        torch.cat([e.variance for e in estimates]),
    )
    values, vectors = (torch.cat(part)[:SHOWN] for part in zip(*pairs, strict=True))
    spread, size = variance.sum(1), mean.square().sum(1)

    views = Views(stage._steps(spec := Spec.of(images)), spec, feeds_linear=False)
    counts = [4**power for power in range(6 if mean.numel() <= 2**18 else 4)]
    samples = [
        make().joined() for make in views.random(images, None, DRAWS_SHOWN, views.at_once(), 0)
    ]
    return Portrait(
        images,
        torch.cat(samples, 1)[:SHOWN].unflatten(2, engine.shape),
        mean.unflatten(1, engine.shape),
        variance.unflatten(1, engine.shape),
        values,
        vectors.unflatten(2, engine.shape),
        engine.is_exact,
        error,
        max(each.mean_error for each in estimates),
        max(each.variance_error for each in estimates),
        draws_for(spread, size, 0.01),
        counts,
        [_sampling_error(views, images, mean, draws) for draws in counts],
        math.sqrt(spread.sum() / size.sum().clamp(min=1e-30)),
    )


def _sampling_error(views: Views, images: Tensor, mean: Tensor, draws: int) -> float:
    tiles = (make() for make in views.random(images, None, draws, views.at_once(), draws))
    sampled = sum(tile.weights @ tile.joined().double() for tile in tiles)
    return float((sampled - mean).norm() / mean.norm().clamp(min=1e-30))
