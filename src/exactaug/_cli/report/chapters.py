"""What each pipeline does to a few images, and how a given model responds to it."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.progress import Progress
from ..._core.tensors import to_working
from ..._linear.comparison import Trial, best
from ..._moments.api import Moments, moments, views
from ..._networks.sensitivity import draws_for
from ..._ops.randomness import private_generator
from ..._stages.base import Stage
from ..study import Pipelines, Study
from .subject import ACCURACY, Response, Subject

SHOWN = 4
_DRAWS_SHOWN, _EIGENVALUES, _VALUES_AT_ONCE = 6, 32, 2**22
_DRAWS_OF_A_PHOTOGRAPH, _SMALL = 4, 64
_MOMENTS = ACCURACY | {"max_bytes": 2**30}


class Portrait(NamedTuple):
    """`values`, `vectors` and the covariance's `error` are of the first `SHOWN` images.

    `sampling_errors` is the measured relative error of the mean of each of `sample_counts` draws,
    and `one_draw_error` the error of one draw as the moments predict it.
    """

    images: Tensor
    moments: Moments
    values: Tensor
    vectors: Tensor
    error: float
    draws_needed: Tensor
    sample_counts: list[int]
    sampling_errors: list[float]
    one_draw_error: float

    @property
    def shares(self) -> Tensor:
        """Each eigenvalue's share of its image's variance."""
        totals = self.moments.variance[:SHOWN].flatten(1).sum(1, keepdim=True)
        return self.values / totals.clamp(min=1e-30)

    def as_json(self) -> dict[str, Any]:
        return {
            "images": len(self.images),
            "exact": self.moments.exact,
            "error": self.error,
            "mean_error": self.moments.mean_error,
            "variance_error": self.moments.variance_error,
            "eigenvalues": self.values.tolist(),
            "eigenvalue_shares": self.shares.tolist(),
            "draws_needed": self.draws_needed.tolist(),
            "sample_counts": self.sample_counts,
            "sampling_errors": self.sampling_errors,
            "one_draw_error": self.one_draw_error,
        }


def portray(stage: Stage, images: Tensor) -> Portrait:
    found = moments(stage, images, **_MOMENTS)
    # Covariances cost most, but an image that is mixed needs all its partners.
    shown = found if stage._mixers() else moments(stage, images[:SHOWN], **_MOMENTS)
    mean, size = found.mean.double(), found.mean[0].numel()
    values, vectors = shown.eigen(min(_EIGENVALUES if size <= 2**14 else 8, size), first=SHOWN)
    spread, length = (each.flatten(1).sum(1) for each in (found.variance.double(), mean**2))
    counts = [4**power for power in range(6 if mean.numel() <= 2**18 else 4)]
    return Portrait(
        images,
        found,
        values,
        vectors,
        shown.error,
        draws_for(spread, length, 0.01),
        counts,
        [_sampling_error(stage, images, mean, draws) for draws in counts],
        math.sqrt(spread.sum() / length.sum().clamp(min=1e-30)),
    )


def draws_of(stage: Stage, images: Tensor) -> Tensor:
    """(N, V, C, H, W), for the images that are shown."""
    count = _DRAWS_OF_A_PHOTOGRAPH if min(images.shape[2:]) > _SMALL else _DRAWS_SHOWN
    drawn = views(stage, images, count, method="random", generator=private_generator(0))
    return drawn.images.transpose(0, 1)[:SHOWN]


def _sampling_error(stage: Stage, images: Tensor, mean: Tensor, draws: int) -> float:
    generator, step = private_generator(draws), max(1, _VALUES_AT_ONCE // mean.numel())
    parts = (
        views(stage, images, min(step, draws - done), method="random", generator=generator)
        for done in range(0, draws, step)
    )
    total = sum(part.images.sum(0).double() for part in parts)
    return float((total / draws - mean).norm() / mean.norm().clamp(min=1e-30))


class Chapter(NamedTuple):
    text: str
    stage: Stage
    portrait: Portrait
    trial: Trial | None
    response: Response | None


@torch.no_grad()
def chapters_of(
    study: Study, pipelines: Pipelines, subject: Subject | None, bar: Progress
) -> list[Chapter]:
    train, chapters = study.dataset.train, []
    examples = train.examples(32 if math.prod(train.shape) <= 1024 else 8)
    for place, (text, stage) in enumerate(pipelines.items(), 1):
        bar(f"Integrating {text}", 0, 0)
        portrait, response = portray(stage, to_working(examples.whole().images)), None
        if subject:
            bar(f"Running {subject.name} under {text}", 0, 0)
            response = subject.respond(stage, train, examples, study.dataset.classes, bar)
        trial = study.trials[place] if study.trials else None
        chapters.append(Chapter(text, stage, portrait, trial, response))
    return chapters


def report_as_json(study: Study, chapters: list[Chapter]) -> dict[str, Any]:
    figures = study.as_json()
    if study.trials:
        figures |= {"baseline": study.figures_of(study.trials[0]), "best": best(study.trials).name}
    figures["policies"] = [
        {
            **(study.figures_of(each.trial) if each.trial else {"augment": each.text}),
            "moments": each.portrait.as_json(),
            **({"model": each.response.as_json()} if each.response else {}),
        }
        for each in chapters
    ]
    return figures
