"""Stages between which the samples' sizes differ, and those that join samples' objects."""

import io
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same_law, assert_samples_match, box_of, random_images, seeded
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

import exactaug as ea
from exactaug._core.pictures.picture import Picture

SIDES = [(23, 31), (40, 17), (12, 12), (30, 45), (19, 26)]


def scenes(dtype=torch.float64, sides=SIDES):
    images = [random_images(1, (3, *each), dtype, at)[0] for at, each in enumerate(sides)]
    classes = [(each[0].double() * 7 % 5).to(torch.uint8) for each in images]
    instances = []
    for at, (height, width) in enumerate(sides):
        masks = torch.zeros(2, height, width, dtype=torch.bool)
        masks[0, 1:7, 2:8], masks[1, -6:-1, -5:] = True, True
        points = torch.tensor([[[3.3, 4.1, 1]], [[width - 2.2, height - 3.4, 1]]])
        boxes = torch.tensor([[2.0, 1, 8, 7], [width - 5, height - 6, width, height - 1]])
        labels = torch.tensor([2 * at, 2 * at + 1])
        instances.append({"boxes": boxes, "masks": masks, "keypoints": points, "labels": labels})
    return images, {"aligned": images, "masks": classes, "instances": instances}


def resized(image, size):
    if size[1] == 1 < size[0]:  # torch's antialiasing repeats the first row of a single column
        return resized(image.mT.contiguous(), size[::-1]).mT
    return tv.resize(image, list(size), antialias=True)


@pytest.mark.parametrize("scale", [0.23, 0.5, 1, 1.7])
def test_a_scale_is_torchvisions_resize(scale):
    for image in scenes()[0]:
        size = [round(side * scale) for side in image.shape[1:]]
        assert_close(ea.RandomScale((scale, scale))(image), resized(image, size))
        theirs = v2.ScaleJitter((37, 37), (scale * 1.01, scale * 1.01))(image)
        assert_close(ea.ScaleJitter(37, (scale * 1.01, scale * 1.01))(image), theirs)


def test_max_size_is_torchvisions():
    for image in scenes()[0]:
        assert_close(ea.Resize(20, max_size=27)(image), tv.resize(image, [20], max_size=27))


@pytest.mark.parametrize("size", [(20, 20), (15, 34), (2, 2)])
def test_letterbox_fits_and_pads_in_a_list_and_in_a_batch(size):
    images, aug = scenes()[0], ea.Letterbox(size, 0.25).eval()
    for image, found in zip(images, aug(images), strict=True):
        scale = min(size[0] / image.shape[1], size[1] / image.shape[2])
        height, width = (round(side * scale) for side in image.shape[1:])
        down, across = size[0] - height, size[1] - width
        margins = [across // 2, down // 2, across - across // 2, down - down // 2]
        expected = tv.pad(resized(image, (height, width)), margins, 0.25)
        assert_close(found, expected)
        assert_close(aug(image), expected)


@pytest.mark.parametrize("scaling", ["", "RandomScale((0.5, 2)), "])
def test_scale_pad_and_crop_show_what_torchvision_shows(scaling):
    mask, crop = torch.zeros(14, 30, dtype=torch.uint8), v2.RandomCrop(20, 1, True, fill=255)
    mask[3:9, 5:21] = 1
    aug, theirs = ea.parse(scaling + "Crop(20, 1, pad_if_needed=True)"), []
    given = {"masks": mask.expand(1000, -1, -1), "mask_fill": 255, "generator": seeded()}
    ours = aug(torch.zeros(1000, 1, 14, 30), **given)[1]
    torch.manual_seed(0)
    for scale in torch.empty(1000).uniform_(0.5, 2).tolist() if scaling else [1] * 1000:
        size = [round(14 * scale), round(30 * scale)]
        theirs.append(crop(tv.resize(mask[None], size, v2.InterpolationMode.NEAREST_EXACT))[0])
    for value in (1, 255):
        assert_same_law(box_of(ours == value), box_of(torch.stack(theirs) == value))


@pytest.mark.slow
def test_the_iou_crop_has_torchvisions_windows_and_boxes():
    boxes, found = torch.tensor([[2.0, 3, 20, 18], [25, 10, 38, 29], [15, 20, 19, 24]]), ([], [])
    places = torch.stack(torch.meshgrid(torch.arange(30.0), torch.arange(40.0), indexing="ij"))
    typed = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(30, 40))
    aug, generator = ea.IoUCrop(), seeded()
    torch.manual_seed(0)
    for _ in range(600):
        ours, kept = aug(places, generator=generator, instances={"boxes": boxes})
        theirs, moved = v2.RandomIoUCrop()(places, typed)
        pairs = (ours, kept["boxes"]), (theirs, moved[moved.any(1)])
        for rows, (image, left) in zip(found, pairs, strict=True):
            rows.append([*image[:, 0, 0].tolist(), *image.shape[1:], len(left), float(left.sum())])
    assert_same_law(*found)
    assert aug(places, instances={})[0].shape == places.shape


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_files_lists_and_batches_agree_and_aligned_tensors_follow(backend, monkeypatch):
    monkeypatch.setenv("EXACTAUG_BACKEND", backend)
    files = []
    for image in random_images(4, (3, 90, 70), torch.uint8):
        tv.to_pil_image(image).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    batch = torch.stack([tv.pil_to_tensor(Image.open(io.BytesIO(each))) for each in files])
    for text in ("RandomScale((0.2, 2)), Crop(24, pad_if_needed=True)", "Mosaic(40), Crop(30)"):
        aug = ea.Compose([ea.parse(text), ea.VerticalFlip()], torch.float32)
        for seed in range(4):
            expected, aligned = aug(batch, generator=seeded(seed), aligned=batch / 255)
            assert_close(aligned, expected)
            assert_close(aug(files, generator=seeded(seed)), expected)


def test_large_instance_masks_go_where_a_mask_of_classes_goes():
    masks = torch.zeros(6, 2, 130, 140, dtype=torch.bool)
    masks[:, 0, 20:90, :70], masks[:, 1, 60:, 50:] = torch.rand(70, 70) < 0.7, True
    for text in ("RandomScale((0.4, 2)), Crop(150, 0, True), HorizontalFlip()", "Zoom(0.3)"):
        given = {"masks": masks, "instances": [{"masks": each} for each in masks]}
        _, expected, found = ea.parse(text)(torch.zeros(6, 1, 130, 140), None, seeded(), **given)
        for planes, each in zip(expected, found, strict=True):
            assert torch.equal(each["masks"], planes[planes.flatten(1).any(1)])


def flat(count, sides):
    return [torch.full((1, *sides[at % len(sides)]), at + 1.0) for at in range(count)]


def test_a_mosaic_has_four_images_about_a_point_and_labels_by_area():
    images, size = flat(60, [(10, 20), (40, 40), (8, 6)]), 12
    aug, points = ea.Mosaic(size, num_classes=60), set()
    boxes = [
        {"boxes": [[0, 0, *each.shape[:0:-1]]], "labels": [n]} for n, each in enumerate(images)
    ]
    mosaics, labels, instances = aug(images, torch.arange(60), seeded(), instances=boxes)
    for own, (mosaic, label, found) in enumerate(zip(mosaics, labels, instances, strict=True)):
        shown = mosaic[0].round().long()
        assert found["labels"][0] == own
        assert len(set(found["labels"])) == 4
        x, y = found["boxes"][0, 2:].round().long().tolist()
        points |= {x, y}
        canvas = torch.zeros(48, 48, dtype=torch.long)
        for corner, number in enumerate(found["labels"]):
            height, width = [(6, 12), (12, 12), (12, 9)][number % 3]
            top, left = 12 + y - height * (corner < 2), 12 + x - width * (corner in (0, 2))
            canvas[top : top + height, left : left + width] = number + 1
            top, bottom, left, right = box_of((shown == number + 1)[None])[0].tolist()
            assert found["boxes"][corner].tolist() == pytest.approx(
                [left, top, right, bottom], abs=1e-4
            )
        expected = canvas[12:36, 12:36]
        assert torch.equal(shown, expected)
        areas = expected.flatten().bincount(minlength=61)[1:]
        assert_close(label, areas / areas.sum())
    assert points == set(range(6, 19))
    assert np.bincount([n for each in instances for n in each["labels"]]).tolist() == [4] * 60


@pytest.mark.parametrize("before", ["Rotate(20)", "ColorJitter(0.3), RandomScale(0.4)"])
@pytest.mark.parametrize("after", ["Resize(9)", "Rotate(9), RandomScale(0.3), Resize((9, 9))"])
def test_a_mosaic_of_rendered_images_stays_in_the_compiled_kernels(before, after):
    """Its later rows find all four of their images kept, and ask for none."""
    aug, images = ea.parse(f"{before}, Mosaic(8), {after}"), scenes(torch.float32)[0]
    params = aug.draw(images, generator=seeded())
    with ea.backend("torch"):
        expected = aug(images, params=params)
    with ea.backend() as ran:
        assert_close(aug(images, params=params), expected)
    assert set(ran) == {"numba"}


@pytest.mark.parametrize("aug", [ea.Mosaic(8, 0, 0.5), ea.Mosaic(8, fill=0.5).eval()])
def test_a_sample_alone_lies_in_the_middle(aug):
    found = aug(flat(3, [(10, 20), (4, 4)]))
    assert_close(found[0], tv.pad(torch.ones(1, 4, 8), [4, 6], 0.5))
    assert_close(found[1], tv.pad(torch.full((1, 8, 8), 2.0), [4], 0.5))


def test_only_what_is_kept_is_rendered_and_a_file_is_read_about_once(monkeypatch):
    # The scaled image and the square would take gigabytes.
    for text in ("RandomScale((500, 500)), Crop(8)", "Mosaic(8000), Rotate(9), CenterCrop(8)"):
        images, masks = torch.rand(4, 3, 30, 30), torch.ones(4, 1, 30, 30, dtype=torch.bool)
        call = partial(ea.parse(text), images, masks=masks, instances=[{"masks": masks[0]}] * 4)
        call()  # which may compile
        tracemalloc.start()
        assert call()[0].shape == (4, 3, 8, 8)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4e6
    reads, read = [], Picture._decoded
    monkeypatch.setattr(Picture, "_decoded", lambda *given: reads.append(1) or read(*given))
    ea.Mosaic(8)([Image.new("RGB", (9, 9 + at)) for at in range(100)])
    assert 100 <= len(reads) < 200


def test_copy_paste_moves_pixels_masks_and_instances_together():
    images, given = scenes(sides=[(12, 12)] * 6)
    for at, each in enumerate(given["instances"]):
        each["masks"] = each["masks"].roll(at, 2)
        each["boxes"] = box_of(each["masks"])[:, [2, 0, 3, 1]].float()
    originals = torch.cat([each["masks"] for each in given["instances"]])
    aug, counts = ea.CopyPaste(1, num_classes=6), set()
    for seed in range(10):
        results = aug(images, torch.arange(6), seeded(seed), **given)
        for own, (image, label, aligned, classes, found) in enumerate(zip(*results, strict=True)):
            pasted = found["labels"][found["labels"] // 2 != own]
            (partner,), region = set((pasted // 2).tolist()), originals[pasted].any(0)
            counts.add(len(pasted))
            assert torch.equal(image, torch.where(region, images[partner], images[own]))
            assert torch.equal(aligned, image)
            assert torch.equal(classes, given["masks"][partner].where(region, given["masks"][own]))
            assert float(label[partner]) == pytest.approx(float(region.float().mean()), abs=1e-6)
            left = originals[2 * own : 2 * own + 2] & ~region
            masks = torch.cat([left[left.flatten(1).any(1)], originals[pasted]])
            assert torch.equal(found["masks"], masks)
            assert torch.equal(found["boxes"], box_of(masks)[:, [2, 0, 3, 1]].float())
            x, y, shows = found["keypoints"][: -len(pasted), 0].long().T
            assert torch.equal(shows == 1, ~region[y, x])
    assert counts == {1, 2}


def test_copy_paste_has_its_chance_and_counts_what_it_covers():
    masks = torch.ones(400, 1, 4, 4, dtype=torch.bool)
    masks[::2, :, 1:] = False
    images, instances = (
        torch.arange(400.0).view(-1, 1, 1, 1).expand(-1, 1, 4, 4),
        [{"masks": m} for m in masks],
    )
    found, kept = ea.CopyPaste(0.3)(images, None, seeded(), instances=instances, min_visibility=0.8)
    assert 90 < (found != images).flatten(1).any(1).sum() < 150
    assert {len(each["masks"]) for each in kept} == {1}
    assert torch.equal(ea.CopyPaste(1).eval()(images), images)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "IoUCrop(scale=(0.5, 1)), Resize((16, 16)), CopyPaste(0.9)",
        "OneOf([Mosaic(8), Letterbox(16)]), Maybe(CopyPaste(1), 0.5)",
        "Maybe(ScaleJitter(20), 0.5), Compose([GaussianNoise(0.1), Crop(16, pad_if_needed=True)])",
    ],
)
@pytest.mark.parametrize("sides", [SIDES, [(16, 20)] * 4])
def test_text_pickles_replays_and_collate_give_the_same_draw(text, sides):
    (images, given), aug = scenes(sides=sides), ea.parse(text)
    instances = given["instances"]
    expected = aug(images, generator=seeded(), instances=instances)
    params = pickle.loads(pickle.dumps(aug.draw(images, seeded())))
    assert "a draw of" in repr(params)
    for copy in (ea.parse(repr(aug)), pickle.loads(pickle.dumps(aug))):
        assert_close(copy(images, params=params, instances=instances), expected, rtol=0, atol=0)
    rows = list(zip(images, instances, strict=True))
    assert_close(tuple(ea.collate(aug, generator=seeded())(rows)), expected, rtol=0, atol=0)
    assert_close(aug.eval()(images), aug(images), rtol=0, atol=0)
    if sides != SIDES:
        assert_close(aug(images, params=params, instances=instances), expected, rtol=0, atol=0)


def test_threads_change_nothing(request):
    (images, given), threads = scenes(torch.uint8, SIDES * 4), torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    aug, results = ea.parse("Mosaic(16), Rotate(9), CenterCrop(16), Normalize(0.5, 0.2)"), []
    for count in (1, 3):
        torch.set_num_threads(count)
        with torch.inference_mode():
            results.append(aug(images, generator=seeded(), **given))
    assert_close(*results, rtol=0, atol=0)


def test_sizes_may_stay_apart_in_a_list_of_results():
    rows = [(torch.rand(3, 20, 20), torch.zeros(20, 20, dtype=torch.uint8))] * 6
    images, masks = ea.collate("RandomScale(0.5)", target="masks", stack=False)(rows)
    assert [each.shape[1:] for each in images] == [each.shape for each in masks]
    assert len({each.shape for each in masks}) > 1
    assert torch.equal(ea.RandomScale(0.5).eval()(rows[0][0]), rows[0][0])


def test_hooks_and_functions_see_each_sample_at_its_own_size():
    hooked, seen, scale = [], [], ea.RandomScale((0.5, 2))
    scale.register_forward_hook(lambda _, given, result: hooked.append(result.shape[2:]))
    look = ea.Function(lambda images: seen.append(images.shape[2:]) or images)
    with torch.inference_mode():
        ea.Compose([scale, look, ea.Letterbox(8)])(torch.rand(5, 3, 20, 20))
    assert seen == hooked
    assert len(seen) == 5
    assert len(set(seen)) > 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::exactaug.AccuracyWarning")
@pytest.mark.parametrize(
    ("text", "sides"),
    [
        ("RandomScale(0.6), Crop(4, pad_if_needed=True)", [(3, 4), (5, 4)]),
        ("Mosaic(2, 0.7), HorizontalFlip()", [(3, 4)] * 2),
    ],
)
def test_the_sampler_produces_the_moments(text, sides):
    aug, images, generator = ea.parse(text), scenes(sides=sides)[0], seeded()
    found = ea.moments(aug, images, max_nodes=256)
    samples = torch.stack([aug(images, generator=generator) for _ in range(400)], 1)
    assert not found.exact
    for rows, mean, covariance in zip(samples, found.mean, found.covariance_matrix(), strict=True):
        assert_samples_match(rows.flatten(1), mean, covariance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ea.RandomScale((0.5, 2))(x), "pad_if_needed=True.*stack=False"),
        (lambda x: ea.parse("RandomScale(0.5), MixUp(), Crop(4)")(x), "MixUp mixes images"),
        (lambda x: ea.parse("RandomScale((0.1, 0.2)), Crop(20)")(x), "pad_if_needed=True"),
        (lambda x: ea.parse("RandomScale((1, 1e4)), Crop(4)")(x), "past the limit"),
        (lambda x: ea.parse("ScaleJitter(16000), Crop(4)")(x), "past the limit"),
        (lambda x: ea.Mosaic(10000), "past the limit"),
        (lambda x: ea.RandomScale(1), "above 0"),
        (lambda x: ea.RandomScale(ea.Normal(1, 0.1)), "above 0"),
        (lambda x: ea.IoUCrop(scale=(0.5, 2)), "at most 1"),
        (lambda x: ea.Resize((4, 4), max_size=8), "only the shorter side"),
        (lambda x: ea.Resize(9, max_size=8), "max_size"),
        (lambda x: ea.RandomScale(0.5)(x[:, :, :1]), "signal"),
        (lambda x: ea.Mosaic(8, fill=(0.1, 0.2))(x), "fill"),
        (lambda x: ea.Mosaic(8)(x, torch.arange(8)), "num_classes"),
        (lambda x: ea.CopyPaste()(x, instances=[{"boxes": [[1, 1, 5, 5]]}] * 8), "needs a mask"),
        (lambda x: ea.moments("RandomScale(0.5)", x), "one size is needed"),
        (lambda x: ea.moments("IoUCrop(), Resize((4, 4))", x), "no moments"),
        (lambda x: ea.moments("CopyPaste()", x), "no moments"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(ea.ExactAugError, match=message):
        call(torch.rand(8, 3, 30, 30))
