"""Masks and aligned tensors: targets that have the images' pixels, and plans of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ... import _kernels
from ..._core.checks import is_number, number
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.labels import check_rows, map_tensors
from ..._core.tensors import (
    Shape,
    Unstacked,
    choose,
    hand_back,
    marked,
    to_working,
    unmarked,
    working_dtype,
)
from ..._kernels.sources import Sources
from ..mixing import Mix
from ..planning import rows as plan_rows
from ..planning.fusion import moved
from ..planning.plan import Plan
from ..resampling import Movement
from .base import Patch, Target, merge, patched
from .looks import torchvision_type
from .options import Options

# torch can do little with these, and values that are only moved may go as their signed twins.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@dataclass(eq=False)
class Planes(Target):
    """The values of a mask, or of an aligned tensor that holds no intensities, are moved and never
    blended."""

    name: str
    """Either "masks" or "aligned"."""
    given: Any
    """A tensor, or a nest of them, in the form that the result takes."""
    originals: list[Tensor]
    """The leaves of `given`, whose types and leading axes the results take."""
    leaves: list[Tensor | Plan]
    """Each one's values. In a plan all the axes before the last two count as channels."""
    fills: list[float]
    """What lies outside each leaf, if it is a mask."""
    stated_fill: Any
    """The `mask_fill` of the call."""

    @classmethod
    def read(cls, name: str, nest: Any, count: int, fill: Any) -> Self:
        originals = _leaves(name, nest)
        for tensor in originals:
            kind = torchvision_type(tensor)
            if kind in ("BoundingBoxes", "KeyPoints"):
                raise InvalidArgumentError(f"{name} holds {kind}. Pass those in instances=.")
            check_rows(name, tensor, count)
        leaves: Any = [as_plain(tensor) for tensor in originals]
        is_for_others = name != "masks" and isinstance(fill, (Mapping, list, tuple))
        fills = _fills("mask_fill", nest, 0 if is_for_others else fill)
        return cls(name, nest, originals, leaves, fills, fill)

    def listed(self, columns: Sequence[Tensor | Sources]) -> Self:
        """The planes of a whole list, if these are its first image's. There is a column for each
        leaf."""
        leaves = [each if isinstance(each, Tensor) else Plan.of(each) for each in columns]
        return replace(self, leaves=leaves)

    def moved(self, operation: Movement) -> Self:
        def move(leaf: Tensor | Plan, original: Tensor, fill: float) -> Plan:
            shape = leaf.shape if isinstance(leaf, Plan) else tuple(leaf.shape[1:])
            self._check_sides(shape, operation.shape, 2)
            is_mask = self._is_mask(original)
            plan = self._plan_of(leaf, original)
            if is_mask:
                plan = plan._replace(mask_fill=stored_fill(fill, original.dtype))
            here, device = operation, plan.like.device
            if operation.rows()[0][0].device != device:  # type: ignore[union-attr]
                here = operation.mapped(lambda table: table.to(device))
            return moved(plan, here.for_targets(is_mask))

        return self._mapped(move, self.leaves, self.originals, self.fills)

    def mixed(self, operation: Mix) -> Self:
        def mix(values: Tensor, original: Tensor) -> Tensor:
            here = operation.mapped(lambda table: table.to(values.device))
            if here.boxes is not None:
                self._check_sides(tuple(values.shape[1:]), here.shape, here.boxes.shape[1])
            elif self._is_mask(original):
                return choose(here.lambdas >= 0.5, values, values[here.partners])
            dtype = working_dtype(values.dtype)
            return _kernels.mix(values, here.partners, here.blend_weights, here.boxes, dtype)

        return self._mapped(mix, self._tensors(), self.originals)

    def patched(self, patches: list[Patch], shape: Shape) -> Self:
        for values in self._tensors():
            self._check_sides(tuple(values.shape[1:]), shape, 2)
        return self._mapped(lambda values: patched(values, patches), self._tensors())

    def joined(self, others: Sequence[Self]) -> Self:
        if any(len(other.leaves) != len(self.leaves) for other in others):
            raise DimensionMismatchError(
                f"The items of {self.name} hold different numbers of tensors."
            )

        def join(original: Tensor, *parts: Any) -> Tensor | Plan:
            are_tensors = all(isinstance(part, Tensor) for part in parts)
            if are_tensors and len({(part.shape[1:], part.dtype) for part in parts}) == 1:
                return torch.cat(parts)
            return plan_rows.joined([self._plan_of(part, original) for part in parts])

        return self._mapped(join, self.originals, *[each.leaves for each in (self, *others)])

    def taken(self, rows: Tensor) -> Self:
        def take(leaf: Tensor | Plan) -> Tensor | Plan:
            if isinstance(leaf, Plan):
                return plan_rows.taken(leaf, rows)
            return leaf.index_select(0, rows.to(leaf.device))

        return self._mapped(take, self.leaves)

    def merged(self, others: Self | None, chosen: Tensor, rows: Tensor | None) -> Self:
        def put(values: Tensor, original: Tensor, before: Tensor | None) -> Tensor:
            values = values if self._is_mask(original) else to_working(values)
            return merge(values, before, chosen, rows)

        before = [None] * len(self.leaves) if others is None else others._tensors()
        return self._mapped(put, self._tensors(), self.originals, before)

    def arguments(self) -> dict[str, Any]:
        pairs = zip(self.leaves, self.originals, strict=True)
        results = [self._result(leaf, original) for leaf, original in pairs]
        return {
            self.name: map_tensors(lambda _: results.pop(0), self.given),
            "mask_fill": self.stated_fill,
        }

    def holding(self, value: Any, shape: Shape) -> Self:
        first = self.leaves[0] if self.leaves else ()
        count = first.count if isinstance(first, Plan) else len(first)
        return self.read(self.name, value, count, self.stated_fill)

    def _result(self, leaf: Tensor | Plan, original: Tensor) -> Tensor | Unstacked:
        if isinstance(leaf, Plan) and leaf.sizes is not None:
            results = leaf.each(_SIGNED.get(original.dtype, original.dtype))
            shaped = [each.reshape(*original.shape[1:-2], *each.shape[1:]) for each in results]
            return Unstacked([marked(each.view(original.dtype), original) for each in shaped])
        values = _as_tensor(leaf, original)
        if original.dtype in _SIGNED:
            values = values.view(original.dtype).clone()
        return hand_back(values, original, original.dtype)

    def _tensors(self) -> list[Tensor]:
        """The leaves as tensors, which are kept so that no plan is rendered twice."""
        tensors = [_as_tensor(*pair) for pair in zip(self.leaves, self.originals, strict=True)]
        self.leaves = list(tensors)
        return tensors

    def _plan_of(self, leaf: Tensor | Plan, original: Tensor) -> Plan:
        if isinstance(leaf, Plan):
            plan = leaf
        else:
            plan = Plan.of(leaf.reshape(len(leaf), -1, *leaf.shape[-2:]))
        # A mask that has not moved shows no fill yet, and its dtype need not hold that.
        is_unmoved_mask = plan.mask_fill is None and self._is_mask(original)
        return plan._replace(mask_fill=0) if is_unmoved_mask else plan

    def _mapped(self, function: Callable[..., Any], *columns: Sequence[Any]) -> Self:
        return replace(self, leaves=[function(*row) for row in zip(*columns, strict=True)])

    def _is_mask(self, original: Tensor) -> bool:
        return self.name == "masks" or holds_classes(original)

    def _check_sides(self, own: Shape, shape: Shape, axes: int) -> None:
        if len(own) < axes or own[-axes:] != shape[-axes:] or 0 in own:
            raise misfit(self.name, own, shape, axes)


def holds_classes(values: Tensor) -> bool:
    """Whether they are no intensities, and so are never blended."""
    holds_intensities = values.is_floating_point() or values.dtype == torch.uint8
    return torchvision_type(values) == "Mask" or not holds_intensities


def _limits(dtype: torch.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _holds(dtype: torch.dtype, fill: Any) -> bool:
    """Whether it holds this number, or all in a nest of them."""
    if isinstance(fill, (Mapping, list, tuple)):
        return all(
            _holds(dtype, it) for it in (fill.values() if isinstance(fill, Mapping) else fill)
        )
    if dtype.is_floating_point or dtype.is_complex or not is_number(fill):
        return True
    low, high = _limits(dtype)
    return low <= fill <= high and fill == int(fill)


def in_dtype(masks: Tensor, dtype: torch.dtype | None) -> Tensor:
    """The same numbers, or for bool whether each is not 0."""
    if dtype is None or dtype == masks.dtype:
        return masks
    if not isinstance(dtype, torch.dtype):
        raise InvalidArgumentError(f"mask_dtype is {dtype!r}. Pass one such as torch.int64.")
    plain = unmarked(masks)
    converted = plain.to(dtype)
    is_wider = dtype.itemsize > plain.itemsize and dtype.is_signed and not plain.is_floating_point()
    may_lose = not (is_wider or dtype.is_floating_point or torch.bool in (dtype, plain.dtype))
    if may_lose and not torch.equal(converted.double(), plain.double()):
        raise InvalidArgumentError(
            f"mask_dtype is {dtype}, which cannot hold all the values of the {plain.dtype} masks "
            "and their fill. Pass a wider one."
        )
    return marked(converted, masks)


def holding_their_fill(masks: Tensor, options: Options) -> Tensor:
    """Masks move in their own dtype, which is mostly smaller, unless it cannot hold the fill."""
    if options.mask_dtype is None or _holds(masks.dtype, options.mask_fill):
        return masks
    return in_dtype(masks, options.mask_dtype)


def stored_fill(fill: float, dtype: torch.dtype) -> float:
    if dtype.is_floating_point or dtype.is_complex:
        return fill
    low, high = _limits(dtype)
    if not _holds(dtype, fill):
        raise InvalidArgumentError(
            f"The fill is {fill}, which a {dtype} mask cannot hold. Pass a whole number from {low} "
            f"to {high} as mask_fill, or a wider mask_dtype."
        )
    if dtype in _SIGNED and fill > high // 2:
        return fill - (high + 1)  # the signed number with the same bits
    return fill


def _fills(name: str, nest: Any, fill: Any) -> list[float]:
    """A fill for each of the nest's `_leaves`. `fill` is one number, or is nested as they are."""
    if not isinstance(fill, (Mapping, list, tuple)):
        return [number(name, fill)] * len(_leaves(name, nest))
    if isinstance(nest, Mapping) and isinstance(fill, Mapping) and fill.keys() >= nest.keys():
        keys: Any = nest.keys()
    elif (
        isinstance(nest, (list, tuple)) and not isinstance(fill, Mapping) and len(fill) == len(nest)
    ):
        keys = range(len(nest))
    else:
        found = "there is one mask"
        if isinstance(nest, Mapping):
            found = f"the masks are a dict of {list(nest)}"
        elif isinstance(nest, (list, tuple)):
            found = f"the masks are a list of {len(nest)}"
        raise InvalidArgumentError(
            f"{name} is {fill!r}, but {found}. Pass one number, or one for each in the same form."
        )
    return [each for key in keys for each in _fills(f"{name}[{key!r}]", nest[key], fill[key])]


def read_planes(aligned: Any, masks: Any, count: int, fill: Any = 0) -> tuple[Target, ...]:
    targets = []
    for name, nest in (("aligned", aligned), ("masks", masks)):
        if nest is not None:
            targets.append(Planes.read(name, nest, count, fill))
    return tuple(targets)


def as_plain(values: Tensor) -> Tensor:
    """Without torchvision's type, and in a dtype that torch can work with."""
    values = unmarked(values)
    return values.view(_SIGNED[values.dtype]) if values.dtype in _SIGNED else values


def misfit(name: str, own: Shape, shape: Shape, axes: int = 2) -> DimensionMismatchError:
    return DimensionMismatchError(
        f"{name} has a tensor of shape {own} for an image of shape {shape}. "
        f"Their last {axes} sides must agree, and no side may be 0."
    )


def _as_tensor(leaf: Tensor | Plan, original: Tensor) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    values = leaf.batch()
    return values.reshape(values.shape[0], *original.shape[1:-2], *values.shape[2:])


def _leaves(name: str, nest: Any) -> list[Tensor]:
    if nest is None:
        return []
    if isinstance(nest, Tensor):
        return [nest]
    if not isinstance(nest, (Mapping, list, tuple)):
        raise InvalidArgumentError(
            f"{name} holds a {type(nest).__name__}. Pass a tensor, or a dict or list of tensors."
        )
    items = nest.values() if isinstance(nest, Mapping) else nest
    return [leaf for item in items for leaf in _leaves(name, item)]
