"""Formats and least sizes of boxes, and instances that mark a turned file."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import recent_torch
from support.instances import FLIP, SIDES, boxes, found_boxes, painted
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

import exactaug as ea
from exactaug._ops.targets.instances import read_instances
from exactaug._ops.targets.options import Options

BLANK = torch.zeros(2, 1, *SIDES)


def written(corners, name, sides):
    scale = torch.tensor(sides[::-1] * 2) if name.endswith("n") else 1
    return box_convert(corners / scale, "xyxy", name.removesuffix("n"))


@pytest.mark.parametrize("kind", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (FLIP, v2.RandomHorizontalFlip(1)),
        (ea.Resize((50, 70)), v2.Resize((50, 70))),
        (ea.CenterCrop(60), v2.CenterCrop(60)),
        (ea.Rotate((35, 35)), v2.RandomRotation((35, 35))),
    ],
)
def test_boxes_are_torchvisions_and_keep_their_format(ours, theirs, kind):
    corners = tv_tensors.BoundingBoxes(
        boxes((30, 20, 70, 50), (60, 2, 126, 60)), format="XYXY", canvas_size=SIDES
    )
    given, image = v2.ConvertBoundingBoxFormat(kind)(corners), torch.rand(3, *SIDES)
    found, expected = ours(image, instances={"boxes": given})[1]["boxes"], theirs(image, given)[1]
    assert (type(found), found.format, found.canvas_size) == (
        type(given),
        given.format,
        tuple(expected.canvas_size),
    )
    assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["xyxy", "xywh", "cxcywh", "xyxyn", "xywhn", "cxcywhn"])
@pytest.mark.parametrize("is_hooked", [False, True])
def test_boxes_come_back_in_their_format(name, is_hooked):
    box, flip, sizes = (20, 10, 44, 40), ea.HorizontalFlip(1), [SIDES, (48, 64)]
    if is_hooked:
        flip.register_forward_hook(lambda *_: None)
    images, moved = ea.Compose([ea.Resize((48, 64)), flip, ea.CenterCrop((40, 60))])(
        [painted(box, each) for each in sizes],
        instances=[{"boxes": written(boxes(box), name, each)} for each in sizes],
        box_format=name,
    )
    found = torch.cat([each["boxes"] for each in moved])
    assert_close(found, written(found_boxes(images), name, (40, 60)))


def test_boxes_that_belie_their_format_are_refused():
    speck, share, usual = (0.1, 0.1, 0.9, 0.8), (0.2, 0.3, 0.5, 1), (5, 5, 20, 20)

    def flipped(first, second, **options):
        given = [{"boxes": boxes(*first)}, {"boxes": boxes(*second)}]
        return FLIP(BLANK, instances=given, min_size=0, **options)[1]

    for rows in (([share], []), ([share, speck], [usual])):
        with pytest.raises(ea.InvalidArgumentError, match=r"within 0…1.*box_format"):
            flipped(*rows)
    assert len(flipped([speck], [usual])[0]["boxes"]) == 1
    assert len(flipped([speck, usual], [])[0]["boxes"]) == 2
    for name in ("xywhn", "yolo"):
        with pytest.raises(ea.InvalidArgumentError, match="box_format"):
            flipped([share], [usual], box_format=name)
    with pytest.raises(ea.InvalidArgumentError, match="min_size"):
        FLIP(BLANK, instances=[{}, {}], min_size=-1)
    with pytest.raises(ea.InvalidArgumentError, match="Pass pixels"):
        FLIP(BLANK[0], instances={"keypoints": torch.rand(1, 4, 2)}, box_format="cxcywhn")


@pytest.mark.parametrize(("least", "kept"), [(0, [0, 1, 2, 3]), (1, [0, 1]), (2, [0]), (6, [])])
def test_small_boxes_go_unless_the_whole_object_was_shrunk(least, kept):
    large, small, speck = (40, 40, 60, 60), (70, 70, 72, 72), (30, 30, 30.5, 40)
    cut, flat = (0, 20, 17, 60), (40, 20, 80, 20)
    given = {"boxes": boxes(large, small, speck, cut, flat), "labels": torch.arange(5)}
    aug = ea.parse("CenterCrop(96), Resize(24)")
    _, moved = aug(BLANK[0], instances=given, min_size=least)
    assert moved["labels"].tolist() == kept
    if least == 1:
        assert moved["boxes"][1].tolist() == [13.25, 17.25, 14.25, 18.25]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32, torch.int64])
def test_an_object_is_not_lost_for_its_mask(dtype):
    corners = [(64, 40, 65, 60), (40, 40, 60, 60), (0, 0, 1, 1)]
    masks = torch.cat([painted(corners[0]), BLANK[0], painted(corners[2])]).to(dtype)
    aug = ea.parse("CenterCrop(96), Resize(24)")
    _, moved = aug(BLANK[0], instances={"boxes": boxes(*corners), "masks": masks})
    assert_close(moved["boxes"], boxes((12, 10, 13, 15), (6, 10, 11, 15)))
    assert torch.equal(moved["masks"][:1], painted((12, 10, 13, 15), (24, 24)).to(dtype))
    assert not moved["masks"][1].any()


@recent_torch
@pytest.mark.parametrize("code", range(1, 9))
def test_stored_pixels_are_turned_as_pillow_turns_them(code):
    box, stored = (10, 20, 50, 32), np.zeros(SIDES, np.uint8)
    stored[20:32, 10:50], stored[22, 13], stored[30, 40] = 1, 2, 3
    picture = Image.fromarray(stored)
    picture.getexif()[274] = code
    upright = torch.tensor(np.array(ImageOps.exif_transpose(picture)))
    given = {
        "boxes": written(boxes(box), "cxcywhn", SIDES),
        "keypoints": tv_tensors.KeyPoints([[[13, 22], [40, 30]]], canvas_size=SIDES),
        "parts": tv_tensors.Mask(stored[None]),
    }
    options = Options(flip_pairs=[(0, 1)], box_format="cxcywhn")
    (moved,) = read_instances([given], [upright.shape], False, options, [code])[0].value()
    assert torch.equal(moved["parts"][0], upright)
    assert_close(
        moved["boxes"], written(found_boxes(upright[None, None]), "cxcywhn", upright.shape)
    )
    marks = [upright[y, x] for x, y in moved["keypoints"][0].long()]
    assert marks == ([3, 2] if code in (2, 4, 5, 7) else [2, 3])
