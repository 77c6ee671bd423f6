"""Each image's loss at each of its views."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import DimensionMismatchError
from .._core.labels import map_tensors, tensors_in
from .._core.tensors import on_host, per_sample, sent
from .._ops.randomness import private_generator
from .averaging import Averaging, Seen, as_one_group
from .losses import Loss, check_finite_losses
from .outputs import map_outputs
from .viewing import Scene, ViewGroup

# Outputs of a view up to this size are all kept at once, where a loss may couple the samples.
_MOST_KEPT_VALUES = 4096


class LossTable(NamedTuple):
    """`values` (B, V), and the `weights` (V,) of the views."""

    values: Tensor
    weights: Tensor

    @staticmethod
    def side_by_side(tables: Iterable["LossTable"]) -> "LossTable":
        values, weights = zip(*tables, strict=True)
        return LossTable(torch.cat(values, 1), torch.cat(weights))

    @property
    def mean(self) -> Tensor:
        return (self.values * self.weights.to(self.values.device).to(self.values.dtype)).sum(1)

    def in_float64(self) -> "LossTable":
        return LossTable(*[on_host(each.detach()).double() for each in self])

    @property
    def variance(self) -> Tensor:
        return self._replace(values=(self.values - self.mean[:, None]).square()).mean


def loss_table(
    averaging: Averaging, loss: Loss, method: str, seed: int = 0, count: int | None = None
) -> LossTable:
    """For a loss that takes each sample by itself."""
    tables = []
    for part in averaging.parts(loss.carried):
        each = averaging.results(part, partial(_table, loss, False), method, seed, count=count)
        tables.append(LossTable.side_by_side(each))
    return LossTable(torch.cat([table.values for table in tables]), tables[0].weights)


def coupled_loss_table(
    averaging: Averaging, loss: Loss, method: str, seed: int = 0, count: int | None = None
) -> tuple[LossTable, str]:
    """For a loss that may couple the samples, and the method that it took. The loss gets one view
    of the whole batch at a time.

    Quadrature's nodes are dealt to each sample in an order of its own. That is exact for a loss
    that takes each sample by itself. Any other gets Sobol points, at a fixed seed.
    """
    (part,) = averaging.parts(loss.carried, at_once=len(averaging.viewer))
    results = partial(averaging.results, part, seed=seed, count=count, apart=True)
    if method == "quadrature" and not averaging.design.mixes:
        nodes = _Nodes(loss)
        found = results(nodes.kept, method)
        first = next(found)
        if not nodes.couples:
            kept: list[Any] = [first, *found]
            if isinstance(first, LossTable):
                return LossTable.side_by_side(kept), method
            return _shuffled_table(loss, kept), method
    method = "sobol" if method == "quadrature" else method
    return LossTable.side_by_side(results(partial(_table, loss, True), method)), method


class _Nodes:
    """Keeps small outputs, and the losses of large ones. The first tell if the loss couples."""

    couples: bool | None = None
    _are_small = False

    def __init__(self, loss: Loss) -> None:
        self._loss = loss

    def kept(self, seen: Seen) -> Seen | LossTable:
        if self.couples is None:
            group = as_one_group(seen.groups) or seen.groups[0]
            first_view = group.places % len(seen.weights) == group.places[0] % len(seen.weights)
            self.couples = _couples(self._loss, group.only(first_view))
            tensors = tensors_in([group.values, group.planes])
            has_planes = any(each.ndim > 2 for each in tensors)
            size = sum(each[0].numel() for each in tensors)
            self._are_small = not has_planes or (
                size <= _MOST_KEPT_VALUES and seen.scene.viewer.has_one_size
            )
        return seen if self._are_small else _table(self._loss, True, seen)


def _table(loss: Loss, by_view: bool, seen: Seen) -> LossTable:
    """With `by_view`, the loss gets one view of each image at a time."""
    count = len(seen.weights)
    groups = seen.groups
    if by_view:
        whole = as_one_group(groups)
        groups = [
            group.only(group.places % count == view)
            for group in ([whole] if whole else groups)
            for view in (group.places % count).unique().tolist()
        ]
    return LossTable(losses_in(seen.scene, groups, loss).view(-1, count), seen.weights)


def losses_in(scene: Scene, groups: list[ViewGroup], loss: Loss) -> Tensor:
    """Those of all the scene's views, in its order."""
    values = in_order(groups, [loss.of_group(group) for group in groups])
    check_finite_losses(values, scene.name)
    return values


def in_order(groups: list[ViewGroup], values: list[Tensor]) -> Tensor:
    if len(groups) == 1:
        return values[0]
    order = torch.cat([group.places for group in groups]).argsort()
    return torch.cat(values)[sent(order, values[0].device)]


def by_image(scenes: list[Seen]) -> ViewGroup:
    """The outputs of all the views as (B, V, ...)."""

    def joined(*parts: Tensor) -> Tensor:
        pairs = zip(parts, scenes, strict=True)
        return torch.cat([part.unflatten(0, (-1, len(seen.weights))) for part, seen in pairs], 1)

    groups = [as_one_group(seen.groups) for seen in scenes]
    shapes = [
        group and map_tensors(lambda each: each.shape[1:], [group.values]) for group in groups
    ]
    if None in groups or shapes.count(shapes[0]) < len(shapes):
        raise DimensionMismatchError(
            "The model's outputs differ in shape from view to view, and here they are compared. "
            "End the pipeline with a stage that gives one size."
        )
    values, labels, planes, places, sides = zip(*filter(None, groups), strict=True)
    all_labels, all_planes = map_tensors(joined, *zip(labels, planes, strict=True))
    return ViewGroup(
        map_outputs(joined, *values), all_labels, all_planes, joined(*places), sides[0]
    )


def _shuffled_table(loss: Loss, scenes: list[Any]) -> LossTable:
    views = by_image(scenes)
    rows = torch.arange(len(views.places), device="cpu")
    order = torch.rand(views.places.shape, generator=private_generator(0), device="cpu").argsort(1)
    dealt = torch.stack([loss.of_group(views.only((rows, nodes))) for nodes in order.T], 1)
    values = dealt.gather(1, sent(order.argsort(1), dealt.device))
    counts = [len(seen.weights) for seen in scenes]
    for seen, own in zip(scenes, values.split(counts, 1), strict=True):
        check_finite_losses(own.flatten(), seen.scene.name)
    return LossTable(values, torch.cat([seen.weights for seen in scenes]))


@torch.no_grad()
def _couples(loss: Loss, view: ViewGroup) -> bool:
    """Whether a sample's loss moves with the outputs of the others."""

    def changed(outputs: Tensor, is_moved: Tensor) -> Tensor:
        # Between their own values and their neighbours', which stays in the loss's domain.
        rolled = outputs.roll(1, 0)
        others = outputs.lerp(rolled.flip(-1) if outputs.ndim > 1 else rolled, 0.5)
        others = torch.where(others == outputs, outputs * 0.9, others)
        return torch.where(per_sample(is_moved.to(outputs.device), outputs), others, outputs)

    before = loss.of_group(view)
    is_odd = torch.arange(len(before), device=before.device) % 2 == 1
    for is_moved in (is_odd, ~is_odd):
        outputs = map_outputs(partial(changed, is_moved=is_moved), view.values)
        after = loss.of_group(view._replace(values=outputs))
        if not torch.allclose(after[~is_moved], before[~is_moved], 1e-5, 1e-7, equal_nan=True):
            return True
    return False
