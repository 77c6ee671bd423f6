"""`for_networks` keeps what the search found, adds of the usual recipe what spares the label, and
runs on the user's pictures."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, seeded, shared

import exactaug as ea
from exactaug._linear.features.base import Features
from exactaug._linear.tuning import advice, search
from exactaug._linear.tuning import tune as tuning
from exactaug._linear.tuning.objective import Curve, SearchSubset

QUICK = {"features": "pixels", "hold_out": 0, "views": 2}


@pytest.fixture(autouse=True)
def _with_fewer_views(monkeypatch):
    monkeypatch.setattr(search, "_ROWS", 240)
    monkeypatch.setattr(advice, "_ROWS", 600)


def advised(images, labels, space="VerticalFlip()"):
    found = ea.tune(images, labels, space=space, **QUICK)
    assert repr(ea.parse(repr(found.for_networks))) == repr(found.for_networks)
    return {type(each).__name__: each for each in found.for_networks}


@pytest.fixture
def search_finds(monkeypatch):
    """Replaces the search by one that turns on the whole space, or none of it, and reports that
    this multiplies the error by `ratio`."""

    def replace(is_chosen, ratio):
        def reported(space, data, validation, features, *_):
            factors = [float(is_chosen)] * len(space.parameters)
            curves = [
                Curve(each.name, [0, each.start], [1, ratio], is_chosen * each.start, [0, 0.01])
                for each in space.parameters
            ]
            fitted_on = None if features == "pixels" else Features.of(features)
            return search.Found(space.for_user(factors), fitted_on, curves, [])

        monkeypatch.setattr(tuning, "search", reported)

    return replace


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


@pytest.mark.slow
def test_the_usual_recipe_stays_where_it_spares_the_label():
    found = advised(*stripes(60))
    assert list(found)[:2] == ["Crop", "HorizontalFlip"]
    assert (found["Crop"].size, found["Crop"].padding) == (16, 1)


@pytest.mark.slow
def test_a_flip_goes_if_it_swaps_the_classes():
    assert "HorizontalFlip" not in advised(*spots(60, [(6, 2), (6, 11)]))
    assert "VerticalFlip" not in advised(*spots(60, [(2, 6), (11, 6)]))


@pytest.mark.slow
def test_the_crop_goes_if_a_small_shift_is_the_label():
    assert "Crop" not in advised(*spots(60, [(6, 6), (7, 7)]))


@pytest.mark.slow
@pytest.mark.parametrize(("ground", "padding"), [(0, "zeros"), (1, "reflection")])
def test_a_crop_keeps_a_plain_ground(ground, padding):
    images, labels = stripes(60)
    framed = torch.nn.functional.pad(images, [4] * 4, value=ground)
    assert advised(framed, labels)["Crop"].padding_mode == padding


@pytest.mark.slow
def test_it_keeps_the_turns_that_the_search_found():
    images, labels = digits(100)
    turned = ea.parse("Resize(16), Rotate(120)")(images.float(), None, seeded())
    found = ea.tune(turned, labels, space="Rotate(40)", **QUICK)
    assert found.augmentation[0].degrees >= 40
    assert repr(found.for_networks[-1]) == repr(found.augmentation[0])


@pytest.mark.slow
@pytest.mark.parametrize("shift", ["Translate(1)", "Affine(translate_frac=0.1)"])
def test_a_shift_that_the_search_found_takes_the_place_of_the_crop(search_finds, shift):
    search_finds(True, 0.9)
    options = QUICK | {"features": ea.Patches(filters=1)}
    found = ea.tune(*stripes(40), space=shift, **options)
    assert "Crop" not in repr(found.for_networks)
    assert repr(found.for_networks[-1]) == repr(found.augmentation[0])


def test_it_takes_no_fixed_stage_from_the_space_and_none_twice(search_finds):
    search_finds(True, 0.9)
    space = "Resize(12), Rotate(5), HorizontalFlip(), Maybe(TrivialAugment(), 0.3), Normalize(0, 2)"
    options = QUICK | {"features": ea.Patches(filters=1)}
    found = ea.tune(*stripes(40), space=space, **options).for_networks
    expected = "Crop(16, padding=1), HorizontalFlip(), Rotate(5), Maybe(TrivialAugment(), 0.3)"
    assert repr(found) == repr(ea.parse(expected))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "name"),
    [("HorizontalFlip()", "HorizontalFlip"), ("Maybe(TrivialAugment(), 0.5)", "Maybe")],
)
@pytest.mark.parametrize(("ratio", "is_advised"), [(1.02, True), (1.2, False)])
def test_a_usual_stage_goes_if_it_harmed_the_search(search_finds, space, name, ratio, is_advised):
    search_finds(False, ratio)
    half = torch.rand(20, 1, 8, 4, generator=seeded())
    images = torch.cat([half, half.flip(-1)], -1)  # so that nothing else speaks against a flip
    assert (name in advised(images, torch.arange(20) % 2, space)) == is_advised


@pytest.mark.slow
@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_flip_goes_if_it_swaps_a_grain_too_fine_for_the_search(search_finds, is_chosen):
    search_finds(is_chosen, 1.0)
    labels, along = torch.arange(20) % 2, torch.arange(128)
    diagonals = along + (2 * labels.view(-1, 1, 1, 1) - 1) * along[:, None]
    phases = 6.3 * torch.rand(20, 1, 1, 1, generator=seeded())
    noise = torch.rand(20, 1, 128, 128, generator=seeded())
    images = 0.3 + 0.2 * (torch.pi / 2 * diagonals + phases).sin() + 0.4 * noise
    options = {"space": "HorizontalFlip(), VerticalFlip()", "hold_out": 0, "views": 2}
    found = ea.tune(images, labels, features="pixels", **options)
    assert "Flip" not in repr(found.for_networks)
    assert sum("only at full size" in note for note in found.notes) == 2


@pytest.mark.slow
@pytest.mark.parametrize("are_classes", [True, False])
def test_nothing_is_advised_if_the_final_trial_refutes_the_search(search_finds, are_classes):
    search_finds(True, 0.9)
    images, labels = spots(200, [(6, 2), (6, 11)])
    targets = labels if are_classes else 2.5 * labels
    found = ea.tune(images, targets, space="HorizontalFlip()", features="pixels")
    assert repr(found.augmentation) == "Compose([HorizontalFlip()])"
    assert repr(found.for_networks) == "Compose([])"
    assert "small trials miss harm" in found.notes[-1]


@pytest.mark.slow
def test_small_photographs_get_the_usual_recipe_at_half_strength():
    with np.load(shared("cifar10_subset.npz")) as file:
        images = torch.tensor(file["x_train"][:150]).permute(0, 3, 1, 2)
        labels = torch.tensor(file["y_train"][:150]).flatten().long()
    found = advised(images, labels)
    usual = "Crop(32, padding=2), HorizontalFlip(), Maybe(TrivialAugment(), 0.5)"
    assert repr(ea.Compose(list(found.values()))) == repr(ea.parse(usual))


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


@pytest.mark.slow
def test_labels_that_cannot_be_learnt_get_the_usual_recipe_and_a_note():
    images = torch.rand(60, 3, 16, 16, generator=seeded())
    found = ea.tune(images, torch.arange(60) % 2, space="VerticalFlip()", **QUICK)
    usual = "Crop(16, padding=1), HorizontalFlip(), Maybe(TrivialAugment(), 0.5)"
    assert repr(found.for_networks) == repr(ea.parse(usual))
    assert "are untested" in found.notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "scale"), [(2, 1), (3, 100)])
def test_it_runs_on_images_that_trivial_augment_refuses(channels, scale):
    images, labels = stripes(30, channels=channels)
    found = ea.tune(scale * images, labels, space="Normalize(0, 2), Rotate(5)", **QUICK)
    assert found.for_networks(scale * images).shape == images.shape
    again = pickle.loads(pickle.dumps(found))
    assert again.network_curves == found.network_curves != []
    assert repr(again.for_networks) == repr(found.for_networks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_chosen", "expected"),
    [
        (False, "ResizedCrop(224), HorizontalFlip(), TrivialAugment()"),
        (
            True,
            "ResizedCrop(224, (0.35, 1), (0.857, 1.17)), HorizontalFlip(), "
            "Maybe(TrivialAugment(), 0.5), Rotate(10)",
        ),
    ],
)
def test_photographs_get_the_usual_recipe_in_full_unless_more_was_found(
    search_finds, is_chosen, expected
):
    search_finds(is_chosen, 1.0)
    options = {"space": "Rotate(10)", "features": ea.Patches(filters=1), "hold_out": 0, "views": 2}
    files = [
        file
        for folder in sorted(shared("flowers").glob("*/"))
        for file in sorted(folder.glob("*.jpg"))[-10:]
    ]
    found = ea.tune(files, torch.arange(50) // 10, **options)
    assert repr(found.for_networks) == repr(ea.parse(expected))
    kept = None  # each curve begins where the stages that were kept before it end
    for curve in found.network_curves:
        assert curve.losses[0] == (kept or curve.losses[0])
        kept = curve.losses[curve.strengths.index(curve.chosen)]


@pytest.mark.slow
def test_large_images_keep_their_size():
    images, labels = stripes(20, 64, 96)
    found = ea.tune(images, labels, space="VerticalFlip()", features=ea.Patches(filters=1), views=2)
    assert isinstance(found.for_networks[0], ea.ResizedCrop)
    assert found.for_networks(images).shape == images.shape


@pytest.mark.slow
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
