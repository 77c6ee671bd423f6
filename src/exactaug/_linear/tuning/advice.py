"""The pipeline for a network: what the search found, and as much of the usual recipe as is safe.

The search asks what helps a linear model, whose pooled features bear shifts already. A network
gains from that too, and from the usual recipe wherever that leaves the label intact. A few hundred
samples cannot rank two good pipelines for a network, but they do show harm. So that is all that is
asked of them here.
"""

import math
from typing import NamedTuple

from torch import Tensor

from ..._core.tensors import to_working
from ..._stages.base import Stage, parts
from ..._stages.colour.policies import TrivialAugment
from ..._stages.containers import Compose
from ..._stages.geometry.rearrange import CenterCrop, HorizontalFlip
from ..._stages.geometry.resize import Resize
from ..._stages.pipeline import in_eval, is_flip
from ..features.patches import Patches
from ..scores import Score
from .objective import Curve, Objective, SearchSubset, gain, is_better
from .recipe import JUDGED_SIDE, SIDE_OF_A_PHOTOGRAPH, NetworkRecipe, Usual
from .space import Space

_FILTERS, _ROWS, _MOST_VIEWS = 6, 1200, 16
# A linear model pays a little for every invariance, right or wrong. So a stage may raise its error
# by this share, but may not take more than that share of what it has learnt.
_BORNE_OF_THE_ERROR, _BORNE_OF_THE_LEARNT = 0.05, 0.25
_BORNE_BY_THE_MODEL = 0.25
_SHARES = (1, 1 / 2, 1 / 4)
_STANDARD_ERRORS_OF_AN_ASYMMETRY = 3
_UNTESTED = (
    "The usual stages in the pipeline for a network are untested: a fit on patches learns too "
    "little here to see harm. Check that its draws keep their labels."
)
_REFUTED = (
    "The pipeline for a network has no augmentation: the learnt pipeline clearly raised the "
    "model's error on samples that the search did not see, so small trials miss harm here."
)


class Advice(NamedTuple):
    pipeline: Stage
    curves: list[Curve]
    notes: list[str]


def advise(
    space: Space,
    searched: list[Curve],
    final: Score | None,
    data: SearchSubset,
    validation: SearchSubset | None,
    size: tuple[int, int] | None,
    are_classes: bool,
) -> Advice:
    """`searched` has a curve for each parameter of `space`, or none if no search was run. `final`
    is the model's score with what was found."""
    factors = [0.0] * len(space.parameters)
    if final and _is_refuted(final):
        plain = NetworkRecipe(space, factors, data.images, size).for_user(Usual())
        return Advice(plain, [], [_REFUTED])

    barred = _flips_that_spoil_detail(space, data, validation, are_classes)
    notes = [
        f"The pipeline for a network has no {kind.__name__}: it destroys the label in details that "
        "show only at full size."
        for kind in barred
    ]
    members = parts(space.pipeline)
    for at, curve in enumerate(searched):
        parameter = space.parameters[at]
        member = members[parameter.place]
        if type(member) not in barred:
            factors[at] = curve.chosen / parameter.start
        if _shows_harm(curve):
            barred += map(type, parts(member))

    recipe = NetworkRecipe(space, factors, data.images, size)
    usual = _on_offer(recipe, barred)
    small, small_validation = _small(data), validation and _small(validation)
    judge = _Judge(recipe.for_judge(Usual()), small, small_validation, are_classes)
    if not judge.has_learnt():
        return Advice(recipe.for_user(usual), [], [*notes, _UNTESTED])
    usual, curves = _weakened(usual, recipe, judge)
    return Advice(recipe.for_user(usual), curves, notes)


class _Judge:
    """A fit on patches, which is as untaught as a new network, and far cheaper than a backbone.
    `base` is the pipeline that it starts from."""

    def __init__(
        self, base: Stage, data: SearchSubset, validation: SearchSubset | None, are_classes: bool
    ) -> None:
        self._images = in_eval(base, data.images)
        features = Patches(filters=_FILTERS).fitted(self._images)
        views = min(_ROWS // len(self._images), _MOST_VIEWS)
        self.objective = Objective(data, validation, features, views, are_classes)
        self.base_losses = self.objective.losses(base)

    def has_learnt(self) -> bool:
        return is_better(self.base_losses, self.objective.guessed())

    def bears(self, losses: Tensor, without: Tensor) -> bool:
        gained, noise = gain(losses, without)
        error = float(without.mean())
        learnt = float(self.objective.guessed().mean()) - error
        return -gained - noise <= min(_BORNE_OF_THE_ERROR * error, _BORNE_OF_THE_LEARNT * learnt)

    def tells_left_from_right(self) -> bool:
        """The errors of so few samples hardly show that. The images do."""
        objective = self.objective
        changes = objective.features(self._images) - objective.features(self._images.flip(-1))
        asymmetry = _asymmetry(changes, objective.data, objective.are_classes)
        return asymmetry > _STANDARD_ERRORS_OF_AN_ASYMMETRY


def _on_offer(recipe: NetworkRecipe, barred: list[type]) -> Usual:
    """Harmless stages do not add up: together they keep a network from ever seeing a picture as it
    will be asked about. So the usual recipe comes in full only to photographs that get no more
    than flips beside it."""
    taken = barred + [type(part) for stage in recipe.learnt for part in parts(stage)]
    is_photograph = min(recipe.size) >= SIDE_OF_A_PHOTOGRAPH
    share = 1 if is_photograph and all(map(is_flip, recipe.learnt)) else 1 / 2
    # A crop that does not resize is only a shift, whose strength the search has settled.
    needs_crop = recipe.is_resized or not recipe.shifts
    return Usual(
        flip=0 if HorizontalFlip in taken else 1,
        crop=share if needs_crop and recipe.strength("crop", share) else 0,
        policy=share if recipe.takes_policy and TrivialAugment not in taken else 0,
    )


def _weakened(offered: Usual, recipe: NetworkRecipe, judge: _Judge) -> tuple[Usual, list[Curve]]:
    """Each stage in turn, on top of those before it, as strong as the judge bears."""
    kept, without, curves = Usual(), judge.base_losses, []
    for stage, most in offered._asdict().items():
        if not most:
            continue
        tried, chosen = {0.0: without}, 0.0
        for share in [1] if stage == "flip" else [each for each in _SHARES if each <= most]:
            strength, candidate = recipe.strength(stage, share), kept._replace(**{stage: share})
            if strength in tried:
                continue
            losses = tried[strength] = judge.objective.losses(recipe.for_judge(candidate))
            if stage == "flip" and judge.tells_left_from_right():
                is_kept = is_better(losses, without)
            else:
                is_kept = judge.bears(losses, without)
            if is_kept:
                kept, without, chosen = candidate, losses, strength
                break
        curves.append(Curve.of(recipe.name(stage), tried, chosen))
    return kept, curves


def _is_refuted(score: Score) -> bool:
    """Whether the model's error is clearly, and far, above that with no augmentation."""
    error = score.value if score.is_rmse else 1 - score.value
    plain_error = error + score.gain
    return -score.gain > max(score.gain_margin, _BORNE_BY_THE_MODEL * plain_error)


def _shows_harm(curve: Curve) -> bool:
    """At every strength that the search tried."""
    limit = (1 + _BORNE_OF_THE_ERROR) * curve.losses[0]
    pairs = zip(curve.losses[1:], curve.errors[1:], strict=True)
    return all(loss - error > limit for loss, error in pairs)


def _flips_that_spoil_detail(
    space: Space, data: SearchSubset, validation: SearchSubset | None, are_classes: bool
) -> list[type]:
    """The search and the judge see large images scaled down, and so miss a fine grain that a flip
    turns into another class's. The middle of each image, which a flip keeps in place, shows it."""
    if math.prod(data.images.shape[2:]) <= JUDGED_SIDE**2:
        return []
    judge = _Judge(Compose([]), _middle(data), validation and _middle(validation), are_classes)
    if not judge.has_learnt():
        return []
    searched = [type(part) for part in parts(space.pipeline) if is_flip(part)]
    kinds: dict[type, None] = dict.fromkeys([HorizontalFlip, *searched])
    without = judge.base_losses
    return [kind for kind in kinds if not judge.bears(judge.objective.losses(kind()), without)]


def _middle(data: SearchSubset) -> SearchSubset:
    sides = [min(side, JUDGED_SIDE) for side in data.images.shape[2:]]
    return data._replace(images=to_working(CenterCrop(sides)(data.images)))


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
