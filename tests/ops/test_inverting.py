"""There and back: what a pipeline makes of a painted scene is carried back onto that scene."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from support import seeded
from support.catalogue import CASES
from torch.nn.functional import avg_pool2d
from torch.testing import assert_close
from torchvision import tv_tensors

import exactaug as ea

BOX = [20.0, 16, 36, 30]
GEOMETRY = [
    *("HorizontalFlip()", "VerticalFlip()", "Rotate90()", "Transpose()", "Translate(9)"),
    *("Rotate(40)", "Zoom(0.4)", "Shear(0.3, 0.2)", "Affine(30, translate_frac=0.2, scale=0.3)"),
    *("Perspective(0.5, 1)", "Elastic(30, 5)", "GridDistortion()", "OpticalDistortion(0.3)"),
    *("OpticalDistortion((0.5, 1))", "Crop(40, 6)", "CenterCrop((30, 70))", "Pad((1, 2, 3, 4))"),
    *("Resize(31)", "Resize((96, 40))", "ResizedCrop(48, (0.4, 1))", "RandomScale((0.6, 2))"),
    *("ScaleJitter(64, (0.7, 2))", "Letterbox(80)", "Letterbox(40, anchor='top_left')"),
    *("ZoomOut()", "IoUCrop()", "AlbumentationsPerspective()"),
    "Crop(40), Pad(9), Rotate(30), Letterbox(64)",
    "Maybe(Rotate(30), 0.5), OneOf([Resize(40), Crop(36), Elastic(20, 5)]), HorizontalFlip()",
    "GaussianBlur(0.1), Elastic(20, 5), Zoom(0.2), GridDistortion(), Resize((60, 60))",
]


def coordinates(height, width):
    """Planes that hold each pixel's own x and y, and 1."""
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)])


def painted(height, width):
    mask = torch.zeros(height, width, dtype=torch.int64)
    mask[16:30, 20:36] = 7
    return mask


def objects():
    return {"boxes": torch.tensor([BOX]), "keypoints": torch.tensor([[[27.3, 22.6, 2]]])}


@pytest.mark.slow
@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("text", GEOMETRY)
def test_everything_comes_back_where_it_was(text, as_list):
    sizes = [(48, 56), (52, 44), (48, 56)] * 2 if as_list else [(48, 56)] * 6
    images, masks = [coordinates(*each) for each in sizes], [painted(*each) for each in sizes]
    if not as_list:
        images, masks = torch.stack(images), torch.stack(masks)
    aug = ea.parse(text)
    params = aug.draw(images, seeded())
    views, *targets = aug(
        images, params=params, masks=masks, instances=[objects()] * 6, stack=False
    )
    params = pickle.loads(pickle.dumps(params))
    planes, classes, found = aug.invert(params, views, *targets, fill=-1)
    compared = 0
    for image, mask, plane, back, own in zip(images, masks, planes, classes, found, strict=True):
        assert (plane.shape, back.dtype) == (image.shape, torch.int64)
        shows = back != -1
        assert torch.equal(shows, plane[2] != -1)
        # Near a border the view itself is blended with its fill, or reads to one side only.
        is_inner = avg_pool2d(shows[None].float(), 7, 1, 3)[0] > 0.999
        is_inner &= plane[2] > 0.999
        assert (plane - image)[:, is_inner].abs().max() < 0.5
        assert (back != mask)[shows].float().mean() < 0.03
        if is_inner[15:31, 19:37].all():
            compared += 1
            assert_close(own["keypoints"], objects()["keypoints"], rtol=0, atol=0.1)
            growth = (own["boxes"][0] - torch.tensor(BOX)) * torch.tensor([-1, -1, 1, 1])
            stays_upright = not any(it in text for it in ("Rotate(", "She", "Aff", "Pers", "tic"))
            assert growth.min() > -0.3
            assert growth.max() < (0.3 if stays_upright else 9)
    assert compared or "Crop" in text


@pytest.mark.slow
@pytest.mark.parametrize("text", [case.text for case in CASES if case.shape == (3, 5, 7)])
def test_each_stage_has_a_way_back_or_says_why_not(text):
    aug, images = ea.parse(text), torch.rand(6, 3, 20, 28)
    params = aug.draw(images, seeded())
    if any(name in text for name in ("MixUp", "CutMix", "Mosaic", "AugMix")):
        with pytest.raises(ea.InvalidArgumentError, match="no way back"):
            aug.invert(params, aligned=images)
        return
    numbers = torch.arange(20 * 28).view(20, 28).expand(6, -1, -1)
    _, moved = aug(images, params=params, masks=numbers, mask_fill=-1)
    back = aug.invert(params, masks=moved, fill=-1)
    shows = back >= 0
    # One of three rows may stand for twice the input's twenty.
    reach = 2 if moved.shape[1] >= 20 else 40 / 3 / 2 + 1
    assert shows.any()
    assert (back // 28 - numbers // 28)[shows].abs().max() <= reach
    assert (back % 28 - numbers % 28)[shows].abs().max() <= reach


def test_what_no_output_pixel_shows_gets_the_fill_even_where_a_later_margin_lies():
    aug, image = ea.parse("CenterCrop(4), Pad(2)"), torch.rand(1, 8, 8)
    back = aug.invert(aug.draw(image), aligned=torch.ones(2, 8, 8), fill=torch.nan)
    assert back[:, 2:6, 2:6].eq(1).all()
    assert back.isnan().sum() == 2 * (64 - 16)


def test_planes_of_a_whole_fraction_are_read_at_their_own_scale():
    aug, image = ea.parse("Letterbox(64), HorizontalFlip(1)"), coordinates(40, 80)[None]
    params = aug.draw(image)
    back = aug.invert(params, aligned=avg_pool2d(aug(image, params=params), 4))
    assert_close(back[..., 6:-6, 6:-6], image[..., 6:-6, 6:-6], rtol=0, atol=0.1)
    with pytest.raises(ea.DimensionMismatchError, match="whole fraction"):
        aug.invert(params, aligned=torch.rand(1, 3, 17, 17))


def test_flips_and_turns_come_back_exactly_with_their_gradient():
    aug, images = ea.parse("Rotate90(), HorizontalFlip()"), torch.rand(8, 3, 9, 9)
    params = aug.draw(images.requires_grad_())
    back = aug.invert(params, aligned=aug(images, params=params))
    assert torch.equal(back, images)
    assert torch.autograd.grad(back.sum(), images)[0].eq(1).all()


def test_predictions_keep_their_boxes_their_soft_masks_and_their_fields():
    aug, images = ea.Letterbox(32), [torch.rand(3, 32, 64), torch.rand(3, 16, 16)]
    soft = torch.zeros(2, 1, 32, 32)
    soft[1, :, 10:14, 4:8] = 0.75
    first = {
        "boxes": torch.tensor([[1.0, 1, 9, 5], [2, 9, 20, 16]]),  # the first lies in the margin
        "scores": torch.tensor([0.1, 0.9]),
        "masks": soft,
    }
    nothing = {name: value[:0] for name, value in first.items()}
    found, empty = aug.invert(aug.draw(images), instances=[first, nothing])
    assert found["boxes"].tolist() == [pytest.approx([4, 2, 40, 16])]
    assert found["scores"].tolist() == pytest.approx([0.9])
    assert found["masks"].shape == (1, 1, 32, 64)
    assert found["masks"][0, 0, 5:11, 9:15].eq(0.75).all()
    assert empty["masks"].shape == (0, 1, 16, 16)


def test_collate_gives_the_draw_which_knows_its_formats_and_its_padding():
    rows = [
        {
            "image": coordinates(height, 40),
            "objects": {"boxes": [[0.5, 0.5, 0.2, 0.4]], "keypoints": [[[3, 4], [30, 9]]]},
        }
        for height in (20, 30)
    ]
    aug = ea.parse("Resize(32), HorizontalFlip(1)")
    options = {"box_format": "cxcywhn", "flip_pairs": [(0, 1)], "stack": "pad", "multiple": 16}
    batch = ea.collate(aug, return_params=True, **options)(rows)
    quarters = batch["image"][..., 2::4, 2::4]
    planes, found = aug.invert(batch["params"], aligned=quarters, instances=batch["objects"])
    for row, plane, own in zip(rows, planes, found, strict=True):
        assert (plane - row["image"])[:, 5:-5, 5:-5].abs().max() < 0.7
        assert_close(own["boxes"], torch.tensor(row["objects"]["boxes"]))
        assert_close(own["keypoints"], torch.tensor(row["objects"]["keypoints"]).float())


@pytest.mark.parametrize("turn", range(1, 9))
def test_the_way_back_ends_at_the_pixels_that_were_marked(turn, tmp_path):
    (exif := Image.Exif())[274] = turn
    Image.new("RGB", (112, 96)).save(tmp_path / "turned.jpg", exif=exif)
    aug, mask = ea.Letterbox(64), painted(96, 112)
    collate = ea.collate(
        aug,
        keys={"masks": 1},
        orientation="stored",
        cache=ea.PixelCache(tmp_path / "cache", shorter_side=48),
        return_params=True,
    )
    _, masks, found, params = collate([(tmp_path / "turned.jpg", mask, objects())])
    (back,), (own,) = aug.invert(params, masks=masks, instances=found)
    assert_close(own, objects(), rtol=0, atol=1e-3)
    assert (back != mask).sum() < 70


def test_each_view_has_its_own_way_back():
    aug, images = ea.MultiView([ea.HorizontalFlip(1), ea.Pad(2)]), torch.rand(2, 3, 6, 6)
    params = aug.draw(images)
    assert_close(aug.invert(params, aligned=aug(images, params=params)), [images, images])


@pytest.mark.slow
def test_forms_and_types_are_kept():
    aug, image = ea.HorizontalFlip(1), np.zeros((4, 6, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    classes = np.arange(24, dtype=np.uint16).reshape(4, 6)
    back = aug.invert(
        aug.draw(file.getvalue()), masks={"a": classes, "b": tv_tensors.Mask(classes > 9)}
    )
    assert (back["a"] == classes[:, ::-1]).all()
    assert (back["a"].dtype, type(back["b"])) == (np.uint16, tv_tensors.Mask)


@pytest.mark.parametrize(
    ("aug", "words"),
    [
        (ea.Compose([torch.sqrt]), "moves=False"),
        (ea.Maybe(ea.CutMix(), 1e-9), "mixes"),
        (ea.Maybe(ea.Maybe(ea.AugMix(), 0.5), 1e-9), "AugMix"),
        (ea.parse("IoUCrop(), Resize((8, 8))"), "has not met any"),
    ],
)
def test_a_pipeline_with_no_way_back_is_refused(aug, words):
    images = torch.rand(2, 3, 8, 8)
    with pytest.raises(ea.InvalidArgumentError, match=words):
        aug.invert(aug.draw(images), aligned=images)


def test_a_mosaic_in_eval_mode_has_one_picture_and_a_way_back():
    aug, images = ea.parse("Mosaic(16), CenterCrop(16)").eval(), [coordinates(8, 16)] * 2
    params = aug.draw(images)
    assert_close(aug.invert(params, aligned=aug(images, params=params)), images)


def test_in_eval_mode_mixing_is_no_obstacle_and_another_draw_is():
    aug, images = ea.parse("Resize(4), MixUp(num_classes=2)"), [torch.rand(3, 8, 8)] * 2
    batch, params = ea.collate(aug, train=False, return_params=True)(images)
    assert aug.invert(params, aligned=batch)[0].shape == (3, 8, 8)
    with pytest.raises(ea.InvalidArgumentError, match="draw"):
        ea.Resize(4).invert(params, aligned=batch)
    with pytest.raises(ea.DimensionMismatchError, match="each of 2"):
        aug.invert(params, aligned=batch[:1])


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (torch.rand(2, 3, 20, 30), "size has changed"),
        ([torch.rand(3, 9, n) for n in (8, 7)], "an output of"),
    ],
)
def test_a_draw_for_another_output_is_refused(images, cause):
    params, found = ea.Letterbox(32).draw(images), [{"boxes": torch.tensor([[4.0, 8, 20, 16]])}] * 2
    with pytest.raises(ea.DimensionMismatchError, match=cause):
        ea.Letterbox(64).invert(params, instances=found)
