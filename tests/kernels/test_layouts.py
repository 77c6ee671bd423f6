"""The CPU kernel's ways for each layout, dtype and size, at sizes where its vectors are used."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import quick, random_images, run_python, seeded
from support.recipes import assert_matches_torch

import exactaug as ea

LAYOUTS = [torch.contiguous_format, torch.channels_last]
SIDES = st.sampled_from([1, 2, 15, 16, 17, 33, 64, 65, 130])
NUMPY_MODES = {
    "zeros": "constant",
    "border": "edge",
    "reflection": "symmetric",
    "wrap": "wrap",
    "mirror": "reflect",
}


@pytest.mark.slow
@settings(quick, max_examples=150)
@given(
    side=SIDES.filter(lambda side: side > 1),
    channels=st.sampled_from([1, 2, 3, 4]),
    dtype=st.sampled_from([torch.uint8, torch.uint16, torch.float32]),
    turns=st.integers(0, 3),
    is_mirrored=st.booleans(),
    form=st.sampled_from(["planes", "channels last", "arrays", "one array"]),
)
def test_turns_and_flips_are_numpys(side, channels, dtype, turns, is_mirrored, form):
    arrays = random_images(2, (side, side, channels), dtype).numpy()
    expected = np.rot90(arrays[:, :, ::-1] if is_mirrored else arrays, turns, (1, 2))
    aug = ea.parse(f"HorizontalFlip({float(is_mirrored)}), Rotate90()")
    aug[1]._drawn_from = (ea.Choice([turns]),)
    if form == "one array":
        found = aug(arrays[0], channels="last")
        assert found.flags.c_contiguous
        assert np.array_equal(found, expected[0])
        return
    batch = torch.from_numpy(arrays).permute(0, 3, 1, 2)
    images = {"planes": batch.contiguous(), "channels last": batch, "arrays": list(arrays)}[form]
    assert np.array_equal(aug(images, channels="last").permute(0, 2, 3, 1).numpy(), expected)


@settings(quick, max_examples=100)
@given(
    height=SIDES.filter(lambda side: side > 1),
    width=SIDES.filter(lambda side: side > 1),
    margin=st.sampled_from([1, 5, 40]),
    mode=st.sampled_from(list(NUMPY_MODES)),
    layout=st.sampled_from(LAYOUTS),
)
def test_padding_is_numpys(height, width, margin, mode, layout):
    images = random_images(2, (3, height, width), torch.uint8).contiguous(memory_format=layout)
    aug = ea.Crop((height + 2 * margin, width + 2 * margin), margin, padding_mode=mode)
    expected = np.pad(images.numpy(), [(0, 0), (0, 0), *[(margin, margin)] * 2], NUMPY_MODES[mode])
    found, masks = aug(images, masks=images[:, 0].long())
    assert np.array_equal(found.numpy(), expected)
    assert np.array_equal(masks.numpy(), expected[:, 0])


RECIPES = [
    "Gamma(0.4), Invert(0.5), Brightness(0.3)",
    "HorizontalFlip(), Gamma(0.4), Normalize((0, 0.1, 0.2), (1, 0.9, 0.8))",
    "VerticalFlip(), Saturation(0.5), Hue(0.2), Erase(1, count=(1, 3), value=(0.1, 0.5, 1))",
    "Contrast(0.5), Baseline(0.2)",
    "Crop(20, 9, True, fill=0.3), Grayscale(0.5)",
    "Resize((37, 70)), HorizontalFlip()",
    "ResizedCrop((18, 7), interpolation='bicubic')",
    "Affine(40, scale=0.5, translate_px=9, fill=(0.2, 0.4, 0.6))",
    "Affine(40, scale=0.5, padding_mode='reflection'), MixUp()",
    "Rotate(40, interpolation='bicubic', fill=0.5), CutMix()",
    "Rotate(40, padding_mode='wrap')",
    "GaussianBlur((0.3, 3)), HorizontalFlip(), Sharpness(1), GaussianBlur(1)",
]


@pytest.mark.slow
@settings(quick, max_examples=300)
@given(
    text=st.sampled_from(RECIPES),
    height=SIDES,
    width=SIDES,
    dtype=st.sampled_from([torch.uint8, torch.float32]),
    layout=st.sampled_from(LAYOUTS),
)
def test_each_way_is_plain_torchs(text, height, width, dtype, layout):
    torch.manual_seed(height * width)
    images = random_images(3, (3, height, width), dtype).contiguous(memory_format=layout)
    assert_matches_torch(ea.Compose([ea.parse(text)], dtype), images, "numba", noise=1e-5)


def test_a_lone_array_is_neither_changed_nor_handed_back():
    image = random_images(1, (20, 24, 3), torch.uint8)[0].numpy()
    before = image.copy()
    for aug in (ea.Compose([]), ea.HorizontalFlip(0), ea.Function(lambda x: x.mul_(1))):
        assert not np.shares_memory(aug(image), image)
    floats = image / np.float32(255)
    ea.Function(torch.Tensor.zero_)(floats)
    assert np.array_equal(floats, before / np.float32(255))


@pytest.mark.parametrize("text", ["GaussianNoise(0.1)", "PixelDropout(0.3)", "Elastic(40, 3)"])
def test_noise_from_seeds_is_the_same_in_plain_torch(text):
    aug, images = ea.parse(text), random_images(4, (3, 70, 90), torch.float32)
    params = aug.draw(images, seeded())
    found = aug(images, params=params)
    with ea.backend("torch"):
        torch.testing.assert_close(found, aug(images, params=params), rtol=0, atol=2e-5)
    twins = aug(images[:1].repeat(4, 1, 1, 1))
    assert not torch.allclose(twins[0], twins[1])


def test_noise_from_seeds_has_its_distribution():
    ones = torch.ones(8, 3, 128, 128)
    noise = ea.GaussianNoise(1)(ones, generator=seeded()).double() - 1
    assert stats.kstest(noise.flatten(), "norm").pvalue > 1e-4
    neighbours = [noise.roll(1, axis).mul(noise).mean() for axis in range(4)]
    assert max(map(abs, neighbours)) < 4.5 / noise.numel() ** 0.5
    kept = ea.PixelDropout(0.3)(ones, generator=seeded())
    assert torch.equal(kept[:, 0], kept[:, 2])
    assert stats.binomtest(int(kept[:, 0].sum()), kept[:, 0].numel(), 0.7).pvalue > 1e-4


@pytest.mark.slow
def test_a_processor_without_wide_vectors_gives_the_same_bytes():
    code = """
import torch, exactaug as ea
images = torch.randint(256, (4, 3, 40, 70), generator=torch.manual_seed(0), dtype=torch.uint8)
aug = ea.parse("HorizontalFlip(), Solarize((0.2, 0.8)), Posterize(5)")
params = aug.draw(images)
with ea.backend() as ran:
    found = aug(images, params=params)
with ea.backend("torch"):
    print(*ran, torch.equal(found, aug(images, params=params)))
"""
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert run_python("-c", code, **plainest).split() == ["numba", "True"]
