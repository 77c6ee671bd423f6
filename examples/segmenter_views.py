"""Test-time augmentation of a segmenter, with a map of where it is unsure.

The scenes are bright shapes, painted on dimmed parts of scikit-learn's two sample photographs.
"""

import random

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from scenes import options
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

import exactaug as ea

CORNERS = {1: 40, 2: 3, 3: 4}
"""Of each class: a disc, a triangle and a square. The background is class 0."""
CLASSES, BATCH = 4, 16
VIEWS = "HorizontalFlip(), VerticalFlip(), RandomScale(Choice([0.75, 1, 1.25]))"


def painted_scenes(count: int, size: int, seed: int) -> tuple[Tensor, Tensor]:
    """Images from 0 to 1, and each pixel's class."""
    chance = random.Random(seed)
    photographs = [Image.fromarray(each // 2) for each in load_sample_images().images]
    images, masks = [], []
    for _ in range(count):
        left, top = chance.randrange(440), chance.randrange(227)
        window = left, top, left + 200, top + 200
        image = chance.choice(photographs).resize((size, size), box=window)
        mask = Image.new("L", image.size)
        for label in chance.choices(list(CORNERS), k=3):
            centre = [chance.uniform(0.1, 0.9) * size for _ in range(2)]
            circle = *centre, chance.uniform(0.1, 0.2) * size
            shape = circle, CORNERS[label], chance.uniform(0, 360)
            colour = tuple(chance.randrange(128, 256) for _ in range(3))
            ImageDraw.Draw(image).regular_polygon(*shape, fill=colour)
            ImageDraw.Draw(mask).regular_polygon(*shape, fill=label)
        images.append(torch.tensor(np.array(image)).permute(2, 0, 1) / 255)
        masks.append(torch.tensor(np.array(mask)).long())
    return torch.stack(images), torch.stack(masks)


def layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential(layer(3, 12), layer(12, 12))
        self.context = nn.Sequential(
            *(layer(12, 24, 2), layer(24, 32, 2)),
            *(layer(32, 32), layer(32, 32, dilation=2), layer(32, 12, dilation=2)),
        )
        self.scores = nn.Sequential(layer(12, 12), nn.Conv2d(12, CLASSES, 1))

    def forward(self, images: Tensor) -> Tensor:
        detail = self.detail(images)
        context = interpolate(self.context(detail), images.shape[2:], mode="bilinear")
        return self.scores(detail + context)


@torch.enable_grad()
def trained(size: int, steps: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model, (images, masks) = Segmenter(), painted_scenes(500, size, seed)
    aug = ea.parse("HorizontalFlip(), VerticalFlip(), Zoom(0.2)")
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, steps)
    for rows in torch.randint(len(images), (steps, BATCH)):
        views, moved = aug(images[rows], masks=masks[rows], mask_fill=-100)
        optimiser.zero_grad()
        cross_entropy(model(views), moved).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def mean_iou(scores: Tensor, masks: Tensor) -> float:
    pairs = torch.bincount((CLASSES * masks + scores.argmax(1)).flatten(), minlength=CLASSES**2)
    pairs = pairs.view(CLASSES, CLASSES)
    return float((pairs.diag() / (pairs.sum(0) + pairs.sum(1) - pairs.diag())).mean())


def picture(images: Tensor, classes: dict[str, Tensor], spread: Tensor) -> Figure:
    figure = Figure((8.4, 1.75 * len(images)), layout="constrained")
    grid = figure.subplots(len(images), len(classes) + 2, subplot_kw={"xticks": [], "yticks": []})
    for row, (first, *middle, last) in enumerate(grid):
        first.imshow(images[row].permute(1, 2, 0).numpy())
        for axes, masks in zip(middle, classes.values(), strict=True):
            axes.imshow(masks[row].numpy(), vmin=0, vmax=CLASSES - 1)
        last.imshow(spread[row].numpy(), "magma", vmin=0, vmax=0.7)
    for axes, title in zip(grid[0], ["Image", *classes, "Uncertainty"], strict=True):
        axes.set_title(title, fontsize=10)
    return figure


@torch.no_grad()
def main(size: int, steps: int, out: str) -> tuple[float, float, float]:
    model, (images, masks) = trained(size, steps, seed=0), painted_scenes(100, size, seed=1)
    plain = model(images)
    mean, variance = ea.expected_output(
        model, VIEWS, images, activation=nn.Softmax(1), return_variance=True
    )
    scores = mean_iou(plain, masks), mean_iou(mean, masks)
    spread, is_wrong = variance.sum(1).sqrt(), mean.argmax(1) != masks
    ratio = float(spread[is_wrong].mean() / spread[~is_wrong].mean())
    classes = {"Truth": masks, "One view": plain.argmax(1), "Twelve views": mean.argmax(1)}
    picture(images[:3], classes, spread).savefig(out, dpi=100)
    print(f"mIoU: {scores[0]:.1%} from one view, {scores[1]:.1%} from twelve. See {out}.")
    print(f"The views disagree {ratio:.0f} times as much on the wrong pixels as on the right ones.")
    return *scores, ratio


if __name__ == "__main__":
    main(**options(__doc__, 64, "uncertainty.png", steps=300))
