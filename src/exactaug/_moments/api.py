"""`moments`, `pooled_moments` and `views`, and the objects that they return."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._core.checks import integer, number, option
from .._core.errors import (
    DEFAULT_MAX_BYTES,
    DimensionMismatchError,
    InvalidArgumentError,
    check_memory,
)
from .._core.labels import as_labels, check_rows
from .._core.pictures.picture import is_image
from .._core.tensors import as_images, full_precision, working_dtype
from .._ops.samples import read_input
from .._ops.steps import shape_after
from .._ops.streams import Generator
from .._stages.parse import Augmentation
from .._stages.pipeline import as_batch, batches_of_one_size, snapshot
from .estimates import Estimate
from .explanation import explanation_of
from .per_image import PerImage, held, with_rows
from .planner import Strategy
from .pooled.pool import DensePool, pool_views
from .pooled.reading import Reading
from .refine import MOST_NODES, prepare
from .views.design import Sitting
from .views.views import Views, joined, seed_for


class Moments:
    """The mean and covariance of each augmented image.

    Attributes:
        mean: Shaped like the output batch.
        variance: Shaped like the output batch.
        exact: True only where the result is right to round-off.
        mean_error: The estimated relative error of the mean, for the worst image; 0.0 if exact.
        variance_error: The same for the variance.
        error: The same for the covariance, in the Frobenius norm. For large images the covariance
            is integrated only when this or one of the methods asks for it.
        explanation: How the result was worked out, in plain words.
    """

    def __init__(
        self,
        pieces: list[Estimate],
        plans: list[Strategy],
        dtype: torch.dtype,
        batched: bool,
        covariances: Callable[[], list[Estimate]] | None = None,
    ) -> None:
        self._shape, self._dtype = shape_after(plans[0].tail, plans[0].head.shape), dtype
        self._size, self._count = math.prod(self._shape), sum(len(each.mean) for each in pieces)
        self._batched, self._max_bytes = batched, plans[0].accuracy.max_bytes
        self._covariances = cache(covariances or (lambda: pieces))
        self._accuracy, self._has_warned = plans[0].accuracy, False
        self.exact: bool = all(plan.is_exact for plan in plans)
        self.explanation: str = explanation_of(plans)
        self.mean_error: float = max(piece.mean_error for piece in pieces)
        self.variance_error: float = max(piece.variance_error for piece in pieces)
        self.mean: Tensor = self._as_images([piece.mean for piece in pieces])
        self.variance: Tensor = self._as_images([piece.variance for piece in pieces])

    @property
    def error(self) -> float:
        return 0.0 if self.exact else max(piece.error for piece in self._covariances())

    def _warn_once(self, error: float, what: str) -> None:
        if not self._has_warned:
            self._accuracy.reached(self._covariances()).warn_if_missed(error, what)
        self._has_warned = True

    def _pieces(self) -> Iterator[tuple[slice, Estimate]]:
        self._warn_once(self.error, "The covariance")
        return with_rows(self._covariances())

    @full_precision
    def covariance_product(self, v: Tensor) -> Tensor:
        """Σ·v for each image, shaped like `mean`. No dense covariance is needed.

        Args:
            v: A vector for each image, shaped like `mean`.
        """
        v = as_images(v)
        if not isinstance(v, Tensor) or v.shape != self.mean.shape:
            came = f"has shape {tuple(v.shape)}" if isinstance(v, Tensor) else "is not a tensor"
            raise DimensionMismatchError(
                f"v {came}. Pass a tensor shaped like the mean, {tuple(self.mean.shape)}."
            )
        flat = v.to(self.mean.device, torch.float64).reshape(self._count, 1, -1)
        return self._as_images([each.pixel_product(flat[at])[:, 0] for at, each in self._pieces()])

    @full_precision
    def covariance_matrix(self, *, max_bytes: int | None = None) -> Tensor:
        """The dense covariances (B, D, D), for images of D values that are flattened row-major.

        Args:
            max_bytes: A larger result raises `TooLargeError`. By default the limit is that of the
                call which gave these moments.
        """
        check_memory(
            f"A covariance of shape {(self._count,) * self._batched + (self._size,) * 2}",
            self._count * self._size**2 * self._dtype.itemsize,
            self._max_bytes if max_bytes is None else int(number("max_bytes", max_bytes, 0)),
            "Use variance, covariance_product or eigen, which need no dense matrix.",
        )
        result = self.mean.new_empty(self._count, self._size, self._size)
        for rows, estimate in self._pieces():
            estimate.write_matrix(result[rows])
        return result if self._batched else result[0]

    @full_precision
    @torch.no_grad()
    def eigen(self, k: int, *, first: int | None = None) -> tuple[Tensor, Tensor]:
        """The `k` largest eigenvalues (B, k) and their unit vectors (B, k, C, H, W).

        Each vector's largest entry is positive. They carry no gradients.

        Args:
            k: How many to find for each image's covariance.
            first: Only this many of the first images are solved for. By default all are.
        """
        k = integer("k", k, 1, self._size)
        count = self._count if first is None else min(integer("first", first, 1), self._count)
        check_memory(f"eigen({k})", count * k * self._size * 24, self._max_bytes, "Ask for fewer.")
        # Solving far below the error of the covariance itself would be wasted.
        pairs = [each.eigen(k, each.error / 100) for at, each in self._pieces() if at.start < count]
        values, vectors = (torch.cat(p)[:count].to(self._dtype) for p in zip(*pairs, strict=True))
        vectors = vectors * vectors.gather(2, vectors.abs().argmax(2, keepdim=True)).sign()
        vectors = vectors.unflatten(2, self._shape)
        return (values, vectors) if self._batched else (values[0], vectors[0])

    def _as_images(self, parts: list[Tensor]) -> Tensor:
        flat = torch.cat([part[:, : self._size].to(self._dtype) for part in parts])
        return flat.unflatten(1, self._shape) if self._batched else flat.reshape(self._shape)

    def __repr__(self) -> str:
        accuracy = "exact" if self.exact else f"variance_error={self.variance_error:.1e}"
        return f"<{type(self).__name__} of shape {tuple(self.mean.shape)}, {accuracy}>"


@full_precision
def moments(
    aug: Augmentation,
    images: Any,
    *,
    rtol: float = 1e-3,
    max_nodes: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> Moments:
    """The mean and covariance of each augmented image, without sampling where that is possible.

    Where no formula gives them, they are weighted sums over nodes, which are chosen values of the
    random parameters. The mean and the variance carry gradients to the images and to learnt
    strengths.

    Args:
        aug: A pipeline, its text, or None for no augmentation. It counts as in training mode.
        images: A batch, one image, or a list of images or files. Mixing takes its partners from
            them.
        rtol: The relative error to reach. Nodes are doubled until the mean and the variance are
            within it, and the covariance once it is used.
        max_nodes: The most nodes to take. `AccuracyWarning` says if they were not enough. By
            default that is 4,096, or more for a few small images that need them.
        max_bytes: The limit on memory, 8 GiB by default. Work that cannot be done within it raises
            `TooLargeError` before it allocates.

    >>> m = ea.moments(ea.Translate(1), torch.eye(5)[None, None])
    >>> m.exact, m.mean[0, 0, 2]
    (True, tensor([0.0625, 0.2500, 0.3750, 0.2500, 0.0625]))
    """
    stage, accuracy = prepare(aug, rtol, max_nodes, max_bytes, learning=True)
    given = read_input(as_images(images), stage)
    # Copies, because whatever is not kept in memory is computed again from them.
    parts = [(each, batch.clone()) for each, batch in batches_of_one_size(stage, given)]
    engines = [PerImage(*part, None, accuracy) for part in parts]
    marginals = [found for engine in engines if (found := engine.marginals())]
    marginals = marginals if len(marginals) == len(engines) else []
    text, has_gradients = repr(stage), torch.is_grad_enabled()

    @full_precision
    def covariances() -> list[Estimate]:
        if repr(stage) != text:
            raise InvalidArgumentError(
                "A learnt strength has changed since moments was called. Call it again."
            )
        with torch.set_grad_enabled(has_gradients):
            return held(piece for engine in engines for piece in engine.pieces())

    pieces = [piece for engine in marginals for piece in engine.pieces()] or covariances()
    plans, dtype = [each.plan for each in (*marginals, *engines)], working_dtype(given.like.dtype)
    result = Moments(pieces, plans, dtype, not given.is_single, covariances if marginals else None)
    worst = max((result.variance_error, "The variance"), (result.mean_error, "The mean"))
    accuracy.reached(pieces).warn_if_missed(*worst)
    return result


class PooledMoments(Moments):
    """The population moments of one random augmented sample, in float64. As `Moments`, without B.

    Attributes:
        target_mean: (K,), or None without targets.
        target_covariance: (K, K), or None.
        cross_covariance: (D, K), or None.
    """

    def __init__(self, piece: Estimate, plan: Strategy) -> None:
        super().__init__([piece], [plan], torch.float64, batched=False)
        self._warn_once(*max((self.error, "The covariance"), (self.mean_error, "The mean")))
        self.target_mean: Tensor | None = None
        self.target_covariance: Tensor | None = None
        self.cross_covariance: Tensor | None = None
        if piece.mean.shape[1] > self._size:
            columns = piece.target_columns()[0]
            self.target_mean = piece.mean[0, self._size :]
            self.cross_covariance, self.target_covariance = columns.tensor_split([self._size])


@full_precision
@torch.no_grad()
def pooled_moments(
    aug: Augmentation,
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

    The other arguments are those of `moments`.

    Args:
        images: A tensor (N, C, H, W), a list of images or files of one size, or an iterable of
            (images, targets) batches, which is read once.
        targets: Class indices (N,), which are one-hot encoded, or floats (N,) or (N, K). Leave them
            out if the batches bring their own, or if only the images' moments are wanted.
        rtol: The relative error to which the mean and the covariance are integrated.
        max_nodes: The most nodes, or values of the random parameters, to take for `rtol`.
            `AccuracyWarning` says if they were not enough.
        num_classes: How many classes there are, for class indices. By default it is what a mixing
            stage states, or else the largest index plus one.
        mix_batch_size: Mixing takes its partners from shuffled batches of this size, as in a
            training loop. By default it takes them from all the data.
        process_group: A group of `torch.distributed`. Each rank then passes its own shard, and all
            get the result for the whole data.

    >>> images, labels = torch.rand(100, 1, 8, 8), torch.arange(100) % 4
    >>> p = ea.pooled_moments(ea.CutMix(), images, labels)
    >>> p.exact, p.cross_covariance.shape
    (True, torch.Size([64, 4]))
    """
    stage, accuracy = prepare(aug, rtol, max_nodes, max_bytes, learning=False)
    if isinstance(images, (list, tuple)) and images and is_image(images[0]):
        given = read_input(images, stage)
        if given.sides is not None:
            raise DimensionMismatchError(
                "The images differ in size, and a pool has one. Bring them to one size first, as "
                "ea.Resize((height, width))(images) does."
            )
        images = given.stacked()
    reading = Reading(
        stage,
        images,
        targets,
        num_classes=num_classes,
        mix_batch_size=mix_batch_size,
        process_group=process_group,
    )
    plan = reading.plan(accuracy, needs_matrix=bool(reading.ranks))
    if plan.is_dense:
        return PooledMoments(DensePool(reading, plan, rough=accuracy.rtol >= 1e-5).estimate, plan)
    return PooledMoments(pool_views(reading, plan), plan)


@dataclass(frozen=True, eq=False)
class WeightedViews:
    """Σᵥ weights[v]·f(images[v]) approximates the expectation of f, and is that for a finite
    distribution whose outcomes all fit.

    Attributes:
        images: (V, B, C, H, W), as floats and not rounded; without B for one image.
        weights: (V,), which add up to 1.
        labels: (V, B, ...), mixed as the images are, or None.
    """

    images: Tensor
    weights: Tensor
    labels: Tensor | None = None


def views(
    aug: Augmentation,
    images: Any,
    count: int = 16,
    *,
    labels: Any = None,
    method: str = "quadrature",
    generator: Generator = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> WeightedViews:
    """Augmented copies of each image, with weights that make them stand for the whole distribution.

    They carry gradients. The other arguments are those of `moments`.

    Args:
        count: The most views of each image.
        labels: Labels (B,) or (B, K), which come back for each view, mixed as the images are.
        method: "quadrature" is deterministic, and gives every image the same draws. "sobol" and
            "random" are unbiased, fresh on each call, and independent between the images. Sobol
            views are spread more evenly.
        generator: The source of the "sobol" and "random" views: a `torch.Generator` or a
            `RandomStream`. By default it is torch's global generator.

    >>> v = ea.views(ea.HorizontalFlip(0.25), torch.rand(8, 3, 32, 32))
    >>> v.images.shape, v.weights
    (torch.Size([2, 8, 3, 32, 32]), tensor([0.7500, 0.2500]))
    """
    stage, count = snapshot(aug, learning=True), integer("count", count, 1, MOST_NODES)
    batch, is_single = as_batch(stage, images)
    if labels is not None:
        check_rows("labels", labels := as_labels("labels", labels).to(batch.device), len(batch))
    maker = Views.of(stage, batch)
    method = option("method", method, ("quadrature", "sobol", "random"))
    size = (maker.count(count) if method == "quadrature" else count) * len(batch) * maker.size
    limit, dtype = int(number("max_bytes", max_bytes, 0)), maker.spec.dtype
    check_memory("The views", 2 * size * dtype.itemsize, limit, "Ask for fewer.")
    sitting = Sitting(batch, labels, count, seed=seed_for(method, generator))
    found, mixed, weights = joined((make() for make in maker.by(method, sitting, True)), axis=0)
    if is_single:
        found, mixed = found[:, 0], None if mixed is None else mixed[:, 0]
    return WeightedViews(found, weights.to(dtype), mixed)
