"""The laws of the stages, written out in NumPy and SciPy with no code from the product.

A law is a function from one (C, H, W) array to a list of (chance, outcome).
"""

import itertools
import math

import cv2
import numpy as np
import torch
from scipy import ndimage, stats
from torchvision import io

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


def one_try(sides, areas, ratios):
    """The chance that (√(a·r), √(a/r)) rounds to `sides`, for a uniform and r log-uniform.

    At each r an interval of areas does so. Its ends follow curves c·rᵏ, so its length is smooth
    between their crossings, and is integrated there to round-off.
    """
    lows, highs = (
        [(max(sides[0] + half, 1e-9) ** 2, -1), (max(sides[1] + half, 1e-9) ** 2, 1), (area, 0)]
        for half, area in zip((-0.5, 0.5), areas, strict=True)
    )
    ends, pairs = np.log(ratios), itertools.combinations(lows + highs, 2)
    crossings = [math.log(c / d) / (j - k) for (c, k), (d, j) in pairs if j != k]
    edges = np.unique(np.clip([*ends, *crossings], *ends))
    roots, weights = np.polynomial.legendre.leggauss(12)
    halves = np.diff(edges)[:, None] / 2
    r = np.exp(edges[:-1, None] + halves * (1 + roots))
    length = np.min([c * r**k for c, k in highs], 0) - np.max([c * r**k for c, k in lows], 0)
    return (length.clip(0) * halves * weights).sum() / np.ptp(ends) / np.ptp(areas)


def windows(shape, sizes, scale, ratio):
    """(chance, index) for each window that ten tries may end on, and the chance that all fail.
    `sizes` are those accepted, and `ratio` is height over width."""
    _, height, width = shape
    once = {size: one_try(size, np.multiply(scale, height * width), ratio) for size in sizes}
    miss = 1 - sum(once.values())
    found = []
    for (tall, wide), chance in once.items():
        corners = list(itertools.product(range(height - tall + 1), range(width - wide + 1)))
        each = chance * (1 - miss**10) / (1 - miss) / len(corners)
        found += [(each, np.s_[:, i : i + tall, j : j + wide]) for i, j in corners if chance]
    return found, miss**10


def erase(p=0.5, scale=(0.02, 0.33), ratio=(0.3, 3.3), value=0):
    def law(x):
        found, failed = windows(x.shape, np.ndindex(x.shape[1:]), scale, ratio)
        outcomes = [(1 - p + p * failed, x)]
        for chance, window in found:
            outcome = x.copy()
            outcome[window] = np.reshape(value, (-1, 1, 1))
            outcomes.append((p * chance, outcome))
        return outcomes

    return law


def resize(x, size):
    """With a triangle filter that spans at least one pixel of the input and of the output."""

    def weights(before, after):
        step = before / after
        distance = np.arange(before) + 0.5 - (np.arange(after)[:, None] + 0.5) * step
        triangle = (1 - abs(distance) / max(step, 1)).clip(0)
        return triangle / triangle.sum(1, keepdims=True)

    return weights(x.shape[1], size[0]) @ x @ weights(x.shape[2], size[1]).T


def scaled(x, factor):
    return resize(x, [round(side * factor) for side in x.shape[1:]])


def padded_crop(side):
    """A side that is too short gets what it lacks at both ends."""

    def law(x):
        lacks = [(max(side - each, 0),) * 2 for each in x.shape[1:]]
        padded = np.pad(x, [(0, 0), *lacks])
        starts = [equal(*range(each - side + 1)) for each in padded.shape[1:]]
        return over(lambda x, top, left: crop(x, (side, side), 0, top, left), *starts)(padded)

    return law


def resized_crop(size, scale=(0.08, 1), ratio=(3 / 4, 4 / 3)):
    """`ratio` is width over height. If no try fits, the largest central window within it serves."""

    def law(x):
        _, height, width = x.shape
        sizes = itertools.product(range(1, height + 1), range(1, width + 1))
        found, failed = windows(x.shape, sizes, scale, (1 / ratio[1], 1 / ratio[0]))
        tall, wide = min(height, round(width / ratio[0])), min(width, round(height * ratio[1]))
        central = crop(x, (tall, wide), 0, (height - tall) // 2, (width - wide) // 2)
        return [(failed, resize(central, size))] + [(p, resize(x[at], size)) for p, at in found]

    return law


def resized_signal(size, scale):
    def law(x):
        length = x.shape[2]
        cut = stats.uniform(scale[0] * length, (scale[1] - scale[0]) * length)
        chances = {n: cut.cdf(n + 0.5) - cut.cdf(n - 0.5) for n in range(1, length + 1)}
        return [
            (chance / (length - n + 1), resize(x[..., start : start + n], (1, size)))
            for n, chance in chances.items()
            for start in range(length - n + 1)
        ]

    return law


def sobol(function, *ranges, power):
    """The law of function(x, *values) for uniform values, on 2**power Sobol points."""
    points = stats.qmc.Sobol(len(ranges), seed=1).random_base2(power)
    points = stats.qmc.scale(points, *np.transpose(ranges))
    return lambda x: [(1 / len(points), function(x, *values)) for values in points]


def linear_steps(first, *later):
    """Moments after `first` and then the `later` laws, which are linear and keep the shape, as a
    function of a one-channel image. It spares `then`'s product of all their outcomes."""

    def moments(x):
        mean, covariance = moments_of(first(x))
        second = covariance + np.outer(mean, mean)
        for law in later:
            # Each pixel's basis image is one channel, so an outcome is a transposed matrix.
            maps = [
                (p, m.reshape(x.size, -1)) for p, m in law(np.eye(x.size).reshape(-1, *x.shape[1:]))
            ]
            mean, second = (
                sum(p * mean @ m for p, m in maps),
                sum(p * m.T @ second @ m for p, m in maps),
            )
        return mean, second - np.outer(mean, mean)

    return moments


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


def perspective(distortion, p):
    """Each corner moves inwards by whole pixels; the map comes from a linear system."""

    def warped(x, *inwards):
        _, height, width = x.shape
        corners = np.array([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])
        moved = corners + np.reshape(inwards, (4, 2)) * np.where(corners, -1, 1)
        rows = []
        for (u, v), (a, b) in zip(moved, corners, strict=True):
            rows += [[u, v, 1, 0, 0, 0, -a * u, -a * v], [0, 0, 0, u, v, 1, -b * u, -b * v]]
        matrix = np.append(np.linalg.solve(rows, corners.ravel()), 1).reshape(3, 3)
        down, across = np.mgrid[:height, :width] + 0.5
        column, row, depth = np.tensordot(matrix, [across, down, np.ones_like(down)], 1)
        places = [row / depth - 0.5, column / depth - 0.5]
        return np.stack(
            [ndimage.map_coordinates(c, places, order=1, mode="grid-constant") for c in x]
        )

    def law(x):
        reach = [equal(*range(int(distortion * (side // 2)) + 1)) for side in x.shape[:0:-1]]
        return either((1 - p, nothing), (p, over(warped, *reach * 4)))(x)

    return law


def median(image, size):
    return ndimage.median_filter(image, (1, size, size), mode="nearest")


def jpeg(image, quality):
    """By torchvision's codec."""
    levels = torch.from_numpy(np.rint(image * 255).astype(np.uint8))
    return io.decode_jpeg(io.encode_jpeg(levels, quality)).numpy() / 255


def smear(image, length, degrees):
    """Each whole step along the line counts by how much of its pixel the line covers."""
    total, (cos, sin) = 0, (np.cos(np.radians(degrees)), np.sin(np.radians(degrees)))
    for step in range(-int(length), int(length) + 1):
        if (covered := min(step + 0.5, length / 2) - max(step - 0.5, -length / 2)) > 0:
            shift = (0, -step * sin, step * cos)
            total = total + covered * ndimage.shift(image, shift, order=1, mode="mirror")
    return total / length


def band(axis, widest, value):
    """Every width from 0 to `widest` at every place, by enumeration."""

    def filled(x, width, start):
        places = np.arange(x.shape[axis]).reshape(-1, *[1] * (-axis - 1))
        return np.where((places >= start) & (places < start + width), value, x)

    def law(x):
        return [
            (1 / (widest + 1) / places, filled(x, width, start))
            for width in range(widest + 1)
            for places in [x.shape[axis] - width + 1]
            for start in range(places)
        ]

    return law


def read_at(image, x, y):
    """Bilinearly, with zeros outside."""
    places = np.broadcast_arrays(y, x)
    return np.stack(
        [ndimage.map_coordinates(each, places, order=1, mode="grid-constant") for each in image]
    )


def grid_distorted(image, across, down):
    def positions(stretches, side):
        knots = np.cumsum([0, *np.add(stretches, 1)])
        return np.interp(
            np.arange(side), np.linspace(0, side - 1, len(knots)), knots / knots[-1] * (side - 1)
        )

    _, height, width = image.shape
    return read_at(image, positions(across, width), positions(down, height)[:, None])


def through_a_lens(image, k):
    """By OpenCV's own model of a camera."""
    _, height, width = image.shape
    camera = np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])
    rays = np.stack(np.meshgrid(np.arange(width), np.arange(height), [1.0]), 3).reshape(-1, 3)
    still = np.zeros(3)
    pixels, _ = cv2.projectPoints(
        rays @ np.linalg.inv(camera).T, still, still, camera, np.array([k, k, 0, 0])
    )
    return read_at(image, *pixels.reshape(height, width, 2).transpose(2, 0, 1))
