"""The model that a report is about, and how it responds to a pipeline."""

import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.progress import Progress
from ..._data.dataset import Request, Split
from ..._linear.model import LinearModel
from ..._networks.backbone import Backbone
from ..._networks.fragility.api import fragility
from ..._networks.fragility.results import Fragility
from ..._networks.sensitivity import Sensitivity, draws_for, sensitivity
from ..._stages.base import Stage
from ..._stages.pipeline import in_eval, may_vary, normalises, without_mixing
from ..study import Pipelines

# Pictures need less than a fit does.
ACCURACY: dict[str, Any] = {"rtol": 1e-2, "max_nodes": 1024}
_SENSITIVITIES = ("loss_mean", "loss_variance", "delta_variance", "alignment", "is_linear")
Scores = Callable[[Tensor], Tensor]


class Effort(NamedTuple):
    """The views of each example for its sensitivity, and the images and views for the fragility."""

    views: int
    surveyed: int
    views_of_a_stage: int


_ON_PIXELS, _ON_FEATURES = Effort(256, 256, 16), Effort(32, 32, 8)


class Response(NamedTuple):
    """`against_labels` is False where the loss is taken against the model's own prediction.
    `images` are the names of the sensitivity's examples, and `surveyed` of the fragility's."""

    name: str
    loss: str
    against_labels: bool
    views: int
    images: list[str]
    draws_needed: Tensor
    found: Sensitivity
    surveyed: list[str]
    fragility: Fragility | None

    def as_json(self) -> dict[str, Any]:
        names = "name", "loss", "against_labels", "views", "images", "draws_needed"
        figures = {name: getattr(self, name) for name in names}
        figures |= {name: getattr(self.found, name) for name in _SENSITIVITIES}
        if self.fragility:
            worst = [
                {"image": self.surveyed[each.index], **_shown_fields(each, but="index")}
                for each in self.fragility.worst
            ]
            stages = [_shown_fields(each) for each in self.fragility.stages]
            figures["fragility"] = {"images": len(self.surveyed), "stages": stages, "worst": worst}
        return _plain(figures)


def _shown_fields(result: Any, but: str = "") -> dict[str, Any]:
    return {
        it.name: getattr(result, it.name) for it in fields(result) if it.repr and it.name != but
    }


def _plain(value: Any) -> Any:
    """JSON has no NaN, so what does not apply is null."""
    if isinstance(value, Tensor):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and math.isnan(value) else value


class Subject:
    """A saved linear model, or a timm classifier by name or folder. `request` reads data for it."""

    def __init__(self, name: str) -> None:
        self.name = Path(name).name if Path(name).exists() else name
        self.model: LinearModel | Backbone
        if Path(name).is_file() or name.endswith(".safetensors"):
            self.model = LinearModel.load(name)
            self.request = Request().like(self.model)
            self._classes = self.model.classes or []
            self._loss = "mse"
            self._effort = _ON_FEATURES if self.model.features else _ON_PIXELS
        else:
            self.model = Backbone(name, classifier=True)
            self.request = Request(network_size=self.model.input_size)
            self._classes = []
            self._loss = "cross_entropy"
            self._effort = _ON_FEATURES

    def own_pipelines(self) -> Pipelines:
        own = self.model._pipeline[0] if isinstance(self.model, LinearModel) else None
        return {repr(own): own} if own is not None and own._in_turn() else {}

    def respond(
        self, stage: Stage, train: Split, examples: Split, classes: list[str] | None, bar: Progress
    ) -> Response:
        """The sensitivity is that of the `examples`, and the fragility that of more of `train`."""
        scores, effort = self._after(stage, train), self._effort
        options: dict[str, Any] = {"loss": self._loss, "progress": bar}
        images, targets, against_labels = self._with_targets(scores, stage, examples, classes)
        found = sensitivity(
            scores, stage, images, targets, views=effort.views, **options | ACCURACY
        )
        draws = draws_for(found.loss_variance, found.loss_mean.square(), 0.01)
        surveyed, unmixed, fragile = train.examples(effort.surveyed), without_mixing(stage), None
        if may_vary(unmixed):
            images, targets, _ = self._with_targets(scores, stage, surveyed, classes)
            fragile = fragility(
                scores, unmixed, images, targets, effort.views_of_a_stage, **options
            )
        return Response(
            *(self.name, self._loss, against_labels, effort.views),
            *([str(examples.names[row]) for row in examples.rows], draws, found),
            *([surveyed.title(row) for row in surveyed.rows], fragile),
        )

    def _with_targets(
        self, scores: Scores, stage: Stage, split: Split, classes: list[str] | None
    ) -> tuple[Tensor, Tensor, bool]:
        """The images, their targets, and whether those are their labels."""
        images, labels = split.whole()
        outputs = scores(in_eval(stage, images))
        if outputs.shape[1] == 1 or getattr(self.model, "is_classifier", None) is False:
            are_amounts = split.labels is not None and classes is None
            if are_amounts and labels.numel() == outputs.numel():
                return images, labels.view_as(outputs).to(outputs.dtype), True
            return images, outputs, False
        places = outputs.argmax(1)
        knows_classes = bool(classes) and set(classes or ()) <= set(self._classes)
        if knows_classes:
            places = torch.tensor([self._classes.index(name) for name in classes or ()])[labels]
        return images, torch.nn.functional.one_hot(places, outputs.shape[1]).float(), knows_classes

    def _after(self, stage: Stage, train: Split) -> Scores:
        """The model as a function of the stage's output. A saved model brings its own scales, and
        its own normalisation and crop, unless the stage is its own or normalises already."""
        model = self.model
        if not isinstance(model, LinearModel):
            return model
        own = model._pipeline[0]
        is_prepared = normalises(stage) or repr(stage) == repr(own)

        def scores(images: Tensor) -> Tensor:
            if train.standard:
                means, scales = map(torch.from_numpy, train.standard)
                images = images * scales + means
            images = model._standardised(images)
            return model._scores(images if is_prepared else in_eval(own, images))

        return scores
