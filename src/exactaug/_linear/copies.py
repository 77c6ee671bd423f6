"""Which samples are copies of one another, exact or near, in about linear time.

Near copies lie together, with a gap around them that chance does not explain. Where samples are
spread evenly in d dimensions, the spacings k·log(rₖ₊₁/rₖ) of the distances to a sample's neighbours
are independent and exponential with mean 1/d. So a spacing g, followed by m others that sum to s,
has the chance (1 + g/s)⁻ᵐ whatever d is. Digits or spectra that merely look alike have no such gap.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .._core.tensors import to_working, white_of, working_dtype
from .._ops.randomness import private_generator

_PROJECTED_SIZE = 61  # a prime, so that the rows of an image do not line up
_CLOSE, _LEAST_GAP, _FALSE_SHARE = 0.35, 2.5, 0.01
_MOST_COPIES, _FOLLOWING = 32, (2, 4, 8, 16)
_TREES, _LEAST_LEAF, _DISTANCES_AT_ONCE = 5, 64, 2**21
_FAR = 1e30
_FEW_SHOTS, _WITNESSES, _NEGLIGIBLE = 5, 1000, 2e-4


def random_projection(images: Tensor) -> Tensor:
    """(N, at most 61) sums of values with random signs, which keep distances to about a tenth."""
    images, size = images.detach(), math.prod(images.shape[1:])
    if size <= _PROJECTED_SIZE:
        return to_working(images).reshape(-1, size).cpu() + 0.0  # no negative zero
    signs = torch.randint(2, (size,), generator=private_generator(0), device="cpu") * 2.0 - 1
    signs, whole, parts = signs.to(images.device), size - size % _PROJECTED_SIZE, []
    dtype, scale = working_dtype(images.dtype), white_of(images.dtype)
    for part in images.split(max(1, 2**17 // size)):
        values = part.reshape(-1, size).to(dtype, copy=True).mul_(signs)
        sums = values[:, :whole].unflatten(1, (-1, _PROJECTED_SIZE)).sum(1)
        sums[:, : size - whole] += values[:, whole:]
        parts.append(sums)
    return torch.cat(parts).cpu().div_(scale)


def fingerprints(projections: Tensor) -> np.ndarray:
    """An int64 that exact copies share."""
    bits = projections.contiguous().numpy().view(np.uint32)
    odd = np.random.default_rng(0).integers(2**62, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    return np.einsum("nd,d", bits, odd).view(np.int64)


def joined(projections: Tensor, classes: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """A number for each sample's group, where copies and the `given` groups are joined. Negative
    `classes` are none."""
    _, firsts, exact = np.unique(fingerprints(projections), return_index=True, return_inverse=True)
    everyone, distinct = np.arange(len(exact)), np.sort(firsts)
    links = [np.stack([everyone, firsts[exact]])]
    if given is not None:
        _, leaders, members = np.unique(given, return_index=True, return_inverse=True)
        links.append(np.stack([everyone, leaders[members]]))
    if len(distinct) > 2 and projections.sum().isfinite():  # the fit names a sample that is not
        points = projections if len(distinct) == len(exact) else projections[distinct]
        links += [distinct[each] for each in _near_pairs(points, classes[distinct])]
    return _components(np.concatenate(links, 1), len(exact))


def _components(links: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` rows, which those that `links` (2, L) connect share."""
    # `import exactaug` must not load SciPy.
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
    _, numbers = csgraph.connected_components(graph, directed=False)
    return np.asarray(numbers, np.int64)


def _near_pairs(projections: Tensor, classes: np.ndarray) -> Iterator[np.ndarray]:
    """Links (2, L) from one tree after another, for as long as copies are not rare."""
    points = projections - projections[0]
    points = points.div_(max(map(abs, points.aminmax()))).float()
    _, kinds, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    # Samples that make up much of their class are what that class looks like, not copies.
    most = np.maximum(np.minimum(_FEW_SHOTS, sizes - 2), sizes // 3).clip(min=1)[kinds]
    for tree in _trees(points):
        parts = tree.split(max(1, _DISTANCES_AT_ONCE // 8 // tree.shape[1] ** 2))
        found = zip(*(_neighbours(points, leaves) for leaves in parts), strict=True)
        own, others, squares = (torch.cat(each).numpy() for each in found)
        chances = _chances(np.log(squares) / 2)
        chances[(kinds[others] == kinds[own, None]).cumsum(1) >= most[own, None]] = 1
        row, place = np.nonzero(chances < _FALSE_SHARE)
        is_filled = _is_filled(points, own[row], squares[row, place])
        chances[row[is_filled], place[is_filled]] = 1
        # Benjamini and Hochberg's rule: where copies are common, a narrower gap is believed.
        least = np.sort(chances.min(1))
        believed = least[least <= _FALSE_SHARE * np.arange(1, len(least) + 1) / len(points)]
        if not len(believed):
            return
        rows, ranks = np.nonzero((chances <= believed[-1])[:, ::-1].cumsum(1)[:, ::-1])
        yield np.stack([own[rows], others[rows, ranks]])
        if len(believed) < _NEGLIGIBLE * len(points):
            return


def _neighbours(points: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that have a close neighbour in their leaf, their nearest, and squared distances."""
    inside = points.index_select(0, leaves.flatten()).unflatten(0, leaves.shape)
    inside -= inside.mean(1, keepdim=True)
    lengths = inside.square().sum(2)
    squares = torch.baddbmm(lengths[:, None], inside, inside.mT, alpha=-2)
    # A few rows come twice, to fill the leaves up, and are not their own neighbours either time.
    squares.masked_fill_(leaves[:, None] == leaves[:, :, None], _FAR)
    typical = lengths + lengths.mean(1, keepdim=True)
    leaf, row = (squares.amin(2) + lengths < _CLOSE**2 * typical).nonzero().T
    count = min(leaves.shape[1] - 1, _MOST_COPIES + _FOLLOWING[-1])
    nearest, places = squares[leaf, row].topk(count, largest=False)
    rounding = 1e-6 * typical[leaf, row, None]
    nearest = (nearest + lengths[leaf, row, None]).maximum(rounding)
    return leaves[leaf, row], leaves[leaf[:, None], places], nearest


def _chances(logs: np.ndarray) -> np.ndarray:
    """From the logarithms of rising distances: the chance of the gap after each, if it is wide."""
    steps, chances = np.diff(logs), np.ones(logs.shape)
    spacings = steps * np.arange(1, logs.shape[1])
    sums = spacings.cumsum(1)
    row, place = np.nonzero(steps[:, :_MOST_COPIES] > math.log(_LEAST_GAP))
    last = np.minimum(place + np.array(_FOLLOWING)[:, None], steps.shape[1] - 1)
    shares = spacings[row, place] / (sums[row, last] - sums[row, place] + 1e-9)
    chances[row, place] = ((1 + shares) ** (place - last)).min(0)
    return chances


def _is_filled(points: Tensor, rows: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Whether rows from other leaves lie in the gaps that begin at these squared distances."""
    witnesses = points[:: max(1, len(points) // _WITNESSES)]
    found = []
    for own, start in zip(
        points[rows].split(1024), torch.from_numpy(squares).split(1024), strict=True
    ):
        ratios = torch.cdist(own, witnesses) / start.sqrt()[:, None]
        found.append(((ratios > 1.1) & (ratios < _LEAST_GAP)).sum(1) > 1)
    return torch.cat(found).numpy()


def _trees(points: Tensor) -> Iterator[Tensor]:
    """Each is leaves (L, S) of rows that lie near one another. Many rows are halved again and again
    along mixtures of their principal axes, which seldom parts two copies."""
    count = len(points)
    depth = max(0, math.ceil(math.log2(count / max(_LEAST_LEAF, _DISTANCES_AT_ONCE / count))))
    if not depth:
        yield torch.arange(count, device="cpu")[None]
        return
    some, random = points[:: max(1, count // 2000)], np.random.default_rng(0)
    some, width = some - some.mean(0), -(-count >> depth)
    axes = torch.linalg.eigh(some.T @ some).eigenvectors[:, -2 * depth :].numpy()
    for _ in range(_TREES):
        along = random.standard_normal((depth, axes.shape[1]), np.float32) @ axes.T
        rows = np.resize(np.arange(count), (1, width << depth))
        for values in (torch.from_numpy(along) @ points.T).numpy():
            half = rows.shape[1] // 2
            rows = np.take_along_axis(rows, values[rows].argpartition(half), 1).reshape(-1, half)
        yield torch.from_numpy(rows)
