"""Does a network learn as well from our recipe as from torchvision's? CIFAR-10, several seeds."""

import statistics
from collections.abc import Callable

import torch
from harness import arrays, publish, table
from peers import MEAN, STD
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision.transforms import v2

import exactaug as ea

SEEDS, STEPS, BATCH = 6, 400, 64
Recipe = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

OURS = ea.parse(
    f"ResizedCrop(32, (0.5, 1)), HorizontalFlip(), RandAugment(), Normalize({MEAN}, {STD}), "
    "Erase(0.25, value='random'), OneOf([MixUp(0.2, num_classes=10), CutMix(0.2, num_classes=10)])"
)
EACH = v2.Compose(
    [
        *(v2.RandomResizedCrop(32, (0.5, 1)), v2.RandomHorizontalFlip(), v2.RandAugment()),
        *(v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)),
        v2.RandomErasing(0.25, value="random"),
    ]
)
MIX = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=10), v2.CutMix(alpha=0.2, num_classes=10)])


def theirs(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return MIX(torch.stack([EACH(image) for image in images]), labels)


def accuracy(recipe: Recipe, seed: int) -> float:
    (images, labels), test = arrays("cifar10_subset"), arrays("cifar10_subset", "test")
    torch.manual_seed(seed)
    blocks = [
        nn.Sequential(nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.ReLU())
        for narrow, wide in ((3, 24), (24, 48), (48, 96))
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(96 * 16, 10))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
    for rows in torch.randint(len(images), (STEPS, BATCH)):
        batch, soft = recipe(images[rows], labels[rows])
        optimiser.zero_grad()
        cross_entropy(model(batch), soft).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        predicted = model.eval()(ea.Normalize(MEAN, STD)(test[0])).argmax(1)
    return 100 * float((predicted == test[1]).float().mean())


def main() -> None:
    ours, other = ([accuracy(each, seed) for seed in range(SEEDS)] for each in (OURS, theirs))
    gaps = [first - second for first, second in zip(ours, other, strict=True)]
    cells = [
        f"{statistics.mean(each):.1f} ± {statistics.stdev(each) / SEEDS**0.5:.1f}".replace("-", "−")
        for each in (ours, other, gaps)
    ]
    publish("performance.md", "accuracy", table(["exactaug", "torchvision", "Difference"], [cells]))


if __name__ == "__main__":
    main()
