"""Our stages for the transforms that move pixels. Each function leaves the chance `p` aside."""

import itertools
from collections.abc import Callable
from typing import Any, NoReturn

from ..._core.errors import InvalidArgumentError
from ..._stages.base import Stage
from ..._stages.containers import OneOf
from ..._stages.foreign import twins
from ..._stages.geometry.affine import Rotate
from ..._stages.geometry.padding import Pad
from ..._stages.geometry.rearrange import ANCHORS, Crop, HorizontalFlip, VerticalFlip
from ..._stages.geometry.resize import Resize, ResizedCrop
from ..._stages.geometry.turns import Rotate90, Transpose
from .pixels import intensities

# By OpenCV's numbers. Its "area" is bilinear in a warp, and our resizes are antialiased as it is.
_INTERPOLATIONS = dict.fromkeys((0, 6), "nearest") | dict.fromkeys((1, 3, 5), "bilinear")
_INTERPOLATIONS[2] = "bicubic"
_PADDINGS = {0: "zeros", 1: "border", 2: "reflection", 3: "wrap", 4: "mirror"}
# For each of these arguments: the values that we can honour, and what to do about another.
_LIMITS: dict[str, tuple[tuple[Any, ...], str]] = {
    "interpolation": (tuple(_INTERPOLATIONS), "Use cv2.INTER_NEAREST, _LINEAR or _CUBIC"),
    "mask_interpolation": ((0, 6), "Leave it out, and pass what is to be blended as aligned="),
    "border_mode": (tuple(_PADDINGS), "Use another of OpenCV's borders"),
    "fill_mask": ((None, 0), "Leave it out, and pass mask_fill= to the call or to collate"),
    "rotate_method": (("largest_box",), 'Leave it out, and pass "polygons" for tight boxes'),
    "crop_border": ((False,), "Leave it out, and follow with a crop"),
    "fit_output": ((False,), "Leave it out, and pad the image first"),
    "keep_size": ((True,), "Leave it out"),
    "position": (tuple(ANCHORS), "Use ea.Crop(size, pad_if_needed=True) for a random place"),
    "pad_position": (tuple(ANCHORS), "Use ea.Crop(size, pad_if_needed=True) for a random place"),
    "mode": (("camera",), "Leave it out, or subclass ea.BendStage"),
}


def check_arguments(transform: Any) -> None:
    for argument, (honoured, advice) in _LIMITS.items():
        if getattr(transform, argument, honoured[0]) not in honoured:
            _refuse(transform, argument, advice)


def _refuse(transform: Any, argument: str, advice: str) -> NoReturn:
    raise InvalidArgumentError(
        f"albumentations' {type(transform).__name__} has {argument}="
        f"{getattr(transform, argument)!r}, which no stage here can honour. {advice}."
    )


def _interpolation(transform: Any) -> dict[str, Any]:
    return {"interpolation": _INTERPOLATIONS[transform.interpolation]}


def _border(transform: Any) -> dict[str, Any]:
    padding = _PADDINGS[transform.border_mode]
    return (
        {"fill": intensities(transform.fill)} if padding == "zeros" else {"padding_mode": padding}
    )


def _sampling(transform: Any) -> dict[str, Any]:
    return _interpolation(transform) | _border(transform)


def _affine(transform: Any) -> list[Stage]:
    in_pixels = transform.translate_px is not None
    shifts = transform.translate_px if in_pixels else transform.translate_percent
    options = _sampling(transform)
    for axis in "xy":
        shift = shifts[axis] if shifts else (0, 0)
        options[f"shift_{axis}"] = tuple(map(int, shift)) if in_pixels else shift
        options[f"shear_{axis}"] = transform.shear[axis] if any(transform.shear[axis]) else 0

    def ranges(axis: str) -> list[Any]:
        """A balanced scale shrinks as often as it enlarges."""
        low, high = transform.scale[axis]
        if not transform.balanced_scale:
            return [(low, high)]
        return [(low, 1)] * (low < 1) + [(1, high)] * (high > 1) or [(1, 1)]

    pairs = itertools.product(ranges("x"), [None] if transform.keep_ratio else ranges("y"))
    warps: list[Stage] = [
        twins.AlbumentationsAffine(
            transform.rotate, scale=across, scale_y=down, in_pixels=in_pixels, **options
        )
        for across, down in pairs
    ]
    return warps if len(warps) == 1 else [OneOf(warps)]


def _elastic(transform: Any) -> list[Stage]:
    bend = twins.AlbumentationsElastic(
        transform.alpha,
        transform.sigma,
        uniform=transform.noise_distribution == "uniform",
        same_dxdy=transform.same_dxdy,
        approximate=transform.approximate,
        **_sampling(transform),
    )
    return [bend]


def _grid(transform: Any) -> list[Stage]:
    options = {"normalized": transform.normalized, **_sampling(transform)}
    steps, amount = transform.num_steps, transform.distort_limit
    return [twins.AlbumentationsGridDistortion(steps, amount, **options)]


def _pad_if_needed(transform: Any) -> list[Stage]:
    at_least = transform.min_height or 1, transform.min_width or 1
    multiple = transform.pad_height_divisor or 1, transform.pad_width_divisor or 1
    sides: dict[str, Any] = {"at_least": at_least, "multiple": multiple}
    sides = {name: pair for name, pair in sides.items() if pair != (1, 1)}
    return [Pad(0, anchor=transform.position, **sides, **_border(transform))]


def _crop(kind: Callable[..., Stage]) -> Callable[[Any], list[Stage]]:
    def stages(transform: Any) -> list[Stage]:
        size = transform.height, transform.width
        if not transform.pad_if_needed:
            return [kind(size)]
        return [
            Pad(0, at_least=size, anchor=transform.pad_position, **_border(transform)),
            kind(size),
        ]

    return stages


def _max_size(fits: bool) -> Callable[[Any], list[Stage]]:
    def stages(transform: Any) -> list[Stage]:
        sizes = transform.max_size
        if sizes is None and None in transform.max_size_hw:
            _refuse(transform, "max_size_hw", "State both sides")
        if not isinstance(sizes, (list, tuple)):
            sizes = [sizes or transform.max_size_hw]
        options = {"fits": fits, **_interpolation(transform)}
        resizes: list[Stage] = [twins.AlbumentationsResize(size, **options) for size in sizes]
        return resizes if len(resizes) == 1 else [OneOf(resizes)]

    return stages


def _random_scale(transform: Any) -> list[Stage]:
    factors = tuple(1 + end for end in transform.scale_limit)
    return [twins.AlbumentationsRandomScale(factors, **_interpolation(transform))]


FLIPS: dict[str, Callable[[float], Stage]] = {
    "HorizontalFlip": HorizontalFlip,
    "VerticalFlip": VerticalFlip,
    "Transpose": Transpose,
}
"""These take the chance themselves."""

TRANSLATIONS: dict[str, Callable[[Any], list[Stage]]] = {
    "RandomRotate90": lambda it: [Rotate90()],
    **dict.fromkeys(("D4", "SquareSymmetry"), lambda it: [Rotate90(), HorizontalFlip()]),
    "Resize": lambda it: [Resize((it.height, it.width), **_interpolation(it))],
    "LongestMaxSize": _max_size(fits=True),
    "SmallestMaxSize": _max_size(fits=False),
    "RandomScale": _random_scale,
    "RandomCrop": _crop(Crop),
    "CenterCrop": _crop(twins.AlbumentationsCenterCrop),
    "RandomResizedCrop": lambda it: [
        ResizedCrop(it.size, it.scale, it.ratio, **_interpolation(it))
    ],
    "Pad": lambda it: [Pad(it.padding, **_border(it))],
    "PadIfNeeded": _pad_if_needed,
    "Rotate": lambda it: [Rotate(it.limit, **_sampling(it))],
    **dict.fromkeys(("Affine", "ShiftScaleRotate"), _affine),
    "Perspective": lambda it: [twins.AlbumentationsPerspective(it.scale, **_sampling(it))],
    "ElasticTransform": _elastic,
    "GridDistortion": _grid,
    "OpticalDistortion": lambda it: [
        twins.AlbumentationsOpticalDistortion(it.distort_limit, **_sampling(it))
    ],
}
