"""The one loop that runs a model on each image's views, a bounded number of them at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._core.checks import integer
from .._core.labels import map_tensors
from .._core.progress import Meter
from .._moments.refine import MOST_NODES
from .._moments.views.design import Sitting, ViewDesign
from .._ops.steps import Drawn
from .._ops.streams import hashed_seed
from .calling import Model, Passes, outputs_for, uses_batch_statistics
from .outputs import map_outputs
from .viewing import Carried, Part, Scene, Viewer, ViewGroup

_VALUES_AT_ONCE = 2**21
_ROWS_AT_ONCE = 4096
_Result = TypeVar("_Result")


class Seen(NamedTuple):
    """A model's outputs for n views of each of g images. The scene has each image's views in turn,
    and the `weights` (n,) of all of an image's scenes add up to 1."""

    scene: Scene
    groups: list[ViewGroup]
    weights: Tensor


class _Draws(ViewDesign[tuple[Drawn, Tensor, int]]):
    def _made(self, drawn: Drawn, sitting: Sitting, weights: Tensor, *keys: int) -> Any:
        return drawn, weights, hashed_seed(*keys, 1)


class Averaging:
    """A model on at most `views` views of each of the viewer's images, `chunk_size` at once."""

    def __init__(
        self, model: Model, viewer: Viewer, views: int, chunk_size: int | None, meter: Meter
    ) -> None:
        self.viewer = viewer
        self.count = integer("views", views, 1, MOST_NODES)
        self.design = _Draws(viewer.steps, viewer.spec, feeds_linear=False)
        self.meter = meter
        self.passes = Passes(model, viewer.like)
        self.rows = self._usual_rows()
        if chunk_size is not None:
            self.rows = integer("chunk_size", chunk_size, 1)
        # Partners and batch statistics come from the whole batch.
        has_statistics = chunk_size is None and uses_batch_statistics(model)
        self.is_together = self.design.mixes or has_statistics

    def _usual_rows(self) -> int:
        """A list's images are not copied for their views, so only the outputs take memory."""
        viewer, design = self.viewer, self.design
        if viewer.is_list and viewer.has_one_size:
            return max(1, min(_VALUES_AT_ONCE // design.size, _ROWS_AT_ONCE))
        return min(design.at_once(_VALUES_AT_ONCE), _ROWS_AT_ONCE)

    def parts(self, carried: Carried, at_once: int | None = None) -> Iterator[Part]:
        """As many images at a time as fill a chunk with their views, unless that is stated."""
        total = len(self.viewer)
        step = total if self.is_together else at_once or max(1, self.rows // self.count)
        for start in range(0, total, step):
            yield self.viewer.part(slice(start, start + step), carried)

    def results(
        self,
        part: Part,
        function: Callable[[Seen], _Result],
        method: str,
        seed: int = 0,
        *,
        count: int | None = None,
        apart: bool = False,
    ) -> Iterator[_Result]:
        """What `function` makes of the part's outputs, a few views at a time.

        Only its results are kept for a backward pass. `method` is "quadrature", "sobol" or
        "random", and `count` overrides the number of views. With `apart`, the images' draws in one
        view are independent.
        """

        def result(make: Callable[[], Any], model: Model) -> tuple[_Result, int]:
            drawn, weights, own_seed = make()
            numbers = torch.tensor(part.numbers, device="cpu").repeat_interleave(len(weights))
            scene = Scene(self.viewer, numbers, drawn)
            groups = self.outputs(model, scene, part.rendered(scene, own_seed))
            return function(Seen(scene, groups, weights)), len(numbers)

        own_seed = seed + part.numbers.start
        sitting = Sitting(part.start.plan.like, None, count or self.count, self.rows, own_seed)
        for make in self.design.by(method, sitting, apart):
            found, done = self.passes(partial(result, make))
            self.meter.advance(done)
            yield found

    def expect(self, method: str) -> None:
        """Tell the meter how many views a method will take."""
        count = self.design.count(self.count) if method == "quadrature" else self.count
        self.meter.total += count * len(self.viewer)

    def outputs(self, model: Model, scene: Scene, groups: list[ViewGroup]) -> list[ViewGroup]:
        """The groups, with the model's outputs in the place of the views."""
        passes = Passes(model, self.viewer.like)
        step = max(self.rows, len(self.viewer) * self.is_together)

        def of_group(group: ViewGroup) -> ViewGroup:
            chunks = zip(group.values.split(step), group.places.split(step), strict=True)
            parts = [passes(partial(_of_chunk, scene, *chunk)) for chunk in chunks]
            joined = map_outputs(lambda *each: torch.cat(each), *parts) if parts[1:] else parts[0]
            return group._replace(values=joined)

        return list(map(of_group, groups))


def _of_chunk(scene: Scene, views: Tensor, places: Tensor, model: Model) -> Any:
    return outputs_for(model, views, lambda row: scene.name(int(places[row])))


def as_one_group(groups: list[ViewGroup]) -> ViewGroup | None:
    """Those of one scene in its order, if nothing of theirs depends on the size of a view."""
    first, *others = groups
    if not others:
        return first
    shapes = [map_tensors(lambda each: each.shape[1:], [group.values]) for group in groups]
    if first.planes or shapes.count(shapes[0]) < len(shapes):
        return None
    values = map_outputs(lambda *each: torch.cat(each), *[group.values for group in groups])
    labels = map_tensors(lambda *each: torch.cat(each), *[group.labels for group in groups])
    places = torch.cat([group.places for group in groups])
    return ViewGroup(values, labels, {}, places, first.sides).only(places.argsort())
