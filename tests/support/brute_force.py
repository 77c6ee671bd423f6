"""A random pipeline of the catalogue's stages, and its stated errors beside those that the sampler
shows. `benchmarks/stated_errors.py` runs this too."""

import random
import warnings
from contextlib import nullcontext
from typing import NamedTuple
from unittest import mock

import torch

import exactaug as ea
from exactaug._moments import planner
from support.catalogue import CASES

SHAPE, PARTS = (3, 4, 5), 16
LIMITS = ("LARGEST_DENSE", "_SMALL", "_COSTLY", "_LARGEST_FOR_SLIDES")
ROUTES = ("small", "large", "pooled")
SETTINGS = ((0.1, 4096), (0.03, 4096), (0.01, 1024), (1e-3, 1024), (1e-3, 256))
# The copies of two images take turns in a batch, so each has the partner that it has in the pair.
MIXING = ("MixUp(0.4, pairing='roll')", "CutMix(pairing='roll')", "MixUp(0.01, pairing='roll')")


def per_image(values):
    return values[:, None, None, None]


def rare_jump(pick):
    p = 10 ** pick.uniform(-3.5, -1.5)
    edge = pick.choice([0, 0.5, 1 - p, pick.random() * (1 - p)])
    normal = float(torch.distributions.Normal(0, 1).icdf(torch.tensor(1 - p)))

    def inverted_in_a_window(x, u):
        return torch.where(per_image((u >= edge) & (u < edge + p)), 1 - x, x)

    def blanked_by_chance(x):
        return x * (per_image(torch.rand(len(x))) >= p)

    def thresholded(x):
        return (x > 0.5 + edge / 2).to(x.dtype)

    texts = [
        f"Translate({0.5 / (1 - p)}, interpolation='nearest'), Invert(1)",
        f"Translate(Normal(0, {0.5 / normal}), interpolation='nearest'), Sharpness((2, 2))",
        f"Rotate({pick.uniform(12.5, 14)}, interpolation='nearest')",
        f"Zoom((1, {1 / (0.75 - p / 4)}), interpolation='nearest')",
        f"Brightness({pick.uniform(0.002, 0.05)}), Solarize((0.5, 0.5))",
        f"Contrast(Normal(1, {pick.uniform(0.001, 0.02)})), Posterize((2, 2))",
        f"PixelDropout({p / 10}), Gamma((2, 2))",
        f"Erase({p}), Equalize()",
        f"Maybe(Rotate((20, 60)), {p})",
        f"Solarize(({1 - 0.1 * edge}, 1))",
    ]
    functions = [ea.Parametric(inverted_in_a_window, (0, 1)), blanked_by_chance, thresholded]
    return pick.choice([*map(ea.parse, texts), *functions])


def random_pipeline(pick):
    catalogue = [each.text for each in CASES if "Mix" not in each.text]

    def stage():
        return rare_jump(pick) if pick.random() < 0.35 else ea.parse(pick.choice(catalogue))

    def part():
        chance = pick.choice([0.01, 0.3, 0.8])
        kinds = [stage, lambda: ea.Maybe(stage(), chance), lambda: ea.OneOf([stage(), stage()])]
        return pick.choices(kinds, [6, 1, 1])[0]()

    stages = [part() for _ in range(pick.randint(1, 4))]
    if pick.random() < 0.15:
        stages.insert(pick.randint(0, len(stages)), ea.parse(pick.choice(MIXING)))
    return ea.Compose(stages)


class Outcome(NamedTuple):
    """For the mean, the variance and the covariance: the `stated` relative error, the `gap` from
    the sampler's, and the sampler's `own` standard error. These two have a row for each image."""

    title: str
    route: str
    stated: torch.Tensor
    gap: torch.Tensor
    own: torch.Tensor

    @property
    def ratios(self):
        """True over stated, less what four standard errors and float32 can explain."""
        true = (self.gap**2 - (4 * self.own + 1e-5) ** 2).clamp(min=0).sqrt().amax(0)
        return true / self.stated.clamp(min=1e-300)


def sampled_moments(aug, images, draws, is_pooled, seed):
    """(parts, groups, values) for each of the three."""
    saturated = ea.Compose([aug, ea.Clamp()], torch.float32)
    aug = saturated if aug(images).dtype == torch.uint8 else aug  # all but the rounding
    generator, pivot, means, seconds = torch.Generator().manual_seed(seed), None, [], []
    for _ in range(PARTS):
        rows = aug(images.repeat(draws // PARTS, 1, 1, 1), generator=generator).flatten(1)
        rows = rows.view(-1, 1 if is_pooled else len(images), rows.shape[1]).transpose(0, 1)
        pivot = rows.mean(1, keepdim=True) if pivot is None else pivot
        rows = rows - pivot
        means.append(rows.mean(1).double())
        seconds.append((rows.mT @ rows).double() / rows.shape[1])
    shift = torch.stack(means).mean(0)
    covariances = torch.stack(seconds) - shift[:, :, None] * shift[:, None]
    return torch.stack(means) + pivot[:, 0], covariances.diagonal(0, 2, 3), covariances.flatten(2)


def compare(seed, draws):
    pick = random.Random(seed)
    route, (rtol, max_nodes) = pick.choices(ROUTES, [3, 1, 1])[0], pick.choice(SETTINGS)
    while True:
        aug = random_pipeline(pick)
        count = 2 if route == "pooled" or "Mix" in repr(aug) else 1
        images = torch.rand(count, *SHAPE, generator=torch.Generator().manual_seed(seed))
        images = (images * 255).byte() if pick.random() < 0.2 else images
        try:
            truths = sampled_moments(aug, images, draws, route == "pooled", seed)
            break
        except ea.ExactAugError:  # such as a stage that needs 0…1 after a Normalize
            continue
    max_nodes = min(max_nodes, 128) if "Mix" in repr(aug) else max_nodes  # a call for each view
    as_large = mock.patch.multiple(planner, **dict.fromkeys(LIMITS, 0))
    function = ea.pooled_moments if route == "pooled" else ea.moments
    with as_large if route == "large" else nullcontext(), warnings.catch_warnings(action="ignore"):
        found = function(aug, images, rtol=rtol, max_nodes=max_nodes)
        values = found.mean, found.variance, found.covariance_matrix()
    gaps, owns = [], []
    for value, parts in zip(values, truths, strict=True):
        size = (truth := parts.mean(0)).norm(dim=1) + 1e-7
        gaps.append((value.reshape(truth.shape) - truth).norm(dim=1) / size)
        owns.append((parts.var(0).sum(1) / PARTS).sqrt() / size)
    stated = torch.tensor([found.mean_error, found.variance_error, found.error]).double()
    title = f"{aug!r} on {images.dtype}, rtol={rtol}, max_nodes={max_nodes}"
    return Outcome(title, route, stated, torch.stack(gaps, 1), torch.stack(owns, 1))
