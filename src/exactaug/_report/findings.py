"""A study's findings in plain words, each with its uncertainty."""

from typing import NamedTuple

from torch import Tensor

from .comparison import Score, Trial, best
from .study import Chapter, Study


class Finding(NamedTuple):
    headline: str
    evidence: str


def percent(score: Score) -> str:
    return f"{100 * score.accuracy:.1f}% ± {100 * score.margin:.1f}"


def points(score: Score) -> str:
    return f"{100 * score.gain:+.1f} ± {100 * score.gain_margin:.1f}".replace("-", "−")


def accuracy_of_moments(exact: bool, error: float) -> str:
    return (
        "exact to round-off" if exact else f"integrated to an estimated error of {100 * error:.2g}%"
    )


def findings(study: Study) -> list[Finding]:
    found = [_verdict(trial, study) for trial in study.trials[1:]]
    if len(study.trials) > 2:
        found.insert(0, _winner(study.trials))
    for chapter in study.chapters:
        found.append(_draws(chapter))
        if chapter.response:
            found.append(_model(chapter))
    return found


def _verdict(trial: Trial, study: Study) -> Finding:
    score, plain = (each.test or each.cross_validated for each in (trial, study.trials[0]))
    model = (
        f"a linear model on the features of {study.backbone}"
        if study.backbone
        else "a linear model on these pixels"
    )
    verb = (
        "makes no clear difference to"
        if abs(score.gain) <= score.gain_margin
        else "helps"
        if score.gain > 0
        else "hurts"
    )
    images = "test images" if trial.test else "held-out training images"
    return Finding(
        f"{trial.policy.text} {verb} {model}.",
        f"It gets {percent(score)} of {score.images:,} {images} right, against {percent(plain)} "
        f"with no augmentation: {points(score)} points on the same images. Each ± is a 95% "
        "interval. A network trained on them may respond otherwise.",
    )


def _winner(trials: list[Trial]) -> Finding:
    winner = best(trials)
    score, runner_up = winner.cross_validated, best([each for each in trials if each is not winner])
    close = score.accuracy - runner_up.cross_validated.accuracy <= score.margin
    return Finding(
        f"The best of these is {winner.policy.text}{', but it is close' if close else ''}.",
        f"Its cross-validated accuracy is {percent(score)}; next comes {runner_up.policy.text} "
        f"with {percent(runner_up.cross_validated)}. The test images had no part in this choice.",
    )


def _typical(counts: Tensor) -> tuple[str, str]:
    middle, low, high = (
        f"{float(f'{int(n):.2g}'):,.0f}" for n in (counts.median(), counts.min(), counts.max())
    )
    return middle, f"That is the median of {len(counts)} images, which range from {low} to {high}."


def _draws(chapter: Chapter) -> Finding:
    portrait = chapter.portrait
    middle, spread = _typical(portrait.draws_needed)
    return Finding(
        f"Knowing an image's mean under {chapter.policy.text} to 1% takes about {middle} "
        "random draws.",
        f"{spread} The moments on this page need no such average: they are "
        f"{accuracy_of_moments(portrait.exact, portrait.error)}.",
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
