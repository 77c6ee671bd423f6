"""The frozen function between the augmentation and a linear model."""

import copy
import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.errors import InvalidArgumentError
from ..._core.modes import evaluating
from ..._core.tensors import to_working
from ..._networks.backbone import Backbone, Imprint, full_name, without_revision
from ..._networks.calling import call, check_function
from .patches import Patches

_USUAL_VIEWS = 16
_VALUES_AT_ONCE, _MOST_REMEMBERED = 2**21, 2**26


class Features:
    """Runs a function in eval mode, on a bounded number of images at a time, on its own device.

    A backbone given by name is loaded when it is first called, and must then be the one that was
    `fitted`, if that is known.
    """

    fitted: Imprint | None = None
    usual_views = _USUAL_VIEWS
    _memory: dict[bytes, Tensor] | None = None

    def __init__(self, function: Any) -> None:
        self.name: str | None = None
        function = Patches() if isinstance(function, str) and function == "patches" else function
        if isinstance(function, (str, os.PathLike)):
            self.name = full_name(function)
        else:
            check_function("features", function)
            self.function = function
            if isinstance(function, Backbone) and not function.classifier:
                self.name = function.name

    @staticmethod
    def of(given: Any) -> "Features | None":
        if given is None or (isinstance(given, str) and given == "pixels"):
            return None
        return given if isinstance(given, Features) else Features(given)

    @property
    def plain_name(self) -> str | None:
        """The backbone's name for notes and figures. A model's file keeps the whole `name`."""
        return self.name and without_revision(self.name)

    @property
    def given(self) -> Any:
        """The function, or the name of a backbone that is not loaded yet."""
        return vars(self).get("function", self.name)

    @property
    def patches(self) -> Patches | None:
        return self.given if isinstance(self.given, Patches) else None

    @property
    def imprint(self) -> Imprint | None:
        loaded = self.name and isinstance(self.given, Backbone) and self.given._imprint
        return Imprint(*loaded) if loaded else self.fitted

    @cached_property
    def function(self) -> Any:
        backbone = Backbone(str(self.name))
        if self.fitted:
            backbone._become(self.fitted)
        return backbone

    def at_most(self, side: int) -> "Features":
        """Cheaper ones, if a backbone scales its input to more than this."""
        if not (isinstance(self.given, Backbone) and (self.given.size or 0) > side):
            return self
        backbone = copy.copy(self.given)
        backbone.size = side
        return Features(backbone)

    def __call__(self, images: Tensor) -> Tensor:
        if (memory := self._memory) is None or images.requires_grad:
            return self._computed(images)
        keys = [_key(each) for each in images]
        new = {key: row for row, key in enumerate(keys) if key not in memory}
        found = dict(
            zip(new, self._computed(images[[*new.values()]]).cpu() if new else (), strict=True)
        )
        rows = torch.stack([found[key] if key in found else memory[key] for key in keys])
        if len(memory) * rows.shape[1] < _MOST_REMEMBERED:
            memory |= found
        return rows.to(images.device)

    def _computed(self, images: Tensor) -> Tensor:
        if "function" not in vars(self):
            self.function.to(images.device)
        parameters = (
            self.function.parameters() if isinstance(self.function, nn.Module) else iter(())
        )
        device = next(parameters, images).device
        size = self.function.size if isinstance(self.function, Backbone) else None
        rows = max(1, _VALUES_AT_ONCE // (3 * size**2 if size else math.prod(images.shape[1:])))
        with evaluating(self.function):
            parts = [
                call(self.function, part.to(device), "features") for part in images.split(rows)
            ]
        found = torch.cat(parts).reshape(len(images), -1).to(images.device)
        if not found.isfinite().all():
            raise InvalidArgumentError("features returned NaN or infinity. Check it and its input.")
        return found


def usual_views(features: Features | None) -> int:
    return features.usual_views if features else _USUAL_VIEWS


@contextmanager
def remembering(features: Any) -> Iterator[None]:
    """Within it, a named backbone computes no image twice. Telling an image again costs under a
    hundredth of that."""
    if not (isinstance(features, Features) and features.name) or features._memory is not None:
        yield
        return
    features._memory = {}
    try:
        yield
    finally:
        features._memory = None


def _key(image: Tensor) -> bytes:
    """The routes from bytes to floats differ in the last bit. This many levels forgive that, and
    keep all of 16 bits apart."""
    levels = (to_working(image).float().cpu() * 65535).round_().contiguous()
    return hashlib.sha256(levels.numpy().data).digest() + str(tuple(image.shape)).encode()
