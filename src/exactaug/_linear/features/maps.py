"""What `Patches` computes from standardised float32 samples: one map for images, one for signals.

The sizes here are part of the model file's meaning: a saved model needs the map it was fitted on.
Filters follow Coates, Lee and Ng (2011): even out the contrast, whiten, and cluster.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, conv2d, normalize, pad

from ..._core.tensors import Shape
from ..._ops.randomness import private_generator

_CLUSTERING_ROUNDS = 8
# Patches with less than this share of the mean variance count as flat, and are not amplified.
_FLAT = 0.5
# Weaker responses are rounding errors in flat data, which must not be scaled up to 1.
_LEAST_RESPONSE = 0.05
Buffers = dict[str, Tensor]

# Keeps the slope of the square root finite where nothing responds.
_UNDER_ROOT = 1e-4
# Beyond this many channels, filters see the principal ones: whitening costs their number cubed.
_MOST_CHANNELS = 12


class Filters(NamedTuple):
    """The response to a patch p is weight·p / √(mean(p²) + floor) + bias, about 1 in size."""

    weight: Tensor
    bias: Tensor
    floor: Tensor


def places(count: int, *sides: int) -> list[Tensor]:
    """`count` indices along each axis, always the same."""
    generator = private_generator(0)
    return [torch.randint(side, (count,), generator=generator, device="cpu") for side in sides]


def learn(
    patches: Tensor, count: int, *, damping: float, least_floor: float, is_signed: bool
) -> Filters:
    """From rows of `patches`. Whitening spares directions under `damping` of the mean variance.

    Signed patches lose their own mean, and their filters add up to zero. Magnitudes keep it, and
    the bias takes off the typical patch instead.
    """
    if is_signed:
        patches = patches - patches.mean(1, keepdim=True)
    energies = patches.square().mean(1, keepdim=True)
    floor = (_FLAT * energies.mean()).clamp(min=least_floor)
    patches = patches * (energies + floor).rsqrt()
    typical = patches.mean(0) * (not is_signed)
    patches = patches - typical

    values, vectors = torch.linalg.eigh((patches.T @ patches).double() / len(patches))
    gains = (values.clamp(min=0) + damping * values.mean() + 1e-12).rsqrt()
    whitening = ((vectors * gains) @ vectors.T).float()
    weight = _axes(patches @ whitening, count) @ whitening
    if is_signed:
        weight = weight - weight.mean(1, keepdim=True)
    weight = weight / weight.norm(dim=1).mean().clamp(min=1e-12)
    weight = weight / (patches @ weight.T).square().mean().sqrt().clamp(min=_LEAST_RESPONSE)
    return Filters(weight, -weight @ typical, floor)


def _axes(rows: Tensor, count: int) -> Tensor:
    """Spherical k-means that counts a row and its negative as one, as rectifying both ways does."""
    chances = rows.norm(dim=1) + 1e-9
    first = torch.multinomial(chances, count, count > len(rows), generator=private_generator(0))
    axes = normalize(rows[first])
    for _ in range(_CLUSTERING_ROUNDS):
        along = rows @ axes.T
        nearest = along.abs().argmax(1)
        axes = normalize(axes.index_add(0, nearest, rows * along.gather(1, nearest[:, None])))
    return axes


class PatchMap:
    """For samples (C, H, W). `size` is the (H, W) that they are first averaged down to."""

    size: tuple[int, int]
    responses: int
    """How many values the largest step holds for each sample."""

    def __init__(self, channels: int) -> None:
        self.channels, self.kept = channels, min(channels, _MOST_CHANNELS)

    def shapes(self) -> dict[str, Shape]:
        """Those of the tensors that `learnt` gives."""
        return {"principal": (self.kept, self.channels)} if self.kept < self.channels else {}

    def learnt(self, samples: Tensor) -> Buffers:
        if self.kept == self.channels:
            return {}
        values = samples.movedim(1, 0).flatten(1).double()
        vectors = torch.linalg.eigh(values @ values.T).eigenvectors[:, -self.kept :]
        return {"principal": (vectors.T * math.sqrt(self.kept / self.channels)).float()}

    def __call__(self, samples: Tensor, state: Buffers) -> Tensor:
        raise NotImplementedError

    def shrunk(self, samples: Tensor) -> Tensor:
        is_small = samples.shape[2:] == self.size
        return samples if is_small else adaptive_avg_pool2d(samples, self.size)

    def _principal(self, samples: Tensor, state: Buffers) -> Tensor:
        if self.kept == self.channels:
            return samples
        return torch.einsum("kc,bchw->bkhw", state["principal"], samples)


class ImageMap(PatchMap):
    """Two layers of filters. The second sees the magnitudes of half of the first's responses, at
    half the resolution, as a scattering network does. The mean colours are added."""

    _MOST_PIXELS, _SIDES, _GRIDS, _THRESHOLD, _COLOUR_WEIGHT = 48 * 48, (5, 3), (4, 3), 1.0, 0.3

    def __init__(self, shape: Shape, filters: int) -> None:
        channels, height, width = shape
        super().__init__(channels)
        zoom = min(1, math.sqrt(self._MOST_PIXELS / (height * width)))
        self.size = max(1, round(height * zoom)), max(1, round(width * zoom))
        self.counts, self.passed_on = (filters, filters * 3 // 2), (filters + 1) // 2
        self.responses = filters * math.prod(self.size)

    def shapes(self) -> dict[str, Shape]:
        first = _filter_shapes("first", self.counts[0], self.kept * self._SIDES[0] ** 2)
        second = _filter_shapes("second", self.counts[1], self.passed_on * self._SIDES[1] ** 2)
        return super().shapes() | first | second

    def learnt(self, samples: Tensor) -> Buffers:
        state = super().learnt(samples)
        samples = self._principal(samples, state)
        patches = _some_patches(samples, self._SIDES[0])
        first = learn(patches, self.counts[0], damping=0.1, least_floor=1e-4, is_signed=True)
        magnitudes = [self._magnitudes(self._first(part, first)) for part in samples.split(8)]
        patches = _some_patches(torch.cat(magnitudes), self._SIDES[1])
        second = learn(patches, self.counts[1], damping=1, least_floor=1e-4, is_signed=False)
        return state | _named("first", first) | _named("second", second)

    def __call__(self, samples: Tensor, state: Buffers) -> Tensor:
        samples = self._principal(samples, state)
        first = self._first(samples, _filters("first", state))
        second = _responses(self._magnitudes(first), _filters("second", state), self._SIDES[1])
        colours = _pooled(samples.permute(0, 2, 3, 1), self._GRIDS[0]).flatten(1)
        layers = map(self._rectified, (first, second), self._GRIDS)
        return torch.cat([*layers, colours * (self._COLOUR_WEIGHT / colours.shape[1] ** 0.5)], 1)

    def _first(self, samples: Tensor, filters: Filters) -> Tensor:
        return _responses(samples, filters, self._SIDES[0], is_signed=True)

    def _magnitudes(self, responses: Tensor) -> Tensor:
        height, width = ((side + 1) // 2 for side in self.size)
        magnitudes = responses[..., : self.passed_on].abs()
        return _pooled(magnitudes, height, width, spread=0.6).permute(0, 3, 1, 2)

    def _rectified(self, responses: Tensor, grid: int) -> Tensor:
        above = _pooled(responses.clamp(min=self._THRESHOLD), grid)
        below = _pooled(responses.clamp(max=-self._THRESHOLD), grid)
        return normalize(_root_of_excess(above, below, self._THRESHOLD))


class SignalMap(PatchMap):
    """Filters at several dilations and thresholds, as in MiniRocket, and the signal itself.

    Nothing is scaled to unit length, since a regression needs the amplitude.

    On a short signal several dilations round to the same step, and would give the same features.
    Those are computed once, and scaled by the root of their number, which leaves a ridge fit as it
    is. Models of earlier releases have a weight for each copy, so their map `keeps_repeats`.
    """

    DILATIONS = 8
    _MOST_POINTS, _TAPS, _THRESHOLDS, _GRID = 2048, 9, (0.0, 0.6, 1.2), 3
    # The spreads over the samples that the responses and the signal are scaled to.
    _WEIGHTS = (1.0, 0.5)

    def __init__(self, shape: Shape, filters: int, keeps_repeats: bool) -> None:
        channels, _, length = shape
        super().__init__(channels)
        self.size = 1, math.ceil(length / math.ceil(length / self._MOST_POINTS))
        self.count = (filters + 3) // 4
        self.bins = min(self.size[1], max(1, 16 * filters // channels))
        widest = max(1, (self.size[1] - 1) / (self._TAPS - 1))  # which spans the signal
        steps = [round(widest ** (n / (self.DILATIONS - 1))) for n in range(self.DILATIONS)]
        repeats = Counter(steps)
        self._steps = steps if keeps_repeats else list(repeats)
        self._scales = [1.0 if keeps_repeats else math.sqrt(repeats[step]) for step in self._steps]
        self.responses = len(self._steps) * self.size[1] * max(self.count, self.kept * self._TAPS)

    def shapes(self) -> dict[str, Shape]:
        each = _filter_shapes("dilated", self.count, self.kept * self._TAPS)
        stacked = {name: (len(self._steps), *shape) for name, shape in each.items()}
        return super().shapes() | stacked | {"gains": (2,)}

    def learnt(self, samples: Tensor) -> Buffers:
        state = super().learnt(samples)
        signals = self._principal(samples, state)[:, :, 0]
        rows, points = places(2000, len(signals), self.size[1])
        by_dilation = [
            learn(
                _centred(signals[rows[:, None], :, taps[:, points].T].mT, 2).flatten(1),
                self.count,
                damping=0.01,
                least_floor=1e-8,
                is_signed=True,
            )
            for taps in self._taps("cpu")
        ]
        state |= _named("dilated", Filters(*map(torch.stack, zip(*by_dilation, strict=True))))
        parts = zip(*(self._parts(part, state) for part in samples.split(4)), strict=True)
        gains = [
            weight / _spread(torch.cat(part))
            for part, weight in zip(parts, self._WEIGHTS, strict=True)
        ]
        return state | {"gains": samples.new_tensor(gains)}

    def __call__(self, samples: Tensor, state: Buffers) -> Tensor:
        responses, signal = self._parts(samples, state)
        return torch.cat([responses * state["gains"][0], signal * state["gains"][1]], 1)

    def _parts(self, samples: Tensor, state: Buffers) -> tuple[Tensor, Tensor]:
        weight, _, floor = _filters("dilated", state)
        taps = self._taps(samples.device)
        patches = self._principal(samples, state).flatten(0, 2).index_select(1, taps.flatten())
        patches = _centred(patches.view(-1, self.kept, *taps.shape), 3)
        patches = patches.transpose(1, 2).flatten(2, 3)
        energies = patches.square().mean(2, keepdim=True) + floor[:, None, None]
        responses = weight @ (patches * energies.rsqrt())
        windows = _windows(self.size[1], self._GRID, 0.5, samples.device)
        windows = torch.cat([windows, torch.full_like(windows[:1], 1 / self.size[1])]).T
        roots = [
            _root_of_excess(
                responses.clamp(min=level) @ windows, responses.clamp(max=-level) @ windows, level
            )
            for level in self._THRESHOLDS
        ]
        by_step = torch.cat(roots, 1).unflatten(
            1, (-1, len(self._steps), self.count * windows.shape[1])
        )
        scaled = by_step * by_step.new_tensor(self._scales)[:, None]
        return scaled.flatten(1), adaptive_avg_pool2d(samples, (1, self.bins)).flatten(1)

    def _taps(self, device: torch.device | str) -> Tensor:
        """(dilations, taps, points): what each patch reads."""
        length, reach = self.size[1], self._TAPS // 2
        offsets = [[step * tap for tap in range(-reach, reach + 1)] for step in self._steps]
        points = torch.arange(length, device=device)
        return (points.new_tensor(offsets)[:, :, None] + points).clamp(0, length - 1)


def _named(name: str, filters: Filters) -> Buffers:
    return {f"{name}_{field}": tensor for field, tensor in filters._asdict().items()}


def _filters(name: str, state: Buffers) -> Filters:
    return Filters(*(state[f"{name}_{field}"] for field in Filters._fields))


def _filter_shapes(name: str, count: int, values: int) -> dict[str, Shape]:
    return {f"{name}_weight": (count, values), f"{name}_bias": (count,), f"{name}_floor": ()}


def _centred(values: Tensor, axis: int) -> Tensor:
    return values - values.mean(axis, keepdim=True)


def _spread(features: Tensor) -> float:
    """The root-mean-square distance from their mean; for equal samples, that of unit variances."""
    variance = float(features.var(0, correction=0).mean())
    return math.sqrt(features.shape[1] * (variance if variance > 1e-10 else 1))


def _padded(images: Tensor, side: int) -> Tensor:
    return pad(images, [side // 2] * 4, "replicate")


def _some_patches(images: Tensor, side: int) -> Tensor:
    rows, ys, xs = places(8000, len(images), *images.shape[2:])
    return _padded(images, side).unfold(2, side, 1).unfold(3, side, 1)[rows, :, ys, xs].flatten(1)


def _responses(images: Tensor, filters: Filters, side: int, is_signed: bool = False) -> Tensor:
    """(B, H, W, filters): with the filters last, pooling is two products of whole rows."""

    def patch_means(values: Tensor) -> Tensor:
        height, width = (_boxes(length, side, images.device) for length in images.shape[2:])
        return height @ values.mean(1) @ width.T

    energies = patch_means(images.square())
    if is_signed:
        energies = (energies - patch_means(images).square()).clamp(min=0)
    weight = filters.weight.unflatten(1, (-1, side, side))
    found = conv2d(_padded(images, side), weight.to(memory_format=torch.channels_last))
    found = found.permute(0, 2, 3, 1) * (energies + filters.floor).rsqrt()[..., None]
    return found if is_signed else found.add_(filters.bias)


def _pooled(values: Tensor, rows: int, columns: int = 0, spread: float = 0.5) -> Tensor:
    """Gaussian means of (B, H, W, C) on a grid, which is square unless `columns` is given."""
    count, height, width, channels = values.shape
    down = _windows(height, rows, spread, values.device)
    across = _windows(width, columns or rows, spread, values.device)
    lines = torch.bmm(down.expand(count, -1, -1), values.flatten(2))
    lines = lines.view(-1, width, channels)
    cells = torch.bmm(across.expand(lines.shape[0], -1, -1), lines)
    return cells.view(count, len(down), len(across), channels)


def _root_of_excess(above: Tensor, below: Tensor, threshold: float) -> Tensor:
    """From the means of responses clamped at ± `threshold`, which takes one pass for each sign."""
    excess = torch.cat([above.flatten(1), -below.flatten(1)], 1) - threshold
    return (excess.clamp(min=0) + _UNDER_ROOT).sqrt()


@lru_cache(64)
@torch.inference_mode(False)
def _windows(length: int, count: int, spread: float, device: torch.device) -> Tensor:
    """(count, length) Gaussian weights, with a deviation of `spread` times their spacing."""
    count = min(count, length)
    points, centres = (
        (torch.arange(n, dtype=torch.float32, device=device) + 0.5) / n for n in (length, count)
    )
    weights = (-0.5 * ((points - centres[:, None]) * (count / spread)).square()).softmax(1)
    return weights * (weights > 1e-12)  # subnormal numbers would slow every product


@lru_cache(64)
@torch.inference_mode(False)
def _boxes(length: int, side: int, device: torch.device) -> Tensor:
    """(length, length) means of `side` neighbours, with the ends repeated."""
    points = torch.arange(length, device=device)
    read = points[:, None] + torch.arange(side, device=device) - side // 2
    return (read.clamp(0, length - 1)[:, :, None] == points).float().mean(1)
