"""Is a sample unlike the training set?

It is if its inputs to the weights lie far from every centre of a few training samples: further than
all but one in fifty lie when their fold is held out. A backbone's features are compared by their
direction. Features are made to ignore contrast and texture, so a picture is also unfamiliar if
those are far outside the training set's.

A model's file holds the `Profile`, so the sketch and the traits are part of that file's meaning.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._core.tensors import convert, picked
from .holdout import hashes

Profile = dict[str, Tensor]
"""`centres` or `directions`, and their `radius`; for pictures the `traits`' least and greatest
values; and any `scales` that the inputs are divided by."""

_MARKED, _MARKED_BY_A_TRAIT = 0.02, 1e-4
_WIDTH, _MOST_ROWS, _MOST_PICTURES = 384, 2000, 250
_FEWEST_MEMBERS, _USUAL_CENTRES, _ROUNDS = 4, 200, 5
_STANDARD_TO = 1e-4  # of their spread, which allows for rounding in float32 and in text
# Haze and plain backgrounds are ordinary, though a small sample may show none. A blank page is far
# fainter, and a drawing flatter.
_LEAST_SPREADS = (0.5, 0.02, 0.15)


class Survey(NamedTuple):
    """The little that a profile is made from. `as_new` is where each of the `points` would lie if
    its fold were new to the model. `traits` need not be of the same samples."""

    points: Tensor
    as_new: Tensor
    classes: Tensor
    folds: Tensor
    traits: Tensor

    @staticmethod
    def of(inputs: Tensor, classes: Tensor, folds: Tensor, images: Tensor) -> "Survey":
        points = _sketch(inputs)
        traits = _traits(picked(images, some(len(images), _MOST_PICTURES)))
        return Survey(points, points, classes.cpu(), folds.cpu(), traits)

    @staticmethod
    def through(
        inputs_of: Callable[[Tensor], Tensor], classes: Tensor, folds: Tensor, images: Tensor
    ) -> "Survey":
        """Of samples whose inputs are still to be computed."""
        survey = Survey.of(inputs_of(images), classes, folds, images)
        if not are_standardised(images):
            return survey
        return survey._replace(as_new=_sketch(inputs_of(_standardised_by_others(images, folds))))


def are_standardised(images: Tensor) -> bool:
    """By their own means and deviations, as the command or a StandardScaler leaves a table."""
    if not images.is_floating_point():
        return False
    spreads, means = torch.std_mean(images.flatten(1), 0, correction=0)
    widest = spreads.max()
    slack = _STANDARD_TO * widest
    is_constant, is_unit = spreads <= slack, spreads >= widest - slack
    return bool(widest > 0 and (is_constant | is_unit).all() and (means.abs() <= slack).all())


def _standardised_by_others(images: Tensor, folds: Tensor) -> Tensor:
    """An odd value widens the scale that it is divided by, and so looks less odd than the same
    value in a new sample will. Here each fold has the scales of the other folds."""
    found, folds = images.clone(), folds.to(images.device)
    unit = images.std(0, correction=0).max()
    for fold in folds.unique() if len(folds.unique()) > 1 else ():
        is_held = folds == fold
        spreads, means = torch.std_mean(images[~is_held], 0, correction=0)
        spreads = torch.where(spreads > _STANDARD_TO * unit, spreads / unit, 1)
        found[is_held] = (images[is_held] - means) / spreads
    return found


def some(count: int, most: int = _MOST_ROWS) -> Tensor:
    """A fair sample of so many rows."""
    return torch.from_numpy(hashes(0, count).argsort()[:most])


def profile_of(surveys: list[Survey], groups: int, by_direction: bool) -> Profile | None:
    """The training set has so many `groups`. None if nothing can be held out."""
    points, as_new, classes, folds, traits = map(torch.cat, zip(*surveys, strict=True))
    if len(folds.unique()) < 2:
        return None
    scaled = normalize if by_direction else torch.clone
    points, as_new = scaled(points), scaled(as_new)
    distances = []
    for fold in folds.unique():
        is_held = folds == fold
        centres = scaled(_centres(points[~is_held], classes[~is_held]))
        distances.append(_distances(as_new[is_held], centres))
    radius = _radius(torch.cat(distances), min(groups, len(points)))
    # Where the samples repeat exactly, rounding must not decide.
    radius = radius.maximum(1e-9 * points.norm(dim=1).max())
    name = "directions" if by_direction else "centres"
    profile = {name: scaled(_centres(points, classes)), "radius": radius}
    if traits.numel() and len(traits) > 1:
        spread = traits.std(0).maximum(traits.new_tensor(_LEAST_SPREADS))
        reach, mean = _reach(len(traits), _MARKED_BY_A_TRAIT) * spread, traits.mean(0)
        ends = traits.amin(0).minimum(mean - reach), traits.amax(0).maximum(mean + reach)
        profile["traits"] = torch.stack(ends)
    return profile


def are_unfamiliar(profile: Profile, images: Tensor, inputs: Tensor) -> Tensor:
    points = _sketch(inputs.cpu() / profile["scales"] if "scales" in profile else inputs)
    if "directions" in profile:
        marked = _distances(normalize(points), profile["directions"]) > profile["radius"]
    else:
        marked = _distances(points, profile["centres"]) > profile["radius"]
    if "traits" in profile and (traits := _traits(images)).numel():
        marked |= ((traits < profile["traits"][0]) | (traits > profile["traits"][1])).any(1)
    return marked.to(images.device)


def in_units(profile: Profile, means: Tensor, scales: Tensor) -> Profile:
    """For rows as they are stored, from a profile of (rows − means) / scales."""
    centres = profile["centres"] + _sketch((means / scales)[None])
    return profile | {"centres": centres, "scales": scales}


def check_profile(profile: Profile, inputs: int) -> None:
    """Raises ValueError unless it is one for a model with so many inputs."""
    name = "directions" if "directions" in profile else "centres"
    count = max(len(profile[name]), 1)
    shapes = {
        name: (count, min(inputs, _WIDTH)),
        "radius": (),
        "traits": (2, 3),
        "scales": (inputs,),
    }
    are_sound = (
        each.dtype == torch.float64 and each.shape == shapes.get(key)
        for key, each in profile.items()
    )
    if "radius" not in profile or not all(are_sound):
        raise ValueError("its profile of the training set does not fit its weights")


def _sketch(inputs: Tensor) -> Tensor:
    """Sums with random signs keep distances to some 4%."""
    inputs = inputs.flatten(1).cpu().double()
    if (size := inputs.shape[1]) <= _WIDTH:
        return inputs
    signs = torch.from_numpy((hashes(1, size + 1) >> 63).astype(float)) * 2 - 1
    bins = torch.from_numpy(hashes(size + 1, 2 * size + 1).argsort()) % _WIDTH
    return inputs.new_zeros(len(inputs), _WIDTH).index_add_(1, bins, inputs * signs)


def _traits(images: Tensor) -> Tensor:
    """Contrast, roughness and the share that is flat, on scales where they are about normal. What
    is no picture has none."""
    if images.ndim != 4 or 1 in images.shape[2:]:
        return torch.zeros(len(images), 0, dtype=torch.float64, device="cpu")
    images = convert(images, torch.float32)
    steps = torch.cat([images.diff(dim=axis).abs().amax(1).flatten(1) for axis in (2, 3)], 1)
    contrast = images.var((2, 3)).mean(1).sqrt() + 1e-4
    roughness = (steps.mean(1) + 1e-4) / contrast
    flatness = (steps < 1e-4 * contrast[:, None]).float().mean(1)
    return torch.stack([contrast.log(), roughness.log(), flatness.sqrt()], 1).cpu().double()


def _centres(points: Tensor, classes: Tensor) -> Tensor:
    """k-means within each class. A centre of one sample is that sample, and most likely an odd one,
    so it stays only if its class has no other."""
    members, found = max(_FEWEST_MEMBERS, len(points) // _USUAL_CENTRES), []
    for kind in classes.unique():
        own = points[classes == kind]
        centres = own[: max(1, len(own) // members)]
        for _ in range(_ROUNDS if len(centres) > 1 else 1):
            nearest = torch.cdist(own - own[0], centres - own[0]).argmin(1)
            sizes = nearest.bincount(minlength=len(centres))
            sums = torch.zeros_like(centres).index_add_(0, nearest, own)
            centres = (sums / sizes[:, None])[sizes >= min(2, len(own))]
        found.append(centres)
    return torch.cat(found)


def _distances(points: Tensor, centres: Tensor) -> Tensor:
    """About a centre, so that data far from zero keeps its digits."""
    points, centres = points - centres[0], centres - centres[0]
    return (points - centres[torch.cdist(points, centres).argmin(1)]).norm(dim=1)


def _radius(distances: Tensor, count: int) -> Tensor:
    """What a new sample's distance passes once in fifty. The members of a group are far or near
    together, so these distances are worth only `count` independent ones.

    Whatever their distribution, another passes the k-th largest with a chance of k / (count + 1).
    """
    rank = _MARKED * (count + 1)
    if rank >= 1:
        return distances.quantile(1 - (rank - 1) / (count - 1))
    # Even the largest is passed too often. Distances are skewed, so their tail is taken to be
    # exponential, with the scale of the upper half. If k excesses estimate that scale, another
    # passes t times their sum with a chance of about (1 + t)⁻ᵏ.
    upper = count / 2
    mean_excess = 2 * (distances - distances.quantile(0.5)).clamp(min=0).mean()
    return distances.max() + upper * mean_excess * (rank ** (-1 / upper) - 1)


def _reach(count: int, tail: float) -> float:
    """By how many of their standard deviations another normal value passes the mean of `count`."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 1 - tail)) * math.sqrt(1 + 1 / count)
