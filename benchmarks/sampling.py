"""Sampling on the CPU beside the peers. Times include drawing and labels."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import peers
import torch
from harness import Timing, machine, publish, race, table, target
from peers import CLASSES, MEAN, STD
from torch import Tensor

import exactaug as ea
from exactaug.compat.timm import Mixup

NORMALISE = f"Normalize({MEAN}, {STD})"
RECIPE = f"Affine(15, scale=0.1), {NORMALISE}, CutMix(num_classes={CLASSES})"
STAGES = {
    "Crop": "Crop(224), HorizontalFlip()",
    "ResizedCrop": "ResizedCrop(224), HorizontalFlip()",
    "Colour": "Brightness(0.3), Contrast(0.3), Saturation(0.3)",
    "GaussianBlur": "GaussianBlur(1)",
    "GaussianNoise": "GaussianNoise(0.1)",
}


def batch(count: int, side: int, dtype: torch.dtype, device: str = "cpu") -> tuple[Tensor, Tensor]:
    images = torch.randint(256, (count, 3, side, side), dtype=torch.uint8, device=device)
    labels = torch.randint(CLASSES, (count,), device=device)
    return images if dtype == torch.uint8 else images / 255, labels


def against(work: str, times: dict[str, Timing], rivals: tuple[str, ...], *targets: float) -> str:
    ratio = min(times[name].median for name in rivals) / times["exactaug"].median
    target(work, ratio, *targets)
    return f"{ratio:.1f}×"


def mixing_table() -> str:
    rows = []
    for kind, count, side, must, aim in [
        ("MixUp", 128, 224, 3.5, 5),
        ("CutMix", 128, 224, 3, 5),
        ("MixUp", 512, 32, 1.2, 2),
        ("CutMix", 512, 32, 1.2, 2),
        ("MixUp", 128, 32, 1, 1),
        ("CutMix", 128, 32, 1, 1),
        ("MixUp", 32, 32, 0, 1),
        ("CutMix", 32, 32, 0, 1),
    ]:
        images, labels = batch(count, side, torch.float32)
        ours = partial(getattr(ea, kind.lower()), images, labels, num_classes=CLASSES)
        times = race({"exactaug": ours, **peers.mixing(kind, images, labels), "copy": images.clone})
        outcome = against(f"{kind}, {count} at {side}", times, ("timm", "torchvision"), must, aim)
        rows.append([f"{kind}, {count}×3×{side}×{side}", *times.values(), outcome])
    return table(["float32", *times, "Speed-up"], rows)


def recipe_table() -> str:
    images, labels = batch(128, 224, torch.uint8)
    aug, interleaved = ea.parse(RECIPE), images.contiguous(memory_format=torch.channels_last)
    times = race(
        {
            "exactaug": partial(aug, images, labels),
            "exactaug, channels last": partial(aug, interleaved, labels),
            **peers.recipe_on_threads(images, labels),
            **peers.recipe_in_torch(images, labels, torch.float32),
            "a bare cast": images.float,
        }
    )
    ours = times["exactaug"].median
    rows = [[name, time, f"{time.median / ours:.1f}×"] for name, time in times.items()]
    against("The recipe", times, ("OpenCV",), 1, 1.5)
    return table(["128×3×224×224", "Time", "Of ours"], rows)


def stages_table() -> str:
    images, rows = batch(128, 256, torch.uint8)[0], []
    for name, text in STAGES.items():
        ours = partial(ea.parse(f"{text}, {NORMALISE}"), images)
        times = race({"exactaug": ours, **peers.single_stage(name, images)}, rounds=5)
        first, *others = (time.median for time in times.values())
        lost = "" if min(others) >= first else " **(we lose)**"
        rows.append([f"`{text}`", *times.values(), f"{min(others) / first:.1f}×{lost}"])
    return table(["128×3×256×256", *times, "Speed-up"], rows)


def drop_in_table() -> str:
    (images, labels), rows = batch(512, 32, torch.float32), []
    for mode in ("elem", "pair", "batch"):
        calls: dict[str, Any] = {
            name: partial(kind(0.8, 1.0, mode=mode), images.clone(), labels)
            for name, kind in (("exactaug", Mixup), ("timm", peers.Mixup))
        }
        times = race(calls)
        lead = against(f"The drop-in's {mode}", times, ("timm",), 3 if mode == "elem" else 1)
        rows.append([f"`{mode}`", *times.values(), lead])
    return table(["Mode", *times, "Speed-up"], rows)


def one_image_table() -> str:
    rows = []
    for side in (32, 224):
        image = batch(1, side, torch.uint8)[0][0]
        times = race({"exactaug": partial(ea.Rotate(15), image), **peers.rotation(image)})
        rows.append([f"3×{side}×{side}", *times.values()])
    return table(["One uint8 image, ±15°", *times], rows)


def start_table() -> str:
    code = f"""
import time, torch
clock = [time.perf_counter()]
import exactaug as ea
clock.append(time.perf_counter())
ea.mixup(torch.rand(8, 3, 32, 32), torch.arange(8), num_classes=8)
clock.append(time.perf_counter())
ea.parse({RECIPE!r})(torch.zeros(8, 3, 32, 32, dtype=torch.uint8), torch.arange(8))
clock.append(time.perf_counter())
print(*(after - before for before, after in zip(clock, clock[1:])))
"""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        cold, warm = (
            [
                float(each)
                for each in subprocess.check_output(
                    [sys.executable, "-c", code], env=environment
                ).split()
            ]
            for _ in range(2)
        )
    target("0.2 s over the import", 0.2 / warm[0])
    names = [
        "`import exactaug` after torch",
        "First `mixup`",
        "Then the first pipeline",
    ]
    rows = [
        [name, f"{first:.2f} s", f"{later:.2f} s"]
        for name, first, later in zip(names, cold, warm, strict=True)
    ]
    return table(["", "Kernels not yet cached", "Cached"], rows)


def main() -> None:
    packages = (
        "numba",
        "timm",
        "torchvision",
        "kornia",
        "opencv-python-headless",
        "albumentations",
    )
    publish("machine", machine(*packages))
    for make in (
        mixing_table,
        recipe_table,
        stages_table,
        drop_in_table,
        one_image_table,
        start_table,
    ):
        publish(make.__name__.removesuffix("_table"), make())


if __name__ == "__main__":
    main()
