"""One sample through stages that change its size, with its pixels put off until they are needed.

What is rendered is what the stages would give one after another. So a stage joins the sketch only
where that is exact, and otherwise the sketch is rendered first, and begins again.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import InvalidArgumentError
from ..._core.pictures.picture import Picture
from ..._core.tensors import Shape, convert, memory_format, table_dtype, working_dtype
from ..operation import Operation, Program, Spec
from ..pixelwise import Recolour
from ..resampling import ResizeWindow, Tiling, Warp
from ..targets.base import Target
from .batch import Batch
from .fusion import Pass
from .run import gathered, run

Sides = tuple[int, int]
# No interpolation reads farther than this many pixels, or steps of a resize, from its centre.
_REACH = 3


class Sample(NamedTuple):
    """`shares` has the weight of each of the batch's labels in its own."""

    picture: Picture
    targets: tuple[Target, ...]
    shares: dict[int, float]


class Span(NamedTuple):
    """Along one axis, a picture's pixels from `low` to `high` lie from `start` to `stop`."""

    low: int
    high: int
    start: int
    stop: int
    is_mirrored: bool = False

    def shown(self, side: int) -> slice:
        return slice(min(max(self.start, 0), side), max(min(self.stop, side), 0))

    def window(self, first: int) -> list[float]:
        """That of a resize whose output begins at `first`."""
        step = (self.high - self.low) / (self.stop - self.start)
        edge, step = (self.high, -step) if self.is_mirrored else (self.low, step)
        return [edge + (first - self.start) * step, step, self.low, self.high]

    @property
    def is_plain(self) -> bool:
        return self.high - self.low == self.stop - self.start and not self.is_mirrored


class Piece(NamedTuple):
    sample: Sample
    spans: Sequence[Span]

    @staticmethod
    def of(sample: Sample, starts: Sequence[int], sizes: Sequence[int]) -> "Piece":
        """The whole picture at a new size."""
        axes = zip(sample.picture.shape[1:], starts, sizes, strict=True)
        return Piece(sample, [Span(0, side, start, start + size) for side, start, size in axes])

    def place(self, sides: Sides) -> tuple[slice, slice]:
        return self.spans[0].shown(sides[0]), self.spans[1].shown(sides[1])

    def area(self, sides: Sides) -> int:
        return math.prod(each.stop - each.start for each in self.place(sides))

    @property
    def is_plain(self) -> bool:
        return all(span.is_plain for span in self.spans)


class Sketch:
    """Pieces of pictures that do not overlap, on a canvas of `fill`, and then a program.

    `read` gives any sample of the batch, and `dtype` is that in which pictures are read.
    """

    def __init__(
        self, read: Callable[[int], Sample], index: int, spec: Spec, dtype: torch.dtype
    ) -> None:
        self._read, self._spec, self._dtype = read, spec, dtype
        self._begin(sample := read(index))
        self._first, self.shares = self._pieces, sample.shares

    def _begin(self, sample: Sample) -> None:
        self.channels, height, width = sample.picture.shape
        self.sides = self._canvas = height, width
        self._pieces = [Piece.of(sample, (0, 0), self.sides)]
        self._program: list[Operation] = []
        self._fill: tuple[float, ...] = ()
        self._interpolation = "nearest"
        self._hides = False  # whether some of a picture lies off the canvas

    @property
    def spec(self) -> Spec:
        return self._spec._replace(shape=(self.channels, *self.sides), samples=1)

    def crop(self, starts: Sequence[int], sides: Sides, fill: tuple[float, ...] = ()) -> None:
        """The window may reach outside, where it shows `fill`."""
        axes = zip(starts, sides, self.sides, strict=True)
        pads = any(start < 0 or start + size > side for start, size, side in axes)
        if not pads and self._folded([[1, 0, starts[1]], [0, 1, starts[0]]], sides):
            return
        has_other_fill = fill != self._fill and not self._is_covered
        if self._program or (pads and (self._hides or has_other_fill)):
            self.settle()
        self._fill, self.sides = fill if pads else self._fill, sides
        self._cut(starts, sides)

    def flip(self, axis: int) -> None:
        side, matrix = self.sides[axis], [[1, 0, 0], [0, 1, 0]]
        matrix[1 - axis][1 - axis], matrix[1 - axis][2] = -1, side - 1
        if self._folded(matrix, self.sides):
            return
        if self._program:
            self.settle()
        self._move(
            lambda at, it: (
                it._replace(
                    start=side - it.stop, stop=side - it.start, is_mirrored=not it.is_mirrored
                )
                if at == axis
                else it
            )
        )

    def resize(self, sides: Sides, interpolation: str) -> None:
        if sides == self.sides:
            return
        if self._program or self._pieces[1:] or not (self._pieces[0].is_plain and self._is_covered):
            self.settle()
        self._move(
            lambda at, it: Span(low := it.low - it.start, low + self.sides[at], 0, sides[at])
        )
        self.sides = self._canvas = sides
        self._interpolation = interpolation

    def sample(self, index: int | None = None) -> Sample:
        """Its own sample as it came in, or another of the batch."""
        if self._pieces is not self._first or self._program:
            raise InvalidArgumentError(
                "A stage that joins samples must be the first of its branch. Put the stages "
                "that come before it in front of the OneOf or Maybe."
            )
        return self._pieces[0].sample if index is None else self._read(index)

    def lay_out(self, pieces: list[Piece], sides: Sides, fill: tuple[float, ...]) -> None:
        """Begin anew with these pieces. The labels count by the area that shows."""
        self._pieces, self._fill, self._interpolation = pieces, fill, "bilinear"
        self.sides, self.shares = sides, {}
        self._cut((0, 0), sides)
        total = sum(piece.area(sides) for piece in pieces)
        for piece in pieces:
            for index, share in piece.sample.shares.items():
                self.shares[index] = self.shares.get(index, 0) + share * piece.area(sides) / total

    def then(self, program: Program) -> None:
        self._program += program
        if any(operation.is_opaque for operation in program):
            self.settle()
        elif program:
            self.channels, height, width = program[-1].result_shape
            self.sides = height, width

    def settle(self, change: Callable[[Target], Target] | None = None) -> Sample:
        """Render what has been put off, and `change` each target."""
        sample = self._pieces[0].sample
        is_whole = self._canvas == sample.picture.shape[1:] and not self._hides
        is_whole &= not self._pieces[1:] and self._pieces[0].is_plain and self._is_covered
        if self._program or not is_whole:
            batch = self.rendered()
            sample = Sample(Picture(batch.images[0]), batch.targets, self.shares)
        if change:
            sample = sample._replace(targets=tuple(map(change, sample.targets)))
        self._begin(sample)
        return sample

    def rendered(self, after: Program = (), into: Tensor | None = None) -> Batch:
        """The sample as a batch of one. `after` moves nothing, and `into` takes the pixels."""
        self._narrow()
        tiling, program = self._tiling(), self._program
        columns = zip(*[piece.sample.targets for piece in self._pieces], strict=True)
        targets = tuple([first.tiled(others, tiling) for first, *others in columns])
        takes_pieces = all(isinstance(it, Recolour) and it.of_means is None for it in after)
        if into is not None and not program and (takes_pieces or self._is_one_piece):
            return Batch(self._painted(into, tiling, after), None, targets)
        batch = Batch(self._painted(self._blank(), tiling, ()), None, targets, True)
        if into is None:
            return run(program, batch)
        batch = _through([*program, *after], batch, into)
        return batch._replace(images=into.copy_(batch.images))

    @property
    def _is_covered(self) -> bool:
        return sum(piece.area(self._canvas) for piece in self._pieces) == math.prod(self._canvas)

    @property
    def _is_one_piece(self) -> bool:
        return len(self._pieces) == 1 and self._is_covered

    def _move(self, change: Callable[[int, Span], Span]) -> None:
        self._pieces = [
            Piece(sample, [change(*each) for each in enumerate(spans)])
            for sample, spans in self._pieces
        ]

    def _cut(self, starts: Sequence[int], sides: Sides) -> None:
        self._move(
            lambda at, it: it._replace(start=it.start - starts[at], stop=it.stop - starts[at])
        )
        self._canvas = sides
        self._hides |= any(
            span.start < 0 or span.stop > side
            for piece in self._pieces
            for span, side in zip(piece.spans, sides, strict=True)
        )

    def _folded(self, matrix: list[list[int]], sides: Sides) -> bool:
        """Whether a warp came last, which then takes in this map of whole pixels."""
        if not self._program or not _is_affine(warp := self._program[-1]):
            return False
        self._program[-1] = replace(
            warp,
            matrices=warp.matrices @ warp.matrices.new_tensor([*matrix, [0, 0, 1]]),
            sampling=warp.sampling._replace(size=sides),
            reach="any",
        )
        self.sides = sides
        return True

    def _narrow(self) -> None:
        """Cut the canvas to what a warp reads of it."""
        if not self._program or not _is_affine(warp := self._program[0]):
            return
        if warp.sampling.padding != "zeros":
            return
        (height, width), starts, sides = warp.sampling.size, [], []
        for (x, y, origin), side in zip(warp.matrices[0].tolist()[::-1], self._canvas, strict=True):
            ends = [origin + x * a + y * b for a in (0, width) for b in (0, height)]
            # An even start, since a nearest warp rounds a tie to the even pixel.
            starts.append(int(min(max(min(ends) - _REACH, 0), side - 1)) // 2 * 2)
            sides.append(int(min(max(max(ends) + _REACH + 1, starts[-1] + 1), side)) - starts[-1])
        self._cut(starts, (sides[0], sides[1]))
        shift = warp.matrices.new_tensor([[0, 0, starts[1]], [0, 0, starts[0]]])
        self._program[0] = replace(
            warp, shape=(warp.shape[0], *sides), matrices=warp.matrices - shift, reach="any"
        )

    def _tiling(self) -> Tiling:
        parts, rows, device = {}, [], self._spec.device
        for number, piece in enumerate(self._pieces):
            place, shape = piece.place(self._canvas), piece.sample.picture.shape
            rows.append([span.window(0) for span in piece.spans])
            if piece.area(self._canvas):
                row = [span.window(at.start) for span, at in zip(piece.spans, place, strict=True)]
                windows = torch.tensor([row], dtype=table_dtype(device), device=device)
                size = place[0].stop - place[0].start, place[1].stop - place[1].start
                how = "nearest" if piece.is_plain else self._interpolation
                parts[number] = ResizeWindow(shape, windows, size, how), place
        return Tiling(self._canvas, parts, rows)

    def _blank(self) -> Tensor:
        """Bytes stay bytes while they are only copied."""
        pictures = [piece.sample.picture for piece in self._pieces]
        is_exact = self._interpolation == "nearest" or all(each.is_plain for each in self._pieces)
        is_exact &= all(0 <= v <= 1 and abs(v * 255 - round(v * 255)) < 1e-9 for v in self._fill)
        are_bytes = {self._dtype, *[each.dtype for each in pictures]} == {torch.uint8}
        first = pictures[0].item
        layout = memory_format(first[None]) if isinstance(first, Tensor) else torch.channels_last
        return torch.empty(
            (1, pictures[0].shape[0], *self._canvas),
            dtype=torch.uint8 if is_exact and are_bytes else working_dtype(self._dtype),
            device=self._spec.device,
            memory_format=layout,
        )

    def _painted(self, canvas: Tensor, tiling: Tiling, after: Program) -> Tensor:
        """Each piece, and the fill, go through `after` by themselves."""
        channels = canvas.shape[1]
        if not self._is_covered:
            fill = canvas.new_tensor(self._fill or (0,), dtype=working_dtype(self._dtype))
            colour = Batch(fill.view(1, -1, 1, 1).expand(1, channels, 1, 1).contiguous())
            colour = run(_reshaped(after, (channels, 1, 1)), colour)
            _fill_with(canvas, convert(colour.images, canvas.dtype))
        for number, (resize, place) in tiling.parts.items():
            piece, part = self._pieces[number], canvas[:, :, place[0], place[1]]
            origin, step, _, high = piece.spans[0].window(place[0].start)
            lowest = max(origin, origin + step * resize.size[0]) + _REACH * max(abs(step), 1)
            image = piece.sample.picture.read(bottom=int(min(lowest, high)))[None]
            if self._dtype == torch.float64:
                image = convert(image, self._dtype)
            if piece.is_plain and not after and memory_format(image) == memory_format(canvas):
                top, left = int(origin), int(piece.spans[1].window(place[1].start)[0])
                image = image[:, :, top : top + resize.size[0], left : left + resize.size[1]]
            else:
                windows = resize.windows.clone()
                windows[0, 0, 3] = min(high, image.shape[2])
                resize = replace(resize, shape=tuple(image.shape[1:]), windows=windows)
                program = [resize, *_reshaped(after, resize.result_shape)]
                image = _through(program, Batch(image), canvas).images
            part.copy_(convert(image, canvas.dtype))
        return canvas


def _is_affine(operation: Operation) -> TypeGuard[Warp]:
    return isinstance(operation, Warp) and not operation.recipe().bends


def _reshaped(program: Program, shape: Shape) -> Program:
    return [replace(operation, shape=shape) for operation in program]


def _fill_with(canvas: Tensor, colour: Tensor) -> None:
    """Row by row, since torch is slow to repeat a short last axis."""
    canvas[:, :, :1] = colour
    canvas[:, :, 1:] = canvas[:, :, :1].clone()


def _through(program: Program, batch: Batch, like: Tensor) -> Batch:
    """In the dtype of `like`. A kernel that writes its layout too spares a slow copy."""
    images, dtype = batch.images, like.dtype
    if memory_format(like) == torch.contiguous_format != memory_format(images):
        batch, program = gathered(program, batch, fusing := Pass(images, can_mix=False))
        if fusing.recipe is not None:
            job = fusing.recipe, fusing.least_dtype if program else dtype
            batch = batch.holding(_kernels.fused_each(lambda _: images[0], images, [job])[0])
    batch = run(program, batch, dtype)
    return batch._replace(images=convert(batch.images, dtype))
