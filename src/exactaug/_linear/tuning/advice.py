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
from .objective import LEAST_GAIN, Curve, Few, Objective, gain, is_better
from .recipe import SIDE_OF_A_PHOTOGRAPH, Recipe
from .space import Space

_FILTERS, _ROWS, _MOST_VIEWS = 6, 1200, 16
# A linear model pays a little for every invariance, right or wrong. So a usual stage may raise its
# error by this share, but may not take more than that share of what it has learnt.
_BORNE_OF_THE_ERROR, _BORNE_OF_THE_LEARNT = 0.05, 0.25
_WEAKER, _LEAP = (1, 1 / 2, 1 / 4), 4.0
# In standard errors, and as a share of the error. A flip, which alters no pixel, needs no share.
_PLAINLY, _WORTH_A_STAGE = 2, 0.05
_STANDARD_ERRORS_OF_AN_ASYMMETRY = 3
_FOR_FINE_TUNING = (
    "The pipeline for a network is made for fine-tuning a pretrained one. A long training from "
    "scratch may want stronger settings of the same stages."
)


class Advice(NamedTuple):
    pipeline: Stage
    curves: list[Curve]
    notes: list[str]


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
    recipe = Recipe(space, data.images, size)
    data, validation = _small(data), validation and _small(validation)
    factors, evidence = [0.0] * (recipe.policy + 1), dict[int, dict[float, Tensor]]()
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
        is_symmetric = _asymmetry(changes, data, are_classes) < _STANDARD_ERRORS_OF_AN_ASYMMETRY
        is_kept = is_symmetric and not is_better(tried[0], losses)
        if place in usual:
            is_kept = is_borne(losses, tried[0]) if is_symmetric else gain(losses, tried[0])[0] > 0
        return factor * (is_kept or is_better(losses, tried[0]))

    def add(place: int, tried: dict[float, Tensor]) -> float:
        """What the judge is blind to looks harmless at any strength, so beyond the first only what
        clearly helps is doubled. A leap finds a gain that a first step is too short to show."""
        chosen, most = 0.0, parameters[place].largest_factor
        if is_better(losses := at(place, leap := min(_LEAP, most)), tried[0], _PLAINLY):
            chosen, tried[leap] = leap, losses
        while chosen < most and (not chosen or is_better(tried[chosen], tried[0])):
            best = min(tried.values(), key=torch.mean)
            factor = min(2 * chosen or 1, most)
            losses = tried[factor] = at(place, factor)
            if losses.mean() > tried[0].mean() * (1 + LEAST_GAIN) or is_better(best, losses):
                break
            chosen = factor
        return chosen

    # A flip that does not clearly help at once waits for the other stages. It would hide what they
    # do, and its own harm stands out against the better fit.
    def turn(place: int) -> tuple[int, int]:
        rank, own = 1, parameters[place]
        if own.is_flip:
            rank = 0 if is_better(at(place, own.largest_factor), at(place, 0.0)) else 2
        return rank, own.place

    order = sorted(range(len(parameters)), key=turn) + usual[1:]
    for done, place in enumerate(order):
        progress("Testing stages for a network", done, len(order))
        choose = weaken if place in usual[1:] else flip if parameters[place].is_flip else add
        evidence[place] = {0.0: at(place, 0.0)}
        factors[place] = choose(place, evidence[place])
    for place in evidence.keys() - usual:
        is_flip, tried = parameters[place].is_flip, evidence[place]
        if recipe.is_pretrained or (factors[recipe.policy] == 1 and not is_flip):
            share = LEAST_GAIN if is_flip else _WORTH_A_STAGE
            factors[place] *= is_better(tried[factors[place]], tried[0], _PLAINLY, share)
    curves = [recipe.curve(place, tried, factors[place]) for place, tried in evidence.items()]
    return Advice(recipe.for_user(factors), curves, notes)


def _small(data: Few) -> Few:
    """Twice the size that is scored, so that a small crop is still sharp."""
    images, sides = data.images, data.images.shape[2:]
    if min(sides) > SIDE_OF_A_PHOTOGRAPH:
        images = Resize(SIDE_OF_A_PHOTOGRAPH)(images)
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
