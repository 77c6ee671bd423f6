"""The Triton kernels: on a GPU if there is one, else in Triton's interpreter."""

import os

import pytest
import torch
from recipes import PARTS, assert_matches_torch
from support import random_images, run_python, seeded
from torch.testing import assert_close

import exactaug as ea

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton")

DTYPES = [torch.uint8, torch.float16, torch.bfloat16, torch.float32]
LAYOUTS = [torch.contiguous_format, torch.channels_last]
# The kernel's coordinates are float32.
NOISE = 2e-5
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


def batch(shape, dtype=torch.float32, layout=torch.contiguous_format, count=5):
    return random_images(count, shape, dtype).to(DEVICE).contiguous(memory_format=layout)


@pytest.mark.parametrize(
    "text", [part for part in PARTS if "Gauss" not in part and "Resized" not in part]
)
def test_each_part(text):
    ran = assert_matches_torch(ea.parse(text), batch((3, 9, 9)), "triton", NOISE)
    assert ran == ["triton"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "text",
    ["MixUp()", "CutMix()", "Affine(15, scale=0.1), Hue(0.1), Erase(), OneOf([MixUp(), CutMix()])"],
)
def test_dtypes_and_layouts(text, dtype, layout):
    images = batch((3, 23, 31), dtype, layout)
    assert assert_matches_torch(ea.parse(text), images, "triton", NOISE) == ["triton"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 8, 5), (2, 1, 40), (7, 6, 5)])
def test_the_recipe_to_bfloat16(shape, layout):
    aug = ea.Compose(
        ea.parse("Affine(15, scale=0.1), Normalize(0.5, 0.25), CutMix()"), torch.bfloat16
    )
    assert assert_matches_torch(aug, batch(shape, torch.uint8, layout), "triton", NOISE) == [
        "triton"
    ]


@pytest.mark.parametrize("alpha", [0, 0.001, 0.5])
@pytest.mark.parametrize("axes", [0, 1, 2, 3])
def test_draws_are_plain_torchs(alpha, axes):
    images, labels = batch((2, 3, 4, 5), count=24), torch.arange(24, device=DEVICE) % 3 - 1
    options = {"num_classes": 1100, "p": 0.8, "ignore_index": -1, "label_smoothing": 0.1}
    aug = ea.CutMix(alpha, spatial_dims=axes, **options) if axes else ea.MixUp(alpha, **options)
    with ea.backend("triton"):
        found = aug(images, labels, seeded())
    with ea.backend("torch"):
        assert_close(found, aug(images, labels, seeded()))


def test_the_kernels_compile_for_a_real_gpu():
    """The interpreter accepts code that the compiler refuses."""
    script = os.path.join(os.path.dirname(__file__), "compile_triton.py")
    compiled = set(run_python(script, TRITON_INTERPRET="0").split())
    assert compiled == {"_mix_weights", "_mixed_one_hot", "_blend", "_paste", "_fuse"}


RECIPE = "Affine(15, scale=0.1), Erase(), Normalize(0.5, 0.25), CutMix(num_classes=8)"


@on_gpu
def test_no_synchronisation_and_fresh_draws_in_a_cuda_graph():
    aug, images, labels = ea.parse(RECIPE), batch((3, 32, 32), count=8), torch.arange(8).cuda()
    aug(images, labels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        aug(images, labels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mixed, _ = aug(images, labels)
    graph.replay()
    first = mixed.clone()
    graph.replay()
    assert not torch.equal(first, mixed)


@on_gpu
def test_moments_and_fits_stay_on_the_device():
    aug, images, labels = ea.parse(RECIPE), random_images(40, (1, 6, 6)), torch.arange(40) % 8
    found = ea.fit_linear(aug, images.cuda(), labels.cuda(), ridge=1.0, rtol=0.01).weight
    assert found.is_cuda
    assert_close(found.cpu(), ea.fit_linear(aug, images, labels, ridge=1.0, rtol=0.01).weight)
    variance = ea.moments(ea.Rotate(15), images.cuda()).variance
    assert_close(variance.cpu(), ea.moments(ea.Rotate(15), images).variance)
    assert ea.mixup(images, None).pin_memory().images.is_pinned()
