"""A study's findings in plain words, each with its uncertainty."""

from typing import NamedTuple

from torch import Tensor

from ..._data.dataset import Dataset, counted
from .comparison import Trial, best
from .portrait import Portrait
from .study import Chapter, Study
from .tuning import Tuning


class Finding(NamedTuple):
    headline: str
    evidence: str


def fitted_on(features: str, noun: str) -> str:
    if features == "pixels":
        return "these pixels" if noun == "image" else "these values"
    return "patch features" if features == "patches" else f"the features of {features}"


def basis_of_fit(trial: Trial, features: str, noun: str) -> str:
    """A fit on features sees some views, where one on pixels stands for all."""
    if features == "pixels":
        return f"infinitely many augmented {noun}s"
    views = counted(trial.model.views or 1, "view")
    return f"{fitted_on(features, noun)} of {views} of each {noun}"


def accuracy_of_moments(portrait: Portrait) -> str:
    if portrait.exact:
        return "exact to round-off"
    errors = (portrait.mean_error, portrait.variance_error, portrait.error)
    mean, variance, covariance = (f"{100 * each:.2g}%" for each in errors)
    if not any(errors[:2]):
        return f"exact in the mean and variance; the covariance's estimated error is {covariance}"
    return (
        f"integrated to estimated errors of {mean} in the mean, {variance} in the variance and "
        f"{covariance} in the covariance"
    )


def findings(study: Study) -> list[Finding]:
    found = [
        _verdict(trial, study.trials[0], study.dataset, study.features)
        for trial in study.trials[1:]
    ]
    if len(study.trials) > 2:
        found.insert(0, _winner(study))
    for chapter in study.chapters:
        found.append(_draws(chapter, study.dataset.noun))
        if chapter.response:
            found.append(_model(chapter))
    return found


def conclusion(tuning: Tuning) -> Finding:
    plain, chosen = tuning.trials[0], tuning.trials[-1]
    if chosen is plain:
        return Finding(
            "Use no augmentation, or try another --space.",
            "None of the strengths that were tried clearly lowered the held-out error.",
        )
    if chosen.test is None:
        return Finding(
            "The learnt pipeline is untested.",
            "Every sample took part in the search, so the figures are optimistic.",
        )
    headline, evidence = _verdict(chosen, plain, tuning.assessed, tuning.features)
    unseen = f"The test {tuning.dataset.noun}s took no part in the search."
    return Finding(headline[0].upper() + headline[1:], f"{evidence} {unseen}")


def _verdict(trial: Trial, baseline: Trial, dataset: Dataset, features: str) -> Finding:
    score, plain = trial.score, baseline.score
    model = f"a linear model on {fitted_on(features, dataset.noun)}"
    verb = (
        "makes no clear difference to"
        if abs(score.gain) <= score.gain_margin
        else "helps"
        if score.gain > 0
        else "hurts"
    )
    tested = f"{score.count:,} {dataset.scored_on}"
    result = (
        f"Its RMSE on {tested} is {score}"
        if score.is_rmse
        else f"It gets {score} of {tested} right"
    )
    return Finding(
        f"{trial.policy.text} {verb} {model}.",
        f"{result}, against {plain} with no augmentation: a gain of {score.gain_text}"
        f"{'' if score.is_rmse else ' points'} on the same {dataset.noun}s. Each ± is a 95% "
        f"interval. The fit is to {basis_of_fit(trial, features, dataset.noun)}. A network "
        "trained on them may respond otherwise.",
    )


def _winner(study: Study) -> Finding:
    winner = best(study.trials)
    score, runner_up = winner.held_out, best([each for each in study.trials if each is not winner])
    close = score.merit - runner_up.held_out.merit <= score.margin
    return Finding(
        f"The best of these is {winner.policy.text}{', but it is close' if close else ''}.",
        f"Its {study.dataset.held_out_name} {score.name} is {score}; next comes "
        f"{runner_up.policy.text} with {runner_up.held_out}. Test data had no part in this.",
    )


def _typical(counts: Tensor) -> tuple[str, str]:
    middle, low, high = (
        f"{float(f'{int(n):.2g}'):,.0f}" for n in (counts.median(), counts.min(), counts.max())
    )
    return (
        middle,
        f"That is the median of {len(counts)} examples, which range from {low} to {high}.",
    )


def _draws(chapter: Chapter, noun: str) -> Finding:
    portrait = chapter.portrait
    middle, spread = _typical(portrait.draws_needed)
    return Finding(
        f"Knowing one {noun}'s mean under {chapter.policy.text} to 1% takes about {middle} "
        "random draws.",
        f"{spread} The moments of the {noun}s on this page need no such average: they are "
        f"{accuracy_of_moments(portrait)}.",
    )


def _model(chapter: Chapter) -> Finding:
    response = chapter.response
    assert response is not None
    middle, spread = _typical(response.draws_needed)
    return Finding(
        f"Knowing the loss of {response.name} under {chapter.policy.text} to 1% takes about "
        f"{middle} draws an image.",
        f"{spread} Each count is an estimate from {response.views} views.",
    )
