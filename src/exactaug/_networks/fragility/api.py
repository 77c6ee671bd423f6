"""`fragility`: from a model and its images to a figure for each stage."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import DataLoader, Dataset

from ..._core.errors import EmptyInputError, InvalidArgumentError
from ..._core.pictures.picture import is_image, is_picture
from ..._core.progress import Meter, Progress
from ..._ops.samples.rows import USUAL_KEYS
from ..._stages.base import Stage, parts
from ..._stages.parse import Augmentation
from ..._stages.pipeline import snapshot, standardises
from ..averaging import Averaging
from ..calling import Model, check_model, in_eval_mode
from ..losses import LossLike
from ..viewing import Viewer
from .curves import PIXEL_CHANGE, Harms, wilson_interval
from .results import FragileImage, Fragility, StageFragility
from .survey import Alone, StageSurvey, Surveyor

_MOST_WORST, _IMAGES_IN_A_BATCH = 10, 64
_JITTER = 0.1
_TARGET_KEYS = (*USUAL_KEYS["labels"], *USUAL_KEYS["masks"])


@torch.no_grad()
def fragility(
    model: Model,
    aug: Augmentation,
    images: Any,
    labels: Any = None,
    views: int = 16,
    *,
    loss: LossLike | None = None,
    dense: bool | None = None,
    chunk_size: int | None = None,
    progress: Progress | bool = True,
    **reading: Any,
) -> Fragility:
    """Which stages of a pipeline a model is fragile to, from what strength on, and on which images.

    The model runs in eval mode, and the result is deterministic. With k random stages, the model
    sees about 2·(k + 1)·`views` views of each image. The other arguments are those of
    `expected_loss`.

    Args:
        model: A module, or any function of a batch of floats. Its output may be dense.
        aug: A pipeline or its text. It may not mix samples.
        images: A batch, a list of images or files, a data set or a loader. They must not be
            normalised if the pipeline does that. A loader's batches are images,
            tuples (images, labels), or dicts with the usual keys.
        labels: Classes, amounts or masks. Without them the model's own plain predictions serve.
        views: How many views of each image each stage gets by itself.
        loss: "cross_entropy", "mse" or a function (outputs, targets) that takes each sample by
            itself and returns (B,). By default it is the first for classes, and else the second.
        dense: Whether the output and the labels lie over the image. By default they do if their
            last two sides are the image's, or a whole fraction of them.
        **reading: `mask_fill`, `orientation` and `channels`, as in `Stage.forward`.

    >>> model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    >>> found = ea.fragility(model, "HorizontalFlip(), Hue(0.3)", torch.rand(8, 3, 8, 8))
    >>> [(each.name, round(each.share)) for each in found.stages]
    [('HorizontalFlip()', 0), ('Hue(0.3)', 1)]
    """
    stage = snapshot(aug)
    check_model(model, stage)
    if stage._mixers():
        raise InvalidArgumentError(
            "aug mixes samples, so a view has no one class that it should keep. Leave out MixUp, "
            "CutMix and the like."
        )
    tally = _Tally()
    with Meter(progress, "Running the model on views") as meter:
        for batch, own_labels in _batches(images, labels):
            viewer = Viewer(stage, batch, reading, first=tally.images)
            _refuse_normalised(viewer)
            averaging = Averaging(in_eval_mode(model), viewer, views, chunk_size, meter)
            surveyor = Surveyor(averaging, own_labels, loss, dense)
            members = surveyor.members
            if not members.random:
                raise InvalidArgumentError(f"aug is {stage!r}, which has no random stage. Add one.")
            total = len(viewer) if batch is images else _images_in(images)
            meter.total = total * surveyor.views_of_an_image
            tally.stages = [members.stages[number] for number in members.random]
            tally.has_labels = own_labels is not None
            for survey in surveyor.surveys():
                tally.add(survey, viewer)
            tally.evaluations += surveyor.evaluations
    if not tally.images:
        raise EmptyInputError("images is a loader with no batches. Pass at least one image.")
    return tally.result()


def _refuse_normalised(viewer: Viewer) -> None:
    """A validation loader has usually normalised its pictures already."""
    stage, some = viewer.stage, viewer.given.some()
    are_pictures = viewer.spec.shape[0] == 3 and some.is_floating_point() and some.numel()
    if are_pictures and standardises(stage) and not stage._value_ranges() and some.min() < -0.5:
        raise InvalidArgumentError(
            f"images has values down to {float(some.min()):.2g}, as after a Normalize, and aug "
            "would normalise them again. Pass the pictures as they are, such as the data set of "
            "files. If these are their own units, state a value_range in a Compose."
        )


def _batches(images: Any, labels: Any) -> Iterator[tuple[Any, Any]]:
    if not _is_loader(images):
        yield images, labels
        return
    if labels is not None:
        raise InvalidArgumentError(
            "images is a loader, which brings its own labels. Pass no others."
        )
    if isinstance(images, Dataset) and isinstance(images, Sized):
        images = DataLoader(
            images, _IMAGES_IN_A_BATCH, collate_fn=_as_columns, generator=Generator()
        )
    for batch in images:
        pair = batch, None
        if isinstance(batch, Mapping):
            pair = _under(batch, USUAL_KEYS["image"]), _under(batch, _TARGET_KEYS)
        elif isinstance(batch, (list, tuple)) and batch and _is_batch(batch[0]):
            pair = batch[0], batch[1] if batch[1:] else None
        if not _is_batch(pair[0]):
            raise InvalidArgumentError(
                f"images gives items such as {batch!r:.100}. Pass a DataLoader whose batches are "
                'images, (images, labels), or dicts with "image" and "label".'
            )
        yield pair


def _as_columns(items: list[Any]) -> Any:
    """Nothing is stacked, so the images may be files, or differ in size."""
    first = items[0]
    if isinstance(first, Mapping):
        return {key: [item[key] for item in items] for key in first}
    return list(map(list, zip(*items, strict=True))) if isinstance(first, (tuple, list)) else items


def _under(batch: Mapping[Any, Any], keys: Iterable[str]) -> Any:
    return next((batch[key] for key in keys if key in batch), None)


def _is_batch(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) > 0 and all(map(is_image, value))
    return getattr(value, "ndim", None) == 4


def _is_loader(images: Any) -> bool:
    if isinstance(images, (list, tuple)):
        return len(images) > 0 and not is_image(images[0])
    is_plain = isinstance(images, (Tensor, np.ndarray)) or is_picture(images)
    return not is_plain and isinstance(images, (Iterable, Dataset))


def _images_in(loader: Any) -> int:
    """0 if it is not known."""
    sampler = loader if isinstance(loader, Dataset) else getattr(loader, "sampler", None)
    return len(sampler) if isinstance(sampler, Sized) else 0


class _Tally:
    """Adds up surveys. Of the pictures it keeps only the worst."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.has_labels = False
        self.images = self.evaluations = 0
        self._plain_loss = self._variance = 0.0
        self._effects: Any = 0
        self._alone: list[list[Alone]] = []
        self._worst: list[FragileImage] = []

    def add(self, survey: StageSurvey, viewer: Viewer) -> None:
        self.images += len(survey.plain_losses)
        self._plain_loss += float(survey.plain_losses.sum())
        self._variance += survey.variance
        self._effects += np.array(survey.effects)
        self._alone.append(survey.alone)

        gains, places = torch.stack([each.gains.mean(1) for each in survey.alone]).max(0)
        bar = self._worst[-1].loss_gain if len(self._worst) == _MOST_WORST else 0
        for row in gains.argsort(descending=True, stable=True)[:_MOST_WORST].tolist():
            place, gain = int(places[row]), float(gains[row])
            if gain > bar:
                rate = float(survey.alone[place].flips[row].mean())
                index = survey.first + row
                path = viewer.path(index - viewer.first)
                figures = index, path, repr(self.stages[place]), gain, rate
                self._worst.append(FragileImage(*figures, *survey.pictures(row, place)))
        self._worst = sorted(self._worst, key=lambda each: -each.loss_gain)[:_MOST_WORST]

    def result(self) -> Fragility:
        stages = [self._of_stage(place) for place in range(len(self.stages))]
        figures = self.images, self.evaluations, self._plain_loss / self.images, self.has_labels
        return Fragility(stages, self._worst, *figures)

    def _of_stage(self, place: int) -> StageFragility:
        each = [survey[place] for survey in self._alone]
        gains, flips, changes, values = [
            None if any(it is None for it in column) else torch.cat(column).numpy()
            for column in zip(*each, strict=True)
        ]
        assert gains is not None
        assert flips is not None
        assert changes is not None
        if len(self.stages) == 1:
            share = float(np.ptp(gains, axis=1).any())
        else:
            share = min(self._effects[place] / self._variance, 1) if self._variance else 0
        views = _by_strength(self.stages[place], values, changes, flips, gains)
        rate, curve = float(flips.mean()), views.curve()
        low, high = wilson_interval(rate, flips.size)
        return StageFragility(
            name=repr(self.stages[place]),
            flip_rate=rate,
            flip_interval=(float(low), float(high)),
            loss_gain=float(gains.mean()),
            share=float(share),
            onset=views.onsets(curve),
            _curve=tuple(curve),
        )


def _by_strength(
    stage: Stage, values: Any, changes: np.ndarray, flips: np.ndarray, gains: np.ndarray
) -> Harms:
    if values is None or np.isnan(values).all():
        if any(part._is_noisy for part in parts(stage)):
            changes = _without_jitter(changes)
        return Harms(PIXEL_CHANGE, 0, changes.ravel(), flips.ravel(), gains.ravel())
    applies = ~np.isnan(values)
    strengths = values[applies]
    # The innermost stage that names a strength is the one that has drawn the value.
    innermost = [stage, *[part for part in parts(stage) if part._strengths]][-1]
    amounts = [
        (name, strength)
        for name, strength in innermost._strengths.items()
        if not strength.is_chance and getattr(innermost, name, 1) not in (None, 0)
    ]
    if len(amounts) == 1:
        axis, neutral = amounts[0][0], amounts[0][1].neutral
    else:
        mildest = Harms("", 0, strengths, changes[applies], changes[applies]).curve()
        neutral = mildest.strengths[mildest.loss_gains.argmin()]
        is_a_switch = neutral == 0 and set(strengths) == {0, 1}
        axis = "off (0) or on (1)" if is_a_switch else "drawn value"
    return Harms(axis, float(neutral), strengths, flips[applies], gains[applies])


def _without_jitter(changes: np.ndarray) -> np.ndarray:
    """Noise of one strength changes each view by nearly the same, and the rest is chance."""
    made = changes[changes > 0]
    is_one_strength = made.size and made.std() < _JITTER * made.mean()
    return np.where(changes > 0, made.mean(), 0) if is_one_strength else changes
