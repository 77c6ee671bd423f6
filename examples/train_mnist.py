"""Train a small network on MNIST, mixing once in the collate function and once on the batch.

python examples/train_mnist.py mnist.npz
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

import exactaug as ea

AUGMENT = ea.Compose(
    [
        ea.Affine(10, translate_px=2, scale=0.1),
        ea.Normalize(0.13, 0.31),
        ea.OneOf([ea.MixUp(0.2, num_classes=10), ea.CutMix(0.2, num_classes=10)]),
    ]
)


def augmenting_collate(samples: list[Any]) -> tuple[Tensor, Tensor]:
    return AUGMENT(*default_collate(samples))


def train(loader: DataLoader, on_batch: Callable[..., Any], device: str, epochs: int) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 10)),
    ).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        accuracies = []
        for images, labels in loader:
            images, labels = on_batch(images.to(device), labels.to(device))
            outputs = model(images)
            optimiser.zero_grad()
            nn.functional.cross_entropy(outputs, labels).backward()
            optimiser.step()
            accuracies.append(ea.mixed_accuracy(outputs, labels))
        print(f"  epoch {epoch + 1}: {torch.stack(accuracies).mean():.1%} on mixed labels")
    return model.eval()


def main(path: str, epochs: int = 2) -> list[float]:
    torch.manual_seed(0)
    data = {name: torch.tensor(array) for name, array in np.load(path).items()}
    dataset = TensorDataset(data["x_train"][:, None], data["y_train"])
    device, accuracies = "cuda" if torch.cuda.is_available() else "cpu", []
    for place, collate, on_batch in [
        ("in the collate function", augmenting_collate, lambda *batch: batch),
        ("on the batch", None, AUGMENT),
    ]:
        print(f"Mixing {place}")
        AUGMENT.train()
        loader = DataLoader(dataset, 128, shuffle=True, num_workers=1, collate_fn=collate)
        model = train(loader, on_batch, device, epochs)
        with torch.no_grad():
            outputs = model(AUGMENT.eval()(data["x_test"][:, None].to(device)))
        accuracies.append(float((outputs.argmax(1).cpu() == data["y_test"]).float().mean()))
        print(f"  test: {accuracies[-1]:.1%}")
    return accuracies


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("path", help="an .npz file with x_train, y_train, x_test and y_test")
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
