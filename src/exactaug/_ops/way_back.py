"""From a pipeline's outputs back to its inputs, in one resampling.

Each pixel of an input goes forwards along its sample's legs, and reads the output where it lands.
So the way back is itself a warp, and planes and instances follow it as they follow any other.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError
from .._core.tensors import Shape, sent, to_working, working_dtype
from .._kernels.taps import Sampling
from .planning.fusion import moved
from .planning.plan import Plan
from .resampling import FAR_OUTSIDE, Warp
from .targets.motion import HALF_A_PIXEL_BACK, HALF_A_PIXEL_ON
from .targets.rectangles import are_inside
from .targets.remap import Remap
from .tracing import Leg

# A pixel whose centre lies on a canvas's edge shows, in spite of round-off.
_MARGIN = 1e-6
_WEIGHT_OF_PADDING = 1e-6


class Return(NamedTuple):
    """The way back of some samples that have one size before and one after."""

    rows: np.ndarray
    sides: tuple[int, int]
    """The inputs'."""
    output_sides: tuple[int, int]
    matrices: np.ndarray
    """(n, 3, 3), from a point of an input to its place in the output, counted from the corners."""
    places: np.ndarray | None
    """(1, H, W, 2), that of each pixel's centre. A sample that bends has it for a matrix."""
    shows: Tensor | None
    """(n, H, W), whether the output shows each pixel. None if it shows them all."""

    def warp(self, shape: Shape, canvas: Shape, sampling: Sampling) -> Warp:
        """For planes of this `shape` that cover the `canvas`, whose top left is the output."""
        scales = np.array([shape[2] / canvas[1], shape[1] / canvas[0], 1])
        if self.places is None:
            matrices = HALF_A_PIXEL_BACK @ (scales[:, None] * self.matrices) @ HALF_A_PIXEL_ON
            is_affine = not matrices[:, 2, :2].any()
            matrices = matrices[:, :2] / matrices[:, 2:, 2:] if is_affine else matrices
            return Warp(shape, torch.from_numpy(matrices), sampling)
        shifts = np.moveaxis(self.places * scales[:2] - _centres(self.sides), 3, 1)
        unmoved = torch.eye(2, 3, dtype=torch.float64, device="cpu")[None]
        field = torch.from_numpy(np.ascontiguousarray(shifts))
        return Warp(shape, unmoved, sampling, "map", field)

    def planes(self, values: Tensor, are_masks: bool, canvas: Shape | None = None) -> Tensor:
        """(n, C, h, w) carried back. Where an input does not show, they may hold anything."""
        canvas = canvas or self.output_sides
        shape = tuple(values.shape[1:])
        if tuple(canvas) != self.output_sides:  # no padding is to be blended in
            steps = [whole // own for whole, own in zip(canvas, shape[1:], strict=True)]
            kept = [-(-own // step) for own, step in zip(self.output_sides, steps, strict=True)]
            values = values[..., : kept[0], : kept[1]]
            canvas = kept[0] * steps[0], kept[1] * steps[1]
        sampling = Sampling(self.sides, "nearest" if are_masks else "bilinear", "border")
        warp = self.warp(tuple(values.shape[1:]), canvas, sampling)
        warp = warp.mapped(lambda table: sent(table, values.device))
        weights = None if are_masks else self._weights(values, canvas)
        if weights is None:
            return moved(Plan.of(values, 0 if are_masks else None), warp).batch()
        weighted = torch.cat([to_working(values) * weights, weights], 1)
        sums = moved(Plan.of(weighted), replace(warp, shape=tuple(weighted.shape[1:]))).batch()
        return sums[:, :-1] / sums[:, -1:]

    def _weights(self, values: Tensor, canvas: Shape) -> Tensor | None:
        """(n, 1, h, w), or None if all are 1. A pixel of padding says nothing of the input, so it
        only counts where the input's own pixels are out of reach."""
        if self.places is not None or not np.linalg.det(self.matrices).all():
            return None
        backwards = torch.from_numpy(np.linalg.inv(self.matrices))[..., None, None]
        y, x = (
            torch.arange(0.5, own, dtype=torch.float64, device="cpu") * (whole / own)
            for own, whole in zip(values.shape[2:], canvas, strict=True)
        )

        def lie_inside(x: Tensor, y: Tensor) -> Tensor:
            points = backwards[:, :, 0] * x + (backwards[:, :, 1] * y[:, None] + backwards[:, :, 2])
            across, down = (points[:, :2] / points[:, 2:]).unbind(1)
            height, width = self.sides
            return (across >= 0) & (across <= width) & (down >= 0) & (down <= height)

        if lie_inside(x[[0, -1]], y[[0, -1]]).all():
            return None
        weights = torch.where(lie_inside(x, y), 1.0, _WEIGHT_OF_PADDING)[:, None]
        return sent(weights, values.device).to(working_dtype(values.dtype))


def is_whole_fraction(sides: Shape, of: Shape) -> bool:
    return all(0 < own <= whole and whole % own == 0 for own, whole in zip(sides, of, strict=True))


def check_fraction(name: str, shape: Shape, output_sides: Shape) -> None:
    if len(shape) < 2 or not is_whole_fraction(shape[-2:], output_sides):
        raise DimensionMismatchError(
            f"{name} has the shape {tuple(shape)}, and the output has the sides {output_sides}. "
            "Its last two sides must be those, or a whole fraction of them: resize it first."
        )


def returns(legs: list[Leg], sides: np.ndarray, output_sides: np.ndarray) -> Iterator[Return]:
    """For all the samples, whose inputs have these `sides` (B, 2). One that bends goes alone."""
    bends = np.zeros(len(sides), bool)
    for leg in legs:
        bends[leg.rows] |= leg.motion.field is not None
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, pair in enumerate(np.concatenate([sides, output_sides], 1).tolist()):
        groups.setdefault((*pair, row if bends[row] else -1), []).append(row)
    for (height, width, output_height, output_width, _), rows in groups.items():
        both = (height, width), (output_height, output_width)
        if bends[rows[0]]:
            yield Return(np.array(rows), *both, np.eye(3)[None], *_bent(legs, rows[0], both[0]))
        else:
            matrices, shows = _projected(legs, np.array(rows), both[0])
            yield Return(np.array(rows), *both, matrices, None, shows)


def _projected(legs: list[Leg], rows: np.ndarray, sides: Shape) -> tuple[np.ndarray, Tensor | None]:
    """The product of the legs' matrices, and which pixels stay on every canvas on the way."""
    height, width = sides
    matrices = np.tile(np.eye(3), (len(rows), 1, 1))
    outermost = np.array([[0.5, width - 0.5] * 2, [0.5, 0.5, height - 0.5, height - 0.5], [1] * 4])
    x = torch.arange(0.5, width, dtype=torch.float64, device="cpu")
    y = torch.arange(0.5, height, dtype=torch.float64, device="cpu")[:, None]
    shows = None
    for leg in legs:
        _, own, in_leg = np.intersect1d(rows, leg.rows, return_indices=True)
        matrices[own] = leg.motion.forwards[in_leg] @ matrices[own]
        # A point is on the canvas where four linear forms of it are at least 0.
        across, down, depth = matrices[own].swapaxes(0, 1)
        canvas_width, canvas_height = leg.motion.canvases[in_leg, 1].T[..., None]
        forms = np.stack(
            [across, down, canvas_width * depth - across, canvas_height * depth - down]
        )
        forms += _MARGIN * depth
        for form in forms:
            cuts = (form @ outermost < 0).any(1)
            if not cuts.any():
                continue
            if shows is None:
                shows = torch.ones(len(rows), height, width, dtype=torch.bool, device="cpu")
            of_x, of_y, constant = torch.from_numpy(form[cuts]).T[..., None, None]
            shows[own[cuts]] &= of_x * x >= -(of_y * y + constant)
    return matrices, shows


def _bent(legs: list[Leg], row: int, sides: Shape) -> tuple[np.ndarray, Tensor]:
    """Where each pixel's centre goes, and whether it shows there."""
    points = _centres(sides).reshape(-1, 2)
    shows = np.ones(len(points), bool)
    for leg in legs:
        for place in np.flatnonzero(leg.rows == row):
            motion = leg.motion
            points = motion.projected(points[None], np.array([place]))[0]
            if motion.warp.shifts is not None:
                remap = Remap(motion.warp.shifts[place].numpy(force=True))
                found, are_shown = remap.places(points[shows] - 0.5)
                points[shows] = found + 0.5
                shows[shows] = are_shown
            shows &= are_inside(points, motion.canvases[place], _MARGIN)
    points[~shows] = -FAR_OUTSIDE
    return points.reshape(1, *sides, 2), torch.from_numpy(shows.reshape(1, *sides))


def _centres(sides: Shape) -> np.ndarray:
    """(H, W, 2), the x and the y of each pixel's centre."""
    return np.stack(np.meshgrid(np.arange(0.5, sides[1]), np.arange(0.5, sides[0])), 2)
