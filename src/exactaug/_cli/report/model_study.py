"""How a given model responds to a policy."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..._core.errors import AccuracyWarning
from ..._data.dataset import Request, Rows
from ..._linear.model import LinearModel
from ..._networks.backbone import Backbone, warn_of_normalising_twice
from ..._networks.sensitivity import Sensitivity, draws_for, sensitivity
from ..._stages.base import Stage
from ..._stages.pipeline import in_eval, normalises
from .comparison import Policy


class Subject:
    """A saved linear model, or a timm classifier by name or folder."""

    def __init__(self, name: str) -> None:
        self.name = Path(name).name if Path(name).exists() else name
        is_saved = Path(name).is_file() or name.endswith(".safetensors")
        self.model = LinearModel.load(name) if is_saved else Backbone(name, classifier=True)
        self.is_network = (
            not isinstance(self.model, LinearModel) or self.model._features is not None
        )

    def demands(self, request: Request) -> Request:
        if isinstance(self.model, LinearModel):
            return request._replace(
                shape=self.model.input_shape,
                columns=self.model.columns,
                value_range=self.model.value_range,
            )
        return request._replace(default_size=self.model.input_size, always_resize=True)

    def own_policies(self) -> list[Policy]:
        own = self.model.aug if isinstance(self.model, LinearModel) else None
        return [Policy(repr(own), own)] if own is not None and repr(own) != "Compose([])" else []

    def scores_after(self, stage: Stage) -> Any:
        """The model as a function of the stage's output. A saved model brings its own
        normalisation and crop, unless the stage normalises already."""
        model = self.model
        if not isinstance(model, LinearModel):
            warn_of_normalising_twice(stage)
            return model
        own = model.aug
        if normalises(stage) or repr(stage) == repr(own):
            return model._scores
        return lambda images: model._scores(in_eval(own, images))


@dataclass
class Response:
    """`against_labels` is False where the loss is taken against the model's own prediction."""

    name: str
    loss: str
    against_labels: bool
    views: int
    found: Sensitivity
    draws_needed: Tensor
    image_names: list[str]

    @property
    def most_sensitive(self) -> list[int]:
        return self.found.loss_variance.argsort(descending=True).tolist()

    def as_json(self) -> dict[str, Any]:
        figures = {
            name: value.tolist() for name, value in vars(self.found).items() if name != "saliency"
        }
        return {
            "name": self.name,
            "loss": self.loss,
            "against_labels": self.against_labels,
            "views": self.views,
            "images": self.image_names,
            "draws_needed": self.draws_needed.tolist(),
            **figures,
        }


@torch.no_grad()
def respond(subject: Subject, stage: Stage, examples: Rows, classes: list[str] | None) -> Response:
    scores, model = subject.scores_after(stage), subject.model
    known = model.classes if isinstance(model, LinearModel) else None
    targets = None
    if known and classes and examples.labels is not None and set(classes) <= set(known):
        targets = torch.tensor([known.index(classes[label]) for label in examples.labels])
    against_labels = targets is not None
    outputs = scores(in_eval(stage, examples.images))
    if outputs.shape[1] == 1:  # a regression
        against_labels = examples.labels is not None and classes is None
        given = examples.labels if against_labels else None
        targets = outputs if given is None else given[:, None].to(outputs.dtype)
    else:
        targets = torch.nn.functional.one_hot(
            outputs.argmax(1) if targets is None else targets, outputs.shape[1]
        ).float()
    loss, views = (
        "mse" if isinstance(model, LinearModel) else "cross_entropy",
        32 if subject.is_network else 256,
    )
    # The page states the error of the same covariances beside their pictures.
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        found = sensitivity(
            scores,
            stage,
            examples.images,
            targets,
            loss=loss,
            views=views,
            rtol=1e-2,
            max_nodes=1024,
        )
    draws = draws_for(found.loss_variance, found.loss_mean.square(), 0.01)
    return Response(subject.name, loss, against_labels, views, found, draws, examples.names)
