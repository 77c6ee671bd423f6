"""Compiling, at a pipeline's first call, the kernels that only a later draw may need.

A choice decides which stages run, and whether those after it are given bytes or floats. So each of
them runs once on a small blank batch, in each dtype that can reach it.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import torch

from .._core.errors import ExactAugError
from .._core.tensors import CPU, working_dtype
from .._kernels.backends import backend
from .._ops import steps
from .._ops.operation import Program, Spec
from .._ops.randomness import Source, private_generator
from .._ops.running.batch import Batch
from .._ops.running.run import run
from .._ops.targets.base import Target
from .._ops.targets.planes import Planes, read_planes
from .calling import Member

# Large enough that a kernel is shared among threads, and that noise is made from seeds.
_SAMPLES, _SIDE = 2, 320


def rehearse(stages: Sequence[Member], batch: Batch, result: torch.dtype) -> None:
    """`stages` are ours, and have no members. `batch` is the call's, for its dtypes."""
    given, channels = batch.images.dtype, batch.images.shape[1]
    spec = Spec.of(torch.empty(_SAMPLES, channels, _SIDE, _SIDE, dtype=given, device="meta"))
    spec = spec._replace(device=CPU, mode=True, was_resized=True)
    for stage in stages:
        # What refuses this batch only moves pixels, or is refused in the call itself.
        with suppress(ExactAugError), backend("numba"), torch.no_grad():
            source = Source(_SAMPLES, CPU, private_generator(0), noise_dtype=spec.dtype)
            program = steps.sample(stage._step(spec), source)
            _run_in_each_dtype(program, spec, {given, working_dtype(given)}, result, batch.targets)


def _run_in_each_dtype(
    program: Program,
    spec: Spec,
    dtypes: set[torch.dtype],
    result: torch.dtype,
    targets: Sequence[Target],
) -> None:
    if all(each.result_shape == spec.shape for each in program):
        program = [*program, *program]  # some operations take another form after an earlier one
    masks = [
        torch.zeros(_SAMPLES, _SIDE, _SIDE, dtype=each.dtype, device=CPU)
        for target in targets
        if isinstance(target, Planes)
        for each in target.originals
    ]
    for dtype, written, is_scratch in product(dtypes, (None, result), (False, True)):
        images = torch.zeros(_SAMPLES, *spec.shape, dtype=dtype, device=CPU)
        followers = read_planes(None, masks or None, _SAMPLES)
        for target in run(program, Batch(images, None, followers, is_scratch), written).targets:
            target.value()
