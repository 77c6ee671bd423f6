"""Moments at one level of refinement, as a dense matrix or weighted views, and their eigenpairs."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.errors import AccuracyWarning, warn
from .._core.quadrature import root
from .._ops.randomness import private_generator
from .rules.noise import NoiseTail
from .summary import Summary, Sums

HELD_BYTES = 2**30
SKETCH = 32
_SMALL = 1024
_COLUMNS_AT_ONCE = 4096
_MOST_PRODUCTS, _MOST_BLOCKS = 100, 6

Eigenpairs = tuple[Tensor, Tensor]
"""Values (G, k), largest first, and orthonormal vectors (G, k, D)."""
Tiles = Callable[[], Iterable[tuple[Tensor, Tensor]]]
"""Makes the same views (G, n, Z) and their weights (n,) each time it is called."""


@lru_cache(maxsize=1)
def _probes(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[L R], scaled so that ‖Lᵀ S R‖ estimates the Frobenius norm of S to about a fifth."""
    with torch.inference_mode(False):
        probes = torch.randn(size, 2 * SKETCH, generator=private_generator(0), device="cpu")
        return (probes / SKETCH**0.5).to(device, dtype)


class Estimate:
    """For G groups: `mean` and `variance` (G, Z) in float64, where the first `size` of the Z
    coordinates are pixels. `sketch` (G, SKETCH, SKETCH) stands for the pixels' covariance when two
    levels are compared. What `release` lets go is computed again when it is needed."""

    size: int
    mean: Tensor
    variance: Tensor
    sketch: Tensor
    _held: Any
    held_bytes = 0
    level = 1
    error = mean_error = variance_error = 0.0
    dtype = torch.float64

    def release(self) -> None:
        self._held, self.held_bytes = None, 0

    def product(self, vectors: Tensor) -> Tensor:
        """Σ·v for (G, k, Z) vectors, or for (1, k, Z) that all groups share."""
        return vectors.double() @ self.matrix()

    def matrix(self) -> Tensor:
        raise NotImplementedError

    def write_matrix(self, out: Tensor) -> None:
        """The pixels' covariance, into (G, size, size)."""
        out.copy_(self.matrix()[:, : self.size, : self.size])

    def target_columns(self) -> Tensor:
        """The covariance of everything with the targets, (G, Z, K)."""
        return self.matrix()[..., self.size :].clone()

    def eigen(self, count: int, tolerance: float) -> Eigenpairs:
        return _leading_of_matrix(self.matrix()[:, : self.size, : self.size], count)

    def largest(self, tolerance: float) -> Tensor:
        """The greatest eigenvalue (G, 1). Its error goes as the square of the vector's."""
        if self.size <= 128 or not tolerance:
            return self.eigen(1, 0)[0]
        like = self.mean[:, : self.size]
        return _leading_of_product(self.pixel_product, like, 1, tolerance**0.5 / 10)[0]

    def pixel_product(self, vectors: Tensor) -> Tensor:
        return self.product(self._padded(vectors))[..., : self.size]

    def _padded(self, pixels: Tensor) -> Tensor:
        """With zeros for the targets."""
        return pad(pixels, (0, self.mean.shape[1] - self.size))


class Spread(Estimate):
    """A mean and a variance, with no covariance."""

    # A variance is a difference of squares in float64, whose round-off is a float32 view's.
    dtype = torch.float32

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self.mean, self.variance, self.size = mean, variance, mean.shape[1]


class DenseEstimate(Estimate):
    def __init__(self, make: Callable[[], Summary], size: int) -> None:
        summary, self._make, self.size = make(), make, size
        self.mean, self.variance = summary.mean, summary.covariance.diagonal(0, 1, 2).clamp(min=0)
        self._held, self.held_bytes = summary.covariance, summary.covariance.nbytes
        left, right = _probes(size, torch.float64, self.mean.device).chunk(2, 1)
        self.sketch = left.T @ (summary.covariance.detach()[:, :size, :size] @ right)

    def matrix(self) -> Tensor:
        return self._make().covariance if self._held is None else self._held


class ViewsEstimate(Estimate):
    """Σ = FᵀF + the `tail`'s part, where the rows of F are the centred, weighted views."""

    def __init__(self, tiles: Tiles, size: int, tail: NoiseTail | None = None) -> None:
        self._tiles, self.size, self.held_bytes = tiles, size, 0
        self._noise, dropout, self._patterns = tail or NoiseTail()
        has_tail = any(part is not None for part in tail or ())
        self.rank_bound = size * has_tail
        self._blocks: Tensor | None = None
        self._held = []
        sums = Sums(partial(_products, size))
        for views, weights in tiles():
            centred, self.dtype = sums.add(views, weights), views.dtype
            if dropout:
                blocks = dropout.blocks(views[..., :size], weights.to(views.dtype))
                self._blocks = blocks if self._blocks is None else self._blocks + blocks
            self.rank_bound += len(weights)
            if self._held is not None and self.held_bytes + views.nbytes <= HELD_BYTES:
                self._held.append((centred, weights))
                self.held_bytes += views.nbytes
            else:
                self.release()
        (shift, square, sketch), self._pivot = sums.totals, sums.pivot
        self._shift, self.mean = shift[:, None].to(self.dtype), sums.pivot[:, 0] + shift
        self.variance = (square - shift.square()).clamp(min=0)
        left, right = _probes(size, self.dtype, shift.device).chunk(2, 1)
        offset = self._shift.detach()[..., :size]
        self.sketch = sketch - (offset @ left).mT @ (offset @ right)
        if has_tail:
            self.variance = self.variance + self._padded(self._tail_variance())
            self.sketch += (self._tail_product(right.T[None]).detach() @ left.double()).mT

    def factors(self) -> Iterator[Tensor]:
        """F, a few rows at a time."""
        centred = self._held or ((views - self._pivot, weights) for views, weights in self._tiles())
        for views, weights in centred:
            yield (views - self._shift) * root(weights).to(self.dtype)[:, None]

    def _tail_variance(self) -> Tensor:
        total = self.mean.new_zeros(self.size) if self._noise is None else self._noise
        if self._patterns is not None:
            total = total + self._patterns.square().sum(0)
        if self._blocks is not None:
            total = total + self._blocks.diagonal(dim1=1, dim2=2).mT.flatten(1)
        return total

    def _tail_product(self, vectors: Tensor) -> Tensor:
        """For (G, k, size) vectors, or (1, k, size)."""
        total = vectors.double() * (0 if self._noise is None else self._noise)
        if self._patterns is not None:
            total = total + (vectors.double() @ self._patterns.T) @ self._patterns
        if self._blocks is not None:
            channels = vectors.chunk(self._blocks.shape[1], 2)
            for column, channel in zip(self._blocks.unbind(2), channels, strict=True):
                total = total + (column[:, None] * channel[:, :, None]).flatten(2)
        return total

    def product(self, vectors: Tensor) -> Tensor:
        narrow = vectors.to(self.dtype)
        total = self._padded(self._tail_product(vectors[..., : self.size]))
        for factor in self.factors():
            total = total + (narrow @ factor.mT) @ factor
        return total

    def matrix(self) -> Tensor:
        self.write_matrix(total := self.mean.new_empty(*self.mean.shape, self.mean.shape[1]))
        return total

    def write_matrix(self, out: Tensor) -> None:
        pixels = out.zero_()[:, : self.size, : self.size]
        if self._noise is not None:
            pixels.diagonal(dim1=1, dim2=2).add_(self._noise)
        if self._patterns is not None:
            pixels += self._patterns.T @ self._patterns
        if self._blocks is not None:
            split = self._blocks.shape[2:]
            pixels.unflatten(2, split).unflatten(1, split).diagonal(0, 2, 4).add_(self._blocks)
        for factor in self.factors():
            columns = factor[..., : out.shape[1]].to(out.dtype)
            out.baddbmm_(columns.mT, columns)

    def target_columns(self) -> Tensor:
        parts = ((factor.mT @ factor[..., self.size :]).double() for factor in self.factors())
        return reduce(Tensor.add_, parts)

    def eigen(self, count: int, tolerance: float) -> Eigenpairs:
        noise = self.mean.new_zeros(1) if self._noise is None else self._noise
        is_even = self._blocks is None and self._patterns is None and noise.min() == noise.max()
        views = sum(len(weights) for _, weights in self._held or [])
        if 0 < views <= min(self.size, 2 * _SMALL) and is_even:
            values, vectors = _leading_of_factor(self._held_columns, count)
            return values + noise[0], vectors
        if self.size <= max(_SMALL, 8 * count):
            return super().eigen(count, tolerance)
        tolerance = max(tolerance, 1e-10 if self.dtype == torch.float64 else 1e-5)
        return _leading_of_product(self.pixel_product, self.mean[:, : self.size], count, tolerance)

    def _held_columns(self) -> Iterator[Tensor]:
        """The pixels' part of F, a few columns at a time: whole, it would double what is held."""
        assert self._held is not None
        roots = root(torch.cat([weights for _, weights in self._held])).to(self.dtype)[:, None]
        for start in range(0, self.size, _COLUMNS_AT_ONCE):
            span = slice(start, min(start + _COLUMNS_AT_ONCE, self.size))
            part = torch.cat([views[..., span] for views, _ in self._held], 1)
            yield part.sub_(self._shift[..., span]).mul_(roots)


def _products(size: int, centred: Tensor, weights: Tensor) -> list[Tensor]:
    probed = centred.detach()[..., :size] @ _probes(size, centred.dtype, centred.device)
    left, right = probed.chunk(2, -1)
    sketch = (left * weights.detach()[:, None]).mT @ right
    return [weights @ centred, weights @ centred.square(), sketch]


def _leading_of_matrix(matrices: Tensor, count: int) -> Eigenpairs:
    size = matrices.shape[1]
    if not matrices.is_cpu or size <= 128:
        values, vectors = (part[..., -count:] for part in torch.linalg.eigh(matrices))
    else:
        from scipy.linalg import eigh

        wanted = (size - count, size - 1)
        pairs = [eigh(m, subset_by_index=wanted, driver="evx") for m in matrices.detach().numpy()]
        values, vectors = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
    return values.flip(1).clamp(min=0), vectors.flip(2).mT


def _leading_of_factor(columns: Callable[[], Iterable[Tensor]], count: int) -> Eigenpairs:
    """Of FᵀF, through the small matrix F Fᵀ. F comes a few `columns` at a time."""
    gram = reduce(Tensor.add_, ((part @ part.mT).double() for part in columns()))
    values, mixes = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(gram))
    missing = count - values.shape[1]
    vectors = torch.cat([part.mT @ mixes.to(part.dtype) for part in columns()], 1)
    vectors = pad(vectors.double(), (0, missing))
    # QR normalises them, and completes the set where the covariance has a lower rank.
    return pad(values.clamp(min=0), (0, missing)), torch.linalg.qr(vectors).Q.mT


def _leading_of_product(
    product: Callable[[Tensor], Tensor], like: Tensor, count: int, tolerance: float
) -> Eigenpairs:
    """Block Krylov iteration with restarts, for all groups of `like` (G, D) at once.

    A product may have to make every view anew, so it is the number of products that counts; SciPy's
    solvers take one group and need several times as many.
    """
    block = count + 8
    start = torch.randn(block, like.shape[1], generator=private_generator(0), device="cpu")
    fresh = torch.linalg.qr(start.to(like).T).Q.T.expand(len(like), -1, -1)
    basis = images = like.new_zeros(len(like), 0, like.shape[1])
    for _ in range(_MOST_PRODUCTS):
        basis, images = torch.cat([basis, fresh], 1), torch.cat([images, product(fresh)], 1)
        projected = basis @ images.mT
        values, mixes = (part.flip(-1) for part in torch.linalg.eigh(projected + projected.mT))
        values, best = values[:, :block] / 2, mixes[..., :block].mT
        residuals = best @ images - values[..., None] * (best @ basis)
        if (residuals[:, :count].norm(dim=2) <= tolerance * values[:, :1].abs()).all():
            break
        if basis.shape[1] >= _MOST_BLOCKS * block:
            kept = mixes[..., : 2 * block].mT
            basis, images, best = kept @ basis, kept @ images, best @ kept.mT
        fresh = torch.linalg.qr(torch.cat([basis, residuals], 1).mT).Q[..., -block:].mT
    else:
        warn(
            "The eigenvectors did not settle: the leading eigenvalues lie too close together.",
            AccuracyWarning,
        )
    return values[:, :count].clamp(min=0), best[:, :count] @ basis[:, : best.shape[2]]
