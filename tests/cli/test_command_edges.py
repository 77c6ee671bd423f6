"""Deep pictures, damaged files, signals, permissions and unusual backbones."""

import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import exactaug as ea
from exactaug._core.files import write_atomically
from exactaug._data.dataset import Request
from exactaug._data.loading import load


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
    with pytest.raises(ea.InvalidFileError, match=r"01\.tif.*no fixed black and white"):
        ea.Resize(4)(["data/b/01.tif"])
    save_tiff("nan/0.tif", np.full((4, 4), np.nan, "f4"))
    assert "0.tif: it holds NaN" in run("predict", "model.safetensors", "nan", fails=True)


def test_counts_in_arrays_keep_their_unit_when_new_ones_are_small(run):
    counts = np.random.default_rng(0).integers(100, size=(20, 3, 3))
    counts[1::2] += 300
    np.savez("data.npz", x=counts, y=counts.sum((1, 2)) / 7)
    np.save("small.npy", counts[::2])
    run("fit", "data.npz")
    run("predict", "model.safetensors", "small.npy")
    assert np.allclose(pd.read_csv("predictions.csv").value, counts[::2].sum((1, 2)) / 7, rtol=0.01)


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


@pytest.mark.parametrize("name", ["x.npy", "data.npz"])
@pytest.mark.filterwarnings("ignore")
def test_any_damaged_byte_of_an_array_file_is_read_or_named(tmp_path, name):
    path, images = tmp_path / name, np.zeros((3, 2, 2), "u1")
    np.save(path, images) if name == "x.npy" else np.savez_compressed(path, x=images)
    clean, refused = path.read_bytes(), 0
    for place in range(len(clean)):
        path.write_bytes(clean[:place] + bytes([clean[place] ^ 1]) + clean[place + 1 :])
        try:
            pixels_in(path)
        except ea.ExactAugError:
            refused += 1
    assert refused > len(clean) / 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Brightness((0, 1e200))", "would overflow"),
        ("Rotate(Normal(0, 1e200))", "would overflow"),
        ("Compose([" * 95 + "HorizontalFlip()" + "])" * 95, "nested too deeply"),
    ],
)
def test_extreme_pipelines_are_refused_in_words(text, message):
    with pytest.raises(ea.ExactAugError, match=message):
        ea.fit_linear(ea.parse(text), torch.rand(9, 1, 3, 3), torch.arange(9) % 3)


def test_strengths_that_overflow_together_get_one_line(run):
    np.savez("data.npz", x=np.random.default_rng(0).random((9, 3, 3)), y=np.arange(9) % 3)
    text = ", ".join(["Brightness((0, 1e18))"] * 20)
    assert "overflow" in run("fit", "data.npz", "--augment", text, fails=True)


def test_a_report_on_large_pictures_leaves_out_the_fit_on_pixels(run, monkeypatch):
    monkeypatch.setattr("exactaug._cli.study._MOST_PIXELS_TO_FIT", 8)
    monkeypatch.setattr("exactaug._cli.report.page.render", lambda *_: "")
    np.savez("data.npz", x=np.random.default_rng(0).random((6, 3, 3)), y=np.arange(6) % 2)
    assert "No model was fitted" in run("report", "data.npz", "--augment", "HorizontalFlip()")


def test_ten_fixed_shifts_are_one():
    images = torch.rand(2, 1, 14, 14)
    found = ea.moments(", ".join(["Affine(translate_px=(1, 1))"] * 10), images).mean
    torch.testing.assert_close(found[..., 10:, 10:], images[..., :4, :4], check_dtype=False)


def test_an_unwritable_output_is_refused_before_the_data_is_read(run, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a mode would not stop root
    assert "Cannot write model.safetensors" in run("fit", "missing.npz", fails=True)


def test_rewriting_keeps_a_file_private(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    write_atomically(path, b"new")
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, b"new")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def signalled(tmp_path, hook, *arguments):
    """A fresh interpreter, in which `hook` runs first."""
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks" / "sitecustomize.py").write_text(
        f"import os, signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{hook}"
    )
    paths = os.pathsep.join([str(tmp_path / "hooks"), str(Path(ea.__file__).parents[1])])
    environment = {**os.environ, "PYTHONPATH": paths}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True
    )


def test_sigterm_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "model").write_text("old")
    hook = "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)"
    code = "from exactaug._core.files import write_atomically; write_atomically('model', b'new')"
    assert signalled(tmp_path, hook, "-c", code).returncode == -signal.SIGTERM
    assert sorted(os.listdir(tmp_path)) == ["hooks", "model"]
    assert (tmp_path / "model").read_text() == "old"


@pytest.mark.parametrize(
    "arguments", [("-m", "exactaug", "--help"), ("bin/exactaug",), ("bin/own",)]
)
def test_ctrl_c_during_the_imports_is_one_line_for_the_command_alone(tmp_path, arguments):
    (tmp_path / "bin").mkdir()
    for name in ("exactaug", "own"):
        (tmp_path / "bin" / name).write_text("from exactaug._cli.commands import main")
    hook = (
        "sys.addaudithook(lambda event, what: event == 'import' and what[0] == 'torch' "
        "and signal.raise_signal(signal.SIGINT))"
    )
    done = signalled(tmp_path, hook, *arguments)
    if arguments == ("bin/own",):
        assert done.stderr.endswith("KeyboardInterrupt\n")
    else:
        assert (done.returncode, done.stderr) == (130, "exactaug: Interrupted.\n")


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"img_size": (32, 48)}, (3, 32, 48)),
        ({"img_size": 32, "in_chans": 1}, (1, 32, 32)),
    ],
)
def test_a_backbone_whose_sizes_are_in_its_settings_alone(run, options, shape):
    import timm
    from timm.models._hub import save_for_hf

    sizes = {"depth": 1, "embed_dim": 12}
    network = timm.create_model("vit_tiny_patch16_224", **sizes, **options).eval()
    save_for_hf(network, "net", safe_serialization=True)
    config = json.loads(Path("net/config.json").read_text())
    Path("net/config.json").write_text(json.dumps(config | {"model_args": sizes}))
    backbone, images = ea.Backbone("net", classifier=True), torch.rand(2, *shape)
    expected = network((images - backbone.mean) / backbone.std)
    torch.testing.assert_close(backbone(images), expected)

    np.savez(
        "data.npz", x=np.random.default_rng(0).random((10, *shape[1:], 3)), y=np.arange(10) % 2
    )
    run("fit", "data.npz", "--backbone", "net")
    assert ea.LinearModel.load("model.safetensors").input_shape == (3, *shape[1:])

    Path("net/model.safetensors").unlink()
    torch.save(network.state_dict(), "net/pytorch_model.bin")
    with pytest.raises(ea.InvalidFileError, match=r"no model\.safetensors"):
        ea.Backbone("net")


def test_swin_weights_in_their_published_layout(tmp_path):
    import timm
    from safetensors.torch import load_file, save_file
    from timm.models._hub import save_for_hf

    sizes = {"img_size": 56, "embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1)}
    network = timm.create_model("swin_tiny_patch4_window7_224", **sizes).eval()
    save_for_hf(network, tmp_path, model_args=sizes, safe_serialization=True)
    index = {"layers.0.blocks.0.attn.relative_position_index": torch.zeros(49, 49)}
    save_file(load_file(path := tmp_path / "model.safetensors") | index, tmp_path / "new")
    (tmp_path / "new").replace(path)
    backbone, images = ea.Backbone(tmp_path, classifier=True), torch.rand(2, 3, 56, 56)
    torch.testing.assert_close(backbone(images), network((images - backbone.mean) / backbone.std))
