"""The mean and variance of one 3×224×224 photograph, beside plain sampling for the same time."""

import time
import warnings
from typing import Any

import small_network
import torch
from harness import arrays, flowers, isolated, publish, table, target, timed
from photographs import OURS
from torch import Tensor

import exactaug as ea

COLOURS = "Brightness(0.3), Contrast(0.3), Saturation(0.3)"
# A title, the pipeline, rtol, the eigenvalues asked for, and the seconds that must and should do.
CASES = [
    (
        "Crop, flip, brightness, erasing",
        "Crop(224, 8), HorizontalFlip(), Brightness(0.4), Erase()",
        1e-3,
        0,
        2,
        0.2,
    ),
    (
        "Resized crop, flip, linear colour, erasing",
        f"ResizedCrop(224), HorizontalFlip(), {COLOURS}, Erase()",
        1e-2,
        0,
        5,
        1,
    ),
    ("`TrivialAugment()`, with `eigen(8)`", "TrivialAugment()", 1e-3, 8, 10, 2),
    ("RandAugment, erasing and mixing, two photographs", OURS["modern"], 1e-2, 0, 1e9, 1e9),
]


def images_for(text: str) -> Tensor:
    return flowers(224)[0][: 2 if "Mix" in text else 1] / 255


def integrated(text: str, rtol: float, pairs: int) -> tuple[Any, ...]:
    def work(images: Tensor) -> ea.Moments:
        found = ea.moments(text, images, rtol=rtol)
        if pairs:
            found.eigen(pairs)
        return found

    images = images_for(text)
    with warnings.catch_warnings(action="ignore"):
        work(ea.Resize(32)(images) if pairs else images)  # loads the kernels
        found, seconds = timed(lambda: work(images))
    return (
        seconds,
        found.mean.numpy(),
        found.variance.numpy(),
        found.mean_error,
        found.variance_error,
    )


def sampled(text: str, seconds: float) -> tuple[Tensor, Tensor]:
    aug, images = ea.parse(text), images_for(text)
    copies = images if len(images) > 1 else images.expand(16, -1, -1, -1)
    aug(copies)
    end, count, total, square = time.perf_counter() + seconds, 0, 0, 0
    while time.perf_counter() < end:
        draws = aug(copies).view(-1, *images.shape)
        count, total, square = (
            count + len(draws),
            total + draws.sum(0),
            square + draws.square_().sum(0),
        )
    return total / count, (square - total**2 / count) / (count - 1)


def percent(value: float) -> str:
    return f"{100 * value:.2g}%" if value else "exact"


def errors(found: Any, truth: Any) -> str:
    pairs = zip(map(torch.as_tensor, found), truth, strict=True)
    return ", ".join(percent(float((a - b).norm() / b.norm())) for a, b in pairs)


def main() -> None:
    rows = []
    for title, text, rtol, pairs, must, aim in CASES:
        (seconds, *found, mean_error, variance_error), peak = isolated(
            integrated, text, rtol, pairs
        )
        truth, true, stated = list(map(torch.as_tensor, found)), "", "exact"
        if variance_error:
            with warnings.catch_warnings(action="ignore"):
                finer = ea.moments(text, images_for(text), rtol=1e-9, max_nodes=2**15)
            truth, stated = (
                (finer.mean, finer.variance),
                f"{percent(mean_error)}, {percent(variance_error)}",
            )
            true = errors(found, truth)
        rows.append(
            [
                title,
                f"{seconds:.2f} s",
                f"{peak:.1f} GB",
                stated,
                true,
                errors(sampled(text, seconds), truth),
            ]
        )
        target(f"{title}: the seconds allowed over ours", must / seconds, 1, must / aim)
        target("2 GB over its peak", 2 / peak)
    header = [
        "Pipeline",
        "Time",
        "Peak memory",
        "Stated errors",
        "True errors",
        "Sampling's errors",
    ]
    publish("variances", table(header, rows))
    of_digits()


def of_digits() -> None:
    digits, labels = (each[:32] for each in arrays("mnist", "test"))
    model, aug = small_network.build(0), "Affine(15, translate_px=2, scale=0.1)"
    ea.moments(aug, digits[:1] / 255)
    found, seconds = timed(lambda: ea.moments(aug, digits / 255))
    longer = timed(lambda: ea.sensitivity(model, aug, digits / 255, labels).saliency)[1]
    text = (
        f"For 32 digits under `{aug}`, at the default settings, the mean and variance take "
        f"{seconds:.1f} s with a stated error of {percent(found.variance_error)}, and "
        f"`sensitivity` with its saliency takes {longer:.1f} s."
    )
    publish("affine", text)


if __name__ == "__main__":
    main()
