"""Spectra from a bench predict those of a running fermenter, whose baseline has drifted."""

import warnings
from itertools import product

import numpy as np
import torch
from chemotools import datasets
from harness import Labelled, publish, table

import exactaug as ea

MINUTES_APART, SPLITS = 1.28, 10
PIPELINES = [
    f"Translate({shift}, padding_mode='border'), Brightness({gain}), Baseline({amount}, {degree})"
    for shift, gain, amount, degree in product((0, 1, 4), (0, 0.1), (0.02, 0.2, 2), (1, 4, 16))
]


def fermentation_spectra(low: float = 950, high: float = 1500) -> tuple[Labelled, Labelled]:
    """From the bench and from the fermenter, by default where sugars absorb."""
    bench, glucose = datasets.load_fermentation_train()
    online, samples = datasets.load_fermentation_test()
    wavenumbers = bench.columns.astype(float)
    sugars = (wavenumbers > low) & (wavenumbers < high)
    sampled = (samples["time"] * 60 / MINUTES_APART).round().astype(int)
    x, x_test = (
        torch.tensor(each[:, None, None, sugars])
        for each in (bench.to_numpy(), online.to_numpy()[sampled])
    )
    y, y_test = (torch.tensor(each["glucose"].to_numpy()) for each in (glucose, samples))
    return (x, y), (x_test, y_test)


def error(model: ea.LinearModel, spectra: torch.Tensor, glucose: torch.Tensor) -> float:
    return float((model.predict(spectra)[:, 0] - glucose).square().mean().sqrt())


def best(
    pipelines: list[str | None], train: Labelled, validation: Labelled | None
) -> ea.LinearModel:
    models = [ea.fit_linear(each, *train, validation=validation) for each in pipelines]
    return min(models, key=lambda model: model.cv_error)


def main() -> None:
    """The pipeline and the penalty are chosen on the bench's folds, or on half of the fermenter's
    spectra. Only the other half scores."""
    warnings.filterwarnings("ignore", ".*learnt little")  # as most of the pipelines do
    rows = []
    for band, ends in (("950 to 1,500 cm⁻¹", ()), ("All", (0, np.inf))):
        train, (x, y) = fermentation_spectra(*ends)
        for name, pipelines in (("None", [None]), (f"The best of {len(PIPELINES)}", PIPELINES)):
            by_folds, errors = best(pipelines, train, None), []
            for seed in range(SPLITS):
                order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
                choosing, scoring = [(x[half], y[half]) for half in order.chunk(2)]
                validated = best(pipelines, train, choosing)
                errors.append([error(model, *scoring) for model in (by_folds, validated)])
            rows.append([band, name, *[f"{each:.1f}" for each in np.mean(errors, 0)]])
    header = ["Wavenumbers", "Augmentation", "Chosen by the folds", "Chosen by `validation=`"]
    publish("drift", table(header, rows))


if __name__ == "__main__":
    main()
