"""Arrays of images and labels, in either channel order and any dtype, as a data set."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import (
    DimensionMismatchError,
    EmptyInputError,
    InvalidFileError,
    InvalidImageSizeError,
)
from .._core.tensors import Shape, to_grey
from .._stages.geometry.resize import ResizedCrop
from .array_files import Arrays
from .dataset import Dataset, Request, Split, Task
from .targets import encode

_CHANNEL_COUNTS = (1, 3, 4)


class Scale(NamedTuple):
    """The values that stand for 0 and 1. A model remembers them if they `are_units`, which other
    data shares whatever its own type and values suggest."""

    low: float = 0
    high: float = 1
    are_bytes: bool = False
    are_units: bool = False

    @property
    def remembered(self) -> list[float] | None:
        return [self.low, self.high] if self.are_units else None


class ArraySplit(Split):
    """`images` is (N, C, H, W), perhaps mapped from disk."""

    def __init__(
        self, images: np.ndarray, labels: np.ndarray | None, shape: Shape, scale: Scale
    ) -> None:
        super().__init__(range(len(images)), labels, shape)
        self.images, self.scale = images, scale

    def _read(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        picked = self.images[rows]
        if not np.isfinite(picked).all():
            row = rows[~np.isfinite(picked).reshape(len(rows), -1).all(1)][0]
            raise InvalidFileError(f"Image {row} holds NaN or infinity. Remove or fill it.")
        if self.scale.are_bytes:
            images = torch.from_numpy(picked.astype(np.uint8, order="C"))
        else:
            wide = np.float64 if picked.dtype.itemsize == 8 else np.float32
            low, high = self.scale[:2]
            images = torch.from_numpy((picked.astype(wide, order="C") - low) / (high - low))
        if images.shape[2:] != self.shape[1:]:
            images = ResizedCrop(self.shape[1:]).eval()(images)
        if images.shape[1] == 3 and self.shape[0] == 1:
            images = to_grey(images)
        return images.expand(-1, *self.shape), rows


def read_arrays(name: str, arrays: Arrays, request: Request, training: bool = True) -> Dataset:
    """Without `training`, the data set is one split, in its order."""
    order = request.split_order(training)
    splits = [split for split in order if (split, "images") in arrays][: 1 + training]
    notes: list[str] = []
    try:
        labels = [_labels(arrays.get((split, "labels"))) for split in splits]
    except InvalidFileError:
        if training or request.needs_labels:
            raise
        labels = [None]
        notes.append("The labels are not used, since they are not one for each image.")
    if len(splits) == 2 and (labels[0] is None or labels[1] is None):
        notes.append(f"The {splits.pop()} images are not used, for want of labels.")
    if not training and sum(role == "images" for _, role in arrays) > 1:
        notes.append(f"These are the {splits[0]} images of {name}.")
    images = [
        _channels_first(arrays[split, "images"], names is not None, request, notes)
        for split, names in zip(splits, labels, strict=False)
    ]
    scale, shape = scale_of(images, request, notes), shape_for(images, request)
    parts, classes = [ArraySplit(pixels, None, shape, scale) for pixels in images], None
    if labels[0] is not None:
        given = [each for each in labels if each is not None]
        is_real = any(each.dtype.kind == "f" for each in given)
        task = request.task or (Task.regression if is_real else Task.classification)
        encoded, classes = encode(given, task, notes)
        for split, part, each in zip(splits, parts, encoded, strict=True):
            if len(each) == len(part):
                part.labels = each
                continue
            fault = f"{name} has {len(part):,} {split} images but {len(each):,} labels for them."
            if training or request.needs_labels:
                raise DimensionMismatchError(fault)
            notes.append(fault)
    if training:
        parts[0].shuffle(request.limit)
    test, notes = parts[1] if parts[1:] else None, list(dict.fromkeys(notes))
    return Dataset(name, parts[0], test, classes, notes, value_range=scale.remembered)


def _labels(labels: np.ndarray | None) -> np.ndarray | None:
    if labels is None:
        return None
    if labels.dtype.kind in "SU":
        return (
            np.char.decode(labels, "utf-8", "replace") if labels.dtype.kind == "S" else labels
        ).reshape(-1)
    if (
        labels.ndim == 2
        and min(labels.shape) > 1
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        return labels.argmax(1)
    is_list = labels.ndim and labels.size == max(labels.shape) and labels.dtype.kind in "biuf"
    if not is_list or not np.isfinite(labels).all():
        raise InvalidFileError(
            f"The labels ({labels.dtype}, shape {labels.shape}) are not one for each image. Give "
            "each a finite number, a name or a one-hot row; for several targets, use fit_linear."
        )
    is_whole = (labels == np.round(labels.astype(float))).all()
    return labels.reshape(-1).astype(np.int64) if is_whole else labels.reshape(-1)


def _channels_first(
    images: np.ndarray, has_labels: bool, request: Request, notes: list[str]
) -> np.ndarray:
    if images.dtype.kind not in "biuf" or not 2 <= images.ndim <= 4:
        raise InvalidImageSizeError(
            f"The images are {images.dtype} of shape {images.shape}. Pass numbers of shape "
            "(N, H, W), (N, H, W, C) or (N, C, H, W)."
        )
    if not len(images):
        raise EmptyInputError("The array of images is empty.")
    if not images.size:
        raise InvalidImageSizeError(f"The images have shape {images.shape}, with a side of zero.")
    wanted = request.shape
    if not has_labels and _is_one_image(images.shape, wanted):
        images = images[None]
    if images.ndim == 2:
        side = math.isqrt(images.shape[1])
        guess = (1, side, side) if side**2 == images.shape[1] else (1, 1, images.shape[1])
        shape = wanted if wanted and math.prod(wanted) == images.shape[1] else guess
        notes.append(
            f"Each row of {images.shape[1]} values is read as {'×'.join(map(str, shape))}."
        )
        return images.reshape(-1, *shape)
    if images.ndim == 3:
        return images[:, None]
    first, last = images, images.transpose(0, 3, 1, 2)
    if request.channels:
        return first if request.channels == "first" else last
    for fits in (lambda shape: shape == wanted, lambda shape: shape[0] in _CHANNEL_COUNTS):
        if fits(first.shape[1:]) != fits(last.shape[1:]):
            return first if fits(first.shape[1:]) else last
    raise InvalidImageSizeError(
        f"The images have shape {images.shape}, which is ambiguous: (N, C, H, W) or (N, H, W, C)? "
        "Pass --channels first or --channels last."
    )


def _is_one_image(shape: Shape, wanted: Shape | None) -> bool:
    if wanted and shape[1:] == wanted[1:] and wanted[0] == 1:
        return False
    is_colour = len(shape) == 3 and shape[2] == 3 and min(shape[:2]) > 4
    return is_colour or (wanted is not None and shape in (wanted, wanted[1:]))


def scale_of(splits: list[np.ndarray], request: Request, notes: list[str]) -> Scale:
    if all(images.dtype == np.uint8 for images in splits):
        return Scale(0, 255, are_bytes=True)
    if ends := request.value_range:
        return Scale(ends[0], ends[1], are_units=True)
    if all(images.dtype.kind == "u" and images.dtype.itemsize == 2 for images in splits):
        return Scale(0, 65535)
    low, high = min(images.min() for images in splits), max(images.max() for images in splits)
    pieces = (
        piece for images in splits for piece in np.array_split(images, 1 + images.size // 2**22)
    )
    if low >= 0 and 1 < high <= 255 and all((piece == piece.round()).all() for piece in pieces):
        notes.append("The pixels are whole numbers up to 255, and are read as bytes.")
        return Scale(0, 255, are_bytes=True)
    return Scale(are_units=bool(high > 1))


def shape_for(splits: list[np.ndarray], request: Request) -> Shape:
    own = splits[0].shape[1:]
    resized = (own[0], request.sides[0] if own[1] > 1 else 1, request.sides[1])
    shape = request.shape or (resized if request.size or request.network_size else own)
    for images in splits:
        channels, height, _ = images.shape[1:]
        if (
            len(shape) != 3
            or (channels != shape[0] and {channels, shape[0]} != {1, 3})
            or (height == 1) != (shape[1] == 1)
        ):
            raise DimensionMismatchError(
                f"The images have shape {images.shape[1:]}, which cannot be made into {shape}."
            )
    return shape
