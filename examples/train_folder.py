"""Fine-tune a timm model on a folder of photographs that has a subfolder for each class.

python examples/train_folder.py photos --model resnet18.a1_in1k --size 224 --epochs 10

With `--cache DIR` the photographs are decoded in the first epoch alone.
"""

import argparse
import time
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder

import exactaug as ea


def main(
    root: str,
    model: str,
    pretrained: bool,
    size: int,
    epochs: int,
    workers: int,
    cache: str | None = None,
) -> float:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = ImageFolder(root, loader=Path)  # items are (path, label), and the collate decodes them
    classes = len(data.classes)
    network = timm.create_model(model, pretrained=pretrained, num_classes=classes).to(device)
    normalize = ea.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])

    augment = ea.Compose(
        [
            ea.ResizedCrop(size, scale=(0.35, 1)),
            ea.HorizontalFlip(),
            ea.RandAugment(interpolation="bilinear", fill=normalize.mean),
            normalize,
            ea.Erase(0.25, value="random"),
            ea.OneOf([ea.MixUp(0.2, num_classes=classes), ea.CutMix(1.0, num_classes=classes)]),
        ]
    )
    centre = ea.Compose([ea.Resize(size * 8 // 7), ea.CenterCrop(size), normalize])
    kept, held_out = random_split(data, [0.8, 0.2])
    pixels = ea.PixelCache(cache) if cache else None
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    training = DataLoader(kept, 20, True, collate_fn=ea.collate(augment, cache=pixels), **options)
    validation = DataLoader(held_out, 50, collate_fn=ea.collate(centre, cache=pixels), **options)

    for name in ("first", "later") if cache else ():
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in training)
        speed = count / (time.perf_counter() - start)
        print(f"the loader alone, {name} epoch: {speed:.0f} images a second")

    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, epochs * len(training))
    for epoch in range(epochs):
        network.train()
        start = time.perf_counter()
        for images, labels in training:
            loss = torch.nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        speed = len(kept) / (time.perf_counter() - start)

        network.eval()
        with torch.no_grad():
            hits = [network(x.to(device)).argmax(1).cpu() == y for x, y in validation]
        accuracy = float(torch.cat(hits).float().mean())
        print(f"epoch {epoch + 1}: {speed:.0f} images a second, {accuracy:.1%} right on held-out")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("root", nargs="?", default="../shared/data/flowers")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cache", help="a folder for the decoded pixels")
    main(**vars(parser.parse_args()))
