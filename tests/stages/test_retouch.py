"""CLAHE, the median, JPEG, motion blur, several boxes, AutoAugment and AugMix, beside their
peers."""

import itertools

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from support import assert_same_law, box_of, oracles, random_images, seeded
from torch.testing import assert_close
from torchvision.transforms import InterpolationMode, v2

import exactaug as ea
from exactaug._ops.operation import Spec
from exactaug._ops.randomness import Source

PHOTO = torch.tensor(load_sample_images().images[0][100:300, 100:400]).permute(2, 0, 1)
BACKENDS = pytest.mark.parametrize("backend", ["torch", "numba"])
SIDES = pytest.mark.parametrize("sides", [(64, 96), (61, 96), (37, 45), (3, 2), (1, 40)], ids=str)


def in_both_layouts(text, image, backend):
    """The result (H, W, C), which must not depend on the layout."""
    with ea.backend(backend) as ran:
        first, second = (
            ea.parse(text)(image[None].contiguous(memory_format=layout))[0]
            for layout in (torch.contiguous_format, torch.channels_last)
        )
    assert torch.equal(first, second)
    assert set(ran) <= {backend}
    return as_array(first)


def as_array(image):
    return image.permute(1, 2, 0).contiguous().numpy()


@pytest.mark.slow
@BACKENDS
@SIDES
@pytest.mark.parametrize(("clip", "grid"), [(2, (8, 8)), (3.7, (2, 3)), (300, (1, 1))])
def test_clahe_has_opencvs_pixels(clip, grid, sides, backend):
    image, theirs = PHOTO[:, : sides[0], : sides[1]], cv2.createCLAHE(clip, grid[::-1])
    grey = in_both_layouts(f"CLAHE({clip}, {grid})", image[:1], backend)
    assert np.array_equal(grey[..., 0], theirs.apply(as_array(image[:1])))
    lab = cv2.cvtColor(as_array(image), cv2.COLOR_RGB2LAB)
    lab[..., 0] = theirs.apply(lab[..., 0])
    found = in_both_layouts(f"CLAHE({clip}, {grid})", image, backend).astype(int)
    # OpenCV's way back from L*a*b* is in fixed point.
    difference = abs(found - cv2.cvtColor(lab, cv2.COLOR_LAB2RGB))
    assert (difference > 1).mean() < 1e-3
    assert difference.max() <= 3


@pytest.mark.slow
@BACKENDS
@SIDES
@pytest.mark.parametrize("size", [1, 3, 5, 7, 13])
def test_the_median_has_opencvs_pixels(size, sides, backend):
    for channels in (1, 3):
        image = random_images(1, (channels, *sides), torch.uint8)[0]
        expected = cv2.medianBlur(as_array(image), size).reshape(*sides, channels)
        assert np.array_equal(in_both_layouts(f"MedianBlur({size})", image, backend), expected)


@pytest.mark.parametrize("size", [3, 5, 13])
def test_the_median_of_floats_is_not_rounded(size):
    images = torch.randn(2, 4, 19, 23, generator=seeded())
    expected = np.stack([oracles.median(each, size) for each in images.numpy()])
    assert np.array_equal(ea.MedianBlur(size)(images), expected)


@SIDES
@pytest.mark.parametrize("quality", [1, 40, 100])
def test_jpeg_has_opencvs_pixels(quality, sides):
    for channels in (1, 3):
        image = PHOTO[:channels, : sides[0], : sides[1]]
        _, file = cv2.imencode(".jpg", as_array(image.flip(0)), [cv2.IMWRITE_JPEG_QUALITY, quality])
        expected = cv2.imdecode(file, cv2.IMREAD_UNCHANGED).reshape(*sides, channels)[..., ::-1]
        assert np.array_equal(in_both_layouts(f"JPEG({quality})", image, "numba"), expected)


@BACKENDS
@pytest.mark.parametrize(("degrees", "line"), [(0, (1, 7)), (90, (7, 1))])
def test_motion_along_an_axis_is_opencvs_box_filter(degrees, line, backend):
    image = PHOTO[:, :30, :50] / 255
    found = in_both_layouts(f"MotionBlur(7, degrees=({degrees}, {degrees}))", image, backend)
    assert_close(found, cv2.blur(as_array(image), line[::-1]))


def test_motion_is_counter_clockwise():
    point = torch.zeros(1, 9, 9).index_put_(tuple(torch.tensor([[0], [4], [4]])), torch.ones(1))
    streak = ea.MotionBlur(7, degrees=(45, 45))(point)[0]
    assert streak[2, 6] > 0.05
    assert streak[6, 6] == 0


def test_nan_is_black_to_the_codec_and_stays():
    images = random_images(2, (3, 9, 9), torch.float32)
    images[0, 0, 4, 4] = images[1, 2, 0, 8] = torch.nan
    for backend in ("torch", "numba"):
        with ea.backend(backend):
            found, black = ea.JPEG(50)(images), ea.JPEG(50)(images.nan_to_num())
        assert_close(found, black.masked_fill(images.isnan(), torch.nan), equal_nan=True)


@pytest.mark.parametrize(
    "text",
    ["CLAHE()", "MedianBlur(3)", "JPEG(50)", "MotionBlur(5, degrees=(20, 20))"],
)
def test_a_list_gives_what_each_image_gives(text):
    images = [PHOTO[:, :40, :50], PHOTO[:, 50:83, :70]]
    pictures = [Image.fromarray(as_array(each)) for each in images]
    for aug in map(ea.parse, (f"{text}, CenterCrop(30)", f"CenterCrop(30), {text}")):
        assert torch.equal(aug(pictures), torch.stack([aug(each) for each in images]))


def test_several_boxes_are_torchvisions_erasing_repeated():
    ones, theirs = torch.ones(1500, 1, 20, 24), v2.RandomErasing(1, (0.01, 0.1))
    ours = ea.Erase(1, (0.01, 0.1), count=3)(ones, generator=seeded())
    erased = [e[:, 0] == 0 for e in (ours, torch.stack([theirs(theirs(theirs(x))) for x in ones]))]
    assert_same_law(*[torch.cat([box_of(e), e.sum((1, 2))[:, None]], 1) for e in erased])


def test_the_variance_of_several_boxes_is_exact_through_a_shift():
    """At this size it comes from the chances of neighbouring pixels, and not from the matrix."""
    aug, images = ea.parse("Erase(0.7, count=(2, 4)), Translate(1)"), random_images(1, (1, 24, 25))
    found = ea.moments(aug, images)
    assert found.exact
    assert_close(found.variance.flatten(), found.covariance_matrix()[0].diagonal())


def by_torchvision(theirs, image, name, level, sign):
    magnitudes, is_signed = theirs._AUGMENTATION_SPACE[name]
    table, fill = magnitudes(10, *image.shape[-2:]), {torch.Tensor: None, "others": None}
    amount = 0.0 if table is None else float(table[level]) * (sign if is_signed else 1)
    return theirs._apply_image_or_video_transform(image, name, amount, theirs.interpolation, fill)


@pytest.mark.parametrize("policy", list(v2.AutoAugmentPolicy))
def test_auto_augment_has_torchvisions_outcomes_and_chances(policy):
    image, theirs = random_images(1, (3, 18, 35), torch.float32) ** 2 * 0.8, v2.AutoAugment(policy)
    if policy.value == "svhn":  # its shear of 0.2 puts pixels half-way, where round-off decides
        theirs.interpolation = InterpolationMode.BILINEAR
    ours = ea.AutoAugment(policy, interpolation=theirs.interpolation)
    outcomes, chances = [], []
    for pair, signs in itertools.product(theirs._policies, itertools.product((0, 1, -1), repeat=2)):
        result, chance = image[0], 1 / 25
        for (name, p, level), sign in zip(pair, signs, strict=True):
            result = by_torchvision(theirs, result, name, level, sign) if sign else result
            chance *= p / 2 if sign else 1 - p
        outcomes.append(result.flatten().double())
        chances.append(chance)
    outcomes, chances = torch.stack(outcomes), torch.tensor(chances).double()
    found, mean = ea.moments(ours, image), chances @ outcomes
    assert found.exact
    assert_close(found.mean.flatten(), mean.float(), atol=1e-4, rtol=0)
    assert_close(
        found.variance.flatten(), (chances @ (outcomes - mean) ** 2).float(), atol=1e-4, rtol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [(), (10, 2, 1, 0.3, False), (6, 4, 2, 5.0)], ids=str)
def test_augmix_has_torchvisions_law(arguments):
    image, theirs = PHOTO[:, 100:124, 100:130] / 255, v2.AugMix(*arguments)
    ours = ea.AugMix(*arguments)(image.expand(1000, -1, -1, -1), generator=seeded())
    draws = ours, torch.stack([theirs(image) for _ in range(1000)])
    assert_same_law(*[each[:, :, 3::9, 4::11] for each in draws])
    assert_same_law(*[(each - image).abs().mean((1, 2, 3)) for each in draws])


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.05, 0.4, 1, 30])
def test_augmix_weighs_by_beta_and_dirichlet(alpha):
    stage, spec = ea.AugMix(alpha=alpha), Spec.of(torch.empty(5000, 1, 4, 4))
    weights = stage._operations(stage._draw(Source(5000, spec.device, seeded()), spec), spec)[
        0
    ].weights
    random = np.random.default_rng(0)
    mixed = random.beta(alpha, alpha, (5000, 1))
    assert_same_law(weights, np.hstack([1 - mixed, mixed * random.dirichlet([alpha] * 3, 5000)]))


def test_torchvisions_interpolation_modes_are_their_words():
    for make in (ea.Resize, ea.ResizedCrop, ea.Rotate, ea.AugMix):
        for mode, word in (("BICUBIC", "bicubic"), ("NEAREST_EXACT", "nearest")):
            stage = make(5, interpolation=InterpolationMode[mode])
            assert repr(stage) == repr(make(5, interpolation=word))
    with pytest.raises(ea.InvalidArgumentError, match="lanczos"):
        ea.Resize(5, interpolation=InterpolationMode.LANCZOS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[(text, "2 channels") for text in ("CLAHE()", "JPEG(50)", "AugMix()", "AutoAugment()")],
        ("CLAHE(0)", "above 0"),
        ("CLAHE(grid=65)", "from 1 to 64"),
        ("MedianBlur(4)", "odd"),
        ("MedianBlur(Uniform(3, 5))", "Choice"),
        ("JPEG((0, 50))", "from 1 to 100"),
        ("JPEG(0.5)", "whole number"),
        ("Resize((2, 70000)), JPEG(50)", "65,500"),
        ("Normalize(0.5, 0.2), CLAHE()", "after a Normalize"),
        ("MotionBlur(1000)", "between 0 and 255"),
        ("Erase(count=1000)", "from 1 to 256"),
        ("AutoAugment('mnist')", "cifar10"),
        ("AugMix(11)", "from 1 to 10"),
        ("AugMix(chain_depth=0)", "random depth"),
        ("AugMix(alpha=0)", "alpha"),
    ],
)
def test_bad_stages_are_named(text, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.parse(text)(torch.rand(4, 2, 5, 6))
