"""Where the numbers of a draw come from: a generator, or points of the unit cube."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.distributions import Distribution, with_plain_chances
from .._core.tensors import (
    CPU,
    Shape,
    is_transformed,
    kept_constant,
    sent,
    table_dtype,
    working_dtype,
)
from .streams import Generator, generator_of, hashed_seed

_SOBOL_BITS = 30
_LEAST_FOR_SEEDS = 2**14


class Source:
    """Randomness for `count` samples.

    `cube` serves the few coordinates that shape a draw, from `points` if there are any: that is
    how Sobol points pass through the sampler. Everything else is pseudo-random. `distributions`
    records which distribution each coordinate served. At the coordinates `weighed`, the caller
    weighs the outcomes, and so carries the gradient of their chances.

    So many consecutive samples as there are `frames` share their draws, but not their noise. If it
    `balances`, mixing arranges its rows to use every image about once; that would undo the even
    spread of points, and changes no sample's own distribution.
    """

    def __init__(
        self,
        count: int,
        device: torch.device,
        generator: Generator = None,
        *,
        noise_dtype: torch.dtype = torch.float32,
        points: Tensor | None = None,
        one_batch: bool = True,
        weighed: Collection[int] = (),
        frames: int = 1,
        balances: bool | None = None,
    ) -> None:
        generator = None if generator is None else generator_of(generator, device)
        self.count = count
        self.device = device
        self.frames = frames
        self.noise_dtype = noise_dtype
        self.dtype = table_dtype(device)
        self.has_points = points is not None
        self.columns_used = 0
        self.distributions: dict[int, Distribution] = {}
        self._weighed = weighed
        self.balances = one_batch and (points is None if balances is None else balances)
        self._generator = generator
        self._points = points
        self._one_batch = one_batch
        self._home = device if generator is None else generator.device

    @staticmethod
    def like(images: Tensor, generator: Generator, frames: int = 1) -> "Source":
        noise_dtype = working_dtype(images.dtype)
        return Source(
            images.shape[0], images.device, generator, noise_dtype=noise_dtype, frames=frames
        )

    def of(self, count: int) -> "Source":
        """For another number of samples, from the same generator."""
        return Source(count, self.device, self._generator, noise_dtype=self.noise_dtype)

    def seeds(self) -> Tensor:
        return (self.uniform() * 2**52).long()

    def cube(self, columns: int, *, per_sample: bool = True) -> Tensor:
        """(count, columns) coordinates in [0, 1), or one row repeated for a draw per batch."""
        first = self.columns_used
        self.columns_used += columns
        if self._points is None:
            unit = self.uniform(columns)
        else:
            unit = self._points[:, first : self.columns_used].to(self.dtype)
            unit = sent(unit.clamp(max=1 - torch.finfo(self.dtype).eps / 2), self.device)
        return unit[:1].expand_as(unit) if self._one_batch and not per_sample else unit

    def values(
        self, distributions: Sequence[Distribution], *, per_sample: bool = True
    ) -> tuple[Tensor, ...]:
        """A (count,) tensor from each. A fixed one uses no coordinate of the cube."""
        are_random = [each._is_random() for each in distributions]
        count = sum(are_random)
        place = self.columns_used
        columns = []
        if count == 1 and per_sample and not self.has_points:  # which spares taking a cube apart
            columns.append(self.uniform())
            self.columns_used += 1
        elif count:
            columns += self.cube(count, per_sample=per_sample).unbind(1)
        values = []
        for each, is_random in zip(distributions, are_random, strict=True):
            if not is_random:
                values.append(self._only(each))
                continue
            if self.has_points:
                self.distributions[place] = each
                each = with_plain_chances(each) if place in self._weighed else each
                place += 1
            values.append(each._quantile(columns.pop(0)))
        return tuple(values)

    def _only(self, fixed: Distribution) -> Tensor:
        """The one value of a distribution, for each sample. A learnt one keeps its gradient."""
        if fixed._given:
            return fixed._quantile(self.repeated(0.5))
        return self.repeated(fixed._bounds()[0])

    def repeated(self, row: Any) -> Tensor:
        """A number or a tuple for each sample, not to be changed."""
        return kept_constant(row, self.dtype, self.device, self.count)

    def uniform(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        if self.frames > 1:
            return self.for_frames(self.of_clips().uniform(*shape, dtype=dtype))
        return self._draw(torch.rand, (self.count, *shape), dtype or self.dtype)

    def of_clips(self) -> "Source":
        """A source with one sample for each clip."""
        return self if self.frames == 1 else self.of(self.count // self.frames)

    def for_frames(self, rows: Tensor, are_places: bool = False) -> Tensor:
        """From a row for each clip. The place of another clip becomes that of its same frame."""
        if self.frames == 1:
            return rows
        if are_places:
            first_frames = rows[:, None] * self.frames
            return (first_frames + torch.arange(self.frames, device=rows.device)).flatten()
        return rows.repeat_interleave(self.frames, 0)

    def normal(self, *shape: int) -> Tensor:
        return self._draw(torch.randn, (self.count, *shape), self.noise_dtype)

    def pixel_seeds(self, shape: Shape, is_shared: bool) -> Tensor | None:
        """A seed for each sample's noise of this shape, if a kernel can make that where it is
        needed. The frames of a clip have one if it `is_shared`."""
        is_large = self.count * math.prod(shape) >= _LEAST_FOR_SEEDS
        if not is_large or self.noise_dtype != torch.float32:
            return None
        if is_transformed() or not (self.device == CPU or self.device.type == "cuda"):
            return None
        units = self.uniform() if is_shared else self._draw(torch.rand, (self.count,), self.dtype)
        return (units * 2**52).long()

    def permutation(self) -> Tensor:
        if self.device != CPU:  # where randperm takes more launches
            return self.uniform().argsort()
        order = self._draw(torch.randperm, self.count, torch.int64)
        # Inductor in torch 2.11 fails on indexing by randperm's own result.
        return order.abs() if torch.compiler.is_compiling() else order

    def _draw(self, sampler: Any, size: Any, dtype: torch.dtype) -> Tensor:
        if self._generator is None:
            return sampler(size, dtype=dtype, device=self.device)
        drawn = sampler(size, dtype=dtype, device=self._home, generator=self._generator)
        return sent(drawn, self.device)


class Recorded(Source):
    """Gives out the columns of `units` (B, n) in turn, as if it drew them, and after those ½."""

    def __init__(self, units: Tensor) -> None:
        super().__init__(len(units), units.device)
        self._units = units

    def _draw(self, sampler: Any, size: Any, dtype: torch.dtype) -> Tensor:
        count = math.prod(size[1:])
        taken = self._units[:, :count]
        self._units = self._units[:, count:]
        if taken.shape[1] < count:
            taken = torch.nn.functional.pad(taken, (0, count - taken.shape[1]), value=0.5)
        return taken.reshape(size)


def sobol_points(count: int, columns: int, seed: int) -> Tensor:
    """Scrambled Sobol points (count, columns), as integers for `to_unit`."""
    if columns == 0:
        return torch.zeros(count, 0, dtype=torch.int64, device="cpu")
    with torch.device("cpu"):
        engine = torch.quasirandom.SobolEngine(columns, scramble=True, seed=seed)
        scaled = engine.draw(count, dtype=torch.float64) * 2**_SOBOL_BITS
    return scaled.long().clamp_(max=2**_SOBOL_BITS - 1)


def digital_shifts(source: Source, columns: int) -> Tensor:
    """Integers to XOR with Sobol points: each row makes a uniform copy that is as well spread."""
    return (source.uniform(columns) * 2**_SOBOL_BITS).long().cpu()


def to_unit(points: Tensor) -> Tensor:
    return (points.double() + 0.5) / 2**_SOBOL_BITS


def private_generator(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(hashed_seed(*keys))


def draw_seed(generator: Generator) -> int:
    return int(Source(1, torch.device("cpu"), generator).seeds())
