"""How true the error bars and the shares of `fragility` are, and what the diagnosis costs."""

import random
import sys
import time
from collections.abc import Sequence
from functools import partial
from statistics import median

import torch
from harness import (
    RESNET,
    ROOT,
    arrays,
    flowers,
    isolated,
    machine,
    publish,
    resident,
    table,
    target,
    timed,
)
from sklearn.datasets import load_digits
from small_network import trained
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import exactaug as ea

PIPELINES = (
    "Rotate(25)",
    "Affine(15, translate_px=2, scale=0.1)",
    "Translate(3)",
    "ResizedCrop(28, (0.5, 1))",
    "GaussianNoise(0.3)",
    "Erase()",
    "TrivialAugment()",
    "Crop(28, 2), Brightness(0.5), GaussianBlur((0.1, 1.5))",
    "Maybe(Rotate(60), 0.1), Zoom(0.1)",
    "Shear(0.3), PixelDropout(0.2)",
)
SHARED = (
    ("Rotate(25)", "Translate(2)", "Brightness(0.5)", "GaussianNoise(0.2)"),
    ("Zoom(0.25)", "Erase()", "GaussianBlur((0.1, 1.5))"),
)
METHODS = ("random", "sobol", "quadrature", "taylor", "exact")
CASES, DRAWS = 200, 8192


def losses_of(model: nn.Module, loss: str, images: Tensor, labels: Tensor) -> Tensor:
    if loss == "mse":
        return (model(images) - nn.functional.one_hot(labels, 10)).square().mean(1)
    return cross_entropy(model(images), labels, reduction="none")


def sampled_mean(
    model: nn.Module, loss: str, aug: ea.Stage, images: Tensor, labels: Tensor
) -> tuple[float, float]:
    """The batch's mean loss from the sampler alone, and its standard error."""
    step = 2048 // len(images)
    many = images.repeat(step, 1, 1, 1), labels.repeat(step)
    parts = [losses_of(model, loss, aug(many[0]), many[1]) for _ in range(DRAWS // step)]
    means = torch.cat(parts).view(-1, len(images)).double().mean(1)
    return float(means.mean()), float(means.std() / len(means) ** 0.5)


def coverage(seed: int) -> str:
    """A case is a pipeline, a batch of 1 to 16 digits and 8 to 64 views."""
    network, choices = trained(seed, arrays("mnist")), random.Random(seed)
    images, labels = arrays("mnist", "test")
    linear = ea.fit_linear(None, images[:2000] / 255, labels[:2000], ridge=10)
    found: dict[str, list[tuple[int, float, float, float]]] = {method: [] for method in METHODS}
    for case in range(CASES):
        aug, views = ea.parse(PIPELINES[case % len(PIPELINES)]), choices.choice([8, 16, 32, 64])
        rows = choices.sample(range(len(images)), choices.choice([1, 4, 16]))
        data = images[rows] / 255, labels[rows]
        for model, loss, methods in (
            (network, "cross_entropy", METHODS[:4]),
            (linear, "mse", METHODS[4:]),
        ):
            truth, doubt = sampled_mean(model, loss, aug, *data)
            for method in methods:
                options = {"loss": loss, "method": method, "views": views, "rtol": 0.1}
                value, error = ea.expected_loss(model, aug, *data, return_error=True, **options)
                found[method].append((len(rows), abs(float(value) - truth), float(error), doubt))
    rows_of_table = []
    for method, cases in found.items():
        holds = [miss <= 1.96 * (error**2 + doubt**2) ** 0.5 for _, miss, error, doubt in cases]
        alone = [each for each, case in zip(holds, cases, strict=True) if case[0] == 1]
        ratios = [error / miss for _, miss, error, doubt in cases if error > 3 * doubt]
        shares = [f"{sum(each) / len(each):.1%}" for each in (holds, alone)]
        rows_of_table.append([f"`{method}`", len(cases), *shares, f"{median(ratios or [0]):.1f}"])
        target(f"Intervals of {method}", sum(holds) / len(holds), 0.92, 0.95)
    header = ["Method", "Cases", "The interval holds", "For one image", "Error over the miss"]
    return table(header, rows_of_table)


def sampled_shares(
    model: nn.Module, stages: Sequence[ea.Stage], images: Tensor, labels: Tensor, draws: int
) -> Tensor:
    """Jansen's estimator from plain draws. It takes draws × (stages + 2) views of each image."""

    def losses(batch: Tensor, kept: list[ea.Params]) -> Tensor:
        for stage, params in zip(stages, kept, strict=True):
            batch = stage(batch, params=params)
        return losses_of(model, "cross_entropy", batch, labels.repeat(len(batch) // len(labels)))

    sums = torch.zeros(len(stages) + 1, dtype=torch.float64)
    for done in range(0, draws, 64):
        batch = images.repeat(min(64, draws - done), 1, 1, 1)
        first, second = ([stage.draw(batch) for stage in stages] for _ in range(2))
        others = [[*first[:at], second[at], *first[at + 1 :]] for at in range(len(stages))]
        own = losses(batch, first)
        sums += torch.stack([(own - losses(batch, it)).square().sum() for it in (*others, second)])
    return (sums[:-1] / sums[-1]).clamp(max=1)


def worth_of_shares(seed: int) -> str:
    """Every evaluation of ours counts, also those that serve only the rates and the gains."""
    images, labels = arrays("mnist", "test")
    rows = []
    for texts in SHARED:
        stages, ours, theirs = [ea.parse(text) for text in texts], [], []
        for run in range(5):
            model = trained(seed + run, arrays("mnist"))
            data = images[32 * run : 32 * run + 32] / 255, labels[32 * run : 32 * run + 32]
            truth = sampled_shares(model, stages, *data, 4096)
            for _ in range(12):
                order = torch.randperm(32)  # which gives each image other views
                found = ea.fragility(model, ea.Compose(stages), *[each[order] for each in data])
                ours.append(
                    (torch.tensor([it.share for it in found.stages]) - truth).square().sum()
                )
                draws = round(found.evaluations / 32 / (len(stages) + 2))
                theirs.append((sampled_shares(model, stages, *data, draws) - truth).square().sum())
        errors = [float(torch.stack(each).mean() / len(stages)) for each in (ours, theirs)]
        shown = [f"{100 * error**0.5:.1f}" for error in errors]
        rows.append([f"`{', '.join(texts)}`", *shown, f"{errors[1] / errors[0]:.1f}"])
        target(f"The shares of {texts}", errors[1] / errors[0], 2, 10)
    return table(["Pipeline", "Our error, in points", "That of random draws", "Worth"], rows)


def overheads() -> str:
    model, images = ea.Backbone(RESNET, classifier=True), flowers(224)[0][::32]
    labels, text = model(images).argmax(1), "ResizedCrop(224), Rotate(15), ColorJitter(0.4, 0.4)"
    in_model: list[float] = []
    model.register_forward_pre_hook(lambda *_: in_model.append(-time.perf_counter()))
    model.register_forward_hook(lambda *_: in_model.append(time.perf_counter()))
    rows = []
    for function, targets in (
        (ea.expected_output, ()),
        (ea.expected_loss, (labels,)),
        (ea.sensitivity, (labels,)),
        (ea.fragility, (labels,)),
    ):
        call = partial(function, model, text, images, *targets, progress=False)
        call(views=1)  # which may load the kernels
        in_model.clear()
        overhead = timed(partial(call, views=16))[1] / sum(in_model) - 1
        rows.append([f"`{function.__name__}`", f"{overhead:.1%}"])
        target(f"10% over the overhead of {function.__name__}", 0.1 / overhead, 1, 10 / 3)
    return table(["Around ResNet-18, at 224 pixels", "Added to the model's time"], rows)


@torch.no_grad()
def added_memory() -> float:
    model, images = ea.Backbone(RESNET, classifier=True), flowers(128)[0][:2]
    labels = model(ea.ResizedCrop(128)(images.repeat(8, 1, 1, 1))).argmax(1)[:2]
    before = resident("VmHWM")
    ea.sensitivity(model, "ResizedCrop(128), Rotate(15)", images, labels, views=8)
    return resident("VmHWM") - before


def memory() -> str:
    added = 1000 * isolated(added_memory)[0]
    target("200 MB over the memory of sensitivity", 200 / max(added, 1))
    return (
        f"`sensitivity` of two photographs of 128 pixels, with 8 views, takes {added:.0f} MB more "
        "than ResNet-18 needs for those views."
    )


def picture() -> None:
    """For the manual: a model on patch features of scikit-learn's digits."""
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    model = ea.fit_linear(None, images[:1000], labels[:1000], features=ea.Patches())
    text = "Rotate(40), Zoom(0.4), GaussianNoise((0, 0.4))"
    found = ea.fragility(model.predict, text, images[-200:], labels[-200:])
    found.plot().savefig(ROOT / "docs" / "pictures" / "fragility.png", dpi=100)


@torch.no_grad()
def main(seed: int = 100) -> None:
    """The methods were developed with the seed 0."""
    torch.manual_seed(seed)
    publish("coverage", coverage(seed))
    publish("shares", worth_of_shares(seed))
    publish("diagnosis", machine("timm"), overheads(), memory())
    picture()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
