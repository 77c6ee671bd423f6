"""`MultiView`: several pipelines on the same images, which are decoded once."""

import copy
from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch

from .._core.errors import InvalidArgumentError
from .._ops.operation import Spec
from .._ops.running.lists import rendered
from .._ops.samples import read_input
from .._ops.samples.inputs import Input
from .._ops.samples.listed import ListInput
from .._ops.steps import Tree
from .._ops.streams import Generator
from .base import Stage, begun, outline
from .containers import Container, StageLike, stage_list
from .params import Params, check_fit


class MultiView(Container):
    """Each of the `stages` on the same images, with draws of its own. It returns a list of batches.

    Masks, aligned tensors and instances come back as lists too, with an item for each view, and so
    do labels if a view mixes. Each file is decoded once, and a view that begins with a resize or a
    crop is rendered while the picture is in the processor's cache. It cannot stand inside another
    stage: put what the views share into each.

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

    def draw(self, images: Any, generator: Generator = None) -> Params:
        """Draw for every view without applying. `self(images, params=...)` replays the draws."""
        spec = Spec.of(read_input(images, self).like)
        drawn = tuple([view.draw(images, generator) for view in self._members()])
        rows = [row for each in drawn for row in each._by_stage or [("seed", each._drawn)]]
        return Params(drawn, outline(self), spec.samples, spec.shape, None, rows)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        return reduce(torch.promote_types, [view._dtype(dtype) for view in self._members()])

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
        if isinstance(given, ListInput) and not any(view._is_intercepted() for view in views):
            results = _together(views, given, generator, draws)
        else:
            results = [
                _alone(view, given, generator, each)
                for view, each in zip(views, draws, strict=True)
            ]
        if not isinstance(results[0], tuple):
            return results
        outputs: list[Any] = [list(each) for each in zip(*results, strict=True)]
        if given.has_plain_labels and not self._mixers():
            outputs[1] = outputs[1][0]
        return tuple(outputs)


def _alone(view: Stage, given: Input, generator: Generator, params: Params | None) -> Any:
    """No view may overwrite what the next one reads."""
    images, beside = given.asked
    if isinstance(given, ListInput):
        given.keep_pixels()
        images = given.pictures[0] if given.is_single else given.pictures
    elif any(mixer.inplace for mixer in view._mixers()):
        images = images.clone()
    labels, *targets, options = beside
    named = dict(zip(("aligned", "masks", "instances"), targets, strict=True)) | options._asdict()
    return view(images, labels, generator, params=params, **named)


def _together(views: list[Stage], given: ListInput, generator: Generator, draws: Any) -> list[Any]:
    """Each view is planned as far as its first pass, and those passes then share each picture."""
    given.keep_targets()
    plans = []
    for view, params in zip(views, draws, strict=True):
        start = begun(view, own := copy.copy(given), generator, params)
        call = start.program, start.written, start.is_replay
        plans.append((own, start, call, own.first_pass(*call)))
    shared = [first for *_, first in plans if first]
    if len(shared) < len(views):
        given.keep_pixels()
    may_reduce = given.beside.options.reduced_decoding
    batches = iter(rendered(given.pictures, shared, may_reduce) if shared else ())
    return [
        start.finished(own, next(batches) if first else own.run(*call))
        for own, start, call, first in plans
    ]
