"""A model's answers, and their accuracy or error with a 95% interval that counts groups."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .model import LinearModel
from .samples import UNKNOWN, Samples

_Z, _TAIL = 1.959964, 0.025
# In cross-validation each pair of samples that agree by chance counts twice, once as each is held
# out. That doubles the variance of a sum of scores on noise, and adds less to that of a count.
_INFLATION_OF_A_SUM, _INFLATION_OF_A_COUNT = 2, 1.4
_LEARNT_GROUPS = 3


def is_regression(model: LinearModel) -> bool:
    if model.is_classifier is None:  # a file of the first version does not say
        return model.classes is None and len(model.bias) == 1
    return not model.is_classifier


class Answers(NamedTuple):
    """For each of `rows`. `predicted` and `truth` are classes or values. `score` and `probability`
    are those of the predicted class; the latter is NaN if the model has none. `folds` are given
    if the answers are cross-validated."""

    rows: Tensor
    truth: Tensor
    predicted: Tensor
    score: Tensor
    probability: Tensor
    runner_up: Tensor
    groups: Tensor | None = None
    folds: Tensor | None = None

    @staticmethod
    def of(model: LinearModel, samples: Samples, outputs: Iterable[Tensor]) -> "Answers":
        calibration = model._calibrated()
        pairs = ((each, calibration(each) if calibration else None) for each in outputs)
        return Answers.with_logits(model, samples, pairs)

    @staticmethod
    def with_logits(
        model: LinearModel, samples: Samples, outputs: Iterable[tuple[Tensor, Tensor | None]]
    ) -> "Answers":
        parts = []
        for scores, logits in outputs:
            places = (scores if logits is None else logits).topk(min(2, scores.shape[1])).indices
            predicted = scores.squeeze(1) if is_regression(model) else places[:, 0]
            probability = (math.nan * scores if logits is None else logits).softmax(1).amax(1)
            parts.append((predicted, scores.gather(1, places)[:, 0], probability, places[:, -1]))
        predicted, score, probability, second = (
            torch.cat(p).cpu() for p in zip(*parts, strict=True)
        )
        truth = samples.targets
        if truth.ndim == 2:
            truth = truth.squeeze(1) if is_regression(model) else truth.argmax(1)
        elif not is_regression(model):
            truth = truth.nan_to_num(UNKNOWN).long()
        rows, groups = map(torch.from_numpy, (samples.rows, samples.row_groups))
        return Answers(rows, truth, predicted, score, probability, second, groups)

    def only(self, kept: Tensor) -> "Answers":
        return Answers._make(None if each is None else each[kept] for each in self)

    @staticmethod
    def joined(parts: Sequence["Answers"]) -> "Answers":
        columns = zip(*parts, strict=True)
        return Answers._make(None if each[0] is None else torch.cat(each) for each in columns)

    def column(self, place: int) -> "Answers":
        """Those for one of several amounts."""
        return self._replace(truth=self.truth[:, place], predicted=self.predicted[:, place])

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

    def auc(self) -> float | None:
        """For two classes: how often a sample of the second is given a higher probability of it
        than a sample of the first is. None unless both occur."""
        from sklearn.metrics import roc_auc_score

        known = self.only(self.is_known)
        of_the_second = known.probability.where(known.predicted == 1, 1 - known.probability)
        if len(known.truth.unique()) < 2 or not of_the_second.isfinite().all():
            return None
        return float(roc_auc_score(known.truth, of_the_second))

    def r2(self) -> float | None:
        """The share of the amounts' variance that is explained; for several, their mean share."""
        known = self.only(self.is_known)
        variance = known.truth.var(0, correction=0)
        if not (variance > 0).all():
            return None
        return float((1 - (known.predicted - known.truth).square().mean(0) / variance).mean())

    def by_class(self) -> dict[int, tuple[int, int]]:
        """For each class that occurs, how many of its samples were found, and of how many."""
        truth = self.truth[self.is_known]
        counts = truth.bincount()
        found = truth[~self.losses].bincount(minlength=len(counts))
        return {k: (int(found[k]), int(counts[k])) for k in counts.nonzero()[:, 0].tolist()}


class Score(NamedTuple):
    """An accuracy or a root mean squared error, and its gain over no augmentation, which is
    positive where that is an improvement. A margin is how far a 95% interval reaches from it."""

    samples: int
    value: float
    margin: float
    gain: float
    gain_margin: float
    is_rmse: bool = False
    ends: tuple[float, float] | None = None

    @staticmethod
    def of(
        answers: Answers, baseline: Answers, *, in_folds: bool = False, shortfall: float = 1
    ) -> "Score":
        """The model of interest has `shortfall` times the samples of those that gave the answers,
        so its odds of being right, or its precision, may be up to that many times theirs."""
        groups = answers.rows if answers.groups is None else answers.groups
        members = groups[answers.is_known].unique(return_inverse=True)[1]
        own, plain = (each.losses.double() for each in (answers, baseline))
        inflation = _INFLATION_OF_A_SUM if answers.are_values else _INFLATION_OF_A_COUNT
        inflation = inflation if in_folds else 1
        if answers.are_values:
            value, other = (float(each.mean().sqrt()) for each in (own, plain))
            low, high = _rmse_interval(own, members, inflation)
            low, gain = low / math.sqrt(shortfall), other - value
            # By the delta method: a root moves by half its square's relative change.
            gains, unseen = plain / (2 * other or 1) - own / (2 * value or 1), 0.0
        else:
            value, gains = float((1 - own).mean()), plain - own
            low, high = _accuracy_interval(1 - own, members, inflation)
            if in_folds:
                high = max(high, _accuracy_interval(_at_best(own, members), members, inflation)[1])
            high, gain = high * shortfall / (1 + high * (shortfall - 1)), float(gains.mean())
            unseen = 1  # group on which they differ, so that agreement does not look certain
        count = int(members.max()) + 1
        variance = _variance_of_mean(gains, members) + unseen / count**2
        reach = _student(count) * math.sqrt(inflation * variance) if count > 1 else max(high, 1)
        margin = max(value - low, high - value)
        return Score(len(own), value, margin, gain, reach, answers.are_values, (low, high))

    @property
    def interval(self) -> tuple[float, float]:
        return self.ends or (self.value - self.margin, self.value + self.margin)

    @property
    def name(self) -> str:
        return "RMSE" if self.is_rmse else "accuracy"

    def __str__(self) -> str:
        low, high = self.interval
        if self.is_rmse:
            return f"{_rounded(self.value, 3)} ({_rounded(low, 3)} to {_rounded(high, 3)})"
        return f"{100 * self.value:.1f}% ({100 * low:.1f} to {100 * high:.1f})"

    @property
    def gain_text(self) -> str:
        sign, size = "−" if self.gain < 0 else "+", abs(self.gain)
        if self.is_rmse:
            return f"{sign}{_rounded(size, 3)} ± {_rounded(self.gain_margin, 2)}"
        return f"{sign}{100 * size:.1f} ± {100 * self.gain_margin:.1f}"

    def as_json(self, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}_{self.name.lower()}": self.value,
            f"{prefix}_interval": list(self.interval),
            f"{prefix}_margin": self.margin,
            f"{prefix}_gain": self.gain,
            f"{prefix}_gain_margin": self.gain_margin,
        }


def _at_best(misses: Tensor, members: Tensor) -> Tensor:
    """The hits, if a few groups were right that the folds missed. Each may have been the only one
    of its kind, and the saved model has learnt them."""
    missed = members.bincount(misses)
    missed_groups = missed.nonzero()[:, 0]
    learnt = missed_groups[missed[missed_groups].argsort(stable=True)[:_LEARNT_GROUPS]]
    return 1 - misses * ~torch.isin(members, learnt)


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def _student(groups: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(groups - 1, 1), 1 - _TAIL))


def _variance_of_mean(values: Tensor, members: Tensor) -> float:
    sums = members.bincount(values - values.mean())
    return float(sums.square().sum()) / len(values) ** 2 * len(sums) / max(len(sums) - 1, 1)


def _accuracy_interval(hits: Tensor, members: Tensor, inflation: float) -> tuple[float, float]:
    """Clopper and Pearson's, for as many independent samples as would vary as much as these groups
    do (Korn and Graubard, 1998). Two imagined groups, one right and one wrong, keep a small or
    perfect sample from looking independent."""
    from scipy.special import betaincinv

    sizes, right = members.bincount().double(), members.bincount(hits)
    typical, count = float(sizes.square().sum()) / len(hits), len(hits)
    total = count + 2 * typical
    share = (float(hits.sum()) + typical) / total
    spread = float((right - share * sizes).square().sum())
    spread += typical**2 * (share**2 + (1 - share) ** 2)
    worth = min(count, count * total * share * (1 - share) / spread) / inflation
    won, lost = worth * float(hits.mean()), worth * float((1 - hits).mean())
    low = float(betaincinv(won, lost + 1, _TAIL)) if won else 0.0
    return low, float(betaincinv(won + 1, lost, 1 - _TAIL)) if lost else 1.0


def _rmse_interval(squares: Tensor, members: Tensor, inflation: float) -> tuple[float, float]:
    """That of a χ² with the mean square's variance, and with no more degrees of freedom than normal
    errors would have."""
    from scipy.special import chdtri

    mean, groups = float(squares.mean()), int(members.max()) + 1
    variance = _variance_of_mean(squares, members) * (_student(groups) / _Z) ** 2
    # Few groups say little of how their members vary together, so they are taken to be alike.
    most = min(len(squares), max(groups, groups**2 / 10))
    freedom = max(min(most, 2 * mean**2 / variance if variance else groups) / inflation, 1)
    low, high = (math.sqrt(mean * freedom / chdtri(freedom, tail)) for tail in (_TAIL, 1 - _TAIL))
    return low, high
