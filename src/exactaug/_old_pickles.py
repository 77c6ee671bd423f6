"""Users' checkpoints name the modules that classes were in when they were saved."""

import sys
from importlib import import_module

from ._stages import filters
from ._stages.resizing import ResizedCrop

_MOVED = {
    "_learning.backbone": "_networks.backbone",
    "_learning.diagnosis": "_diagnosis.sensitivity",
    "_learning.features": "_fits.features",
    "_learning.linear_model": "_fits.linear_model",
    "_stages.batch": "_operations.base",
    "_stages.mix_law": "_operations.mixing",
}
# A partial or a configuration may hold one of the public functions.
_MOVED |= {
    f"_learning.{name}": "" for name in ("accuracy", "expectation", "fit", "outputs", "taylor")
}
_MOVED["_learning"] = ""

# Classes that left a module which still exists.
filters.ResizedCrop = ResizedCrop  # type: ignore[attr-defined]

for old, new in _MOVED.items():
    sys.modules[f"exactaug.{old}"] = import_module(f"exactaug.{new}".rstrip("."))
