"""Semantic segmentation from files: scale, pad, crop and flip. The padding is ignored."""

import tempfile
from pathlib import Path

import torch
from PIL import Image
from scenes import CLASSES, Scene, options, scenes, train
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import exactaug as ea

IGNORED, BATCH = 255, 4


def recipe(size: int) -> ea.Compose:
    stages = [
        ea.RandomScale((0.5, 2)),
        ea.Crop(size, pad_if_needed=True),
        ea.HorizontalFlip(),
        ea.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    return ea.Compose(stages)


def item(scene: Scene) -> tuple[Path, Path]:
    """The photograph, and a PNG with each pixel's class."""
    classes = (scene.masks * scene.labels[:, None, None]).amax(0).byte()
    Image.fromarray(classes.numpy()).save(path := scene.path.with_suffix(".png"))
    return scene.path, path


def loss_of(outputs: dict[str, torch.Tensor], masks: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(outputs["out"], masks.long(), ignore_index=IGNORED)


def main(size: int, steps: int, out: str) -> list[float]:
    torch.manual_seed(0)
    model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=len(CLASSES))
    optimiser = torch.optim.Adam(model.parameters())
    with tempfile.TemporaryDirectory() as folder:
        data = [item(scene) for scene in scenes(Path(folder), BATCH * steps)]
        reading = {"target": "masks", "mask_fill": IGNORED}
        collate = ea.collate(recipe(size), **reading)
        loader = DataLoader(data, BATCH, shuffle=True, collate_fn=collate)
        losses = train(optimiser, loader, lambda images, masks: loss_of(model(images), masks))
        ea.preview(recipe(size), data[:BATCH], **reading).save(out)
    print(f"A preview is in {out}.")
    return losses


if __name__ == "__main__":
    main(**options(__doc__, 384, "segmentation.png"))
