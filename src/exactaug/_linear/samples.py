"""Samples that can be read again and again, and by row: from tensors here, or from files."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.labels import IGNORE_INDEX, are_indices, as_labels, check_labels
from .._core.progress import Progress
from .._core.tensors import Shape, as_images, check_finite, check_images, on_host

UNKNOWN = -1
"""The class of a sample without a label. In a regression, its value is NaN."""
_VALUES_IN_A_BATCH = 2**22

"""Is told what is being done, how much of it is done, and about how much there is in all."""


class Labelled(NamedTuple):
    images: Tensor
    targets: Tensor


class Samples:
    """A subclass gives `_read`. As an iterable it gives batches, as `fit_linear` takes them.

    `labels` has the class or the values of every row. `order` holds the rows in use, and `broken`
    says why some could not be read.
    """

    most_values: float = 2**27
    """How many `first` may read into memory."""
    groups: Tensor | None = None
    """An int64 for every row, as `labels` has. Rows with one number are held out together, in
    whichever of the training, validation and test samples they are."""
    size_for_networks: tuple[int, int] | None = None
    """What a training script should resize the pictures to, if they were resized to be read."""
    stored_side = 0
    """The pictures' typical shorter side as they are stored, if `reshaped` can read them anew."""
    are_told_apart = False
    """Whether the rows are known to be separate specimens, however alike they look."""
    copies: Tensor | None = None
    """A number for every row, which copies share. It is set once they have joined `groups`."""
    other_groups: Tensor | None = None
    """`groups` as they would be if the look-alikes were taken the other way, where that differs."""

    def __init__(self, count: int, labels: np.ndarray | None, shape: Shape) -> None:
        self.labels, self.shape, self.order = labels, shape, np.arange(count)
        self.broken: dict[int, str] = {}

    def _read(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The images of those of `rows` that can be read, and which they are."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.rows if self.broken else self.order)

    @property
    def rows(self) -> np.ndarray:
        """Those that the batches gave, in their order."""
        return self.order[~np.isin(self.order, list(self.broken))]

    @property
    def row_groups(self) -> np.ndarray:
        """The groups of `rows`. Without any, each row is its own."""
        return self.rows if self.groups is None else self.groups.numpy()[self.rows]

    @property
    def classes(self) -> np.ndarray | None:
        """The class of every row, unless the labels are amounts."""
        if self.labels is None or self.labels.dtype.kind != "f":
            return self.labels
        is_dense = self.labels.ndim == 2 and are_classes(torch.from_numpy(self.labels))
        return self.labels.argmax(1) if is_dense else None

    @property
    def targets(self) -> Tensor:
        """The labels of `rows`; NaN if there are none."""
        if self.labels is None:
            return torch.full((len(self),), math.nan, device="cpu")
        return torch.from_numpy(self.labels[self.rows])

    def only(self, rows: np.ndarray) -> Self:
        part = copy.copy(self)
        part.order = rows
        return part

    def reshaped(self, shape: Shape) -> Self:
        other = copy.copy(self)
        other.shape = shape
        return other

    def __iter__(self) -> Iterator[Labelled]:
        step = max(1, min(_VALUES_IN_A_BATCH // math.prod(self.shape), 4096))
        for start in range(0, len(self.order), step):
            images, rows = self._read(self.order[start : start + step])
            if len(rows):
                yield Labelled(images, self.only(rows).targets.to(images.device))

    def counted(self, progress: Progress, step: str) -> Iterator[Tensor]:
        """The images of each batch, while `progress` is told of them."""
        done = 0
        progress(step, done, len(self))
        for images, _ in self:
            yield images
            progress(step, done := done + len(images), len(self))

    def whole(self) -> Labelled:
        return Labelled(*map(torch.cat, zip(*self, strict=True)))

    def first(self, count: int) -> Labelled:
        most = int(min(count, self.most_values / math.prod(self.shape)))
        return self.only(self.order[:most]).whole()

    def for_fit(self) -> tuple[Any, ...]:
        """The arguments `images` and `targets` of `fit_linear`."""
        return self, None


class TensorSamples(Samples):
    """Rows whose label is ignored are not in use."""

    most_values = math.inf

    def __init__(self, name: str, images: Any, targets: Any) -> None:
        check_images(images := as_images(images), name)
        check_finite(name, images := on_host(images))
        if images.ndim != 4 or targets is None:
            raise InvalidArgumentError(
                f"{name} must be images (N, C, H, W) or signals (N, C, 1, L), with their targets."
            )
        check_labels("targets", targets := as_labels("targets", targets).cpu(), len(images), None)
        targets = targets.long() if are_indices(targets) else targets.detach().double()
        check_finite("targets", targets.double())
        super().__init__(len(images), targets.numpy(), tuple(images.shape[1:]))
        self._images = images
        if are_indices(targets):
            self.order = np.flatnonzero(targets != IGNORE_INDEX)

    def _read(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        return self._images.index_select(0, torch.as_tensor(rows, device=self._images.device)), rows

    def for_fit(self) -> tuple[Any, ...]:
        """Tensors, since a fit can refine its integrals over them, and over a stream cannot."""
        is_all = np.array_equal(self.order, np.arange(len(self._images)))
        return (self._images, self.targets) if is_all else self.whole()


def are_classes(targets: Tensor) -> bool:
    """Whether dense targets (N, K) are distributions over classes, or signs of membership."""
    is_signs = (targets.abs() == 1).all()
    sums = targets.sum(1)
    is_shares = (targets >= 0).all() and ((sums - 1).abs().minimum(sums) < 1e-4).all()
    return targets.shape[1] > 1 and bool(is_signs or is_shares)


def classes_in(targets: Tensor) -> np.ndarray:
    """The class of each row that has just one, and a negative number for any other."""
    if are_indices(targets):
        return targets.cpu().long().numpy()
    if targets.ndim != 2 or targets.shape[1] < 2:
        return np.full(len(targets), UNKNOWN)
    most, places = targets.double().max(1)
    return places.where((most == 1) & ((targets > 0).sum(1) == 1), UNKNOWN).cpu().numpy()


def as_names(groups: Any) -> list[Any] | None:
    if groups is None:
        return None
    names = np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups, object)
    if names.ndim != 1 or any(name is None or name != name for name in names):
        raise InvalidArgumentError(
            "groups must hold one name or number for each image, with none missing."
        )
    return [name.item() if isinstance(name, Tensor) else name for name in names]


def as_triple(name: str, given: Any) -> tuple[Any, Any, list[Any] | None]:
    if not isinstance(given, (tuple, list)) or len(given) not in (2, 3) or given[1] is None:
        raise InvalidArgumentError(
            f"{name} must be a pair (images, targets), or (images, targets, groups)."
        )
    return given[0], given[1], as_names(given[2]) if given[2:] else None


class Data(NamedTuple):
    """`images` is a tensor, `Samples` or a stream. `groups` are names, as the user gave them."""

    images: Any
    targets: Any = None
    weights: Any = None
    groups: list[Any] | None = None
