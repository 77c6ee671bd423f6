"""`features="auto"`, with a tiny network in the place of the pretrained one."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, run_python, seeded, shared
from support.backbones import write_transformer
from torch.testing import assert_close

import exactaug as ea
from exactaug._linear.features import choice
from exactaug._linear.features.base import Features
from exactaug._linear.tuning.objective import SearchSubset
from exactaug._linear.tuning.probe import why_not_search
from exactaug._linear.tuning.space import Space


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """How often the stand-in has seen each image."""
    (folder := tmp_path / "network").mkdir()
    monkeypatch.setattr(choice, "FOR_PHOTOGRAPHS", str(write_transformer(folder)))
    monkeypatch.setattr(choice, "DINOV2_SIDE", 72)
    monkeypatch.setattr(choice, "is_downloaded", lambda name: False)
    seen, forward = Counter(), ea.Backbone.forward

    def counting(self, images):
        seen.update((each * 255).round().byte().numpy().tobytes() for each in images)
        return forward(self, images)

    monkeypatch.setattr(ea.Backbone, "forward", counting)
    return seen


def photographs(folder, count=30, side=70):
    """Reddish and greenish ones, of several sizes."""
    rng, files = np.random.default_rng(0), []
    for row in range(count):
        pixels = rng.integers(150, size=(6, 6, 3), dtype=np.uint8)
        pixels[..., row % 2] += 100
        files.append(Path(folder, ("red", "green")[row % 2], f"{row}.png"))
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((side + row, side)).save(files[-1])
    return files, torch.arange(count) % 2


@pytest.mark.slow
@pytest.mark.parametrize(("command", "most"), [("fit", 30), ("tune", 30 + 3 * 24)])
def test_photographs_pass_through_the_network_once(run, computed, caplog, command, most):
    files, _ = photographs("photos")
    files[4].rename("photos/green/4.png")
    said = run(command, "photos", "--json", "figures.json")
    assert (set(computed.values()), computed.total()) == ({1}, most)
    assert "Downloading" in caplog.text
    assert ("adds little or nothing" in said) == (command == "tune")
    figures = json.loads(Path("figures.json").read_text())
    assert (figures["backbone"], figures["shape"]) == (choice.FOR_PHOTOGRAPHS, [3, 72, 72])
    suspect = {"file": "green/4.png", "label": "green", "predicted": "red"}
    assert suspect.items() <= figures["suspects"][0].items()
    computed.clear()
    run("predict", "model.safetensors", "photos")
    assert computed.total() == 30


@pytest.mark.slow
def test_the_library_takes_files_and_tensors_of_any_size(tmp_path, computed):
    files, labels = photographs(tmp_path)
    found = ea.tune(files, labels)
    assert (found.model.features.name, found.score) == (choice.FOR_PHOTOGRAPHS, 1)
    assert set(computed.values()) == {1}
    large = ea.Resize((100, 140))(files)
    model = ea.fit_linear("Rotate(5)", large, labels, features="auto")
    assert (model.features.function.size, model.views) == (72, 3)
    model.save(tmp_path / "model")
    for moved in (None, choice.FOR_PHOTOGRAPHS):
        loaded = ea.LinearModel.load(tmp_path / "model", features=moved)
        assert torch.equal(loaded.predict(large), model.predict(large))
    with pytest.warns(UserWarning, match="from 0 to 1"):
        assert ea.fit_linear(None, large.float(), labels, features="auto").features.patches
    with pytest.raises(ea.InvalidArgumentError, match='ridge="auto"'):
        ea.fit_linear(None, large, labels, features="auto", ridge=1)
    with pytest.raises(ea.InvalidArgumentError, match="For a stream"):
        ea.fit_linear(None, iter([(large, labels)]), features="auto")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "options"), [(20, []), (70, ["--size", 16]), (70, ["--augment", "Crop(32, 4)"])]
)
def test_small_images_take_patches(run, computed, side, options):
    photographs("photos", 10, side)
    said = run("fit", "photos", "--views", 2, *options)
    assert "patches, since the images are small" in said
    assert not computed


@pytest.mark.slow
def test_without_the_network_it_takes_patches_and_says_so(tmp_path):
    photographs(tmp_path / "photos", 10)
    arguments = "fit", tmp_path / "photos", "--out", tmp_path / "model"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    said = run_python("-m", "exactaug", *arguments, **offline)
    assert "patches, which are far weaker" in said
    assert "'timm/vit_small_patch14_dinov2.lvd142m'" in said
    assert ea.LinearModel.load(tmp_path / "model").features.patches


@pytest.mark.slow
@pytest.mark.parametrize("winner", ["pixels", "patches"])
def test_a_table_takes_the_better_features(run, winner):
    """A sum of the values, or the frequency of a wave with any phase."""
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    rows = np.sin(np.outer(0.5 + labels, np.arange(24)) + rng.uniform(0, 7, (60, 1)))
    rows += rng.normal(0, 0.2, rows.shape)
    amounts = rows @ rng.normal(size=24) if winner == "pixels" else labels + 0.5
    np.savez("rows.npz", x=rows, y=amounts)
    run("fit", "rows.npz", "--task", "regression", "--json", "fit.json")
    assert json.loads(Path("fit.json").read_text())["features"] == winner
    model = ea.fit_linear(None, rows[:, None, None], amounts, features="auto")
    assert (model.features is None) == (winner == "pixels")


@pytest.mark.parametrize("are_mirrored", [False, True])
def test_the_trial_tells_whether_augmentation_helps(are_mirrored):
    images, labels = digits(300)
    if are_mirrored:
        images = ea.VerticalFlip()(images, generator=seeded())
    data = SearchSubset(images, torch.eye(10).double()[labels], torch.ones(300), torch.arange(300))
    pixels = Features(torch.nn.Flatten())
    assert (
        why_not_search(Space("VerticalFlip()", images), data, None, pixels, True) is None
    ) == are_mirrored


def test_a_transformer_takes_other_sizes_as_timm_does(tmp_path):
    import timm

    backbone = ea.Backbone(write_transformer(tmp_path))
    arguments = json.loads((tmp_path / "config.json").read_text())["model_args"]
    peer = timm.create_model(
        "vit_tiny_patch16_224", **arguments, dynamic_img_size=True, num_classes=0
    )
    peer.load_state_dict(backbone.network.state_dict())
    for sides in ((40, 24), (16, 16)):  # its own comes last, and must be unharmed
        images = torch.rand(2, 3, *sides)
        assert_close(backbone(images), peer.eval()((images - 0.45) / 0.2))
    assert backbone(torch.rand(2, 1, 19, 3)).shape == (2, 24)


@pytest.mark.slow
def test_the_pretrained_network_knows_flowers_from_four_of_each(run):
    folders = sorted(each for each in shared("flowers").iterdir() if each.is_dir())
    try:
        ea.Backbone(choice.FOR_PHOTOGRAPHS)
    except ea.InvalidFileError as error:
        pytest.skip(str(error))
    for folder in folders:
        for name, rows in (("photos", slice(4)), ("new-photos", slice(4, 8))):
            (own := Path(name, folder.name)).mkdir(parents=True)
            for file in sorted(folder.iterdir())[rows]:
                (own / file.name).write_bytes(file.read_bytes())
    Image.new("RGB", (300, 400), "white").save("new-photos/blank.png")
    assert "of timm/vit_small_patch14_dinov2.lvd142m, since" in run("fit", "photos")
    assert re.search("@[0-9a-f]{40}$", ea.LinearModel.load("model.safetensors").features.name)
    run("predict", "model.safetensors", "new-photos")
    with open("predictions.csv") as file:
        blank, *rows = csv.DictReader(file)
    assert (blank["file"], blank["unfamiliar"]) == ("blank.png", "true")
    assert sum(row["label"] == row["true_label"] for row in rows) >= 16
