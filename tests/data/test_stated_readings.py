"""Each guess rests on the values, is said aloud, and has an option that overrules it."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image
from sklearn import datasets

import exactaug as ea
from exactaug._data.dataset import LetterCase, Request
from exactaug._data.loading import load

pytestmark = pytest.mark.on_pixels


def measurements(count=60):
    return pd.DataFrame(np.random.default_rng(0).normal(10, 2, (count, 3)), columns=[*"uvw"])


@pytest.fixture
def read(tmp_path):
    def saved_and_read(frame, **request):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load(tmp_path / "t.csv", Request(needs_labels=True, **request))

    return saved_and_read


@pytest.mark.parametrize(
    ("labels", "request_", "classes", "option"),
    [
        (["WT", "het", "null"], {}, "WT het null", "--missing null"),
        (["WT", "het", "null"], {"missing": ["NULL"]}, "WT het", "--missing"),
        (["WT"] * 10 + ["het"] * 9 + ["null"], {}, "WT het", "--missing"),
        (["WT"] * 10 + ["het"] * 9 + ["?"], {"missing": ["het"]}, "? WT", "--missing"),
        (["AABB", "AaBb", "aabb", "AAbb"], {}, "AABB AAbb AaBb aabb", "--letter-case ignore"),
        (["Wax", "wax", "het"], {}, "Wax het wax", "--letter-case ignore"),
        (["Wax", "wax", "het"], {"letter_case": LetterCase.ignore}, "Wax het", "one class"),
        (["Cat", "cat", "dog", "dog"], {}, "Cat dog", "--letter-case keep"),
        (["Cat", "cat", "Dog", "dog"], {}, "Cat Dog", "--letter-case keep"),
        (["Cat", "cat", "dog", "dog"], {"letter_case": LetterCase.keep}, "Cat cat dog", "target"),
    ],
)
def test_a_word_or_a_case_that_fills_a_class_is_one(read, labels, request_, classes, option):
    dataset = read(measurements().assign(label=np.resize(labels, 60)), **request_)
    assert dataset.classes == classes.split()
    assert any(option in note for note in dataset.notes)


def test_a_stated_number_stands_for_no_amount(read):
    frame = measurements().assign(y=[-999, *np.linspace(0, 1, 59)])
    assert read(frame, missing=["-999"]).train.names == list(range(1, 60))


def test_a_measurement_is_no_identifier_and_keep_is_final(read):
    frame = measurements().assign(label=[*"ab"] * 30, batch_id=np.arange(60) % 4)
    frame = frame.rename(columns={"u": "ID/IG", "v": "tube ID"})
    assert read(frame).columns == ["ID/IG", "tube ID", "w"]
    assert read(frame, keep=["Batch_id"]).columns == ["ID/IG", "tube ID", "w", "batch_id"]
    assert read(frame, span="w:batch_id", targets=["label"]).columns == ["w", "batch_id"]
    with pytest.raises(ea.InvalidArgumentError, match="is a target"):
        read(frame, keep=["label"], targets=["label"])


@pytest.mark.parametrize(
    "statistics", [["sum"], ["mean", "std", "min", "max"], ["count", "min", "sum"]]
)
@pytest.mark.parametrize("is_named", [False, True])
def test_rows_that_sum_up_the_others_are_no_samples(read, statistics, is_named):
    frame = measurements().rename(columns={"w": "y"})
    whole = pd.concat([frame, frame.agg(statistics).round(2)])
    if is_named:
        whole.insert(0, "plot", [f"plot {at}" for at in range(60)] + statistics)
    dataset = read(whole)
    assert dataset.train.names == list(range(60))
    assert [each.name for each in dataset.left_out] == list(range(60, len(whole)))
    assert len(read(whole, keep_all=True).train) == len(whole)


def test_subtotals_and_a_grand_total_are_no_samples(read):
    frame = measurements(12).round().rename(columns={"w": "y"})
    parts = [
        frame[:6],
        frame[:6].agg(["sum"]),
        frame[6:],
        frame[6:].agg(["sum"]),
        frame.agg(["sum"]),
    ]
    whole = pd.concat(parts).reset_index(names="plot").replace("sum", "Total")
    assert [each.name for each in read(whole).left_out] == [6, 13, 14]


def test_a_mean_and_a_spread_under_each_class_are_no_samples(read):
    parts = [measurements()[start : start + 20] for start in (0, 20, 40)]
    whole = pd.concat([each for part in parts for each in (part, part.agg(["mean", "std"]))])
    whole = whole.reset_index(names="id").assign(label=np.repeat([*"abc"], 22))
    assert [each.name for each in read(whole).left_out] == [20, 21, 42, 43, 64, 65]


def test_an_average_sample_is_no_summary_and_neither_are_sparse_counts(read):
    random = np.random.default_rng(0)
    grades = random.integers(3, size=90)
    scores = pd.DataFrame(4 * grades[:, None] + random.binomial(1, 0.2, (90, 5))).add_prefix("q")
    scores.insert(0, "label", np.array(["poor", "average", "good"])[grades])
    counts = pd.DataFrame(9 * random.binomial(1, 0.02, (90, 60))).add_prefix("word")
    assert len(read(scores).train) == len(read(counts.assign(label=grades)).train) == 90


def test_an_amount_that_few_rows_have_is_not_filled_down(read):
    amounts = [str(at * at + 50) * (at % 5 == 0) for at in range(60)]
    assert read(measurements().assign(y=amounts)).train.names == list(range(0, 60, 5))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iris", "wine", "diabetes", "digits", "breast_cancer"])
def test_public_tables_lose_no_row_and_no_column(read, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    dataset = read(frame)
    assert (len(dataset.train), dataset.columns) == (len(frame), list(frame)[:-1])
    assert not dataset.grouped_by


def test_merged_cells_hold_for_all_their_rows(read, tmp_path):
    labels, frame = np.repeat([*"ABA"], 20), measurements()
    sheet = (book := openpyxl.Workbook()).active
    sheet.append([])
    for row in [["label", *frame], *zip(labels, *frame.values.T, strict=True)]:
        sheet.append([None, *row])
    for top in (3, 23, 43):
        sheet.merge_cells(f"B{top}:B{top + 19}")
    book.save(tmp_path / "t.xlsx")
    assert load(tmp_path / "t.xlsx", Request()).train.labels.tolist() == [*(labels == "B")]
    exported = frame.assign(label=[f"kind {at // 20}" * (at % 20 == 0) for at in range(60)])
    assert read(exported).train.labels.tolist() == np.arange(3).repeat(20).tolist()
    assert len(read(exported, missing=[""]).train) == 3


def test_a_column_for_each_class_gives_the_classes(read, run, tmp_path):
    labels = np.arange(60) % 3
    marks = pd.DataFrame(np.eye(3)[labels], columns=["ash", "elm", "oak"])
    dataset = read(measurements().add(9 * np.eye(3)[labels]).join(marks))
    assert (dataset.classes, dataset.columns) == ([*marks], [*"uvw"])
    assert dataset.train.labels.tolist() == labels.tolist()
    run("fit", tmp_path / "t.csv", "--out", tmp_path / "model")
    assert "100.0%" in run("predict", tmp_path / "model", tmp_path / "t.csv")
    assert load(tmp_path / "t.csv", Request(targets=[*marks])).is_regression


@pytest.mark.parametrize(
    ("picture", "mask"),
    [("{}.png", "{}_mask.png"), ("img_{}.jpg", "seg_{}.jpg"), ("images/{}.png", "masks/{}.png")],
)
def test_masks_beside_their_pictures_are_no_samples(picture, mask, tmp_path):
    random = np.random.default_rng(0)
    for number in range(8):
        outline = np.pad(np.full((16, 8 + number), 255, np.uint8), ((8, 40), (8, 48 - number)))
        for name, pixels in (
            (picture, random.integers(256, size=(64, 64), dtype="u1")),
            (mask, outline),
        ):
            path = tmp_path / "ab"[number % 2] / name.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, quality=95)
    dataset = load(tmp_path, Request())
    assert dataset.train.names == sorted(f"{'ab'[n % 2]}/{picture.format(n)}" for n in range(8))
    assert [each.reason for each in dataset.left_out] == ["a mask"] * 8
    assert len(load(tmp_path, Request(keep_all=True)).train) == 16
    if "/" not in mask:
        files = [name.format(number) for name in (picture, mask) for number in range(8)]
        pd.DataFrame({"file": files, "kind": [*"xy"] * 8}).to_csv(tmp_path / "l.csv", index=False)
        assert len(load(tmp_path, Request(labels=tmp_path / "l.csv")).train) == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "shape"), [([], (1, 14, 72)), (["--size", "8x24"], (1, 8, 24))]
)
def test_a_long_picture_is_fitted_whole(options, shape, run, tmp_path):
    paths = []
    for number in range(12):
        strip = np.random.default_rng(number).normal(100, 9, (40, 195 + number))
        strip[:, 5:25] += 100 * (number % 2)
        paths.append(tmp_path / "p" / "ab"[number % 2] / f"{number}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(strip.astype(np.uint8)).save(paths[-1])
    assert "100.0%" in run("fit", tmp_path / "p", "--out", tmp_path / "model", *options)
    for model in (ea.LinearModel.load(tmp_path / "model"), ea.fit_linear(None, paths, [0, 1] * 6)):
        assert np.abs(model.predict(paths).numpy() - np.tile(np.eye(2), (6, 1))).max() < 0.1
    assert ea.LinearModel.load(tmp_path / "model").input_shape == shape


def test_a_rows_shape_header_and_scale_can_be_stated(run, tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(20, 64))
    pd.DataFrame(rows).assign(y=[0, 1] * 10).to_csv(tmp_path / "t.csv", index=False)
    assert "--shape changes" in run("fit", tmp_path / "t.csv")
    for options, shape in (
        (["--shape", "1x64", "--standardise"], (1, 1, 64)),
        (["--shape", "4x16"], (1, 4, 16)),
    ):
        run("fit", tmp_path / "t.csv", "--out", tmp_path / "model", *options)
        assert ea.LinearModel.load(tmp_path / "model").input_shape == shape
    assert len(load(tmp_path / "t.csv", Request(header=False, span="1:64")).train) == 21
