"""`fit_linear`: least squares on infinitely many augmented samples."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core.checks import flag, integer, number, option
from .._core.errors import (
    DEFAULT_MAX_BYTES,
    InvalidArgumentError,
    warn,
)
from .._core.labels import are_indices, as_labels
from .._core.progress import Progress, Reporter
from .._core.tensors import full_precision, picked
from .._moments.refine import Accuracy
from .._moments.targets import TargetReader
from .._stages.base import Stage
from .._stages.parse import Augmentation
from .class_names import ClassNames
from .copies.relations import Copies
from .designs import FitOptions
from .features.base import Features, remembering, usual_views
from .features.choice import is_auto, rivals_for
from .files import with_features
from .holdout import (
    check_groups,
)
from .intensities import fit_pipeline
from .model import LinearModel
from .one_pass import fitted
from .ridge_fit import RidgeFit
from .samples import Data, Samples, as_names, as_triple


@full_precision
@torch.no_grad()
def fit_linear(
    aug: Augmentation,
    images: Any,
    targets: Any = None,
    *,
    ridge: float | str = "auto",
    groups: Any = None,
    copies: str = "auto",
    balanced: bool = False,
    num_classes: int | None = None,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    features: Callable[[Tensor], Tensor] | str | None = None,
    views: int | None = None,
    validation: Any = None,
    rtol: float = 1e-3,
    max_nodes: int = 4096,
    mix_batch_size: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
    process_group: Any = None,
    keep_held_out: bool = False,
    baseline_cv_error: float | None = None,
    progress: Progress | bool | None = None,
) -> LinearModel:
    """Minimise Σₙ E‖yₙ − W·T(xₙ) − b‖² + ridge·‖W‖² over W and b, with no augmented copies.

    T is a random draw of the augmentation. The other arguments are those of `pooled_moments`.

    Args:
        images: A tensor (N, C, H, W), a list of files, or an iterable of (images, targets) batches,
            which is read once.
        targets: Class indices or names (N,), or for a regression floats (N,) or (N, K). Classes are
            one-hot encoded, their names become `model.classes`, and samples labelled −100 take no
            part. Leave them out if the batches bring their own.
        ridge: The penalty on the weights, from 0 up. "auto" cross-validates it over five folds of
            whole images, scored on unaugmented held-out ones.
        groups: A name or number for each image, such as its patient. A group is held out whole.
        copies: Which samples are held out together, as a group is. "auto" finds copies and
            look-alikes, "exact" only equal samples, and "none" none.
        balanced: Whether the classes weigh alike, however many samples each has.
        sample_weight: A number from 0 up for each image, which counts as its frequency.
        fit_intercept: Whether b is fitted. With False it is 0.
        features: A frozen map between T and W. None or "pixels" takes the raw values. It may be
            `Patches()` or "patches", a `Backbone` or its name or folder, or any function of a
            batch. "auto" is a pretrained network for photographs, patches for small images, and for
            signals the better of patches and raw values; it needs `ridge="auto"`.
        views: The most times that `features` sees each image. By default that is 16, or 4 for the
            network that "auto" takes.
        validation: (images, targets) or (images, targets, groups) that take the folds' place, for
            data that will drift from the training set. They are not trained on.
        keep_held_out: Whether `model.held_out_scores` (N, K) gets each training sample's scores
            from the fit that left its fold out, or else the scores of `validation`.
        baseline_cv_error: The held-out error with no augmentation, if it is known from another fit.
            It is then not cross-validated again.
        progress: A function that is called as `progress(step, done, total)` while the samples pass,
            with a total of 0 if that is not known. With True, a long call shows a bar.

    >>> images, labels = torch.rand(200, 1, 8, 8), torch.arange(200) % 10
    >>> model = ea.fit_linear(ea.Translate(1), images, labels, ridge=1.0)
    >>> model.weight.shape, model.predict(images).shape
    (torch.Size([10, 64]), torch.Size([200, 10]))
    """
    stage = fit_pipeline(aug)
    accuracy = Accuracy.read(rtol, max_nodes, max_bytes)
    if isinstance(ridge, str) and ridge != "auto":
        raise InvalidArgumentError(f'ridge is {ridge!r}. Pass a number of at least 0, or "auto".')
    penalty = None if isinstance(ridge, str) else number("ridge", ridge, 0)
    intercept = flag("fit_intercept", fit_intercept)
    views = None if views is None else integer("views", views, 1)
    if is_auto(features) and (penalty is not None or process_group is not None):
        raise InvalidArgumentError(
            'features="auto" needs ridge="auto" and one rank, since a penalty suits one kind of '
            'features, and all ranks need the same. Pass "pixels", "patches" or a backbone.'
        )
    searched = Copies(option("copies", copies, list(Copies)))
    classes = ClassNames.of(targets)
    targets = classes.indices(targets)
    validation = classes.held_out("validation", validation)
    images, given, note, framing = with_features(images, stage, features)
    if note and given.patches:
        warn(note)
    is_sized = isinstance(images, (Samples, Tensor))
    if flag("keep_held_out", keep_held_out) and not (validation or (penalty is None and is_sized)):
        raise InvalidArgumentError(
            'keep_held_out needs validation=, or else ridge="auto" and images in one tensor.'
        )
    if baseline_cv_error is not None:
        number("baseline_cv_error", baseline_cv_error, 0)
    data, used = _without_ignored(stage, Data(images, targets, sample_weight, as_names(groups)))

    reporter = Reporter(progress)

    def fit_on(kind: Features | None) -> RidgeFit:
        return fitted(
            stage,
            FitOptions(penalty, intercept, kind, views or usual_views(kind), accuracy, searched),
            data,
            None if validation is None else as_triple("validation", validation),
            flag("balanced", balanced),
            reporter,
            framing=framing,
            num_classes=num_classes,
            mix_batch_size=mix_batch_size,
            process_group=process_group,
        )

    with remembering(given), reporter:
        kinds = rivals_for(tuple(images.shape[1:])) if is_auto(given) else [given]
        fit = min(map(fit_on, kinds), key=lambda each: each.chosen.error if each.chosen else 0)
        model = fit.model(baseline_cv_error)
        model._remember(framing, classes.names)
        held_out = list(fit.held_out_scores()) if keep_held_out and fit.chosen else []
    if held_out:
        scores = torch.cat(held_out)
        if used is not None and validation is None:
            scores = scores.new_full((len(used), scores.shape[1]), torch.nan).index_put_(
                (used,), scores
            )
        model.held_out_scores = scores
    if fit.chosen and fit.chosen.is_no_better_than_a_constant:
        warn(
            f"On held-out samples this model's squared error is {model.cv_error:.3g}, and that of "
            f"always giving the mean is {fit.chosen.constant_error:.3g}: it has learnt little or "
            "nothing. Add samples, or try other features or another augmentation."
        )
    return model


def _without_ignored(stage: Stage, data: Data) -> tuple[Data, Tensor | None]:
    """And which rows are left, unless all are. In a stream they lose their weight instead."""
    images, targets, weights, groups = data
    if not isinstance(images, Tensor) or not images.ndim:
        return data, None
    check_groups(groups, len(images))
    if targets is None or not are_indices(targets := as_labels("targets", targets)):
        return data, None
    used = (targets.long() != TargetReader(stage._mixers()).ignore_index).cpu()
    weights = None if weights is None else as_labels("sample_weight", weights)
    if (
        used.all()
        or len(used) != len(images)
        or (weights is not None and weights.shape != used.shape)
    ):
        return data, None
    groups = groups and [groups[row] for row in used.nonzero()[:, 0].tolist()]
    return Data(
        picked(images, used), targets[used], None if weights is None else weights[used], groups
    ), used
