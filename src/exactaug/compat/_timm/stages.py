"""The stages of timm's pipelines that the catalogue lacks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import integer, option
from ..._core.distributions import coin
from ..._core.errors import InvalidImageSizeError
from ..._core.tensors import Shape
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._stages.arguments import declared
from ..._stages.colour.adjust import ColorJitter
from ..._stages.geometry.resize import Resize
from ..._stages.sizes import Framing


@declared
class Fit(Resize):
    """Drop `trim` pixels on every side, and resize the rest.

    With the `rule` "resize" that is as `Resize` does. The others keep the aspect ratio, so that the
    result just covers `size` ("cover") or just lies inside it ("inside").
    """

    size: int | Sequence[int]
    _: KW_ONLY
    rule: str = "resize"
    trim: int = 0
    interpolation: str = "bilinear"

    def _configure(self) -> None:
        super()._configure()
        option(self._named("rule"), self.rule, ("resize", "cover", "inside"))
        integer(self._named("trim"), self.trim, 0)

    def _size_for(self, height: float, width: float) -> tuple[int, int]:
        if min(height, width) <= 2 * self.trim:
            raise InvalidImageSizeError(
                f"crop_border_pixels is {self.trim}, which leaves nothing of an image of "
                f"{height:g}×{width:g}. Pass fewer pixels."
            )
        height, width = height - 2 * self.trim, width - 2 * self.trim
        if self.rule == "resize":
            return super()._size_for(height, width)
        pick = min if self.rule == "cover" else max
        shrinkage = pick(height / self._size[0], width / self._size[1])
        return max(round(height / shrinkage), 1), max(round(width / shrinkage), 1)

    def _shape(self, shape: Shape) -> Shape:
        return (super()._shape(shape)[0], *self._size_for(*shape[1:]))

    def _kept(self, sides: Tensor) -> Tensor:
        return torch.stack([torch.full_like(sides, self.trim), sides - self.trim], 2)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        sides = Source(drawn[0].shape[0], spec.device).repeated(spec.shape[1:])
        return self._resizing(self._kept(sides), spec)

    def _framing(self, source: Source, sides: Tensor, spec: Spec) -> Framing:
        return super()._framing(source, sides, spec)._replace(boxes=self._kept(sides))


@declared
class MaybeColorJitter(ColorJitter):
    """`ColorJitter` with chance `p`."""

    _: KW_ONLY
    p: float = 1.0

    def _configure(self) -> None:
        super()._configure()
        self._drawn_from += (coin(self._named("p"), self.p),)

    def _operations(self, drawn: tuple[Tensor, ...], spec: Spec) -> Program:
        jitter: Any = super()._operations(drawn[:-1], spec)[0]
        jitter.table = jitter.table._replace(codes=jitter.table.codes * drawn[-1].long()[:, None])
        return [jitter]
