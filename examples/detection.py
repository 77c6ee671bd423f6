"""One training step of Mask R-CNN on photographs of differing sizes, and a picture of the batch.

The objects are shapes pasted on scikit-learn's two sample photographs, so nothing is downloaded. A
data set of your own yields the same: a path or an image, and a dict.
"""

import argparse
import random

import numpy as np
import torch
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader
from torchvision import ops, utils
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import exactaug as ea

CLASSES = ["background", "disc", "triangle"]


def scene(photograph: np.ndarray) -> tuple[Image.Image, dict[str, torch.Tensor]]:
    image = Image.fromarray(photograph[: random.randint(300, 427), : random.randint(400, 640)])
    masks, labels = [], random.choices([1, 2], k=3)
    for place, label in enumerate(labels):
        circle = (image.width * (place + 0.5) / 3, random.uniform(70, image.height - 70), 55)
        mask = Image.new("1", image.size)
        ImageDraw.Draw(mask).regular_polygon(circle, 40 if label == 1 else 3, fill=1)
        image.paste("gold" if label == 1 else "crimson", mask=mask)
        masks.append(torch.tensor(np.array(mask), dtype=torch.uint8))
    stacked = torch.stack(masks)
    return image, {
        "boxes": ops.masks_to_boxes(stacked),
        "labels": torch.tensor(labels),
        "masks": stacked,
    }


def drawn(image: torch.Tensor, found: dict[str, torch.Tensor]) -> torch.Tensor:
    image = utils.draw_segmentation_masks(image, found["masks"].bool(), 0.3, "cyan")
    names = [CLASSES[label] for label in found["labels"]]
    return utils.draw_bounding_boxes(image, found["boxes"], names, "white") if names else image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--out", default="detection.png")
    options = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)

    data = [scene(photograph) for photograph in load_sample_images().images * 2]
    stages = [
        ea.ResizedCrop(options.size, scale=(0.5, 1)),
        ea.HorizontalFlip(),
        ea.OneOf([ea.Rotate(20), ea.Perspective(0.4, p=1)]),
        ea.ColorJitter(0.3, 0.3, 0.3),
        ea.CutMix(p=0.5),
    ]
    collate = ea.collate(ea.Compose(stages, torch.float32), min_visibility=0.1)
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
