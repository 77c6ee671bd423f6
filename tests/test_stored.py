"""What a release stored opens whole, and what is stored now names only public classes."""

import io
import json
import pickle
import zipfile
from functools import cache

import numpy as np
import pytest
import torch
from support import ROOT, run_python
from support.stored import DATA, MODEL_FILES, SETTINGS, leaves

import exactaug as ea

FIXTURES, RELEASES = ROOT / "tests" / "fixtures", ("c01007a", "cb743b1", "bfde791")
PICKLES = {}
for release in RELEASES:
    with zipfile.ZipFile(FIXTURES / release / "pickles.zip") as file:
        PICKLES |= {(release, name): file.read(name) for name in file.namelist()}
# In its second sample, bfde791 also kept an object whose mask lies just outside the crop, though
# the same stages one after another did not. All that comes before that sample is compared.
WITH_A_SLIVER = (
    "a draw of Mosaic(5, 0.8, num_classes=3), Affine(9, scale=0.3), CenterCrop(6), "
    "HorizontalFlip() for batch"
)
# scikit-learn warns of a pickle from any other version of itself.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@cache
def records(release):
    with np.load(FIXTURES / release / "results.npz") as file:
        arrays = dict(file)
    return json.loads(arrays.pop("index").item()), arrays


def assert_alike(result, names, numbers, on_patches=False):
    found = list(leaves(result))
    assert [what for what, _ in found] == names
    recorded = np.split(numbers, np.cumsum([len(values) for _, values in found])[:-1])
    for (what, values), old in zip(found, recorded, strict=True):
        # A byte on a tie may round either way.
        close = 2e-6 if "float32" in what else 1 if "uint8" in what else 1e-10
        if on_patches and "float" in what:  # they are sums in float32, in the processor's order
            close = 1e-5
        scale = 1 if "int" in what else np.abs(old).max(initial=1)
        np.testing.assert_allclose(values, old, rtol=0, atol=close * scale, err_msg=what)
        assert "uint8" not in what or (values != old).mean() <= 0.02, what


@torch.no_grad()
def assert_whole(release, name, loaded):
    make, use = (SETTINGS | DATA | MODEL_FILES)[name]
    if name in SETTINGS:
        names, numbers = zip(*leaves(use(make())), strict=True)
        assert_alike(use(loaded), list(names), np.concatenate(numbers))
        return
    result, (names, numbers) = use(loaded), (each[name] for each in records(release))
    if name == WITH_A_SLIVER:
        assert result[3][1]["labels"].tolist() == [1, 2, 0]
        result = (*result[:3], result[3][:1])
        found = [values for _, values in leaves(result)]
        names, numbers = names[: len(found)], numbers[: sum(map(len, found))]
    assert_alike(result, names, numbers, "patches" in name.lower())


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("exactaug") and "._" in module), (module, name)
        return super().find_class(module, name)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), PICKLES)
def test_old_pickles_open_whole_and_pickle_again_by_public_names(release, name):
    loaded = pickle.loads(PICKLES[release, name])
    again = PublicOnly(io.BytesIO(pickle.dumps(loaded))).load()
    for each in (again, loaded):
        assert_whole(release, name, each)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_a_stage_that_was_used_pickles_nothing_that_it_derived(name):
    make, use = SETTINGS[name]
    with torch.no_grad():
        use(made := make())
    assert type(PublicOnly(io.BytesIO(pickle.dumps(made))).load()) is type(made)


@pytest.mark.parametrize("release", RELEASES[1:])
@pytest.mark.parametrize("name", MODEL_FILES)
def test_model_files_of_formats_2_and_3(release, name):
    assert_whole(release, name, ea.LinearModel.load(FIXTURES / release / name))


@pytest.mark.parametrize("release", RELEASES)
def test_a_saved_mix_output_loads_with_weights_only(release, tmp_path):
    loaded = torch.load(FIXTURES / release / "mix_output.pt", weights_only=True)
    torch.save(loaded, tmp_path / "again.pt")
    for each in (loaded, torch.load(tmp_path / "again.pt", weights_only=True)):
        assert_whole(release, "MixOutput", each)


FRESH = """
import pickle, sys, zipfile
assert "exactaug" not in sys.modules
with zipfile.ZipFile(sys.argv[1]) as file:
    print(len([pickle.loads(file.read(name)) for name in reversed(file.namelist())]))
"""


@pytest.mark.slow
def test_old_pickles_open_in_an_interpreter_that_has_not_imported_exactaug():
    found = run_python(
        "-c", FRESH, FIXTURES / "cb743b1/pickles.zip", PYTHONPATH=str(ROOT / "tests")
    )
    assert int(found) == sum(release == "cb743b1" for release, _ in PICKLES)
