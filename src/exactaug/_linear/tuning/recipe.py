"""The pipelines that a network may be advised: what the search found, and the usual recipe."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from torch import Tensor

from ..._core.tensors import to_working
from ..._stages.base import Stage
from ..._stages.colour.policies import TrivialAugment
from ..._stages.containers import Compose, Maybe
from ..._stages.geometry.rearrange import Crop, HorizontalFlip
from ..._stages.geometry.resize import ResizedCrop
from ..._stages.pipeline import is_flip
from .space import Space, edges_of, padding_for
from .user_strengths import TRACE

JUDGED_SIDE, SIDE_OF_A_PHOTOGRAPH = 32, 64
_LEAST_AREAS = {1: 0.08, 1 / 2: 0.35, 1 / 4: 0.7, 0: 1}
_SHIFTS = ("dx", "dy", "translate")


class Usual(NamedTuple):
    """The stages of the usual recipe, each as a share of its usual strength."""

    flip: float = 0
    crop: float = 0
    policy: float = 0


class NetworkRecipe:
    """The usual recipe for such `images`, followed by the stages of `space` at `factors`. With a
    `size` to resize to, the images are treated as photographs."""

    def __init__(
        self, space: Space, factors: list[float], images: Tensor, size: tuple[int, int] | None
    ) -> None:
        channels, height, width = images.shape[1:]
        values = to_working(images)
        self.size = size or (height, width)
        self.is_resized = bool(size) or min(height, width) >= SIDE_OF_A_PHOTOGRAPH
        self.takes_policy = channels in (1, 3) and values.min() >= 0 and 0.25 < values.max() <= 1
        # A network gets the usual black padding, unless its pictures lie on a plain ground. The
        # judge would read the shift from a black border, and so not see it destroy a label.
        has_ground = edges_of(values).std((0, 2)).max() < values.std() / 4
        self._judges_padding = padding_for(values)
        self._padding = self._judges_padding if has_ground else "zeros"
        shrink = min(1.0, JUDGED_SIDE / math.sqrt(math.prod(self.size))) if self.is_resized else 1.0
        self._judges_size = [max(2, round(side * shrink)) for side in self.size]
        turned_on = compress(space.parameters, factors)
        self.shifts = any(parameter.argument.startswith(_SHIFTS) for parameter in turned_on)
        self.learnt = space.stages_left_on(factors, 1.0)
        self._judges_learnt = space.stages_left_on(factors, shrink)

    def strength(self, stage: str, share: float) -> float:
        """Of a field of `Usual`. That of a resized crop is the most area that it cuts away."""
        if stage == "flip":
            return share / 2
        if stage == "policy":
            return share
        if self.is_resized:
            return 1 - _LEAST_AREAS[share]
        return int(share * min(self.size) / 8 + 0.5)

    def name(self, stage: str) -> str:
        """Of the strength of a field of `Usual`."""
        crop = "ResizedCrop's scale" if self.is_resized else "Crop's padding"
        return {"flip": "HorizontalFlip's p", "crop": crop, "policy": "TrivialAugment's p"}[stage]

    def for_judge(self, usual: Usual) -> Stage:
        """A stage that is off stays as a trace, so that the others get the same draws."""
        crop = self._crop(usual.crop, self._judges_size, self._judges_padding)
        stages = [crop, HorizontalFlip(max(self.strength("flip", usual.flip), TRACE))]
        if self.takes_policy:
            stages.append(Maybe(TrivialAugment(), max(usual.policy, TRACE)))
        return Compose(stages + self._judges_learnt)

    def for_user(self, usual: Usual) -> Stage:
        stages: list[Stage] = []
        if usual.crop or self.is_resized:
            stages.append(self._crop(usual.crop, self.size, self._padding))
        if usual.flip:
            stages.append(HorizontalFlip())
        stages += filter(is_flip, self.learnt)
        if usual.policy:
            policy = TrivialAugment()
            stages.append(policy if usual.policy == 1 else Maybe(policy, usual.policy))
        return Compose(stages + [stage for stage in self.learnt if not is_flip(stage)])

    def _crop(self, share: float, sides: Sequence[int], padding: str) -> Stage:
        size = sides[0] if sides[0] == sides[1] else tuple(sides)
        if not self.is_resized:
            return Crop(size, int(self.strength("crop", share)), padding_mode=padding)
        shape, stretch = sides[1] / sides[0], 1 + share / 3
        if share == 1 and shape == 1:
            return ResizedCrop(size)
        low, high = (float(f"{shape * each:.3g}") for each in (1 / stretch, stretch))
        return ResizedCrop(size, (_LEAST_AREAS[share], 1), (low, high))
