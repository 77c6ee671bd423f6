"""Nodes and weights that integrate over a distribution."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .distributions import NORMAL_REACH, Distribution, Real, as_row
from .errors import InvalidArgumentError, TooLargeError

# On this many panels of this order every density here is a polynomial to round-off.
_FINE_PANELS, _FINE_ORDER = 64, 32
_MAX_CELLS = 100_000


class Nodes(NamedTuple):
    """Values (n,) or (n, k) and their weights (n,), which add up to 1; float64, on the CPU."""

    values: Tensor
    weights: Tensor


def atoms(distribution: Distribution) -> Nodes | None:
    found = distribution._atoms()
    if found is None:
        return None
    like = torch.empty(0, dtype=torch.float64, device="cpu")
    return Nodes(
        *(as_row(part, like) if distribution._given else like.new_tensor(part) for part in found)
    )


def product(factors: list[Nodes]) -> Nodes:
    """The tensor product of rules for single distributions, with a column of values for each."""
    rows = product_rows([len(factor.weights) for factor in factors])
    weights = torch.ones(len(rows), dtype=torch.float64, device="cpu")
    values = weights.new_empty(len(rows), len(factors))
    for column, factor in enumerate(factors):
        values[:, column] = factor.values[rows[:, column]]
        weights = weights * factor.weights[rows[:, column]]
    return Nodes(values, weights)


def product_rows(sizes: list[int]) -> Tensor:
    """Every combination of one index below each size, a combination to a row."""
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    return torch.from_numpy(np.arange(math.prod(sizes))[:, None] // strides % np.array(sizes, int))


def mean_and_variance(distribution: Distribution) -> tuple[Real, Real]:
    """Tensors, if the distribution is learnt."""
    values, weights = atoms(distribution) or _fine(distribution)
    variance = weights @ (values - (mean := weights @ values)) ** 2
    if (
        distribution._is_derived
        and (weights * (values - mean) ** 2)[weights < 1e-14].sum() > 1e-6 * variance
    ):
        raise InvalidArgumentError(
            f"{distribution!r} has too heavy a tail for a variance. Use a bounded distribution."
        )
    return (mean, variance) if distribution._given else (float(mean), float(variance))


def root(square: Any) -> Any:
    """A square root whose square has the right gradient at 0 too."""
    return (square + 1e-200) ** 0.5 if getattr(square, "requires_grad", False) else square**0.5


def two_point(distribution: Distribution) -> Nodes:
    """Mean ± standard deviation: exact for a quadratic integrand."""
    mean, variance = mean_and_variance(distribution)
    if not distribution._given and (not variance or distribution._is_fixed()):
        values = torch.tensor([mean], dtype=torch.float64, device="cpu")
    else:
        values = mean + torch.tensor([-1, 1], dtype=torch.float64, device="cpu") * root(variance)
    return Nodes(values, torch.full_like(values, 1 / len(values)))


def piecewise(
    distribution: Distribution, *, nearest: bool, reach: int, period: int | None
) -> Nodes:
    """Exact nodes for a shift in pixels.

    Between two whole shifts a bilinear warp is linear in the shift, so the second moment is
    quadratic and mean ± deviation of the distribution within that cell integrates it. A nearest
    warp is constant between half-integers and needs the mean alone. Shifts beyond ±`reach` all give
    one image; with a `period`, shifts that differ by it do.
    """
    if found := atoms(distribution):
        return found
    if len(set(distribution._bounds())) == 1:  # a learnt distribution, at no width for now
        return two_point(distribution)
    low, high = sorted(distribution._panels(1).tolist())
    if period is None:
        low, high = (min(max(end, -reach), reach) for end in (low, high))
    elif high - low > _MAX_CELLS:
        raise TooLargeError(
            f"The shift {distribution!r} spans more than {_MAX_CELLS:,} pixels. Narrow it: "
            f"shifts repeat every {period} pixels."
        )
    offset = 0.5 if nearest else 0.0
    kinks = torch.arange(math.floor(low) - 1, math.ceil(high) + 1, device="cpu").double() + offset
    values, weights = _fine(distribution, kinks)
    values = values.clamp(-reach, reach) if period is None else values % period
    cell = torch.unique((values.detach() - offset).floor(), return_inverse=True)[1]

    def in_cells(terms: Tensor) -> Tensor:
        return terms.new_zeros(int(cell.max()) + 1).index_add(0, cell, terms)

    mass = in_cells(weights)
    mean = in_cells(weights * values) / mass
    if nearest:
        return Nodes(mean, mass)
    deviation = root(in_cells(weights * (values - mean[cell]) ** 2) / mass)
    # Mean ± deviation can leave the cell when the density leans to one end. Weights in the ratio
    # of the distances to the two ends give the same moments with both nodes inside.
    above = ((mean - mean.floor()).clamp(1e-15, 1 - 1e-15)).unsqueeze(0)
    odds = (above / (1 - above)).sqrt()
    nodes = torch.cat([mean - deviation * odds, mean + deviation / odds])
    return Nodes(nodes.flatten(), (torch.cat([1 - above, above]) * mass).flatten())


def gauss(distribution: Distribution, count: int) -> Nodes:
    """A composite Gauss rule of at most `count` nodes for the distribution's own density.

    Panels hold 4 to 7 nodes, and come in a power of two so that one edge falls on the centre,
    where a warp about its neutral value has a kink at every pixel.
    """
    if distribution._given or distribution._is_derived:
        standard, to_values = distribution._standard()
        nodes = gauss(standard, count)
        return Nodes(to_values(nodes.values), nodes.weights)
    panels = 2 ** max(0, (count // 4).bit_length() - 1)
    order = count // panels
    edges = distribution._panels(panels).unique()
    fine = _legendre(edges, 2 * _FINE_ORDER)
    mass = fine.weights * distribution._density(fine.values)
    centre, half = (edges[1:] + edges[:-1])[:, None] / 2, edges.diff()[:, None] / 2
    points = (fine.values - centre) / half

    # Golub and Welsch: the nodes are the eigenvalues of multiplication by x in the basis of
    # orthonormal polynomials, which QR builds from the powers of x.
    powers = points[..., None] ** torch.arange(order, device="cpu")
    basis = torch.linalg.qr(powers * mass.sqrt()[..., None]).Q
    roots, vectors = torch.linalg.eigh(basis.mT @ (basis * points[..., None]))
    weights = vectors[:, 0] ** 2 * mass.sum(1, keepdim=True)
    return Nodes((roots * half + centre).flatten(), (weights / weights.sum()).flatten())


def _fine(distribution: Distribution, kinks: Tensor | None = None) -> Nodes:
    """The distribution as many weighted points, none of whose panels straddles a kink."""
    if distribution._is_derived or (distribution._given and kinks is None):
        standard, to_values = distribution._standard()
        values, weights = _fine(standard, None if kinks is None else _scores_of(kinks, to_values))
        return Nodes(to_values(values), weights)
    edges = distribution._panels(_FINE_PANELS)
    if kinks is not None:
        edges = torch.cat([edges, kinks[(kinks > edges.min()) & (kinks < edges.max())]])
    edges = edges.sort().values
    edges = torch.cat([edges[:1], edges[1:][edges.diff() > 0]])
    values, weights = (part.flatten() for part in _legendre(edges, _FINE_ORDER))
    weights = weights * distribution._density(values)
    return Nodes(values, weights / weights.sum())


def _scores_of(values: Tensor, to_values: Callable[[Tensor], Tensor]) -> Tensor:
    """By bisection, since a distribution need not have a cdf."""
    scores = torch.zeros_like(values)
    for halvings in range(1, 56):
        scores += (
            torch.where(to_values(scores) < values, NORMAL_REACH, -NORMAL_REACH).double()
            / 2**halvings
        )
    return scores


def _legendre(edges: Tensor, order: int) -> Nodes:
    roots, weights = (torch.from_numpy(part) for part in _legendre_on_unit(order))
    half = edges.diff()[:, None] / 2
    return Nodes(edges[:-1, None] + half * (roots + 1), half * weights)


_legendre_on_unit = cache(np.polynomial.legendre.leggauss)
