"""Within a `value_range`, every stage does to the data what it does to intensities without one."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support import random_images, relative_error, seeded
from support.catalogue import CASES
from torch.testing import assert_close
from torchvision.transforms import v2

import exactaug as ea

# With spans that are powers of two, float32 holds the intensities of the integers exactly.
RANGES = {torch.float64: (-80.0, 20.0), torch.uint16: (1000, 9192), torch.int16: (-1000, 3096)}
cases = pytest.mark.parametrize("case", CASES, ids=[case.text[:60] for case in CASES])


def in_units(aug, low, high, dtype=None):
    """The pipeline with each pixel's value restated in the data's units, up to any `Normalize`."""
    aug = copy.deepcopy(aug)

    def stored(numbers):
        return (np.asarray(numbers, float) * (high - low) + low).tolist()

    for part in aug.modules():
        if isinstance(part, ea.Normalize):
            part.mean, part.std = stored(part.mean), (np.array(part.std) * (high - low)).tolist()
            break
        if isinstance(part, ea.Clamp):
            ends = stored([part.low, part.high])
            part.low, part.high, part.low = -1e9, ends[1], ends[0]
        if "value" in vars(part) and part.value != "random":
            part.value = stored(part.value)
        if "fill" in vars(part) and getattr(part, "padding_mode", "zeros") == "zeros":
            part.fill = stored(part.fill)
    return ea.Compose([aug], dtype, value_range=(low, high))


def data_and_intensities(shape, dtype, count=3):
    low, high = RANGES[dtype]
    data = low + random_images(count, shape) * (high - low)
    data = data if dtype.is_floating_point else data.round().to(dtype)
    return data, ((data if dtype.is_floating_point else data.float()) - low) / (high - low)


def as_result(values, aug, low, high):
    return values if "Normalize" in repr(aug) else low + values * (high - low)


def pads_with_zeros(case):
    """`CenterCrop` has no fill to restate, and 0 is not black here."""
    return "CenterCrop" in case.text


EXACT = [case for case in CASES if case.exact and not pads_with_zeros(case)]


@pytest.mark.slow
@cases
@pytest.mark.parametrize("dtype", RANGES)
def test_the_samples_are_those_of_the_intensities(case, dtype):
    aug, (low, high) = ea.parse(case.text), RANGES[dtype]
    data, intensities = data_and_intensities(case.shape, dtype)
    if pads_with_zeros(case):
        data, low, high = (data.double() - low).to(dtype), 0, high - low
    with ea.backend("torch"):
        expected = ea.Compose([aug], torch.float64)(intensities, generator=seeded())
        found = in_units(aug, low, high, torch.float64)(data, generator=seeded())
    assert_close(found, as_result(expected, aug, low, high), rtol=0, atol=1e-9 * (high - low))


@pytest.mark.slow
@pytest.mark.parametrize("case", EXACT, ids=[case.text[:60] for case in EXACT])
def test_exact_moments_stay_exact_in_the_results_units(case):
    aug, (low, high) = ea.parse(case.text), RANGES[torch.uint16]
    data, intensities = data_and_intensities(case.shape, torch.uint16)
    expected = ea.moments(aug, intensities, max_nodes=2**15)
    found = ea.moments(in_units(aug, low, high, torch.float32), data, max_nodes=2**15)
    span = 1 if "Normalize" in case.text else high - low
    assert found.exact
    assert relative_error(found.mean, as_result(expected.mean, aug, low, high)) < 1e-5
    assert relative_error(found.variance / span**2, expected.variance) < 1e-3


MIXED = """Rotate(20, fill=0.25), Maybe(ColorJitter(0.3, 0.3), 0.7), RandomScale(0.3),
    Contrast(0.2), Letterbox(12, fill=0.5), GaussianNoise(0.01),
    TimeMask(3, 2, 0.75), Clamp(0.1, 0.9)"""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16])
@pytest.mark.parametrize("route", ["batch", "list", "arrays", "hooks", "replay", "unstacked"])
def test_integers_keep_their_type_and_are_rounded_once_on_every_route(dtype, route):
    aug, (low, high) = ea.parse(MIXED), RANGES[dtype]
    data, intensities = data_and_intensities((3, 14, 18), dtype)
    ranged = in_units(aug, low, high)
    if route not in ("batch", "hooks"):
        data, intensities = ([x[:, at:] for at, x in enumerate(it)] for it in (data, intensities))
    if route == "arrays":
        data = [each.permute(1, 2, 0).numpy() for each in data]
    if route == "hooks":
        for stage in (aug[0], aug[-1], ranged[0][0], ranged[0][-1], ranged):
            stage.register_forward_hook(lambda *_: None)
        ranged = ea.Compose([ranged])
    if route == "replay":
        found = ranged(data, params=ranged.draw(intensities, seeded()))
    else:
        found = ranged(data, generator=seeded(), stack=route != "unstacked")
    found = torch.stack(list(found))
    expected = low + aug(
        [*intensities] if route != "hooks" else intensities, generator=seeded()
    ) * (high - low)
    assert found.dtype == dtype
    assert (found.double() - expected).abs().max() < 0.52


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int16, torch.float32])
def test_what_only_moves_or_fills_leaves_the_other_numbers_as_they_are(dtype):
    data = random_images(4, (5, 8, 8), dtype)
    aug = ea.parse("Compose([HorizontalFlip(1), Rotate90(), TimeMask(0)], value_range=(3, 200))")
    found = aug(data)
    assert found.dtype == dtype
    assert torch.equal(found.double().flatten(1).sort()[0], data.double().flatten(1).sort()[0])


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16])
def test_the_moments_of_integers_saturate_as_the_sampler_does(dtype):
    most = torch.iinfo(dtype).max
    data = torch.tensor([100, most // 2, most - 9]).view(1, 1, 1, 3).to(dtype)
    aug = ea.Compose([ea.Brightness(ea.Choice([1, 1.5]))], value_range=(0, most))
    outcomes = torch.stack([data.double(), (data.double() * 1.5).clamp(max=most)])
    for found in (ea.moments(aug, data), ea.pooled_moments(aug, data)):
        assert relative_error(found.mean.flatten(), outcomes.mean(0).flatten()) < 1e-6
        assert relative_error(found.variance.flatten(), outcomes.var(0, False).flatten()) < 1e-5


def test_without_a_range_uint16_is_a_share_and_int16_is_as_it_is():
    to_floats = ea.Compose([ea.HorizontalFlip(0)], torch.float32)
    for dtype, white in ((torch.uint16, 65535), (torch.int16, 1)):
        data = random_images(2, (2, 4, 4), dtype)
        assert_close(to_floats(data), data.float() / white)
        assert_close(ea.moments(ea.HorizontalFlip(0), data).mean, data.float() / white)
        assert_close(ea.pooled_moments(None, data).mean, data.double().mean(0) / white)


def test_nested_pipelines_do_what_they_do_one_after_another():
    data, _ = data_and_intensities((1, 6, 6), torch.uint16)
    inner = ea.Compose([ea.Rotate((30, 30), fill=2000)], torch.float32, value_range=(1000, 9192))
    outer = ea.Normalize(5000, 100)
    assert_close(ea.Compose([inner, outer])(data), outer(inner(data)))
    assert inner(data)[0, 0, 0, 0] < 9192
    assert inner(data).min() > 999


def test_a_users_code_gets_intensities():
    class Dim(ea.PixelStage):
        def pixels(self, images):
            return images / 2

    data, intensities = data_and_intensities((3, 6, 6), torch.int16)
    stages = [torch.sqrt, Dim(), v2.RandomInvert(1)]
    found = ea.Compose(stages, torch.float32, value_range=(-1000, 3096))(data)
    assert_close(
        found.double(), -1000 + 4096 * (1 - intensities.double().sqrt() / 2), rtol=0, atol=0.01
    )


def test_networks_and_views_get_the_results_units():
    data, _ = data_and_intensities((1, 4, 4), torch.uint16)
    aug = ea.Compose([ea.Translate(ea.Choice([0, 1]), 0, fill=1000)], value_range=(1000, 9192))
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 1))
    targets = torch.zeros(3, 1)
    for call in (
        lambda x: ea.views(aug, x).images,
        lambda x: ea.expected_output(model, aug, x),
        lambda x: ea.expected_loss(model, aug, x, targets, loss="mse"),
        lambda x: ea.expected_loss(model[1], aug, x, targets, loss="mse"),
        lambda x: ea.sensitivity(model, aug, x, targets, loss="mse").loss_mean,
    ):
        assert_close(call(data), call(data.float()), rtol=1e-4, atol=0)


def test_the_moments_of_a_mixed_list_are_in_the_datas_units():
    aug = ea.parse("Letterbox(4, fill=0.5), MixUp()")
    data, intensities = data_and_intensities((1, 6, 6), torch.uint16)
    data, intensities = ([x[:, at:] for at, x in enumerate(it)] for it in (data, intensities))
    found = ea.moments(in_units(aug, 1000, 9192), data)
    assert relative_error(found.mean, 1000 + 8192 * ea.moments(aug, intensities).mean) < 1e-5


def test_it_prints_pickles_and_slices_with_its_range():
    aug = ea.Compose([ea.Rotate(5, fill=-1000), ea.Normalize(40, 9)], value_range=(-1000, 400))
    for twin in (ea.parse(repr(aug)), pickle.loads(pickle.dumps(aug)), aug[:1]):
        assert twin.value_range == (-1000, 400)


UNIT = random_images(2, (3, 8, 8), torch.float32)
BYTES = random_images(2, (3, 8, 8), torch.uint8)


@pytest.mark.parametrize(
    "text",
    [
        "Rotate(9, fill=114)",
        "Letterbox(9, fill=114)",
        "RandAugment(fill=128)",
        "Erase(1, value=114)",
        "TimeMask(2, value=-80)",
        "Clamp(16, 235)",
        "Normalize(123.7, 58.4)",
    ],
)
@pytest.mark.parametrize("images", [BYTES, UNIT, list(UNIT)], ids=["bytes", "floats", "list"])
def test_a_number_that_contradicts_the_scale_is_refused_with_a_fix_that_works(text, images):
    with pytest.raises(ea.InvalidArgumentError, match="value_range"):
        ea.parse(text)(images)
    assert ea.Compose([ea.parse(text)], value_range=(0, 255))(BYTES).float().std() > 0.5


@pytest.mark.parametrize("images", [UNIT * 50, torch.zeros(1, 1, 8, 8), BYTES.to(torch.int16)])
def test_other_floats_and_int16_take_any_fill(images):
    assert ea.Rotate((45, 45), fill=-1000, interpolation="nearest")(images)[0, 0, 0, 0] == -1000


@pytest.mark.parametrize(
    ("text", "images", "message"),
    [
        ("ColorJitter(0.2)", BYTES.to(torch.int16), "value_range"),
        ("ColorJitter(0.2)", UNIT * 255, "value_range"),
        ("Compose([], dtype=torch.uint8)", BYTES.to(torch.int16), "value_range"),
        ("Compose([], dtype=torch.int16)", BYTES, "value_range"),
        ("Compose([Normalize(0.45, 0.22)], value_range=(0, 255))", BYTES, "mean of 114.75"),
        ("Compose([], dtype=torch.uint8, value_range=(-9, 9))", UNIT, r"Normalize\(-9, 18\)"),
        ("Compose([Maybe(Normalize(9, 9), 0.5)], value_range=(0, 99))", UNIT, "after the choice"),
        ("Compose([], value_range=(0, 99)), Invert()", UNIT, "inside the Compose"),
        ("Compose([Normalize(50, 9), Invert()], value_range=(0, 99))", UNIT, "Normalize after"),
        ("Compose([Clamp()], value_range=(0, 255))", BYTES, r"Clamp\(0, 255\)"),
        ("Compose([GaussianNoise(51)], value_range=(0, 255))", BYTES, "pass 0.2"),
        ("Compose([], value_range=(5, 5))", UNIT, "larger"),
        ("Compose([], value_range=(9, 1))", UNIT, "value_range"),
        ("Compose([], value_range=255)", UNIT, "value_range"),
    ],
)
def test_what_is_refused(text, images, message):
    with pytest.raises(ea.InvalidArgumentError, match=message):
        ea.parse(text)(images)


def test_a_window_becomes_bytes_through_normalize():
    scan = torch.tensor([[[-1000, -160, 40, 240, 900]]], dtype=torch.int16)
    aug = ea.Compose([ea.Normalize(-160, 400)], torch.uint8, value_range=(-160, 240))
    assert aug(scan).flatten().tolist() == [0, 0, 128, 255, 255]


def test_a_clamped_window_is_known_to_lie_within_its_ends():
    scan = torch.tensor([[[-1000, 40, 900]]], dtype=torch.int16)
    stages = [ea.Clamp(-160, 240), ea.Normalize(-160, 400), ea.Gamma((2, 2))]
    found = ea.Compose(stages, value_range=(-1000, 1000))(scan)
    assert_close(found.flatten(), torch.tensor([0, 0.25, 1]))


def test_a_preview_shows_black_to_white():
    scan = np.tile(np.array([-1000, 0, 1000], np.int16).repeat(50), (150, 1))
    for last in ([], [ea.Normalize(40, 300)]):
        picture = ea.preview(ea.Compose(last, value_range=(-1000, 1000)), [scan], draws=1)
        levels = [picture.getpixel((x, 70))[0] for x in (30, 80, 130)]
        assert np.abs(np.subtract(levels, [0, 128, 255])).max() <= 1


@pytest.mark.slow
def test_uint16_gives_its_intensities_result_wherever_rows_are_picked():
    levels, labels = random_images(12, (1, 4, 4), torch.uint16), torch.arange(12) % 2
    weights, flip = (torch.arange(12) > 1).float(), ea.HorizontalFlip()

    def results(images):
        branching = ea.Compose([ea.Maybe(ea.Gamma(0.3), 0.5)], torch.float32)
        with ea.backend("torch"):
            found = [branching(images, generator=seeded())]
        for features in (None, torch.nn.Flatten()):
            options = {"ridge": 1, "sample_weight": weights, "features": features}
            found.append(ea.fit_linear(flip, images, labels, **options).predict(images))
        tuned = ea.tune(images, labels, space=flip, features="pixels")
        return [*found, tuned.model.predict(images)]

    for found, expected in zip(results(levels), results(levels.float() / 65535), strict=True):
        assert relative_error(found, expected) < 1e-4
