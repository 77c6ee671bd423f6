"""How many ordinary samples `unfamiliar` marks, on data sets that had no part in its rule."""

import contextlib
import statistics
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from chemotools import datasets as spectra
from harness import arrays, command, publish, table
from sklearn import datasets

import exactaug as ea

MOST_ASKED = 400
# A few samples give a rate that varies widely, and are quick to fit.
SPLITS_OF_A_FEW, SPLITS_OF_MANY, FEW = 20, 4, 100


class Data(NamedTuple):
    """`samples` is (N, C, H, W). Those with `columns` are written as a table."""

    name: str
    samples: np.ndarray
    labels: np.ndarray
    columns: list[str] | None
    sizes: tuple[int, ...]


def tabular(name: str, rows: pd.DataFrame, labels: np.ndarray, *sizes: int) -> Data:
    return Data(name, rows.to_numpy()[:, None, None], np.ravel(labels), list(rows), sizes)


def data_sets() -> Iterator[Data]:
    frames = {"return_X_y": True, "as_frame": True}
    yield tabular("Wine", *datasets.load_wine(**frames), 20, 50, 100)
    yield tabular("Breast cancer", *datasets.load_breast_cancer(**frames), 20, 50, 100, 300)
    yield tabular("Diabetes", *datasets.load_diabetes(**frames, scaled=False), 20, 50, 100, 300)
    yield tabular("Coffee spectra", *spectra.load_coffee(), 20, 40)
    online = spectra.load_fermentation_test()[0]
    progress = np.linspace(0, 1, len(online))
    yield tabular("Fermenter's spectra", online, progress, 20, 50, 1000)
    digits = datasets.load_digits()
    yield Data("Digits, 8×8", digits.images[:, None] / 16, digits.target, None, (50, 100, 1000))
    images, labels = arrays("cifar10_subset")
    yield Data("CIFAR-10", images.numpy(), labels.numpy(), None, (50, 1000))


def share_marked(data: Data, size: int, features: str, seed: int) -> float:
    order = np.random.default_rng(seed).permutation(len(data.labels))
    taught, asked = order[:size], order[size : size + MOST_ASKED]
    task = "regression" if data.labels.dtype.kind == "f" else "classification"
    arguments = ["--features", features, "--task", task]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if data.columns:
            rows = pd.DataFrame(data.samples[taught, 0, 0], columns=data.columns)
            rows.assign(label=data.labels[taught]).to_csv("data.csv", index=False)
            arguments += ["data.csv", "--target", "label"]
        else:
            np.savez("data.npz", x=data.samples[taught], y=data.labels[taught])
            arguments += ["data.npz"]
        command("fit", *arguments)
        model = ea.LinearModel.load("model.safetensors")
    return float(model.unfamiliar(torch.tensor(data.samples[asked])).double().mean())


def percent_marked(data: Data, size: int, features: str) -> str:
    splits = SPLITS_OF_A_FEW if size <= FEW else SPLITS_OF_MANY
    percents = [100 * share_marked(data, size, features, seed) for seed in range(splits)]
    return f"{statistics.mean(percents):.1f} ± {statistics.stdev(percents) / splits**0.5:.1f}"


def main() -> None:
    rows = []
    for data in data_sets():
        for size in data.sizes:
            percents = [percent_marked(data, size, each) for each in ("pixels", "patches")]
            rows.append([data.name, f"{size:,}", *percents])
            print(*rows[-1], sep=" | ", flush=True)
    header = ["Data", "Training samples", "On the values", "On patches"]
    publish("unfamiliar", table(header, rows))


if __name__ == "__main__":
    main()
