"""Folders and arrays as people have them."""

import gzip
import struct
import unicodedata

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import shared

import exactaug as ea
from exactaug._data.dataset import Request
from exactaug._data.loading import load

pytestmark = pytest.mark.on_pixels

PIXELS = np.random.default_rng(0).integers(256, size=(6, 3, 8, 10), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2], np.uint8)


def read(path, **request):
    """The training images in their stored order, their classes' names, and the data set."""
    dataset = load(path, Request(**request))
    dataset.train.order.sort()
    images, labels = dataset.train.whole()
    return images.numpy(), dataset.classes and [dataset.classes[i] for i in labels], dataset


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": PIXELS, "y_train": LABELS},
        {"X_Train": PIXELS.transpose(0, 2, 3, 1), "Y_Train": LABELS[:, None]},
        {"images": PIXELS.astype(np.int64), "labels": np.eye(3)[LABELS]},
        {"train_data": PIXELS.astype(">f4"), "train_targets": LABELS.astype(float)},
        {"arr_0": np.asfortranarray(PIXELS), "arr_1": LABELS.astype(str)},
    ],
)
def test_arrays_in_every_spelling(tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    (tmp_path / "folder").mkdir()
    for name, array in zip(("x", "y"), arrays.values(), strict=True):
        np.save(tmp_path / "folder" / f"{name}.npy", array)
    for path in ("data.npz", "folder", "folder/x.npy"):
        images, names, _ = read(tmp_path / path)
        assert (images == PIXELS).all()
        assert names == list("012012")


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_the_four_idx_files(tmp_path, suffix, pack):
    for split, rows in (("train", slice(4)), ("t10k", slice(4, 6))):
        (tmp_path / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(PIXELS[rows, 0])))
        (tmp_path / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS[rows])))
    images, names, dataset = read(tmp_path)
    assert (images == PIXELS[:4, :1]).all()
    assert (names, dataset.test.labels.tolist()) == (list("0120"), [1, 2])


def test_an_ambiguous_channel_order_is_asked_for(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS[..., :3])
    with pytest.raises(ea.ExactAugError, match=r"ambiguous.*--channels"):
        read(tmp_path / "x.npy")
    assert read(tmp_path / "x.npy", channels="last")[0].shape == (6, 3, 3, 8)


def test_pickles_and_huge_headers_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}, {}]))
    with pytest.raises(ea.ExactAugError, match="never loaded"):
        read(tmp_path / "objects.npz")
    (tmp_path / "images-idx3-ubyte").write_bytes(struct.pack(">HBB3I", 0, 8, 3, 2**31, 999, 999))
    with pytest.raises(ea.TooLargeError, match="limit"):
        read(tmp_path / "images-idx3-ubyte")


def test_every_encoding_of_a_picture_gives_its_pixels(tmp_path):
    grey = Image.fromarray(PIXELS[0, 0])
    grey.save(tmp_path / "a grey é.PNG")
    grey.convert("RGB").save(tmp_path / "colour.BMP")
    grey.convert("RGBA").save(tmp_path / "alpha.webp", lossless=True)
    grey.convert("P").save(tmp_path / "palette.gif")
    grey.convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(PIXELS[0, 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for litter in (".DS_Store", "._deep.png", "Thumbs.db", "LICENSE.txt"):
        (tmp_path / litter).write_bytes(b"litter")
    images = read(tmp_path)[0]
    assert images.shape == (6, 3, 8, 10)
    assert (images == PIXELS[0, 0]).all()


def test_splits_and_classes_of_a_folder(tmp_path):
    rose = unicodedata.normalize("NFD", "rosé")
    for name in (
        f"Train/{rose}/1",
        f"Train/{rose}/more/2",
        "Train/tulip/3",
        "val/Tulip/4",
        "val/rosé/5",
    ):
        (tmp_path / "archive" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4)).save(tmp_path / "archive" / f"{name}.png")
    _, names, dataset = read(tmp_path)
    assert (names, dataset.test.labels.tolist()) == (["rosé", "rosé", "tulip"], [1, 0])


@pytest.mark.parametrize(
    ("folders", "classes", "tested"),
    [
        ("training_set/a training_set/b test_set/a", "a b", 1),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b seg_pred", "a b", 1),
        ("TrainImages/a TrainImages/b Validation_Data/a Validation_Data/b", "a b", 2),
        ("train/a train/b test val/a", "a b", 1),
        ("bus car freight_train test_tube", "bus car freight_train test_tube", 0),
    ],
)
def test_split_folders_by_other_names(tmp_path, folders, classes, tested):
    for folder in folders.split():
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(PIXELS[0, 0]).save(tmp_path / folder / "0.png")
    _, names, dataset = read(tmp_path)
    assert (names, len(dataset.test or ())) == (classes.split(), tested)


def test_all_of_pngsuite_loads():
    assert len(read(shared("pngsuite"), size=32)[0]) == 161
    shallow, deep = (read(shared("pngsuite") / f"basn0g{bits}.png")[0] for bits in ("08", "16"))
    assert len(np.unique(shallow)) == 256
    assert len(np.unique(deep)) > 200  # scaled, where clipping would leave a few


def test_the_eight_exif_orientations_give_one_picture():
    images = read(shared("exif_orientation"), size=64)[0].astype(float)
    assert len(images) == 8
    # Each file also shows its own number.
    assert np.median(np.abs(images - images[0]), axis=(1, 2, 3)).max() <= 1
    assert np.median(np.abs(images[0] - images[0, ..., ::-1])) > 10


def test_counts_in_arrays_keep_their_unit_when_new_ones_are_small(run):
    counts = np.random.default_rng(0).integers(100, size=(20, 3, 3))
    counts[1::2] += 300
    np.savez("data.npz", x=counts, y=counts.sum((1, 2)) / 7)
    np.save("small.npy", counts[::2])
    run("fit", "data.npz")
    run("predict", "model.safetensors", "small.npy")
    assert np.allclose(pd.read_csv("predictions.csv").value, counts[::2].sum((1, 2)) / 7, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x.npy", "data.npz"])
@pytest.mark.filterwarnings("ignore")
def test_any_damaged_byte_of_an_array_file_is_read_or_named(tmp_path, name):
    path, images = tmp_path / name, np.zeros((3, 2, 2), "u1")
    np.save(path, images) if name == "x.npy" else np.savez_compressed(path, x=images)
    clean, refused = path.read_bytes(), 0
    for place in range(len(clean)):
        path.write_bytes(clean[:place] + bytes([clean[place] ^ 1]) + clean[place + 1 :])
        try:
            read(path)
        except ea.ExactAugError:
            refused += 1
    assert refused > len(clean) / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "most", "fitted", "given"),
    [
        ((5,), 4000, "u2", "f4"),
        ((5,), 200, "f8", "u2"),
        ((5,), 4000, "f4", "u1"),
        ((2, 2), 4000, "u2", "i8"),
        ((2, 2), 200, "u1", "u2"),
        ((2, 2), 4000, "i4", "u1"),
    ],
)
def test_the_same_numbers_in_another_type_get_the_same_answers(run, shape, most, fitted, given):
    values = np.random.default_rng(0).integers(most, size=(20, *shape))
    np.savez("data.npz", x=values.astype(fitted), y=values.reshape(20, -1).sum(1) / 7)
    np.save("new.npy", (new := values % 200).astype(given))
    run("fit", "data.npz")
    run("predict", "model.safetensors", "new.npy")
    expected = new.reshape(20, -1).sum(1) / 7
    np.testing.assert_allclose(pd.read_csv("predictions.csv").value, expected, rtol=1e-3)


def test_bytes_and_fractions_are_the_same_intensities(tmp_path):
    for train, test in ((PIXELS, PIXELS / 255), (PIXELS / 255, PIXELS)):
        np.savez(tmp_path / "data.npz", x_train=train, y_train=LABELS, x_test=test, y_test=LABELS)
        images, _, dataset = read(tmp_path / "data.npz")
        assert (images == train).all()
        assert (dataset.test.whole().images.numpy() == test).all()


@pytest.mark.parametrize(
    ("labels", "are_amounts"),
    [
        (np.arange(6) * 7.0 + 300, True),
        (np.arange(6) * 7 + 300, True),
        (np.arange(6), False),
        (np.arange(6) % 3 * 10.0, False),
    ],
)
def test_whole_numbers_in_an_array_are_classes_if_they_repeat(tmp_path, labels, are_amounts):
    np.savez(tmp_path / "data.npz", x=PIXELS, y=labels)
    assert load(tmp_path / "data.npz", Request()).is_regression == are_amounts
