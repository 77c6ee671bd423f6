"""The covariance of a resampled image."""

import torch
from torch import Tensor

from ..taps import Taps, gather


def add_resampled(total: Tensor, covariance: Tensor, taps: Taps, weights: Tensor) -> Tensor:
    groups, channels, pixels = covariance.shape[:3]
    for node in range(len(weights)):
        one = Taps(*(part[node : node + 1] for part in taps))
        half = gather(covariance.reshape(1, -1, pixels), one)
        half = half.reshape(groups, channels * pixels, -1).mT
        whole = gather(half.reshape(1, -1, pixels), one).reshape(total.shape)
        total = torch.addcmul(total, whole, weights[node])
    return total
