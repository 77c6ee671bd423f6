"""The pipeline for a network: the usual recipe, less what destroys the label, plus what it lacks.

The search asks what helps a linear model, whose pooled features bear shifts already. A network
gains from the usual recipe wherever that leaves the label intact, so here the linear model mainly
looks out for harm.

Harmless stages do not add up, though. TrivialAugment holds warps and colour changes already, and a
pretrained network has learnt to bear them. More of them only keep the network from ever seeing a
picture as it will be asked about. So they are added where TrivialAugment has to give way, and
otherwise only if they plainly help.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.tensors import to_working
from ..._stages.base import Stage
from ..._stages.geometry.resize import Resize
from ..._stages.pipeline import in_eval
from ..features.patches import Patches
from ..samples import Progress
from .objective import LEAST_GAIN, Curve, Objective, SearchSubset, gain, is_better
from .recipe import SIDE_OF_A_PHOTOGRAPH, NetworkRecipe
from .space import Space

_FILTERS, _ROWS, _MOST_VIEWS = 6, 1200, 16
# A linear model pays a little for every invariance, right or wrong. So a usual stage may raise its
# error by this share, but may not take more than that share of what it has learnt.
_BORNE_OF_THE_ERROR, _BORNE_OF_THE_LEARNT = 0.05, 0.25
_WEAKER, _LEAP = (1, 1 / 2, 1 / 4), 4.0
# In standard errors, and as a share of the error. A flip, which alters no pixel, needs no share.
_PLAINLY, _WORTH_A_STAGE = 2, 0.05
_STANDARD_ERRORS_OF_AN_ASYMMETRY = 3
_UNTESTED = (
    "The pipeline for a network is the usual recipe, untested: a fit on patches learns too little "
    "here to see harm. Check that its draws keep their labels."
)


class Advice(NamedTuple):
    pipeline: Stage
    curves: list[Curve]
    notes: list[str]


def advise(
    space: Space,
    data: SearchSubset,
    validation: SearchSubset | None,
    size: tuple[int, int] | None,
    are_classes: bool,
    progress: Progress,
) -> Advice:
    recipe = NetworkRecipe(space, data.images, size)
    judge = _Judge(recipe, _small(data), validation and _small(validation), are_classes)
    if not judge.has_learnt():
        factors = [float(place in recipe.usual) for place in range(recipe.policy + 1)]
        return Advice(recipe.for_user(factors), [], [_UNTESTED])
    # Whether TrivialAugment stays in full is known only at the end. Pictures that fill their frame
    # mostly bear it, and drawings do not, so that guess seldom needs a second round.
    is_sparing = recipe.is_pretrained or (recipe.policy in recipe.usual and not recipe.has_ground)
    curves = judge.decide(is_sparing, progress)
    if not recipe.is_pretrained and is_sparing != (judge.factors[recipe.policy] == 1):
        curves = judge.decide(not is_sparing, progress)
    return Advice(recipe.for_user(judge.factors), curves, [])


class _Judge:
    """A fit on patches, which is as untaught as a new network, and far cheaper than a backbone.
    `factors` has the stages that are accepted so far, and another is tried on top of those."""

    def __init__(
        self,
        recipe: NetworkRecipe,
        data: SearchSubset,
        validation: SearchSubset | None,
        are_classes: bool,
    ) -> None:
        self.recipe, self.factors = recipe, [0.0] * (recipe.policy + 1)
        self._plain = in_eval(recipe.for_search(self.factors), data.images)
        features = Patches(filters=_FILTERS).fitted(self._plain)
        views = min(_ROWS // len(self._plain), _MOST_VIEWS)
        self._objective = objective = Objective(data, validation, features, views, are_classes)
        self._losses = cache(lambda factors: objective.losses(recipe.for_search(factors)))

    def has_learnt(self) -> bool:
        return is_better(self._losses(tuple(self.factors)), self._objective.guessed())

    def decide(self, is_sparing: bool, progress: Progress) -> list[Curve]:
        """Sets `factors` afresh. If it `is_sparing`, to be harmless is no reason to be added."""
        recipe, parameters, curves = self.recipe, self.recipe.space.parameters, []
        self.factors = [0.0] * len(self.factors)
        order = sorted(range(len(parameters)), key=self._turn) + recipe.usual[1:]
        for done, place in enumerate(order):
            progress("Testing stages for a network", done, len(order))
            tried = {0.0: self._at(place, 0.0)}
            if place in recipe.usual[1:]:
                factor = self._weakened(place, tried)
            elif parameters[place].is_flip:
                factor = self._flip(place, tried)
                if recipe.is_pretrained and place not in recipe.usual:
                    factor *= is_better(tried[factor], tried[0], _PLAINLY)
            else:
                factor = self._added(place, tried)
                if is_sparing:
                    factor *= is_better(tried[factor], tried[0], _PLAINLY, _WORTH_A_STAGE)
            self.factors[place] = factor
            curves.append(recipe.curve(place, tried, factor))
        return curves

    def _at(self, place: int, factor: float) -> Tensor:
        return self._losses((*self.factors[:place], factor, *self.factors[place + 1 :]))

    def _turn(self, place: int) -> tuple[int, int]:
        """A flip that does not clearly help at once waits for the other stages. It would hide what
        they do, and its own harm stands out against the better fit."""
        rank, own = 1, self.recipe.space.parameters[place]
        if own.is_flip:
            rank = 0 if is_better(self._at(place, own.largest_factor), self._at(place, 0.0)) else 2
        return rank, own.place

    def _is_borne(self, losses: Tensor, without: Tensor) -> bool:
        (gained, noise), error = gain(losses, without), float(without.mean())
        learnt = float(self._objective.guessed().mean()) - error
        return -gained - noise <= min(_BORNE_OF_THE_ERROR * error, _BORNE_OF_THE_LEARNT * learnt)

    def _weakened(self, place: int, tried: dict[float, Tensor]) -> float:
        strength = self.recipe.strength
        for factor in _WEAKER:
            if strength(place, factor) not in {strength(place, each) for each in tried}:
                tried[factor] = self._at(place, factor)
                if self._is_borne(tried[factor], tried[0]):
                    return factor
        return 0

    def _flip(self, place: int, tried: dict[float, Tensor]) -> float:
        """The errors of so few samples hardly show whether left and right, or up and down, matter.
        The images do."""
        space, objective, without = self.recipe.space, self._objective, tried[0]
        factor = space.parameters[place].largest_factor
        losses = tried[factor] = self._at(place, factor)
        plain, flipped = map(objective.features, (self._plain, space.flipped(place, self._plain)))
        asymmetry = _asymmetry(plain - flipped, objective.data, objective.are_classes)
        is_symmetric = asymmetry < _STANDARD_ERRORS_OF_AN_ASYMMETRY
        if place not in self.recipe.usual:
            is_kept = is_symmetric and not is_better(without, losses)
        elif is_symmetric:
            is_kept = self._is_borne(losses, without)
        else:
            is_kept = gain(losses, without)[0] > 0
        return factor * (is_kept or is_better(losses, without))

    def _added(self, place: int, tried: dict[float, Tensor]) -> float:
        """What the judge is blind to looks harmless at any strength, so beyond the first only what
        clearly helps is doubled. A leap finds a gain that a first step is too short to show."""
        chosen, most = 0.0, self.recipe.space.parameters[place].largest_factor
        if is_better(losses := self._at(place, leap := min(_LEAP, most)), tried[0], _PLAINLY):
            chosen, tried[leap] = leap, losses
        while chosen < most and (not chosen or is_better(tried[chosen], tried[0])):
            best = min(tried.values(), key=torch.mean)
            factor = min(2 * chosen or 1, most)
            losses = tried[factor] = self._at(place, factor)
            if losses.mean() > tried[0].mean() * (1 + LEAST_GAIN) or is_better(best, losses):
                break
            chosen = factor
        return chosen


def _small(data: SearchSubset) -> SearchSubset:
    """Twice the size that is scored, so that a small crop is still sharp."""
    images, sides = data.images, data.images.shape[2:]
    if min(sides) > SIDE_OF_A_PHOTOGRAPH:
        images = Resize(SIDE_OF_A_PHOTOGRAPH)(images)
    return data._replace(images=to_working(images))


def _asymmetry(changes: Tensor, data: SearchSubset, are_classes: bool) -> float:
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
