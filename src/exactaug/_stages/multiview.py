"""`MultiView`: several pipelines on the same images, which are decoded once."""

from collections.abc import Iterable
from typing import Any

from .._core.errors import InvalidArgumentError
from .._core.scale import Scale
from .._core.tensors import common_dtype
from .._ops.operation import Spec
from .._ops.planning.plan import Plan, rendered_together
from .._ops.running.progress import Progress
from .._ops.running.run import gathered
from .._ops.samples.inputs import Input
from .._ops.samples.listed import ListInput
from .._ops.steps import Tree
from .._ops.streams import Generator
from .base import Stage, outline
from .calling import PlannedCall
from .containers import Container, StageLike, stage_list
from .params import Params, check_fit, check_outline


class MultiView(Container):
    """Each of the `stages` on the same images, with draws of its own. It returns a list of batches.

    Masks, aligned tensors and instances come back as lists too, with an item for each view, and so
    do labels if a view mixes. Each file is decoded once, and as far as it fuses a view is rendered
    while the picture is in the processor's cache. It cannot stand inside another stage: put what
    the views share into each.

    Args:
        stages: A list with a pipeline for each view. One pipeline may stand there several times.

    >>> large, small = ea.parse("ResizedCrop(16), HorizontalFlip()"), ea.ResizedCrop(8)
    >>> views = ea.MultiView([large] * 2 + [small] * 3)
    >>> [view.shape[-1] for view in views(torch.rand(4, 3, 32, 32))]
    [16, 16, 8, 8, 8]
    """

    def __init__(self, stages: Iterable[StageLike]) -> None:
        super().__init__(stages=stage_list("MultiView", stages))

    def _configure(self) -> None:
        if not self.stages:
            raise InvalidArgumentError(
                "MultiView's stages is empty. Pass a pipeline for each view."
            )

    def _drawn_for(self, given: Input, generator: Generator) -> Params:
        spec = Spec.of(given.like)
        drawn = tuple([view._drawn_for(given, generator) for view in self._members()])
        rows = [row for each in drawn for row in each._by_stage or ()]
        return Params(drawn, outline(self), spec.samples, spec.shape, None, rows)

    def _inverted(self, params: Params, predictions: Any, fill: Any, **stated: Any) -> Any:
        """Each of the predictions, and of the results, is a list with an item for each view."""
        check_outline(params, outline(self))
        views = self._members()
        given = {name: value for name, value in predictions.items() if value is not None}
        if not all(
            isinstance(it, (list, tuple)) and len(it) == len(views) for it in given.values()
        ):
            raise InvalidArgumentError(
                f"Pass invert lists with an item for each of {len(views)} views."
            )
        results = [
            view._inverted(own, {name: it[number] for name, it in given.items()}, fill, **stated)
            for number, (view, own) in enumerate(zip(views, params._drawn, strict=True))
        ]
        return results if len(given) == 1 else tuple(map(list, zip(*results, strict=True)))

    def _scale_after(self, scale: Scale) -> Scale:
        """It tells only whether some view gives floats."""
        return Scale.of(common_dtype([view._scale_after(scale).dtype for view in self._members()]))

    def _own_step(self, spec: Spec) -> Tree:
        raise InvalidArgumentError(
            "MultiView gives a list of batches, so it cannot stand inside another stage, and has "
            "no moments of its own. Put the other stages into each view, or pass one view."
        )

    def _augmented(self, given: Input, generator: Generator, params: Params | None) -> Any:
        views = self._members()
        if params is not None:
            check_fit(params, outline(self), Spec.of(given.like), is_for_list=False)
        draws = [None] * len(views) if params is None else params._drawn
        if isinstance(given, ListInput):
            given.keep_targets()
        results: list[Any] = [None] * len(views)
        pending: dict[int, tuple[PlannedCall, Progress]] = {}
        for number, (view, own) in enumerate(zip(views, draws, strict=True)):
            if view._is_intercepted():
                results[number] = _called(view, given, generator, own)
            else:
                call = view._plan_call(given, generator, own)
                pending[number] = _to_first_pass(view, call, given, own)
        if isinstance(given, ListInput):
            _render_together(pending, given)
        for number in list(pending):
            call, progress = pending.pop(number)
            assert call.dtype is not None
            results[number] = given.outputs(call.through(progress), call.dtype)
        if not isinstance(results[0], tuple):
            return results
        outputs: list[Any] = [list(each) for each in zip(*results, strict=True)]
        if given.has_plain_labels and not self._mixers():
            outputs[1] = outputs[1][0]
        return tuple(outputs)


def _to_first_pass(
    view: Stage, call: PlannedCall, given: Input, params: Params | None
) -> tuple[PlannedCall, Progress]:
    """A view's plan as far as its first pass, and the rest of its call."""
    assert call.dtype is not None
    plan, batch = given.begun(call.dtype, call.is_replay)
    view._prepare_kernels(Progress(plan, batch), call.dtype)
    if params is not None:
        view._note_call(params, given, Progress(plan, batch))
    # No view may overwrite what the next one reads.
    progress, rest = gathered(call.program, Progress(plan, batch._replace(overwrite=False)))
    return call._replace(program=rest), progress


def _render_together(pending: dict[int, tuple[PlannedCall, Progress]], given: ListInput) -> None:
    """Render the first pass of each view that reads a picture for each output, all at once."""

    def is_shared(plan: Plan) -> bool:
        if plan.images is not given.sources or plan.recipe is None or plan.sizes is not None:
            return False
        return plan.recipe.pieces is None or plan.recipe.pieces.sources is None

    shared = [number for number, (_, progress) in pending.items() if is_shared(progress.plan)]
    if len(shared) < len(pending):
        given.keep_pixels()
    plans, dtypes = [], []
    for call, progress in map(pending.__getitem__, shared):
        written = None if call.program else call.written_dtype
        plans.append(progress.plan)
        dtypes.append(written or progress.plan.least_dtype)
    batches = rendered_together(plans, dtypes) if plans else []
    for number, images in zip(shared, batches, strict=True):
        call, progress = pending[number]
        pending[number] = call, progress.holding(images)


def _called(view: Stage, given: Input, generator: Generator, params: Params | None) -> Any:
    """The result of a view with hooks or a `forward` of its own, which must be called."""
    images, targets = given.asked
    if isinstance(given, ListInput):
        given.keep_pixels()
        images = given.pictures[0] if given.is_single else given.pictures
    elif any(mixer.inplace for mixer in view._mixers()):
        images = images.clone()
    return view(images, generator=generator, params=params, **targets.as_keywords())
