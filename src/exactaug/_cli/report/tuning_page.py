"""What `tune` found, as one HTML page."""

import torch

from ..._core.tensors import to_working
from ..._linear.tuning.search import Curve
from ..._ops.randomness import private_generator
from ..._stages.pipeline import snapshot
from . import drawing
from .findings import basis_of_fit, conclusion
from .mistakes import mistake_panels
from .page import fill, samples_panel
from .panels import Cell, Panel
from .portrait import DRAWS_SHOWN, SHOWN
from .tuning import Tuning


def render_tuning(tuning: Tuning) -> str:
    chosen = tuning.trials[-1]
    return fill(
        "tuning.html",
        dataset=tuning.dataset,
        tuning=tuning,
        finding=conclusion(tuning),
        panels=[_samples(tuning), _curves(tuning)] if tuning.trials[1:] else [_curves(tuning)],
        basis=basis_of_fit(chosen, tuning.features, tuning.dataset.noun),
        mistakes=mistake_panels(tuning.assessed, chosen),
    )


def _samples(tuning: Tuning) -> Panel:
    images = to_working(tuning.dataset.train.examples(SHOWN).images)
    stage, generator = snapshot(tuning.found.augmentation), private_generator(0)
    draws = torch.stack([stage(images, generator=generator) for _ in range(DRAWS_SHOWN)], 1)
    return samples_panel(images, draws)


def _curves(tuning: Tuning) -> Panel:
    def cell(curve: Curve) -> Cell:
        choice = f"{float(f'{curve.chosen:.2g}'):g}" if curve.chosen else "left out"
        chart = drawing.strength_chart(curve.strengths, curve.losses, curve.chosen, "squared error")
        return Cell(chart, f"{curve.name}: {choice}")

    return Panel(
        "The error at each strength",
        "Each curve is the held-out squared error as one strength varies and the others are "
        "held, on its own scale. Lower is better. The ring marks the choice, the strongest "
        "that is not clearly worse than the best. A stage is left out where its gain could be "
        "chance. The search minimised these errors, so they are optimistic.",
        charts=[cell(curve) for curve in tuning.found.curves],
    )
