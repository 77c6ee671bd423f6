"""How many random views a few of ours are worth, and what they cost beside the model."""

from statistics import median

import torch
from harness import RESNET, arrays, flowers, machine, publish, table, target
from small_network import trained
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import exactaug as ea

FOUR = "Affine(15, translate_px=2, scale=0.1)"


def brute_force(
    model: nn.Module, aug: nn.Module, images: Tensor, labels: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Each image's mean loss and its variance. One angle is swept in `count` even steps; more
    parameters get as many Sobol views."""
    if isinstance(aug, ea.Rotate):
        angles = (((torch.arange(count) + 0.5) / count * 2 - 1) * aug.degrees).tolist()
        views = (ea.Rotate((angle, angle))(images) for angle in angles)
        losses = torch.stack(
            [cross_entropy(model(view), labels, reduction="none") for view in views]
        ).double()
        return losses.mean(0), losses.var(0, correction=0)

    def powers(outputs: Tensor) -> Tensor:
        return torch.stack([-outputs.log_softmax(1), outputs.log_softmax(1).square()], 1)

    both = ea.expected_output(model, aug, images, views=count, activation=powers).double()
    mean, square = both[torch.arange(len(labels)), :, labels].T
    return mean, square - mean.square()


def worth(
    model: nn.Module, text: str, data: tuple[Tensor, Tensor], views: int, count: int
) -> dict[str, float]:
    """For each method, the number of random views with the same mean squared error."""
    aug, found = ea.parse(text), {}
    mean, variance = brute_force(model, aug, *data, count)
    for method in ("quadrature", "sobol"):
        losses = ea.expected_loss(model, aug, *data, method=method, views=views, reduction="none")
        found[method] = float(variance.sum() / (losses - mean).square().sum())
    return found


def small_network_rows() -> list[list[str]]:
    (images, labels), train = arrays("mnist", "test"), arrays("mnist")
    models, rows = [trained(seed, train) for seed in range(5)], []
    for text, views, count, wanted in (("Rotate(15)", 8, 512, 1000), (FOUR, 16, 2048, 100)):
        runs = [
            worth(model, text, (images[:200] / 255, labels[:200]), views, count) for model in models
        ]
        each = [[run[method] for run in runs] for method in runs[0]]
        shown = [
            f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})" for values in each
        ]
        rows.append([f"Small network, `{text}`", views, *shown])
        target(rows[-1][0], median(each[0]), wanted, wanted)
    return rows


@torch.no_grad()
def main() -> None:
    rows = small_network_rows()
    model, images = ea.Backbone(RESNET, classifier=True), flowers(160)[0][::12] / 255
    data = (images, model(images).argmax(1))
    for text, views, count in (
        ("Rotate(15)", 8, 96),
        ("Affine(15, translate_px=11, scale=0.1)", 16, 256),
    ):
        found = worth(model, text, data, views, count)
        rows.append([f"ResNet-18, `{text}`", views, *(f"{each:,.0f}" for each in found.values())])
    publish(
        "networks",
        machine("timm"),
        table(
            [
                "Model and augmentation",
                "Views",
                "`quadrature` is worth",
                "`sobol` is worth",
            ],
            rows,
        ),
    )


if __name__ == "__main__":
    main()
