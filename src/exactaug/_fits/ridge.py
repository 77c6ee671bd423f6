"""Ridge regression from moments, and the choice of its penalty by cross-validation."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._moments.summary import Summary

# Penalties are tried on this grid, in units of the mean eigenvalue of the scatter matrix.
_GRID = torch.logspace(-6, 4, 61, dtype=torch.float64, device="cpu")


class Problem(NamedTuple):
    """Least squares on this many `samples`: second moments about the means, or about zero if
    there is no intercept. `xx` is (D, D), `xy` (D, K) and `yy` the targets' total."""

    samples: float
    x_mean: Tensor
    y_mean: Tensor
    xx: Tensor
    xy: Tensor
    yy: Tensor

    @staticmethod
    def of(summary: Summary, targets: int, count: float, intercept: bool) -> "Problem":
        mean, second = summary.mean[0], summary.covariance[0]
        if not intercept:
            mean, second = torch.zeros_like(mean), torch.addr(second, mean, mean)
        size = len(mean) - targets
        blocks = second[:size, :size], second[:size, size:], second[size:, size:].trace()
        return Problem(count, mean[:size], mean[size:], *blocks)

    def candidates(self) -> Tensor:
        scale = float(self.xx.diagonal().mean()) * self.samples
        return _GRID.to(self.xx.device) * (scale if scale > 0 else 1)


class Solution(NamedTuple):
    weight: Tensor
    bias: Tensor


def solve(problem: Problem, ridge: float) -> Solution:
    """With no penalty and singular data, the solution of least norm."""
    shift, negligible = ridge / problem.samples, _round_off(problem)
    weight = None
    if shift > 1e3 * negligible:
        shifted = problem.xx.clone()
        shifted.diagonal().add_(shift)
        factor, failed = torch.linalg.cholesky_ex(shifted)
        weight = None if failed else torch.cholesky_solve(problem.xy, factor)
    if weight is None:
        values, vectors = torch.linalg.eigh(problem.xx)
        inverse = torch.where(values > negligible, 1 / (values + shift), 0)
        weight = vectors @ (inverse[:, None] * (vectors.T @ problem.xy))
    return Solution(weight.T.contiguous(), problem.y_mean - problem.x_mean @ weight)


def _round_off(problem: Problem) -> float:
    return 8 * torch.finfo(torch.float64).eps * float(problem.xx.trace())


def held_out_errors(train: Problem, held_out: Problem, ridges: Tensor) -> Tensor:
    """The mean squared error on `held_out` of the fit to `train`, for each penalty. One
    decomposition of the training covariance serves them all."""
    size, targets = train.xy.shape
    if train.xx.is_cpu and len(ridges) * targets < size:
        return _errors_by_tridiagonal(train, held_out, ridges)
    return _errors_by_eigenvectors(train, held_out, ridges)


def _errors_by_tridiagonal(train: Problem, held_out: Problem, ridges: Tensor) -> Tensor:
    """With xx = Q·T·Qᵀ a penalty shifts T's diagonal. That takes a third of the time of finding
    eigenvectors, but forms the weights for every penalty, so it suits few targets."""
    from scipy.linalg import lapack, solve_banded

    size, targets = train.xy.shape
    packed, diagonal, beside, scales, _ = lapack.dsytrd(train.xx.numpy(), lower=1, lwork=64 * size)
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
    return _mean_error(variance, held_out.y_mean - train.y_mean - drift)


def _errors_by_eigenvectors(train: Problem, held_out: Problem, ridges: Tensor) -> Tensor:
    """In the eigenvectors of xx, a penalty only rescales the coefficients."""
    values, vectors = torch.linalg.eigh(train.xx)
    gains = 1 / (values.clamp(min=0) + ridges[:, None] / train.samples)
    fitted, actual = vectors.T @ train.xy, vectors.T @ held_out.xy
    spread = (vectors.T @ held_out.xx @ vectors) * (fitted @ fitted.T)
    variance = (
        held_out.yy - 2 * gains @ (fitted * actual).sum(1) + ((gains @ spread) * gains).sum(1)
    )
    drift = (gains * ((held_out.x_mean - train.x_mean) @ vectors)) @ fitted
    return _mean_error(variance, held_out.y_mean - train.y_mean - drift)


def _mean_error(variance: Tensor, bias: Tensor) -> Tensor:
    return (variance + bias.square().sum(1)).clamp(min=0) / bias.shape[1]
