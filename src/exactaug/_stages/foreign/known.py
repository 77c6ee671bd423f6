"""What is known of another library's transform from its class and its attributes."""

from typing import Any

import torch

VISION = "torchvision.transforms"
ALBUMENTATIONS = "albumentations"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# torchvision's transforms, and the few of albumentations that are not `ImageOnlyTransform`s.
POLICIES = _names("AutoAugment RandAugment TrivialAugmentWide AugMix")
COLOURS = _names("""ColorJitter RandomPhotometricDistort RandomEqualize RandomInvert JPEG
    RandomPosterize RandomSolarize RandomAutocontrast RandomAdjustSharpness""")
OF_ANY_RANGE = _names("""Grayscale RandomGrayscale RGB RandomChannelPermutation GaussianBlur
    GaussianNoise RandomErasing ToDtype CoarseDropout GridDropout Erasing XYMasking PixelDropout
    ChannelDropout ChannelShuffle Normalize ToFloat""")
IDLE = _names("""ToImage PILToTensor ToPureTensor Identity SanitizeBoundingBoxes SanitizeKeyPoints
    ClampBoundingBoxes ClampKeyPoints ToTensorV2 NoOp""")

# For a part of the name of a transform that moves pixels, the stage to use in its place.
_OUR_STAGES = {
    **{name: name for name in ("HorizontalFlip", "VerticalFlip", "Transpose", "Rotate90")},
    **{name: name for name in ("ResizedCrop", "CenterCrop", "IoUCrop", "ZoomOut", "ScaleJitter")},
    **{name: name for name in ("GridDistortion", "OpticalDistortion", "Perspective", "Elastic")},
    **{name: name for name in ("RandAugment", "AutoAugment", "TrivialAugment", "Mosaic")},
    **{name: name for name in ("RandomScale", "Pad", "Resize", "Affine")},
    "SizedCrop": "ResizedCrop",
    "Crop": "Crop",
    "Size": "Resize",
    "ShiftScale": "Affine",
    "Rotat": "Rotate",
}


def advice_for(transform: Any) -> str:
    """What to use in the place of a transform that moves pixels."""
    names = [type(leaf).__name__ for leaf in leaves_of(transform)]
    if any("BBox" in name or "NonEmptyMask" in name for name in names):
        return (
            "No stage here crops just so. The nearest is ea.IoUCrop, which keeps some of the boxes "
            "in view, with a Resize after it."
        )
    ours = [stage for name in names for part, stage in _OUR_STAGES.items() if part in name]
    if ours:
        return f"Use ea.{ours[0]} in its place, and compare their arguments."
    return (
        "Subclass ea.WarpStage for it if it is affine, and otherwise ea.BendStage. A function that "
        "moves nothing becomes a stage as ea.Function(fn, moves=False)."
    )


def library_of(transform: Any) -> str | None:
    """`VISION` or `ALBUMENTATIONS`, also for a user's subclass of one of their transforms."""
    modules = [kind.__module__ for kind in type(transform).__mro__]
    for library in (VISION, ALBUMENTATIONS):
        if any(module.startswith(library) for module in modules):
            return library
    return None


def name_of(transform: Any) -> str:
    """Its class's name. That of a user's subclass, which may do anything, is empty."""
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith((VISION, ALBUMENTATIONS)) else ""


def is_a(transform: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(transform).__mro__)


def leaves_of(transform: Any) -> list[Any]:
    """The transforms inside a container, however deep, or else the transform itself."""
    members = getattr(transform, "transforms", None)
    if members is None:
        return [transform]
    return [leaf for member in members for leaf in leaves_of(member)]


def result_dtype(transform: Any) -> Any:
    """What it turns an image into, if it is a conversion."""
    name = name_of(transform)
    dtype = getattr(transform, "dtype", None)
    if isinstance(dtype, dict):  # `ToDtype` may have one for each type
        by_type = {getattr(key, "__name__", key): value for key, value in dtype.items()}
        dtype = by_type.get("Image", by_type.get("Tensor", by_type.get("others")))
    if name in ("ToDtype", "ConvertImageDtype"):
        return dtype
    if name == "FromFloat":
        return getattr(torch, str(dtype), dtype)
    if name in ("Normalize", "ToFloat", "LinearTransformation"):
        return torch.float32
    return None


def is_for_bytes(transform: Any) -> bool:
    """Whether it refuses floats, or has a fill or a threshold on the scale of 255."""
    name = name_of(transform)
    is_v1 = ".v2." not in type(transform).__module__
    if name == "JPEG" or (is_v1 and name in {*POLICIES, "RandomEqualize", "RandomPosterize"}):
        return True
    levels: list[Any] = []
    for argument in ("fill", "threshold"):
        value = getattr(transform, argument, None)
        levels += value if isinstance(value, (list, tuple)) else [value]
    return any(isinstance(level, (int, float)) and level > 1 for level in levels)
