"""How many edited copies are found, how many distinct pictures are taken for copies, and the time.

The search was developed on every second flower and on the training sets. The others report.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import DATA, arrays, command, machine, publish, race, table, target
from PIL import Image, ImageEnhance
from torch import Tensor

import exactaug as ea

READ = ea.Resize((168, 168))
RANDOM = np.random.default_rng(1)


def shifted(image: Image.Image) -> Image.Image:
    right, down = RANDOM.uniform(-0.1, 0.1, 2) * image.size
    return image.transform(image.size, Image.AFFINE, (1, 0, right, 0, 1, down), Image.BILINEAR)


def cropped(image: Image.Image) -> Image.Image:
    share = RANDOM.uniform(0.7, 0.95)
    corner = RANDOM.uniform(0, 1 - share, 2)
    return image.crop((*corner * image.size, *(corner + share) * image.size))


def several(image: Image.Image) -> Image.Image:
    for place in RANDOM.permutation(len(EDITS) - 1)[:3]:
        image = list(EDITS.values())[place](image)
    return image


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Shifted by up to 10%": shifted,
    "Turned by up to 30°": lambda image: image.rotate(RANDOM.uniform(-30, 30), Image.BILINEAR),
    "Flipped": lambda image: image.transpose(int(RANDOM.integers(2))),
    "Dimmed to 40–80%": lambda image: ImageEnhance.Brightness(image).enhance(
        RANDOM.uniform(0.4, 0.8)
    ),
    "Cropped to 70–95% of each side": cropped,
    "Three of these": several,
}


def saved(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def copies_in(images: Tensor) -> np.ndarray:
    """For each image, the first that `exactaug fit` takes it for a copy of, or else itself."""
    numbers = np.arange(len(images))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.savez("data.npz", x=images.numpy(), y=numbers % 2)
        command("fit", "data.npz", "--features", "pixels", "--samples", "samples.csv")
        originals = pd.read_csv("samples.csv")["copy_of"]
    return originals.fillna(pd.Series(numbers)).to_numpy(int)


def found(files: list[Path]) -> str:
    originals = READ(files)
    shares = {}
    for name, edit in EDITS.items():
        edited = [saved(edit(Image.open(file).convert("RGB"))) for file in files]
        images = torch.cat([originals, READ(edited)])
        own, theirs = copies_in(images).reshape(2, -1)
        shares[name] = float(np.mean(own == theirs))
    target("the share of plain edits found", float(np.mean([*shares.values()][:4])), 0.9, 0.98)
    rows = [[name, f"{share:.0%}"] for name, share in shares.items()]
    return table([f"Copies of {len(files)} flowers, saved as JPEG", "Found"], rows)


def mistaken(files: list[Path]) -> str:
    sets = {
        "Flowers": READ(files),
        "MNIST": arrays("mnist", "test")[0][:600],
        "CIFAR-10": arrays("cifar10_subset", "test")[0][:600],
    }
    rows = []
    for name, images in sets.items():
        numbers = copies_in(images)
        wrong = int((np.bincount(numbers)[numbers] > 1).sum())
        target(f"the share of {name} left apart", 1 - wrong / len(images), 0.98, 0.998)
        rows.append([name, len(images), wrong])
    return table(["Distinct pictures", "Count", "Taken for copies"], rows)


def cost(title: str, *arguments: object) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        calls = {it: partial(command, "fit", *arguments, "--copies", it) for it in ("none", "auto")}
        times = race(calls, rounds=3, clock=time.process_time)
    share = times["auto"].median / times["none"].median - 1
    target(f"20% over the share added, {title}", 0.2 / max(share, 1e-3), 1, 4)
    return [title, *map(str, times.values()), f"{share:.0%}"]


def main() -> None:
    files = sorted((DATA / "flowers").glob("*/*.jpg"))[1::2]
    costs = [
        cost("250 photographs", DATA / "flowers"),
        cost("60,000 digits, on their pixels", DATA / "mnist.npz", "--features", "pixels"),
    ]
    times = table(["`exactaug fit`", "`--copies none`", "`--copies auto`", "Added"], costs)
    publish("finding_copies", found(files), mistaken(files), times, machine())


if __name__ == "__main__":
    main()
