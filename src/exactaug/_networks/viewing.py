"""Rendering views for a network: of a batch or of files, with the targets that follow them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import InvalidArgumentError
from .._core.labels import map_tensors
from .._core.tensors import Shape, Unstacked, as_images, convert, sent
from .._ops import steps
from .._ops.bounds import Bounds
from .._ops.control import CallFunction, Deferred, VaryingBranch
from .._ops.drawn_values import described
from .._ops.flattening import flat
from .._ops.operation import Operation, Program
from .._ops.planning.plan import Plan
from .._ops.running.progress import Progress
from .._ops.running.run import advanced
from .._ops.samples import read_input
from .._ops.samples.calls import CallTargets
from .._ops.samples.inputs import Input
from .._ops.samples.listed import ListInput
from .._ops.targets.options import Options
from .._ops.tracing import legs_of
from .._ops.way_back import Return, returns
from .._stages.base import Stage
from .._stages.ranges import checked
from .outputs import map_outputs

_READING_OPTIONS = ("mask_fill", "orientation", "channels")


class Carried(NamedTuple):
    """What goes through the pipeline beside the images. The planes are columns by their names."""

    labels: Tensor | None = None
    aligned: Mapping[str, Any] = {}
    masks: Mapping[str, Any] = {}
    mask_fills: Mapping[str, Any] = {}


class ViewGroup(NamedTuple):
    """Views of one size, or what a model makes of them. `places` are their rows in their scene."""

    values: Any
    labels: Tensor | None
    planes: dict[str, Tensor]
    places: Tensor
    sides: Shape

    def only(self, rows: Any) -> "ViewGroup":
        values = map_outputs(lambda each: each[rows], self.values)
        labels, planes = map_tensors(lambda each: each[rows], (self.labels, self.planes))
        return ViewGroup(values, labels, planes, self.places[rows], self.sides)


@dataclass(eq=False)
class Scene:
    """Some views that were drawn together. `numbers` says which image each is of."""

    viewer: "Viewer"
    numbers: Tensor
    drawn: steps.Drawn

    @cached_property
    def program(self) -> Program:
        return steps.operations(*self.drawn)

    def name(self, place: int) -> str:
        """What an error calls one of the views."""
        draw = described(*self.drawn, place, len(self.numbers))
        return f"{self.viewer.name(int(self.numbers[place]))} under {draw}"

    def ways_back(self) -> list[Return]:
        sides = self.viewer.sides[self.numbers.numpy()]
        try:
            legs, output_sides = legs_of(self.program, self.viewer.spec.shape[0], sides)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(
                f"The model's output is dense, so it must be carried back. {error} To average it "
                "where it lies, pass dense=False."
            ) from None
        return list(returns(legs, sides, output_sides))


class Viewer:
    """A pipeline on some images. `reading` has options of a stage's call. A tensor of three axes is
    one image only if it `may_be_single`, and the images are numbered from `first`."""

    def __init__(
        self,
        stage: Stage,
        images: Any,
        reading: Mapping[str, Any],
        *,
        may_be_single: bool = False,
        first: int = 0,
    ) -> None:
        for name in reading.keys() - _READING_OPTIONS:
            known = ", ".join(_READING_OPTIONS)
            raise InvalidArgumentError(
                f"There is no option {name!r}. Those for reading the images are {known}."
            )
        self.stage = stage
        self.options = Options(**reading)
        self.first = first
        plain = CallTargets(options=self.options, has_roles=True)
        images = as_images(images)
        is_batch = isinstance(images, Tensor) and not may_be_single
        given = Input(images, plain, False) if is_batch else read_input(images, stage, plain)
        if given.frames > 1:
            raise InvalidArgumentError("images holds clips. Pass their frames as images.")
        self.given = given
        self.like = given.like
        self.is_list = isinstance(given, ListInput)
        self.spec = checked(stage, given.spec(), given.some)
        self._result_scale = stage._scale_after(given.scale)

    def __len__(self) -> int:
        return len(self.like)

    @cached_property
    def steps(self) -> list[steps.AnyStep]:
        return flat(self.stage._step(self.spec), for_networks=True)

    @cached_property
    def sides(self) -> np.ndarray:
        """(B, 2), each image's height and width."""
        return np.array(self.given.sides or [self.like.shape[2:]] * len(self))

    @cached_property
    def has_one_size(self) -> bool:
        """Whether all the views have."""
        return steps.output(self.steps, self.spec).sizes is None

    @cached_property
    def may_move(self) -> bool:
        """Whether the pipeline may put a pixel in another's place."""
        return bool(self.stage._mixers()) or any(map(_may_move, steps.examples(self.steps)))

    def path(self, number: int) -> str | None:
        path = self.given.pictures[number].path if isinstance(self.given, ListInput) else None
        return None if path is None else str(path)

    def name(self, number: int) -> str:
        place, path = f"images[{self.first + number}]", self.path(number)
        return place if path is None else f"{path} ({place})"

    def batches(self) -> Iterator[tuple[slice, Tensor]]:
        """The images as tensors, for the moments: all at once, or one by one if sizes differ."""
        if self.given.sides is None:
            yield slice(None), self.given.stacked()
            return
        if self.stage._mixers():
            raise InvalidArgumentError(
                "This needs the moments of images that are mixed, and those must have one size. "
                "Resize or crop them to one first."
            )
        assert isinstance(self.given, ListInput)
        for number, picture in enumerate(self.given.pictures):
            yield slice(number, number + 1), picture.read()[None]

    def part(self, rows: slice, carried: Carried) -> "Part":
        """Some of the images. Their files are decoded once, and held as long as the part is."""
        aligned, masks = [
            {name: column[rows] for name, column in columns.items()} or None
            for columns in (carried.aligned, carried.masks)
        ]
        options = self.options._replace(mask_fill=dict(carried.mask_fills) or 0)
        targets = CallTargets(None, aligned, masks, None, options, has_roles=True)
        if isinstance(self.given, ListInput):
            listed = ListInput(
                [*map(copy.copy, self.given.pictures[rows])], self.stage, targets, False
            )
            listed.keep_pixels()
            listed.keep_targets()
            start = listed.begun(self.spec.dtype, is_replay=False)
        else:
            start = Input(self.like[rows], targets, False).begun(self.spec.dtype, is_replay=False)
        return Part(self, range(len(self))[rows], start, carried.labels)

    def as_sampled(self, images: Tensor) -> Tensor:
        """Floats in the result's units. An integer result saturates, but is not rounded here."""
        images = convert(images, self.spec.dtype)
        scale = self._result_scale
        if scale.dtype.is_floating_point:
            return images
        limits = Bounds.of_any(scale.dtype)
        images = images.clamp(float(limits.low), float(limits.high))
        return images if scale.reported_unit == 1 else images * scale.reported_unit


class Part(NamedTuple):
    """Consecutive images of a viewer, ready to be rendered."""

    viewer: Viewer
    numbers: range
    start: Progress
    labels: Tensor | None
    """Those of all the viewer's images."""

    def rendered(self, scene: Scene, seed: int) -> list[ViewGroup]:
        """The `seed` serves a user's code that draws by itself."""
        dtype = self.viewer.spec.dtype
        plan, batch = progress = advanced(scene.program, self._taken(scene.numbers, seed), dtype)
        planes = {name: it for target in batch.targets for name, it in target.value().items()}
        if plan.sizes is None:
            images: Any = progress.finished(dtype).images
            places = [torch.arange(len(images), device="cpu")]
        else:
            images = Unstacked(plan.each(dtype))
            _, kinds = plan.sizes.cpu().unique(dim=0, return_inverse=True)
            places = [(kinds == kind).nonzero()[:, 0] for kind in kinds.unique()]

        def group(rows: Tensor) -> ViewGroup:
            def own(column: Any) -> Any:
                if isinstance(column, Unstacked):
                    return torch.stack([column[row] for row in rows.tolist()])
                return column if column is None or len(places) == 1 else column[rows]

            views = self.viewer.as_sampled(own(images))
            own_planes = {name: own(column) for name, column in planes.items()}
            return ViewGroup(views, own(batch.labels), own_planes, rows, tuple(views.shape[2:]))

        return list(map(group, places))

    def _taken(self, numbers: Tensor, seed: int) -> Progress:
        rows = numbers - self.numbers.start
        plan, batch = self.start
        if isinstance(plan.images, Tensor):
            plan = Plan.of(plan.images.index_select(0, sent(rows, plan.like.device)))
            targets = tuple([target.taken(rows) for target in batch.targets])
            batch = batch._replace(images=plan.like, targets=targets)
        else:
            plan, batch = self.start.taken(rows)
        labels = None if self.labels is None else self.labels[numbers]
        return Progress(plan, batch._replace(labels=labels, overwrite=False, seed=seed))


def _may_move(operation: Operation) -> bool:
    if isinstance(operation, Deferred):
        return not operation.leaves_targets()
    if isinstance(operation, CallFunction):
        return operation.may_move
    return (
        isinstance(operation, VaryingBranch) or operation.is_opaque or bool(operation.movements())
    )
