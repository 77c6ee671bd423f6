"""A pipeline as a `DataLoader`'s collate function."""

import logging
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_collate

from .._core.checks import flag, integer, option
from .._core.errors import (
    DimensionMismatchError,
    InvalidArgumentError,
    InvalidFileError,
    TooLargeError,
)
from .._core.labels import is_scalar
from .._core.pictures.cache import PixelCache
from .._core.pictures.picture import Picture
from .._core.tensors import CPU, Shape, Unstacked
from .._kernels.pool import on_threads
from .._ops.operation import Spec
from .._ops.samples import read_input
from .._ops.samples.calls import CallTargets
from .._ops.samples.formats import AnnotationFormat
from .._ops.samples.roles import ROLES, Roles, item_at
from .._ops.samples.rows import Rows, read_keys
from .._ops.streams import Generator
from .._ops.targets.box_formats import Confirmed
from .._ops.targets.options import COORDINATES, XYXY, Options
from .._ops.workers import in_step
from .base import Stage
from .batches import checked_names, padded, padded_size, real_pixels, renamed, with_padded_masks
from .containers import Compose, as_stage
from .multiview import MultiView
from .params import Params
from .parse import parse

# Each broken file costs another try. After this many, all the images are checked at once.
_TRIES_BEFORE_CHECKING_ALL = 4
_SIDE_OF_NO_IMAGE = 1024
_LARGEST_MULTIPLE = 2**14


class _Extra(Enum):
    """The keys of what a batch may have beside its items' own values."""

    VALID = "valid"
    PARAMS = "params"


def collate(
    aug: Any,
    *,
    keys: Mapping[str, Any] | None = None,
    target: str = "labels",
    annotations: str | None = None,
    classes: Sequence[Any] | Mapping[Any, int] | None = None,
    stack: bool | str = True,
    multiple: int = 1,
    valid: Any = None,
    rename: Mapping[Any, Any] | None = None,
    return_params: bool = False,
    train: bool | None = None,
    on_error: str = "raise",
    generator: Generator = None,
    mask_fill: Any = 0,
    mask_dtype: torch.dtype | None = None,
    min_visibility: float = 0.0,
    flip_pairs: Sequence[Sequence[int]] = (),
    box_format: str = XYXY,
    keypoint_format: str = COORDINATES,
    min_size: float = 1,
    orientation: str | None = None,
    reduced_decoding: bool = False,
    cache: PixelCache | None = None,
    channels: str | None = None,
) -> Callable[[Sequence[Any]], Any]:
    """A `collate_fn` that decodes, augments and stacks the items of a data set.

    An item is an image of any kind that a list may hold, a tuple that begins with one, or a dict.
    The batch has the same form, and with a `MultiView` a list for all that differs between the
    views. The other arguments are those of `Stage.forward`.

    Args:
        aug: The pipeline, its text as `parse` reads it, or None for no augmentation.
        keys: A dict from a role to the key or position that has it, as in `{"masks": "parts"}`;
            several go in a list. The roles are "image", "labels", "aligned", "masks" and
            "instances". The usual names, torchvision's types and dicts of instances need no entry.
            A value with no role is collated as usual, unless it looks as if it should follow the
            image: then it is refused, or must be listed as "unmoved". Several images of an item get
            the same draw, colours included.
        target: The role of a tuple's second value: "labels", "aligned", "masks" or "instances".
        annotations: "coco", "voc" or "yolo", if the items' targets are as that format has them.
            They come back as torchvision's detection dicts, with boxes in `box_format`.
            "yolo-segments" and "yolo-pose" also state what a long line of a YOLO file is.
        classes: For annotations: a list of the files' classes in the order of their labels, or a
            dict with the label of each.
        stack: With True, the images must come to one size, and are stacked. With False, images and
            masks come as lists, and their sizes may differ. With "pad", they are padded at the
            bottom and right to the batch's largest sides.
        multiple: With `stack="pad"`, the batch's sides are rounded up to a multiple of this.
        valid: The key under which the batch gets a bool (B, H, W) that is false on its padding. A
            tuple gets it as a further item.
        rename: A dict from old keys to new ones, for the batch and its dicts of instances. Naming a
            tuple's positions, or its roles such as "image", makes the batch a dict.
        return_params: Whether the batch ends with its draw, or has it under "params", for `invert`.
        on_error: What an item whose file cannot be read does. With "raise" it raises an error, and
            with "skip" it is logged and left out.
        mask_fill: The value that masks get outside the image: one number, or a dict by their keys.

    >>> items = [(torch.rand(3, 40, 30), 0), (torch.rand(3, 25, 50), 1)]
    >>> images, labels = ea.collate(ea.ResizedCrop(16))(items)
    >>> images.shape, labels
    (torch.Size([2, 3, 16, 16]), tensor([0, 1]))
    """
    stage = parse(aug) if isinstance(aug, str) else Compose([]) if aug is None else as_stage(aug)
    # Annotation files have a format of their own, and come out as torchvision's dicts.
    if not annotations:
        box_format = stage._format("box_format", box_format)
        keypoint_format = stage._format("keypoint_format", keypoint_format)
    of_instances = min_visibility, flip_pairs, box_format, min_size
    of_files = orientation, reduced_decoding, cache
    mode = None if train is None else flag("train", train)
    pads = isinstance(stack, str) and bool(option("stack", stack, ("pad",)))
    stacks = not pads and flag("stack", stack)
    if (multiple != 1 and not pads) or (valid is not None and not (pads or stacks)):
        raise InvalidArgumentError('multiple and valid are for padded batches. Pass stack="pad".')
    collating = Collate(
        stage,
        read_keys(keys),
        option("target", target, ROLES),
        option("on_error", on_error, ("raise", "skip")) == "skip",
        generator,
        Options(
            mask_fill, *of_instances, *of_files, stacks, mode, channels, mask_dtype, keypoint_format
        ),
    )
    collating.annotations = AnnotationFormat.stated(annotations, classes)
    collating.multiple = integer("multiple", multiple, 1, _LARGEST_MULTIPLE) if pads else None
    collating.valid = None if valid is False else valid
    collating.rename = None if rename is None else checked_names(rename)
    collating.returns_params = flag("return_params", return_params)
    return collating


class Collate:
    """What `collate` returns. It is a class so that spawned workers can unpickle it."""

    annotations: AnnotationFormat | None = None
    multiple: int | None = None
    """Given if the batch is padded."""
    valid: Any = None
    rename: dict[Any, Any] | None = None
    returns_params = False

    def __init__(
        self,
        stage: Stage,
        keys: dict[Any, str],
        target: str,
        skips: bool,
        generator: Generator,
        options: Options,
    ) -> None:
        self.stage = stage
        self.keys = keys
        self.target = target
        self.skips = skips
        self.generator = generator
        self.options = options

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state["options"], dict):  # as it was stored up to format 3
            named = dict(state["options"])
            generator = named.pop("generator")
            options = Options(**named, stack=state.pop("stack"))
            state = state | {"generator": generator, "options": options}
        vars(self).update(state)

    def __call__(self, items: Sequence[Any]) -> Any:
        rows, found = self.columns(items)
        if self.valid is None and self.rename is None and not self.returns_params:
            return rows.rebuilt(found)
        return self._in_stated_form(rows, found)

    def _in_stated_form(self, rows: Rows, found: dict[Any, Any]) -> Any:
        """The batch with its extras, and under the keys of `rename`."""
        extras = {}
        if self.valid is not None:
            extras["valid" if self.valid is True else self.valid] = found.pop(_Extra.VALID, None)
        if self.returns_params:
            extras["params"] = found.pop(_Extra.PARAMS, None)
        is_dict = rows.form is dict
        if self.rename:
            roles = {key: rows.role_of(key) for key in found}
            found, is_dict = renamed(found, self.rename, roles, is_dict)
        if not is_dict:
            return (*found.values(), *extras.values()) if extras else rows.rebuilt(found)
        for key in extras.keys() & found.keys():
            raise InvalidArgumentError(f"The items have a key {key!r} of their own. Rename it.")
        return found | extras

    def columns(self, items: Sequence[Any]) -> tuple[Rows, dict[Any, Any]]:
        """The items that could be read, and the result for each of their keys."""
        with in_step(self.stage):
            return self._columns(items)

    def _columns(self, items: Sequence[Any]) -> tuple[Rows, dict[Any, Any]]:
        whole = rows = Rows.read(items, self.keys, self.target)
        for tries in range(len(items)):
            try:
                annotated = self._annotated(rows)
                return annotated, self._augmented(annotated)
            except (InvalidFileError, TooLargeError) as error:
                if error.index is None:
                    raise
                if not self.skips:
                    error.add_note('To leave such files out, give collate on_error="skip".')
                    raise
                # Only the text is kept: the error's traceback holds the half-made batch.
                broken = {error.index: str(error)}
            if tries == _TRIES_BEFORE_CHECKING_ALL:
                broken |= _broken(rows, self.options)
            # A shard's file has no path, and WebDataset names its sample instead.
            names = rows.columns.get("__key__") or ["an item"] * len(rows.images)
            for index, cause in broken.items():
                logging.getLogger("exactaug").warning("Skipped %s. %s", names[index], cause)
            if len(broken) == len(rows.images):
                break
            rows = rows.without(broken)
        return whole, self._nothing(whole)

    def _annotated(self, rows: Rows) -> Rows:
        if self.annotations is None:
            return rows
        return rows.with_instances(partial(self.annotations.read, options=self.options))

    def _augmented(self, rows: Rows) -> dict[Any, Any]:
        mixes = bool(self.stage._mixers())
        roles = rows.roles(mixes, self.options.channels)
        arguments = roles.arguments(rows.as_argument)
        options = self.options
        if isinstance(options.mask_fill, (dict, list, tuple)):
            options = options._replace(mask_fill=self._mask_fill(roles))
        if self.annotations is not None:
            options = options._replace(box_format=Confirmed(options.box_format))
        targets = CallTargets(**arguments, options=options, has_roles=True)
        needs_draw = self.returns_params or len(rows.image_keys) > 1
        params = self._shared_draw(rows) if needs_draw else None
        result = self._called(rows.images, targets, params)
        images, *others = result if arguments else (result,)
        results = dict(zip(arguments, others, strict=True))
        if isinstance(self.stage, MultiView):
            found = self._views_by_key(rows, roles, images, results, params)
        else:
            found = self._by_key(rows, roles, images, results, params)
        # Where a crop or a paste goes may depend on the instances.
        targets = CallTargets(instances=targets.instances, options=options, has_roles=True)
        for key in rows.image_keys[1:]:
            result = self._called(rows.columns[key], targets, params)
            found[key] = self._padded_images(result if targets.instances is None else result[0])
        extras = {key: found[key] for key in (_Extra.VALID,) if key in found}
        if self.returns_params:
            extras[_Extra.PARAMS] = params
        return rows.with_others(found) | extras

    def _mask_fill(self, roles: Roles) -> Any:
        """A fill for each column of masks, in the form that a call gets those columns in."""
        fill = self.options.mask_fill
        if not isinstance(fill, (dict, list, tuple)):
            return fill
        keys = roles.keys("masks")
        if isinstance(fill, dict):
            # A mask from within a dict of instances goes by its name there.
            names = {key: key[-1] if isinstance(key, tuple) else key for key in keys}
            by_key = {key: fill[name] for key, name in names.items() if name in fill}
        else:
            stated = [key for key in self.keys if key in keys]
            in_order = stated + [key for key in keys if key not in stated]
            by_key = dict(zip(in_order, fill, strict=True)) if len(fill) == len(keys) else {}
        if not keys or len(by_key) < len(keys):
            return fill  # it is for the parts of one column, or else the call refuses it
        return by_key if len(keys) > 1 else by_key[keys[0]]

    def _shared_draw(self, rows: Rows) -> Params:
        plain = CallTargets(options=self.options, has_roles=True)
        first, *others = [read_input(rows.columns[k], self.stage, plain) for k in rows.image_keys]
        for key, other in zip(rows.image_keys[1:], others, strict=True):
            if (other.sides, other.like.shape[2:]) != (first.sides, first.like.shape[2:]):
                raise DimensionMismatchError(
                    f"The images at {rows.image_key!r} and {key!r} differ in size, so they cannot "
                    "share a draw. Resize each item's images to one size."
                )
        return self.stage._drawn_for(first, self.generator)

    def _called(self, images: list[Any], targets: CallTargets, params: Params | None) -> Any:
        if self.stage._is_intercepted():
            replay = {} if params is None else {"params": params}
            return self.stage(images, generator=self.generator, **replay, **targets.as_keywords())
        given = read_input(images, self.stage, targets)
        return self.stage._augmented(given, self.generator, params)

    def _views_by_key(
        self, rows: Rows, roles: Roles, images: Any, results: Any, params: Params | None
    ) -> dict[Any, Any]:
        """The views share their labels, unless one of them mixes."""
        mixes = bool(self.stage._mixers())
        views = []
        for number, view in enumerate(images):
            own = {
                role: its if role == "labels" and not mixes else its[number]
                for role, its in results.items()
            }
            views.append(self._by_key(rows, roles, view, own, params and params._drawn[number]))
        found = {key: [view[key] for view in views] for key in views[0]}
        shared_keys = [] if mixes else roles.keys("labels")
        return found | {key: views[0][key] for key in shared_keys}

    def _by_key(
        self, rows: Rows, roles: Roles, images: Any, results: Any, params: Params | None
    ) -> dict[Any, Any]:
        """One view's results under the items' own keys, from those under their roles."""
        found: dict[Any, Any] = {}
        if self.valid is not None or self.multiple:
            size = padded_size(images, self.multiple or 1)
            if self.valid is not None:
                found[_Extra.VALID] = real_pixels(images, size)
            if self.multiple:
                results = self._padded(results, roles, images, size)
                images = padded(images, size)
            if self.multiple and params is not None:
                params._notes["padded_size"] = size
        found |= {rows.image_key: images, **roles.restored(results, item_at)}
        planes = (rows.image_key, *roles.keys("aligned"), *roles.keys("masks"))
        for key in planes if isinstance(images, Unstacked) else ():
            if key in found:
                found[key] = [item_at(found[key], index) for index in range(len(images))]
        return found

    def _padded(self, results: Any, roles: Roles, images: Any, size: Shape) -> dict[str, Any]:
        results = dict(results)
        for role, fill in (("aligned", 0), ("masks", self._mask_fill(roles))):
            if role in results:
                results[role] = padded(results[role], size, fill)
        if "instances" in results:
            frames = len(results["instances"]) // len(images)
            results["instances"] = [
                with_padded_masks(own, images[at // frames].shape[-2:], size)
                for at, own in enumerate(results["instances"])
            ]
        return results

    def _padded_images(self, images: Any) -> Any:
        if not self.multiple:
            return images
        if not isinstance(images, Unstacked):  # a list of views
            return list(map(self._padded_images, images))
        return padded(images, padded_size(images, self.multiple))

    def _nothing(self, rows: Rows) -> dict[Any, Any]:
        """A batch of no rows, as when its only file is broken."""
        found: dict[Any, Any] = {key: [] for key in rows.columns}
        for key, column in rows.columns.items():
            if is_scalar(column[0]):
                found[key] = default_collate(column)[:0]
        return found | {key: self._no_images(self.stage) for key in rows.image_keys}

    def _no_images(self, stage: Stage) -> Any:
        if isinstance(stage, MultiView):
            return [self._no_images(view) for view in stage._members()]
        if not (self.options.stack or self.multiple):
            return []
        spec = Spec((3, _SIDE_OF_NO_IMAGE, _SIDE_OF_NO_IMAGE), torch.float32, CPU)
        shape = spec.shape if self.multiple else stage._output(spec).shape
        return torch.empty(0, *shape, dtype=stage._dtype(torch.uint8))


def _broken(rows: Rows, options: Options) -> dict[int, str]:
    """Why each image that cannot be read cannot be, by its index."""

    def cause_of(index: int) -> str | None:
        try:
            for key in rows.image_keys:
                Picture(rows.columns[key][index], "images", index, None, options.channels).read()
        except (InvalidFileError, TooLargeError) as error:
            return str(error)
        return None

    causes = on_threads(cause_of, range(len(rows.images)))
    return {index: cause for index, cause in enumerate(causes) if cause}
