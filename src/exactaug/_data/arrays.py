"""Arrays of images and labels, in either channel order and any dtype, as a data set."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import (
    DimensionMismatchError,
    EmptyInputError,
    ExactAugError,
    InvalidFileError,
    InvalidImageSizeError,
)
from .._core.pictures.for_fits import SIXTEEN_BITS, Extremes, without_spikes
from .._core.tensors import Shape, to_grey
from .._stages.geometry.resize import Resize, ResizedCrop
from .array_files import Arrays
from .dataset import Dataset, Request, Split, Task, range_with_a_note
from .targets import set_labels, task_of_column

_CHANNEL_COUNTS = (1, 3, 4)
_WHITES = (255, 65535)


class ArrayScale(NamedTuple):
    """The values that stand for 0 and 1."""

    low: float = 0
    high: float = 1
    are_bytes: bool = False


class ArraySplit(Split):
    """`images` is (N, C, H, W), perhaps mapped from disk."""

    gaps: np.ndarray | None = None
    """Which of the `images`' values stand in for a table's empty cells."""

    def __init__(self, images: np.ndarray, shape: Shape, scale: ArrayScale, is_whole: bool) -> None:
        super().__init__(range(len(images)), None, shape)
        self.images = images
        self.scale = scale
        self.stored_side = min(images.shape[2:])
        self._is_whole = is_whole

    def fill_gaps(self, rows: np.ndarray, known_rows: np.ndarray) -> None:
        """Give the empty cells of `rows` the medians of `known_rows`, where those have any."""
        if self.gaps is None:
            return
        known = np.ma.masked_array(self.images[known_rows], self.gaps[known_rows])
        medians = np.ma.median(known, 0).filled(np.nan)
        is_filled = self.gaps[rows] & np.isfinite(medians)
        self.images[rows] = np.where(is_filled, medians, self.images[rows])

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
            if picked.dtype == np.uint16 and low > 0:  # a range that was stretched
                images = without_spikes(images)
        if images.shape[2:] != self.shape[1:]:
            scaling = Resize if self._is_whole else ResizedCrop
            images = scaling(self.shape[1:]).eval()(images)
        if images.shape[1] == 3 and self.shape[0] == 1:
            images = to_grey(images)
        if self.standard:
            means, scales = map(torch.from_numpy, self.standard)
            images = (images - means) / scales
        return images.expand(-1, *self.shape), rows


def read_arrays(name: str, arrays: Arrays, request: Request, training: bool) -> Dataset:
    """Without `training`, the data set is one split."""
    order, notes = request.split_order(training), list[str]()
    splits = [split for split in order if (split, "images") in arrays][: 1 + training]
    if splits[1:] and any((split, "labels") not in arrays for split in splits):
        notes.append(f"The {splits.pop()} images are not used, for want of labels.")
    if not training and sum(role == "images" for _, role in arrays) > 1:
        notes.append(f"These are the {splits[0]} images of {name}.")
    has_labels = (splits[0], "labels") in arrays
    images = [
        _channels_first(arrays[each, "images"], has_labels, request, notes) for each in splits
    ]
    dataset = dataset_of(images, request, notes)
    try:
        labels = [_labels(arrays[split, "labels"]) for split in splits if has_labels]
        for split, own, given in zip(splits, images, labels, strict=False):
            if len(own) != len(given):
                raise DimensionMismatchError(
                    f"{name} has {len(own):,} {split} images but {len(given):,} labels for them."
                )
    except ExactAugError as error:
        if training or request.needs_labels:
            raise
        labels = []
        notes.append(f"The labels are not used. {error}")
    if labels:
        set_labels(dataset, labels, request.task or _task(labels[0], notes), request)
    return dataset


def dataset_of(splits: list[np.ndarray], request: Request, notes: list[str]) -> Dataset:
    """With no labels yet, and the shape that the request asks for."""
    own = splits[0].shape[1:]
    shape = request.shape or own
    size = request.size or request.network_size
    if size and not request.shape:
        height, width = (size, size) if isinstance(size, int) else size
        shape = (own[0], height if own[1] > 1 else 1, width)
    for images in splits:
        channels, height, _ = images.shape[1:]
        is_alike = len(shape) == 3 and (height == 1) == (shape[1] == 1)
        if not is_alike or (channels != shape[0] and {channels, shape[0]} != {1, 3}):
            raise DimensionMismatchError(
                f"The images have shape {images.shape[1:]}, which cannot be made into {shape}."
            )
    if not request.array_scale and not request.value_range and splits[0].dtype == np.uint16:
        found = range_with_a_note({65535}, lambda: [*map(Extremes.of, splits[0])], request, notes)
        request = request._replace(value_range=None if found == SIXTEEN_BITS else found)
    if not request.array_scale and not request.value_range:
        request = request._replace(array_scale=_guessed_scale(splits[0], notes))
    train, *test = (
        ArraySplit(images, shape, _scale_of(images, request), request.is_whole) for images in splits
    )
    # With a range, pictures of more than 8 bits are read in the array's units too.
    value_range = [0.0, 1.0] if request.array_scale == 1 and own[1] > 1 else None
    value_range = value_range if request.array_scale else request.value_range
    dataset = Dataset(notes, train, test[0] if test else None)
    dataset.value_range, dataset.array_scale = value_range, request.array_scale
    return dataset


def _labels(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "U":
        return labels.reshape(-1)
    is_table = labels.ndim == 2 and min(labels.shape) > 1
    if is_table and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1)
    is_list = labels.ndim and labels.size == max(labels.shape) and labels.dtype.kind in "biuf"
    if not is_list or not np.isfinite(labels).all():
        raise InvalidFileError(
            f"The labels ({labels.dtype}, shape {labels.shape}) are not one for each image. Give "
            "each a finite number, a name or a one-hot row; for several targets, use a table."
        )
    return labels.reshape(-1).astype(float if labels.dtype.kind == "f" else np.int64)


def _task(labels: np.ndarray, notes: list[str]) -> Task:
    """Integers are the usual type of classes, so they are in doubt only if few of them repeat."""
    count = len(np.unique(labels))
    are_plain = labels.dtype.kind == "i" and (2 * count <= len(labels) or np.ptp(labels) < count)
    if are_plain or labels.dtype.kind == "U":
        return Task.classification
    return task_of_column("the labels", labels.astype(float), notes)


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
        is_square = side**2 == images.shape[1] and side >= 8  # fewer are likelier measurements
        guess: Shape = (1, side, side) if is_square else (1, 1, images.shape[1])
        guess = stated_row_shape(request, images.shape[1]) or guess
        shape = wanted if wanted and math.prod(wanted) == images.shape[1] else guess
        override = "" if wanted else "; --shape changes that"
        notes.append(f"Each row is read as {'×'.join(map(str, shape))} values{override}.")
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


def stated_row_shape(request: Request, count: int) -> Shape | None:
    if request.row_shape and math.prod(request.row_shape) != count:
        raise DimensionMismatchError(
            f"--shape is {'x'.join(map(str, request.row_shape))}, but a row has {count:,} values. "
            f"For a signal, pass --shape 1x{count}."
        )
    return request.row_shape and (1, *request.row_shape)


def _is_one_image(shape: Shape, wanted: Shape | None) -> bool:
    if wanted and shape[1:] == wanted[1:] and wanted[0] == 1:
        return False
    is_colour = len(shape) == 3 and shape[2] == 3 and min(shape[:2]) > 4
    return is_colour or (wanted is not None and shape in (wanted, wanted[1:]))


def _guessed_scale(images: np.ndarray, notes: list[str]) -> float | None:
    """What the numbers are divided by. None for pictures that lie within 0 to 1 already."""
    if images.dtype.kind == "u" and images.dtype.itemsize <= 2:
        return _WHITES[images.dtype.itemsize - 1]
    low, high = images.min(), images.max()
    pieces = np.array_split(images, 1 + images.size // 2**22)
    if low >= 0 and 1 < high <= 255 and all((piece == piece.round()).all() for piece in pieces):
        notes.append(
            "The pixels are whole numbers up to 255, and are read as bytes. A pipeline's "
            "value_range changes that."
        )
        return 255
    return None if images.shape[2] > 1 and low >= 0 and high <= 1 else 1


def _scale_of(images: np.ndarray, fitted: Request) -> ArrayScale:
    """The same numbers mean the same as in the training data, whatever their type. The exception
    is a picture's intensities, which are commonly kept both as integers and from 0 to 1."""
    own = _guessed_scale(images, [])
    ends = (0, fitted.array_scale) if fitted.array_scale else fitted.value_range
    low, high = ends or (0, own or 1)
    are_intensities = images.shape[2] > 1 and fitted.array_scale != 1 and low == 0
    is_fraction = own is None and images.dtype.kind == "f"
    if are_intensities and high in (1, *_WHITES) and (is_fraction or images.dtype == np.uint8):
        high = own or 1
    return ArrayScale(low, high, are_bytes=(low, high, own) == (0, 255, 255))
