"""The time and memory of `exactaug fit` on a table with many classes."""

import contextlib
import tempfile
from functools import partial

import numpy as np
from harness import command, isolated, machine, publish, table, target, timed

ROWS, COLUMNS, CLASSES = 30_000, 20, 1000


def fit_seconds(features: str) -> float:
    rng, labels = np.random.default_rng(0), np.arange(ROWS) % CLASSES
    rows = rng.normal(size=(CLASSES, COLUMNS))[labels] + rng.normal(size=(ROWS, COLUMNS))
    header = ",".join([*(f"f{at}" for at in range(COLUMNS)), "label"])
    arguments = ["table.csv", "--task", "classification", "--features", features]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.savetxt("table.csv", np.c_[rows, labels], "%.5g", ",", header=header, comments="")
        return timed(partial(command, "fit", *arguments, "--target", "label"))[1]


def main() -> None:
    rows = []
    for name, features in (("`pixels`", "pixels"), ("`auto`, which tries patches too", "auto")):
        seconds, peak = isolated(fit_seconds, features)
        target(f"2 GB over the peak with {features}", 2 / peak)
        rows.append([name, f"{seconds:.0f} s", f"{peak:.2f} GB"])
    figures = table(["`--features`", "Time", "Peak memory"], rows)
    publish("many_classes", figures, machine())


if __name__ == "__main__":
    main()
