"""From where an affine stage moves the content to the matrices that a warp reads by."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.sides import Shapes
from ..._core.tensors import constant, rows_of

Entry = Tensor | float


class Inverse(NamedTuple):
    """Where an output pixel reads: input = [[xx, xy], [yx, yy]]·(output − (dx, dy)), both
    measured from their image's centre. (dx, dy) is thus how far the content moves."""

    xx: Entry = 1.0
    xy: Entry = 0.0
    yx: Entry = 0.0
    yy: Entry = 1.0
    dx: Entry = 0.0
    dy: Entry = 0.0

    @staticmethod
    def of(xx: Entry, xy: Entry, yx: Entry, yy: Entry) -> "Inverse":
        """For the matrix that says where content goes."""
        determinant = xx * yy - xy * yx
        scale = 1 / (determinant + 1e-30 * (determinant == 0))
        return Inverse(yy * scale, -xy * scale, -yx * scale, xx * scale)


def _along_signals(inverse: Inverse, shape: Shapes) -> Inverse:
    """The same, but with nothing moved along an axis of length 1."""
    if shape[2] == 1:
        inverse = inverse._replace(xx=1.0, xy=0.0, dx=0.0)
    if shape[1] == 1:
        inverse = inverse._replace(yx=0.0, yy=1.0, dy=0.0)
    return inverse


def _in_pixels(inverse: Inverse, sides: Shapes, size: Shapes) -> tuple[tuple[Entry, ...], ...]:
    """The matrix from an output pixel's (x, y, 1) to the position that it shows, for an input of
    these `sides` and an output of this `size`."""
    xx, xy, yx, yy, dx, dy = inverse
    # The output pixel that shows the input's centre.
    x = (size[1] - 1) / 2 + dx
    y = (size[0] - 1) / 2 + dy
    across = (sides[1] - 1) / 2 - xx * x - xy * y
    down = (sides[0] - 1) / 2 - yx * x - yy * y
    return (xx, xy, across), (yx, yy, down)


def lone_matrix(inverse: Inverse, shape: Shapes, size: tuple[int, int], like: Tensor) -> Tensor:
    """(1, 2, 3), from an inverse of plain numbers."""
    return rows_of(_in_pixels(_along_signals(inverse, shape), shape[1:], size), like)


def matrices_for_each(inverse: Inverse, sides: Shapes, size: Shapes) -> Tensor:
    """(B, 2, 3), for samples with `sides` of their own."""
    entries = [entry for row in _in_pixels(inverse, sides, size) for entry in row]
    like = sides[0]
    columns = [it if isinstance(it, Tensor) else constant(it, like, len(like)) for it in entries]
    return torch.stack(columns, 1).view(-1, 2, 3)


def pixel_matrices(inverse: Inverse, shape: Shapes, size: tuple[int, int], like: Tensor) -> Tensor:
    """(B, 2, 3), for samples of one shape. It takes one operation for each entry that is a tensor,
    since on small tensors an operation costs more than its arithmetic.

    Counted from the centres, a row (a, b, c) reads a·x + b·y − c. The matrix in pixels is affine in
    those six entries, so each adds its own effect to the matrix of the plain numbers.
    """
    xx, xy, yx, yy, dx, dy = _along_signals(inverse, shape)
    entries = (xx, xy, _dot(xx, dx, xy, dy), yx, yy, _dot(yx, dx, yy, dy))
    x = (size[1] - 1) / 2
    y = (size[0] - 1) / 2

    numbers = [0 if isinstance(entry, Tensor) else entry for entry in entries]
    rows = []
    for (a, b, c), side in ((numbers[:3], shape[2]), (numbers[3:], shape[1])):
        rows.append((a, b, (side - 1) / 2 - a * x - b * y - c))
    tensors = {place: entry for place, entry in enumerate(entries) if isinstance(entry, Tensor)}
    if not tensors:
        return rows_of(tuple(rows), like)

    matrices = constant((tuple(rows),), like)
    of_a_b_c = ((1, 0, -x), (0, 1, -y), (0, 0, -1))
    for place, entry in tensors.items():
        effect = [(0.0, 0.0, 0.0), (0.0, 0.0, 0.0)]
        effect[place // 3] = of_a_b_c[place % 3]
        matrices = matrices.addcmul(constant(tuple(effect), like), entry.view(-1, 1, 1))
    return matrices


def _dot(a: Entry, x: Entry, b: Entry, y: Entry) -> Entry:
    """a·x + b·y, with no work for a plain 0 or 1."""
    terms = []
    for factor, value in ((a, x), (b, y)):
        if not _is(value, 0) and not _is(factor, 0):
            terms.append(value if _is(factor, 1) else factor * value)
    if not terms:
        return 0.0
    return sum(terms[1:], terms[0])


def _is(entry: Entry, number: int) -> bool:
    return isinstance(entry, (int, float)) and entry == number
