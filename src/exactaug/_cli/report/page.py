"""A study as one HTML page that needs no network."""

from typing import Any

import jinja2
import torch
from torch import Tensor

from . import drawing
from .comparison import Trial, best
from .findings import accuracy_of_moments, basis_of_fit, findings
from .mistakes import mistake_panels
from .model_study import Response
from .panels import Cell, Panel
from .portrait import SHOWN, Portrait
from .study import Chapter, Study

_VECTORS, _CLASSES, _SIGNALS = 6, 10, 2


def fill(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("exactaug._cli", "report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template).render(**values)


def render(study: Study) -> str:
    dataset, chosen = study.dataset, best(study.trials) if study.trials else None
    return fill(
        "report.html",
        dataset=dataset,
        findings=findings(study),
        trials=study.trials,
        best=chosen if len(study.trials) > 2 else None,
        chapters=[(chapter.policy.text, _panels(chapter, study)) for chapter in study.chapters],
        basis=chosen and basis_of_fit(study.trials[-1], study.features, dataset.noun),
        chosen=chosen,
        mistakes=mistake_panels(dataset, chosen) if chosen else [],
    )


def _panels(chapter: Chapter, study: Study) -> list[Panel]:
    portrait = chapter.portrait
    panels = [
        samples_panel(portrait.images, portrait.samples, bool(chapter.policy.stage._mixers())),
        moments_panel(portrait),
    ]
    panels += [vectors_panel(portrait, chapter.response), _spectrum_panel(portrait)]
    if chapter.trial and study.features == "pixels":
        panels.append(_weights_panel(study.trials[0], chapter.trial, portrait))
    if chapter.response:
        panels.append(_sensitive_panel(portrait, chapter.response))
    return [*panels, _sampling_panel(portrait)]


def _noun(portrait: Portrait) -> str:
    return "sample" if portrait.images.shape[2] == 1 else "image"


def _original(portrait: Portrait, row: int, label: str | None = None) -> Cell:
    shown = drawing.intensity_range(portrait.images)
    return Cell(drawing.as_image(portrait.images[row], shown), label or _noun(portrait))


def samples_panel(images: Tensor, samples: Tensor, mixes: bool = False) -> Panel:
    """`samples` (N, V, C, H, W) are draws of the first N images."""
    partners = f" Here partners come from a batch of {len(images)}." if mixes else ""
    advice = f"If you could no longer tell its label, the augmentation is too strong.{partners}"
    pairs = list(zip(images, samples, strict=False))
    if images.shape[2] == 1:
        return Panel(
            "Samples",
            "Each plot is one signal in black, and in colour random draws of it, as training would "
            f"see them. {advice}",
            [[Cell(drawing.draws_chart(x[0, 0], y[:, 0, 0]), "")] for x, y in pairs[:_SIGNALS]],
        )
    plain, shown = drawing.intensity_range(images), drawing.intensity_range(samples.mean(1))
    return Panel(
        "Samples",
        f"Each row is one image and random draws of it, as training would see them. {advice}",
        [
            [
                Cell(drawing.as_image(image, plain), "image"),
                *(Cell(drawing.as_image(each, shown), "draw") for each in draws),
            ]
            for image, draws in pairs
        ],
    )


def moments_panel(portrait: Portrait) -> Panel:
    shown, images = drawing.intensity_range(portrait.mean), range(min(len(portrait.mean), 7))
    return Panel(
        "Mean and variance",
        "The middle row is the average of infinitely many draws. The bottom row is "
        f"{'high where a value' if _noun(portrait) == 'sample' else 'bright where a pixel'} "
        "varies most from draw to draw, each picture on its own scale. Both are "
        f"{accuracy_of_moments(portrait)}.",
        [
            [_original(portrait, row) for row in images],
            [Cell(drawing.as_image(portrait.mean[row], shown), "mean") for row in images],
            [Cell(drawing.as_magnitude(portrait.variance[row]), "variance") for row in images],
        ],
    )


def _signs(portrait: Portrait) -> str:
    if portrait.mean.shape[2] == 1:
        return "The middle of a plot is zero"
    return (
        "Grey is zero, and lighter and darker are opposite signs"
        if portrait.mean.shape[1] in (3, 4)
        else "Red and blue are opposite signs"
    )


def vectors_panel(portrait: Portrait, response: Response | None = None) -> Panel:
    rows = []
    for row, (vectors, shares) in enumerate(zip(portrait.vectors, portrait.shares, strict=True)):
        cells = [_original(portrait, row)]
        if response:
            cells.append(Cell(drawing.as_signed(response.found.saliency[row]), "saliency"))
        for vector, share in zip(vectors[: _VECTORS + 1 - len(cells)], shares, strict=False):
            cells.append(Cell(drawing.as_signed(vector * (share > 1e-6)), f"{float(share):.1%}"))
        rows.append(cells)
    saliency = (
        " The saliency is the gradient of the model's loss: the more it resembles the first "
        "eigenvectors, the more the loss varies."
    )
    return Panel(
        "Leading eigenvectors",
        "These are the patterns along which the draws differ, each with its share of "
        f"the variance. {_signs(portrait)}. Training on the augmentation teaches a model to ignore "
        f"them.{saliency if response else ''}",
        rows,
    )


def _spectrum_panel(portrait: Portrait) -> Panel:
    return Panel(
        "Spectrum",
        "Each line is one of the rows above. A steep line means that the augmentation moves the "
        f"{_noun(portrait)} in only a few ways, and a flat one that it acts like noise.",
        chart=drawing.spectrum_chart(portrait.shares),
    )


def _weights_panel(plain: Trial, trial: Trial, portrait: Portrait) -> Panel:
    rows = []
    for each, shape, name in (
        (plain, portrait.images.shape[1:], "without"),
        (trial, portrait.mean.shape[1:], "with"),
    ):
        weights = each.model.weight[:_CLASSES].unflatten(1, shape)
        named = zip(weights, each.model.classes or [each.model.target or "value"], strict=False)
        rows.append(
            [Cell(drawing.as_signed(weight), f"{label}, {name}") for weight, label in named]
        )
    without, with_it = (f"{each.score.name} {each.score}" for each in (plain, trial))
    # Five classes to a line, each above its own counterpart.
    lines = [row[start : start + 5] for start in range(0, len(rows[0]), 5) for row in rows]
    return Panel(
        "Fitted weights",
        f"A linear model's weights for each output, fitted without the augmentation ({without}) "
        f"and with infinitely many draws of it ({with_it}). {_signs(portrait)}. Smoother "
        "weights depend less on single values.",
        lines,
    )


def _sensitive_panel(portrait: Portrait, response: Response) -> Panel:
    found, worst = response.found, response.most_sensitive[:SHOWN]
    loss = "squared error" if response.loss == "mse" else "cross-entropy"
    against = "label" if response.against_labels else "own prediction for the unaugmented image"
    spread = torch.sqrt(found.loss_variance)
    return Panel(
        "The most sensitive images",
        f"Of {len(portrait.images)} images, these make the loss of {response.name} vary most: the "
        f"{loss} against {'the' if response.against_labels else 'its'} {against}, as mean ± "
        "standard deviation. Below each is its saliency, its alignment (0 is stable, 1 the least "
        "stable direction), and the draws that would give its mean loss to 1%.",
        [
            [
                _original(
                    portrait,
                    i,
                    f"{response.image_names[i]}: {found.loss_mean[i]:.2g} ± {spread[i]:.2g}",
                )
                for i in worst
            ],
            [
                Cell(
                    drawing.as_signed(found.saliency[i]),
                    f"{found.alignment[i]:.2g}; {int(response.draws_needed[i]):,} draws",
                )
                for i in worst
            ],
        ],
    )


def _sampling_panel(portrait: Portrait) -> Panel:
    return Panel(
        "The error of sampling",
        f"The dots show how far the average of random draws lies from the mean, over "
        f"{len(portrait.images)} {_noun(portrait)}s. They should follow the line: a hundred "
        "times the draws give a tenth of the error.",
        chart=drawing.sampling_chart(
            portrait.sample_counts, portrait.sampling_errors, portrait.one_draw_error
        ),
    )
