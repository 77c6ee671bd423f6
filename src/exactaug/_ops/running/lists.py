"""Running the head of a program on images of differing sizes, straight into the batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError
from ..._core.pictures.picture import Picture
from ..._core.tensors import convert
from ..._kernels.pool import ahead
from ..._kernels.recipe import Recipe
from ..operation import Program
from ..resampling import ResizeWindow
from ..targets.base import Target
from .batch import Batch
from .fusion import Pass
from .run import run

Head = ResizeWindow | Sequence[Program]
"""What brings the images to one size: a resize with a window in each, or a program for each."""

_REDUCTIONS = (2, 4, 8)


class Items(NamedTuple):
    """`targets_of` reads one image's targets, and `shared` are those that hold all the images,
    whatever their sizes. With `may_reduce`, a JPEG that is to shrink twofold is decoded smaller."""

    pictures: list[Picture]
    targets_of: Callable[[int], tuple[Target, ...]]
    shared: tuple[Target, ...]
    may_reduce: bool

    def run(self, head: Head, rest: Program, batch: Batch, dtype: torch.dtype | None) -> Batch:
        """`batch` holds a stand-in for the images."""
        if not isinstance(head, ResizeWindow):
            return run(rest, self._one_by_one(head, batch), dtype)
        like = batch.images
        fusing = Pass(like, partial(self._rendered, like))
        head.check(len(like), fusing.shape, like.device, batch.is_replay)
        fusing.add(head)
        return run(rest, batch._replace(targets=self.targets(head)), dtype, fusing)

    def _rendered(self, like: Tensor, recipe: Recipe, dtype: torch.dtype) -> Tensor:
        assert recipe.windows is not None
        reductions, windows = self._reduced(recipe.windows)
        bottoms = [int(window[0][3]) for window in windows.tolist()]

        def read(index: int) -> Tensor:
            return convert(self.pictures[index].read(reductions[index], bottoms[index]), like.dtype)

        return _kernels.fused_each(read, like, recipe._replace(windows=windows), dtype)

    def targets(self, head: ResizeWindow | None) -> tuple[Target, ...]:
        """Each image's targets through its own window, and then joined."""
        shared = tuple([target.moved(head) for target in self.shared]) if head else self.shared
        if not self.targets_of(0):
            return shared
        moved = []
        for index, targets in enumerate(ahead(self.targets_of, len(self.pictures))):
            row = head and self._row(head, index)
            moved.append(tuple([target.moved(row) for target in targets]) if row else targets)
        return _joined(moved) + shared

    def _row(self, head: ResizeWindow, index: int) -> ResizeWindow:
        return replace(
            head, shape=self.pictures[index].shape, windows=head.windows[index : index + 1]
        )

    def _one_by_one(self, programs: Sequence[Program], batch: Batch) -> Batch:
        def read(index: int) -> Batch:
            image = convert(self.pictures[index].read(), batch.images.dtype)
            shared = [target.taken(torch.tensor([index])) for target in self.shared]
            return Batch(image[None], None, (*self.targets_of(index), *shared))

        images, targets = torch.empty(0), []
        for index, one in enumerate(ahead(read, len(programs))):
            one = run(programs[index], one, batch.working_dtype)
            if not index:
                shape = (len(programs), *one.images.shape[1:])
                images = one.images.new_empty(shape, dtype=batch.working_dtype)
            if one.images.shape[1:] != images.shape[1:]:
                raise DimensionMismatchError(
                    f"images[{index}] came out as {tuple(one.images.shape[1:])}, and the first as "
                    f"{tuple(images.shape[1:])}. Bring them to one size with Resize or a crop."
                )
            images[index] = convert(one.images[0], images.dtype)
            targets.append(one.targets)
        return batch.holding(images)._replace(targets=_joined(targets))

    def _reduced(self, windows: Tensor) -> tuple[list[int], Tensor]:
        """How much smaller each picture is decoded, and the windows in those pixels."""
        if not self.may_reduce:
            return [1] * len(windows), windows
        steps = windows[..., 1].abs().amin(1).tolist()
        reductions, overhangs = [], []
        for picture, step in zip(self.pictures, steps, strict=True):
            # Between sides of a few blocks, decoders do not tell the reductions apart.
            most = min(step, min(picture.shape[1:]) / 8) if picture.is_jpeg else 1
            reductions.append(max((each for each in _REDUCTIONS if each <= most), default=1))
            overhangs.append(picture.overhang(reductions[-1]) if picture.is_jpeg else [0, 0])
        scale, shift = windows.new_tensor(reductions)[:, None], windows.new_tensor(overhangs)
        origin, step, low, high = windows.unbind(2)
        edges = ((low + shift) / scale).floor(), ((high + shift) / scale).ceil()
        return reductions, torch.stack([(origin + shift) / scale, step / scale, *edges], 2)


def _joined(each: list[tuple[Target, ...]]) -> tuple[Target, ...]:
    if len({len(targets) for targets in each}) > 1:
        raise DimensionMismatchError("Some images lack masks or aligned tensors that others have.")
    return tuple(first.joined(others) for first, *others in zip(*each, strict=True))


def stand_in(pictures: list[Picture]) -> Tensor:
    """A batch that takes no memory, with the pictures' number and kind and their largest sides."""
    first, shape = pictures[0], map(max, zip(*[each.shape for each in pictures], strict=True))
    has_gradients = any(getattr(each.item, "requires_grad", False) for each in pictures)
    value = torch.zeros(1, dtype=first.dtype, device=first.device, requires_grad=has_gradients)
    return value.expand(len(pictures), *shape)
