"""A small convolutional network for images of up to about 32×32, trained under a pipeline."""

import math
from collections.abc import Callable

import torch
from harness import Labelled
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

BATCH = 64
Pipeline = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def accuracy(pipeline: Pipeline, train: Labelled, test: Labelled, steps: int, seed: int) -> float:
    """In percent. The test images come as the network should see them."""
    torch.manual_seed(seed)
    blocks = [
        nn.Sequential(nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.ReLU())
        for narrow, wide in ((train[0].shape[1], 24), (24, 48), (48, 96))
    ]
    places = math.prod(math.ceil(side / 8) for side in test[0].shape[2:])
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(96 * places, 10))
    model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for rows in torch.randint(len(train[0]), (steps, BATCH)):
        batch, labels = pipeline(train[0][rows], train[1][rows])
        optimiser.zero_grad()
        cross_entropy(model(batch), labels).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return 100 * float((model.eval()(test[0]).argmax(1) == test[1]).float().mean())
