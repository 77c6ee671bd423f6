"""scikit-learn's ridge estimators, fitted on infinitely many augmented samples.

No copies are made, so none can leak across the folds of a cross-validation.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from ._core.checks import integer, number, plain
from ._core.errors import DEFAULT_MAX_BYTES, DimensionMismatchError
from ._core.tensors import as_images
from ._linear.fit import fit_linear
from ._linear.model import LinearModel

__all__ = ["AugmentedRidge", "AugmentedRidgeClassifier"]


class _AugmentedLinear(BaseEstimator):
    def _solve(
        self, X: np.ndarray, targets: np.ndarray, sample_weight: Any, groups: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        self._model = model = fit_linear(
            self.augmentation,
            as_images(X.reshape(-1, *self._sample_shape(X.shape[1]))),
            np.asarray(targets, dtype=np.float64),
            ridge="auto" if self.alpha == "auto" else number("alpha", self.alpha, 0),
            groups=groups,
            sample_weight=_weights(sample_weight, len(X)),
            fit_intercept=self.fit_intercept,
            max_bytes=self.max_bytes,
            features=self.features,
        )
        self.alpha_ = model.ridge
        return model.weight.numpy(), model.bias.numpy()

    def _sample_shape(self, features: int) -> tuple[int, ...]:
        given = (features,) if self.shape is None else plain(self.shape)
        sides = [integer("A side of shape", side, 1) for side in np.atleast_1d(given)]
        if len(sides) > 3 or math.prod(sides) != features:
            raise DimensionMismatchError(
                f"shape is {self.shape!r} but X has {features} features. "
                "Pass one sample's (C, H, W)."
            )
        return (*[1] * (3 - len(sides)), *sides)

    @torch.no_grad()
    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        seen = self._model._in_eval(
            self._model._read(X.reshape(-1, *self._model.input_shape or ()))
        )
        inputs = map(self._model.features or torch.nn.Flatten(), seen)
        return np.concatenate([part.numpy() @ self.coef_.T for part in inputs]) + self.intercept_

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_pipeline" in state:  # earlier releases kept the parts of the model
            weight = torch.tensor(np.atleast_2d(state["coef_"]))
            state["_model"] = model = LinearModel(
                weight,
                weight.new_tensor(state["intercept_"]).expand(len(weight)),
                aug=state.pop("_pipeline"),
                features=state.pop("_features", None),
                input_shape=state.pop("_shape"),
            )
            model._factor = getattr(state.pop("_calibration", None), "_factor", None)
        super().__setstate__(state)


@dataclass(repr=False, eq=False)
class AugmentedRidge(MultiOutputMixin, RegressorMixin, _AugmentedLinear):
    """`Ridge` on the expected squared error under an augmentation.

    The other arguments are those of `fit_linear`.

    Args:
        augmentation: A pipeline, its text, or None for no augmentation.
        shape: The (C, H, W) that each row of X is reshaped to for the pipeline. By default a row is
            a signal (1, 1, D).
        alpha: The penalty on the weights, from 0 up, or "auto" to cross-validate it.
        fit_intercept: Whether `intercept_` is fitted. With False it is 0.
        features: A frozen map between the augmentation and the weights, as for `fit_linear`.
            `coef_` then weighs its outputs. By default the raw values are used.

    Attributes:
        coef_: (D,), or (K, D) for K targets.
        intercept_: A number, or (K,).
        alpha_: The penalty that was used.

    >>> X = torch.rand(50, 20).numpy()
    >>> AugmentedRidge("Translate(1), Baseline(0.1)").fit(X, X.sum(1)).coef_.shape
    (20,)
    """

    augmentation: Any = None
    _: KW_ONLY
    shape: Sequence[int] | None = None
    alpha: float | str = 1.0
    fit_intercept: bool = True
    max_bytes: int = DEFAULT_MAX_BYTES
    features: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the weights, and return the estimator.

        Args:
            X: The samples (N, D). Their values are taken as they are, bytes too.
            y: The targets, (N,) or (N, K).
            sample_weight: A number from 0 up for each sample, which counts as its frequency.
            groups: A name or number for each sample, such as its patient. The estimator's own folds
                hold a group out whole.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        weight, bias = self._solve(X, y, sample_weight, groups)
        self.coef_ = weight[0] if len(weight) == 1 else weight
        self.intercept_ = bias[0] if y.ndim == 1 else bias
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The predicted targets, (N,) or (N, K), after the pipeline in eval mode.

        The arguments are those of `AugmentedRidge.fit`.
        """
        return self._scores(X)


@dataclass(repr=False, eq=False)
class AugmentedRidgeClassifier(ClassifierMixin, _AugmentedLinear):
    """`RidgeClassifier` under `augmentation`: `AugmentedRidge` on targets of −1 and +1.

    Least squares masks a small class that lies between large ones, and `predict_proba` undoes that.
    With `alpha="auto"`, so do `decision_function` and `predict`. With a number they are exactly
    `RidgeClassifier`'s. The other arguments are those of `AugmentedRidge`.

    Args:
        class_weight: A dict from a class to the weight of its samples, or "balanced" to weigh the
            classes alike. By default every sample weighs 1.

    Attributes:
        classes_: The labels.
        coef_: (K, D), or (D,) for two classes.
        intercept_: (K,), or (1,).
        alpha_: The penalty that was used.
    """

    augmentation: Any = None
    _: KW_ONLY
    shape: Sequence[int] | None = None
    alpha: float | str = 1.0
    fit_intercept: bool = True
    class_weight: Any = None
    max_bytes: int = DEFAULT_MAX_BYTES
    features: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the weights, and return the estimator.

        The other arguments are those of `AugmentedRidge.fit`.

        Args:
            y: The classes (N,), or for several labels a matrix (N, K) of 0 and 1.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True)
        check_classification_targets(y)
        self._binarizer = LabelBinarizer(neg_label=-1).fit(y)
        if not self._binarizer.y_type_.startswith("multilabel"):
            y = column_or_1d(y, warn=True)
        self.classes_, signs = self._binarizer.classes_, self._binarizer.transform(y)
        if self.class_weight is not None:
            own = _weights(sample_weight, len(X))
            sample_weight = compute_sample_weight(self.class_weight, y) * (
                1 if own is None else own
            )
        if signs.shape[1] > 1:
            self.coef_, self.intercept_ = self._solve(X, signs, sample_weight, groups)
            return self
        # A column for each of the two classes, as a mixing stage's num_classes counts them.
        weight, bias = self._solve(X, np.hstack([-signs, signs]), sample_weight, groups)
        self.coef_, self.intercept_ = (weight[1] - weight[0]) / 2, (bias[1:] - bias[:1]) / 2
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores (N, K). For two classes they are (N,), and positive for the second.

        The arguments are those of `AugmentedRidge.fit`.
        """
        scores = self._scores(X)
        found = self._model._calibrated() if self.alpha == "auto" else None
        return (
            scores
            if found is None or found.correction is None
            else self._logits(scores) / found.factor
        )

    def predict(self, X: Any) -> np.ndarray:
        """Each sample's class, or for several labels a row of 0 and 1.

        The arguments are those of `AugmentedRidge.fit`.
        """
        scores = self.decision_function(X)  # first, since it says if nothing is fitted
        return self._binarizer.inverse_transform(scores, threshold=0)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (N, K), calibrated on held-out folds.

        With several labels, each has its own chance. The arguments are those of
        `AugmentedRidge.fit`.
        """
        logits = self._logits(self._scores(X))
        if logits.ndim == 1:
            return softmax(np.stack([-logits, logits], 1), 1)
        is_multilabel = self._binarizer.y_type_.startswith("multilabel")
        return expit(2 * logits) if is_multilabel else softmax(logits, 1)

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        """For two classes, half of their difference, as the scores are."""
        both = np.stack([-scores, scores], 1) if scores.ndim == 1 else scores
        logits = self._model._needed_calibration()(torch.from_numpy(both)).numpy()
        return (logits[:, 1] - logits[:, 0]) / 2 if scores.ndim == 1 else logits

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    return np.full(count, weights) if weights.ndim == 0 else weights
