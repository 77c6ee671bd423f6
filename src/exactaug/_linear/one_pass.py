"""From the samples, their weights and who is held out, through the one pass, to a `RidgeFit`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.errors import (
    DimensionMismatchError,
    InvalidArgumentError,
)
from .._core.labels import are_indices
from .._core.progress import Progress
from .._core.tensors import check_finite
from .._moments.pooled.reading import Reading
from .._networks.backbone import refuse_normalising_twice
from .._stages.base import Stage
from .._stages.pipeline import in_eval, snapshot
from .copies.relations import Copies, Traits, relations_of
from .designs import Design, FitOptions, design_for
from .features.base import Features
from .features.patches import FILTER_SAMPLES, MOST_VIEWS_IN_ALL, Patches
from .files import Framing, as_tensor
from .holdout import (
    Splitter,
    check_groups,
    check_validation,
    head_of,
    separated,
)
from .problem import InputRows
from .ridge_fit import RidgeFit
from .samples import Data, Samples, are_classes, classes_in


def fitted(
    stage: Stage,
    options: FitOptions,
    data: Data,
    validation: Samples | tuple[Any, Any, list[Any] | None] | None,
    balanced: bool,
    progress: Progress,
    framing: Framing | None = None,
    **reading_options: Any,
) -> RidgeFit:
    """The one pass. `Samples` that validate have been `separated` from those that train. Any
    other validation is still to be read, with the `framing` that the training data had."""
    (images, targets, weights, groups), splitter = data, Splitter(data.groups, options.copies)
    in_folds, samples = options.ridge is None and validation is None, None
    if isinstance(images, Samples):
        samples = separated(images, None, None, progress, options.copies).train
        splitter = Splitter(samples.row_groups.tolist())
        splitter.deal(classes_in(samples.targets), samples.row_groups)
        images, targets = samples.for_fit()
    count = len(images) if samples or (isinstance(images, Tensor) and images.ndim) else 0
    progress("Fitting", 0, count)
    reading = Reading(
        stage,
        images,
        targets,
        weights=weights,
        folds=splitter if in_folds else None,
        progress=lambda done: progress("Fitting", done, count),
        needs_targets=True,
        is_shuffled=isinstance(images, Samples),
        **reading_options,
    )
    if in_folds and not samples:
        splitter.survey(reading)
    if balanced:
        with reading.ranks.together():
            labels = samples.targets if samples else _all_targets(reading)
        reading.weights = _balanced(labels, reading.weights, reading.ranks.gather)
    if options.features and options.features.name:
        refuse_normalising_twice(stage)
    if options.features and (patches := options.features.patches):
        most_views = max(2, MOST_VIEWS_IN_ALL // (1 if reading.ranks else count or 1))
        filtered = Features(_with_filters(patches, stage, reading))
        options = options._replace(features=filtered, views=min(options.views, most_views))
    with reading.ranks.together():
        held = None
        if validation is not None:
            held = _Validation.of(validation, reading, groups, framing, options.copies)

    design = design_for(stage, reading, options)
    options.accuracy.warn_if_missed(design.error)
    rows = held.rows(design, balanced) if held else None
    fit = RidgeFit(design, held.splitter if held else splitter, rows, images, progress)
    fit.groups = splitter.given
    if samples:  # which can tell amounts that add up to 1 from the shares of classes
        fit.is_classifier = samples.classes is not None
    return fit


def _all_targets(reading: Reading) -> Tensor:
    _, targets, is_whole = head_of(reading)
    if targets is None or not is_whole:
        raise InvalidArgumentError(
            "balanced needs the classes' sizes before the pass, and a long stream does not tell "
            "them. Pass sample_weight instead, with 1 over the size of each sample's class."
        )
    return targets


def _balanced(
    targets: Tensor, weights: Tensor | None, gather: Callable[[Any], list[Any]] = lambda own: [own]
) -> Tensor:
    """Weights with the same sum, of which each class has an equal part."""
    is_dense = targets.ndim == 2 and are_classes(targets)
    if any(gather(len(targets) > 0 and not (is_dense or are_indices(targets)))):
        raise InvalidArgumentError("balanced weighs classes, and these are amounts. Leave it out.")
    classes = (targets.argmax(1) if is_dense else targets).long().cpu()
    if weights is not None and len(weights) != len(classes):
        return weights  # which the pass refuses
    own = (classes >= 0).double() * (1 if weights is None else weights.cpu())
    classes = classes.clamp(min=0)
    parts = gather(classes.bincount(own, 1))
    sizes = torch.nn.utils.rnn.pad_sequence([each.double() for each in parts]).sum(1)
    return (own * sizes.sum() / (sizes > 0).sum() / sizes[classes]).nan_to_num()


class _Validation(NamedTuple):
    """A sample that has a copy or its group in the training set is not `counted`."""

    reading: Reading
    splitter: Splitter
    counted: np.ndarray

    @staticmethod
    def of(
        given: Any, train: Reading, names: list[Any] | None, framing: Framing | None, copies: Copies
    ) -> "_Validation":
        is_separated = isinstance(given, Samples)
        images, targets, own = (*given.whole(), None) if is_separated else given
        images = as_tensor(images, train.spec.shape, framing or Framing())
        reading = Reading(snapshot(None), images, targets, needs_targets=True)
        images, targets, _ = head_of(reading)
        assert targets is not None
        train.reader.survey(targets)  # it may hold a class that the training data lacks
        check_groups(own, len(images))
        counted = np.ones(len(images), bool)
        if is_separated:
            groups = given.row_groups
        else:
            seen, labels, _ = head_of(train)
            aligns = copies == Copies.auto
            parts = [Traits.of(images, targets, own, aligns)]
            if seen.shape[1:] == images.shape[1:]:
                parts.append(Traits.of(seen, labels, names and names[: len(seen)], aligns))
            relations, *of_training = relations_of(parts, copies)
            groups = relations.cautious
            counted = ~np.isin(relations.certain, [each.certain for each in of_training])
        taken = set(names or ())
        counted &= [name not in taken for name in own] if own else True
        check_validation(counted)
        return _Validation(reading, Splitter().deal(classes_in(targets), groups), counted)

    def rows(self, design: Design, balanced: bool) -> InputRows:
        example, reader = design.reading.example, design.reading.reader
        blocks = self.reading.blocks()
        inputs = torch.cat([design.unaugmented(each.images.to(example.device)) for each in blocks])
        if inputs.shape[1] != (size := design.unaugmented(example[:1]).shape[1]):
            raise DimensionMismatchError(
                f"validation gives the model {inputs.shape[1]:,} values for each sample, and the "
                f"training images {size:,}. Pass images of the same shape."
            )
        given = self.reading.first and self.reading.first[1]
        assert given is not None
        assert self.splitter.folds is not None
        targets, weights = reader.dense(given), torch.from_numpy(self.counted).double()
        weights *= targets.sum(1).cpu() if reader.kind == "indices" else 1
        if not weights.any():
            raise InvalidArgumentError("Every label of validation is ignored. Pass some, or none.")
        weights = _balanced(given, weights) if balanced else weights
        others = (each.to(inputs.device) for each in (targets, weights, 1 << self.splitter.folds))
        return InputRows(design.reduced(inputs).double(), *others)


def _with_filters(patches: Patches, stage: Stage, reading: Reading) -> Patches:
    """From the first images, so that a stream gives the filters that its tensor would."""
    if patches.has_filters:
        return patches
    has_any = reading.first is not None
    with reading.ranks.together():
        images = reading.peek(FILTER_SAMPLES)[0] if has_any else reading.example
        check_finite("images", images)
        fitted = patches.fitted(in_eval(stage, images))
    if reading.ranks:
        fitted.load_state_dict(reading.ranks.first_of(fitted.state_dict(), has_any))
    return fitted
