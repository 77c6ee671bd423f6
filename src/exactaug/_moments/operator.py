"""An augmentation as a sparse matrix and an offset on the flattened pixels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arguments import is_integer, plain
from .._errors import (
    DEFAULT_MAX_BYTES,
    InvalidArgumentError,
    InvalidImageSizeError,
    check_memory,
)
from .._stages.base import Params, Stage
from .._stages.batch import Batch, Frame
from .._stages.branching import Branching
from .._stages.colour import Colour
from .._stages.containers import Compose
from .._stages.geometry import Filter, Warp
from .chain import Chain, Fork, step_at_draws
from .pipeline import is_affine, snapshot
from .refine import Accuracy
from .steps import Recolouring, Resampling, Step

_BYTES_PER_ENTRY = 48
Sparse = Any
"""A SciPy sparse array."""
Map = tuple[Sparse, np.ndarray]


@torch.no_grad()
def operator(
    aug: Any,
    shape: tuple[int, int, int],
    params: Params | None = None,
    *,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> tuple[Tensor, Tensor]:
    """M and c in t = M·x + c, for one (C, H, W) image flattened row-major.

    They are the expectations E[M] and E[c] or, given the `params` of a batch of one, that draw.
    M is a sparse (D_out, D) tensor and c is (D_out,), both float64 and on the CPU.

    >>> M, c = ea.operator(ea.HorizontalFlip(0.25), (1, 1, 2))
    >>> M.to_dense().tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """
    stage, accuracy, shape = snapshot(aug), Accuracy.read(rtol, max_nodes, max_bytes), plain(shape)
    if stage._mixes() or not is_affine([stage]):
        raise InvalidArgumentError(
            f"{stage!r} is not a matrix on one image: it mixes samples, or calls a function of "
            "your own. Use moments instead."
        )
    if not (
        isinstance(shape, tuple) and len(shape) == 3 and all(is_integer(n) and n > 0 for n in shape)
    ):
        raise InvalidImageSizeError(f"shape is {shape!r}. Pass (C, H, W), each at least 1.")
    builder = Builder(accuracy.max_bytes)
    builder.check(4 * math.prod(shape))
    frame = Frame(shape, torch.float64, torch.device("cpu"))
    if params is None:
        matrix, offset = builder.expected(stage, frame, accuracy)
    else:
        like = torch.empty(1, *shape, dtype=torch.uint8, device="cpu")
        matrix, offset = builder.of_draw(stage, frame, stage._unpack(params, like))
    matrix.eliminate_zeros()
    entries = matrix.tocoo()
    places = torch.from_numpy(np.stack([entries.row, entries.col]).astype(np.int64))
    with torch.device("cpu"):
        sparse = torch.sparse_coo_tensor(places, entries.data, matrix.shape, check_invariants=False)
    return sparse.coalesce(), torch.from_numpy(offset)


class Builder:
    def __init__(self, max_bytes: int) -> None:
        from scipy import sparse

        self.sparse, self.max_bytes = sparse, max_bytes

    def check(self, entries: int) -> None:
        remedy = "Use a smaller shape, or moments, which needs no matrix."
        check_memory("The operator", entries * _BYTES_PER_ENTRY, self.max_bytes, remedy)

    def expected(self, stage: Stage, frame: Frame, accuracy: Accuracy) -> Map:
        below, error = None, 1.0
        for level in accuracy.levels(32):
            chain = Chain([stage], frame, level)
            matrix, offset = self._of_chain(chain)
            if chain.is_exact:
                return matrix, offset
            if below is not None:
                change, size = (np.linalg.norm(each.data) for each in (matrix - below, matrix))
                error = float(change / (size or 1))
                if error <= accuracy.rtol:
                    break
            below = matrix
        accuracy.warn_if_missed(error, "The expected operator")
        return matrix, offset

    def of_draw(self, stage: Stage, frame: Frame, drawn: Any) -> Map:
        if drawn is None:
            raise InvalidArgumentError("params was drawn in eval mode. Draw in training mode.")
        if isinstance(stage, Branching):
            choice = int(drawn[0])
            return self.of_draw(stage._members()[choice], frame, drawn[1][choice])
        if isinstance(stage, Compose):
            total = self._identity(math.prod(frame.shape))
            for member, draw in zip(stage._members(), drawn, strict=True):
                total = self._then(total, self.of_draw(member, frame, draw))
                frame = member._frame(frame)
            return total
        one = torch.ones(1, dtype=torch.float64, device="cpu")
        if isinstance(stage, (Warp, Filter, Colour)):
            return self._of_step(step_at_draws(stage, frame.shape, drawn, one))
        at_zero, at_one = (
            stage._run(Batch(one.new_full((1, *frame.shape), level)), drawn).images.flatten()
            for level in (0, 1)
        )
        return self.sparse.diags_array((at_one - at_zero).round().numpy()).tocsr(), at_zero.numpy()

    def _identity(self, size: int) -> Map:
        return self.sparse.eye_array(size, format="csr"), np.zeros(size)

    def _then(self, first: Map, second: Map) -> Map:
        products = int(np.diff(first[0].indptr)[second[0].indices].sum())
        self.check(min(products, second[0].shape[0] * first[0].shape[1]))
        return (second[0] @ first[0]).tocsr(), second[0] @ first[1] + second[1]

    def _of_chain(self, chain: Chain) -> Map:
        total = self._identity(chain.size)
        for link in chain.links:
            if isinstance(link, Fork):
                parts = [(chance, self._of_chain(branch)) for chance, branch in link.chains]
                matrix, offset = (sum(chance * part[i] for chance, part in parts) for i in (0, 1))
                total = self._then(total, (matrix, np.asarray(offset)))
            elif isinstance(link, Step):
                total = self._then(total, self._of_step(link))
        return total

    def _of_step(self, step: Step) -> Map:
        channels, pixels = step.shape[0], step.size // step.shape[0]
        if isinstance(step, Resampling):
            plane = self._of_taps(step)
            self.check(plane.nnz * channels)
            matrix = self.sparse.kron(self.sparse.eye_array(channels), plane)
        elif isinstance(step, Recolouring) and not step.is_pointwise:
            colours, of_means, _ = step.mean_map
            colours = colours[0] if colours.ndim == 3 else colours[0].diag()
            matrix = self.sparse.kron(colours.numpy(), self.sparse.eye_array(pixels))
            if of_means is not None and of_means.abs().max() > 1e-15:
                self.check(step.size**2)
                matrix = matrix + (of_means[0] / pixels).repeat_interleave(pixels).numpy()[
                    None
                ].repeat(step.size, 0)
        else:
            ones = torch.ones(1, step.size, dtype=torch.float64, device="cpu")
            matrix = self.sparse.diags_array(step.linear(ones)[0].numpy())
        return self.sparse.csr_array(matrix), np.zeros(matrix.shape[0]) + np.asarray(step.offset)

    def _of_taps(self, step: Resampling) -> Sparse:
        total = self.sparse.csr_array((step.outputs, step.pixels))
        for (index, weight), weights in step.weighted_taps():
            values, inside = (weight * weights[:, None, None]).numpy(), (index >= 0).numpy()
            rows = np.broadcast_to(np.arange(step.outputs)[:, None], index.shape)
            places = (rows[inside], index.numpy()[inside])
            total = total + self.sparse.csr_array((values[inside], places), total.shape)
            self.check(total.nnz)
        return total
