"""Where draws come from: generators, streams for workers and ranks, and points of the cube."""

import math
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _kernels
from .._core.checks import integer
from .._core.distributions import Distribution, with_plain_chances
from .._core.errors import InvalidArgumentError
from .._core.tensors import CPU, kept_constant, sent, table_dtype, working_dtype

_SOBOL_BITS = 30
_LEAST_FOR_OWN_NOISE = 2**14


class RandomStream:
    """A seed for `generator=` that gives every rank, `DataLoader` worker and epoch its own draws.

    A `torch.Generator` is copied into each worker, where the copies repeat one another. A stream
    makes its generator where it is used, from `seed`, the rank, and the seed that the
    `DataLoader` gave the worker for this epoch.

    >>> images = torch.rand(4, 1, 8, 8)
    >>> first = ea.Rotate(15)(images, generator=ea.RandomStream(0))
    >>> torch.equal(first, ea.Rotate(15)(images, generator=ea.RandomStream(0)))
    True
    """

    def __init__(self, seed: int) -> None:
        self.seed = integer("seed", seed, 0)
        self._rank = 0
        self._generators: dict[tuple[int, int, str], torch.Generator] = {}
        self._find_rank()

    def _find_rank(self) -> int:
        # A spawned worker has no process group: it keeps the rank that its parent last saw.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._rank = torch.distributed.get_rank()
        elif "RANK" in os.environ:
            self._rank = int(os.environ["RANK"])
        return self._rank

    def _generator(self, device: torch.device) -> torch.Generator:
        worker = torch.utils.data.get_worker_info()
        key = (self._find_rank(), 0 if worker is None else worker.seed + 1, str(device))
        if key not in self._generators:
            entropy = np.random.SeedSequence(self.seed, spawn_key=key[:2])
            seed = int(entropy.generate_state(1, np.uint64)[0])
            self._generators[key] = torch.Generator(device).manual_seed(seed)
        return self._generators[key]

    def __getstate__(self) -> dict[str, Any]:
        self._find_rank()
        states = {key: each.get_state().numpy() for key, each in self._generators.items()}
        return {**vars(self), "_generators": states}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _generators={})
        for key, saved in state["_generators"].items():
            self._generators[key] = torch.Generator(key[2]).set_state(torch.from_numpy(saved))

    def __repr__(self) -> str:
        return f"RandomStream({self.seed})"


Generator = torch.Generator | RandomStream | None


class Source:
    """Randomness for `count` samples.

    `cube` serves the few coordinates that shape a draw, from `points` if there are any: that is
    how Sobol points pass through the sampler. Everything else is pseudo-random. `distributions`
    records which distribution each coordinate served. At the coordinates `weighed`, the caller
    weighs the outcomes, and so carries the gradient of their chances.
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
    ) -> None:
        if isinstance(generator, RandomStream):
            generator = generator._generator(device)
        elif generator is not None and not isinstance(generator, torch.Generator):
            raise InvalidArgumentError(
                f"generator is {generator!r}. Pass a torch.Generator or an ea.RandomStream."
            )
        self.count, self.device, self.noise_dtype = count, device, noise_dtype
        self.dtype = table_dtype(device)
        self.columns_used, self.has_points = 0, points is not None
        self.distributions: dict[int, Distribution] = {}
        self._weighed = weighed
        self._generator, self._points, self._one_batch = generator, points, one_batch
        self._home = device if generator is None else generator.device

    @staticmethod
    def like(images: Tensor, generator: Generator) -> "Source":
        noise_dtype = working_dtype(images.dtype)
        return Source(images.shape[0], images.device, generator, noise_dtype=noise_dtype)

    def of(self, count: int) -> "Source":
        """For another number of samples, from the same generator."""
        return Source(count, self.device, self._generator, noise_dtype=self.noise_dtype)

    def seeds(self) -> Tensor:
        return (self.uniform() * 2**52).long()

    def cube(self, columns: int, *, per_sample: bool = True) -> Tensor:
        """(count, columns) coordinates in [0, 1), or one row repeated for a draw per batch."""
        first, self.columns_used = self.columns_used, self.columns_used + columns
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
        are_random, place = [each._is_random() for each in distributions], self.columns_used
        if (count := sum(are_random)) == 1 and per_sample and not self.has_points:
            columns, self.columns_used = [self.uniform()], place + 1
        else:
            columns = list(self.cube(count, per_sample=per_sample).unbind(1)) if count else []
        values = []
        for each, is_random in zip(distributions, are_random, strict=True):
            if is_random and self.has_points:
                self.distributions[place] = each
                each, place = (
                    with_plain_chances(each) if place in self._weighed else each,
                    place + 1,
                )
            values.append(each._quantile(columns.pop(0)) if is_random else self._only(each))
        return tuple(values)

    def _only(self, fixed: Distribution) -> Tensor:
        if fixed._given:
            return fixed._quantile(self.repeated(0.5))
        return self.repeated(fixed._bounds()[0])

    def repeated(self, row: Any) -> Tensor:
        """A number or a tuple for each sample, not to be changed."""
        return kept_constant(row, self.dtype, self.device, self.count)

    def uniform(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self._draw(torch.rand, (self.count, *shape), dtype or self.dtype)

    def normal(self, *shape: int) -> Tensor:
        size = (self.count, *shape)
        is_large = self.device == CPU and math.prod(size) >= _LEAST_FOR_OWN_NOISE
        if is_large and self.noise_dtype == torch.float32:
            values = _kernels.normal(size, self._draw(torch.rand, (), torch.float64))
            if values is not None:
                return values
        return self._draw(torch.randn, size, self.noise_dtype)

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


def hashed_seed(*keys: int) -> int:
    """torch's CPU generator reads only a seed's low 32 bits, so all the keys are stirred in."""
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0] >> np.uint64(1))


def private_generator(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(hashed_seed(*keys))


def draw_seed(generator: Generator) -> int:
    return int(Source(1, torch.device("cpu"), generator).seeds())
