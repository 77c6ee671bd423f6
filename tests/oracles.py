"""The laws of the stages, written out in NumPy and SciPy with no code from the product.

A law is a function from one (C, H, W) array to a list of (chance, outcome).
"""

import itertools
import math

import numpy as np
from scipy import ndimage, stats

LUMA = np.array([0.2989, 0.587, 0.114])
SCIPY_MODES = {
    "zeros": "grid-constant",
    "border": "nearest",
    "reflection": "reflect",
    "wrap": "grid-wrap",
    "mirror": "mirror",
}


def uniform(low, high, panels=40, order=3):
    """(chance, value) pairs of a composite Gauss-Legendre rule."""
    roots, weights = np.polynomial.legendre.leggauss(order)
    edges = np.linspace(low, high, panels + 1)
    return [
        (weight / 2 / panels, (left + right) / 2 + root * (right - left) / 2)
        for left, right in itertools.pairwise(edges)
        for root, weight in zip(roots, weights, strict=True)
    ]


def weighted_by(density, points):
    total = sum(chance * density(value) for chance, value in points)
    return [(chance * density(value) / total, value) for chance, value in points]


def equal(*values):
    return [(1 / len(values), value) for value in values]


def over(function, *laws):
    """The law of function(x, *values) for independent values."""
    return lambda x: [
        (math.prod(chance for chance, _ in picks), function(x, *(value for _, value in picks)))
        for picks in itertools.product(*laws)
    ]


def then(*laws):
    def law(x):
        outcomes = [(1.0, x)]
        for step in laws:
            outcomes = [(p * q, after) for p, before in outcomes for q, after in step(before)]
        return outcomes

    return law


def either(*weighted):
    return lambda x: [(p * q, outcome) for p, law in weighted for q, outcome in law(x)]


def nothing(x):
    return [(1.0, x)]


def move(x, matrix=((1, 0), (0, 1)), shift=(0, 0), order=1, mode="zeros"):
    """Content at offset (a, b) from the centre goes to matrix·(a, b) + shift."""
    _, height, width = x.shape
    centre = np.array([(width - 1) / 2, (height - 1) / 2])
    target = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) - centre - shift
    source = target @ np.linalg.inv(matrix).T + centre
    rows_then_columns = [source[..., 1], source[..., 0]]
    return np.stack(
        [
            ndimage.map_coordinates(plane, rows_then_columns, order=order, mode=SCIPY_MODES[mode])
            for plane in x
        ]
    )


def turn(degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])


def crop(x, size, padding, top, left):
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding)))
    return padded[:, top : top + size[0], left : left + size[1]]


def blur(x, sigma, radius):
    return ndimage.gaussian_filter(x, sigma, radius=radius, mode="mirror", axes=(1, 2))


def luma(x):
    return np.tensordot(LUMA, x, 1)


def hue(x, turns):
    to_yiq = np.array(
        [[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]]
    )
    y, i, q = np.tensordot(to_yiq, x, 1)
    chroma = (i + 1j * q) * np.exp(-2j * math.pi * turns)
    return np.tensordot(np.linalg.inv(to_yiq), np.stack([y, chroma.real, chroma.imag]), 1)


def white_noise(sigma):
    """A discrete law with the first two moments of white noise."""

    def law(x):
        steps = np.eye(x.size).reshape(-1, *x.shape) * sigma * math.sqrt(x.size)
        return [(0.5 / x.size, x + sign * step) for step in steps for sign in (-1, 1)]

    return law


def dropout(p):
    def law(x):
        masks = itertools.product((0, 1), repeat=x[0].size)
        return [
            (math.prod(1 - p if kept else p for kept in mask), x * np.reshape(mask, x[0].shape))
            for mask in masks
        ]

    return law


def erase_square(p, scale, value):
    """With a ratio of 1 the side's chance is an interval of areas."""

    def law(x):
        _, height, width = x.shape
        area = stats.uniform(scale[0] * height * width, (scale[1] - scale[0]) * height * width)
        sides = range(min(height, width))
        once = [area.cdf((side + 0.5) ** 2) - area.cdf(max(side - 0.5, 0) ** 2) for side in sides]
        erased = p * (1 - (1 - sum(once)) ** 10)
        outcomes = [(1 - erased, x)]
        for side in sides:
            corners = list(itertools.product(range(height - side + 1), range(width - side + 1)))
            for top, left in corners:
                outcome = x.copy()
                outcome[:, top : top + side, left : left + side] = value
                outcomes.append((erased * once[side] / sum(once) / len(corners), outcome))
        return outcomes

    return law


def mixup_weights(alpha, shape):
    """(chance, the partner's weight in each value, its weight in the label): Beta's moments."""
    spread = stats.beta(alpha, alpha).std()
    return [(0.5, np.full(shape, share), share) for share in (0.5 - spread, 0.5 + spread)]


def cutmix_weights(alpha, shape, axes=2):
    sides = shape[-axes:]
    edges = sorted({0, 1} | {(n + 0.5) / length for length in sides for n in range(length)})
    found = []
    for low, high in itertools.pairwise(edges):
        chance = np.diff(stats.beta(alpha, alpha).cdf([1 - high**axes, 1 - low**axes]))[0]
        cuts = [round((low + high) / 2 * length) for length in sides]
        for centre in itertools.product(*map(range, sides)):
            box = [
                slice(max(c - n // 2, 0), c + math.ceil(n / 2))
                for c, n in zip(centre, cuts, strict=True)
            ]
            mask = np.zeros(shape)
            mask[(..., *box)] = 1
            found.append((chance / math.prod(sides), mask, mask.mean()))
    return found


def mixed_outcomes(own, partners, weights):
    """`own` is a law of (image, label); `partners` is (chance, law or None for the same copy)."""
    outcomes = []
    for chance, theirs in partners:
        for p, (x, y) in own:
            if theirs is None:
                outcomes.append((chance * p, np.append(x, y)))
                continue
            for (q, (other, label)), (r, mask, share) in itertools.product(theirs, weights):
                mixed = np.append(x + mask * (other - x), y + share * (label - y))
                outcomes.append((chance * p * q * r, mixed))
    return outcomes


def moments_of(outcomes):
    chances = np.array([chance for chance, _ in outcomes])
    rows = np.array([np.ravel(outcome) for _, outcome in outcomes])
    assert abs(chances.sum() - 1) < 1e-9
    mean = chances @ rows
    return mean, (rows - mean).T @ ((rows - mean) * chances[:, None])
