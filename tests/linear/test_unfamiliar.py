"""Samples that are unlike the training set, and labels that are likely wrong."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import ROOT, digits, seeded

import exactaug as ea
from exactaug._linear import familiarity


def clusters(count, size, seed):
    labels = torch.arange(count) % 3
    rows = torch.randn(count, 1, 1, size, dtype=torch.float64, generator=seeded(seed))
    rows[torch.arange(count), 0, 0, labels] += 6
    return rows, labels


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "size", "options"),
    [(300, 4, {}), (45, 20, {}), (300, 4, {"ridge": 1.0}), (120, 2000, {})],
)
def test_about_one_ordinary_sample_in_fifty_is_marked_and_every_stranger(count, size, options):
    rates = []
    for seed in range(6):
        model = ea.fit_linear(None, *clusters(count, size, seed), **options)
        fresh = clusters(500, size, 100 + seed)[0]
        rates.append(float(model.unfamiliar(fresh).double().mean()))
    assert 0.004 < np.mean(rates) < 0.04
    assert model.unfamiliar(fresh - 5).all()


def share_marked(make, fits, **options):
    """Of fresh samples, over so many training sets. `make` gives both from a generator."""
    shares = []
    for seed in range(fits):
        rows, fresh = (
            torch.tensor(each)[:, None, None] for each in make(np.random.default_rng(seed))
        )
        model = ea.fit_linear(None, rows, rows[:, 0, 0, 0], **options)
        shares.append(float(model.unfamiliar(fresh).double().mean()))
    return np.mean(shares)


@pytest.mark.parametrize(("count", "rate"), [(20, 0.025), (60, 0.02)])
def test_a_few_skewed_distances_give_nearly_the_same_rate(count, rate):
    """The largest of a few also estimates their scale, which the rule leaves out of account."""
    distances = np.random.default_rng(0).exponential(size=(1000, count))
    radii = np.array([float(familiarity._radius(torch.tensor(each), count)) for each in distances])
    assert np.exp(-radii).mean() == pytest.approx(rate, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}])
def test_the_scales_of_a_standardised_table_do_not_flatter_its_own_rows(options):
    def skewed(rng):
        rows = rng.lognormal(size=(330, 40))
        return np.split((rows - rows[:30].mean(0)) / rows[:30].std(0), [30])

    assert 0.004 < share_marked(skewed, 15, **options) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}])
def test_the_replicates_of_a_group_count_once(options):
    def replicated(rng):
        rows = rng.normal(size=(308, 10))
        return rows[:8].repeat(20, 0) + rng.normal(0, 0.1, (160, 10)), rows[8:]

    assert 0.004 < share_marked(replicated, 20, groups=np.arange(160) // 20, **options) < 0.04


def test_copies_do_not_make_fresh_samples_look_strange():
    rows, labels = clusters(60, 30, 0)
    for options in ({}, {"ridge": 1.0}):
        model = ea.fit_linear(None, rows.repeat(3, 1, 1, 1), labels.repeat(3), **options)
        assert model.unfamiliar(clusters(300, 30, 1)[0]).double().mean() < 0.1


@pytest.mark.parametrize("features", [None, ea.Patches(filters=4)])
def test_a_page_of_the_average_grey_is_marked(features):
    """Among noisy pictures it is nearer to every centre than they are."""
    labels = torch.arange(60) % 2
    images = torch.rand(60, 1, 12, 12, generator=seeded()) * 0.9
    images[:, 0, 0] += labels[:, None] * 0.1
    model = ea.fit_linear(None, images, labels, features=features, ridge=1.0)
    assert model.unfamiliar(torch.full((1, 12, 12), 0.45))
    assert model.unfamiliar(images).sum() <= 2


def test_the_profile_is_stored_and_checked(tmp_path):
    images, labels = digits(200)
    model, asked = ea.fit_linear(None, images, labels), torch.cat([images[:5], 1 - images[:5]])
    model.save(path := tmp_path / "model")
    for each in (model, ea.LinearModel.load(path), pickle.loads(pickle.dumps(model))):
        assert each.unfamiliar(asked).tolist() == [False] * 5 + [True] * 5
    with safe_open(path, "pt") as file:
        cut = {"familiar.centres": file.get_tensor("familiar.centres")[:, :3].clone()}
        save_file(load_file(path) | cut, tmp_path / "cut", file.metadata())
    with pytest.raises(ea.InvalidFileError, match="profile"):
        ea.LinearModel.load(tmp_path / "cut")
    with pytest.raises(ea.InvalidArgumentError, match="no profile"):
        ea.LinearModel.load(ROOT / "tests/fixtures/model_v1.safetensors").unfamiliar(
            torch.zeros(1, 1, 2, 2)
        )


def test_a_stored_profile_keeps_its_meaning():
    """It is of `images`, which are wide enough to be sketched, and only that sketch is near."""
    ramp = torch.linspace(0, 1, 20, dtype=torch.float64)
    images = (ramp * ramp[:, None]).expand(3, 1, 20, 20) * torch.tensor([0.9, 0.95, 1]).view(
        3, 1, 1, 1
    )
    model = ea.LinearModel.load(ROOT / "tests/fixtures/model_v3_profile.safetensors")
    assert not model.unfamiliar(images).any()
    assert model.unfamiliar(images.flip(3)).all()


def test_samples_of_several_classes_are_no_suspects():
    rows, labels = clusters(90, 4, 0)
    signs = 2 * torch.eye(3).double()[labels] - 1
    signs[:, 0] = torch.where(torch.arange(90) % 9 == 1, 1, signs[:, 0])
    assert not ea.tune(rows, signs, space="Brightness(0.1)", features="pixels").suspects


def write_table(name, rows, amounts):
    header = "dose,income,slope,crop"
    np.savetxt(name, np.c_[rows, amounts], delimiter=",", header=header, comments="")


@pytest.mark.slow
@pytest.mark.parametrize("features", ["pixels", "patches"])
def test_a_table_is_judged_in_its_own_units(run, features):
    rng = np.random.default_rng(0)
    rows = rng.normal([5, 3000, 0], [0.1, 400, 2], (150, 3))
    amounts = rows @ [10, 0.01, 1] + rng.uniform(-0.5, 0.5, 150)
    amounts[[7, 90]] += [40, -15]
    write_table("soil.csv", rows, amounts)
    run("fit", "soil.csv", "--target", "crop", "--features", features, "--json", "fit.json")
    first, second = json.loads(Path("fit.json").read_text())["suspects"][:2]
    assert (first["index"], second["index"]) == (7, 90)
    assert first["label"] - first["predicted"] == pytest.approx(40, abs=5)
    write_table("new.csv", [[5, 3000, 0], [5.05, 3300, 1], [7, 3000, 0]], [0, 0, 0])
    assert "unfamiliar: 1 of 3 (index 2)" in run("predict", "model.safetensors", "new.csv")
    with open("predictions.csv") as file:
        assert [row["unfamiliar"] for row in csv.DictReader(file)] == ["false", "false", "true"]


def mislabelled(count):
    rows, labels = clusters(count, 4, 0)
    wrong = list(range(5, count, count // 8))
    return rows, labels.index_put((torch.tensor(wrong),), (labels[wrong] + 1) % 3), wrong


@pytest.mark.slow
@pytest.mark.parametrize("judge", [None, "validation", "test"])
def test_suspects_come_from_all_the_training_samples(judge):
    """More than the search sees, and than a fit keeps."""
    rows, labels, wrong = mislabelled(2400)
    options = {judge: clusters(30, 4, 1)} if judge else {}
    found = ea.tune(rows, labels, space="Brightness(0.1)", features="pixels", **options)
    assert sorted(each["index"] for each in found.suspects[: len(wrong)]) == wrong
    for each in found.suspects[: len(wrong)]:
        assert (each["label"], each["predicted"]) == (labels[each["index"]], each["index"] % 3)
    assert len(found.suspects) < 2 * len(wrong)
    assert pickle.loads(pickle.dumps(found)).suspects == found.suspects


def test_the_command_names_suspects_and_spares_a_class_of_one(run):
    rows, labels, wrong = mislabelled(160)
    names = np.array(["ash", "beech", "cedar", "date"])[labels.index_fill(0, torch.tensor(0), 3)]
    np.savez("trees.npz", x=rows.flatten(1).numpy(), y=names)
    said = run("fit", "trees.npz", "--features", "pixels", "--json", "fit.json")
    suspects = json.loads(Path("fit.json").read_text())["suspects"]
    assert {(each["index"], each["label"]) for each in suspects} == {(k, names[k]) for k in wrong}
    assert f"check first: index {suspects[0]['index']} (" in said
