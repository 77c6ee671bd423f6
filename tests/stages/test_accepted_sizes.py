"""Branches may give other sizes, and no batch and no draw decides if a pipeline is accepted."""

import pytest
import torch
from PIL import Image
from support import random_images, seeded
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as tv

import exactaug as ea

ONE_SIZE, TWO_SIZES = [(20, 30)] * 4, [(20, 30), (26, 22)] * 2


def images_of(sides, channels=3):
    return [random_images(1, (channels, *each), seed=at)[0] for at, each in enumerate(sides)]


@pytest.mark.slow
@pytest.mark.parametrize("sides", [ONE_SIZE, TWO_SIZES, ONE_SIZE[:1]])
@pytest.mark.parametrize(
    "text",
    [
        "Maybe(Crop(16), 0.5), Resize((8, 8))",
        "Maybe(ResizedCrop(12), 0.5), Letterbox(8)",
        "OneOf([Resize(12), Resize(18)]), Crop(8)",
        "OneOf([Crop(12), Crop(18)]), Resize(8)",
        "RandomScale(0.3), Letterbox(8)",
        "Maybe(Compose([HorizontalFlip(), Mosaic(10)]), 0.5), Resize((8, 8))",
    ],
)
def test_every_batch_and_every_draw_is_accepted(text, sides):
    aug, images = ea.parse(text), images_of(sides)
    for seed in range(12):
        assert aug(images, generator=seeded(seed)).shape == (len(sides), 3, 8, 8)


@pytest.mark.parametrize("sides", [ONE_SIZE, TWO_SIZES])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Maybe(Crop(16), 0.01)", "size of its own"),
        ("RandomScale(Choice([1, 2], [0.99, 0.01])), MixUp(), Crop(8)", "MixUp mixes"),
        ("RandomScale((0.5, 4)), Crop(12)", "pad_if_needed=True"),
        ("RandomScale(0.3), Resize(12)", "size of its own"),
    ],
)
def test_what_one_draw_would_break_is_refused_for_all(text, message, sides):
    for seed in range(6):
        with pytest.raises(ea.ExactAugError, match=message):
            ea.parse(text)(images_of(sides), generator=seeded(seed))


def test_a_scaled_square_stays_one_but_an_iou_crop_does_not():
    squares, instances = torch.rand(6, 3, 20, 20), [{"boxes": [[2, 2, 15, 15]]}] * 6
    assert ea.parse("RandomScale(0.5), Resize(8)")(squares).shape == (6, 3, 8, 8)
    with pytest.raises(ea.DimensionMismatchError, match="size of its own"):
        ea.parse("IoUCrop(), Resize(8)")(squares, instances=instances)


@pytest.mark.parametrize("sides", [ONE_SIZE, TWO_SIZES])
def test_one_size_is_chosen_for_the_whole_batch(sides):
    aug = ea.parse("OneOf([Resize((8, 8)), Resize((12, 12))], per_sample=False)")
    seen, images = set(), images_of(sides)
    for seed in range(12):
        found = aug(images, generator=seeded(seed))
        size = list(found.shape[2:])
        assert_close(found, torch.stack([tv.resize(each, size, antialias=True) for each in images]))
        seen.add(size[0])
    assert seen == {8, 12}


def test_a_choice_for_the_batch_holds_where_the_sizes_differ():
    aug = ea.parse("Maybe(Invert(1), 0.5, per_sample=False), Resize((4, 4))")
    black = [torch.zeros(3, *each) for each in TWO_SIZES * 3]
    results = [aug(black, generator=seeded(seed)).round().unique().tolist() for seed in range(12)]
    assert set(map(tuple, results)) == {(0,), (1,)}


@pytest.mark.parametrize(
    "text",
    [
        "ScaleJitter(8), GaussianBlur(1), Crop(8, pad_if_needed=True)",
        "Resize((8, 3)), HorizontalFlip(), Letterbox(8)",
    ],
)
def test_a_width_of_three_that_a_stage_gave_is_not_taken_for_channels(text):
    aug, images = ea.parse(text), torch.rand(16, 13, 16, 8)
    for seed in range(8):
        assert aug(images, generator=seeded(seed)).shape == (16, 13, 8, 8)
    with pytest.raises(ea.InvalidImageSizeError, match=r"^Letterbox got .* channels last"):
        ea.Letterbox(8)(torch.rand(2, 16, 16, 3))


@pytest.mark.parametrize(
    "text", ["Letterbox(8)", "Mosaic(4)", "Crop(8, pad_if_needed=True)", "CenterCrop(8)"]
)
def test_a_picture_one_pixel_high_is_no_signal(text):
    assert ea.parse(text)([Image.new("RGB", (40, 1), "white")]).shape == (1, 3, 8, 8)


def test_views_and_masks_may_stay_apart():
    images, views = images_of(TWO_SIZES), ea.MultiView([ea.HorizontalFlip(1), ea.CenterCrop(6)])
    flipped, cropped = views(images, stack=False)
    assert_close(list(flipped), [each.flip(2) for each in images])
    assert_close(list(cropped), [tv.center_crop(each, [6, 6]) for each in images])
    masks = [each[0] > 0.5 for each in images]
    _, moved = ea.HorizontalFlip(1)(images, masks=masks, stack=False)
    assert_close(moved, [each.flip(1) for each in masks])


@pytest.mark.usefixtures("several_threads")
def test_a_forced_back_end_holds_on_the_fallbacks_threads():
    aug = ea.parse("RandomScale((1, 2)), GaussianBlur(1), Crop(16)")
    with ea.backend("torch") as ran:
        aug(images_of(TWO_SIZES * 8))
    assert set(ran) == {"torch"}
    assert len(ran) >= 32
