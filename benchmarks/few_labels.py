"""`Patches` on images, beside an RBF SVM and a small network with the same augmentation.

A seed picks equally many training images of each class. Scores are on the whole test split.
With `--results FILE` each measurement is kept, and a later run adds only those that it lacks.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
from harness import Labelled, arrays, machine, publish, resident, table, target
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from torch import Tensor, nn

import exactaug as ea

DIGITS = "Affine(15, translate_px=2, scale=0.15)"
PHOTOS = "HorizontalFlip(), Affine(10, translate_px=3, scale=0.15, padding_mode='border')"
Figures = dict[str, float]


class Row(NamedTuple):
    title: str
    data: str
    labels: int
    pipeline: str
    must: float
    aim: float
    seconds: float | None = None


ROWS = {
    "mnist-100": Row("MNIST, 100", "mnist", 100, DIGITS, 92.5, 95),
    "mnist-1000": Row("MNIST, 1,000", "mnist", 1000, DIGITS, 97.5, 98.5, 30),
    "mnist-60000": Row("MNIST, 60,000", "mnist", 60_000, DIGITS, 99, 99.5, 300),
    "cifar-100": Row("CIFAR-10, 100", "cifar10_subset", 100, PHOTOS, 35, 40),
    "cifar-1000": Row("CIFAR-10, 1,000", "cifar10_subset", 1000, PHOTOS, 55, 62, 45),
}


def drawn(row: Row, seed: int) -> Labelled:
    images, labels = arrays(row.data)
    rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    if row.labels < len(labels):
        place_in_class = nn.functional.one_hot(labels[rows]).cumsum(0).gather(1, labels[rows, None])
        rows = rows[place_in_class[:, 0] <= row.labels // 10]
    return images[rows], labels[rows]


def percent(right: Tensor) -> float:
    return 100 * float(right.double().mean())


def calibration_error(confidence: Tensor, right: Tensor, bins: int = 15) -> float:
    places = (confidence * bins).long().clamp(max=bins - 1)
    gaps = confidence.new_zeros(bins).index_add_(0, places, confidence - right.double())
    return float(gaps.abs().sum()) / len(right)


def ours(row: Row, train: Labelled, test: Labelled) -> Figures:
    ea.fit_linear(
        row.pipeline, train[0][:10], train[1][:10], ridge=1, features=ea.Patches(filters=2)
    )
    resident(restart_peak=True)  # the kernels are compiled or loaded by now
    start = time.process_time()
    model = ea.fit_linear(row.pipeline, *train, features=ea.Patches())
    seconds, peak = time.process_time() - start, resident("VmHWM")
    confidence, found = model.predict_proba(test[0]).max(1)
    return {
        "right": percent(found == test[1]),
        "calibration": calibration_error(confidence, found == test[1]),
        "seconds": seconds,
        "peak": peak,
        "views": model.views,
    }


def svm(train: Labelled, test: Labelled) -> Figures:
    """With scikit-learn's own width for the kernel, which is computed here as one product."""
    x, x_test = (images.flatten(1) / 255 for images, _ in (train, test))

    def kernel(rows: Tensor) -> Tensor:
        return (-torch.cdist(rows, x).square() / (x.shape[1] * x.var())).exp().double()

    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [1, 10, 100]})
    found = search.fit(kernel(x).numpy(), train[1].numpy()).predict(kernel(x_test).numpy())
    return {"right": percent(torch.from_numpy(found) == test[1])}


def network(row: Row, train: Labelled, test: Labelled, seconds: float) -> Figures:
    """Three convolutions with batch norm, and a learning rate that falls to 0 with the time."""

    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())

    (images, labels), aug = train, ea.parse(row.pipeline)
    model = nn.Sequential(
        *(block(images.shape[1], 32), block(32, 64), block(64, 128), nn.Flatten()),
        *(nn.Dropout(0.3), nn.Linear(128 * (images.shape[2] // 8) ** 2, 10)),
    ).to(memory_format=torch.channels_last)
    optimiser, start = torch.optim.AdamW(model.parameters(), weight_decay=0.05), time.process_time()
    while (used := (time.process_time() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 3e-3 * min(20 * used, 1 - used)
        rows = torch.randperm(len(images))[:50]
        optimiser.zero_grad()
        scores = model(aug(images[rows] / 255))
        nn.functional.cross_entropy(scores, labels[rows], label_smoothing=0.1).backward()
        optimiser.step()
    with torch.no_grad():
        found = torch.cat([model.eval()(part / 255).argmax(1) for part in test[0].split(100)])
    return {"right": percent(found == test[1]), "seconds": seconds}


def measure(name: str, method: str, seed: int, results: dict[str, Figures], cap: float) -> None:
    if (key := f"{name} {method} {seed}") in results:
        return
    row = ROWS[name]
    train, test = drawn(row, seed), arrays(row.data, "test")
    if method == "network":
        measure(name, "ours", seed, results, cap)
        torch.manual_seed(seed)
        seconds = min(cap, 10 * results[f"{name} ours {seed}"]["seconds"])
        results[key] = network(row, train, test, seconds)
    else:
        results[key] = ours(row, train, test) if method == "ours" else svm(train, test)
    print(key, results[key], flush=True)


def is_measured(row: Row, method: str, seed: int) -> bool:
    if row.labels == 60_000:  # all of MNIST is one draw, and its kernel would take 29 GB
        return method == "ours" and seed == 0
    takes_minutes = method == "network" and row.labels > 100
    return seed == 0 or not takes_minutes


def accuracy_cell(runs: list[Figures]) -> str:
    scores = [run["right"] for run in runs]
    if len(scores) < 2:
        return f"{scores[0]:.1f} (1)" if scores else "not run"
    error = statistics.stdev(scores) / len(scores) ** 0.5
    return f"{statistics.mean(scores):.1f} ± {error:.1f} ({len(scores)})"


def report(results: dict[str, Figures]) -> None:
    lines = []
    for name, row in ROWS.items():
        runs = [
            [figures for key, figures in results.items() if key.startswith(f"{name} {method} ")]
            for method in ("ours", "svm", "network")
        ]
        if not runs[0]:
            continue
        mean = {key: statistics.mean(run[key] for run in runs[0]) for key in runs[0][0]}
        target(f"{row.title}, percent right", mean["right"], row.must, row.aim)
        if row.seconds:
            target(f"{row.title}, time allowed over taken", row.seconds / mean["seconds"])
        if row.labels == 1000:
            target(f"{row.title}, 0.05 over the calibration error", 0.05 / mean["calibration"])
        if row.labels == 60_000:
            target(f"{row.title}, 3 GB over the peak", 3 / mean["peak"])
        costs = "{calibration:.3f}|{views:.0f}|{seconds:.0f} s|{peak:.1f} GB".format(**mean)
        cells = list(map(accuracy_cell, runs))
        if runs[2]:
            cells[2] += f", in {statistics.mean(run['seconds'] for run in runs[2]):.0f} s"
        lines.append([row.title, *cells, *costs.split("|")])
    header = ["Labels", "Patches", "RBF SVM", "Network", "Calibration error", "Views"]
    shown = table([*header, "CPU time", "Peak memory"], lines)
    publish("patches", shown, machine("scikit-learn"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    methods, sections = ["ours", "svm", "network"], list(ROWS)
    parser.add_argument("--rows", nargs="*", choices=sections, default=sections)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--network-seconds", type=float, default=float("inf"), help="a cap")
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    kept = options.results
    results = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for seed in range(options.seeds):
        for name in options.rows:
            for method in options.methods:
                if is_measured(ROWS[name], method, seed):
                    measure(name, method, seed, results, options.network_seconds)
                if kept:
                    kept.write_text(json.dumps(results))
    if results:
        report(results)


if __name__ == "__main__":
    main()
