"""The frozen function between the augmentation and a linear model."""

import math
import os
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.errors import InvalidArgumentError
from ..._core.modes import evaluating
from ..._networks.backbone import Backbone, Imprint, full_name
from ..._networks.calling import call, check_model
from .patches import Patches

_VALUES_AT_ONCE = 2**21


class Features:
    """Runs a function in eval mode, on a bounded number of images at a time, on its own device.

    A backbone given by name is loaded when it is first called, and must then be the one that was
    `fitted`, if that is known.
    """

    fitted: Imprint | None = None

    def __init__(self, function: Any) -> None:
        self.name: str | None = None
        function = Patches() if isinstance(function, str) and function == "patches" else function
        if isinstance(function, (str, os.PathLike)):
            self.name = full_name(function)
        else:
            check_model(function, "features")
            self.function = function
            if isinstance(function, Backbone) and not function.classifier:
                self.name = function.name

    @staticmethod
    def of(given: Any) -> "Features | None":
        return given if given is None or isinstance(given, Features) else Features(given)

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

    def __call__(self, images: Tensor) -> Tensor:
        if "function" not in vars(self):
            self.function.to(images.device)
        parameters = (
            self.function.parameters() if isinstance(self.function, nn.Module) else iter(())
        )
        device = next(parameters, images).device
        rows = max(1, _VALUES_AT_ONCE // math.prod(images.shape[1:]))
        with evaluating(self.function):
            parts = [
                call(self.function, part.to(device), "features") for part in images.split(rows)
            ]
        found = torch.cat(parts).reshape(len(images), -1).to(images.device)
        if not found.isfinite().all():
            raise InvalidArgumentError("features returned NaN or infinity. Check it and its input.")
        return found
