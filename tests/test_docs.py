"""The manual's examples, and the scripts in examples/, run."""

import re
import runpy
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from support import RESNET, ROOT, digits, recent_torch, shared

from exactaug._cli.commands import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def pages_with(language):
    fence = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    found = {page.name: "\n".join(fence.findall(page.read_text("utf-8"))) for page in PAGES}
    return [pytest.param(code, id=name) for name, code in found.items() if code]


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text())
    assert sorted(ROOT / "docs" / name for name in listed) == PAGES[1:]


@pytest.mark.slow
@pytest.mark.parametrize("code", pages_with("python"))
def test_python_examples(code, tmp_path, monkeypatch, request):
    if RESNET in code:
        request.getfixturevalue("resnet_folder")
    monkeypatch.chdir(tmp_path)
    if 'ImageFolder("photos"' in code and "mkdir" not in code:
        for row, image in enumerate(load_sample_images().images):
            Path("photos", str(row)).mkdir(parents=True)
            Image.fromarray(image).save(f"photos/{row}/picture.jpg")
    one_rank = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "RANK": "0", "WORLD_SIZE": "1"}
    for name, value in one_rank.items():
        monkeypatch.setenv(name, value)
    with warnings.catch_warnings(action="error", category=UserWarning):
        exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("code", pages_with("sh"))
def test_shell_examples(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for row, (image, label) in enumerate(zip(*digits(30), strict=True)):
        for folder in (Path("photos", str(int(label))), Path("new-photos")):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray((image[0] * 255).byte().numpy()).resize((24, 24)).save(
                folder / f"{row}.png"
            )
    for program, *arguments in filter(
        None, (shlex.split(line, True) for line in code.splitlines())
    ):
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        elif arguments[0] != "export" or not recent_torch.args[0]:
            assert (program, main(arguments)) == ("exactaug", 0)


@pytest.mark.slow
def test_the_mnist_example_learns(tmp_path):
    data = np.load(shared("mnist.npz"))
    np.savez(tmp_path / "some.npz", **{name: data[name][:6000] for name in data})
    example = runpy.run_path(str(ROOT / "examples" / "train_mnist.py"))
    assert min(example["main"](tmp_path / "some.npz", epochs=2)) > 0.8


@pytest.mark.slow
def test_the_spectra_example_gains():
    plain, augmented = runpy.run_path(str(ROOT / "examples" / "spectra.py"))["main"]()
    assert augmented > plain + 0.03


@pytest.mark.slow
def test_the_example_of_rows_skips_the_broken_file_and_keeps_the_grey_one(tmp_path):
    pytest.importorskip("datasets")
    example = runpy.run_path(str(ROOT / "examples" / "train_rows.py"))
    assert example["main"](shared("flowers"), 2, 32, 1, tmp_path / "preview.png") == [11, 11]
    assert Image.open(tmp_path / "preview.png").width > 4 * 32


@pytest.mark.slow
def test_the_self_supervised_example_learns_with_both_methods(tmp_path):
    for number, image in enumerate(digits(8)[0]):
        (tmp_path / "all").mkdir(exist_ok=True)
        Image.fromarray((image[0] * 255).byte().numpy()).save(tmp_path / "all" / f"{number}.png")
    main = runpy.run_path(str(ROOT / "examples" / "self_supervised.py"))["main"]
    losses = main(tmp_path, "test_resnet", 28, steps=12, batch=8, workers=0, cache=None)
    assert [np.mean(each[-4:]) < np.mean(each[:4]) for each in losses.values()] == [True, True]


@pytest.mark.slow
def test_coco_trains_mask_rcnn_and_the_true_boxes_come_back_perfect(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples" / "detection.py"))
    losses, of_truth, of_model = example["main"](64, 1, tmp_path / "preview.png")
    assert np.isfinite(losses).all()
    assert of_model < 0.5 < of_truth == pytest.approx(1)


@pytest.mark.slow
def test_the_trainer_mixes_only_in_training_and_takes_the_right_loss(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples" / "hugging_face.py"))
    trainer = example["classifier"](tmp_path, 32, 2)
    first, again = (next(iter(trainer.get_eval_dataloader())) for _ in range(2))
    assert torch.equal(first["pixel_values"], again["pixel_values"])
    assert first["labels"].amax(1).eq(1).all()
    mixed = next(iter(trainer.get_train_dataloader()))
    assert mixed["labels"].amax(1).min() < 1
    logits = trainer.model.eval()(mixed["pixel_values"]).logits
    expected = -(logits.log_softmax(1) * mixed["labels"]).sum(1).mean()
    torch.testing.assert_close(trainer.compute_loss(trainer.model, mixed), expected)

    (tmp_path / "objects").mkdir()
    trainer = example["detector"](tmp_path / "objects", 64, 1)
    first, again = (trainer.evaluate()["eval_loss"] for _ in range(2))
    assert first == again
    assert not next(iter(trainer.get_eval_dataloader()))["pixel_mask"].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["satellite_tiles", "spectrograms"])
def test_the_examples_in_their_own_units_learn_and_save_a_preview(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    losses = example["main"](64, 32, tmp_path / "preview.png")
    assert np.mean(losses[-4:]) < 0.7 * losses[0]
    assert len(np.unique(Image.open(tmp_path / "preview.png"))) > 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo", "copy_paste", "segmentation"])
def test_the_recipes_take_steps_from_files_and_save_a_preview(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    losses = example["main"](64, 2, tmp_path / "preview.png")
    assert len(losses) == 2
    assert np.isfinite(losses).all()
    assert Image.open(tmp_path / "preview.png").width > 4 * 64


@pytest.mark.slow
def test_the_segmenters_views_disagree_where_it_is_wrong(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples" / "segmenter_views.py"))
    plain, averaged, ratio = example["main"](32, 60, tmp_path / "uncertainty.png")
    assert min(plain, averaged) > 0.3
    assert ratio > 2
    assert Image.open(tmp_path / "uncertainty.png").width > 5 * 32
