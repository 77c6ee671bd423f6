"""The pipelines that a network may be advised, as factors on the usual recipe and on a space."""

import math
from collections.abc import Sequence

from torch import Tensor

from ..._core.tensors import to_working
from ..._stages.base import Stage, outline
from ..._stages.colour.policies import TrivialAugment
from ..._stages.containers import Compose, Maybe
from ..._stages.geometry.rearrange import Crop, HorizontalFlip
from ..._stages.geometry.resize import ResizedCrop
from ..._stages.pipeline import has_own_sizes
from .objective import Curve
from .space import Space, edges_of, padding_for
from .user_strengths import TRACE

_SIDE, SIDE_OF_A_PHOTOGRAPH = 32, 64
_LEAST_AREAS = {1: 0.08, 1 / 2: 0.35, 1 / 4: 0.7, 0: 1}


class NetworkRecipe:
    """A horizontal flip, the stages of `space`, a crop and TrivialAugment, as a list of factors in
    that order. With a `size` to resize to, the images are treated as photographs."""

    def __init__(self, space: Space, images: Tensor, size: tuple[int, int] | None) -> None:
        (channels, height, width), values = images.shape[1:], to_working(images)
        self.is_resized = bool(size) or min(height, width) >= SIDE_OF_A_PHOTOGRAPH
        self.size = size or (height, width)
        # A network gets the usual black padding, unless its pictures lie on a plain ground. The
        # judge would read the shift from a black border, and so not see it destroy a label.
        self.has_ground = bool(edges_of(values).std((0, 2)).max() < values.std() / 4)
        self.unseen_padding = padding_for(values)
        self.padding = self.unseen_padding if self.has_ground else "zeros"
        self.is_pretrained = min(self.size) >= SIDE_OF_A_PHOTOGRAPH
        self.shrink = min(1.0, _SIDE / math.sqrt(math.prod(self.size))) if self.is_resized else 1.0
        flip = HorizontalFlip()
        others = [
            stage
            for stage in space.members_with_strengths()
            if not (outline(stage) == outline(flip) or has_own_sizes(stage))
        ]
        self.space = Space(Compose([flip, *others]), images)
        places = [parameter.place for parameter in self.space.parameters]
        self.flip, self.crop, self.policy = places.index(min(places)), len(places), len(places) + 1
        is_unit = channels in (1, 3) and values.min() >= 0 and 0.25 < values.max() <= 1
        self.usual = [self.flip, *[self.crop] * bool(self.strength(self.crop, 1))]
        self.usual += [self.policy] * bool(is_unit)

    def curve(self, place: int, tried: dict[float, Tensor], factor: float) -> Curve:
        crop = "ResizedCrop's scale" if self.is_resized else "Crop's padding"
        names = [*(each.name for each in self.space.parameters), crop, "TrivialAugment's p"]
        by_strength = {self.strength(place, each): losses for each, losses in tried.items()}
        return Curve.of(names[place], by_strength, self.strength(place, factor))

    def strength(self, place: int, factor: float) -> float:
        """That of a resized crop is the largest share of the area that it cuts away."""
        if place == self.crop and self.is_resized:
            return 1 - _LEAST_AREAS[factor]
        if place == self.crop:
            return int(factor * min(self.size) / 8 + 0.5)
        return factor if place == self.policy else factor * self.space.parameters[place].start

    def for_search(self, factors: Sequence[float]) -> Stage:
        *own, crop, chance = factors
        flip, *others = self.space.for_search(own, self.shrink)._in_turn()
        size = [max(2, round(side * self.shrink)) for side in self.size]
        policy = [Maybe(TrivialAugment(), max(chance, TRACE))] * (self.policy in self.usual)
        return Compose([self._cropping(crop, size, self.unseen_padding), flip, *policy, *others])

    def for_user(self, factors: Sequence[float]) -> Stage:
        *own, crop, chance = factors
        stages = list(self.space.for_user(own)._in_turn())
        if chance:
            policy = TrivialAugment() if chance == 1 else Maybe(TrivialAugment(), chance)
            stages.insert(bool(own[self.flip]), policy)
        cropping = self._cropping(crop, self.size, self.padding)
        return Compose([cropping] * bool(crop or self.is_resized) + stages)

    def _cropping(self, factor: float, sides: Sequence[int], padding: str) -> Stage:
        size = sides[0] if sides[0] == sides[1] else tuple(sides)
        if not self.is_resized:
            return Crop(size, int(self.strength(self.crop, factor)), padding_mode=padding)
        shape, stretch = sides[1] / sides[0], 1 + factor / 3
        if stretch == 4 / 3 and shape == 1:
            return ResizedCrop(size)
        low, high = (float(f"{shape * each:.3g}") for each in (1 / stretch, stretch))
        return ResizedCrop(size, (_LEAST_AREAS[factor], 1), (low, high))
