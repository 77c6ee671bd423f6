import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import exactaug as ea
from exactaug.sklearn import AugmentedRidge, AugmentedRidgeClassifier

X, Y = (part[:300] for part in load_digits(return_X_y=True))


@pytest.mark.slow
@parametrize_with_checks(
    [AugmentedRidge(), AugmentedRidgeClassifier(), AugmentedRidge(ea.GaussianNoise(0.01))]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("ours", "theirs", "y", "options"),
    [
        (AugmentedRidge, Ridge, Y, {}),
        (AugmentedRidge, Ridge, Y[:, None], {}),
        (AugmentedRidge, Ridge, np.stack([Y, Y**2], 1), {}),
        (AugmentedRidgeClassifier, RidgeClassifier, Y, {"class_weight": "balanced"}),
        (AugmentedRidgeClassifier, RidgeClassifier, np.where(Y > 4, "high", "low"), {}),
        (AugmentedRidgeClassifier, RidgeClassifier, np.stack([Y > 4, Y % 2], 1), {}),
    ],
)
def test_no_augmentation_is_scikit_learns_ridge(ours, theirs, y, options, intercept):
    found, expected = (
        kind(alpha=3.0, fit_intercept=intercept, **options).fit(X.astype(np.uint8), y, 1.0 + Y % 3)
        for kind in (ours, theirs)
    )
    assert found.coef_.shape == expected.coef_.shape
    assert found.predict(X).shape == expected.predict(X).shape
    assert_allclose(found.coef_, expected.coef_, atol=1e-8)
    assert_allclose(found.intercept_, expected.intercept_, atol=1e-8)
    assert found.score(X, y) == pytest.approx(expected.score(X, y))


def test_a_flip_is_ridge_on_both_copies():
    found = AugmentedRidgeClassifier("HorizontalFlip()", shape=(8, 8)).fit(X, Y)
    copies = np.vstack([X, X.reshape(-1, 8, 8)[..., ::-1].reshape(-1, 64)])
    expected = RidgeClassifier().fit(copies, np.tile(Y, 2), sample_weight=0.5)
    assert_allclose(found.decision_function(X), expected.decision_function(X), atol=1e-8)


def test_predictions_pass_through_the_pipeline_at_rest():
    found = AugmentedRidge("Normalize(3, 2), Crop(64)").fit(X, Y)
    assert_allclose(found.predict(X), Ridge().fit((X - 3) / 2, Y).predict((X - 3) / 2), atol=1e-8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*learnt little")
def test_grid_search_pandas_clone_and_pickle():
    table = pd.DataFrame(X).add_prefix("pixel")
    pipeline = make_pipeline(MaxAbsScaler(), AugmentedRidgeClassifier(shape=(1, 8, 8)))
    grid = {
        "augmentedridgeclassifier__alpha": [0.1, "auto"],
        "augmentedridgeclassifier__augmentation": [None, "Translate(6)", ea.CutMix(num_classes=2)],
    }
    search = GridSearchCV(
        clone(pipeline.set_output(transform="pandas")), grid, cv=2, error_score="raise"
    )
    search.fit(table, pd.Series(Y > 4))
    assert search.best_params_["augmentedridgeclassifier__augmentation"] != "Translate(6)"
    assert (pickle.loads(pickle.dumps(search)).predict(table) == search.predict(table)).all()


def test_a_wrong_shape_is_named():
    with pytest.raises(ea.DimensionMismatchError, match="64 features"):
        AugmentedRidge(shape=(1, 7, 7)).fit(X, Y)
