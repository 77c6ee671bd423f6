"""The time and memory of linear fits, and of the command."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from harness import (
    DATA,
    Labelled,
    arrays,
    command,
    isolated,
    machine,
    publish,
    race,
    table,
    target,
    timed,
)
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, one_hot

import exactaug as ea

ROTATE = ea.Rotate(15)


def turned(images: Tensor) -> Tensor:
    angle = (2 * torch.rand(len(images)) - 1) * math.radians(15)
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    theta = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = affine_grid(theta, list(images.shape), align_corners=False)
    return grid_sample(images / 255, grid, align_corners=False).flatten(1)


def sampled_pass(images: Tensor) -> Tensor:
    gram = torch.zeros(784, 784)
    for rows in map(turned, images.split(2048)):
        gram.addmm_(rows.T, rows)
    return gram


def ridge_on_copies(images: Tensor, labels: Tensor) -> Ridge:
    copies = torch.cat([turned(images) for _ in range(16)]).numpy()
    return Ridge(16, copy_X=False).fit(copies, one_hot(labels).float().repeat(16, 1).numpy())


def fit_in_memory() -> None:
    ea.fit_linear(ROTATE, *arrays("mnist"), ridge=1)


def fit_stream(passes: int) -> float:
    images, labels = arrays("mnist")

    def stream() -> Iterator[Labelled]:
        for _ in range(passes):
            yield from zip(images.split(500), labels.split(500), strict=True)

    ea.fit_linear(ROTATE, images[:9], labels[:9], ridge=1)
    return timed(partial(ea.fit_linear, ROTATE, stream()))[1]


def fit_folder(copies: int) -> float:
    with tempfile.TemporaryDirectory() as root:
        for path in (DATA / "flowers").glob("*/*.jpg"):
            Path(root, path.parent.name).mkdir(exist_ok=True)
            for copy in range(copies):
                Path(root, path.parent.name, f"{copy}-{path.name}").symlink_to(path.resolve())
        options = "--features", "pixels", "--size", "32", "--out", f"{root}/model"
        return timed(partial(command, "fit", root, *options))[1]


def report_seconds() -> float:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["report", DATA / "mnist.npz", "--augment", "Rotate(15), CutMix(alpha=1)"]
        arguments += ["--features", "pixels"]
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        return timed(partial(run, [sys.executable, "-m", "exactaug", *arguments]))[1]


def main() -> None:
    images, labels = arrays("mnist")
    fit = partial(ea.fit_linear, ROTATE, images, labels)
    ours, sampled, auto = race(
        {"ours": partial(fit, ridge=1), "sampled": partial(sampled_pass, images), "auto": fit}, 7
    ).values()
    peak = isolated(fit_in_memory)[1]
    some = (images[:10_000], labels[:10_000])
    few, copies = race(
        {
            "ours": partial(ea.fit_linear, ROTATE, *some, ridge=1),
            "copies": partial(ridge_on_copies, *some),
        },
        5,
    ).values()
    (short, short_peak), (long, long_peak) = (isolated(fit_stream, passes) for passes in (1, 10))
    (small, small_peak), (large, large_peak) = (isolated(fit_folder, copies) for copies in (4, 40))
    report = report_seconds()
    target("A sampled pass over ours", sampled.median / ours.median)
    target("2 GB over the fit's peak", 2 / peak)
    target("Ridge on copies over ours", copies.median / few.median, 10, 10)
    target(
        "The memory of a tenth of the data",
        min(short_peak / long_peak, small_peak / large_peak),
        0.95,
        0.95,
    )
    target("60 s over the report", 60 / report)
    rows = [
        [
            "60,000 images",
            f"{ours}, {peak:.1f} GB",
            f"one sampled pass: {sampled}",
        ],
        ['The same with `ridge="auto"`', auto, ""],
        [
            "10,000 images",
            few,
            f"`Ridge` on 16 copies: {copies}",
        ],
        [
            '600,000 streamed, `ridge="auto"`',
            f"{long:.1f} s, {long_peak:.2f} GB",
            f"60,000 streamed: {short:.1f} s, {short_peak:.2f} GB",
        ],
        [
            "`exactaug fit` on pixels, 10,000 JPEG files",
            f"{large:.0f} s, {large_peak:.2f} GB",
            f"1,000 files: {small:.0f} s, {small_peak:.2f} GB",
        ],
        [
            "`exactaug report` on pixels, `Rotate(15), CutMix()`",
            f"{report:.0f} s",
            "",
        ],
    ]
    figures = table(["Work", "exactaug", "Against"], rows)
    publish("fits", machine("scikit-learn"), figures)


if __name__ == "__main__":
    main()
