"""Mask R-CNN from files, with torchvision's large-scale jitter and copy-paste."""

import tempfile
from pathlib import Path

import torch
from scenes import CLASSES, options, scenes, train
from torch.utils.data import DataLoader
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import exactaug as ea

BATCH = 2


def recipe(size: int) -> ea.Compose:
    stages = [
        ea.ScaleJitter(size, (0.1, 2)),
        ea.Crop(size, pad_if_needed=True, fill=(0.485, 0.456, 0.406)),
        ea.HorizontalFlip(),
        ea.CopyPaste(1),
    ]
    return ea.Compose(stages, torch.float32)  # the model normalises for itself


def main(size: int, steps: int, out: str) -> list[float]:
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
    model = MaskRCNN(backbone, len(CLASSES), min_size=size, box_batch_size_per_image=16)
    optimiser = torch.optim.SGD(model.parameters(), 0.005)
    with tempfile.TemporaryDirectory() as folder:
        data = [(scene.path, scene.instances) for scene in scenes(Path(folder), BATCH * steps)]
        loader = DataLoader(data, BATCH, shuffle=True, collate_fn=ea.collate(recipe(size)))
        losses = train(optimiser, loader, lambda *batch: sum(model(*batch).values()))
        ea.preview(recipe(size), data[:4]).save(out)
    print(f"A preview is in {out}.")
    return losses


if __name__ == "__main__":
    main(**options(__doc__, 256, "copy_paste.png"))
