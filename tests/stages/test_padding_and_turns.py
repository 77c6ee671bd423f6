"""The stages that pad or swap the axes, against NumPy and torchvision."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import random_images, seeded
from torch.testing import assert_close
from torchvision.transforms import v2

import exactaug as ea

MODES = {"border": "edge", "reflection": "symmetric", "mirror": "reflect", "wrap": "wrap"}


@pytest.mark.parametrize("mode", MODES)
def test_pad_is_numpys_in_either_mode_and_for_any_sizes(mode):
    images = [random_images(1, (3, 5, width), torch.uint8)[0] for width in (6, 9)]
    aug = ea.Pad((1, 2, 3, 4), padding_mode=mode).eval()
    for image, result in zip(images, aug(images, stack=False), strict=True):
        assert (result.numpy() == np.pad(image, [(0, 0), (2, 4), (1, 3)], MODES[mode])).all()


@pytest.mark.parametrize(
    ("options", "margins"),
    [
        ({"at_least": (8, 4)}, [(1, 2), (0, 0)]),
        ({"multiple": 4, "anchor": "top_left"}, [(0, 3), (0, 1)]),
        ({"at_least": 9, "multiple": (2, 5), "anchor": "bottom_right"}, [(5, 0), (3, 0)]),
    ],
)
def test_pad_adds_what_a_side_lacks(options, margins):
    image = random_images(1, (1, 5, 7))[0]
    expected = np.pad(image, [(0, 0), *margins], constant_values=0.5)
    assert_close(ea.Pad(0, fill=0.5, **options)(image), torch.from_numpy(expected))


def test_a_signal_is_padded_along_its_length_and_cannot_be_turned():
    assert ea.Pad(2)(torch.rand(4, 3, 1, 9)).shape == (4, 3, 1, 13)
    with pytest.raises(ea.InvalidImageSizeError, match="signals"):
        ea.Transpose()(torch.rand(4, 3, 1, 9))


def test_zoom_out_has_torchvisions_sizes_and_places():
    def measures(results):
        corners = [(each[0] == 1).nonzero()[0].tolist() for each in results]
        assert all((each == 1).sum() == 12 * 17 for each in results)
        return np.array([[*each.shape[1:], *it] for each, it in zip(results, corners, strict=True)])

    image = torch.ones(1, 12, 17)
    torch.manual_seed(0)
    theirs = measures([v2.RandomZoomOut(0.25, (1, 3), 0.7)(image) for _ in range(1500)])
    ours = measures(ea.ZoomOut((1, 3), 0.7, fill=0.25)([image] * 1500, stack=False))
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("text", ["Rotate90()", "Transpose()", "HorizontalFlip(), Rotate90()"])
@pytest.mark.parametrize("after", ["Compose([])", "Resize((6, 11))", "Crop(4), Contrast(0.5)"])
def test_an_oblong_turns_as_an_array_does(text, after, backend):
    images = random_images(16, (3, 5, 8), torch.float32)
    turns, rest = ea.Compose([ea.parse(text)]), ea.parse(after).eval()
    with ea.backend(backend):
        turned, masks = turns(images, generator=seeded(), masks=images, stack=False)
        whole = ea.Compose([turns, rest])(images, generator=seeded(), stack=False)
    assert {each.shape for each in turned} == {(3, 5, 8), (3, 8, 5)}
    for image, own, mask, result in zip(images, turned, masks, whole, strict=True):
        symmetries = [each.rot90(k, (1, 2)) for each in (image, image.mT) for k in range(4)]
        assert any(own.shape == each.shape and torch.equal(own, each) for each in symmetries)
        assert torch.equal(mask, own)
        assert_close(result, rest(own))


@pytest.mark.parametrize("text", ["Rotate90()", "Transpose(1e-9)", "ZoomOut(p=1e-9)"])
def test_sizes_that_a_draw_decides_are_refused_whatever_is_drawn(text):
    with pytest.raises(ea.DimensionMismatchError, match="size of its own"):
        ea.parse(text)(torch.rand(2, 3, 5, 8))


def test_a_certain_transpose_gives_one_size():
    images = torch.rand(2, 3, 5, 8)
    assert torch.equal(ea.Transpose(1)(images), images.mT)
    assert ea.moments(ea.Transpose(1), images).mean.shape == (2, 3, 8, 5)


def test_a_letterbox_may_lie_in_a_corner():
    images = [torch.ones(1, 4, 8), torch.ones(1, 12, 3)]
    boxes = [{"boxes": [[0, 0, 8, 4]]}, {"boxes": [[0, 0, 3, 12]]}]
    batch, found = ea.Letterbox(4, anchor="top_left")(images, instances=boxes)
    assert [each["boxes"].round(decimals=4).tolist() for each in found] == [
        [[0, 0, 4, 2]],
        [[0, 0, 1, 4]],
    ]
    assert_close(batch[0, 0].sum(1), torch.tensor([4.0, 4, 0, 0]))
    assert_close(batch[1, 0].sum(0), torch.tensor([4.0, 0, 0, 0]))


def test_an_oblong_mosaic_fits_its_pictures_and_meets_in_the_middle_half():
    whole = {"boxes": [[0, 0, 40, 10]]}
    images, found = ea.Mosaic((8, 16))(torch.ones(200, 1, 10, 40), instances=[whole] * 200)
    assert images.shape == (200, 1, 16, 32)
    meetings = torch.stack([each["boxes"][0, 2:] for each in found]).round()
    assert (meetings.amin(0).tolist(), meetings.amax(0).tolist()) == ([8, 4], [24, 12])
    assert all((each["boxes"][:, 3] - each["boxes"][:, 1]).round().eq(4).all() for each in found)


def test_a_grid_with_no_stretch_changes_nothing():
    images = random_images(2, (3, 9, 14))
    assert_close(ea.GridDistortion(3, 0)(images), images)
