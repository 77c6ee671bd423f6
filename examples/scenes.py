"""What the examples of recipes share: labelled photographs, a loop, and their options.

The objects are shapes pasted on scikit-learn's two sample photographs, so nothing is downloaded.
"""

import argparse
import json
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
    polygons: list[np.ndarray]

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
        image, labels = Image.fromarray(pixels), chance.choices([1, 2], k=3)
        masks, polygons = [], []
        for place, label in enumerate(labels):
            centre = image.width * (place + 0.5) / 3, chance.uniform(70, image.height - 70)
            angles = np.linspace(0, 2 * np.pi, 40 if label == 1 else 3, endpoint=False)
            polygons.append(centre + 55 * np.stack([np.sin(angles), -np.cos(angles)], 1))
            mask = Image.new("1", image.size)
            ImageDraw.Draw(mask).polygon((polygons[-1] - 0.5).ravel().tolist(), fill=1)
            image.paste("gold" if label == 1 else "crimson", mask=mask)
            masks.append(torch.tensor(np.array(mask), dtype=torch.uint8))
        image.save(path := folder / f"{number}.jpg", quality=90)
        found.append(Scene(path, torch.stack(masks), torch.tensor(labels), polygons))
    return found


def write_coco(folder: Path, count: int) -> Path:
    """Scenes, and the JSON file of their annotations."""
    images, objects = [], []
    for number, scene in enumerate(scenes(folder, count)):
        height, width = scene.masks.shape[1:]
        images.append(
            {"id": number, "file_name": scene.path.name, "height": height, "width": width}
        )
        for polygon, label, mask in zip(scene.polygons, scene.labels, scene.masks, strict=True):
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": number,
                    "category_id": int(label),
                    "bbox": [*polygon.min(0), *np.ptp(polygon, axis=0)],
                    "segmentation": [polygon.ravel().tolist()],
                    "area": int(mask.sum()),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": at, "name": name} for at, name in enumerate(CLASSES) if at]
    contents = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(contents))
    return folder / "annotations.json"


def coco_rows(folder: Path, annotations: Path) -> list[dict]:
    """A path for each image, which `collate` decodes faster than `CocoDetection` would."""
    contents = json.loads(annotations.read_text())
    targets = {image["id"]: [] for image in contents["images"]}
    for each in contents["annotations"]:
        targets[each["image_id"]].append(each)
    return [
        {
            "image": folder / image["file_name"],
            "annotations": {"image_id": image["id"], "annotations": targets[image["id"]]},
        }
        for image in contents["images"]
    ]


def write_yolo(folder: Path, count: int) -> None:
    """Scenes in `images`, and a file for each in `labels`."""
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for scene in scenes(folder / "images", count):
        shares = scene.boxes / torch.tensor(scene.masks.shape[:0:-1]).repeat(2)
        lines = np.column_stack([scene.labels, ops.box_convert(shares, "xyxy", "cxcywh")])
        np.savetxt(folder / "labels" / f"{scene.path.stem}.txt", lines, "%g")


def train(optimiser: torch.optim.Optimizer, batches: Iterable, loss_of: Callable) -> list[float]:
    losses = []
    for images, targets in batches:
        optimiser.zero_grad()
        (loss := loss_of(images, targets)).backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"Losses: {', '.join(f'{each:.2f}' for each in losses)}")
    return losses


def options(description: str | None, size: int, out: str, steps: int = 4) -> dict:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=size)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--out", default=out)
    return vars(parser.parse_args())
