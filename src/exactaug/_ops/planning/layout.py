"""The algebra of `Pieces`: what a crop, a flip or a resize after them makes of their windows.

A window is (origin, step, low, high) on each axis. The canvas's coordinate c shows the source at
origin + step·c, and only the source's pixels from low to high may be read. Sizes are (B, 2).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _kernels
from ..._core.tensors import rows_of
from ..._kernels.recipe import Pieces, Recipe
from ..._kernels.rendering import FILTER_REACH
from ..._kernels.taps import NUDGE


def as_pieces(recipe: Recipe, source_sizes: Tensor) -> Pieces:
    """The pieces of a recipe that has no warp but flips and crops inside the image."""
    if recipe.pieces is not None:
        return recipe.pieces
    zeros = torch.zeros_like(source_sizes)
    windows = torch.stack([zeros, zeros + 1, zeros, source_sizes], 2)[:, None]
    whole = Pieces(windows, "nearest")
    return whole if recipe.matrices is None else framed(whole, recipe.matrices, source_sizes)


def covering(sizes: Tensor) -> Tensor:
    """The places (B, 1, 2, 2) of single pieces that cover their canvases."""
    return torch.stack([torch.zeros_like(sizes), sizes], 2)[:, None]


def is_covered(pieces: Pieces, sizes: Tensor) -> bool:
    """Whether no fill shows on any of the canvases."""
    if pieces.places is None:
        return True
    areas = pieces.places.diff().prod(2).sum((1, 2))
    return torch.equal(areas, sizes.prod(1))


def framed(pieces: Pieces, matrices: Tensor, sizes: Tensor) -> Pieces:
    """The pieces after a crop or a flip, which has the `matrices` of a warp and gives `sizes`."""
    lone = _kernels.as_numbers((matrices, pieces.windows)) if pieces.places is None else None
    if lone:  # arithmetic on plain numbers is many times quicker than on tiny tensors
        matrix, (windows,) = lone
        pairs = zip(windows, matrix[::-1], strict=True)
        row = [_moved_window(window, *_edge_and_sign(*entries)) for window, entries in pairs]
        return pieces._replace(windows=rows_of([row], pieces.windows))
    along = matrices.flip(1).to(pieces.windows.dtype)  # rows first, as the windows have it
    return _moved(pieces, *_edge_and_sign(*along.unbind(2)), sizes)


def _edge_and_sign(of_x: Any, of_y: Any, offset: Any) -> tuple[Any, Any]:
    """From a row of a crop's or a flip's matrix, of whose first two entries one is zero. A mirror
    image begins at the far edge of the pixel that it reads first."""
    sign = of_x + of_y
    return offset + (1 - sign) / 2, sign


def _moved_window(window: Sequence[Any], edge: Any, sign: Any) -> list[Any]:
    origin, step, low, high = window
    return [origin + edge * step, step * sign, low, high]


def resized(pieces: Pieces, windows: Tensor, interpolation: str) -> Pieces:
    """A resize, with `windows` (B, 2, 4), of single pieces that are whole pixels of the sources."""
    edge, sign = pieces.windows[:, 0, :, :1], pieces.windows[:, 0, :, 1:2]
    origin, step, span = windows.split([1, 1, 2], 2)
    origin = edge + sign * origin
    if interpolation == "nearest":
        # A tie takes the later pixel of the mirror image, which is the source's earlier one.
        origin = origin + (sign - 1) * NUDGE
    span = (edge + sign * span).sort(2).values
    windows = torch.cat([origin, sign * step, span], 2)[:, None]
    return Pieces(windows, interpolation, sources=pieces.sources)


def narrowed(recipe: Recipe, output_sizes: Tensor) -> Recipe:
    """The recipe with each canvas cut to the part that its affine warp reads."""
    pieces, matrices = recipe.pieces, recipe.matrices
    if pieces is None or pieces.sizes is None or matrices is None or recipe.bends:
        return recipe
    along = matrices.detach().flip(1).to(pieces.sizes.dtype).nan_to_num()
    extents = along[..., :2] * output_sizes.flip(1)[:, None]
    least = along[..., 2] + extents.clamp(max=0).sum(2) - FILTER_REACH
    most = along[..., 2] + extents.clamp(min=0).sum(2) + FILTER_REACH + 1
    # An even start, since a nearest warp rounds a tie to the even pixel.
    starts = (torch.minimum(least, pieces.sizes - 1).clamp(min=0) / 2).floor() * 2
    sizes = (torch.minimum(most.floor(), pieces.sizes) - starts).clamp(min=1)
    cut = _moved(pieces, starts, torch.ones_like(starts), sizes)._replace(sizes=sizes)
    shifts = torch.nn.functional.pad(starts.flip(1)[..., None], (2, 0))
    return recipe._replace(pieces=cut, matrices=matrices - shifts)


def _moved(pieces: Pieces, edges: Tensor, signs: Tensor, sizes: Tensor) -> Pieces:
    """The pieces on a new canvas, whose coordinate c is edge + sign·c on the old one."""
    edges, signs = edges[:, None], signs[:, None]
    windows = torch.stack(_moved_window(pieces.windows.unbind(3), edges, signs), 3)
    places = pieces.places
    if places is not None:
        places = ((places - edges[..., None]) * signs[..., None]).sort(3).values
        places = torch.minimum(places.clamp(min=0), sizes[:, None, :, None])
    return pieces._replace(windows=windows, places=places)
