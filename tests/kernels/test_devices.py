"""What other devices and tracing need, as far as a machine with neither can tell."""

import re

import numpy as np
import pytest
import torch
from support import random_images
from support.catalogue import CASES
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import exactaug as ea
from exactaug._core import tensors as _pixels
from exactaug._moments.views import design
from exactaug.compat.timm import Mixup
from exactaug.compat.torchvision import CutMix


class Watching(TorchFunctionMode):
    """Fails on float64 on the meta device."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            assert result.dtype != torch.float64, function
            assert function is not torch.special.ndtri
        return result


# The host reads these stages' draws, since they set sizes, and the meta device has no values.
SIZING = re.compile(r"RandomScale|ScaleJitter|Mosaic|Maybe\(Crop|ZoomOut|Rotate90")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [c.text for c in CASES if c.shape == (3, 5, 7) and not SIZING.search(c.text)]
)
def test_sampling_and_views_need_no_float64(text, monkeypatch):
    """The meta device stands in for Apple's."""
    monkeypatch.setattr(_pixels, "is_apples", lambda device: device.type == "meta")
    _pixels._kept_rows.cache_clear()
    images = torch.empty(4, 3, 5, 7, device="meta")
    aug = ea.parse(text)
    with Watching():
        aug(images, masks=None if "AugMix" in text else images)
        monkeypatch.setattr(design, "private_generator", lambda *_, **__: torch.Generator())
        for method in ("quadrature", "sobol"):
            assert ea.views(aug, images, 4, method=method).images.is_meta
    _pixels._kept_rows.cache_clear()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_drop_ins_and_views_do_not_wait_for_a_gpu():
    images, labels = torch.rand(8, 3, 32, 32).cuda(), torch.arange(8).cuda()
    calls = [Mixup(0.8, 1.0, mode="elem"), CutMix(num_classes=8)]
    calls.append(lambda x, _: ea.views("ResizedCrop(16), Rotate(9)", x, method="sobol"))
    for mode in ("default", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            for call in calls:
                call(images, labels)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "text",
    [
        "Crop(6)",
        "Crop(9, 2)",
        "ResizedCrop(5)",
        "Resize(6), CenterCrop(5), Rotate(9), Normalize(0.5, 2)",
    ],
)
def test_eval_mode_survives_a_trace(text):
    aug = ea.parse(text).eval()
    traced, images = torch.jit.trace(aug, torch.rand(2, 3, 8, 11)), torch.rand(5, 3, 8, 11)
    assert_close(traced(images), aug(images))


def test_any_numpy_layout_serves():
    images, targets = random_images(6, (1, 2, 2)).numpy(), np.arange(6.0)
    expected = ea.fit_linear(None, images, targets, ridge=1.0, sample_weight=targets).weight
    for odd in (
        lambda a: a.astype(">f8"),
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.broadcast_to(a, a.shape),
    ):
        found = ea.fit_linear(
            None, odd(images), odd(targets), ridge=1.0, sample_weight=odd(targets)
        )
        assert_close(found.weight, expected)
