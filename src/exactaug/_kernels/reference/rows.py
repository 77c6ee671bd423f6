"""A table of sources, one output at a time. Images and masks differ only in how they are read."""

from collections.abc import Callable

from torch import Tensor

from ..._core.labels import map_tensors
from ..._core.tensors import as_planes, convert
from ..recipe import Job, Pieces, Recipe, Shown

Size = tuple[int, int]


def each_row(
    job: Job,
    rows: list[int],
    images: Shown,
    batch: Tensor | None,
    resized: Callable[[Tensor, Tensor, Size, str], Tensor],
    canvas: Callable[[Size, Tensor], Tensor],
    finished: Callable[[Tensor, Recipe], Tensor],
) -> list[Tensor]:
    """`resized(image, windows, size, interpolation)` makes a piece, `canvas(size, image)` what it
    lies on, and `finished(image, recipe)` does the rest of the recipe. Each has a batch of one."""
    results = []
    for row in rows:
        own = map_tensors(lambda table, row=row: table[row : row + 1], job.recipe)
        size = (job.sizes[row][0], job.sizes[row][1])
        parts = [convert(as_planes(images[n]), job.like.dtype)[None] for n in job.sources[row]]
        image = parts[0]
        if own.pieces is not None:
            image = _laid_out(parts, own.pieces, size, resized, canvas)
        rest = own._replace(sampling=own.sampling._replace(size=size), pieces=None, sizes=None)
        result = finished(image, rest)[0]
        if batch is None:
            results.append(result.clone() if image is parts[0] else result)
        else:
            batch[row] = result
    return results


def _laid_out(
    parts: list[Tensor],
    pieces: Pieces,
    size: Size,
    resized: Callable[[Tensor, Tensor, Size, str], Tensor],
    canvas: Callable[[Size, Tensor], Tensor],
) -> Tensor:
    if pieces.sizes is not None:
        size = tuple(pieces.sizes[0].long().tolist())
    places = [[[0, size[0]], [0, size[1]]]]
    if pieces.places is not None:
        places = pieces.places[0].long().tolist()
    result = canvas(size, parts[0])
    for image, window, place in zip(parts, pieces.windows[0], places, strict=True):
        (top, bottom), (left, right) = place
        if top >= bottom or left >= right:
            continue
        window = window.clone()
        window[:, 0] += window[:, 1] * window.new_tensor([top, left])
        window[0, 3] = window[0, 3].clamp(max=image.shape[2])  # a file may end below its band
        is_copy = bool((window[:, 1].abs() == 1).all() and (window[:, 0] % 1 == 0).all())
        interpolation = "nearest" if is_copy else pieces.interpolation
        piece = resized(image, window[None], (bottom - top, right - left), interpolation)
        result[..., top:bottom, left:right] = piece
    return result
