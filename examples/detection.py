"""One training step of Mask R-CNN on photographs of differing sizes, and a picture of the batch.

A data set of your own yields what `scenes` does: a path or an image, and a dict.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from scenes import CLASSES, scenes
from torch.utils.data import DataLoader
from torchvision import utils
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import exactaug as ea


def drawn(image: torch.Tensor, found: dict[str, torch.Tensor]) -> torch.Tensor:
    image = utils.draw_segmentation_masks(image, found["masks"].bool(), 0.3, "cyan")
    names = [CLASSES[label] for label in found["labels"]]
    return utils.draw_bounding_boxes(image, found["boxes"], names, "white") if names else image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--out", default="detection.png")
    options = parser.parse_args()
    torch.manual_seed(0)

    stages = [
        ea.ResizedCrop(options.size, scale=(0.5, 1)),
        ea.HorizontalFlip(),
        ea.OneOf([ea.Rotate(20), ea.Perspective(0.4, p=1)]),
        ea.ColorJitter(0.3, 0.3, 0.3),
        ea.CutMix(p=0.5),
    ]
    collate = ea.collate(ea.Compose(stages, torch.float32), min_visibility=0.1)
    with tempfile.TemporaryDirectory() as folder:
        data = [(scene.path, scene.instances) for scene in scenes(Path(folder), 4)]
        images, instances = next(iter(DataLoader(data, 4, collate_fn=collate)))

    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
    model = MaskRCNN(backbone, len(CLASSES), min_size=options.size, box_batch_size_per_image=32)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    loss = sum(model(images, instances).values())
    loss.backward()
    optimiser.step()

    utils.save_image(list(map(drawn, images, instances)), options.out)
    count = sum(len(each["boxes"]) for each in instances)
    print(f"One step on {count} instances: loss {loss.item():.2f}. The batch is in {options.out}.")


if __name__ == "__main__":
    main()
