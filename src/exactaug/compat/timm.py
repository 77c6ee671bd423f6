"""timm's `create_transform`, `Mixup`, `FastCollateMixup` and `mixup_target`, on exactaug's kernels.

In mixing, as in timm, a sample's partner is its mirror in the batch, and draws come from NumPy's
global generator.
"""

from typing import TYPE_CHECKING, Any

from ._timm.mixup import Mixup, mixup_target
from ._timm.one_image import Transform
from ._timm.policies import TimmAugMix, TimmAutoAugment, TimmBlur
from ._timm.rand_augment import TimmRandAugment
from ._timm.stages import Fit, MaybeColorJitter
from ._timm.transform import create_transform

if TYPE_CHECKING:
    from ._timm.fast_collate import FastCollateMixup

__all__ = ["FastCollateMixup", "Mixup", "create_transform", "mixup_target"]
# Pickles name these by this module.
_POLICIES = TimmRandAugment, TimmAutoAugment, TimmAugMix, TimmBlur
for _each in (create_transform, Transform, Fit, MaybeColorJitter, *_POLICIES, Mixup, mixup_target):
    _each.__module__ = __name__


def __getattr__(name: str) -> Any:
    """Only `FastCollateMixup` needs timm, which takes seconds to import."""
    if name != "FastCollateMixup":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._timm.fast_collate import FastCollateMixup

    return FastCollateMixup
