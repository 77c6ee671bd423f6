"""Stages that users write from public names alone, and their hooks and subclasses."""

import pickle

import numpy as np
import pytest
import torch
from support import digits, oracles, random_images, relative_error, run_python, seeded
from torch.testing import assert_close

import exactaug as ea


class Slant(ea.WarpStage):
    def __init__(self, slope, pixels=0, interpolation="bilinear"):
        super().__init__(slope=slope, pixels=pixels, interpolation=interpolation)

    def laws(self):
        return [self.slope, self.pixels]

    def matrix(self, shape, slope, distance):
        return [[1, slope, distance], [0, 1.2, 0]]


class Tint(ea.ColourStage):
    def __init__(self, amount):
        super().__init__(amount=amount)

    def laws(self):
        return [self.amount]

    def matrix(self, shape, amount):
        size = shape[0]
        return [[*(amount * i + (i == j) for j in range(size)), amount**2] for i in range(size)]


def lean(x, slope, distance):
    return oracles.move(x, [[1, slope], [0, 1.2]], (distance, 0))


def warm(x, amount):
    return x + amount * np.arange(len(x))[:, None, None] * x.sum(0) + amount**2


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_a_finite_law_has_exact_moments_also_in_the_chain(channels):
    own = [Slant(ea.Choice([-0.3, 0.5]), ea.Choice([0, 1.5])), Tint(ea.Choice([-0.2, 0.1, 0.4]))]
    law = oracles.then(
        oracles.white_noise(0.1),
        oracles.over(lean, oracles.equal(-0.3, 0.5), oracles.equal(0, 1.5)),
        oracles.over(warm, oracles.equal(-0.2, 0.1, 0.4)),
    )
    aug, images = ea.Compose([ea.GaussianNoise(0.1), *own]), random_images(1, (channels, 4, 5))
    found = ea.moments(aug, images)
    mean, covariance = oracles.moments_of(law(images[0].numpy()))
    matrix, offset = ea.operator(aug, (channels, 4, 5))
    assert found.exact
    assert "dense covariance is carried" in found.explanation
    assert relative_error(found.covariance_matrix()[0], covariance) < 1e-12
    assert relative_error(matrix @ images.flatten() + offset, mean) < 1e-12


def test_they_are_fused_and_move_masks():
    masks = torch.randint(1, 9, (8, 9, 9), generator=seeded())
    aug = ea.Compose([Slant((0.4, 0.4), (1, 1)), Tint((0.3, 0.3)), ea.MixUp(0)])
    images = random_images(8, (3, 9, 9), torch.float32)
    with ea.backend() as ran:
        found = aug(images)
    assert ran == ["numba"]
    assert_close(found[0].numpy(), warm(lean(images[0].numpy(), 0.4, 1), 0.3).astype("f4"))
    images, moved = Slant(0.5, 2, "nearest")(masks[:, None].double(), masks=masks)
    assert torch.equal(images[:, 0].long(), moved)
    assert not torch.equal(moved, masks)


@pytest.mark.slow
def test_they_pickle_and_live_in_a_model_file(tmp_path):
    images, labels = digits(40)
    aug = ea.Compose([Slant(ea.Choice([0, 0.2])), Tint(ea.Choice([0, 0.1]))])
    assert repr(pickle.loads(pickle.dumps(aug))) == repr(aug)
    model = ea.fit_linear(aug, images, labels, ridge=1)
    model.save(tmp_path / "model")
    assert torch.equal(
        ea.LinearModel.load(tmp_path / "model").predict(images, 4), model.predict(images, 4)
    )
    code = "import sys, exactaug as ea\ntry: ea.LinearModel.load(sys.argv[1])\n"
    code += "except ea.InvalidArgumentError as error: print(error)"
    assert "import its class first" in run_python("-c", code, tmp_path / "model")


def test_a_namesake_of_a_public_stage_is_not_taken_for_it(tmp_path):
    images, labels = digits(40)
    namesake = type("Rotate", (Slant,), {})(ea.Choice([0, 0.3]))
    ea.fit_linear(namesake, images, labels, ridge=1).save(tmp_path / "model")
    assert type(ea.parse("Rotate(5)")) is ea.Rotate
    with pytest.raises(ea.InvalidArgumentError, match=r"load\(path, aug="):
        ea.LinearModel.load(tmp_path / "model").predict(images)


@pytest.mark.parametrize("rows", [None, [[1, 0]], [[1], [0]], [[1, 0], [0, torch.ones(3)]]])
def test_a_matrix_of_the_wrong_form_is_named(rows):
    stage = type("Odd", (ea.WarpStage,), {"matrix": lambda self, shape: rows})()
    with pytest.raises(ea.InvalidArgumentError, match="Odd's matrix must return 2 rows"):
        stage(torch.rand(2, 1, 4, 4))


class SquaredFlip(ea.HorizontalFlip):
    def forward(self, images, *arguments, **options):
        return super().forward(images**2, *arguments, **options)


CONTAINERS = [
    lambda stage: ea.Compose([ea.Compose([stage]), ea.VerticalFlip(0)]),
    lambda stage: ea.OneOf([stage, stage]),
]


@pytest.mark.parametrize("contain", CONTAINERS)
def test_a_forward_runs_inside_containers_and_counts_in_the_moments(contain):
    images, masks = random_images(6, (1, 3, 4)), torch.arange(72).view(6, 3, 4)
    found, labels, moved = contain(SquaredFlip(1))(images, torch.arange(6), masks=masks)
    assert_close(found, images.flip(3) ** 2)
    assert torch.equal(moved, masks.flip(2))
    assert labels.tolist() == list(range(6))
    moments = ea.moments(contain(SquaredFlip()), images)
    assert moments.exact
    assert_close(moments.mean, (images**2 + images.flip(3) ** 2) / 2)


def test_hooks_run_once_and_change_no_draw():
    aug = ea.parse("Rotate(20), Maybe(Compose([Erase(), CutMix(num_classes=8)]), 0.9), Hue(0.1)")
    images, labels, calls = random_images(8, (3, 6, 6)), torch.arange(8), []
    expected = aug(images, labels, seeded())
    for stage in (aug[0], aug[1], aug[1].stage, aug[1].stage[1]):
        stage.register_forward_hook(lambda module, *_: calls.append(type(module).__name__))
    assert_close(aug(images, labels, seeded()), expected)
    assert calls == ["Rotate", "CutMix", "Compose", "Maybe"]


def test_a_forward_that_cannot_take_a_draw_is_refused():
    stage = type("Bare", (ea.HorizontalFlip,), {"forward": lambda self, images: images})()
    with pytest.raises(ea.InvalidArgumentError, match="Bare has a forward of its own"):
        ea.Compose([stage])(torch.rand(2, 1, 4, 4))


class Spread(ea.BendStage):
    def __init__(self, amount, **sampling):
        super().__init__(amount=amount, **sampling)

    def laws(self):
        return [self.amount]

    def source(self, shape, x, y, amount):
        return x * amount, y * amount


@pytest.mark.parametrize("option", [{"fill": 0.5}, {"padding_mode": "border"}])
def test_a_way_to_sample_that_is_assigned_later_counts_as_an_argument(option):
    stage, expected, images = Spread((3, 3)), Spread((3, 3), **option), torch.ones(1, 1, 8, 8)
    loader = torch.utils.data.DataLoader(
        images, num_workers=1, persistent_workers=True, collate_fn=ea.collate(stage)
    )
    list(loader)
    setattr(stage, *next(iter(option.items())))
    assert repr(stage) == repr(expected)
    assert torch.equal(stage(images), expected(images))
    assert torch.equal(next(iter(loader)), expected(images))


def test_a_bend_that_may_show_copies_refuses_instances():
    with pytest.raises(ea.InvalidArgumentError, match="copies of objects"):
        Spread((3, 3), padding_mode="wrap")(
            torch.ones(3, 9, 9), instances={"boxes": [[2, 2, 5, 5]]}
        )


def test_usual_slips_in_a_stage_of_ones_own_are_named():
    class Unwrapped(Spread):
        def laws(self):
            return self.amount

    class Late(Spread):
        def laws(self):
            return [self.strength]

    with pytest.raises(ea.InvalidArgumentError, match="a list of its own"):
        Unwrapped((1, 2))
    with pytest.raises(ea.InvalidArgumentError, match=r"__init__\(strength="):
        Late(1)
