"""Labels: checking them, making them dense, smoothing and mixing them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checks import is_integer, is_number
from .errors import DimensionMismatchError, InvalidArgumentError, InvalidNumClassesError
from .tensors import is_apples, per_sample, working_dtype

IGNORE_INDEX = -100
NumClasses = int | Mapping[Any, int | None] | Sequence[int | None] | None
Pairing = tuple[Tensor, Tensor]
"""Each sample's partner, and its own weight."""


def map_tensors(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Apply `function` to every tensor in dicts, tuples and lists, keeping the structure."""
    if isinstance(nest, Tensor):
        return function(nest, *others)
    if isinstance(nest, Mapping):
        return {key: map_tensors(function, nest[key], *[o[key] for o in others]) for key in nest}
    if isinstance(nest, (list, tuple)):
        items = [map_tensors(function, *row) for row in zip(nest, *others, strict=True)]
        return _like(nest, items)
    return nest


def tensors_in(nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, nest)
    return found


def map_heads(
    function: Callable[[str, Tensor, int | None], Tensor], labels: Any, num_classes: NumClasses
) -> Any:
    """Call `function(name, head, its number of classes)` on one head of labels, or on several."""
    if labels is None:
        return None
    if isinstance(labels, Tensor) and isinstance(num_classes, int):
        return function("labels", labels, num_classes)
    if isinstance(labels, Mapping):
        keys = list(labels)
    elif isinstance(labels, (list, tuple)) and labels and not is_scalar(labels[0]):
        keys = list(range(len(labels)))
    elif isinstance(num_classes, (Mapping, Sequence)):
        raise DimensionMismatchError(
            f"num_classes is {num_classes!r} but labels is a single tensor. Pass one number."
        )
    else:
        return function("labels", as_labels("labels", labels), num_classes)
    heads = []
    for key in keys:
        name = f"labels[{key!r}]"
        head = as_labels(name, labels[key])
        heads.append(function(name, head, _classes_of_head(key, head, num_classes)))
    if isinstance(labels, Mapping):
        return dict(zip(keys, heads, strict=True))
    return _like(labels, heads)


def _like(original: Any, items: list[Any]) -> Any:
    return type(original)(*items) if hasattr(original, "_fields") else type(original)(items)


def is_scalar(value: Any) -> bool:
    return is_number(value) or getattr(value, "ndim", None) == 0


def _classes_of_head(key: Any, head: Tensor, num_classes: NumClasses) -> int | None:
    if isinstance(num_classes, Mapping):
        return num_classes.get(key)
    if isinstance(num_classes, Sequence):
        return num_classes[key] if isinstance(key, int) and key < len(num_classes) else None
    return num_classes if are_indices(head) else None


def as_labels(name: str, labels: Any) -> Tensor:
    if isinstance(labels, Tensor):
        return labels
    try:
        values = np.array(labels)
        return torch.from_numpy(values.astype(values.dtype.newbyteorder("="), copy=False))
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"{name} holds something other than numbers. Pass a tensor of class indices, "
            "dense labels or regression targets."
        ) from error


def are_indices(labels: Tensor) -> bool:
    return labels.ndim == 1 and not labels.is_floating_point()


def check_num_classes(num_classes: Any) -> None:
    if type(num_classes) is int and num_classes > 0:
        return
    if isinstance(num_classes, Mapping):
        num_classes = list(num_classes.values())
    for count in num_classes if isinstance(num_classes, (list, tuple)) else [num_classes]:
        if count is not None and (not is_integer(count) or count < 1):
            raise InvalidNumClassesError(
                f"num_classes is {count!r}. Pass a whole number of at least 1."
            )


def check_rows(name: str, tensor: Tensor | np.ndarray, count: int) -> None:
    if tensor.ndim == 0 or tensor.shape[0] != count:
        rows = f"has {tensor.shape[0]} rows" if tensor.ndim else "is a single number"
        raise DimensionMismatchError(
            f"{name} {rows} but images has {count}. Pass one for each image."
        )


def check_label_rows(labels: Any, count: int) -> None:
    """What a stage that leaves the labels alone asks of them, whatever else they are."""
    if isinstance(labels, Mapping):
        for key, head in labels.items():
            if isinstance(head, Tensor):
                check_rows(f"labels[{key!r}]", head, count)
    elif isinstance(labels, (Tensor, np.ndarray)):
        check_rows("labels", labels, count)


def check_labels(name: str, labels: Tensor, count: int, num_classes: int | None) -> None:
    check_rows(name, labels, count)
    if labels.ndim > 2:
        raise DimensionMismatchError(
            f"{name} has shape {tuple(labels.shape)}. Pass (B,) or (B, K); "
            "a segmentation mask goes in masks=."
        )
    if are_indices(labels):
        return
    width = labels.shape[1] if labels.ndim == 2 else 1
    if width == 0:
        raise InvalidNumClassesError(f"{name} has no columns. Pass at least one class.")
    if num_classes is not None and width != num_classes:
        raise DimensionMismatchError(
            f"{name} has shape {tuple(labels.shape)} and dtype {labels.dtype} but num_classes is "
            f"{num_classes}. Pass integer class indices (B,) or dense labels (B, {num_classes})."
        )


def checked_indices(
    name: str, labels: Tensor, num_classes: int, ignore_index: int, start: int = 0
) -> tuple[Tensor, Tensor]:
    """The indices as int64, with 0 where they are ignored, and which of them count."""
    indices = labels.long()
    counted = indices != ignore_index
    indices = indices * counted
    wrong = (indices < 0) | (indices >= num_classes)
    if not (labels.is_cpu or is_apples(labels.device)) or torch.compiler.is_compiling():
        # Reading the answer on the host would stall the device. Apple's have no such assertion.
        torch._assert_async(~wrong.any(), "exactaug: a class index is outside 0..num_classes-1")
    elif wrong.any():
        row = int(wrong.nonzero()[0])
        raise DimensionMismatchError(
            f"{name}[{start + row}] is {int(indices[row])} but num_classes is {num_classes}. "
            f"Class indices run from 0 to {num_classes - 1}, or equal ignore_index "
            f"({ignore_index})."
        )
    return indices, counted


def dense_labels(
    name: str,
    labels: Tensor,
    num_classes: int | None,
    ignore_index: int = IGNORE_INDEX,
    smoothing: float = 0.0,
    mix: Pairing | None = None,
) -> Tensor:
    """Float labels, smoothed, and mixed if `mix` is given."""
    if not are_indices(labels):
        dense = labels.to(working_dtype(labels.dtype), copy=True)
        if smoothing and dense.ndim == 2:
            dense = dense * (1 - smoothing) + smoothing / dense.shape[1]
        if mix is None:
            return dense
        own = per_sample(mix[1].to(dense.dtype), dense)
        return torch.where(own == 1, dense, torch.lerp(dense[mix[0]], dense, own))

    if num_classes is None:
        raise InvalidNumClassesError(
            f"{name} holds class indices but num_classes is not set. Pass num_classes=K."
        )
    indices, counted = checked_indices(name, labels, num_classes, ignore_index)
    columns, shares = indices[:, None], counted[:, None].float()
    if mix is not None:
        partners, own = mix[0], mix[1][:, None].float()
        columns = torch.cat([columns, columns[partners]], 1)
        shares = torch.cat([shares * own, shares[partners] * (1 - own)], 1)
    dense = shares.new_zeros(labels.shape[0], num_classes)
    if smoothing:
        dense += shares.sum(1, keepdim=True) * (smoothing / num_classes)
        shares = shares * (1 - smoothing)
    return dense.scatter_add_(1, columns, shares)
