"""What a call costs beside its pixels: Python's work for each sample, and memory left behind."""

import gc
import sys
from functools import partial

import pytest
import torch
from support import random_images, seeded
from support.pictures import encoded

import exactaug as ea

MOSAIC = "Mosaic(32), Affine(scale=0.5), CenterCrop(32), HorizontalFlip(), ColorJitter(0.4, 0, 0.7)"


@pytest.fixture(autouse=True)
def _one_thread():
    """So that all the work is done on the thread that is watched."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def decoded(count):
    sides = [(48 + at % 7 * 3, 56 + at % 5 * 2) for at in range(count)]
    return [random_images(1, (3, *each), torch.uint8)[0] for each in sides]


def python_calls(call):
    events = []
    call()  # which may compile
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call")


def calls_for_each_added_sample(call_for):
    return (python_calls(call_for(decoded(48))) - python_calls(call_for(decoded(16)))) / 32


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "Crop(32), HorizontalFlip()",
        "Crop(32, 4), HorizontalFlip()",
        "Crop(60, 4, pad_if_needed=True), HorizontalFlip()",
        "HorizontalFlip(), ResizedCrop(32)",
        "Rotate(9), ResizedCrop(32)",
        "Perspective(), Resize((32, 32))",
        "Resize(40), ResizedCrop(32), Normalize(0.5, 0.2), CutMix(num_classes=2)",
        "Maybe(Crop(40), 0.5), Resize((32, 32))",
        "RandomScale(0.5), Letterbox(32)",
        MOSAIC,
    ],
)
def test_a_decoded_image_adds_few_python_calls(text):
    aug = ea.parse(text)
    added = calls_for_each_added_sample(lambda images: lambda: aug(images, generator=seeded()))
    assert 0 < added <= 15


def test_choices_in_turn_add_few_python_calls():
    """So many images that every branch has some, and the fixed cost is the same in both calls."""
    aug = ea.parse(
        "Maybe(Rotate(9), 0.5), Maybe(Zoom(0.2), 0.5), Maybe(Crop(40), 0.5), Letterbox(32)"
    )
    few, many = (partial(aug, decoded(count), generator=seeded()) for count in (64, 192))
    assert 0 < (python_calls(many) - python_calls(few)) / 128 <= 15


def test_a_row_with_a_mask_adds_few_python_calls():
    collate = ea.collate("RandomScale(0.5), Crop(32, pad_if_needed=True)", target="masks")

    def call_for(images):
        rows = [(image, image[0].clone()) for image in images]
        return lambda: collate(rows)

    assert 0 < calls_for_each_added_sample(call_for) <= 15


def test_a_mosaic_with_boxes_adds_few_python_calls():
    aug = ea.parse(MOSAIC)

    def call_for(images):
        boxes, labels = torch.tensor([[2.0, 2, 22, 22]] * 8), torch.arange(8)
        instances = [{"boxes": boxes, "labels": labels} for _ in images]
        return lambda: aug(images, generator=seeded(), instances=instances)

    assert 0 < calls_for_each_added_sample(call_for) <= 20


def files(count=6):
    return [encoded(image.permute(1, 2, 0).numpy(), "JPEG") for image in decoded(count)]


def with_objects(images):
    return [(image, {"boxes": [[2, 2, 22, 22]], "masks": image[:1] > 99}) for image in images]


BLURRED = "RandomScale(0.5), GaussianBlur(1), Maybe(Rotate(9), 0.5), Letterbox(16)"
CALLS = {
    "a batch": (ea.parse("Rotate(9), Maybe(Invert(), 0.5)"), torch.rand(4, 3, 9, 9)),
    "files": (ea.parse("HorizontalFlip(), ResizedCrop(16), MixUp()"), files()),
    "the fallback": (ea.parse(BLURRED), files()),
    "a function": (ea.Compose([torch.sqrt, ea.ResizedCrop(16)]), files()),
    "views": (ea.MultiView([ea.Letterbox(16), ea.ResizedCrop(8)]), files()),
    "a mosaic": (ea.collate(f"{MOSAIC}, CopyPaste()"), with_objects(decoded(6))),
    "no stacking": (ea.collate("RandomScale(0.5)", stack=False), with_objects(decoded(6))),
    "a broken file": (ea.collate("ResizedCrop(16)", on_error="skip"), [*files(), files()[0][:700]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_call_leaves_no_pixels_in_a_reference_cycle(name):
    aug, items = CALLS[name]
    aug(items)
    gc.collect()
    gc.freeze()  # so that no later collection walks all this again
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        aug(items)
        gc.collect()
        # Arrays are not tracked themselves, so they show only through what holds them.
        garbage = [*gc.garbage, *gc.get_referents(*gc.garbage)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    held = [each for each in garbage if hasattr(type(each), "nbytes") and each.nbytes >= 256]
    assert [tuple(each.shape) for each in held] == []
