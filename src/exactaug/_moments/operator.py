"""An augmentation as a sparse matrix and an offset on the flattened pixels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.checks import is_integer, plain
from .._core.errors import (
    DEFAULT_MAX_BYTES,
    InvalidArgumentError,
    InvalidImageSizeError,
    check_memory,
)
from .._core.tensors import Shape
from .._ops.control import Branch, CallLinear, Deferred
from .._ops.operation import Program, Spec
from .._ops.pixelwise import Recolour
from .._ops.planning.plan import Plan
from .._ops.randomness import private_generator
from .._ops.resampling import Resampling
from .._ops.running.batch import Batch
from .._ops.running.run import run
from .._ops.steps import Steps, is_affine, mixers
from .._stages.base import replayed
from .._stages.params import Params
from .._stages.parse import Augmentation
from .estimates import Spread
from .refine import Accuracy, ErrorFloor, prepare, refine
from .rules.chain import Chain, ForkRule
from .rules.dense import ColourRule, FunctionRule, ResamplingRule, Rule, rule_at_draws
from .views.jumps import hidden_jump

_BYTES_PER_ENTRY, _PROBES = 48, 4
Sparse = Any
"""A SciPy sparse array."""
Map = tuple[Sparse, np.ndarray]


@torch.no_grad()
def operator(
    aug: Augmentation,
    shape: tuple[int, int, int],
    params: Params | None = None,
    *,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> tuple[Tensor, Tensor]:
    """M and c in t = M·x + c, for one (C, H, W) image flattened row-major.

    M is a sparse (D_out, D) tensor and c is (D_out,), both float64 and on the CPU. The other
    arguments are those of `pooled_moments`.

    Args:
        aug: A pipeline or its text. It must be affine in the image, and may not mix samples.
        shape: The input image's (C, H, W).
        params: A draw for a batch of one image, whose M and c are returned. By default they are the
            expectations E[M] and E[c].
        rtol: The relative error to which E[M] is integrated.

    >>> M, c = ea.operator(ea.HorizontalFlip(0.25), (1, 1, 2))
    >>> M.to_dense().tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """
    stage, accuracy = prepare(aug, rtol, max_nodes, max_bytes, learning=False)
    is_triple = isinstance(shape := plain(shape), tuple) and len(shape) == 3
    if not (is_triple and all(is_integer(n) and n > 0 for n in shape)):
        raise InvalidImageSizeError(f"shape is {shape!r}. Pass (C, H, W), each at least 1.")
    builder = Builder(accuracy.max_bytes)
    builder.check(4 * math.prod(shape))
    spec = Spec(shape, torch.float64, torch.device("cpu"))
    if mixers(steps := stage._steps(spec)) or not is_affine(steps):
        raise InvalidArgumentError(
            f"{stage!r} is not a matrix on one image: it mixes samples, or is not known to be "
            "affine. Use moments, or Parametric(..., linear=True)."
        )
    if params is None:
        matrix, offset = builder.expected(steps, shape, accuracy)
    else:
        matrix, offset = builder.of_draw(replayed(stage, params, spec), shape)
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

    def expected(self, steps: Steps, shape: Shape, accuracy: Accuracy) -> Map:
        """Levels are compared by what they make of a few random images, which measures the
        matrix in the Frobenius norm."""
        if (coarsest := Chain(steps, shape, 1)).is_exact:
            return self._of_chain(coarsest)
        probes = torch.randn(coarsest.size, _PROBES, generator=private_generator(0), device="cpu")
        latest: list[Map] = []

        def make(level: int) -> Spread:
            latest[:] = [self._of_chain(Chain(steps, shape, level))]
            images = torch.from_numpy(latest[0][0] @ probes.numpy()).view(1, -1)
            return Spread(images, torch.zeros_like(images))

        def error_floor(level: int) -> ErrorFloor:
            return ErrorFloor(1 / level if hidden_jump(steps, True) else 0)

        found = refine(
            make,
            accuracy,
            is_exact=False,
            first=16,
            figures=lambda e: [e.mean],
            error_floor=error_floor,
        )
        accuracy.warn_if_missed(found.error, "The expected operator")
        return latest[0]

    def of_draw(self, program: Program, shape: Shape) -> Map:
        total = self._identity(math.prod(shape))
        one = torch.ones(1, dtype=torch.float64, device="cpu")
        for operation in program:
            if isinstance(operation, Branch):
                part = self.of_draw(operation.programs[int(operation.choice)], operation.shape)
            elif isinstance(operation, Deferred):
                arrival = Plan.of(one.expand(1, *operation.shape))
                part = self.of_draw(operation.resolved(arrival, ()), operation.shape)
            elif isinstance(operation, (Resampling, Recolour, CallLinear)):
                part = self._of_rule(rule_at_draws(operation, one))
            else:  # the others keep or zero each value, and add to it
                black, white = (Batch(one.new_full((1, *operation.shape), v)) for v in (0, 1))
                offset, ones = (run([operation], each).images.flatten() for each in (black, white))
                kept = self.sparse.diags_array((ones - offset).round().numpy())
                part = kept.tocsr(), offset.numpy()
            total = self._then(total, part)
        return total

    def _identity(self, size: int) -> Map:
        return self.sparse.eye_array(size, format="csr"), np.zeros(size)

    def _then(self, first: Map, second: Map) -> Map:
        products = int(np.diff(first[0].indptr)[second[0].indices].sum())
        self.check(min(products, second[0].shape[0] * first[0].shape[1]))
        return (second[0] @ first[0]).tocsr(), second[0] @ first[1] + second[1]

    def _of_chain(self, chain: Chain) -> Map:
        total = self._identity(chain.size)
        for rule in chain.rules:
            if isinstance(rule, ForkRule):
                parts = [(chance, self._of_chain(branch)) for chance, branch in rule.chains]
                matrix, offset = (sum(chance * part[i] for chance, part in parts) for i in (0, 1))
                total = self._then(total, (matrix, np.asarray(offset)))
            else:
                total = self._then(total, self._of_rule(rule))
        return total

    def _of_rule(self, rule: Rule) -> Map:
        channels, pixels = rule.shape[0], rule.size // rule.shape[0]
        if isinstance(rule, ResamplingRule):
            plane = self._of_taps(rule)
            self.check(plane.nnz * channels)
            matrix = self.sparse.kron(self.sparse.eye_array(channels), plane)
        elif isinstance(rule, FunctionRule):
            self.check(rule.size**2)
            matrix = rule.linear(torch.eye(rule.size, dtype=torch.float64, device="cpu")).T.numpy()
        elif isinstance(rule, ColourRule) and not rule.mean_map.is_diagonal:
            colours, of_means = rule.mean_map.matrix, rule.mean_map.of_means
            colours = colours[0] if colours.ndim == 3 else colours[0].diag()
            matrix = self.sparse.kron(colours.numpy(), self.sparse.eye_array(pixels))
            if of_means is not None and of_means.abs().max() > 1e-15:
                self.check(rule.size**2)
                row = (of_means[0] / pixels).repeat_interleave(pixels).numpy()
                matrix = matrix + row[None].repeat(rule.size, 0)
        else:
            ones = torch.ones(1, rule.size, dtype=torch.float64, device="cpu")
            matrix = self.sparse.diags_array(rule.linear(ones)[0].numpy())
        return self.sparse.csr_array(matrix), np.zeros(matrix.shape[0]) + np.asarray(rule.offset)

    def _of_taps(self, rule: ResamplingRule) -> Sparse:
        total = self.sparse.csr_array((rule.outputs, rule.pixels))
        for (index, weight), weights in rule.weighted_taps():
            values, inside = (weight * weights[:, None, None]).numpy(), (index >= 0).numpy()
            rows = np.broadcast_to(np.arange(rule.outputs)[:, None], index.shape)
            places = (rows[inside], index.numpy()[inside])
            total = total + self.sparse.csr_array((values[inside], places), total.shape)
            self.check(total.nnz)
        return total
