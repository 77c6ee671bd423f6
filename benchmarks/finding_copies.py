"""How many edited copies are found, how many distinct pictures are taken for copies, and the time.

The search was developed on every second flower and on the training sets. The others report.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from harness import DATA, arrays, machine, publish, table, target
from PIL import Image, ImageEnhance
from torch import Tensor

from exactaug._cli import study
from exactaug._cli.commands import main as command
from exactaug._linear.copies.relations import Copies, Traits, relations_of
from exactaug._linear.files import Framing, as_tensor

SHAPE = 3, 168, 168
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
    traits = Traits.of(images, torch.zeros(len(images)), None, aligns=True)
    return relations_of([traits], Copies.auto)[0].copies


def found(files: list[Path]) -> str:
    originals = as_tensor(files, SHAPE, Framing(is_whole=True))
    shares = {}
    for name, edit in EDITS.items():
        edited = [saved(edit(Image.open(file).convert("RGB"))) for file in files]
        images = torch.cat([originals, as_tensor(edited, SHAPE, Framing(is_whole=True))])
        own, theirs = copies_in(images).reshape(2, -1)
        shares[name] = float(np.mean(own == theirs))
    target("the share of plain edits found", float(np.mean([*shares.values()][:4])), 0.9, 0.98)
    rows = [[name, f"{share:.0%}"] for name, share in shares.items()]
    return table([f"Copies of {len(files)} flowers, saved as JPEG", "Found"], rows)


def mistaken(files: list[Path]) -> str:
    sets = {
        "Flowers": as_tensor(files, SHAPE, Framing(is_whole=True)),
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
    """The search includes the first reading of the data, which the fit then need not repeat."""
    spent = []

    def timed_search(*given: object, search: Callable = study.separated) -> object:
        start = time.process_time()
        result = search(*given)
        spent.append(time.process_time() - start)
        return result

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(study, "separated", timed_search),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for copies in ("none", "auto"):
            start = time.process_time()
            command(["fit", *map(str, arguments), "--copies", copies, "--out", f"{folder}/model"])
            whole = time.process_time() - start
    added = spent[1] - spent[0]
    share = added / (whole - added)
    target(f"20% over the share added, {title}", 0.2 / share, 1, 4)
    return [title, f"{whole:.1f} s", f"{added:.2f} s", f"{share:.1%}"]


def main() -> None:
    files = sorted((DATA / "flowers").glob("*/*.jpg"))[1::2]
    costs = [
        cost("250 photographs", DATA / "flowers"),
        cost("60,000 digits, on their pixels", DATA / "mnist.npz", "--features", "pixels"),
    ]
    times = table(["`exactaug fit`", "CPU time", "Of that, finding copies", "Added"], costs)
    publish("finding_copies", found(files), mistaken(files), times, machine())


if __name__ == "__main__":
    main()
