"""`moments` and `pooled_moments`, and the objects that they return."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arguments import integer, number
from .._errors import DEFAULT_MAX_BYTES, DimensionMismatchError, check_memory
from .._pixels import Shape, convert, full_precision, working_dtype
from .data import as_images, check_finite
from .per_image import PerImage, Piece
from .pipeline import snapshot, warn_of_saturation
from .pooled import DensePool, pool_views, suits_dense
from .reading import Reading
from .refine import Accuracy


class Moments:
    """The mean and covariance of each augmented image.

    Attributes:
        mean: Shaped like the output batch.
        variance: Shaped like the output batch.
        exact: True only where the result is right to round-off.
        error: The estimated relative Frobenius error of the covariance, for the worst image.
    """

    def __init__(
        self,
        pieces: list[Piece],
        shape: Shape,
        dtype: torch.dtype,
        *,
        exact: bool,
        batched: bool,
        max_bytes: int,
    ) -> None:
        self._pieces, self._shape, self._dtype = pieces, shape, dtype
        self._size, self._count = math.prod(shape), pieces[-1].rows.stop
        self._batched, self._max_bytes = batched, max_bytes
        self.exact: bool = exact
        self.error: float = max(piece.error for piece in pieces)
        self.mean: Tensor = self._as_images([piece.estimate.mean for piece in pieces])
        self.variance: Tensor = self._as_images([piece.estimate.variance for piece in pieces])

    @full_precision
    def covariance_product(self, v: Tensor) -> Tensor:
        """Σ·v, for `v` shaped like `mean`. No dense covariance is needed."""
        v = as_images(v)
        if not isinstance(v, Tensor) or v.shape != self.mean.shape:
            came = f"has shape {tuple(v.shape)}" if isinstance(v, Tensor) else "is not a tensor"
            raise DimensionMismatchError(
                f"v {came}. Pass a tensor shaped like the mean, {tuple(self.mean.shape)}."
            )
        flat = v.to(self.mean.device, torch.float64).reshape(self._count, 1, -1)
        return self._as_images(
            [each.pixel_product(flat[rows])[:, 0] for rows, each, _ in self._pieces]
        )

    @full_precision
    def covariance_matrix(self, *, max_bytes: int | None = None) -> Tensor:
        """(B, D, D), for images flattened row-major. Raises `TooLargeError` past `max_bytes`."""
        check_memory(
            f"A covariance of shape {(self._count,) * self._batched + (self._size,) * 2}",
            self._count * self._size**2 * self._dtype.itemsize,
            self._max_bytes if max_bytes is None else int(number("max_bytes", max_bytes, 0)),
            "Use variance, covariance_product or eigen, which need no dense matrix.",
        )
        result = self.mean.new_empty(self._count, self._size, self._size)
        for rows, estimate, _ in self._pieces:
            estimate.write_matrix(result[rows])
        return result if self._batched else result[0]

    @full_precision
    def eigen(self, k: int) -> tuple[Tensor, Tensor]:
        """The `k` largest eigenvalues (B, k) and their unit vectors (B, k, C, H, W).

        Each vector's largest entry is positive.
        """
        k = integer("k", k, 1, self._size)
        check_memory(
            f"eigen({k})", self._count * k * self._size * 24, self._max_bytes, "Ask for fewer."
        )
        # Solving far below the error of the covariance itself would be wasted.
        pairs = [each.eigen(k, error / 100) for _, each, error in self._pieces]
        values, vectors = (torch.cat(part).to(self._dtype) for part in zip(*pairs, strict=True))
        vectors = vectors * vectors.gather(2, vectors.abs().argmax(2, keepdim=True)).sign()
        vectors = vectors.unflatten(2, self._shape)
        return (values, vectors) if self._batched else (values[0], vectors[0])

    def _as_images(self, parts: list[Tensor]) -> Tensor:
        flat = torch.cat([part[:, : self._size].to(self._dtype) for part in parts])
        return flat.unflatten(1, self._shape) if self._batched else flat.reshape(self._shape)

    def __repr__(self) -> str:
        accuracy = "exact" if self.exact else f"error={self.error:.1e}"
        return f"<{type(self).__name__} of shape {tuple(self.mean.shape)}, {accuracy}>"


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
def moments(
    aug: Any,
    images: Tensor,
    *,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> Moments:
    """The mean and covariance of each augmented image, without sampling where that is possible.

    Nodes are doubled until the covariance is within `rtol`; `AccuracyWarning` says if `max_nodes`
    was not enough. Mixing takes its partners from `images`.

    >>> m = ea.moments(ea.Translate(1), torch.eye(5)[None, None])
    >>> m.exact, m.mean[0, 0, 2]
    (True, tensor([0.0625, 0.2500, 0.3750, 0.2500, 0.0625]))
    """
    stage, accuracy = snapshot(aug), Accuracy.read(rtol, max_nodes, max_bytes)
    batch, single = stage._as_batch(as_images(images))
    check_finite("images", batch)
    warn_of_saturation(stage, batch.dtype)
    # A copy, because whatever is not kept in memory is computed again from it.
    engine = PerImage(stage, convert(batch, working_dtype(batch.dtype)).clone(), None, accuracy)
    result = Moments(
        engine.held_pieces(),
        engine.shape,
        working_dtype(batch.dtype),
        exact=engine.is_exact,
        batched=not single,
        max_bytes=accuracy.max_bytes,
    )
    accuracy.warn_if_missed(result.error)
    return result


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
    if reading.ranks or suits_dense(reading, accuracy):
        pool = DensePool(reading, accuracy, may_be_rough=accuracy.rtol >= 1e-5)
        refined, exact = pool.refined(), pool.is_exact
    else:
        refined, exact = pool_views(reading, accuracy)
    accuracy.warn_if_missed(refined.error)
    piece = Piece(slice(0, 1), refined.estimate, refined.error)
    shape = stage._frame(reading.frame).shape
    return PooledMoments(piece, shape, exact=exact, max_bytes=accuracy.max_bytes)
