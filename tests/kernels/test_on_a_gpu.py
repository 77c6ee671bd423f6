"""The whole library on a real GPU, against the same work on the CPU. `make gpu` runs these."""

import copy
import pickle
import re

import pytest
import torch
from support import assert_samples_match, digits, random_images, relative_error, seeded
from support.catalogue import CASES
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import exactaug as ea

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SIDES = [(37, 52), (64, 41), (48, 48), (33, 70)]
# Round-off can carry a value across a step of these, or a whole JPEG block.
STEPS = re.compile("Equal|Solar|Poster|Aug|CLAHE|JPEG")


def cases(keep=lambda case: True):
    chosen = [case for case in CASES if keep(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case.text[:60] for case in chosen])


def is_picture(case):
    return case.shape[0] == 3 and case.shape[1] > 1


def on_gpu(values):
    return tree_map_only(torch.Tensor, lambda each: each.to(GPU), values)


def assert_as_on_the_cpu(call, *arguments, strays=0.0, **options):
    """`strays` is the share of a result's values that may differ by more than round-off."""
    with ea.backend("torch"):
        expected = tree_leaves(call(*arguments, **options))
    found = tree_leaves(call(*on_gpu(arguments), **on_gpu(options)))
    assert len(found) == len(expected)
    for ours, wanted in zip(found, expected, strict=True):
        assert (ours.device.type, ours.dtype, ours.shape) == (GPU, wanted.dtype, wanted.shape)
        is_pixels = wanted.dtype == torch.uint8
        close = torch.isclose(ours.cpu().double(), wanted.double(), 1e-5, 1 if is_pixels else 1e-4)
        assert (~close).sum() <= strays * close.numel()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@cases()
def test_a_batch_with_labels_and_masks(case, dtype):
    shape = (case.shape[0], 45, 45) if is_picture(case) else case.shape
    aug, images = ea.parse(case.text), random_images(6, shape, dtype)
    masks = torch.randint(5, (6, *shape[1:]), generator=seeded())
    options = {} if re.search("AugMix|MixUp", case.text) else {"masks": masks}
    options["params"] = aug.draw(images, seeded())
    strays = 0.02 if STEPS.search(case.text) else 0
    assert_as_on_the_cpu(aug, images, torch.arange(6) % 3, strays=strays, **options)


@cases(lambda case: is_picture(case) and not re.search("Mix|mode|Elastic", case.text))
def test_differing_sizes_with_boxes(case):
    aug = ea.Compose([ea.parse(case.text), ea.Resize((24, 24))], torch.float32)
    images = [random_images(1, (3, *sides), torch.uint8)[0] for sides in SIDES]
    objects = [{"boxes": torch.tensor([[5.0, 6, 30, 28]]), "labels": torch.tensor([1])}] * 4
    options = {"params": aug.draw(images, seeded()), "instances": objects}
    strays = 0.1 if STEPS.search(case.text) else 0
    assert_as_on_the_cpu(aug, images, strays=strays, **options)


@cases(lambda case: not re.search("MixUp|CutMix|Mosaic|JPEG", case.text))
def test_the_gpus_own_draws_produce_its_moments(case):
    aug, images = ea.parse(case.text), random_images(1, case.shape, torch.float32).to(GPU)
    found = ea.moments(aug, images, rtol=3e-2, max_nodes=2**16)
    assert found.mean.device.type == GPU
    samples = aug(images.repeat(20_000, 1, 1, 1)).flatten(1).cpu()
    covariance = found.covariance_matrix()[0].cpu()
    assert_samples_match(samples, found.mean[0].cpu(), covariance, found.error + 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "HorizontalFlip(1)",
        "Resize((2048, 2048))",
        "Gamma((2, 2))",
        "GaussianBlur(1)",
        "MedianBlur(3)",
    ],
)
def test_a_batch_past_two_billion_values(text):
    side = 1024 if "Resize" in text else 2048
    images = torch.randint(256, (180, 3, side, side), dtype=torch.uint8, device=GPU)
    aug = ea.parse(text)
    with ea.backend() as ran:
        found = aug(images)
    assert set(ran) == {"triton"}
    assert torch.equal(found[-2:], aug(images[-2:]))


def test_streams_replay_and_survive_a_pickle():
    aug, images = ea.parse("Rotate(20), GaussianNoise(0.1), Erase()"), torch.rand(4, 3, 9, 9)
    images, stream = images.to(GPU), ea.RandomStream(3)
    aug(images, generator=stream)
    again = pickle.loads(pickle.dumps(stream))
    assert torch.equal(aug(images, generator=stream), aug(images, generator=again))
    assert not torch.equal(aug(images, generator=stream), aug(images, generator=ea.RandomStream(3)))


def test_predictions_are_carried_back():
    aug, images = ea.parse("Letterbox(32), Rotate(20), HorizontalFlip()"), torch.rand(3, 3, 20, 30)
    params, scores = aug.draw(images, seeded()), torch.rand(3, 4, 16, 16)
    found = [{"boxes": torch.tensor([[8.0, 9, 20, 22]])}] * 3
    assert_as_on_the_cpu(aug.invert, params, aligned=scores, instances=found)


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_pipeline_draws_afresh_and_gradients_pass():
    aug = ea.parse("Rotate(20), Brightness(0.3), Normalize(0.5, 0.25)")
    images = torch.rand(4, 3, 16, 16, device=GPU)
    compiled = torch.compile(aug, fullgraph=True)
    assert not torch.equal(compiled(images), compiled(images))
    params = aug.draw(images)

    def gradient(images):
        images = images.clone().requires_grad_()
        return torch.autograd.grad(aug(images, params=params).square().sum(), images)

    assert_as_on_the_cpu(gradient, images.cpu())


@pytest.fixture
def networks():
    """A classifier on the CPU and on the GPU, which takes no shortcut through TensorFloat-32."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))
    return model, copy.deepcopy(model).to(GPU)


@pytest.mark.parametrize("method", ["quadrature", "sobol", "random", "taylor"])
def test_the_expected_loss_and_its_error(networks, method):
    images, labels = digits(12)
    text, options = "Rotate(10), Maybe(Brightness(0.3), 0.5)", {"views": 64, "return_error": True}
    wanted, error = ea.expected_loss(
        networks[0], text, images.float(), labels, method=method, **options
    )
    data = on_gpu((images.float(), labels))
    found, own_error = ea.expected_loss(networks[1], text, *data, method=method, **options)
    found.backward()
    assert networks[1][1].weight.grad.abs().sum() > 0
    assert abs(found.cpu() - wanted) <= 4 * (error + own_error.cpu()) + 1e-5


def test_dense_outputs_and_the_diagnosis(networks):
    images, labels = digits(12)
    images = images.float()
    text, options = "HorizontalFlip(), RandomScale(Choice([1, 2]))", {"return_variance": True}
    assert_as_on_the_cpu(ea.expected_output, torch.sigmoid, text, images, **options)
    text = "Rotate(10), Brightness(0.3)"
    wanted = ea.sensitivity(networks[0], text, images, labels)
    found = ea.sensitivity(networks[1], text, images.to(GPU), labels.to(GPU))
    for name in ("loss_mean", "loss_variance", "saliency", "delta_variance"):
        assert relative_error(getattr(found, name).cpu(), getattr(wanted, name)) < 1e-2
    wanted = ea.fragility(networks[0], text, images, labels)
    # Images on the CPU, as files and loaders give them, go to the model's device.
    for data in ((images, labels), on_gpu((images, labels))):
        found = ea.fragility(networks[1], text, *data)
        assert_close(
            *[[it.share for it in each.stages] for each in (found, wanted)], atol=0.01, rtol=0
        )
        assert found.plot().axes


@pytest.mark.parametrize("features", [None, "patches"])
def test_fits_and_tuning(features):
    images, labels = digits(300)
    data = on_gpu((images.float(), labels))
    model = ea.fit_linear("Translate(1)", *data, features=features)
    assert (model.predict(data[0]).argmax(1) == data[1]).float().mean() > 0.9
    assert pickle.loads(pickle.dumps(model)).cpu().predict(images[:2]).is_cpu
    if features is None:
        assert ea.tune(*data).model.predict(data[0]).device.type == GPU
