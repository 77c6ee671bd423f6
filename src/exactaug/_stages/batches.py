"""The form that `collate` gives a batch: padded to one size, and under a model's own keys."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.labels import map_tensors
from .._core.tensors import Shape, Unstacked, marked, unmarked
from .._kernels.outputs import empty_batch
from .._ops.targets.looks import on_canvas
from .._ops.targets.planes import as_plain, stored_fill


def padded_size(images: list[Tensor], multiple: int) -> tuple[int, int]:
    """The largest sides, rounded up."""
    height, width = (max([image.shape[axis] for image in images], default=0) for axis in (-2, -1))
    return height + -height % multiple, width + -width % multiple


def padded(samples: Any, size: Shape, fill: Any = 0) -> Any:
    """A batch with each sample at its top left, or a nest of batches. `fill` may be nested too."""
    if samples is None:
        return None
    if not isinstance(samples, Unstacked):
        keys: Any = samples if isinstance(samples, Mapping) else range(len(samples))
        is_nested = isinstance(fill, (Mapping, list, tuple))
        parts = {key: padded(samples[key], size, fill[key] if is_nested else fill) for key in keys}
        return parts if isinstance(samples, Mapping) else list(parts.values())
    first = samples[0]
    like = as_plain(first)
    shape = (len(samples), *like.shape[:-2], *size)
    is_reusable = like.is_cpu and not like.requires_grad
    batch = empty_batch(shape, like.dtype) if is_reusable else like.new_empty(shape)
    value = stored_fill(fill, first.dtype)
    for number, sample in enumerate(samples):
        height, width = sample.shape[-2:]
        batch[number, ..., :height, :width] = as_plain(sample)
        batch[number, ..., :height, width:] = value
        batch[number, ..., height:, :] = value
    return marked(batch.view(first.dtype) if like.dtype != first.dtype else batch, first)


def with_padded_masks(instances: Any, sides: Shape, size: Shape) -> Any:
    """One image's instances, whose masks have these `sides`. Nothing moves, since the padding lies
    below and to the right."""

    def with_margins(values: Tensor) -> Tensor:
        if values.ndim < 3 or values.shape[-2:] != sides:
            return values
        margins = 0, size[1] - sides[1], 0, size[0] - sides[0]
        return marked(torch.nn.functional.pad(unmarked(values), margins), values)

    return on_canvas(map_tensors(with_margins, instances), size)


def real_pixels(images: list[Tensor], size: Shape) -> Tensor:
    """(B, H, W), true where a padded batch shows these images."""
    are_real = torch.zeros(len(images), *size, dtype=torch.bool, device=images[0].device)
    for own, image in zip(are_real, images, strict=True):
        own[: image.shape[-2], : image.shape[-1]] = True
    return are_real


def checked_names(rename: Any) -> dict[Any, Any]:
    if not isinstance(rename, Mapping):
        raise InvalidArgumentError(
            f'rename is {rename!r:.100}. Pass a dict such as {{"image": "pixel_values"}}.'
        )
    return dict(rename)


def renamed(
    batch: dict[Any, Any], names: dict[Any, Any], roles: dict[Any, str | None], is_dict: bool
) -> tuple[dict[Any, Any], bool]:
    """The batch under its new `names`, and whether it is a dict now.

    A name is the batch's own key if it has one, and else a key inside its instances. A pair, of the
    key of the instances and one of theirs, always means the latter. The values of a tuple go by
    their positions, or by their `roles`.
    """
    own_names = {key: key for key in batch}
    if not is_dict:
        counts = Counter(roles.values())
        own_names |= {key: role for key, role in roles.items() if role and counts[role] == 1}
    outer = {key: names.get(key, names.get(name, name)) for key, name in own_names.items()}
    known = {*own_names, *own_names.values()}
    inner = {old: new for old, new in names.items() if old not in known}
    instance_keys = [key for key in batch if roles[key] == "instances"]
    # Instances may have a key in only some batches.
    for old in () if instance_keys else inner:
        raise InvalidArgumentError(
            f"rename names {old!r}, but the batch has the keys {list(batch)}."
        )
    for key in instance_keys:
        pairs = [old for old in inner if isinstance(old, tuple) and old[0] in (key, own_names[key])]
        batch[key] = _with_names(batch[key], inner | {old[-1]: inner[old] for old in pairs})
    if not is_dict and len(inner) == len(names):
        return batch, False
    return _with_names(batch, outer), True


def _with_names(value: Any, names: dict[Any, Any]) -> Any:
    """A dict, or each dict in a list, with other keys."""
    if isinstance(value, list):
        return [_with_names(each, names) for each in value]
    if not isinstance(value, Mapping):
        return value
    result = {names.get(key, key): each for key, each in value.items()}
    if len(result) < len(value):
        raise InvalidArgumentError(
            f"rename gives two of the keys {list(value)} one name. Rename the other one too."
        )
    return result
