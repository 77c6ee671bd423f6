"""Workers, ranks, compilation and what else a training loop does to an augmentation."""

import io
import pickle
from unittest import mock

import pytest
import torch
from support import random_images, recent_torch, run_python, seeded
from torch.testing import assert_close
from torch.utils.data import DataLoader

import exactaug as ea

RECIPE = "Affine(15, scale=0.1), HorizontalFlip(), Brightness(0.2), Erase(), Normalize(0.5, 0.2)"


class Collate:
    """The same batch every time, so that only the draws differ."""

    def __init__(self, generator):
        self.generator = generator

    def __call__(self, _):
        # A worker has one thread. Two make the kernels start a pool there, after the fork.
        with mock.patch("torch.get_num_threads", return_value=2):
            images = ea.Rotate(15)(random_images(16, (3, 96, 96), torch.float32))
        return ea.mixup(images, torch.arange(16), num_classes=16, generator=self.generator)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "generator", "persistent"),
    [
        ("fork", None, False),
        ("fork", ea.RandomStream(0), False),
        ("fork", ea.RandomStream(0), True),
        ("spawn", ea.RandomStream(0), True),
    ],
)
@pytest.mark.usefixtures("several_threads")
def test_workers_and_epochs_never_repeat_draws(start, generator, persistent):
    collate = Collate(generator)
    draws = [collate(None).lambdas]  # the parent has used the kernels and their threads
    loader = DataLoader(
        range(4),
        collate_fn=collate,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=persistent,
        timeout=40,
    )
    draws += [out.lambdas for _ in range(2) for out in loader]
    assert len(torch.stack(draws).unique(dim=0)) == 9


def test_each_rank_has_its_own_stream(monkeypatch):
    def draw(rank):
        monkeypatch.setenv("RANK", str(rank))
        return ea.mixup(torch.rand(8, 2), None, generator=ea.RandomStream(3)).lambdas

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(0), draw(1))


def test_a_pickled_stream_goes_on_where_it_was():
    stream, images = ea.RandomStream(1), torch.rand(8, 1, 4, 4)
    ea.MixUp()(images, generator=stream)
    copy = pickle.loads(pickle.dumps(stream))
    assert torch.equal(ea.MixUp()(images, generator=copy), ea.MixUp()(images, generator=stream))


@pytest.mark.parametrize("side", [8, 320])
@pytest.mark.usefixtures("several_threads")
def test_outputs_are_ordinary_tensors(side):
    images = torch.rand(16, 3, side, side)
    out = ea.cutmix(images, torch.arange(16), num_classes=16)
    kept, view = out.images.clone(), out.images[3:]
    file = io.BytesIO()
    torch.save(out, file)
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=True).images, kept)
    del out
    later = [ea.mixup(images, None).images for _ in range(3)]  # which may reuse freed memory
    assert torch.equal(view, kept[3:])
    assert len({each.data_ptr() for each in later}) == 3
    assert torch.equal(view.share_memory_(), kept[3:])
    assert images.resize_(17, 3, side, side).shape[0] == 17


@pytest.mark.slow
@recent_torch
@pytest.mark.parametrize(
    "text",
    [
        "CutMix(num_classes=8, label_smoothing=0.1)",
        f"{RECIPE}, OneOf([MixUp(num_classes=8), CutMix(num_classes=8)])",
        "ResizedCrop(6), Maybe(GaussianBlur(1), 0.5), Hue(0.1), Contrast(0.2), GaussianNoise(0.1)",
        "Crop(8, 1), Rotate90(), Translate(Normal(0, 1)), PixelDropout(0.1), Baseline(0.1, 1)",
    ],
)
def test_one_graph_with_fresh_draws(text):
    from torch._dynamo.testing import CompileCounter  # here, so that spawned workers need not

    torch._dynamo.reset()
    aug, counter = ea.parse(text), CompileCounter()
    compiled = torch.compile(aug, fullgraph=True, backend=counter)
    images, labels = torch.rand(8, 3, 8, 8), torch.arange(8)
    results = [compiled(images, labels)[0] for _ in range(3)]
    assert counter.frame_count == 1
    assert len(torch.stack(results).unique(dim=0)) == 3
    torch.manual_seed(1)
    expected = aug(images, labels)
    torch.manual_seed(1)
    assert_close(compiled(images, labels), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@recent_torch
def test_the_functions_compile_with_inductor():
    @torch.compile(fullgraph=True)
    def step(images, labels):
        out = ea.cutmix(images, labels, num_classes=8)
        return out.images.mean((1, 2, 3)), out.labels @ torch.arange(8.0)

    images = torch.arange(8.0)[:, None, None, None].repeat(1, 1, 8, 8)
    first, second = step(images, torch.arange(8)), step(images, torch.arange(8))
    assert_close(*first)
    assert not torch.equal(first[0], second[0])


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_autocast_leaves_coordinates_accurate(backend, dtype):
    aug = ea.parse("Rotate(30), Hue(0.1), GaussianBlur(0.4)")
    images = random_images(2, (3, 40, 600), dtype)
    params = aug.draw(images, seeded())
    with torch.autocast("cpu", torch.bfloat16), ea.backend(backend):
        found = aug(images, generator=seeded())
    assert found.dtype == dtype
    expected = aug(images.double(), params=params)
    assert_close(found.double(), expected, rtol=torch.finfo(dtype).eps / 2, atol=1e-6)


def test_a_strength_can_follow_a_schedule():
    aug, images = ea.MixUp(1.0), torch.rand(8, 4)
    aug.alpha = 0
    assert torch.equal(aug(images), images)
    with pytest.raises(ea.ExactAugError, match="p is 2"):
        aug.p = 2
    assert aug.p == 1


@pytest.mark.slow
def test_import_loads_nothing_heavy():
    heavy = "{'numba', 'triton', 'matplotlib', 'sklearn', 'scipy', 'timm', 'torchvision'}"
    code = (
        "import sys, torch; old = set(sys.modules); import exactaug\n"
        f"print({heavy} & (set(sys.modules) - old))"
    )
    assert run_python("-c", code).strip() == "set()"
