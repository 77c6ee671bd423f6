"""Masks and aligned pictures beside a list, as tables of sources that lie as their images do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.pictures.orientation import ORIENTATIONS, UPRIGHT
from ..._core.pictures.picture import Picture, is_picture
from ..._core.tensors import PLAIN_DTYPES, Pixels, Shape, as_images, marked, unmarked
from ..._kernels.sources import Bands, Sources, stand_in
from ..targets.options import Options
from ..targets.planes import Planes, as_plain, holding_their_fill, misfit

_PLAIN = set(map(np.dtype, PLAIN_DTYPES))


def read_listed_planes(
    name: str, nest: Any, pictures: list[Picture], options: Options, keeps_files: bool
) -> Planes:
    """`nest` has an item for each picture, or is a dict of such lists. An item may be a dict or a
    list itself. With `keeps_files`, a file is decoded once however often it is read."""
    reader = _NestReader(pictures, options, keeps_files)
    first = reader.first_of_lists(name, nest)
    return Planes.read(name, first, 1, options.mask_fill).listed(reader.columns)


class _NestReader:
    """Takes a nest apart into `columns`, one for each leaf of an item."""

    def __init__(self, pictures: list[Picture], options: Options, keeps_files: bool) -> None:
        self._pictures = pictures
        self._options = options
        self._keeps_files = keeps_files
        self.columns: list[Tensor | Sources] = []

    def first_of_lists(self, name: str, nest: Any) -> Any:
        if isinstance(nest, Mapping):
            return {key: self.first_of_lists(f"{name}[{key!r}]", nest[key]) for key in nest}
        if nest is None:
            return None
        return self._first_of(name, _items(name, nest, len(self._pictures)))

    def _first_of(self, name: str, items: list[Any]) -> Any:
        """The first item, with batches of one for leaves."""
        first = items[0]
        if isinstance(first, Mapping) and not is_picture(first):
            return {key: self._first_of(name, _part_of_each(name, items, key)) for key in first}
        if isinstance(first, (list, tuple)):
            return [
                self._first_of(name, _part_of_each(name, items, at)) for at in range(len(first))
            ]
        lacking = [index for index, item in enumerate(items) if item is None]
        if len(lacking) == len(items):
            return None
        if lacking:
            raise DimensionMismatchError(f"{name}[{lacking[0]}] is None. Pass one for each image.")
        column = _Column(name, items, self._pictures, self._options, self._keeps_files)
        self.columns.append(column if column.first.ndim > 1 else column.stacked())
        return marked(unmarked(column.first)[None], column.first)


def _items(name: str, given: Any, count: int) -> list[Any]:
    if not isinstance(given, (list, tuple, Tensor, np.ndarray)) or len(given) != count:
        raise DimensionMismatchError(
            f"{name} must be a list with an item for each of {count} images."
        )
    if isinstance(given, Tensor):
        return [marked(each, given) for each in unmarked(given).unbind()]
    return list(given)


def _part_of_each(name: str, items: list[Any], key: Any) -> list[Any]:
    try:
        if len({len(item) for item in items}) == 1:
            return [item[key] for item in items]
    except (KeyError, IndexError, TypeError):
        pass
    raise DimensionMismatchError(f"The items of {name} hold different tensors. Make them alike.")


class _Column(Sources):
    """A tensor, an array or a picture for each image. `first` is the first one, as a tensor."""

    def __init__(
        self, name: str, items: list[Any], images: list[Picture], options: Options, keeps: bool
    ) -> None:
        self._name = name
        self._items = items
        self._images = images
        self._options = options
        self._keeps = keeps
        self._kept: dict[int, Pixels] = {}
        self.first = self._values(0)
        if self.first.ndim < 2:
            return
        sizes = [image.full_sides for image in images]
        if len(set(sizes)) == 1:  # then they need only fit the images if they are moved
            sizes = [tuple(self.first.shape[-2:])] * len(images)
        self.sizes = np.array([side for size in sizes for side in size]).reshape(-1, 2)
        self._sizes = sizes  # as tuples, which compare quickly
        self._lead = self.first.shape[:-2]
        plain = self._kept[0] = self._checked(0, self.first)
        self.like = stand_in(self.sizes, plain)
        self.needs_own_thread = plain.requires_grad or not plain.is_cpu
        if is_picture(items[0]):
            self.bytes_each = self.like.numel() // len(items) * plain.itemsize
        else:
            self._kept = self._plain_arrays() or dict(enumerate(self.read(range(len(items)), {})))

    def _plain_arrays(self) -> dict[int, Pixels]:
        """All the items, if they are arrays (H, W) that can be read as they are."""
        first = self._items[0]
        if type(first) is not np.ndarray or first.dtype not in _PLAIN:
            return {}
        if self.first.dtype != as_images(first[:0]).dtype:  # it was widened for its fill
            return {}
        rows = zip(self._items, self._sizes, self._images, strict=True)
        arrays = [
            item[..., None]
            for item, size, image in rows
            if type(item) is np.ndarray
            and (item.shape, item.dtype, image.turn) == (size, first.dtype, UPRIGHT)
        ]
        return dict(enumerate(arrays)) if len(arrays) == len(self._items) else {}

    def read(self, numbers: Sequence[int], bands: Bands) -> list[Pixels]:
        found = []
        for index in numbers:
            values = self._kept.get(index)
            if values is None:
                values = self._checked(index, self._values(index))
            if self._keeps:
                self._kept[index] = values
            found.append(values)
        return found

    def stacked(self) -> Tensor:
        """For values that are no planes, and can only be mixed."""
        each = [as_plain(self._values(index)) for index in range(len(self._items))]
        if len({(values.shape, values.dtype) for values in each}) > 1:
            raise DimensionMismatchError(f"The items of {self._name} differ. Make them alike.")
        return torch.stack(each)

    def _checked(self, index: int, values: Tensor) -> Tensor:
        """One item's values as (n, H, W), once it is known that they suit the table."""
        shape = values.shape
        name = f"{self._name}[{index}]"
        if shape[-2:] != self._sizes[index] or 0 in shape:
            raise misfit(name, tuple(shape), self._images[index].shape)
        first = self.first
        if shape[:-2] != self._lead or values.dtype != first.dtype or values.device != first.device:
            raise DimensionMismatchError(
                f"{name} is a {values.dtype} tensor of shape {tuple(shape)}, and the first a "
                f"{first.dtype} one of shape {tuple(first.shape)}. Make them alike."
            )
        return as_plain(values).reshape(-1, *shape[-2:])

    def _values(self, index: int) -> Tensor:
        """One item as a tensor that lies as its upright image does."""
        item = self._items[index]
        image = self._images[index]
        turn = UPRIGHT
        if isinstance(item, Tensor):
            values = item
        elif isinstance(item, np.ndarray):
            channels_last = is_interleaved(item, image.full_sides, self._options)
            values = as_images(np.moveaxis(item, 2, 0) if channels_last else item)
        elif is_picture(item):
            picture = Picture(item, self._name, index, self._options.cache)
            turn = picture.turn
            values = _values_of(picture, is_mask=self._name.startswith("masks"))
        else:
            values = item
        if not isinstance(values, Tensor):
            raise InvalidArgumentError(
                f"{self._name} holds a {type(item).__name__}. Pass a tensor, or a dict or list of "
                "tensors."
            )
        # A file with its image's own orientation lies right, whichever pixels were marked.
        if turn != image.turn and marks_stored_pixels(image, self._name, self._options.orientation):
            stored = ORIENTATIONS[turn].stored(as_plain(values))
            values = marked(ORIENTATIONS[image.turn].upright(stored).view(values.dtype), values)
        is_mask = self._name.startswith("masks")
        return holding_their_fill(values, self._options) if is_mask else values


def _values_of(picture: Picture, is_mask: bool) -> Tensor:
    """A mask holds classes, and a picture of more than 8 bits measurements, such as depths."""
    if is_mask:
        return picture.stored_values()
    if not picture.is_deep:
        return picture.read()
    values = picture.stored_values().float()
    return values if values.ndim == 3 else values[None]


def is_interleaved(array: np.ndarray, sides: Shape, options: Options) -> bool:
    """Whether an array beside an image of these `sides` is (H, W, C), and not a stack (n, H, W)."""
    is_first = options.channels == "first" and array.shape[1:] == tuple(sides)
    return array.ndim == 3 and not is_first and sorted(array.shape[:2]) == sorted(sides)


def marks_stored_pixels(image: Picture, name: str, orientation: str | None) -> bool:
    if orientation is None:
        raise InvalidArgumentError(
            f"{image.name} or its {name} is stored turned, with an EXIF orientation, and labelling "
            'tools disagree on those. Pass orientation="upright" if the targets mark the picture '
            'as it is shown, or orientation="stored" if they mark the pixels as they are stored.'
        )
    return orientation == "stored"
