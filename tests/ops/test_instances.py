"""Boxes, keypoints and instance masks, against the pixels and against torchvision."""

import pickle
import random
import warnings

import pytest
import torch
from support import recent_torch, seeded
from support.instances import FLIP, SIDES, boxes, found_boxes, painted
from torch.testing import assert_close
from torchvision import tv_tensors

import exactaug as ea
from exactaug._ops.randomness import Source

MILD = [
    *("HorizontalFlip()", "VerticalFlip()", "Rotate(40)", "Zoom(0.15)", "Shear(0.2, 0.1)"),
    *("Translate(4)", "Affine(20, translate_px=3, scale=0.1)", "Resize((110, 110))"),
    *("Crop(104, 10)", "CenterCrop(100)", "ResizedCrop(112, scale=(0.8, 1))"),
    *("Maybe(Rotate(30), 0.5)", "OneOf([Compose([Zoom(0.1), VerticalFlip()]), Shear(0.2)])"),
]


def blob(x, y, sides=SIDES, spread=2.0):
    rows, columns = (torch.arange(side) + 0.5 for side in sides)
    return torch.exp(-((columns - x) ** 2 + (rows[:, None] - y) ** 2) / (2 * spread**2))[None]


def centres(images):
    rows, columns = (torch.arange(side) + 0.5 for side in images.shape[2:])
    moments = [images[:, 0].sum(1) @ columns, images[:, 0].sum(2) @ rows]
    return torch.stack(moments, 1) / images[:, 0].sum((1, 2))[:, None]


def pipeline(seed, stages=MILD):
    return ea.parse(f"Compose([{', '.join(random.Random(seed).sample(stages, 3))}])")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("as_list", [False, True])
def test_points_and_boxes_are_where_the_pixels_went(seed, as_list):
    aug, box, point = pipeline(seed), (52, 38, 74, 56), (60.3, 50.9)
    sides = [SIDES, (100, 120), (97, 111)] if as_list else [SIDES] * 3
    aug = ea.Compose([aug, ea.Resize((100, 100))]) if as_list else aug
    images = [torch.cat([painted(box, each), blob(*point, each)]) for each in sides]
    given = [{"boxes": boxes(box), "keypoints": torch.tensor([[point]])}] * 3
    images, moved = aug(
        images if as_list else torch.stack(images), None, seeded(seed), instances=given
    )
    found = torch.cat([each["boxes"] for each in moved])
    # Interpolation dims a corner, so a box lies between two levels of the pixels.
    outer, inner = found_boxes(images, 0.05), found_boxes(images, 0.5)
    assert (
        found - found.clamp(torch.minimum(outer, inner), torch.maximum(outer, inner))
    ).abs().max() <= 1
    assert (
        torch.cat([each["keypoints"][0] for each in moved]) - centres(images[:, 1:])
    ).abs().max() < 0.1


@pytest.mark.parametrize(
    "text",
    [
        "Perspective(0.5, 1)",
        "Elastic(120, 8)",
        "Elastic(120, 8), Rotate(30), Perspective(0.3, 1), HorizontalFlip()",
        "TrivialAugment(interpolation='bilinear')",
        "ResizedCrop(96, scale=(0.9, 1)), RandAugment(2, 5, interpolation='bilinear')",
    ],
)
def test_every_target_follows_the_same_draw(text, monkeypatch):
    aug, box, point, count = ea.parse(text), (44, 34, 84, 62), (62.3, 47.9), 24
    masks = painted(box).expand(count, 1, -1, -1)
    planes = torch.cat([masks, blob(*point, spread=1.2).expand_as(masks)], 1)
    given = [{"boxes": boxes(box), "keypoints": torch.tensor([[point]])}] * count
    # A mask's edges move by up to half a pixel in each resampling, so the bounds are for this draw.
    monkeypatch.setattr(Source, "pixel_seeds", lambda *arguments, **options: None)
    params = aug.draw(masks, seeded())
    _, planes, plane_masks, moved = aug(
        masks, params=params, aligned=planes, masks=masks, instances=given
    )
    _, with_masks = aug(
        masks, params=params, instances=[{"masks": masks[0].bool(), **given[0]}] * count
    )
    assert (
        torch.cat([each["boxes"] for each in moved]) - found_boxes(plane_masks)
    ).abs().max() < 1.5
    assert (
        torch.cat([each["keypoints"][0] for each in moved]) - centres(planes[:, 1:])
    ).abs().max() < 0.3
    assert torch.equal(torch.stack([each["masks"] for each in with_masks]), plane_masks.bool())
    assert torch.equal(torch.cat([each["boxes"] for each in with_masks]), found_boxes(plane_masks))


def test_boxes_do_not_grow_with_each_rotation():
    aug, given = (
        ea.parse("Rotate((30, 30)), Compose([Rotate((30, 30))]), Rotate((-60, -60))"),
        boxes((50, 40, 70, 55)),
    )
    assert_close(aug(torch.zeros(1, *SIDES), instances={"boxes": given})[1]["boxes"], given)


def test_what_a_crop_has_cut_does_not_come_back():
    aug, box = ea.parse("CenterCrop(40), CenterCrop(100), Rotate((45, 45))"), (10, 10, 64, 48)
    points = torch.tensor([[[20.0, 20, 2], [60, 40, 2]]])
    image, moved = aug(painted(box), instances={"boxes": boxes(box), "keypoints": points})
    assert (moved["boxes"] - found_boxes(image[None], 0.3)).abs().max() <= 1
    assert moved["keypoints"][0, :, 2].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("text", "swaps"),
    [
        ("HorizontalFlip(1)", True),
        ("VerticalFlip(1), Rotate(30), Perspective(0.2, 1), Elastic(5)", True),
        ("HorizontalFlip(1), VerticalFlip(1)", False),
        ("HorizontalFlip(1), Resize(50), Maybe(HorizontalFlip(1), 1)", False),
        ("Rotate((180, 180))", False),
    ],
)
def test_left_and_right_are_swapped_by_the_net_geometry(text, swaps):
    points = torch.tensor([[[60.0, 40, 1], [66, 40, 2], [63, 50, 3]]])
    _, moved = ea.parse(text)(
        torch.zeros(1, *SIDES), instances={"keypoints": points}, flip_pairs=[(0, 1)]
    )
    assert moved["keypoints"][0, :, 2].tolist() == ([2, 1, 3] if swaps else [1, 2, 3])


@recent_torch
def test_a_point_that_leaves_is_invisible_and_not_clamped():
    points = tv_tensors.KeyPoints([[[2.0, 3.0]]], canvas_size=SIDES)
    given = [{"keypoints": points}, {"keypoints": torch.tensor([[[2, 3, 2]]])}]
    _, (plain, rated) = ea.CenterCrop((90, 100))(torch.zeros(2, 1, *SIDES), instances=given)
    assert (type(plain["keypoints"]), plain["keypoints"].canvas_size) == (type(points), (90, 100))
    assert plain["keypoints"].tolist() == [[[-12, 0]]]
    assert rated["keypoints"].tolist() == [[[-12, 0, 0]]]


def test_a_box_that_sticks_out_is_clipped_also_in_eval_mode():
    given = {"boxes": torch.tensor([[-1, 5, 129, 97]])}
    _, moved = ea.Rotate(30).eval()(torch.zeros(1, *SIDES), instances=given, min_visibility=1)
    assert torch.equal(moved["boxes"], boxes((0, 5, 128, 96)))


@pytest.mark.slow
@pytest.mark.parametrize("with_masks", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "CutMix()",
        "MixUp(5)",
        "CutMix(spatial_dims=1, p=0.7)",
        "HorizontalFlip(), OneOf([CutMix(), MixUp(5), VerticalFlip()]), Crop(80)",
        "HorizontalFlip(), OneOf([CutMix(), MixUp(5)])",
        "CutMix(), Crop(90, 4), CutMix(pairing='roll')",
    ],
)
def test_mixing_keeps_exactly_the_objects_that_show(text, with_masks):
    # Each image has a channel of its own, so the pixels say whose object shows where.
    count, images, given = 12, torch.zeros(12, 12, *SIDES), []
    for number in range(count):
        box = (5 * number, 4 * number, 5 * number + 60, 4 * number + 40)
        images[number, number] = painted(box)
        point = torch.tensor([[[box[0] + 20.5, box[1] + 20.5, 1]]])
        masks = {"masks": painted(box).bool()} if with_masks else {}
        given.append(
            {"boxes": boxes(box), "labels": torch.tensor([number]), "keypoints": point, **masks}
        )
    images, moved = ea.parse(text)(images, None, seeded(3), instances=given)
    assert any(len(each["labels"]) > 1 for each in moved)
    for image, each in zip(images > 0, moved, strict=True):
        assert set(each["labels"].tolist()) == set(image.any((1, 2)).nonzero()[:, 0].tolist())
        for label in each["labels"].unique():
            own = each["boxes"][each["labels"] == label]
            hull = torch.cat([own[:, :2].amin(0), own[:, 2:].amax(0)])
            assert_close(hull[None], found_boxes(image[None, label : label + 1]))
            assert not with_masks or torch.equal(
                each["masks"][each["labels"] == label].any(0), image[label]
            )
        for label, ((x, y, shows),) in zip(each["labels"], each["keypoints"].tolist(), strict=True):
            is_inside = 0 < x < image.shape[2] and 0 < y < image.shape[1]
            if (each["labels"] == label).sum() == 1:
                assert bool(shows) == bool(is_inside and image[label, int(y), int(x)])


def test_a_hooked_stage_inside_a_branch_passes_instances_on():
    flip = ea.HorizontalFlip(1.0)
    flip.register_forward_hook(lambda *_: None)
    given = [{"boxes": boxes((n, 0, 20, 9)), "name": n} for n in range(8)]
    images = torch.stack([painted((n, 0, 20, 9)) for n in range(8)])
    images, moved = ea.Compose([ea.Maybe(flip, 0.5), ea.Crop(90, 4)])(
        images, None, seeded(), instances=given
    )
    assert [each["name"] for each in moved] == list(range(8))
    for box, each in zip(found_boxes(images), moved, strict=True):
        assert each["boxes"].tolist() == ([box.tolist()] if box.any() else [])


def test_a_function_must_say_that_it_moves_nothing():
    images, given = torch.rand(2, 1, *SIDES), [{"boxes": boxes((1, 2, 3, 4))}] * 2
    for unknown in (torch.sqrt, ea.Parametric(lambda x, _: x, 1)):
        with pytest.raises(ea.InvalidArgumentError, match="moves=False"):
            ea.Compose([unknown])(images, instances=given)
        for count in (1, 2):
            with pytest.raises(ea.InvalidArgumentError, match="masks cannot follow"):
                ea.Maybe(unknown, 0.001)(images[:count], masks=images[:count])
    still = [ea.Function(torch.sqrt, moves=False), ea.Parametric(lambda x, _: x, 1, moves=False)]
    with warnings.catch_warnings(action="error"):
        _, _, moved = ea.Compose([*still, FLIP])(images, masks=images, instances=given)
    assert moved[0]["boxes"].tolist() == [[125, 2, 127, 4]]


def test_other_mistakes_are_named():
    images, points = torch.zeros(2, 1, *SIDES), [{"keypoints": torch.ones(1, 3, 2)}] * 2
    with pytest.raises(ea.DimensionMismatchError, match="has 3 dicts, but there are 2 images"):
        FLIP(images, instances=[{}] * 3)
    for pairs in ([(0, 3)], [(0, 1), (1, 2)], (0, 1)):
        with pytest.raises(ea.InvalidArgumentError, match="flip_pairs"):
            FLIP(images, instances=points, flip_pairs=pairs)
    with pytest.raises(ea.DimensionMismatchError, match=r"instances\[1\] has no 'labels'"):
        ea.MixUp(pairing="roll")(
            images, instances=[{**points[0], "labels": torch.ones(1)}, points[0]]
        )
    with pytest.raises(ea.InvalidArgumentError, match="box_format"):
        FLIP(images, instances=[{"boxes": boxes((0.1, 0.2, 0.5, 0.9))}, {}])
    with pytest.raises(ea.InvalidArgumentError, match="pass 'cxcywhn'"):
        FLIP(images, instances=points, box_format="yolo")
    with pytest.raises(ea.InvalidArgumentError, match="copies of objects"):
        ea.Rotate(9, padding_mode="reflection")(images, instances=points)


def test_collate_takes_dicts_for_instances():
    items = [
        (painted((10, 9, 30, 40), each), {"boxes": boxes((10, 9, 30, 40))})
        for each in (SIDES, (50, 60))
    ]
    images, moved = pickle.loads(pickle.dumps(ea.collate("Resize((64, 64)), HorizontalFlip()")))(
        items
    )
    assert (torch.cat([each["boxes"] for each in moved]) - found_boxes(images)).abs().max() <= 0.5
