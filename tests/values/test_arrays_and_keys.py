"""Bands first, a fill for each mask, several images with one draw, and shards of mixed formats."""

import numpy as np
import pytest
import torch
from support import random_images, seeded
from support.pictures import encoded

import exactaug as ea

SHIFT = ea.Translate((2, 2), 0)


@pytest.mark.parametrize("shape", [(2, 9, 9), (13, 64, 48), (13, 8, 8), (200, 64, 64)])
def test_an_array_whose_bands_come_first_is_refused_until_that_is_said(shape):
    tile = random_images(1, shape, torch.uint16)[0].numpy()
    mask = tile[:2] > 9000
    with pytest.raises(ea.InvalidImageSizeError, match='channels="first"'):
        ea.HorizontalFlip(1)(tile)
    found, masks = ea.HorizontalFlip(1)(tile, masks=mask, channels="first")
    assert found.dtype == np.uint16
    assert np.array_equal(found, tile[..., ::-1])
    assert np.array_equal(masks, mask[..., ::-1])
    assert np.array_equal(ea.HorizontalFlip(1)(tile, channels="last"), tile[:, ::-1])
    images, _ = ea.collate("HorizontalFlip(1)", channels="first")([(tile, np.zeros(3))] * 2)
    assert np.array_equal(images[1], tile[..., ::-1])


@pytest.mark.parametrize("shape", [(64, 48, 13), (9, 9, 200), (2, 9, 3), (5, 5, 5)])
def test_other_arrays_have_their_bands_last(shape):
    tile = random_images(1, shape, torch.int16)[0].numpy().astype(">i2")
    assert np.array_equal(ea.HorizontalFlip(1)(tile), tile[:, ::-1])


def test_each_mask_has_its_own_fill():
    images, mask = torch.rand(2, 3, 4, 6), torch.ones(2, 4, 6, dtype=torch.int64)
    fills = {"parts": 255, "depth": [-1, 7]}
    masks = {"parts": mask, "depth": [mask, mask]}
    _, found = SHIFT(images, masks=masks, mask_fill=fills)
    assert [int(each[0, 0, 0]) for each in (found["parts"], *found["depth"])] == [255, -1, 7]
    _, found = SHIFT(list(images), masks=[[each, each] for each in mask], mask_fill=[3, 4])
    assert [int(each[0, 0, 0]) for each in found] == [3, 4]
    for wrong in ({"parts": 1}, [1, 2], {"parts": 1, "depth": [1]}):
        with pytest.raises(ea.InvalidArgumentError, match="one for each"):
            SHIFT(images, masks=masks, mask_fill=wrong)


@pytest.mark.parametrize(
    ("keys", "fill"),
    [(["b", "a"], {"a": 1, "b": 2}), (["b", "a"], [2, 1]), (["a"], {"a": 1}), (["a"], [1])],
)
def test_the_masks_of_rows_get_their_fills_by_key_or_in_the_stated_order(keys, fill):
    row = {"image": torch.rand(3, 4, 6)} | {key: torch.full((4, 6), 9) for key in sorted(keys)}
    batch = ea.collate(SHIFT, keys={"masks": keys}, mask_fill=fill)([row] * 2)
    assert [int(batch[key][0, 0, 0]) for key in sorted(keys)] == [1, 2][: len(keys)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "ResizedCrop(8), ColorJitter(0.4, 0.4), GaussianNoise(0.1), Normalize(0.5, 0.2), CutMix()",
        "IoUCrop(), Maybe(Elastic(), 0.5), Letterbox(8)",
        "MultiView([ResizedCrop(8), Compose([Rotate(30), Letterbox(6)])])",
    ],
)
@pytest.mark.parametrize("is_hooked", [False, True])
def test_several_images_of_an_item_get_one_draw(text, is_hooked):
    aug = ea.parse(text)
    if is_hooked:
        aug.register_forward_hook(lambda *_: None)
    images = [random_images(1, (3, 12 + at, 14), torch.uint8, at)[0] for at in range(4)]
    objects = {"boxes": torch.tensor([[2.0, 2, 9, 9]])}
    rows = [{"before": x, "after": x.clone(), "other": 255 - x, "objects": objects} for x in images]
    batch = ea.collate(aug, keys={"image": ["before", "after", "other"]}, generator=seeded())(rows)
    torch.testing.assert_close(batch["before"], batch["after"], rtol=0, atol=0)
    assert not torch.equal(batch["before"][0], batch["other"][0])


def test_several_images_may_differ_in_bands_and_dtype_but_not_in_size():
    optical, radar = random_images(1, (13, 8, 8), torch.uint16)[0], torch.rand(2, 8, 8)
    collate = ea.collate("Rotate90(), Brightness(0.1)", keys={"image": [0, 1], "labels": 2})
    first, second, labels = collate([(optical, radar, 3)] * 2)
    assert (first.dtype, second.shape, labels.tolist()) == (torch.uint16, (2, 2, 8, 8), [3, 3])
    with pytest.raises(ea.DimensionMismatchError, match="differ in size"):
        collate([(optical, radar[:, :4, :4], 3)] * 2)


def test_the_rows_of_a_shard_may_name_their_pictures_for_different_formats():
    pixels = np.full((6, 8, 3), 99, np.uint8)
    formats = (("png", "PNG"), ("jpg", "JPEG"), ("tif", "TIFF"))
    rows = [{key: encoded(pixels, kind), "cls": at} for at, (key, kind) in enumerate(formats)]
    batch = ea.collate("HorizontalFlip()")(rows)
    assert batch.keys() == {"jpg", "cls"}
    assert batch["jpg"].shape == (3, 3, 6, 8)
    stated = ea.collate("HorizontalFlip()", keys={"image": ["jpg", "png", "tif"]})
    assert [len(stated(part)["jpg"]) for part in (rows, rows[:1])] == [3, 1]
    with pytest.raises(ea.InvalidArgumentError, match="looks like a mask"):
        ea.collate("HorizontalFlip()")([rows[0] | rows[1]])
