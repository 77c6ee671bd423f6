"""`views`: the weighted copies of a batch that the library itself integrates over."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import integer, number, option
from ..._core.errors import DEFAULT_MAX_BYTES, check_memory
from ..._core.labels import as_labels, check_rows
from ..._ops.operation import Spec
from ..._ops.randomness import Generator, draw_seed
from ..._stages.pipeline import snapshot
from ..refine import MOST_NODES
from .views import Views


@dataclass(frozen=True, eq=False)
class WeightedViews:
    """Σᵥ weights[v]·f(images[v]) approximates the expectation of f, and is that for a finite
    distribution whose outcomes all fit.

    Attributes:
        images: (V, B, C, H, W), as floats and not rounded; without B for one image.
        weights: (V,), which add up to 1.
        labels: (V, B, ...), mixed as the images are, or None.
    """

    images: Tensor
    weights: Tensor
    labels: Tensor | None = None


def views(
    aug: Any,
    images: Any,
    count: int = 16,
    *,
    labels: Any = None,
    method: str = "quadrature",
    generator: Generator = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> WeightedViews:
    """At most `count` weighted views of each image. They carry gradients.

    "quadrature" is deterministic, and gives every image the same draws. "sobol" and "random" are
    unbiased, fresh on each call, and independent between the images.

    >>> v = ea.views(ea.HorizontalFlip(0.25), torch.rand(8, 3, 32, 32))
    >>> v.images.shape, v.weights
    (torch.Size([2, 8, 3, 32, 32]), tensor([0.7500, 0.2500]))
    """
    stage, count = snapshot(aug, learning=True), integer("count", count, 1, MOST_NODES)
    batch, is_single = stage._as_batch(images)
    if labels is not None:
        check_rows("labels", labels := as_labels("labels", labels).to(batch.device), len(batch))
    maker = Views(stage._steps(spec := Spec.of(batch)), spec, feeds_linear=False)
    method = option("method", method, ("quadrature", "sobol", "random"))
    size = (maker.count(count) if method == "quadrature" else count) * len(batch) * maker.size
    limit = int(number("max_bytes", max_bytes, 0))
    check_memory("The views", 2 * size * spec.dtype.itemsize, limit, "Ask for fewer.")
    seed = 0 if method == "quadrature" else draw_seed(generator)
    tiles = [make() for make in maker.by(method, batch, labels, count, maker.at_once(), seed, True)]

    def stacked(parts: list[Tensor]) -> Tensor:
        joined = torch.cat([part.unflatten(0, (len(batch), -1)).transpose(0, 1) for part in parts])
        return joined[:, 0] if is_single else joined

    weights = torch.cat([tile.weights for tile in tiles]).to(spec.dtype)
    labels = None if labels is None else stacked([tile.labels for tile in tiles])
    return WeightedViews(stacked([tile.images for tile in tiles]), weights, labels)
