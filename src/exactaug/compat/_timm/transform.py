"""From the arguments of timm's `create_transform` to stages."""

import math
from collections.abc import Sequence
from typing import Any

from ..._core.checks import (
    integer,
    interval,
    is_number,
    numbers,
    option,
    plain,
    positive,
    probability,
)
from ..._core.errors import InvalidArgumentError
from ..._kernels.taps import INTERPOLATIONS
from ..._stages.base import Stage
from ..._stages.colour.adjust import Clamp, ColorJitter
from ..._stages.colour.linear import Grayscale, Normalize
from ..._stages.containers import Compose, OneOf
from ..._stages.corrupt import Erase, GaussianBlur
from ..._stages.geometry.base import read_size
from ..._stages.geometry.rearrange import CenterCrop, HorizontalFlip, VerticalFlip
from ..._stages.geometry.resize import Resize, ResizedCrop
from .one_image import Transform
from .policies import read_policy
from .stages import Fit, MaybeColorJitter

Size = tuple[int, int]
_MOST_ERASURES = 16


def create_transform(
    input_size: int | Sequence[int] = 224,
    is_training: bool = False,
    no_aug: bool = False,
    train_crop_mode: str | None = None,
    scale: tuple[float, float] | None = None,
    ratio: tuple[float, float] | None = None,
    hflip: float = 0.5,
    vflip: float = 0.0,
    color_jitter: float | Sequence[float] | None = 0.4,
    color_jitter_prob: float | None = None,
    grayscale_prob: float = 0.0,
    gaussian_blur_prob: float = 0.0,
    auto_augment: str | None = None,
    interpolation: str = "bilinear",
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    re_prob: float = 0.0,
    re_mode: str = "const",
    re_count: int = 1,
    re_num_splits: int = 0,
    crop_pct: float | None = None,
    crop_mode: str | None = None,
    crop_border_pixels: int | None = None,
    tf_preprocessing: bool = False,
    use_prefetcher: bool = False,
    normalize: bool = True,
    separate: bool = False,
    naflex: bool = False,
    patch_size: int | tuple[int, int] = 16,
    max_seq_len: int = 576,
    patchify: bool = False,
    patchify_channels_last: bool = True,
    patchify_flatten: bool = True,
) -> Any:
    """timm's pipeline for training or evaluation, as a `Compose`; with `separate`, as three.

    The arguments and the distributions are timm's, and what exactaug lacks raises
    `InvalidArgumentError`. A Pillow image gives a normalised float32 (C, H, W) tensor, or a uint8
    one with `use_prefetcher` or `normalize=False`. Paths, bytes, tensors and lists of them work
    too.

    Args:
        input_size: The output's side, (height, width) or (C, height, width), in pixels.
        is_training: Whether to build the random pipeline for training. The one for evaluation
            resizes, cuts the centre and normalises, and ignores the arguments that augment.
        no_aug: With `is_training`, it leaves only a resize, a central crop and the normalisation.
        train_crop_mode: Only None and "rrc" are taken, and both mean a random resized crop.
        scale: The least and the greatest share of the image's area that this crop takes. By default
            they are (0.08, 1).
        ratio: Its least and greatest width over height. By default they are (3/4, 4/3).
        hflip: The chance of a horizontal flip.
        vflip: The chance of a vertical flip.
        color_jitter: `ColorJitter`'s strengths: one number for brightness, contrast and saturation,
            three for them in turn, or four with the hue. It is off beside any `auto_augment` but
            "3a".
        color_jitter_prob: The chance that the colours are jittered. By default they always are.
        grayscale_prob: The chance that an image turns grey.
        gaussian_blur_prob: The chance of a blur, with a σ from 0.1 to 2 pixels.
        auto_augment: A policy in timm's notation, such as "rand-m9-mstd0.5-inc1". It begins with
            "rand", "augmix", "v0", "v0r", "original", "originalr" or "3a".
        interpolation: "nearest", "bilinear" or "bicubic". In training it may be "random", for one
            of the last two.
        mean: Each channel's mean for the normalisation, from 0 to 1. It also fills what warps and
            borders leave empty.
        std: Each channel's standard deviation for the normalisation.
        re_prob: The chance of random erasing, which follows the normalisation.
        re_mode: What is put in an erased box: "const" for zeros, or "pixel" for normal noise.
        re_count: The most erased boxes, up to 16. Their number is uniform from 1, and they share
            the area.
        re_num_splits: It has no effect.
        crop_pct: In evaluation, the share of the resized image's sides that the central crop keeps.
            By default it is 0.875.
        crop_mode: How evaluation resizes before that crop. "center", the default, keeps the
            proportions and covers the size, "squash" stretches to it, and "border" fits inside it
            and pads.
        crop_border_pixels: In evaluation, how many pixels are first trimmed from each edge.
        tf_preprocessing: True is refused, since TensorFlow's preprocessing is not offered.
        use_prefetcher: Whether to return uint8, neither normalised nor erased, for timm's
            prefetching loader to finish.
        normalize: With False the result is likewise uint8, and neither normalised nor erased.
        separate: Whether to return three pipelines for training: the crop and flips, the changes of
            colour, and the rest.
        naflex: True is refused, since NaFlex's variable sizes are not offered.
        patch_size: It has no effect, since it is for `naflex`.
        max_seq_len: It has no effect, since it is for `naflex`.
        patchify: True is refused, since images are not cut into patches.
        patchify_channels_last: It has no effect, since it is for `patchify`.
        patchify_flatten: It has no effect, since it is for `patchify`.

    >>> transform = create_transform(32, is_training=True, auto_augment="rand-m9-mstd0.5-inc1")
    >>> transform([torch.zeros(3, 40, 50).byte(), torch.zeros(3, 60, 45).byte()]).shape
    torch.Size([2, 3, 32, 32])
    """
    lacking = {"tf_preprocessing": tf_preprocessing, "naflex": naflex, "patchify": patchify}
    for name, value in lacking.items():
        if value:
            raise _lacking(name, value, "Leave it off")
    given, interpolation = plain(input_size), plain(interpolation)
    given = given[-2:] if isinstance(given, tuple) else given
    size = read_size("input_size", given)
    ending: list[Stage] = [] if use_prefetcher or not normalize else [Normalize(mean, std)]

    if is_training and not no_aug:
        option("interpolation", interpolation, (*INTERPOLATIONS, "random"))
        if train_crop_mode not in (None, "", "rrc"):
            raise _lacking("train_crop_mode", train_crop_mode, "Pass 'rrc'")
        framing = [_random_crop(size, scale, ratio, interpolation), *_flips(hflip, vflip)]
        framing += _saturation(interpolation)
        changes = (
            [read_policy(auto_augment, interpolation, _in_levels(mean))] if auto_augment else []
        )
        if not auto_augment or auto_augment.startswith("3a"):
            changes += _jitter(color_jitter, color_jitter_prob)
        changes += _grey_and_blur(grayscale_prob, gaussian_blur_prob)
        ending += _erasure(re_prob, re_mode, re_count) if ending else []
        if separate:
            return Compose(framing), Compose(changes), Compose(ending)
        return Transform([*framing, *changes, *ending])

    if separate:
        raise InvalidArgumentError("separate is for training. Pass is_training, and not no_aug.")
    if is_training and interpolation == "random":
        interpolation = "bilinear"
    option("interpolation", interpolation, INTERPOLATIONS)
    if is_training:
        framing = [Resize(given, interpolation=interpolation), CenterCrop(size)]
    else:
        framing = _central_crop(size, crop_pct, crop_mode, crop_border_pixels, interpolation, mean)
    return Transform([*framing, *_saturation(interpolation), *ending])


def _lacking(name: str, value: Any, remedy: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name} is {value!r}, which exactaug lacks. {remedy}, or use timm's create_transform."
    )


def _in_levels(mean: Any) -> tuple[float, ...]:
    """The mean colour as timm fills with it, in whole bytes."""
    return tuple([min(max(round(255 * each), 0), 255) / 255 for each in numbers("mean", mean)])


def _saturation(interpolation: str) -> list[Stage]:
    """The cubic overshoots, which Pillow's bytes cannot. This stands after the crops and flips, so
    that those become part of the resize."""
    return [Clamp()] if interpolation in ("bicubic", "random") else []


def _sometimes(chance: float, *stages: Stage) -> Stage:
    """With `chance`, one of the stages."""
    return OneOf([*stages, Compose([])], [*[chance / len(stages)] * len(stages), 1 - chance])


def _central_crop(
    size: Size, share: Any, mode: Any, border: Any, interpolation: str, mean: Any
) -> list[Stage]:
    share = positive("crop_pct", share or 0.875)
    mode = option("crop_mode", mode or "center", ("center", "squash", "border"))
    trim = integer("crop_border_pixels", border or 0, 0)
    larger: Any = read_size("input_size / crop_pct", [math.floor(side / share) for side in size])
    rule = {"center": "cover", "squash": "resize", "border": "inside"}[mode]
    if mode == "center" and larger[0] == larger[1]:  # timm then rounds the longer side down
        larger, rule = larger[0], "resize"
    crop = CenterCrop(size, fill=_in_levels(mean) if mode == "border" else 0)
    if rule == "resize" and not trim:
        return [Resize(larger, interpolation=interpolation), crop]
    return [Fit(larger, rule=rule, trim=trim, interpolation=interpolation), crop]


def _random_crop(size: Size, scale: Any, ratio: Any, interpolation: str) -> Stage:
    scale = interval("scale", plain(scale) or (0.08, 1))
    ratio = interval("ratio", plain(ratio) or (3 / 4, 4 / 3))
    if interpolation == "random":
        return OneOf([_random_crop(size, scale, ratio, each) for each in ("bilinear", "bicubic")])
    return ResizedCrop(size, scale, ratio, interpolation=interpolation)


def _flips(across: float, down: float) -> list[Stage]:
    flips = (HorizontalFlip, "hflip", across), (VerticalFlip, "vflip", down)
    return [flip(chance) for flip, name, chance in flips if probability(name, chance)]


def _jitter(strengths: Any, chance: float | None) -> list[Stage]:
    strengths = plain(0 if strengths is None else strengths)
    strengths = (strengths,) * 3 if is_number(strengths) else strengths
    if not isinstance(strengths, tuple) or len(strengths) not in (3, 4):
        raise InvalidArgumentError(
            f"color_jitter is {strengths!r}. Pass one number, or those for brightness, contrast, "
            "saturation and perhaps hue."
        )
    if not any(strengths):
        return []
    if chance is None:
        return [ColorJitter(*strengths)]
    return [MaybeColorJitter(*strengths, p=probability("color_jitter_prob", chance))]


def _grey_and_blur(grey: float | None, blur: float | None) -> list[Stage]:
    stages: list[Stage] = [Grayscale(probability("grayscale_prob", grey))] if grey else []
    if blur:
        stages.append(_sometimes(probability("gaussian_blur_prob", blur), GaussianBlur((0.1, 2))))
    return stages


def _erasure(chance: float, mode: Any, most: Any) -> list[Stage]:
    if not probability("re_prob", chance):
        return []
    if (kind := str(mode).lower() or "const") not in ("const", "pixel"):
        raise _lacking("re_mode", mode, "Pass 'const' or 'pixel'")
    most = integer("re_count", most or 1, 1, _MOST_ERASURES)

    def erase(p: float, count: int) -> Stage:
        """One of `count` boxes, which share the area."""
        value = "random" if kind == "pixel" else 0
        return Erase(p, (0.02 / count, 1 / 3 / count), (0.3, 1 / 0.3), value)

    if most == 1:
        return [erase(chance, 1)]
    counts = range(1, most + 1)
    return [_sometimes(chance, *[Compose([erase(1, n) for _ in range(n)]) for n in counts])]
