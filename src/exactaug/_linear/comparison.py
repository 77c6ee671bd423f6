"""Does an augmentation help? Fits under several pipelines, scored on the same samples."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.tensors import to_working
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.containers import Compose
from .._stages.pipeline import does_nothing_in_eval, snapshot
from .features.base import Features
from .fit import fit_linear
from .model import LinearModel
from .samples import UNKNOWN, Progress, Samples

_Z = 1.96
NO_AUGMENTATION = "no augmentation"
_MOST_FEATURES_KEPT = 2**26


def is_regression(model: LinearModel) -> bool:
    if model.is_classifier is None:  # a file of the first version does not say
        return model.classes is None and len(model.bias) == 1
    return not model.is_classifier


class Answers(NamedTuple):
    """For each of `rows`. `predicted` and `truth` are classes or values. `probability` is that of
    the predicted class, or NaN if the model has none."""

    rows: Tensor
    truth: Tensor
    predicted: Tensor
    score: Tensor
    probability: Tensor
    runner_up: Tensor

    @staticmethod
    def of(model: LinearModel, samples: Samples, outputs: Iterable[Tensor]) -> "Answers":
        factor, parts = model._probability_factor() or math.nan, []
        for batch in map(Tensor.cpu, outputs):
            scores, places = batch.topk(min(2, batch.shape[1]))
            predicted = batch.squeeze(1) if is_regression(model) else places[:, 0]
            probability = (factor * batch).softmax(1).amax(1)
            parts.append((predicted, scores[:, 0], probability, places[:, -1]))
        predicted, *others = map(torch.cat, zip(*parts, strict=True))
        truth = samples.targets
        if truth.ndim == 2:
            truth = truth.squeeze(1) if is_regression(model) else truth.argmax(1)
        elif not is_regression(model):
            truth = truth.nan_to_num(UNKNOWN).long()
        return Answers(torch.from_numpy(samples.rows), truth, predicted, *others)

    @property
    def are_values(self) -> bool:
        return self.predicted.is_floating_point()

    @property
    def is_known(self) -> Tensor:
        known = self.truth.isfinite() if self.are_values else self.truth >= 0
        return known.view(len(known), -1).all(1)

    @property
    def losses(self) -> Tensor:
        """Where the truth is known: the squared error, or whether the class is wrong."""
        gaps = (self.predicted - self.truth)[self.is_known]
        return gaps.square().view(len(gaps), -1).mean(1) if self.are_values else gaps != 0


class Score(NamedTuple):
    """An accuracy or a root mean squared error, and its gain over no augmentation, which is
    positive where that is an improvement. Each has the half-width of a 95% interval."""

    samples: int
    value: float
    margin: float
    gain: float
    gain_margin: float
    is_rmse: bool = False

    @staticmethod
    def of(answers: Answers, baseline: Answers) -> "Score":
        if answers.are_values:
            return _rmse(answers.losses, baseline.losses)
        return _accuracy(~answers.losses, ~baseline.losses)

    @property
    def name(self) -> str:
        return "RMSE" if self.is_rmse else "accuracy"

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -self.value if self.is_rmse else self.value

    def __str__(self) -> str:
        if self.is_rmse:
            return f"{_rounded(self.value, 3)} ± {_rounded(self.margin, 2)}"
        return f"{100 * self.value:.1f}% ± {100 * self.margin:.1f}"

    @property
    def gain_text(self) -> str:
        sign, size = "−" if self.gain < 0 else "+", abs(self.gain)
        if self.is_rmse:
            return f"{sign}{_rounded(size, 3)} ± {_rounded(self.gain_margin, 2)}"
        return f"{sign}{100 * size:.1f} ± {100 * self.gain_margin:.1f}"

    def as_json(self, prefix: str) -> dict[str, float]:
        return {
            f"{prefix}_{self.name.lower()}": self.value,
            f"{prefix}_margin": self.margin,
            f"{prefix}_gain": self.gain,
            f"{prefix}_gain_margin": self.gain_margin,
        }


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def _accuracy(hits: Tensor, baseline: Tensor) -> Score:
    count, right = len(hits), int(hits.sum())
    # Agresti and Coull's interval, and Agresti and Min's for a paired difference: both add a
    # few imagined cases, so that a small or perfect sample does not look certain.
    share = (right + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(share * (1 - share) / (count + _Z**2))
    won, lost = int((hits & ~baseline).sum()), int((~hits & baseline).sum())
    spread = math.sqrt(won + lost + 1 - (won - lost) ** 2 / (count + 2)) / (count + 2)
    return Score(count, right / count, margin, (won - lost) / count, _Z * spread)


def _rmse(squares: Tensor, baseline: Tensor) -> Score:
    """The intervals are by the delta method: a root moves by half its square's relative change."""
    own, plain = (float(each.mean().sqrt()) for each in (squares, baseline))
    effect, plain_effect = squares / (2 * own or 1), baseline / (2 * plain or 1)
    margin, gain_margin = (
        _Z * float(each.std()) / math.sqrt(len(each)) if len(each) > 1 else max(own, plain)
        for each in (effect, plain_effect - effect)
    )
    return Score(len(squares), own, margin, plain - own, gain_margin, is_rmse=True)


class Trial(NamedTuple):
    """A model, fitted on this many `samples`. `held_out` is its score on the folds or the
    validation data. `answers` are on the test data, or else held out."""

    name: str
    model: LinearModel
    samples: int
    held_out: Score
    test: Score | None
    answers: Answers

    @property
    def score(self) -> Score:
        return self.test or self.held_out


def best(trials: list[Trial]) -> Trial:
    """By the held-out score, so never by the test data. A tie goes to the earlier."""
    return max(trials, key=lambda trial: trial.held_out.merit)


@dataclass
class Comparison:
    """What the fits have in common. `classes` is the number of them, for class indices."""

    train: Samples
    validation: Samples | None
    test: Samples | None
    classes: int | None
    features: Features | None
    views: int
    progress: Progress
    balanced: bool = False
    _test_features: list[Tensor] = field(init=False, default_factory=list)

    @torch.no_grad()
    def trials(self, pipelines: dict[str, Stage]) -> list[Trial]:
        """Gains are over the first pipeline. Whatever its fit warns of, the others say."""
        trials: list[Trial] = []
        baseline: list[Answers] = []
        for place, (name, stage) in enumerate(pipelines.items(), 1):
            quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
            with quiet if place == 1 < len(pipelines) else nullcontext():
                known_error = trials[0].model.cv_error if trials else None
                model = self.fit(name, stage, keep_held_out=True, baseline_cv_error=known_error)
            assert model.held_out_scores is not None
            answers = [Answers.of(model, self.validation or self.train, [model.held_out_scores])]
            model.held_out_scores = None
            if self.test:
                answers.append(Answers.of(model, self.test, self._outputs(name, model, self.test)))
            baseline = baseline or answers
            held_out, *tested = map(Score.of, answers, baseline)
            test = tested[0] if tested else None
            trials.append(Trial(name, model, len(self.train), held_out, test, answers[-1]))
        return trials

    def fit(self, name: str, stage: Stage, **options: Any) -> LinearModel:
        # Bytes are only how the data is kept. Saturating them would take the closed forms away.
        model = fit_linear(
            Compose([stage], torch.float32),
            *self.train.for_fit(),
            num_classes=self.classes,
            features=self.features,
            views=self.views,
            validation=self.validation.whole() if self.validation else None,
            progress=lambda step, done, total: self.progress(f"{step} with {name}", done, total),
            **options,
        )
        if self.train.classes is None:  # amounts may add up to 1, as the shares of classes do
            model.is_classifier = False
        model._pipeline = (snapshot(stage),)
        return model

    def _outputs(self, name: str, model: LinearModel, test: Samples) -> Iterator[Tensor]:
        """Features cost more than all the rest, and are the same for every pipeline that does
        nothing in eval mode, so they are kept if they are not many."""
        spec = Spec(test.shape, torch.float32, torch.device("cpu"))
        is_few = len(test) * model.weight.shape[1] <= _MOST_FEATURES_KEPT
        batches, features = test.counted(self.progress, f"Testing with {name}"), model.features
        if not (features and is_few and does_nothing_in_eval(model.aug, spec)):
            return map(model.predict, batches)
        self._test_features = self._test_features or [features(to_working(x)) for x in batches]
        return map(model, self._test_features)
