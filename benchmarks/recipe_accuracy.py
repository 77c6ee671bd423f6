"""Does a network learn as well from our stages as from torchvision's? CIFAR-10, several seeds."""

import statistics

import convnet
import torch
from harness import arrays, publish, table, target
from peers import MEAN, STD
from torch import Tensor
from torchvision.transforms import v2

import exactaug as ea

SEEDS, STEPS = 10, 400

EACH = v2.Compose(
    [
        *(v2.RandomResizedCrop(32, (0.5, 1)), v2.RandomHorizontalFlip(), v2.RandAugment()),
        *(v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)),
        v2.RandomErasing(0.25, value="random"),
    ]
)
MIX = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=10), v2.CutMix(alpha=0.2, num_classes=10)])


def ours(per_sample: bool = True, independent: bool = False) -> ea.Compose:
    options = f"0.2, num_classes=10, per_sample={per_sample}, independent={independent}"
    return ea.parse(
        f"ResizedCrop(32, (0.5, 1)), HorizontalFlip(), RandAugment(), Normalize({MEAN}, {STD}), "
        "Erase(0.25, value='random'), "
        f"OneOf([MixUp({options}), CutMix({options})], per_sample={per_sample})"
    )


def theirs(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return MIX(torch.stack([EACH(image) for image in images]), labels)


def accuracy(pipeline: convnet.Pipeline, seed: int) -> float:
    images, labels = arrays("cifar10_subset", "test")
    test = ea.Normalize(MEAN, STD)(images), labels
    return convnet.accuracy(pipeline, arrays("cifar10_subset"), test, STEPS, seed)


def main() -> None:
    pipelines = {
        "torchvision": theirs,
        "exactaug": ours(),
        "`per_sample=False`": ours(per_sample=False),
        "`independent=True`": ours(independent=True),
    }
    runs = [[accuracy(pipeline, seed) for seed in range(SEEDS)] for pipeline in pipelines.values()]
    cells = [
        f"{statistics.mean(each):.1f} ± {statistics.stdev(each) / SEEDS**0.5:.1f}" for each in runs
    ]
    target("Our accuracy over torchvision's", statistics.mean(runs[1]) / statistics.mean(runs[0]))
    publish("accuracy", table(list(pipelines), [cells]))


if __name__ == "__main__":
    main()
