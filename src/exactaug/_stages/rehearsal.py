"""Compiling, at a pipeline's first call, the kernels that only a later draw may need.

A choice decides which stages run, and whether those after it are given bytes or floats. So each of
them runs once on a small blank batch, in each dtype that can reach it.
"""

import torch

from .._core.errors import ExactAugError
from .._core.tensors import CPU
from .._kernels.backends import backend
from .._ops import steps
from .._ops.operation import Spec
from .._ops.randomness import Source, private_generator
from .._ops.running.batch import Batch
from .._ops.running.progress import Progress
from .._ops.running.run import advanced
from .._ops.targets.planes import Planes, read_planes
from .base import Stage

# Large enough that a kernel is shared among threads, and that noise is made from seeds.
_SAMPLES, _SIDE = 2, 320
Dtypes = frozenset[torch.dtype]


class Rehearsal:
    """For a call that has this `batch`, and gives a `result` in that dtype."""

    def __init__(self, batch: Batch, result: torch.dtype) -> None:
        self._channels = batch.images.shape[1]
        self._result = result
        planes = [target for target in batch.targets if isinstance(target, Planes)]
        self._mask_dtypes = [each.dtype for target in planes for each in target.originals]

    def of_stage(self, stage: Stage, dtypes: Dtypes, is_last: bool) -> Dtypes:
        """Run a stage that has no members. Returns the dtypes that it may hand on."""
        if not stage._is_plain():  # a user's code is not called for this
            return frozenset([torch.float32])
        try:
            with backend("numba"), torch.no_grad():
                return frozenset(self._run(stage, dtype, is_last) for dtype in dtypes)
        except ExactAugError:  # what refuses so small a batch only crops, or needs targets
            return dtypes

    def _run(self, stage: Stage, dtype: torch.dtype, is_last: bool) -> torch.dtype:
        images = torch.zeros(_SAMPLES, self._channels, _SIDE, _SIDE, dtype=dtype, device=CPU)
        spec = Spec.of(images)._replace(mode=True, was_resized=True)
        source = Source(_SAMPLES, CPU, private_generator(0), noise_dtype=spec.dtype)
        program = steps.sample(stage._step(spec), source)
        masks = [torch.zeros_like(images[:, 0], dtype=each) for each in self._mask_dtypes]
        batch = Batch(images, None, read_planes(None, masks or None, _SAMPLES), overwrite=True)
        written = self._result if is_last else None
        finished = advanced(program, Progress.of(batch), written).finished(written)
        for target in finished.targets:
            target.value()
        return finished.images.dtype
