"""The pipeline for a network: the usual recipe, less what destroys the label, plus what is
harmless.

The search asks what helps a linear model, whose pooled features bear shifts already. A new network
gains from whatever leaves the label intact, so here the linear model only looks out for harm.

On photographs the network is most likely a pretrained one. That has the usual invariances, and
loses when it never sees a picture as it will be asked about. So half of its pictures are spared
TrivialAugment, and a stage is added only where the data plainly calls for it.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import to_working
from ..._stages.base import Stage, outline
from ..._stages.colour.policies import TrivialAugment
from ..._stages.containers import Compose, Maybe
from ..._stages.geometry.rearrange import Crop, HorizontalFlip
from ..._stages.geometry.resize import Resize, ResizedCrop
from ..._stages.pipeline import has_own_sizes, in_eval
from ..features.patches import Patches
from ..samples import Progress
from .objective import LEAST_GAIN, Curve, Few, Objective, gain, is_better
from .space import TRACE, Space, padding_for

_FILTERS, _ROWS, _MOST_VIEWS = 6, 1200, 16
_SIDE, _SIDE_OF_A_PHOTOGRAPH = 32, 64
# A linear model pays a little for every invariance, right or wrong. So a usual stage may raise its
# error by this share, but may not take more than that share of what it has learnt.
_BORNE_OF_THE_ERROR, _BORNE_OF_THE_LEARNT = 0.05, 0.25
_WEAKER = (1, 1 / 2, 1 / 4)
_LEAST_AREAS = {1: 0.35, 1 / 2: 0.6, 1 / 4: 0.8, 0: 1}
_CHANCE_IF_PRETRAINED = 0.5
# A flip needs fewer, since its symmetry has been tested too.
_STANDARD_ERRORS_OF_A_FACT, _STANDARD_ERRORS_OF_A_FLIP = 3, 2
_FOR_FINE_TUNING = (
    "The pipeline for a network is made for fine-tuning a pretrained one. A long training from "
    "scratch may want stronger settings of the same stages."
)


class Advice(NamedTuple):
    pipeline: Stage
    curves: list[Curve]
    notes: list[str]


class _Recipe:
    """A horizontal flip, the stages of `space`, a crop and TrivialAugment, as a list of factors in
    that order. With a `size` to resize to, the images are treated as photographs."""

    def __init__(self, space: Space, images: Tensor, size: tuple[int, int] | None) -> None:
        (channels, height, width), values = images.shape[1:], to_working(images)
        self.is_resized = bool(size) or min(height, width) >= _SIDE_OF_A_PHOTOGRAPH
        self.size, self.padding = size or (height, width), padding_for(values)
        self.is_pretrained = min(self.size) >= _SIDE_OF_A_PHOTOGRAPH
        self.shrink = min(1.0, _SIDE / math.sqrt(math.prod(self.size))) if self.is_resized else 1.0
        flip = HorizontalFlip()
        others = [
            stage
            for stage in space.members_with_strengths()
            if not (outline(stage) == outline(flip) or has_own_sizes(stage))
        ]
        self.space = Space(Compose([flip, *others]))
        places = [parameter.place for parameter in self.space.parameters]
        self.flip, self.crop, self.policy = places.index(min(places)), len(places), len(places) + 1
        is_unit = channels in (1, 3) and values.min() >= 0 and 0.25 < values.max() <= 1
        self.usual = [self.flip, *[self.crop] * bool(self.strength(self.crop, 1))]
        self.usual += [self.policy] * bool(is_unit)

    def name(self, place: int) -> str:
        crop = "ResizedCrop's scale" if self.is_resized else "Crop's padding"
        return [*(each.name for each in self.space.parameters), crop, "TrivialAugment's p"][place]

    def strength(self, place: int, factor: float) -> float:
        """That of a resized crop is the largest share of the area that it cuts away."""
        if place == self.crop and self.is_resized:
            return 1 - _LEAST_AREAS[factor]
        if place == self.crop:
            return int(factor * min(self.size) / 8 + 0.5)
        if place == self.policy:
            return factor * (_CHANCE_IF_PRETRAINED if self.is_pretrained else 1)
        return factor * self.space.parameters[place].start

    def for_search(self, factors: Sequence[float]) -> Stage:
        own, crop, chance = self._split(factors)
        flip, *others = self.space.for_search(own, self.shrink)._in_turn()
        size = [max(2, round(side * self.shrink)) for side in self.size]
        policy = [Maybe(TrivialAugment(), max(chance, TRACE))] * (self.policy in self.usual)
        return Compose([self._cropping(crop, size), flip, *policy, *others])

    def for_user(self, factors: Sequence[float]) -> Stage:
        own, crop, chance = self._split(factors)
        stages = list(self.space.for_user(own)._in_turn())
        if chance:
            policy = TrivialAugment() if chance == 1 else Maybe(TrivialAugment(), chance)
            stages.insert(bool(own[self.flip]), policy)
        return Compose([self._cropping(crop, self.size)] * bool(crop or self.is_resized) + stages)

    def _split(self, factors: Sequence[float]) -> tuple[list[float], float, float]:
        *own, crop, policy = factors
        return own, crop, self.strength(self.policy, policy)

    def _cropping(self, factor: float, sides: Sequence[int]) -> Stage:
        size = sides[0] if sides[0] == sides[1] else tuple(sides)
        if not self.is_resized:
            return Crop(size, int(self.strength(self.crop, factor)), padding_mode=self.padding)
        shape, stretch = sides[1] / sides[0], 1 + factor / 3
        if stretch == 4 / 3 and shape == 1:
            return ResizedCrop(size, (_LEAST_AREAS[factor], 1))
        low, high = (float(f"{shape * each:.3g}") for each in (1 / stretch, stretch))
        return ResizedCrop(size, (_LEAST_AREAS[factor], 1), (low, high))


def advise(
    space: Space,
    data: Few,
    validation: Few | None,
    size: tuple[int, int] | None,
    are_classes: bool,
    progress: Progress,
) -> Advice:
    """Each stage is tried on top of those that have been accepted. The judge is always a fit on
    patches, which is as untaught as a new network, and far cheaper than a backbone."""
    recipe = _Recipe(space, data.images, size)
    data, validation = _small(data), validation and _small(validation)
    factors, curves = [0.0] * (recipe.policy + 1), []
    plain = in_eval(recipe.for_search(factors), data.images)
    features = Patches(filters=_FILTERS).fitted(plain)
    views = min(_ROWS // len(plain), _MOST_VIEWS)
    objective = Objective(data, validation, features, views, are_classes)
    scored = cache(lambda factors: objective.losses(recipe.for_search(factors)))

    usual, parameters = recipe.usual, recipe.space.parameters
    notes = [_FOR_FINE_TUNING] * recipe.is_pretrained
    if not is_better(scored(tuple(factors)), objective.guessed()):
        factors = [float(place in usual) for place in range(len(factors))]
        note = (
            "The pipeline for a network is the usual recipe, untested: a fit on patches learns too "
            "little here to see harm. Check that its draws keep their labels."
        )
        return Advice(recipe.for_user(factors), [], [*notes, note])

    def at(place: int, factor: float) -> Tensor:
        return scored((*factors[:place], factor, *factors[place + 1 :]))

    def is_borne(losses: Tensor, without: Tensor) -> bool:
        (gained, noise), error = gain(losses, without), float(without.mean())
        learnt = float(objective.guessed().mean()) - error
        return -gained - noise <= min(_BORNE_OF_THE_ERROR * error, _BORNE_OF_THE_LEARNT * learnt)

    def weaken(place: int, tried: dict[float, Tensor]) -> float:
        for factor in _WEAKER:
            if recipe.strength(place, factor) not in {recipe.strength(place, f) for f in tried}:
                tried[factor] = at(place, factor)
                if is_borne(tried[factor], tried[0]):
                    return factor
        return 0

    def flip(place: int, tried: dict[float, Tensor]) -> float:
        """The errors of so few samples hardly show whether left and right, or up and down, matter.
        The images do."""
        factor = parameters[place].largest_factor
        losses = tried[factor] = at(place, factor)
        changes = features(plain) - features(recipe.space.flipped(place, plain))
        is_symmetric = _asymmetry(changes, data, are_classes) < _STANDARD_ERRORS_OF_A_FACT
        is_kept = is_symmetric and not is_better(tried[0], losses)
        if place in usual:
            is_kept = is_borne(losses, tried[0]) if is_symmetric else gain(losses, tried[0])[0] > 0
        return factor * (is_kept or is_better(losses, tried[0]))

    def add(place: int, tried: dict[float, Tensor]) -> float:
        """What the judge is blind to looks harmless at any strength, so beyond the first only what
        clearly helps is doubled."""
        chosen, most = 0.0, parameters[place].largest_factor
        while chosen < most and (not chosen or is_better(tried[chosen], tried[0])):
            best = min(tried.values(), key=torch.mean)
            factor = min(2 * chosen or 1, most)
            losses = tried[factor] = at(place, factor)
            if losses.mean() > tried[0].mean() * (1 + LEAST_GAIN) or is_better(best, losses):
                break
            chosen = factor
        return chosen

    others = [place for place in range(len(parameters)) if place != recipe.flip]
    others.sort(key=lambda place: (not parameters[place].is_flip, parameters[place].place))
    # A horizontal flip that does not help at once waits for the other stages. It would hide what
    # they do, and its own harm stands out against the better fit.
    is_early = gain(at(recipe.flip, 1), at(recipe.flip, 0.0))[0] > 0
    order = [recipe.flip, *others] if is_early else [*others, recipe.flip]
    for done, place in enumerate(order := order + usual[1:]):
        progress("Testing stages for a network", done, len(order))
        choose = weaken if place in usual[1:] else flip if parameters[place].is_flip else add
        factors[place] = choose(place, tried := {0.0: at(place, 0.0)})
        if recipe.is_pretrained and place not in usual:
            doubt = _STANDARD_ERRORS_OF_A_FLIP if choose is flip else _STANDARD_ERRORS_OF_A_FACT
            factors[place] *= is_better(tried[factors[place]], tried[0], doubt)
        by_strength = {recipe.strength(place, factor): each for factor, each in tried.items()}
        chosen = recipe.strength(place, factors[place])
        curves.append(Curve.of(recipe.name(place), by_strength, chosen))
    return Advice(recipe.for_user(factors), curves, notes)


def _small(data: Few) -> Few:
    """Twice the size that is scored, so that a small crop is still sharp."""
    images, sides = data.images, data.images.shape[2:]
    if min(sides) > _SIDE_OF_A_PHOTOGRAPH:
        images = Resize(_SIDE_OF_A_PHOTOGRAPH)(images)
    return data._replace(images=to_working(images))


def _asymmetry(changes: Tensor, data: Few, are_classes: bool) -> float:
    """How far, in standard errors, a flip changes the features of like samples in like ways.

    If a sample and its mirror image are equally likely with the same label, each row of `changes`
    is as likely as its negative, so the products of two rows have random signs.
    """
    targets = data.targets
    if not are_classes:
        targets = ((targets - targets.mean(0)) / targets.std(0)).nan_to_num()
    alike = targets @ targets.T + (not are_classes)
    products = (changes @ changes.T).double() * alike * (data.groups[:, None] != data.groups)
    return float(products.sum() / (2 * products.square().sum()).sqrt().clamp(min=1e-300))
