"""Transforms of torchvision and albumentations in a pipeline."""

import os
import pickle

import pytest
import torch
import torchvision.transforms as v1
from support import seeded
from torch.testing import assert_close
from torchvision.transforms import v2

import exactaug as ea

BYTES = torch.randint(256, (4, 3, 16, 16), generator=seeded(), dtype=torch.uint8)
SAME, FLOATS = BYTES[:1].repeat(24, 1, 1, 1), BYTES / 255


@pytest.fixture
def albu():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI
    return pytest.importorskip("albumentations")


def assert_draws_for_each_sample(transform):
    aug, state = ea.Compose([transform]), torch.get_rng_state()
    found = aug(SAME, generator=seeded())
    assert len(found.unique(dim=0)) > 1
    assert torch.equal(found, aug(SAME, params=aug.draw(SAME, seeded())))
    assert torch.equal(found, pickle.loads(pickle.dumps(aug))(SAME, generator=seeded()))
    assert not torch.equal(found, aug(SAME, generator=seeded(7)))
    assert torch.equal(aug.eval()(SAME), SAME)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [
        v1.AutoAugment(),
        v2.AugMix(),
        v2.JPEG((10, 90)),
        v2.ColorJitter(0.4),
        v2.GaussianNoise(),
        v1.RandomChoice([v1.RandomInvert(1), v1.RandomVerticalFlip(1)]),
        v1.RandomOrder([v1.RandomInvert(1), v1.RandomSolarize(100, 1)]),
        v2.RandomApply([v2.Grayscale(3)]),
        v2.RandomErasing(),
        torch.nn.Sequential(v1.RandomRotation(30, fill=128)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_each_sample_draws_for_itself_and_not_in_eval_mode(transform):
    assert_draws_for_each_sample(transform)


@pytest.mark.parametrize(
    "transform",
    [
        v2.JPEG((30, 30)),
        v2.Pad(2, fill=128),
        v1.RandomSolarize(128, 1),
        v1.RandomPosterize(3, 1),
        v1.Compose([v1.Resize(8), v1.ConvertImageDtype(torch.float32), v1.Normalize(0.5, 0.2)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.RandomSolarize(0.5, 1)]),
        v2.Compose([v2.ToDtype(torch.float32), v2.CenterCrop(8), v2.Normalize([128], [64])]),
        v2.Compose([v2.ToDtype(torch.float64, True), v2.Normalize([0.5], [0.2]), v2.Pad(1)]),
    ],
)
def test_a_transform_gives_what_it_gives_alone(transform):
    expected = torch.stack([transform(image) for image in BYTES])
    assert_close(ea.Compose([transform])(BYTES), expected)


def test_floats_become_bytes_only_for_a_transform_written_for_them():
    assert_close(ea.Compose([v2.Pad(2, fill=128)])(FLOATS), v2.Pad(2, fill=128)(BYTES) / 255)
    assert_close(ea.Compose([v2.Pad(2, fill=0.3)])(FLOATS), v2.Pad(2, fill=0.3)(FLOATS))
    with pytest.raises(ea.InvalidArgumentError, match="ColorJitter needs"):
        ea.Compose([v2.Normalize([0.5], [0.2]), v2.ColorJitter(0.1)])(BYTES)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [(v1.RandomCrop(8, 2), ea.Crop(8, 2)), (v2.RandomResizedCrop(8), ea.ResizedCrop(8))],
)
def test_eval_mode_keeps_the_size_and_what_is_deterministic(theirs, ours):
    ending = v1.Compose([v1.RandomInvert(), v1.Grayscale(), v1.ToTensor(), v1.Normalize(0.5, 0.2)])
    aug, sized = ea.Compose([theirs, ending]), [BYTES[0], BYTES[1, :, :12]]
    assert aug(sized).shape == aug.eval()(sized).shape == (2, 1, 8, 8)
    assert_close(aug(FLOATS), (v1.Grayscale()(ours.eval()(FLOATS)) - 0.5) / 0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
def test_the_moments_are_those_of_independent_draws():
    images = FLOATS[:, :1, :3, :3]
    found = ea.moments(v2.RandomHorizontalFlip(0.3), images, max_nodes=512)
    exact, gap = ea.moments(ea.HorizontalFlip(0.3), images), (images - images.flip(-1)).abs()
    assert ((found.mean - exact.mean).abs() <= 4 * (0.21 / 512) ** 0.5 * gap + 1e-6).all()


def test_masks_pass_a_colour_transform():
    masks = BYTES[:, 0] // 64
    assert torch.equal(ea.Compose([v2.ColorJitter(0.4)])(BYTES, masks=masks)[1], masks)


def test_what_cannot_stand_in_a_pipeline_names_our_stage():
    with pytest.raises(ea.InvalidArgumentError, match=r"ea\.CutMix"):
        ea.Compose([v2.RandomChoice([v2.CutMix(num_classes=2)])])
    with pytest.raises(ea.DimensionMismatchError, match="ResizedCrop"):
        ea.Compose([v2.RandomResize(8, 32)])(SAME, generator=seeded())


def test_albumentations_draws_for_each_sample(albu):
    assert_draws_for_each_sample(albu.HueSaturationValue(p=1))
    assert_draws_for_each_sample(albu.CoarseDropout(fill=128))
    assert_draws_for_each_sample(albu.Compose([albu.OneOf([albu.Blur(), albu.CLAHE()])]))


@pytest.mark.slow
def test_albumentations_gives_what_it_gives_alone(albu):
    for ending in (albu.Normalize(), albu.Normalize(normalization="image"), albu.ToFloat()):
        transform = albu.Compose([albu.Equalize(p=1), ending, albu.ToTensorV2()])
        expected = [transform(image=x.permute(1, 2, 0).numpy())["image"] for x in BYTES]
        for is_training in (True, False):
            found = ea.Compose([transform]).train(is_training)(BYTES)
            assert_close(found, torch.stack(expected).float())


def test_albumentations_that_move_pixels_are_refused(albu):
    with pytest.raises(ea.InvalidArgumentError, match=r"ea\.HorizontalFlip"):
        ea.Compose([albu.OneOf([albu.Blur(), albu.HorizontalFlip()])])
