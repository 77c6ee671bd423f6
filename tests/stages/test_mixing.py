"""MixUp and CutMix: their law, on every shape and dtype, with every kind of label."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import assert_same_law, box_of, quick, random_images, seeded
from torch.nn.functional import one_hot
from torch.testing import assert_close

import exactaug as ea

DTYPES = [torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64]
both = pytest.mark.parametrize("mix", [ea.mixup, ea.cutmix])


def numbered(count, *shape):
    """Every value of a sample is its row's number."""
    return torch.arange(count).double().reshape(-1, *[1] * len(shape)).expand(-1, *shape)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_lambda_is_beta(alpha, backend):
    with ea.backend(backend):
        lambdas = ea.mixup(numbered(20_000, 1), None, alpha).lambdas
    assert stats.kstest(lambdas, stats.beta(alpha, alpha).cdf).pvalue > 1e-4


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_tiny_alpha_keeps_its_law(backend):
    with ea.backend(backend):
        lambdas = ea.mixup(numbered(200_000, 1), None, 0.001).lambdas
    for edge in (1e-12, 0.01, 0.49, 0.51, 0.99):
        below = int((lambdas < edge).sum())
        assert stats.binomtest(below, 200_000, stats.beta.cdf(edge, 0.001, 0.001)).pvalue > 1e-4
    assert (lambdas == 0.5).sum() == 0


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_boxes_follow_the_stated_law(backend):
    images, random = numbered(20_000, 1, 7, 10), np.random.default_rng(0)
    with ea.backend(backend):
        pasted = ea.cutmix(images, None, 0.7, pairing="roll").images != images
    share, ends = np.sqrt(1 - random.beta(0.7, 0.7, 20_000)), []
    for length in (7, 10):
        side, centre = np.floor(share * length + 0.5), random.integers(length, size=20_000)
        ends += [(centre - side // 2).clip(0), (centre + np.ceil(side / 2)).clip(0, length)]
    expected = np.stack(ends, 1) * ((ends[0] < ends[1]) & (ends[2] < ends[3]))[:, None]
    assert_same_law(box_of(pasted[:, 0]), expected)


def test_pairings():
    def partners(pairing, count):
        return tuple(ea.mixup(numbered(count, 1), None, pairing=pairing).partners.tolist())

    _, counts = np.unique(
        [partners("permutation", 3) for _ in range(1200)], axis=0, return_counts=True
    )
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 1e-4
    assert (np.array([partners("derangement", 5) for _ in range(200)]) != np.arange(5)).all()
    assert (partners("roll", 3), partners("flip", 3)) == ((2, 0, 1), (2, 1, 0))
    assert partners("derangement", 1) == (0,)


@pytest.mark.slow
@settings(quick, max_examples=150)
@given(
    count=st.integers(1, 9),
    shape=st.lists(st.integers(1, 6), min_size=1, max_size=5),
    axes=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_lambda_is_the_share_really_kept(count, shape, axes, seed):
    images, axes = numbered(count, *shape), min(axes, len(shape))
    for out in (
        ea.cutmix(
            images, torch.arange(count), num_classes=9, spatial_dims=axes, generator=seeded(seed)
        ),
        ea.mixup(images, torch.arange(count), num_classes=9, generator=seeded(seed)),
    ):
        own = torch.arange(count)
        expected = out.lambdas * own + (1 - out.lambdas) * out.partners
        assert_close(out.images.flatten(1).mean(1), expected)
        assert_close(out.labels @ torch.arange(9.0), expected.float())


@pytest.mark.slow
@both
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 9, 11), (2, 3, 4, 5), (5, 70, 90)])
@pytest.mark.usefixtures("several_threads")
def test_layouts_and_in_place_give_one_result(mix, dtype, shape):
    images = random_images(13, shape, dtype)
    last = torch.channels_last if len(shape) == 3 else torch.channels_last_3d
    expected = mix(images, None, generator=seeded())
    alone = expected.partners == torch.arange(13)
    assert torch.equal(expected.images[alone], images[alone])
    interleaved, strided = (
        images.contiguous(memory_format=last),
        images.repeat_interleave(2, -1)[..., ::2],
    )
    assert mix(interleaved, None).images.is_contiguous(memory_format=last)
    for given_images in (images.clone(), interleaved, strided):
        assert torch.equal(mix(given_images, None, generator=seeded()).images, expected.images)
        assert torch.equal(given_images, images)
        assert mix(given_images, None, generator=seeded(), inplace=True).images is given_images
        assert torch.equal(given_images, expected.images)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16])
def test_narrow_images_keep_float32_labels(dtype):
    labels = torch.arange(990, 1000, dtype=torch.int16)
    out = ea.mixup(random_images(10, (3, 4, 4), dtype), labels, num_classes=1000)
    dense, own = one_hot(labels.long(), 1000), out.lambdas[:, None]
    assert out.labels.dtype == out.lambdas.dtype == torch.float32
    assert_close(out.labels, own * dense + (1 - own) * dense[out.partners], rtol=0, atol=2e-7)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_nan_stays_inside_the_box(backend):
    images = torch.zeros(64, 1, 8, 8)
    images[1::2] = math.nan
    with ea.backend(backend):
        out = ea.cutmix(images, None, pairing="roll")
        assert ea.mixup(images, None, p=0).images[::2].isfinite().all()
    assert_close(out.images[::2].isfinite().float().mean((1, 2, 3)), out.lambdas[::2])


@both
def test_gradients_reach_the_sample_and_its_partner(mix):
    images = random_images(6, (1, 8, 8)).requires_grad_()
    out = mix(images, None, 4.0, pairing="roll")
    out.images[3].mean().backward()
    expected = torch.zeros(6).double()
    expected[3], expected[2] = out.lambdas[3], 1 - out.lambdas[3]
    assert 0 < out.lambdas[3] < 1
    assert_close(images.grad.sum((1, 2, 3)), expected)


@both
@pytest.mark.parametrize(
    "labels", [torch.eye(5)[:, :3], torch.eye(5).bool(), torch.arange(5.0).double()]
)
def test_dense_and_regression_labels(mix, labels):
    out = mix(random_images(5, (1, 6, 6)), labels)
    own, dense = out.lambdas.reshape(-1, *[1] * (labels.ndim - 1)), labels.double()
    assert out.labels.dtype == (torch.float64 if labels.ndim == 1 else torch.float32)
    assert_close(out.labels, (own * dense + (1 - own) * dense[out.partners]).to(out.labels.dtype))


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_smoothing_and_ignored_labels_match_cross_entropy(backend):
    labels, logits = torch.tensor([0, -100, 2, 3, 1, -100]), torch.randn(6, 4)
    with ea.backend(backend):
        out = ea.mixup(torch.rand(6, 2), labels, num_classes=4, label_smoothing=0.2)
    loss = torch.nn.CrossEntropyLoss(reduction="none", label_smoothing=0.2)
    expected = out.lambdas * loss(logits, labels) + (1 - out.lambdas) * loss(
        logits, labels[out.partners]
    )
    assert_close(-(out.labels * logits.log_softmax(1)).sum(1), expected)


@both
def test_heads_and_aligned_tensors_share_the_draw(mix):
    images, own = numbered(8, 3, 6, 7), torch.arange(8)
    heads = {"kind": own, "coarse": own % 2, "age": own.double()}
    out = mix(
        images,
        heads,
        num_classes={"kind": 8, "coarse": 2},
        aligned={"depth": 2 * images[:, :1]},
        masks=images[:, 0].to(torch.uint8),
    )
    assert_close(out.labels["age"], out.images.mean((1, 2, 3)))
    assert_close(out.labels["kind"].reshape(8, 4, 2).sum(1), out.labels["coarse"])
    assert_close(out.aligned["depth"], 2 * out.images[:, :1])
    assert ((out.masks == own[:, None, None]) | (out.masks == out.partners[:, None, None])).all()
    if mix is ea.cutmix:
        assert torch.equal(out.masks, out.images[:, 0].to(torch.uint8))


@pytest.mark.parametrize("aug", [ea.MixUp(50, p=0.3), ea.Maybe(ea.MixUp(50), 0.3)])
def test_p_is_applied_once(aug):
    images = numbered(20_000, 1, 1, 1)
    assert stats.binomtest(int((aug(images) != images).sum()), 20_000, 0.3).pvalue > 1e-4


@both
def test_one_draw_for_the_batch_and_none_at_all(mix):
    images = random_images(16, (1, 9, 9))
    assert len(mix(images, None, per_sample=False).lambdas.unique()) == 1
    for alpha in (0, -1):
        assert torch.equal(mix(images, None, alpha).images, images)
    for alpha in (math.nan, math.inf):
        with pytest.raises(ea.InvalidArgumentError, match="finite"):
            mix(images, None, alpha)


def test_eval_mode_only_makes_labels_dense():
    aug = ea.OneOf([ea.MixUp(num_classes=4), ea.CutMix(num_classes=4)]).eval()
    assert torch.equal(aug(torch.rand(4, 1, 3, 3), torch.arange(4))[1], torch.eye(4))


def test_mixed_accuracy_is_the_plain_one_weighted_by_lambda():
    labels, outputs = torch.arange(200) % 5, torch.randn(200, 5)
    out = ea.mixup(torch.rand(200, 2), labels, num_classes=5, label_smoothing=0.1)
    own, other = (outputs.argmax(1) == each for each in (labels, labels[out.partners]))
    expected = (out.lambdas * own + (1 - out.lambdas) * other).mean()
    assert_close(ea.mixed_accuracy(outputs, out.labels), expected)
    assert_close(ea.mixed_accuracy(outputs, labels), own.float().mean())


@both
@pytest.mark.parametrize(
    ("shape", "labels", "classes", "error", "message"),
    [
        ((0, 1, 4, 4), torch.arange(0), 3, ea.EmptyInputError, "empty"),
        ((2, 1, 0, 4), torch.arange(2), 3, ea.InvalidImageSizeError, "zero"),
        ((2,), torch.arange(2), 3, ea.InvalidImageSizeError, r"\(2,\)"),
        ((2, 1, 4, 4), torch.arange(2), 0, ea.InvalidNumClassesError, "is 0"),
        ((2, 1, 4, 4), torch.arange(2), None, ea.InvalidNumClassesError, "not set"),
        ((2, 1, 4, 4), torch.arange(3), 3, ea.DimensionMismatchError, "3 rows"),
        ((2, 1, 4, 4), torch.eye(2), 3, ea.DimensionMismatchError, "num_classes is 3"),
        ((2, 1, 4, 4), torch.tensor([0, 7]), 3, ea.DimensionMismatchError, r"\[1\] is 7"),
        ((2, 1, 4, 4), torch.tensor([-1, 0]), 3, ea.DimensionMismatchError, r"\[0\] is -1"),
    ],
)
def test_bad_input_is_named_and_overwrites_nothing(mix, shape, labels, classes, error, message):
    images = torch.rand(shape)
    before = images.clone()
    with pytest.raises(error, match=message):
        mix(images, labels, num_classes=classes, inplace=True, pairing="roll")
    assert torch.equal(images, before)
