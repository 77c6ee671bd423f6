"""`tune` on stages that a user wrote."""

import pytest
import torch
from own_stages import Lean
from support import digits, random_images, seeded

import exactaug as ea
from exactaug._linear.tuning.space import Space


class Tone(ea.PixelStage):
    def laws(self):
        return [self.gain, self.offset]

    def pixels(self, images, gain, offset):
        return images * gain[:, None, None, None] + offset[:, None, None, None]


class Wave(ea.BendStage):
    def laws(self):
        return [self.phase, (-self.height, self.height)]

    def source(self, shape, x, y, phase, height):
        return x, y + height * torch.sin(phase + 6 * x / shape[-1])


class Negative(ea.PixelStage):
    def pixels(self, images):
        return 1 - images


class Root(ea.PixelStage):
    def laws(self):
        return [self.amount]

    def pixels(self, images, amount):
        return images * (1 + amount[:, None, None, None]).sqrt()


IMAGES = ea.GaussianBlur(2)(random_images(16, (1, 32, 32)))


def strengths_of(stage):
    return {each.argument: each.strength for each in Space(stage, IMAGES).parameters}


@pytest.mark.slow
@pytest.mark.parametrize(
    "gain", [(0.5, 1.5), (0.2, 0.6), ea.LogUniform(0.5, 2), ea.Choice([1, 2]), ea.Normal(1, 0.1)]
)
def test_neutral_is_where_the_stage_does_nothing(gain):
    found = strengths_of(Tone(gain=gain, offset=(0.5, 1.5)))
    assert {name: each.neutral for name, each in found.items()} == {"gain": 1, "offset": 0}
    space = Space(Tone(gain=gain, offset=(0.5, 0.5)), IMAGES)
    torch.testing.assert_close(space.for_user([0, 1])(IMAGES), IMAGES + 0.5)


def test_a_phase_is_no_strength_and_pixels_go_with_the_size():
    found = strengths_of(Wave(phase=3.14, height=2))
    assert {name: each.in_pixels for name, each in found.items()} == {"height": True}
    assert not strengths_of(Lean(0.2))["slope"].in_pixels


def test_the_search_stays_where_the_stage_works():
    assert 0.2 <= strengths_of(Root(amount=0.1))["amount"].max_strength <= 1


@pytest.mark.slow
def test_tune_finds_a_planted_lean_and_drops_what_harms():
    images, labels = digits(120)
    images = Lean(0.8)(ea.Resize(16)(images), generator=seeded())
    space = ea.Compose([Lean(0.1), Negative()])
    found = ea.tune(images, labels, space=space, features="pixels", hold_out=0)
    assert found.left_out == ["Maybe's p"]
    (lean,) = found.augmentation
    assert 0.25 < lean.slope < 1.2
