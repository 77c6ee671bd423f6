"""Rivals of `tune`'s search, with its default stages: random strengths, and gradients."""

import random
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import exactaug as ea

STARTS = torch.tensor([0.5, 0.5, 12, 0.06, 0.06, 0.1, 0.1, 0.2, 0.2, 0.3, 0.04, 0.1]).double()
LIMITS = torch.tensor([0.5, 0.5, 180, 0.5, 0.5, 0.8, 0.8, 0.9, 0.9, 0.9, 0.5, 1]).double()


def pipeline(strengths: Tensor | list[float], images: Tensor) -> ea.Compose:
    across, down, degrees, x, y, scale, shear, light, contrast, colour, hue, noise = strengths
    is_on_black = images[..., 0].mean() < images.std() / 4
    warp = {"translate_frac": x, "translate_frac_y": y, "scale": scale, "shear_slope": shear}
    return ea.Compose(
        [
            ea.HorizontalFlip(across),
            ea.VerticalFlip(down),
            ea.Affine(degrees, **warp, padding_mode="zeros" if is_on_black else "reflection"),
            ea.Brightness(light),
            ea.Contrast(contrast),
            *([ea.Saturation(colour), ea.Hue(hue)] if images.shape[1] == 3 else []),
            ea.GaussianNoise(noise * float(images.std())),
        ]
    )


def at_random(images: Tensor, targets: Tensor, seconds: float, seed: int) -> ea.Compose:
    """A third of the strengths are off, and the others from a quarter to eight times the start."""
    pick, end, tried = random.Random(seed), time.process_time() + seconds, {}
    cheaply = {"features": ea.Patches(filters=8), "views": 8, "copies": "none"}
    while time.process_time() < end:
        factors = [2 ** pick.uniform(-2, 3) * (pick.random() > 1 / 3) for _ in STARTS]
        stage = pipeline(LIMITS.minimum(STARTS * torch.tensor(factors)).tolist(), images)
        tried[stage] = ea.fit_linear(stage, images, targets, **cheaply).cv_error
    return min(tried, key=tried.get)


def by_gradients(images: Tensor, targets: Tensor, seconds: float, seed: int) -> ea.Compose:
    """Adam on the logarithms of the strengths and of the ridge, and on the flips' chances, through
    the five-fold cross-entropy of the fit."""
    end = time.process_time() + seconds
    features = ea.Patches(filters=8).fitted(images)
    plain, folds = features(images), torch.arange(len(images)) % 5
    logarithms = nn.Parameter(torch.zeros(len(STARTS) + 2, dtype=torch.float64))
    optimiser, generator = torch.optim.Adam([logarithms], 0.3), torch.Generator().manual_seed(seed)
    most = (LIMITS / STARTS).log()
    while time.process_time() < end:
        stage = pipeline(STARTS * logarithms[:-2].exp(), images)
        flips, others = ea.Compose(list(stage)[:2]), ea.Compose(list(stage)[2:])
        flipped = ea.views(flips, images, 4)
        views = others(flipped.images.repeat(2, 1, 1, 1, 1).flatten(0, 1), None, generator)
        rows = (features(views) - plain.mean(0)).unflatten(0, (8, -1))
        weights = (flipped.weights.repeat(2) / 2)[:, None, None]
        grams = [(rows[:, folds == k] * weights).flatten(0, 1).T for k in range(5)]
        sums = [
            (
                gram @ rows[:, folds == k].flatten(0, 1),
                gram @ targets[folds == k].repeat(8, 1).float(),
            )
            for k, gram in enumerate(grams)
        ]
        gram, moment = (sum(each) for each in zip(*sums, strict=True))
        ridge = 0.1 * logarithms[-2].exp() * gram.detach().diagonal().mean() * torch.eye(len(gram))
        loss = 0
        for k, (own_gram, own_moment) in enumerate(sums):
            weight = torch.linalg.solve(gram - own_gram + ridge, moment - own_moment)
            scores = (plain - plain.mean(0))[folds == k] @ weight * 8 * logarithms[-1].exp()
            loss = loss + cross_entropy(scores, targets[folds == k].argmax(1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        logarithms.data[:-2].clamp_(max=most)
    factors = logarithms[:-2].detach().exp()
    return pipeline(LIMITS.minimum(STARTS * factors * (factors > 0.3)).tolist(), images)
