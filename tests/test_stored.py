"""What a release stored opens whole."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from support import ROOT, relative_error
from support.released import leaves
from support.stored import MODEL_FILES, OBJECTS

import exactaug as ea

FOLDER = ROOT / "tests" / "fixtures" / "cb743b1"
with np.load(FOLDER / "results.npz") as file:
    ARRAYS = dict(file)
INDEX = json.loads(ARRAYS.pop("index").item())
with zipfile.ZipFile(FOLDER / "pickles.zip") as file:
    PICKLES = {name: file.read(name) for name in file.namelist()}


def assert_as_released(name, result):
    found = list(leaves(result))
    assert [what for what, _, _ in found] == [what for what, _ in INDEX[name]]
    recorded = np.split(ARRAYS[name], np.cumsum([len(numbers) for _, numbers, _ in found])[:-1])
    for (what, numbers, error), (_, stated), old in zip(found, INDEX[name], recorded, strict=True):
        if stated:
            assert relative_error(numbers, old) <= stated + error, what
        else:
            # A byte on a tie may round either way.
            close = 2e-6 if "float32" in what else 1 if "uint8" in what else 1e-10
            scale = 1 if "int" in what else np.abs(old).max(initial=1)
            np.testing.assert_allclose(numbers, old, rtol=0, atol=close * scale, err_msg=what)
            assert "uint8" not in what or (numbers != old).mean() <= 0.02, what


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", OBJECTS)
def test_old_pickles_work_and_pickle_again(name):
    loaded = pickle.loads(PICKLES[name])
    for each in (pickle.loads(pickle.dumps(loaded)), loaded):
        assert_as_released(name, OBJECTS[name][1](each))


@pytest.mark.parametrize("name", MODEL_FILES)
def test_model_files(name):
    assert_as_released(name, MODEL_FILES[name][1](ea.LinearModel.load(FOLDER / name)))
