"""Pixels that a stage would misread: on another scale than 0…1, or with their channels last."""

import pytest
import torch
from support import recent_torch, seeded
from torch.testing import assert_close

import exactaug as ea
from exactaug.compat.timm import create_transform

IMAGES = torch.rand(8, 3, 12, 12, generator=seeded())
BYTES = (IMAGES * 255).round().byte()
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
STANDARDISE, UNDO = (
    ea.Normalize(MEAN.tolist(), STD.tolist()),
    ea.Normalize((-MEAN / STD).tolist(), (1 / STD).tolist()),
)
FAR = {"bytes": IMAGES * 255, "signed": IMAGES * 2 - 1, "standardised": STANDARDISE(IMAGES)}
NEEDY = [
    *map(ea.parse, ["ColorJitter(0.1)", "Invert()", "Posterize(4)", "Maybe(Gamma(0.2), 0.1)"]),
    ea.Compose([ea.HorizontalFlip(), ea.RandAugment()]),
    ea.Compose([], torch.uint8),
    create_transform(8, is_training=True, auto_augment="rand-m9"),
]


@pytest.mark.parametrize("scale", FAR)
@pytest.mark.parametrize("aug", NEEDY, ids=range(len(NEEDY)))
def test_floats_far_outside_are_refused(aug, scale):
    far = FAR[scale]
    for images in (far, far[0], list(far), far.bfloat16(), far.transpose(2, 3)):
        with pytest.raises(ea.InvalidArgumentError, match="needs values from 0 to 1"):
            aug(images)


@pytest.mark.parametrize("place", range(4))
def test_one_far_image_anywhere_in_a_list_is_refused(place):
    aug = ea.parse("Resize((8, 8)), Invert()")
    images = [IMAGES[row, :, : 12 - row] for row in range(4)]
    assert aug(images).shape == (4, 3, 8, 8)
    images[place] = 255 * images[place]
    for given in (images, [each.permute(1, 2, 0).numpy() for each in images]):
        with pytest.raises(ea.InvalidArgumentError, match="needs values from 0 to 1"):
            aug(given)


@pytest.mark.parametrize(
    "use",
    [
        ea.moments,
        ea.pooled_moments,
        lambda aug, x: ea.views(aug, x, 4),
        lambda aug, x: ea.fit_linear(aug, x, torch.arange(8) % 2, ridge=1.0),
        lambda aug, x: ea.expected_output(lambda views: views.flatten(1), aug, x),
    ],
)
def test_integration_refuses_what_sampling_does(use):
    with pytest.raises(ea.InvalidArgumentError, match="Invert needs"):
        use(ea.Invert(), IMAGES * 255)
    with pytest.raises(ea.InvalidArgumentError, match="after a Normalize"):
        use(ea.Compose([STANDARDISE, ea.Invert()]), IMAGES)


@pytest.mark.parametrize("images", [IMAGES, BYTES])
def test_a_place_after_normalize_is_refused_unless_the_range_is_back(images):
    for first in (STANDARDISE, ea.Maybe(STANDARDISE, 0.5), ea.Compose([STANDARDISE, ea.Rotate(5)])):
        with pytest.raises(ea.InvalidArgumentError, match="Put Normalize after it"):
            ea.Compose([first, ea.Invert(1)])(images)
    with pytest.raises(ea.InvalidArgumentError, match="dtype="):
        ea.Compose([STANDARDISE], torch.uint8)(images)
    plain = ea.Compose([], torch.float32)(images)
    assert_close(ea.Compose([STANDARDISE, UNDO, ea.Invert(1)])(images), 1 - plain)
    clamped = ea.Compose([STANDARDISE, ea.Clamp(), ea.Invert(1)])
    assert_close(clamped(images), 1 - STANDARDISE(plain).clamp(0, 1))
    assert_close(ea.Compose([STANDARDISE, ea.Invert(1)]).eval()(images), STANDARDISE(plain))


@pytest.mark.parametrize(
    ("first", "scale"),
    [
        (ea.Normalize(0, 255), "bytes"),
        (lambda x: x / 255, "bytes"),
        (ea.Normalize(-1, 2), "signed"),
        (UNDO, "standardised"),
    ],
)
def test_floats_may_be_brought_into_range(first, scale):
    assert_close(ea.Compose([first, ea.Invert(1)])(FAR[scale]), 1 - IMAGES)


def test_mild_noise_and_the_pipelines_own_pass():
    noisy = 0.2 * torch.randn(50, 1, 28, 28, generator=seeded())
    for images in (*noisy, IMAGES * 1.3):
        assert_close(ea.Invert(1)(images), 1 - images)
    aug = ea.Compose([ea.GaussianNoise(3), torch.clone, ea.Invert(1)])
    assert aug(IMAGES).std() > 2
    assert aug(BYTES).dtype == torch.uint8


def test_a_functions_result_is_not_saturated():
    def standardise(images):
        return (images - 0.5) / 0.2

    for stage in (standardise, ea.Maybe(standardise, 1.0)):
        aug = ea.Compose([ea.Brightness(0.1), stage])
        for params in (None, aug.draw(BYTES)):
            with pytest.raises(ea.InvalidArgumentError, match=r"result of standardise.*dtype="):
                aug(BYTES, params=params)
    assert_close(ea.Compose([standardise], torch.float32)(BYTES), standardise(BYTES / 255))
    assert torch.equal(ea.Compose([standardise, lambda x: x * 0.2 + 0.5])(BYTES), BYTES)


@pytest.mark.slow
@recent_torch
def test_the_checks_leave_one_graph():
    aug = ea.Compose([ea.Maybe(ea.Invert(1), 1.0), torch.sqrt, ea.Gamma((2, 2)), STANDARDISE])
    compiled = torch.compile(aug, fullgraph=True, backend="eager")
    assert_close(compiled(IMAGES), STANDARDISE(1 - IMAGES))


def test_a_model_predicts_with_a_pipeline_that_would_be_refused():
    model = ea.fit_linear(STANDARDISE, IMAGES, torch.arange(8) % 2, ridge=1.0)
    expected = model.predict(IMAGES)
    model._pipeline = (ea.Compose([STANDARDISE, ea.ColorJitter(0.1)]),)
    assert_close(model.predict(IMAGES), expected)
    assert model.predict(IMAGES, views=4).isfinite().all()


@pytest.mark.parametrize("shape", [(48, 64, 3), (2, 8, 8, 3), (2, 28, 28, 1), (32, 32, 4)])
def test_channels_last_is_refused_where_axes_matter(shape):
    images = torch.rand(shape)
    texts = ["HorizontalFlip()", "Rotate(5)", "Erase()", "Contrast(0.1)", "Equalize()", "CutMix()"]
    for aug in (*map(ea.parse, texts), lambda x: ea.cutmix(x, None)):
        with pytest.raises(ea.InvalidImageSizeError, match="channels last"):
            aug(images)
    for text in ("MixUp()", "GaussianNoise(0.1)", "Brightness(0.1)", "Normalize(0, 2)"):
        assert ea.parse(text)(images).shape == shape


@pytest.mark.parametrize("shape", [(64, 4, 4), (64, 3, 3), (512, 1, 1), (12, 1, 3), (3, 32, 3)])
def test_feature_maps_and_signals_pass(shape):
    images = torch.rand(2, *shape)
    assert torch.equal(ea.HorizontalFlip(1)(images), images.flip(-1))


@pytest.mark.parametrize("kind", [ea.Brightness, ea.Contrast, ea.Saturation])
@pytest.mark.parametrize("radius", [1.5, torch.tensor(1.5, requires_grad=True)])
def test_a_radius_stops_at_zero(kind, radius):
    found, expected = (kind(each)(IMAGES, generator=seeded()) for each in (radius, (0, 2.5)))
    assert_close(found, expected)
