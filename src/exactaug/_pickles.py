"""Pickles name the public classes. Those of earlier releases name the modules of their day, and
load through the one table here."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import torch

from ._stages.mixing import MixOutput
from ._stages.params import Params
from ._stages.stored_draws import upgraded_program

_DERIVED = "._pickles:_Derived"

# Each old module, with where its private classes are now. Its public ones are in `exactaug`.
_OLD_MODULES: dict[str, dict[str, str]] = {
    "_diagnosis.sensitivity": {},
    "_errors": {},
    "_fits.calibration": {"Calibration": _DERIVED},
    "_fits.features": {"Features": "._linear.features.base:Features"},
    "_fits.linear_model": {},
    "_fits.patches": {},
    "_kernels.adjustments": {"Code": _DERIVED},
    "_laws": dict.fromkeys(("Around", "Coin", "Distributed", "Integers"), _DERIVED),
    "_learning.backbone": {},
    "_learning.diagnosis": {},
    "_learning.features": {"Features": "._linear.features.base:Features"},
    "_learning.linear_model": {},
    "_moments.weighted_views": {},
    "_networks.backbone": {},
    "_operations.mixing": {"MixDraw": "._pickles:_Plain", "MixLaw": _DERIVED},
    "_randomness": {},
    "_stages.adjusting": {},
    "_stages.base": {},
    "_stages.batch": {"Frame": _DERIVED},
    "_stages.bending": {},
    "_stages.branching": {},
    "_stages.colour": {},
    "_stages.containers": {},
    "_stages.custom": {},
    "_stages.erase": {},
    "_stages.filters": {},
    "_stages.mix_law": {"MixDraw": "._pickles:_Plain", "MixLaw": _DERIVED},
    "_stages.mixing": {},
    "_stages.noise": {},
    "_stages.policies": {"Move": _DERIVED},
    "_stages.rearrange": {},
    "_stages.rectangles": {"RectangleLaw": _DERIVED},
    "_stages.resizing": {},
    "_stages.warps": {},
    "_tuning.search": {"Curve": "._linear.tuning.objective:Curve"},
    "_tuning.tune": {},
    "compat._choices": {"Either": ":OneOf", "MaybeColorJitter": ".compat.timm:MaybeColorJitter"},
    "compat._fitting": {"Fit": ".compat.timm:Fit"},
    "compat._one_image": {"Transform": ".compat.timm:Transform"},
    "compat._rand_augment": {"TimmRandAugment": ".compat.timm:TimmRandAugment"},
}


class _Derived:
    """Stands for what a stage had derived from its arguments, and derives anew when it loads."""

    def __init__(self, *fields: Any) -> None:
        pass


class _Plain:
    """Stands for a named tuple that is now a plain one."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


def _find(private: dict[str, str], name: str) -> Any:
    if name in private:
        return resolve_name(f"exactaug{private[name]}")
    if name[0].isupper():
        return getattr(sys.modules["exactaug"], name)
    raise AttributeError(name)


def publish(namespace: dict[str, Any]) -> None:
    """Have pickles name a public module's exports by that module."""
    for name in namespace["__all__"]:
        namespace[name].__module__ = namespace["__name__"]


def admit_old_pickles() -> None:
    Params._upgrade = staticmethod(upgraded_program)
    torch.serialization.add_safe_globals(
        [MixOutput, (MixOutput, "exactaug._stages.mixing.MixOutput")]
    )
    for old, private in _OLD_MODULES.items():
        module = sys.modules.setdefault(f"exactaug.{old}", ModuleType(f"exactaug.{old}"))
        vars(module)["__getattr__"] = partial(_find, private)
