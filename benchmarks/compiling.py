"""How long a newcomer waits for the kernels: the README's pipeline, and then five more."""

import os
import tempfile
import time

import numpy as np
from harness import isolated, publish, table, target
from width_cases import Case, pipelines

import exactaug as ea

SIDE, COUNT = 256, 16
README = Case(
    "The README's pipeline",
    "ResizedCrop(224), HorizontalFlip(), RandAugment(), Normalize(0.45, 0.22), "
    "Erase(0.25, value='random'), OneOf([MixUp(0.8, num_classes=2), CutMix(num_classes=2)])",
)


def first_calls() -> list[tuple[str, float, float]]:
    """Each pipeline's first call, and the slowest of the twenty after it."""
    rows = []
    for case in (README, *pipelines(SIDE)):
        image = np.zeros((SIDE, SIDE, case.bands), np.uint8 if case.bands == 3 else np.float32)
        collate, times = ea.collate(case.ours), []
        for _ in range(21):
            start = time.process_time()
            collate([(image, 0)] * COUNT)
            times.append(time.process_time() - start)
        rows.append((case.name, times[0], max(times[1:])))
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        before = dict(os.environ)
        os.environ["NUMBA_CACHE_DIR"] = folder
        cold, cached = isolated(first_calls)[0], isolated(first_calls)[0]
        os.environ.clear()
        os.environ.update(before)
    rows = [
        [name, f"{first:.1f} s", f"{again[1]:.2f} s", f"{later:.2f} s"]
        for (name, first, later), again in zip(cold, cached, strict=True)
    ]
    header = [
        "In turn, in one process",
        "First call",
        "With the kernels cached",
        "Slowest later call",
    ]
    publish("compiling", table(header, rows))
    target("15 s over the first calls", 15 / sum(first for _, first, _ in cold), 1, 15 / 8)


if __name__ == "__main__":
    main()
