"""Probabilities from ridge scores: a softmax with one factor, chosen on held-out samples.

Dempster, Webb and Schmidt (2024) find that this comes close to logistic regression.
"""

import torch
from torch import Tensor

# Scores aim at 0 and 1, so the useful factors lie well inside these.
FACTORS = torch.logspace(-1.5, 2.5, 121, dtype=torch.float64, device="cpu")


def are_classes(targets: Tensor) -> bool:
    """Whether dense targets (N, K) are distributions over classes, or signs of membership."""
    is_signs = (targets.abs() == 1).all()
    sums = targets.sum(1)
    is_shares = (targets >= 0).all() and ((sums - 1).abs().minimum(sums) < 1e-4).all()
    return targets.shape[1] > 1 and bool(is_signs or is_shares)


def log_losses(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the cross-entropies under each of the factors."""
    shares = targets.clamp(min=0)
    if (targets < 0).any() and (shares.sum(1) != 1).any():  # several labels: two classes each
        weights = weights.repeat_interleave(targets.shape[1])
        scores = torch.stack([-scores, scores], 2).flatten(0, 1)
        shares = torch.stack([1 - shares, shares], 2).flatten(0, 1)
    # As Platt does, allow for one unseen mistake, or a perfect score would mean certainty.
    doubt = 1 / (float(weights.sum()) + 2)
    shares = (shares * (1 - doubt) + doubt * shares.mean(1, keepdim=True)) * weights[:, None]
    losses = [-(shares * (factor * scores).log_softmax(1)).sum() for factor in FACTORS.tolist()]
    return torch.stack(losses).cpu()
