"""`tune`: the search, an honest figure for what it found, and the final fit."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.checks import number
from ..._core.errors import DimensionMismatchError, InvalidArgumentError
from ..._core.labels import as_labels, check_rows
from ..._core.tensors import as_images, check_finite, check_images, full_precision, on_host
from ..._moments.targets import TargetReader
from ..._ops.randomness import private_generator
from ..._stages.base import Stage
from ..calibration import are_classes
from ..fit import fit_linear
from ..model import LinearModel
from .objective import Labelled
from .search import MOST_SAMPLES, Curve, Found, Progress, search
from .space import Space, default_space

FEWEST_SAMPLES, HOLD_OUT = 6, 0.2
_FEWEST_HELD_OUT, _MOST_HELD_OUT, _MOST_TO_ASSESS = 5, 2000, 2000
MOST_USED = _MOST_TO_ASSESS + _MOST_HELD_OUT


@dataclass(frozen=True, eq=False)
class Tuned:
    """What `tune` found.

    Attributes:
        augmentation: A plain pipeline, without the stages that did not clearly help.
        model: Fitted with it on all the data.
        score: The accuracy, or for a regression the root-mean-square error, on samples that took no
            part in the search or in the fit that is scored. None if there were too few to spare.
        baseline_score: The same with no augmentation.
        held_out: How many such samples there were.
        curves: For each strength its `name`, the `strengths` tried, their held-out `losses` and the
            one `chosen`. These losses were minimised, and so are optimistic.
        left_out: The names of the strengths that did not clearly help.
        notes: What was decided for you.
    """

    augmentation: Stage
    model: LinearModel
    score: float | None
    baseline_score: float | None
    held_out: int
    curves: list[Curve]
    left_out: list[str]
    notes: list[str]


@full_precision
@torch.no_grad()
def tune(
    images: Any,
    targets: Any,
    *,
    space: Any = None,
    features: Any = "auto",
    validation: Any = None,
    hold_out: float = HOLD_OUT,
) -> Tuned:
    """Learn which augmentation helps a linear model on these samples, and how strong.

    `space` is a pipeline whose strengths are the starting point. `features` is "auto", "pixels",
    "patches", or anything that `fit_linear` takes. With `validation=(images, targets)`, those
    samples choose. The share `hold_out` of the samples that would choose is kept from the search,
    for `score`. The result is deterministic.

    >>> images, labels = torch.rand(40, 1, 1, 8), torch.arange(40) % 2
    >>> images[..., 0] += labels.view(-1, 1, 1)
    >>> ea.tune(images, labels, space=ea.HorizontalFlip(), features="pixels").augmentation
    Compose([])
    """
    share, reader = number("hold_out", hold_out, 0, 0.5), TargetReader([])
    images, targets = _checked("images", images, targets)
    given = None
    if validation is not None:
        if not isinstance(validation, (tuple, list)) or len(validation) != 2:
            raise InvalidArgumentError("validation must be a pair (images, targets).")
        reader.survey((given := _checked("validation", *validation))[1])
    dense = reader.dense(targets)
    is_classifier = reader.kind == "indices" or are_classes(dense)
    data, chooser = Labelled(images, dense), None
    if given is not None:
        if given[0].shape[1:] != images.shape[1:]:
            raise DimensionMismatchError("validation and images differ in shape. Make them alike.")
        chooser = Labelled(given[0].to(images.device), reader.dense(given[1]).to(dense.device))
    kind = "pixels" if features is None else features
    searched = search_apart(data, chooser, space, kind, is_classifier, share)
    found = searched.found
    scores: list[float | None] = [None, None]
    if len(searched.test):
        train, test = _some(data, searched.train), _some(chooser or data, searched.test)
        choosing = chooser and _some(chooser, searched.choosing)
        scores = [
            _score(each, found, train, choosing, test, is_classifier)
            for each in (found.augmentation, searched.plain)
        ]
    model = fit_linear(
        found.augmentation, images, targets, features=found.features, validation=validation
    )
    figures = (scores[0], scores[1], len(searched.test), found.curves, found.left_out, found.notes)
    return Tuned(found.augmentation, model, *figures)


class Searched(NamedTuple):
    """`plain` is the space with every strength off. The tensors are places of samples: `train` in
    the data, `choosing` in the validation set, and `test`, which the search never saw, in the
    validation set if there is one."""

    found: Found
    plain: Stage
    train: Tensor
    choosing: Tensor | None
    test: Tensor


def search_apart(
    data: Labelled,
    chooser: Labelled | None,
    space: Any,
    features: Any,
    is_classifier: bool,
    share: float,
    progress: Progress = lambda done, total: None,
) -> Searched:
    """Search without the `share` of the samples that would choose, or more where there are many."""
    notes = check_learnable(data, is_classifier)
    order = _fair_order(chooser or data, is_classifier)
    count = len(order)
    spare = count - MOST_SAMPLES if share and not chooser else 0
    held_out = min(max(int(share * count), min(spare, count // 2)), _MOST_HELD_OUT)
    held_out *= held_out >= _FEWEST_HELD_OUT
    if share and not held_out:
        notes.append("There are too few samples to hold any out of the search, so none tests it.")
    seen, test = order.tensor_split([count - held_out])
    places = (_fair_order(data, is_classifier) if chooser else seen)[:_MOST_TO_ASSESS]
    train = _some(data, places)
    plan = Space(default_space(train.images) if space is None else space)
    found = search(plan, train, chooser and _some(chooser, seen), features, is_classifier, progress)
    found.notes[:0] = notes
    plain = plan.for_user([0.0] * len(plan.knobs))
    return Searched(found, plain, places, seen if chooser else None, test)


def _some(data: Labelled, places: Tensor | None) -> Labelled:
    return Labelled(data.images[places], data.targets[places])


def _checked(name: str, images: Any, targets: Any) -> tuple[Tensor, Tensor]:
    check_images(images := as_images(images), name)
    check_finite(name, images := on_host(images))
    if images.ndim != 4 or targets is None:
        raise InvalidArgumentError(
            f"{name} must be images (N, C, H, W) or signals (N, C, 1, L), with their targets."
        )
    check_rows("targets", targets := as_labels("targets", targets).to(images.device), len(images))
    return images, targets


def check_learnable(data: Labelled, is_classifier: bool) -> list[str]:
    """Returns notes on what is weak, and raises on what is hopeless."""
    images, targets = data
    if len(images) < FEWEST_SAMPLES:
        raise InvalidArgumentError(
            f"There are {len(images)} samples, and tune needs {FEWEST_SAMPLES}."
        )
    if (targets == targets[0]).all():
        alike = "is of one class" if is_classifier else "has the same target"
        raise InvalidArgumentError(f"Every sample {alike}, so there is nothing to tell apart.")
    if all((part == images[0]).all() for part in images.split(256)):
        raise InvalidArgumentError("The images are all the same, so there is nothing to learn.")
    lonely = int((targets.sum(0) == 1).sum()) if is_classifier else 0
    note = f"{lonely} of the classes have a single sample, which says nothing when it is held out."
    return [note] * bool(lonely)


def _fair_order(data: Labelled, is_classifier: bool) -> Tensor:
    """Shuffled so that every beginning has the classes in proportion, and each comes early."""
    order = torch.randperm(len(data.images), generator=private_generator(0)).to(data.images.device)
    if is_classifier:
        members = data.targets[order] > 0
        places = ((members.cumsum(0) - 1) / members.sum(0).clamp(min=1) * members).amax(1)
        order = order[places.argsort(stable=True)]
    return order[:MOST_USED]


def _score(
    stage: Stage,
    found: Found,
    train: Labelled,
    validation: Any,
    test: Labelled,
    is_classifier: bool,
) -> float:
    # Whatever there is to warn of, the final fit says.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = fit_linear(stage, *train, features=found.features, validation=validation)
    predicted = model.predict(test.images)
    if is_classifier:
        return float((predicted.argmax(1) == test.targets.argmax(1)).double().mean())
    return float((predicted - test.targets).square().mean().sqrt())
