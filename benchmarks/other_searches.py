"""Rivals of `tune`'s search, on its own space and features: random strengths, and gradients."""

import copy
import random
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import exactaug as ea
from exactaug._linear.features.base import Features
from exactaug._linear.tuning.objective import SearchSubset
from exactaug._linear.tuning.search import ScoringModel
from exactaug._linear.tuning.space import Space, default_space
from exactaug._stages.base import Stage, parts


def at_random(images: Tensor, targets: Tensor, seconds: float, seed: int) -> Stage:
    """A third of the strengths are off, and the others from a quarter to eight times the start."""
    space, pick = Space(default_space(images), images), random.Random(seed)
    end, tried = time.process_time() + seconds, {}
    with torch.no_grad():
        few = SearchSubset(
            images, targets, targets.new_ones(len(images)), torch.arange(len(images))
        )
        scorer = ScoringModel(space, few, None, Features("patches"), True)
        while time.process_time() < end:
            factors = tuple(
                min(2 ** pick.uniform(-2, 3), parameter.largest_factor) * (pick.random() > 1 / 3)
                for parameter in space.parameters
            )
            tried[factors] = float(scorer.losses(factors).mean())
    return space.for_user(list(min(tried, key=tried.get)))


def by_gradients(images: Tensor, targets: Tensor, seconds: float, seed: int) -> Stage:
    """Adam on the logarithms of the strengths and of the ridge, and on the flips' chances, through
    the five-fold cross-entropy of the fit."""
    space, end = Space(default_space(images), images), time.process_time() + seconds
    features = ea.Patches(filters=8).fitted(images)
    plain, folds = features(images), torch.arange(len(images)) % 5
    logarithms = nn.Parameter(torch.zeros(len(space.parameters) + 2, dtype=torch.float64))
    optimiser, generator = torch.optim.Adam([logarithms], 0.3), torch.Generator().manual_seed(seed)
    most = logarithms.new_tensor([parameter.largest_factor for parameter in space.parameters]).log()
    while time.process_time() < end:
        stage = copy.deepcopy(space.pipeline)
        for parameter, factor in zip(space.parameters, logarithms.exp(), strict=False):
            setattr(parts(stage)[parameter.place], parameter.argument, parameter.start * factor)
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
    return space.for_user((factors * (factors > 0.3)).tolist())
