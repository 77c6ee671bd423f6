"""The keys of instances: what follows its rows, what moves, and what is refused."""

import numpy as np
import pytest
import torch
from support import recent_torch, seeded
from support.instances import FLIP, SIDES, boxes, painted
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.transforms import v2

import exactaug as ea

CROP, BLANK = ea.CenterCrop(40), torch.zeros(2, 1, *SIDES)
OUT, HALF, IN = (0, 0, 10, 10), (34, 38, 54, 58), (50, 40, 60, 50)


def typed(*rows):
    return tv_tensors.BoundingBoxes(boxes(*rows), format="XYXY", canvas_size=SIDES)


@pytest.mark.parametrize(("least", "kept"), [(0, [1, 2]), (0.25, [1, 2]), (0.26, [2])])
def test_every_row_of_an_instance_goes_with_its_box(least, kept):
    corners = [(0, 0, 10, 10), (14, 38, 54, 58), (50, 40, 60, 50)]
    given = {
        "boxes": boxes(*corners),
        "masks": tv_tensors.Mask(torch.cat([painted(each) for each in corners]).byte()),
        "labels": ["ant", "bee", "cat"],
        "iscrowd": torch.arange(3),
        "ids": np.arange(3),
        "image_id": torch.tensor([7]),
        "file": "a.jpg",
    }
    _, moved = ea.CenterCrop(40)(torch.zeros(1, *SIDES), instances=given, min_visibility=least)
    assert moved["boxes"].tolist() == [[0, 10, 10, 30], [6, 12, 16, 22]][-len(kept) :]
    assert moved["labels"] == [given["labels"][row] for row in kept]
    assert moved["iscrowd"].tolist() == moved["ids"].tolist() == kept
    assert (type(moved["masks"]), moved["masks"].shape) == (tv_tensors.Mask, (len(kept), 40, 40))
    assert (moved["image_id"], moved["file"], list(moved)) == (7, "a.jpg", list(given))
    assert torch.equal(given["boxes"], boxes(*corners))


@pytest.mark.parametrize(
    "text",
    [
        "Rotate(20), Elastic(), CenterCrop(40)",
        "Maybe(Zoom(0.1), 0.5), CenterCrop(40), OneOf([CutMix(), MixUp()])",
    ],
)
@pytest.mark.parametrize(
    "others", [[], [{"boxes": boxes((0, 0, 2, 2)), "labels": torch.tensor([1])}]]
)
def test_no_instances_is_fine(text, others):
    empty = {
        "boxes": boxes(),
        "labels": torch.zeros(0).long(),
        "masks": torch.zeros(0, *SIDES),
        "keypoints": torch.zeros(0, 5, 3),
    }
    given = [empty, {}, {"boxes": [], "labels": []}, *others]
    _, moved = ea.parse(text)(torch.zeros(len(given), 1, *SIDES), instances=given)
    assert {key: each.shape for key, each in moved[0].items()} == {
        "boxes": (0, 4),
        "labels": (0,),
        "masks": (0, 40, 40),
        "keypoints": (0, 5, 3),
    }
    assert moved[1].keys() == moved[0].keys()
    assert all(each["boxes"].shape == (0, 4) and not len(each["labels"]) for each in moved[2:])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            {"boxes": boxes((5, 5, 9, 9), (9, 5, 3, 8))},
            r"\[1\]\['boxes'\] has reversed corners in row 1",
        ),
        ({"boxes": boxes((5, 5, torch.nan, 9))}, r"\[1\]\['boxes'\] holds NaN"),
        ({"keypoints": torch.full((1, 2, 2), torch.inf)}, r"\[1\]\['keypoints'\] holds inf"),
        ({"boxes": boxes((5, 5, 9, 9)), "labels": torch.ones(2)}, r"\[1\]\['labels'\] has 2 rows"),
        ({"boxes": boxes(IN), "iscrowd": [0, 1]}, r"\[1\]\['iscrowd'\] has 2 rows"),
        ({"boxes": torch.ones(4)}, r"\[1\]\['boxes'\] has shape \(4,\)"),
        ({"boxes": [[1, 2, 3, 4], [1]]}, r"\[1\]\['boxes'\] is no tensor"),
        ({"masks": torch.ones(1, 5, 5)}, r"\[1\]\['masks'\] has shape"),
        (
            {"boxes": tv_tensors.BoundingBoxes([1, 1, 2, 2], format="XYXY", canvas_size=(9, 9))},
            "canvas",
        ),
        (boxes(), r"\[1\] is of type Tensor"),
    ],
)
def test_bad_instances_are_named_by_image_and_key(bad, message):
    with pytest.raises(ea.ExactAugError, match=message):
        FLIP(torch.zeros(2, 1, *SIDES), instances=[{}, bad])


def test_fields_are_decided_over_the_batch():
    def row(*corners):
        ids = list(range(len(corners)))
        own = {"ids": ids, "pair": tuple(ids), "more": {"ids": np.array(ids)}}
        return {"boxes": boxes(*corners), "tags": ["day", "rain"], "code": "ab", **own}

    given = [row(OUT, IN), row(IN, OUT, IN)]
    _, (first, second) = CROP(BLANK, instances=given)
    assert (first["ids"], first["pair"], first["more"]["ids"].tolist()) == ([1], (1,), [1])
    assert (first["tags"], first["code"], second["ids"]) == (["day", "rain"], "ab", [0, 2])
    assert given[0]["more"]["ids"].tolist() == [0, 1]


def test_fields_of_the_image_are_never_cut():
    whole = {"size": [1, 2], "orig_size": (3, 4), "image_id": [5, 6], "img_shape": SIDES}
    given = {"boxes": boxes(OUT, IN), "font_size": [7, 8], **whole}
    _, moved = CROP(BLANK[0], instances=given)
    assert {key: moved[key] for key in whole} == whole
    assert moved["font_size"] == [8]


@pytest.mark.parametrize("kind", [list, torch.tensor, np.array])
@pytest.mark.parametrize(
    ("text", "areas"),
    [("CenterCrop(40)", [150, 71]), ("Resize((48, 32))", [37.5, 8.875]), ("Rotate(20)", [300, 71])],
)
def test_area_is_scaled_with_its_instance(kind, text, areas):
    given = {"boxes": boxes(HALF, IN), "area": kind([300, 71])}
    found = ea.parse(text)(BLANK[0], instances=given)[1]["area"]
    assert type(found) is type(given["area"])
    assert list(found) == (areas if text == "Rotate(20)" else pytest.approx(areas, rel=1e-5))


def test_the_area_of_a_cut_mask_is_what_is_left_of_it():
    mask = painted(HALF).bool()
    mask[:, 40:, 44:] = False
    _, moved = CROP(BLANK[0], instances={"masks": mask, "area": mask.sum((1, 2))})
    assert moved["area"].tolist() == pytest.approx([20])


@pytest.mark.parametrize("text", ["MixUp(9, pairing='roll')", "HorizontalFlip(0)"])
def test_hugging_faces_objects(text):
    rows = [
        {"bbox": [[4.0, 6, 10, 20]], "category": [3], "area": [200], "id": [11]},
        {"bbox": [], "category": [], "area": [], "id": []},
        {"image_id": 2},
    ]
    aug, images = ea.Compose([FLIP, ea.parse(text)]), torch.zeros(3, 1, *SIDES)
    _, moved = aug(images, instances=[{"objects": each} for each in rows], box_format="xywh")
    holders = [each["objects"] for each in moved if each["objects"].get("id")]
    assert len(holders) == 1 + ("MixUp" in text)
    for each in holders:
        assert each["bbox"].tolist() == [[114, 6, 10, 20]]
        assert (each["category"], each["area"], each["id"]) == ([3], [200], [11])
    assert moved[2]["objects"]["image_id"] == 2
    with pytest.raises(ea.InvalidArgumentError, match="box_format"):
        aug(images, instances=rows)


@recent_torch
@pytest.mark.parametrize("is_hooked", [False, True])
def test_typed_targets_move_under_any_key_as_in_torchvision(is_hooked):
    given = {
        "boxes": typed(OUT, IN),
        "heads": typed(HALF, (52, 41, 55, 44)),
        1: typed(IN, OUT, HALF),
        "kinds": ["a", "b", "c"],
        "tips": tv_tensors.KeyPoints(torch.rand(5, 2) * 90, canvas_size=SIDES),
        (2, 0): {"parts": tv_tensors.Mask(torch.cat([painted(IN), painted(OUT)]).byte())},
    }
    flip = ea.HorizontalFlip(1)
    if is_hooked:
        flip.register_forward_hook(lambda *_: None)
    _, moved = ea.Compose([flip, CROP])(BLANK[0], instances=given)
    theirs = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop(40)])(given)
    for key, rows in (("boxes", [1]), ("heads", [1]), (1, [0, 2]), ("tips", slice(None))):
        assert (type(moved[key]), moved[key].canvas_size) == (type(given[key]), (40, 40))
        assert_close(moved[key][:], theirs[key][rows])
    assert moved["kinds"] == ["a", "c"]
    assert torch.equal(moved[2, 0]["parts"], theirs[2, 0]["parts"][:1])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("bbox", [[1, 2, 30, 40]]),
        ("gt", boxes(IN)),
        ("landmarks", torch.ones(1, 5, 2)),
        ("polys", [[1, 2, 3, 4, 5, 6, 7, 8]]),
        ("rle", {"counts": "abc", "size": SIDES}),
        ("parts", np.zeros((1, *SIDES))),
        ("listed", [typed(IN)]),
        ("annotations", [{"bbox": [1, 2, 30, 40]}]),
    ],
)
def test_what_would_stay_behind_is_refused(key, value):
    with pytest.raises(ea.InvalidArgumentError, match=rf"\['{key}'\] looks like .*orig_"):
        FLIP(BLANK[0], instances={"boxes": boxes(IN), key: value})
    _, moved = FLIP(BLANK[0], instances={"boxes": boxes(IN), "orig_boxes": boxes(IN)})
    assert torch.equal(moved["orig_boxes"], boxes(IN))


@pytest.mark.parametrize("columns", [2, 3])
@pytest.mark.parametrize("text", ["HorizontalFlip(1)", "Elastic(50, 2)", "Perspective(0.2, 1)"])
def test_a_nan_keypoint_is_hidden(columns, text):
    points = torch.tensor([[[torch.nan, torch.nan, 2], [60, 40, 2]]])[..., :columns]
    found = ea.parse(text)(BLANK[0], None, seeded(), instances={"keypoints": points})[1]
    assert torch.equal(found["keypoints"].isnan(), points.isnan())
    assert columns == 2 or found["keypoints"][0, :, 2].tolist() == [0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "Maybe(Rotate(9, padding_mode='reflection'), 1e-9)",
        "OneOf([VerticalFlip(), Maybe(Translate(4, padding_mode='wrap'), 1e-9)])",
        "Crop(90, 4, padding_mode='mirror')",
    ],
)
def test_a_padding_that_shows_copies_is_refused_whatever_the_draw(text):
    for seed in range(4):
        with pytest.raises(ea.InvalidArgumentError, match="copies of objects"):
            ea.parse(text)(BLANK, None, seeded(seed), instances=[{"boxes": boxes(IN)}, {}])
