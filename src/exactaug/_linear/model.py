"""The result of `fit_linear`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.tensors import Shape, as_images, check_images, convert, full_precision, on_host
from .._moments.pooled.batches import rows_for
from .._networks.outputs import expected_output
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.parse import parse, reads_back
from .._stages.pipeline import calls_functions, in_eval, snapshot, without_mixing
from . import model_file
from .calibration import Calibration
from .features.base import Features
from .features.patches import Patches


class LinearModel(nn.Module):
    """W·flatten(x) + b, in float64.

    Attributes:
        weight: (K, D). It takes no gradients until you call `requires_grad_()`.
        bias: (K,).
        ridge: The penalty that it was fitted with.
        cv_error: The mean squared error on the folds or on `validation`; None without either.
        baseline_cv_error: The same with no augmentation, at its own best ridge.
        aug: The pipeline that it was fitted with.
        input_shape: The shape of one image.
        classes: The names of the K outputs, or None. Set them before `save`.
        columns: The names of a sample's values, if it is a row of a table; else None.
        target: The name of the column that it predicts, or None.
        value_range: The values in its files that the command reads as 0 and 1, or None.
        is_classifier: Whether its targets were classes. None if that is not known.
        views: With `features`, how many views of each image stood for the augmentation.
    """

    columns: list[str] | None = None
    target: str | None = None
    value_range: list[float] | None = None
    is_classifier: bool | None = None
    views: int | None = None
    _calibration = Calibration(None)

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        *,
        ridge: float = 0.0,
        aug: Any = None,
        features: Any = None,
        input_shape: Sequence[int] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        if weight.ndim != 2 or bias.shape != weight.shape[:1]:
            raise DimensionMismatchError(
                f"weight has shape {tuple(weight.shape)} and bias {tuple(bias.shape)}. "
                "Pass (K, D) and (K,)."
            )
        self.weight = nn.Parameter(weight.detach().double(), requires_grad=False)
        self.bias = nn.Parameter(bias.detach().double(), requires_grad=False)
        self.ridge = float(ridge)
        self.cv_error: float | None = None
        self.baseline_cv_error: float | None = None
        self.input_shape: Shape | None = None if input_shape is None else tuple(input_shape)
        self.classes: list[str] | None = None if classes is None else list(classes)
        # In a tuple, so that the pipeline is no submodule and follows neither mode nor dtype.
        self._pipeline = (snapshot(aug),)
        self._features = (
            features if features is None or isinstance(features, Features) else Features(features)
        )

    @property
    def aug(self) -> Stage:
        return snapshot(self._pipeline[0])

    @full_precision
    def forward(self, x: Tensor) -> Tensor:
        """(B, K), for a batch of any dtype; uint8 stands for value/255. No pipeline is applied."""
        x = as_images(x)
        x = on_host(x) if isinstance(x, Tensor) and self.weight.is_cpu else x
        if isinstance(x, Tensor) and x.dtype != torch.uint8 and not x.is_floating_point():
            x = x.to(self.weight.dtype)
        check_images(x, "x")
        if x[0].numel() != self.weight.shape[1]:
            raise DimensionMismatchError(
                f"x has shape {tuple(x.shape)} but the model takes {self.weight.shape[1]:,} values "
                "for each sample. Pass a batch; for raw images, call predict."
            )
        return nn.functional.linear(
            convert(x, self.weight.dtype).flatten(1), self.weight, self.bias
        )

    @torch.no_grad()
    def predict(self, images: Tensor, views: int | None = None) -> Tensor:
        """Scores (B, K) for raw images: after the pipeline in eval mode, and the features.

        With `views`, the scores are averaged over the augmentation instead. Mixing is left out
        there, so that an image's prediction does not depend on the rest of the batch.
        """
        images = as_images(images)
        check_images(images)
        if tuple(images.shape) == self.input_shape:
            return self.predict(images[None], views)[0]
        stage = self._pipeline[0]
        if views is not None:
            return expected_output(self._scores, without_mixing(stage), images, views=views)
        parts = images.split(rows_for(images))
        return torch.cat([self._scores(in_eval(stage, self._precise(part))) for part in parts])

    def predict_proba(self, images: Tensor, views: int | None = None) -> Tensor:
        """Probabilities (B, K): a softmax of `predict`'s scores, calibrated on held-out samples.

        After a fit with a fixed ridge, the first call or `save` holds out folds of up to 600 of the
        training samples, which the model keeps until then.
        """
        if self.is_classifier is False:
            raise InvalidArgumentError("This model is a regression, which has no probabilities.")
        return (self._calibration.needed() * self.predict(images, views)).softmax(-1)

    def _precise(self, images: Tensor) -> Tensor:
        has_function = self._features or calls_functions(self._pipeline[0])
        return images if has_function else convert(images, torch.float64)

    def _scores(self, images: Tensor) -> Tensor:
        shape = tuple(images.shape[1:])
        inputs = self._features(images) if self._features else images
        fitted = self.input_shape and not self._features and self._output_shape(images)
        if inputs[0].numel() != self.weight.shape[1] or (
            fitted and len(shape) > 1 and shape != fitted
        ):
            raise DimensionMismatchError(
                f"The images reach the model with shape {shape}, but it was fitted on images of "
                f"shape {self.input_shape}. Pass images of that shape."
            )
        return self(inputs.to(self.weight.device))

    def _output_shape(self, like: Tensor) -> Shape:
        assert self.input_shape is not None
        return self._pipeline[0]._output(Spec.of(like).shaped(self.input_shape)).shape

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically. Your own functions are not stored: `load` asks
        for them again."""
        patches = self._features and self._features.patches
        record = model_file.Record(
            weight=self.weight.detach(),
            bias=self.bias.detach(),
            ridge=self.ridge,
            cv_error=self.cv_error,
            baseline_cv_error=self.baseline_cv_error,
            input_shape=None if self.input_shape is None else list(self.input_shape),
            classes=None if self.classes is None else [str(name) for name in self.classes],
            augment=repr(self._pipeline[0]),
            augment_has_functions=not reads_back(self._pipeline[0]),
            backbone=self._features.name if self._features else None,
            has_features=self._features is not None,
            patches=patches.state_dict() if patches else None,
            columns=None if self.columns is None else [str(name) for name in self.columns],
            target=self.target,
            value_range=self.value_range,
            is_classifier=self.is_classifier,
            views=self.views,
            probability_factor=self._calibration.factor,
        )
        model_file.write(path, record)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, features: Any = None, aug: Any = None
    ) -> "LinearModel":
        """Read a saved model. Nothing in the file is executed.

        A named backbone is loaded when `predict` first needs it. Pass `features` or `aug` if they
        were your own functions, or to replace what the file names.
        """
        record = model_file.read(path)
        if aug is None and record.augment_has_functions:
            aug = _missing(f"aug={record.augment}")
        if features is None and record.patches:
            with model_file.reading(path):
                features = Patches.restored(record.patches)
        elif features is None and record.has_features:
            features = record.backbone or _missing("features")
        model = cls(
            record.weight,
            record.bias,
            ridge=record.ridge,
            aug=parse(record.augment) if aug is None else aug,
            features=features,
            input_shape=record.input_shape,
            classes=record.classes,
        )
        model.cv_error, model.baseline_cv_error = record.cv_error, record.baseline_cv_error
        model.columns, model.is_classifier = record.columns, record.is_classifier
        model.target, model.value_range = record.target, record.value_range
        model.views, model._calibration = record.views, Calibration(record.probability_factor)
        return model

    def extra_repr(self) -> str:
        outputs, inputs = self.weight.shape
        return f"inputs={inputs}, outputs={outputs}, ridge={self.ridge:.3g}"


def _missing(argument: str) -> Callable[[Tensor], Tensor]:
    def own_function(images: Tensor) -> Tensor:
        raise InvalidArgumentError(
            f"This model was fitted with a function of your own ({argument}), which a file cannot "
            f"hold. Pass it again: LinearModel.load(path, {argument.partition('=')[0]}=...)."
        )

    return own_function
