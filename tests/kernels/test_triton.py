"""The Triton kernels: on a GPU if there is one, else in Triton's interpreter."""

import pytest
import torch
from support import ROOT, random_images, run_python, seeded
from support.recipes import PARTS, assert_matches_torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import exactaug as ea
from exactaug import _kernels
from exactaug._kernels.adjustments import Adjustments, Code
from exactaug._kernels.recipe import Pieces, Recipe
from exactaug._kernels.taps import INTERPOLATIONS, Sampling

IN_ONE_COLUMN = tuple(code for code in Code if code != Code.FILTER)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton")

DTYPES = [torch.uint8, torch.uint16, torch.int16, torch.float16, torch.bfloat16, torch.float32]
LAYOUTS = [torch.contiguous_format, torch.channels_last]
# An interpolating warp's coordinates are float32.
NOISE = 2e-5
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


def batch(shape, dtype=torch.float32, layout=torch.contiguous_format, count=5):
    return random_images(count, shape, dtype).to(DEVICE).contiguous(memory_format=layout)


@pytest.mark.slow
@pytest.mark.parametrize("text", [part for part in PARTS if "Noise" not in part])
def test_each_part(text):
    ran = assert_matches_torch(ea.parse(text), batch((3, 9, 9)), "triton", NOISE)
    # The host cannot look at a GPU's choice for the whole batch, so both branches run.
    assert ran == ["triton"] * (2 if "per_sample" in text and DEVICE == "cuda" else 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "layout"), [(torch.uint8, LAYOUTS[1]), (torch.float32, LAYOUTS[0])]
)
@pytest.mark.parametrize(
    "text",
    [
        "Perspective(0.5, 0.7, fill=0.3), HorizontalFlip(), Erase(1, count=(1, 3)), MixUp()",
        "Elastic(9, 1), Gamma(0.3)",
        "GaussianBlur((0.5, 3)), VerticalFlip()",
        "Rotate(9), ColorJitter(0.3), Grayscale(0.5), Maybe(GaussianBlur((0.1, 1)), 0.6)",
        "MotionBlur((1, 5))",
        "MedianBlur((1, 3))",
    ],
)
def test_bends_filters_and_several_boxes(text, dtype, layout):
    images = batch((3, 6, 7), dtype, layout, count=3)
    assert set(assert_matches_torch(ea.parse(text), images, "triton", NOISE)) == {"triton"}


@pytest.mark.parametrize("text", ["GaussianNoise(0.1)", "PixelDropout(0.3)", "Elastic(3, 0.2)"])
def test_seeded_noise(text, monkeypatch):
    monkeypatch.setattr("exactaug._ops.randomness._LEAST_FOR_SEEDS", 0)
    aug, images = ea.parse(text), batch((4, 6, 7), count=2)
    assert set(assert_matches_torch(aug, images, "triton", NOISE)) == {"triton"}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64])
@pytest.mark.parametrize(
    "text", ["ResizedCrop((5, 9)), HorizontalFlip()", "Perspective(0.5, 1)", "Elastic(9, 1)"]
)
def test_masks_of_any_dtype(text, dtype):
    aug, images = ea.parse(text), batch((1, 8, 7), count=3)
    masks = (torch.randint(2, (3, 4, 8, 7), device=DEVICE) * (2**40 + 3)).to(dtype)
    options = {"params": aug.draw(images), "masks": masks, "mask_fill": 1}
    with ea.backend("triton") as ran:
        found = aug(images, **options)[1]
    with ea.backend("torch"):
        assert torch.equal(found, aug(images, **options)[1])
    assert set(ran) == {"triton"}


@pytest.mark.parametrize("text", ["ResizedCrop(4, (0.7, 1), (0.3, 0.9))", "Erase(0.9, (0.2, 1))"])
def test_tried_boxes_are_plain_torchs(text):
    aug, images = ea.parse(text), batch((1, 9, 14), count=300)
    with ea.backend("triton"):
        found = aug.draw(images, seeded())
    with ea.backend("torch"):
        assert_close(found._drawn, aug.draw(images, seeded())._drawn)


def test_an_output_past_32_bits_is_left_to_torch():
    recipe = Recipe(Sampling((2**15, 2**14)), matrices=torch.zeros(1, 2, 3))
    assert not _kernels.fits_on_gpu(recipe, 4)
    assert _kernels.fits_on_gpu(recipe._replace(sampling=Sampling((4096, 4096))), 4)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "text",
    ["MixUp()", "CutMix()", "Affine(15, scale=0.1), Hue(0.1), Erase(), OneOf([MixUp(), CutMix()])"],
)
def test_dtypes_and_layouts(text, dtype, layout):
    images = batch((3, 23, 31), dtype, layout)
    assert assert_matches_torch(ea.parse(text), images, "triton", NOISE) == ["triton"]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 8, 5), (2, 1, 40), (7, 6, 5)])
def test_the_recipe_to_bfloat16(shape, layout):
    aug = ea.Compose(
        ea.parse("Affine(15, scale=0.1), Normalize(0.5, 0.25), CutMix()"), torch.bfloat16
    )
    assert assert_matches_torch(aug, batch(shape, torch.uint8, layout), "triton", NOISE) == [
        "triton"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "Translate((1, 1))",
        "Resize((18, 9))",
        "ColorJitter(contrast=0.5)",
        "Equalize(1)",
        "AutoContrast(1)",
        "GaussianBlur(0.3)",
        "MotionBlur(3, degrees=0)",
        "MedianBlur(3)",
    ],
)
def test_nan_stays_where_it_is_read_and_counts_in_no_statistic(text):
    side = 11 if "Median" in text else 27  # the interpreter is slow to sort
    images, aug = batch((3, side, side), count=2), ea.parse(text)
    images[:, :, 4:9, 3] = torch.nan
    params = aug.draw(images)
    with ea.backend("triton") as ran:
        found = aug(images, params=params)
    with ea.backend("torch"):
        expected = aug(images, params=params)
    assert ran == ["triton"]
    torch.testing.assert_close(found, expected, rtol=0, atol=NOISE, equal_nan=True)


PLANAR, INTERLEAVED = LAYOUTS
MODERN = (
    "ResizedCrop(8), HorizontalFlip(), RandAugment(), Normalize(0.5, 0.25), "
    "Erase(value='random'), OneOf([MixUp(num_classes=8), CutMix(num_classes=8)])"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "shape", "dtype", "layout"),
    [
        ("ResizedCrop(6), HorizontalFlip(1.0), Hue(0.1), MixUp()", (3, 9, 11), torch.uint8, PLANAR),
        ("Resize((23, 24))", (1, 5, 30), torch.float16, PLANAR),
        ("Resize((7, 5), interpolation='bicubic')", (2, 5, 8), torch.float32, INTERLEAVED),
        (
            "Resize(6, interpolation='nearest'), Crop(4), VerticalFlip()",
            (4, 8, 20),
            torch.uint8,
            INTERLEAVED,
        ),
        (
            "Rotate(40, interpolation='bicubic', fill=(0.1, 0.5, 0.9))",
            (3, 6, 7),
            torch.uint8,
            PLANAR,
        ),
        (
            "Translate(3, interpolation='bicubic', padding_mode='mirror')",
            (1, 6, 7),
            torch.float32,
            PLANAR,
        ),
        ("Crop(7, 3, fill=0.4)", (4, 6, 7), torch.uint8, INTERLEAVED),
        ("Erase(1.0, value='random'), CutMix()", (4, 6, 7), torch.float32, INTERLEAVED),
        ("Crop(5), ColorJitter(0.4, 0.4, 0.4, 0.3), Hue(0.1)", (3, 6, 7), torch.uint8, PLANAR),
        (
            "ResizedCrop(5), Maybe(ColorJitter(0.4, 0.4), 0.5), OneOf([Invert(1.0), Gamma(0.5)])",
            (3, 6, 7),
            torch.uint8,
            PLANAR,
        ),
        ("Gamma(0.5), Clamp(0.2, 0.7)", (3, 6, 7), torch.bfloat16, INTERLEAVED),
    ],
)
def test_resizes_fills_noise_and_adjustments(text, shape, dtype, layout):
    images = batch(shape, dtype, layout, count=2)
    assert assert_matches_torch(ea.parse(text), images, "triton", NOISE) == ["triton"]


@pytest.mark.slow
@pytest.mark.parametrize("stack", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "HorizontalFlip(), ResizedCrop(6), Normalize(0.5, 0.25)",
        "Rotate(20, fill=0.3), Brightness(0.3), Crop(9, pad_if_needed=True)",
        "RandomScale(0.4, interpolation='bicubic'), Letterbox(7, fill=0.5), Gamma(0.3)",
        "Mosaic(6, 0.7, 0.4), Affine(10, scale=0.3), CenterCrop(6), ColorJitter(0.3, 0, 0.5)",
        "Maybe(Crop(6), 0.5), Maybe(Rotate(30), 0.5), Resize((5, 7)), CutMix()",
    ],
)
def test_a_table_of_sources_of_differing_sizes_and_layouts(text, stack):
    images = [batch((3, *sides), torch.uint8, count=1)[0] for sides in [(7, 12), (13, 8), (9, 9)]]
    images.append(batch((3, 8, 21), torch.uint8, INTERLEAVED, 1)[0, :, :, 3:14])
    masks = [each[0].long() for each in images]
    aug = ea.Compose(ea.parse(text), torch.float32)
    options = {"params": aug.draw(images, seeded()), "masks": masks, "stack": stack}
    with ea.backend("triton") as ran:
        found = aug(images, **options)
    with ea.backend("torch"):
        assert_close(found, aug(images, **options), rtol=0, atol=NOISE)
    assert "triton" in ran


def test_results_of_differing_sizes():
    images, aug = batch((3, 9, 11)), ea.parse("RandomScale(0.5), Rotate(15), Brightness(0.3)")
    options = {"params": aug.draw(images, seeded()), "stack": False}
    with ea.backend("triton") as ran:
        found = aug(images, **options)
    with ea.backend("torch"):
        assert_close(found, aug(images, **options), rtol=0, atol=NOISE)
    assert set(ran) == {"triton"}
    assert len({each.shape for each in found}) > 1


def assert_fuses_as_torch(images, recipe):
    """On the same dtype, since the step functions count the levels of bytes in their own way."""
    with ea.backend("triton") as ran:
        found = _kernels.fused(images, recipe, torch.float32)
    with ea.backend("torch"):
        assert_close(found, _kernels.fused(images, recipe, torch.float32), rtol=0, atol=4e-6)
    assert ran == ["triton"]


def column_of(codes, amounts, of_bytes):
    """As a table that can hold every code."""
    codes = torch.tensor(codes, device=DEVICE)[:, None]
    amounts = torch.tensor(amounts, dtype=torch.float64, device=DEVICE)[:, None]
    matrix = amounts.new_tensor([[0.9, 0.3, -1.1], [-0.2, 1.1, 0.7]])
    matrices = matrix.expand(len(codes), 1, 2, 3)
    return Adjustments(
        codes, amounts, (IN_ONE_COLUMN,), of_bytes, matrices, (0.3,), seeds=codes[:, 0] * 999
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [((3, 19, 23), torch.uint8, INTERLEAVED), ((2, 19, 23), torch.float32, PLANAR)],
)
def test_every_code_in_one_column(shape, dtype, layout):
    special = {Code.POSTERIZE: 3, Code.SHARPNESS: 1.8, Code.SATURATION: 1.6, Code.BRIGHTNESS: 1.3}
    amounts = [special.get(code, 0.4) for code in IN_ONE_COLUMN]
    table = column_of(IN_ONE_COLUMN, amounts, dtype == torch.uint8)
    # Floats reach outside 0…1, where the codes differ in what they clamp.
    images = batch(shape, dtype, layout, len(IN_ONE_COLUMN))
    images = images // 2 + 9 if dtype == torch.uint8 else images * 1.2 - 0.1
    assert_fuses_as_torch(images, Recipe(Sampling(shape[1:]), adjustments=table))


@pytest.mark.parametrize("shape", [(1, 47, 45), (4, 2, 3)])
def test_statistics_of_several_tiles_and_of_tiny_or_flat_channels(shape):
    codes = [Code.CONTRAST, Code.AUTOCONTRAST, Code.EQUALIZE, Code.SHARPNESS]
    images = batch(shape, count=4) ** 2 / 2 + 0.1
    images[:, 3:] = 0.3
    table = column_of(codes, [1.5] * 4, False)
    assert_fuses_as_torch(images, Recipe(Sampling(shape[1:]), adjustments=table))


def test_a_resized_flat_image_gives_autocontrast_nothing_to_stretch():
    flat = batch((1, 9, 9), torch.uint8, count=1).fill_(200)
    with ea.backend("triton"):
        assert (ea.parse("Resize(7), AutoContrast(1.0)")(flat) == 200).all()


def test_the_modern_recipe_is_one_pass():
    # Nearest, because an interpolation's round-off could cross a step of the policy.
    aug = ea.parse(MODERN.replace("Crop(8)", "Crop(8, interpolation='nearest')"))
    images, labels = batch((3, 11, 13), torch.uint8), torch.arange(5, device=DEVICE)
    aug = ea.Compose(aug, torch.float32)
    params = aug.draw(images)
    with ea.backend("triton") as ran:
        found = aug(images, labels, params=params)
    with ea.backend("torch"):
        assert_close(found, aug(images, labels, params=params))
    assert ran == ["triton"]


@pytest.mark.slow
def test_each_of_several_views_takes_the_whole_batch():
    look = "Maybe(ColorJitter(0.4, 0.4), 0.8), Grayscale(0.5), Maybe(GaussianBlur(1), 0.5)"
    views = ea.MultiView([ea.parse(f"ResizedCrop({size}), {look}") for size in (8, 5)])
    params = views.draw(images := batch((3, 11, 13), count=3))
    with ea.backend("triton") as ran:
        found = views(images, params=params)
    with ea.backend("torch"):
        assert_close(found, views(images, params=params))
    assert ran.count("triton") >= 2
    assert len(ran) <= 4


def test_images_and_masks_break_a_shears_ties_as_torch_does():
    images, shear = batch((1, 16, 16), torch.uint8, count=1), [[1, 0.2, 0.1], [0.2, 1, 0.1]]
    matrices = torch.tensor([[shear]], dtype=torch.float64, device=DEVICE)
    table = column_of([Code.WARP_NEAREST], [0], True)._replace(matrices=matrices)
    assert_fuses_as_torch(images, Recipe(Sampling((16, 16)), adjustments=table))
    assert_fuses_as_torch(images, Recipe(Sampling((16, 16)), matrices=matrices[0]))


@pytest.mark.filterwarnings("ignore:invalid value encountered")  # the interpreter's casts
@pytest.mark.parametrize("interpolation", INTERPOLATIONS[:2])
def test_wild_tables_read_nothing_outside_the_batch(interpolation):
    around = torch.full((9, 1, 2, 2), 1e6, device=DEVICE)
    images = around[3:6].fill_(1)
    rows = [[-3, 1, -9, 9], [1, 1e12, 5, -5], [0, 1, float("nan"), float("inf")]]
    windows = images.new_tensor(rows)[:, None, None].expand(3, 1, 2, 4)
    partners = torch.tensor([-2, 4, 2**40], device=DEVICE)
    pieces = Pieces(windows, interpolation)
    recipe = Recipe(
        Sampling((8, 8), interpolation), pieces, partners=partners, lambdas=images.new_zeros(3)
    )
    with ea.backend("triton") as ran:
        assert _kernels.fused(images, recipe, torch.float32).max() < 2
    assert ran == ["triton"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        *("Resize(6)", "ResizedCrop(6, interpolation='bicubic')", "CenterCrop(12, fill=0.5)"),
        *("Invert()", "Equalize()", "AutoContrast()", "Solarize(0.5)", "Posterize((2, 6))"),
        *("Sharpness(0.5)", "Gamma(0.5)", "Clamp()", "ColorJitter(0.4, 0.4, 0.4, 0.1)"),
        *("RandAugment(fill=0.5)", "TrivialAugment(interpolation='bilinear')"),
        *("Erase(value='random')", "Rotate(15, interpolation='bicubic', fill=0.5)"),
        "Maybe(Solarize(0.5), 0.5)",
        MODERN,
    ],
)
def test_no_stage_reads_a_value_or_copies_one_to_the_device(text):
    """Either would stall a GPU. Tensors on the meta device have no values, so a read fails."""
    aug, images = ea.parse(text), torch.empty(4, 3, 9, 9, dtype=torch.uint8, device="meta")
    labels = torch.empty(4, dtype=torch.int64, device="meta")
    masks = torch.empty(4, 9, 9, dtype=torch.int64, device="meta")
    aug(images, labels, masks=masks)  # which may copy the constants, once
    with NoCopies():
        aug(images, labels, masks=masks)


class NoCopies(TorchFunctionMode):
    """Refuses a call that makes a meta tensor from values on the host, or indexes one by them."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            parts = [part for a in arguments for part in (a if type(a) is tuple else [a])]
            is_copy = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
            is_copy |= any(isinstance(p, torch.Tensor) and p.is_cpu and p.ndim for p in parts)
            is_copy |= function is torch.Tensor.__getitem__ and list in map(type, parts)
            assert not is_copy, f"{function.__name__} copies to the device"
        return result


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0, 0.001, 0.5])
@pytest.mark.parametrize("axes", [0, 1, 2, 3])
def test_draws_are_plain_torchs(alpha, axes):
    images, labels = batch((2, 3, 4, 5), count=24), torch.arange(24, device=DEVICE) % 3 - 1
    options = {"num_classes": 1100, "p": 0.8, "ignore_index": -1, "label_smoothing": 0.1}
    aug = ea.CutMix(alpha, spatial_dims=axes, **options) if axes else ea.MixUp(alpha, **options)
    with ea.backend("triton"):
        found = aug(images, labels, seeded())
    with ea.backend("torch"):
        assert_close(found, aug(images, labels, seeded()))


@pytest.mark.slow
def test_the_kernels_compile_for_a_real_gpu():
    """The interpreter accepts code that the compiler refuses."""
    script = ROOT / "tests" / "support" / "compile_triton.py"
    compiled = set(run_python(script, TRITON_INTERPRET="0").split())
    mixing = {"_mix_weights", "_mixed_one_hot", "_blend", "_paste"}
    filters = {"_convolve", "_smear", "_median"}
    others = {"_fuse", "_adjust", "_measure", "_nearest", "_noise", "_tried_boxes"}
    assert compiled == mixing | filters | others


RECIPE = "Affine(15, scale=0.1), Erase(), Normalize(0.5, 0.25), CutMix(num_classes=8)"


@on_gpu
@pytest.mark.parametrize("text", [RECIPE, MODERN])
def test_no_synchronisation_and_fresh_draws_in_a_cuda_graph(text):
    aug, images, labels = ea.parse(text), batch((3, 32, 32), count=8), torch.arange(8).cuda()
    aug(images, labels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        aug(images, labels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mixed, _ = aug(images, labels)
    graph.replay()
    first = mixed.clone()
    graph.replay()
    assert not torch.equal(first, mixed)


@on_gpu
def test_moments_and_fits_stay_on_the_device():
    aug, images, labels = ea.parse(RECIPE), random_images(40, (1, 6, 6)), torch.arange(40) % 8
    found = ea.fit_linear(aug, images.cuda(), labels.cuda(), ridge=1.0, rtol=0.01).weight
    assert found.is_cuda
    assert_close(found.cpu(), ea.fit_linear(aug, images, labels, ridge=1.0, rtol=0.01).weight)
    variance = ea.moments(ea.Rotate(15), images.cuda()).variance
    assert_close(variance.cpu(), ea.moments(ea.Rotate(15), images).variance)
    assert ea.mixup(images, None).pin_memory().images.is_pinned()
