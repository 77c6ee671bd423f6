"""A model's outputs a view of the whole batch at a time, for losses that couple the samples."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.tensors import sent
from .._moments.views.views import Maker, Tile
from .._ops.randomness import draw_seed, private_generator
from .._stages.base import Stage
from .averaging import Averaging, Measure, Passes, keeps_batch_together, views_and_rows
from .calling import Model, call


class Seen(NamedTuple):
    """Outputs (B, V, ...), their labels or None, and the views' weights (V,)."""

    outputs: Tensor
    labels: Tensor | None
    weights: Tensor


class WholeViews:
    def __init__(
        self, model: Model, stage: Stage, images: Tensor, labels: Any, plan: Averaging
    ) -> None:
        self.images, self.labels, self.plan = images, labels, plan
        self.views, self._rows = views_and_rows(stage, images, plan)
        self._passes = Passes(model, images)
        self._chunk = max(self._rows, len(images) * keeps_batch_together(model, self.views, plan))

    def mean(self, measure: Measure) -> Tensor:
        """The weighted mean (B,) of a loss that gets draws which are independent between samples.

        Quadrature's nodes are dealt to each sample in an order of its own. That is exact for a loss
        that takes each sample by itself. Any other gets Sobol points, at a fixed seed.
        """
        if self.plan.method != "quadrature":
            return self._sampled_mean(measure, self.plan.method, draw_seed(self.plan.generator))
        if self.views.mixes:
            return self._sampled_mean(measure, "sobol", 0)
        parts = self.each("quadrature", 0)
        if _couples(measure, first := next(parts)):
            return self._sampled_mean(measure, "sobol", 0)
        outputs, labels, weights = joined([first, *parts])
        order = torch.rand(outputs.shape[:2], generator=private_generator(0), device="cpu").argsort(
            1
        )
        at = torch.arange(len(outputs), device=outputs.device)[:, None], sent(order, outputs.device)
        return _total(
            measure, Seen(outputs[at], None if labels is None else labels[at], weights[at[1]])
        )

    def each(self, method: str, seed: int) -> Iterator[Seen]:
        for make in self._makers(method, seed):
            made: list[Tile] = []

            def outputs(model: Model, make: Maker = make, made: list[Tile] = made) -> Tensor:
                tile = make()
                made[:] = [tile._replace(images=torch.empty(0))]
                return self._seen(tile, model).outputs

            found = self._passes(outputs)
            yield Seen(found, self._by_image(made[0].labels), made[0].weights)

    def _makers(self, method: str, seed: int) -> Iterator[Maker]:
        return self.views.by(
            method, self.images, self.labels, self.plan.views, self._rows, seed, True
        )

    def _sampled_mean(self, measure: Measure, method: str, seed: int) -> Tensor:
        def total(make: Maker, model: Model) -> Tensor:
            return _total(measure, self._seen(make(), model))

        return reduce(
            torch.add, (self._passes(partial(total, m)) for m in self._makers(method, seed))
        )

    def _seen(self, tile: Tile, model: Model) -> Seen:
        passes = Passes(model, self.images)
        parts = [passes(partial(call, images=part)) for part in tile.images.split(self._chunk)]
        return Seen(self._by_image(torch.cat(parts)), self._by_image(tile.labels), tile.weights)

    def _by_image(self, rows: Any) -> Any:
        return None if rows is None else rows.unflatten(0, (len(self.images), -1))


def joined(parts: list[Seen]) -> Seen:
    outputs, labels, weights = zip(*parts, strict=True)
    return Seen(
        torch.cat(outputs, 1),
        None if labels[0] is None else torch.cat(labels, 1),
        torch.cat(weights),
    )


def _view(measure: Callable[..., Tensor], seen: Seen, view: int) -> Tensor:
    return measure(
        seen.outputs[:, view].contiguous(),
        None if seen.labels is None else seen.labels[:, view].contiguous(),
    )


def _total(measure: Measure, seen: Seen) -> Tensor:
    losses = torch.stack([_view(measure, seen, view) for view in range(seen.outputs.shape[1])], 1)
    return (losses * seen.weights.to(losses.dtype)).sum(1)


@torch.no_grad()
def _couples(measure: Measure, seen: Seen) -> bool:
    """Whether a sample's loss moves with the outputs of the others."""
    outputs, before = seen.outputs[:, :1], _view(measure, seen, 0)
    is_odd = torch.arange(len(outputs), device=outputs.device) % 2 == 1
    # Between their own values and their neighbours', which stays in the loss's domain.
    others = outputs.lerp(
        outputs.roll(1, 0).flip(-1) if outputs.ndim > 2 else outputs.roll(1, 0), 0.5
    )
    others = torch.where(others == outputs, outputs * 0.9, others)
    for moved in (is_odd, ~is_odd):
        changed = torch.where(moved.view(-1, *[1] * (outputs.ndim - 1)), others, outputs)
        after = _view(measure, seen._replace(outputs=changed), 0)
        if not torch.allclose(after[~moved], before[~moved], 1e-5, 1e-7, equal_nan=True):
            return True
    return False
