"""A choice gives each sample what its own branch alone gives, and costs only the chosen rows."""

import pytest
import torch
from support import random_images, run_python, seeded
from torch.testing import assert_close

import exactaug as ea
from exactaug._ops.running import grouping

SHAPE = (3, 56, 64)
CHOICES = [
    "Maybe(Rotate(30, fill=0.3), 0.5), Normalize(0.5, 0.2)",
    "Maybe(Compose([HorizontalFlip(), Brightness(0.3), Erase(1)]), 0.5)",
    "OneOf([Gamma(0.3), Invert(1), Maybe(GaussianNoise(0.1), 0.5)])",
    "Maybe(Perspective(0.4, 1), 0.5), Maybe(Hue(0.2), 0.5)",
    "OneOf([Rotate(20), Shear(0.3), Compose([])]), Gamma(0.2)",
    "Maybe(Elastic(40, 4), 0.5), Maybe(MedianBlur(3), 0.5), Maybe(Contrast(0.4), 0.5)",
    "ResizedCrop(60), Maybe(OneOf([MotionBlur(5), GaussianBlur(1)]), 0.7), Maybe(Zoom(0.2), 0.5)",
    "Maybe(MotionBlur(5), 0.5), Rotate(9), CutMix(num_classes=12)",
    "Gamma(0.2), Mosaic(32, num_classes=12), Maybe(MedianBlur(3), 0.5), Rotate(9)",
    "Rotate(9), MixUp(num_classes=12), Maybe(MedianBlur(3), 0.5), Zoom(0.2)",
]


def as_given(images, form):
    return images if form == "batch" else [each.permute(1, 2, 0).numpy() for each in images]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["batch", "arrays"])
@pytest.mark.parametrize("text", CHOICES)
def test_a_choice_is_plain_torchs(text, form):
    aug, images = ea.Compose([ea.parse(text)], torch.float32), random_images(12, SHAPE, torch.uint8)
    given = as_given(images, form)
    options = {"params": aug.draw(given, seeded()), "masks": as_given(images // 32, form)}
    found = aug(given, **options)
    with ea.backend("torch"):
        expected = aug(given, **options)
    assert_close(found[0], expected[0], rtol=0, atol=2e-4)  # an elastic field is in float32
    assert (found[1] != expected[1]).double().mean() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("text", CHOICES)
def test_groups_of_samples_give_what_the_whole_batch_does(text, monkeypatch):
    aug, images = ea.parse(text), random_images(12, SHAPE, torch.uint8)
    objects = [{"boxes": torch.tensor([[4.0 + at, 5, 30, 40]])} for at in range(12)]
    options = {"params": aug.draw(images, seeded()), "masks": images[:, 0], "instances": objects}
    whole = aug(images, torch.arange(12), **options)
    monkeypatch.setattr(grouping, "_group_size", lambda plan: 5)
    assert_close(aug(images, torch.arange(12), **options), whole, rtol=0, atol=1e-6)


@pytest.mark.parametrize("text", ["Maybe(Rotate(9), 0.5)", "Maybe(MotionBlur(3), 0.5)"])
def test_samples_that_choose_nothing_keep_every_value_and_box(text):
    images = random_images(16, SHAPE, torch.float32)
    images[:, 0, 3, 3] = torch.nan
    objects = [{"boxes": torch.tensor([[-4.0, 5, 30, 90]])}] * 16
    aug = ea.parse(text)
    params = aug.draw(images, seeded())
    found = aug(images, params=params)
    is_same = (found.nan_to_num(9) == images.nan_to_num(9)).flatten(1).all(1)
    assert 3 < is_same.sum() < 13
    _, untouched = ea.Compose([])(images, instances=objects)
    _, moved = aug(images, params=params, instances=objects)
    for row in is_same.nonzero()[:, 0]:
        assert torch.equal(moved[row]["boxes"], untouched[row]["boxes"])


def test_a_field_of_shifts_is_made_only_for_the_chosen_rows():
    counts = []

    class Counted(ea.BendStage):
        def laws(self):
            return (ea.Uniform(0, 1),)

        def source(self, shape, x, y, amount):
            counts.append(len(amount))
            return x + amount, y

    aug, images = ea.Maybe(Counted(), 0.25), random_images(32, SHAPE, torch.float32)
    aug(images)
    counts.clear()
    is_changed = (aug(images, generator=seeded()) != images).flatten(1).any(1)
    assert counts == [int(is_changed.sum())]


COMPILED_LATER = """
import numpy as np, torch, exactaug as ea
from exactaug._kernels.cpu import host

compile_now, loaded = host._Cache.load_overload, []
host._Cache.load_overload = lambda *given: loaded.append(given[0]._py_func) or compile_now(*given)
collate = ea.collate(
    "Maybe(MedianBlur((3, 5)), 0.1), Maybe(OneOf([Elastic(), MotionBlur(3)]), 0.1), "
    "Maybe(CLAHE(), 0.1), Maybe(GaussianBlur(1), 0.1), Normalize(0.5, 0.2)",
    target="masks",
)
rows = [(np.zeros((96, 96, 3), np.uint8), np.zeros((96, 96), np.int64))] * 4
torch.manual_seed(0)
collate(rows)
first = len(loaded)
for _ in range(150):
    collate(rows)
print(first > 10, *[each.__name__ for each in loaded[first:]])
"""


@pytest.mark.slow
def test_a_pipeline_gets_all_its_kernels_at_its_first_call():
    assert run_python("-c", COMPILED_LATER).split() == ["True"]


@pytest.mark.parametrize(
    "text",
    [
        "Rotate(9), MedianBlur(3), RandomScale((0.5, 2)), Resize((20, 20))",
        "Mosaic(7, num_classes=12), Resize((32, 31)), Equalize(1), Perspective(0.4, 0.5)",
    ],
)
def test_groups_leave_drawn_sizes_and_instance_masks_alone(text, monkeypatch):
    aug, images = ea.parse(text), random_images(12, (3, 16, 9), torch.uint8)
    objects = [{"masks": image > 250} for image in images]
    options = {"params": aug.draw(images, seeded()), "instances": objects}
    whole = aug(images, torch.arange(12), **options)
    monkeypatch.setattr(grouping, "_group_size", lambda plan: 2)
    assert_close(aug(images, torch.arange(12), **options), whole, rtol=0, atol=1e-6)
    assert torch.equal(aug(images, params=options["params"]), whole[0])
