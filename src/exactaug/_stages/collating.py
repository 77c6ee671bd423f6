"""A pipeline as a `DataLoader`'s collate function."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from .._core.checks import flag, option
from .._core.errors import (
    ExactAugError,
    InvalidFileError,
    SizesDifferError,
    TooLargeError,
)
from .._core.labels import is_scalar
from .._core.pictures.cache import PixelCache
from .._core.pictures.picture import Picture
from .._core.tensors import CPU
from .._kernels.pool import on_threads
from .._ops.operation import Spec
from .._ops.samples.roles import ROLES, Roles, item_at
from .._ops.samples.rows import Rows, read_keys
from .._ops.streams import Generator
from .._ops.targets.options import XYXY, Options
from .._ops.workers import is_worker, keep_in_step
from .base import Stage
from .containers import as_stage
from .multiview import MultiView
from .parse import parse

# Each broken file costs another try. After this many, all the images are checked at once.
_TRIES_BEFORE_CHECKING_ALL = 4
_SIDE_OF_NO_IMAGE = 1024


def collate(
    aug: Any,
    *,
    keys: Mapping[str, Any] | None = None,
    target: str = "labels",
    stack: bool = True,
    on_error: str = "raise",
    generator: Generator = None,
    mask_fill: float = 0,
    min_visibility: float = 0.0,
    flip_pairs: Sequence[Sequence[int]] = (),
    box_format: str = XYXY,
    min_size: float = 1,
    orientation: str | None = None,
    reduced_decoding: bool = False,
    cache: PixelCache | None = None,
) -> Callable[[Sequence[Any]], Any]:
    """A `collate_fn` that decodes, augments and stacks the items of a data set.

    An item is an image of any kind that a list may hold, a tuple that begins with one, or a dict.
    The batch has the same form, and with a `MultiView` a list for all that differs between the
    views. The other options are those of a stage's call.

    Args:
        keys: Which key or position has the role "image", "labels", "aligned", "masks" or
            "instances"; several go in a list. The usual names, torchvision's types and dicts of
            instances need none. A value with no role is collated as usual, unless it looks as if
            it should follow the image: then it is refused, or must be listed as "unmoved".
        target: The role of a tuple's second value.
        stack: With False, images and masks come as lists, and their sizes may differ.
        on_error: With "skip", an item whose file cannot be read is logged and left out.
        cache: Keeps the decoded pixels of paths, so that later epochs need not decode.

    >>> items = [(torch.rand(3, 40, 30), 0), (torch.rand(3, 25, 50), 1)]
    >>> images, labels = ea.collate(ea.ResizedCrop(16))(items)
    >>> images.shape, labels
    (torch.Size([2, 3, 16, 16]), tensor([0, 1]))
    """
    of_instances = min_visibility, flip_pairs, box_format, min_size
    return Collate(
        parse(aug) if isinstance(aug, str) else as_stage(aug),
        read_keys(keys),
        option("target", target, ROLES),
        flag("stack", stack),
        option("on_error", on_error, ("raise", "skip")) == "skip",
        {
            "generator": generator,
            **Options(mask_fill, *of_instances, orientation, reduced_decoding, cache)._asdict(),
        },
    )


class Collate:
    def __init__(
        self,
        stage: Stage,
        keys: dict[Any, str],
        target: str,
        stack: bool,
        skips: bool,
        options: dict[str, Any],
    ) -> None:
        self.stage, self.keys, self.target = stage, keys, target
        self.stack, self.skips, self.options = stack, skips, options

    def __call__(self, items: Sequence[Any]) -> Any:
        rows, found = self.columns(items)
        return rows.rebuilt(found)

    def columns(self, items: Sequence[Any]) -> tuple[Rows, dict[Any, Any]]:
        """The items that could be read, and the result for each of their keys."""
        if is_worker():
            keep_in_step()
        whole = rows = Rows.read(items, self.keys, self.target)
        for tries in range(len(items)):
            try:
                return rows, self._augmented(rows)
            except (InvalidFileError, TooLargeError) as error:
                if not self.skips or error.index is None:
                    raise
                errors = [error] if tries != _TRIES_BEFORE_CHECKING_ALL else [error, *_broken(rows)]
            for index, each in (broken := {each.index: each for each in errors}).items():
                # A shard's file has no path, and WebDataset names its sample instead.
                name = (
                    rows.columns["__key__"][index or 0] if "__key__" in rows.columns else "an item"
                )
                logging.getLogger("exactaug").warning("Skipped %s. %s", name, each)
            if len(broken) == len(rows.images):
                break
            rows = rows.without(broken)
        return whole, self._nothing(whole)

    def _augmented(self, rows: Rows) -> dict[Any, Any]:
        roles = rows.roles(bool(self.stage._mixers()))
        arguments = roles.arguments(rows.as_argument)
        if not self.stack and self.stage._begins_run and not self.stage._mixers():
            # Drawing again only where the sizes differ would favour the draws that keep them.
            return self._joined(rows, roles, self._each_alone(rows, roles))
        try:
            views = self._called(rows.images, arguments)
        except SizesDifferError:
            if self.stack:
                raise
            return self._joined(rows, roles, self._each_alone(rows, roles))
        return self._joined(rows, roles, [self._restored(rows, roles, *view) for view in views])

    def _joined(self, rows: Rows, roles: Roles, views: list[dict[Any, Any]]) -> dict[Any, Any]:
        if not isinstance(self.stage, MultiView):
            return rows.with_others(views[0])
        shared = [] if self.stage._mixers() else roles.keys("labels")
        return rows.with_others(
            {
                key: v if key in shared else [view[key] for view in views]
                for key, v in views[0].items()
            }
        )

    def _restored(self, rows: Rows, roles: Roles, images: Tensor, results: Any) -> dict[Any, Any]:
        found = {rows.image_key: images, **roles.restored(results, item_at)}
        for key in (
            () if self.stack else (rows.image_key, *roles.keys("aligned"), *roles.keys("masks"))
        ):
            if key in found:
                found[key] = [item_at(found[key], index) for index in range(len(images))]
        return found

    def _called(self, images: list[Any], arguments: dict[str, Any]) -> list[tuple[Tensor, Any]]:
        """Each view's images, and its result for each argument."""
        result = self.stage(images, **arguments, **self.options)
        batch, *others = result if arguments else (result,)
        results = dict(zip(arguments, others, strict=True))
        if not isinstance(self.stage, MultiView):
            return [(batch, results)]
        if "labels" in results and not self.stage._mixers():
            results["labels"] = [results["labels"]] * len(batch)
        return [(view, {k: v[at] for k, v in results.items()}) for at, view in enumerate(batch)]

    def _each_alone(self, rows: Rows, roles: Roles) -> list[dict[Any, Any]]:
        """Nothing mixes images of differing sizes, so their labels stay as they are."""
        views: defaultdict[int, dict[Any, Any]] = defaultdict(dict)
        for index, image in enumerate(rows.images):
            arguments = roles.arguments(lambda role, key, column, at=index: column[at : at + 1])  # type: ignore[misc]
            arguments.pop("labels", None)
            try:
                called = self._called([image], arguments)
            except ExactAugError as error:
                error.args = (str(error).replace("s[0]", f"s[{index}]"),)
                error.index = None if error.index is None else index
                raise
            for view, (images, results) in enumerate(called):
                for key, value in {
                    rows.image_key: images,
                    **roles.restored(results, item_at),
                }.items():
                    is_dict = roles.roles.get(key) == "instances"
                    views[view].setdefault(key, []).append(
                        value[0] if is_dict else item_at(value, 0)
                    )
        for found in views.values():
            if {len(each) for each in found[rows.image_key]} == {1, 3}:
                found[rows.image_key] = [
                    each.repeat(3 // len(each), 1, 1) for each in found[rows.image_key]
                ]
            found |= {
                k: rows.as_argument("labels", k, roles.columns[k]) for k in roles.keys("labels")
            }
        return list(views.values())

    def _nothing(self, rows: Rows) -> dict[Any, Any]:
        """A batch of no rows, as when its only file is broken."""
        spec = Spec((3, _SIDE_OF_NO_IMAGE, _SIDE_OF_NO_IMAGE), torch.float32, CPU)

        def nothing(stage: Stage) -> Any:
            if isinstance(stage, MultiView):
                return [nothing(view) for view in stage._members()]
            dtype = stage._dtype(torch.uint8)
            return torch.empty(0, *stage._output(spec).shape, dtype=dtype) if self.stack else []

        found: dict[Any, Any] = {key: [] for key in rows.columns}
        for key, column in rows.columns.items():
            if is_scalar(column[0]):
                found[key] = default_collate(column)[:0]
        return found | {rows.image_key: nothing(self.stage)}


def _broken(rows: Rows) -> list[ExactAugError]:
    def error_of(index: int) -> ExactAugError | None:
        try:
            Picture(rows.images[index], "images", index).read()
        except (InvalidFileError, TooLargeError) as error:
            return error
        return None

    return [each for each in on_threads(error_of, range(len(rows.images))) if each]
