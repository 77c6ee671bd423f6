"""A data set's items, through `collate`: dicts, tuples, roles, lists and broken files."""

import io
import logging

import numpy as np
import pytest
import torch
from PIL import Image
from support import random_images, seeded
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision import tv_tensors

import exactaug as ea

FLIP = ea.HorizontalFlip(1)
IMAGES = list(random_images(3, (3, 20, 30), torch.uint8))
MASKS = [each[0] % 7 for each in IMAGES]
FLIPPED, FLIPPED_MASKS = torch.stack(IMAGES).flip(-1), torch.stack(MASKS).flip(-1)


def pillow(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy() if image.ndim == 3 else image.numpy())


def encoded(image, kind="PNG"):
    pillow(image).save(file := io.BytesIO(), kind)
    return file.getvalue()


def typed_boxes(*rows):
    return tv_tensors.BoundingBoxes(torch.tensor(rows).float(), format="XYXY", canvas_size=(20, 30))


def test_dict_rows_keep_their_keys_and_collate_or_list_the_rest():
    rows = [
        {
            "id": n,
            "image": {"bytes": encoded(x), "path": None},
            "label": n,
            "tags": ["a"] * n,
            "x": None,
        }
        for n, x in enumerate(IMAGES)
    ]
    batch = ea.collate(FLIP)(rows)
    assert list(batch) == list(rows[0])
    assert torch.equal(batch["image"], FLIPPED)
    assert batch["id"].tolist() == batch["label"].tolist() == [0, 1, 2]
    assert (batch["tags"], batch["x"]) == ([[], ["a"], ["a", "a"]], [None] * 3)


@pytest.mark.parametrize("label", [int, lambda n: b"%d" % n, lambda n: np.eye(3)[n].tolist()])
def test_named_labels_are_mixed_as_a_call_mixes_them(label):
    aug = ea.CutMix(num_classes=3)
    rows = [{"a": encoded(x), "b": label(n), "id": n} for n, x in enumerate(IMAGES)]
    batch = ea.collate(aug, keys={"image": "a", "labels": "b"}, generator=seeded())(rows)
    images, labels = aug(IMAGES, torch.arange(3), seeded())
    assert torch.equal(batch["a"], images)
    assert_close(batch["b"].float(), labels)
    assert batch["id"].tolist() == [0, 1, 2]


def test_mixing_does_not_leave_a_label_of_unknown_name_unmixed():
    rows = [{"image": x, "species": n} for n, x in enumerate(IMAGES)]
    with pytest.raises(ea.InvalidArgumentError, match="'species'"):
        ea.collate(ea.MixUp(num_classes=3))(rows)
    assert ea.collate(ea.MixUp(), keys={"unmoved": "species"})(rows)["species"].tolist() == [
        0,
        1,
        2,
    ]


def test_several_keys_share_a_role():
    rows = [
        {"image": x, "a": m, "b": pillow(m), "c": x} for x, m in zip(IMAGES, MASKS, strict=True)
    ]
    batch = ea.collate(FLIP, keys={"masks": ["a", "b"], "aligned": "c"})(rows)
    assert_close(list(batch.values()), [FLIPPED, FLIPPED_MASKS, FLIPPED_MASKS, FLIPPED])


@pytest.mark.parametrize(
    "value",
    [
        MASKS[0],
        MASKS[0].numpy(),
        IMAGES[0].permute(1, 2, 0).numpy(),
        pillow(MASKS[0]),
        encoded(MASKS[0]),
        torch.tensor([[1.0, 2, 11, 12]]),
        [[1.0, 2, 11, 12]],
        np.full((1, 17, 3), 9.0),
        [{"bbox": [1, 2, 3, 4], "category_id": 1}],
        {"bbox": [[1, 2, 3, 4]], "category": [1]},
    ],
    ids=range(10),
)
def test_what_looks_placed_and_has_no_role_is_refused(value):
    for row, key in (
        ((IMAGES[0], value), 1),
        ((IMAGES[0], 0, value), 2),
        ({"image": IMAGES[0], "y": value}, "y"),
    ):
        with pytest.raises(ea.InvalidArgumentError, match="looks like"):
            ea.collate(FLIP)([row])
        assert torch.equal(
            ea.collate(FLIP, keys={"unmoved": key})([row])[0 if key != "y" else "image"],
            FLIPPED[:1],
        )
    with pytest.raises(ea.DimensionMismatchError, match="looks like"):
        FLIP(IMAGES[:1], [value])


def test_a_masks_path_is_refused_and_the_images_own_is_not(tmp_path):
    pillow(IMAGES[0]).save(image := tmp_path / "a.png")
    pillow(MASKS[0]).save(mask := tmp_path / "b.png")
    with pytest.raises(ea.InvalidArgumentError, match='target="masks"'):
        ea.collate(FLIP)([(image, mask)])
    assert torch.equal(ea.collate(FLIP, target="masks")([(image, mask)])[1], FLIPPED_MASKS[:1])
    assert ea.collate(FLIP)([(image, 0, str(image))])[2] == [str(image)]


def test_ordinary_values_pass():
    others = {"attention_mask": torch.ones(7), "box_count": 2, "embedding": torch.rand(5, 16)}
    batch = ea.collate(FLIP)(
        [{"image": IMAGES[0], "text": "a box", "pose": torch.rand(4), **others}]
    )
    assert batch["embedding"].shape == (1, 5, 16)


def test_typed_targets_move_wherever_they_stand():
    mask, boxes, moved = tv_tensors.Mask(MASKS[0]), typed_boxes([1, 2, 11, 12]), [[19, 2, 29, 12]]
    _, label, third, fourth = ea.collate(FLIP)([(IMAGES[0], 5, mask, boxes)])
    assert (label.tolist(), fourth[0].tolist(), type(third)) == ([5], moved, tv_tensors.Mask)
    assert torch.equal(third, FLIPPED_MASKS[:1])
    target = {"boxes": boxes, "semantic": mask}
    for found in (
        ea.collate(FLIP)([(IMAGES[0], target)])[1][0],
        FLIP(IMAGES[0], target)[1],
        FLIP(IMAGES[0], instances=target)[1],
        FLIP(IMAGES[0][None], [target])[1][0],
        FLIP(pillow(IMAGES[0]), instances=[target])[1][0],
    ):
        assert found["boxes"].tolist() == moved
        assert torch.equal(found["semantic"], FLIPPED_MASKS[0])
    assert FLIP(IMAGES[0], boxes)[1].tolist() == moved
    assert torch.equal(FLIP(IMAGES[0], mask)[1], FLIPPED_MASKS[0])
    heads = {"class": torch.arange(3), "parts": tv_tensors.Mask(torch.stack(MASKS))}
    _, labels, masks = FLIP(torch.stack(IMAGES), heads, masks=torch.stack(MASKS))
    assert_close([*labels.values(), masks], [torch.arange(3), FLIPPED_MASKS, FLIPPED_MASKS])


def test_a_typed_mask_is_never_blended():
    mask = tv_tensors.Mask(9 * torch.eye(16, dtype=torch.uint8)[None])
    assert ea.Rotate((20, 20))(torch.rand(1, 3, 16, 16), aligned=mask)[1].unique().tolist() == [
        0,
        9,
    ]


def test_columns_beside_typed_boxes_lose_the_rows_of_boxes_that_go():
    boxes = typed_boxes([0, 0, 3, 3], [12, 8, 18, 12])
    crop = ea.collate(ea.CenterCrop(10))
    _, labels, kept = crop([(IMAGES[0], torch.tensor([4, 5]), boxes)])
    row = crop([{"image": IMAGES[0], "bounds": boxes, "names": ["a", "b"], "id": 3}])
    assert (labels[0].tolist(), kept[0].tolist()) == ([5], [[2, 3, 8, 7]])
    assert (row["names"], row["id"].tolist()) == ([["b"]], [3])


def test_images_with_no_objects_still_give_a_list_of_dicts():
    assert ea.collate(FLIP)([(x, {"image_id": 7}) for x in IMAGES])[1] == [{"image_id": 7}] * 3


def test_a_function_that_may_move_pixels_refuses_masks_and_aligned_tensors():
    for role in ("masks", "aligned"):
        with pytest.raises(ea.InvalidArgumentError, match=f"{role} cannot follow"):
            ea.Compose([torch.sqrt])(IMAGES, **{role: MASKS})


@pytest.mark.parametrize("text", ["HorizontalFlip(1)", "CenterCrop(8), HorizontalFlip(1)"])
def test_lists_may_differ_in_size(text):
    aug, box = ea.parse(text), {"boxes": torch.tensor([[7.0, 5, 12, 9]])}
    images = [IMAGES[0], IMAGES[1][:1, :14, :17]]
    rows = [{"image": x, "mask": x[0], "instances": box, "label": 4} for x in images]
    batch = ea.collate(aug, stack=False)(rows)
    assert batch["label"].tolist() == [4, 4]
    for at, image in enumerate(images):
        alone = aug(image.expand(3, -1, -1), masks=image[0], instances=box)
        assert_close([batch[key][at] for key in ("image", "mask", "instances")], list(alone))
    assert all(isinstance(batch[key], list) for key in ("image", "mask", "instances"))


@pytest.fixture
def files(tmp_path):
    """Of every three, one is no picture and one is cut short."""
    paths = [tmp_path / f"{n}.jpg" for n in range(18)]
    for n, path in enumerate(paths):
        data = encoded(IMAGES[0][:, : 20 - n % 2], "JPEG")
        path.write_bytes([data, b"<html>", data[:-200]][n % 3])
    return paths


@pytest.mark.parametrize(("text", "stack"), [("Resize((8, 8))", True), ("HorizontalFlip()", False)])
def test_a_broken_file_goes_with_its_targets_and_is_logged(files, caplog, text, stack):
    collate = ea.collate(text, on_error="skip", stack=stack)
    with caplog.at_level(logging.WARNING, "exactaug"):
        images, labels = collate([(path, n) for n, path in enumerate(files)])
    assert (len(images), labels.tolist()) == (6, list(range(0, 18, 3)))
    assert [caplog.text.count(f"{path} ") for path in files] == [0, 1, 1] * 6
    images, labels = collate([(files[1], 1)])
    assert (len(images), labels.shape) == (0, (0,))


def test_a_broken_mask_is_skipped_too(files):
    rows = [(IMAGES[0], files[1]), (IMAGES[1], MASKS[1])]
    _, masks = ea.collate(FLIP, target="masks", on_error="skip")(rows)
    assert torch.equal(masks, FLIPPED_MASKS[1:2])


@pytest.mark.parametrize(("workers", "broken"), [(0, 1), (0, 2), (1, 2)])
def test_the_error_has_the_path_and_the_index(files, workers, broken):
    collate = ea.collate("Resize((8, 8))")
    loader = DataLoader([files[0], files[broken]], 2, collate_fn=collate, num_workers=workers)
    with pytest.raises(ea.InvalidFileError) as caught:
        list(loader)
    assert (str(caught.value.path), caught.value.index) == (str(files[broken]), 1)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"keys": {"picture": "a"}}, [], "A role in keys"),
        ({"keys": {"masks": "a", "labels": "a"}}, [], "one role"),
        ({"on_error": "ignore"}, [], "raise, skip"),
        ({"keys": {"masks": "seg"}}, [{"image": IMAGES[0]}], "names 'seg'"),
        ({}, [{"a": IMAGES[0], "b": IMAGES[0]}], "Name the image"),
        ({}, [(IMAGES[0], 1), (IMAGES[0],)], "differ in form"),
        ({}, [], "no items"),
    ],
)
def test_bad_rows_and_options_are_named(options, rows, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.collate(FLIP, **options)(rows)


FLAT_BOXES = torch.tensor([[1.0, 1, 8, 8], [25, 20, 35, 30], [30, 22, 38, 30]])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [torch.tensor, np.array, list])
@pytest.mark.parametrize("counts", [(2, 3), (3, 3), (0, 3), (2,)])
def test_the_fields_of_a_flat_row_go_with_their_boxes(kind, counts):
    rows = [
        {"image": torch.rand(3, 48, 64), "boxes": FLAT_BOXES[:n], "labels": kind([3, 7, 9][:n])}
        | {"scores": kind([0.25, 0.5, 0.75][:n]), "number": n}
        for n in counts
    ]
    batch = ea.collate("CenterCrop(24)", keys={"instances": "boxes"})(rows)
    assert [list(each) for each in batch["labels"]] == [[3, 7, 9][1:n] for n in counts]
    assert [list(each) for each in batch["scores"]] == [[0.25, 0.5, 0.75][1:n] for n in counts]
    assert batch["number"].tolist() == list(counts)


def test_labels_that_stand_outside_the_dicts_of_their_boxes_are_refused():
    images, labels = torch.rand(2, 3, 48, 64), [torch.arange(2), torch.arange(3)]
    boxes = [{"boxes": FLAT_BOXES[: len(each)]} for each in labels]
    rows = [{"image": images[at], "target": boxes[at], "labels": labels[at]} for at in range(2)]
    with pytest.raises(ea.InvalidArgumentError, match="Put it into the dicts"):
        ea.collate("CenterCrop(24)")(rows)
    with pytest.raises(ea.InvalidArgumentError, match="Put it into the dicts"):
        ea.CenterCrop(24)(images, labels, instances=boxes)


@pytest.mark.slow
def test_unstacked_batches_are_augmented_as_often_as_was_asked():
    collate = ea.collate("Maybe(RandomScale((1.5, 2)), 0.2)", stack=False)
    rows = [(torch.rand(3, 12, 12), 0)] * 2
    scaled = [image.shape[-1] != 12 for _ in range(400) for image in collate(rows)[0]]
    assert abs(np.mean(scaled) - 0.2) < 4 * (0.2 * 0.8 / len(scaled)) ** 0.5
