"""`for_networks` keeps of the usual recipe what spares the label, and runs on the user's
pictures."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, seeded, shared

import exactaug as ea
from exactaug._linear.tuning import advice, search
from exactaug._linear.tuning.objective import SearchSubset

QUICK = {"features": "pixels", "hold_out": 0, "views": 2}


@pytest.fixture(autouse=True)
def _with_fewer_views(monkeypatch):
    monkeypatch.setattr(search, "_ROWS", 240)
    monkeypatch.setattr(advice, "_ROWS", 600)


def advised(images, labels, space="VerticalFlip()"):
    found = ea.tune(images, labels, space=space, **QUICK)
    assert repr(ea.parse(repr(found.for_networks))) == repr(found.for_networks)
    return {type(each).__name__: each for each in found.for_networks}


def stripes(count, height=16, width=16, channels=3):
    """Lying or standing, which no flip, shift or change of colour confuses."""
    generator, labels = seeded(), torch.arange(count) % 2
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    along = torch.where(labels.view(-1, 1, 1, 1) == 1, rows, columns) / min(height, width)
    waves = (20 * along + 6.3 * torch.rand(count, 1, 1, 1, generator=generator)).sin()
    noise = torch.rand(count, channels, height, width, generator=generator)
    return 0.2 + 0.2 * waves + 0.6 * noise, labels


def spots(count, places):
    """The class is the place of a spot on noise."""
    images, labels = 0.5 * torch.rand(count, 1, 16, 16, generator=seeded()), torch.arange(count) % 2
    for image, label in zip(images, labels, strict=True):
        top, left = places[label]
        image[0, top : top + 3, left : left + 3] += 0.5
    return images, labels


def test_the_usual_recipe_stays_where_it_spares_the_label():
    found = advised(*stripes(60))
    assert list(found)[:2] == ["Crop", "HorizontalFlip"]
    assert (found["Crop"].size, found["Crop"].padding) == (16, 2)


def test_a_flip_goes_if_it_swaps_the_classes():
    assert "HorizontalFlip" not in advised(*spots(60, [(6, 2), (6, 11)]))
    assert "VerticalFlip" not in advised(*spots(60, [(2, 6), (11, 6)]))


def test_the_crop_goes_if_a_small_shift_is_the_label():
    assert "Crop" not in advised(*spots(60, [(6, 6), (7, 7)]))


@pytest.mark.parametrize(("ground", "padding"), [(0, "zeros"), (1, "reflection")])
def test_a_crop_keeps_a_plain_ground(ground, padding):
    images, labels = stripes(60)
    framed = torch.nn.functional.pad(images, [4] * 4, value=ground)
    assert advised(framed, labels)["Crop"].padding_mode == padding


def test_a_turn_is_added_only_as_far_as_it_spares_the_label():
    images, labels = stripes(60)
    turned = ea.Rotate(25, padding_mode="reflection")(images, None, seeded())
    assert advised(turned, labels, "Rotate(10, padding_mode='reflection')")["Rotate"].degrees <= 40
    assert "Rotate" not in advised(turned, labels, "Rotate(90)")


def test_photographs_get_a_vertical_flip_only_if_they_come_both_ways_up():
    with np.load(shared("cifar10_subset.npz")) as file:
        images = torch.tensor(file["x_train"][:150]).permute(0, 3, 1, 2)
        labels = torch.tensor(file["y_train"][:150]).flatten().long()
    found = advised(images, labels, "VerticalFlip(), Brightness(0.2), GaussianNoise(0.02)")
    assert repr(list(found.values())) == "[Crop(32, padding=4), HorizontalFlip(), TrivialAugment()]"
    assert "VerticalFlip" in advised(ea.VerticalFlip()(images, None, seeded()), labels)


@pytest.mark.parametrize("are_classes", [True, False])
def test_an_asymmetry_is_measured_in_standard_errors(are_classes):
    targets = torch.eye(2).double().repeat(40, 1)
    data = SearchSubset(None, targets, None, torch.arange(80))
    changes = torch.randn(400, 80, 30, generator=seeded())
    spread, mean = torch.std_mean(
        torch.tensor([advice._asymmetry(each, data, are_classes) for each in changes])
    )
    assert (abs(mean) < 3 / 20, abs(spread - 1) < 3 / 28) == (True, True)
    # The classes lean opposite ways, so the images as a whole are symmetric.
    assert advice._asymmetry(changes[0] + 0.3 * (2 * targets[:, :1] - 1), data, are_classes) > 3


def test_labels_that_cannot_be_learnt_get_the_usual_recipe_and_a_note():
    images = torch.rand(60, 3, 16, 16, generator=seeded())
    found = ea.tune(images, torch.arange(60) % 2, space="VerticalFlip()", **QUICK)
    names = [type(each).__name__ for each in found.for_networks]
    assert names == ["Crop", "HorizontalFlip", "TrivialAugment"]
    assert "usual recipe, untested" in found.notes[-1]


@pytest.mark.parametrize(("channels", "scale"), [(2, 1), (3, 100)])
def test_it_runs_on_images_that_trivial_augment_refuses(channels, scale):
    images, labels = stripes(30, channels=channels)
    found = ea.tune(scale * images, labels, space="Normalize(0, 2), Rotate(5)", **QUICK)
    assert found.for_networks(scale * images).shape == images.shape
    again = pickle.loads(pickle.dumps(found))
    assert again.network_curves == found.network_curves != []
    assert repr(again.for_networks) == repr(found.for_networks)


def test_a_pretrained_network_gets_only_what_the_data_calls_for():
    space = "Brightness(0.2), Hue(0.04), GaussianNoise(0.02)"
    options = {"space": space, "features": ea.Patches(filters=1), "hold_out": 0, "views": 2}
    files = [
        file
        for folder in sorted(shared("flowers").glob("*/"))
        for file in sorted(folder.glob("*.jpg"))[-10:]
    ]
    found = ea.tune(files, torch.arange(50) // 10, **options)
    stages = [repr(each) for each in found.for_networks if not isinstance(each, ea.HorizontalFlip)]
    assert stages == ["ResizedCrop(224)", "TrivialAugment()"]
    kept = None  # each curve begins where the stages that were kept before it end
    for curve in found.network_curves:
        assert curve.losses[0] == (kept or curve.losses[0])
        kept = curve.losses[curve.strengths.index(curve.chosen)]


def test_a_pretrained_network_gets_the_turns_that_its_pictures_have():
    images, labels = digits(150)
    turned = ea.parse("Resize(64), Rotate(90)")(images.float(), None, seeded())
    found = ea.tune(
        turned, labels, space="Rotate(12)", features=ea.Patches(filters=1), hold_out=0, views=2
    )
    assert found.for_networks[-1].degrees >= 48


def test_large_images_keep_their_size():
    images, labels = stripes(20, 64, 96)
    found = ea.tune(images, labels, space="VerticalFlip()", features=ea.Patches(filters=1), views=2)
    assert isinstance(found.for_networks[0], ea.ResizedCrop)
    assert found.for_networks(images).shape == images.shape


@pytest.mark.parametrize(
    ("sides", "options", "size"),
    [
        ([(240, 300), (320, 230)], (), 224),
        ([(240, 300), (320, 230)], ("--size", "16"), 16),
        ([(80, 80), (80, 80)], (), 80),
    ],
)
def test_the_printed_pipeline_runs_on_the_files(run, sides, options, size):
    images, labels = stripes(16)
    paths = [Path(f"photos/{label}/{row}.jpg") for row, label in enumerate(labels.tolist())]
    for row, (path, image) in enumerate(zip(paths, images, strict=True)):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy())
        picture.convert("RGB" if row % 5 else "L").resize(sides[row // 2 % 2]).save(path)
    quick = ("--space", "Hue(0.05)", "--features", "pixels", "--json", "tune.json")
    printed, code = run("tune", "photos", *quick, *options), {}
    exec(printed[printed.index("import exactaug") : printed.index("Wrote")], code)
    assert repr(code["aug"]) == json.loads(Path("tune.json").read_text())["augment_for_networks"]
    assert isinstance(code["aug"][0], ea.ResizedCrop)
    assert code["aug"](paths).shape == (16, 3, size, size)
    if not options:
        found = ea.tune(paths, labels, space="Hue(0.05)", **QUICK)
        assert found.for_networks(paths).shape == (16, 3, size, size)


def test_signals_have_no_usual_recipe():
    signals, labels = torch.randn(20, 1, 1, 8, generator=seeded()), torch.arange(20) % 2
    found = ea.tune(signals + labels.view(-1, 1, 1, 1), labels, space="Brightness(0.1)", **QUICK)
    assert repr(found.for_networks) == repr(found.augmentation)
