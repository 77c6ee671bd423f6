"""Perspective and Elastic, against torchvision."""

import pytest
import torch
from support import assert_same_law, random_images, recent_torch, seeded
from torch.testing import assert_close
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

import exactaug as ea

SHAPE = (3, 37, 50)


def positions(transform, count):
    """Where some inner pixels read, found by warping an image of coordinates."""
    grid = torch.stack(torch.meshgrid(*map(torch.arange, SHAPE[1:]), indexing="ij")).float()
    moved = torch.stack([transform(grid) for _ in range(count)]) - grid
    near = moved[..., 18, 24:30]
    return torch.cat(
        [moved[..., 14:24:9, 18:33:14].flatten(1), near.diff()[..., 0], near.std(2)], 1
    )


@pytest.mark.slow
@recent_torch
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ea.Perspective(), v2.RandomPerspective()),
        (ea.Perspective(0.2, 1), v2.RandomPerspective(0.2, 1)),
        (ea.Elastic((40, 10), 2), v2.ElasticTransform((40, 10), 2)),
    ],
)
def test_the_laws_are_torchvisions(ours, theirs):
    torch.manual_seed(0)
    assert_same_law(*(positions(each, 600).round(decimals=2) for each in (ours, theirs)))


def test_a_perspectives_pixels_are_torchvisions():
    aug, image = ea.Perspective(0.6, 1), random_images(1, SHAPE, torch.float32)
    params = aug.draw(image, seeded())
    corners = torch.cat(params._drawn[1:]).view(4, 2).int().tolist()
    expected = functional.perspective(image, [[0, 0], [49, 0], [49, 36], [0, 36]], corners)
    assert_close(aug(image, params=params), expected, atol=1e-4, rtol=0)


def test_an_elastic_warps_pixels_are_torchvisions():
    aug, image = ea.Elastic(), random_images(1, SHAPE, torch.float32)
    noise = torch.rand(1, 2, *SHAPE[1:], generator=seeded()) * 2 - 1
    field = (
        functional.gaussian_blur(noise, 41, 5.0).permute(0, 2, 3, 1) * 50 / torch.tensor([50, 37])
    )
    assert_close(aug(image, None, seeded()), functional.elastic(image, field), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("warp", ["Perspective(1, 1)", "Elastic(30, 1, padding_mode='wrap')"])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [SHAPE, (2, 1, 9), (1, 2, 2)])
def test_they_are_fused_and_agree_with_plain_torch(warp, interpolation, shape):
    aug = ea.parse(
        f"{warp[:-1]}, interpolation={interpolation!r}), Brightness(0.2), Erase(), MixUp()"
    )
    images = random_images(16, shape)
    options = {"params": aug.draw(images, seeded()), "masks": (images * 9).long(), "mask_fill": 7}
    with ea.backend() as ran:
        found = aug(images, **options)
    assert ran[-1] == "numba"
    with ea.backend() as ran:
        aug(images, params=options["params"])
    assert ran == ["numba"]
    with ea.backend("torch"):
        expected = aug(images, **options)
    assert found[0].isfinite().all()
    # Whole corners put some positions on the edge between two pixels, where round-off decides.
    for ours, reference in zip(found, expected, strict=True):
        assert ((ours - reference).abs() > 1e-9).double().mean() < 0.01


def test_alpha_takes_a_gradient():
    images, alpha = random_images(2, (1, 6, 7)), torch.tensor(3.0, requires_grad=True)
    loss = lambda value: ea.Elastic(value, 1)(images, None, seeded()).square().sum()  # noqa: E731
    loss(alpha).backward()
    assert_close(alpha.grad.double(), (loss(3.01) - loss(2.99)) / 0.02, rtol=0.01, atol=0)
