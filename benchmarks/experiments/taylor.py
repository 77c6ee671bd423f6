"""The Taylor form of the loss against its integral, as the augmentation grows."""

import numpy as np
import torch
from harness import arrays, publish, table
from small_network import trained

import exactaug as ea

from .charts import band, panels, save, with_error

DEGREES, SEEDS = [2, 5, 10, 15, 30], 3
FAMILIES = {
    "rotation": ea.Rotate,
    "rotation, shift and zoom": lambda d: ea.Affine(d, translate_px=2 * d / 15, scale=0.1 * d / 15),
}


@torch.no_grad()
def main() -> None:
    data = tuple(part[:200] for part in arrays("mnist", "test"))
    models = [trained(seed, arrays("mnist")) for seed in range(SEEDS)]
    (figure, axes), rows = panels(2), []
    for each, (name, family) in zip(axes, FAMILIES.items(), strict=True):

        def losses(family=family, **options: object) -> np.ndarray:
            return np.array(
                [
                    [ea.expected_loss(model, family(d), *data, **options) for d in DEGREES]
                    for model in models
                ]
            )

        truth = losses(method="quadrature", views=512)
        for at in ("mean", "image"):
            ratios = losses(method="taylor", at=at, rtol=0.05) / truth
            band(each, DEGREES, ratios, f'at="{at}"')
            rows.append([name, at, *(with_error(column, ".2f") for column in ratios.T)])
        each.axhline(1, color="grey", linestyle="--")
        each.set(xlabel="± degrees", ylabel="Taylor loss / true loss", title=name.capitalize())
        each.legend(frameon=False)
    save(figure, "taylor")
    header = ["Augmentation", "Jacobian at", *(f"±{d}°" for d in DEGREES)]
    publish("taylor", table(header, rows))


if __name__ == "__main__":
    main()
