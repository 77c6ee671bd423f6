"""Tell a coffee's origin from its infrared spectrum, with two labelled spectra of each.

The augmentation is what differs between two measurements of one coffee: a shift, a gain and a
baseline. The 60 spectra ship with chemotools.
"""

import numpy as np
from chemotools.datasets import load_coffee
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score

from exactaug.sklearn import AugmentedRidgeClassifier

DRIFT = "Translate(1, padding_mode='border'), Brightness(0.05), Baseline(0.02, degree=1)"


def main() -> list[float]:
    spectra, origins = load_coffee()
    splits, accuracies = StratifiedShuffleSplit(5, train_size=6, random_state=0), []
    for augmentation in (None, DRIFT):
        model = AugmentedRidgeClassifier(augmentation, alpha=1e-4)
        accuracies.append(np.mean(cross_val_score(model, spectra, origins.squeeze(), cv=splits)))
        print(f"{accuracies[-1]:6.1%} right with {augmentation}")
    return accuracies


if __name__ == "__main__":
    main()
