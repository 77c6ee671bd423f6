"""`Stage`, `BendStage` and `PixelStage`, as a user subclasses them."""

import pickle

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import digits, random_images, relative_error, seeded
from support.instances import SIDES, boxes, found_boxes, painted
from torch.testing import assert_close

import exactaug as ea


class Barrel(ea.BendStage):
    def __init__(self, k, **options):
        super().__init__(k=k, **options)

    def laws(self):
        return [self.k]

    def source(self, shape, x, y, k):
        grow = 1 + k * (x * x + y * y) / shape[-1] ** 2
        return x * grow, y * grow


class Gain(ea.PixelStage):
    def __init__(self, gain):
        super().__init__(gain=gain)

    def laws(self):
        return [self.gain]

    def pixels(self, images, gain):
        return images * gain[:, None, None, None]


def bend(source, **options):
    return type("Odd", (ea.BendStage,), {"source": lambda _, shape, x, y: source(x, y)})(**options)


def change(pixels):
    return type("Odd", (ea.PixelStage,), {"pixels": lambda _, images: pixels(images)})()


def through_lens(image, k, **options):
    _, height, width = image.shape
    y, x = np.mgrid[:height, :width] - np.array([height - 1, width - 1])[:, None, None] / 2
    grow = 1 + k * (x**2 + y**2) / width**2
    places = [y * grow + (height - 1) / 2, x * grow + (width - 1) / 2]
    options = {"order": 1, "mode": "grid-constant"} | options
    return np.stack([ndimage.map_coordinates(plane, places, **options) for plane in image])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"fill": 0.3}, {"cval": 0.3}),
        ({"padding_mode": "border"}, {"mode": "nearest"}),
        ({"padding_mode": "reflection"}, {"mode": "reflect"}),
        ({"interpolation": "nearest"}, {"order": 0}),
    ],
)
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_bend_has_scipys_pixels(ours, theirs, backend):
    images = random_images(2, (3, 9, 12))
    with ea.backend(backend):
        found = Barrel((1.3, 1.3), **ours)(images)
    assert relative_error(found[1], through_lens(images[1].numpy(), 1.3, **theirs)) < 1e-12


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(("kind", "oracle"), [(Barrel, through_lens), (Gain, np.multiply)])
def test_a_finite_law_has_exact_moments(kind, oracle, noise):
    images, values = random_images(1, (2, 4, 5)), [-0.5, 0.3, 2]
    aug = ea.Compose([kind(ea.Choice(values)), ea.GaussianNoise(noise)])
    outcomes = np.stack([oracle(images[0].numpy(), value).ravel() for value in values])
    covariance = np.cov(outcomes.T, bias=True) + noise**2 * np.eye(40)
    found = ea.moments(aug, images)
    assert found.exact
    assert relative_error(found.mean.flatten(), outcomes.mean(0)) < 1e-12
    assert relative_error(found.covariance_matrix()[0], covariance) < 1e-12


def test_a_bend_carries_the_covariance_of_earlier_noise():
    basis = np.eye(20).reshape(20, 1, 4, 5)
    maps = [np.stack([through_lens(each, k).ravel() for each in basis], 1) for k in (-1, 2)]
    aug = ea.Compose([ea.GaussianNoise(1), Barrel(ea.Choice([-1, 2]))])
    found = ea.moments(aug, torch.zeros(1, 1, 4, 5, dtype=torch.float64))
    assert relative_error(found.covariance_matrix()[0], sum(m @ m.T for m in maps) / 2) < 1e-12


@pytest.mark.parametrize("stage", [Barrel(0.5, padding_mode="border"), Gain(ea.LogUniform(0.5, 2))])
def test_they_behave_as_any_stage(stage, tmp_path):
    images, labels = digits(40)
    found = stage(images, generator=seeded())
    assert len((stage(images[:1].expand(8, -1, -1, -1))).sum((1, 2, 3)).unique()) == 8
    assert torch.equal(stage(images, params=stage.draw(images, seeded())), found)
    for twin in (ea.parse(repr(stage)), pickle.loads(pickle.dumps(stage))):
        assert torch.equal(twin(images, generator=seeded()), found)
        assert torch.equal(twin.eval()(images), images)
    as_bytes = (images * 100).byte()
    assert_close(
        stage(as_bytes, generator=seeded()).double(),
        stage(as_bytes.double(), generator=seeded()),
        rtol=0,
        atol=0.501,
    )
    model = ea.fit_linear(stage, images, labels, ridge=1, rtol=0.01)
    model.save(tmp_path / "model")
    loaded = ea.LinearModel.load(tmp_path / "model")
    assert torch.equal(loaded.predict(images, 4), model.predict(images, 4))


def test_a_repr_follows_the_constructor():
    class Backwards(ea.PixelStage):
        def __init__(self, first, second, *, third):
            super().__init__(third=third, second=second, first=first)

    assert repr(Backwards(1, 2, third=3)) == "Backwards(1, 2, third=3)"


@pytest.mark.parametrize("kind", [Barrel, Gain])
def test_a_strength_takes_gradients(kind):
    images = random_images(2, (1, 5, 6))

    def augmented(strength):
        return kind(strength)(images, generator=seeded())

    assert torch.autograd.gradcheck(augmented, torch.tensor(0.7).double().requires_grad_())


def test_what_pixels_draws_is_seeded_replayed_and_integrated():
    stage, images = change(lambda x: x + torch.randn_like(x)), random_images(2, (1, 3, 4))
    state = torch.get_rng_state()
    found = stage(images, generator=seeded())
    assert torch.equal(stage(images, params=stage.draw(images, seeded())), found)
    assert not torch.equal(stage(images, generator=seeded(1)), found)
    moments = ea.moments(stage, images, rtol=0.2)
    assert not moments.exact
    assert relative_error(moments.variance, torch.ones_like(images)) < moments.error
    assert torch.equal(state, torch.get_rng_state())


def test_targets_pass_a_pixel_stage_and_its_input_is_kept():
    images, masks = torch.ones(2, 1, 8, 8), torch.arange(128).view(2, 8, 8)
    given = [{"boxes": boxes((1, 2, 5, 7))}] * 2
    aug = ea.Maybe(change(lambda x: x.mul_(3)), 1)
    found, moved, instances = aug(images, masks=masks, instances=given)
    assert (found.unique().tolist(), images.unique().tolist()) == ([3], [1])
    assert torch.equal(moved, masks)
    assert_close(instances, given)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (change(lambda x: None), "Odd's pixels returned None"),
        (change(lambda x: x.numpy()), "type ndarray"),
        (change(lambda x: x.byte()), "uint8 tensor .* floats"),
        (change(lambda x: x[:, :1]), r"\(2, 1, 4, 5\) for images of shape \(2, 3, 4, 5\)"),
        (bend(lambda x, y: x), "Odd's source returned .* a pair"),
        (bend(lambda x, y: (x.mT, y.mT)), r"broadcast to \(B, H, W\), which is \(2, 4, 5\)"),
        (bend(lambda x, y: (x + torch.randn_like(x), y)), "draws random numbers"),
        (bend(lambda x, y: (x + np.random.default_rng().random(), y)), "draws random numbers"),
        (type("Odd", (ea.BendStage,), {})(), r"must define source\(self, shape, x, y"),
        (type("Odd", (ea.PixelStage,), {})(), r"must define pixels\(self, images"),
        (type("Odd", (ea.Stage,), {})(), "WarpStage.*BendStage.*ColourStage.*PixelStage"),
    ],
)
def test_a_mistake_is_named(stage, message):
    with pytest.raises(ea.ExactAugError, match=message):
        stage(torch.rand(2, 3, 4, 5))


class Doubled(ea.Stage):
    def forward(self, images):
        return 2 * images


class Passed(ea.Stage):
    def forward(self, images, *arguments, **options):
        return super().forward(2 * images, *arguments, **options)


@pytest.mark.parametrize("kind", [Doubled, Passed])
def test_a_stage_with_only_a_forward_is_a_function(kind, tmp_path):
    images, labels = digits(40)
    aug = ea.Compose([kind(), ea.HorizontalFlip(1)])
    assert_close(aug(images, labels), (2 * images.flip(3), labels))
    assert_close(ea.moments(kind(), images[:2]).mean, 2 * images[:2])
    with pytest.raises(ea.InvalidArgumentError, match=r"moves=False.*BendStage"):
        aug(images, masks=images[:, 0].long())
    # Its text says nothing of its attributes, so a model's file cannot stand in for it.
    ea.fit_linear(kind(), images, labels, ridge=1).save(tmp_path / "model")
    with pytest.raises(ea.InvalidArgumentError, match=r"load\(path, aug="):
        ea.LinearModel.load(tmp_path / "model").predict(images)


def test_a_signal_moves_only_along_itself_and_nan_reads_outside():
    signal = torch.arange(1.0, 6).view(1, 1, 1, 5)
    assert bend(lambda x, y: (-x, y + 3))(signal).flatten().tolist() == [5, 4, 3, 2, 1]
    assert bend(lambda x, y: (x.sqrt() ** 4, y))(signal).flatten().tolist() == [0, 0, 3, 4, 0]


def lens(k):
    return lambda x, y: [each * (1 + k * (x * x + y * y) / SIDES[1] ** 2) for each in (x, y)]


def swirl(x, y):
    angle = 3 * torch.exp(-(x * x + y * y) / 30**2)
    return x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()


def polar(x, y):
    radius, angle = (y + 48) / 2, x * (torch.pi / 64)
    return radius * angle.cos(), radius * angle.sin()


MAPS = {
    "barrel": lens(3),
    "pincushion": lens(-0.8),
    "mirror": lambda x, y: (-x, y),
    "shifted mirror": lambda x, y: (45 - x, y),
    "half turn": lambda x, y: (-x, -y),
    "zoom": lambda x, y: (x / 3, y / 3),
    "swirl": swirl,
    "polar": polar,
    "roll": lambda x, y: ((x + 114) % 128 - 64, y),
    "kaleidoscope": lambda x, y: (x.abs(), y),
    "ripple": lambda x, y: (x + 3 * (y / 3).sin(), y + 3 * (x / 3).sin()),
    "disc": lambda x, y: (x + 0 * (40**2 - x * x - y * y).sqrt(), y),
}
CORNERS = [(40, 30, 80, 60), (60, 50, 72, 58), (30, 25, 95, 70), (2, 3, 14, 20), (100, 40, 128, 90)]


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("before", [[], [ea.Rotate((30, 30))]], ids=["alone", "turned"])
def test_boxes_and_masks_are_those_of_their_painted_objects(name, before):
    planes = torch.stack([painted(each) for each in CORNERS])
    given = [
        {"boxes": boxes(corners), "masks": plane.bool()}
        for corners, plane in zip(CORNERS, planes, strict=True)
    ]
    images, moved = ea.Compose([*before, bend(MAPS[name])])(planes, instances=given)
    for image, found in zip(images[:, None], moved, strict=True):
        if image.max() < 0.02:
            assert not len(found["boxes"])
        elif image.max() > 0.98:
            outer, inner = found_boxes(image, 0.02), found_boxes(image, 0.98)
            nearest = found["boxes"].clamp(outer.minimum(inner), outer.maximum(inner))
            assert (found["boxes"] - nearest).abs().max() <= 1
            assert found["masks"][image[0] > 0.98].all()
            assert not found["masks"][image[0] < 0.02].any()


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
def test_a_keypoint_shows_on_its_content_or_not_at_all(name):
    size = torch.tensor(SIDES[::-1]).double()

    def read_at(places):
        return torch.stack(MAPS[name](*(places - size / 2).T), 1) + size / 2

    def moved(places):
        points = torch.nn.functional.pad(places, (0, 1), value=1)[None]
        _, found = bend(MAPS[name])(torch.zeros(1, *SIDES), instances={"keypoints": points})
        return found["keypoints"][0, :, :2], found["keypoints"][0, :, 2] > 0

    anywhere = torch.rand(300, 2, generator=seeded()) * size
    shown = read_at(anywhere)
    shown = shown[((shown > 0) & (shown < size)).all(1)]
    places, shows = moved(shown)
    is_right = shows & ((read_at(places) - shown).norm(dim=1) < 0.2)
    # Within a pixel of a tear or a crease, the pixels do not tell on which side a point lies.
    assert is_right.double().mean() >= (0.98 if name in ("roll", "kaleidoscope", "disc") else 1)

    pixels = torch.cartesian_prod(*[torch.arange(side) + 0.5 for side in SIDES[::-1]])
    is_hidden = torch.cdist(anywhere, read_at(pixels).nan_to_num(1e6)).amin(1) > 4
    assert not moved(anywhere)[1][is_hidden].any()


def test_a_mirror_is_a_flip_to_every_target():
    given = {
        "boxes": boxes((10.3, 5.5, 40.1, 30), (0, 0, 128, 96), (7.6, 7.6, 7.9, 7.9)),
        "keypoints": torch.tensor([[[0.2, 6, 1], [30.4, 20.1, 2]]] * 3),
    }
    image = random_images(1, (1, *SIDES))[0]
    options = {"instances": given, "flip_pairs": [(0, 1)], "min_size": 0}
    assert_close(bend(MAPS["mirror"])(image, **options), ea.HorizontalFlip(1)(image, **options))
    turned = bend(MAPS["half turn"])(image, **options)[1]
    assert turned["keypoints"][0, :, 2].tolist() == [1, 2]


@pytest.mark.parametrize(("least", "count"), [(0.23, 1), (0.27, 0)])
def test_visibility_is_the_share_of_the_box_that_shows(least, count):
    given = {"boxes": boxes((86, 40, 126, 60))}  # the output ends at the input's x = 96
    stage = bend(lambda x, y: (-x / 2, y / 2))
    _, moved = stage(torch.zeros(1, *SIDES), instances=given, min_visibility=least)
    assert len(moved["boxes"]) == count


def test_each_sample_of_a_list_bends_at_its_own_size():
    images = [random_images(1, (1, 9, width))[0] for width in (8, 13)]
    found = ea.Compose([Barrel((1, 1)), ea.CenterCrop((9, 5))])(images)
    assert relative_error(found[1], through_lens(images[1].numpy(), 1)[..., 4:9]) < 1e-12
