"""A `torch.distributions` object as the distribution of a parameter."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import assert_same_law, seeded
from torch import distributions

import exactaug as ea


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (distributions.Laplace(0.25, 0.5), stats.laplace(0.25, 0.5)),
        (distributions.Exponential(2.0), stats.expon(scale=0.5)),
        (
            distributions.Weibull(*torch.tensor([0.5, 0.75]).double()),
            stats.weibull_min(0.75, scale=0.5),
        ),
        (distributions.LogNormal(0.0, 0.25), stats.lognorm(0.25)),
    ],
)
def test_a_torch_distribution_is_sampled_and_integrated(ours, theirs):
    ones = torch.ones(1, 1, 1, 1).double()
    drawn = ea.Brightness(ours)(ones.expand(4000, -1, -1, -1), None, seeded())
    assert_same_law(drawn, theirs.rvs(4000, random_state=0))
    found = ea.moments(ea.Brightness(ours), ones)
    assert (found.mean.item(), found.variance.item()) == pytest.approx(theirs.stats(), rel=1e-7)
    pulse = torch.eye(9).double()[4].view(1, 1, 1, 9)
    tent = [
        theirs.expect(lambda t, k=k: 1 - abs(t - k), lb=k - 1, ub=k + 1, points=[0, 0.25, k])
        for k in (0, 1)
    ]
    assert ea.moments(ea.Translate(ours), pulse).mean.flatten()[4:6].tolist() == pytest.approx(
        tent, abs=1e-5
    )
    smooth = ea.moments(ea.Parametric(lambda x, t: x * t.cos().view(-1, 1, 1, 1), ours), ones)
    assert smooth.mean.item() == pytest.approx(theirs.expect(np.cos), abs=1e-3)


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (distributions.Beta(2.0, 2.0), "no icdf"),
        (distributions.Normal(torch.zeros(2), 1), "one number"),
        (distributions.Cauchy(0, 1), "heavy a tail"),
    ],
)
def test_other_distributions_are_refused(distribution, message):
    with pytest.raises(ea.InvalidArgumentError, match=message):
        ea.moments(ea.Brightness(distribution), torch.ones(1, 1, 2, 2))
