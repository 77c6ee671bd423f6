"""One random view a step against several, when the network sees as many images in all."""

from functools import partial

import numpy as np
from harness import arrays, publish, table
from small_network import accuracy, plain_loss, trained

import exactaug as ea

from .charts import band, panels, save, with_error

AUGMENT, VIEWS, SEEDS = ea.Affine(15, translate_px=2, scale=0.1), [1, 2, 4, 8, 16], 5
STEPS, BATCH = 1200, 64


def main() -> None:
    train, test = tuple(part[:1000] for part in arrays("mnist")), arrays("mnist", "test")

    def scores(objective: object, steps: int, batch: int) -> list[float]:
        return [
            100 * accuracy(trained(seed, train, steps, objective, batch), test)
            for seed in range(SEEDS)
        ]

    (figure, axes), rows, plain = panels(2), [], scores(plain_loss, STEPS, BATCH)
    for each, saving in zip(axes, ("Fewer steps", "Fewer images a step"), strict=True):
        for method in ("random", "sobol"):
            runs = []
            for views in VIEWS:
                loss = partial(ea.expected_loss, method=method, views=views)
                budget = (
                    (STEPS // views, BATCH) if saving == "Fewer steps" else (STEPS, BATCH // views)
                )
                runs.append(
                    scores(lambda model, x, y, loss=loss: loss(model, AUGMENT, x, y), *budget)
                )
            band(each, VIEWS, np.transpose(runs), method)
            rows.append([saving, method, *map(with_error, runs)])
        each.axhline(np.mean(plain), color="grey", linestyle="--", label="no augmentation")
        each.set(
            xscale="log", xlabel="views of each image", ylabel="test accuracy, %", title=saving
        )
        each.set_xticks(VIEWS, map(str, VIEWS))
        each.minorticks_off()
    axes[0].legend(frameon=False)
    save(figure, "views-per-step")
    figures = table(["Paid for by", "Views", *VIEWS], rows)
    publish(
        "views-per-step",
        figures,
        f"With no augmentation: {with_error(plain)}%.",
    )


if __name__ == "__main__":
    main()
