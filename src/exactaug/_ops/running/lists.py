"""Running the head of a program on images of differing sizes, straight into the batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ... import _kernels
from ..._core.errors import DimensionMismatchError
from ..._core.pictures.picture import Picture
from ..._core.tensors import convert
from ..._kernels.pool import ahead
from ..._kernels.recipe import Job, Recipe
from ..operation import Program
from ..resampling import ResizeWindow
from ..targets.base import Target, joined
from .batch import Batch
from .fusion import Pass
from .run import gathered, run
from .sketches import Sample

Head = ResizeWindow | Sequence[Program]
"""What brings the images to one size: a resize with a window in each, or a program for each."""

_REDUCTIONS = (2, 4, 8)


class Rendering(NamedTuple):
    """A program's first pass, which begins with a resize and has still to read the pictures. The
    `rest` then runs on its result, in a `batch` whose images are a stand-in until then."""

    job: Job
    batch: Batch
    rest: Program
    dtype: torch.dtype | None

    @staticmethod
    def of(
        head: ResizeWindow, rest: Program, batch: Batch, dtype: torch.dtype | None
    ) -> "Rendering":
        """The `batch` has its targets through the head already."""
        fusing = Pass(batch.images, can_mix=False)
        fusing.add(head)
        batch, rest = gathered(rest, batch, fusing)
        written = dtype if dtype and not rest else fusing.least_dtype
        return Rendering((cast(Recipe, fusing.recipe), written), batch, rest, dtype)


def rendered(pictures: list[Picture], passes: list[Rendering], may_reduce: bool) -> list[Batch]:
    """Each picture is read once, and only in the rows that some pass shows."""
    like, jobs = passes[0].batch.images, [each.job for each in passes]
    windows = torch.stack([cast(Tensor, recipe.windows) for recipe, _ in jobs])
    reductions = [1] * len(pictures)
    if may_reduce:
        reductions, windows = _reduced(pictures, windows)
        jobs = [
            (job[0]._replace(windows=its), job[1]) for job, its in zip(jobs, windows, strict=True)
        ]
    rows = windows.numpy(force=True)[:, :, 0, 2:].astype(int)
    places = list(
        zip(reductions, rows[..., 0].min(0).tolist(), rows[..., 1].max(0).tolist(), strict=True)
    )
    results = _kernels.fused_each(lambda index: pictures[index].pixels(*places[index]), like, jobs)
    pairs = zip(passes, results, strict=True)
    return [run(each.rest, each.batch.holding(images), each.dtype) for each, images in pairs]


def _reduced(pictures: list[Picture], windows: Tensor) -> tuple[list[int], Tensor]:
    """How much smaller each JPEG can be decoded for all the passes, and their windows then."""
    steps = windows[..., 1].abs().amin((0, 2)).tolist()
    reductions, overhangs = [], []
    for picture, step in zip(pictures, steps, strict=True):
        # Between sides of a few blocks, decoders do not tell the reductions apart.
        most = min(step, min(picture.shape[1:]) / 8) if picture.can_reduce else 1
        reductions.append(max((each for each in _REDUCTIONS if each <= most), default=1))
        overhangs.append(picture.overhang(reductions[-1]))
    scale, shift = windows.new_tensor(reductions)[:, None], windows.new_tensor(overhangs)
    origin, step, low, high = windows.unbind(3)
    edges = ((low + shift) / scale).floor(), ((high + shift) / scale).ceil()
    return reductions, torch.stack([(origin + shift) / scale, step / scale, *edges], 3)


class Items(NamedTuple):
    """`targets_of` reads one image's targets, and `shared` are those that hold all the images,
    whatever their sizes."""

    pictures: list[Picture]
    targets_of: Callable[[int], tuple[Target, ...]]
    shared: tuple[Target, ...]

    def targets(self, head: ResizeWindow | None) -> tuple[Target, ...]:
        """Each image's targets through its own window, and then joined."""
        shared = tuple([target.moved(head) for target in self.shared]) if head else self.shared
        if not self.targets_of(0):
            return shared
        moved = []
        for index, targets in enumerate(ahead(self.targets_of, len(self.pictures))):
            row = head and self._row(head, index)
            moved.append(tuple([target.moved(row) for target in targets]) if row else targets)
        return joined(moved) + shared

    def _row(self, head: ResizeWindow, index: int) -> ResizeWindow:
        return replace(
            head, shape=self.pictures[index].shape, windows=head.windows[index : index + 1]
        )

    def sample(self, index: int) -> Sample:
        shared = [target.taken(torch.tensor([index])) for target in self.shared]
        return Sample(self.pictures[index], (*self.targets_of(index), *shared), {index: 1})

    def one_by_one(self, programs: Sequence[Program], batch: Batch) -> Batch:
        def read(index: int) -> Batch:
            image = convert(self.pictures[index].read(), batch.images.dtype)
            return Batch(image[None], None, self.sample(index).targets)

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
        return batch.holding(images)._replace(targets=joined(targets))


def stand_in(pictures: list[Picture]) -> Tensor:
    """A batch that takes no memory, with the pictures' number and kind and their largest sides."""
    first, shape = pictures[0], map(max, zip(*[each.shape for each in pictures], strict=True))
    has_gradients = any(getattr(each.item, "requires_grad", False) for each in pictures)
    value = torch.zeros(1, dtype=first.dtype, device=first.device, requires_grad=has_gradients)
    return value.expand(len(pictures), *shape)
