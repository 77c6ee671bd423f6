"""The other libraries' versions of the benchmarked work, each in its fastest mode.

timm and torchvision draw once for a whole batch, and timm works in place. OpenCV and
albumentations get their images as (H, W, C) arrays, one to a thread.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kornia.augmentation as kornia
import numpy as np
import torch
from timm.data import Mixup
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, one_hot
from torchvision.transforms import v2

CLASSES = 1000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Calls = dict[str, Callable[[], Any]]


def timm_mixer(kind: str, mode: str = "batch") -> Mixup:
    return Mixup(kind == "MixUp", kind == "CutMix", mode=mode, label_smoothing=0)


def mixing(kind: str, images: Tensor, labels: Tensor) -> Calls:
    scratch, timm, torchvision = (
        images.clone(),
        timm_mixer(kind),
        getattr(v2, kind)(num_classes=CLASSES),
    )
    theirs = _kornia_mixer(kind)
    return {
        "timm": lambda: timm(scratch, labels),
        "torchvision": lambda: torchvision(images, labels),
        "kornia": lambda: theirs(images, labels),
    }


def _kornia_mixer(kind: str) -> Any:
    options = {"p": 1.0, "data_keys": ["input", "class"]}
    if kind == "MixUp":
        return kornia.RandomMixUpV2(**options)
    return kornia.RandomCutMixV2(use_correct_lambda=True, **options)


def recipe_in_torch(images: Tensor, labels: Tensor, dtype: torch.dtype) -> Calls:
    torchvision = v2.Compose(
        [
            v2.RandomAffine(15, scale=(0.9, 1.1), interpolation=v2.InterpolationMode.BILINEAR),
            v2.ToDtype(dtype, scale=True),
            v2.Normalize(MEAN, STD, inplace=True),
            v2.CutMix(num_classes=CLASSES),
        ]
    )
    warp, normalise = kornia.RandomAffine(15, scale=(0.9, 1.1), p=1.0), kornia.Normalize(MEAN, STD)
    cut = _kornia_mixer("CutMix")
    return {
        "torchvision": lambda: torchvision(images, labels),
        "kornia": lambda: cut(normalise(warp(images / 255)), labels)[0].to(dtype),
    }


def compiled_pipeline(images: Tensor, labels: Tensor, dtype: torch.dtype) -> Callable[[], Any]:
    mean, std = (torch.tensor(each, device=images.device)[:, None, None] for each in (MEAN, STD))

    @torch.compile
    def pipeline(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        count, side = images.shape[0], images.shape[-1]
        turn, zoom, own, down, across, order = torch.rand(6, count, device=images.device)
        angle, scale = (2 * turn - 1) * math.radians(15), 0.9 + 0.2 * zoom
        cos, sin, zero = angle.cos() / scale, angle.sin() / scale, torch.zeros_like(angle)
        theta = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(count, 2, 3)
        grid = affine_grid(theta, list(images.shape), align_corners=False)
        warped = (grid_sample(images / 255, grid, align_corners=False) - mean) / std
        along, reach = (
            torch.arange(side, device=images.device) / side,
            (1 - own).sqrt()[:, None] / 2,
        )
        rows, columns = ((along - centre[:, None]).abs() < reach for centre in (down, across))
        inside, partners = rows[:, None, :, None] & columns[:, None, None], order.argsort()
        share, dense = inside.float().mean((1, 2, 3))[:, None], one_hot(labels, CLASSES)
        mixed = torch.where(inside, warped[partners], warped)
        return mixed.to(dtype), (1 - share) * dense + share * dense[partners]

    return lambda: pipeline(images, labels)


def _on_threads(
    one: Callable[[np.ndarray, np.ndarray], Any], images: Tensor, size: int
) -> Callable[[], Tensor]:
    """`one(image, out)` for each image, into a float batch that is used again on each call."""
    import cv2

    cv2.setNumThreads(0)
    pixels, pool = (
        images.permute(0, 2, 3, 1).contiguous().numpy(),
        ThreadPoolExecutor(torch.get_num_threads()),
    )
    batch = np.empty((len(pixels), size, size, 3), np.float32)

    def call() -> Tensor:
        list(pool.map(one, pixels, batch))
        return torch.from_numpy(batch).permute(0, 3, 1, 2)

    return call


def _albumentations(
    build: Callable[[Any], list[Any]], images: Tensor, size: int
) -> Callable[[], Tensor]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations

    chain = albumentations.Compose([*build(albumentations), albumentations.Normalize(MEAN, STD)])
    return _on_threads(lambda image, out: np.copyto(out, chain(image=image)["image"]), images, size)


def recipe_on_threads(images: Tensor, labels: Tensor) -> Calls:
    import cv2

    side, cut = images.shape[-1], timm_mixer("CutMix")
    lookup = ((np.arange(256)[:, None, None] / 255 - MEAN) / STD).astype(np.float32)

    def warp(image: np.ndarray, out: np.ndarray) -> None:
        angle, scale = np.random.uniform(-15, 15), np.random.uniform(0.9, 1.1)
        matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, angle, scale)
        cv2.LUT(cv2.warpAffine(image, matrix, (side, side)), lookup, dst=out)

    opencv = _on_threads(warp, images, side)
    other = _albumentations(
        lambda a: [a.Affine(rotate=(-15, 15), scale=(0.9, 1.1), p=1)], images, side
    )
    return {"OpenCV": lambda: cut(opencv(), labels), "albumentations": lambda: cut(other(), labels)}


def rotation(image: Tensor) -> Calls:
    import cv2

    side, pixels = image.shape[-1], image.permute(1, 2, 0).contiguous().numpy()
    torchvision = v2.RandomRotation(15, v2.InterpolationMode.BILINEAR)

    def opencv() -> np.ndarray:
        matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, np.random.uniform(-15, 15), 1)
        return cv2.warpAffine(pixels, matrix, (side, side))

    return {"OpenCV": opencv, "torchvision": lambda: torchvision(image)}


def single_stage(name: str, images: Tensor) -> Calls:
    """One stage, then normalised floats."""
    torchvision, build = {
        "ResizedCrop": (
            v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]),
            lambda a: [a.RandomResizedCrop((224, 224)), a.HorizontalFlip()],
        ),
        "GaussianBlur": (v2.GaussianBlur(7, 1.0), lambda a: [a.GaussianBlur((7, 7), (1, 1), p=1)]),
        "GaussianNoise": (
            v2.GaussianNoise(sigma=0.1, clip=False),
            lambda a: [a.GaussNoise((0.1, 0.1), p=1)],
        ),
        "Colour": (v2.ColorJitter(0.3, 0.3, 0.3), lambda a: [a.ColorJitter(0.3, 0.3, 0.3, 0, p=1)]),
        "Crop": (
            v2.Compose([v2.RandomCrop(224), v2.RandomHorizontalFlip()]),
            lambda a: [a.RandomCrop(224, 224), a.HorizontalFlip()],
        ),
    }[name]
    floats = v2.ToDtype(torch.float32, scale=True)
    steps = [floats, torchvision] if name == "GaussianNoise" else [torchvision, floats]
    chain = v2.Compose([*steps, v2.Normalize(MEAN, STD, inplace=True)])
    size = chain(images[:1]).shape[-1]
    return {
        "torchvision": lambda: chain(images),
        "albumentations": _albumentations(build, images, size),
    }
