"""Deep, turned and transparent pictures."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import run_python
from support.pictures import deep_png

import exactaug as ea
from exactaug._data.dataset import Request
from exactaug._data.loading import load

pytestmark = pytest.mark.on_pixels


def save_tiff(path, values):
    """Uncompressed, and by hand, since Pillow writes few of these types."""
    (height, width), kind = values.shape, {"u": 1, "i": 2, "f": 3}[values.dtype.kind]
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 1, 273: 8, 277: 1}
    tags |= {278: height, 279: values.nbytes, 339: kind}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    start = struct.pack("<2sHI", b"II", 42, 8 + values.nbytes)
    Path(path).write_bytes(
        start + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


def pixels_in(path, **request):
    split = load(path, Request(**request)).train
    return split.only(np.arange(len(split))).whole().images.numpy()


@pytest.mark.parametrize(
    ("dtype", "low", "high", "scale"),
    [
        ("i1", -100, 100, None),
        ("i2", -900, -100, None),
        ("i4", 10, 100, None),
        ("u4", 2**30, 2**32 - 1, None),
        ("f4", -5, 2000, None),
        ("f4", 0, 0.001, (0, 1)),
        ("u2", 0, 200, (0, 65535)),
    ],
)
def test_deep_pictures_are_read_on_one_scale(tmp_path, dtype, low, high, scale):
    values = np.linspace(low, high, 32).astype(dtype).reshape(2, 4, 4)
    for number, each in enumerate(values):
        save_tiff(tmp_path / f"{number}.tif", each)
    black, white = scale or (low, high)
    expected = (values[:, None].astype(float) - black) / (white - black)
    assert np.allclose(pixels_in(tmp_path), expected, rtol=1e-6, atol=0)


def test_colour_of_16_bits_keeps_its_levels_in_the_command_and_in_a_fit(tmp_path):
    values = np.random.default_rng(0).integers(0, 20, (10, 4, 4, 3), np.uint16)
    values[1::2, ..., 1] += 100  # the classes differ in the low bytes alone
    paths = [tmp_path / f"{number}.png" for number in range(10)]
    for path, each in zip(paths, values, strict=True):
        path.write_bytes(deep_png(each))
    expected = values.transpose(0, 3, 1, 2) / 65535
    assert np.allclose(pixels_in(tmp_path), expected, rtol=1e-6, atol=0)
    grey = pixels_in(tmp_path, shape=(1, 4, 4), value_range=[0.0, 200.0])
    assert np.allclose(grey[:, 0], values @ [0.299, 0.587, 0.114] / 200, rtol=1e-6, atol=0)
    model = ea.fit_linear(None, paths, np.arange(10) % 2)
    assert model.predict(paths).argmax(1).tolist() == [0, 1] * 5


@pytest.mark.slow
def test_a_model_remembers_the_scale_and_refuses_another(run):
    values = (
        np.random.default_rng(0).integers(-5, 6, (12, 4, 4)) - np.resize([900, 100], (1, 1, 12)).T
    )
    for number, each in enumerate(values):
        save_tiff(f"data/{'ab'[number % 2]}/{number:02}.tif", each.astype("i2"))
    run("fit", "data")
    run("predict", "model.safetensors", "data", "--out", "all.csv")
    among_all = pd.read_csv("all.csv").set_index("file").score["b/01.tif"]
    np.save("one.npy", values[1:2])
    for alone in ("data/b/01.tif", "one.npy"):
        run("predict", "model.safetensors", alone)
        assert pd.read_csv("predictions.csv").score[0] == pytest.approx(among_all, abs=2e-6)

    Image.new("L", (4, 4)).save("data/a/bytes.png")
    assert "bytes.png: it has 8 bits" in run("predict", "model.safetensors", "data", fails=True)
    assert "no fixed black and white" in run("fit", "data", fails=True)
    assert np.array_equal(ea.Resize(4)(["data/b/01.tif"])[0, 0], values[1])
    save_tiff("nan/0.tif", np.full((4, 4), np.nan, "f4"))
    assert "0.tif: it holds NaN" in run("predict", "model.safetensors", "nan", fails=True)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_tiff_is_turned_once(tmp_path, compression, dtype):
    upright, tags = np.arange(24, dtype=dtype).reshape(6, 4), Image.Exif()
    tags[274] = 6
    turned = Image.fromarray(np.rot90(upright).copy())
    turned.save(tmp_path / "turned.tif", exif=tags, compression=compression)
    found = pixels_in(tmp_path)[0, 0]
    assert np.allclose(found * (65535 if dtype == "u2" else 1), upright)


@pytest.mark.parametrize("block", [b"x" * 16, b"II*\0\x08\0\0\0\x09\0\x12\x01\x03"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_exif_data_leaves_the_pixels(tmp_path, block):
    Image.new("L", (8, 8), 240).save(tmp_path / "a.jpg", exif=b"Exif\0\0" + block, dpi=(72, 72))
    assert (pixels_in(tmp_path) == 240).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "L", "I;16"])
def test_transparency_lies_on_white_in_a_pipeline_as_in_the_command(tmp_path, mode):
    image, path = Image.new("RGB", (4, 4), (20, 20, 20)), tmp_path / "a.png"
    image.putpixel((0, 0), (90, 90, 90))
    if mode.endswith("A"):
        (image := image.convert(mode)).putalpha(0)
        image.putpixel((0, 0), (90,) * (len(mode) - 1) + (255,))
        image.save(path)
    else:
        deep = Image.fromarray(np.array(image)[..., 0].astype("u2") * 257)
        image = {"I;16": deep, "P": image.quantize()}.get(mode) or image.convert(mode)
        image.save(path, transparency=image.getpixel((1, 1)))
    expected = np.full((4, 4), 255)
    expected[0, 0] = 90
    assert np.allclose(pixels_in(tmp_path) * (255 if mode == "I;16" else 1), expected)
    for item in (path, Image.open(path)):
        assert (ea.Compose([], torch.uint8)([item]).numpy() == expected).all()


@pytest.mark.slow
def test_importing_the_command_leaves_the_warning_filters_alone():
    code = "import warnings, exactaug._cli.commands; print(warnings.filters)"
    assert "DecompressionBomb" not in run_python("-c", code)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "augment", "expected"),
    [
        ([(48, 48)], "HorizontalFlip()", (48, 48)),
        ([(20, 50)], "HorizontalFlip()", (20, 50)),
        ([(48, 48), (40, 60)], "HorizontalFlip()", (32, 32)),
        ([(260, 260)], "HorizontalFlip()", (32, 32)),
        ([(48, 48), (40, 60)], "Crop(32, padding=1)", (32, 32)),
        ([(48, 48), (40, 60)], "CenterCrop(34)", (256, 256)),
    ],
)
def test_the_command_and_a_fit_read_files_at_one_size(run, sizes, augment, expected):
    random, files = np.random.default_rng(0), []
    for number in range(10):
        files.append(Path("pictures", str(number % 2), f"{number}.png"))
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        values = random.integers(0, 100, (*sizes[number % len(sizes)], 3), np.uint8)
        Image.fromarray(values + 100 * (number % 2)).save(files[-1])
    run("fit", "pictures", "--features", "patches", "--augment", augment, "--views", "2")
    fitted = ea.fit_linear(augment, files, np.arange(10) % 2, features="patches", views=2, ridge=1)
    shapes = {model.input_shape for model in (fitted, ea.LinearModel.load("model.safetensors"))}
    assert shapes == {(3, *expected)}
