"""Polygons and rotated boxes, against masks that move as pixels and against torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from pycocotools import mask as coco_masks
from support import recent_torch, seeded
from torch.testing import assert_close
from torchvision import ops
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

import exactaug as ea
from exactaug._ops.targets.rings import Rings

SIDES = (72, 96)
STAR = np.array([[48, 6], [55, 28], [84, 30], [58, 42], [70, 66], [47, 49], [20, 64], [36, 40.0]])
MOVING = [
    *("HorizontalFlip()", "Rotate90(), Resize((80, 80))", "Rotate(60), Crop(50)", "Zoom((1, 2.5))"),
    *("ResizedCrop(80, (0.2, 1))", "Perspective(0.5, 1)", "Elastic(40, 6)", "GridDistortion()"),
    *(
        "OpticalDistortion((-0.4, -0.38))",
        "CutMix(), Rotate(20)",
        "MixUp()",
        "Mosaic(64), Crop(80)",
    ),
    "Maybe(Crop(40), 0.5), Pad(9), OneOf([Rotate(30), Shear(0.4)]), Letterbox(90)",
]


def inside(polygons, sides):
    """By matplotlib: whether each pixel's centre lies in one of the polygons."""
    y, x = np.mgrid[: sides[0], : sides[1]] + 0.5
    centres = np.stack([x.ravel() + 1e-7, y.ravel() + 3e-7], 1)
    each = [Path(np.asarray(it).reshape(-1, 2)).contains_points(centres) for it in polygons]
    return torch.from_numpy(np.any([np.zeros(x.size, bool), *each], 0).reshape(sides))


def differs_beyond_its_edge(found, expected, reach=1):
    def grown(mask):
        return torch.max_pool2d(mask[None].float(), 2 * reach + 1, 1, reach)[0] > 0

    is_edge = grown(expected) & grown(~expected)
    return ((found != expected) & ~is_edge).sum()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(3, 14))
def test_any_polygon_is_cut_and_painted_by_the_even_odd_rule(seed, count):
    polygon = np.random.default_rng(seed).uniform(-15, 45, (count, 2))
    rings = Rings.of([polygon]).clipped(np.array([[[0, 0], [30, 20.0]]])).without_spikes()
    plane = np.zeros((20, 30), np.uint8)
    painted = rings.paint([plane])
    assert (plane == inside([polygon], (20, 30)).numpy()).all()
    assert painted == plane.sum()


@pytest.mark.slow
@pytest.mark.parametrize("text", MOVING)
def test_polygons_lie_where_their_masks_go(text):
    aug, images = ea.parse(text), torch.rand(6, 3, *SIDES)
    params = aug.draw(images, seeded())
    _, moved = aug(images, params=params, instances=[{"polygons": [[STAR]]}] * 6)
    batch, expected = aug(
        images, params=params, instances=[{"masks": inside([STAR], SIDES)[None]}] * 6
    )
    for own, theirs in zip(moved, expected, strict=True):
        found = inside([part for parts in own["polygons"] for part in parts], batch.shape[2:])
        assert differs_beyond_its_edge(found, theirs["masks"].any(0), reach=2) < 12
        assert all(
            ((it >= 0) & (it <= batch.shape[:1:-1])).all() for p in own["polygons"] for it in p
        )


@pytest.mark.slow
@pytest.mark.parametrize("text", [*MOVING, "Crop(60), CopyPaste(1)"])
def test_drawn_outlines_are_the_masks_that_pixels_would_give(text):
    outlined = {"bbox": [20, 6, 64, 60], "category_id": 1, "segmentation": [STAR.ravel().tolist()]}
    rows = [(torch.rand(3, *SIDES), [outlined])] * 6
    _, drawn = ea.collate(text, annotations="coco", generator=seeded())(rows)
    masked = [(image, {"masks": inside([STAR], SIDES)[None]}) for image, _ in rows]
    _, expected = ea.collate(text, generator=seeded())(masked)
    for own, theirs in zip(drawn, expected, strict=True):
        assert differs_beyond_its_edge(own["masks"].any(0) > 0, theirs["masks"].any(0), 2) < 12
        tight = ops.masks_to_boxes(own["masks"]) + torch.tensor([0, 0, 1, 1])
        # A sharp tip reaches further than the pixels whose centres it holds.
        growth = (own["boxes"] - tight) * torch.tensor([-1, -1, 1, 1])
        assert growth.min() > -1.001
        assert growth.median() < 1.5


FLAT = [4, 5, 14, 5, 14, 17]
MIRRORED = [60, 5, 50, 5, 50, 17]


def pairs(flat):
    return np.reshape(flat, (-1, 2)).tolist()


@pytest.mark.parametrize(
    "form",
    [
        *(
            lambda it: [it],
            lambda it: [[it, it]],
            lambda it: (pairs(it),),
            lambda it: [[pairs(it)]],
        ),
        lambda it: [np.float32(pairs(it)), np.float32(it)],
        lambda it: [torch.tensor(pairs(it)).double()],
        lambda it: torch.tensor([pairs(it)] * 2).float(),
        lambda it: np.array([it], float),
    ],
)
@pytest.mark.parametrize("key", ["polygons", "segmentation"])
def test_polygons_come_back_in_their_own_form(form, key):
    _, moved = ea.HorizontalFlip(1)(torch.rand(3, 48, 64), instances={key: form(FLAT)})
    expected = form([float(each) for each in MIRRORED])
    assert type(moved[key]) is type(expected)
    assert_close(moved[key], expected)


def test_a_cut_polygon_tightens_its_box_and_scales_its_area():
    hook = [[0, 0, 40, 0, 40, 40, 30, 40, 30, 10, 0, 10]]  # a bar with a leg at its right
    given = {"boxes": [[0, 0, 40, 40]] * 2, "polygons": [hook, [[32, 20, 38, 20, 38, 30]]]}
    _, moved = ea.Crop((40, 20), 0).eval()(
        torch.rand(3, 40, 40), instances=given | {"area": [700, 30]}
    )
    assert moved["boxes"].tolist() == [[0, 0, 20, 10]]
    assert moved["area"] == pytest.approx([200])


def test_an_edge_that_only_runs_along_the_border_does_not_count_for_the_box():
    # It goes round the window's left side, and reaches into it only at the top.
    clamp = [0, 0, 24, 0, 24, 14, 20, 14, 20, 4, 4, 4, 4, 36, 24, 36, 24, 40, 0, 40]
    given = {"boxes": [[0, 0, 24, 40]], "polygons": [clamp]}
    _, moved = ea.CenterCrop(20)(torch.rand(3, 40, 40), instances=given)
    assert moved["boxes"].tolist() == [[10, 0, 14, 4]]


@pytest.mark.parametrize("counts", [str, bytes, list])
def test_an_encoded_mask_comes_back_encoded(counts):
    mask = np.asfortranarray(inside([STAR], SIDES).numpy(), np.uint8)
    mask[0, -1] = 1
    encoding = coco_masks.encode(mask)
    if counts is list:
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
        encoding["counts"] = np.diff(changes, prepend=0).tolist()
    elif counts is str:
        encoding["counts"] = encoding["counts"].decode()
    given = {"segmentation": [encoding, [FLAT]]}
    _, moved = ea.HorizontalFlip(1)(torch.rand(3, *SIDES), instances=given)
    found = moved["segmentation"][0]
    assert type(found["counts"]) is counts
    found = coco_masks.frPyObjects(found, *SIDES) if counts is list else found
    assert (coco_masks.decode(found) == mask[:, ::-1]).all()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1, 2, 3, 4, 5]], "an x and a y"),
        ([[[1, 2, 3, 4, 5, np.nan]]], "NaN"),
        (["1 2 3 4 5 6"], "list of polygons"),
        ([[0.1, 0.1, 0.5, 0.1, 0.5, 0.9]], "within 0…1"),
        (torch.zeros(48, 64), "is a mask"),
        ([{"size": [48, 60], "counts": [48 * 60]}], "of the size"),
        *[([{"size": [48, 64], "counts": it}], "no runs") for it in ([5], "5", "o", "oooo0", None)],
    ],
)
def test_malformed_polygons_are_refused(value, words):
    with pytest.raises(ea.InvalidArgumentError, match=words):
        ea.HorizontalFlip(1)(torch.rand(3, 48, 64), instances={"segmentation": value})


def test_copy_paste_refuses_polygons_that_are_to_stay_polygons():
    with pytest.raises(ea.InvalidArgumentError, match="holes"):
        ea.CopyPaste(0)(torch.rand(2, 3, *SIDES), instances=[{"polygons": [STAR]}] * 2)


ROTATED = torch.tensor([[40.0, 30, 24, 8, 30], [50, 40, 10, 20, -100], [48, 36, 16, 6, 0]])


def as_corners(boxes, box_format):
    plain = torch.as_tensor(boxes).as_subclass(torch.Tensor).double()
    return ops.box_convert(plain, box_format, "xyxyxyxy").view(-1, 4, 2)


@recent_torch
@pytest.mark.parametrize("box_format", ["cxcywhr", "xywhr", "xyxyxyxy"])
@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(
    ("text", "theirs"),
    [
        ("HorizontalFlip(1)", v2.RandomHorizontalFlip(1)),
        ("VerticalFlip(1)", v2.RandomVerticalFlip(1)),
        ("Rotate((25, 25))", v2.RandomRotation((25, 25))),
        ("Resize(144), Pad(3)", v2.Compose([v2.Resize(144), v2.Pad(3)])),
    ],
)
def test_rotated_boxes_are_torchvisions(text, theirs, box_format, is_typed):
    numbers = ops.box_convert(ROTATED, "cxcywhr", box_format)
    typed = BoundingBoxes(numbers, format=box_format, canvas_size=SIDES, clamping_mode=None)
    options = {} if is_typed else {"box_format": box_format}
    given = {"boxes": typed if is_typed else numbers}
    _, moved = ea.parse(text)(torch.rand(3, *SIDES), instances=given, **options)
    assert type(moved["boxes"]) is type(given["boxes"])
    distances = torch.cdist(
        as_corners(moved["boxes"], box_format), as_corners(theirs(typed), box_format)
    )
    assert distances.amin(2).max() < 1e-3


def test_a_rotated_box_keeps_its_numbers_where_nothing_moves_and_shrinks_where_it_is_cut():
    given, image = {"boxes": ROTATED, "labels": [0, 1, 2]}, torch.rand(3, *SIDES)
    _, same = ea.HorizontalFlip(0)(image, instances=given, box_format="cxcywhr")
    assert_close(same["boxes"], ROTATED)
    _, cut = ea.CenterCrop((72, 4))(image, instances=given, box_format="cxcywhr")
    assert_close(cut["boxes"][2], torch.tensor([2.0, 36, 4, 6, 0]))


@pytest.mark.slow
@recent_torch
@pytest.mark.parametrize("text", MOVING)
def test_a_rotated_box_holds_what_shows_of_its_pixels(text):
    aug, images = ea.parse(text), torch.rand(6, 3, *SIDES)
    mask = inside(as_corners(ROTATED[:1], "cxcywhr"), SIDES)
    given = [{"boxes": ROTATED[:1], "masks": mask[None]}] * 6
    batch, moved = aug(images, generator=seeded(), instances=given, box_format="cxcywhr")
    for own in moved:
        for box, mask in zip(own["boxes"], own["masks"], strict=True):
            grown = box + torch.tensor([0, 0, 3, 3, 0])
            assert inside(as_corners(grown[None], "cxcywhr"), batch.shape[2:])[mask].all()
            assert box[2] * box[3] < 2.2 * mask.sum() + 30


def test_plain_corners_follow_a_shear_as_they_are():
    square = torch.tensor([[[38.0, 26], [58, 26], [58, 46], [38, 46]]])
    _, moved = ea.Shear((0.5, 0.5))(
        torch.rand(3, *SIDES), instances={"boxes": square}, box_format="xyxyxyxy"
    )
    assert moved["boxes"].tolist() == [[[33, 26], [53, 26], [63, 46], [43, 46]]]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_what_has_a_value_for_each_keypoint_swaps_with_it(form):
    person = {
        "keypoints": [[[9.0, 8], [20, 8], [15, 3]]],
        "scores": form([[1, 2, 3]]),
        "labels": form([[1, 0, 0]]),
        "sizes": form([[1, 2]]),
    }
    aug = ea.parse("HorizontalFlip(), Maybe(VerticalFlip(1), 0.5), Rotate(5)")
    _, moved = aug(
        torch.rand(24, 3, 48, 64), instances=[person] * 24, flip_pairs=[(0, 1)], generator=seeded()
    )
    orders = set()
    for own in moved:
        (first, second, _), (left, right, nose) = own["scores"][0], own["keypoints"][0]
        # The point with the score 1 is the one further from the nose.
        assert ((left - nose).norm() > (right - nose).norm()) == (first < second)
        assert (list(own["labels"][0]), list(own["sizes"][0])) == ([1, 0, 0], [1, 2])
        orders.add(int(first))
    assert orders == {1, 2}
    assert list(person["scores"][0]) == [1, 2, 3]
