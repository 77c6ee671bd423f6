"""The stages of timm's pipelines that the catalogue lacks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from torch import Tensor

from ..._core.checks import integer, option
from ..._core.distributions import coin
from ..._core.errors import InvalidImageSizeError
from ..._core.sides import Shapes, Side, Sides, anywhere, first_where, larger, rounded, smaller
from ..._core.tensors import constant
from ..._ops.operation import Program, Spec
from ..._stages.arguments import declared
from ..._stages.colour.adjust import ColorJitter
from ..._stages.geometry.resize import Resize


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

    def _size_for(self, height: Side, width: Side) -> Sides:
        is_all_trimmed = smaller(height, width) <= 2 * self.trim
        if anywhere(is_all_trimmed):
            height, width = first_where(is_all_trimmed, height, width)
            raise InvalidImageSizeError(
                f"crop_border_pixels is {self.trim}, which leaves nothing of an image of "
                f"{height}×{width}. Pass fewer pixels."
            )
        height, width = height - 2 * self.trim, width - 2 * self.trim
        if self.rule == "resize":
            return super()._size_for(height, width)
        pick = smaller if self.rule == "cover" else larger
        shrinkage = pick(height / self._size[0], width / self._size[1])
        return larger(rounded(height / shrinkage), 1), larger(rounded(width / shrinkage), 1)

    def _shape(self, shape: Shapes) -> Shapes:
        return (super()._shape(shape)[0], *self._size_for(*shape[1:]))

    def _boxes(self, drawn: tuple[Tensor, ...], shape: Shapes) -> Tensor:
        whole = super()._boxes(drawn, shape)
        return whole + constant((self.trim, -self.trim), whole)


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
