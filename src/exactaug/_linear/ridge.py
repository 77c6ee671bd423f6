"""Ridge regression from moments, and the choice of its penalty by cross-validation."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._moments.planner import LARGEST_DENSE
from .._moments.summary import add_lower_products, mirrored
from .problem import LARGEST_DECOMPOSED, Problem, Scatter

# Held-out errors have settled when they change by less than this share, for this many steps on
# either side of the best penalty.
_SETTLED, _NEAR = 2e-3, 3
# The best penalty for each sample falls as their number grows. The pole follows it, as that many
# samples' worth of the mean eigenvalue, while float32 can still factor the matrix.
_POLE_IN_SAMPLES, _LEAST_POLE = 200, 0.01
_FIRST_POWERS = 6  # of the matrix, in the first Krylov basis

Map = Callable[[Tensor], Tensor]


class Solution(NamedTuple):
    weight: Tensor
    bias: Tensor


class RidgePath(NamedTuple):
    """The held-out mean squared error for each penalty, and the weights (D, K) for one of them."""

    errors: Tensor
    weight: Callable[[int], Tensor]


def solution(problem: Problem, weight: Tensor) -> Solution:
    return Solution(weight.T.contiguous(), problem.y_mean - problem.x_mean @ weight)


def solve(problem: Problem, ridge: float) -> Solution:
    """With no penalty and singular data, the solution of least norm."""
    xx, shift = problem.xx, ridge / problem.samples
    if isinstance(xx, Scatter) and xx.formed is not None:
        xx = xx.matrix()
    elif isinstance(xx, Scatter):
        return solution(problem, _solve_by_products(problem, xx, ridge))
    negligible, weight = 8 * torch.finfo(torch.float64).eps * float(xx.trace()), None
    if shift > 1e3 * negligible:
        shifted = xx.clone()
        shifted.diagonal().add_(shift)
        factor, failed = torch.linalg.cholesky_ex(shifted.T)
        weight = None if failed else torch.cholesky_solve(problem.xy, factor)
    if weight is None:
        values, vectors = torch.linalg.eigh(xx)
        inverse = torch.where(values > negligible, 1 / (values + shift), 0)
        weight = vectors @ (inverse[:, None] * (vectors.T @ problem.xy))
    return solution(problem, weight)


def _solve_by_products(problem: Problem, xx: Scatter, ridge: float) -> Tensor:
    tolerance = (1e-11 if xx.rows.dtype == torch.float64 else 1e-5) * problem.xy.norm()
    for basis, product in _krylov(problem):
        small = solve(problem.projected(basis, product), ridge).weight.T
        weight = basis @ small
        if (product @ small + weight * (ridge / problem.samples) - problem.xy).norm() <= tolerance:
            break
        # Past this, the products have cost what the matrix does.
        if 4 * basis.shape[1] > len(basis) <= LARGEST_DENSE:
            return solve(problem._replace(xx=xx.matrix()), ridge).weight.T
    return weight


def _precision(problem: Problem) -> float:
    """That of a product with xx."""
    is_rough = isinstance(problem.xx, Scatter) and problem.xx.rows.dtype != torch.float64
    return 1e-6 if is_rough else 1e-13


def _krylov(problem: Problem, step: Map | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Ever larger orthonormal bases of xy, A·xy, A²·xy and so on, each with xx times it.

    A is `step`, or else xx. A penalty only shifts xx, which leaves that space as it is: one basis
    serves them all.
    """
    basis = product = problem.xy[:, :0]
    fresh, wanted = problem.xy, max(32, _FIRST_POWERS * problem.xy.shape[1])
    while basis.shape[1] < len(basis):
        least = _precision(problem) * fresh.norm()
        directions, sizes, _ = torch.linalg.svd(fresh - basis @ (basis.T @ fresh), False)
        fresh = directions[:, sizes > least][:, : len(basis) - basis.shape[1]]
        if not fresh.shape[1]:
            break
        fresh = torch.linalg.qr(fresh - basis @ (basis.T @ fresh)).Q
        basis, multiplied = torch.cat([basis, fresh], 1), problem.xx @ fresh
        product = torch.cat([product, multiplied], 1)
        fresh = step(fresh).double() if step else multiplied
        if basis.shape[1] >= wanted:
            yield basis, product
            wanted = int(1.4 * basis.shape[1])
    yield basis, product


def _shifted_inverse(problem: Problem) -> Map | None:
    """A map with the Krylov spaces of (xx + pole)⁻¹, if there is a cheap one. It only proposes
    directions, so float32 will do."""
    xx, pole = problem.xx, min(1, max(_LEAST_POLE, _POLE_IN_SAMPLES / problem.samples))
    formed = xx.formed if isinstance(xx, Scatter) else xx
    if formed is not None:
        return _rough_inverse(formed, pole / len(formed))
    assert isinstance(xx, Scatter)
    if (factor := xx.rough_factor()) is None:
        return None
    # By Woodbury's identity, Fᵀ·(F·Fᵀ + pole)⁻¹·F = 1 − pole·(xx + pole)⁻¹.
    kernel = factor.new_zeros(len(factor), len(factor))
    add_lower_products(kernel, factor.T)
    inverse = _rough_inverse(mirrored(kernel), pole / factor.shape[1])
    return inverse and (lambda columns: (inverse(factor @ columns.float()).T @ factor).T)


def _rough_inverse(matrix: Tensor, share: float) -> Map | None:
    """(matrix + share·trace)⁻¹, up to a factor."""
    shifted = matrix.new_empty(matrix.shape, dtype=torch.float32)
    scale = share * float(matrix.trace()) or 1
    for rows, into in zip(matrix.split(256), shifted.split(256), strict=True):
        into.copy_(rows / scale)  # in parts, which spares a whole copy in float64
    shifted.diagonal().add_(1)
    lower, failed = torch.linalg.cholesky_ex(shifted.T)  # LAPACK's order, which spares a transpose

    def inverse(columns: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(lower, columns.float(), upper=False)
        return torch.linalg.solve_triangular(lower.T, half, upper=True)

    return None if failed else inverse


def has_many_targets(problem: Problem) -> bool:
    """So many that even the first Krylov basis would be half as large as the matrix itself."""
    size, targets = problem.xy.shape
    is_large_matrix = isinstance(problem.xx, Tensor) and size > LARGEST_DECOMPOSED
    return is_large_matrix and 2 * _FIRST_POWERS * targets >= size


def path(train: Problem, held_out: Problem, ridges: Tensor) -> RidgePath:
    """One decomposition of the training covariance serves all the penalties."""
    size, targets = train.xy.shape
    if size > LARGEST_DECOMPOSED and not has_many_targets(train):
        return _path_by_products(train, held_out, ridges)
    if train.xy.is_cpu and len(ridges) * targets < size:
        return _path_by_tridiagonal(train, held_out, ridges)
    return _path_by_eigenvectors(train, held_out, ridges)


def _path_by_products(train: Problem, held_out: Problem, ridges: Tensor) -> RidgePath:
    before, held = torch.zeros_like(ridges), train.xy[:, :0]
    # Errors near zero would otherwise never settle, since they are left over from a cancellation.
    rounding = _precision(train) * held_out.yy / train.xy.shape[1]
    # The inverse reaches small penalties in far fewer steps than xx does.
    for basis, product in _krylov(train, _shifted_inverse(train)):
        held = torch.cat([held, held_out.xx @ basis[:, held.shape[1] :]], 1)
        small = train.projected(basis, product), held_out.projected(basis, held)
        errors, weight = _path_by_eigenvectors(*small, ridges)
        best = int(errors.argmin())
        near = slice(max(0, best - _NEAR), best + _NEAR + 1)
        if ((errors - before).abs() <= _SETTLED * errors + rounding)[near].all():
            break
        before = errors
    return RidgePath(errors, lambda index: basis @ weight(index))


def _path_by_tridiagonal(train: Problem, held_out: Problem, ridges: Tensor) -> RidgePath:
    """With xx = Q·T·Qᵀ a penalty shifts T's diagonal. That takes a third of the time of finding
    eigenvectors, but forms the weights for every penalty, so it suits few targets."""
    from scipy.linalg import lapack, solve_banded

    size, targets = train.xy.shape
    packed, diagonal, beside, scales, _ = lapack.dsytrd(
        np.asarray(train.xx), lower=1, lwork=64 * size
    )
    reflectors = (torch.from_numpy(packed)[1:, :-1], torch.from_numpy(scales))

    def turned(columns: Tensor, back: bool) -> Tensor:
        return torch.cat([columns[:1], torch.ormqr(*reflectors, columns[1:], transpose=not back)])

    right = turned(train.xy, back=False).numpy()
    bands = (
        np.stack([np.append(0, beside), diagonal + shift, np.append(beside, 0)])
        for shift in (ridges / train.samples).tolist()
    )
    solved = np.hstack([solve_banded((1, 1), each, right) for each in bands])
    weights = turned(torch.from_numpy(solved), back=True)
    explained = weights * (2 * held_out.xy.repeat(1, len(ridges)) - held_out.xx @ weights)
    variance = held_out.yy - explained.sum(0).view(-1, targets).sum(1)
    drift = ((held_out.x_mean - train.x_mean) @ weights).view(-1, targets)
    errors = _mean_error(variance, held_out.y_mean - train.y_mean - drift)
    return RidgePath(errors, weights.split(targets, 1).__getitem__)


def _path_by_eigenvectors(train: Problem, held_out: Problem, ridges: Tensor) -> RidgePath:
    """In the eigenvectors of xx, a penalty only rescales the coefficients."""
    values, vectors = torch.linalg.eigh(train.xx)
    gains = 1 / (values.clamp(min=0) + ridges[:, None] / train.samples)
    fitted, actual = vectors.T @ train.xy, vectors.T @ held_out.xy
    spread = (vectors.T @ (held_out.xx @ vectors)).mul_(fitted @ fitted.T)
    explained = 2 * gains @ (fitted * actual).sum(1) - ((gains @ spread) * gains).sum(1)
    drift = (gains * ((held_out.x_mean - train.x_mean) @ vectors)) @ fitted
    errors = _mean_error(held_out.yy - explained, held_out.y_mean - train.y_mean - drift)
    return RidgePath(errors, lambda index: vectors @ (gains[index, :, None] * fitted))


def _mean_error(variance: Tensor, bias: Tensor) -> Tensor:
    return (variance + bias.square().sum(1)).clamp(min=0) / bias.shape[1]
