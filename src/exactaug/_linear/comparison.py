"""Does an augmentation help? Fits under several pipelines, scored on the same samples."""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.tensors import to_working
from .._ops.operation import Spec
from .._stages.base import Stage
from .._stages.pipeline import does_nothing_in_eval
from .features.base import Features
from .fit import fit_linear
from .model import LinearModel
from .samples import Progress, Samples
from .scores import Answers, Score

NO_AUGMENTATION = "no augmentation"
_MOST_FEATURES_KEPT = 2**26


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
        return fit_linear(
            stage,
            *self.train.for_fit(),
            num_classes=self.classes,
            features=self.features,
            views=self.views,
            validation=self.validation.whole() if self.validation else None,
            progress=lambda step, done, total: self.progress(f"{step} with {name}", done, total),
            **options,
        )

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
