"""Steps of SimCLR and of DINO on a folder of photographs, each decoded once for all its views.

python examples/self_supervised.py photos --steps 10 --cache pixels
"""

import argparse
import copy
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import exactaug as ea

Loss = Callable[[list[Tensor]], Tensor]


def view(size: int, scale: tuple[float, float], jitter: float, blur: float, solarize: float = 0):
    return ea.Compose(
        [
            ea.ResizedCrop(size, scale),
            ea.HorizontalFlip(),
            ea.Maybe(ea.ColorJitter(jitter, jitter, jitter / 2, jitter / 4), 0.8),
            ea.Grayscale(0.2),
            ea.Maybe(ea.GaussianBlur((0.1, 2.0)), blur),
            ea.Solarize(0.5, p=solarize),
            ea.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


def simclr(network: nn.Module, size: int) -> tuple[ea.MultiView, Loss]:
    """Each view must pick its twin out of the batch (Chen and others, 2020)."""

    def loss(views: list[Tensor]) -> Tensor:
        points = normalize(network(torch.cat(views)))
        likeness = (points @ points.T / 0.2).fill_diagonal_(-torch.inf)
        twins = torch.arange(len(points), device=points.device).roll(len(views[0]))
        return cross_entropy(likeness, twins)

    return ea.MultiView([view(size, (0.08, 1), 0.8, 0.5)] * 2), loss


def dino(network: nn.Module, size: int) -> tuple[ea.MultiView, Loss]:
    """Each view must say what a slow average of the network says of the large ones (Caron and
    others, 2021)."""
    teacher, centre = copy.deepcopy(network).requires_grad_(False), 0

    def loss(views: list[Tensor]) -> Tensor:
        nonlocal centre
        with torch.no_grad():
            for slow, quick in zip(teacher.parameters(), network.parameters(), strict=True):
                slow.lerp_(quick, 0.004)
            scores = teacher(torch.cat(views[:2]))
            taught = ((scores - centre) / 0.04).softmax(1).chunk(2)
            centre = 0.9 * centre + 0.1 * scores.mean(0)
        answers = torch.cat([network(torch.cat(part)) for part in (views[:2], views[2:])]) / 0.1
        pairs = itertools.product(enumerate(answers.chunk(len(views))), enumerate(taught))
        return torch.stack([cross_entropy(a, b) for (i, a), (j, b) in pairs if i != j]).mean()

    large = [view(size, (0.4, 1), 0.4, 1.0), view(size, (0.4, 1), 0.4, 0.1, solarize=0.2)]
    return ea.MultiView(large + [view(size * 3 // 7, (0.05, 0.4), 0.4, 0.5)] * 8), loss


def batches(loader: DataLoader) -> Iterator[list[Tensor]]:
    while True:
        yield from (views for views, _ in loader)


def main(root: str, model: str, size: int, steps: int, batch: int, workers: int, cache: str | None):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data, pixels = ImageFolder(root, loader=Path), cache and ea.PixelCache(cache)
    losses: dict[str, list[float]] = {}
    for method in (simclr, dino):
        network = timm.create_model(model, num_classes=256).to(device)
        views, loss_of = method(network, size)
        collate = ea.collate(views, cache=pixels)
        loader = DataLoader(data, batch, True, num_workers=workers, collate_fn=collate)
        optimiser, start = torch.optim.AdamW(network.parameters(), 1e-3), time.perf_counter()
        for each in itertools.islice(batches(loader), steps):
            loss = loss_of([images.to(device) for images in each])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.setdefault(method.__name__, []).append(loss.item())
        shown = ", ".join(f"{each:.2f}" for each in losses[method.__name__])
        print(f"{method.__name__}: losses {shown} in {time.perf_counter() - start:.0f} s")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("root", nargs="?", default="../shared/data/flowers")
    parser.add_argument("--model", default="resnet10t")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cache", help="a folder for the decoded pixels")
    main(**vars(parser.parse_args()))
