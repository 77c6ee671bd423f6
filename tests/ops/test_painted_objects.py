"""Each object has a colour of its own, so the pixels say where every target must lie."""

import io
import itertools
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import seeded
from torchvision import ops, tv_tensors

import exactaug as ea

COLOURS = torch.tensor(list(itertools.product((40, 240), repeat=3))[1:])
BACKGROUND, OBJECTS, IMAGES = 140, 2, 3
SIZING = ["ResizedCrop(56, (0.4, 1))", "Resize((56, 56))", "Resize(60), Crop(56)", "Crop(56, 6)"]
SIZING += [
    *("RandomScale((0.7, 1.6)), Crop(56, pad_if_needed=True)", "Letterbox(56)"),
    "ScaleJitter(56, (0.8, 2)), HorizontalFlip(), Rotate(20), Crop(56, pad_if_needed=True)",
    *("IoUCrop(scale=(1, 1)), Letterbox(56)", "Mosaic(56, 0.8), Rotate(20), CenterCrop(56)"),
]
MOVING = [
    *("HorizontalFlip()", "VerticalFlip()", "Rotate90()", "Rotate(40)", "Translate(12)"),
    *("Zoom((0.7, 1.4))", "Affine(20, scale=0.2, shear_slope=0.2)", "Perspective(0.4, 1)"),
    *(
        "Elastic(25, 4)",
        "CutMix()",
        "CopyPaste(0.8)",
        "Crop(56, 8)",
        "Translate(20, padding_mode='reflection')",
    ),
]


def pipeline(chance):
    def stage():
        first, second = chance.choices(MOVING, [6] * (len(MOVING) - 1) + [1], k=2)
        return chance.choice([first, first, f"Maybe({first}, 0.5)", f"OneOf([{first}, {second}])"])

    return ", ".join([chance.choice(SIZING), *[stage() for _ in range(chance.randrange(3))]])


def scene(chance, number):
    """Pixels (H, W, 3), and the class of each, with an object in each half."""
    height, width = chance.randint(60, 90), chance.randint(60, 90)
    classes = np.zeros((height, width), np.uint8)
    for half in range(OBJECTS):
        top, left = chance.randint(2, height - 28), chance.randint(1, 6) + half * width // 2
        classes[top : top + chance.randint(14, 26), left : left + chance.randint(14, 22)] = (
            1 + number * OBJECTS + half
        )
    return np.vstack([[BACKGROUND] * 3, COLOURS]).astype(np.uint8)[classes], classes


def saved(pixels, kind, turn=1):
    (exif := Image.Exif())[274], file = turn, io.BytesIO()
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}
    Image.fromarray(pixels).save(file, kind, exif=exif, **options.get(kind, {}))
    return file.getvalue()


def as_item(pixels, form, turn):
    tensor = torch.tensor(pixels).permute(2, 0, 1)
    others = {"array": pixels, "bytes": tensor, "floats": tensor / 255, "doubles": pixels / 255}
    others["Pillow"] = Image.fromarray(pixels)
    return others[form] if form in others else saved(pixels, form, turn)


def instances_of(classes, box_format, is_typed, has_masks):
    labels = torch.tensor(np.unique(classes)[1:]).long()
    masks = torch.tensor(classes) == labels[:, None, None]
    corners = ops.masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    centres = torch.cat([corners.view(-1, 2, 2).mean(1), torch.ones(len(labels), 1)], 1)[:, None]
    boxes = ops.box_convert(corners, "xyxy", box_format.removesuffix("n"))
    found = {"labels": labels, "names": [f"object {n}" for n in labels.tolist()], "image_id": 7}
    found |= {"masks": masks} if has_masks else {}
    if is_typed:
        typed = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=classes.shape)
        return found | {"bounds": typed, "keypoints": centres}
    if box_format.endswith("n"):
        return found | {"boxes": boxes / torch.tensor(classes.shape[::-1]).repeat(2)}
    return found | {"boxes": boxes, "keypoints": centres}


def corners_of(found, box_format, side):
    if "bounds" in found:
        return found["bounds"]
    boxes = found["boxes"] * (side if box_format.endswith("n") else 1)
    return ops.box_convert(boxes, box_format.removesuffix("n"), "xyxy")


def check(image, classes, found, box_format, has_copies=False):
    levels = image.double() * (1 if image.dtype == torch.uint8 else 255)
    shows = (levels - COLOURS[..., None, None]).abs().amax(1) < 12
    # Where a colour is pure a pixel further too, nearest neighbour cannot have taken another.
    cores = (
        torch.max_pool2d(torch.nn.functional.pad(~shows, [1] * 4, value=True).float(), 3, 1) == 0
    )
    assert found["names"] == [f"object {n}" for n in found["labels"].tolist()]
    assert found["image_id"] == 7
    corners = corners_of(found, box_format, image.shape[-1])
    for label, (painted, core) in enumerate(zip(shows, cores, strict=True), 1):
        rows = (found["labels"] == label).nonzero()[:, 0].tolist()
        assert (classes[core] == label).all()
        covered = torch.zeros_like(painted)
        for row in rows:
            left, top, right, bottom = (
                (corners[row] + torch.tensor([-1, -1, 2, 2])).clamp(min=0).long()
            )
            covered[top:bottom, left:right] = True
            if "keypoints" in found and found["keypoints"][row, 0, 2]:
                x, y = found["keypoints"][row, 0, :2].long().clamp(0, image.shape[-1] - 1)
                assert (classes[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] == label).any()
        assert covered[core].all(), "an object shows outside its box"
        if "masks" in found:
            assert found["masks"][rows].any(0)[core].all()
            assert not found["masks"][rows].any(0)[cores.any(0) & ~core].any()
        # A mosaic of three images shows one twice, and a sliver of the copy has no instance.
        if len(rows) == 1 and core.sum() > 40 and not has_copies:
            # The sharp corner of a turned box covers no whole pixel for a few pixels.
            tight = ops.masks_to_boxes((classes == label)[None])[0] + torch.tensor([0, 0, 1, 1])
            assert (corners[rows[0]] - tight).abs().max() < 6, "a box is larger than its object"
    return int(cores.flatten(1).any(1).sum())


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        *("CLAHE(0.01, 1)", "MedianBlur((3, 5))", "JPEG(100)", "MotionBlur((2, 4))"),
        "Erase(1, (0.002, 0.01), value=140 / 255, count=3)",
    ],
)
def test_targets_stay_on_their_objects_through_a_change_of_pixels(text):
    chance, seen = random.Random(0), 0
    aug = ea.parse(f"ResizedCrop(56, (0.4, 1)), Rotate(40), {text}, HorizontalFlip()")
    for seed in range(10):
        pixels, classes = scene(chance, 0)
        rows = [(pixels, classes, instances_of(classes, "xyxy", False, True))]
        keys = {"image": 0, "masks": 1, "instances": 2}
        batch = ea.collate(aug, keys=keys, generator=seeded(seed))(rows)
        seen += check(*[column[0] for column in batch], "xyxy")
    assert seen >= 10


def test_targets_follow_the_warps_of_auto_augment():
    """Its colours change, so the object is the level that differs from the corner's."""
    classes = torch.zeros(300, 40, 40, dtype=torch.uint8)
    classes[:, 14:26, 16:24] = 1
    aug, boxes = ea.AutoAugment("svhn"), [{"boxes": torch.tensor([[16.0, 14, 24, 26]])}] * 300
    images, masks, found = aug(
        60 + 90 * classes[:, None], generator=seeded(), masks=classes + 1, instances=boxes
    )
    assert 50 < (masks != classes + 1).any((1, 2)).sum() < 290
    for image, mask, each in zip(images[:, 0], masks, found, strict=True):
        assert len(image[mask == 2].unique()) == len(image[mask == 1].unique()) == 1
        assert (
            each["boxes"] - ops.masks_to_boxes(mask[None] == 2) - torch.tensor([0, 0, 1, 1])
        ).abs().max() < 2


@pytest.mark.parametrize("text", ["AugMix()", "Maybe(AugMix(), 1e-9)"])
def test_augmix_refuses_targets_since_it_shows_an_object_in_several_places(text):
    images, boxes = torch.rand(2, 3, 9, 9), [{"boxes": torch.tensor([[1.0, 1, 5, 5]])}] * 2
    for targets in ({"masks": torch.ones(2, 9, 9).long()}, {"instances": boxes}):
        with pytest.raises(ea.InvalidArgumentError, match="AugMix averages"):
            ea.parse(text)(images, **targets)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 240, 60))
def test_every_target_lies_on_its_object_or_the_call_is_refused(first):
    seen, refused = 0, 0
    for seed in range(first, first + 60):
        chance = random.Random(seed)
        text, stack, is_dict, is_typed, has_masks = pipeline(chance), *chance.choices([0, 1], k=4)
        has_masks |= "CopyPaste" in text
        form = chance.choice(
            ["array", "bytes", "floats", "doubles", "Pillow", "PNG", "JPEG", "TIFF", "WEBP"]
        )
        box_format = chance.choice(["xyxy", "xywh", "cxcywh"]) + chance.choice(["", "n"]) * (
            not is_typed
        )
        orientation = chance.choices([None, "upright", "stored"], [1, 4, 4])[0]
        rows, turns = [], [chance.randint(1, 8) if form.isupper() else 1 for _ in range(IMAGES)]
        for number, turn in enumerate(turns):
            pixels, classes = scene(chance, number)
            if orientation == "upright":
                classes = np.array(
                    ImageOps.exif_transpose(Image.open(io.BytesIO(saved(classes, "PNG", turn))))
                )
            mask = (
                tv_tensors.Mask(classes)
                if is_typed
                else chance.choice([classes, saved(classes, "PNG")])
            )
            row = (
                as_item(pixels, form, turn),
                mask,
                instances_of(classes, box_format, is_typed, has_masks),
            )
            rows.append(dict(zip("abc", row, strict=True)) if is_dict else row)
        places = "abc" if is_dict else range(3)
        keys = dict(
            zip(["image"] if is_typed else ["image", "masks", "instances"], places, strict=False)
        )
        aug = ea.Compose([ea.parse(text)], chance.choice([None, torch.float32, torch.bfloat16]))
        options = {"box_format": box_format, "orientation": orientation, "generator": seeded(seed)}
        collate = ea.collate(aug, keys=keys, stack=bool(stack), **options)
        if "reflection" in text or (orientation is None and max(turns) > 1):
            with pytest.raises(ea.InvalidArgumentError, match=r"reflection|orientation"):
                collate(rows)
            refused += 1
            continue
        batch = collate(rows)
        for sample in zip(*[batch[place] for place in places], strict=True):
            try:
                seen += check(*sample, box_format, "Mosaic" in text)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {text}, {form}, {orientation}") from error
    assert seen > 200
    assert refused < 15
