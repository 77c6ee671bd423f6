"""`pooled_moments`, and the object that it returns."""

from typing import Any

import torch
from torch import Tensor

from ..._core.errors import DEFAULT_MAX_BYTES
from ..._core.tensors import Shape, full_precision
from ..._ops.steps import shape_after
from ..._stages.pipeline import snapshot, warn_of_saturation
from ..per_image import Piece
from ..refine import Accuracy
from ..results import Moments
from .pooled import DensePool, pool_views
from .reading import Reading


class PooledMoments(Moments):
    """The population moments of one random augmented sample, in float64. As `Moments`, without B.

    Attributes:
        target_mean: (K,), or None without targets.
        target_covariance: (K, K), or None.
        cross_covariance: (D, K), or None.
    """

    def __init__(self, piece: Piece, shape: Shape, *, exact: bool, max_bytes: int) -> None:
        super().__init__(
            [piece], shape, torch.float64, exact=exact, batched=False, max_bytes=max_bytes
        )
        self.target_mean: Tensor | None = None
        self.target_covariance: Tensor | None = None
        self.cross_covariance: Tensor | None = None
        if piece.estimate.mean.shape[1] > self._size:
            columns = piece.estimate.target_columns()[0]
            self.target_mean = piece.estimate.mean[0, self._size :]
            self.cross_covariance, self.target_covariance = columns.tensor_split([self._size])


@full_precision
@torch.no_grad()
def pooled_moments(
    aug: Any,
    images: Any,
    targets: Any = None,
    *,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    num_classes: int | None = None,
    mix_batch_size: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    process_group: Any = None,
) -> PooledMoments:
    """The moments of one random augmented sample of the data, and of its target.

    `images` may also be an iterable of (images, targets) batches, which is read once. Mixing takes
    its partners from all the data, or from shuffled batches of `mix_batch_size`. With a
    `process_group`, each rank passes its shard and gets the moments of all of them.

    >>> images, labels = torch.rand(100, 1, 8, 8), torch.arange(100) % 4
    >>> p = ea.pooled_moments(ea.CutMix(), images, labels)
    >>> p.exact, p.cross_covariance.shape
    (True, torch.Size([64, 4]))
    """
    stage, accuracy = snapshot(aug), Accuracy.read(rtol, max_nodes, max_bytes)
    reading = Reading(
        stage,
        images,
        targets,
        num_classes=num_classes,
        mix_batch_size=mix_batch_size,
        process_group=process_group,
    )
    warn_of_saturation(stage, reading.example.dtype)
    plan = reading.plan(accuracy, needs_matrix=reading.ranks is not None)
    if plan.is_dense:
        pool = DensePool(reading, plan, accuracy, may_be_rough=accuracy.rtol >= 1e-5)
        refined, exact = pool.refined(), pool.is_exact
    else:
        refined, exact = pool_views(reading, plan, accuracy)
    accuracy.warn_if_missed(refined.error)
    piece = Piece(slice(0, 1), refined.estimate, refined.error)
    shape = shape_after(reading.steps, reading.spec.shape)
    result = PooledMoments(piece, shape, exact=exact, max_bytes=accuracy.max_bytes)
    result.explanation = str(plan)
    return result
