"""The small MNIST network that the benchmarks and experiments share."""

from collections.abc import Callable, Iterator

import torch
from harness import Labelled
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Objective = Callable[[nn.Module, Tensor, Tensor], Tensor]


def build(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 5, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )


def plain_loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(model(images), labels)


def steps(
    model: nn.Module, data: Labelled, objective: Objective = plain_loss, batch: int = 64
) -> Iterator[int]:
    """Train with Adam, a step each time that it is advanced."""
    optimiser, taken = torch.optim.Adam(model.parameters(), 3e-3), 0
    while True:
        rows = torch.randperm(len(data[0]))[:batch]
        with torch.enable_grad():
            optimiser.zero_grad()
            objective(model, data[0][rows] / 255, data[1][rows]).backward()
        optimiser.step()
        yield (taken := taken + 1)


def trained(
    seed: int, data: Labelled, count: int = 600, objective: Objective = plain_loss, batch: int = 64
) -> nn.Module:
    model = build(seed)
    for taken in steps(model, data, objective, batch):
        if taken == count:
            break
    return model.eval()


@torch.no_grad()
def accuracy(model: nn.Module, data: Labelled) -> float:
    return float((model(data[0] / 255).argmax(1) == data[1]).float().mean())
