"""Smooth warps with a few parameters, written as a user would write them."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.checks import integer
from .._core.distributions import Parameter, as_distribution
from .._core.errors import InvalidArgumentError
from .._core.tensors import Shape
from .arguments import Strength, declared
from .geometry.base import Resampled
from .kinds import BendStage

MAX_STEPS = 64
# The slope of r·(1 + k·r² + k·r⁴) at a corner, where r² is ½, is 1 + 2.75·k.
_FOLDING_LENS = -1 / 2.75


@declared
class GridDistortion(BendStage, Resampled):
    """Cut each axis into `steps` equal cells, and stretch or squeeze what each of them shows.

    A cell shows a strip that is 1 + a times as wide. The strips are then scaled to fill the image,
    so its edges stay where they are.

    Args:
        steps: How many cells each axis has, up to 64.
        amount: The stretch a, which each cell draws by itself, from −1 up. A number r draws from −r
            to r.

    >>> ea.GridDistortion(4, 0.2)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    steps: int = 5
    amount: Parameter = 0.3
    _strengths: ClassVar = {"amount": Strength(max_strength=0.9)}
    _warp_kind = "smooth"

    def laws(self) -> Sequence[Parameter]:
        stretches = as_distribution(self._named("amount"), self.amount)
        if stretches._bounds()[0] < -1:
            raise InvalidArgumentError(
                f"{self._named('amount')} is {self.amount!r}, which can give a cell a negative "
                "width. Keep it from −1 up."
            )
        return [stretches] * 2 * integer(self._named("steps"), self.steps, 1, MAX_STEPS)

    def source(self, shape: Shape, x: Tensor, y: Tensor, *values: Tensor) -> tuple[Tensor, Tensor]:
        across, down = (1 + torch.cat(values, 1)[..., 0]).chunk(2, 1)
        return self._along(across, shape[2])[:, None], self._along(down, shape[1])[..., None]

    def _along(self, widths: Tensor, side: int) -> Tensor:
        """(B, side): where each pixel of an axis reads, from the image's centre."""
        places = torch.linspace(0, self.steps, side, dtype=widths.dtype, device=widths.device)
        cells = places.long().clamp(max=self.steps - 1)
        shares = widths / widths.sum(1, keepdim=True).clamp(min=1e-12)
        return (within_strips(shares, cells, places - cells) - 0.5) * (side - 1)


def within_strips(widths: Tensor, strips: Tensor, fractions: Tensor) -> Tensor:
    """The positions at `fractions` of some `strips`, which lie in a row with `widths` (B, n)."""
    starts = pad(widths.cumsum(1), (1, 0))
    return starts[:, strips] + widths[:, strips] * fractions


@declared
class OpticalDistortion(BendStage, Resampled):
    """A lens's distortion: like a barrel for an `amount` above 0, and like a pincushion below.

    The pixel at the distance r from the centre shows what lies at r·(1 + k·r² + k·r⁴), where r is
    in shares of the sides. This is OpenCV's model of a camera.

    Args:
        amount: The coefficient k. A number a draws from −a to a.

    >>> ea.OpticalDistortion(0.3)(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 3, 32, 32])
    """

    amount: Parameter = 0.05
    _strengths: ClassVar = {"amount": Strength(max_strength=2)}

    def laws(self) -> Sequence[Parameter]:
        return [as_distribution(self._named("amount"), self.amount)]

    @property
    def _warp_kind(self) -> str:  # type: ignore[override]
        return "smooth" if self._drawn_from[1]._bounds()[0] > _FOLDING_LENS else "map"

    def source(self, shape: Shape, x: Tensor, y: Tensor, *values: Tensor) -> tuple[Tensor, Tensor]:
        (k,) = values
        squared_radius = (x[:, :1] / shape[2]) ** 2 + (y[..., :1] / shape[1]) ** 2
        gain = squared_radius + squared_radius**2
        return torch.addcmul(x, k, gain * x), torch.addcmul(y, k, gain * y)
