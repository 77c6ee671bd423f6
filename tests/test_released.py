"""Whatever was released still works: its signatures, its results and its pickles."""

import json
import pickle
import zipfile
from functools import cache

import numpy as np
import pytest
import torch
from support import ROOT, relative_error, run_python
from support.released import FOLDER, OBJECTS, PIPELINES, RESULTS, leaves, signatures

import exactaug as ea
from exactaug._moments.views import cube

SIGNATURES = json.loads((FOLDER / "signatures.json").read_text())
with np.load(FOLDER / "results.npz") as file:
    ARRAYS = dict(file)
INDEX = json.loads(ARRAYS.pop("index").item())
with zipfile.ZipFile(FOLDER / "pickles.zip") as file:
    PICKLES = {name: file.read(name) for name in file.namelist()}
current_signatures = cache(signatures)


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


def test_every_record_is_checked():
    assert set(PICKLES) == set(OBJECTS)
    assert set(INDEX) == set(OBJECTS) | set(RESULTS)
    stages = {name.split(".")[1] for name in SIGNATURES if name.endswith(".draw")}
    held = {type(part).__name__ for make, _ in PIPELINES.values() for part in make().modules()}
    assert stages <= held


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures_only_gain_optional_parameters(name):
    old, new = SIGNATURES[name], current_signatures()[name]
    if old is None:
        return
    # An option that was required may gain a default.
    required = {name for name, kind, default in old if kind == "option" and default is None}
    new = [[name, kind, None if name in required else default] for name, kind, default in new]
    positional = [each for each in old if "POSITIONAL" in each[1]]
    assert new[: len(positional)] == positional
    assert all(each in new for each in old)
    added = [each for each in new if each not in old]
    assert all(default is not None or kind.startswith("VAR") for _, kind, default in added)


def test_errors_are_value_errors():
    errors = [getattr(ea, name) for name in ea.__all__ if name.endswith("Error")]
    assert issubclass(ea.ExactAugError, ValueError)
    assert all(issubclass(error, ea.ExactAugError) for error in errors)


@pytest.mark.parametrize("name", RESULTS)
def test_results(name, monkeypatch):
    # The points of a design come from an optimiser that turns one last bit into 1e-4, so they
    # differ between processors. These are the ones that the record was made with.
    monkeypatch.setattr(cube, "_optimised", lambda *size: np.load(FOLDER / "design.npy"))
    assert_as_released(name, RESULTS[name]())


@pytest.mark.parametrize("name", OBJECTS)
def test_new_objects(name):
    make, use = OBJECTS[name]
    assert_as_released(name, use(make()))


# scikit-learn warns of a pickle from any other version of itself.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", OBJECTS)
def test_old_pickles_work_and_pickle_again(name):
    (make, use), loaded = OBJECTS[name], pickle.loads(PICKLES[name])
    for each in (pickle.loads(pickle.dumps(loaded)), loaded):
        assert type(each) is type(make())
        assert_as_released(name, use(each))


def test_a_saved_mix_output_loads_with_weights_only(tmp_path):
    loaded = torch.load(FOLDER / "mix_output.pt", weights_only=True)
    torch.save(loaded, tmp_path / "again.pt")
    for each in (loaded, torch.load(tmp_path / "again.pt", weights_only=True)):
        assert type(each) is ea.MixOutput
        assert_as_released("MixOutput", each)


FRESH = """
import pickle, sys, zipfile
import torch
assert "exactaug" not in sys.modules
with zipfile.ZipFile(sys.argv[1] + "/pickles.zip") as file:
    loaded = {name: pickle.loads(file.read(name)) for name in file.namelist()}
saved = torch.load(sys.argv[1] + "/mix_output.pt", weights_only=True)
from test_released import OBJECTS, assert_as_released
assert_as_released("MixOutput", saved)
for name, each in loaded.items():
    assert_as_released(name, OBJECTS[name][1](each))
"""


def test_old_pickles_work_in_an_interpreter_that_has_not_imported_exactaug():
    run_python("-c", FRESH, FOLDER, PYTHONPATH=str(ROOT / "tests"))
