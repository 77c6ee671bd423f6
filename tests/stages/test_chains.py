"""Chains of stages on images of differing sizes, against torchvision's functions one by one."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import quick, random_images, seeded
from support.pictures import encoded
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv

import exactaug as ea

SIDES = [(37, 53), (59, 31), (41, 41), (37, 53)]
IMAGES = [random_images(1, (3, *each), torch.uint8, at)[0] for at, each in enumerate(SIDES)]
BOX = [9.0, 11, 26, 29]


def resize(size_for):
    def resized(value):
        size = size_for(*tv.get_size(value))
        return tv.resize(value, list(size), antialias=True)

    return resized


def padded(value, height, width):
    """As `center_crop` pads an image. Left to itself, it rounds a box's margins another way."""
    sides = tv.get_size(value)
    down, across = max(height - sides[0], 0), max(width - sides[1], 0)
    return tv.pad(value, [across // 2, down // 2, across - across // 2, down - down // 2])


def letterbox(value):
    scale = min(31 / side for side in tv.get_size(value))
    value = resize(lambda *sides: [round(side * scale) for side in sides])(value)
    return padded(value, 31, 31)


def of_pixels(function):
    return lambda value: value if isinstance(value, tv_tensors.TVTensor) else function(value)


def rotate(value):
    return tv.affine(value, -20, [0, 0], 1, [0, 0], InterpolationMode.BILINEAR)


def scale_by(factor):
    return resize(lambda *sides: [round(side * factor) for side in sides])


MOVES = {
    "HorizontalFlip(1)": tv.horizontal_flip,
    "VerticalFlip(1)": tv.vertical_flip,
    "RandomScale((0.7, 0.7))": scale_by(0.7),
    "RandomScale((1.6, 1.6))": scale_by(1.6),
    "Resize(33)": lambda value: tv.resize(value, [33], antialias=True),
    "Resize((29, 35))": resize(lambda *sides: (29, 35)),
    "CenterCrop(27)": lambda value: tv.center_crop(padded(value, 27, 27), [27, 27]),
    "CenterCrop((45, 23))": lambda value: tv.center_crop(padded(value, 45, 23), [45, 23]),
    "Letterbox(31)": letterbox,
}
STAGES = MOVES | {
    "Rotate((20, 20))": rotate,
    "Invert(1)": of_pixels(tv.invert),
    "Brightness((0.8, 0.8))": of_pixels(lambda image: tv.adjust_brightness(image, 0.8)),
    "Contrast((0.6, 0.6))": of_pixels(lambda image: tv.adjust_contrast(image, 0.6)),
    "GaussianBlur((1, 1))": of_pixels(lambda image: tv.gaussian_blur(image, [7, 7], [1.0])),
}


def through(names, value):
    for name in names:
        value = STAGES[name](value)
    return value


def chains(stages):
    return st.lists(st.sampled_from(sorted(stages)), min_size=1, max_size=5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numba", "torch"])
@settings(quick, max_examples=60)
@given(names=chains(STAGES))
def test_pixels_are_torchvisions(backend, names):
    aug = ea.Compose(ea.parse(f"Compose([{', '.join(names)}])"), torch.float32)
    files = [encoded(tv.to_pil_image(image)) for image in IMAGES]
    for items in (IMAGES, files):
        with ea.backend(backend):
            found = aug(items, stack=False)
        for result, image in zip(found, IMAGES, strict=True):
            assert_close(result.double(), through(names, image.double() / 255), rtol=0, atol=2e-5)


@settings(quick, max_examples=60)
@given(names=chains(MOVES))
def test_boxes_are_torchvisions(names):
    instances = [{"boxes": torch.tensor([BOX])} for _ in IMAGES]
    aug = ea.parse(", ".join(names))
    _, found = aug(IMAGES, instances=instances, stack=False, min_size=0)
    for result, sides in zip(found, SIDES, strict=True):
        boxes = tv_tensors.BoundingBoxes([BOX], format="XYXY", canvas_size=sides)
        expected = through(names, boxes).as_subclass(torch.Tensor)
        shows = (expected[:, 2:] > expected[:, :2]).all(1)
        assert_close(result["boxes"], expected[shows], rtol=0, atol=1e-4)


@pytest.mark.slow
@settings(quick, max_examples=40)
@given(names=chains([*MOVES, "Rotate((20, 20))"]))
def test_instance_masks_are_those_of_the_stages_one_after_another(names):
    instances = []
    for sides in SIDES:
        masks = torch.zeros(2, *sides, dtype=torch.bool)
        masks[0, 11:29, 9:26] = masks[1, :9, :12] = True
        instances.append({"masks": masks})
    _, found = ea.parse(", ".join(names))(IMAGES, instances=instances, stack=False)
    for result, image, expected in zip(found, IMAGES, instances, strict=True):
        for name in names:
            image, expected = ea.parse(name)(image, instances=expected)
        assert torch.equal(result["masks"], expected["masks"])


def test_each_sample_takes_one_way_through_the_choices_with_its_chance():
    options = [
        [("HorizontalFlip(1)", 0.25), (None, 0.75)],
        [("RandomScale((0.7, 0.7))", 0.5), ("Resize(33)", 0.5)],
        [("Rotate((20, 20))", 0.4), (None, 0.6)],
        [("CenterCrop(27)", 1)],
    ]
    aug = ea.parse(
        "HorizontalFlip(0.25), OneOf([RandomScale((0.7, 0.7)), Resize(33)]), "
        "Maybe(Rotate((20, 20)), 0.4), CenterCrop(27)"
    )
    images, repeats = [image.double() / 255 for image in IMAGES[:2]], 600
    results = aug(images * repeats, generator=seeded()).unflatten(0, (repeats, 2))
    for own, image in zip(results.unbind(1), images, strict=True):
        matched = 0
        for way in itertools.product(*options):
            expected = through([name for name, _ in way if name], image)
            chance = torch.tensor([each for _, each in way]).prod()
            hits = int(((own - expected).abs().amax((1, 2, 3)) < 1e-5).sum())
            assert abs(hits - repeats * chance) < 4.5 * (repeats * chance) ** 0.5
            matched += hits
        assert matched == repeats
