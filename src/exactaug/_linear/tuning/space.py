"""A pipeline as a few strengths, each a factor on its starting value."""

import copy
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ..._core.errors import InvalidArgumentError
from ..._core.tensors import to_working
from ..._stages.arguments import Strength
from ..._stages.base import Stage, parts
from ..._stages.containers import Compose, Maybe
from ..._stages.kinds import UserStage
from ..._stages.parse import Augmentation, parse
from ..._stages.pipeline import has_own_sizes, in_eval, is_flip
from ..intensities import fit_pipeline, range_of
from .user_strengths import IMAGES_TRIED, LARGEST_FACTOR, TRACE, found_strengths


class Searchable(NamedTuple):
    """An argument of the pipeline's part at `place`, with its starting `value` and the value
    that turns it `off`."""

    place: int
    argument: str
    name: str
    value: Any
    strength: Strength
    is_flip: bool
    off: Any

    @property
    def start(self) -> float:
        return self.strength.of(self.value)

    @property
    def largest_factor(self) -> float:
        """A flip more likely than not would only be the other way round."""
        limit = 0.5 if self.is_flip else self.strength.max_strength
        return max(1, min(limit / self.start, LARGEST_FACTOR))


class Space:
    """The strengths of a pipeline that is to take such `images`."""

    def __init__(self, pipeline: Augmentation, images: Tensor) -> None:
        stages = fit_pipeline(pipeline)._in_turn()
        self.value_range = range_of(Compose(stages))
        if Compose(stages)._mixers():
            raise InvalidArgumentError(
                "space holds MixUp or CutMix, which tune cannot score: it holds out one sample at "
                "a time, and mixing would bring that back. Add them to the pipeline that it finds."
            )
        whole = Compose(stages)
        if self.value_range is not None:
            whole = cast(Compose, stages[0])
            stages = Compose(whole)._in_turn()
        self.pipeline, of_users = _with_users_strengths(whole._with_members(stages), images)
        self.parameters = []
        for place, part in enumerate(parts(self.pipeline)):
            for argument, strength in of_users.get(part, part._strengths).items():
                value = getattr(part, argument)
                if not strength.of(value):
                    continue
                # A number is a radius about the neutral value, but in a user's stage about 0.
                off = strength.scaled(value, 0) if part in of_users else 0
                name = part._named(argument)
                self.parameters.append(
                    Searchable(place, argument, name, value, strength, is_flip(part), off)
                )
        names = [each.name for each in self.parameters]
        for at, name in enumerate(names):
            if names.count(name) > 1:
                numbered = f"{name} ({names[: at + 1].count(name)})"
                self.parameters[at] = self.parameters[at]._replace(name=numbered)
        if not self.parameters:
            raise InvalidArgumentError(
                f"space is {self.pipeline!r}, which has no strength to learn. Give it stages with "
                "strengths above 0 to start from, such as Rotate(10) or HorizontalFlip(0.5)."
            )
        # A wrong flip does so much harm that it would hide what the others do. So may noise, which
        # tends to come last.
        self.parameters.sort(key=lambda each: (not each.strength.is_chance, -each.place))
        places = dict.fromkeys(parameter.place for parameter in self.parameters)
        self.stages = [
            [n for n, each in enumerate(self.parameters) if each.place == at] for at in places
        ]

    def stages_left_on(self, factors: list[float], shrink: float) -> list[Stage]:
        """The members that `factors` turn on, for images `shrink` times the size of the user's.
        One that has sizes of its own would not suit those, and is left out."""
        scaled = [
            factor * shrink if parameter.strength.in_pixels else factor
            for parameter, factor in zip(self.parameters, factors, strict=True)
        ]
        fixed = {repr(stage) for stage in self.for_user([0.0] * len(factors))._in_turn()}
        stages = self.for_user(scaled)._in_turn()
        return [stage for stage in stages if repr(stage) not in fixed and not has_own_sizes(stage)]

    def for_search(self, factors: list[float], shrink: float) -> Stage:
        """For images `shrink` times the size of the user's."""
        pipeline = copy.deepcopy(self.pipeline)
        stages = parts(pipeline)
        for parameter, factor in zip(self.parameters, factors, strict=True):
            factor = max(factor, TRACE) * (shrink if parameter.strength.in_pixels else 1)
            setattr(
                stages[parameter.place],
                parameter.argument,
                parameter.strength.scaled(parameter.value, factor),
            )
        return pipeline

    def for_user(self, factors: list[float]) -> Stage:
        """With short numbers, and without the stages that are off."""
        pipeline = copy.deepcopy(self.pipeline)
        stages, off = parts(pipeline), set()
        for parameter, factor in zip(self.parameters, factors, strict=True):
            value = parameter.strength.scaled(parameter.value, factor, digits=2)
            setattr(stages[parameter.place], parameter.argument, value if factor else parameter.off)
        for parameter in self.parameters:
            part, other = stages[parameter.place], parameter.strength.defaults_to
            if other and getattr(part, other) == getattr(part, parameter.argument):
                setattr(part, parameter.argument, None)
        for own in self.stages:
            chances = [n for n in own if self.parameters[n].strength.is_chance]
            amounts = [factors[n] for n in own if n not in chances]
            if not all(factors[n] for n in chances) or (amounts and not any(amounts)):
                off.add(stages[self.parameters[own[0]].place])
        return pipeline._with_members([stage for stage in pipeline if stage not in off])


def _with_users_strengths(
    pipeline: Compose, images: Tensor
) -> tuple[Compose, dict[Stage, dict[str, Strength]]]:
    """The strengths of each of the user's stages. A member that no argument turns off goes into a
    `Maybe`, so that its chance is searched."""
    members: list[Stage] = []
    found: dict[Stage, dict[str, Strength]] = {}
    for member in pipeline:
        for part in parts(member):
            if isinstance(part, UserStage):
                arriving = in_eval(pipeline._with_members(members), images[:IMAGES_TRIED])
                found[part] = found_strengths(part, arriving)
        has_none = member in found and not found[member]
        members.append(Maybe(member, 0.5) if has_none else member)
    return pipeline._with_members(members), found


def default_space(images: Tensor) -> Stage:
    """Noise and baselines start in proportion to the data's own spread."""
    sample = to_working(images[:256])
    (channels, height, width), spread = sample.shape[1:], float(sample.std())
    if height == 1 or width == 1:
        length, edge = max(height, width), "padding_mode='border'"
        baselines = f"Baseline({spread / 4}, 1), Baseline({spread / 8}, 6), " * (height == 1)
        return parse(
            f"Translate({max(0.5, length / 400)}, {edge}), Zoom({min(0.02, 4 / length)}, {edge}), "
            f"Brightness(0.1), {baselines}GaussianNoise({spread / 50})"
        )
    padding = padding_for(sample)
    return parse(
        "HorizontalFlip(), VerticalFlip(), Affine(12, translate_frac=0.06, translate_frac_y=0.06, "
        f"scale=0.1, shear_slope=0.1, padding_mode={padding!r}), Brightness(0.2), Contrast(0.2), "
        f"{'Saturation(0.3), Hue(0.04), ' * (channels == 3)}GaussianNoise({spread / 10})"
    )


def padding_for(images: Tensor) -> str:
    """On a black ground, what a warp brings in should be black too."""
    is_on_black = edges_of(images).abs().mean() < images.std() / 4
    return "zeros" if is_on_black else "reflection"


def edges_of(images: Tensor) -> Tensor:
    """The outermost pixels, as (N, C, P)."""
    return torch.cat([images[..., [0, -1], :].flatten(2), images[..., [0, -1]].flatten(2)], 2)
