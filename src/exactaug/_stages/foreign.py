"""Transforms of torchvision and albumentations as stages. Neither library is imported here."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.tensors import IMAGE_DTYPES, convert
from .._ops import steps
from .._ops.operation import Program, Spec
from .._ops.randomness import Source
from .._ops.seeding import seeded
from .base import Stage
from .colour.linear import Normalize
from .custom import Function
from .geometry.rearrange import CenterCrop
from .geometry.resize import ResizedCrop
from .ranges import Note, Scaling

VISION, ALBUMENTATIONS = "torchvision.transforms", "albumentations"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# torchvision's transforms, and the few of albumentations that are not `ImageOnlyTransform`s.
_POLICIES = _names("AutoAugment RandAugment TrivialAugmentWide AugMix")
_COLOURS = _names("""ColorJitter RandomPhotometricDistort RandomEqualize RandomInvert JPEG
    RandomPosterize RandomSolarize RandomAutocontrast RandomAdjustSharpness""")
_OF_ANY_RANGE = _names("""Grayscale RandomGrayscale RGB RandomChannelPermutation GaussianBlur
    GaussianNoise RandomErasing ToDtype CoarseDropout GridDropout Erasing XYMasking PixelDropout
    ChannelDropout ChannelShuffle Normalize ToFloat""")
_IDLE = _names("""ToImage PILToTensor ToPureTensor Identity SanitizeBoundingBoxes SanitizeKeyPoints
    ClampBoundingBoxes ClampKeyPoints ToTensorV2 NoOp""")
_OURS = {
    "HorizontalFlip": "HorizontalFlip",
    "VerticalFlip": "VerticalFlip",
    "Rotate90": "Rotate90",
    "ResizedCrop": "ResizedCrop",
    "SizedCrop": "ResizedCrop",
    "CenterCrop": "CenterCrop",
    "Crop": "Crop",
    "Pad": "Crop with padding",
    "Size": "Resize",
    "Resize": "Resize",
    "ShiftScale": "Affine",
    "Rotate": "Rotate",
    "Perspective": "Perspective",
    "Elastic": "Elastic",
    "Distortion": "Elastic",
}


def library(transform: Any) -> str | None:
    modules = [kind.__module__ for kind in type(transform).__mro__]
    return next((x for x in (VISION, ALBUMENTATIONS) for m in modules if m.startswith(x)), None)


def _name(transform: Any) -> str:
    """Empty for a user's subclass, which may do anything."""
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith((VISION, ALBUMENTATIONS)) else ""


def _is_a(transform: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(transform).__mro__)


def _leaves(transform: Any) -> list[Any]:
    inside = getattr(transform, "transforms", None)
    return [transform] if inside is None else [leaf for each in inside for leaf in _leaves(each)]


def adopted(transform: Any, compose: Any, maybe: Any, one_of: Any) -> Stage | None:
    """The stage for another library's transform. Its containers and conversions become ours, so
    that eval mode, the output's dtype and the moments see through them."""
    if type(transform) is nn.Sequential and any(map(library, transform.modules())):
        return compose(transform)
    if not (home := library(transform)):
        return None
    name, chance = _name(transform), getattr(transform, "p", 1)
    if _is_a(transform, "MixUp", "CutMix"):
        raise InvalidArgumentError(
            f"torchvision's {type(transform).__name__} takes a batch with its labels, which a "
            "stage among others is not given. Use ea.MixUp or ea.CutMix."
        )
    if name in ("Compose", "Sequential", "RandomApply"):
        inside = compose(transform.transforms)
        return inside if chance == 1 and name != "RandomApply" else maybe(inside, chance)
    if name == "RandomChoice":
        return one_of(transform.transforms, chance)
    if name in _IDLE:
        return compose([])
    if name in ("ToTensor", "ToPILImage"):
        return compose([], torch.float32 if name == "ToTensor" else torch.uint8)
    if name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale):
        return compose([], _target_dtype(transform))
    if name == "Normalize" and home == VISION:
        return Normalize(*[torch.as_tensor(x).tolist() for x in (transform.mean, transform.std)])
    is_standard = name == "Normalize" and transform.normalization == "standard"
    if is_standard and (transform.max_pixel_value, chance) == (255, 1):
        stage = Normalize(transform.mean, transform.std)
        stage._needs_unit = True  # ours leaves floats of 0…255 on that scale
        return stage
    leaves = _leaves(transform)
    for leaf in leaves if home == ALBUMENTATIONS else ():
        _check_albumentations(leaf)
    in_place = _COLOURS | _OF_ANY_RANGE
    return Foreign(
        transform, moves=home == VISION and any(_name(x) not in in_place for x in leaves)
    )


def _check_albumentations(transform: Any) -> None:
    name = type(transform).__name__
    if not hasattr(transform, "set_random_seed"):
        raise InvalidArgumentError(f"This {name} takes no seed. Upgrade to albumentations 2.")
    stays = _OF_ANY_RANGE | _IDLE | {"FromFloat"}
    if not _is_a(transform, "ImageOnlyTransform") and _name(transform) not in stays:
        ours = next((stage for part, stage in _OURS.items() if part in name), "Affine")
        raise InvalidArgumentError(
            f"albumentations' {name} may move pixels, and masks and instances could not follow it. "
            f"Use ea.{ours}, or subclass ea.WarpStage or ea.BendStage."
        )


def _target_dtype(transform: Any) -> Any:
    """What it turns an image into, if it is a conversion. `ToDtype` may have one for each type."""
    name, dtype = _name(transform), getattr(transform, "dtype", None)
    if isinstance(dtype, dict):
        named = {getattr(key, "__name__", key): value for key, value in dtype.items()}
        dtype = named.get("Image", named.get("Tensor", named.get("others")))
    if name in ("ToDtype", "ConvertImageDtype"):
        return dtype
    if name == "FromFloat":
        return getattr(torch, str(dtype), dtype)
    return torch.float32 if name in ("Normalize", "ToFloat", "LinearTransformation") else None


def _is_for_bytes(transform: Any) -> bool:
    name, is_v1 = _name(transform), ".v2." not in type(transform).__module__
    if name == "JPEG" or (is_v1 and name in {*_POLICIES, "RandomEqualize", "RandomPosterize"}):
        return True
    levels = [getattr(transform, each, None) for each in ("fill", "threshold")]
    levels = [x for each in levels for x in (each if isinstance(each, (list, tuple)) else [each])]
    return any(isinstance(level, (int, float)) and level > 1 for level in levels)


class Foreign(Function):
    """Another library's transform. It gets one sample at a time, with a seed of that sample's own,
    and in the dtype that it would have got there."""

    _takes_any_rank = False
    fn: Any
    __module__ = "exactaug.compat"  # the public name, for pickles
    _repeats = 8

    def _configure(self) -> None:
        super()._configure()
        leaves, self._is_numpy = _leaves(self.fn), library(self.fn) == ALBUMENTATIONS
        self._wants_bytes = any(map(_is_for_bytes, leaves))
        self._wants_floats = not self._is_numpy and any(
            _name(leaf) in ("GaussianNoise", "LinearTransformation") for leaf in leaves
        )
        clamping = {_name(leaf) for leaf in leaves} - _OF_ANY_RANGE
        self._clamps = bool(clamping if self._is_numpy else clamping & (_COLOURS | _POLICIES))
        self._gives = next(filter(None, map(_target_dtype, reversed(leaves))), None)
        if self._gives not in (None, *IMAGE_DTYPES):
            raise InvalidArgumentError(f"{self!r} gives {self._gives}. Ask for uint8 or floats.")

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        return self._gives or dtype

    def _takes_bytes(self, are_bytes: bool) -> bool:
        return self._wants_bytes or (are_bytes and not self._wants_floats)

    def _scales(self, scale: Scaling, notes: list[Note], spec: Spec) -> list[Scaling]:
        is_on = self._is_training(spec) or not self._is_named_random()
        if is_on and (self._clamps or self._takes_bytes(scale.are_bytes)):
            notes.append(Note(type(self.fn).__name__, scale))
        (end,) = super()._scales(scale, notes, spec)
        are_bytes = self._gives == torch.uint8 if self._gives else scale.are_bytes
        return [end._replace(are_bytes=are_bytes) if is_on else scale]

    def _is_named_random(self) -> bool:
        name, chance = _name(self.fn), getattr(self.fn, "p", 1)
        if name == "RandomShortestSize":
            return len(self.fn.min_size) > 1
        return name.startswith("Random") or name in _POLICIES or chance != 1

    def _is_off(self, spec: Spec) -> bool:
        return not self._is_training(spec) and (self._is_named_random() or self._varies(spec))

    def _stand_in(self) -> Stage | None:
        """Our crop, which in eval mode gives the same size."""
        for leaf in _leaves(self.fn):
            if _is_a(leaf, "RandomResizedCrop"):
                return ResizedCrop(tuple(leaf.size), tuple(leaf.scale), tuple(leaf.ratio))
            if _is_a(leaf, "RandomCrop"):
                return CenterCrop(tuple(leaf.size))
        return None

    def _tried(self, spec: Spec) -> Spec:
        if _name(self.fn) in ("RandomCrop", "RandomResizedCrop"):  # which spares a trial
            return spec.shaped((spec.shape[0], *self.fn.size))
        is_idle = self._is_off(spec) and not self._stand_in()
        return spec if is_idle else super()._tried(spec)

    def _when_off(self, spec: Spec) -> Program:
        crop, at = self._stand_in(), spec._replace(training=False)
        return steps.sample(crop._step(at), Source(spec.samples, spec.device)) if crop else []

    def _draw(self, source: Source, spec: Spec) -> Any:
        return source.seeds() if self._is_training(spec) else ()

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        if isinstance(drawn, Tensor):
            return self._calling(spec, (drawn,))
        return self._when_off(spec) if self._is_off(spec) else self._calling(spec, ())

    def _is_misread(self, spec: Spec) -> bool:
        return Stage._is_misread(self, spec)

    def _applied(self, fn: Any, images: Tensor, values: Any, spec: Spec) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._one_by_one)(fn, images, values, spec)
        return self._one_by_one(fn, images, values, spec)

    def _one_by_one(self, fn: Any, images: Tensor, values: Any, spec: Spec) -> Tensor:
        arriving = self._arriving(spec)
        if self._takes_bytes(arriving.are_bytes if arriving else spec.of_bytes):
            images = convert(images, torch.uint8)
        seeds = values[0].tolist() if values else [None] * len(images)
        # albumentations keeps its generators in the transform, which threads may share.
        one: Callable[..., Any] = _on_array if self._is_numpy else _on_tensor
        fn = copy.deepcopy(fn) if self._is_numpy else fn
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
        if _name(transform) != "RandomOrder":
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
