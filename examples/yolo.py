"""A YOLO folder through mosaic, affine, flip and HSV, with boxes in shares of the image.

The detector is a small one that finds each object in the cell of its centre.
"""

import tempfile
from pathlib import Path

import torch
from scenes import CLASSES, options, train, write_yolo
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import ops

import exactaug as ea

GREY, BATCH = 114 / 255, 4


def recipe(size: int) -> ea.Compose:
    stages = [
        ea.Mosaic(size, fill=GREY),
        ea.Affine(scale=0.5, translate_frac=0.05, fill=GREY),  # shares of the double square
        ea.CenterCrop(size),
        ea.HorizontalFlip(),
        ea.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015),
    ]
    return ea.Compose(stages, torch.float32)


def items(folder: Path) -> list[tuple[Path, Path]]:
    """Each picture with its label file."""
    pictures = sorted((folder / "images").iterdir())
    return [(path, folder / "labels" / f"{path.stem}.txt") for path in pictures]


def loss_of(grids: torch.Tensor, instances: list[dict[str, torch.Tensor]]) -> torch.Tensor:
    cells = grids.shape[-1]
    classes, boxes = torch.zeros_like(grids[:, 0]).long(), torch.zeros_like(grids[:, :4])
    for number, found in enumerate(instances):
        x, y = (found["boxes"][:, :2] * cells).long().clamp(max=cells - 1).T
        classes[number, y, x], boxes[number, :, y, x] = found["labels"], found["boxes"].T
    misses = (grids[:, :4].sigmoid() - boxes).abs().sum(1) * (classes > 0)
    return functional.cross_entropy(grids[:, 4:], classes) + misses.sum() / len(grids)


def main(size: int, steps: int, out: str) -> list[float]:
    torch.manual_seed(0)
    layers = [ops.Conv2dNormActivation(a, b, stride=2) for a, b in ((3, 16), (16, 32), (32, 64))]
    model = nn.Sequential(*layers, nn.Conv2d(64, 4 + len(CLASSES), 1))
    optimiser = torch.optim.Adam(model.parameters())
    with tempfile.TemporaryDirectory() as folder:
        write_yolo(Path(folder), BATCH * steps)
        data = items(Path(folder))
        reading = {
            "annotations": "yolo",
            "box_format": "cxcywhn",
            "min_visibility": 0.1,
            "min_size": 2,
        }
        collate = ea.collate(recipe(size), **reading)
        loader = DataLoader(data, BATCH, shuffle=True, collate_fn=collate)
        losses = train(optimiser, loader, lambda images, found: loss_of(model(images), found))
        ea.preview(recipe(size), data[:BATCH], **reading).save(out)
    print(f"A preview is in {out}.")
    return losses


if __name__ == "__main__":
    main(**options(__doc__, 320, "yolo.png"))
