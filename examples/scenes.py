"""What the examples of recipes share: labelled photographs, a loop, and their options.

The objects are shapes pasted on scikit-learn's two sample photographs, so nothing is downloaded.
"""

import argparse
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images
from torchvision import ops

CLASSES = ["background", "disc", "triangle"]


class Scene(NamedTuple):
    path: Path
    masks: torch.Tensor
    labels: torch.Tensor

    @property
    def boxes(self) -> torch.Tensor:
        return ops.masks_to_boxes(self.masks) + torch.tensor([0, 0, 1, 1])

    @property
    def instances(self) -> dict[str, torch.Tensor]:
        return {"boxes": self.boxes, "labels": self.labels, "masks": self.masks}


def scenes(folder: Path, count: int) -> list[Scene]:
    """JPEG files of differing sizes, with three objects in each."""
    chance, photographs, found = random.Random(0), load_sample_images().images, []
    for number in range(count):
        pixels = photographs[number % 2][: chance.randint(300, 427), : chance.randint(400, 640)]
        image, masks, labels = Image.fromarray(pixels), [], chance.choices([1, 2], k=3)
        for place, label in enumerate(labels):
            circle = (image.width * (place + 0.5) / 3, chance.uniform(70, image.height - 70), 55)
            mask = Image.new("1", image.size)
            ImageDraw.Draw(mask).regular_polygon(circle, 40 if label == 1 else 3, fill=1)
            image.paste("gold" if label == 1 else "crimson", mask=mask)
            masks.append(torch.tensor(np.array(mask), dtype=torch.uint8))
        image.save(path := folder / f"{number}.jpg", quality=90)
        found.append(Scene(path, torch.stack(masks), torch.tensor(labels)))
    return found


def train(optimiser: torch.optim.Optimizer, batches: Iterable, loss_of: Callable) -> list[float]:
    losses = []
    for images, targets in batches:
        optimiser.zero_grad()
        (loss := loss_of(images, targets)).backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"Losses: {', '.join(f'{each:.2f}' for each in losses)}")
    return losses


def options(description: str | None, size: int, out: str) -> dict:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=size)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--out", default=out)
    return vars(parser.parse_args())
