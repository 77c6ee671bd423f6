"""Accuracy with no augmentation, with k random copies, and with the expectation.

Each method gets the penalty that does best on the same validation half of the held-out data, and
is scored on the other half. The seed picks the training images, the halves and the copies. Pass
any of `coffee`, `photographs` and `mnist` to run just those.
"""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from chemotools import datasets
from harness import RESNET, Labelled, arrays, flowers, publish, table
from torch import Tensor
from torch.nn.functional import one_hot

import exactaug as ea

SEEDS, COPIES = 10, (1, 4, 16, 64)
HEADER = ["None", *(f"k = {k}" for k in COPIES), "Ours", "Ours − none", "Ours − 64 copies"]
DIGITS = "Rotate(10), Translate(1)"
PHOTOS = "ResizedCrop(128, (0.35, 1)), HorizontalFlip()"
DRIFT = "Translate(1, padding_mode='border'), Brightness(0.05), Baseline(0.02, degree=1)"
Score = Callable[[Tensor, Tensor], Tensor]


class Problem(NamedTuple):
    """The means and covariances that decide a ridge fit, whatever its penalty."""

    x_mean: Tensor
    y_mean: Tensor
    xx: Tensor
    xy: Tensor


def problem(aug: str | None, *data: object) -> Problem:
    found = ea.pooled_moments(aug or ea.Compose([]), *data)
    covariances = found.covariance_matrix(), found.cross_covariance
    return Problem(found.mean.flatten(), found.target_mean, *covariances)


def of_weighted_views(features: Tensor, weights: Tensor, labels: Tensor) -> Problem:
    """`features` are (V, N, D), and `weights` (V,)."""
    rows = torch.cat([features.flatten(0, 1), one_hot(labels).repeat(len(features), 1)], 1).double()
    shares = weights.double().repeat_interleave(len(labels)) / len(labels)
    size, mean = features.shape[2], shares @ rows
    covariance = rows.T.cov(correction=0, aweights=shares)
    return Problem(mean[:size], mean[size:], covariance[:size, :size], covariance[:size, size:])


def tuned(train: Problem, held_out: Labelled, score: Score) -> float:
    values, vectors = torch.linalg.eigh(train.xx)
    inputs, fitted = (
        (held_out[0].flatten(1).double() - train.x_mean) @ vectors,
        vectors.T @ train.xy,
    )
    shifts = values.mean() * torch.logspace(-7, 3, 41)
    outputs = (
        inputs @ (fitted / (values.clamp(min=0) + shift)[:, None]) + train.y_mean
        for shift in shifts
    )
    halves = [[score(each[half::2], held_out[1][half::2]) for half in (0, 1)] for each in outputs]
    return abs(float(max(halves, key=lambda pair: pair[0])[1]))


def percent_right(outputs: Tensor, labels: Tensor) -> Tensor:
    return 100 * (outputs.argmax(1) == labels).double().mean()


def of_copies(copy: Callable[[int], Tensor], targets: Tensor) -> Iterator[Problem]:
    for count in COPIES:
        yield problem(None, ((copy(number), targets) for number in range(count)), None)


def all_methods(text: str, x: Tensor, y: Tensor) -> list[Problem]:
    aug = ea.parse(text)
    return [problem(None, x, y), *of_copies(lambda _: aug(x), y), problem(text, x, y)]


def few_of_each(labels: Tensor, count: int, most: int) -> tuple[Tensor, Tensor]:
    """`count` rows of each class, and the rows that no count up to `most` would take."""
    by_class = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    shuffled = [rows[torch.randperm(len(rows))] for rows in by_class]
    return torch.cat([rows[:count] for rows in shuffled]), torch.cat(
        [rows[most:] for rows in shuffled]
    )


def row(name: str, runs: list[list[float]], *extras: int) -> list[str]:
    """Means, then paired differences with their standard errors."""
    scores = torch.tensor(runs)
    pairs = [(5, 0), (5, 4), *((column, 5) for column in extras)]
    gaps = [scores[:, first] - scores[:, second] for first, second in pairs]
    shown = [
        f"{gap.mean():+.2f} ± {gap.std() / len(gap) ** 0.5:.2f}".replace("-", "−") for gap in gaps
    ]
    return [name, *(f"{mean:.1f}" for mean in scores.mean(0)[:6]), *shown]


def mnist() -> str:
    (images, labels), test = arrays("mnist"), arrays("mnist", "test")

    def run(count: int, seed: int) -> list[float]:
        torch.manual_seed(seed)
        rows, order = torch.randperm(len(images))[:count], torch.randperm(len(test[0]))
        problems = all_methods(DIGITS, images[rows], labels[rows])
        return [
            tuned(each, (test[0][order] / 255, test[1][order]), percent_right) for each in problems
        ]

    counts = (100, 1000, 10_000, 60_000)
    return table(
        ["Images", *HEADER],
        [row(f"{n:,}", [run(n, seed) for seed in range(SEEDS)]) for n in counts],
    )


def photographs() -> str:
    (images, labels), features, aug = flowers(160), ea.Backbone(RESNET), ea.parse(PHOTOS)
    images = images / 255
    plain, averaged = (
        features(ea.parse(PHOTOS).eval()(images)),
        ea.expected_output(features, aug, images),
    )
    views = torch.stack([features(aug(images)) for _ in range(max(COPIES))])
    ours = ea.views(aug, images, 16)
    weighted = torch.stack([features(each) for each in ours.images])

    def run(count: int, seed: int) -> list[float]:
        torch.manual_seed(seed)
        rows, rest = few_of_each(labels, count, 16)
        y, order = labels[rows], torch.randperm(len(views))
        problems = [
            problem(None, plain[rows, None, None], y),
            *of_copies(lambda number: views[order[number], rows, None, None], y),
            of_weighted_views(weighted[:, rows], ours.weights, y),
        ]
        scores = [tuned(each, (plain[rest], labels[rest]), percent_right) for each in problems]
        return [*scores, tuned(problems[-1], (averaged[rest], labels[rest]), percent_right)]

    rows = [row(str(n), [run(n, seed) for seed in range(SEEDS)], 6) for n in (1, 2, 4, 8, 16)]
    header = [name.replace("Ours", "16 views") for name in HEADER]
    return table(["Images a class", *header, "Further gain of `predict(views=16)`"], rows)


def coffee_spectra() -> Labelled:
    spectra, origins = datasets.load_coffee()
    spectra = torch.tensor(spectra.to_numpy())[:, None, None]
    return spectra, torch.tensor(origins.squeeze().factorize()[0])


def coffee() -> str:
    spectra, labels = coffee_spectra()

    def run(count: int, seed: int) -> list[float]:
        torch.manual_seed(seed)
        rows, rest = few_of_each(labels, count, 4)
        problems = all_methods(DRIFT, spectra[rows], labels[rows])
        return [tuned(each, (spectra[rest], labels[rest]), percent_right) for each in problems]

    return table(
        ["Spectra a class", *HEADER],
        [row(str(n), [run(n, seed) for seed in range(SEEDS)]) for n in (1, 2, 4)],
    )


@torch.no_grad()
def main(*names: str) -> None:
    tables = {"coffee": coffee, "photographs": photographs, "mnist": mnist}
    for name in names or tables:
        torch.manual_seed(0)
        publish(f"copies_{name}", tables[name]())


if __name__ == "__main__":
    main(*sys.argv[1:])
