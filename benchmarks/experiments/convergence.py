"""A ridge fit on k random copies approaches the exact fit."""

import numpy as np
import torch
from harness import arrays, publish, table

import exactaug as ea

from .charts import band, panels, save, with_error

AUGMENT, COPIES, SEEDS, IMAGES, RIDGE = (
    ea.parse("Rotate(10), Translate(1)"),
    [1, 4, 16, 64, 256],
    5,
    300,
    3.0,
)


def main() -> None:
    (images, labels), test = arrays("mnist"), arrays("mnist", "test")
    distances, accuracies = [], []
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        rows = torch.randperm(len(images))[:IMAGES]
        x, y = images[rows] / 255, labels[rows]
        exact = ea.fit_linear(AUGMENT, x, y, ridge=RIDGE)
        # k copies weigh k times as much, and so must the penalty.
        fits = [
            ea.fit_linear(None, (AUGMENT(x, y) for _ in range(k)), ridge=k * RIDGE) for k in COPIES
        ]
        distances.append(
            [float((fit.weight - exact.weight).norm() / exact.weight.norm()) for fit in fits]
        )
        accuracies.append(
            [
                100 * float((fit(test[0]).argmax(1) == test[1]).double().mean())
                for fit in [*fits, exact]
            ]
        )
    distances, accuracies = np.array(distances), np.array(accuracies)
    gaps = accuracies[:, -1:] - accuracies[:, :-1]
    figure, (left, right) = panels(2)
    band(left, COPIES, distances)
    band(right, COPIES, gaps)
    left.set(
        xscale="log",
        yscale="log",
        xlabel="copies",
        ylabel="relative distance",
        title="From the exact weights",
    )
    right.set(
        xscale="log", xlabel="copies", ylabel="points", title="Below the exact fit's test accuracy"
    )
    save(figure, "convergence")
    rows = [
        [k, with_error(distances[:, at], ".3f"), with_error(gaps[:, at], ".2f")]
        for at, k in enumerate(COPIES)
    ]
    figures = table(["Copies", "Distance from the exact weights", "Points lost"], rows)
    publish(
        "convergence",
        figures,
        f"The exact fit gets {with_error(accuracies[:, -1])}% right.",
    )


if __name__ == "__main__":
    main()
