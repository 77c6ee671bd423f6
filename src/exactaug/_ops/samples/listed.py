"""A list of images, which may differ in size and be files, with the targets beside them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import option
from ..._core.errors import DimensionMismatchError
from ..._core.pictures.orientation import UPRIGHT
from ..._core.pictures.picture import Picture
from ..._core.scale import Scale
from ..._core.tensors import Shape, as_planes, check_images, convert, to_working, working_dtype
from ..._kernels.rendering import stacked
from ..._kernels.sources import Sources
from ..operation import Spec
from ..planning.plan import Plan
from ..resampling import ResizeWindow
from ..running.batch import Batch
from ..running.progress import Progress
from ..sizes import PossibleSizes
from ..targets.base import Target
from ..targets.instances import read_instances
from ..targets.looks import looks_placed
from .calls import CallTargets
from .inputs import LOOKED_AT, Input, Recipient
from .pictures import Pictures, are_measured, read_pictures
from .planes import is_interleaved, marks_stored_pixels, read_listed_planes


class ListInput(Input):
    """Tensors, arrays, Pillow images and files, or one of the last three."""

    def __init__(
        self, images: Any, pipeline: Recipient, targets: CallTargets, is_single: bool
    ) -> None:
        self.asked = images, targets
        self.targets = targets
        self.is_single = is_single
        options = targets.options
        if options.channels is not None:
            option("channels", options.channels, ("first", "last"))
        self.pictures = read_pictures([images] if is_single else images, options, pipeline)
        first = self.pictures[0]
        self.given = first.item
        self._gives_array = is_single and isinstance(self.given, np.ndarray)
        self._are_signals = False
        # One array is a batch as it lies, which no operation has to stack.
        self._is_batch = self._gives_array and 1 not in first.full_sides and not first.keeps_pixels
        self.like = as_planes(first.pixels()).unsqueeze(0) if self._is_batch else self.sources.like
        check_images(self.like)
        self.scale = Scale.of(self.like.dtype)
        if not self._is_batch:
            self._read_kinds(pipeline)
        self._kept_followers: tuple[Target, ...] | None = None
        if options.orientation is not None:
            option("orientation", options.orientation, ("upright", "stored"))
        if targets.labels is not None or targets.instances is not None:
            self._read_roles()

    @cached_property
    def sources(self) -> Pictures:
        return Pictures(self.pictures, self.targets.options.reduced_decoding)

    def _read_kinds(self, pipeline: Recipient) -> None:
        """Whether the images are deep files, differ in size, or are signals."""
        if self.like.dtype != torch.uint8 and True in [each.is_deep for each in self.pictures]:
            self._read_scale_of_files(has_range=bool(pipeline._value_ranges()))
        sides = [each.shape[1:] for each in self.pictures]
        # Tensors that share a side of 1 are signals, but a file is always a picture.
        is_thin = 1 in sides[0]
        are_tensors = is_thin and all(isinstance(each.item, Tensor) for each in self.pictures)
        self._are_signals = are_tensors and 1 in self.like.shape[2:]
        if len(set(sides)) > 1 or (is_thin and not are_tensors):
            self.sides = sides

    def _read_scale_of_files(self, has_range: bool) -> None:
        """Files of more than 8 bits come as float32, though the kernels read them as they are."""
        if has_range:
            kinds = {each.header.dtype: each for each in self.pictures if each.header}
            if len(kinds) > 1 and kinds.keys() != {"int16", "float32"}:
                found = " and ".join(f"{each.name} holds {kind}" for kind, each in kinds.items())
                raise DimensionMismatchError(
                    f"{found}, so one value_range cannot suit them all. Save them in one type."
                )
        if has_range or are_measured(self.pictures):
            self.scale = self.scale._replace(dtype=working_dtype(self.like.dtype))

    def spec(self, dtype: torch.dtype | None = None) -> Spec:
        spec = super().spec(dtype)
        if self.sides is None:
            return spec
        if self._are_signals:
            return spec._replace(sizes=PossibleSizes(are_signals=True))
        return spec._replace(sizes=PossibleSizes(torch.from_numpy(self.sources.sizes).double()))

    def stacked(self) -> Tensor:
        return stacked(self.sources)

    def some(self) -> Tensor:
        """Pixels from a coarse grid on each image that came as floats or as int16, in one row. The
        others are within 0…1 by their kind."""
        floats = [to_working(each.read()) for each in self.pictures if each.has_any_range]
        if not floats:
            return self.like[:0]
        across = math.isqrt(LOOKED_AT // len(floats)) + 1
        grids = []
        for image in floats:
            rows, columns = max(1, image.shape[1] // across), max(1, image.shape[2] // across)
            grids.append(image.detach()[:, rows // 2 :: rows, columns // 2 :: columns].flatten(1))
        return torch.cat(grids, 1)[None, :, None]

    def begun(self, dtype: torch.dtype, is_replay: bool) -> Progress:
        if self._is_batch and self._kept_followers is None:
            return super().begun(dtype, is_replay)
        sources: Sources = self.sources
        if dtype == torch.float64 and self.like.dtype != dtype:
            sources = sources.read_as(dtype)
        labels = None if self.is_single else self.targets.labels
        followers = self._followers() if self._kept_followers is None else self._kept_followers
        return Progress(Plan.of(sources), Batch(sources.like, labels, followers, True, is_replay))

    def notes(self) -> dict[str, Any]:
        """A file's own pixels may be more than the cache gives, or lie as they are stored."""
        are_stored = self.targets.options.orientation == "stored"
        files = [(*it.full_sides, it.turn if are_stored else UPRIGHT) for it in self.pictures]
        are_as_read = files == [(*it.shape[1:], UPRIGHT) for it in self.pictures]
        form = "single" if self.is_single else "list"
        own = {"form": form, "files": None if are_as_read else files}
        return super().notes() | own | {"are_signals": self._are_signals}

    def keep_pixels(self) -> None:
        """Decode each image once from now on, however often it is read."""
        for each in self.pictures:
            each.keeps_pixels = True

    def keep_targets(self) -> None:
        """Read the targets once, for several pipelines."""
        self._kept_followers = self._followers(keeps_files=True)

    def _followers(self, keeps_files: bool = False) -> tuple[Target, ...]:
        followers: tuple[Target, ...] = ()
        for name in ("aligned", "masks"):
            nest = getattr(self.targets, name)
            if nest is None:
                continue
            items = [nest] if self.is_single else nest
            options = self.targets.options
            followers += (read_listed_planes(name, items, self.pictures, options, keeps_files),)
        if self.targets.instances is not None:
            followers += self._instances()
        return self._as_cached(followers) if followers else ()

    def _instances(self) -> tuple[Target, ...]:
        """The instances, turned upright if they mark the stored pixels of a turned file."""
        given = self.targets.instances
        options = self.targets.options
        dicts = given if isinstance(given, (list, tuple)) else [given]
        turns = [UPRIGHT] * len(self.pictures)
        for index, (image, own) in enumerate(zip(self.pictures, dicts, strict=False)):
            if image.turn == UPRIGHT:
                continue
            is_stored = options.orientation == "stored"
            if _marks_something(own, image.full_sides):
                is_stored = marks_stored_pixels(image, "instances", options.orientation)
            turns[index] = image.turn if is_stored else UPRIGHT
        sides = [each.full_sides for each in self.pictures]
        return read_instances(given, sides, self.is_single, options, turns)

    def _as_cached(self, followers: tuple[Target, ...]) -> tuple[Target, ...]:
        """The targets, shrunk as the cache shrinks the pictures."""
        if self.targets.options.cache is None:
            return followers
        full = np.array([each.full_sides for each in self.pictures])
        if (full == self.sources.sizes).all():
            return followers
        stops = torch.from_numpy(full)
        sizes = torch.from_numpy(self.sources.sizes).double()
        windows = ResizeWindow.windows_for(torch.stack([0 * stops, stops], 2), sizes)
        channels, height, width = self.like.shape[1:]
        shrinking = ResizeWindow(
            (channels, *full.max(0).tolist()), windows, (height, width), "bilinear"
        )
        return tuple([each.moved(replace(shrinking, sizes=sizes)) for each in followers])

    def _picture(self, index: int) -> Picture:
        return self.pictures[min(index, len(self.pictures) - 1)]

    def _handed_back(self, batch: Batch, dtype: torch.dtype) -> Any:
        if not self._gives_array:
            return super()._handed_back(batch, dtype)
        images = convert(batch.images, dtype)
        is_ours = batch.overwrite or images is not batch.images
        image = _as_array(images if is_ours else images.clone())[0]
        if self.given.ndim == 2 and len(image) == 1:
            return np.ascontiguousarray(image[0])
        is_first = self.targets.options.channels == "first"
        return np.ascontiguousarray(image if is_first else image.transpose(1, 2, 0))

    def _one_plane(self, result: Any, given: Any) -> Any:
        """Arrays beside an array come back as arrays."""
        if isinstance(result, Mapping):
            return {key: self._one_plane(each, given[key]) for key, each in result.items()}
        if isinstance(result, list):
            return [self._one_plane(*pair) for pair in zip(result, given, strict=True)]
        plane = super()._one_plane(result, given)
        if not (isinstance(self.given, np.ndarray) and isinstance(given, np.ndarray)):
            return plane
        is_last = is_interleaved(given, self.pictures[0].full_sides, self.targets.options)
        return np.ascontiguousarray(_as_array(plane.permute(1, 2, 0) if is_last else plane))


def _marks_something(instances: Any, sides: Shape) -> bool:
    """Whether the dict has any value with a place in the image, turned or not."""
    return isinstance(instances, Mapping) and any(
        looks_placed(key, value, each)
        for key, value in instances.items()
        for each in (sides, sides[::-1])
    )


def _as_array(values: Tensor) -> np.ndarray:
    values = values.float() if values.dtype == torch.bfloat16 else values
    return values.numpy(force=True)
