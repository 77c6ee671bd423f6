"""Every stage and some whole pipelines, each with what the other libraries offer in its place."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import photograph_peers  # noqa: F401  (which keeps albumentations from looking for updates)

# isort: split
import albumentations as a
import cv2
import numpy as np
from kornia_rs import imgproc
from peers import MEAN, STD
from torchvision.transforms import v2

from exactaug.compat.albumentations import convert

NORMALISE = f"Normalize({MEAN}, {STD})"
JITTER = (0.2, 0.2, 0.2, 0.1)
TURNS = "HorizontalFlip(), VerticalFlip(), Rotate90()"
INTERFACES = ("one", "batch", "list", "masks", "boxes")
COMPETITION = "Competition pipeline"
Function = Callable[[np.ndarray], Any]


class Case(NamedTuple):
    name: str
    ours: Any
    """A pipeline, or its text."""
    albumentations: Sequence[Any] = ()
    torchvision: Any = None
    functions: Sequence[Function] = ()
    """Of OpenCV or kornia-rs. They draw nothing, and move no targets."""
    interfaces: Sequence[str] = INTERFACES
    bands: int = 3
    """With any other number, the images are floats."""
    has_keypoints: bool = False


def stage(ours: str, *albumentations: Any, **others: Any) -> Case:
    return Case(f"`{ours.partition('(')[0]}`", ours, albumentations, **others)


def geometry(side: int) -> list[Case]:
    size = side * 7 // 8
    matrix = cv2.getRotationMatrix2D((side / 2, side / 2), 10, 1.05)
    warps = [
        lambda image: cv2.warpAffine(image, matrix, (side, side)),
        lambda image: imgproc.warp_affine(image, tuple(matrix.flat), (side, side), "bilinear"),
    ]
    resizes = [
        lambda image: cv2.resize(image, (size, size)),
        lambda image: imgproc.resize(image, (size, size), "bilinear"),
    ]
    padded_crop = f"Crop({size}, pad_if_needed=True)"
    their_crop = a.RandomCrop(size, size, pad_if_needed=True)
    return [
        # albumentations shifts by whole pixels only.
        stage(
            "Translate(Choice([-3, -2, -1, 0, 1, 2, 3]))",
            a.Affine(translate_px=(-3, 3), p=1),
            functions=warps,
        ),
        stage("Rotate(15)", a.Rotate(15, p=1), functions=warps),
        stage("Zoom(0.2)", a.Affine((0.8, 1.2), p=1), functions=warps),
        stage("Shear(0.2)", a.Affine(shear=(-10, 10), p=1), functions=warps),
        stage(
            "Affine(15, scale=0.1)", a.Affine((0.9, 1.1), rotate=(-15, 15), p=1), functions=warps
        ),
        stage("Perspective(0.2, 1)", a.Perspective(p=1)),
        stage("Elastic(50, 5)", a.ElasticTransform(50, 5, p=1)),
        stage("GridDistortion()", a.GridDistortion(p=1)),
        stage("OpticalDistortion()", a.OpticalDistortion(p=1)),
        stage("Transpose(1)", a.Transpose(p=1), functions=[cv2.transpose]),
        stage(f"Pad({side // 8})", a.Pad(side // 8)),
        stage("ZoomOut((2, 2), 1)", a.PadIfNeeded(2 * side, 2 * side, position="random")),
        stage("Rotate90()", a.RandomRotate90(p=1), functions=[lambda image: cv2.rotate(image, 0)]),
        stage(
            "HorizontalFlip(1)",
            a.HorizontalFlip(p=1),
            functions=[lambda image: cv2.flip(image, 1), imgproc.horizontal_flip],
        ),
        stage(
            "VerticalFlip(1)",
            a.VerticalFlip(p=1),
            functions=[lambda image: cv2.flip(image, 0), imgproc.vertical_flip],
        ),
        stage(f"Crop({size})", a.RandomCrop(size, size)),
        stage(f"CenterCrop({size})", a.CenterCrop(size, size)),
        stage(f"Resize({size})", a.Resize(size, size), functions=resizes),
        stage(
            f"ResizedCrop({size})",
            a.RandomResizedCrop((size, size)),
            torchvision=v2.RandomResizedCrop(size),
        ),
        stage(f"Letterbox({size})", a.LongestMaxSize(size), a.PadIfNeeded(size, size)),
        stage(f"RandomScale((0.5, 2)), {padded_crop}", a.RandomScale((-0.5, 1), p=1), their_crop),
        stage(f"ScaleJitter({side}), {padded_crop}", a.RandomScale((-0.9, 1), p=1), their_crop),
        stage(
            f"IoUCrop(), Resize(({size}, {size}))",
            torchvision=v2.Compose([v2.RandomIoUCrop(), v2.Resize((size, size))]),
            interfaces=["boxes"],
        ),
    ]


def colours() -> list[Case]:
    inverted = np.arange(255, -1, -1).astype(np.uint8)
    by_table = [lambda image: cv2.LUT(image, inverted)]
    by_matrix = [lambda image: cv2.transform(image, np.full((3, 3), 1 / 3, np.float32))]
    return [
        stage("Brightness(0.2)", a.RandomBrightnessContrast(0, 0.2, p=1), functions=by_table),
        stage("Baseline(0.2)", a.RandomBrightnessContrast(0.2, 0, p=1), functions=by_table),
        stage(
            "Contrast(0.2)", a.ColorJitter(0, 0.2, 0, 0, p=1), torchvision=v2.ColorJitter(0, 0.2)
        ),
        stage("Saturation(0.2)", a.ColorJitter(0, 0, 0.2, 0, p=1), functions=by_matrix),
        stage("Hue(0.1)", a.ColorJitter(0, 0, 0, 0.1, p=1), functions=by_matrix),
        stage("Grayscale(1)", a.ToGray(p=1)),
        stage(NORMALISE, a.Normalize()),
        stage(f"ColorJitter{JITTER}", a.ColorJitter(*JITTER, p=1)),
        stage("Invert(1)", a.InvertImg(p=1), functions=[cv2.bitwise_not]),
        stage("Equalize(1)", a.Equalize(p=1), torchvision=v2.RandomEqualize(1)),
        stage("AutoContrast(1)", a.AutoContrast(p=1), torchvision=v2.RandomAutocontrast(1)),
        stage("Solarize(0.5)", a.Solarize(p=1), functions=by_table),
        stage("Posterize(4)", a.Posterize(4, p=1), torchvision=v2.RandomPosterize(4, 1)),
        stage("Gamma((0.8, 1.2))", a.RandomGamma(p=1), functions=by_table),
        stage("CLAHE((1, 4))", a.CLAHE(p=1)),
    ]


def corruptions() -> list[Case]:
    return [
        stage(
            "GaussianBlur((0.5, 2))",
            a.GaussianBlur(sigma_limit=(0.5, 2), p=1),
            functions=[lambda image: imgproc.gaussian_blur(image, (9, 9), (1.25, 1.25))],
        ),
        stage("MotionBlur((3, 7))", a.MotionBlur((3, 7), p=1)),
        stage("MedianBlur((3, 5))", a.MedianBlur((3, 5), p=1)),
        stage("Sharpness((1, 4))", a.Sharpen(p=1)),
        stage("GaussianNoise(0.05)", a.GaussNoise((0.05, 0.05), p=1)),
        stage("PixelDropout(0.05)", a.PixelDropout(0.05, p=1)),
        stage("Erase(1)", a.Erasing(p=1), torchvision=v2.RandomErasing(1)),
        stage(
            "JPEG((50, 95))",
            a.ImageCompression(quality_range=(50, 95), p=1),
            torchvision=v2.JPEG((50, 95)),
        ),
    ]


def choices() -> list[Case]:
    without_targets = INTERFACES[:3]  # which torchvision's policies refuse
    policies = {
        "AutoAugment()": v2.AutoAugment(),
        "AugMix()": v2.AugMix(),
        "RandAugment()": v2.RandAugment(),
        "TrivialAugment()": v2.TrivialAugmentWide(),
    }
    return [
        *[stage(ours, torchvision=it, interfaces=without_targets) for ours, it in policies.items()],
        stage("Maybe(Rotate(15), 0.5)", a.Rotate(15)),
        stage("OneOf([Gamma(0.2), Invert(1)])", a.OneOf([a.RandomGamma(), a.InvertImg()], p=1)),
    ]


def pipelines(side: int) -> list[Case]:
    size = side * 7 // 8
    turns = [a.HorizontalFlip(), a.VerticalFlip(), a.RandomRotate90(p=1)]
    blurs = [
        a.MotionBlur((3, 7)),
        a.MedianBlur((3, 5)),
        a.GaussianBlur(sigma_limit=(0.5, 2)),
        a.GaussNoise((0.02, 0.1)),
    ]
    competition = Case(
        COMPETITION,
        f"ResizedCrop({size}, (0.5, 1)), HorizontalFlip(), Maybe(Affine(15, scale=0.1), 0.5), "
        "Maybe(OneOf([MotionBlur((3, 7)), MedianBlur((3, 5)), GaussianBlur((0.5, 2)), "
        "GaussianNoise((0.02, 0.1))]), 0.7), "
        "Maybe(OneOf([Perspective(0.2, 1), Elastic(50, 5)]), 0.5), Maybe(CLAHE((1, 4)), 0.5), "
        f"Maybe(ColorJitter{JITTER}, 0.5), Erase(0.5, (0.01, 0.04), count=(1, 4)), {NORMALISE}",
        [
            a.RandomResizedCrop((size, size), (0.5, 1)),
            a.HorizontalFlip(),
            a.Affine((0.9, 1.1), rotate=(-15, 15)),
            a.OneOf(blurs, p=0.7),
            a.OneOf([a.Perspective(), a.ElasticTransform(50, 5)]),
            a.CLAHE(),
            a.ColorJitter(*JITTER),
            a.CoarseDropout((1, 4), (0.1, 0.2), (0.1, 0.2)),
            a.Normalize(),
        ],
    )
    return [
        competition,
        Case(
            "The same, by `convert`",
            convert(competition.albumentations),
            competition.albumentations,
        ),
        Case(
            "Turns and colours",
            f"{TURNS}, ColorJitter{JITTER}, {NORMALISE}",
            [*turns, a.ColorJitter(*JITTER, p=1), a.Normalize()],
        ),
        Case(
            "Zoom out and resize",
            f"ZoomOut((1, 2), 1), Resize(({size}, {size}))",
            torchvision=v2.Compose([v2.RandomZoomOut(0, (1, 2), 1), v2.Resize((size, size))]),
        ),
        Case(
            "Pose, with keypoints",
            f"Affine(30, scale=0.25), HorizontalFlip(), {NORMALISE}",
            [a.Affine((0.75, 1.25), rotate=(-30, 30), p=1), a.HorizontalFlip(), a.Normalize()],
            has_keypoints=True,
        ),
        Case(
            "Turns of 13 bands",
            f"{TURNS}, Brightness(0.1), Normalize(0.2, 0.1)",
            [*turns, a.MultiplicativeNoise(p=1), a.Normalize(0.2, 0.1, 1)],
            bands=13,
        ),
        Case(
            "Pad, crop, flip and erase",
            f"Crop({side}, 4), HorizontalFlip(), {NORMALISE}, Erase()",
            [a.Pad(4), a.RandomCrop(side, side), a.HorizontalFlip(), a.Normalize(), a.Erasing()],
        ),
    ]


def cases(side: int) -> list[Case]:
    return [*geometry(side), *colours(), *corruptions(), *choices(), *pipelines(side)]
