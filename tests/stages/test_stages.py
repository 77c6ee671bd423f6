"""Stages against torchvision and torch, and what they refuse."""

import pytest
import torch
from support import assert_same_law, box_of, random_images, seeded
from torch.nn.functional import affine_grid, grid_sample
from torch.testing import assert_close
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

import exactaug as ea

IMAGES = random_images(2, (3, 13, 18))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rotate((25, 25))", lambda x: tv.rotate(x, 25, v2.InterpolationMode.BILINEAR)),
        ("HorizontalFlip(1)", tv.horizontal_flip),
        ("VerticalFlip(1)", tv.vertical_flip),
        ("Brightness((0.6, 0.6))", lambda x: tv.adjust_brightness(x, 0.6)),
        ("Contrast((0.6, 0.6))", lambda x: tv.adjust_contrast(x, 0.6)),
        ("Saturation((0.6, 0.6))", lambda x: tv.adjust_saturation(x, 0.6)),
        ("Grayscale(1)", lambda x: tv.rgb_to_grayscale(x, 3)),
        ("GaussianBlur(1.2)", lambda x: tv.gaussian_blur(x, [9, 9], [1.2, 1.2])),
        ("Normalize((1, 2, 3), (4, 5, 6))", lambda x: tv.normalize(x, [1, 2, 3], [4, 5, 6])),
        ("ResizedCrop((5, 7), (1, 1), (18/13, 18/13))", lambda x: tv.resize(x, [5, 7])),
        ("ResizedCrop((30, 20), (1, 1), (18/13, 18/13))", lambda x: tv.resize(x, [30, 20])),
    ],
)
def test_fixed_draws_are_torchvisions(text, expected):
    assert_close(ea.parse(text)(IMAGES), expected(IMAGES))


@pytest.mark.parametrize("mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_warps_are_grid_sample(mode, interpolation):
    theta = torch.tensor([[1 / 0.31, 0, 0], [0, 1 / 0.57, 0]], dtype=torch.float64).expand(2, 2, 3)
    grid = affine_grid(theta, IMAGES.shape, align_corners=False)
    aug = ea.Zoom((0.31, 0.31), (0.57, 0.57), padding_mode=mode, interpolation=interpolation)
    assert_close(aug(IMAGES), grid_sample(IMAGES, grid, interpolation, mode, align_corners=False))


@pytest.mark.parametrize("options", [{}, {"p": 0.9, "scale": (0.4, 0.95), "ratio": (0.1, 0.6)}])
def test_erase_has_torchvisions_law(options):
    image, theirs = torch.ones(1, 12, 20), v2.RandomErasing(**options)
    expected = torch.cat([theirs(image) for _ in range(2500)])
    found = ea.Erase(**options)(image.expand(20_000, 1, 12, 20))[:, 0]
    assert_same_law(box_of(found == 0), box_of(expected == 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ea.Crop((9, 15), 3), v2.RandomCrop((9, 15), 3)),
        (ea.ResizedCrop(6), v2.RandomResizedCrop(6)),
        (ea.ResizedCrop(6, (0.55, 1), (0.5, 1)), v2.RandomResizedCrop(6, (0.55, 1), (0.5, 1))),
    ],
)
def test_crops_have_torchvisions_law(ours, theirs):
    ramps = torch.stack(torch.meshgrid(torch.arange(12.0), torch.arange(20.0), indexing="ij")) + 1
    expected = torch.stack([theirs(ramps) for _ in range(2500)])
    found = ours(ramps.expand(20_000, 2, 12, 20))
    assert_same_law(*(each[:, :, 1::4, 1::4].round(decimals=2) for each in (found, expected)))


def test_crops_take_the_centre_in_eval_mode():
    assert torch.equal(ea.Crop((7, 8), 2).eval()(IMAGES), tv.center_crop(IMAGES, [7, 8]))
    expected = tv.resize(tv.center_crop(IMAGES[..., :17], [13, 13]), [6, 6])
    assert_close(ea.ResizedCrop(6).eval()(IMAGES[..., :17]), expected)


@pytest.mark.parametrize(
    "text",
    [
        "Rotate(40, interpolation='nearest'), HorizontalFlip(), Crop(9, 3)",
        "Maybe(Translate(4, interpolation='nearest'), 0.5), CutMix()",
    ],
)
def test_masks_follow_their_image(text):
    masks = torch.randint(1, 9, (16, 11, 12), generator=seeded())
    images, depth, moved = ea.parse(text)(
        masks[:, None].double(), aligned=masks.double(), masks={"parts": masks}, mask_fill=255
    )
    assert torch.equal(images[:, 0], depth)
    assert torch.equal(moved["parts"], depth.long().masked_fill(depth == 0, 255))
    assert (moved["parts"] == 255).any()


@pytest.mark.parametrize("shape", [(2, 3, 8, 9), (3, 8, 9)])
def test_a_mask_in_the_place_of_labels_is_refused(shape):
    images = torch.rand(shape)
    for mask in (images[..., 0, :, :].long(), images[..., :1, :, :], {"depth": images}):
        with pytest.raises(ea.DimensionMismatchError, match="masks="):
            ea.HorizontalFlip()(images, mask)


def test_masks_are_never_blended_or_recoloured():
    masks = torch.zeros(8, 40, 40, dtype=torch.uint8)
    masks[:, 10:30, 5:20] = 200
    aug = ea.parse("Rotate(30), ResizedCrop(32, (0.5, 1)), Brightness((2, 2)), GaussianNoise(0.01)")
    images, moved = aug(masks[:, None] / 400, masks=masks)
    assert moved.unique().tolist() == [0, 200]
    assert ((images[:, 0] > 0.5) == (moved > 0)).float().mean() > 0.97


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Rotate((10, -10))", "Rotate's degrees is the reversed range"),
        ("Zoom(1.5)", "Zoom's scale"),
        ("Zoom(Normal(1, 0.1))", "Zoom's scale"),
        ("HorizontalFlip(2)", "HorizontalFlip's p is 2"),
        ("GaussianBlur(-1)", "GaussianBlur's sigma"),
        ("Rotate(5, padding_mode='edge')", "Rotate's padding_mode is 'edge'"),
        ("Normalize(0, 0)", "Normalize's std"),
        ("Normalize((0, 0, 0), 1)", "Normalize.*3.*2"),
        ("Hue(0.1)", "Hue.*2 channels"),
        ("Rotate90()", "draws a size of its own.*stack=False"),
        ("Crop(9, 1)", "Crop.*padd"),
        ("OneOf([Crop(3), Rotate(5)])", "draws a size of its own.*stack=False"),
        ("Rotat(15)", "Did you mean Rotate"),
        ("RandomHorizontalFlip()", "Did you mean HorizontalFlip"),
        ("Rotate(angle=3)", "Rotate takes degrees"),
        ("Rotate(-15, 15)", r"Rotate\(\(-15, 15\)\)"),
        ("Translate(-2, 2)", r"as in \(-2, 2\)"),
        ("Rotate(15", "brackets"),
        ("HorizontalFlip", "brackets"),
        ("__import__('os').getcwd()", "Unknown stage"),
        ("Rotate(9**9**9)", "Cannot read"),
    ],
)
def test_bad_stages_are_named(text, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.parse(text)(torch.rand(4, 2, 5, 6))


@pytest.mark.parametrize("ratio", [(0.75, 1.33), (5, 9)])
def test_a_lone_images_resized_crop_is_that_of_a_batch_of_one(ratio):
    aug, image = ea.ResizedCrop((7, 9), ratio=ratio), random_images(1, (3, 20, 31), torch.uint8)
    for seed in range(50):
        torch.manual_seed(seed)
        assert torch.equal(aug(image[0]), aug(image, None, seeded(seed))[0])


def test_a_compose_is_indexed_as_a_list():
    aug = ea.parse("Rotate(5), HorizontalFlip(), Normalize(0, 2)").eval()
    head = aug[:-1]
    assert (type(head), len(head), head.training) == (ea.Compose, 2, False)
    assert head[0] is aug[0]
    assert aug[:0]
    aug[0], aug[1:2] = ea.Invert(1), [torch.sqrt, ea.Invert(1)]
    del aug[-1]
    assert repr(aug) == "Compose([Invert(p=1), sqrt, Invert(p=1)])"
    assert aug(torch.full((1, 1, 1), 0.25)).item() == 0.5


def test_a_draw_prints_its_values():
    aug = ea.parse("Brightness((2, 2)), Maybe(Rotate((7, 7)), 1.0)")
    assert repr(aug.draw(torch.zeros(5, 1, 4, 4))).splitlines()[1:] == [
        "  Brightness: [2, 2, 2, 2, …]",
        "  Maybe's branch: [0, 0, 0, 0, …]",
        "    Rotate: [7, 7, 7, 7, …]",
    ]
