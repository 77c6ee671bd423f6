"""The stage that calls another library's transform."""

import copy
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.scale import Scale
from ..._core.tensors import IMAGE_DTYPES
from ..._ops import steps
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.seeding import seeded
from ..._ops.whole import as_bytes
from ..base import Stage
from ..custom import Function
from ..geometry.rearrange import CenterCrop
from ..geometry.resize import ResizedCrop
from ..ranges import Demand, Values
from .known import (
    ALBUMENTATIONS,
    COLOURS,
    OF_ANY_RANGE,
    POLICIES,
    advice_for,
    is_a,
    is_for_bytes,
    leaves_of,
    library_of,
    name_of,
    result_dtype,
)


class Foreign(Function):
    """Another library's transform. It gets one sample at a time, with a seed of that sample's own,
    and in the dtype that it would have got there."""

    _takes_any_rank = False
    fn: Any
    __module__ = "exactaug.compat"  # the public name, for pickles
    _repeats = 8

    def _configure(self) -> None:
        super()._configure()
        leaves = leaves_of(self.fn)
        names = {name_of(leaf) for leaf in leaves}
        self._advice = advice_for(self.fn) if name_of(self.fn) else ""
        self._is_by_sample = not self.moves and "" not in names
        self._is_numpy = library_of(self.fn) == ALBUMENTATIONS
        self._wants_bytes = any(map(is_for_bytes, leaves))
        if self._is_numpy:
            self._wants_floats = False
            self._clamps = bool(names - OF_ANY_RANGE)
        else:
            self._wants_floats = bool(names & {"GaussianNoise", "LinearTransformation"})
            self._clamps = bool(names & (COLOURS | POLICIES))
        conversions = [dtype for dtype in map(result_dtype, leaves) if dtype]
        self._gives = conversions[-1] if conversions else None
        if self._gives not in (None, *IMAGE_DTYPES):
            raise InvalidArgumentError(f"{self!r} gives {self._gives}. Ask for uint8 or floats.")

    def _scale_after(self, scale: Scale) -> Scale:
        return scale.converted(self._gives) if self._gives else scale

    def _takes_bytes(self, scale: Scale) -> bool:
        return self._wants_bytes or (scale.dtype == torch.uint8 and not self._wants_floats)

    def _values_after(self, values: Values, demands: list[Demand], spec: Spec) -> list[Values]:
        if not self._is_training(spec) and self._is_named_random():
            return [values]
        if self._clamps or self._takes_bytes(values.scale):
            demands.append(Demand(type(self.fn).__name__, values))
        (end,) = super()._values_after(values, demands, spec)
        return [end._replace(scale=self._scale_after(values.scale))]

    def _is_named_random(self) -> bool:
        name = name_of(self.fn)
        if name == "RandomShortestSize":
            return len(self.fn.min_size) > 1
        return name.startswith("Random") or name in POLICIES or getattr(self.fn, "p", 1) != 1

    def _is_off(self, spec: Spec) -> bool:
        return not self._is_training(spec) and (self._is_named_random() or self._varies(spec))

    def _stand_in(self) -> Stage | None:
        """Our crop, which in eval mode gives the same size."""
        for leaf in leaves_of(self.fn):
            if is_a(leaf, "RandomResizedCrop"):
                return ResizedCrop(tuple(leaf.size), tuple(leaf.scale), tuple(leaf.ratio))
            if is_a(leaf, "RandomCrop"):
                return CenterCrop(tuple(leaf.size))
        return None

    def _tried(self, spec: Spec) -> Spec:
        if name_of(self.fn) in ("RandomCrop", "RandomResizedCrop"):  # which spares a trial
            return spec.shaped((spec.shape[0], *self.fn.size))
        is_idle = self._is_off(spec) and not self._stand_in()
        return spec if is_idle else super()._tried(spec)

    def _when_off(self, spec: Spec) -> Program:
        crop = self._stand_in()
        if crop is None:
            return []
        step = crop._step(spec._replace(training=False))
        return steps.sample(step, Source(spec.samples, spec.device))

    def _draw(self, source: Source, spec: Spec) -> Any:
        return source.seeds() if self._is_training(spec) else ()

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        if isinstance(drawn, Tensor):
            return self._calling(spec, (drawn,))
        if self._is_off(spec):
            return self._when_off(spec)
        return self._calling(spec, ())

    def _is_misread(self, spec: Spec) -> bool:
        return Stage._is_misread(self, spec)

    def _applied(self, fn: Any, images: Tensor, values: Any, spec: Spec) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._one_by_one)(fn, images, values, spec)
        return self._one_by_one(fn, images, values, spec)

    def _one_by_one(self, fn: Any, images: Tensor, values: Any, spec: Spec) -> Tensor:
        if self._takes_bytes(spec.scale):
            images = as_bytes(images)
        seeds = values[0].tolist() if values else [None] * len(images)
        one = _on_tensor
        if self._is_numpy:
            one = _on_array
            # Threads may share it, and a seed replaces its generators and those of its members.
            fn = copy.deepcopy(fn) if hasattr(fn, "transforms") else copy.copy(fn)
        results = [one(fn, image, seed) for image, seed in zip(images, seeds, strict=True)]
        if len({getattr(each, "shape", None) for each in results}) > 1:
            raise DimensionMismatchError(
                f"{self!r} gives each sample a size of its own, so they form no batch. Use "
                "ea.ResizedCrop or ea.Zoom, which keep one size."
            )
        return torch.stack(results) if isinstance(results[0], Tensor) else results[0]

    def __repr__(self) -> str:
        return self._text_of("fn")


def _on_tensor(transform: Any, image: Tensor, seed: int | None) -> Any:
    with nullcontext() if seed is None else seeded(seed):
        if name_of(transform) != "RandomOrder":
            return transform(image)
        for place in torch.randperm(len(transform.transforms)):  # v1 would shuffle with `random`
            image = transform.transforms[int(place)](image)
        return image


def _on_array(transform: Any, image: Tensor, seed: int | None) -> Tensor:
    transform.set_random_seed(int(torch.randint(2**52, ())) if seed is None else seed)
    narrow = image.detach().float() if image.is_floating_point() else image
    array = transform(image=narrow.permute(1, 2, 0).contiguous().cpu().numpy())["image"]
    result = torch.from_numpy(array.reshape(*array.shape[:2], -1).copy())
    return result.permute(2, 0, 1).to(image.device)
