"""Loss variance and saliency alignment over training."""

import numpy as np
import torch
from harness import arrays, publish, table
from small_network import accuracy, build, plain_loss, steps

import exactaug as ea

from .charts import band, panels, save, with_error

AUGMENT, CHECKS, SEEDS, PENALTY = ea.Rotate(15), [10, 25, 50, 100, 200, 400], 3, 0.05
OBJECTIVES = {
    "no augmentation": plain_loss,
    "tangent penalty": lambda model, x, y: (
        plain_loss(model, x, y)
        + PENALTY * ea.tangent_penalty(model, AUGMENT, x, at="image", rtol=0.1).mean()
    ),
    "one random view": lambda model, x, y: plain_loss(model, AUGMENT(x), y),
}


def main() -> None:
    train, test = tuple(part[:1000] for part in arrays("mnist")), arrays("mnist", "test")
    (figure, axes), rows = panels(2), []
    for name, objective in OBJECTIVES.items():
        runs, accuracies = [], []
        for seed in range(SEEDS):
            model, history = build(seed), []
            for taken in steps(model, train, objective):
                if taken in CHECKS:
                    found = ea.sensitivity(
                        model, AUGMENT, test[0][:200], test[1][:200], views=32, rtol=0.01
                    )
                    history.append([found.loss_variance.mean(), found.alignment.nanmean()])
                if taken == CHECKS[-1]:
                    break
            runs.append(history)
            accuracies.append(100 * accuracy(model, test))
        variances, alignments = np.array(runs).transpose(2, 0, 1)
        band(axes[0], CHECKS, variances, name)
        band(axes[1], CHECKS, alignments, name)
        rows.append(
            [
                name,
                with_error(variances[:, -1], ".3f"),
                with_error(alignments[:, -1], ".4f"),
                with_error(accuracies),
            ]
        )
    for each, title in zip(
        axes, ("Variance of the loss", "Alignment of the saliency"), strict=True
    ):
        each.set(xscale="log", xlabel="training steps", title=title, ylim=(0, None))
    axes[0].legend(frameon=False)
    save(figure, "alignment")
    header = ["Training", "Loss variance", "Alignment", "Test accuracy, %"]
    publish("alignment", table(header, rows))


if __name__ == "__main__":
    with torch.no_grad():
        main()
