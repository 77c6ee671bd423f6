"""Annotations as COCO, Pascal VOC and YOLO have them, and the forms that a batch can take."""

import json
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from support import seeded
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import exactaug as ea

IMAGE = torch.zeros(3, 48, 64)
FLIP = ea.HorizontalFlip(1)
TRIANGLE = {"bbox": [4, 5, 30, 20], "category_id": 7, "segmentation": [[4, 5, 34, 5, 34, 25]]}


def flipped(annotations, *targets, **options):
    _, found = ea.collate(FLIP, annotations=annotations, **options)([(IMAGE, it) for it in targets])
    return found


@pytest.fixture
def coco(tmp_path):
    crowd = np.zeros((48, 64), np.uint8, "F")
    crowd[30:40, 10:50] = 1
    runs = np.diff(np.flatnonzero(np.diff(crowd.ravel("F"), prepend=0, append=1)), prepend=0)
    encodings = [runs.tolist(), coco_masks.encode(crowd)["counts"].decode()]
    objects = [
        TRIANGLE | {"keypoints": [10, 6, 2, 0, 0, 0], "area": 300},
        TRIANGLE | {"segmentation": [[4, 5, 14, 5, 14, 25, 4, 25], [24, 5, 34, 5, 34, 25]]},
        *[
            {"bbox": [10, 30, 40, 10], "category_id": 2, "iscrowd": 1}
            | {"segmentation": {"size": [48, 64], "counts": counts}}
            for counts in encodings
        ],
    ]
    contents = {
        "images": [
            {"id": at, "file_name": f"{at}.png", "height": 48, "width": 64} for at in (5, 6)
        ],
        "annotations": [
            {"id": at, "image_id": 5, "iscrowd": 0, "area": 400} | it
            for at, it in enumerate(objects)
        ],
    }
    for image in contents["images"]:
        Image.new("RGB", (64, 48)).save(tmp_path / image["file_name"])
    (tmp_path / "all.json").write_text(json.dumps(contents))
    return datasets.CocoDetection(tmp_path, tmp_path / "all.json")


def test_coco_gives_what_torchvisions_wrapper_gives(coco):
    keys = ["boxes", "labels", "masks", "iscrowd"]
    _, expected = datasets.wrap_dataset_for_transforms_v2(coco, keys)[0]
    collate = pickle.loads(pickle.dumps(ea.collate(FLIP, annotations="coco")))
    _, (found, empty) = next(iter(DataLoader(coco, 2, collate_fn=collate)))
    assert found["boxes"].tolist() == v2.functional.hflip(expected["boxes"]).tolist()
    assert found["labels"].tolist() == expected["labels"].tolist()
    assert found["iscrowd"].tolist() == expected["iscrowd"]
    assert (found["masks"] != expected["masks"].flip(2)).sum((1, 2)).max() < 12
    assert torch.equal(found["masks"][2:], expected["masks"][2:].flip(2))
    assert found["keypoints"][:2].tolist() == [[[54, 6, 2], [64, 0, 0]], [[64, 0, 0]] * 2]
    assert (found["image_id"], found["area"].tolist()) == (5, [300, 400, 400, 400])
    assert {key: getattr(it, "shape", None) for key, it in empty.items()} == {
        key: (0, *it.shape[1:]) if key != "image_id" else None for key, it in found.items()
    }


def test_a_batch_with_no_objects_has_the_keys_of_mask_rcnn():
    (found,) = flipped("coco", {"image_id": 3, "annotations": []})
    assert (found["boxes"].shape, found["masks"].shape, found["image_id"]) == (
        (0, 4),
        (0, 48, 64),
        3,
    )
    assert "masks" not in flipped("coco", [], [{"bbox": [1, 1, 5, 5], "category_id": 1}])[0]


@pytest.mark.parametrize("text", ["Letterbox(20)", "Resize(9), Rotate(20)"])
def test_a_tiny_polygon_keeps_a_pixel(text):
    speck = {"bbox": [30, 20, 9, 9], "category_id": 1, "segmentation": [[30, 20, 39, 29, 39, 28.9]]}
    _, (found,) = ea.collate(text, annotations="coco", min_size=0)([(IMAGE, [speck])])
    assert found["masks"].sum() >= 1


def test_outlines_pass_a_stage_with_hooks():
    hooked = ea.Rotate((0, 0))
    hooked.register_forward_hook(lambda *arguments: None)
    collate = ea.collate(
        ea.Compose([ea.Maybe(hooked, 0.5), FLIP]), annotations="coco", generator=seeded()
    )
    (expected,) = flipped("coco", [TRIANGLE])
    for found in collate([(IMAGE, [TRIANGLE])] * 6)[1]:
        assert torch.equal(found["masks"], expected["masks"])


XML = """<annotation><filename>a.jpg</filename>
<object><name> dog </name><difficult>1</difficult>
<bndbox><xmin>4</xmin><ymin>5.5</ymin><xmax>14</xmax><ymax>17</ymax></bndbox>
<part><name>head</name>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
</object></annotation>"""


def voc_dict(text=XML):
    return datasets.VOCDetection.parse_voc_xml(ElementTree.fromstring(text))


@pytest.mark.parametrize(("classes", "label"), [(None, 12), (["cat", "dog"], 1), ({"dog": 9}, 9)])
def test_voc_comes_as_a_dict_or_a_file(classes, label, tmp_path):
    (tmp_path / "a.xml").write_text(XML, "utf-8-sig")
    targets = (
        voc_dict(),
        tmp_path / "a.xml",
        XML.encode(),
        voc_dict("<annotation><a/></annotation>"),
    )
    *found, empty = flipped("voc", *targets, classes=classes, box_format="xywh")
    expected = {"boxes": [[50, 5.5, 10, 11.5]], "labels": [label], "difficult": [1]}
    assert [{key: it.tolist() for key, it in each.items()} for each in found] == [expected] * 3
    assert (empty.keys(), empty["boxes"].shape) == (expected.keys(), (0, 4))


LINES = "0 0.25 0.5 0.25 0.5\n3 0.5 0.25 0.5 0.25\n"


@pytest.mark.parametrize(
    "saved",
    [
        *(LINES, LINES.replace("\n", "\r\n"), f"\ufeff\n{LINES}\n \n", LINES.replace(" ", "\t")),
        *(LINES.replace(" ", ", "), LINES.replace("3 ", "3.0  ").strip()),
    ],
)
def test_yolo_files_as_they_are_saved(saved, tmp_path):
    (tmp_path / "a.txt").write_bytes(saved.encode())
    (tmp_path / "empty.txt").touch()
    array = np.loadtxt(tmp_path / "a.txt") if saved == LINES else np.loadtxt(LINES.splitlines())
    targets = (
        tmp_path / "a.txt",
        str(tmp_path / "a.txt"),
        array,
        torch.tensor(array),
        array.tolist(),
    )
    for found in flipped("yolo", *targets):
        assert found["boxes"].tolist() == [[40, 12, 56, 36], [16, 6, 48, 18]]
        assert (found["labels"].tolist(), list(found)) == ([0, 3], ["boxes", "labels"])
    empties = tmp_path / "empty.txt", tmp_path / "none.txt", None, np.zeros((0, 5))
    one, *others = flipped("yolo", array[0], *empties, box_format="cxcywhn")
    assert one["boxes"].tolist() == [[0.75, 0.5, 0.25, 0.5]]
    assert [each["boxes"].shape for each in others] == [(0, 4)] * 4


def test_yolo_segments_poses_and_rotated_boxes():
    square = [1, 0.25, 0.25, 0.5, 0.25, 0.5, 0.75, 0.25, 0.75]
    (found,) = flipped("yolo", [square, [0, 0.5, 0.5, 0.25, 0.25]])
    assert found["boxes"][0].tolist() == [32, 12, 48, 36]
    assert found["masks"][0, 12:36, 32:48].sum() == found["masks"].sum() == 24 * 16
    (found,) = flipped("yolo", [square], box_format="cxcywhr")
    assert_close(found["boxes"], torch.tensor([[40.0, 24, 16, 24, 0]]))

    box = [0, 0.5, 0.5, 0.6, 0.6]
    (found,) = flipped("yolo", [[*box, 0.25, 0.25, 2, 0.75, 0.75, 1]], flip_pairs=[(0, 1)])
    assert found["keypoints"].tolist() == [[[16, 36, 1], [48, 12, 2]]]
    plain = [[*box, 0.25, 0.25, 0.75, 0.75, 0, 0]]
    with pytest.warns(UserWarning, match="yolo-pose"):
        (guessed,) = flipped("yolo", plain)
    assert guessed["keypoints"].tolist() == [[[48, 12, 2], [16, 36, 2], [64, 0, 0]]]
    assert_close(flipped("yolo-pose", plain), [guessed])
    assert "masks" in flipped("yolo-segments", plain)[0]


def test_yolos_shares_are_of_the_pixels_that_were_marked(tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (64, 32)).save(tmp_path / "a.jpg", exif=exif)
    rows = [(tmp_path / "a.jpg", [[0, 0.25, 0.25, 0.5, 0.5]])]
    for orientation, box in (("upright", [0, 0, 16, 32]), ("stored", [16, 0, 32, 32])):
        collate = ea.collate(ea.Compose([]), annotations="yolo", orientation=orientation)
        assert collate(rows)[1][0]["boxes"].tolist() == [box]


@pytest.mark.parametrize(
    ("annotations", "target", "field"),
    [
        ("coco", [TRIANGLE | {"bbox": [1, 2, 3]}], '"bbox" of object 0'),
        ("coco", [TRIANGLE, TRIANGLE | {"bbox": [1, 2, -3, 4], "id": 9}], r"object 1 \(id 9\)"),
        ("coco", [{"bbox": [1, 2, 3, 4]}], '"category_id" of object 0 is missing'),
        ("coco", [{"category_id": 1, "bbox": None}], '"bbox"'),
        ("coco", [TRIANGLE | {"segmentation": [[1, 2, 3]]}], "segmentation"),
        ("coco", [TRIANGLE | {"segmentation": "none"}], "segmentation"),
        ("coco", [TRIANGLE | {"segmentation": {"size": [9, 9], "counts": [81]}}], "segmentation"),
        ("coco", [TRIANGLE | {"keypoints": [1, 2]}], "keypoints"),
        ("coco", [TRIANGLE | {"area": "big"}], "area"),
        ("coco", {"boxes": []}, "a dict for each object"),
        ("voc", XML.replace("dog", "yak").encode(), "'yak', which classes lacks"),
        ("voc", XML.replace("5.5", "").encode(), '"ymin" in "bndbox" of object 0'),
        ("voc", XML.replace(">14<", ">3<").encode(), "reversed"),
        ("voc", XML[:-9].encode(), "Cannot read"),
        ("voc", [TRIANGLE], "VOCDetection"),
        ("yolo", b"\n0 0.5 0.5 0.2", "line 2 has 4 numbers"),
        ("yolo", b"0 0.5 0.5 0.2 0.2 0.9", "has 6 numbers"),
        ("yolo", b"dog 0.5 0.5 0.2 0.2", "line 1"),
        ("yolo", b"0 20 20 10 10", "shares"),
        ("yolo", b"0.5 0.5 0.2 0.2 1", "its class"),
        ("yolo", b"0 0.5 0.5 -0.2 0.2", "negative"),
        ("yolo", "no/such/folder/a.txt", "Cannot read the labels"),
    ],
)
def test_a_malformed_annotation_is_refused_with_its_image_and_field(
    annotations, target, field, tmp_path
):
    Image.new("RGB", (64, 48)).save(tmp_path / "seven.png")
    with pytest.raises(ea.ExactAugError, match=field) as caught:
        ea.collate(FLIP, annotations=annotations)([(tmp_path / "seven.png", target)])
    assert "seven.png" in str(caught.value)


BOXES = torch.tensor([[4.0, 5, 14, 17]])


@pytest.mark.parametrize(
    "row",
    [
        *[
            (IMAGE, it)
            for it in ([TRIANGLE], voc_dict(), np.array([[0, 0.1, 0.2, 0.1, 0.2]]), BOXES)
        ],
        *[(IMAGE, it) for it in (torch.ones(48, 64), {"image_id": 1, "annotations": [TRIANGLE]})],
        {"image": IMAGE, "boxes": BOXES, "labels": torch.tensor([1])},
        {"image": IMAGE, "corners": BOXES},
        {"image": IMAGE, "joints": torch.tensor([[[5.0, 6], [9, 9]]])},
        {"image": IMAGE, "objects": {"bbox": BOXES, "category": [1]}},
        {"image": IMAGE, "notes": "a.txt"},
        {"image": IMAGE, "notes": "a.xml"},
    ],
)
def test_the_advice_of_a_refusal_works(row, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text(LINES)
    (tmp_path / "a.xml").write_text(XML)
    with pytest.raises(ea.InvalidArgumentError, match="would stay unmoved") as caught:
        ea.collate(FLIP)([row] * 2)
    message = str(caught.value)
    advised = re.findall(r'(?:annotations="\w+", )?keys=\{.*?\}', message)
    for advice in advised:
        options = eval(f"dict({advice})") | {"box_format": "xyxy"}
        ea.collate(FLIP, **options)([row] * 2)
    assert len(advised) >= 2


def test_a_picture_of_another_size_is_refused_and_a_caption_is_not(tmp_path):
    with pytest.raises(ea.InvalidArgumentError, match="another size"):
        ea.collate(FLIP)([(IMAGE, torch.zeros(3, 96, 128))])
    (tmp_path / "a.txt").write_text("2 dogs on a beach")
    assert ea.collate(FLIP)([(IMAGE, str(tmp_path / "a.txt"))])[1][0].endswith("a.txt")


def test_the_stated_values_of_a_flat_row_are_one_group_under_any_names():
    mask = torch.zeros(2, 48, 64, dtype=torch.bool)
    mask[0, 5:17, 24:34] = mask[1, :3, :3] = True
    row = {"image": IMAGE, "b": [[24, 5, 34, 17], [0, 0, 3, 3]], "m": mask, "c": ["kept", "gone"]}
    empty = {"image": IMAGE, "b": [], "m": mask[:0], "c": []}
    collate = ea.collate("CenterCrop(40)", keys={"instances": ["b", "m", "c"]}, box_format="xyxy")
    batch = collate([row, empty])
    assert (batch["b"][0].tolist(), batch["c"]) == ([[12, 1, 22, 13]], [["kept"], []])
    assert [each.shape for each in batch["m"]] == [(1, 40, 40), (0, 40, 40)]
    assert collate([empty])["c"] == [[]]


def test_an_image_without_objects_has_every_key_of_the_others():
    full = {"boxes": BOXES, "labels": [1], "parts": {"keypoints": torch.ones(1, 3, 2) * 9}}
    _, (_, empty) = FLIP([IMAGE] * 2, instances=[full, {"image_id": 2}])
    assert (empty["boxes"].shape, empty["labels"], empty["image_id"]) == ((0, 4), [], 2)
    assert empty["parts"]["keypoints"].shape == (0, 3, 2)


def rows_of_two_sizes():
    return [
        {
            "image": torch.rand(3, *sides),
            "mask": torch.ones(sides, dtype=torch.uint8),
            "objects": {
                "boxes": torch.tensor([[0.5, 0.5, 1, 1]]),
                "masks": torch.ones(1, *sides, dtype=torch.bool),
                "labels": [3],
            },
        }
        for sides in ((20, 33), (40, 17))
    ]


@pytest.mark.slow
def test_a_padded_batch_has_each_sample_at_its_top_left():
    rows = rows_of_two_sizes()
    batch = ea.collate(
        "Normalize(1, 1)",
        stack="pad",
        multiple=16,
        valid="pixel_mask",
        rename={"image": "pixel_values", "objects": "labels", "labels": "class_labels"},
        mask_dtype=torch.int64,
        mask_fill=-100,
        box_format="cxcywhn",
    )(rows)
    assert list(batch) == ["pixel_values", "mask", "labels", "pixel_mask"]
    for at, row in enumerate(rows):
        height, width = row["image"].shape[1:]
        margins = (0, 48 - width, 0, 48 - height)
        is_real = torch.nn.functional.pad(torch.ones(height, width, dtype=torch.bool), margins)
        assert_close(batch["pixel_values"][at], torch.nn.functional.pad(row["image"] - 1, margins))
        assert_close(batch["pixel_mask"][at], is_real)
        assert_close(batch["mask"][at], torch.where(is_real, 1, -100))
        expected = {"boxes": row["objects"]["boxes"], "masks": is_real[None].long()}
        assert_close(batch["labels"][at], expected | {"class_labels": [3]})


def test_a_tuple_gets_its_extras_at_the_end_or_becomes_a_dict():
    rows = [(row["image"], 1) for row in rows_of_two_sizes()]
    images, labels, valid, params = ea.collate(FLIP, stack="pad", valid=True, return_params=True)(
        rows
    )
    assert (images.shape, valid.sum((1, 2)).tolist()) == ((2, 3, 40, 33), [660, 680])
    assert torch.equal(
        FLIP([it for it, _ in rows], params=params, stack=False)[0], images[0, :, :20]
    )
    batch = ea.collate("Resize((4, 4))", rename={"image": "pixel_values"})(rows)
    assert list(batch) == ["pixel_values", "labels"]
    assert torch.equal(batch["labels"], labels)


def test_a_pair_renames_a_key_inside_the_instances_that_the_batch_has_too():
    rows = [{"image": IMAGE, "labels": {"boxes": BOXES, "labels": [1]}}]
    batch = ea.collate(FLIP, rename={("labels", "labels"): "class_labels"})(rows)
    assert list(batch["labels"][0]) == ["boxes", "class_labels"]


@pytest.mark.slow
def test_views_and_typed_targets_are_padded_too():
    boxes = tv_tensors.BoundingBoxes(BOXES, format="xyxy", canvas_size=(48, 64))
    target = {"boxes": boxes, "classes": tv_tensors.Mask(torch.ones(48, 64))}
    views = ea.MultiView([ea.Resize(24), FLIP])
    collate = ea.collate(
        views, stack="pad", multiple=10, valid=True, mask_fill=5, return_params=True
    )
    images, found, valid, params = collate([(IMAGE, target)])
    assert [each.shape[-2:] for each in images + valid] == [(30, 40), (50, 70)] * 2
    assert (found[0][0]["boxes"].canvas_size, found[0][0]["classes"][-1, -1]) == ((30, 40), 5)
    back = views.invert(params, instances=[[{"boxes": own[0]["boxes"]}] for own in found])
    assert [own[0]["boxes"].tolist() for own in back] == [BOXES.tolist()] * 2


@pytest.mark.parametrize("as_list", [False, True])
def test_mask_dtype_holds_a_fill_that_the_masks_own_cannot(as_list):
    images, masks = torch.rand(2, 3, 4, 4), torch.ones(2, 4, 4, dtype=torch.uint8)
    if as_list:
        images, masks = list(images), list(masks.numpy())
    _, found = ea.Pad(1)(images, masks=masks, mask_fill=-100, mask_dtype=torch.int64)
    assert (found.dtype, found.unique().tolist()) == (torch.int64, [-100, 1])
    with pytest.raises(ea.InvalidArgumentError, match="cannot hold"):
        ea.Pad(1)(images, masks=torch.full((2, 4, 4), 300), mask_dtype=torch.uint8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"multiple": 32}, "padded"),
        ({"stack": "padded"}, "stack"),
        ({"classes": ["a"]}, "annotations"),
        ({"annotations": "kitti"}, "coco"),
        ({"rename": {"picture": "x"}}, "picture"),
        ({"rename": {"image": "label"}}, "one name"),
        ({"valid": "label"}, "of their own"),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, words):
    with pytest.raises(ea.InvalidArgumentError, match=words):
        ea.collate(FLIP, **options)([{"image": IMAGE, "label": 1}])


def test_a_preview_draws_annotations_and_rotated_boxes():
    for target, options in (
        ([TRIANGLE], {"annotations": "coco", "rename": {"image": "x"}, "stack": "pad"}),
        (
            {"boxes": [[30, 20, 20, 8, 30]], "polygons": [[5, 5, 20, 5, 9, 20]]},
            {"box_format": "cxcywhr"},
        ),
    ):
        picture = np.array(ea.preview(FLIP, [(IMAGE, target)], 1, **options))
        assert 300 < (np.ptp(picture, axis=2) > 50).sum() < 4000
