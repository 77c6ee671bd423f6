"""How the variance of a loss and of its gradient falls with the batch and with the views."""

from collections.abc import Callable
from functools import partial

import numpy as np
import small_network
import torch
from harness import arrays, publish, table
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

import exactaug as ea

from .charts import band, panels, save

AUGMENT = ea.Affine(15, translate_px=2, scale=0.1)
VIEWS, BATCHES, REPEATS, SEEDS = [1, 2, 4, 8], [8, 32, 128], 12, 2
STAGES = {"early": 10, "late": 400}


def info_nce(first: Tensor, second: Tensor) -> Tensor:
    return cross_entropy(normalize(first) @ normalize(second).T / 0.2, torch.arange(len(first)))


def supervised(model: nn.Module, images: Tensor, labels: Tensor, views: int = 1) -> Tensor:
    return ea.expected_loss(model, AUGMENT, images, labels, views=views)


def contrastive(model: nn.Module, images: Tensor, labels: Tensor, views: int = 1) -> Tensor:
    return ea.expected_pair_loss(model, AUGMENT, images, loss=info_nce, views=views)


def variances(model: nn.Module, losses: Callable[[], Tensor]) -> np.ndarray:
    """Of the loss, and summed over the gradient's entries."""
    rows = []
    for _ in range(REPEATS):
        gradients = torch.autograd.grad(loss := losses(), list(model.parameters()))
        rows.append(torch.cat([loss.detach()[None], *[each.flatten() for each in gradients]]))
    spread = torch.stack(rows).var(0)
    return np.array([spread[0], spread[1:].sum()])


def slope(sizes: list[int], runs: np.ndarray) -> str:
    powers = np.polyfit(np.log(sizes), np.log(runs.mean(0)), 1)[0]
    return ", ".join(f"{each:.1f}" for each in powers).replace("-", "−")


def main() -> None:
    (figure, axes), rows, data = panels(2), [], arrays("mnist")

    def batch(size: int) -> tuple[Tensor, Tensor]:
        chosen = torch.randint(len(data[0]), (size,))
        return data[0][chosen] / 255, data[1][chosen]

    def fresh(loss: Callable[..., Tensor], model: nn.Module, size: int, views: int) -> Tensor:
        return loss(model, *batch(size), views)

    for loss in (supervised, contrastive):
        for stage, steps in STAGES.items():
            of_views, of_batch, of_both = [], [], []
            for seed in range(SEEDS):
                model, fixed = small_network.trained(seed, data, steps, loss), batch(32)
                of_views.append([variances(model, partial(loss, model, *fixed, v)) for v in VIEWS])
                of_batch.append(
                    [variances(model, partial(fresh, loss, model, b, 1)) for b in BATCHES]
                )
                of_both.append(variances(model, partial(fresh, loss, model, 32, VIEWS[-1])))
            of_views, of_batch, name = (
                np.array(of_views),
                np.array(of_batch),
                f"{loss.__name__}, {stage}",
            )
            left = np.mean(of_both, 0) / of_batch[:, 1].mean(0)
            shown = ", ".join(f"{each:.0%}" for each in left)
            rows.append(
                [name.capitalize(), slope(VIEWS, of_views), slope(BATCHES, of_batch), shown]
            )
            band(axes[0], VIEWS, of_views[..., 1] / of_views[:, :1, 1], name)
            band(axes[1], BATCHES, of_batch[..., 1] / of_batch[:, :1, 1], name)
    titles = (
        ("The same 32 images", "views of each"),
        ("Fresh images, one view", "images in a batch"),
    )
    for each, sizes, (title, label) in zip(axes, (VIEWS, BATCHES), titles, strict=True):
        each.plot(sizes, sizes[0] / np.array(sizes), "--", color="grey", label="1/n")
        each.set(
            xscale="log",
            yscale="log",
            xlabel=label,
            ylabel="the gradient's relative variance",
            title=title,
        )
        each.set_xticks(sizes, map(str, sizes))
        each.minorticks_off()
    axes[0].legend(frameon=False, fontsize=8)
    save(figure, "loss-noise")
    header = [
        "Loss",
        "Power of the views",
        "Power of the batch",
        "Left by 8 views, on fresh batches",
    ]
    publish("loss-noise", table(header, rows))


if __name__ == "__main__":
    main()
