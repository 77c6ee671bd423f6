"""The stages of modern recipes against torchvision's pixels and laws."""

import itertools

import pytest
import torch
from scipy import stats
from support import assert_same_law, random_images, seeded
from torch.nn.functional import affine_grid, grid_sample, interpolate
from torch.testing import assert_close
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

import exactaug as ea

# Dark, so that there is contrast to gain, with a constant channel in the last image.
BYTES = (random_images(3, (3, 23, 30)) ** 2 * 200 + 20).byte()
BYTES[2, 1] = 77
BACKENDS = pytest.mark.parametrize("backend", ["torch", "numba"])


def white(images):
    return 255 if images.dtype == torch.uint8 else 1


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("text", "expected", "levels_off"),
    [
        ("Invert(1)", tv.invert, 0),
        ("Equalize(1)", tv.equalize, 0),
        *((f"Posterize({n})", lambda x, n=n: tv.posterize(x, n), 0) for n in (0, 1, 5, 8)),
        *((f"Solarize({t})", lambda x, t=t: tv.solarize(x, t * white(x)), 0) for t in (0, 0.3, 1)),
        ("Clamp(0.2, 0.6)", lambda x: x.clamp(white(x) * 0.2, white(x) * 0.6).to(x.dtype), 0),
        # On bytes torchvision truncates where we round.
        ("AutoContrast(1)", tv.autocontrast, 1),
        *(
            (f"Sharpness(({f}, {f}))", lambda x, f=f: tv.adjust_sharpness(x, f), 1)
            for f in (0, 1.9)
        ),
        *((f"Gamma(({g}, {g}))", lambda x, g=g: tv.adjust_gamma(x, g), 1) for g in (0.3, 2.5)),
        ("ColorJitter((1.6, 1.6))", lambda x: tv.adjust_brightness(x, 1.6), 1),
        ("ColorJitter(0, (1.6, 1.6))", lambda x: tv.adjust_contrast(x, 1.6), 1),
        ("ColorJitter(0, 0, (1.6, 1.6))", lambda x: tv.adjust_saturation(x, 1.6), 1),
        *(
            (f"ColorJitter(hue=({h}, {h}))", lambda x, h=h: tv.adjust_hue(x, h), 1)
            for h in (-0.4, 0.1)
        ),
    ],
)
def test_pixels_are_torchvisions(text, expected, levels_off, channels, backend):
    images, floats = BYTES[:, :channels], random_images(2, (channels, 23, 30), torch.float32) ** 2
    with ea.backend(backend) as ran:
        assert_close(ea.parse(text)(floats), expected(floats))
        assert_close(ea.parse(text)(images).int(), expected(images).int(), rtol=0, atol=levels_off)
    assert ran == [backend] * 2


@BACKENDS
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [7, 40, (5, 61), (23, 30)])
def test_resize_and_centre_crop_are_torchvisions(size, interpolation, backend):
    images, mode = random_images(2, (3, 23, 30)), v2.InterpolationMode(interpolation)
    resize, resized = ea.Resize(size, interpolation=interpolation), v2.Resize(size, mode)(images)
    with ea.backend(backend):
        assert_close(resize.eval()(images), resized)
        for crop in (4, (5, 6), (44, 9)):
            aug = ea.Compose([resize, ea.CenterCrop(crop), ea.VerticalFlip(1)])
            assert_close(aug(images), v2.CenterCrop(crop)(resized).flip(2))
        nearest = interpolate(images, resized.shape[2:], mode="nearest-exact")
        assert_close(ea.Resize(size, interpolation="nearest")(images), nearest)


@BACKENDS
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("mode", ["zeros", "border", "reflection"])
def test_bicubic_and_fill_are_grid_samples(mode, interpolation, backend):
    images, fill = random_images(2, (3, 9, 12)), (0.1, 0.5, 1) if mode == "zeros" else 0
    theta = torch.tensor([[1 / 0.31, 0, 0], [0, 1 / 0.57, 0]], dtype=torch.float64).expand(2, 2, 3)
    grid, level = (
        affine_grid(theta, images.shape, False),
        torch.tensor(fill, dtype=torch.float64).view(-1, 1, 1),
    )
    aug = ea.Zoom(
        (0.31, 0.31), (0.57, 0.57), padding_mode=mode, interpolation=interpolation, fill=fill
    )
    with ea.backend(backend):
        assert_close(
            aug(images), grid_sample(images - level, grid, interpolation, mode, False) + level
        )


@pytest.mark.slow
def test_color_jitter_has_torchvisions_law():
    image, options = random_images(1, (3, 1, 4), torch.float32), (0.9, 1.5, (0.2, 2), 0.3)
    theirs = v2.ColorJitter(*options)
    expected = torch.cat([theirs(image) for _ in range(1500)])
    assert_same_law(ea.ColorJitter(*options)(image.expand(20_000, -1, -1, -1)), expected)


def outcomes_of(theirs, image, levels):
    """Each single operation of torchvision's, at each magnitude and sign, with its chance."""
    found, fill = [], {torch.Tensor: theirs.fill, "others": theirs.fill}
    for name, (magnitudes, is_signed) in theirs._AUGMENTATION_SPACE.items():
        table = magnitudes(31, *image.shape[-2:])
        for level, sign in itertools.product(levels, (1, -1 if is_signed else 1)):
            amount = 0.0 if table is None else sign * float(table[level])
            found.append(
                theirs._apply_image_or_video_transform(
                    image, name, amount, theirs.interpolation, fill
                )
            )
    return torch.stack(found).flatten(1)


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize(
    ("ours", "theirs", "levels"),
    [
        (
            ea.TrivialAugment(interpolation="bilinear"),
            v2.TrivialAugmentWide(31, v2.InterpolationMode.BILINEAR),
            range(31),
        ),
        (ea.RandAugment(1, 17, fill=0.25), v2.RandAugment(1, 17, fill=0.25), [17]),
    ],
)
def test_policies_have_torchvisions_outcomes_and_chances(ours, theirs, levels, backend):
    image = random_images(1, (3, 18, 35), torch.float32) ** 2 * 0.8
    outcomes = outcomes_of(theirs, image[0], levels).double()
    with ea.backend(backend):
        draws = ours(image.expand(3000, -1, -1, -1)).flatten(1).double()
        found = ea.moments(ours, image)
    assert torch.cdist(draws, outcomes).amin(1).max() < 1e-3
    assert found.exact
    assert_close(found.mean.flatten(), outcomes.mean(0).float())
    assert_close(found.variance.flatten(), outcomes.var(0, correction=0).float())


def test_rand_augment_draws_its_operations_independently():
    image, theirs = random_images(1, (1, 9, 10), torch.float32), v2.RandAugment(1, 14)
    once = outcomes_of(theirs, image[0], [14]).view(-1, 1, 9, 10)
    twice = torch.cat([outcomes_of(theirs, each, [14]) for each in once])
    found = ea.moments(ea.RandAugment(2, 14), image)
    assert found.exact
    assert_close(found.variance.flatten(), twice.var(0, correction=0), atol=1e-4, rtol=0)


def test_masks_follow_a_policys_warps_alone():
    masks = torch.randint(2, (200, 12, 12), generator=seeded())
    aug = ea.Compose([ea.Resize(24, interpolation="nearest"), ea.RandAugment(2, 5)])
    params = aug.draw(masks[:, None].float())
    images, moved = aug(masks[:, None].float(), masks=masks + 1, mask_fill=9, params=params)
    assert moved.unique().tolist() == [1, 2, 9]
    # No operation of this strength but solarising brings a black pixel above a white one.
    is_right = ((images[:, 0] > 0.5) == (moved == 2)).flatten(1).all(1)
    assert 0.8 < is_right.float().mean() < 1


@BACKENDS
def test_random_erasing_holds_independent_standard_normal_values(backend):
    aug, images = ea.Erase(1, value="random"), torch.full((60, 3, 40, 50), 99.0)
    with ea.backend(backend):
        erased = aug(images, generator=seeded())
    assert torch.equal(erased != 99, ea.Erase(1)(images, generator=seeded()) == 0)
    values = erased[erased != 99]
    assert stats.kstest(values, "norm").pvalue > 1e-4
    assert stats.pearsonr(values[1:], values[:-1]).pvalue > 1e-4
    assert len(values.unique()) > 0.99 * len(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Solarize(128)", "scale 0 to 1"),
        ("Posterize(9)", "from 0 to 8"),
        ("Posterize(2.5)", "whole number"),
        ("Gamma(2)", r"from -1 to 3.*\(2, 2\)"),
        ("ColorJitter(hue=0.7)", "hue"),
        ("ColorJitter(saturation=0.1)", "2 channels"),
        ("RandAugment(magnitude=31)", "from 0 to 30"),
        ("Clamp(1, 0)", "reversed"),
        ("Rotate(5, fill=128)", "value_range"),
        ("Rotate(5, fill=(1, 1, 1))", "3 channels"),
        ("Crop(3, 1, padding_mode='wrap', fill=1)", "only one"),
        ("Erase(value='pixel')", "one of random"),
        ("Resize((99999, 99999))", "limit"),
    ],
)
def test_bad_stages_are_named(text, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.parse(text)(torch.rand(4, 2, 5, 6))


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_autocontrast_leaves_a_resized_flat_image_flat(backend):
    images = torch.arange(0, 256, 5, dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, 3, 23, 31)
    with ea.backend(backend):
        found = ea.parse("ResizedCrop(9), AutoContrast(1)")(images, generator=seeded())
    assert torch.equal(found, images[..., :9, :9])


@pytest.mark.parametrize(
    "text",
    [
        *("Equalize(1)", "AutoContrast(1)", "Invert(1)", "Solarize(0.5)", "Posterize(3)"),
        *("Gamma(0.5)", "Sharpness(0.5)", "Clamp(0.2, 0.8)", "ColorJitter(0.4, 0, 0.4, 0.1)"),
        "ColorJitter(contrast=0.4)",
    ],
)
def test_the_back_ends_treat_nan_alike(text):
    images, found = torch.rand(5, 3, 9, 9, generator=seeded()), []
    images[0, 0, 4, 4] = images[1, 1, 0, 0] = images[2, 2, 0, 5] = images[3, 0] = torch.nan
    for name in ("numba", "torch"):
        with ea.backend(name):
            found.append(ea.parse(text)(images, generator=seeded()))
    torch.testing.assert_close(*found, equal_nan=True)
    assert found[0][images.isnan()].isnan().all()
    if text in ("Equalize(1)", "AutoContrast(1)"):
        assert torch.equal(found[0].isnan(), images.isnan())


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_autocontrast_leaves_a_range_that_has_no_inverse(backend):
    images = torch.tensor([[[[0, 1e-42, 3e-42]]]])
    with ea.backend(backend):
        assert torch.equal(ea.AutoContrast(1)(images), images)
