"""Stages that put the objects of several samples into one."""

from dataclasses import KW_ONLY
from typing import Any

import torch

from ..._core.checks import integer
from ..._core.labels import NumClasses
from ..._ops.mixing import DenseLabels, Mixer
from ..._ops.operation import Program, Spec
from ..._ops.randomness import Source
from ..._ops.running.pasting import PasteInstances
from ..._ops.running.sketches import Piece, Sides, Sketch
from ..arguments import declared
from ..base import Stage
from ..colour.linear import check_channels
from .base import Fill, fitted, read_fill, read_size
from .scaling import Varying


class Joining(Stage):
    p: float
    num_classes: NumClasses
    _keeps_range = True

    def _configure(self) -> None:
        name = type(self).__name__
        self._mixer = Mixer(name, 1, None, self.num_classes, "derangement", p=self.p)

    def _mixers(self) -> list[Mixer]:
        return [self._mixer]

    def _partners(self, source: Source, count: int) -> torch.Tensor:
        """(B, count): those that follow each sample in a random circle. So any others are equally
        likely, and every image is used equally often."""
        order = (clips := source.of_clips()).permutation()
        steps = [1 + step % max(clips.count - 1, 1) for step in range(count)]
        columns = [torch.empty_like(order).scatter_(0, order, order.roll(-by)) for by in steps]
        return torch.stack([source.for_frames(each, True) for each in columns], 1)


@declared
class Mosaic(Joining, Varying):
    """The sample and three others of the batch meet at a point of a square of 2·`size`.

    Each has its longer side scaled to `size`, and the point is uniform in the middle half. The
    sample is the upper left one. Instances are joined, and labels mixed by area. With chance
    1 − `p`, and in eval mode, a sample lies alone in the middle. After Bochkovskiy and others
    (2020).

    >>> aug = ea.Compose([ea.Mosaic(16), ea.CenterCrop(16)])
    >>> aug([torch.rand(3, 20, width) for width in (10, 20, 30, 40)]).shape
    torch.Size([4, 3, 16, 16])
    """

    size: int
    p: float = 1
    fill: Fill = 0
    _: KW_ONLY
    num_classes: NumClasses = None

    def _configure(self) -> None:
        super()._configure()
        side = 2 * integer(self._named("size"), self.size, 1)
        self._canvas = read_size("Mosaic's square", (side, side))
        self._fill = read_fill(self._named("fill"), self.fill)
        self._keeps_range = all(0 <= value <= 1 for value in self._fill)

    def _sides_after(self, sides: Sides | None) -> Sides:
        return self._canvas

    def _units(self, source: Source, spec: Spec) -> Any:
        return (source.cube(3), self._partners(source, 3)) if self._is_training(spec) else None

    def _frame(self, sketch: Sketch, drawn: Any) -> None:
        check_channels(self._named("fill"), len(self._fill) or 1, sketch.spec.shape)
        size, own = self.size, sketch.sample()
        if drawn is None or drawn[0][2] >= self.p:
            sides = fitted(sketch.sides, (size, size))
            pieces = [Piece.of(own, [(2 * size - side) // 2 for side in sides], sides)]
        else:
            least, pieces = (size + 1) // 2, []
            y, x = (least + int(unit * (2 * (size - least) + 1)) for unit in drawn[0][:2])
            for corner, sample in enumerate([own, *map(sketch.sample, drawn[1])]):
                height, width = sides = fitted(sample.picture.shape[1:], (size, size))
                starts = y - height * (corner < 2), x - width * (corner % 2 == 0)
                pieces.append(Piece.of(sample, starts, sides))
        sketch.lay_out(pieces, self._canvas, self._fill)


@declared
class CopyPaste(Joining):
    """With chance `p`, paste some of another sample's masked instances where they lie in it.

    Their number is uniform from one to all. What they cover is taken from the sample's own
    instances, and labels are mixed by area (Ghiasi and others, 2021).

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
