"""Timing, peak memory, the public data, and writing tables into the manual."""

import ctypes
import json
import os
import platform
import re
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor

import exactaug as ea

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("EXACTAUG_DATA", ROOT.parent / "shared" / "data"))
DOWNLOADS = Path.home() / ".cache" / "exactaug-benchmarks"
RESNET = "timm/resnet18.a1_in1k"
Labelled = tuple[Tensor, Tensor]


class Timing(NamedTuple):
    """Seconds: the median, and half the distance between the quartiles."""

    median: float
    spread: float

    def __str__(self) -> str:
        if self.median >= 1:
            return f"{self.median:.2f} ± {self.spread:.2f} s"
        digits = 0 if self.median >= 0.1 else 1 if self.median >= 0.003 else 2
        return f"{1e3 * self.median:.{digits}f} ± {1e3 * self.spread:.{digits}f} ms"


def race(
    calls: dict[str, Callable[[], Any]],
    rounds: int = 9,
    least: float = 0.15,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Timing]:
    """The calls take turns, so that all meet the same noise. A turn lasts at least `least`
    seconds, and counts as its mean."""

    def turn(call: Callable[[], Any]) -> float:
        start, count = clock(), 0
        while not count or clock() - start < least:
            call()
            count += 1
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return (clock() - start) / count

    turns = [[turn(call) for call in calls.values()] for _ in range(rounds + 1)][1:]
    quartiles = [
        statistics.quantiles(each, method="inclusive") for each in zip(*turns, strict=True)
    ]
    return {name: Timing(q[1], (q[2] - q[0]) / 2) for name, q in zip(calls, quartiles, strict=True)}


def isolated(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the peak resident GB of a fresh process that computes it (Linux)."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def keep_freed_memory() -> None:
    """Stop glibc's malloc from giving memory back, so that nobody's time is page faults."""
    most_mapped_blocks, trim_threshold = -4, -1
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(most_mapped_blocks, 0)
    mallopt(trim_threshold, 2**31 - 1)


def in_each_malloc(function: Callable[[], Any]) -> tuple[Any, Any]:
    """The results in two fresh processes: with freed memory kept, and with malloc as it comes."""
    return isolated(_with_memory_kept, function)[0], isolated(function)[0]


def _with_memory_kept(function: Callable[[], Any]) -> Any:
    keep_freed_memory()
    return function()


def _with_peak(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    return function(*arguments), resident("VmHWM")


def resident(field: str = "VmRSS", restart_peak: bool = False) -> float:
    if restart_peak:
        Path("/proc/self/clear_refs").write_text("5")
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e9


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def arrays(name: str, split: str = "train") -> Labelled:
    if name == "fashion":
        from torchvision.datasets import FashionMNIST

        found = FashionMNIST(DOWNLOADS, train=split == "train", download=True)
        return found.data[:, None], found.targets
    with np.load(DATA / f"{name}.npz") as file:
        images, labels = torch.tensor(file[f"x_{split}"]), torch.tensor(file[f"y_{split}"])
    images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2).contiguous()
    return images, labels.long().flatten()


def unscored_cifar() -> tuple[Labelled, Labelled]:
    """The halves of CIFAR-10's training images, to train and to test. Choices in the library were
    scored on its test images, and on ten training images of each class, from the first half."""
    images, labels = arrays("cifar10_subset")
    half = len(labels) // 2
    return (images[:half], labels[:half]), (images[half:], labels[half:])


def flowers(size: int) -> Labelled:
    """In a fixed random order."""
    files = np.random.default_rng(0).permutation(sorted((DATA / "flowers").glob("*/*.jpg")))
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return ea.Resize((size, size))(list(files)), torch.from_numpy(labels)


def command(*arguments: object) -> dict[str, Any]:
    """Run `exactaug` quietly in this process, and return the figures of its `--json`."""
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures.json")
        words = ["exactaug", *map(str, arguments), "--json", str(figures)]
        with mock.patch("sys.argv", words), redirect_stdout(None), suppress(SystemExit):
            runpy.run_module("exactaug", run_name="__main__")
        return json.loads(figures.read_text("utf-8"))


def machine(*packages: str) -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads = torch.get_num_threads()
    hardware = f"{found[1] if found else platform.machine()}, {threads} thread{'s' * (threads > 1)}"
    if torch.cuda.is_initialized():
        hardware = f"{torch.cuda.get_device_name()}; {hardware}"
    else:
        hardware += f" ({torch.backends.cpu.get_cpu_capability()})"
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", *packages))
    return f"{hardware}; Python {platform.python_version()}, {versions}."


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def target(work: str, ratio: float, must: float = 1, aim: float = 1) -> None:
    """Targets are for the terminal. The manual gets the measurements alone."""
    outcomes = f"must {must:.3g} {verdict(ratio >= must)}, aim {aim:.3g} {verdict(ratio >= aim)}"
    print(f"TARGET {work}: {ratio:.2f}; {outcomes}", flush=True)


def publish(name: str, *paragraphs: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->` in the manual."""
    mark, text = f"<!-- {name} -->", "\n\n".join(paragraphs)
    print(text, end="\n\n", flush=True)
    (path,) = [page for page in ROOT.glob("docs/**/*.md") if mark in page.read_text("utf-8")]
    before, _, rest = path.read_text("utf-8").partition(mark)
    after = rest[rest.index("<!-- end -->") :]
    path.write_text(f"{before}{mark}\n\n{text}\n\n{after}", encoding="utf-8")
