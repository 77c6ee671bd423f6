"""Dense outputs and targets, files, and views of differing sizes."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support import seeded
from torch import nn
from torch.nn.functional import avg_pool2d, cross_entropy, interpolate, one_hot
from torch.testing import assert_close

import exactaug as ea

SCALES = "HorizontalFlip(), RandomScale(Choice([0.5, 1, 2]))"


def ramps(count=2, height=24, width=32):
    """Linear in the position, so that bilinear resampling there and back gives them again."""
    y, x = torch.meshgrid(torch.arange(height) / height, torch.arange(width) / width, indexing="ij")
    return torch.stack([torch.stack([x, y, (x + y + n) / 4]) for n in range(count)])


def blocks(height=24, width=32):
    masks = torch.zeros(2, height, width, dtype=torch.int64)
    masks[0, :8, :12], masks[0, 12:, 20:], masks[1, 4:16, 4:12] = 1, 2, 2
    return one_hot(masks, 3).permute(0, 3, 1, 2).float(), masks


@pytest.mark.parametrize(
    "text",
    [
        "HorizontalFlip(), VerticalFlip(0.3)",
        "Rotate90(), Transpose()",
        SCALES,
        "Rotate(20), Translate(2)",
        "Perspective(0.2, 1)",
        "Crop(16), Maybe(Zoom((1, 1.2)), 0.5)",
        "Letterbox(48), OpticalDistortion(0.2)",
        "ResizedCrop(32, (0.6, 1))",
    ],
)
def test_a_pixelwise_model_gives_its_plain_output_wherever_a_view_shows(text):
    images = ramps()
    mean, variance = ea.expected_output(lambda x: 2 * x, text, images, return_variance=True)
    inner = ..., slice(7, -7), slice(7, -7)
    assert mean.shape == variance.shape == images.shape
    assert_close(mean[inner], 2 * images[inner], atol=0.02, rtol=0)
    assert variance[inner].max() < 1e-3


def test_flips_and_scales_are_the_loop_that_users_write():
    torch.manual_seed(0)
    model, images = nn.Conv2d(3, 4, 3, padding=1), torch.rand(2, 3, 24, 32)
    each = []
    for side in ((24, 32), (48, 64)):
        for flip in (lambda x: x, lambda x: x.flip(-1)):
            scores = model(interpolate(flip(images), side, mode="bilinear")).softmax(1)
            each.append(flip(interpolate(scores, (24, 32), mode="bilinear")))
    text, softmax = "HorizontalFlip(), RandomScale(Choice([1, 2]))", nn.Softmax(1)
    for chunk_size in (None, 1, 3):
        options = {"activation": softmax, "return_variance": True, "chunk_size": chunk_size}
        mean, variance = ea.expected_output(model, text, images, **options)
        assert_close(mean, torch.stack(each).mean(0))
        assert_close(variance, torch.stack(each).var(0, correction=0))
    wanted = torch.autograd.grad(torch.stack(each).mean(0)[:, 0].sum(), model.weight)
    assert_close(torch.autograd.grad(mean[:, 0].sum(), model.weight), wanted, atol=1e-3, rtol=1e-4)


def test_a_pixel_is_averaged_over_the_views_that_show_it_and_is_nan_in_none():
    images = torch.rand(1, 1, 8, 12)
    whole = ea.expected_output(lambda x: x * 0 + x.mean(), ea.Crop(8), images, chunk_size=1)
    means = [images[..., left : left + 8].mean() for left in range(5)]
    assert_close(whole[0, 0, 0, [0, 1, 11]], torch.stack([means[0], sum(means[:2]) / 2, means[4]]))
    middle = ea.expected_output(nn.Identity(), ea.CenterCrop(8), images)
    assert middle.isnan()[0, 0, 0].tolist() == [True] * 2 + [False] * 8 + [True] * 2


def test_a_nest_of_outputs_keeps_its_form_and_a_fraction_comes_back_whole():
    class Outputs(dict):
        pass

    def model(x):
        return Outputs(out=avg_pool2d(x, 4), more=(x.mean((2, 3)), x[:, 0]), loss=None)

    images = ramps()
    found = ea.expected_output(model, "HorizontalFlip()", images, activation=nn.ReLU())
    assert isinstance(found, Outputs)
    assert_close(found["out"][..., 2:-2, 2:-2], images[..., 2:-2, 2:-2])
    assert_close(found["more"], (images.mean((2, 3)), images[:, 0]))


def test_what_the_user_says_of_density_is_final():
    images, flip = ramps(), ea.HorizontalFlip()
    mirrored = ea.expected_output(nn.Identity(), flip, images, dense=False)
    assert_close(mirrored, (images + images.flip(-1)) / 2)
    odd = nn.AdaptiveAvgPool2d((5, 7))
    with pytest.raises(ea.ExactAugError, match="Pass dense=True"):
        ea.expected_output(odd, flip, images)
    assert_close(ea.expected_output(odd, flip, images, dense=True), images, atol=0.11, rtol=0)
    for aug in ("MixUp()", lambda x: x.flip(-1)):
        with pytest.raises(ea.ExactAugError, match=r"no way back.*dense=False"):
            ea.expected_output(nn.Identity(), aug, images)
    points = ea.expected_output(lambda x: x[:, 0, :4, :2], flip, images)
    assert points.shape == (2, 4, 2)


@pytest.fixture
def files(tmp_path):
    """Pictures of two sizes whose channels are their masks' classes, and those masks."""
    pictures, masks = [], []
    for number, sides in enumerate([(24, 32), (20, 28)]):
        image, mask = (each[number] for each in blocks(*sides))
        pictures.append(tmp_path / f"{number}.png")
        masks.append(tmp_path / f"mask{number}.png")
        Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy()).save(pictures[-1])
        Image.fromarray(mask.byte().numpy()).save(masks[-1])
    return pictures, masks


def test_files_of_differing_sizes_give_what_each_gives_alone(files):
    pictures, masks = files
    torch.manual_seed(0)
    segmenter = nn.Conv2d(3, 3, 3, padding=1)
    classifier = nn.Sequential(segmenter, nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    tensors = [ea.Compose([])([each]) for each in pictures]
    dense = ea.expected_output(segmenter, SCALES, pictures)
    assert_close(dense, [ea.expected_output(segmenter, SCALES, each)[0] for each in tensors])
    assert_close(ea.expected_output(segmenter, SCALES, pictures[1]), dense[1])

    classes = [torch.tensor(np.array(Image.open(each))).long() for each in masks]
    exact = {"method": "quadrature", "reduction": "none"}
    for model, targets, own in (
        (segmenter, masks, classes),
        (classifier, [0, 2], torch.tensor([0, 2])),
    ):
        pairs = zip(tensors, own, strict=True)
        alone = torch.cat([ea.expected_loss(model, SCALES, x, y[None], **exact) for x, y in pairs])
        assert_close(ea.expected_loss(model, SCALES, pictures, targets, **exact), alone)
        assert_close(ea.sensitivity(model, SCALES, pictures, targets).loss_mean, alone.detach())

        def loss(outputs, targets):
            each = cross_entropy(outputs, targets.long(), reduction="none")
            return each.reshape(len(each), -1).mean(1)

        assert_close(ea.expected_loss(model, SCALES, pictures, targets, loss=loss, **exact), alone)


def test_the_methods_on_moments_take_files_too(files):
    model, text = nn.Linear(48, 3), "Resize((4, 4)), Brightness(0.2)"
    arguments = model, text, files[0], [0, 1]
    wanted = ea.expected_loss(*arguments, loss="mse", method="quadrature", views=256)
    for method in ("exact", "taylor"):
        assert_close(
            ea.expected_loss(*arguments, loss="mse", method=method), wanted, rtol=1e-2, atol=0
        )
    assert ea.sensitivity(*arguments).saliency.shape == (2, 3, 4, 4)
    assert ea.samples_needed(text, files[0]).shape == (2,)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["quadrature", "sobol", "random"])
@pytest.mark.parametrize(
    "text",
    [
        "HorizontalFlip(), Rotate90()",
        "Rotate(40, interpolation='nearest')",
        "Crop(24, 6)",
        "CutMix()",
    ],
)
def test_a_perfect_segmenter_has_no_loss(text, method):
    images, masks = blocks()

    def dice(outputs, masks):
        truth = one_hot(masks, 3).permute(0, 3, 1, 2)[:, 1:]
        return (outputs[:, 1:] - truth).abs().sum((1, 2, 3)) / (truth.sum((1, 2, 3)) + 1)

    for loss, targets in (("cross_entropy", masks), (dice, masks), ("mse", images)):
        model = (lambda x: 50 * x) if loss == "cross_entropy" else nn.Identity()
        assert ea.expected_loss(model, text, images, targets, loss=loss, method=method) < 1e-6


@pytest.mark.slow
def test_the_loss_of_pixels_is_that_of_the_sampler_with_the_outside_ignored():
    torch.manual_seed(0)
    model, (images, masks) = nn.Conv2d(3, 3, 3, padding=1), blocks()
    aug = ea.parse("Rotate(40), Translate(6)")
    with torch.no_grad():
        many = images.repeat(1000, 1, 1, 1), masks.repeat(1000, 1, 1)
        views, moved = aug(many[0], masks=many[1], mask_fill=-100, generator=seeded())
        losses = cross_entropy(model(views), moved, reduction="none").sum((1, 2))
        losses /= (moved >= 0).sum((1, 2))
        ours = ea.expected_loss(model, aug, images, masks, views=256, generator=seeded())

        def ignoring(outputs, masks):
            each = cross_entropy(outputs, masks, reduction="none", ignore_index=255)
            return each.sum((1, 2)) / (masks != 255).sum((1, 2))

        options = {"loss": ignoring, "mask_fill": 255, "views": 256, "generator": seeded()}
        own = ea.expected_loss(model, aug, images, masks, **options)
    error = 4 * float(losses.view(-1, 2).std(0).mean()) / 500**0.5
    assert [float(ours), float(own)] == pytest.approx([float(losses.mean())] * 2, abs=error)


def test_targets_at_a_fraction_follow_and_reach_the_loss_at_that_fraction():
    images, _ = blocks()
    pooled = nn.AvgPool2d(4)
    options = {"loss": lambda a, b: (a - b).abs().sum((1, 2, 3)), "method": "quadrature"}
    assert ea.expected_loss(pooled, "Rotate90()", images, pooled(images), **options) == 0
    assert (
        ea.expected_loss(pooled, "VerticalFlip()", images, pooled(images), dense=False, **options)
        > 1
    )


def test_a_dense_loss_keeps_no_more_for_more_views():
    model, (images, masks) = nn.Conv2d(3, 3, 1), blocks(48, 64)

    def kept(views, loss):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda it: sizes.append(it.nbytes), print):
            options = {"views": views, "chunk_size": 4, "method": "quadrature", "loss": loss}
            ea.expected_loss(model, "Rotate(9)", images, masks, **options)
        return sum(size for size in sizes if size > 4096 and size != images.nbytes)

    for loss in ("cross_entropy", lambda outputs, _: outputs.square().mean((1, 2, 3))):
        assert kept(64, loss) == kept(8, loss) > 0


@pytest.mark.parametrize("fault", ["raises", "nan"])
@pytest.mark.parametrize("call", [ea.expected_loss, ea.sensitivity, ea.fragility])
def test_a_failing_model_is_told_its_image_and_draw(call, fault):
    images = torch.full((3, 1, 4, 4), 0.2)
    images[2] = 0.6

    def model(x):
        if fault == "raises" and x.max() > 1:
            raise RuntimeError("too bright")
        return (1 - x.flatten(1)[:, :2]).sqrt()

    with pytest.raises(ea.ExactAugError, match=r"images\[2\] under .*Brightness at 2\b") as caught:
        call(model, "Maybe(Brightness(Choice([1, 2])), 0.9)", images, [0, 0, 1])
    assert ("too bright" if fault == "raises" else "NaN") in str(caught.value)


def test_a_long_call_shows_its_progress_and_a_short_one_does_not(monkeypatch, capsys):
    arguments = nn.Flatten(), "Rotate(9)", torch.rand(4, 1, 4, 4)
    told = []
    ea.expected_output(*arguments, chunk_size=16, progress=lambda *each: told.append(each[1:]))
    assert told == [(16, 64), (32, 64), (48, 64), (64, 64)]
    ea.expected_output(*arguments)
    assert not capsys.readouterr().err
    for name in ("_SECONDS_BEFORE_A_BAR", "_SECONDS_BETWEEN_LINES"):
        monkeypatch.setattr(f"exactaug._core.progress.{name}", -1)
    ea.expected_output(*arguments, chunk_size=16)
    assert "32 of 64" in capsys.readouterr().err
    labels = torch.arange(40) % 2
    images = torch.rand(40, 1, 1, 4) + labels.view(-1, 1, 1, 1)
    for call in (partial(ea.fit_linear, None), partial(ea.tune, space="Brightness(0.1)")):
        call(images, labels, features="pixels", progress=True)
        assert capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["Letterbox(16)", "Pad(5), Resize((17, 21))", "ZoomOut((2, 2), 1)"]
)
def test_no_padding_is_blended_into_the_edge(text):
    def is_lit(images):
        return (images > 0.1).float()

    aug, images = ea.parse(text), torch.ones(1, 1, 24, 32)
    assert_close(ea.expected_output(is_lit, aug, images), images, atol=1e-4, rtol=0)
    params = aug.draw(images)
    back = aug.invert(params, is_lit(aug(images, params=params)))
    assert_close(back, images, atol=1e-4, rtol=0)


def test_a_mask_fill_that_is_no_class_is_ignored():
    (images, masks), model = blocks(), nn.Conv2d(3, 3, 1)
    masks[:, :5] = 255
    found = ea.expected_loss(model, "VerticalFlip()", images, masks.byte(), mask_fill=255)
    assert_close(found, cross_entropy(model(images), masks, ignore_index=255))
