"""Leading eigenpairs of covariances, given as matrices, factors or products."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.errors import AccuracyWarning, warn
from .._ops.randomness import private_generator

Eigenpairs = tuple[Tensor, Tensor]
"""Values (G, k), largest first, and orthonormal vectors (G, k, D)."""

_MOST_PRODUCTS = 100
_MOST_BLOCKS = 6


def leading_of_matrix(matrices: Tensor, count: int) -> Eigenpairs:
    size = matrices.shape[1]
    if not matrices.is_cpu or size <= 128:
        values, vectors = (part[..., -count:] for part in torch.linalg.eigh(matrices))
    else:
        from scipy.linalg import eigh

        wanted = (size - count, size - 1)
        pairs = [
            eigh(matrix.detach().numpy(), subset_by_index=wanted, driver="evx")
            for matrix in matrices
        ]
        values, vectors = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
    return values.flip(1).clamp(min=0), vectors.flip(2).mT


def leading_of_factor(columns: Callable[[], Iterable[Tensor]], count: int) -> Eigenpairs:
    """Of FᵀF, through the small matrix F Fᵀ. F comes a few `columns` at a time."""
    gram = reduce(Tensor.add_, ((part @ part.mT).double() for part in columns()))
    values, mixes = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(gram))
    missing = count - values.shape[1]
    vectors = torch.cat([part.mT @ mixes.to(part.dtype) for part in columns()], 1)
    vectors = pad(vectors.double(), (0, missing))
    # QR normalises them, and completes the set where the covariance has a lower rank.
    return pad(values.clamp(min=0), (0, missing)), torch.linalg.qr(vectors).Q.mT


def leading_of_product(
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
