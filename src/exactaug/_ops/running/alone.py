"""The operations that no plan holds. Each takes a pass of its own over a batch tensor."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError
from ..._core.tensors import convert, movable, per_sample, to_working
from ..._kernels.backends import record
from ..._kernels.reference.fused import recolour
from ..control import CallFunction, CallLinear, CallModule
from ..mixing import Mix
from ..operation import Operation
from ..pixelwise import AddNoise, AddPolynomial, DropPixels, Recolour
from ..seeding import seeded
from ..whole import Average, Retouch, Smear
from .batch import Batch
from .following import admit, followed
from .pasting import PasteInstances


def run_alone(operation: Operation, batch: Batch, dtype: torch.dtype | None) -> Batch:
    """The result may be in `dtype`, if one is given."""
    return _RUNNERS[type(operation)](operation, batch, dtype)


def _mix(mix: Mix, batch: Batch, dtype: torch.dtype | None) -> Batch:
    # The labels and targets come first: if one is refused, nothing is overwritten yet.
    batch = followed(mix, batch)
    inplace = mix.mixer.inplace if batch.overwrite is None else batch.overwrite
    tables = (mix.partners, mix.blend_weights, mix.boxes)
    images = _kernels.mix(batch.images, *tables, dtype or batch.working_dtype, inplace)
    return batch._replace(images=images, overwrite=inplace or not images.requires_grad)


def _add_noise(noise: AddNoise, batch: Batch, _: Any) -> Batch:
    """Noise that was drawn as values, or that no kernel here can make from its seeds."""
    record("torch")
    images = to_working(batch.images)
    sigmas = per_sample(noise.sigmas.to(images.dtype), images)
    return batch.holding(torch.addcmul(images, noise.noise(images.dtype), sigmas))


def _add_polynomial(polynomial: AddPolynomial, batch: Batch, _: Any) -> Batch:
    curves = (polynomial.amounts[..., None] * polynomial.powers()).sum(1)
    return batch.holding(to_working(batch.images) + curves.to(batch.working_dtype)[:, None, None])


def _recolour(colours: Recolour, batch: Batch, _: Any) -> Batch:
    """A change of units, on samples that are not (C, H, W)."""
    planes = to_working(batch.images).reshape(*colours.matrix.shape, 1, -1)
    return batch.holding(recolour(planes, colours.matrix, colours.offset).view(batch.images.shape))


def _drop_pixels(dropout: DropPixels, batch: Batch, _: Any) -> Batch:
    return batch.holding(torch.where(dropout.mask(), 0, movable(batch.images)))


def _apply(operation: Average | Retouch | Smear, batch: Batch, dtype: torch.dtype | None) -> Batch:
    admit(batch.targets, operation)
    return batch.holding(operation.applied(batch.images, dtype))


def _paste(paste: PasteInstances, batch: Batch, _: Any) -> Batch:
    return paste.applied(batch)


def _call_function(call: CallFunction, batch: Batch, _: Any) -> Batch:
    admit(batch.targets, call)
    images = _scratch(batch)
    seed = batch.seed if call.seeds is None else int(call.seeds[0])
    with nullcontext() if seed is None else seeded(seed):
        result = call.function(images, call.drawn)
    if batch.targets and result.shape[2:] != images.shape[2:]:
        raise DimensionMismatchError(
            f"{call.name} resizes the images, and masks or instances cannot follow it. "
            "Use Crop or ResizedCrop."
        )
    # The result may be memory that the function keeps, so it is not for overwriting.
    return batch._replace(images=result, overwrite=False)


def _call_module(call: CallModule, batch: Batch, _: Any) -> Batch:
    keywords = {name: v for target in batch.targets for name, v in target.arguments().items()}
    with nullcontext() if batch.seed is None else seeded(batch.seed):
        images, *others = call.function(_scratch(batch), call.drawn, batch.labels, **keywords)
    labels = None if batch.labels is None else others.pop(0)
    shape = tuple(images.shape[1:])
    targets = tuple(old.holding(new, shape) for old, new in zip(batch.targets, others, strict=True))
    images = convert(images, batch.working_dtype)
    return batch._replace(images=images, labels=labels, targets=targets, overwrite=False)


def _scratch(batch: Batch) -> Tensor:
    """Float images that a user's code may change in place."""
    images = to_working(batch.images)
    return images.clone() if images is batch.images and not batch.overwrite else images


_RUNNERS: dict[type, Any] = {
    Mix: _mix,
    AddNoise: _add_noise,
    AddPolynomial: _add_polynomial,
    DropPixels: _drop_pixels,
    Recolour: _recolour,
    **dict.fromkeys((Average, Retouch, Smear), _apply),
    PasteInstances: _paste,
    CallFunction: _call_function,
    CallLinear: _call_function,
    CallModule: _call_module,
}
