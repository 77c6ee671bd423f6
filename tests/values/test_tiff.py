"""TIFF files as tifffile writes them, in pipelines, the cache and fits."""

import io
import itertools
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from support import recent_torch
from support.backbones import write_backbone
from torch.testing import assert_close

import exactaug as ea

WHITES = {"uint8": 255, "uint16": 65535}
AS_FLOATS = ea.Compose([], torch.float32)


def bands(count, dtype="uint16", sides=(20, 34), seed=0):
    values = np.random.default_rng(seed).random((count, *sides))
    if np.dtype(dtype).kind == "f":
        return (values * 200 - 80).astype(dtype)
    least, most = max(np.iinfo(dtype).min, -(2**20)), min(np.iinfo(dtype).max, 2**20)
    return (least + values * (most - least)).astype(dtype)


def written(planes, layout="contig", **options):
    values = planes.transpose(1, 2, 0) if layout == "contig" else planes
    options = {"photometric": "minisblack", "planarconfig": layout} | options
    if len(planes) == 1:
        values, options = planes[0], options | {"planarconfig": None}
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def working(planes):
    return torch.from_numpy(planes.astype(np.float32)) / WHITES.get(planes.dtype.name, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype",
    ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"],
)
def test_every_depth_layout_and_number_of_bands(dtype):
    options = itertools.product((1, 2, 3, 4, 13), ("contig", "separate"), (None, (16, 16)), "<>")
    for count, layout, tile, order in options:
        planes = bands(count, dtype)
        file = written(planes, layout, tile=tile, byteorder=order, bigtiff=bool(tile))
        expected = working(planes)
        if (count, dtype) == (1, "uint8"):  # which is a picture, and so RGB
            expected = expected.expand(3, -1, -1)
        assert_close(AS_FLOATS(file), expected)
        assert ea.HorizontalFlip()(file).dtype == (
            torch.uint8 if dtype == "uint8" else torch.float32
        )


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "lzma", "packbits", "lerc"])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_the_usual_compressions(compression, dtype):
    planes = bands(5, dtype)
    predictor = compression in ("lzw", "zlib", "zstd")
    file = written(planes, "separate", compression=compression, predictor=predictor, rowsperstrip=7)
    assert_close(AS_FLOATS(file), working(planes))


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ((0, 1, 2), {}),
        ((1, 2, 0), {}),
        ((0, 1, 2), {"imagej": True, "metadata": {"axes": "CYX"}}),
        ((0, 1, 2), {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_bands_that_lie_on_pages(axes, options):
    planes = bands(6)
    tifffile.imwrite(file := io.BytesIO(), planes.transpose(axes), **options)
    assert_close(AS_FLOATS(file.getvalue()), working(planes))


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"metadata": {"axes": "TYX"}},
    ],
)
def test_a_stack_is_refused(options):
    tifffile.imwrite(file := io.BytesIO(), bands(6), **options)
    with pytest.raises(ea.InvalidFileError, match="stack"):
        AS_FLOATS(file.getvalue())


def test_overviews_and_masks_are_no_further_pictures():
    planes = bands(3)
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(planes, photometric="rgb", metadata=None)
        writer.write(planes[0] > 9, photometric="mask", subfiletype=4, metadata=None)
        writer.write(planes[:, ::2, ::2], photometric="rgb", subfiletype=1, metadata=None)
    assert_close(AS_FLOATS(file.getvalue()), working(planes))


@pytest.mark.parametrize("turn", range(1, 9))
def test_the_orientation_is_pillows(turn):
    planes = bands(3, "uint8")
    file = written(planes, photometric="rgb", extratags=[(274, "H", 1, turn)])
    expected = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert np.array_equal(ea.Compose([])(file).permute(1, 2, 0), expected)


@pytest.mark.parametrize("dtype", WHITES)
def test_only_a_true_alpha_band_is_blended(dtype):
    planes, white = bands(4, dtype), WHITES[dtype]
    marked = {"photometric": "rgb", "extrasamples": ["unassalpha"]}
    assert_close(AS_FLOATS(written(planes, **marked)), working(planes))

    planes[3, :5], planes[3, 6:] = 0, white
    colours, alpha = working(planes).split(3)
    found = AS_FLOATS(written(planes, **marked))
    assert_close(found, colours * alpha + 1 - alpha, rtol=0, atol=0.51 / white)

    keys = (34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 1))
    for options in (marked | {"extratags": [keys]}, marked | {"extrasamples": ["unspecified"]}):
        assert_close(AS_FLOATS(written(planes, **options)), working(planes))


@pytest.mark.parametrize("mode", ["P", "1", "CMYK", "YCbCr"])
def test_colours_that_need_converting_are_pillows(mode):
    image = Image.fromarray(bands(3, "uint8").transpose(1, 2, 0)).convert(mode)
    image.save(file := io.BytesIO(), "TIFF", compression="jpeg" if mode == "YCbCr" else "raw")
    expected = np.array(Image.open(file).convert("RGB"))
    assert np.array_equal(ea.Compose([])(file.getvalue()).permute(1, 2, 0), expected)


def test_the_result_is_in_the_dtype_and_the_units_that_are_stated():
    planes = bands(13)
    file = written(planes)
    assert np.array_equal(ea.Compose([], torch.uint16)(file), planes)
    assert np.array_equal(ea.Compose([], value_range=(0, 10000))(file), planes.astype(np.float32))
    found = ea.Compose([ea.Normalize(1400, 600)], value_range=(0, 10000))(file)
    assert_close(found, (torch.from_numpy(planes).float() - 1400) / 600)


def test_a_deep_grey_png_comes_as_floats_and_a_photograph_as_bytes():
    grey, colour = bands(1), bands(3)
    found = ea.Compose([])(imagecodecs.png_encode(grey[0]))
    assert_close(found, working(grey).expand(3, -1, -1))
    photograph = imagecodecs.png_encode(np.ascontiguousarray(colour.transpose(1, 2, 0)))
    assert np.array_equal(ea.Compose([])(photograph), (colour / 257).round())
    assert_close(AS_FLOATS(photograph), working(colour))


def test_files_of_unlike_units_are_refused():
    unsigned, signed, floats = (written(bands(2, each)) for each in ("uint16", "int16", "float32"))
    with pytest.raises(ea.DimensionMismatchError, match="alike"):
        AS_FLOATS([unsigned, signed])
    with pytest.raises(ea.DimensionMismatchError, match="one value_range"):
        ea.Compose([], value_range=(0, 9000))([unsigned, floats])


def test_masks_and_aligned_files_keep_their_values():
    classes, depths = bands(1, "uint32"), bands(2, "int16")
    _, aligned, masks = ea.HorizontalFlip(1)(
        [written(bands(5))], aligned=[written(depths)], masks=[written(classes)]
    )
    assert np.array_equal(masks.numpy(), classes[..., ::-1])
    assert np.array_equal(aligned[0], depths[..., ::-1].astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("shorter_side", [None, 10])
def test_the_cache_gives_what_decoding_gives(dtype, shorter_side, tmp_path, monkeypatch):
    path = tmp_path / "tile.tif"
    path.write_bytes(written(bands(5, dtype), "separate"))
    cache = ea.PixelCache(tmp_path, shorter_side)
    expected = ea.Compose([ea.Resize(shorter_side or 20)], torch.float32)([path])
    first = AS_FLOATS([path], cache=cache)
    monkeypatch.setattr(tifffile, "TiffFile", None)
    assert torch.equal(AS_FLOATS([path], cache=cache), first)
    assert_close(
        first, expected, rtol=1e-4, atol=1.01 / WHITES.get(dtype, 1) * (dtype != "float32") + 1e-4
    )


@pytest.mark.parametrize("tags", [{256: 60000, 257: 60000}, {256: 9000, 257: 9000}, {322: 2**30}])
def test_a_stated_size_past_the_limit_is_refused_before_unpacking(tags, tmp_path):
    path = tmp_path / "huge.tif"
    path.write_bytes(written(bands(13), tile=(16, 16), metadata=None))
    with tifffile.TiffFile(path, mode="r+b") as file:
        for code, value in tags.items():
            file.pages[0].tags[code].overwrite(value, dtype="I")
    with pytest.raises(ea.TooLargeError, match=r"huge\.tif"):
        AS_FLOATS([path])


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
def test_a_damaged_file_gets_the_usual_error(compression, tmp_path):
    whole, path = written(bands(4), compression=compression), tmp_path / "cut.tif"
    for length in (4, 9, 100, len(whole) // 2, len(whole) - 5):
        path.write_bytes(whole[:length])
        with pytest.raises(ea.InvalidFileError, match=r"cut\.tif") as error:
            AS_FLOATS([path])
        assert error.value.path == path


def tiles(folder, count=24):
    """Two classes, which differ in the fifth band alone."""
    paths, labels = [], torch.arange(count) % 2
    for number, label in enumerate(labels.tolist()):
        planes = 1000 + bands(6, sides=(8, 8), seed=number) // 32
        planes[4] += 900 * label
        paths.append(folder / f"class{label}" / f"{number}.tif")
        paths[-1].parent.mkdir(exist_ok=True, parents=True)
        paths[-1].write_bytes(written(planes))
    return paths, labels


RANGED = "Compose([Translate(1, fill=1000), GaussianNoise(0.01)], value_range=(1000, 5000))"


@pytest.mark.slow
def test_a_fit_within_a_range_is_that_of_the_intensities(tmp_path):
    paths, labels = tiles(tmp_path)
    counts = ea.Compose([], torch.uint16)(paths)
    intensities = (counts.float() - 1000) / 4000
    expected = ea.fit_linear("Translate(1), GaussianNoise(0.01)", intensities, labels, ridge=0.1)
    stream = zip(counts.split(12), labels.split(12), strict=True)
    for images, targets in (
        (paths, labels),
        (counts, labels),
        (counts.float(), labels),
        (stream, None),
    ):
        ea.fit_linear(RANGED, images, targets, ridge=0.1).save(tmp_path / "model")
        model = ea.LinearModel.load(tmp_path / "model")
        assert repr(model.aug) == RANGED
        assert_close(
            model.aug(counts, generator=torch.Generator()),
            ea.parse(RANGED)(counts, generator=torch.Generator()),
        )
        for given in (paths, counts, counts.numpy()):
            assert_close(model.predict(given), expected.predict(intensities), rtol=0, atol=1e-4)
        found, views = model.predict(counts, views=4), expected.predict(intensities, views=4)
        assert_close(found, views, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_tune_gives_a_pipeline_and_a_model_for_the_datas_own_units(tmp_path):
    paths, labels = tiles(tmp_path, 40)
    counts = ea.Compose([], torch.uint16)(paths)
    found = ea.tune(counts, labels, space=RANGED, features="pixels")
    assert found.augmentation.value_range == found.for_networks.value_range == (1000, 5000)
    assert found.augmentation(counts).float().mean() > 1000
    assert torch.equal(found.model.predict(paths).argmax(1), labels)


@pytest.mark.slow
@recent_torch
@pytest.mark.parametrize("options", [[], ["--augment", RANGED]])
def test_the_command_fits_bands_and_stores_their_range(options, tmp_path, run):
    paths, labels = tiles(tmp_path / "tiles")
    model, figures = tmp_path / "model.safetensors", tmp_path / "figures.json"
    run(
        "fit",
        tmp_path / "tiles",
        "--out",
        model,
        "--json",
        figures,
        "--features",
        "pixels",
        *options,
    )
    found = json.loads(figures.read_text())
    assert found["shape"] == [6, 8, 8]
    assert found["cv_accuracy"] > 0.9
    loaded = ea.LinearModel.load(model)
    assert loaded.value_range == ([1000, 5000] if options else [0, 65535])
    for given in (paths, ea.Compose([], torch.uint16)(paths)):
        assert torch.equal(loaded.predict(given).argmax(1), labels)
    assert "100" in run(
        "predict", model, tmp_path / "tiles", "--out", tmp_path / "p.csv", "--views", 2
    )
    run("report", tmp_path / "tiles", "--model", model, "--out", tmp_path / "report.html")
    run("export", model, "--out", tmp_path / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["files", "an array", "the library"])
def test_a_narrow_range_is_stretched_for_a_backbone_in_spite_of_dead_pixels(source, tmp_path, run):
    (tmp_path / "net").mkdir()
    backbone = str(write_backbone(tmp_path / "net"))
    labels = np.arange(12) % 2
    frames = 7500 + bands(12, sides=(40, 40)) // 2200 + 9 * labels[:, None, None].astype("u2")
    frames[:, 0, :2] = 0, 65535
    paths = [tmp_path / "frames" / f"class{at % 2}" / f"{at}.tif" for at in range(12)]
    for path, frame in zip(paths, frames, strict=True):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(written(frame[None]))
    np.savez(tmp_path / "frames.npz", x_train=frames, y_train=labels)
    if source == "the library":
        with pytest.warns(UserWarning, match="from 7500 to 7538"):
            ea.fit_linear(None, paths, labels, features=backbone).save(tmp_path / "model")
    else:
        data = tmp_path / ("frames" if source == "files" else "frames.npz")
        said = run("fit", data, "--backbone", backbone, "--out", tmp_path / "model")
        assert "from 7500 to 7538" in said
    model = ea.LinearModel.load(tmp_path / "model")
    assert model.value_range == [7500, 7538]
    assert model.predict(paths).argmax(1).tolist() == labels.tolist()
