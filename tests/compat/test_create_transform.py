"""`compat.timm.create_transform`, with timm as the oracle. Differences are in levels of a byte."""

import inspect
import io
import pickle
import random
import re
import runpy
from itertools import chain

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image, ImageFilter
from scipy import ndimage
from support import ROOT, assert_same_law, box_of, random_images, seeded
from timm.data import auto_augment
from torchvision import transforms

import exactaug as ea
from exactaug._kernels.adjustments import WARPS, Code
from exactaug._ops.operation import Spec
from exactaug._ops.randomness import Source
from exactaug._stages.colour.policies import Move
from exactaug.compat._timm.rand_augment import named_operations
from exactaug.compat.timm import create_transform

RAND = "rand-m9-mstd0.5-inc1"
MODERN = {"auto_augment": RAND, "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
# Training that leaves a square image of `input_size` as it is.
STILL = {"is_training": True, "scale": (1, 1), "ratio": (1, 1), "hflip": 0, "color_jitter": None}
NAMES = {
    **{Code.AUTOCONTRAST: "AutoContrast", Code.EQUALIZE: "Equalize", Code.INVERT: "Invert"},
    **{Code.POSTERIZE: "Posterize", Code.SOLARIZE: "Solarize", Code.SOLARIZE_ADD: "SolarizeAdd"},
    **{Code.SATURATION: "Color", Code.CONTRAST: "Contrast", Code.BRIGHTNESS: "Brightness"},
    **{Code.SHARPNESS: "Sharpness", Move.TURN: "Rotate", Move.SHEAR_X: "ShearX"},
    **{Move.SHEAR_Y: "ShearY", Move.SHIFT_X: "TranslateXRel", Move.SHIFT_Y: "TranslateYRel"},
}


@pytest.fixture(autouse=True)
def _seeded_for_timm():
    random.seed(0)
    np.random.seed(0)


def photo(height, width, seed=0):
    """Smooth and colourful, and short of black and white."""
    noise = np.random.default_rng(seed).normal(size=(height, width, 3))
    smooth = ndimage.gaussian_filter(noise, (3, 3, 0))
    return Image.fromarray((20 + 200 * (smooth - smooth.min()) / np.ptp(smooth)).astype(np.uint8))


def pixels(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def both(*arguments, **options):
    return [make(*arguments, **options) for make in (create_transform, timm.data.create_transform)]


def test_the_signature_is_timms():
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values()]
        for each in (create_transform, timm.data.create_transform)
    )
    assert ours == theirs


def test_neither_timm_nor_torchvision_is_imported():
    folder = ROOT / "src" / "exactaug" / "compat"
    for path in (folder / "timm.py", *folder.glob("_*.py")):
        assert not re.search(r"(import|from) (timm|torchvision)\b", path.read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [32, (3, 32, 32), (3, 24, 40)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop_pct": 1.0},
        {"crop_pct": 1.15},
        {"crop_mode": "squash", "crop_pct": 0.95},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"crop_mode": "border", "crop_border_pixels": 2},
        {"crop_border_pixels": 5},
        {"is_training": True, "no_aug": True},
    ],
    ids=str,
)
def test_evaluation_has_timms_pixels(options, size, interpolation):
    ours, theirs = both(size, interpolation=interpolation, **options)
    images = [photo(61, 90), photo(83, 47), photo(20, 27)]
    expected = torch.stack([theirs(image) for image in images])
    for found in (torch.stack([ours(image) for image in images]), ours(images)):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        levels = (found - expected) * torch.tensor([0.229, 0.224, 0.225])[:, None, None] * 255
        # Pillow rounds after each axis, and the cubic's weights add up to 1.25 in magnitude.
        assert levels.abs().max() <= (1.001 if interpolation == "bilinear" else 1.126)


@pytest.mark.parametrize("form", [{"use_prefetcher": True}, {"normalize": False}], ids=str)
@pytest.mark.parametrize("mode", [{}, {**STILL, "re_prob": 1.0}], ids=["evaluation", "training"])
def test_the_byte_forms_are_neither_normalised_nor_erased(form, mode):
    found, expected = (each(photo(50, 50)) for each in both(32, **form, **mode))
    assert found.dtype == expected.dtype == torch.uint8
    assert (found.int() - expected).abs().max() <= 1


def test_bicubic_saturates():
    edge = Image.fromarray(np.uint8(255 * (np.indices((8, 8, 3))[1] > 3)))
    for options in ({}, STILL):
        found = create_transform(32, interpolation="bicubic", mean=0, std=1, **options)(edge)
        assert (found.min(), found.max()) == (0, 1)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("increasing", [0, 1])
@pytest.mark.parametrize("magnitude", [0, 3, 9, 10, 25])
def test_each_operation_has_timms_pixels(magnitude, increasing, interpolation, monkeypatch):
    text = f"rand-n1-p1-m{magnitude}-mmax30-inc{increasing}"
    ours, theirs = both((40, 56), **STILL, auto_augment=text, interpolation=interpolation)
    stage, image = ours[-2], photo(40, 56)
    by_name = {op.name.removesuffix("Increasing"): op for op in theirs.transforms[1].ops}
    outcomes = [*chain(*named_operations(increasing, interpolation, (40, 56)).values())]
    assert {NAMES[each.change] for each in outcomes} == set(by_name)

    batch = pixels(image).expand(len(outcomes), -1, -1, -1)
    rows = torch.arange(1, len(outcomes) + 1).double()
    params = stage.draw(batch)
    params._drawn[0].copy_(rows)
    results = stage(batch, params=params)
    # Pillow fills a pixel wholly or not at all, so the comparison keeps clear of the image's edge.
    covered = stage(batch, params=params, masks=torch.ones_like(batch[:, 0]))[1].bool().numpy()
    for outcome, found, mask in zip(outcomes, results, covered, strict=True):
        name = NAMES[outcome.change]
        # timm's shifts say where a pixel is read, and ours where it goes.
        sign = -outcome.slope if name.startswith("Translate") else outcome.slope
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, s=sign: s * value)
        difference = (found.int() - pixels(by_name[name](image))).abs()
        if outcome.warp:
            inside = ndimage.binary_erosion(mask, np.ones((3, 3)), 2)
            outside = ndimage.binary_erosion(~mask, np.ones((3, 3)), 3)
            assert not difference[:, outside].any(), name
            difference = difference * torch.from_numpy(inside)
        is_table = name in ("Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd")
        # Pillow truncates where we round, and blends with a rounded grey: ½ · |1 − factor| more.
        factor = outcome.start + outcome.slope * outcome.reach * magnitude / 10
        allowed = np.ceil(0.5 + abs(1 - factor) / 2)
        if outcome.warp:  # Pillow's cubic is sharper
            allowed = 1 if interpolation == "bilinear" else 2
        assert difference.max() <= (0 if is_table else allowed), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    ["rand", RAND, "rand-m7-n3-p0.8-mstd101", "rand-m14-mmax16-mstd4-inc1-n1", "rand-m1-mstd2-p1"],
)
def test_the_policy_has_timms_law(text):
    """Which operation comes at each place, its amount, and a warp's interpolation."""
    ours, theirs = both(32, **STILL, auto_augment=text, interpolation="random")
    stage, policy, count = ours[-2], theirs.transforms[1], 6000
    frame = Spec.of(torch.empty(count, 3, 32, 32, dtype=torch.uint8))
    drawn = stage._draw(Source(count, frame.device, seeded()), frame)
    table = stage._operations(drawn, frame)[0].table
    assert table.codes.shape[1] == policy.num_layers
    outcomes = [*chain(*named_operations(stage.increasing, "random", (32, 32)).values())]
    changes = torch.tensor([0, *[int(each.change) for each in outcomes]])
    changes = changes[torch.stack(drawn[::2], 1).long()]
    is_cubic = table.codes == Code.WARP_BICUBIC
    assert torch.equal(torch.isin(table.codes, torch.tensor(WARPS)), changes < 0)

    calls, codes = [], {name: code for code, name in NAMES.items()}
    for op in policy.ops:
        code = codes[op.name.removesuffix("Increasing")]

        def record(_, amount=0, *, code=code, **options):
            cubic = auto_augment._interpolation(options) == Image.Resampling.BICUBIC
            unit = {"Solarize": 1 / 255, "Translat": 32}.get(NAMES[code][:8], 1)
            amount = max(amount, 0) if code == Code.POSTERIZE else amount * unit
            calls.append((code, amount, cubic))

        op.aug_fn = record
    lengths = []
    for _ in range(count):
        policy(None)
        lengths.append(len(calls))
    expected = np.array(calls, float)
    assert_same_law((changes != 0).sum(1), np.diff(lengths, prepend=0))
    assert_same_law(changes[changes != 0], expected[:, 0])
    assert_same_law(is_cubic[changes < 0], expected[expected[:, 0] < 0, 2])
    for code in NAMES:
        assert_same_law(table.amounts[changes == code], expected[expected[:, 0] == code, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        *("v0", "v0r", "original", "originalr", "original-mstd2", "3a", "3a-mstd3"),
        *("augmix", "augmix-m9-w2-d2-a0.4-mstd1", "augmix-m5-b1"),
    ],
)
def test_the_other_policies_have_timms_law(text):
    """Of what is done, at what strength, as the kernels are told it and as timm's functions are."""
    ours, theirs = both(32, **STILL, auto_augment=text, interpolation="bilinear")
    stage, policy, count, calls = ours[1], theirs.transforms[1], 3000, []
    stage = stage.stages[0] if text.startswith("3a") else stage
    frame = Spec.of(torch.empty(count, 3, 32, 32, dtype=torch.uint8))
    drawn = stage._draw(Source(count, frame.device, seeded()), frame)
    (operation,), codes = stage._operations(drawn, frame), {v: k for k, v in NAMES.items()}
    tables = [each.table for each in getattr(operation, "chains", [operation])]
    found, amounts = (torch.cat([table[at] for table in tables], 1) for at in (0, 1))
    for op in policy.ops if "augmix" in text else chain(*policy.policy):
        name = re.sub("Increasing|Original", "", op.name).replace("Desaturate", "Color")
        unit = {"Solarize": 1 / 255, "Translat": 32}.get(name[:8], 1)
        code = max(codes.get(name, 0), Code.WARP_BILINEAR) if name in codes else 0

        def record(image, amount=0, *, code=code, unit=unit, name=name, **_):
            calls[-1].append(
                (code, 1 - amount if name == "Color" and "3a" in text else amount * unit)
            )
            return image

        op.aug_fn = record
    while len(calls) < count:
        calls.append([])
        policy(Image.new("RGB", (1, 1)))
        if calls[-1][:1] and not calls[-1][0][0]:  # the blur of 3a, which is a stage of its own
            calls.pop()
    expected = np.array([*chain(*calls)], float)
    assert_same_law((found != 0).sum(1), [len(each) for each in calls])
    assert_same_law(found[found != 0], expected[:, 0])
    for code in np.unique(expected[:, 0]):
        assert_same_law(amounts[found == code], expected[expected[:, 0] == code, 1])


def test_three_augment_has_timms_outcomes_and_keeps_its_jitter():
    image = Image.fromarray(random_images(24, (24, 3), torch.uint8).numpy())
    draws = draws_of(image, 1500, 24, **STILL, auto_augment="3a", normalize=False)
    assert_same_law(
        *[each[:, :, 8:16, 8:16].float().diff().abs().mean((1, 2, 3)).round() for each in draws]
    )
    names = [type(s).__name__ for s in create_transform(24, True, auto_augment="3a").transforms]
    assert names == ["ResizedCrop", "HorizontalFlip", "OneOf", "ColorJitter", "Normalize"]


# At 0.1 a pass moves no pixel by half a level, so Pillow does nothing.
@pytest.mark.parametrize("sigma", [0.25, 0.4, 1, 1.4, 1.5, 2])
def test_the_blur_of_three_augment_is_pillows(sigma):
    blur = create_transform(24, **STILL, auto_augment="3a")[1].stages[1]
    image = Image.fromarray(random_images(24, (24, 3), torch.uint8).numpy())
    params = blur.draw(batch := pixels(image)[None])
    params._drawn[0].fill_((sigma - 0.1) / 1.9)
    found = blur(batch, params=params).int()
    difference = found - pixels(image.filter(ImageFilter.GaussianBlur(sigma)))
    # Pillow rounds after each of its six passes, and repeats the edge.
    assert difference[..., 6:-6, 6:-6].abs().max() <= 3
    # That rounding has no part along the change itself, and a wrong strength would.
    change, rest = (e[..., 6:-6, 6:-6].float() for e in (found - batch, difference))
    assert abs((change * rest).sum() / change.square().sum()) < 0.02


@pytest.mark.parametrize("text", ["3a", "v0-mstd0.5", "augmix-m5"])
def test_the_other_policies_pickle_by_public_names(text):
    transform, image = create_transform(16, True, auto_augment=text), photo(30, 40)
    assert b"._timm" not in (stored := pickle.dumps(transform))
    assert torch.equal(*[t(image, generator=seeded()) for t in (transform, pickle.loads(stored))])


def test_transforms_is_a_list_that_changes_the_pipeline():
    transform, image = create_transform(32, **STILL, normalize=False), photo(32, 32)
    transform.transforms[0] = transforms.RandomCrop(32, padding=4)  # as in DeiT's script
    padded = torch.nn.functional.pad(pixels(image), [4] * 4).unfold(1, 32, 1).unfold(2, 32, 1)
    draws = torch.stack([transform(image) for _ in range(8)])
    assert all((padded == each[:, None, None]).all((0, 3, 4)).any() for each in draws)
    assert len(draws.unique(dim=0)) > 1
    transform.transforms = [ea.HorizontalFlip(1.0)] + transform.transforms[1:]  # noqa: RUF005
    transform.transforms.append(ea.VerticalFlip(1.0))
    assert torch.equal(transform(image), pixels(image).flip(1, 2))


def draws_of(image, count, *arguments, **options):
    """Ours as one batch, and timm's one at a time."""
    ours, theirs = both(*arguments, **options)
    return ours([image] * count), torch.stack([theirs(image) for _ in range(count)])


def test_crops_and_flips_have_timms_law():
    rows, columns = np.indices((60, 80)) * 3
    ramps = Image.fromarray(np.stack([rows, columns, rows], 2).astype(np.uint8))
    options = {"hflip": 0.3, "vflip": 0.2, "scale": (0.2, 0.9), "ratio": (0.5, 1.5)}
    draws = draws_of(ramps, 1500, (8, 12), True, color_jitter=0, normalize=False, **options)
    assert_same_law(*[each[:, :2, ::7, ::11] for each in draws])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"color_jitter": 0.4},
        {"color_jitter": (0.1, 0.6, 0.3, 0.1), "color_jitter_prob": 0.6, "grayscale_prob": 0.2},
        {"color_jitter": 0.4, "auto_augment": "rand-n0"},
        {"gaussian_blur_prob": 0.7},
    ],
    ids=str,
)
def test_colours_and_blur_have_timms_law(options):
    image = Image.fromarray(random_images(16, (16, 3), torch.uint8).numpy())
    draws = draws_of(image, 700, 16, **{**STILL, **options}, normalize=False)
    assert_same_law(*[each[:, :, 5::6, 5::6] for each in draws])


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "count"), [("const", 1), ("pixel", 1), ("const", 3)])
def test_erasing_has_timms_law(mode, count):
    white = Image.new("RGB", (24, 24), "white")
    draws = draws_of(white, 1500, 24, **STILL, re_prob=0.7, re_mode=mode, re_count=count)
    erased = [(each[:, 0] - (1 - 0.485) / 0.229).abs() > 1e-4 for each in draws]
    assert_same_law(*[torch.cat([box_of(e), e.sum((1, 2))[:, None]], 1) for e in erased])
    assert_same_law(*[each[:, 1][e] for each, e in zip(draws, erased, strict=True)])


def test_each_image_draws_its_own_interpolation():
    image = photo(12, 12)
    cubic = create_transform(32, **STILL, interpolation="bicubic")(image)
    linear = create_transform(32, **STILL)(image)
    ours = create_transform(32, **STILL, interpolation="random")
    alone = torch.stack([ours(image) for _ in range(100)])
    for found in (alone, ours([image] * 100), ours([image] * 100 + [photo(9, 9)])[:100]):
        is_cubic, is_linear = ((found - e).abs().amax((1, 2, 3)) < 1e-4 for e in (cubic, linear))
        assert (is_cubic ^ is_linear).all()
        assert 30 <= is_cubic.sum() <= 70


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "bicubic"},
        {"input_size": (24, 40), "crop_border_pixels": 2},
        {"is_training": True, "vflip": 0.5, "color_jitter_prob": 0.8, "grayscale_prob": 0.2},
        {"is_training": True, **MODERN},
        {"is_training": True, **MODERN, "interpolation": "random"},
    ],
    ids=str,
)
def test_it_is_one_pass_and_an_ordinary_pipeline(options, tmp_path):
    transform, image = create_transform(**{"input_size": 16, **options}), photo(50, 70)
    with ea.backend() as ran:
        expected = transform(image, generator=seeded())
        transform(image)
    assert ran == ["numba"] * 2
    image.save(path := tmp_path / "photo.png")
    copy = pickle.loads(pickle.dumps(transform))
    assert repr(copy) == repr(transform)
    for item in (path, path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))):
        assert torch.equal(copy(item, generator=seeded()), expected)
    with ea.backend() as ran:
        images, labels = ea.collate(transform)([(path, 3), (photo(64, 48), 1)])
    assert (images.shape[1:], labels.tolist()) == (expected.shape, [3, 1])
    assert ran == ["numba"] or options["interpolation"] == "random"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"is_training": False, "interpolation": "bicubic", "crop_border_pixels": 1},
        {"vflip": 0.5, "re_prob": 0.5, "ratio": (1.9, 2.1), "scale": (0.6, 1)},
        {"color_jitter": (0.4, 0, 0.2, 0.1), "color_jitter_prob": 0.6, "grayscale_prob": 0.3},
        {**MODERN, "interpolation": "random"},
        {"auto_augment": "rand-m20-mmax15-mstd200-p1-n3", "mean": [0.5], "std": [0.25]},
        {"auto_augment": "rand-m7-inc1", "use_prefetcher": True},
        {"auto_augment": "originalr-mstd0.5"},
    ],
    ids=str,
)
def test_the_shortcut_for_one_image_gives_what_the_stages_give(options, monkeypatch):
    transform = create_transform((14, 18), **{"is_training": True, **options})
    plain, images = ea.Compose(list(transform)), [photo(31, 45), photo(40, 27)] * 100
    torch.manual_seed(0)
    expected = [plain(image) for image in images]
    monkeypatch.setattr(type(transform), "_in_turn", None)
    torch.manual_seed(0)
    found, expected = torch.stack([transform(image) for image in images]), torch.stack(expected)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_the_shortcut_follows_changes_to_the_pipeline():
    transform, image, calls = create_transform(16, **STILL, normalize=False), photo(16, 16), []
    transform.stages.append(ea.HorizontalFlip(1.0))
    assert torch.equal(transform(image), pixels(image).flip(2))
    transform = create_transform(16, **STILL, vflip=1e-9, normalize=False)
    transform[1].p = 1.0
    assert torch.equal(transform(image), pixels(image).flip(1))
    assert torch.equal(transform.eval()(image), pixels(image))
    assert transform.train()(image.convert("L")).shape == (1, 16, 16)
    for part in (transform, transform[1]):
        with part.register_forward_hook(lambda *_: calls.append(1)):
            transform(image)
    assert len(calls) == 2


def test_the_moments_are_those_of_its_draws():
    transform, image = (
        create_transform(6, True, **{**MODERN, "interpolation": "random"}),
        photo(9, 12),
    )
    draws = transform([image] * 4000)
    error = ea.moments(transform, [image], rtol=0.05).mean[0] - draws.mean(0)
    assert (error.abs() < 0.15 * draws.std(0)).all()


def test_the_separate_parts_make_the_whole():
    image, generator = photo(32, 32), seeded()
    whole = create_transform(32, **STILL, vflip=1.0, grayscale_prob=1.0)(image, generator=generator)
    first, second, third = create_transform(
        32, **STILL, vflip=1.0, grayscale_prob=1.0, separate=True
    )
    assert torch.equal(first(image), pixels(image).flip(1))
    assert torch.allclose(third(second(first(image))), whole, atol=0.501 / 255 / 0.224)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"auto_augment": "v1-mstd0.5"}, "'v1'"),
        *[({"auto_augment": f"{n}-n2"}, "'n2'") for n in ("v0", "augmix", "3a")],
        ({"auto_augment": "augmix-w0"}, "width"),
        *[
            ({"auto_augment": f"rand-{n}"}, f"'{n}'")
            for n in ("tweights", "t3a", "inc", "m9.5", "")
        ],
        *[({"auto_augment": f"rand-{n}"}, "auto_augment") for n in ("m1-m2", "p2", "n99", "mmax0")],
        *[({name: True}, name) for name in ("tf_preprocessing", "naflex", "patchify")],
        ({"train_crop_mode": "rkrc"}, "train_crop_mode"),
        ({"interpolation": "lanczos"}, "lanczos"),
        ({"re_prob": 0.2, "re_mode": "rand"}, "re_mode"),
        ({"color_jitter": (0.4, 0.4)}, "color_jitter"),
        ({"hflip": 2}, "hflip"),
        ({"input_size": 0}, "input_size"),
        ({"no_aug": True, "separate": True}, "separate"),
        ({"is_training": False, "interpolation": "random"}, "interpolation"),
        ({"is_training": False, "crop_mode": "centre"}, "crop_mode"),
    ],
    ids=str,
)
def test_what_it_lacks_is_refused_by_name(options, named):
    with pytest.raises(ea.InvalidArgumentError, match=named):
        create_transform(**{"is_training": True, **options})


def test_a_border_that_leaves_nothing_is_refused():
    for images in (photo(20, 30), [photo(40, 40), photo(20, 30)]):
        with pytest.raises(ea.InvalidImageSizeError, match="crop_border_pixels"):
            create_transform(16, crop_border_pixels=10)(images)


def test_the_folder_example_runs(tmp_path, capsys):
    for index in range(10):
        (folder := tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        photo(40 + index, 50, index).save(folder / f"{index}.jpg")
    main = runpy.run_path(str(ROOT / "examples" / "train_folder.py"))["main"]
    assert 0 <= main(tmp_path, "test_resnet", False, size=32, epochs=1, workers=0) <= 1
    assert "images a second" in capsys.readouterr().out
    main(
        tmp_path, "test_resnet", False, size=32, epochs=1, workers=0, cache=tmp_path / "a" / "kept"
    )
    assert "later epoch" in capsys.readouterr().out
    assert len(list(tmp_path.rglob("*.pixels"))) == 10
