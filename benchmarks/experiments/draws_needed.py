"""How many random draws give an image's mean, and its mean loss, to 1%?"""

import torch
from harness import arrays, publish, table
from small_network import trained
from torch.nn.functional import cross_entropy

import exactaug as ea

from .charts import band, panels, save

PIPELINES = ["Rotate(5)", "Rotate(15)", "Translate(2)", "Affine(15, translate_px=2, scale=0.1)"]
COUNTS, SEEDS = [1, 4, 16, 64, 256], 3


@torch.no_grad()
def main() -> None:
    images, labels = (part[:100] for part in arrays("mnist", "test"))
    images, models = images / 255, [trained(seed, arrays("mnist")) for seed in range(SEEDS)]
    (figure, axes), rows = panels(2), []
    for text in PIPELINES:
        aug, mean = ea.parse(text), ea.expected_output(torch.nn.Flatten(), text, images, views=2048)
        needed = [ea.samples_needed(aug, images, max_nodes=1024).float(), []]
        errors = [[], []]
        for model in models:
            needed[1].append(
                ea.samples_needed(aug, images, model=model, targets=labels, views=1024)
            )
            loss = ea.expected_loss(
                model, aug, images, labels, method="quadrature", views=2048, reduction="none"
            )
            draws = [aug(images) for _ in range(COUNTS[-1])]
            losses = [
                cross_entropy(model(draw), labels, reduction="none")[:, None] for draw in draws
            ]
            for found, values, truth in (
                (errors[0], draws, mean),
                (errors[1], losses, loss[:, None]),
            ):
                gaps = [torch.stack(values[:count]).mean(0).flatten(1) - truth for count in COUNTS]
                found.append([(gap.norm(dim=1) / truth.norm(dim=1)).median() for gap in gaps])
        for each, runs in zip(axes, errors, strict=True):
            band(each, COUNTS, runs, text)
        shares = torch.tensor([0.1, 0.5, 0.9])
        spans = [each.quantile(shares) for each in (needed[0], torch.cat(needed[1]).float())]
        rows.append(
            [f"`{text}`", *(f"{mid:,.0f} ({low:,.0f} to {high:,.0f})" for low, mid, high in spans)]
        )
    for each, title in zip(axes, ("The mean image", "The mean loss"), strict=True):
        each.axhline(0.01, color="grey", linestyle="--")
        each.set(
            xscale="log", yscale="log", xlabel="draws", ylabel="median relative error", title=title
        )
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    save(figure, "draws-needed")
    publish(
        "draws-needed",
        table(["Augmentation", "For the image", "For the loss"], rows),
    )


if __name__ == "__main__":
    main()
