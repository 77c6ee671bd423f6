"""timm's `auto_augment` strings, and its policies beside RandAugment."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._core.checks import number, option
from ..._core.distributions import Choice, Normal, Uniform
from ..._core.errors import InvalidArgumentError
from ..._core.tensors import Shape, constant
from ..._kernels.adjustments import Code
from ..._ops.operation import Program, Spec
from ..._ops.resampling import Convolve
from ..._stages.arguments import declared
from ..._stages.base import Stage
from ..._stages.colour.chains import Chains
from ..._stages.colour.searched import POLICIES, outcomes
from ..._stages.containers import OneOf
from ..._stages.geometry.base import Fill
from .rand_augment import FULL_MAGNITUDE, Outcome, TimmPolicy, TimmRandAugment, named_operations

_FEWER_BITS = Outcome(Code.POSTERIZE, 4, 4, step=-1)
# Each policy's table, and the operation that it reads in a way of its own.
_SEARCHED = {
    "v0": (POLICIES["v0"], Outcome(Code.POSTERIZE, 4, 0, step=1)),
    "v0r": (POLICIES["v0"], _FEWER_BITS),
    "original": (POLICIES["imagenet"], Outcome(Code.POSTERIZE, 4, 4, step=1)),
    "originalr": (POLICIES["imagenet"], _FEWER_BITS),
    "3a": ("solarize 1 5\nsaturation 1 10", Outcome(Code.SATURATION, 0.5, 0.5, -1)),
}


@declared
class TimmAutoAugment(TimmPolicy):
    """One of a policy's sub-policies. Of "3a" it has the two that are not a blur."""

    policy: str
    _: KW_ONLY
    magnitude_std: float = 0

    def _listed(self, sides: Shape) -> dict[str, list[Outcome]]:
        table, own = _SEARCHED[option(self._named("policy"), self.policy, list(_SEARCHED))]
        found = named_operations(False, self.interpolation, sides) | {
            own.change.name.lower(): [own]
        }
        return {name: each for name, each in found.items() if name in table.split()}

    def _configure(self) -> None:
        super()._configure()

        def ways(name: str, level: int) -> list[tuple]:
            return [(row, level) for row in self._rows_of[name]]

        found = outcomes(_SEARCHED[self.policy][0], ways, (0, 0))
        noise = Normal(0, number(self._named("magnitude_std"), self.magnitude_std, 0))
        self._outcomes = tuple(found)
        which = Choice(range(len(found)), list(found.values()))
        self._drawn_from = (which, *[noise] * (len(self._outcomes[0]) // 2))

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        chosen = constant(self._outcomes, drawn[0])[drawn[0].long()]
        chosen[:, 1::2] += torch.stack(drawn[1:], 1)
        return [self._adjusting(chosen, spec)]


@declared
class TimmBlur(Stage):
    """The blur of "3a". Pillow's Gaussian is three passes of a box whose outermost pixels count in
    part, so that the variances agree (Gwosdek and others, 2011)."""

    magnitude_std: float = 0

    def _configure(self) -> None:
        std = number(self._named("magnitude_std"), self.magnitude_std, 0)
        self._drawn_from = (Uniform(0, 1), Normal(FULL_MAGNITUDE, std))

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        largest = 2 * drawn[1].clamp(0, FULL_MAGNITUDE) / FULL_MAGNITUDE
        variance = (0.1 + drawn[0] * (largest - 0.1))[:, None].square() / 3
        # Up to σ = 2 a box has at most five pixels: the outer two count once the inner three are
        # level.
        inner = (variance / (2 - 2 * variance.clamp(max=2 / 3))).clamp(max=1)
        outer = ((3 * variance - 2) / (8 - 2 * variance)).clamp(min=0)
        box = torch.cat([outer, inner, torch.ones_like(inner), inner, outer], 1)
        kernels = box = box / box.sum(1, keepdim=True)
        for _ in range(2):
            kernels = (pad(kernels, (4, 4)).unfold(1, 5, 1) * box[:, None]).sum(2)
        return [Convolve(spec.shape, kernels)]


@declared
class TimmAugMix(TimmPolicy):
    """With no `magnitude_std`, each magnitude is uniform up to `magnitude`."""

    _: KW_ONLY
    magnitude: float = 3
    width: int = 3
    depth: int = -1
    alpha: float = 1.0
    magnitude_std: float | None = None

    def _listed(self, sides: Shape) -> dict[str, list[Outcome]]:
        found = named_operations(True, self.interpolation, sides, shift=0.3)
        return {
            name: each for name, each in found.items() if name not in ("invert", "solarize_add")
        }

    def _configure(self) -> None:
        super()._configure()
        mean, std = number(self._named("magnitude"), self.magnitude, 0), self.magnitude_std
        magnitudes = Uniform(0, mean) if std is None else Normal(mean, std)
        self._chains = Chains.read(self, "width", "depth")
        self._drawn_from = self._chains.distributions(self._any_row(1), magnitudes)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        return [self._chains.average(drawn, spec, self._adjusting)]


Sections = dict[str, tuple[str, Callable[[str], float]]]
_OF_ALL: Sections = {"mstd": ("magnitude_std", float)}
_OF_RAND: Sections = {
    "m": ("magnitude", int),
    "n": ("num_ops", int),
    "p": ("p", float),
    "mmax": ("magnitude_max", int),
    "inc": ("increasing", lambda text: int(text) > 0),
}
_OF_AUGMIX: Sections = {
    "m": ("magnitude", int),
    "w": ("width", int),
    "d": ("depth", lambda text: int(text) or -1),
    "a": ("alpha", float),
    "b": ("blended", int),
}
_SECTIONS = {"rand": _OF_RAND, "augmix": _OF_AUGMIX, **{name: {} for name in _SEARCHED}}


def read_policy(text: Any, interpolation: str, fill: Fill) -> Stage:
    """The stage for a string such as "rand-m9-mstd0.5-inc1"."""
    policy, *sections = str(text).split("-")
    try:
        known = _SECTIONS[option("the policy", policy, list(_SECTIONS))] | _OF_ALL
        arguments = _read_sections(sections, known)
        arguments.pop("blended", None)  # another way to the same weights
        if policy not in _SEARCHED:
            kind = TimmRandAugment if policy == "rand" else TimmAugMix
            return kind(**arguments, interpolation=interpolation, fill=fill)
        stage = TimmAutoAugment(policy, **arguments, interpolation=interpolation, fill=fill)
        return OneOf([stage, TimmBlur(**arguments)], (2, 1)) if policy == "3a" else stage
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"auto_augment is {text!r}: {error}") from None


def _read_sections(sections: list[str], known: Sections) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for section in sections:
        key, value = re.split(r"(?=\d)|$", section, maxsplit=1)
        try:
            name, read = known[key]
            is_repeated, arguments[name] = name in arguments, read(value)
        except (KeyError, ValueError):
            raise InvalidArgumentError(
                f"exactaug lacks the section {section!r}. Pass {', '.join(known)}, each with a "
                "number, which is whole but for p, a and mstd."
            ) from None
        if is_repeated:
            raise InvalidArgumentError(f"{key} is repeated. Pass it only once.")
    return arguments
