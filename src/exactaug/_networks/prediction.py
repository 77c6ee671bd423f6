"""`expected_output`: test-time augmentation, with dense outputs carried back to their images."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.checks import flag
from .._core.errors import DimensionMismatchError
from .._core.labels import tensors_in
from .._core.progress import Meter, Progress
from .._core.tensors import on_host, per_sample, sent
from .._ops.way_back import Return
from .._stages.parse import Augmentation
from .._stages.pipeline import snapshot
from .averaging import Averaging, Seen
from .calling import Model, check_function, check_model, in_eval_mode
from .outputs import is_dense, map_outputs
from .viewing import Carried, Viewer, ViewGroup


def expected_output(
    model: Model,
    aug: Augmentation,
    images: Any,
    *,
    views: int = 16,
    activation: Callable[[Any], Any] | None = None,
    dense: bool | None = None,
    return_variance: bool = False,
    chunk_size: int | None = None,
    progress: Progress | bool = True,
    **reading: Any,
) -> Any:
    """Test-time augmentation: the mean of `activation(model(view))` over each image's views.

    The views are deterministic and weighted, and the model runs in eval mode. The result has the
    form of its output, which may be a dict or a tuple.

    An output is dense if its last two sides are the view's, or a whole fraction of them. It is then
    carried back to the image, and each pixel is averaged over the views that show it. A pixel that
    none shows is NaN. For a list of images, a dense result is a list.

    The other arguments are those of `expected_loss`.

    Args:
        model: A module, or any function of a batch of floats.
        aug: A pipeline or its text. Its views may differ in size.
        images: A batch, one image, or a list of images or files.
        activation: A function, such as a softmax, that is applied to each view's output before the
            mean is taken.
        dense: With False no output is dense, and with True every one that has planes. By default
            its sides decide.
        return_variance: Whether to return the mean and the variance over the views, as a pair.
        **reading: `channels`, as in `Stage.forward`.

    >>> segmenter, images = torch.nn.Conv2d(1, 3, 1), torch.rand(4, 1, 8, 8)
    >>> mean = ea.expected_output(segmenter, ea.HorizontalFlip(), images)
    >>> torch.allclose(mean, segmenter(images), atol=1e-6)
    True
    """
    stage = snapshot(aug, learning=True)
    check_model(model, stage)
    if activation is not None:
        check_function("activation", activation)
    stated = None if dense is None else flag("dense", dense)
    viewer = Viewer(stage, images, reading, may_be_single=True)
    adder = _Adder(viewer, activation, stated, flag("return_variance", return_variance))
    with Meter(progress, "Running the model on views") as meter:
        averaging = Averaging(in_eval_mode(model), viewer, views, chunk_size, meter)
        averaging.expect("quadrature")
        # The sums of one part must have one size.
        parts = averaging.parts(Carried(), at_once=1 if viewer.given.sides else None)
        found = [
            adder.moments(reduce(_added, averaging.results(part, adder.sums, "quadrature")))
            for part in parts
        ]
    results = [adder.assembled([each[place] for each in found]) for place in range(len(found[0]))]
    return tuple(results) if return_variance else results[0]


Sums = list[list[Tensor]]
"""For each tensor of the output: Σw, Σw·x and, for a variance, Σw·x². Each has a row for each image
of a part. They add up with no tensor kept for a backward pass."""


def _added(first: Sums, second: Sums) -> Sums:
    return [list(map(torch.add, *pair)) for pair in zip(first, second, strict=True)]


class _Leaf(NamedTuple):
    """One tensor of the output."""

    is_dense: bool
    dtype: torch.dtype
    device: torch.device


class _Adder:
    """Adds up outputs. The first that it meets tell the form of all."""

    def __init__(
        self, viewer: Viewer, activation: Any, dense: bool | None, needs_squares: bool
    ) -> None:
        self._viewer = viewer
        self._activation = activation
        self._dense = dense
        self._needs_squares = needs_squares
        self._form: Any = None
        self._leaves: list[_Leaf] = []

    def sums(self, seen: Seen) -> Sums:
        groups = [group._replace(values=self._activated(group)) for group in seen.groups]
        ways = seen.scene.ways_back() if any(leaf.is_dense for leaf in self._leaves) else []
        return reduce(_added, (self._of_group(group, seen, ways) for group in groups))

    def _activated(self, group: ViewGroup) -> list[Tensor]:
        outputs = group.values
        if self._activation is not None:
            try:
                outputs = self._activation(outputs)
            except (TypeError, AttributeError):  # such as a softmax, which takes no dict
                if isinstance(outputs, Tensor):
                    raise
                outputs = map_outputs(self._activation, outputs)
        tensors = tensors_in(outputs)
        if not tensors or any(each.shape[:1] != group.places.shape for each in tensors):
            raise DimensionMismatchError(
                "activation must return a tensor with a row for each view."
            )
        tensors = [each if each.is_floating_point() else each.float() for each in tensors]
        leaves = [_Leaf(self._is_dense(it, group), it.dtype, it.device) for it in tensors]
        if not self._leaves:
            self._form, self._leaves = map_outputs(lambda each: each.new_empty(0), outputs), leaves
        if leaves != self._leaves:
            raise DimensionMismatchError(
                "The model's output lies over some views, but is no whole fraction of others, such "
                f"as one of {group.sides}. If it lies over them all, pass dense=True."
            )
        return tensors

    def _is_dense(self, values: Tensor, group: ViewGroup) -> bool:
        may_move = self._viewer.may_move
        return is_dense("The output", values.shape[1:], group.sides, self._dense, may_move)

    def _of_group(self, group: ViewGroup, seen: Seen, ways: list[Return]) -> Sums:
        own_ways = [way for way in ways if way.output_sides == group.sides]
        sums = []
        for values, leaf in zip(group.values, self._leaves, strict=True):
            if not leaf.is_dense:
                sums.append(self._of_rows(values, None, group.places, seen))
                continue
            each = [[self._carried_back(values, group, way, seen)] for way in own_ways]
            sums += reduce(_added, each)
        return sums

    def _carried_back(
        self, values: Tensor, group: ViewGroup, way: Return, seen: Seen
    ) -> list[Tensor]:
        if len(way.rows) < len(values):
            values = values[torch.from_numpy(np.searchsorted(group.places.numpy(), way.rows))]
        planes = way.planes(values.reshape(len(values), -1, *values.shape[-2:]), are_masks=False)
        planes = planes.reshape(*values.shape[:-2], *way.sides)
        return self._of_rows(planes, way.shows, torch.from_numpy(way.rows), seen)

    def _of_rows(
        self, values: Tensor, shows: Tensor | None, places: Tensor, seen: Seen
    ) -> list[Tensor]:
        if self._needs_squares:  # a variance is a small difference of these sums
            values = on_host(values).double()
        count = len(seen.weights)
        places = sent(places, values.device)
        weights = per_sample(
            seen.weights.to(values.device).to(values.dtype)[places % count], values
        )
        if shows is not None:
            shows = shows.to(values.device).view(
                len(shows), *[1] * (values.ndim - 3), *shows.shape[1:]
            )
            weights = weights * shows
        terms = [weights, weights * values]
        if self._needs_squares:
            terms.append(terms[1] * values)
        images = len(seen.scene.numbers) // count
        return [
            it.new_zeros(images, *it.shape[1:]).index_add(0, places // count, it) for it in terms
        ]

    def moments(self, sums: Sums) -> list[list[Tensor]]:
        """The means of all the tensors and, if they are asked for, their variances."""
        found = []
        for (weights, *totals), leaf in zip(sums, self._leaves, strict=True):
            is_shown = weights > 0
            mean, *square = [total / weights.where(is_shown, 1) for total in totals]
            variance = [(each - mean.square()).clamp(min=0) for each in square]
            both = [each.where(is_shown, torch.nan) for each in (mean, *variance)]
            found.append([each.to(leaf.dtype).to(leaf.device) for each in both])
        return list(map(list, zip(*found, strict=True)))

    def assembled(self, parts: list[list[Tensor]]) -> Any:
        """One moment of all the parts, in the form of the model's output."""
        viewer = self._viewer
        columns: list[Any] = []
        for leaf, *each in zip(self._leaves, *parts, strict=True):
            if viewer.given.is_single:
                columns.append(each[0][0])
            elif leaf.is_dense and viewer.is_list:
                columns.append([image for part in each for image in part])
            else:
                columns.append(torch.cat(each))
        return map_outputs(partial(_next_of, columns), self._form)


def _next_of(columns: list[Any], _: Tensor) -> Any:
    return columns.pop(0)
