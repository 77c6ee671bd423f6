"""Comparisons and data that several test files share."""

from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"the public data {name} is not beside the checkout")
    return DATA / name


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_images(count, shape, dtype=torch.float64, seed=0):
    images = torch.rand(count, *shape, dtype=torch.float64, generator=seeded(seed))
    return (images * 255).round().to(dtype) if dtype == torch.uint8 else images.to(dtype)


def relative_error(found, expected):
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-3)


def assert_samples_match(samples, mean, covariance, slack=0.0):
    """Rows of `samples` are independent draws. The mean and the second moment along fixed random
    directions must lie within 5.5 standard errors; `slack` is the moments' own relative error."""
    samples, mean, covariance = samples.double(), mean.double().flatten(), covariance.double()
    directions = torch.randn(len(mean), 24, dtype=torch.float64, generator=seeded(1))
    projected = (samples - mean) @ directions
    variance = ((covariance @ directions) * directions).sum(0)
    allowance = 3 * slack * variance.mean() + 1e-12
    for values, expected, extra in (
        (projected, 0, allowance / variance.mean().clamp(min=1e-6).sqrt()),
        (projected.square(), variance, allowance),
    ):
        standard_error = values.std(0) / len(values) ** 0.5
        assert ((values.mean(0) - expected).abs() <= 5.5 * standard_error + extra).all()


def joint(pooled):
    """The mean and covariance of (pixels, targets)."""
    cross = pooled.cross_covariance
    top = torch.cat([pooled.covariance_matrix(), cross], 1)
    bottom = torch.cat([cross.T, pooled.target_covariance], 1)
    return torch.cat([pooled.mean.flatten(), pooled.target_mean]), torch.cat([top, bottom])
