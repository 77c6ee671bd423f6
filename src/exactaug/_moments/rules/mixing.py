"""Mixing in closed form: a sample's moments, given how it covaries with its possible partners."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import Shape, per_sample
from ..._ops.mixing import Mixer
from ..summary import Summary, add_outer, on_both_sides, transposed
from .boxes import cutmix_moments

ORDERED_PAIRINGS = ("roll", "flip")


class Partner(NamedTuple):
    """A kind of partner z′: its moments (None: the sample's own) and Cov(z, z′) (None: zero)."""

    mixer: Summary | None = None
    cross: Tensor | None = None


Shares = dict[str, float | Tensor]
"""The weight of each kind of partner. What is missing from 1 is the sample's own copy, which
mixing leaves as it is. Moments are linear in the mixer, so a weight may be negative."""


class State(NamedTuple):
    own: Summary
    partners: dict[str, Partner]
    shares: dict[str, Shares]
    """For each pairing."""


def random_shares(pairing: str, count: float, batch_size: int | None = None) -> Shares:
    """A random partner among `count` samples, in batches of `batch_size` if that is given.

    Another sample is "anyone", less the chance 1/N that anyone is the sample's "twin": the same
    image under an independent draw.
    """
    size = batch_size or count
    if count <= 1 or size <= 1:
        return {}
    itself = {"permutation": 1 / size, "flip": size % 2 / size if batch_size else 0}.get(pairing, 0)
    each = (1 - itself) / (count - 1)
    return {"anyone": each * count, "twin": -each}


def blend_moments(mixer: Mixer) -> tuple[float, float]:
    """The mean and the mean square of the partner's weight in MixUp."""
    return mixer.p / 2, mixer.p * (mixer.alpha + 1) / (4 * mixer.alpha + 2)


class MixingRule:
    """t = z + m ⊙ (z′ − z), where m is the partner's weight in each pixel and target.

    With A = Cov z, X = Cov(z, z′), d = z′ − z and K = E[m mᵀ]:

        Cov t = A + (X − A)·diag(E m) + its transpose + K ⊙ E[d dᵀ] − (E m ⊙ E d)(E m ⊙ E d)ᵀ
    """

    def __init__(self, mixer: Mixer, shape: Shape, target_kind: str | None) -> None:
        self.mixer, self.target_kind = mixer, target_kind
        self.shape, self.size = shape, math.prod(shape)

    @cached_property
    def _box_moments(self) -> tuple[Tensor, Tensor]:
        assert self.mixer.spatial_dims is not None
        return cutmix_moments(self.mixer, self.shape[-self.mixer.spatial_dims :])

    def _weight_moments(self, own: Summary) -> tuple[Tensor | float, Tensor | float]:
        if self.mixer.spatial_dims is None:
            return blend_moments(self.mixer)
        mean, second = (part.to(own.mean.device) for part in self._box_moments)
        place = torch.arange(own.mean.shape[1], device=mean.device)
        place = torch.where(place < self.size, place % (len(mean) - 1), len(mean) - 1)
        return mean[place], second[:, place][place] if own.is_dense else second.diagonal()[place]

    def carry(self, state: State) -> Summary:
        own, shares = state.own, state.shares[self.mixer.pairing]
        if self.mixer.alpha == 0 or not shares:
            return self._smooth(own)
        lean, gap = torch.zeros_like(own.covariance), torch.zeros_like(own.covariance)
        shift = torch.zeros_like(own.mean)
        for kind, share in shares.items():
            mixer, cross = state.partners[kind]
            weight = per_sample(own.mean.new_ones(1) * share, own.covariance)
            lean.addcmul_(own.covariance, weight, value=-1)
            if cross is not None:
                lean.addcmul_(cross, weight)
            if mixer is not None:
                step = mixer.mean - own.mean
                gap.addcmul_(add_outer(mixer.covariance - own.covariance, step, step), weight)
                shift = shift + weight.reshape(-1, 1) * step
        mean_weight, second_weight = self._weight_moments(own)
        # Half of the answer, to which its transpose is added.
        half = (gap.mul_(0.5).sub_(lean) * second_weight).add_(own.covariance, alpha=0.5)
        half = half.add_(lean * mean_weight)
        moved = shift * mean_weight
        covariance = add_outer(half + transposed(half), moved, moved, -1)
        return self._smooth(Summary(own.mean + moved, covariance))

    def _smooth(self, mixed: Summary) -> Summary:
        smoothing, classes = self.mixer.label_smoothing, mixed.mean.shape[1] - self.size
        if not smoothing or self.target_kind in (None, "scalar"):
            return mixed

        def linear(rows: Tensor) -> Tensor:
            pixels, targets = rows.split([self.size, classes], -1)
            # An ignored index is a row of zeros and stays one, so indices spread their own sum.
            spread = targets.mean(-1, keepdim=True) if self.target_kind == "indices" else 0
            return torch.cat([pixels, targets * (1 - smoothing) + smoothing * spread], -1)

        mean = linear(mixed.mean)
        if self.target_kind == "dense":
            mean[:, self.size :] += smoothing / classes
        return Summary(mean, on_both_sides(linear, mixed.covariance))
