"""The result of `fit_linear`."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._core.errors import DimensionMismatchError, InvalidArgumentError
from .._core.files import write_atomically
from .._core.pictures.for_fits import FLOATS, SIXTEEN_BITS
from .._core.tensors import (
    IMAGE_DTYPES,
    Shape,
    as_images,
    check_images,
    convert,
    full_precision,
    on_host,
)
from .._moments.pooled.reading import rows_for
from .._networks.backbone import Backbone, Imprint
from .._networks.prediction import expected_output
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.parse import Augmentation, parse, reads_back
from .._stages.pipeline import calls_functions, in_eval, without_mixing
from . import model_file
from .calibration import Calibration
from .familiarity import Profile, are_unfamiliar, check_profile
from .features.base import Features
from .features.patches import Patches
from .files import Framing, are_files, as_tensor
from .intensities import fit_pipeline, range_of, users_pipeline

_MOST_INPUT_VALUES = 2**27
_PATCHES, _PROFILE = "patches.", "familiar."
# The attributes that a file holds under their own names, and that the constructor does not take.
_STORED = (
    *("cv_error", "baseline_cv_error", "is_classifier", "views"),
    *("columns", "target", "value_range", "array_scale", "column_means", "column_scales"),
    *("column_medians", "keeps_pictures_whole"),
)


class LinearModel(nn.Module):
    """W·flatten(x) + b, in float64. `fit_linear` and `load` give one.

    Args:
        weight: W, as (K, D) for K outputs and D inputs.
        bias: b, as (K,).
        ridge: The penalty that it was fitted with, which is only kept as a record.
        aug: The pipeline that `predict` applies in eval mode, its text, or None.
        features: The map that `predict` applies after the pipeline: a fitted `Patches`, a
            `Backbone` or its name, any function of a batch, or None.
        input_shape: One image's (C, H, W), at which files are read.
        classes: The names of the K outputs.

    Attributes:
        weight: (K, D). It takes no gradients until you call `requires_grad_()`.
        bias: (K,).
        ridge: The penalty that it was fitted with.
        cv_error: The mean squared error on the folds or on `validation`; None without either.
            It is the least among the penalties, so for few samples it is a little low.
        baseline_cv_error: The same with no augmentation, at its own best ridge.
        aug: The pipeline that it was fitted with.
        input_shape: The shape of one image.
        classes: The names of the K outputs, or None. Set them before `save`.
        columns: The names of a sample's values, if it is a row of a table; else None.
        target: The name of the column that it predicts, or None.
        value_range: The stored numbers that it reads as 0 and 1, or None.
        array_scale: What the command divides the numbers of an array or table by, or None.
        column_means: What `predict` takes from each value of a row before the pipeline, or None.
        column_scales: What it then divides each by.
        column_medians: What the command puts into a table's empty cells, or None.
        keeps_pictures_whole: Whether files are stretched to `input_shape`, and not cut to it.
        is_classifier: Whether its targets were classes. None if that is not known.
        views: With `features`, how many views of each image stood for the augmentation.
        features: The function between the pipeline and the weights, or None.
        moments_error: The estimated relative error of the covariance behind the fit. Not saved.
        held_out_scores: What `fit_linear(keep_held_out=True)` keeps, or None. Not saved.
    """

    cv_error: float | None = None
    baseline_cv_error: float | None = None
    columns: list[str] | None = None
    target: str | None = None
    value_range: list[float] | None = None
    array_scale: float | None = None
    column_means: list[float] | None = None
    column_scales: list[float] | None = None
    column_medians: list[float] | None = None
    keeps_pictures_whole: bool = False
    is_classifier: bool | None = None
    views: int | None = None
    moments_error: float | None = None
    held_out_scores: Tensor | None = None
    # The parts of a `Calibration`, or in `_factor` how to find one when it is first needed.
    _factor: float | Callable[[], Calibration | None] | None = None
    _correction: Tensor | None = None
    _profile: Profile | Callable[[], Profile | None] | None = None
    _is_linear_map = True  # by which `expected_loss` knows it

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        *,
        ridge: float = 0.0,
        aug: Augmentation = None,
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
        self.input_shape: Shape | None = None if input_shape is None else tuple(input_shape)
        self.classes: list[str] | None = None if classes is None else list(classes)
        # In a tuple, so that the pipeline is no submodule and follows neither mode nor dtype.
        self._pipeline = (fit_pipeline(aug),)
        stated = range_of(self._pipeline[0])
        if stated is not None:
            self.value_range = list(stated)
        self._features = Features.of(features)

    @property
    def aug(self) -> Stage:
        return users_pipeline(self._pipeline[0])

    @property
    def features(self) -> Features | None:
        return self._features

    @full_precision
    def forward(self, x: Tensor) -> Tensor:
        """The scores (B, K) of the linear map alone, with no pipeline, features or `value_range`.

        Args:
            x: A batch with D values for each sample, of any dtype. uint8 stands for value/255, and
                uint16 for value/65,535.
        """
        x = as_images(x)
        x = on_host(x) if isinstance(x, Tensor) and self.weight.is_cpu else x
        if isinstance(x, Tensor) and x.dtype not in IMAGE_DTYPES:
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
        """Scores (B, K) for raw images or files: after the pipeline in eval mode, and the features.

        With `views`, the scores are averaged over the augmentation instead. Mixing is left out
        there, so that an image's prediction does not depend on the rest of the batch.

        Args:
            images: A batch, one image or a list of files, in the form and units of the training
                data.
            views: The scores are averaged over up to this many augmented views of each image.
                Mixing is left out, so that an image's prediction does not depend on the rest of the
                batch. By default there is no augmentation.
        """
        return self._predicted(self._read(images), views)

    @torch.no_grad()
    def _predicted(self, images: Tensor, views: int | None = None) -> Tensor:
        """For images that have been read."""
        if tuple(images.shape) == self.input_shape:
            return self._predicted(images[None], views)[0]
        images = self._standardised(images)
        if views is None:
            return torch.cat([self._scores(part) for part in self._in_eval(images)])
        stage = without_mixing(self._pipeline[0])
        return expected_output(self._scores, stage, images, views=views, progress=False)

    def predict_proba(self, images: Tensor, views: int | None = None) -> Tensor:
        """Probabilities (B, K): a softmax of `predict`'s scores, calibrated on held-out samples.

        The likeliest class is not always the one with the highest score, which a small class
        between large ones never has.

        After a fit with a fixed ridge, the first call or `save` holds out folds of up to 600 of the
        training samples, which the model keeps until then. The arguments are those of
        `LinearModel.predict`.
        """
        if self.is_classifier is False:
            raise InvalidArgumentError("This model is a regression, which has no probabilities.")
        return self._needed_calibration()(self.predict(images, views)).softmax(-1)

    def unfamiliar(self, images: Tensor) -> Tensor:
        """Whether each sample is unlike the training set, as about one in fifty ordinary ones is.

        The arguments are those of `LinearModel.predict`.

        >>> images = torch.rand(100, 1, 8, 8)
        >>> model = ea.fit_linear(None, images, images.mean((1, 2, 3)))
        >>> model.unfamiliar(torch.ones(1, 1, 8, 8))
        tensor([True])
        """
        images = self._read(images)
        is_single = tuple(images.shape) == self.input_shape
        _, marks = self._judged(images[None] if is_single else images)
        if marks is None:
            raise InvalidArgumentError(
                "This model holds no profile of its training set. Fit it again, on samples of "
                'several groups; over several ranks, with a ridge of "auto" and no validation.'
            )
        return marks[0] if is_single else marks

    @torch.no_grad()
    def _judged(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """`predict` and `unfamiliar`, from one pass through the features."""
        profile, scores, marks = self._profiled(), [], []
        if profile and tuple(images.shape[1:]) != self.input_shape:  # traits go with the size
            profile = {name: each for name, each in profile.items() if name != "traits"}
        images = self._standardised(images)
        for raw, part in zip(images.split(rows_for(images)), self._in_eval(images), strict=True):
            scores.append(self((inputs := self._inputs(part)).to(self.weight.device)))
            marks += [are_unfamiliar(profile, raw, inputs.flatten(1))] if profile else []
        return torch.cat(scores), torch.cat(marks) if marks else None

    def _profiled(self) -> Profile | None:
        if callable(self._profile):
            self._profile = self._profile()
        return self._profile

    def _read(self, images: Any) -> Tensor:
        """Floats are intensities, unless the pipeline states a range. Files and 16-bit numbers are
        read as the training data was."""
        value_range = range_of(self._pipeline[0])
        images = as_images(images)
        is_stored = are_files(images) or getattr(images, "dtype", None) in (
            torch.uint16,
            torch.int16,
        )
        if is_stored and self.value_range not in (None, FLOATS, SIXTEEN_BITS):
            assert self.value_range is not None
            value_range = self.value_range[0], self.value_range[1]
        images = as_tensor(
            images, self.input_shape, Framing(value_range, self.keeps_pictures_whole)
        )
        check_images(images)
        return images

    def _remember(self, framing: Framing, classes: list[str] | None) -> None:
        """How its training data was read."""
        self.value_range = framing.value_range and list(framing.value_range)
        self.keeps_pictures_whole = framing.is_whole
        if classes is not None and len(classes) == len(self.bias):
            self.classes = classes

    def _calibrated(self) -> Calibration | None:
        if callable(self._factor):
            self._factor, self._correction = self._factor() or (None, None)
        return Calibration(self._factor, self._correction) if self._factor else None

    def _needed_calibration(self) -> Calibration:
        if (calibration := self._calibrated()) is None:
            raise InvalidArgumentError(
                "This model was not calibrated on held-out samples. Fit it again, on class targets "
                'and with a ridge of "auto" or validation=.'
            )
        return calibration

    def _standardised(self, rows: Tensor) -> Tensor:
        if self.column_scales is None:
            return rows
        if rows.shape[-1] != len(self.column_scales):
            raise DimensionMismatchError(
                f"The samples have shape {tuple(rows.shape[1:])}, but the model was fitted on rows "
                f"of {len(self.column_scales):,} values. Pass the shape {self.input_shape}."
            )
        rows = convert(rows, torch.float64)
        return (rows - rows.new_tensor(self.column_means)) / rows.new_tensor(self.column_scales)

    def _in_eval(self, images: Tensor) -> Iterator[Tensor]:
        """A part at a time; in float64, unless a function may want the images' own type."""
        stage = self._pipeline[0]
        has_function = self._features or calls_functions(stage)
        for part in images.split(rows_for(images)):
            yield in_eval(stage, part if has_function else convert(part, torch.float64))

    def _scores(self, images: Tensor) -> Tensor:
        return self(self._inputs(images).to(self.weight.device))

    def _inputs(self, images: Tensor) -> Tensor:
        shape = tuple(images.shape[1:])
        inputs = self._features(images) if self._features else images
        fitted = None
        if self.input_shape and not self._features:
            fitted = (
                self._pipeline[0]._output(Spec.of(images, False).shaped(self.input_shape)).shape
            )
        if inputs[0].numel() != self.weight.shape[1] or (
            fitted and len(shape) > 1 and shape != fitted
        ):
            raise DimensionMismatchError(
                f"The images reach the model with shape {shape}, but it was fitted on images of "
                f"shape {self.input_shape}. Pass images of that shape."
            )
        return inputs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically.

        Your own functions are not stored: `load` asks for them again.

        Args:
            path: The file to write. One that is there is replaced.
        """
        write_atomically(path, self._encoded())

    def _encoded(self) -> bytes:
        if self.classes is not None and len(self.classes) != len(self.bias):
            raise DimensionMismatchError(
                f"classes has {len(self.classes)} names but the model has {len(self.bias)} outputs."
            )
        stored = {name: getattr(self, name) for name in (*_STORED, "ridge", "input_shape")}
        for name, names in (("classes", self.classes), ("columns", self.columns)):
            stored[name] = None if names is None else [str(each) for each in names]
        if self._features and (imprint := self._features.imprint):
            stored |= {f"backbone_{name}": each for name, each in imprint._asdict().items()}
        factor, correction = self._calibrated() or (None, None)
        description = model_file.Description(
            augment=repr(self._pipeline[0]),
            augment_has_functions=not reads_back(self._pipeline[0]),
            backbone=self._features.name if self._features else None,
            has_features=self._features is not None,
            probability_factor=factor,
            **stored,
        )
        patches = self._features and self._features.patches
        tensors = patches.state_dict(prefix=_PATCHES) if patches else {}
        tensors |= {} if correction is None else {model_file.CORRECTION: correction}
        tensors |= {_PROFILE + name: each for name, each in (self._profiled() or {}).items()}
        return model_file.encoded(
            description, {"weight": self.weight, "bias": self.bias, **tensors}
        )

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, features: Any = None, aug: Augmentation = None
    ) -> "LinearModel":
        """Read a saved model. Nothing in the file is executed.

        A named backbone is loaded when `predict` first needs it, and refused if it has changed.

        Args:
            path: A file that `save` wrote.
            features: Your own feature function, which a file cannot hold, or a replacement for the
                features that the file names.
            aug: The pipeline, if it had functions of your own, or a replacement for the stored one.
        """
        found, tensors = model_file.read(path)
        is_replaced = aug is not None or features is not None
        weight, bias = tensors.pop("weight"), tensors.pop("bias")
        correction = tensors.pop(model_file.CORRECTION, None)
        names = [name for name in tensors if name.startswith(_PROFILE)]
        if profile := {name.removeprefix(_PROFILE): tensors.pop(name) for name in names}:
            with model_file.reading(path):
                check_profile(profile, weight.shape[1])
        if aug is None and found.augment_has_functions:
            aug = _missing(f"aug={found.augment}")
        if features is None and tensors:
            state = {name.removeprefix(_PATCHES): each for name, each in tensors.items()}
            with model_file.reading(path):
                features = Patches.restored(state)
        elif features is None and found.has_features:
            features = Features(found.backbone or _missing("features"))
            if found.backbone_fingerprint:
                features.fitted = Imprint(
                    *(getattr(found, f"backbone_{n}") for n in Imprint._fields)
                )
        elif isinstance(features, (str, os.PathLike)) and found.backbone_size:
            features = Backbone(features, size=found.backbone_size)
        given = {name: getattr(found, name) for name in ("ridge", "input_shape", "classes")}
        aug = parse(found.augment) if aug is None else aug
        model = cls(weight, bias, aug=aug, features=features, **given)
        vars(model).update({name: getattr(found, name) for name in _STORED})
        model._factor, model._correction = found.probability_factor, correction
        model._profile = profile or None
        if not (is_replaced or found.augment_has_functions):
            with model_file.reading(path):
                model._check_input_shape()
        return model

    def _check_input_shape(self) -> None:
        """Files are read at that shape, so a wrong one could take any amount of memory."""
        if self.input_shape is None:
            return
        if math.prod(self.input_shape) > _MOST_INPUT_VALUES:
            raise ValueError("its input is too large for any fit")
        has_pixels = len(self.input_shape) == 3 and self._features is None
        stage = self._pipeline[0]
        if has_pixels and stage._is_plain():
            spec = Spec(self.input_shape, torch.float64, torch.device("cpu"), training=False)
            if math.prod(stage._output(spec).shape) != self.weight.shape[1]:
                raise ValueError("the shape of its input does not fit its weights")

    def __getstate__(self) -> dict[str, Any]:
        """With the calibration and the profile, and not the samples that they are found from."""
        self._calibrated()
        self._profiled()
        features = self._features and self._features.given
        imprint = self._features and self._features.fitted
        return super().__getstate__() | {
            "_imprint": imprint and tuple(imprint),
            "_features": features,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_calibration" in state:  # earlier releases kept the factor in an object
            state["_factor"] = state.pop("_calibration")._factor
        features, imprint = Features.of(state["_features"]), state.pop("_imprint", None)
        if features and imprint:
            features.fitted = Imprint(*imprint)
        super().__setstate__(state | {"_features": features})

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
