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
SUBJECTS = np.arange(30).repeat(3)


def visits(path, **columns):
    values = np.random.default_rng(len(path.name)).random((24, 2))
    frame = pd.DataFrame(columns).assign(a=values[:, 0], b=values[:, 1])
    frame.assign(label=["case"] * 12 + ["control"] * 12).to_csv(path, index=False)
    return path


def groups_of(path, **request):
    groups = load(path, Request(needs_labels=True, **request)).train.groups
    return None if groups is None else groups.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patient", "Subject No.", "specimen_id", "sample", "lesionID"])
@pytest.mark.parametrize("form", ["{}", "P{}"])
def test_a_repeated_identifier_is_a_group_and_no_feature(tmp_path, name, form):
    path = visits(tmp_path / "t.csv", id=range(24), **{name: [*map(form.format, THREES)]})
    dataset = load(path, Request(needs_labels=True))
    assert (dataset.columns, dataset.train.groups.tolist()) == (["a", "b"], THREES)
    assert dataset.grouped_by == [name]
    ungrouped = load(path, Request(groups=["none"]))
    assert (ungrouped.columns, ungrouped.train.groups) == (["a", "b"], None)


def test_the_command_says_how_it_grouped(run, tmp_path):
    path = visits(tmp_path / "t.csv", patient=THREES)
    assert "grouped by patient" in run("fit", path, "--balanced")
    assert "grouped by" not in run("fit", path, "--groups", "none")


def test_which_column_groups(tmp_path):
    sixes, path = [at // 2 for at in THREES], tmp_path / "t.csv"
    assert groups_of(visits(path, specimen=THREES, patient=sixes)) == sixes
    assert groups_of(visits(path, class_id=[at // 4 for at in THREES], patient_age=THREES)) is None
    dataset = load(visits(path, day=THREES), Request(groups=["Day"]))
    assert (dataset.columns, dataset.train.groups.tolist()) == (["a", "b"], THREES)
    for groups in ("ward", "subfolder"):
        with pytest.raises(ea.ExactAugError, match=f"--groups is {groups}"):
            groups_of(path, groups=[groups])
    merged = [at // 3 if at % 3 == 0 else "" for at in range(24)]
    assert groups_of(visits(path, patient=merged)) == THREES
    with pytest.raises(ea.ExactAugError, match=r"no patient in row 2 \(index 0\)"):
        groups_of(visits(path, patient=merged[::-1]))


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
    assert groups_of(tmp_path, groups=option and [option]) == groups


def test_a_table_of_labels_gives_the_groups_of_pictures(tmp_path):
    names = pictures(tmp_path, ["flat"] * 6)
    table = pd.DataFrame({"file": names, "patient": [7, 7, 3, 3, 5, 5], "kind": list("aabbab")})
    table[::-1].to_excel(tmp_path / "labels.xlsx", index=False)
    assert groups_of(tmp_path / "flat", labels=tmp_path / "labels.xlsx") == [0, 0, 1, 1, 2, 2]


def replicates(path, **columns):
    """Thirty subjects in triplicate, whose labels are arbitrary."""
    random = np.random.default_rng(0)
    values = random.normal(size=(30, 15))[SUBJECTS] + random.normal(0, 0.4, (90, 15))
    frame = pd.DataFrame(columns).join(pd.DataFrame(values).add_prefix("m"))
    frame.assign(label=np.array([*"ab"])[SUBJECTS % 2]).to_csv(path, index=False)
    return load(path, Request(needs_labels=True))


@pytest.mark.parametrize("names", [101 + SUBJECTS, [f"x{each}" for each in SUBJECTS]])
def test_the_data_finds_the_group_whatever_it_is_called(names, tmp_path):
    rivals = {"replicate_id": np.arange(90) % 3, "rack": [f"r{at % 9}" for at in range(90)]}
    dataset = replicates(tmp_path / "t.csv", case=names, **rivals)
    assert (dataset.grouped_by, len(dataset.columns)) == (["case"], 15)
    assert dataset.train.groups.tolist() == SUBJECTS.tolist()


def test_a_subjects_age_stays_a_feature(tmp_path):
    dataset = replicates(tmp_path / "t.csv", patient=TAGS[SUBJECTS], age=20 + SUBJECTS)
    assert (dataset.grouped_by, dataset.columns[0]) == (["patient"], "age")


def test_a_dose_is_no_subject(tmp_path):
    random, doses = np.random.default_rng(0), np.arange(12).repeat(5)
    frame = pd.DataFrame({"dose": doses, "x": doses**2, "y": doses + random.normal(0, 0.3, 60)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    dataset = load(tmp_path / "t.csv", Request())
    assert (dataset.columns, dataset.grouped_by) == (["dose", "x"], [])


def test_several_columns_link_the_samples_or_else_name_them_together(tmp_path):
    path, pairs = tmp_path / "t.csv", np.arange(24) // 2
    visits(path, home=THREES, twin=pairs)
    assert groups_of(path, groups=["home", "twin"]) == (np.arange(24) // 6).tolist()
    visits(path, plot=pairs // 3, plant=pairs % 3)
    assert groups_of(path, groups=["plot", "plant"]) == pairs.tolist()


def named_pictures(root, names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(4, 4), dtype=np.uint8)
        Image.fromarray(pixels).save(root / name)


def members(dataset):
    groups = pd.Series(dataset.train.names).groupby(dataset.train.groups.numpy())
    return {frozenset(names) for _, names in groups}


@pytest.mark.parametrize(
    "forms",
    [
        ("leaf{}", "leaf{}_turned", "leaf{} (2)"),
        ("{}_jpg.rf.3fa9", "{}_jpg.rf.b077"),
        ("P{}a", "P{}b"),
        ("IMG_d{}", "IMG_d{}_flip", "IMG_d{}_zoom1", "IMG_d{}_zoom2"),
        ("scan{}", "flipped_scan{}"),
    ],
)
def test_a_repeated_stem_of_file_names_is_a_group(forms, tmp_path):
    families = [[f"{'ab'[n % 2]}/{form.format(n)}.png" for form in forms] for n in range(12)]
    named_pictures(tmp_path, [name for family in families for name in family])
    assert members(load(tmp_path, Request())) == set(map(frozenset, families))
    assert groups_of(tmp_path, groups=["none"]) is None


def test_counters_in_file_names_are_no_groups_and_cost_no_test_samples(tmp_path):
    splits = ("train", "test")
    named_pictures(
        tmp_path, [f"{s}/{k}/{k}_{n}.png" for s in splits for k in "ab" for n in range(12)]
    )
    assert groups_of(tmp_path) is None


def test_a_pattern_takes_the_group_from_the_path(tmp_path):
    named_pictures(tmp_path, [f"{'ab'[n % 2]}/{n}-who{n // 4}.png" for n in range(8)] + ["a/x.png"])
    dataset = load(tmp_path, Request(groups_from=r"who(\d)"))
    assert sorted(map(len, members(dataset))) == [1, 4, 4]
    assert any("nothing in 1 name" in note for note in dataset.notes)
    for pattern, fault in (("(", "no regular expression"), ("nobody", "finds nothing")):
        with pytest.raises(ea.InvalidArgumentError, match=fault):
            load(tmp_path, Request(groups_from=pattern))


TAGS = np.random.default_rng(1).permutation(9000)[:30]


@pytest.mark.parametrize(
    ("names", "features"),
    [
        (SUBJECTS, 16),
        ([str(each) * (at % 3 == 0) for at, each in enumerate(SUBJECTS)], 16),
        (TAGS[SUBJECTS], 17),
        ([f"M{each}_rep{at % 3}" for at, each in enumerate(SUBJECTS)], 16),
    ],
    ids=["sorted", "merged", "tags", "suffixes"],
)
def test_subjects_are_found_behind_another_column(names, features, tmp_path):
    dataset = replicates(tmp_path / "t.csv", sex=SUBJECTS // 15, cow=names)
    assert (len(dataset.columns), dataset.train.groups.tolist()) == (features, SUBJECTS.tolist())


def test_the_stem_of_an_identifier_is_noted_and_can_be_stated(tmp_path):
    dataset = replicates(tmp_path / "t.csv", name=[f"M{s}_{at}" for at, s in enumerate(SUBJECTS)])
    assert not dataset.grouped_by
    assert "(M0 for M0_0)" in dataset.caveats[0]
    assert groups_of(tmp_path / "t.csv", groups_from=r"M\d+") == SUBJECTS.tolist()
