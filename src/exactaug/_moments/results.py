"""`moments`, and the object that it returns."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._core.checks import integer, number
from .._core.errors import (
    DEFAULT_MAX_BYTES,
    DimensionMismatchError,
    InvalidArgumentError,
    check_memory,
)
from .._core.tensors import Shape, as_images, full_precision, working_dtype
from .._ops.running.inputs import read_input
from .._stages.pipeline import batches_of_one_size, snapshot, warn_of_saturation
from .marginals import Marginals, local_plan
from .per_image import PerImage, Piece
from .refine import Accuracy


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
        explanation: Which engines gave the result, and why.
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
        explanation: str = "",
        covariances: Callable[[], list[Piece]] | None = None,
        warn: Callable[[float], None] = lambda error: None,
    ) -> None:
        self._shape, self._dtype = shape, dtype
        self._size, self._count = math.prod(shape), pieces[-1].rows.stop
        self._batched, self._max_bytes = batched, max_bytes
        self._covariances, self._warn = cache(covariances or (lambda: pieces)), cache(warn)
        self.exact: bool = exact
        self.explanation: str = explanation
        self.mean_error: float = max(piece.estimate.mean_error for piece in pieces)
        self.variance_error: float = max(piece.estimate.variance_error for piece in pieces)
        self.mean: Tensor = self._as_images([piece.estimate.mean for piece in pieces])
        self.variance: Tensor = self._as_images([piece.estimate.variance for piece in pieces])

    @property
    def error(self) -> float:
        return 0.0 if self.exact else max(piece.error for piece in self._covariances())

    @property
    def _pieces(self) -> list[Piece]:
        self._warn(self.error)
        return self._covariances()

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
    @torch.no_grad()
    def eigen(self, k: int) -> tuple[Tensor, Tensor]:
        """The `k` largest eigenvalues (B, k) and their unit vectors (B, k, C, H, W).

        Each vector's largest entry is positive. They carry no gradients.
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
        accuracy = "exact" if self.exact else f"variance_error={self.variance_error:.1e}"
        return f"<{type(self).__name__} of shape {tuple(self.mean.shape)}, {accuracy}>"


@full_precision
def moments(
    aug: Any,
    images: Any,
    *,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> Moments:
    """The mean and covariance of each augmented image, without sampling where that is possible.

    Nodes are doubled until the variance is within `rtol`, and the covariance once it is used;
    `AccuracyWarning` says if `max_nodes` was not enough. `images` may be a list, as for a stage.
    Mixing takes its partners from them. The mean and the variance carry gradients to the
    images and to learnt strengths.

    >>> m = ea.moments(ea.Translate(1), torch.eye(5)[None, None])
    >>> m.exact, m.mean[0, 0, 2]
    (True, tensor([0.0625, 0.2500, 0.3750, 0.2500, 0.0625]))
    """
    stage, accuracy = snapshot(aug, learning=True), Accuracy.read(rtol, max_nodes, max_bytes)
    given = read_input(as_images(images), stage._mixers)
    warn_of_saturation(stage, given.like.dtype)
    # Copies, because whatever is not kept in memory is computed again from them.
    parts = [(each, batch.clone()) for each, batch in batches_of_one_size(stage, given)]
    engines = [PerImage(*part, None, accuracy) for part in parts]
    plans = [local_plan(engine) for engine in engines]
    text, has_gradients = repr(stage), torch.is_grad_enabled()

    @full_precision
    def covariances() -> list[Piece]:
        if repr(stage) != text:
            raise InvalidArgumentError(
                "A learnt strength has changed since moments was called. Call it again."
            )
        found: list[Piece] = []
        with torch.set_grad_enabled(has_gradients):
            for engine in engines:
                found += engine.held_pieces(found)
        return found

    pieces: list[Piece] = []
    is_split = all(plans)
    for engine, plan in zip(engines, filter(None, plans), strict=True) if is_split else ():
        first = pieces[-1].rows.stop if pieces else 0
        for rows, *found in Marginals(plan, engine.images, accuracy).pieces():
            pieces.append(Piece(slice(first + rows.start, first + rows.stop), *found))  # type: ignore[arg-type]
    reasons = [*(plans if is_split else ()), *[engine.plan for engine in engines]]
    result = Moments(
        pieces or covariances(),
        engines[0].shape,
        working_dtype(given.like.dtype),
        exact=all(engine.is_exact for engine in engines),
        batched=not given.is_single,
        max_bytes=accuracy.max_bytes,
        explanation=" ".join(dict.fromkeys(map(str, reasons))),
        covariances=covariances if is_split else None,
        warn=accuracy.warn_if_missed,
    )
    accuracy.warn_if_missed(result.variance_error, "The variance")
    return result
