"""Comparisons and data that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy
import torch
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[2]
RESNET = "timm/resnet18.a1_in1k"
quick = settings(deadline=None, derandomize=True, database=None)
recent_torch = pytest.mark.skipif(
    torch.__version__ < "2.11", reason="needs a recent compiler, exporter or torchvision"
)
DATA = ROOT.parent / "shared" / "data"


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"the public data {name} is not beside the checkout")
    return DATA / name


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_images(count, shape, dtype=torch.float64, seed=0):
    images = torch.rand(count, *shape, dtype=torch.float64, generator=seeded(seed))
    if dtype.is_floating_point:
        return images.to(dtype)
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return (least + images * (most - least)).round().to(dtype)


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


def run_python(*arguments, **environment):
    """The output of a fresh interpreter, which must succeed. A PYTHONPATH goes in front of ours,
    which may be what selects the source under test."""
    paths = [each["PYTHONPATH"] for each in (environment, os.environ) if each.get("PYTHONPATH")]
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def assert_same_law(ours, theirs):
    """Each column of two sets of draws passes a Kolmogorov-Smirnov test, at about 4 sigma."""
    ours, theirs = (np.asarray(each, float).reshape(len(each), -1) for each in (ours, theirs))
    found = scipy.stats.ks_2samp(ours.round(4), theirs.round(4), method="asymp")
    assert found.pvalue.min() > 1e-4


def box_of(inside):
    """Top, bottom, left and right (B, 4) of the box in each mask (B, H, W); zeros for none."""
    ends = []
    for along in (inside.any(2), inside.any(1)):
        start = along.int().argmax(1)
        ends += [start, (along * torch.arange(1, along.shape[1] + 1)).amax(1)]
    return torch.stack(ends, 1)


def digits(count=None):
    """scikit-learn's digits, as float64 (N, 1, 8, 8) and class indices."""
    from sklearn.datasets import load_digits  # here, or every spawned worker would wait for it

    data = load_digits()
    return torch.tensor(data.images[:count, None] / 16), torch.tensor(data.target[:count])


def joint(pooled):
    """The mean and covariance of (pixels, targets)."""
    cross = pooled.cross_covariance
    top = torch.cat([pooled.covariance_matrix(), cross], 1)
    bottom = torch.cat([cross.T, pooled.target_covariance], 1)
    return torch.cat([pooled.mean.flatten(), pooled.target_mean]), torch.cat([top, bottom])
