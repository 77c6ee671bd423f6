"""A model and the backbone that it was fitted on."""

import pickle

import pytest
import torch
from huggingface_hub import constants
from support import random_images
from support.backbones import write_backbone
from torch.testing import assert_close

import exactaug as ea

IMAGES, LABELS = random_images(6, (3, 16, 16), torch.float32), torch.arange(6) % 2


def test_bytes_are_intensities(tmp_path):
    backbone, pixels = ea.Backbone(write_backbone(tmp_path)), (IMAGES * 255).byte()
    assert_close(backbone(pixels), backbone(pixels / 255))


def test_a_normalize_that_only_scales_to_intensities_may_come_first(tmp_path):
    options = {"features": write_backbone(tmp_path), "ridge": 1}
    plain = ea.fit_linear(None, IMAGES, LABELS, **options)
    scaled = ea.fit_linear("Normalize(0, 255)", IMAGES * 255, LABELS, **options)
    assert_close(scaled.predict(IMAGES * 255), plain.predict(IMAGES), atol=1e-4, rtol=0)


def test_a_model_keeps_its_preprocessing_and_knows_its_backbone(tmp_path):
    model = ea.fit_linear(None, IMAGES, LABELS, ridge=1e-3, features=write_backbone(tmp_path))
    model.save(path := tmp_path / "probe")
    ea.LinearModel.load(path).save(path)  # with the backbone never loaded
    pickled = pickle.dumps(ea.LinearModel.load(path))
    write_backbone(tmp_path, mean=0.1)
    assert torch.equal(ea.LinearModel.load(path).predict(IMAGES), model.predict(IMAGES))
    write_backbone(tmp_path, seed=1)
    for stored in (ea.LinearModel.load(path), pickle.loads(pickled)):
        with pytest.raises(ea.ExactAugError, match="has changed since"):
            stored.predict(IMAGES)
    assert ea.LinearModel.load(path, features=tmp_path).predict(IMAGES).shape == (6, 2)


OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Hugging Face's cache, offline, with two commits of timm's ResNet-18. `main` is the old."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = tmp_path / "models--timm--resnet18.a1_in1k"
    for seed, commit in enumerate((OLD, NEW)):
        (folder / "snapshots" / commit).mkdir(parents=True)
        write_backbone(folder / "snapshots" / commit, seed=seed)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(OLD)
    (folder / "refs" / "v2").write_text(NEW)
    return folder


@pytest.mark.parametrize(
    ("name", "commit"),
    [
        ("timm/resnet18.a1_in1k", OLD),
        (f"hf-hub:timm/resnet18.a1_in1k@{NEW}", NEW),
        (f"hf_hub:timm/resnet18.a1_in1k@{OLD}", OLD),
        ("timm/resnet18.a1_in1k@v2", NEW),
        (f"resnet18.a1_in1k@{NEW}", NEW),
    ],
)
def test_a_name_gives_the_weights_of_its_revision(repository, name, commit):
    expected = ea.Backbone(repository / "snapshots" / commit)(IMAGES)
    assert torch.equal(ea.Backbone(name)(IMAGES), expected)


def test_a_revision_that_cannot_be_had_is_not_replaced_by_another(repository):
    with pytest.raises(ea.InvalidFileError, match="c" * 40):
        ea.Backbone("timm/resnet18.a1_in1k@" + "c" * 40)


def test_a_model_keeps_its_revision_when_the_repository_moves_on(repository, tmp_path):
    model = ea.fit_linear(None, IMAGES, LABELS, ridge=1, features=f"timm/resnet18.a1_in1k@{OLD}")
    model.save(tmp_path / "probe")
    (repository / "refs" / "main").write_text(NEW)
    loaded = ea.LinearModel.load(tmp_path / "probe")
    assert torch.equal(loaded.predict(IMAGES), model.predict(IMAGES))
    assert loaded.features.plain_name == "timm/resnet18.a1_in1k"


def test_a_folder_keeps_the_at_sign_in_its_name(tmp_path):
    (folder := tmp_path / "net@2").mkdir()
    model = ea.fit_linear(None, IMAGES, LABELS, ridge=1, features=write_backbone(folder))
    assert model.features.plain_name == str(folder)
