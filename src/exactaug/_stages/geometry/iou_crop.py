"""SSD's crop, whose window depends on where the objects are."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

import numpy as np
import torch
from torch import Tensor

from ..._core.checks import interval
from ..._core.errors import InvalidArgumentError
from ..._core.sides import Shapes, largest
from ..._kernels.taps import Sampling
from ..._ops.operation import Spec
from ..._ops.randomness import Source
from ..._ops.resampling import Warp
from ..._ops.sizes import PossibleSizes, most_extreme
from ..._ops.targets.base import Target
from ..._ops.targets.instances import instances_among
from ..arguments import declared
from ..deferring import SizesAfter
from .scaling import Unshaped

# SSD's least overlaps. The last leaves the image as it is.
_OVERLAPS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
_TRIES = 40


@declared
class IoUCrop(Unshaped):
    """SSD's crop, with the distribution of torchvision's `RandomIoUCrop`. It needs `instances`.

    It draws a least overlap, and then windows until one overlaps a box so much. Boxes whose centres
    lie outside go. The frames of a clip get one window, for the boxes of them all.

    Args:
        scale: The least and the greatest share of a side that the window takes. Its height and its
            width are drawn independently.
        ratio: The least and the greatest width over height that a window may have.

    >>> aug = ea.Compose([ea.IoUCrop(), ea.Resize((16, 16))])
    >>> aug(torch.rand(3, 40, 40), instances={"boxes": [[5, 5, 30, 30]]})[0].shape
    torch.Size([3, 16, 16])
    """

    _: KW_ONLY
    scale: tuple[float, float] = (0.3, 1)
    ratio: tuple[float, float] = (0.5, 2)
    _needs_instances = True

    def _configure(self) -> None:
        low, high = interval(self._named("scale"), self.scale)
        if not 0 < low <= high <= 1 or interval(self._named("ratio"), self.ratio)[0] <= 0:
            raise InvalidArgumentError(
                f"IoUCrop's scale is {self.scale!r} and its ratio {self.ratio!r}. Pass numbers "
                "above 0, and a scale of at most 1."
            )

    def _sizes_after(self, sizes: PossibleSizes, spec: Spec) -> SizesAfter:
        least = (sizes.extremes * self.scale[0]).trunc().clamp(min=1)
        # The two sides are drawn apart.
        tall = torch.stack([sizes.extremes[:, 0], least[:, 1]], 1)
        wide = torch.stack([least[:, 0], sizes.extremes[:, 1]], 1)
        extremes = most_extreme(torch.cat([least, tall, wide, sizes.extremes]))
        return replace(sizes, extremes=extremes, are_drawn=True, are_complete=False)

    def _draw(self, source: Source, spec: Spec) -> Tensor:
        """A seed for each sample, since there is no telling how many windows it will try."""
        return source.seeds()

    def _given_targets(
        self, drawn: Tensor, shape: Shapes, targets: Sequence[Target], spec: Spec
    ) -> Tensor:
        """Each sample's window (B, 2, 2): its left and top edge, and its right and bottom edge."""
        boxes, samples = instances_among(targets, "IoUCrop").boxes()
        wholes = torch.stack([shape[2], shape[1]], 1).long().numpy()
        windows = []
        for first in range(0, len(drawn), spec.frames):
            own = boxes[samples // spec.frames == first // spec.frames]
            chance = np.random.default_rng(int(drawn[first]))
            windows += [self._window(own, wholes[first], chance)] * spec.frames
        return torch.from_numpy(np.stack(windows)).double()

    def _geometry(self, drawn: Tensor, shape: Shapes) -> Warp:
        starts, stops = drawn.unbind(1)
        unmoved = torch.eye(2, dtype=drawn.dtype, device=drawn.device).expand(len(drawn), 2, 2)
        matrices = torch.cat([unmoved, starts[..., None]], 2)
        sizes = (stops - starts).flip(1)
        height, width = largest(sizes.unbind(1))
        sampling = Sampling((height, width))
        return Warp(
            largest(shape), matrices, sampling, "window", drops_off_centre=True, sizes=sizes
        )

    def _window(
        self, boxes: np.ndarray, whole: np.ndarray, chance: np.random.Generator
    ) -> np.ndarray:
        """For the `boxes` (N, 2, 2) of an image whose width and height are `whole`."""
        centres, box_areas = boxes.mean(1), (boxes[:, 1] - boxes[:, 0]).prod(1)
        while len(boxes):
            least_overlap = _OVERLAPS[chance.integers(len(_OVERLAPS))]
            if least_overlap == 1:
                break
            # The axes are the try, the box, and x or y.
            sizes = (whole * chance.uniform(*self.scale, (_TRIES, 1, 2))).astype(int)
            starts = ((whole - sizes) * chance.random(sizes.shape)).astype(int)
            stops = starts + sizes
            common = np.minimum(stops, boxes[:, 1]) - np.maximum(starts, boxes[:, 0])
            common_areas = common.clip(min=0).prod(2)
            overlaps = common_areas / (sizes.prod(2) + box_areas - common_areas)
            holds_centre = ((starts < centres) & (centres < stops)).all(2)
            suits = (holds_centre & (overlaps >= least_overlap)).any(1)
            width, height = sizes[:, 0].T
            suits &= (self.ratio[0] * height <= width) & (width <= self.ratio[1] * height)
            if suits.any():
                return np.concatenate([starts[suits.argmax()], stops[suits.argmax()]])
        return np.stack([0 * whole, whole])
