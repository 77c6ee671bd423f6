"""Warps that bend straight lines."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import current, learnable, number, numbers
from ..._core.distributions import as_row
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import constant
from ..._ops.operation import Operation, Program, Spec
from ..._ops.pixelwise import Recolour
from ..._ops.randomness import Source
from ..._ops.resampling import Convolve, Warp
from ..._ops.running.batch import Batch
from ..._ops.running.run import run
from ..._ops.steps import Step
from ..arguments import PIXELS, declared, learnt
from ..corrupt import MAX_SIGMA, gaussian_kernels
from .base import Interpolating, Resampled

_IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0))
_LARGEST_ALPHA = 1e6


class Bending(Interpolating):
    """A warp that shifts each pixel by itself. A subclass gives `_shifts`."""

    _warp_kind = "map"
    """Instances follow any "map". They follow more quickly what is "smooth", and small,
    stationary shifts as "any"."""

    def _shifts(self, drawn: Any, spec: Spec) -> Tensor:
        """(B, 2, H, W): how far to the right of and below itself each output pixel reads."""
        raise NotImplementedError

    def _plan(self, spec: Spec) -> Step:
        step = super()._plan(spec)
        step.is_costly = True
        return step

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        shifts = self._shifts(drawn, spec)
        unmoved = Source(shifts.shape[0], spec.device).repeated(_IDENTITY)
        return [Warp(spec.shape, unmoved, self._sampling(spec.shape), self._warp_kind, shifts)]


@declared
class Elastic(Bending, Resampled):
    """Shift every pixel by smoothed noise. The distribution is torchvision's `ElasticTransform`.

    Args:
        alpha: The strength, in pixels: the noise is uniform within ±`alpha`/2 before it is blurred,
            which makes it much smaller. Two numbers are for x and for y, and not a range.
        sigma: The standard deviation of the Gaussian that blurs the noise, in pixels, up to 100. A
            larger one gives smoother and smaller shifts.

    >>> ea.Elastic(20, 3)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    alpha: float | Sequence[float] | Tensor = 50
    sigma: float = 5
    _strengths: ClassVar = {"alpha": PIXELS}
    _warp_kind = "any"

    def _configure(self) -> None:
        super()._configure()
        alphas = numbers(self._named("alpha"), current(self.alpha))
        if len(alphas) > 2 or not all(0 <= each <= _LARGEST_ALPHA for each in alphas):
            raise InvalidArgumentError(
                f"Elastic's alpha is {self.alpha!r}. Pass one or two numbers from 0 to a million."
            )
        self._alphas = learnable(numbers, self._named("alpha"), self.alpha)
        number(self._named("sigma"), self.sigma, 0, MAX_SIGMA)

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        """Noise in 0…1 that is blurred, or a seed for each sample's."""
        seeds = source.pixel_seeds((2, *spec.shape[1:]), is_shared=True)
        if seeds is not None:
            return seeds
        return self._blurred(source.uniform(2, *spec.shape[1:], dtype=torch.float32))

    def _blurred(self, noise: Tensor, *then: Operation) -> Tensor:
        sigmas = Source(noise.shape[0], noise.device).repeated(self.sigma)
        kernels = gaussian_kernels(sigmas, int(8 * self.sigma + 1) // 2)
        return run([Convolve(tuple(noise.shape[1:]), kernels), *then], Batch(noise)).images

    def _shifts(self, drawn: Tensor, spec: Spec) -> Tensor:
        _, height, width = spec.shape
        like = Source(drawn.shape[0], drawn.device).repeated(0.0)
        alphas = as_row(self._alphas, like) if learnt(self) else constant(self._alphas, like)
        # Nothing moves across a signal.
        gains = alphas * constant((float(width > 1), float(height > 1)), like)
        gains = gains.expand(drawn.shape[0], 2)
        if drawn.ndim == 1:  # the blur and the scaling then take one pass
            scaling = Recolour((2, height, width), gains, None, gains / -2)
            return self._blurred(_kernels.seeded_uniform(drawn, scaling.shape), scaling)
        gains = gains.to(drawn.dtype)[..., None, None]
        return torch.addcmul(gains / -2, drawn, gains)
