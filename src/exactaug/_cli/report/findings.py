"""A study's findings in plain words, each with its uncertainty."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._data.dataset import Dataset, counted
from ..._linear.comparison import Trial, best
from ..._networks.sensitivity import Sensitivity
from ..accounts import who_is_left_out
from ..study import Study
from .chapters import Chapter, Portrait
from .influence import Influence
from .kinds import Form, Kind, kind_of
from .subject import Response


class Finding(NamedTuple):
    headline: str
    evidence: str


def scored_on(dataset: Dataset) -> str:
    """Such as "test spectra"."""
    return dataset.scored_on.removesuffix(f"{dataset.noun}s") + kind_of(dataset).many


def _fitted_on(study: Study) -> str:
    if study.features is None:
        return "these pixels" if study.dataset.noun == "image" else "these values"
    backbone = study.features.plain_name
    return f"the features of {backbone}" if backbone else "patch features"


def basis_of_fit(study: Study, trial: Trial) -> str:
    """A fit on features sees some views, where one on pixels stands for all."""
    kind = kind_of(study.dataset)
    if study.features is None:
        return f"infinitely many augmented {kind.many}"
    views = counted(trial.model.views or 1, "view")
    return f"{_fitted_on(study)} of {views} of each {kind.one}"


def accuracy_of_moments(portrait: Portrait) -> str:
    if portrait.moments.exact:
        return "exact to round-off"
    errors = (portrait.moments.mean_error, portrait.moments.variance_error, portrait.error)
    mean, variance, covariance = (f"{100 * each:.2g}%" for each in errors)
    if not any(errors[:2]):
        return f"exact in the mean and variance; the covariance's estimated error is {covariance}"
    return (
        f"integrated to estimated errors of {mean} in the mean, {variance} in the variance and "
        f"{covariance} in the covariance"
    )


def on_model(study: Study) -> list[Finding]:
    if not study.trials:
        return []
    found = [quality(study, best(study.trials))]
    found += [_winner(study)] if len(study.trials) > 2 and study.trials[0].held_out else []
    return found + [_verdict(study, trial) for trial in study.trials[1:] if trial.score]


def quality(study: Study, trial: Trial) -> Finding:
    dataset, score = study.dataset, trial.score
    if score is None:
        return Finding(
            "There is no figure for this model.",
            f"No {kind_of(dataset).one} was left that took no part in the fit or in a choice. "
            "Add more.",
        )
    tested, amounts = f"{score.samples:,} {scored_on(dataset)}", study.by_target(trial)
    headline = f"The model fitted here gets {score} of {tested} right."
    if score.is_rmse:
        each = " and ".join(f"{own} for {name}" for name, own in amounts.items()) or score
        headline = f"For the model fitted here, the root mean squared error on {tested} is {each}."
    return Finding(
        f"{headline} {who_is_left_out(dataset)}".strip(),
        f"In brackets is a 95% interval. It is a linear model on {_fitted_on(study)}, fitted with "
        f"{trial.name}.",
    )


def on_fragility(response: Response, kind: Kind) -> Finding:
    found = response.fragility
    assert found is not None
    basis = f"That is over {found.images:,} {kind.many}, and {found.evaluations:,} views in all."
    worst = max(found.stages, key=lambda it: it.flip_rate if found._has_classes else it.loss_gain)
    if not found._has_classes:
        harm = f"adds {worst.loss_gain:.3g} to its loss of {found.plain_loss:.3g}"
    else:
        harm = f"changes {worst.flip_rate:.1%} of its predictions"
    if (worst.flip_rate if found._has_classes else worst.loss_gain) <= 0:
        return Finding(f"No stage here harms {response.name} by itself.", basis)
    return Finding(f"{response.name} is most fragile to {worst.name}, which {harm}.", basis)


def on_alignment(found: Sensitivity, row: int) -> str:
    alignment = found.alignment[row]
    return "no alignment" if alignment.isnan() else f"alignment {alignment:.2g}"


def on_draws(study: Study, chapters: list[Chapter]) -> list[Finding]:
    found, kind = [], kind_of(study.dataset)
    for chapter in chapters:
        found.append(_draws(chapter, kind))
        if chapter.response:
            found.append(_model(chapter.text, chapter.response, kind))
    return found


def conclusion(study: Study) -> Finding:
    plain, chosen = study.trials[0], study.trials[-1]
    if chosen is plain:
        return Finding(
            f"Use {plain.name} for the saved linear model: no stage clearly helps it.",
            "A network may gain from augmentation all the same.",
        )
    if chosen.score is None:
        return Finding(
            "The learnt pipeline is untested.",
            "Every sample took part in the search, so none is left to give a figure.",
        )
    headline, evidence = _verdict(study, chosen)
    unseen = f"The test {kind_of(study.dataset).many} took no part in the search."
    return Finding(headline[0].upper() + headline[1:], f"{evidence} {unseen}")


def purpose(dataset: Dataset) -> str:
    """What the pipeline to paste is for."""
    ending = "" if 1 in dataset.train.shape[1:] else ", and end it with the network's Normalize"
    return f"To train a network, paste this{ending}"


def _verdict(study: Study, trial: Trial) -> Finding:
    dataset, baseline, score = study.dataset, study.trials[0], trial.score
    assert score is not None
    verb = "helps" if score.gain > 0 else "hurts"
    if abs(score.gain) <= score.gain_margin:
        verb = "makes no clear difference to"
    return Finding(
        f"{trial.name} {verb} a linear model on {_fitted_on(study)}.",
        f"Its {score.name} is {score}, against {baseline.score} with {baseline.name}: a gain of "
        f"{score.gain_text}{'' if score.is_rmse else ' points'} on the same "
        f"{kind_of(dataset).many}, at 95%. The fit is to {basis_of_fit(study, trial)}.",
    )


def _winner(study: Study) -> Finding:
    winner = best(study.trials)
    score, runner_up = winner.held_out, best([each for each in study.trials if each is not winner])
    assert score is not None
    assert runner_up.held_out is not None
    close = (score.value - runner_up.held_out.value) * (-1 if score.is_rmse else 1) <= score.margin
    return Finding(
        f"The best of these is {winner.name}{', but it is close' if close else ''}.",
        f"Allowing for the choice, its {study.dataset.held_out_name} {score.name} is {score}; next "
        f"comes {runner_up.name} with {runner_up.held_out}. Test data had no part in this.",
    )


def taken_for(dataset: Dataset, label: Any, predicted: Any, probability: Any = None) -> str:
    """Of a class's number, or of one amount or several."""
    if classes := dataset.classes:
        return f"{classes[label]}, taken for {classes[predicted]} ({probability:.0%})"
    pairs = [f"{a:.4g}, taken for {b:.4g}" for a, b in np.c_[np.ravel(label), np.ravel(predicted)]]
    names = [f"{name}: " for name in dataset.targets] if dataset.targets[1:] else [""] * len(pairs)
    return "\n".join(name + pair for name, pair in zip(names, pairs, strict=True))


def places(kind: Kind) -> str:
    """What the places along a curve are called."""
    assert kind.axis is not None
    if kind.form is Form.spectrum and kind.axis.quantity in ("wavelength", "wavenumber"):
        return f"{kind.axis.quantity}s"
    return "parts of the spectrum" if kind.form is Form.spectrum else "parts of the signal"


def reliance(influence: Influence, kind: Kind) -> str:
    assert kind.axis is not None
    named = [kind.axis.span(band.first, band.last) for band in influence.leading()]
    if not named:
        return "No band stands out"
    return f"It relies most on {', then '.join(named)}"


def _typical(counts: Tensor) -> tuple[str, str]:
    middle, low, high = (
        f"{float(f'{int(n):.2g}'):,.0f}" for n in (counts.median(), counts.min(), counts.max())
    )
    spread = f"That is the median of {len(counts)} examples, which range from {low} to {high}."
    return middle, spread


def _draws(chapter: Chapter, kind: Kind) -> Finding:
    portrait = chapter.portrait
    middle, spread = _typical(portrait.draws_needed)
    return Finding(
        f"Knowing one {kind.one}'s mean under {chapter.text} to 1% takes about {middle} random "
        "draws.",
        f"{spread} The moments of the {kind.many} on this page need no such average: they are "
        f"{accuracy_of_moments(portrait)}.",
    )


def _model(text: str, response: Response, kind: Kind) -> Finding:
    middle, spread = _typical(response.draws_needed)
    return Finding(
        f"Knowing the loss of {response.name} under {text} to 1% takes about "
        f"{middle} draws for each {kind.one}.",
        f"{spread} Each count is an estimate from {response.views} views.",
    )
