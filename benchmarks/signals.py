"""`Patches` on signals, beside the values themselves, PLS and MiniRocket.

MiniRocket and the UCR archive's series come from aeon, which `make bench` installs.
"""

import numpy as np
import torch
from aeon.datasets import load_arrow_head, load_gunpoint, load_osuleaf
from aeon.transformations.collection.convolution_based import MiniRocket
from copies import DRIFT, coffee_spectra, few_of_each
from harness import Labelled, machine, publish, table
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn.functional import one_hot

import exactaug as ea

SHIFT = "Translate(3, padding_mode='border')"


def score(outputs: Tensor | np.ndarray, targets: Tensor) -> float:
    return 100 * float((torch.as_tensor(outputs).argmax(1) == targets).double().mean())


def all_methods(pipeline: str, train: Labelled, test: Labelled, seed: int) -> list[float]:
    outputs = [
        ea.fit_linear(pipeline, *train, features=features).predict(test[0])
        for features in (ea.Patches(), None)
    ]
    x, x_test = (signals[:, 0].numpy() for signals, _ in (train, test))
    y = one_hot(train[1]).numpy()
    pls = GridSearchCV(
        PLSRegression(scale=False),
        {"n_components": range(1, min(10, len(x) // 2) + 1)},
        scoring="neg_mean_squared_error",
        cv=KFold(5, shuffle=True, random_state=seed),
    )
    rocket = MiniRocket(random_state=seed).fit(x)
    ridge = make_pipeline(StandardScaler(with_mean=False), RidgeCV(np.logspace(-3, 3, 10)))
    outputs.append(pls.fit(x[:, 0], y).predict(x_test[:, 0]))
    outputs.append(ridge.fit(rocket.transform(x), y).predict(rocket.transform(x_test)))
    return [score(each, test[1]) for each in outputs]


def row(
    name: str, seeds: int, pipeline: str, train: Labelled, test: Labelled | None, count: int
) -> list[str]:
    """`count` of each class are drawn from `train`. Without `test`, the others are scored."""

    def run(seed: int) -> list[float]:
        torch.manual_seed(seed)
        few, rest = (
            (train[0][rows], train[1][rows]) for rows in few_of_each(train[1], count, count)
        )
        return all_methods(pipeline, few, test or rest, seed)

    runs = np.array([run(seed) for seed in range(seeds)])
    figures = zip(runs.mean(0), runs.std(0, ddof=1) / seeds**0.5, strict=True)
    return [name, *(f"{mean:.1f} ± {error:.1f}" for mean, error in figures)]


def peers(seeds: int) -> str:
    rows = []
    for name, load in (
        ("ArrowHead", load_arrow_head),
        ("GunPoint", load_gunpoint),
        ("OSULeaf", load_osuleaf),
    ):
        splits = [
            (torch.tensor(x[:, None]), torch.tensor(np.unique(y, return_inverse=True)[1]))
            for x, y in map(load, ("train", "test"))
        ]
        rows.append(row(f"{name}, 5 a class", seeds, SHIFT, *splits, 5))
    rows.append(row("Coffee spectra, 2 a class", seeds, DRIFT, coffee_spectra(), None, 2))
    return table(["Percent right", "Patches", "No features", "PLS", "MiniRocket"], rows)


def main(seeds: int = 5) -> None:
    method = f"Means over {seeds} seeds, with standard errors. {machine('scikit-learn', 'aeon')}"
    publish("signals", peers(seeds), method)


if __name__ == "__main__":
    main()
