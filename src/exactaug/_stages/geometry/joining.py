"""Stages that put the objects of several samples into one."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Tensor

from ..._core.labels import NumClasses
from ..._core.sides import Shapes, as_table, largest
from ..._kernels.recipe import Pieces
from ..._ops.mixing import DenseLabels, Mixer
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.resampling import Tiling
from ..._ops.running.pasting import PasteInstances
from ..arguments import declared
from ..base import Stage
from ..colour.linear import check_channels
from .base import Fill, fitted, read_fill, read_size
from .geometric import own_sizes
from .scaling import Unshaped

# For each corner of a mosaic: whether it lies above the meeting point, and whether to its left.
_CORNERS = ((1.0, 1.0), (1.0, 0.0), (0.0, 1.0), (0.0, 0.0))


class Joining(Stage):
    """A stage whose samples take parts of others, and whose labels are mixed by area.

    Args:
        num_classes: How many classes there are. It is needed if the labels are class indices.
    """

    p: float
    num_classes: NumClasses
    _takes_any_scale = True

    def _configure(self) -> None:
        name = type(self).__name__
        self._mixer = Mixer(name, 1, None, self.num_classes, "derangement", p=self.p)

    def _mixers(self) -> list[Mixer]:
        return [self._mixer]

    def _partners(self, source: Source, count: int) -> torch.Tensor:
        """(B, count): those that follow each sample in a random circle. So any others are equally
        likely, and every image is used equally often."""
        clips = source.of_clips()
        order = clips.permutation()
        steps = [1 + step % max(clips.count - 1, 1) for step in range(count)]
        columns = [torch.empty_like(order).scatter_(0, order, order.roll(-by)) for by in steps]
        return torch.stack([source.for_frames(each, True) for each in columns], 1)


@declared
class Mosaic(Joining, Unshaped):
    """The sample and three others of the batch meet at a point of a canvas of 2·`size`.

    Each is scaled to fit into `size`, and the point is uniform in the middle half. The
    sample is the upper left one. Instances are joined, and labels mixed by area. After Bochkovskiy
    and others (2020).

    Args:
        size: A side or (height, width) that each picture fits into. The output's are twice that.
        p: The chance of a mosaic. Otherwise, and in eval mode, a sample lies alone in the middle.
        fill: The value where no picture lies: one number, or one for each channel.

    >>> aug = ea.Compose([ea.Mosaic(16), ea.CenterCrop(16)])
    >>> aug([torch.rand(3, 20, width) for width in (10, 20, 30, 40)]).shape
    torch.Size([4, 3, 16, 16])
    """

    size: int | Sequence[int]
    p: float = 1
    fill: Fill = 0
    _: KW_ONLY
    num_classes: NumClasses = None

    def _configure(self) -> None:
        super()._configure()
        self._size = read_size(self._named("size"), self.size)
        self._canvas = read_size("Mosaic's canvas", [2 * side for side in self._size])
        self._fill = read_fill(self._named("fill"), self.fill)

    def _may_pad(self) -> bool:
        return True

    def _shape(self, shape: Shapes) -> Shapes:
        check_channels(self._named("fill"), len(self._fill) or 1, shape)
        return (shape[0], *self._canvas)

    def _draw(self, source: Source, spec: Spec) -> tuple[Tensor, Tensor]:
        """Coordinates for the meeting point's row and column and for the chance, and partners."""
        return source.cube(3), self._partners(source, 3)

    def _eval_draw(self, source: Source, shape: Shapes) -> tuple[Tensor, Tensor]:
        return source.repeated((0, 0, 1)), source.repeated(()).long()

    def _geometry(self, drawn: tuple[Tensor, Tensor], shape: Shapes) -> Tiling:
        units, partners = drawn
        count = len(units)
        size = units.new_tensor(self._size)
        own = torch.arange(count, device=units.device)[:, None]
        is_alone = units[:, 2:] >= self.p
        sources = torch.cat([own, torch.where(is_alone, own, partners)], 1)
        # From here on the axes are the sample, its piece, and rows or columns.
        sides = as_table(shape[1:], count)[sources]
        lengths = as_table(fitted(shape[1:], self._size), count)[sources]
        least = (size + 1) // 2
        points = least + (units[:, None, :2] * (2 * (size - least) + 1)).floor()
        starts = points - lengths * units.new_tensor(_CORNERS[: sources.shape[1]])
        starts = torch.where(is_alone[..., None], (2 * size - lengths) // 2, starts)
        places = torch.stack([starts, starts + lengths], 3).clamp(min=0).minimum(2 * size[:, None])
        places[:, 1:] *= ~is_alone[..., None, None]
        steps = sides / lengths
        windows = torch.stack([-starts * steps, steps, torch.zeros_like(sides), sides], 3)
        pieces = Pieces(windows, "bilinear", places, sources, self._fill)
        sizes = own_sizes(shape, self._canvas)
        return Tiling(largest(shape), pieces, self._canvas, self._mixer, sizes=sizes)


@declared
class CopyPaste(Joining):
    """With chance `p`, paste some of another sample's masked instances where they lie in it.

    Their number is uniform from one to all. What they cover is taken from the sample's own
    instances, and labels are mixed by area (Ghiasi and others, 2021).

    Args:
        p: The chance that a sample gets instances.

    >>> masks = torch.eye(2, dtype=torch.bool).view(2, 1, 1, 2).expand(2, 1, 2, 2)
    >>> _, found = ea.CopyPaste(1)(torch.rand(2, 3, 2, 2), instances=[{"masks": m} for m in masks])
    >>> len(found[0]["masks"])
    2
    """

    p: float = 0.5
    _: KW_ONLY
    num_classes: NumClasses = None

    def _draw(self, source: Source, spec: Spec) -> Any:
        return self._partners(source, 1)[:, 0], source.uniform() < self.p, source.seeds()

    def _operations(self, drawn: Any, spec: Spec) -> Program:
        return [PasteInstances(spec.shape, [self._mixer], *drawn)]

    def _eval_operations(self, spec: Spec) -> Program:
        return [DenseLabels(spec.shape, self._mixer)]
