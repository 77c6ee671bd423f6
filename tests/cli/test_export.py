"""The exported graph gives the model's answers under ONNX Runtime."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import ROOT, digits, random_images, recent_torch, run_python, seeded
from support.backbones import write_backbone, write_transformer

import exactaug as ea
from exactaug._linear import export

pytestmark = recent_torch


def graph_of(run, path="model.safetensors"):
    run("export", path)
    runtime = onnxruntime.InferenceSession("model.onnx")
    (given,), (output,) = runtime.get_inputs(), runtime.get_outputs()
    assert (given.name, given.type, output.type) == ("images", "tensor(float)", "tensor(float)")

    def answer(images):
        return runtime.run(None, {"images": np.asarray(images, np.float32)})[0]

    return answer, output.name, runtime.get_modelmeta().custom_metadata_map


def predictions():
    with open("predictions.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("aug", "shape", "features"),
    [
        ("Rotate(10), MixUp(num_classes=3)", (1, 6, 6), None),
        ("Resize(9), Crop((7, 12), 2), Grayscale(1), Normalize(0.4, 0.2)", (3, 12, 14), None),
        ("Clamp(0.2, 0.9), ResizedCrop(5), Maybe(Invert(), 0.5)", (3, 8, 8), None),
        (None, (3, 50, 61), "patches"),
        ("Brightness(0.1)", (13, 1, 70), "patches"),
        (None, (1, 16, 16), write_backbone),
        ("ResizedCrop(20)", (3, 30, 26), write_transformer),
    ],
)
def test_probabilities_are_the_models_for_any_number_of_samples(run, aug, shape, features):
    labels = torch.arange(18) % 3
    images = (random_images(18, shape, torch.float32) + labels.view(-1, 1, 1, 1)) / 3
    features = ea.Patches(filters=2) if features == "patches" else features and features(Path())
    if isinstance(features, Path):
        features = ea.Backbone(features, size=24 if shape[0] == 3 else None)
    model = ea.fit_linear(aug, images, labels, features=features, views=2)
    model.save("fitted")
    answer, name, metadata = graph_of(run, "fitted")
    assert (name, json.loads(metadata["classes"])) == ("probabilities", ["0", "1", "2"])
    between = (images[:7] + images[1:8]) / 2  # where the probabilities are not all 0 or 1
    for some in (between[:1], between):
        np.testing.assert_allclose(answer(some), model.predict_proba(some), atol=1e-4)


@pytest.mark.slow
def test_a_masked_class_keeps_its_correction(run):
    labels = torch.tensor([0] * 100 + [1] * 20 + [2] * 100)
    rows = (4 * labels + torch.randn(220, generator=seeded())).view(-1, 1, 1, 1)
    ea.fit_linear(None, rows, labels).save("model.safetensors")
    assert graph_of(run)[0]([[[[4.0]]]]).argmax() == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--features", "patches"]])
def test_a_table_comes_in_its_own_units(run, options):
    rows = np.random.default_rng(0).normal([5, 3000, 0], [0.1, 400, 2], (40, 3)).astype("float32")
    amounts = rows @ [[10, 0], [0.01, 0.02], [0, 1]]
    header = "dose,income,slope,sand,clay"
    np.savetxt("soil.csv", np.c_[rows, amounts], delimiter=",", header=header, comments="")
    targets = "--target", "sand", "--target", "clay"
    run("fit", "soil.csv", *targets, *(options or ["--features", "pixels"]))
    run("predict", "model.safetensors", "soil.csv")
    answer, name, metadata = graph_of(run)
    assert (name, json.loads(metadata["targets"])) == ("values", ["sand", "clay"])
    assert json.loads(metadata["columns"]) == header.split(",")[:3]
    expected = [[float(row[f"value_{k}"]) for k in ("sand", "clay")] for row in predictions()]
    np.testing.assert_allclose(answer(rows[:, None, None]), expected, rtol=1e-5)


@pytest.mark.slow
def test_rows_of_bytes_come_as_they_are_stored(run):
    rows = np.random.default_rng(0).integers(256, size=(30, 5), dtype=np.uint8)
    np.savez("rows.npz", x=rows, y=rows @ np.linspace(0.1, 0.9, 5))
    run("fit", "rows.npz", "--features", "pixels")
    run("predict", "model.safetensors", "rows.npz")
    expected = [[float(row["value"])] for row in predictions()]
    np.testing.assert_allclose(graph_of(run)[0](rows[:, None, None]), expected, rtol=1e-5)


WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(torch=None, exactaug=None)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow
def test_the_example_gives_the_commands_answers_without_torch(run):
    for row, (image, label) in enumerate(zip(*digits(40), strict=True)):
        (folder := Path("photos", f"digit {int(label) % 3}")).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((image[0] * 255).byte().numpy())
        picture.resize((20 + row, 30)).save(folder / f"{row}.png")
    run("fit", "photos", "--features", "pixels")
    run("predict", "model.safetensors", "photos")
    run("export", "model.safetensors")
    files = [Path("photos", row["file"]) for row in predictions()]
    said = run_python("-c", WITHOUT_TORCH, ROOT / "examples/run_onnx.py", "model.onnx", *files)
    for line, row in zip(said.splitlines(), predictions(), strict=True):
        _, label, probability = line.split("\t")
        assert label == row["label"]
        assert float(probability) == pytest.approx(float(row["probability"]), abs=1e-5)
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    run("export", "model.safetensors")  # it knows its own file


@pytest.mark.slow
def test_what_cannot_be_exported_is_refused(run, monkeypatch):
    images, labels = digits(30)
    ea.fit_linear(None, images, labels, features=torch.sin).save("sine")
    ea.fit_linear(torch.sqrt, images, labels).save("root")
    for name in ("sine", "root"):
        assert "function of your own" in run("export", name, fails=True)
    first = ROOT / "tests/fixtures/model_v1.safetensors"
    assert "not calibrated" in run("export", first, fails=True)
    ea.fit_linear("Normalize(0.5, 0.1)", images, labels).save("scaled")
    monkeypatch.setattr(export, "_layer", lambda *_: torch.clone)
    assert "answers differ" in run("export", "scaled", fails=True)
    assert not Path("model.onnx").exists()
    Path("model.onnx").write_bytes(b"another program's")
    assert "did not write it" in run("export", "scaled", fails=True)
