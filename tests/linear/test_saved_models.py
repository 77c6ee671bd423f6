import os

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import ROOT, digits
from torch.testing import assert_close

import exactaug as ea

IMAGES, LABELS = digits(60)
VERSION_1 = ROOT / "tests" / "fixtures" / "model_v1.safetensors"


def test_a_model_comes_back_whole(tmp_path):
    model = ea.fit_linear("Rotate(10), Normalize(0.3, 0.5), Crop(6), MixUp()", IMAGES, LABELS)
    model.classes = [f"é <{digit}>" for digit in range(10)]
    model.save(tmp_path / "model.safetensors")
    loaded = ea.LinearModel.load(tmp_path / "model.safetensors")
    for name in ("classes", "ridge", "cv_error", "baseline_cv_error", "input_shape"):
        assert getattr(loaded, name) == getattr(model, name)
    for views in (None, 4):
        assert torch.equal(loaded.predict(IMAGES, views), model.predict(IMAGES, views))


def test_version_1_opens():
    model = ea.LinearModel.load(VERSION_1)
    assert (model.classes, model.input_shape, model.ridge) == (["cat", "dog"], (1, 2, 2), 0.5)
    assert repr(model.aug) == "Compose([HorizontalFlip(), Normalize(0.5, 0.25)])"
    image = torch.tensor([[[[1.0, 0.5], [0.5, 0.0]]]])
    assert_close(model.predict(image), torch.tensor([[-5.75, -6.5]]).double())


def test_version_3_opens():
    model = ea.LinearModel.load(VERSION_1.with_name("model_v3.safetensors"))
    assert (model.columns, model.classes) == (["dose", "income"], ["sand", "clay"])
    assert (model.array_scale, model.is_classifier) == (1, False)
    # The means are 1 and 1,000 and the scales 0.5 and 100, so the row stands for 2 and −1.
    assert model.predict(torch.tensor([[[[2.0, 900]]]])).tolist() == [[0.5, 1.5]]


def test_own_functions_are_asked_for_again(tmp_path):
    model = ea.fit_linear(None, IMAGES, LABELS, ridge=1, features=torch.sin)
    model.save(tmp_path / "model")
    with pytest.raises(ea.ExactAugError, match=r"load\(path, features="):
        ea.LinearModel.load(tmp_path / "model").predict(IMAGES)
    loaded = ea.LinearModel.load(tmp_path / "model", features=torch.sin)
    assert torch.equal(loaded.predict(IMAGES), model.predict(IMAGES))


def newer(path):
    with safe_open(VERSION_1, "pt") as file:
        save_file(load_file(VERSION_1), path, {**file.metadata(), "format_version": "5"})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no model file"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-9]), "truncated"),
        (lambda path: torch.save({"weight": torch.ones(2)}, path), "not a saved model"),
        (lambda path: save_file({"weight": torch.ones(2)}, path), "not a model saved by exactaug"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-8] + b"\xff" * 8), "NaN"),
        (newer, "version 5, newer"),
    ],
)
def test_other_files_are_refused(tmp_path, write, message):
    write(tmp_path / "model")
    with pytest.raises(ea.ExactAugError, match=message):
        ea.LinearModel.load(tmp_path / "model")


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ea.LinearModel.load(VERSION_1).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
