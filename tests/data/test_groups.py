"""Which samples the command takes to belong together."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import exactaug as ea
from exactaug._data.dataset import Request
from exactaug._data.loading import add_validation, load

pytestmark = pytest.mark.on_pixels

THREES = (np.arange(24) // 3).tolist()


def visits(path, **columns):
    values = np.random.default_rng(len(path.name)).random((24, 2))
    frame = pd.DataFrame(columns).assign(a=values[:, 0], b=values[:, 1])
    frame.assign(label=["case"] * 12 + ["control"] * 12).to_csv(path, index=False)
    return path


def groups_of(path, **request):
    groups = load(path, Request(needs_labels=True, **request)).train.groups
    return None if groups is None else groups.tolist()


@pytest.mark.parametrize("name", ["patient", "Subject No.", "specimen_id", "sample", "lesionID"])
@pytest.mark.parametrize("form", ["{}", "P{}"])
def test_a_repeated_identifier_is_a_group_and_no_feature(tmp_path, name, form):
    path = visits(tmp_path / "t.csv", id=range(24), **{name: [*map(form.format, THREES)]})
    dataset = load(path, Request(needs_labels=True))
    assert (dataset.columns, dataset.train.groups.tolist()) == (["a", "b"], THREES)
    assert dataset.grouped_by == name
    ungrouped = load(path, Request(groups="none"))
    assert (ungrouped.columns, ungrouped.train.groups) == (["a", "b"], None)


def test_the_command_says_how_it_grouped(run, tmp_path):
    path = visits(tmp_path / "t.csv", patient=THREES)
    assert "grouped by patient" in run("fit", path, "--balanced")
    assert "grouped by" not in run("fit", path, "--groups", "none")


def test_which_column_groups(tmp_path):
    sixes, path = [at // 2 for at in THREES], tmp_path / "t.csv"
    assert groups_of(visits(path, specimen=THREES, patient=sixes)) == sixes
    assert groups_of(visits(path, class_id=[at // 4 for at in THREES], patient_age=THREES)) is None
    dataset = load(visits(path, day=THREES), Request(groups="Day"))
    assert (dataset.columns, dataset.train.groups.tolist()) == (["a", "b"], THREES)
    for groups in ("ward", "subfolder"):
        with pytest.raises(ea.ExactAugError, match=f"--groups is {groups}"):
            groups_of(path, groups=groups)
    merged = [at // 3 if at % 3 == 0 else "" for at in range(24)]
    with pytest.raises(ea.ExactAugError, match=r"Row 3 .* has no patient"):
        groups_of(visits(path, patient=merged))


def test_groups_are_numbered_over_all_the_splits(tmp_path):
    visits(tmp_path / "train.csv", patient=[f"{at:03}" for at in range(24)])
    visits(tmp_path / "test.csv", patient=range(20, 44))
    dataset = load(tmp_path, Request())
    add_validation(dataset, visits(tmp_path / "others.csv", patient=range(40, 64)), Request())
    for split, first in zip(dataset.splits, (0, 20, 40), strict=True):
        assert split.groups.tolist() == list(range(first, first + 24))


def pictures(root, folders):
    names = [f"{folder}/{at}.png" for at, folder in enumerate(folders)]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(root / name)
    return names


@pytest.mark.parametrize(
    ("folders", "option", "groups"),
    [
        ("a/p a/p/x a/q b/q b/r b/s", None, [0, 0, 1, 1, 2, 3]),
        ("a/p a/p a/q b/q b/r b/s", "none", None),
        ("a/p a/p b/q b/q", None, None),
        ("a a/p a/p b/q b/q", "subfolder", [0, 1, 1, 2, 2]),
    ],
)
def test_the_subfolders_of_a_class(tmp_path, folders, option, groups):
    pictures(tmp_path, folders.split())
    assert groups_of(tmp_path, groups=option) == groups


def test_a_table_of_labels_gives_the_groups_of_pictures(tmp_path):
    names = pictures(tmp_path, ["flat"] * 6)
    table = pd.DataFrame({"file": names, "patient": [7, 7, 3, 3, 5, 5], "kind": list("aabbab")})
    table[::-1].to_excel(tmp_path / "labels.xlsx", index=False)
    assert groups_of(tmp_path / "flat", labels=tmp_path / "labels.xlsx") == [0, 0, 1, 1, 2, 2]
